import os
import subprocess
import sys

import pytest

from deltos.interfaces.cli import foreground as demo
from deltos.interfaces.commands import operations


def test_the_demo_checks_what_it_shows_and_leaves_nothing_behind(cli, tmp_path):
    run = cli("demo")

    assert run.code == 0 and "All 9 checks passed" in run.out
    assert list(tmp_path.iterdir()) == []


def test_the_demo_fails_if_a_promise_is_broken(cli, monkeypatch):
    monkeypatch.setattr(demo.DeltosProvider, "prefetch", lambda *_: "")

    run = cli("demo")

    assert run.code == 1 and "allergy" in run.err


def test_the_demo_can_keep_its_store(cli, tmp_path):
    store = cli.json("demo", "--directory", tmp_path / "kept")["store"]

    assert "bakery" in cli("--db", store, "recall", "bicycle").out
    assert cli("demo", "--directory", tmp_path / "kept").code == 1


@pytest.mark.parametrize("name", operations())
def test_every_command_has_help_and_takes_json(cli, name):
    run = cli(*name.split(), "--help")

    assert run.code == 0 and "--json" in run.out
    assert operations()[name].summary


@pytest.mark.parametrize(
    ("arguments", "code", "named"),
    [
        (["recal", "x"], 2, "recal"),
        (["recall"], 2, "QUERY"),
        (["recall", "x", "--limit", "many"], 2, "--limit"),
        (["recall", "x", "--limit", "0"], 2, "--limit"),
        (["recall", "x", "--now", "soon"], 2, "--now"),
        (["recall", "x", "--kind", "rumour"], 2, "--kind"),
        (["recall", "x", "--peer", "nobody"], 1, "nobody"),
        (["fact", "add", "x", "--peer", "nobody"], 1, "nobody"),
        (["fact", "add", " "], 1, "text"),
        (["fact", "add", "x", "--audience", "friends"], 1, "friends"),
        (["alias", "add", "a", "--peer", "nobody"], 1, "nobody"),
        (["peer", "add", "a\nb"], 2, "control"),
        (["messages", "--session", "none"], 1, "none"),
        (["forget", "zzzzzzzz", "--apply"], 1, "zzzzzzzz"),
        (["forget", "x", "--apply", "--dry-run"], 2, "--dry-run"),
        (["put", "x", "--precondition", "lit"], 2, "KEY=VALUE"),
        (["undo", "99", "--apply"], 1, "99"),
        (["restore", "missing.db", "--apply"], 1, "missing.db"),
        (["config", "contxt_budget", "5"], 1, "context_budget"),
        (["config", "context_budget", "lots"], 1, "context_budget"),
    ],
)
def test_bad_input_gets_one_message_that_names_it_and_changes_nothing(
    cli, memory, arguments, code, named
):
    run = cli(*arguments)

    assert run.code == code
    assert named in run.err and len(run.err.splitlines()) <= 2
    assert memory.history(turns=True) == [] and memory.run("config")["context_budget"] == 4000


@pytest.mark.parametrize(
    ("text", "named"),
    [('{"strict": tru}', "line 1"), ("[]", "object"), ('{"recall_mode": "all"}', "recall_mode")],
)
def test_a_broken_settings_file_is_named(cli, memory, home, text, named):
    home.store.with_name("config.json").write_text(text)

    for command in (["recall", "x"], ["status"], ["peers"]):
        run = cli(*command)
        assert run.code == 1 and "config.json" in run.out + run.err and named in run.out + run.err


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_settings_file_may_be_saved_by_any_editor(cli, memory, home, encoding):
    home.store.with_name("config.json").write_text(
        '{\r\n"context_budget": 900\r\n}\r\n', encoding=encoding
    )

    assert cli.json("config", "context_budget") == {"context_budget": 900}


def test_a_missing_store_is_unavailable_and_is_not_created_by_a_read(cli, home):
    run = cli("recall", "x", "--json")

    assert run.code == 1 and '"status": "unavailable"' in run.out
    assert not home.root.exists()


def test_recall_json_has_the_fixed_keys(cli):
    ref = cli.json("fact", "add", "Keeps bees")["ref"]

    found = cli.json("recall", "bees")

    assert (found["status"], cli.json("recall", "zeppelin")["status"]) == ("ok", "empty")
    assert {
        "kind": "fact",
        "text": "Keeps bees",
        "ref": ref,
        "author": "user",
        "source_id": None,
    }.items() <= found["items"][0].items()
    assert found["items"][0]["at"].endswith("Z")


def test_every_view_shows_stored_text_as_text(cli, chats):
    text = "Keeps [bold]bees[/] \x1b[2J:smile:"
    chat = chats.terminal()
    chat.begin(text)
    ref = chat.tool("memory_conclude", content=text)["fact"]["ref"]
    chat.end()
    cli("card", "set", text)
    commands = [
        "recall bees --explain",
        "context bees --explain",
        "facts",
        "cards",
        "card show",
        "messages",
        "around 1",
        "history",
    ]
    commands += [
        "typed-search bees",
        f"read {ref}",
        f"explain {ref}",
        f"forget {ref}",
        f"retract {ref} --dry-run",
    ]

    for command in commands:
        run = cli(*command.split())
        assert run.code == 0 and "\x1b" not in run.out
        assert "[bold]bees[/] [2J:smile:" in run.out, command


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_a_console_that_lacks_a_character_does_not_crash(cli, flags):
    cli("fact", "add", "Żółw 🐢")

    done = subprocess.run(
        [sys.executable, "-m", "deltos", "facts", *flags],
        env=os.environ | {"PYTHONIOENCODING": "cp1252"},
        capture_output=True,
        check=True,
    )

    assert (b"\\u017b\\u00f3\\u0142w" if flags else b"?\xf3?w") in done.stdout


def test_a_search_of_facts_that_finds_none_points_to_recall(cli, chats):
    chats.terminal().say("I baked a pavlova")

    assert "deltos recall" in cli("search", "pavlova").out
    assert cli.json("search", "pavlova") == []
