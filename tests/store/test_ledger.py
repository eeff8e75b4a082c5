"""No older copy of a store, however it gets there, brings back what was taken back."""

import shutil
import sqlite3
import threading
from pathlib import Path

import pytest

from deltos import Memory, errors
from deltos.store import ledger


@pytest.fixture
def path(home):
    return home.store


def files(path):
    with Memory.open(path) as memory:
        authority = memory.run("status")["authority"]
    return Path(authority["ledger"]), Path(authority["witness"])


def with_secret(path, **options):
    with Memory.open(path, **options) as memory:
        memory.put("Kept for good")
        return memory.put("Owns a zanzibarite").ref


def forget(path, ref, **options):
    with Memory.open(path) as memory:
        memory.forget(ref, apply=True, **options)


def reason(path, ref):
    with Memory.open(path) as memory:
        return memory.read(ref).reason


def warnings(path):
    with Memory.open(path) as memory:
        return " ".join(concern["message"] for concern in memory.run("status")["concerns"])


def test_a_plain_copy_put_back_in_place_is_caught(path, tmp_path):
    ref = with_secret(path)
    shutil.copy(path, tmp_path / "copy.db")
    forget(path, ref, erase=True)

    shutil.copy(tmp_path / "copy.db", path)

    assert reason(path, ref) == "source_revoked"
    assert b"zanzib" not in path.read_bytes()


def test_a_whole_home_restored_is_caught_by_the_witness(path, home, tmp_path):
    ref = with_secret(path)
    shutil.copytree(home.root, tmp_path / "old-home")
    forget(path, ref)

    shutil.rmtree(home.root)
    shutil.copytree(tmp_path / "old-home", home.root)

    assert reason(path, ref) == "source_revoked"
    assert len({file.read_bytes() for file in files(path)}) == 1


def test_a_copy_elsewhere_is_a_store_of_its_own(path, tmp_path):
    ref = with_secret(path, ledger=tmp_path / "chosen.ledger")
    shutil.copy(path, tmp_path / "copy.db")

    forget(tmp_path / "copy.db", ref)

    assert reason(path, ref) is None
    assert (tmp_path / "chosen.ledger").read_bytes() == b""
    replicas = {
        sqlite3.connect(p).execute("SELECT value FROM meta WHERE key = 'replica'").fetchone()
        for p in (path, tmp_path / "copy.db")
    }
    assert len(replicas) == 2


def test_with_both_copies_lost_the_ledger_is_rebuilt_and_status_says_so(path):
    ref = with_secret(path)
    forget(path, ref)
    for file in files(path):
        file.unlink()

    assert reason(path, ref) == "source_revoked"
    assert "freshness could not be proven" in warnings(path)
    with Memory.open(path) as memory:
        memory.run("recover", apply=True)
    assert "freshness" not in warnings(path)


def test_one_altered_copy_is_mended_from_the_other_and_reported(path):
    ref = with_secret(path)
    forget(path, ref)
    first, witness = files(path)
    first.write_text(first.read_text().replace("forget", "forgot"))

    assert "was altered at line 1" in warnings(path)
    assert first.read_bytes() == witness.read_bytes()


def test_with_no_sound_copy_nothing_is_served_and_nothing_changes(path, cli):
    ref = with_secret(path)
    forget(path, ref)
    with Memory.open(path) as memory:
        altered = {file: file.read_text().replace("forget", "forgot") for file in files(path)}
        for file, text in altered.items():
            file.write_text(text)

        assert memory.recall("kept").status == "unavailable"
        with pytest.raises(errors.LedgerTampered):
            memory.put("More")
    assert {file: file.read_text() for file in altered} == altered
    assert cli("recall", "kept").code == 1

    assert cli("recover", "--apply").code == 0
    assert reason(path, ref) == "source_revoked"


@pytest.mark.parametrize("lost", [0, 1])
def test_strict_mode_refuses_until_it_is_recovered(path, tmp_path, cli, lost):
    chosen = tmp_path / "a" / "ledger", tmp_path / "b" / "witness"
    assert cli("init", "--ledger", chosen[0], "--witness", chosen[1], "--strict").code == 0
    ref = with_secret(path)
    forget(path, ref)
    assert files(path) == chosen

    chosen[lost].write_text("")

    with pytest.raises(errors.AuthorityMismatch):
        Memory.open(path)
    cli("recover", "--apply")
    assert reason(path, ref) == "source_revoked"


def test_moving_the_ledger_keeps_its_events(path, tmp_path, cli):
    ref = with_secret(path)
    forget(path, ref)

    cli("init", "--ledger", tmp_path / "moved", "--witness", tmp_path / "moved-too", "--strict")

    assert (tmp_path / "moved").read_text().count("\n") == 1
    assert "freshness" not in warnings(path)


class Crash(BaseException):
    pass


@pytest.mark.parametrize("files_written", [0.5, 1, 2])
def test_a_crash_between_ledger_witness_and_store_is_recovered(path, monkeypatch, files_written):
    ref, append, calls = with_secret(path), ledger.append, []

    def crashing(file, links):
        append(file, links)
        calls.append(file)
        if files_written == 0.5:
            file.write_bytes(file.read_bytes()[:40])
        if len(calls) >= files_written:
            raise Crash

    with monkeypatch.context() as patch, pytest.raises(Crash):
        patch.setattr(ledger, "append", crashing)
        forget(path, ref)

    assert reason(path, ref) == (None if files_written == 0.5 else "source_revoked")
    with Memory.open(path) as memory:
        assert memory.verify().problems == memory.verify().warnings == []


