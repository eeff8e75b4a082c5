import json
import threading
from hashlib import sha256
from itertools import count

import pytest

from deltos import Delivery
from deltos.contrib.delivery.model import Decision
from deltos.contrib.delivery.renderer import languages
from deltos.operations.base import to_json


class Recorder(list):
    """A sink that keeps what it is given."""

    def __call__(self, envelope):
        self.append(envelope)
        return {"status": "received", "body_sha256": sha256(envelope.body.encode()).hexdigest()}


@pytest.fixture
def sink():
    return Recorder()


@pytest.fixture
def card(fact, manual):
    """Makes a supported request. `status` and `sources` go to its dossier."""

    def make(status="supported", sources=(manual,), **changes):
        dossier = {"reviewer": "atelier", "status": status, "necessary_source_ids": sources}
        return {"language": "fr", "facts": [fact()], "dossier": dossier, **changes}

    return make


@pytest.fixture
def assert_notice(sink, manual):
    def check(result, decision):
        assert (result.decision, result.handoff.status) == (decision, "acknowledged")
        assert not result.delivered
        assert sink == [result.envelope]
        assert result.envelope.body == languages()["fr"].notices[decision]
        everything = json.dumps(to_json(result), ensure_ascii=False)
        for provenance in (manual.short, manual.record, "atelier", "Four 7", "céladon"):
            assert provenance not in everything
        assert result.receipt.revision is None

    return check


@pytest.fixture
def assert_refused(sink):
    def check(result, decision, field=None):
        assert (result.decision, result.receipt.field) == (decision, field)
        assert (result.envelope, result.handoff.status, sink) == (None, "not_attempted", [])

    return check


def answering(**answer):
    return lambda _: {"revision": 1, **answer}


def test_a_supported_card_is_delivered_once_with_its_provenance(delivery, card, sink, manual):
    result = delivery.admit(card(sources=["manual"]), sink, transform=lambda body: body)

    assert result.delivered
    assert sink == [result.envelope]
    assert result.envelope.body == f"«Four 7» : «émail» = «céladon» [{manual.short}]"
    assert [citation.ref for citation in result.envelope.citations] == [manual]
    receipt = result.receipt
    assert (receipt.reviewer, receipt.sources) == ("atelier", (manual,))
    assert (receipt.envelope_id, receipt.body_sha256) == (sink[0].id, sink[0].body_sha256)
    assert "céladon" not in repr(receipt)


def test_the_order_of_events(memory, card, sink):
    events = []

    def authority(question):
        events.append(question.phase)
        return {"status": "allowed", "revision": 1}

    Delivery(memory, authority=authority).admit(
        card(), lambda _: events.append("sink"), transform=lambda b: events.append("transform") or b
    )
    assert events == ["before", "transform", "before_handoff", "sink"]


@pytest.mark.parametrize(
    ("changes", "decision"),
    [
        ({"status": "unknown"}, "unknown"),
        ({"status": "unknown", "sources": [], "facts": []}, "unknown"),
        ({"status": "conflict"}, "conflict"),
        ({"status": "not_reviewed"}, "review_required"),
        ({"intent": "advice"}, "unsupported_intent"),
    ],
)
def test_a_dossier_that_supports_no_card(delivery, card, sink, assert_notice, changes, decision):
    assert_notice(delivery.admit(card(**changes), sink), decision)


@pytest.mark.parametrize(
    ("changes", "decision"),
    [({"value": "tenmoku"}, "conflict"), ({"origin": "instruction"}, "unsupported_intent")],
)
def test_facts_that_cannot_be_stated(delivery, card, fact, sink, assert_notice, changes, decision):
    assert_notice(delivery.admit(card(facts=[fact(), fact(**changes)]), sink), decision)


@pytest.mark.parametrize("status", ["supported", "conflict"])
def test_a_withdrawal_outranks_the_dossier(memory, manual, card, sink, assert_notice, status):
    memory.forget(manual, apply=True)
    assert_notice(Delivery(memory).admit(card(status), sink), "withdrawn")


def test_a_necessary_source_counts_though_no_fact_cites_it(
    memory, manual, card, sink, assert_notice
):
    erratum = memory.put("An erratum").ref
    memory.retract(erratum)
    assert_notice(Delivery(memory).admit(card(sources=[manual, erratum]), sink), "withdrawn")


def test_a_card_is_dropped_if_its_source_goes_before_the_handoff(
    memory, manual, card, sink, assert_notice
):
    def meanwhile(body):
        memory.forget(manual, apply=True)
        return body

    assert_notice(Delivery(memory).admit(card(), sink, transform=meanwhile), "withdrawn")


@pytest.mark.parametrize("forgotten", [False, True])
def test_someone_who_may_not_see_a_source_learns_nothing_of_it(
    memory, manual, card, sink, assert_notice, forgotten
):
    memory.run("peer add", id="visitor")
    if forgotten:
        memory.forget(manual, apply=True)
    result = Delivery(memory, peer="visitor").admit(card(), sink)
    assert_notice(result, "access_unavailable")
    assert (result.receipt.reason, result.receipt.field) == (None, None)


