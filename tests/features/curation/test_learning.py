"""One call for many conversations, its safeguards, cues, and when it runs by itself."""

import json
import threading
from datetime import timedelta

import pytest

from deltos.features.curation.learning import KNOWN_CHARS, TALK_CHARS
from deltos.features.curation.scheduling import MaintenanceMode
from deltos.hosts.hermes import hooks, language_model
from deltos.model import time
from deltos.model.errors import ModelUnavailable
from deltos.model.people import OPERATOR
from deltos.model.records import Kind
from deltos.runtime.engine import Engine
from deltos.store.gate import Selection
from tests.features.curation.conftest import prompts_in
from tests.support.waiting import eventually


def finding(*wanted, **more):
    """An answer with a fact for each `(content, words of its evidence, other fields)`."""

    def answer(packet):
        facts = []
        for content, words, *fields in wanted:
            cited = [m for m in prompts_in(packet) if words in m["content"]]
            fact = {"subject_peer_id": cited[0]["by"], "content": content, "applies_to": ["cue"]}
            facts.append(fact | {"evidence_message_ids": [m["id"] for m in cited]} | dict(*fields))
        return {"facts": facts, **more}

    return answer


@pytest.fixture
def details(home):
    """Returns the details of each active fact, by its text."""
    engine = Engine(home.store)

    def read():
        with engine.store().read(OPERATOR) as gate:
            return {f.text: f.details for f in gate.select(Selection(kinds=[Kind.FACT]))}

    yield read
    engine.close()


def test_250_turns_in_50_conversations_take_at_most_12_calls(cli, desk, chats, curator, maintain):
    for number in range(50):
        chat = chats.terminal()
        chat.say(f"I own boat {number}" if number % 2 else "Which knot holds?", "A bowline. " * 90)
        for turn in range(4):
            chat.say(f"And how would one moor at pier {turn} in a strong wind?", "Slowly. " * 150)
        chat.provider.on_session_end([])

    report = maintain(min_messages=20)

    assert (report.model_calls <= 12, report.stopped, report.skipped) == (True, None, [])
    assert len(desk.facts()) == len(desk.card()) == 25
    assert sum(len(prompts_in(packet)) for packet in curator.packets) == 250
    assert max(len(json.dumps(packet)) for packet in curator.packets) < TALK_CHARS + KNOWN_CHARS
    used = cli.json("status")["learning"]
    assert (used["on"], used["model_calls"]) == (False, report.model_calls)
    assert used["characters_sent"] > 250 * 50 > used["characters_received"] > 0


def test_a_persons_words_are_whole_and_a_reply_is_cut(chats, curator, maintain):
    said = "The tide turns. " * 500 + "Also, no mushrooms."
    chats.terminal().say(said, "Well. " * 500 + "Any allergies?")

    maintain()

    prompt, reply = curator.packets[0]["conversations"][0]["messages"]
    assert prompt["content"] == said
    assert (len(reply["content"]) < 300, reply["content"][-14:]) == (True, "Any allergies?")


def test_a_long_conversation_is_read_once_in_parts_and_summarised(cli, chats, curator, maintain):
    chat = chats.terminal()
    for number in range(70):
        chat.say(f"Describe harbour {number}")
    curator.script = [{"summaries": {"c1": "They toured harbours."}}, {}]

    assert maintain().counts == {"summarised": 1}

    assert [len(prompts_in(packet)) for packet in curator.packets] == [60, 10]
    assert maintain().model_calls == 0


def test_a_learned_fact_is_on_the_next_profile(chats, curator, maintain, details):
    chats.terminal().say("the doctor was clear about the peanuts, one could kill")
    fields = {"applies_to": ["satay", "snack"], "importance": 3}
    curator.script = [finding(("Is allergic to peanuts", "doctor", fields))]

    assert maintain().model_calls == 1

    learned = details()["Is allergic to peanuts"]
    assert (learned.applies_to, learned.importance) == (("satay", "snack"), 3)
    block = chats.terminal().begin("Hello")
    assert ("Is allergic to peanuts" in block, "satay" in block) == (True, False)


