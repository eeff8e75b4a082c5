"""Asking in a chat for something to be forgotten: all of it goes, and nothing else."""

import json
from datetime import timedelta

import pytest

from deltos import errors
from deltos.model import time
from deltos.model.people import OPERATOR
from deltos.store import impressions

MIXED = "My daughter is allergic to penicillin. Also I had a fling with Tom."


def said(memory):
    return [message["content"] for message in memory.run("messages", limit=999)]


def facts(memory):
    return sorted(fact["content"] for fact in memory.run("facts"))


def tell(chat, text, *saved, reply="Noted."):
    chat.begin(text)
    refs = [chat.tool("memory_conclude", content=each)["fact"]["ref"] for each in saved]
    chat.end(reply)
    return refs


def ask_to_forget(chat, text, reply="Done.", **arguments):
    chat.begin(text)
    result = chat.tool("memory_forget", **{"apply": True} | arguments)
    chat.end(reply)
    return result


@pytest.mark.parametrize(
    ("told", "fact", "question", "innocent", "echo"),
    [
        (
            "I live in Berlin",
            "Lives in Berlin",
            "How old do parrots get?",
            "African greys live 40 to 60 years.",
            "Since you live in Berlin, try the Tiergarten.",
        ),
        (
            "I use Python at work",
            "Uses Python",
            "What eats rats?",
            "Owls do, and farmers use them for that.",
            "Since you use Python at work, try a script.",
        ),
    ],
)
def test_only_restatements_go(chats, memory, told, fact, question, innocent, echo):
    chat = chats.terminal()
    [ref] = tell(chat, told, fact)
    chat.say(question, innocent)
    chat.say("Any ideas for Sunday?", echo)

    ask_to_forget(chat, "Forget that", ref=ref)
    chat.say("Say it once more?", innocent)
    chat.say("And for Monday?", echo)

    assert said(memory).count(innocent) == 2
    assert not {told, echo} & set(said(memory))


def test_what_one_member_forgets_takes_nothing_from_another(chats, memory):
    ann = chats.group("-500", "1001", "Ann")
    [ref] = tell(ann, "I have diabetes", "Has diabetes")
    chats.group("-500", "1002", "Bob").say("Who brings the tent?")
    bob, reply = chats.direct("1002", "Bob"), "Since you have diabetes, pick the salad."
    bob.say("I have diabetes too, like Ann", "Thanks for telling me.")
    bob.say("What should I order?", reply)

    result = ask_to_forget(ann, "Forget that I have diabetes", ref=ref)

    assert {"I have diabetes too, like Ann", reply} <= set(said(memory))
    assert "I have diabetes" not in said(memory) and "salad" not in json.dumps(result)


@pytest.mark.parametrize("erase", [False, True])
def test_the_rest_of_a_message_stays_and_can_be_saved(chats, memory, erase):
    chat = chats.terminal()
    chat.say(MIXED)
    [before] = [m for m in memory.run("messages") if m["role"] == "user"]

    ask_to_forget(chat, "Forget the fling with Tom", query="fling with Tom", erase=erase)
    tell(chat, "Note the allergy", "Daughter is allergic to penicillin")

    [rest] = [m for m in memory.run("messages") if "penicillin" in m["content"]]
    assert rest["content"] == "My daughter is allergic to penicillin."
    assert (rest["peer_id"], rest["created_at"]) == (before["peer_id"], before["created_at"])
    assert memory.read(before["ref"]).reason == "source_revoked"
    assert facts(memory) == ["Daughter is allergic to penicillin"]
    assert "fling" not in str(said(memory))


def test_what_was_never_stored_is_not_found_and_near_matches_are_offered(chats, memory):
    chat = chats.terminal()
    tell(chat, "My sister's phone number is 555-0101", "Sister's phone number is 555-0101")
    chat.say("The dentist's phone number is 555-0202")

    result = ask_to_forget(chat, "Forget Tom's phone number", query="Tom's phone number")

    assert result["code"] == "not_found" and "555-0202" in result["error"]
    assert len(facts(memory)) == 1 and len(said(memory)) == 6


