"""What is off the record stays out of the store, its files, its remotes and its imports."""

import json
import logging
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from deltos import DeltosError, Memory
from deltos.retrieval.dense import WORDS_ONLY
from deltos.session import session as sessions
from deltos.session.off_record import OffRecordReason, screen_words
from tests.support.files import files_holding

SECRET = "I am interviewing at Quokka Labs"


def stored(memory):
    return [message["content"] for message in memory.run("messages", limit=1000)]


def import_lines(memory, tmp_path, *messages, session="past"):
    """Import `(role, text)` pairs, or triples that end with a time."""
    start = datetime(2024, 5, 1, tzinfo=UTC)
    lines = [
        {
            "id": str(i),
            "session": session,
            "author": role,
            "role": role,
            "at": (at[0] if at else start + timedelta(minutes=i)).isoformat(),
            "text": text,
        }
        for i, (role, text, *at) in enumerate(messages)
    ]
    path = tmp_path / "past.jsonl"
    path.write_text("\n".join(map(json.dumps, lines)))
    return memory.run("import jsonl", file=path, apply=True)


@pytest.mark.parametrize(
    "opening",
    [
        "Off the record, don't remember this:",
        "off the record",
        "OK so, strictly off-the-record —",
        "[off the record]",
        "@hermes_bot this is off the record.",
        "Please don’t save this,",
        "Do not remember the following:\n",
        "Keep this off the record but",
        "Nicht fürs Protokoll:",
        "Bitte merk dir das nicht:",
        "No guardes esto:",
        "Extraoficialmente,",
        "Ne retiens pas ça :",
        "Não guarde isso:",
        "Non salvare questo:",
        "Не для протокола:",
        "не запоминай это,",
        "请不要记住这个：",
        "オフレコですが、",
        "기억하지 마:",
        "لا تحفظ هذا:",
    ],
)
def test_a_message_may_start_by_saying_so(opening):
    screened = screen_words(f"{opening} {SECRET}")

    assert (screened.kept, screened.reason) == ("", OffRecordReason.ASKED)
    assert screened.withheld.endswith(SECRET) and "record" not in screened.withheld


@pytest.mark.parametrize(
    "text",
    [
        "What does off the record mean?",
        "Off the Record is an album by Sweet",
        '"Off the record" means that a source is not quoted',
        "I don't remember this song",
        "Don't remember this song's name, can you help?",
        "don't save this file yet",
        "Don't record that call",
        "Never store this value in a cookie",
        "off the recorder, the flute is my favourite",
        "memory offsets are wrong in this struct",
        "How do I turn off memory overcommit?",
        "Wrap it in `<private>` tags",
        "class A { private: int x; }; </private>",
        "不要记录太多日志",
        "не сохраняй файл",
    ],
)
def test_talk_of_records_and_memory_stays_on_the_record(text):
    assert screen_words(text).reason is None


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("Plan a trip <private>quokka</private> to Rome", "Plan a trip […] to Rome"),
        ("Plan a trip < PRIVATE >quokka\nand quokka", "Plan a trip […]"),
        ("A <private>b <private>quokka</private> quokka</private> c", "A […] c"),
        ("A &lt;private&gt;quokka&lt;/private&gt; b <private>quokka</private>", "A […] b […]"),
        ("password: <private>hunter22 quokka", "password: […]"),
        ("<private>quokka</private>.", None),
    ],
)
def test_a_private_span_goes_with_the_reply_and_the_rest_stays(chats, memory, home, text, kept):
    assert "<private> part" in chats.terminal().say(text, "A quokka, I see.")

    assert stored(memory) == [kept] * bool(kept)
    assert files_holding("quokka", home.root) == []


def test_a_turn_off_the_record_recalls_is_announced_and_leaves_no_trace(
    chats, memory, home, tmp_path, caplog
):
    caplog.set_level(logging.DEBUG)
    memory.remember("Works as a baker in Ghent")
    chat = chats.direct("1001", session="s")
    memory.run("alias move", alias="telegram:1001", peer="user")

    told = chat.begin(f"Off the record: {SECRET}. Where do I work as a baker?")
    refused = [
        chat.tool("memory_conclude", content="Wants a job at Quokka"),
        chat.tool("memory_conclude", content="Quokka", trace="Quokka", feedback="Quokka"),
        chat.tool("memory_profile", action="set", card=["Likes Quokka"]),
    ]
    assert chat.search("baker")
    chat.end("Good luck at Quokka Labs!")
    chat.say("What should I wear?", "For interviewing at Quokka Labs, a jacket.")
    chat.begin("Thanks")
    later = chat.tool("memory_conclude", content="Is interviewing at Quokka Labs")
    chat.end("You are welcome.")
    chats.direct("1001", session="s", session_title="The Quokka interview").say("Hello again")

    assert "Ghent" in told and "not stored" in told and "Hermes keeps its own copy" in told
    assert all("off the record" in each["error"] for each in refused) and not later["success"]
    assert stored(memory)[:3] == ["What should I wear?", "Thanks", "You are welcome."]
    assert "quokka" not in caplog.text.lower()
    assert files_holding("quokka", tmp_path) == []