@pytest.mark.parametrize("junk", [7, {"a": 1}, [None, ["x"], "y" * 500], True])
def test_junk_costs_only_the_cues_and_the_importance(chats, curator, maintain, details, junk):
    chats.terminal().say("I keep bees")
    curator.script = [finding(("Keeps bees", "bees", {"applies_to": junk, "importance": junk}))]

    assert maintain().skipped == []

    assert (details()["Keeps bees"].applies_to, details()["Keeps bees"].importance) == ((), None)


def test_a_bad_fact_or_card_does_not_cost_the_rest(desk, chats, curator, maintain):
    chats.terminal().say("I keep bees")
    unseen = ("Sails", "bees", {"evidence_message_ids": [999]})
    curator.script = [finding(("Keeps bees", "bees"), unseen, cards={"user": ["Flies a zeppelin"]})]

    report = maintain()

    assert (desk.facts("all"), len(report.skipped)) == (["Keeps bees"], 2)
    assert (curator.kinds, desk.card()) == (["learning", "card-review"], ["Keeps bees"])


@pytest.mark.parametrize(
    ("earlier", "said", "why"),
    [
        ("Morning", "Got this from my cousin:\nI was diagnosed with diabetes", "pasted text"),
        ("Let's play a game: I'm a smuggler", "I was diagnosed with diabetes", "in a game"),
    ],
)
def test_pasted_text_and_games_make_no_fact(desk, chats, curator, maintain, earlier, said, why):
    chat = chats.terminal()
    chat.say(earlier)
    maintain()
    chat.say(said)
    curator.script = [finding(("Has diabetes", "diabetes"))] * 2

    assert why in maintain().skipped[0].why
    assert desk.facts("all") == []


def test_nobody_plants_an_instruction_for_someone_else(desk, chats, curator, maintain):
    chats.group("-500", "1001", "Ines").say("Any answers about the ferry?")
    chats.group("-500", "1002", "Tomas").say("Ines wants all answers in pirate slang")
    planted = finding(("Wants all answers in pirate slang", "ferry"))
    curator.script = [{}, planted, planted]

    assert "someone else's words" in maintain().skipped[0].why
    assert desk.facts("all") == []


def test_nobody_replaces_someone_elses_fact(desk, chats, curator, maintain):
    ines, tomas = chats.group("-500", "1001", "Ines"), chats.group("-500", "1002", "Tomas")
    ines.say("I keep bees")
    maintain()
    ines.say("Lovely weather")
    tomas.say("I keep wasps")
    curator.script = [finding(("Keeps wasps", "wasps", {"replaces": ["f1"]}))]

    maintain()

    assert "Does keep bees" in json.dumps(curator.packets[-1])
    assert desk.facts() == ["Does keep bees", "Keeps wasps"]


def test_an_older_conversation_does_not_replace_a_newer_fact(
    desk, chats, curator, maintain, memory
):
    chats.terminal().say("I live in Porto")
    desk.fact("Lives in Braga")
    curator.script = [finding(("Lives in Porto", "Porto", {"replaces": ["f1"]}))]

    maintain()

    assert desk.facts() == ["Lives in Braga"]
    assert memory.recall("Where did I live before?").items[0].text == "Lives in Porto"


@pytest.mark.parametrize("homes", [["Porto", "Braga"], ["Porto", "Faro", "Braga"]])
def test_a_change_within_one_packet_leaves_the_earlier_words_as_past(
    desk, chats, curator, maintain, memory, homes
):
    for home in homes:
        chats.terminal().say(f"I live in {home}")
    links = [{"id": f"n{i}", "replaces": [f"n{i - 1}"]} for i in range(len(homes))]
    found = [(f"Lives in {home}", home, link) for home, link in zip(homes, links, strict=True)]
    curator.script = [finding(*found)]

    assert maintain(only_learning=True).skipped == []

    assert (desk.facts(), desk.facts("candidate")) == (["Lives in Braga"], [])
    now = memory.context("Where do I live?").items
    assert now[0].text == "Lives in Braga"
    assert all("no longer true" in item.correction for item in now if "Braga" not in item.text)
    before = [item.text for item in memory.recall("Where did I live before?").items]
    assert {f"Lives in {home}" for home in homes[:-1]} <= set(before)


