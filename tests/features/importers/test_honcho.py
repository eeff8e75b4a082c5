import json
import sqlite3
from contextlib import closing

import httpx
import pytest

from deltos.hosts.hermes.importing import honcho_config
from tests.features.importers.honcho_server import ADMIN_KEY, DROP, KEY
from tests.features.importers.sources import card, facts, peer_of, recalled, refusal, said
from tests.support.needs import need_module


@pytest.fixture
def flags(honcho):
    return "honcho-api", "--base-url", honcho.url, "--api-key", KEY


def configure(home, honcho, **host):
    home.root.mkdir(exist_ok=True)
    config = {
        "baseUrl": honcho.url,
        "apiKey": KEY,
        "workspace": "wrong",
        "hosts": {"hermes": {"workspace": "hermes", **host}},
    }
    (home.root / "honcho.json").write_text(json.dumps(config), "utf-8-sig")


def test_the_recorded_workspace_arrives_whole(cli, flags):
    result = cli.json("import", *flags, "--apply")

    assert result["counts"] == {
        "peers": 4,
        "aliases": 4,
        "sessions": 3,
        "session_peers": 6,
        "messages": 109,
        "cards": 3,
        "facts": 7,
        "summaries": 2,
    }
    assert result["left_out"]["messages without text"] == 1
    first, reply = cli.json("messages", "--session", "honcho-cli-garden")[:2]
    assert (first["peer_id"], first["created_at"], reply["role"]) == (
        "honcho-alice",
        "2026-04-02 08:00:00",
        "assistant",
    )
    assert first["source_message_id"] == "honcho-api:nKpdKZ5E0qKdFX54PsmtC"
    conclusion = facts(cli, "candidate")["1001 lives in Zürich"]
    assert (conclusion["source"], conclusion["confidence"]) == ("honcho-api-conclusion", 0.7)
    assert card(cli, "honcho:1001") == [
        "Name: Alice",
        "Lives in Zürich",
        "Speaks français and 日本語",
    ]
    assert recalled(cli, "tomatoes", "honcho:Alice")
    assert recalled(cli, "tomatoes", "honcho:1001") == []
    assert cli.json("import", *flags, "--apply")["run"] is None


def test_the_plan_has_the_keys_and_ids_of_hermes_local_memory(cli, honcho, flags, tmp_path):
    need_module("hermes_local_memory", "hermes-local-memory")
    from hermes_local_memory.honcho_api import HonchoApiClient, export_honcho_api
    from hermes_local_memory.honcho_import import plan_honcho_export_import

    people = {
        "peers": {"honcho:Bob": "bob"},
        "patterns": {"honcho:*": "alice"},
        "display_names": {"alice": "Alice M"},
        "kinds": {"bob": "ai"},
    }
    (tmp_path / "people.json").write_text(json.dumps(people))
    export = export_honcho_api(HonchoApiClient(f"{honcho.url}/v3", api_key=KEY), workspace="hermes")
    theirs = plan_honcho_export_import(export, target_db="unused", identity_map=people)

    ours = cli.json("import", *flags, "--identity-map", tmp_path / "people.json")

    assert theirs.keys() <= ours.keys()
    assert theirs["source"].keys() == ours["source"].keys()
    for name in theirs["preview"]:
        assert theirs[name][0].keys() <= ours[name][0].keys()
    assert (ours["peers"], ours["aliases"]) == (theirs["peers"], theirs["aliases"])
    assert ours["sessions"] == theirs["sessions"]
    assert [each["items"] for each in ours["cards"]] == [each["items"] for each in theirs["cards"]]
    assert {each["id"] for each in ours["facts"]} == {each["id"] for each in theirs["facts"]}
    assert all(ours["counts"][name] == len(ours[name]) for name in theirs["counts"])


def test_honcho_json_gives_the_server_and_says_who_is_who(cli, chats, home, honcho):
    configure(home, honcho, peerName="Alice", aiPeer="Bob", userPeerAliases={"1001": "Alice"})
    chats.terminal().say("Hello")

    result = cli.json("import", "honcho-api", "--apply")

    assert (result["warnings"], result["left_out"]) == ([], {"messages without text": 1})
    for chat in (chats.terminal(), chats.direct("1001")):
        assert all(chat.search(query) for query in ("tomatoes", "Zürich", "hazelnuts"))
    assert chats.direct("1002").search("Zürich") == []
    assert peer_of(cli, "ai") == "honcho-bob"


