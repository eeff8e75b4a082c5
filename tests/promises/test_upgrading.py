"""Moving from release 0.1 to format 2: stores, backups, spools, exports and the plugin."""

import json
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from deltos import Memory
from deltos.hosts.hermes import installation
from deltos.model.people import Viewer
from deltos.retrieval import search
from deltos.retrieval.dense import WORDS_ONLY
from deltos.store import index, migrations
from deltos.store.store import Store
from tests.promises.test_promises import HERE, assert_whole
from tests.support.files import files_holding

RELEASED = HERE / "format-1"


@pytest.fixture
def old_store(home):
    shutil.copytree(RELEASED, home.store.parent)
    return home.store


def rows(path, query):
    with closing(sqlite3.connect(path)) as db:
        return db.execute(query).fetchall()


def format_of(path):
    return rows(path, "PRAGMA user_version")[0][0]


def profile(memory):
    return {line["text"]: line["pinned"] for line in memory.run("profile")}


def test_a_backup_of_the_release_is_restored_whole(release, old_store, cli, tmp_path):
    release.json(old_store, "backup", tmp_path / "backup.db")
    cli.json("fact", "add", "Came after the backup")
    for target in (old_store, tmp_path / "new-laptop" / "memory.db"):
        cli.json("--db", target, "restore", tmp_path / "backup.db", "--apply")
        with Memory.open(target) as memory:
            assert_whole(memory, RELEASED)
        assert rows(target, "SELECT * FROM statements")
    assert format_of(tmp_path / "backup.db") == 1


@pytest.mark.parametrize("lost", [0, 100, 4096], ids=["nothing", "header", "first page"])
def test_a_damaged_store_of_the_release_is_salvaged(release, home, cli, tmp_path, lost):
    release.json(home.store, "import", "deltos", RELEASED / "export.jsonl", "--apply")
    with home.store.open("r+b") as file:
        file.write(bytes(lost))

    assert cli.json("salvage", tmp_path / "salvaged.db")["incomplete"] == []
    cli.json("restore", tmp_path / "salvaged.db", "--apply")

    with Memory.open(home.store) as memory:
        assert_whole(memory, RELEASED)
    assert rows(home.store, "SELECT * FROM statements")


def test_a_migrated_store_keeps_its_vectors_and_gains_statements(release, old_store, semantic):
    release.json(old_store, "index")
    vectors = rows(old_store, "SELECT * FROM vectors")
    question = "Which insects do I look after?"
    assert vectors
    with Memory.open(old_store) as memory:
        assert rows(old_store, "SELECT * FROM vectors") == vectors
        assert rows(old_store, "SELECT * FROM unembedded") == []
        assert "Keeps bees in two hives" in [
            each["text"] for each in memory.run("profile", all=True)
        ]
        assert "bees" in memory.recall(question, peer="user").items[0].text
        memory.run("index")
    assert rows(old_store, "SELECT * FROM vectors") == vectors
    assert rows(old_store, "SELECT min(embedded) FROM statements") == [(1,)]


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_a_kill_in_mid_migration_loses_nothing(release, old_store):
    versions = rows(old_store, "SELECT * FROM versions")
    code = """if True:
        import os, signal, sys, deltos
        from deltos.store import index

        def flush(indexer, flush=index.Indexer.flush):
            indexer._db.execute("PRAGMA cache_size = 1")  # so that changed pages reach the disk
            flush(indexer)
            os.kill(os.getpid(), signal.SIGKILL)

        index.Indexer.flush = flush
        deltos.Memory.open(sys.argv[1])
    """
    assert subprocess.run([sys.executable, "-c", code, old_store]).returncode == -signal.SIGKILL

    assert release.json(old_store, "verify")["ok"]
    assert rows(old_store, "SELECT * FROM versions") == versions
    with Memory.open(old_store) as memory:
        assert_whole(memory, RELEASED)


def test_a_long_history_is_searched_while_its_index_is_made_anew(release, old_store, tmp_path):
    said = [f"Errand {number} is done" for number in range(2600)]
    said[40], said[2500] = "My kayak is called Tern", "btw im allergic to sesame"
    lines = [
        {"id": str(i), "session": f"s{i // 700}", "author": "user", "role": "user", "text": text}
        | {"at": "2025-03-01T10:00:00Z"}
        for i, text in enumerate(said)
    ]
    (history := tmp_path / "history.jsonl").write_text("\n".join(map(json.dumps, lines)))
    release.json(old_store, "import", "jsonl", str(history), "--apply")
    tables = "entries", "vocabulary", "statements", "change_hints", "spaces", "outdated_terms"

    def derived():
        return [sorted(rows(old_store, f"SELECT * FROM {table}")) for table in tables]

    with closing(Store.open(old_store)) as store:
        with store.write_state() as writer:
            assert index.refresh(writer)  # Then the process is lost.
        with store.read(Viewer("user")) as gate:
            assert index.has_backlog(gate)
            for query in ("kayak", "kayyak", "sesame"):
                best = search.recall(gate, query, WORDS_ONLY).items[0]
                assert best.text in (said[40], said[2500])

    with Memory.open(old_store) as memory:
        assert memory.run("verify")["ok"]
        memory.run("index")
        assert "sesame" in memory.context("", peer="user").text
    refreshed = derived()
    with closing(Store.open(old_store)) as store, store._database.writing() as db:
        index.rebuild(db, keep_vectors=True)
    assert refreshed == derived()