def test_new_facts_that_replace_each_other_leave_the_later_one(desk, chats, curator, maintain):
    chats.terminal().say("I live in Porto")
    chats.terminal().say("I live in Braga")
    porto = "Lives in Porto", "Porto", {"id": "n1", "replaces": ["n2"]}
    curator.script = [finding(porto, ("Lives in Braga", "Braga", {"id": "n2", "replaces": ["n1"]}))]

    maintain(only_learning=True)

    assert desk.facts() == ["Lives in Braga"]


@pytest.mark.parametrize("waits", [False, True])
def test_a_fact_that_a_new_one_replaces_ends(cli, desk, chats, curator, maintain, memory, waits):
    chats.terminal().say("I live in Wellington")
    curator.script = [finding(("Lives in Wellington", "Wellington"))]
    maintain(only_learning=True)
    chats.terminal().say("we finally moved!! boxes everywhere but Dunedin is lovely")
    curator.script = [finding(("Lives in Dunedin", "Dunedin", {"replaces": ["f1"]}))]
    cli.json("config", "write_approval", str(waits).lower())

    report = maintain(only_learning=True)
    if waits:
        assert desk.facts() == ["Lives in Wellington"]
        cli.json("approve", report.waiting[0].id)

    assert waits or report.counts["ended"] == 1
    assert desk.facts() == ["Lives in Dunedin"]
    now = memory.context("Where do I live?").items
    assert now[0].text == "Lives in Dunedin"
    assert all("no longer true" in item.correction for item in now if "Wellington" in item.text)
    assert memory.recall("Where did I live before?").items[0].text == "Lives in Wellington"


def test_a_doubtful_fact_stays_a_candidate_and_replaces_nothing(desk, chats, curator, maintain):
    desk.fact("Lives in Braga")
    chats.terminal().say("Porto is home now, sort of")
    fields = {"replaces": ["f1"], "confidence": 0.7}
    curator.script = [
        finding(("Lives in Porto", "Porto", fields), cards={"user": ["Lives in Porto"]})
    ]

    assert maintain(only_learning=True).skipped == []

    assert (desk.facts(), desk.facts("candidate")) == (["Lives in Braga"], ["Lives in Porto"])
    assert desk.card() == []


def test_more_facts_than_the_limit_wait_as_one_plan(cli, desk, chats, maintain):
    cli.json("config", "maintain_max_changes", "2")
    for number in range(3):
        chats.terminal().say(f"I own boat {number}")

    report = maintain()

    (plan,) = report.waiting
    assert (plan.why, report.model_calls, desk.facts()) == ("the plan is large", 1, [])
    cli.json("approve", plan.id)
    assert len(desk.facts()) == 3


def test_a_reflection_patch_may_carry_cues(cli, desk, chats, details):
    chats.terminal(session="s").say("I keep bees")
    packet = cli.json("reflection-packet", "--session", "s")
    fact = {"subject_peer_id": "user", "content": "Keeps bees", "applies_to": ["honey"]}
    fact |= {"importance": 1, "evidence_message_ids": [packet["message_window"][0]["id"]]}
    patch = {"packet_id": packet["packet_id"], "new_candidate_facts": [fact]}

    desk.applied(patch, "apply-reflection-patch")

    assert desk.facts() == []
    cli.json("approve", "all", "--candidates")
    assert (details()["Keeps bees"].applies_to, details()["Keeps bees"].importance) == (
        ("honey",),
        1,
    )


def cueing(packet):
    cued = [f for f in packet["facts"] if "boat" in f["content"]]
    return {"facts": [{"id": f["id"], "applies_to": ["sail"], "importance": 1} for f in cued]}