def test_a_message_that_was_joined_or_interrupted_stays_off_the_record(chats, memory):
    chat = chats.terminal()
    chat.say(f"Hello\nOff the record: {SECRET}", "A new job, then.")
    chat.begin(f"Off the record: {SECRET}")
    chat.say("On Monday, I mean", "A new job on Monday, then.")

    assert stored(memory) == ["Hello", "On Monday, I mean"]


def test_forgetting_still_works_off_the_record(chats, memory):
    ref = memory.remember("Owns a narrowboat").ref
    chat = chats.terminal()
    chat.begin("Off the record, forget the narrowboat")

    assert chat.tool("memory_forget", ref=str(ref), apply=True)["success"]
    assert memory.run("facts") == []


def test_a_locked_store_puts_none_of_it_in_the_spool(chats, memory, home, monkeypatch):
    monkeypatch.setattr(sessions, "_SPOOL_AFTER", 0.01)
    monkeypatch.setattr(sessions, "replay_spool", lambda *_: None)
    chat = chats.terminal()
    chat.say("Hello")
    with closing(sqlite3.connect(home.store)) as other:
        other.execute("BEGIN IMMEDIATE")
        chat.say(f"Book a train <private>{SECRET}</private>", "To Quokka Labs?")
        chat.say("Yes", "Booked, for interviewing at Quokka Labs.")
    memory.run("doctor", fix=True)

    assert stored(memory) == ["Hello", "Noted.", "Book a train […]", "Yes"]
    assert files_holding("quokka", home.root) == []


def test_a_private_span_is_not_mistaken_for_an_undo(chats, memory):
    chat = chats.terminal()
    for text in ("First", "Book the long train <private>quokka</private> to Rome", "Last"):
        chat.say(text)

    assert "Book the long train […] to Rome" in stored(memory)


def test_the_built_in_memory_is_not_mirrored_or_imported(chats, memory, home):
    chat, entry = chats.terminal(), "Is looking for a job at Quokka"
    chat.begin(f"Off the record: {SECRET}")
    home.memories.mkdir()
    (home.memories / "USER.md").write_text(entry)
    chat.provider.on_memory_write("add", "user", entry)
    chat.end()
    # Hermes's background review reports none of its writes.
    (home.memories / "USER.md").write_text(f"{entry}\n§\nInterviewing at Quokka Labs\n§\nLikes tea")
    chat.say("Hello")
    chats.terminal().say("Hello")
    memory.run("import hermes-markdown", apply=True)

    assert {fact["content"] for fact in memory.run("facts")} == {"Likes tea"}


def test_a_chat_stays_off_across_conversations_until_it_is_switched_on(chats, memory, cli):
    chat = chats.direct("1001")
    chat.say("I keep bees")
    assert "Memory is now off" in chat.say("Memory off.")
    assert "From Deltos" not in chat.say("I keep a quokka")
    later = chats.direct("1001")
    reminded = later.say("Do I keep bees?")
    assert "still off" in reminded and "I keep bees" in reminded
    assert "still off" not in later.say("And a quokka")
    chats.direct("1002").say("I keep goats")
    assert cli.json("status")["off_record"] == {"switched_off": ["telegram:1001"]}

    assert "Memory is on" in later.say("memory on")
    later.say("I keep hens")

    assert stored(memory)[::2] == ["I keep bees", "I keep goats", "I keep hens"]


def test_in_a_group_the_switch_is_each_speakers_own(chats, memory):
    ann, bob = chats.group("-5", "1001"), chats.group("-5", "1002")
    ann.say("let's go off the record")
    bob.say("memory on")
    ann.say("I keep a quokka")
    bob.say("I keep goats")

    assert stored(memory) == ["I keep goats", "Noted."]


def test_at_the_terminal_the_switch_lasts_for_the_conversation(chats, memory):
    chat = chats.terminal()
    assert "this conversation" in chat.say("memory off")
    chat.provider.on_session_switch(session := "compressed", reason="compression")
    chat.session = session
    chat.say("I keep a quokka")
    chats.terminal().say("I keep goats")

    assert stored(memory) == ["I keep goats", "Noted."]


def test_a_turn_that_ends_after_the_switch_keeps_the_state_that_it_began_with(chats, memory):
    provider = chats.terminal().provider
    prompts = ["I keep bees", "memory off", "I keep a quokka", "memory on"]
    for number, prompt in enumerate(prompts):
        provider.on_turn_start(number, prompt)
    for prompt in prompts:
        provider.sync_turn(prompt, f"You said: {prompt}")

    assert stored(memory) == ["I keep bees", "You said: I keep bees"]


