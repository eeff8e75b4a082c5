"""Replies, summaries and statements that repeat a fact which no longer holds."""

import pytest

from deltos.memory import facts
from deltos.store.changeset import ChangeMeta


def remarks(memory, query):
    return {item.text: item.correction for item in memory.recall(query, limit=50).items}


def test_an_echo_in_another_conversation_and_a_summary_are_marked(memory, store, chats):
    fact = memory.remember("Blood type is A negative")
    chat = chats.terminal()
    chat.say("What is my blood type?", "Your blood type is A negative.")
    with store.write(ChangeMeta("test", "summarise")) as change:
        text = "They planned a trip. Their blood type is A negative."
        facts.add_summary(change, change.gate.session(chat.session), text, author="ai")
    memory.retract(fact.ref)

    found = remarks(memory, "blood type negative")
    assert found["Your blood type is A negative."].startswith("retracted on")
    assert found[text].startswith('"Their blood type is A negative.": retracted on')
    lines = memory.context("What is my blood type?").text.splitlines()
    assert all("not true" in line for line in lines if "A negative" in line)

    memory.undo(memory.history()[0].id, apply=True)
    assert not any(remarks(memory, "blood type negative").values())


@pytest.mark.parametrize(
    ("reply", "is_marked"),
    [
        ("Since you live in Paris, take the metro.", True),
        ("Paris is the capital of France.", False),
        ("Most people who live in Paris rent.", False),
        ("Right. Do you live in Paris, near the river?", False),
        ("You do not live in Paris.", False),
        ("You live in Paris until you move to Lisbon.", False),
    ],
)
def test_a_reply_that_was_not_shown_the_fact_must_say_it_of_the_person(
    memory, chats, reply, is_marked
):
    chat = chats.terminal()
    chat.say("hello")
    fact = memory.remember("Lives in Paris")
    chat.provider.sync_turn("go on", reply, session_id=chat.session)
    memory.end(fact.ref, then="Lives in Lisbon")

    assert bool(remarks(memory, "Paris")[reply]) == is_marked


def test_a_reply_that_could_not_know_the_fact_is_not_marked(memory, chats):
    chats.terminal().say("go on", "Since you own a sailing boat, get insurance.")
    fact = memory.remember("Owns a sailing boat")
    chats.direct("77", "Bo").say("go on", "You own a sailing boat, Bo.")
    memory.correct(fact.ref, "Owns a canoe")

    found = remarks(memory, "sailing boat")
    assert len([text for text in found if "boat" in text]) == 2
    assert not any(found.values())


def test_a_persons_earlier_statement_leaves_the_profile_but_a_later_one_stands(memory, chats):
    chats.terminal().say("I am allergic to peanuts. Always answer in British English.")
    memory.end(memory.remember("Is allergic to peanuts").ref)

    block = memory.context("hello").text
    assert "British" in block
    assert "peanuts" not in block

    chats.terminal().say("I am allergic to peanuts after all.")
    assert "peanuts after all" in memory.context("hello").text


@pytest.mark.parametrize(
    ("old", "new", "reply"),
    [
        ("Lives in Paris", "Lives in Lisbon", "As you are in Paris, try the Marais."),
        ("Works at Acme", "Works at Initech", "Sure. Your employer is Acme."),
        ("The staging port is 5433", "The staging port is 6432", "Staging uses port 5433."),
        ("Is vegan", "Eats fish", "You are vegan."),
        ("Wohnt in Bremen", "Wohnt in Kiel", "Du wohnst in Bremen."),
    ],
)
def test_a_looser_echo_is_marked_where_the_fact_was_shown(memory, chats, old, new, reply):
    fact = memory.remember(old)
    chat = chats.terminal()
    chat.begin("go on")
    assert chat.search(old) == [old]
    chat.end(reply)
    memory.end(fact.ref, then=new)

    [said] = [each for each in memory.run("messages") if each["content"] == reply]
    assert said["correction"].endswith(f', now "{new}"')
