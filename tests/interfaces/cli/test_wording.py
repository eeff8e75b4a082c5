"""What the command line prints is for a user: names, plain words, and ids only on request."""

import re

import pytest

from deltos.hosts.hermes.home import Home
from deltos.store.store import Store
from tests.support.chat import Chats
from tests.support.manual import page

JARGON = re.compile("authority|epoch|witness", re.IGNORECASE)


@pytest.fixture
def talked(cli, chats, tmp_path):
    (tmp_path / "shop" / ".git").mkdir(parents=True)
    cli("install", "--activate")
    chats.terminal(cwd=str(tmp_path / "shop")).say("Why is checkout slow?\nIt takes a minute.")
    odile = chats.direct("1001", "Odile")
    odile.say("I'm allergic to peanuts.")
    odile.tool("memory_conclude", content="Keeps bees")


@pytest.mark.parametrize("command", ["messages", "facts", "recall bees", "sessions", "history"])
def test_a_listing_names_people_and_verbose_gives_their_ids(cli, talked, command):
    odile = cli.json("facts")[0]["subject_peer_id"]
    command = command.replace("bees", "peanuts").split()

    plain, verbose = cli(*command).out, cli(*command, "--verbose").out

    assert "Odile" in plain and odile not in plain and "telegram:1001" not in plain
    assert odile in verbose or "telegram:1001" in verbose


def test_people_with_one_name_are_told_apart_and_nobody_passes_for_the_owner(cli, chats):
    chats.terminal().say("hello from the owner")
    for account, name in (("1", "Sam"), ("2", "sam"), ("3", "you")):
        chats.direct(account, name).say(f"hello from {account}")

    rows = [line for line in cli("messages").out.splitlines() if "hello" in line]

    assert ["(" in row for row in rows] == [False, True, True, True]


def test_a_conversation_is_listed_by_its_first_line_and_project_until_that_is_forgotten(
    cli, talked
):
    (row,) = (line for line in cli("sessions").out.splitlines() if "checkout" in line)
    assert " shop " in row and "only you" in row and "minute" not in row

    cli("forget", cli.json("messages")[0]["ref"], "--apply")

    assert "checkout" not in cli("sessions").out


def test_status_says_what_memory_has_added_to_prompts(cli, chats, talked):
    block = chats.direct("1001").say("What am I allergic to?")

    cost = cli.json("status")["prompts"]

    assert cost["turns"] == 3 and cost["characters"] >= len(block) > 0
    assert f"{cost['characters']:,} characters in the last 3 turns" in cli("status").out


def test_a_block_is_counted_once_when_another_thread_writes_first(cli, chats, monkeypatch):
    chat = chats.terminal()
    chat.begin("What am I allergic to?")
    session, write = chat.provider.session, Store.write

    def overtaken(*arguments, **named):
        monkeypatch.setattr(Store, "write", write)
        session.save()
        return write(*arguments, **named)

    monkeypatch.setattr(Store, "write", overtaken)
    session.save()

    assert cli.json("status")["prompts"]["turns"] == 1


def test_the_ledger_s_terms_need_verbose_and_json_keeps_them(cli, talked, tmp_path):
    for command in ("status", "doctor", "verify", "recover", f"backup {tmp_path}/b"):
        assert not JARGON.search(cli(*command.split()).out), command
    for store in ((), ("--db", tmp_path / "new" / "memory.db")):
        for command in (("restore", tmp_path / "b", "--apply"), ("status",), ("doctor",)):
            run = cli(*store, *command)
            assert run.out and not JARGON.search(run.out + run.err), command

    assert len(set(JARGON.findall(cli("status", "--verbose").out))) == 3
    assert {"witness", "epoch"} <= set(cli.json("status")["authority"])


def test_the_recipe_for_a_new_machine_moves_settings_and_chats_off_the_record(
    cli, chats, talked, tmp_path, monkeypatch
):
    recipe = page("moving").partition("## A new machine")[2].partition("\n## ")[0]
    old, new = (
        [line.partition("#")[0].split()[1:] for line in block.strip().splitlines()]
        for block in re.findall(r"```\n(deltos.*?)```", recipe, re.DOTALL)
    )
    monkeypatch.chdir(tmp_path)
    cli("config", "timezone", "Pacific/Auckland")
    cli("config", "exclude_chats", '["slack:*"]')
    chats.direct("1001").say("memory off")
    cli("config", "postgres_url", "postgresql://me:hunter2@db.invalid/memory")
    for command in old:
        assert cli(*command).code == 0
    assert b"hunter2" not in (tmp_path / old[0][1]).read_bytes()

    laptop = Home(tmp_path / "laptop")
    laptop.root.mkdir()
    laptop.config.write_text("model: x\n")
    monkeypatch.setenv("HERMES_HOME", str(laptop.root))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "laptop-state"))
    runs = [cli(*command, *["--yes"] * (command == ["setup"])) for command in new]

    assert [run.code for run in runs] == [0] * len(new) and "postgres_url" in runs[0].out
    settings = cli.json("config")
    assert (settings["timezone"], settings["exclude_chats"]) == ("Pacific/Auckland", ["slack:*"])
    assert settings["postgres_url"] is None and "Keeps bees" in cli("facts").out
    Chats(laptop).direct("1001").say("My secret is rhubarb.")
    assert "rhubarb" not in cli("messages").out


def test_a_restore_on_the_same_machine_brings_back_no_setting(cli, talked, tmp_path):
    cli("config", "single_user", "true")
    cli("backup", tmp_path / "b")
    cli("config", "single_user", "--unset")

    cli("restore", tmp_path / "b", "--apply")

    assert not cli.json("config")["single_user"]
