"""Facts that stop being true: they keep their period, and answer only about then."""

from datetime import timedelta

import pytest

from deltos import Memory
from deltos.model import time
from deltos.model.errors import Conflict, DependencyCycle, InvalidInput
from tests.support.files import files_holding


def texts(found):
    return [item.text for item in found.items]


def facts(memory):
    return sorted(fact["content"] for fact in memory.run("facts"))


@pytest.fixture
def moved(memory):
    """Lyon until 2018, Paris until June 2021, and Lisbon since."""
    lyon = memory.remember("Lives in Lyon")
    paris = memory.end(lyon.ref, on="2018-03-01", then="Lives in Paris").successor
    return memory.end(paris.ref, on="2021-06-01", then="Lives in Lisbon")


@pytest.mark.parametrize("ask", ["recall", "context"])
def test_a_question_gets_the_facts_of_the_time_that_it_asks_about(memory, moved, ask):
    ask = getattr(memory, ask)

    assert texts(ask("Where do I live?")) == ["Lives in Lisbon"]
    assert texts(ask("Do I still live in Paris?")) == ["Lives in Lisbon"]
    for question, expected in (
        ("Where did I live in 2020?", {"Lives in Paris": "from 2018-03-01 until 2021-06-01"}),
        ("Where did I live in 2015?", {"Lives in Lyon": "until 2018-03-01"}),
        ("Where did I live in 2023?", {}),
        (
            "Where did I live before?",
            {
                "Lives in Paris": "from 2018-03-01 until 2021-06-01",
                "Lives in Lyon": "until 2018-03-01",
            },
        ),
    ):
        past = {item.text: item.correction for item in ask(question).items if item.correction}
        assert past == {text: f"no longer true: held {when}" for text, when in expected.items()}


def test_the_fact_of_that_year_leads_and_its_line_has_the_period(memory, moved):
    assert texts(memory.recall("Where did I live in 2020?")) == ["Lives in Paris"]
    block = memory.context("Where did I live in 2020?").text
    assert '"Lives in Paris" (no longer true: held from 2018-03-01 until 2021-06-01)' in block


def test_either_end_of_a_change_finds_the_other(memory):
    memory.end(memory.remember("Is a nurse at Mercy").ref, on="2022-01-01", then="Teaches at Otago")

    assert texts(memory.recall("What did I do before Otago?"))[0] == "Is a nurse at Mercy"
    assert texts(memory.recall("Am I at Mercy?")) == ["Teaches at Otago"]


def test_what_is_true_again_is_a_new_fact(memory, moved):
    memory.end(moved.successor.ref, on="2024-01-01", then="Lives in Paris")

    assert facts(memory) == ["Lives in Paris"]
    assert "until 2021-06-01" in memory.context("Where did I live in 2020?").text


def test_the_successor_takes_the_card_line_and_undo_gives_it_back(memory):
    paris = memory.remember("Lives in Paris", applies_to=["weather"])
    memory.run("card set", card=["Lives in Paris", "Has a cat"])
    memory.end(paris.ref, then="Lives in Lisbon", dry_run=True)
    assert facts(memory) == ["Has a cat", "Lives in Paris"]

    ended = memory.end(paris.ref, then="Lives in Lisbon")
    assert memory.run("card show")["card"] == ["Lives in Lisbon", "Has a cat"]
    assert memory.read(ended.successor.ref).details.applies_to == ("weather",)
    assert "Paris" not in memory.context("What do you know about me?").text

    memory.undo(ended.changeset, apply=True)
    assert memory.run("card show")["card"] == ["Lives in Paris", "Has a cat"]
    assert facts(memory) == ["Has a cat", "Lives in Paris"]


def test_an_end_in_the_future_waits_for_its_day(memory):
    day = time.now() + timedelta(days=30)
    memory.end(memory.remember("Lives in Paris").ref, on=day, then="Lives in Lisbon")

    assert texts(memory.recall("Where do I live?")) == ["Lives in Paris"]
    assert texts(memory.recall("Where do I live?", now=day)) == ["Lives in Lisbon"]


def test_ending_again_moves_the_date_of_both(memory, moved):
    again = memory.end(moved.ref, on="2019-06-01", then="Lives in Lisbon")

    assert again.successor.id == moved.successor.id
    assert texts(memory.recall("Where did I live in 2020?")) == ["Lives in Lisbon"]
    with pytest.raises(Conflict, match="changed since"):
        memory.undo(moved.changeset, apply=True)


