"""A store outside any Hermes home, on a machine that has one."""

import json
import os
import subprocess
import sys

import pytest

from deltos.hosts.hermes.home import Home
from tests.features.importers.sources import SAMPLES, jsonl, line, local_memory_sample, memories

#: Runs commands, and prints for each what it opened, listed or examined under ~/.hermes. An audit
#: hook cannot be removed, so this has a process of its own.
WATCHER = """
import contextlib, io, json, os, sys

touched = []

def note(path):
    if ".hermes" + os.sep in str(path) + os.sep:
        touched.append(str(path))

def watched(function):
    return lambda path, *more, **named: note(path) or function(path, *more, **named)

EVENTS = {"open", "os.listdir", "os.scandir", "sqlite3.connect"}
sys.addaudithook(lambda event, arguments: note(arguments[0]) if event in EVENTS else None)
os.stat, os.lstat = watched(os.stat), watched(os.lstat)

from deltos.interfaces.cli.main import main

for command in json.loads(sys.argv[1]):
    with contextlib.redirect_stdout(io.StringIO()):
        assert main(["--db", "alone.db", *command]) == 0, command
    print(json.dumps(touched))
    touched.clear()
"""


@pytest.fixture
def users_home(tmp_path, monkeypatch):
    monkeypatch.delenv("HERMES_HOME")
    monkeypatch.delenv("LOCALAPPDATA", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    monkeypatch.setenv("USERPROFILE", str(tmp_path / "user"))
    home = Home(tmp_path / "user" / ".hermes")
    memories(home, ["Keeps bees"])
    home.config.write_text("memory:\n  user_char_limit: 500\n")
    return home


def touched_by(folder, *commands):
    run = subprocess.run(
        [sys.executable, "-c", WATCHER, json.dumps(commands, default=os.fspath)],
        cwd=folder,
        capture_output=True,
        text=True,
        check=False,
    )
    assert run.returncode == 0, run.stderr
    paths = map(json.loads, run.stdout.splitlines())
    return {" ".join(map(str, c)): found for c, found in zip(commands, paths, strict=True) if found}


def test_only_a_command_about_hermes_looks_into_its_home(users_home, tmp_path):
    touched = touched_by(
        tmp_path,
        ["import", "jsonl", jsonl(tmp_path / "talk.jsonl", line(1, "I keep goats")), "--apply"],
        ["import", "local-memory", local_memory_sample(tmp_path / "old.sqlite"), "--apply"],
        ["import", "chatgpt", SAMPLES / "chatgpt.json", "--apply"],
        ["import", "claude", SAMPLES / "claude.json"],
        ["export", "all.jsonl"],
        ["export", "readable.md"],
        ["import", "deltos", "all.jsonl", "--apply"],
        ["recall", "goats"],
        ["status"],
        ["import", "auto"],
        ["export", "out", "--format", "hermes"],
    )

    assert list(touched) == ["import auto", "export out --format hermes"]
    assert str(users_home.memories / "USER.md") in touched["import auto"]
    assert str(users_home.config) in touched["export out --format hermes"]


def test_it_still_never_replaces_a_live_file(users_home, cli, tmp_path):
    store, live = tmp_path / "alone.db", users_home.memories / "USER.md"
    users_home.config.unlink()
    cli.json("--db", store, "init")

    assert "live file" in cli("--db", store, "export", live, "--force").err
    assert live.read_text() == "Keeps bees"