def workspace(honcho, session, *peers):
    at = "2025-03-14T09:00:00Z"
    honcho.tables = {
        "peers/list": [{"id": peer} for peer in peers],
        "sessions/list": [{"id": session}],
        f"sessions/{session}/messages/list": [
            {"id": f"m{n}", "peer_id": peer, "content": f"Said by {peer}", "created_at": at}
            for n, peer in enumerate(peers)
        ],
    }


def test_gateway_users_meet_their_history_on_their_first_turn(cli, chats, honcho, flags):
    workspace(honcho, "agent-main-discord-dm-555", "4242", "hermes")

    cli.json("import", *flags, "--apply")

    chat = chats.open(platform="discord", user_id="4242", chat_id="555", chat_type="dm")
    assert "Said by 4242" in chat.search("said")
    assert chats.direct("4242").search("said") == []


def test_names_that_differ_only_in_case_are_two_people(cli, honcho, flags):
    workspace(honcho, "chat", "Ana", "ana")

    cli.json("import", *flags, "--apply")

    assert peer_of(cli, "honcho:Ana") == "honcho-ana" != peer_of(cli, "honcho:ana")


@pytest.mark.parametrize("size", [100, 7])
def test_no_conclusion_is_lost_where_times_tie(cli, honcho, flags, size):
    workspace(honcho, "chat", "ana", "hermes")
    honcho.tables["conclusions/list"] = [
        {
            "id": f"c{n}",
            "content": f"Conclusion {n}",
            "observer_id": "hermes",
            "observed_id": "ana",
            "created_at": f"2025-03-14T09:00:{max(n - 130, 0) // 25:02}Z",
        }
        for n in range(275)
    ]
    route = f"{honcho.url}/v3/workspaces/hermes/conclusions/list"
    pages = (httpx.post(route, params={"page": n, "size": 100}).json() for n in (1, 2, 3))
    assert len({row["id"] for page in pages for row in page["items"]}) < 275

    assert cli.json("import", *flags, "--page-size", size)["counts"]["facts"] == 275


def test_passing_faults_are_waited_out(cli, honcho, flags, waits):
    honcho.faults = [(429, {"Retry-After": 7}, {}), (503, {}, "<html>"), DROP]

    assert cli.json("import", *flags)["counts"]["messages"] == 109
    assert waits == [7, 1, 2]


@pytest.mark.parametrize(
    ("faults", "cause"),
    [
        ([(429, {}, {})] * 6, "429 Too Many Requests, 6 times running"),
        ([(500, {}, {})] * 6, "500 Internal Server Error"),
        ([DROP] * 6, "hung up"),
        ([(404, {}, {})], "check --base-url"),
        ([(307, {"Location": "/elsewhere"}, {})], "it has moved"),
        ([(422, {}, {"detail": f"bad token {KEY}"})], "bad token [key]"),
        ([(200, {}, "<html>Sign in</html>")], "not valid JSON"),
        ([(200, {}, {"status": "ok"})], "is this a Honcho server?"),
        (
            [(200, {}, {"items": [], "total": 4, "pages": 1})] * 2,
            "counts 4 rows for peers/list but gave 0",
        ),
    ],
)
def test_a_lasting_fault_is_named_and_never_an_empty_account(
    cli, home, honcho, flags, waits, faults, cause
):
    honcho.faults = list(faults)

    message = refusal(cli, home, *flags)

    assert cause in message
    assert KEY not in message


def test_a_wrong_workspace_or_key_is_named(cli, home, honcho):
    def asking(*more):
        return refusal(cli, home, "honcho-api", "--base-url", f"{honcho.url}/v3/", *more)

    assert "nobody in a workspace called 'no-such-ws'" in asking(
        "--workspace", "no-such-ws", "--api-key", ADMIN_KEY
    )
    assert "must be one for the workspace 'other'" in asking(
        "--workspace", "other", "--api-key", KEY
    )
    assert "it wants a key" in asking()
    assert "refused the key" in asking("--api-key", "mistyped")
    assert "tail" not in asking("--api-key", "broken\ntail")
    assert "--base-url" in refusal(cli, home, "honcho-api")
    assert "must be a URL" in refusal(cli, home, "honcho-api", "--base-url", "localhost")


