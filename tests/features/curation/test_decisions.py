"""The owner's decisions in `history`, and undoing them."""

import pytest

from deltos.store import curation_state


@pytest.fixture
def propose(cli, chats, desk):
    """Has the agent propose a card, with approval on. Returns the id of the plan."""
    cli.json("config", "write_approval", "true")

    def run(**patch):
        chat = chats.terminal()
        packet_id = chat.tool("memory_consolidate", review=True)["packet"]["packet_id"]
        chat.tool("memory_apply_patch", packet_id=packet_id, patch=patch, apply=True)
        return [item["id"] for item in cli.json("pending") if item["state"] == "plan"][-1]

    return run


@pytest.fixture
def question(cli, chats, store):
    chats.terminal().say("Hello")
    chats.direct("1001", "Tomas").say("Hello")
    with store.write_state() as writer:
        curation_state.add_question(writer, "telegram:1001", "user")
    return cli.json("questions")[0]["id"]


def latest(cli):
    return cli.json("history")[0]


def undo_latest(cli):
    cli.json("undo", latest(cli)["id"], "--apply")


def waiting(cli, state):
    return [item["id"] for item in cli.json("pending") if item["state"] == state]


def is_linked(cli):
    return any(
        a["alias"] == "telegram:1001" and a["peer_id"] == "user" for a in cli.json("aliases")
    )


@pytest.mark.parametrize(("verb", "told"), [("approve", "approved"), ("reject", "rejected")])
def test_a_decision_on_a_fact_is_listed_and_can_be_undone(cli, desk, verb, told):
    desk.fact("Keeps bees", "candidate")
    (fact,) = waiting(cli, "candidate")

    cli.json(verb, fact)
    assert f"{told} {fact}" in cli("history").out

    undo_latest(cli)
    assert desk.facts("candidate") == ["Keeps bees"]


@pytest.mark.parametrize(("verb", "told"), [("approve", "approved"), ("reject", "rejected")])
def test_undoing_the_decision_on_a_plan_makes_it_wait_again(cli, desk, propose, verb, told):
    plan = propose(card_replace=["Keeps bees"])
    cli.json(verb, plan)
    assert (latest(cli)["changes"], cli.json("pending")) == ([f"{told} {plan}"], [])

    undo_latest(cli)

    assert latest(cli)["changes"] == [f"took back the decision on {plan}"]
    assert (waiting(cli, "plan"), desk.card()) == ([plan], [])
    cli.json("approve", plan)
    assert desk.card() == ["Keeps bees"]


def test_a_rejection_that_writes_no_record_is_journalled_without_text(cli, desk, propose):
    plan = propose(retract_fact_ids=[desk.fact("Keeps bees")])

    decided = cli.json("reject", plan)

    assert (latest(cli)["id"], latest(cli)["written"]) == (decided["changeset"], 0)
    assert "bees" not in str(latest(cli))


def test_a_plan_that_has_lapsed_does_not_come_back(cli, desk, propose):
    fact = desk.fact("Keeps bees")
    decided = cli.json("reject", propose(retract_fact_ids=[fact]))
    cli.json("correct", fact, "Keeps wasps")

    cli.json("undo", decided["changeset"], "--apply")

    assert (waiting(cli, "plan"), desk.facts()) == ([], ["Keeps wasps"])


def test_a_plan_that_was_proposed_again_does_not_wait_twice(cli, desk, propose):
    fact = desk.fact("Keeps bees")
    decided = cli.json("reject", propose(retract_fact_ids=[fact]))
    again = propose(retract_fact_ids=[fact])

    cli.json("undo", decided["changeset"], "--apply")

    assert waiting(cli, "plan") == [again]


@pytest.mark.parametrize(("verb", "answer"), [("approve", "yes"), ("reject", "no")])
def test_undoing_an_answer_asks_the_question_again(cli, question, verb, answer):
    cli.json(verb, question)
    assert latest(cli)["changes"][0] == f"answered {answer} to {question} (is telegram:1001 user?)"
    assert (waiting(cli, "question"), is_linked(cli)) == ([], answer == "yes")

    undo_latest(cli)

    assert (waiting(cli, "question"), is_linked(cli)) == ([question], False)


def test_undoing_the_undo_restores_the_decisions(cli, desk, question, propose):
    plan = propose(retract_fact_ids=[desk.fact("Keeps bees")])
    cli.json("reject", plan, question)
    undo_latest(cli)

    undo_latest(cli)

    assert cli.json("pending") == []
    assert f"restored the decision on {plan}" in latest(cli)["changes"]


def test_an_old_answer_is_not_restored_over_a_newer_one(cli, question):
    cli.json("reject", question)
    undo_latest(cli)
    reopening = latest(cli)["id"]
    cli.json("approve", question)

    run = cli("undo", reopening, "--apply")

    assert (run.code, is_linked(cli)) == (1, True)
    assert "undo that first" in run.err
