"""Ranking and the gate on a small invented history, with and without the model."""

import pytest

from benchmarks import everyday, synthetic
from benchmarks.prompts import off_topic_prompts


@pytest.fixture(params=["words", "meaning"])
def remembered(request, home):
    if request.param == "meaning":
        request.getfixturevalue("semantic")
    synthetic.fill(home.store, everyday.messages())
    memory = request.getfixturevalue("memory")
    memory.index()
    return memory


def share(passes):
    passes = list(passes)
    return sum(passes) / len(passes)


def test_the_evidence_leads_and_is_injected(remembered):
    def ids(ask, prompt):
        return [item.source_id for item in ask(prompt, peer="user", now=everyday.NOW).items]

    asked = everyday.questions()

    assert share(ids(remembered.recall, prompt)[:1] == [wanted] for prompt, wanted in asked) >= 0.9
    assert share(wanted in ids(remembered.context, prompt) for prompt, wanted in asked) >= 0.9


def test_off_topic_prompts_inject_nothing(remembered):
    blocks = (
        remembered.context(prompt, peer="user") for prompt in off_topic_prompts(held_out=True)
    )

    profile = remembered.context("", peer="user").text
    assert share(block.text == profile for block in blocks) >= 0.95


def test_a_date_in_the_question_finds_what_was_said_then(remembered):
    found = remembered.recall("What did I tell you on 5 February?", peer="user", now=everyday.NOW)

    assert {item.source_id for item in found.items[:3]} == {"u3", "u4", "u5"}


def test_a_person_with_few_records_gets_their_own_best_among_many_of_another_s(home, memory):
    def about_boats(count, person):
        for i, line in enumerate(synthetic.messages(count, person=person, per_session=1)):
            yield line | {
                "text": f"Boat {line['text']}",
                "author": person,
                "role": "user",
                "id": f"{person}{i}",
            }

    synthetic.fill(home.store, about_boats(12, "few"), "few")
    synthetic.fill(home.store, about_boats(6000, "many"), "many")

    assert [item.author for item in memory.recall("boat", peer="few").items] == ["few"] * 10