@pytest.mark.parametrize("mishap", ["crash", "restore"])
def test_the_ledger_alone_keeps_what_a_fact_says_when_its_earlier_wording_is_erased(
    path, tmp_path, monkeypatch, mishap
):
    def crashing(file, links, append=ledger.append):
        append(file, links)
        raise Crash

    with Memory.open(path) as memory:
        old = memory.remember("Lives in Zanzibar").ref
        memory.run("card set", card=["Lives in Zanzibar"])
        ref = memory.correct(old, "Lives in Lisbon").ref
        if mishap == "crash":
            with monkeypatch.context() as patch, pytest.raises(Crash):
                patch.setattr(ledger, "append", crashing)
                memory.forget(about="Zanzibar", erase=True, apply=True)
        else:
            memory.backup(tmp_path / "backup.db")
            memory.run("profile pin", ref=ref)
            memory.forget(about="Zanzibar", erase=True, apply=True)
            memory.restore(tmp_path / "backup.db", apply=True)

    with Memory.open(path) as memory:
        facts = [fact["content"] for fact in memory.run("facts")]
        assert facts == memory.run("card show")["card"] == ["Lives in Lisbon"]
        assert memory.verify().ok
    assert b"Zanzibar" not in path.read_bytes()


def test_a_crash_after_a_correction_loses_neither_it_nor_its_event(path, monkeypatch):
    ref = with_secret(path)

    def crashing(*_):
        raise Crash

    with monkeypatch.context() as patch, pytest.raises(Crash), Memory.open(path) as memory:
        patch.setattr(ledger, "append", crashing)
        memory.correct(ref, "Owns a pebble")

    with Memory.open(path) as memory:
        assert memory.read(ref.record).text == "Owns a pebble"
    assert all(ref.version in file.read_text() for file in files(path))


def test_a_backup_is_quarantined(memory, tmp_path):
    memory.backup(tmp_path / "backup.db")
    before = (tmp_path / "backup.db").read_bytes()

    with pytest.raises(errors.Quarantined, match="deltos restore"):
        Memory.open(tmp_path / "backup.db")
    assert (tmp_path / "backup.db").read_bytes() == before
    with pytest.raises(errors.InvalidInput, match="exists"):
        memory.backup(tmp_path / "backup.db")


def test_a_backup_beside_a_live_writer_is_complete(memory, tmp_path):
    written, stop = [], threading.Event()

    def write():
        while not stop.is_set():
            written.append(memory.put(f"Entry {len(written)}").ref)

    writer = threading.Thread(target=write)
    writer.start()
    while len(written) < 50:
        memory.recall("entry")
    acknowledged = list(written)
    memory.backup(tmp_path / "backup.db")
    stop.set()
    writer.join()

    with Memory.open(tmp_path / "elsewhere" / "memory.db") as other:
        restored = other.restore(tmp_path / "backup.db", apply=True)
        assert all(verdict.allowed for verdict in other.validate(acknowledged).results)
        assert other.verify().ok
    assert not restored.freshness_proven


@pytest.mark.parametrize("keep", [0, 50, 0.5, -100])
def test_a_truncated_backup_changes_nothing(memory, tmp_path, keep):
    memory.backup(tmp_path / "backup.db")
    data = (tmp_path / "backup.db").read_bytes()
    (tmp_path / "backup.db").write_bytes(data[: len(data) // 2 if keep == 0.5 else keep])
    ref = memory.put("Written since").ref

    with pytest.raises(errors.BadBackup):
        memory.restore(tmp_path / "backup.db", apply=True)
    assert memory.read(ref).allowed


def test_no_older_version_stands_in_for_one_that_the_backup_lacks(memory, tmp_path):
    old = memory.put("Opens at 9", name="hours").ref
    memory.backup(tmp_path / "backup.db")
    new = memory.put("Opens at 10", name="hours", expected_version=old).ref

    preview = memory.restore(tmp_path / "backup.db")
    assert memory.read(new).allowed
    restored = memory.restore(tmp_path / "backup.db", apply=True)

    assert preview.missing_current_content == restored.missing_current_content == ["default/hours"]
    assert [memory.read(ref).reason for ref in (old, new, "hours")] == [
        "version_not_current",
        "content_missing",
        "content_missing",
    ]
    assert memory.read(memory.put("Opens at 11", name="hours", expected_version=new).ref).allowed


def test_a_restore_onto_a_lost_store_obeys_the_witness(path, home, tmp_path, cli):
    ref = with_secret(path)
    cli("backup", tmp_path / "backup.db")
    forget(path, ref)
    shutil.rmtree(home.root)
    cli("install")  # a new, empty store

    assert cli.json("restore", tmp_path / "backup.db", "--apply")["freshness_proven"]
    assert reason(path, ref) == "source_revoked"


def test_verify_finds_a_store_that_was_edited_behind_its_back(memory, path, cli):
    ref = memory.put("Owns a zanzibarite").ref
    memory.forget(ref, apply=True)
    with sqlite3.connect(path) as db:
        db.execute("UPDATE versions SET standing = 0")
    db.close()

    run = cli("verify")

    assert run.code == 1 and "forgotten records are not marked so" in run.out
