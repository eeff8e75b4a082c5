"""Keeping memory tidy: by rule, with a language model, and by the owner's decisions."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Annotated, Any

from pydantic import Field

from ..features.curation import approval, fact_review
from ..features.curation.approval import WaitingItem
from ..features.curation.language_model import (
    ChatMessage,
    CitedAnswer,
    LanguageModel,
    ModelExchange,
    answer_from_memory,
)
from ..features.curation.maintenance import MaintenanceReport, MaintenanceRun, build_report
from ..features.curation.packets import FactScope
from ..features.curation.patches import Editor
from ..features.curation.peer_review import IdentityQuestion, open_questions
from ..features.curation.scheduling import MaintenanceMode
from ..model.errors import Forbidden, StoreBusy, Unavailable
from ..model.people import ASSISTANT, OPERATOR, OWNER, Viewer
from ..model.records import Kind, Record
from ..model.results import Item
from ..retrieval import search
from ..retrieval.dense import WORDS_ONLY
from ..retrieval.items import present
from ..store import curation_state
from ..store.changeset import ChangeMeta, Changeset
from ..store.gate import Gate
from ..store.store import Store
from .base import Effect, Name, Params, Positional, Previewed, RequestContext, operation
from .listings import FactRow
from .recall import is_unavailable, recall
from .review import FactScopeParams, editor_for


class MaintenanceParams(Previewed):
    """The arguments of `maintenance`."""

    promote_candidates: bool = Field(False, description="Promote candidates of confidence 0.9 up")
    limit: int = Field(
        500, ge=1, le=1_000_000, description="Most active and candidate facts to read"
    )


class ConsolidateParams(MaintenanceParams, FactScopeParams):
    """The arguments of `consolidate`."""


@dataclass(frozen=True, slots=True)
class FactAction:
    """A candidate fact that consolidation promotes or drops."""

    id: str
    content: str
    kind: str
    source: str
    reason: str


@dataclass(frozen=True, slots=True, kw_only=True)
class ConsolidationPlan:
    """What consolidation did, or would do, to one person's facts and card."""

    mode: str
    subject_peer_id: str
    observer_peer_id: str
    promote_candidates: bool
    counts: dict[str, int]
    candidate_promotions: list[FactAction]
    candidate_supersedes: list[FactAction]
    card_additions: list[str]
    proposed_card: list[str]
    #: An empty list unless the plan was applied, as scripts expect.
    writes: dict[str, Any] | list[Any]
    held: str | None
    changeset: int | None = None

    @property
    def changes_something(self) -> bool:
        return bool(self.candidate_promotions or self.candidate_supersedes or self.card_additions)


@dataclass(frozen=True, slots=True, kw_only=True)
class BulkConsolidationPlan:
    """What consolidation did, or would do, for everyone."""

    mode: str
    promote_candidates: bool
    counts: dict[str, int]
    pairs: list[ConsolidationPlan]
    writes: dict[str, Any] | list[Any]
    #: What `undo` takes.
    run: str | None


@operation("consolidate", Effect.WRITES, for_viewers=True)
def consolidate(ctx: RequestContext, params: ConsolidateParams) -> ConsolidationPlan:
    """Drop a person's repeated candidates, promote sure ones, and start a card. No model."""
    with ctx.store.write(ctx.change_meta("consolidate", apply=params.apply)) as change:
        plan = _consolidate_scope(ctx, change, params.scope(ctx, change.gate), params)
    return replace(plan, changeset=change.id)


@operation("maintenance", Effect.WRITES, for_viewers=True)
def maintenance(ctx: RequestContext, params: MaintenanceParams) -> BulkConsolidationPlan:
    """Consolidate everyone. For the run that uses your model, see `maintain`."""
    with ctx.read() as gate:
        scopes = fact_review.fact_scopes(gate, by_observer=ctx.viewer.is_operator)
    plans: list[ConsolidationPlan] = []
    run = ctx.store.write_each(
        ctx.change_meta("consolidate", apply=params.apply),
        scopes,
        lambda change, scope: plans.append(_consolidate_scope(ctx, change, scope, params)),
    )
    keys = ("candidate_promotions", "candidate_supersedes")
    made = [plan.writes for plan in plans if isinstance(plan.writes, dict)]
    writes = {
        "pairs_applied": len(made),
        **{key: sum(each[key] for each in made) for key in keys},
        "cards_replaced": sum(each["card_replaced"] for each in made),
    }
    counts = {key: sum(plan.counts[key] for plan in plans) for key in (*keys, "card_additions")}
    return BulkConsolidationPlan(
        mode=params.mode,
        promote_candidates=params.promote_candidates,
        counts={"pairs": len(plans), **counts},
        pairs=plans,
        writes=writes if params.apply else [],
        run=run if any(any(each.values()) for each in made) else None,
    )


