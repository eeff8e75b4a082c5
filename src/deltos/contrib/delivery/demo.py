"""`deltos demo admission`: a walk through the admission boundary, on a throwaway store."""

import socket
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from ...interfaces.cli.output import say
from ...interfaces.cli.views import view
from ...interfaces.python import Memory
from ...operations.base import Params, RequestContext, operation
from .api import Delivery
from .authority import Question
from .results import Admission, Decision
from .sinks import FileSink, HttpSink

MANUAL = "Kiln 7 fires at 1240 °C for 9 hours, with a celadon glaze, in the north shed."
_CARD = (("temperature", 1240, "°C"), ("firing time", 9, "hours"), ("glaze", "celadon", None))
_PATIENCE_SECONDS = 0.3


def walk() -> Iterator[tuple[str, Admission]]:
    """Each situation, with what the boundary made of it."""
    with tempfile.TemporaryDirectory(prefix="deltos-admission-") as name:
        folder = Path(name)
        with Memory.open(folder / "memory.db", witness=folder / "witness.ledger") as memory:
            yield from _situations(memory, FileSink(folder / "deliveries.jsonl"))


def _situations(memory: Memory, sink: FileSink) -> Iterator[tuple[str, Admission]]:
    manual = memory.put(MANUAL, name="kiln-manual").ref
    facts = [_fact(manual, *each) for each in _CARD]
    dossier = {"reviewer": "workshop", "status": "supported", "necessary_source_ids": [manual]}
    request = {"facts": facts, "dossier": dossier}
    admit = Delivery(memory).admit

    yield "A reviewer found that the manual supports three facts", admit(request, sink)

    for status, situation in (
        ("unknown", "The reviewer found no answer"),
        ("conflict", "The reviewer found sources that disagree"),
        ("not_reviewed", "Nobody has reviewed it"),
    ):
        yield situation, admit({**request, "dossier": {**dossier, "status": status}}, sink)
    yield "The application asks for advice", admit({**request, "intent": "advice"}, sink)

    memory.run("peer add", id="visitor")
    for_visitor = Delivery(memory, peer="visitor")
    yield "It is for a visitor, who may not see the manual", for_visitor.admit(request, sink)
    unreachable = Delivery(memory, authority=_unreachable)
    yield "The application's own authority is down", unreachable.admit(request, sink)
    revisions = count()
    restless = Delivery(
        memory, authority=lambda _: {"status": "allowed", "revision": next(revisions)}
    )
    yield "Its rules change while the card is being made", restless.admit(request, sink)

    beyond = {**request, "facts": [{**facts[0], "span": [70, 900]}]}
    yield "A span runs past the end of the manual", admit(beyond, sink)
    yield "The consumer would alter the text", admit(request, sink, transform=str.upper)
    yield "Only five words are allowed", admit({**request, "contract": {"max_words": 5}}, sink)

    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}/"
        never = HttpSink(url, timeout=_PATIENCE_SECONDS)
        yield "The HTTP sink never answers, and is not tried again", admit(request, never)

    def forget_meanwhile(body: str) -> str:
        memory.forget(manual, apply=True)
        return body

    overtaken = admit(request, sink, transform=forget_meanwhile)
    yield "The manual is forgotten after the card was made, before it is handed over", overtaken


def _fact(source: str, name: str, value: object, unit: str | None) -> dict[str, object]:
    start = MANUAL.index(str(value))
    return {
        "subject": "Kiln 7",
        "property": name,
        "value": value,
        "unit": unit,
        "source": source,
        "span": [start, start + len(str(value))],
    }


def _unreachable(_: Question) -> Mapping[str, object]:
    raise ConnectionError


@dataclass(frozen=True, slots=True, kw_only=True)
class Step:
    situation: str
    decision: Decision
    #: What was handed to the sink, if anything was.
    body: str | None
    delivery: str
    reason: str | None


@dataclass(frozen=True, slots=True)
class Walk:
    source: str
    steps: list[Step]


@operation("demo admission")
def demo_admission(ctx: RequestContext, params: Params) -> Walk:
    """Watch one checked delivery succeed, and every way in which one is stopped."""

    return Walk(MANUAL, [_step(situation, result) for situation, result in walk()])


def _step(situation: str, result: Admission) -> Step:
    causes = (result.handoff.reason, result.receipt.field, result.receipt.reason)
    return Step(
        situation=situation,
        decision=result.decision,
        body=result.envelope.body if result.envelope else None,
        delivery=result.handoff.status,
        reason=": ".join(filter(None, causes)) or None,
    )


@view.register
def _walk(result: Walk) -> None:
    say(f'A scratch store holds one manual: "{result.source}"')
    for number, step in enumerate(result.steps, 1):
        say(f"\n{number}. {step.situation}", "bold")
        why = f" ({step.reason})" if step.reason else ""
        say(f"   decision: {step.decision}; delivery: {step.delivery}{why}", "cyan")
        for line in (step.body or "").splitlines():
            say(f"   > {line}")
    say("\nTruth is not assessed, and the last check and the delivery are not atomic.")
