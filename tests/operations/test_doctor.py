import shutil
import sqlite3
import subprocess

import pytest

from benchmarks import synthetic
from deltos import Memory
from deltos.operations import health
from tests.support.needs import missing


def fixes(cli, *flags):
    run = cli("doctor", *flags)
    return run.code, [line.strip() for line in run.out.splitlines() if line.startswith("    ")]


def test_a_sound_installation_passes_and_an_inactive_one_is_told_the_command(cli):
    cli("install")
    assert fixes(cli) == (1, ["deltos setup"])

    cli("install", "--activate")

    assert fixes(cli) == (0, [])


@pytest.mark.parametrize(
    "damage",
    [
        "DELETE FROM entries",
        "UPDATE postings_data SET block = x'0102' WHERE id > 10",
        "DELETE FROM postings_data",
    ],
)
def test_a_damaged_index_is_found_and_rebuilt(cli, home, damage):
    cli("install", "--activate")
    cli("fact", "add", "Keeps bees")
    with sqlite3.connect(home.store) as db:
        db.execute(damage)
    db.close()

    code, commands = fixes(cli)
    assert (code, set(commands)) == (1, {"deltos doctor --fix"})

    assert fixes(cli, "--fix") == (0, [])
    assert "Keeps bees" in cli("recall", "bees").out


def test_an_unsafe_file_system_is_named(cli, home, tmp_path, monkeypatch):
    cli("install", "--activate")
    monkeypatch.setattr(health, "MOUNTS", tmp_path / "mounts")
    for kind in ("nfs4", "virtiofs", "fakeowner", "fuse.grpcfuse"):
        health.MOUNTS.write_text(f"disk / ext4 rw 0 0\nshed:/export {home.root} {kind} rw 0 0\n")

        assert f"on {kind}" in cli("doctor").out


@pytest.mark.parametrize(
    ("folder", "named"),
    [("Library/CloudStorage/Box-Box", "CloudStorage"), ("notes/.stfolder/..", "Syncthing")],
)
def test_a_synced_folder_is_named_even_behind_a_link(tmp_path, folder, named):
    (tmp_path / folder).mkdir(parents=True, exist_ok=True)
    (tmp_path / "link").symlink_to((tmp_path / folder).resolve())

    with Memory.open(tmp_path / "link" / "memory.db") as memory:
        memory.remember("Keeps bees")
        assert named in str(memory.run("status")["concerns"])


def test_an_sqlite_with_the_wal_reset_bug_is_noted_and_is_no_fault(cli, monkeypatch):
    cli("install", "--activate")
    affected = [(3, 40, 1), (3, 44, 5), (3, 45, 9), (3, 50, 6), (3, 51, 2)]
    for version in [*affected, (3, 44, 6), (3, 50, 7), (3, 51, 3), (3, 53, 0)]:
        monkeypatch.setattr(sqlite3, "sqlite_version_info", version)
        diagnosis = cli.json("doctor")

        assert diagnosis["ok"]
        assert ("WAL-reset" in str(diagnosis["notes"])) == (version in affected)


@pytest.mark.parametrize("where", ["header", "first page", "middle"])
def test_a_damaged_store_is_salvaged_and_what_was_forgotten_stays_so(cli, home, tmp_path, where):
    lines = list(synthetic.messages(600))
    synthetic.fill(home.store, lines)
    with Memory.open(home.store) as memory:
        secret = memory.put("Owns a zanzibarite").ref
        memory.forget(secret, apply=True)
    data = bytearray(home.store.read_bytes())
    page = data.index(lines[300]["text"].encode()) // 4096 * 4096
    start, size = {"header": (0, 100), "first page": (0, 4096), "middle": (page, 4096)}[where]
    data[start : start + size] = b"\xff" * size
    home.store.write_bytes(data)

    assert "deltos salvage salvaged.db" in fixes(cli)[1]
    salvaged = cli.json("salvage", tmp_path / "salvaged.db")
    assert home.store.read_bytes() == data
    cli.json("restore", salvaged["file"], "--apply")

    assert salvaged["incomplete"] == (["versions"] if where == "middle" else [])
    assert len(cli.json("messages", "--limit", 999)) >= (580 if where == "middle" else 600)
    assert cli("read", secret).code == 1 and cli("verify").code == 0


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("deltos rec", "recall"),
        ("deltos --db x alias m", "move"),
        ("deltos fact add bees --pe", "--peer"),
    ],
)
def test_bash_completes_commands_and_flags(cli, typed, offered):
    if not shutil.which("bash"):
        missing("install bash")
    script = cli("completion", "bash").out
    script += f"COMP_WORDS=({typed}); COMP_CWORD={len(typed.split()) - 1}; "
    script += '_deltos; echo "${COMPREPLY[@]}"'

    done = subprocess.run(["bash", "-c", script], capture_output=True, text=True, check=True)

    assert offered in done.stdout.split()