def test_the_operator_can_exclude_chats_and_patterns(chats, memory, cli, home):
    cli("config", "exclude_chats", "telegram:-5*")
    cli("config", "exclude_patterns", r'["\\bquokka\\b"]')
    group, chat = chats.group("-500", "1001", session_title="Wombats"), chats.terminal()

    assert "operator has excluded" in group.say("memory on") + group.say("A wombat")
    assert "operator excludes" in chat.say("Project QUOKKA is late", "A wombat of a delay.")
    chat.begin("Which project is it?")
    assert not chat.tool("memory_conclude", content="Leads Quokka")["success"]
    chat.end("Quokka.")

    assert stored(memory) == ["Which project is it?"]
    assert files_holding("wombat", home.root) == []


@pytest.mark.parametrize(("pattern", "cause"), [("(a", "not a regular"), ("a*", "empty message")])
def test_a_bad_pattern_is_refused(memory, pattern, cause):
    with pytest.raises(DeltosError, match=cause):
        memory.run("config", key="exclude_patterns", value=pattern)


def test_any_hosts_conversation_obeys_the_same_rules(memory):
    with memory.session("app", peer="user") as chat:
        assert "keeps its own copy" in chat.context(f"Off the record: {SECRET}").text
        chat.record(f"Off the record: {SECRET}", "Good luck.")
        chat.record("memory off", "Done.")
        chat.record("I keep a quokka", "Nice.")
        chat.record("memory on", "Done.")
        chat.record("I keep <private>two</private> hens", "Two hens.")

    assert stored(memory) == ["I keep […] hens"]


def test_an_embedding_server_is_not_sent_a_prompt_off_the_record(chats, memory, model, monkeypatch):
    monkeypatch.setenv("DELTOS_SEMANTIC", "on")
    memory.run("config", key="embedding_url", value=model.url)
    memory.remember("Works as a baker")
    chat = chats.terminal()
    session = chat.provider._running.session

    chat.begin("Where do I work?")
    assert session.retriever() is not WORDS_ONLY
    chat.begin(f"Off the record: {SECRET}. Where do I work?")
    chat.search("Quokka")

    assert session.retriever() is WORDS_ONLY and "Quokka" not in str(model.requests)


def test_an_import_applies_the_same_rules(memory, tmp_path):
    memory.run("config", key="exclude_patterns", value="wombat")
    messages = [
        ("user", f"Off the record: {SECRET}"),
        ("assistant", "Good luck."),
        ("assistant", "And well done."),
        ("user", "What should I wear?"),
        ("assistant", "For interviewing at Quokka Labs, a jacket."),
        ("user", "Book a train <private>to Quokka"),
        ("assistant", "Booked."),
        ("user", "memory off"),
        ("user", "I keep a quokka"),
        ("assistant", "Nice."),
        ("user", "memory on"),
        ("user", "The wombat is late"),
        ("user", "Very late"),
        ("assistant", "What a slow animal."),
        ("user", "I keep hens"),
        ("assistant", "Lovely."),
    ]

    for _ in range(2):
        report = import_lines(memory, tmp_path, *messages)

    assert stored(memory) == [
        "What should I wear?",
        "Book a train […]",
        "Very late",
        "I keep hens",
        "Lovely.",
    ]
    assert "off the record" in str(report)


def test_an_import_leaves_out_the_time_that_a_chat_was_off(chats, memory, tmp_path):
    chat, times = chats.terminal(session="past"), [datetime.now(UTC)]
    for switch in ("memory off", "memory on"):
        chat.say(switch)
        times.append(datetime.now(UTC))

    import_lines(
        memory, tmp_path, *zip(["user"] * 3, ("Before", "During", "After"), times, strict=True)
    )

    assert stored(memory) == ["Before", "After"]


def test_an_export_from_a_store_without_the_rules_is_screened_too(chats, memory, tmp_path):
    chat = chats.terminal(session_title="The wombat")
    chat.say("I keep hens")
    chat.begin("The wombat is late")
    chat.tool("memory_conclude", content="Awaits a marsupial")
    chat.end("A slow animal.")
    chats.group("-5", "1001").say("Hello, all")
    memory.run("export", file=tmp_path / "export.jsonl")

    with Memory.open(tmp_path / "other" / "memory.db") as other:
        other.run("config", key="exclude_patterns", value="wombat")
        other.run("config", key="exclude_chats", value="telegram:-5")
        other.run("import deltos", file=tmp_path / "export.jsonl", apply=True)
        assert (stored(other), other.run("facts")) == (["I keep hens", "Noted."], [])
        assert "wombat" not in str(other.run("sessions")) and other.verify().ok
