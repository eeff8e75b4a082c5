"""The line format, and through it what every import has in common."""

import codecs
import json
import os
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import pytest

from deltos.text import json_reader
from tests.features.importers.sources import (
    SECRET,
    jsonl,
    line,
    peer_of,
    recalled,
    refusal,
    said,
    snapshot,
)

TALK = [
    line(1, "I keep bees in Zürich – three hives"),
    line(2, "Three hives, noted", author="helper", role="assistant"),
]


@pytest.fixture
def talk(tmp_path):
    return jsonl(tmp_path / "talk.jsonl", *TALK)


def test_messages_keep_their_ids_authors_and_times(cli, talk):
    cli.json("import", "jsonl", talk, "--apply")

    (found,) = cli.json("recall", "bees", "--peer", "alice", "--limit", 1)["items"]
    assert (found["source_id"], found["author"], found["at"]) == (
        "1",
        "alice",
        "2025-03-14T09:01:00Z",
    )
    assert {peer["id"]: peer["kind"] for peer in cli.json("peers")} == {
        "alice": "human",
        "helper": "ai",
    }


def test_a_preview_makes_no_store_and_foretells_the_import(cli, home, talk, tmp_path):
    before = snapshot(tmp_path)
    preview = cli.json("import", "jsonl", talk)

    assert snapshot(tmp_path) == before
    assert (preview["mode"], preview["writes"]) == ("dry-run", [])
    assert preview["preview"]["messages"][0]["content"] == TALK[0]["text"]
    assert preview["outcome"] == cli.json("import", "jsonl", talk, "--apply")["outcome"]


def test_a_preview_knows_what_the_store_has_and_needs_no_lock(cli, home, talk):
    cli.json("import", "jsonl", talk, "--apply")
    jsonl(talk, *TALK, line(3, "And a fourth hive"))

    with closing(sqlite3.connect(home.store)) as writer:
        writer.execute("BEGIN IMMEDIATE")
        preview = cli.json("import", "jsonl", talk)

    assert preview["outcome"]["messages"] == {"new": 1, "known": 2, "forgotten": 0}
    assert len(said(cli)) == 2


def test_importing_again_changes_nothing(cli, talk):
    cli.json("import", "jsonl", talk, "--apply")

    again = cli.json("import", "jsonl", talk, "--apply")

    assert (again["run"], again["writes"]["messages_skipped_existing"]) == (None, 2)


def test_a_store_with_something_in_it_is_backed_up_first(cli, talk, tmp_path):
    assert cli.json("import", "jsonl", talk, "--apply")["backup_path"] is None
    more = jsonl(tmp_path / "more.jsonl", line(3, "More"))

    backup = cli.json("import", "jsonl", more, "--apply")["backup_path"]

    assert cli.json("restore", backup)["records"] == 2
    assert cli.json("import", "jsonl", more, "--apply", "--no-backup")["backup_path"] is None


def test_an_import_can_be_undone_and_done_again(cli, talk):
    run = cli.json("import", "jsonl", talk, "--apply")["run"]

    cli.json("undo", run, "--apply")
    assert (said(cli), cli.json("peers"), cli.json("sessions")) == ([], [], [])

    cli.json("import", "jsonl", talk, "--apply")
    assert len(said(cli)) == 2


@pytest.mark.parametrize("how", [(), ("--erase",)])
def test_what_was_forgotten_stays_so_even_under_another_id(cli, talk, how):
    cli.json("import", "jsonl", talk, "--apply")
    cli.json("forget", "1", *how, "--apply")
    jsonl(talk, TALK[0], {**TALK[0], "id": "renumbered"})

    again = cli.json("import", "jsonl", talk, "--apply")

    assert again["outcome"]["messages"] == {"new": 0, "known": 0, "forgotten": 2}
    assert recalled(cli, "bees", "alice") == []


def test_a_session_is_for_its_human_authors(cli, tmp_path):
    talk = jsonl(
        tmp_path / "talk.jsonl",
        line(1, "The locker code is plum", session="own"),
        line(1, "The picnic code is pear", session="both"),
        line(1, "The shed code is fig", session="third", author="carol"),
        line(2, "Got the picnic", session="both", author="bob"),
        line(1, "Hello again", session="again", author="bob"),
        line(2, "Hello", session="again"),
    )
    cli.json("import", "jsonl", talk, "--apply")

    codes = {
        peer: {text.split()[-1] for text in recalled(cli, "code", peer) if "code" in text}
        for peer in ("alice", "bob", "carol")
    }
    assert codes == {"alice": {"plum", "pear"}, "bob": {"pear"}, "carol": {"fig"}}
    audiences = {session["id"]: session["audience"] for session in cli.json("sessions")}
    assert audiences["both"] == audiences["again"]


