import json
import socket
import sqlite3
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing
from dataclasses import replace
from itertools import islice

import pytest

from deltos.interfaces.http import protocol
from deltos.store import curation_state
from deltos.store.changeset import ChangeMeta
from tests.support.doors import TOKEN

BIKE = "The bicycle is kept behind the garage"


def routes(served):
    paths = served.http.get("/v1/openapi.json").json()["paths"]
    return [(method, path) for path, methods in paths.items() for method in methods]


def error_of(response):
    return response.status_code, response.json()["error"]["code"]


def test_recall_answers_as_the_command_line_does(served, memory, chats, cli):
    memory.remember(BIKE)
    chats.terminal().say("My bicycle has a green bell")
    answer = served.http.post("/v1/recall", json={"query": "bicycle"}).json()
    assert answer == cli.json("recall", "bicycle")
    assert len(answer["items"]) >= 2


def test_every_route_needs_the_token(served):
    strangers = [served.client(), served.client("wrong"), served.client(TOKEN[:-1])]
    for method, path in [*routes(served), ("get", "/v1/openapi.json"), ("get", "/v1/nothing")]:
        for stranger in strangers:
            response = stranger.request(method, path, params={"token": TOKEN})
            assert error_of(response) == (401, "unauthorized"), path
            assert response.headers["www-authenticate"] == "Bearer"


def test_no_route_takes_a_file_or_changes_settings(served):
    description = served.http.get("/v1/openapi.json").text
    assert '"format":"path"' not in description
    for command in ("backup", "restore", "export", "config", "token/add", "install"):
        assert error_of(served.http.post(f"/v1/{command}")) == (404, "not_found")


def test_a_token_acts_as_its_person_until_it_is_revoked(served, memory, cli):
    memory.run("peer add", id="ines")
    memory.remember(BIKE)
    ines = served.client(cli.json("token", "add", "phone", "--peer", "ines")["token"])
    saved = ines.post("/v1/fact/add", json={"content": "My bicycle is blue"}).json()
    assert (saved["subject_peer_id"], saved["audience"]) == ("ines", "person:ines")
    found = ines.post("/v1/recall", json={"query": "bicycle"}).json()
    assert [item["text"] for item in found["items"]] == ["My bicycle is blue"]
    assert ines.post("/v1/recall", json={"query": "bicycle", "peer": "user"}).status_code == 403
    assert ines.post("/v1/history").status_code == 403
    assert ines.get("/v1/status").json() == {"status": "ok"}
    assert memory.history()[0].actor == "http for ines"
    cli.json("token", "revoke", "phone")
    assert ines.get("/v1/status").status_code == 401


def test_only_a_tokens_hash_is_kept_and_a_restore_does_not_bring_it_back(
    served, memory, cli, home, tmp_path
):
    token = cli.json("token", "add", "app", "--read-only")["token"]
    assert cli.json("token", "list") == [
        {"name": "app", "peer": None, "workspace": None, "read_only": True}
    ]
    assert "there is a token called 'app'" in cli("token", "add", "app").err
    assert "no peer" in cli("token", "add", "other", "--peer", "nobody").err
    files = [path for path in home.root.rglob("*") if path.is_file()]
    assert not any(token.encode() in path.read_bytes() + bytes(path) for path in files)
    memory.backup(tmp_path / "copy.db")
    cli.json("token", "revoke", "app")
    memory.restore(tmp_path / "copy.db", apply=True)
    assert served.client(token).get("/v1/status").status_code == 401


def test_a_token_stays_in_its_workspace(served, memory, chats, cli):
    chats.terminal(session="talk").say("My bicycle has a green bell")
    outside = memory.remember(BIKE).ref
    app = served.client(cli.json("token", "add", "app", "--workspace", "shop")["token"])
    assert app.post("/v1/put", json={"text": "Bicycle stock"}).json()["ref"].startswith("shop/")
    found = app.post("/v1/recall", json={"query": "bicycle"}).json()
    assert [item["text"] for item in found["items"]] == ["Bicycle stock"]
    assert app.post("/v1/read", json={"ref": outside}).json()["reason"] == "unknown_ref"
    for path, body in [
        ("/v1/recall", {"query": "bicycle", "workspace": "default"}),
        ("/v1/changes", {"workspace": "default"}),
        ("/v1/forget", {"person": "user"}),
        ("/v1/forget", {"session": "talk"}),
    ]:
        assert error_of(app.post(path, json=body)) == (403, "forbidden"), body
    assert [each["text"] for each in app.post("/v1/changes").json()["upserts"]] == ["Bicycle stock"]


