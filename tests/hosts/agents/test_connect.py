"""Putting the hooks into an agent's settings, and taking them out."""

import io
import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from deltos.hosts.agents import AGENTS
from tests.support.manual import blocks, page

OTHERS = {"hooks": [{"type": "command", "command": "say done"}]}


def settings_of(agent, text=None):
    path = Path(AGENTS[agent].home(), AGENTS[agent].settings_file)
    if text is not None:
        path.parent.mkdir(parents=True)
        path.write_bytes(text.encode())
    return path


def test_a_preview_changes_nothing_and_says_what_is_sent_and_what_is_left_to_do(cli, agent, home):
    printed = cli("connect", agent).out

    assert not settings_of(agent).exists() and not home.store.exists()
    for words in (f"hook {agent}", AGENTS[agent].provider, "messengers", "--work-only", "/hooks"):
        assert words in printed


@pytest.mark.parametrize(
    "text",
    [
        '{"env": {"KEY": "hunter2"}, "size": 1.50}',
        '{\r\n\t"theme": "sépia"\r\n}\r\n',
        '// mine\n{\n    /* "hooks": {} */\n    "url": "http://a//b" // why\n}\n',
        json.dumps({"a": 1, "hooks": {"Stop": [OTHERS], "Own": []}}, indent=2),
    ],
)
def test_all_else_is_kept_and_removing_restores_the_file(cli, agent, text):
    path = settings_of(agent, text)

    first = cli.json("connect", agent, "--apply")
    connected = path.read_text("utf-8")
    again = cli.json("connect", agent, "--apply")
    cli.json("connect", agent, "--remove", "--apply")

    assert connected.count(f"hook {agent}") == len(AGENTS[agent].events)
    assert first["diff"] and again["diff"] == ""
    assert path.read_bytes() == text.encode()


def test_a_file_that_held_only_the_hooks_goes_with_them(cli):
    cli.json("connect", "codex", "--apply")
    cli.json("connect", "codex", "--remove", "--apply")

    assert not settings_of("codex").exists()


def test_removing_keeps_what_was_added_since(cli):
    path = settings_of("claude-code")
    cli.json("connect", "claude-code", "--apply")
    hooks = json.loads(path.read_text())["hooks"]
    hooks["Stop"][0]["hooks"] += OTHERS["hooks"]
    path.write_text(json.dumps({"model": "x", "hooks": hooks}))

    cli.json("connect", "claude-code", "--remove", "--apply")

    assert json.loads(path.read_text()) == {"model": "x", "hooks": {"Stop": [OTHERS]}}


@pytest.mark.parametrize("text", ['{"a": ', "[]", '{"hooks": [1]}', '{"hooks": {"Stop": 1}}'])
def test_settings_that_are_not_understood_are_left_alone(cli, text):
    path = settings_of("codex", text)

    run = cli("connect", "codex", "--apply")

    assert run.code == 1 and "hooks" in run.err and path.read_text() == text


def test_the_limit_to_work_is_offered_and_lasts_until_it_is_lifted(cli, monkeypatch):
    keyboard = io.StringIO("y\n")
    keyboard.isatty = lambda: True
    monkeypatch.setattr(sys, "stdin", keyboard)

    assert cli.json("connect", "gemini", "--apply")["work_only"]
    cli.json("connect", "gemini", "--apply")
    assert settings_of("gemini").read_text().count("--work-only") == 4
    cli.json("connect", "gemini", "--no-work-only", "--apply")
    assert "--work-only" not in settings_of("gemini").read_text()


def test_hermes_s_agent_cannot_connect_another(cli, monkeypatch):
    monkeypatch.setenv("HERMES_SESSION_ID", "session-1")

    assert "own terminal" in cli("connect", "codex", "--apply").err


def test_the_command_finds_its_store_and_ignores_the_repository_s_modules(cli, tmp_path):
    store = tmp_path / "Odile's files" / "memory.db"
    cli.json("--db", store, "fact", "add", "Is allergic to peanuts")
    cli.json("--db", store, "connect", "gemini", "--apply")
    (handler,) = json.loads(settings_of("gemini").read_text())["hooks"]["BeforeAgent"][0]["hooks"]
    (tmp_path / "json.py").write_text("raise SystemExit(2)")
    event = json.dumps({"session_id": "a", "hook_event_name": "BeforeAgent", "prompt": "Cook."})

    printed = subprocess.check_output(
        f"PYTHONPATH=. {handler['command']}", shell=True, cwd=tmp_path, input=event, text=True
    )

    assert "peanuts" in printed and handler["timeout"] == 30_000


def test_the_manual_s_commands_run(cli):
    settings_of("claude-code", "{}").with_name("CLAUDE.md").write_text("- Be brief.")

    for command in "".join(blocks(page("coding-agents"), "sh")).splitlines():
        cli.json(*shlex.split(command, comments=True)[1:])

    assert [fact["content"] for fact in cli.json("facts")] == ["Be brief."]