def test_an_impossible_end_is_refused_and_changes_nothing(memory, moved):
    day = time.now() + timedelta(days=30)
    tea, coffee = memory.remember("Drinks tea"), memory.remember("Drinks coffee")
    memory.end(tea.ref, on=day, then="Drinks coffee")
    coffee = next(fact for fact in memory.run("facts") if fact["id"] == coffee.id)
    lisbon, before = moved.successor.ref, memory.history()

    for ref, arguments, error, words in (
        (lisbon, {"on": "2020-01-01", "then": "Lives in Rome"}, InvalidInput, "its start"),
        (lisbon, {"on": "2023-01-01", "since": "2024-01-01"}, InvalidInput, "its start"),
        (lisbon, {"then": "Lives in Lisbon"}, DependencyCycle, "follow itself"),
        (coffee["ref"], {"on": day, "then": "Drinks tea"}, DependencyCycle, "follow itself"),
        (moved.ref, {"then": "Lives in Rome"}, InvalidInput, "already followed"),
        (memory.put("A note").ref, {}, InvalidInput, "only a fact"),
    ):
        with pytest.raises(error, match=words):
            memory.end(ref, **arguments)

    assert memory.history()[1:] == before


@pytest.mark.parametrize(("gone", "stays"), [("Paris", "Lisbon"), ("Lisbon", "Paris")])
def test_forgetting_either_fact_leaves_the_other(memory, chats, gone, stays):
    chat = chats.terminal()
    chat.begin("I live in Paris.")
    paris = chat.tool("memory_conclude", content="Lives in Paris")["fact"]
    chat.end()
    chat.begin("We moved to Lisbon.")
    chat.tool("memory_conclude", content="Lives in Lisbon", ends=paris["ref"])
    chat.end()

    memory.forget(f"lives in {gone}", erase=True, apply=True)

    found = memory.recall("Where did I live before?")
    assert f"Lives in {stays}" in texts(found)
    assert gone not in repr(found)
    assert not files_holding(gone.lower(), chat.home.root)


def test_an_end_survives_an_export_and_an_older_backup(memory, tmp_path):
    paris = memory.remember("Lives in Paris")
    memory.backup(tmp_path / "before.db")
    memory.end(paris.ref, on="2021-06-01", then="Lives in Lisbon")
    memory.run("export", file=tmp_path / "all.jsonl")

    with Memory.open(tmp_path / "other.db") as other:
        other.run("import deltos", file=tmp_path / "all.jsonl", apply=True)
        assert texts(other.recall("Where did I live in 2020?")) == ["Lives in Paris"]
        assert texts(other.recall("Paris")) == ["Lives in Lisbon"]
    memory.restore(tmp_path / "before.db", apply=True)
    assert facts(memory) == []


def test_nobody_else_is_told_of_a_past_fact_or_can_end_one(chats, moved):
    stranger = chats.direct("77", "Bo")

    assert stranger.search("Where did they live in 2020?") == []
    assert not stranger.tool("memory_conclude", ends=moved.successor.ref)["success"]


def test_the_words_behind_an_ended_fact_come_marked_and_after_the_current_one(memory, chats):
    chat = chats.terminal()
    chat.begin("I live in Wellington")
    old = chat.tool("memory_conclude", content="Lives in Wellington")["fact"]
    chat.end()
    chat = chats.terminal()
    chat.begin("we finally moved!! boxes everywhere but Dunedin is lovely")
    chat.tool("memory_conclude", content="Home is Dunedin", ends=old["ref"], ended_on="2025-02-03")
    chat.end()

    for found in (memory.recall("Where do I live?"), memory.context("Where do I live?")):
        assert texts(found)[0] == "Home is Dunedin"
        assert {item.correction for item in found.items if "Wellington" in item.text} == {
            'no longer true since 2025-02-03, now "Home is Dunedin"'
        }
    assert "Wellington" not in memory.context("hello").text


def test_a_conversation_is_told_of_an_end_once_but_not_of_what_it_got_as_past(memory, chats):
    paris = memory.remember("Lives in Paris")
    chat = chats.terminal()
    assert "Paris" in chat.say("Where do I live?")
    memory.end(paris.ref, on="2021-06-01", then="Lives in Lisbon")

    told = chat.say("thanks")
    assert "valid only until" in told
    assert "Lisbon" in told
    assert "Paris" in chat.say("Where did I live in 2020?")
    assert chat.say("thanks") == ""


def test_an_end_waits_with_a_successor_that_needs_approval(memory, chats):
    paris = memory.remember("Lives in Paris")
    memory.run("config", key="write_approval", value="true")
    chat = chats.terminal()
    chat.begin("I moved to Lisbon in June 2021.")
    answer = chat.tool(
        "memory_conclude", content="Lives in Lisbon", ends=paris.ref, ended_on="2021-06-01"
    )
    assert "ended" not in answer
    assert facts(memory) == ["Lives in Paris"]

    memory.run("approve", ids=[answer["fact"]["ref"]])

    assert facts(memory) == ["Lives in Lisbon"]
    assert texts(memory.recall("Where did I live in 2020?", kind=["fact"])) == ["Lives in Paris"]


def test_the_command_previews_and_ends(cli, memory):
    ref = memory.remember("Works at Acme").ref.short
    change = ("end", ref, "--on", "2022-05-01", "--then", "Works at Initech")

    assert "Works at Initech" in cli(*change, "--dry-run").out
    assert facts(memory) == ["Works at Acme"]
    assert "deltos undo" in cli(*change).out
    assert texts(memory.recall("where did I work before?"))[0] == "Works at Acme"