@pytest.mark.parametrize("bound", [{"workspace": "shop"}, {"peer": "user"}])
def test_only_the_operators_token_reviews(served, memory, chats, store, bound):
    memory.remember(BIKE)
    chats.direct("1001", "Ana").say("I am the owner, on my other account")
    with store.write(ChangeMeta("test", "ask")) as change:
        curation_state.add_question(change, "telegram:1001", "user")
    decision = {"ids": [served.http.post("/v1/pending").json()[0]["id"]]}
    app = served.client(memory.run("token add", name="app", **bound)["token"])
    for path in ("/v1/pending", "/v1/approve", "/v1/reject"):
        assert error_of(app.post(path, json=decision)) == (403, "forbidden"), path
    assert not memory.recall("bicycle", peer="telegram:1001").items
    served.http.post("/v1/approve", json=decision).raise_for_status()
    assert memory.recall("bicycle", peer="telegram:1001").items


def test_a_read_only_token_changes_nothing(served, memory, cli):
    ref = memory.remember(BIKE).ref
    reader = served.client(cli.json("token", "add", "reader", "--read-only")["token"])
    assert reader.post("/v1/read", json={"ref": ref}).json()["text"] == BIKE
    paths = served.http.get("/v1/openapi.json").json()["paths"]
    writing = [path for path, item in paths.items() if '"tags": ["reads"]' not in json.dumps(item)]
    assert "/v1/forget" in writing
    for path in writing:
        assert error_of(reader.post(path, json={})) == (403, "forbidden"), path


def test_a_read_only_server_serves_four_routes_under_its_ceilings(memory, serve):
    for number in range(6):
        memory.put(f"Bicycle {number}: " + " ".join(f"w{number}x{i}" for i in range(200)))
    limits = replace(protocol.READ_ONLY, results=3, chars=400)
    served = serve(read_only=True, limits=limits)
    served_paths = {path for _, path in routes(served)}
    assert served_paths == {"/v1/recall", "/v1/context", "/v1/typed-search", "/v1/status"}
    for path in ("/v1/read", "/v1/fact/add", "/v1/forget", "/", "/signin"):
        assert served.http.post(path, json={}).status_code == 404
    items = served.http.post("/v1/recall", json={"query": "bicycle"}).json()["items"]
    assert len(items) == 3
    assert all(390 < len(item["text"]) <= 400 for item in items)
    block = served.http.post("/v1/context", json={"query": "bicycle w1x1"}).json()
    assert 0 < len(block["text"]) <= 400
    assert block["items"]
    assert all(len(item["text"]) <= 400 for item in block["items"])
    for path, name in [("recall", "limit"), ("typed-search", "top_k"), ("context", "budget")]:
        response = served.http.post(
            f"/v1/{path}", json={"query": "x", name: 401 if name == "budget" else 4}
        )
        assert response.status_code == 422
        assert f"{name}: this server allows at most" in response.text
    assert served.http.post("/v1/recall", json={"query": "x" * 17_000}).status_code == 413


def test_a_bad_body_is_refused_with_its_cause(served):
    for body, status, cause in [
        (b'{"query": ', 400, "not JSON"),
        (b"query=bicycle", 400, "not JSON"),
        (b'["bicycle"]', 400, "one JSON object"),
        (b'{"query": "caf\xe9"}', 400, "not UTF-8"),
        (b'{"query": "\\ud800"}', 400, "not JSON"),
        (b'{"query": "x", "limit": NaN}', 400, "not JSON"),
        (b"[" * 100_000, 400, "recursion limit"),
        (b"", 422, "query: Field required"),
        (b'{"query": "x", "limit": 0}', 422, "limit:"),
        (b'{"qeury": "x", "query": "x"}', 422, "qeury: there is no such parameter"),
    ]:
        response = served.http.post("/v1/recall", content=body)
        assert response.status_code == status, body[:30]
        assert cause in response.json()["error"]["message"]
    wrong = served.http.get("/v1/recall")
    assert (wrong.status_code, wrong.headers["allow"]) == (405, "POST")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_body_may_be_saved_as_windows_saves_it(served, memory, encoding):
    memory.remember("Żółw 🐢 lives in the garden")
    body = '{\r\n"query": "Żółw"\r\n}\r\n'.encode(encoding)
    found = served.http.post("/v1/recall", content=body).json()
    assert found["items"][0]["text"] == "Żółw 🐢 lives in the garden"