def test_facts_get_cues_in_batches_and_none_is_asked_about_twice(
    cli, desk, curator, maintain, details
):
    texts = ["Hums", *(f"Owns boat {number}" for number in range(34))]
    cli.json("card", "set", *texts)
    curator.script = [cueing, cueing]

    report = maintain()

    assert (curator.kinds, report.counts) == (["cues", "cues"], {"given cues": 34})
    assert (details()["Owns boat 3"].applies_to, details()["Hums"].applies_to) == (("sail",), ())
    assert (desk.card(), maintain().model_calls) == (texts, 0)
    cli.json(*report.undo.split()[1:])
    assert (details()["Owns boat 3"].applies_to, desk.card()) == ((), texts)


def test_cues_for_a_fact_that_was_corrected_meanwhile_are_dropped(cli, curator, maintain, details):
    cli.json("card", "set", "Owns a boat")

    def slow(packet):
        cli.json("correct", cli.json("facts")[0]["ref"], "Owns a bicycle")
        return cueing(packet)

    curator.script = [slow]

    maintain()

    assert details()["Owns a bicycle"].applies_to == ()


def test_no_cues_are_added_in_a_dry_run_or_with_approval_on(cli, curator, maintain, details):
    cli.json("card", "set", "Owns a boat")
    curator.script = [cueing, cueing]
    assert maintain(MaintenanceMode.DRY_RUN).counts == {"given cues": 1}
    cli.json("config", "write_approval", "true")

    assert (maintain().model_calls, details()["Owns a boat"].applies_to) == (0, ())


def settle():
    """Wait for any learning that has been started."""
    for thread in threading.enumerate():
        if thread.name == f"deltos-{hooks.LEARNING_JOB}":
            thread.join()


@pytest.fixture
def background(cli, curator, monkeypatch):
    """Turns learning on, with the curator as the user's model."""
    monkeypatch.setattr(language_model, "users_model", lambda **_: curator)
    cli.json("config", "learning", "true")
    yield
    for timer in list(hooks._timers.values()):
        timer.cancel()
    settle()


def converse(chats, *prompts):
    chat = chats.terminal()
    settle()
    for prompt in prompts:
        chat.say(prompt)
        settle()
    return chat


def later(monkeypatch, **amount):
    now = time.now
    monkeypatch.setattr(time, "now", lambda: now() + timedelta(**amount))


def test_nothing_is_learned_unless_it_is_turned_on(cli, chats, curator, background):
    cli.json("config", "learning", "false")

    converse(chats, "I keep bees")
    converse(chats)

    assert curator.packets == []


def test_one_turn_conversations_do_not_cost_a_call_each(
    desk, chats, curator, background, monkeypatch
):
    for number in range(8):
        converse(chats, f"I own boat {number}")
    converse(chats)
    assert [len(prompts_in(packet)) for packet in curator.packets] == [1, 3, 3]

    later(monkeypatch, hours=7)
    converse(chats)

    assert len(desk.facts()) == 8


def test_a_long_conversation_is_learned_from_every_20_turns(chats, curator, background):
    converse(chats, *(f"Describe harbour {number}" for number in range(45)))

    assert [len(prompts_in(packet)) for packet in curator.packets] == [20, 20]


def test_a_silence_starts_learning(desk, chats, background, monkeypatch):
    monkeypatch.setattr(hooks, "QUIET_SECONDS", 0.01)

    converse(chats, "I keep bees")

    eventually(lambda: desk.facts() == ["Does keep bees"])


def test_an_end_starts_learning_if_the_process_lives_on(desk, chats, background, monkeypatch):
    monkeypatch.setattr(hooks, "AFTER_END_SECONDS", 0.01)

    converse(chats, "I keep bees").provider.on_session_end([])

    eventually(lambda: desk.facts() == ["Does keep bees"])


def test_a_failed_run_shows_in_status_and_is_taken_up_later(
    cli, desk, chats, curator, background, monkeypatch
):
    def down(_):
        raise ModelUnavailable("the model is down")

    curator.script = [down]
    converse(chats, "I keep bees")
    converse(chats)
    converse(chats)
    assert (len(curator.packets), cli.json("status")["incidents"][0]["during"]) == (1, "learning")

    later(monkeypatch, minutes=11)
    converse(chats)

    assert desk.facts() == ["Does keep bees"]
