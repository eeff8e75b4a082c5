"""What goes with a forgotten record, and what stays."""

import json
import sqlite3
import subprocess
import sys

import pytest

from deltos import errors
from deltos.memory.facts import add_summary
from deltos.store import erasure
from deltos.store.backup import back_up_automatically
from deltos.store.changeset import ChangeMeta
from tests.support.files import files_holding


def everything(memory):
    listings = [
        memory.run("messages", limit=999),
        memory.run("facts", status="all"),
        memory.run("cards"),
    ]
    return json.dumps(
        [listings, [item.text for item in memory.recall("collect stamps").items]]
    ).lower()


@pytest.fixture
def collector(chats):
    chat = chats.terminal()
    chat.say("I ride a tandem", "A sociable machine.")
    chat.begin("I collect stamps")
    fact = chat.tool("memory_conclude", content="Collects stamps")["fact"]
    chat.tool("memory_profile", action="set", card=["Collects stamps", "Rides a tandem"])
    chat.end("Stamp collecting is a fine hobby.")
    return fact


@pytest.mark.parametrize("by", ["ref", "description"])
def test_the_fact_its_words_the_echoes_and_the_request_all_go(chats, memory, collector, by):
    shown = chats.terminal()
    shown.say("Suggest a present", "Since you collect stamps, an album.")
    shown.say("And for my aunt?", "A scarf.")
    chat = chats.terminal()
    chat.begin("Forget that I collect stamps")
    what = {"ref": collector["ref"]} if by == "ref" else {"query": "that I collect stamps"}

    preview = chat.tool("memory_forget", **what)
    assert "stamps" in everything(memory)
    done = chat.tool("memory_forget", apply=True, **what)
    chat.end("I have forgotten that you collect stamps.")

    assert "stamp" not in everything(memory)
    assert preview["count"] == done["count"] == 6
    assert "stamp" not in json.dumps(done).lower()
    assert "hermes sessions delete" in done["out_of_reach"][0]
    assert memory.run("card show")["card"] == ["Rides a tandem"]
    assert "scarf" in everything(memory)


def test_a_request_in_an_earlier_turn_goes_too(chats, memory, collector):
    chats.terminal().say("Please forget that I collect stamps", "Shall I really?")

    memory.forget(collector["ref"], apply=True)

    assert "stamp" not in everything(memory) and "really" not in everything(memory)


def test_it_stays_gone_through_reindexing_and_an_older_backup(memory, collector, tmp_path):
    memory.backup(tmp_path / "old.db")
    memory.forget(collector["ref"], apply=True)

    memory.run("index", rebuild=True)
    assert "stamp" not in everything(memory)
    memory.restore(tmp_path / "old.db", apply=True)

    assert "stamp" not in everything(memory) and "tandem" in everything(memory)
    assert memory.verify().ok


def test_saying_it_anew_is_a_new_memory(chats, memory, collector):
    memory.forget(collector["ref"], apply=True)

    chat = chats.terminal()
    chat.begin("I collect stamps")
    again = chat.tool("memory_conclude", content="Collects stamps")["fact"]
    chat.end()

    assert again["id"] != collector["id"]
    assert [(item.text, item.repeats) for item in memory.recall("stamps").items] == [
        ("Collects stamps", 2)
    ]


@pytest.mark.parametrize("erase", [False, True])
def test_the_model_cannot_bring_it_back_from_its_prompt(chats, memory, collector, erase):
    chat = chats.terminal()
    chat.begin("Forget my hobby")
    chat.tool("memory_forget", ref=collector["ref"], erase=erase, apply=True)
    chat.end("Done.")

    chat.begin("What do I collect?")
    refused = [
        chat.tool("memory_conclude", content="The user collects stamps"),
        chat.tool("memory_profile", action="set", card=["Rides a tandem", "Collects stamps"]),
    ]
    chat.end("You collect stamps.")
    chat.say("I collect shells", "Collecting shells is calming.")

    assert [answer["code"] for answer in refused] == ["source_revoked"] * 2
    assert "stamp" not in everything(memory)
    assert "what do i collect" in everything(memory) and "calming" in everything(memory)


