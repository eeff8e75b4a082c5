"""Copies of forgotten words: erasing all of them, keeping them away, and admitting them again."""

import json
import os
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from deltos import Memory, errors
from deltos.model.people import Speaker
from deltos.session.session import Conversation, Session
from deltos.session.turns import spool_turn
from tests.memory.test_forget_in_chat import MIXED, ask_to_forget, facts, said, tell
from tests.support.files import files_holding

OWNS = "Owns a zanzibarite crystal"
REST = "My daughter is allergic to penicillin."


def import_lines(memory, folder, *texts, session="s"):
    """Import a person's messages and the replies to them, in turn."""
    lines = [
        {"id": f"m{i}", "session": session, "at": f"2020-01-01T10:0{i}:00Z", "text": text}
        | ({"author": "ai", "role": "assistant"} if i % 2 else {"author": "user", "role": "user"})
        for i, text in enumerate(texts)
    ]
    (folder / "lines.jsonl").write_text("\n".join(map(json.dumps, lines)))
    return memory.run("import jsonl", file=folder / "lines.jsonl", apply=True)


def listed(memory):
    return json.dumps([memory.run(name) for name in ("peers", "aliases", "sessions")])


# Erasing


def forgotten(memory, chat, ref):
    return memory.forget(ref, apply=True)


def admitted_again(memory, chat, ref):
    memory.undo(forgotten(memory, chat, ref).changeset, apply=True)


def undone(memory, chat, ref):
    chat.provider.on_session_switch(chat.session, rewound=True)


def expired(memory, chat, ref):
    memory.end(ref)


def retracted(memory, chat, ref):
    memory.retract(ref)


def pruned(memory, chat, ref):
    chat.provider.on_session_end([])
    memory.run("prune", older_than=0, apply=True)


@pytest.mark.parametrize("by", ["about", "what"])
@pytest.mark.parametrize("fate", [forgotten, admitted_again, undone, expired, retracted, pruned])
def test_an_erase_reaches_what_is_no_longer_served(chats, memory, home, fate, by):
    memory.remember("Rides a tandem")
    chat = chats.terminal(session_title="The zanzibarite")
    chat.begin("I own a zanzibarite crystal")
    ref = chat.tool("memory_conclude", content=OWNS, applies_to=["quuxgems"])["fact"]["ref"]
    chat.end("A zanzibarite crystal, how rare!")
    fate(memory, chat, ref)

    target = {"about": "zanzibarite"} if by == "about" else {"what": [ref]}
    assert memory.run("forget", erase=True, apply=True, **target)["erasure"] == "done"

    assert facts(memory) == ["Rides a tandem"] and memory.verify().ok
    assert [files_holding(word, home.root) for word in ("zanzib", "quuxgem", "nzi")] == [[]] * 3


def test_erasing_what_a_fact_used_to_say_keeps_what_it_says_now(chats, memory, home):
    [ref] = tell(chats.terminal(), "I live in Zanzibar", "Lives in Zanzibar")
    memory.run("card set", card=["Lives in Zanzibar"])
    memory.correct(ref, "Lives in Lisbon")
    chats.terminal().say("I live in Lisbon, as you know")

    ask_to_forget(chats.terminal(), "Erase Zanzibar", query="Zanzibar", erase=True)

    assert facts(memory) == memory.run("card show")["card"] == ["Lives in Lisbon"]
    assert "I live in Lisbon, as you know" in said(memory) and memory.verify().ok
    assert files_holding("zanzib", home.root) == []


def test_an_erasure_takes_the_draft_of_a_turn_whose_writer_was_killed(memory, home):
    memory.remember(OWNS)
    conversation = Conversation(id="chat", speaker=Speaker("user", is_resolved=True))
    session = Session(memory._ctx.engine, conversation)
    with pytest.MonkeyPatch.context() as patch:  # Neither step is reached.
        patch.setattr(Path, "replace", lambda *_: None)
        patch.setattr(Path, "unlink", lambda *_, **__: None)
        spool_turn(home.store, session.finish("I own a zanzibarite crystal", "Noted."))

    def erase_meanwhile(descriptor):
        patch.undo()
        memory.forget(about="zanzibarite", erase=True, apply=True)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", erase_meanwhile)
        waiting = spool_turn(home.store, session.finish("I ride a tandem", "Noted."))

    assert files_holding("zanzib", home.root) == [] and "tandem" in waiting.read_text()


