"""The provider shares by itself, and no turn waits for it."""

import gc
import socket
import sys
import threading
import time

from deltos.features.sync import worker
from deltos.model.errors import RemoteFailure
from deltos.runtime import incidents
from deltos.runtime.engine import Engine
from tests.support.waiting import eventually


def workers():
    return [thread for thread in threading.enumerate() if thread.name == "deltos-postgres"]


def test_by_default_nothing_is_started_or_contacted(chats, rushdb):
    chat = chats.terminal()
    chat.say("The kiln key hangs behind the poster")
    chat.provider.on_session_end([])
    assert workers() == [] and rushdb.requests == []


def test_the_end_of_a_session_flushes(laptop, database, monkeypatch, patient):
    monkeypatch.setenv("DELTOS_POSTGRES_URL", database.url)
    chat = laptop.chats.terminal()
    chat.say("The kiln key hangs behind the poster")
    chat.provider.on_session_end([])
    assert "kiln key" in database.dump()
    assert laptop.run("status")["postgres"]["backlog"] == 0


def test_the_real_hermes_has_shared_its_turn_when_it_exits(hermes, desk, database, cli):
    cli("config", "postgres_url", database.url)
    desk.sync()
    hermes("-z", "The kiln key hangs behind the poster")
    desk.sync()
    assert "The kiln key hangs behind the poster" in desk.recall("kiln")


def test_an_idle_machine_hears_of_a_turn_and_of_a_forgetting(laptop, desk, database):
    for each in (laptop, desk):
        each.run("config", key="postgres_url", value=database.url)
    desk.run("config", key="sync_interval", value="1")
    listening, speaking = desk.chats.terminal(), laptop.chats.terminal()
    speaking.say("The kiln key hangs behind the poster")
    eventually(lambda: listening.search("kiln"))
    laptop.memory.forget("kiln key", apply=True)
    speaking.say("Thanks")
    eventually(lambda: not listening.search("kiln"))


def test_turns_go_on_while_the_server_says_nothing(chats, memory):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"postgresql://ann@127.0.0.1:{silent.getsockname()[1]}/db?connect_timeout=600"
        memory.run("config", key="postgres_url", value=url)
        chat = chats.terminal()
        with silent.accept()[0]:  # The worker is now waiting, for longer than any test.
            chat.say("The kiln key hangs behind the poster")
            chat.provider.on_session_end([])
            assert chat.search("kiln") == ["The kiln key hangs behind the poster"]
            assert memory.run("status")["postgres"]["backlog"] > 0


def test_what_was_said_during_an_outage_leaves_after_a_restart(laptop, database):
    laptop.run("config", key="postgres_url", value=database.url)
    database.server.kill()
    laptop.chats.terminal().say("The kiln key hangs behind the poster")
    eventually(lambda: laptop.run("status")["postgres"]["last_error"])
    worker.finish_all()
    database.server.start()
    restarted = laptop.chats.terminal()
    eventually(lambda: laptop.run("status")["postgres"]["backlog"] == 0)
    assert "kiln key" in database.dump() and incidents.recent(restarted.home.store) == []


def test_a_wrong_url_in_the_settings_leaves_the_chat_working(chats, memory):
    memory.run("config", key="postgres_url", value="ann:s3cr3t@nowhere")
    chat = chats.terminal()
    chat.say("The kiln key hangs behind the poster")
    assert chat.search("kiln")
    status = str(memory.run("status"))
    assert "not a PostgreSQL URL" in status and "s3cr3t" not in status


def test_without_the_driver_status_names_the_extra(memory, monkeypatch):
    memory.run("config", key="postgres_url", value="postgresql://ann@db.example/memory")
    monkeypatch.setitem(sys.modules, "psycopg", None)
    assert ".[postgres]" in str(memory.run("status")["concerns"])


def test_a_back_off_doubles_is_spread_and_has_a_ceiling():
    for failures, longest in ((1, 2), (4, 16), (5000, 300)):
        waits = {worker.back_off(failures) for _ in range(50)}
        assert len(waits) > 40 and all(longest / 2 <= wait <= longest for wait in waits)


def test_turns_do_not_cut_a_back_off_short_but_a_flush_does(home, monkeypatch, patient):
    monkeypatch.setattr(worker, "back_off", lambda _: 3600)
    engine, runs = Engine(home.store), []

    def job(_):
        runs.append(1)
        raise RemoteFailure("away")

    running = worker.worker_for(engine, "postgres", job)
    running.flush()
    for _ in range(20):
        running.nudge()
        time.sleep(0.005)
    assert len(runs) == 1
    running.flush()
    assert len(runs) == 2


def test_a_worker_ends_with_its_engine(home, patient):
    engine = Engine(home.store)
    worker.worker_for(engine, "postgres", lambda _: None).flush()
    assert workers()
    del engine
    gc.collect()
    eventually(lambda: not workers())
