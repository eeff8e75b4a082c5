import json
import sqlite3
import stat
from contextlib import closing

import pytest

from tests.features.importers.sources import (
    SECRET,
    card,
    facts,
    local_memory_sample,
    memories,
)
from tests.support.needs import need_hermes


@pytest.fixture
def lived(cli, chats, tmp_path):
    """Several people, a group, typed records, and one of each way of taking something back."""
    old = local_memory_sample(tmp_path / "old" / "local_memory.sqlite")
    cli.json("import", "local-memory", old, "--apply")
    chats.group("-500", "1002", session="club", session_title="Mei's birthday").say(
        "I bring the cake"
    )
    chats.group("-500", "1003", session_title="Mei's birthday").say(
        "I bring the lanterns\u2028and string"
    )
    known = facts(cli)
    cli.json("correct", known["Lives in Porto"]["id"], "Lives in Braga")
    cli.json("retract", known["Drinks flat white"]["id"])
    cli.json("forget", known["Jürgen ist gegen Erdnüsse allergisch"]["id"], "--apply")
    cli.json("forget", "1", "--apply")
    cli.json("forget", "17", "--erase", "--apply")
    cli.json("put", "Fire at 1040 degrees", "--kind", "procedure", "--workspace", "studio")
    return old


@pytest.fixture
def export(cli, lived, tmp_path):
    cli.json("export", tmp_path / "all.jsonl")
    return tmp_path / "all.jsonl"


def entries(path):
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


def standings(store):
    with closing(sqlite3.connect(store)) as db:
        return db.execute("SELECT version, standing FROM versions ORDER BY id").fetchall()


def test_an_export_imports_into_an_equal_store(cli, home, export, tmp_path):
    other = tmp_path / "other.db"

    cli.json("--db", other, "import", "deltos", export, "--apply")

    cli.json("--db", other, "export", tmp_path / "again.jsonl")
    ours, theirs = (
        [entry for entry in entries(path)[1:] if entry["type"] != "key"]
        for path in (export, tmp_path / "again.jsonl")
    )
    assert ours == theirs
    assert standings(other) == standings(home.store)
    for listing in ("messages", "facts", "cards", "aliases", "peers"):
        assert cli.json("--db", other, listing) == cli.json(listing)
    assert cli.json("--db", other, "verify")["ok"]
    assert cli.json("--db", other, "import", "deltos", export, "--apply")["run"] is None
    assert stat.S_IMODE(export.stat().st_mode) == 0o600


def test_what_was_forgotten_is_not_in_it_and_stays_forgotten_at_the_other_end(
    cli, lived, export, tmp_path
):
    other = tmp_path / "other.db"
    cli.json("export", tmp_path / "all.md")
    for path in (export, tmp_path / "all.md"):
        assert not any(
            word in path.read_text("utf-8") for word in ("Erdnüsse", "I play the cello", "not pip")
        )

    cli.json("--db", other, "import", "deltos", export, "--apply")

    assert cli.json("--db", other, "import", "local-memory", lived, "--apply")["run"] is None


def test_an_old_export_undoes_no_later_decision(cli, export):
    known = facts(cli)
    cli.json("correct", known["Lives in Braga"]["id"], "Lives in Faro")
    cli.json("forget", known["美玲喜欢喝绿茶"]["id"], "--apply")
    cli.json("alias", "remove", "honcho:1002")
    cli.json("alias", "move", "telegram:1003", "--peer", "carol")
    cli.json("peer", "rename", "carol", "Carola")

    assert cli.json("import", "deltos", export, "--apply")["run"] is None


def test_a_newer_export_brings_its_corrections_and_withdrawals(cli, export, tmp_path):
    other = tmp_path / "other.db"
    cli.json("--db", other, "import", "deltos", export, "--apply")
    known = facts(cli)
    cli.json("correct", known["Lives in Braga"]["id"], "Lives in Faro")
    cli.json("forget", known["美玲喜欢喝绿茶"]["id"], "--apply")
    cli.json("export", export, "--force")

    run = cli.json("--db", other, "import", "deltos", export, "--apply")["run"]
    assert cli.json("--db", other, "facts") == cli.json("facts")

    cli.json("--db", other, "undo", run, "--apply")
    assert cli.json("--db", other, "facts") == cli.json("facts")


def test_an_import_of_an_export_can_be_undone(cli, export, tmp_path):
    other = tmp_path / "other.db"
    run = cli.json("--db", other, "import", "deltos", export, "--apply")["run"]

    cli.json("--db", other, "undo", run, "--apply")
    assert cli.json("--db", other, "messages") == cli.json("--db", other, "facts") == []

    cli.json("--db", other, "import", "deltos", export, "--apply")
    for listing in ("facts", "cards"):
        texts = [
            [row.get("content") or row["items"] for row in cli.json(*db, listing)]
            for db in ((), ("--db", other))
        ]
        assert texts[0] == texts[1]


@pytest.mark.parametrize("name", ["share.jsonl", "share.md"])
def test_a_share_holds_nothing_of_other_people(cli, lived, tmp_path, name):
    cli.json("export", tmp_path / name, "--peer", "telegram:1003")

    text = (tmp_path / name).read_text("utf-8")
    assert "绿茶" in text and "lanterns" in text
    others = (
        "alice",
        "carol",
        "jürgen",
        "telegram:1001",
        "telegram:1002",
        "cake",
        "birthday",
        "porto",
        "atlas",
        "1040 degrees",
        '"key"',
    )
    assert [word for word in others if word in text.lower()] == []