def test_nor_from_a_chat_that_was_shown_it_nor_word_for_word_anywhere(chats, memory, collector):
    shown = chats.terminal()
    assert "Collects stamps" in shown.say("Hello")
    memory.forget(collector["ref"], apply=True)

    shown.say("Suggest a present", "Since you collect stamps, an album.")
    other = chats.terminal()
    other.begin("Tidy your notes")

    assert other.tool("memory_conclude", content="Collects stamps")["code"] == "source_revoked"
    assert "stamp" not in everything(memory)
    shown.say("I collect stamps again")
    shown.say("So, a present?", "Since you collect stamps, tweezers.")
    assert "tweezers" in everything(memory)


def test_a_fact_saved_a_turn_later_takes_the_words_that_it_came_from(chats, memory):
    chat = chats.terminal()
    chat.say("I collect stamps", "A quiet hobby, stamps.")
    chat.begin("Remember that")
    fact = chat.tool("memory_conclude", content="Collects stamps")["fact"]
    chat.end()

    memory.forget(fact["ref"], apply=True)

    assert "stamp" not in everything(memory)


def test_a_description_that_matches_only_the_reply_points_at_the_prompt(chats, memory):
    chats.terminal().say("I have had MS for years", "Multiple sclerosis varies a lot.")

    preview = memory.run("forget", about="multiple sclerosis")

    assert [each["text"] for each in preview["similar"]] == ["I have had MS for years"]


@pytest.fixture
def two_facts(chats):
    chat = chats.terminal()
    chat.begin("I collect stamps and I keep bees")
    facts = [
        chat.tool("memory_conclude", content=text)["fact"]
        for text in ("Collects stamps", "Keeps bees")
    ]
    chat.end()
    return facts


def test_other_facts_from_the_same_words_are_listed_and_survive(memory, two_facts, tmp_path):
    stamps, bees = two_facts
    memory.backup(tmp_path / "old.db")

    forgotten = memory.forget(stamps["ref"], apply=True)

    assert [item.ref for item in forgotten.spared] == [bees["ref"]]
    for _ in range(2):
        (fact,) = memory.run("facts")
        said = {message["id"]: message["content"] for message in memory.run("messages")}
        assert [said[each] for each in fact["evidence_message_ids"]] == ["and I keep bees"]
        memory.restore(tmp_path / "old.db", apply=True)


def test_forgetting_a_source_takes_everything_derived_from_it(memory, two_facts):
    memory.forget(memory.run("messages")[0]["ref"], apply=True)

    assert memory.run("facts", status="all") == []


def test_a_summary_goes_with_a_message_that_it_covers(chats, memory, store):
    chat = chats.terminal()
    for text in ("I ride a tandem", "I collect stamps", "I sing tenor"):
        chat.say(text)
    with store.write(ChangeMeta("test", "summarise")) as change:
        session, at = change.gate.session(chat.session), change.gate.locate
        for text, ends in (("Early on: cycling", "12"), ("Overall: philately", "16")):
            add_summary(change, session, text, author="ai", covers=(at(ends[0]), at(ends[1])))

    memory.forget("3", apply=True)

    assert [item.text for item in memory.recall("cycling philately").items] == ["Early on: cycling"]


def test_in_a_group_the_model_forgets_only_what_the_speaker_owns(chats, memory):
    chats.group("-500", "1001").say("I collect stamps")
    other = chats.group("-500", "1002")
    ref = other.tool("memory_search", query="stamps")["results"][0]["ref"]

    assert other.tool("memory_forget", ref=ref, apply=True)["code"] == "forbidden"
    assert other.tool("memory_forget", query="collect stamps", apply=True)["code"] == "not_found"
    assert chats.group("-500", "1001").tool("memory_forget", ref=ref, apply=True)["count"] == 2


def test_retracting_a_fact_takes_its_card_line_and_marks_its_evidence(memory, collector):
    retracted = memory.retract(collector["ref"])

    assert memory.run("card show")["card"] == ["Rides a tandem"]
    said = [item for item in memory.recall("collect stamps").items if "tamp" in item.text]
    assert [(item.kind, "retracted" in item.correction) for item in said] == [("message", True)] * 2

    memory.undo(retracted.changeset, apply=True)

    assert memory.run("card show")["card"] == ["Collects stamps", "Rides a tandem"]


def test_the_evidence_of_a_corrected_fact_comes_with_the_correction(chats, memory, collector):
    memory.correct(collector["ref"], "Collects coins")

    lines = chats.terminal().say("Do I collect stamps?").splitlines()

    assert any("I collect stamps" in line for line in lines)
    assert all("Collects coins" in line for line in lines if "tamp" in line)


