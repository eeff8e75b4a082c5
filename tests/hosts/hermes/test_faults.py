"""The chat goes on, and no turn is lost."""

import gc
import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psutil
import pytest

from deltos.hosts.hermes import provider as provider_module
from deltos.retrieval import context
from deltos.runtime import incidents
from deltos.session import turns
from deltos.store import store as store_module

WRITER = """
import sys
from concurrent.futures import ThreadPoolExecutor
from deltos.hermes.provider import DeltosProvider

def talk(number):
    provider = DeltosProvider()
    provider.initialize(f"{sys.argv[1]}-{number}", platform="cli")
    for turn in range(10):
        provider.sync_turn(f"Turn {turn}", "Noted.")

list(ThreadPoolExecutor(8).map(talk, range(8)))
"""


def test_processes_and_threads_write_at_once_while_another_holds_the_lock(chats, memory, home):
    holder = sqlite3.connect(home.store, isolation_level=None)
    holder.execute("BEGIN IMMEDIATE")
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, name]) for name in "ab"]
    chat = chats.terminal()
    with ThreadPoolExecutor() as pool:
        saving = pool.submit(chat.tool, "memory_conclude", content="Keeps bees")
        assert chat.tool("memory_search", query="anything")["success"]
        time.sleep(5)  # with the two seconds that `initialize` waited, seven in all
        holder.close()

    assert [writer.wait() for writer in writers] == [0, 0]
    assert saving.result()["success"]
    assert len(memory.run("messages", limit=1000)) == 2 * 8 * 10 * 2
    assert incidents.recent(home.store) == turns.spooled_turns(home.store) == []


def test_a_turn_that_waits_for_the_lock_survives_the_end_of_its_process(chats, memory, home):
    holder = sqlite3.connect(home.store, isolation_level=None)
    holder.execute("BEGIN IMMEDIATE")
    writer = subprocess.Popen([sys.executable, "-c", WRITER.replace("range(8)", "range(1)"), "a"])
    while not turns.spooled_turns(home.store):
        assert writer.poll() is None
        time.sleep(0.05)
    writer.kill()
    writer.wait()
    holder.close()

    chats.terminal().say("Later")

    assert [m["content"] for m in memory.run("messages", peer="user")] == ["Turn 0", "Later"]


@pytest.mark.skipif(sys.platform == "win32", reason="counts Unix descriptors")
def test_descriptors_and_threads_return_to_their_baseline(chats):
    def usage():
        gc.collect()
        return psutil.Process().num_fds(), threading.active_count()

    chats.terminal().say("Warming up")
    baseline = usage()
    opened = [chats.direct(str(user)) for user in range(128)]
    for turn in range(500):
        thread = threading.Thread(target=opened[turn % 128].say, args=(f"Turn {turn}",))
        thread.start()
        thread.join()
    assert usage()[0] <= baseline[0] + 6

    del opened, thread

    assert usage() <= baseline


def test_a_damaged_header_is_named_and_the_file_and_the_turn_are_kept(chats, cli, home, tmp_path):
    chats.terminal().say("The boat is called Marmalade")
    cli("backup", tmp_path / "good.db")
    gc.collect()
    damaged = b"not a database at all" + home.store.read_bytes()[21:]
    home.store.write_bytes(damaged)

    chat = chats.terminal()
    assert "memory is not working" in chat.say("The oars are in the loft")
    assert chat.say("Are you there?") == ""
    error, status = chat.tool("memory_search", query="boat")["error"], cli("status")

    assert "damaged" in error and "deltos restore" in error
    assert status.code == 1 and "damaged" in status.out
    assert home.store.read_bytes() == damaged

    assert cli("restore", tmp_path / "good.db", "--apply").code == 0
    chat.say("Back again")
    assert "Marmalade" in chat.search("boat")[0] and "loft" in chat.search("oars")[0]


def test_a_broken_settings_file_is_named_and_loses_no_turn(chats, memory, home):
    settings = home.store.with_name("config.json")
    settings.write_text('{"context_budget": ')
    chat = chats.terminal()
    chat.say("The oars are in the loft")

    assert "config.json, line 1" in chat.tool("memory_search", query="oars")["error"]

    settings.unlink()
    chat.say("Mended")
    assert "loft" in chat.search("oars")[0]


def test_an_unexpected_failure_shows_in_status_without_its_text(chats, cli, monkeypatch):
    def fail(*_):
        raise ValueError("my locker is 62")

    monkeypatch.setattr(context, "compose", fail)

    assert chats.terminal().begin("Hello") == ""

    (incident,) = cli.json("status")["incidents"]
    assert incident["during"] == "prefetch"
    assert "ValueError" in incident["message"] and "locker" not in incident["message"]
    assert cli.json("status", "--clear")["incidents"] == []


def test_every_hook_is_harmless_before_initialize():
    provider = provider_module.DeltosProvider()

    provider.on_turn_start(1, "Hello")
    provider.sync_turn("Hello", "Hello")
    provider.on_session_switch("new")
    provider.on_memory_write("add", "memory", "x")
    provider.on_session_end([])
    provider.shutdown()

    assert provider.prefetch("Hello") == provider.on_pre_compress([]) == ""
    assert "not been started" in provider.handle_tool_call("memory_search", {"query": "x"})


def test_a_file_system_without_wal_gets_a_rollback_journal_and_one_warning(
    chats, cli, monkeypatch, caplog
):
    monkeypatch.setattr(store_module, "_ask_for_wal", lambda db: False)
    first, second = chats.terminal(), chats.terminal()

    first.say("The boat is called Marmalade")

    assert "Marmalade" in second.say("What is the boat called?")
    assert caplog.text.count("refuses WAL") == 1
    assert cli.json("status")["store"]["journal_mode"] == "delete"


def test_a_touched_ledger_does_not_make_a_turn_wait_for_the_lock(chats, memory, home):
    chats.terminal().say("My bicycle is locked behind the bakery")
    chat = chats.terminal()
    with closing(sqlite3.connect(home.store, isolation_level=None)) as holder:
        holder.execute("BEGIN IMMEDIATE")
        next(home.store.parent.glob("*.ledger")).touch()

        assert "bakery" in chat.begin("Where is my bicycle?")


def test_a_withdrawal_that_cannot_be_applied_yet_serves_nothing(chats, memory, home, tmp_path):
    chats.terminal().say("My bicycle is locked behind the bakery")
    chat = chats.terminal()
    with (
        closing(sqlite3.connect(home.store, isolation_level=None)) as holder,
        closing(sqlite3.connect(tmp_path / "before.db")) as before,
    ):
        holder.backup(before)
        memory.forget(about="bicycle bakery", apply=True)
        before.backup(holder)
        holder.execute("BEGIN IMMEDIATE")

        assert chat.begin("Where is my bicycle?") == ""

    assert "holding" in incidents.recent(home.store)[0].message