@pytest.mark.parametrize(
    ("authority", "decision"),
    [
        (answering(status="revoked", disclose_withdrawal=True), "withdrawn"),
        (answering(status="revoked"), "access_unavailable"),
        (answering(status="denied", disclose_withdrawal=True), "access_unavailable"),
        (answering(status="unavailable"), "authority_unavailable"),
        (answering(status="fine"), "authority_unavailable"),
        (lambda question: {}[next(iter(question.sources))], "authority_unavailable"),
        (lambda question: {"status": "allowed", "revision": question.phase}, "authority_changed"),
    ],
)
def test_the_applications_authority(memory, card, sink, assert_notice, authority, decision):
    assert_notice(Delivery(memory, authority=authority).admit(card(), sink), decision)


def test_the_application_cannot_allow_what_the_store_refuses(
    memory, manual, card, sink, assert_notice
):
    memory.forget(manual, apply=True)
    result = Delivery(memory, authority=answering(status="allowed")).admit(card(), sink)
    assert_notice(result, "access_unavailable")


def test_a_request_that_is_no_card_names_its_field(delivery, card, fact, sink, assert_refused):
    five = [fact(property=f"p{n}") for n in range(5)]
    for request, field in (
        ({"facts": [fact()]}, "dossier"),
        (card("approved"), "dossier.status"),
        (card(sources=[]), "facts.0.source"),
        (card(facts=[]), "facts"),
        (card(facts=five), "facts"),
        (card(facts=five[:2], plan={"required_ids": ["f1"]}), "plan.required_ids"),
        (card(facts=[fact(), fact(subject="Four 8")]), "facts.1.subject"),
        (card(facts=[fact(span=[0, 999])]), "facts.0.span"),
        (card(language="de"), "language"),
        ("a card, please", "request"),
    ):
        assert_refused(delivery.admit(request, sink), "invalid_request", field)
    assert delivery.admit(card(facts=five[:4]), sink).delivered


@pytest.mark.parametrize("transform", [lambda body: body + " ", str.encode, lambda body: 1 / 0])
@pytest.mark.parametrize("situation", ["card", "notice", "refusal"])
def test_a_consumer_may_not_alter_a_byte(
    memory, manual, card, sink, assert_refused, transform, situation
):
    if situation == "refusal":
        memory.retract(manual)
    request = card("unknown" if situation == "notice" else "supported")
    assert_refused(Delivery(memory).admit(request, sink, transform=transform), "consumer_changed")


def test_word_limits_bind_cards_and_notices(memory, manual, card, sink, assert_refused):
    admit = Delivery(memory).admit
    assert_refused(admit(card(contract={"max_words": 5}), sink), "output_constraint", "contract")
    limited = admit(card(contract={"min_words": 10, "max_candidates": 1}), sink)
    assert_refused(limited, "output_constraint", "contract.max_candidates")
    memory.retract(manual)
    assert_refused(admit(card(contract={"max_words": 6}), sink), "output_constraint", "contract")


@pytest.mark.parametrize("timeout", [None, 60])
@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        (lambda envelope: 1 / 0, "sink_exception"),
        (lambda envelope: None, "sink_ack_invalid"),
        (lambda envelope: {"status": "received"}, "sink_ack_invalid"),
        (lambda e: {"status": "queued", "body_sha256": e.body_sha256}, "sink_ack_invalid"),
        (lambda envelope: {"status": "received", "body_sha256": "0" * 64}, "sink_hash_mismatch"),
    ],
)
def test_a_sink_that_does_not_acknowledge_is_not_called_again(
    delivery, card, reply, reason, timeout
):
    calls = count()

    def sink(envelope):
        next(calls)
        return reply(envelope)

    result = delivery.admit(card(), sink, timeout=timeout)
    assert (result.decision, result.delivered) == ("admitted", False)
    assert (result.handoff.status, result.handoff.reason, next(calls)) == ("unknown", reason, 1)


def test_a_sink_that_never_returns(delivery, card):
    released = threading.Event()
    handoff = delivery.admit(card(), lambda _: released.wait(), timeout=0.01).handoff
    released.set()
    assert (handoff.status, handoff.reason) == ("unknown", "sink_timeout")


def test_the_command_delivers_a_card_and_then_a_notice(cli, card, memory, manual, tmp_path):
    request, out = tmp_path / "request.json", tmp_path / "out.jsonl"
    request.write_text(json.dumps(card()))
    assert "acknowledged" in cli("admit", request, "--file", out).out
    memory.forget(manual, apply=True)
    assert cli("admit", request, "--file", out).code == 1
    request.write_text("{")
    assert "not_attempted" in cli("admit", request, "--file", out).out
    assert "either --file or --url" in cli("admit", request).err
    lines = out.read_text("utf-8").splitlines()
    assert [json.loads(line)["decision"] for line in lines] == ["admitted", "withdrawn"]


def test_the_demo_shows_every_decision_and_leaves_nothing_behind(cli, tmp_path):
    steps = cli.json("demo", "admission")["steps"]
    assert {step["decision"] for step in steps} == set(Decision)
    cards = [(s["delivery"], s["reason"]) for s in steps if s["decision"] == "admitted"]
    assert cards == [("acknowledged", None), ("unknown", "sink_timeout")]
    assert all((s["body"] is None) == (s["delivery"] == "not_attempted") for s in steps)
    assert steps[-1]["situation"] in cli("demo", "admission").out
    assert list(tmp_path.iterdir()) == []