def test_a_related_word_is_offered(chats, memory):
    chats.terminal().say("I see my therapist on Mondays")

    result = ask_to_forget(chats.terminal(), "Drop the therapy thing", query="therapy", apply=False)

    assert "therapist on Mondays" in json.dumps(result)


def test_the_new_value_in_the_request_is_kept(chats, memory):
    tell(chats.terminal(), "My phone number is 555-0100", "Phone number is 555-0100")
    chat = chats.terminal()

    chat.begin("Forget my old number. My phone number is now 555-0777.")
    assert chat.tool("memory_forget", query="old phone number", apply=True)["count"]
    assert chat.tool("memory_conclude", content="Phone number is 555-0777")["success"]
    chat.end("Done.")

    assert facts(memory) == ["Phone number is 555-0777"]
    assert "My phone number is now 555-0777." in said(memory) and "0100" not in str(said(memory))


@pytest.mark.parametrize(
    "call",
    [{"query": "collect stamps"}, {"query": "unicorns", "apply": True}, {"ref": "zzzzzzzz"}, {}],
)
def test_a_preview_or_a_failed_call_changes_nothing_the_turn_included(chats, memory, call):
    chat = chats.terminal()
    chat.say("I collect stamps", "Nice.")

    chat.begin("Maybe forget the stamps. I also keep bees.")
    chat.tool("memory_forget", **call)
    chat.end("Shall I?")

    assert said(memory)[1:] == ["Nice.", "Maybe forget the stamps. I also keep bees.", "Shall I?"]


def test_forget_that_takes_the_last_turns(chats, memory):
    chat = chats.terminal()
    chat.say("I ride a tandem", "A sociable machine.")
    chat.say("I'm thinking about leaving Tom", "A separation is a big step.")
    chat.say("Where would I even live?", "Perhaps with your sister at first.")

    ask_to_forget(chat, "actually forget that", "I have dropped the separation talk.", last=2)

    assert said(memory) == ["I ride a tandem", "A sociable machine."]


@pytest.mark.parametrize("undone", [False, True])
def test_a_remainder_or_a_copy_keeps_its_place_among_the_turns(chats, memory, undone):
    chat = chats.terminal(session="s")
    chat.say(MIXED)
    chat.say("I ride a tandem", "A sociable machine.")
    chat.say("I keep bees", "Mind the swarm.")
    cut = memory.forget(about="fling", apply=True)
    if undone:
        memory.undo(cut.changeset, apply=True)
    before = set(said(memory))

    memory.forget(session="s", last=1, apply=True)
    assert before - set(said(memory)) == {"I keep bees", "Mind the swarm."}

    refs = {each["content"]: each["ref"] for each in memory.run("messages")}
    first = refs["My daughter is allergic to penicillin."]
    memory.forget(refs["I ride a tandem"], through=first, apply=True)
    assert said(memory) == []


def test_an_ambiguous_description_changes_nothing_and_lists_the_choices(chats, memory):
    chat = chats.terminal()
    chat.say("My sister's phone number is 555-0101")
    chat.say("The dentist's phone number is 555-0202")

    result = ask_to_forget(chat, "Forget the phone number", query="phone number")

    assert result["code"] == "ambiguous_description"
    assert "555-0101" in result["error"] and "555-0202" in result["error"]
    assert len(said(memory)) == 6
    memory.forget(about="phone number", all=True, apply=True)
    assert "555" not in str(said(memory))


def test_a_store_that_has_changed_since_the_preview_gets_a_new_one(chats, memory):
    chats.terminal().say("I collect stamps")
    chat = chats.terminal()
    chat.begin("Forget the stamps")
    chat.tool("memory_forget", query="collect stamps")
    memory.remember("Collects stamps")

    stale = chat.tool("memory_forget", query="collect stamps", apply=True)
    assert (stale["mode"], facts(memory)) == ("dry-run", ["Collects stamps"])

    assert chat.tool("memory_forget", query="collect stamps", apply=True)["mode"] == "apply"
    assert facts(memory) == []