def _consolidate_scope(
    ctx: RequestContext, change: Changeset, scope: FactScope, params: MaintenanceParams
) -> ConsolidationPlan:
    done = fact_review.consolidate_by_rule(
        change, editor_for(ctx), scope, promote=params.promote_candidates, limit=params.limit
    )
    revision, person = done.revision, change.gate.people.person
    additions = [fact.text for fact in revision.additions]
    counts = {
        "candidate_promotions": len(revision.promote),
        "candidate_supersedes": len(revision.supersede),
    }
    return ConsolidationPlan(
        mode=params.mode,
        subject_peer_id=person(scope.subject),
        observer_peer_id=person(scope.observer or ASSISTANT),
        promote_candidates=params.promote_candidates,
        counts={
            "current_card_items": len(done.card),
            "active_facts": done.active,
            "candidate_facts": done.candidates,
            **counts,
            "card_additions": len(additions),
        },
        candidate_promotions=[_action(fact, "promote_candidate") for fact in revision.promote],
        candidate_supersedes=[_action(fact, "duplicate") for fact in revision.supersede],
        card_additions=additions,
        proposed_card=[*done.card, *additions],
        writes=counts | {"card_replaced": bool(additions)}
        if params.apply and not done.deferred_id
        else [],
        held=done.deferred_id,
    )


def _action(fact: Record, reason: str) -> FactAction:
    return FactAction(fact.name, fact.text, fact.details.category or "note", fact.source, reason)


class SearchParams(Params):
    """The arguments of `search`."""

    query: Annotated[str, Positional()] = Field(description="Words that a fact should hold")
    peer: Name | None = Field(None, description="Only facts about this person")
    limit: int = Field(10, ge=1, description="How many at most, up to 200")


@operation("search", for_viewers=True)
def search_facts(ctx: RequestContext, params: SearchParams) -> list[FactRow]:
    """Search active facts by their words. `recall` searches everything, and by meaning too."""
    with ctx.read() as gate:
        if params.peer and ctx.viewer.is_operator:
            gate.people.require(params.peer)
        filters = replace(ctx.filters, kinds=[Kind.FACT], person=params.peer)
        found = search.recall(
            gate, params.query, WORDS_ONLY, limit=min(params.limit, 200), filters=filters
        )
        return [FactRow.of(gate, gate.locate(item.ref)) for item in found.items]


class PendingParams(Params):
    """The arguments of `pending`."""

    ids: Annotated[list[Name], Positional()] = Field([], description="Only these; by default all")
    limit: int = Field(200, ge=1, le=100_000, description="How many at most")


@operation("pending", for_viewers=True)
def pending(ctx: RequestContext, params: PendingParams) -> list[WaitingItem]:
    """List what waits for you: held writes, plans, questions, and then candidate facts."""
    with ctx.read() as gate:
        _require_owner(ctx, gate)
        everything = not params.ids or approval.ALL in params.ids
        found_items = (
            approval.waiting_items(gate) if everything else approval.items_by_id(gate, params.ids)
        )
        return [approval.describe(gate, item) for item in islice(found_items, params.limit)]


@operation("questions")
def questions(ctx: RequestContext, params: Params) -> list[IdentityQuestion]:
    """List the open questions about who is who. `approve` links the two; `reject` does not."""
    with ctx.read() as gate:
        return open_questions(gate)


class DecideParams(Params):
    """The arguments of `approve` and `reject`."""

    ids: Annotated[list[Name], Positional()] = Field(
        min_length=1, description="Ids from `pending`, or `all` for every held write and plan"
    )
    candidates: bool = Field(False, description="Let `all` take in candidate facts too")


