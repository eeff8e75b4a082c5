import sqlite3
import stat
import subprocess
import sys
import threading
from contextlib import closing
from pathlib import Path

import pytest

from deltos import Memory, errors
from deltos.store import database


def make_database(path, *statements):
    db = sqlite3.connect(path, isolation_level=None)
    for statement in statements:
        db.execute(statement)
    db.close()


def snapshot(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.mark.parametrize("journal", ["DELETE", "WAL"])
def test_another_program_s_database_is_refused_untouched(tmp_path, journal):
    make_database(
        tmp_path / "other.db", f"PRAGMA journal_mode = {journal}", "CREATE TABLE notes (text)"
    )
    before = snapshot(tmp_path)

    with pytest.raises(errors.NotAStore):
        Memory.open(tmp_path / "other.db")
    assert snapshot(tmp_path) == before


def test_a_file_that_is_no_database_is_refused_untouched(tmp_path):
    (tmp_path / "letter.txt").write_text("Dear diary, " * 100)
    before = snapshot(tmp_path)

    with pytest.raises(errors.Unavailable, match="not a Deltos store"):
        Memory.open(tmp_path / "letter.txt")
    assert snapshot(tmp_path) == before


def test_a_store_from_a_newer_release_is_refused_untouched(home):
    Memory.open(home.store).close()
    make_database(home.store, "PRAGMA user_version = 999")
    before = snapshot(home.store.parent)

    with pytest.raises(errors.NewerStore, match="Upgrade"):
        Memory.open(home.store)
    assert snapshot(home.store.parent) == before


def test_processes_that_create_one_store_at_once_all_get_it(home):
    script = "import sys; from deltos import Memory; Memory.open(sys.argv[1]).put(sys.argv[2])"
    racers = [
        subprocess.Popen([sys.executable, "-c", script, home.store, f"Racer {i}"]) for i in range(4)
    ]

    assert [racer.wait() for racer in racers] == [0] * 4
    with Memory.open(home.store) as memory:
        assert memory.run("status")["counts"]["typed_records"] == 4
        assert memory.verify().warnings == []


@pytest.mark.skipif(sys.platform == "win32", reason="Unix permissions")
def test_only_the_owner_can_read_what_deltos_writes(memory, home, tmp_path):
    memory.forget(memory.put("Gone").ref, apply=True)
    memory.backup(home.store.with_name("backup.db"))

    written = [
        p
        for folder in (home.store.parent, tmp_path / "state")
        for p in folder.rglob("*")
        if p.is_file()
    ]

    assert len(written) >= 5
    assert {stat.S_IMODE(path.stat().st_mode) for path in written} == {0o600}


def test_a_path_may_hold_any_characters(tmp_path):
    with Memory.open(tmp_path / "a b?c#d%20é" / "memory.db") as memory:
        assert memory.read(memory.put("Here").ref).text == "Here"


def test_readers_that_always_overlap_do_not_let_the_wal_grow(store, monkeypatch):
    monkeypatch.setattr(database, "LARGEST_WAL", 100_000)
    monkeypatch.setattr(database, "_READERS_TIMEOUT", 30)
    wal, stop, reading = Path(f"{store.path}-wal"), threading.Event(), threading.Event()

    def read_in_relays():
        with closing(database.connect(store.path)) as a, closing(database.connect(store.path)) as b:
            while not stop.wait(0.005):
                a.execute("BEGIN").execute("SELECT * FROM meta").fetchall()
                b.rollback()
                a, b = b, a
                reading.set()

    reader = threading.Thread(target=read_in_relays)
    reader.start()
    try:
        reading.wait()
        with store._database.writing() as db:
            db.execute("CREATE TABLE ballast AS SELECT randomblob(200000)")
        assert wal.stat().st_size == 0
    finally:
        stop.set()
        reader.join()


def test_with_the_wal_reset_bug_nobody_can_write_during_a_checkpoint(tmp_path, monkeypatch):
    path, could_write, connect = tmp_path / "memory.db", [], database.connect
    make_database(path, "PRAGMA journal_mode = WAL", "CREATE TABLE notes (text)")

    def try_to_write(statement):
        if "wal_checkpoint" in statement:
            with closing(sqlite3.connect(path, timeout=0)) as other:
                try:
                    could_write.append(bool(other.execute("BEGIN IMMEDIATE")))
                except sqlite3.OperationalError:
                    could_write.append(False)

    def watched(*arguments):
        db = connect(*arguments)
        db.set_trace_callback(try_to_write)
        return db

    monkeypatch.setattr(database, "connect", watched)
    monkeypatch.setattr(database, "CHECKPOINT_BYTES", 100_000)
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 51, 2))
    with closing(database.Database(path)) as pool:
        for _ in range(40):
            with pool.writing() as db:
                db.execute("INSERT INTO notes VALUES (zeroblob(20000))")
                assert db.execute("PRAGMA wal_autocheckpoint").fetchone() == (0,)
            assert Path(f"{path}-wal").stat().st_size < 150_000

    assert 5 < len(could_write) < 20 and not any(could_write)