def test_a_newcomer_to_a_session_sees_only_what_came_with_them(cli, tmp_path):
    first = [line(1, "Old news"), line(2, "Indeed", author="bob")]
    cli.json("import", "jsonl", jsonl(tmp_path / "a.jsonl", *first), "--apply")
    later = jsonl(tmp_path / "b.jsonl", line(3, "Fresh news", author="carol"))

    cli.json("import", "jsonl", later, "--apply")

    assert recalled(cli, "news", "carol") == ["Fresh news"]
    assert {"Old news", "Fresh news"} <= set(recalled(cli, "news", "bob"))


def test_an_id_that_means_another_message_here_is_reported(cli, talk):
    cli.json("import", "jsonl", talk, "--apply")

    again = cli.json("import", "jsonl", jsonl(talk, line(1, "Something else")), "--apply")

    assert again["left_out"] == {"messages whose session and id a different message has here": 1}


def test_secrets_reach_no_file_and_no_output(cli, home, tmp_path):
    talk = jsonl(tmp_path / "talk.jsonl", line(1, f"The key is {SECRET}, keep it safe"))

    assert SECRET not in cli("import", "jsonl", talk, "--json").out
    assert cli.json("import", "jsonl", talk, "--apply")["warnings"] == [
        "texts with a secret removed: 1"
    ]
    assert not any(SECRET.encode() in data for data in snapshot(home.root).values())
    assert said(cli)[0].endswith("keep it safe")


def test_a_secret_that_a_private_span_parted_from_its_label_is_masked(cli, tmp_path):
    talk = jsonl(tmp_path / "talk.jsonl", line(1, "My password <private>x</private> is hunter22"))

    cli("import", "jsonl", talk, "--apply")

    assert said(cli) == ["My password […] is [secret removed]"]


def test_odd_texts_are_kept_cut_or_counted(cli, tmp_path):
    talk = tmp_path / "talk.jsonl"
    texts = ["a\x00b \ud800", "  ", None, "long " * 400_000, "one\u2028line", 42]
    talk.write_text("\n".join(json.dumps(line(n, text)) for n, text in enumerate(texts)))

    result = cli.json("import", "jsonl", talk, "--apply")

    odd, long, one, number = said(cli)
    assert (odd, one, number) == ("ab \ufffd", "one\u2028line", "42")
    assert long.endswith("[…cut here]")
    assert result["left_out"]["messages without text"] == 2
    assert cli.json("import", "jsonl", talk, "--apply")["warnings"] == result["warnings"]


def test_an_identity_map_makes_a_link_that_can_be_taken_back(cli, talk, tmp_path):
    people = tmp_path / "people.json"
    people.write_text(json.dumps({"Patterns": {"ali*": "user"}}), "utf-16")

    cli.json("import", "jsonl", talk, "--identity-map", people, "--apply")
    assert recalled(cli, "bees", "user")

    cli.json("alias", "remove", "alice")
    again = cli.json("import", "jsonl", talk, "--identity-map", people, "--apply")
    assert (recalled(cli, "bees", "user"), peer_of(cli, "alice")) == ([], "alice")
    assert "deltos alias move alice --peer user" in again["warnings"][0]


@pytest.mark.parametrize(
    "people",
    [
        {"peers": {"Alice": "user"}, "comment": "a note is no mistake"},
        {"peers": {"alice": "alice-m"}, "display_names": {"Alice": "Alice M"}},
    ],
)
def test_a_misspelt_name_in_an_identity_map_and_an_empty_file_are_pointed_out(
    cli, talk, tmp_path, people
):
    (tmp_path / "people.json").write_text(json.dumps(people))

    (warning,) = cli.json("import", "jsonl", talk, "--identity-map", tmp_path / "people.json")[
        "warnings"
    ]

    assert "'Alice' matches nobody" in warning
    assert cli.json("import", "jsonl", jsonl(talk))["warnings"] == ["the file holds no messages"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"alice": "user"}', "has the keys peers, patterns"),
        ('{"peer": {"alice": "user"}, "kinds": {}}', "did you mean 'peers'"),
        ('{"peers": ["alice"]}', "'peers' must be an object"),
        ('{"peers": {"alice": ""}}', "'alice' is missing"),
        ('{"kinds": {"alice": "robot"}}', "must be one of human, ai"),
        ('{\n"peers": {,}}', "line 2: not valid JSON"),
    ],
)
def test_a_bad_identity_map_is_refused(cli, home, talk, tmp_path, content, cause):
    (tmp_path / "people.json").write_text(content)

    assert cause in refusal(cli, home, "jsonl", talk, "--identity-map", tmp_path / "people.json")