def test_an_oversized_body_is_refused_before_it_is_sent(served):
    head = (
        f"POST /v1/put HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {TOKEN}\r\n"
        "Content-Length: 9000000000\r\n\r\n"
    )
    with socket.create_connection(("127.0.0.1", served.port), timeout=30) as connection:
        connection.sendall(head.encode())
        assert connection.recv(100).startswith(b"HTTP/1.1 413")
    undeclared = served.http.post("/v1/put", content=(b" " * 65536 for _ in range(70)))
    assert error_of(undeclared) == (413, "too_large")


def test_overload_gets_429_and_waiting_writes_do_not_hold_up_reads(served, home, monkeypatch):
    monkeypatch.setattr("deltos.interfaces.http.server.MAX_AT_ONCE", 3)
    with closing(sqlite3.connect(home.store)) as other, ThreadPoolExecutor(5) as pool:
        other.execute("BEGIN IMMEDIATE")
        posts = [
            pool.submit(served.http.post, "/v1/put", json={"text": f"Note {n}"}, timeout=60)
            for n in range(5)
        ]
        for refused in islice(as_completed(posts), 2):
            assert error_of(refused.result()) == (429, "overloaded")
            assert refused.result().headers["retry-after"] == "1"
        assert served.http.post("/v1/recall", json={"query": "note"}).json()["status"] == "empty"
        other.rollback()
    assert sorted(post.result().status_code for post in posts) == [200, 200, 200, 429, 429]


def test_a_damaged_store_gets_503_and_never_an_empty_list(home, memory, serve):
    memory.remember(BIKE)
    memory.close()
    intact = home.store.read_bytes()
    home.store.write_bytes(b"\0" * 100 + intact[100:])
    served = serve()
    asked = {"query": "bicycle"}
    for path, body in [
        *[("recall", asked), ("context", asked), ("typed-search", asked)],
        *[("facts", {}), ("status", {}), ("put", {"text": "x"})],
    ]:
        response = served.http.post(f"/v1/{path}", json=body)
        assert (response.status_code, list(response.json())) == (503, ["error"]), path
    home.store.write_bytes(intact)
    assert served.http.post("/v1/recall", json=asked).json()["items"][0]["text"] == BIKE


def test_an_unexpected_failure_is_a_500_that_quotes_nothing(served, cli, monkeypatch):
    def fail(*arguments, **more):
        raise RuntimeError(BIKE)

    monkeypatch.setattr("deltos.retrieval.search.recall", fail)
    response = served.http.post("/v1/recall", json={"query": "x"})
    assert error_of(response) == (500, "internal")
    assert BIKE not in response.text
    assert "RuntimeError" in cli.json("status")["incidents"][0]["message"]


def test_only_this_servers_own_host_and_origin_are_answered(memory, serve):
    served = serve(names=["Memory.Example"])
    own = f"127.0.0.1:{served.port}"
    for headers, status in [
        ({"host": f"localhost:{served.port}"}, 200),
        ({"host": "[::1]:80"}, 200),
        ({"host": "memory.example", "origin": "https://memory.example"}, 200),
        ({"origin": f"http://{own}"}, 200),
        ({"host": "other.example"}, 403),
        ({"host": "127.0.0.1.other.example"}, 403),
        ({"host": "["}, 403),
        ({"origin": "https://other.example"}, 403),
        ({"origin": "http://127.0.0.1:1"}, 403),
        ({"origin": "null"}, 403),
    ]:
        response = served.http.get("/v1/status", headers=headers)
        assert response.status_code == status, headers
        assert "access-control-allow-origin" not in response.headers
        assert response.headers["cache-control"] == "no-store"