def test_a_saved_key_is_never_shown_or_sent_to_another_server(cli, home, honcho):
    configure(home, honcho)
    assert KEY not in cli("import", "honcho-api", "--json").out
    (home.root / "honcho.json").write_text(
        json.dumps({"baseUrl": f"{honcho.url}/other", "apiKey": KEY})
    )

    refusal(cli, home, "honcho-api", "--base-url", honcho.url)

    assert honcho.keys[-1] is None


def test_a_key_saved_without_an_address_is_the_hosted_services_alone(cli, home, honcho):
    home.root.mkdir()
    (home.root / "honcho.json").write_text(json.dumps({"apiKey": KEY}))

    assert "wants a key" in refusal(cli, home, "honcho-api", "--base-url", honcho.url)
    assert honcho.keys == [None]


@pytest.mark.parametrize(
    ("saved", "in_yaml", "address"),
    [
        ({}, "honcho: {base_url: 'http://localhost:9'}", "http://localhost:9"),
        ({"baseUrl": "http://localhost:7"}, "honcho: {base_url: x}", "http://localhost:7"),
        ({"hosts": {"hermes": {"environment": "local"}}}, "honcho:", "http://localhost:8000"),
    ],
)
def test_a_server_of_ones_own_is_found_wherever_hermes_finds_it(home, saved, in_yaml, address):
    home.root.mkdir()
    (home.root / "honcho.json").write_text(json.dumps({"apiKey": KEY, **saved}))
    home.config.write_text(in_yaml)

    assert honcho_config(home).base_url == address


@pytest.fixture
def export(tmp_path):
    path = tmp_path / "honcho.sqlite"
    with closing(sqlite3.connect(path)) as db:
        db.executescript(
            """CREATE TABLE peers (name, workspace_name, metadata, internal_metadata);
               CREATE TABLE sessions (name, workspace_name, metadata);
               CREATE TABLE session_peers (workspace_name, session_name, peer_name, left_at);
               CREATE TABLE messages
                   (id, workspace_name, session_name, peer_name, content, created_at);
               CREATE TABLE documents (id, workspace_name, content, metadata);
               INSERT INTO peers VALUES ('Ana', 'hermes', '{}', '{"peer_card": ["Name: Ana"]}'),
                   ('hermes', 'hermes', NULL, '{"Ana_peer_card": ["Keeps bees"]}'),
                   ('Ben', 'other', '{}', '{}');
               INSERT INTO sessions VALUES ('telegram-dm-7', 'hermes', '{"title": "Bees"}');
               INSERT INTO session_peers VALUES ('hermes', 'telegram-dm-7', 'Ana', NULL);
               INSERT INTO messages VALUES
                   (1, 'hermes', 'telegram-dm-7', 'Ana', 'I keep bees', '2025-03-14 22:30:00+01'),
                   (2, 'other', 'x', 'Ben', 'Elsewhere', '2025-03-14');
               INSERT INTO documents VALUES
                   ('d1', 'hermes', 'Ana likes honey',
                    '{"observed": "Ana", "observer": "hermes"}');"""
        )
    return path


def test_a_sqlite_export_is_planned_as_hermes_local_memory_plans_it(cli, export):
    need_module("hermes_local_memory", "hermes-local-memory")
    from hermes_local_memory.honcho_import import plan_honcho_import

    theirs = plan_honcho_import(export, target_db="unused")
    ours = cli.json("import", "honcho", "--source-db", export, "--dry-run")

    assert [ours[key] for key in ("source", "aliases", "sessions", "cards")] == [
        theirs[key] for key in ("source", "aliases", "sessions", "cards")
    ]
    assert {**ours["facts"][0], "metadata": None} == {**theirs["facts"][0], "metadata": None}
    assert {**ours["messages"][0], "created_at": None} == {
        **theirs["messages"][0],
        "created_at": None,
    }


def test_a_sqlite_export_can_be_applied(cli, home, export):
    assert "It has: 'hermes', 'other'" in refusal(
        cli, home, "honcho", export, "--workspace", "Hermes"
    )

    cli.json("import", "honcho", export, "--apply")

    assert said(cli) == ["I keep bees"]
    assert cli.json("messages")[0]["created_at"] == "2025-03-14 21:30:00"
    assert set(card(cli, "honcho:Ana")) == {"Name: Ana", "Keeps bees"}
    assert list(facts(cli, "candidate")) == ["Ana likes honey"]
