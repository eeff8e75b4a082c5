import json

import pytest

from deltos.features.curation.language_model import BadReply
from deltos.operations.base import RequestContext
from deltos.operations.maintenance import answer_question
from deltos.runtime.engine import Engine


@pytest.fixture
def ask(home, chats, curator):
    chats.terminal().say("My bicycle is a green tandem")
    chats.direct("1001", "Ines").say("My bicycle is a red folder")
    engine = Engine(home.store)
    yield lambda question, peer=None, about=None: answer_question(
        RequestContext(engine), curator, question, peer=peer, about=about
    )
    engine.close()


def citing(body):
    return {"answer": "That one.", "refs": [body["memories"][0]["ref"]]}


@pytest.mark.parametrize(
    ("who", "text"),
    [
        ({}, "green tandem"),
        ({"peer": "telegram:1001"}, "red folder"),
        ({"about": "telegram-1001"}, "red folder"),
    ],
)
def test_the_answer_cites_what_that_person_said(ask, curator, who, text):
    curator.script = [citing]

    answer = ask("Which bicycle?", **who)

    assert [item.text for item in answer.citations] == [f"My bicycle is a {text}"]
    assert json.dumps(curator.packets).count("My bicycle") == 1


def test_the_model_may_search_again_but_only_for_three_rounds(ask, curator):
    curator.script = [{"search": ["boat"]}, {"search": ["bicycle"]}, {"search": ["more"]}, citing]

    answer = ask("How do I travel?")

    assert (answer.rounds, answer.model_calls, len(answer.citations)) == (3, 4, 1)
    assert "no searches left" in curator.last_messages[-1]["content"]


@pytest.mark.parametrize(
    "reply", ["A tandem.", {"answer": "A tandem."}, {"answer": "A tandem.", "refs": ["00000000"]}]
)
def test_an_answer_without_a_ref_that_was_shown_is_not_given(ask, curator, reply):
    curator.script = [reply, reply]

    with pytest.raises(BadReply):
        ask("Which bicycle?")


def test_not_knowing_is_an_answer(ask, curator):
    curator.script = [{"answer": None}]

    assert ask("Which zeppelin?").answer is None