@dataclass(frozen=True, slots=True)
class Decided:
    """What the owner approved or rejected."""

    decision: str
    items: list[WaitingItem]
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
    if ctx.actor == "operator" and ctx.engine.host.is_agent_shell():
        raise Forbidden(
            f"this is the agent's shell. Run `deltos {action}` in your own terminal, or type "
            f"`memory {action} ID` in a chat"
        )
    # The owner decides on whatever they can see, also where someone else owns the record.
    with ctx.store.write(ChangeMeta(ctx.change_meta(action).actor, action)) as change:
        gate = change.gate.seen_by(ctx.viewer)
        _require_owner(ctx, gate)
        found_items = approval.items_by_id(gate, params.ids, candidates=params.candidates)
        items = [approval.describe(gate, item) for item in found_items]
        for item in found_items:
            approval.decide(change, item, approved=action == "approve")
        left = sum(1 for _ in approval.waiting_items(change.gate.seen_by(ctx.viewer)))
    return Decided({"approve": "approved", "reject": "rejected"}[action], items, left, change.id)


def _require_owner(ctx: RequestContext, gate: Gate) -> None:
    is_owner = ctx.viewer.is_operator or gate.people.same(ctx.viewer.person, OWNER)
    if ctx.by_model or not is_owner:
        raise Forbidden("only the owner can see or decide what waits for approval")


_RECALL_LIMIT = 15


def run_maintenance(
    ctx: RequestContext,
    model: LanguageModel,
    mode: MaintenanceMode,
    *,
    max_calls: int | None = None,
    min_messages: int = 20,
    max_minutes: float = math.inf,
    only_learning: bool = False,
    reader: Callable[[Gate], Viewer] = lambda gate: OPERATOR,
) -> MaintenanceReport:
    """Run maintenance as the operator, and report it as far as `reader` may see."""
    settings = ctx.settings
    must_wait = settings.write_approval or ctx.engine.host.requires_approval()
    exchange = ModelExchange(_metered(ctx.store, model), max_calls or settings.maintain_max_calls)
    log = MaintenanceRun(
        ctx.store,
        Editor(settings, by_model=True, must_wait=must_wait, unattended=True),
        exchange,
        mode,
        min_messages=min_messages,
        max_minutes=max_minutes,
        only_learning=only_learning,
        on_call=lambda calls: ctx.progress("Model calls", calls, exchange.max_calls),
    ).run()
    with ctx.store.read(OPERATOR) as gate:
        return build_report(log, gate.seen_by(reader(gate)), gate)


def _metered(store: Store, model: LanguageModel) -> LanguageModel:
    """Return `model` with its use counted for `status`. A busy store loses only the count."""

    def complete(messages: Sequence[ChatMessage]) -> str:
        # Counted first, since a call is paid for even if the process ends during it.
        with suppress(StoreBusy), store.write_state() as writer:
            curation_state.count_call(writer, sum(len(each["content"]) for each in messages))
        reply = model(messages)
        with suppress(StoreBusy), store.write_state() as writer:
            curation_state.count_reply(writer, len(reply))
        return reply

    return complete


def answer_question(
    ctx: RequestContext, model: LanguageModel, question: str, *, peer: str | None, about: str | None
) -> CitedAnswer:
    """Have `model` answer from what `peer` may see, by default the owner.

    With `about` alone the operator asks, and all that is known of that person is searched.
    """
    asker = ctx.as_peer(peer or (None if about else OWNER))
    with asker.read() as gate:
        subject = gate.people.require(about or peer or OWNER)
        card = [present(gate, line) for line in gate.card(subject)]
        named = f"{gate.people.person(subject)} ({gate.people.name(subject)})"
        today = str(gate.today)

    def search(query: str) -> list[Item]:
        only = about if asker.viewer.is_operator else None
        found = recall(asker, query=query, about=only, limit=_RECALL_LIMIT)
        if is_unavailable(found):
            raise Unavailable(found.reason)
        return [replace(item, at=item.at.astimezone(ctx.engine.zone)) for item in found.items]

    return answer_from_memory(model, question, about=named, today=today, card=card, recall=search)
