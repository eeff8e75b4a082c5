"""A turn is taken back only on proof, and those that were taken without it can be returned."""

import sqlite3
from contextlib import closing

import pytest

from deltos.session import undo
from deltos.store.changeset import ChangeMeta


def prompts(memory):
    return [m["content"] for m in memory.run("messages", limit=1000) if m["role"] == "user"]


def write_history(home, session, kept, undone=()):
    with closing(sqlite3.connect(home.history)) as db, db:
        db.execute(
            "CREATE TABLE IF NOT EXISTS messages"
            " (id INTEGER PRIMARY KEY, session_id, role, content, active, compacted)"
        )
        db.executemany(
            "INSERT INTO messages VALUES (NULL, ?, ?, ?, ?, 0)",
            [
                (session, message["role"], message["content"], active)
                for messages, active in ((kept, 1), (undone, 0))
                for message in messages
            ],
        )


def interrupt(chat, text, partial_reply=None):
    chat.begin(text)
    chat.history.append({"role": "user", "content": text})
    if partial_reply:
        chat.history.append({"role": "assistant", "content": partial_reply})


@pytest.mark.parametrize("partial_reply", [None, "Noted.", "Operation interrupted."])
@pytest.mark.parametrize("word", ["continue", "please go on with the next part of it"])
def test_a_repeated_prompt_that_was_interrupted_takes_nothing_back(
    chats, memory, word, partial_reply
):
    chat = chats.terminal()
    said = [word, *(f"Step {n} of the move" for n in range(50))]
    for text in said:
        chat.say(text)
    interrupt(chat, word, partial_reply)

    chat.say("Book the van")

    assert prompts(memory) == [*said, word, "Book the van"]


def test_a_yes_that_confirms_a_forgetting_takes_back_no_turn_since_an_earlier_yes(chats, memory):
    chat = chats.terminal()
    for text in ("yes", "The caterer is Marrow and Sons", "I collect stamps", "The band is booked"):
        chat.say(text)
    chat.begin("yes")
    chat.tool("memory_forget", query="collect stamps", apply=True)
    chat.end()

    chat.say("Thanks")

    assert prompts(memory) == [
        "yes",
        "The caterer is Marrow and Sons",
        "The band is booked",
        "Thanks",
    ]


def test_a_host_that_passes_no_earlier_messages_has_undone_nothing(chats, memory):
    chat = chats.direct("1001", session="s")
    chat.say("The venue is Elm Hall")
    chat.say("The band plays at nine")

    chats.direct("1001", session="s").say("Book the van")

    assert len(prompts(memory)) == 3


def test_turns_that_hermes_has_on_file_stay_though_one_agent_never_saw_them(chats, memory, home):
    one, other = chats.terminal(session="s"), chats.terminal(session="s")
    one.say("The venue is Elm Hall")
    other.history = list(one.history)
    one.say("The band plays at nine")
    write_history(home, "s", one.history)

    other.say("Book the van")

    assert len(prompts(memory)) == 3


def test_a_retry_replaces_the_reply_though_hermes_keeps_it_on_file(chats, memory, home):
    chat = chats.terminal(session="s")
    chat.say("The venue is Elm Hall")
    chat.say("Name the cake", "Gravel Surprise")
    write_history(home, "s", chat.history)
    del chat.history[-2:]

    chat.say("Name the cake", "Lemon Cloud")

    assert [m["content"] for m in memory.run("messages")][2:] == ["Name the cake", "Lemon Cloud"]


def test_a_signalled_undo_of_an_interrupted_turn_leaves_the_turn_before(chats, memory):
    chat = chats.terminal()
    chat.say("The venue is Elm Hall")
    interrupt(chat, "The band plays at")

    chat.provider.on_session_switch(chat.session, rewound=True)

    assert prompts(memory) == ["The venue is Elm Hall"]


def test_an_undone_yes_that_was_never_stored_leaves_the_stored_one(chats, memory, home):
    chat = chats.terminal(session="s")
    chat.say("yes", "Booked the hall.")
    write_history(home, "s", chat.history, undone=[{"role": "user", "content": "yes"}])

    chat.provider.on_session_switch("s", rewound=True)

    assert prompts(memory) == ["yes"]


def test_an_undo_shows_in_history_with_its_proof(chats, memory):
    chat = chats.terminal()
    chat.say("The caterer is Marrow and Sons")
    chat.say("The venue is Elm Hall")
    del chat.history[-2:]
    chat.say("The band plays at nine")

    (change,) = memory.history()

    assert (change.action, change.reason) == ("undo turn", "the host's history no longer has it")
    assert change.versions[0].text == "The venue is Elm Hall"


def test_doctor_returns_the_turns_that_were_taken_back_without_proof(chats, memory, home, store):
    chat = chats.terminal(session="s")
    chat.say("continue", "First part.")
    chat.begin("I have moved to Braga")
    chat.tool("memory_conclude", content="Lives in Braga")
    chat.end()
    chat.say("continue", "Second part.")
    chat.say("continue", "A part that was really undone.")
    write_history(home, "s", chat.history[:-2], undone=chat.history[-2:])
    with store.write(ChangeMeta("capture", "turn")) as change:
        undo.take_back(change, "s", undo.stored_turns(change.gate, "s")[1:])
    assert memory.run("facts") == []

    found = [concern["message"] for concern in memory.run("doctor")["concerns"]]
    fixed = memory.run("doctor", fix=True)

    assert "2 turns were taken back as undone, though the host still has them." in found
    assert fixed["mended"] == ["returned 2 turns that were taken back wrongly"]
    assert "taken back" not in str(fixed["concerns"])
    assert [m["content"] for m in memory.run("messages")] == [
        message["content"] for message in chat.history[:-2]
    ]
    assert [fact["content"] for fact in memory.run("facts")] == ["Lives in Braga"]