def test_a_request_before_a_clarifying_question_goes_and_so_does_the_title(chats, memory, home):
    chats.terminal().say("I own a zanzibarite crystal")
    chat = chats.terminal(session_title="Removing the zanzibarite")
    chat.say("Could you get rid of what I said about the zanzibarite?", "Forget it, or erase it?")

    ask_to_forget(chat, "Erase it", query="zanzibarite", erase=True)
    chat.say("I ride a tandem")

    assert said(memory) == ["I ride a tandem", "Noted."]
    assert files_holding("zanzib", home.root) == []


def test_an_erase_spares_another_persons_undone_words(chats, memory, home):
    bob = chats.direct("1002", "Bob")
    bob.say("I own a zanzibarite crystal too, from Quuxland")
    bob.provider.on_session_switch(bob.session, rewound=True)

    memory.forget(memory.remember(OWNS).ref, erase=True, apply=True)

    assert files_holding("quuxland", home.root)


def test_erasing_a_remainder_erases_the_whole_that_it_was_cut_from(chats, memory, home):
    chats.terminal().say(f"{MIXED} I ride a tandem to work.")
    memory.forget(about="fling", apply=True)

    memory.forget(about="penicillin", erase=True, apply=True)

    assert [text for text in said(memory) if "tandem" in text] == ["I ride a tandem to work."]
    assert files_holding("penicill", home.root) == []


@pytest.mark.parametrize("by", ["fact", "session", "person"])
def test_what_was_pruned_and_then_erased_does_not_return(chats, memory, home, tmp_path, by):
    chat, turn = chats.terminal(session="s"), ("I own a zanzibarite", "A zanzibarite, how rare!")
    [ref] = tell(chat, turn[0], OWNS, reply=turn[1])
    chats.direct("1002").say("I ride a tandem", "Nice.")
    memory.backup(tmp_path / "old.db")
    memory.run("export", file=tmp_path / "export.jsonl")
    pruned(memory, chat, ref)

    target = {"fact": {"what": [ref]}, "session": {"session": "s"}, "person": {"person": "user"}}
    memory.run("forget", erase=True, apply=True, **target[by])

    import_lines(memory, tmp_path, *turn)
    memory.run("import deltos", file=tmp_path / "export.jsonl", apply=True)
    assert said(memory) == ["I ride a tandem", "Nice."]
    memory.restore(tmp_path / "old.db", apply=True)
    assert said(memory) == ["I ride a tandem", "Nice."] and memory.verify().ok
    assert files_holding("zanzib", home.root) == []


def test_what_was_only_pruned_can_be_imported_again(memory, tmp_path):
    import_lines(memory, tmp_path, "I ride a tandem", "Nice.")
    for _ in range(2):
        memory.run("reset", target="messages", apply=True)
        assert said(memory) == []
        import_lines(memory, tmp_path, "I ride a tandem", "Nice.")
        assert said(memory) == ["I ride a tandem", "Nice."]


# Remainders


@pytest.mark.parametrize("erase", [False, True])
def test_a_restore_cuts_the_same_remainder(chats, memory, tmp_path, erase):
    chats.terminal().say(MIXED)
    memory.backup(tmp_path / "old.db")
    memory.forget(about="fling", erase=erase, apply=True)
    before = [(m["ref"], m["content"]) for m in memory.run("messages")]

    memory.restore(tmp_path / "old.db", apply=True)

    assert [(m["ref"], m["content"]) for m in memory.run("messages")] == before
    assert said(memory) == [REST]


@pytest.mark.parametrize("source", ["jsonl", "deltos"])
def test_an_import_cuts_the_same_remainder_once(memory, tmp_path, source):
    memory.backup(tmp_path / "empty.db")
    import_lines(memory, tmp_path, MIXED)
    memory.run("export", file=tmp_path / "export.jsonl")
    memory.forget(about="fling", erase=True, apply=True)
    memory.restore(tmp_path / "empty.db", apply=True)

    for _ in range(2):
        file = tmp_path / ("lines.jsonl" if source == "jsonl" else "export.jsonl")
        memory.run(f"import {source}", file=file, apply=True)
        assert said(memory) == [REST]


