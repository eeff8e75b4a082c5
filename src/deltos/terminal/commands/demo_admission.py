"""`deltos demo admission`."""

from dataclasses import dataclass

from ...delivery.results import Admission, Decision
from ...operations.base import Params, RequestContext, operation
from ..output import say
from ..views import view


@dataclass(frozen=True, slots=True, kw_only=True)
class Step:
    request: str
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
    from ...demo.admission import MANUAL, walk

    return Walk(MANUAL, [_step(request, result) for request, result in walk()])


def _step(request: str, result: Admission) -> Step:
    causes = (result.handoff.reason, result.receipt.field, result.receipt.reason)
    return Step(
        request=request,
        decision=result.decision,
        body=result.envelope.body if result.envelope else None,
        delivery=result.handoff.status,
        reason=": ".join(filter(None, causes)) or None,
    )


@view.register
def _walk(result: Walk) -> None:
    say(f'A scratch store holds one manual: "{result.source}"')
    for number, step in enumerate(result.steps, 1):
        say(f"\n{number}. {step.request}", "bold")
        why = f" ({step.reason})" if step.reason else ""
        say(f"   decision: {step.decision}; delivery: {step.delivery}{why}", "cyan")
        for line in (step.body or "").splitlines():
            say(f"   > {line}")
    say("\nTruth is not assessed, and the last check and the delivery are not atomic.")