def test_no_preview_shows_what_its_viewer_may_not_see(chats, memory):
    ann = chats.group("-500", "1001", "Ann")
    [ref] = tell(ann, "I collect stamps", "Collects stamps")
    private = chats.direct("1001", "Ann")
    private.say("Do I collect stamps? Secretly I hate them", "You collect stamps, secretly.")

    ann.begin("Forget the stamps")
    answers = [
        ann.tool("memory_forget", **call)
        for call in ({"ref": ref}, {"query": "stamps", "erase": True}, {"query": "hate stamps"})
    ]

    assert answers[0]["count"] == 4 and "ecretly" not in json.dumps(answers)


@pytest.mark.parametrize(
    "request_",
    [{}, {"person": "user", "session": "s"}, {"about": "the"}, {"last": 1}, {"through": "1"}],
)
def test_a_request_that_names_nothing_is_refused(memory, request_):
    with pytest.raises(errors.InvalidInput):
        memory.run("forget", apply=True, **request_)


@pytest.mark.parametrize("erase", [False, True])
def test_the_guard_survives_a_restart_and_after_an_erase_ends_with_the_chat(chats, memory, erase):
    chat = chats.terminal(session="s")
    [ref] = tell(chat, "I collect triangular stamps", "Collects triangular stamps")
    ask_to_forget(chat, "Forget my hobby", ref=ref, erase=erase)
    echo = "Since you collect triangular stamps, an album."

    restarted = chats.terminal(session="s")
    restarted.say("Suggest a present", echo)
    restarted.say("And for Bo?", "A triangular kite.")
    assert said(memory) == ["Suggest a present", "And for Bo?", "A triangular kite."]

    restarted.provider.on_session_end([])
    chats.terminal(session="s").say("One more present?", echo + " Or tongs.")
    assert ("tongs" in str(said(memory))) == erase


def test_an_erase_guards_an_earlier_terminal_that_is_still_running(chats, memory):
    earlier = chats.terminal()
    earlier.say("I collect triangular stamps")
    ask_to_forget(chats.terminal(), "Erase my hobby", query="triangular stamps", erase=True)

    earlier.say("Suggest a present", "Since you collect triangular stamps, an album.")

    assert said(memory) == ["Suggest a present"]


@pytest.mark.parametrize(("days", "is_guarded"), [(1, True), (8, False)])
def test_the_hashes_of_erased_words_go_with_an_abandoned_chat(
    chats, store, monkeypatch, days, is_guarded
):
    chat, now = chats.terminal(session="s"), time.now
    chat.say("I collect triangular stamps")
    ask_to_forget(chat, "Erase that", last=1, erase=True)
    monkeypatch.setattr(time, "now", lambda: now() + timedelta(days))

    chats.terminal().say("Hello")

    with store.read(OPERATOR) as gate:
        assert bool(impressions.guarded_words(gate, "s", 1)) == is_guarded


def test_a_title_goes_only_if_it_repeats_the_words_and_is_not_written_back(chats, memory):
    for session, title in (("a", "Stamp albums"), ("b", "Weekend plans")):
        chat = chats.terminal(session=session, session_title=title)
        chat.say("I collect stamps")
        ask_to_forget(chat, "Forget that", last=1)
        chat.say("I ride a tandem")

    assert {s["id"]: s["title"] for s in memory.run("sessions")} == {
        "a": None,
        "b": "Weekend plans",
    }


