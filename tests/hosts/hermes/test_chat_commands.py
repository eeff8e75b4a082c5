"""Memory from the chat: what Deltos does itself when a message is one of its commands."""

import gc
import re
import sys
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from deltos.hosts.hermes.provider import register_with

ALLERGY = "I am allergic to peanuts."


def answer(chat, command):
    """Return what Deltos says of a command, without the block that follows it."""
    return chat.say(command).partition("\nDeltos memory.")[0]


def ref_of(text, listing):
    return re.search(rf"{text}[^\n]*?\[(\w{{8}})\]", listing)[1]


@pytest.fixture
def ann(chats):
    chat = chats.direct("1001", "Ann")
    chat.say(f"{ALLERGY} I live in Ghent with my two daughters.")
    chat.begin("Note that down")
    chat.tool("memory_conclude", content="Keeps bees on the roof")
    chat.end()
    return chat


def test_a_person_sees_their_own_lines_and_a_group_sees_none(chats, ann):
    own = answer(chats.direct("1001", "Ann"), "Memory me")
    others = answer(chats.direct("1002"), "memory me") + answer(
        chats.group("-5", "1001"), "memory, what do you know about me?"
    )

    assert all(word in own for word in ("peanuts", "Ghent", "bees"))
    assert not any(word in others for word in ("peanuts", "Ghent", "bees"))
    assert "Ask in a direct chat" in others


def test_why_gives_source_date_and_the_words_that_matched(chats, ann):
    chats.direct("1001", "Ann").say("The spare key is under the blue flowerpot")
    chat = chats.direct("1001", "Ann")
    assert "Nothing has been recalled" in answer(chats.direct("1001", "Ann"), "memory why")
    chat.say("Hello")
    assert "flowerpot" in chat.say("Where did I put the spare keys?")

    why = answer(chat, "Why was I told that?")
    allergy = answer(chat, f"memory why {ref_of('peanuts', answer(ann, 'memory me'))}")

    assert f"said by you (telegram) on {datetime.now(UTC):%Y-%m-%d}" in why
    assert 'it matched "spare", "keys"' in why and "peanuts" not in why
    assert "every conversation is given it" in allergy


def test_why_does_not_repeat_what_was_forgotten(chats, ann, memory):
    chat = chats.direct("1001", "Ann")
    assert "bees" in chat.say("How are my bees on the roof?")
    memory.run("forget", what=[memory.run("facts")[0]["ref"]], apply=True)

    assert "Keeps bees" not in answer(chat, "memory why")


def test_a_line_is_pinned_by_its_words_and_unpinned(ann, memory):
    def pinned():
        return [
            line["text"] for line in memory.run("profile", peer="telegram:1001") if line["pinned"]
        ]

    assert "Pinned" in answer(ann, "memory pin bees")
    assert pinned() == ["Keeps bees on the roof"]
    assert "No longer pinned" in answer(ann, "memory unpin bees") and pinned() == []
    assert "Nothing was changed" in answer(ann, "memory pin the zeppelin")


def test_sharing_takes_a_ref_and_widens_only_that_line(chats, ann):
    bob = chats.direct("1002", "Bob")
    asked = answer(ann, "memory share peanuts with everyone")
    ref = ref_of("peanuts", asked)
    assert "Nothing was changed yet" in asked and bob.search("peanuts") == []
    assert "Nothing was changed" in answer(bob, f"memory share {ref} allergic to peanuts")
    assert "several things" in answer(ann, f"memory share {ref}")

    answer(ann, f"memory share {ref} I am allergic to peanuts")

    seen = chats.direct("1003").search("peanuts Ghent daughters")
    assert seen == ["I am allergic to peanuts"]


def test_whoever_shared_a_fact_can_take_it_back(chats, ann):
    shared = answer(ann, f"memory share {ref_of('bees', answer(ann, 'memory me'))}")
    bob = chats.direct("1002", "Bob")
    assert bob.search("roof") == ["Keeps bees on the roof"]
    assert "Nothing was changed" in answer(bob, f"memory unshare {ref_of('bees', shared)}")

    assert "No longer shared" in answer(ann, "memory unshare bees")
    assert chats.direct("1003").search("roof") == []


def test_commands_work_in_a_chat_that_is_off(ann):
    ann.say("memory off")

    assert "Pinned" in answer(ann, "memory pin bees")


@pytest.mark.parametrize("text", ["memory why is it so slow", "show me memory me", "share bees"])
def test_other_messages_are_left_to_the_model(ann, text):
    assert "From Deltos" not in ann.say(text)


@pytest.fixture
def slash(monkeypatch):
    """Run `/deltos` as Hermes does, with the gateway's session variables that are given."""
    commands, variables = {}, {}
    gc.collect()
    register_with(
        SimpleNamespace(register_command=lambda name, run, *_, **__: commands.update({name: run}))
    )
    context = SimpleNamespace(get_session_env=lambda name: variables.get(name, ""))
    monkeypatch.setitem(sys.modules, "gateway.session_context", context)
    for name in ("gateway.run", "tui_gateway.server"):
        monkeypatch.delitem(sys.modules, name, raising=False)

    def run(arguments, **given):
        variables.update({f"HERMES_SESSION_{key.upper()}": value for key, value in given.items()})
        try:
            return commands["deltos"](arguments)
        finally:
            variables.clear()

    return run


def test_a_slash_command_acts_for_whoever_hermes_says_typed_it(slash, ann, chats, memory):
    def typed_by(user, arguments, chat=None):
        where = {"chat_id": chat or user, "chat_type": "group" if chat else "dm"}
        return slash(arguments, platform="telegram", user_id=user, **where)

    assert "peanuts" in typed_by("1001", "me")
    assert "peanuts" not in typed_by("1002", "me") + typed_by("1001", "me", chat="-5")
    assert "only the owner" in typed_by("1002", "approve all")
    assert "Hermes keeps its own copy" in typed_by("1002", "off")
    chats.direct("1002").say("I keep a quokka")
    assert not memory.recall("quokka").items


def test_a_slash_command_from_nobody_known_shows_nothing(slash, ann, chats, monkeypatch):
    terminal = chats.terminal()
    terminal.say(ALLERGY)
    monkeypatch.setenv("HERMES_SESSION_USER_ID", "1001")
    inherited = {"platform": "telegram", "user_id": "1001", "chat_id": "1001", "chat_type": "dm"}

    assert 'Send "memory me" as an ordinary message' in slash("me")
    assert "peanuts" not in slash("me", **inherited)
    assert "memory why" in slash("")


def test_a_slash_command_at_the_terminal_is_the_owners(slash, chats):
    terminal = chats.terminal()
    terminal.say(ALLERGY)

    assert "peanuts" in slash("me")