def test_the_operator_can_admit_forgotten_text_again_but_not_erased_text(memory, collector):
    forgotten = memory.forget(collector["ref"], apply=True)
    memory.undo(forgotten.changeset, apply=True)

    (again,) = [fact for fact in memory.run("facts") if "stamps" in fact["content"]]
    assert again["evidence_message_ids"] and again["id"] != collector["id"]
    assert memory.read(collector["ref"]).reason == "source_revoked"

    erased = memory.forget(again["ref"], erase=True, apply=True)
    with pytest.raises(errors.Conflict, match="erasure"):
        memory.undo(erased.changeset, apply=True)


@pytest.mark.parametrize("forgotten_first", [False, True])
def test_after_an_erase_the_word_is_in_no_file(
    semantic, chats, memory, home, store, tmp_path, forgotten_first
):
    chat = chats.terminal(session_title="About the zanzibarite")
    for i in range(40):
        chat.say(f"Filler number {i} about the orchard and its many trees")
    chat.begin("I own a rare zanzibarite crystal")
    fact = chat.tool("memory_conclude", content="Owns a zanzibarite")["fact"]
    chat.tool("memory_profile", action="set", card=["Owns a zanzibarite"])
    chat.end("A zanzibarite, how rare!")
    fact = memory.correct(fact["ref"], "Owns two zanzibarites", reason="counted the zanzibarites")
    memory.index()
    back_up_automatically(store, "test")
    if forgotten_first:
        memory.forget(fact.ref, apply=True)

    asking = chats.terminal()
    asking.begin("Erase the zanzibarite")
    erased = asking.tool("memory_forget", ref=fact.ref, erase=True, apply=True)
    asking.end("The zanzibarite is gone.")

    assert erased["erasure"] == "done"
    assert memory.verify().ok and memory.recall("orchard").items
    assert files_holding("zanzib", home.root, tmp_path / "state") == []


def test_an_erase_reaches_the_copy_that_a_killed_restore_left(memory, home, tmp_path):
    fact = memory.remember("Owns a zanzibarite")
    memory.backup(tmp_path / "old.db")
    killed_restore = """
import os, sys, deltos, deltos.store.backup
deltos.store.backup._install = lambda *_: os._exit(9)
deltos.Memory.open(sys.argv[1]).restore(sys.argv[2], apply=True)
"""
    done = subprocess.run([sys.executable, "-c", killed_restore, home.store, tmp_path / "old.db"])
    assert done.returncode == 9 and any(home.root.rglob("draft.db"))

    memory.forget(fact.ref, erase=True, apply=True)

    assert files_holding("zanzib", home.root) == []


def test_an_erase_is_pending_while_someone_reads_and_then_finishes(memory, home, monkeypatch):
    monkeypatch.setattr(erasure, "_READERS_TIMEOUT", 0.01)
    fact = memory.remember("Owns a zanzibarite")
    reader = sqlite3.connect(home.store, isolation_level=None)
    reader.execute("BEGIN")
    reader.execute("SELECT * FROM versions").fetchall()

    assert memory.forget(fact.ref, erase=True, apply=True).erasure == "pending"
    assert "pending" in str(memory.run("status")["concerns"])

    reader.close()
    assert memory.verify().ok
    assert files_holding("zanzib", home.root) == []


def test_an_erase_is_applied_to_a_restored_backup(memory, home, tmp_path):
    fact = memory.remember("Owns a zanzibarite")
    memory.backup(tmp_path / "old.db")
    memory.forget(fact.ref, erase=True, apply=True)

    memory.restore(tmp_path / "old.db", apply=True)

    assert files_holding("zanzib", home.root) == []


def test_a_whole_person_or_session_can_be_forgotten(chats, memory):
    chats.direct("1001").say("My locker is 62", "Sixty-two.")
    chats.group("-500", "1001").say("I bring the tent", "Good.")
    chats.group("-500", "1002").say("I bring the stove", "Fine.")
    chats.terminal(session="mine").say("I ride a tandem")
    memory.remember("Keeps bees", peer="telegram:1001")

    assert memory.forget(person="telegram-1001").count == 5
    assert memory.forget(person="telegram-1001", apply=True).count == 5
    memory.forget(session="mine", apply=True)

    assert [m["content"] for m in memory.run("messages")] == ["I bring the stove", "Fine."]
    assert memory.run("facts") == []