CLEAN = "".join(json.dumps(each, ensure_ascii=False) + "\n" for each in TALK)
SAVED = {
    "bom": codecs.BOM_UTF8 + CLEAN.encode(),
    "two files joined": "".join("\ufeff" + each for each in CLEAN.splitlines(True)).encode(),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-be"),
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "cr": CLEAN.replace("\n", "\r").encode(),
    "blank lines": f"\n  \n{CLEAN.replace(chr(10), chr(10) * 2)}".encode(),
    "keys in another case": CLEAN.replace('"text"', '"Text"').replace('"id"', '"ID"').encode(),
    "a role in another case": CLEAN.replace('"user"', '" User"').encode(),
    "ids as numbers": CLEAN.replace('"1"', "1").replace('"2"', "2.0").encode(),
    "other dates": CLEAN.replace("2025-03-14T", "14 March 2025 ").encode(),
    "a wide array": json.dumps(TALK).encode("utf-16"),
    "a pretty array": json.dumps(TALK, indent=2).encode(),
}


@pytest.mark.parametrize("data", SAVED.values(), ids=SAVED)
def test_a_file_reads_the_same_however_it_was_saved(cli, talk, data):
    clean = cli.json("import", "jsonl", talk)
    talk.write_bytes(data)

    assert cli.json("import", "jsonl", talk) == clean


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ('{"id": "3", "text": "cut sho', "not valid JSON"),
        ('"just text"', "expected an object, not text"),
        (json.dumps({**line(3, "x"), "author": None}), "'author' is missing"),
        (json.dumps({**line(3, "x"), "author": "a\nb"}), "control characters"),
        (json.dumps({**line(3, "x"), "session": "s" * 500}), "longer than 400 bytes"),
        (json.dumps(line(3, ["x"])), "'text' must be text, not a list"),
        (json.dumps(line(3, "x", role="narrator")), "'role' must be user or assistant"),
        (json.dumps(line(3, "x", at="03/04/2025")), "day first or month first"),
        (json.dumps(line(1, "Not the same")), "the first is on line 1"),
        (json.dumps({**line(3, "x"), "Text": "y"}), "given twice"),
        ('{"a":' * 300 + "1" + "}" * 300, "nested more than 200"),
        ("[" * 100_000, "nested more than 200"),
        ('{"id": ' + "9" * 5000 + "}", "too many digits"),
    ],
    ids=lambda value: value[:30],
)
def test_one_bad_line_is_named_and_nothing_is_written(cli, home, talk, bad, cause):
    talk.write_text(CLEAN + bad, "utf-8")

    message = refusal(cli, home, "jsonl", talk)

    assert f"{talk}, line 3: " in message
    assert cause in message


def test_what_is_not_such_a_file_is_named(cli, home, talk, tmp_path, monkeypatch):
    assert "no such file" in refusal(cli, home, "jsonl", tmp_path / "absent")
    assert "a folder" in refusal(cli, home, "jsonl", tmp_path)
    monkeypatch.setattr(json_reader, "MAX_LINE_CHARS", 50)
    assert "line 1: longer than 50 characters" in refusal(cli, home, "jsonl", talk)
    talk.write_bytes(b"PK\x03\x04 and so on")
    assert "a zip archive" in refusal(cli, home, "jsonl", talk)