# People and conversations


@pytest.fixture
def ann(chats, memory):
    """Ann has a chat of her own and is in a group, and the owner has noted a fact about Bob."""
    direct = chats.direct("1001", "Annika Quuxley", session="hers", session_title="Zanzibarite")
    tell(direct, "I own a zanzibarite crystal", OWNS)
    tell(chats.group("-500", "1001", "Annika Quuxley"), "I breed axolotls", "Breeds axolotls")
    bob = chats.group("-500", "1002", "Bob")
    bob.begin("Who has pets?")
    assert bob.search("axolotls")
    bob.end("Annika breeds axolotls.")
    bob.say("I bring the stove", "Fine.")
    memory.remember("Plays the oboe", peer="telegram:1002")


@pytest.mark.parametrize("erase", [False, True])
def test_a_person_leaves_no_name_account_or_conversation(ann, memory, tmp_path, erase):
    memory.backup(tmp_path / "old.db")
    memory.run("export", file=tmp_path / "export.jsonl")
    before, preview = listed(memory), memory.forget(person="telegram:1001", erase=erase)
    assert listed(memory) == before

    assert memory.forget(person="telegram:1001", erase=erase, apply=True).count == preview.count

    for bring_back in (
        lambda: None,
        lambda: memory.restore(tmp_path / "old.db", apply=True),
        lambda: memory.run("import deltos", file=tmp_path / "export.jsonl", apply=True),
    ):
        bring_back()
        assert said(memory) == ["Who has pets?", "I bring the stove", "Fine."]
        assert facts(memory) == ["Plays the oboe"] and memory.verify().ok
        assert [e for e in ("Annika", "1001", "hers", "Zanzib") if e in listed(memory)] == []
        assert len(memory.run("sessions")) == 1


def test_a_forgotten_person_can_still_be_erased(ann, memory, home):
    memory.forget(person="telegram:1001", apply=True)

    memory.forget(person="telegram:1001", erase=True, apply=True)

    words = ("quuxley", "annika", "zanzib", "axolotl")
    assert [files_holding(word, home.root) for word in words] == [[]] * 4


def test_a_forgotten_person_who_writes_again_starts_afresh(ann, chats, memory):
    memory.forget(person="telegram:1001", erase=True, apply=True)

    chat = chats.direct("1001", "Ann")
    assert "zanzib" not in chat.say("I keep bees, not a zanzibarite crystal")

    assert chat.search("axolotls") == [] and "Ann" in listed(memory)


def test_forgetting_the_owner_keeps_what_they_noted_about_others(ann, chats, memory):
    memory.run("alias add", alias="telegram:1000", peer="user")
    chat = chats.group("-500", "1000", "Olga")
    chat.begin("I ride a tandem, and Bob sings bass")
    chat.tool("memory_conclude", content="Rides a tandem")
    saved = chat.tool("memory_conclude", content="Sings bass", peer="telegram:1002")
    assert saved["success"], saved
    chat.end()

    result = memory.forget(person="user", apply=True)

    assert facts(memory) == ["Breeds axolotls", OWNS, "Plays the oboe", "Sings bass"]
    assert "Sings bass" in [each.text for each in result.spared]
    assert "tandem" not in str(said(memory))
    assert "tandem" not in chats.terminal().say("What do I ride?")


def test_a_conversation_takes_its_restatements_and_leaves_no_row(chats, memory):
    first = chats.terminal(session="first", session_title="Hobbies")
    tell(first, "I collect triangular stamps", "Collects triangular stamps")
    shown = chats.terminal(session="shown")
    assert "stamps" in shown.say("Suggest a present", "You collect triangular stamps, so an album.")
    shown.say("And for Bo?", "A kite.")

    memory.forget(session="first", apply=True)

    assert said(memory) == ["Suggest a present", "And for Bo?", "A kite."]
    assert [session["id"] for session in memory.run("sessions")] == ["shown"]
    first.say("Another present?", "Since you collect triangular stamps, tongs.")
    assert "stamps" not in str(said(memory)) and "Hobbies" not in listed(memory)