def test_a_turn_that_the_release_spooled_is_stored(release, old_store, home, chats):
    code = """if True:
        import sys
        from deltos.hermes.provider import DeltosProvider
        from deltos.model.errors import StoreBusy
        from deltos.store.store import Store

        def busy(*_, **__):
            raise StoreBusy("locked")

        provider = DeltosProvider()
        provider.initialize("old", hermes_home=sys.argv[1], platform="cli")
        Store.write = busy
        provider.sync_turn("My helmet is yellow", "Noted.", session_id="old")
    """
    release.script(code, home.root)
    spool = old_store.with_name(f"{old_store.name}.spool")
    assert len(list(spool.iterdir())) == 1

    chats.terminal().say("Good morning")

    assert "yellow" in chats.terminal().say("What colour is my helmet?")
    assert list(spool.iterdir()) == []


def test_the_release_refuses_what_is_newer_and_says_why(release, memory, home, tmp_path):
    memory.remember("Is allergic to peanuts", applies_to=["satay"])
    memory.run("export", file=tmp_path / "new.jsonl")
    memory.run("backup", file=tmp_path / "new.db")
    old = tmp_path / "old" / "memory.db"
    for refused in (
        release(old, "import", "deltos", tmp_path / "new.jsonl", "--apply"),
        release(old, "restore", tmp_path / "new.db", "--apply"),
        release(home.store, "facts"),
    ):
        assert refused.returncode == 1 and "from a newer Deltos" in refused.stderr
    assert not old.exists()


@pytest.fixture
def old_plugin(release, home):
    release.json(home.store, "install")
    assert migrations.format_of_package(home.plugin) == format_of(home.store) == 1


@pytest.mark.parametrize("way", ["command", "python", "restore"])
def test_the_release_s_plugin_is_upgraded_before_its_store(old_plugin, home, cli, way):
    if way == "python":
        Memory.open(home.store).close()
    elif way == "command":
        assert "Upgraded the plugin" in cli("peers").err
    else:
        home.store.write_bytes(b"damaged" * 1000)
        cli.json("restore", RELEASED / "memory.db", "--apply")
    assert migrations.format_of_package(home.plugin) == format_of(home.store) == migrations.FORMAT
    assert "Upgraded" not in cli("peers").err


def test_a_plugin_that_cannot_be_upgraded_keeps_its_store(old_plugin, home, cli, monkeypatch):
    def refuse(*_):
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr(installation.shutil, "copytree", refuse)
    run = cli("peers")
    assert run.code == 1 and "could not be upgraded (Permission denied)" in run.err
    assert migrations.format_of_package(home.plugin) == format_of(home.store) == 1


def test_cues_pins_and_dismissals_survive_an_export(memory, chats, tmp_path):
    chats.terminal().say("I am allergic to peanuts")
    memory.run("profile dismiss", ref=memory.run("profile")[0]["ref"])
    memory.run("profile pin", ref=memory.remember("Drinks oolong", applies_to=["zibelin"]).ref)
    memory.run("profile dismiss", ref=memory.remember("Is deaf in one ear", importance=3).ref)
    export = tmp_path / "export.jsonl"
    memory.run("export", file=export)
    [dismissal] = [line for line in export.read_text().splitlines() if '"dismissal"' in line]
    assert "allergic" not in dismissal and "peanuts" not in dismissal

    other = tmp_path / "other" / "memory.db"
    with Memory.open(other) as copy:
        run = copy.run("import deltos", file=export, apply=True)["run"]
        assert profile(copy) == {"Drinks oolong": True}
        every_detail = "SELECT version, details FROM versions ORDER BY version"
        assert rows(other, every_detail) == rows(chats.terminal().home.store, every_detail)
        copy.run("undo", changeset=run, apply=True)
        assert profile(copy) == {} and rows(other, "SELECT * FROM statements") == []


def test_a_markdown_export_lists_no_dismissal(memory, chats, tmp_path):
    chats.terminal().say("I am allergic to peanuts")
    memory.run("profile dismiss", ref=memory.run("profile")[0]["ref"])
    memory.run("export", file=tmp_path / "export.md", format="markdown")
    text = (tmp_path / "export.md").read_text()
    assert "peanuts" in text and "Dismissed" not in text


def test_an_erasure_takes_cues_and_their_vectors(semantic, memory, home):
    fact = memory.remember("Is allergic to peanuts", applies_to=["zibelin"])
    memory.run("index")
    [(vectors,)] = rows(home.store, "SELECT vectors FROM statement_vectors")

    memory.forget(fact.ref, erase=True, apply=True)

    assert files_holding("zibelin", home.root) == []
    assert vectors[-64:] not in home.store.read_bytes()
