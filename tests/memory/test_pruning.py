import json
from datetime import timedelta

import pytest

from deltos.model import time


@pytest.fixture
def long_ago(monkeypatch):
    """Sets the clock a hundred days back, until it is called."""
    now = time.now
    monkeypatch.setattr(time, "now", lambda: now() - timedelta(days=100))
    return lambda: monkeypatch.setattr(time, "now", now)


def said(memory):
    return [message["content"] for message in memory.run("messages") if message["role"] == "user"]


def test_pruning_spares_open_and_pinned_sessions_and_all_facts(chats, memory, long_ago):
    for name in ("ended", "pinned", "open"):
        chat = chats.terminal(session=name)
        chat.begin(f"Said in the {name} one")
        chat.tool("memory_conclude", content=f"Fact from {name}")
        chat.end()
        if name != "open":
            chat.provider.on_session_end([])
    long_ago()
    chats.direct("1001").say("Said today")
    memory.run("sessions pin", session="pinned")

    assert memory.run("prune", older_than=30)["count"] == 2
    assert len(said(memory)) == 4
    memory.run("prune", older_than=30, apply=True)

    assert said(memory) == ["Said in the pinned one", "Said in the open one", "Said today"]
    assert len(memory.run("facts")) == 3
    assert memory.verify().ok


def test_retention_is_off_until_it_is_set(chats, memory, long_ago):
    chats.direct("1001").say("An old chat that the gateway dropped")
    long_ago()
    chats.direct("1001").say("A new chat")
    assert len(said(memory)) == 2

    memory.run("config", key="retention_days", value="30")
    chat = chats.terminal()
    chat.provider._running.session.engine.background.wait("pruning")

    assert said(memory) == ["A new chat"]


def test_words_that_were_pruned_cannot_be_imported_once_their_fact_is_forgotten(
    chats, memory, tmp_path
):
    chat = chats.terminal(session="s")
    chat.begin("I collect stamps")
    fact = chat.tool("memory_conclude", content="Collects stamps")["fact"]
    chat.end()
    chat.provider.on_session_end([])
    memory.run("prune", older_than=0, apply=True)
    memory.forget(fact["ref"], apply=True)
    line = {
        "id": "1",
        "session": "s",
        "author": "user",
        "role": "user",
        "at": "2020-01-01T00:00:00Z",
        "text": "I collect stamps",
    }
    (tmp_path / "old.jsonl").write_text(json.dumps(line))

    memory.run("import jsonl", file=tmp_path / "old.jsonl", apply=True)

    assert said(memory) == []


def test_reset_removes_one_kind_after_a_backup(chats, memory):
    chats.terminal().say("I keep bees")
    memory.run("card set", card=["Keeps bees"])

    result = memory.run("reset", target="facts", apply=True)

    assert (result["count"], memory.run("facts"), memory.run("cards")) == (2, [], [])
    assert said(memory) == ["I keep bees"]
    memory.restore(result["backup"], apply=True)
    assert memory.run("card show")["card"] == ["Keeps bees"]