def test_a_share_stands_alone(cli, lived, tmp_path):
    other, share = tmp_path / "other.db", tmp_path / "share.jsonl"
    cli.json("share", facts(cli)["Alice lives in Porto"]["id"], "person:carol")
    cli.json("export", share, "--peer", "alice")

    cli.json("--db", other, "import", "deltos", share, "--apply")

    there = {fact["content"] for fact in cli.json("--db", other, "facts")}
    assert {"Lives in Braga", "Alice works on project atlas"} <= there
    assert not there & {"Lives in Porto", "Drinks flat white", "Alice lives in Porto"}
    assert cli.json("--db", other, "cards", "--peer", "user")[0]["items"] == card(cli, "alice")
    cli.json("--db", other, "import", "local-memory", lived, "--apply")
    assert "Use uv, not pip." not in [m["content"] for m in cli.json("--db", other, "messages")]


def test_an_identity_map_and_the_removal_of_secrets_apply_to_an_export_too(cli, export, tmp_path):
    other, people = tmp_path / "other.db", tmp_path / "people.json"
    export.write_text(export.read_text("utf-8").replace("the cake", f"the cake {SECRET}"), "utf-16")
    people.write_text('{"peers": {"carol": "caroline"}}')

    cli.json("--db", other, "import", "deltos", export, "--identity-map", people, "--apply")

    (cake,) = (m for m in cli.json("--db", other, "messages") if "cake" in m["content"])
    assert (cake["peer_id"], SECRET in cake["content"]) == ("caroline", False)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda lines: lines[:-1], "stops before its last line"),
        (lambda lines: lines[1:], "line 1: this is not the first line"),
        (lambda lines: [*lines, *lines], "more after the export's end"),
        (lambda lines: [{**lines[0], "version": 99}, *lines[1:]], "from a newer Deltos"),
        (lambda lines: [lines[0], {"type": "spell"}], "line 2: an entry is an object whose type"),
        *(
            (
                lambda lines, bad=bad: [
                    lines[0],
                    next(e for e in lines[1:] if e["type"] == "version") | bad,
                ],
                cause,
            )
            for bad, cause in (
                ({"kind": "poem"}, "line 2: kind of this version"),
                ({"audience": "all"}, "is no audience"),
                ({"name": ""}, "name cannot be empty"),
                ({"author": "a\nb"}, "control characters"),
                ({"at": "0001-01-01T00:00:00+05:00"}, "between the years"),
                ({"text": "x" * (1 << 21)}, "the text is longer"),
                ({"parents": [{"ref": "loose"}]}, "not a whole ref"),
                ({"details": {"confidence": float("nan")}}, "finite"),
            )
        ),
    ],
)
def test_a_spoilt_export_is_refused_whole(cli, tmp_path, spoil, cause):
    export, other = tmp_path / "all.jsonl", tmp_path / "other.db"
    cli.json("fact", "add", "Keeps bees")
    cli.json("export", export)
    export.write_text("\n".join(map(json.dumps, spoil(entries(export)))))

    run = cli("--db", other, "import", "deltos", export, "--apply")

    assert (run.code, other.exists()) == (1, False)
    assert cause in run.err


def test_markdown_shows_what_is_served_and_keeps_text_as_text(cli, chats, lived, tmp_path):
    from markdown_it import MarkdownIt

    chats.terminal().say("# Not a heading\n<b>bold</b> ![x](y.png) *z*\n===\n1. one\n```")
    cli.json("export", tmp_path / "all.md")

    html = MarkdownIt().render((tmp_path / "all.md").read_text("utf-8"))
    assert "<li>Lives in Braga</li>" in html and "Fire at 1040 degrees" in html
    assert "<li>Lives in Porto" not in html
    assert "# Not a heading\n&lt;b&gt;bold&lt;/b&gt; ![x](y.png) *z*\n===\n1. one\n```" in html
    assert "4471.</p>\n</blockquote>\n<p>(What this says was later retracted.)" in html


def test_hermes_reads_the_exported_files_within_its_limits(cli, home, lived, tmp_path, monkeypatch):
    need_hermes()
    from tools.memory_tool import MemoryStore

    home.config.write_text("memory:\n  user_char_limit: 120\n")
    cli.json("fact", "add", "One\n § \nentry")
    result = cli.json("export", tmp_path / "elsewhere" / "memories", "--format", "hermes")

    monkeypatch.setenv("HERMES_HOME", str(tmp_path / "elsewhere"))
    built_in = MemoryStore(user_char_limit=120)
    built_in.load_from_disk()
    assert built_in.user_entries[:4] == [
        "Name: Alice Ferreira",
        "PREFERENCE: Prefers short answers",
        "Lives in Braga",
        "One\nentry",
    ]
    assert len("\n§\n".join(built_in.user_entries)) <= 120
    assert built_in.memory_entries[0] == "Project atlas uses PostgreSQL 16"
    assert "did not fit" in result["warnings"][0]


def test_no_export_replaces_a_live_file_or_the_store(cli, home, tmp_path):
    cli.json("fact", "add", "Keeps bees")
    memories(home, ["Live"])
    (tmp_path / "link").symlink_to(home.memories)
    (tmp_path / "taken").write_text("mine")

    for target in (home.memories, tmp_path / "link"):
        assert "live file" in cli("export", target, "--format", "hermes", "--force").err
    assert "live file" in cli("export", home.memories / "USER.md", "--force").err
    assert "part of the store" in cli("export", home.store, "--force").err
    assert "exists already" in cli("export", tmp_path / "taken").err
    assert "cannot write" in cli("export", tmp_path / "taken" / "below").err
    assert "no peer" in cli("export", tmp_path / "new", "--peer", "nobody").err
    assert [(home.memories / "USER.md").read_text(), (tmp_path / "taken").read_text()] == [
        "Live",
        "mine",
    ]