def test_a_killed_import_is_finished_by_the_next_and_a_chat_beside_it_loses_nothing(
    cli, chats, home, tmp_path
):
    count = 12_000
    lines = (line(n, f"Message number {n}", session=f"s{n // 100}") for n in range(count))
    talk = jsonl(tmp_path / "talk.jsonl", *lines)
    chat = chats.terminal()
    chat.say("Turn 0")

    def stored(source):
        with closing(sqlite3.connect(home.store)) as db:
            query = """SELECT count(*), count(DISTINCT text) FROM versions
                       WHERE source = ? AND role = 'user'"""
            return db.execute(query, (source,)).fetchone()

    command = [sys.executable, "-m", "deltos", "import", "jsonl", talk, "--apply"]
    with subprocess.Popen(command, env=os.environ, stdout=subprocess.DEVNULL) as importing:
        while importing.poll() is None and stored("jsonl")[0] == 0:
            time.sleep(0.01)
        chat.say("Turn 1")
        importing.kill()
    assert 0 < stored("jsonl")[0] < count

    cli.json("import", "jsonl", talk, "--apply")

    assert (stored("jsonl"), stored("hermes")) == ((count, count), (2, 2))
    assert cli.json("verify")["ok"]


COMPOSED, DECOMPOSED = "Jos\u00e9", "Jose\u0301"


def humans(cli):
    return {peer["id"] for peer in cli.json("peers") if peer["kind"] == "human"} - {"user"}


@pytest.mark.parametrize("files", [1, 2])
@pytest.mark.parametrize(("first", "second"), [(COMPOSED, DECOMPOSED), (DECOMPOSED, COMPOSED)])
def test_an_author_in_two_normal_forms_is_one_peer(cli, tmp_path, first, second, files):
    bees = line(1, "I keep bees", author=first)
    goats = line(2, "I keep goats", author=second, session="s2")
    if files == 2:
        cli.json("import", "jsonl", jsonl(tmp_path / "a.jsonl", bees), "--apply")
    path = jsonl(tmp_path / "b.jsonl", *([goats] if files == 2 else [bees, goats]))

    assert cli.json("import", "jsonl", path)["counts"]["peers"] == 1
    cli.json("import", "jsonl", path, "--apply")

    assert humans(cli) == {first}
    for name in (first, second):
        assert set(recalled(cli, "keep", name)) == {"I keep bees", "I keep goats"}
    again = cli.json("import", "jsonl", path, "--apply")
    assert (again["run"], again["counts"]["peers"], again["warnings"]) == (None, 1, [])


def test_peers_that_a_store_has_in_both_normal_forms_keep_their_ids(cli, tmp_path):
    for name in (COMPOSED, DECOMPOSED):
        cli.json("peer", "add", name)
    bees = line(1, "I keep bees", author=COMPOSED)
    goats = line(2, "I keep goats", author=DECOMPOSED, session="s2")

    result = cli.json("import", "jsonl", jsonl(tmp_path / "a.jsonl", bees, goats), "--apply")

    assert humans(cli) == {COMPOSED, DECOMPOSED}
    assert recalled(cli, "keep", DECOMPOSED) == ["I keep goats"]
    assert "deltos alias move" in result["warnings"][0]


def test_an_identity_map_names_an_author_in_any_normal_form(cli, tmp_path):
    path = jsonl(
        tmp_path / "a.jsonl", line(1, "Bees", author=DECOMPOSED), line(2, "Goats", author=COMPOSED)
    )
    people = tmp_path / "people.json"
    people.write_text(json.dumps({"peers": {COMPOSED: "pepe"}}))

    cli.json("import", "jsonl", path, "--identity-map", people, "--apply")

    assert humans(cli) == {"pepe"}


@pytest.mark.parametrize("ids", ["1234", "abcd"])
def test_a_file_written_newest_first_is_stored_in_order_of_time(cli, tmp_path, ids):
    texts = ["First question", "First answer", "Second question", "Second answer"]
    lines = [
        line(0, text, at=f"2025-03-14T09:0{number // 2}:00Z") | {"id": id_}
        for number, (id_, text) in enumerate(zip(ids, texts, strict=True))
    ]
    earlier = line(1, "Last year", session="s0", at="2024-01-01T00:00:00Z")

    cli.json("import", "jsonl", jsonl(tmp_path / "new.jsonl", *lines[::-1], earlier), "--apply")

    stored = sorted(cli.json("messages"), key=lambda message: message["id"])
    assert [message["content"] for message in stored] == ["Last year", *texts]


def test_keys_that_are_not_read_are_counted(cli, tmp_path):
    lines = [line(n, "A photo") | {"caption": "Hives", "tags": []} for n in (1, 2)]

    result = cli.json("import", "jsonl", jsonl(tmp_path / "more.jsonl", *lines))

    assert result["left_out"] == {"values of the key 'caption'": 2}
