"""The commands `render`, `admit` and `demo admission`, and how their results are printed."""

import os
import socket
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Annotated

from pydantic import Field

from ...interfaces.cli.output import pairs, say, table
from ...interfaces.python import Memory
from ...model.errors import InvalidInput
from ...operations.base import (
    Effect,
    Name,
    Params,
    Positional,
    ReadsFiles,
    RequestContext,
    operation,
)
from ...operations.files import read_json
from . import admission, renderer
from .access import AccessChecker, AccessQuery
from .admission import Delivery, FileSink, HttpSink, Sink
from .model import (
    Admission,
    Decision,
    NotRendered,
    Numeral,
    Rendered,
    RenderStatus,
    Unrenderable,
    invalid,
)

_DEMO_MANUAL = "Kiln 7 fires at 1240 °C for 9 hours, with a celadon glaze, in the north shed."
_DEMO_FACTS = (("temperature", 1240, "°C"), ("firing time", 9, "hours"), ("glaze", "celadon", None))
_DEMO_TIMEOUT = 0.3


class RenderParams(ReadsFiles):
    """The parameters of `render`."""

    request: Annotated[Path, Positional()] = Field(description="A JSON file, or - for stdin")
    peer: Name | None = Field(None, description="Use only sources that this person may see")


@operation("render", failed=lambda result: result.status is not RenderStatus.OK)
def render(ctx: RequestContext, params: RenderParams) -> Rendered | NotRendered:
    """Turn reviewed facts into cited text from fixed templates, while their sources stand."""
    try:
        request = _read_request(params.request)
    except Unrenderable as refusal:
        return refusal.result
    return renderer.render(request, AccessChecker(ctx, params.peer))


class AdmitDeliveryParams(RenderParams):
    """The parameters of `admit`."""

    file: Path | None = Field(None, description="Deliver by appending a line to this file")
    url: str | None = Field(
        None, description="Deliver by POST to this URL; a bearer token is DELTOS_SINK_TOKEN"
    )
    timeout: float = Field(10, gt=0, le=3600, description="Seconds to wait for the sink")


@operation("admit", Effect.WRITES, failed=lambda result: not result.delivered)
def admit(ctx: RequestContext, params: AdmitDeliveryParams) -> Admission:
    """Check a reviewed dossier, then deliver its card, or a notice, exactly once."""
    sink: Sink
    if params.file and not params.url:
        sink = FileSink(params.file)
    elif params.url and not params.file:
        token = os.environ.get("DELTOS_SINK_TOKEN")
        sink = HttpSink(params.url, token=token, timeout=params.timeout)
    else:
        raise InvalidInput("say where to deliver, with either --file or --url")
    try:
        request = _read_request(params.request)
    except Unrenderable as refusal:
        return admission.refuse(refusal.result)
    return admission.admit(request, AccessChecker(ctx, params.peer), sink, timeout=params.timeout)


def _read_request(path: Path) -> object:
    try:
        return read_json(path, parse_float=Numeral)
    except InvalidInput as error:
        raise invalid("request", str(error)) from error


def show_rendering(result: Rendered | NotRendered) -> None:
    if isinstance(result, NotRendered):
        pairs([("status", result.status), ("field", result.field), ("reason", result.reason)])
        return
    pairs([("status", result.status), ("words", result.words), ("omitted", result.omitted)])
    say(f"\n{result.body}\n")
    table(
        ("Fact", "Source", "Span", "Value is in the span"),
        ((s.fact_id, s.source, "{}-{}".format(*s.span), s.verbatim) for s in result.segments),
    )


def show_admission(result: Admission) -> None:
    handoff, receipt = result.handoff, result.receipt
    pairs(
        [
            ("decision", result.decision),
            ("field", receipt.field),
            ("reason", receipt.reason),
            ("delivery", ": ".join(filter(None, (handoff.status, handoff.reason, handoff.detail)))),
            ("envelope", receipt.envelope_id),
        ]
    )
    if result.envelope:
        say(f"\n{result.envelope.body}")
    if handoff.status == "unknown":
        say("\nThe sink may have received it. Look there before delivering again.", "yellow")


def _run_demo() -> Iterator[tuple[str, Admission]]:
    """Yield each scenario of the demo with its outcome, from a throwaway store."""
    with tempfile.TemporaryDirectory(prefix="deltos-admission-") as name:
        folder = Path(name)
        with Memory.open(folder / "memory.db", witness=folder / "witness.ledger") as memory:
            yield from _scenarios(memory, FileSink(folder / "deliveries.jsonl"))


def _scenarios(memory: Memory, sink: FileSink) -> Iterator[tuple[str, Admission]]:
    manual = memory.put(_DEMO_MANUAL, name="kiln-manual").ref
    facts = [_fact(manual, *each) for each in _DEMO_FACTS]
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
        never = HttpSink(url, timeout=_DEMO_TIMEOUT)
        yield "The HTTP sink never answers, and is not tried again", admit(request, never)

    def forget_meanwhile(body: str) -> str:
        memory.forget(manual, apply=True)
        return body

    overtaken = admit(request, sink, transform=forget_meanwhile)
    yield "The manual is forgotten after the card was made, before it is handed over", overtaken


def _fact(source: str, name: str, value: object, unit: str | None) -> dict[str, object]:
    start = _DEMO_MANUAL.index(str(value))
    return {
        "subject": "Kiln 7",
        "property": name,
        "value": value,
        "unit": unit,
        "source": source,
        "span": [start, start + len(str(value))],
    }


def _unreachable(_: AccessQuery) -> Mapping[str, object]:
    raise ConnectionError


@dataclass(frozen=True, slots=True, kw_only=True)
class DemoStep:
    """One scenario of the demo, and what became of its delivery."""

    situation: str
    decision: Decision
    #: What was handed to the sink, if anything was.
    body: str | None
    delivery: str
    reason: str | None


@dataclass(frozen=True, slots=True)
class AdmissionDemo:
    """The result of `demo admission`: its one source, and each scenario."""

    source: str
    steps: list[DemoStep]


@operation("demo admission")
def demo_admission(ctx: RequestContext, params: Params) -> AdmissionDemo:
    """Watch one checked delivery succeed, and every way in which one is stopped."""

    return AdmissionDemo(
        _DEMO_MANUAL, [_step(situation, result) for situation, result in _run_demo()]
    )


def _step(situation: str, result: Admission) -> DemoStep:
    causes = (result.handoff.reason, result.receipt.field, result.receipt.reason)
    return DemoStep(
        situation=situation,
        decision=result.decision,
        body=result.envelope.body if result.envelope else None,
        delivery=result.handoff.status,
        reason=": ".join(filter(None, causes)) or None,
    )


def show_demo(result: AdmissionDemo) -> None:
    say(f'A scratch store holds one manual: "{result.source}"')
    for number, step in enumerate(result.steps, 1):
        say(f"\n{number}. {step.situation}", "bold")
        why = f" ({step.reason})" if step.reason else ""
        say(f"   decision: {step.decision}; delivery: {step.delivery}{why}", "cyan")
        for line in (step.body or "").splitlines():
            say(f"   > {line}")
    say("\nTruth is not assessed, and the last check and the delivery are not atomic.")