def test_nobody_and_no_conversation_cannot_be_forgotten(memory):
    with pytest.raises(errors.UnknownPeer):
        memory.forget(person="nobody", apply=True)
    with pytest.raises(errors.UnknownSession):
        memory.forget(session="none", apply=True)


# Undo


def test_undo_brings_a_person_back(ann, chats, memory):
    before = sorted(said(memory)), facts(memory), memory.run("aliases"), len(memory.run("sessions"))

    memory.undo(memory.forget(person="telegram:1001", apply=True).run, apply=True)

    after = sorted(said(memory)), facts(memory), memory.run("aliases"), len(memory.run("sessions"))
    assert after == before
    assert sum(len(fact["evidence_message_ids"]) for fact in memory.run("facts")) == 2
    assert chats.direct("1001").search("axolotls")


@pytest.mark.parametrize("change", ["correct", "retract", "end"])
def test_undo_brings_back_what_was_said_of_the_old_words(chats, memory, change):
    [ref] = tell(chats.terminal(), "I live in Paris", "Lives in Paris")
    memory.run("card set", card=["Lives in Paris"])
    getattr(memory, change)(ref, *["Lives in Lisbon"] * (change == "correct"))

    def served():
        found = memory.recall("Did I live in Paris?").items
        statuses = [(f["content"], f["status"]) for f in memory.run("facts", status="all")]
        return [(e.text, e.correction) for e in found], statuses, memory.run("card show")["card"]

    before = served()
    memory.undo(memory.forget(ref, apply=True).changeset, apply=True)

    assert served() == before and dict(before[0])["I live in Paris"]
    assert memory.verify().ok


def test_undo_brings_back_a_fact_that_waited_for_review(chats, memory):
    memory.run("config", key="write_approval", value="true")
    tell(chats.terminal(), "I collect stamps", "Collects stamps")

    memory.undo(memory.forget(about="collect stamps", apply=True).changeset, apply=True)

    [fact] = memory.run("facts", status="all")
    assert (fact["content"], fact["status"]) == ("Collects stamps", "pending")


def test_undo_of_a_clause_leaves_the_words_once(chats, memory):
    tell(chats.terminal(), MIXED, "Daughter is allergic to penicillin")

    memory.undo(memory.forget(about="fling", apply=True).changeset, apply=True)

    assert sorted(said(memory)) == ["Also I had a fling with Tom.", REST, "Noted."]
    assert [len(fact["evidence_message_ids"]) for fact in memory.run("facts")] == [1]


def test_undo_of_a_clause_does_not_bring_back_a_rest_that_was_forgotten_later(chats, memory):
    chats.terminal().say(MIXED)
    first = memory.forget(about="fling", apply=True)
    memory.forget(about="penicillin", apply=True)

    memory.undo(first.changeset, apply=True)

    assert sorted(said(memory)) == ["Also I had a fling with Tom.", "Noted."]


def test_an_erase_after_an_undo_takes_only_what_it_names(ann, memory, home):
    memory.undo(memory.forget(person="telegram:1001", apply=True).run, apply=True)

    memory.forget(about="zanzibarite", erase=True, apply=True)

    assert facts(memory) == ["Breeds axolotls", "Plays the oboe"]
    assert "I breed axolotls" in said(memory) and files_holding("zanzib", home.root) == []


def test_erasing_a_conversation_after_an_undo_spares_the_persons_others(ann, memory):
    memory.undo(memory.forget(person="telegram:1001", apply=True).run, apply=True)

    memory.forget(session="hers", erase=True, apply=True)

    assert facts(memory) == ["Breeds axolotls", "Plays the oboe"]
    assert "I breed axolotls" in said(memory)


def test_undo_brings_back_a_person_who_has_written_since(ann, chats, memory):
    forgetting = memory.forget(person="telegram:1001", apply=True)
    chats.direct("1001", "Ann").say("Hello again")

    memory.undo(forgetting.run, apply=True)

    assert "Hello again" in said(memory) and chats.direct("1001").search("zanzibarite")


