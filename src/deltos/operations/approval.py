"""What waits for the owner. No tool calls these: a model cannot approve its own writes."""

import os
from dataclasses import dataclass
from itertools import islice
from typing import Annotated

from pydantic import Field

from ..curation import approval
from ..curation.approval import Waiting
from ..curation.questions import Question, open_questions
from ..model.errors import Forbidden
from ..model.people import OWNER
from ..store.changeset import ChangeMeta
from ..store.gate import Gate
from .base import Effect, Name, Params, Positional, RequestContext, operation

#: Hermes sets this for the commands that its model runs.
_AGENT_SHELL = "HERMES_SESSION_ID"


class PendingParams(Params):
    ids: Annotated[list[Name], Positional()] = Field([], description="Only these; by default all")
    limit: int = Field(200, ge=1, le=100_000, description="How many at most")


@operation("pending", for_viewers=True)
def pending(ctx: RequestContext, params: PendingParams) -> list[Waiting]:
    """List what waits for you: held writes, plans, questions, and then candidate facts."""
    with ctx.read() as gate:
        _require_owner(ctx, gate)
        everything = not params.ids or approval.ALL in params.ids
        matters = approval.waiting(gate) if everything else approval.named(gate, params.ids)
        return [approval.describe(gate, matter) for matter in islice(matters, params.limit)]


@operation("questions")
def questions(ctx: RequestContext, params: Params) -> list[Question]:
    """List the open questions about who is who. `approve` links the two; `reject` does not."""
    with ctx.read() as gate:
        return open_questions(gate)


class DecideParams(Params):
    ids: Annotated[list[Name], Positional()] = Field(
        min_length=1, description="Ids from `pending`, or `all` for every held write and plan"
    )
    candidates: bool = Field(False, description="Let `all` take in candidate facts too")


@dataclass(frozen=True, slots=True)
class Decided:
    decision: str
    items: list[Waiting]
    #: How many things still wait, candidates included.
    left: int
    changeset: int | None


@operation("approve", Effect.WRITES, for_viewers=True)
def approve(ctx: RequestContext, params: DecideParams) -> Decided:
    """Accept held writes, plans or candidate facts, or answer a question with yes."""
    return _decide(ctx, params, "approve")


@operation("reject", Effect.WRITES, for_viewers=True)
def reject(ctx: RequestContext, params: DecideParams) -> Decided:
    """Turn down held writes, plans or candidate facts, or answer a question with no."""
    return _decide(ctx, params, "reject")


def _decide(ctx: RequestContext, params: DecideParams, action: str) -> Decided:
    if ctx.actor == "operator" and os.environ.get(_AGENT_SHELL):
        raise Forbidden(
            f"this is the agent's shell. Run `deltos {action}` in your own terminal, or type "
            f"`memory {action} ID` in a chat"
        )
    # The owner decides on whatever they can see, also where someone else owns the record.
    with ctx.store.write(ChangeMeta(ctx.intent(action).actor, action)) as change:
        gate = change.gate.seen_by(ctx.viewer)
        _require_owner(ctx, gate)
        matters = approval.named(gate, params.ids, candidates=params.candidates)
        items = [approval.describe(gate, matter) for matter in matters]
        for matter in matters:
            approval.decide(change, matter, approved=action == "approve")
        left = sum(1 for _ in approval.waiting(change.gate.seen_by(ctx.viewer)))
    return Decided({"approve": "approved", "reject": "rejected"}[action], items, left, change.id)


def _require_owner(ctx: RequestContext, gate: Gate) -> None:
    is_owner = ctx.viewer.is_operator or gate.people.same(ctx.viewer.person, OWNER)
    if ctx.by_model or not is_owner:
        raise Forbidden("only the owner can see or decide what waits for approval")