@pytest.mark.parametrize("erase", [False, True])
def test_a_forgotten_entry_of_the_users_file_stays_so_when_edited(chats, memory, home, erase):
    file, bob = home.memories / "USER.md", chats.direct("1002", "Bob")
    file.parent.mkdir(parents=True, exist_ok=True)
    bob.begin("Note my diabetes")
    file.write_text("Bob has type 2 diabetes")
    bob.provider.on_memory_write("add", "user", "Bob has type 2 diabetes")
    bob.end()
    ask_to_forget(bob, "Forget it", query="type 2 diabetes", erase=erase)

    for edited in ("Bob has type 2 diabetes (diet controlled)", "Bob: diabetes, diet controlled"):
        file.write_text(edited)
        chats.terminal().say("Hello")
        assert facts(memory) == []

    file.write_text(f"{edited}\n§\nLikes rowing")
    chats.terminal().say("Hello")
    assert facts(memory) == ["Likes rowing"]


def test_a_correction_with_unchanged_text_changes_nothing(chats, memory):
    [ref] = tell(chats.terminal(), "I collect stamps", "Collects stamps")
    before = memory.run("facts")

    assert memory.correct(ref, " Collects stamps ").changeset is None
    assert memory.run("facts") == before and before[0]["evidence_message_ids"]


def test_a_description_that_only_the_reply_matches_takes_the_words_that_it_answered(chats, memory):
    reply = "I'm sorry about the diagnosis. Shingles is common."
    chats.terminal().say("I got diagnosed with shingles last week", reply)

    memory.run("forget", about="my shingles diagnosis", erase=True, apply=True)

    assert memory.recall("shingles").items == []


def test_a_later_update_and_a_quick_correction_are_offered(chats, memory):
    chat = chats.terminal()
    chat.say("I take 50mg sertraline every morning")
    chat.say("oops sorry, 25mg")
    chats.terminal().say("doc upped my sertraline to 100mg")

    preview = memory.run("forget", about="I take sertraline every morning")

    listed = json.dumps(preview["similar"])
    assert "100mg" in listed and "sorry, 25mg" in listed


@pytest.mark.parametrize(
    ("said", "about", "rest"),
    [
        ("Tom's number is 555 0199, Ana's is 555 0123", "Tom's number", "555 0123"),
        ("Ich hatte eine Affäre, außerdem brauche ich Winterreifen", "Affäre", "Winterreifen"),
    ],
)
def test_a_second_thing_after_a_comma_stays(chats, memory, said, about, rest):
    chats.terminal().say(said)

    memory.run("forget", about=about, erase=True, apply=True)

    (kept,) = memory.recall(rest).items
    assert rest in kept.text and said[:12] not in kept.text


def test_a_reply_that_repeats_most_of_a_private_span_is_not_stored(chats, memory):
    chat = chats.terminal()
    chat.say("<private>I have a tumour that I call Zorblat</private> what should i cook", "Soup.")

    chat.say("thanks, anything else?", "With Zorblat, a tumour, rest matters.\n\nTry risotto too.")

    assert memory.recall("Zorblat tumour").items == []
    assert memory.recall("risotto").items[0].text == "Try risotto too."


@pytest.mark.parametrize("way", ["hermes", "session", "import"])
def test_a_secret_is_masked_where_the_reply_repeats_it(chats, memory, tmp_path, way):
    turn = "is my password Tui4ever!22 strong enough?", "Tui4ever!22 is only moderately strong."
    if way == "hermes":
        chats.terminal().say(*turn)
    elif way == "session":
        with memory.session("any", peer="user") as chat:
            chat.record(*turn)
    else:
        lines = (
            {"id": who, "session": "s", "author": who, "role": who, "text": text}
            | {"at": "2025-03-01T10:00:00Z"}
            for who, text in zip(("user", "assistant"), turn, strict=True)
        )
        (path := tmp_path / "chat.jsonl").write_text("\n".join(map(json.dumps, lines)))
        memory.run("import jsonl", file=path, apply=True)

    found = [item.text for item in memory.recall("moderately strong").items]

    assert "[secret removed] is only moderately strong." in found
    assert "Tui4ever" not in str(found)