def test_what_is_forgotten_after_an_undo_stays_so_through_a_restore(chats, memory, tmp_path):
    chats.terminal().say(MIXED)
    memory.backup(tmp_path / "old.db")
    memory.undo(memory.forget(about="fling", apply=True).changeset, apply=True)
    memory.forget(about="penicillin", apply=True)

    memory.restore(tmp_path / "old.db", apply=True)

    assert "penicillin" not in str(said(memory))


# What release 0.1 forgot

#: Release 0.1 masked nothing in the first, too much in the second, and half of the third.
MASKED_DIFFERENTLY = (
    "the wifi password at home is Zx81kq77pl, next to the quillwort",
    "the quillwort branch is sk-1234-fix-login-redirect",
    "quillwort uses DB_PASS=Zx81kq77pl and password: hunter2x",
)
_RELEASE = """
import sys, pathlib, deltos
from deltos.hermes.provider import DeltosProvider
home, erase, texts = pathlib.Path(sys.argv[1]), sys.argv[2] == "True", sys.argv[4:]
provider = DeltosProvider()
provider.initialize("s", hermes_home=str(home), platform="cli")
for text in (*texts, "I ride a tandem"):
    provider.on_turn_start(1, text)
    provider.prefetch(text)
    provider.sync_turn(text, "Noted.", session_id="s")
provider.shutdown()
with deltos.Memory.open(sys.argv[3]) as memory:
    assert len(memory.run("facts")) == 3
    found = [*memory.run("facts"), *memory.run("messages")]
    refs = [each["ref"] for each in found if "quillwort" in each["content"]]
    memory.run("forget", what=refs, erase=erase, apply=True)
"""


@pytest.mark.parametrize("erase", [False, True])
def test_what_the_release_forgot_stays_away_though_secrets_are_masked_differently(
    release, chats, home, tmp_path, erase
):
    home.memories.mkdir(parents=True)
    (home.memories / "USER.md").write_text("\n§\n".join(MASKED_DIFFERENTLY))
    release.script(_RELEASE, home.root, erase, home.store, *MASKED_DIFFERENTLY)
    with closing(sqlite3.connect(home.store)) as db, db:
        db.execute("DELETE FROM mirror")  # as in a copy from before the file was mirrored

    with Memory.open(home.store) as memory:
        chats.terminal().say("Hello")
        memory.run("import hermes-markdown", apply=True)
        import_lines(memory, tmp_path, *(e for text in MASKED_DIFFERENTLY for e in (text, "Ok")))

        assert facts(memory) == [] and "quillwort" not in str(said(memory))
        assert "I ride a tandem" in said(memory) and memory.verify().ok


_RELEASE_BACKS_UP_AND_FORGETS = """
import sys, deltos
with deltos.Memory.open(sys.argv[1]) as memory:
    memory.run("import jsonl", file=sys.argv[2], apply=True)
    fact = memory.remember("Grows quillwort")
    memory.backup(sys.argv[3])
    refs = [each["ref"] for each in memory.run("messages") if "quillwort" in each["content"]]
    memory.forget(fact.ref, *refs, erase=sys.argv[4] == "True", apply=True)
"""


@pytest.mark.parametrize("erase", [False, True])
def test_the_releases_ledger_holds_over_its_backup_and_an_import(release, home, tmp_path, erase):
    turns, old = ("I grow quillwort", "A quillwort!", "I ride a tandem", "Nice."), tmp_path / "b.db"
    with Memory.open(tmp_path / "other" / "memory.db") as other:
        import_lines(other, tmp_path, *turns)
    release.script(_RELEASE_BACKS_UP_AND_FORGETS, home.store, tmp_path / "lines.jsonl", old, erase)

    with Memory.open(home.store) as memory:
        memory.restore(old, apply=True)
        import_lines(memory, tmp_path, *turns)

        assert (said(memory), facts(memory)) == (["I ride a tandem", "Nice."], [])
        assert memory.verify().ok
    assert not (erase and files_holding("quillwort", home.root))
