"""Consolidation by rule, for one person or for all, and the search for facts."""

from dataclasses import dataclass, replace
from typing import Annotated, Any

from pydantic import Field

from ..curation import consolidation
from ..curation.pairs import FactScope
from ..model.people import ASSISTANT
from ..model.records import Kind, Record
from ..recall import search
from ..recall.meaning import WORDS_ONLY
from ..store.changeset import Changeset
from .base import Effect, Name, Params, Positional, Previewed, RequestContext, operation
from .listings import FactRow
from .packets import FactScopeParams
from .patches import editor_for


class MaintenanceParams(Previewed):
    promote_candidates: bool = Field(False, description="Promote candidates of confidence 0.9 up")
    limit: int = Field(
        500, ge=1, le=1_000_000, description="Most active and candidate facts to read"
    )


class ConsolidateParams(MaintenanceParams, FactScopeParams):
    pass


@dataclass(frozen=True, slots=True)
class FactAction:
    id: str
    content: str
    kind: str
    source: str
    reason: str


@dataclass(frozen=True, slots=True, kw_only=True)
class PairPlan:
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
class AllPairsPlan:
    mode: str
    promote_candidates: bool
    counts: dict[str, int]
    pairs: list[PairPlan]
    writes: dict[str, Any] | list[Any]
    #: What `undo` takes.
    run: str | None


@operation("consolidate", Effect.WRITES, for_viewers=True)
def consolidate(ctx: RequestContext, params: ConsolidateParams) -> PairPlan:
    """Drop a person's repeated candidates, promote sure ones, and start a card. No model."""
    with ctx.store.write(ctx.intent("consolidate", apply=params.apply)) as change:
        plan = _consolidate_scope(ctx, change, params.pair(ctx, change.gate), params)
    return replace(plan, changeset=change.id)


@operation("maintenance", Effect.WRITES, for_viewers=True)
def maintenance(ctx: RequestContext, params: MaintenanceParams) -> AllPairsPlan:
    """Consolidate everyone. For the run that uses your model, see `maintain`."""
    with ctx.read() as gate:
        pairs = consolidation.pairs(gate, by_observer=ctx.viewer.is_operator)
    plans: list[PairPlan] = []
    run = ctx.store.write_each(
        ctx.intent("consolidate", apply=params.apply),
        pairs,
        lambda change, pair: plans.append(_consolidate_scope(ctx, change, pair, params)),
    )
    keys = ("candidate_promotions", "candidate_supersedes")
    made = [plan.writes for plan in plans if isinstance(plan.writes, dict)]
    writes = {
        "pairs_applied": len(made),
        **{key: sum(each[key] for each in made) for key in keys},
        "cards_replaced": sum(each["card_replaced"] for each in made),
    }
    counts = {key: sum(plan.counts[key] for plan in plans) for key in (*keys, "card_additions")}
    return AllPairsPlan(
        mode=params.mode,
        promote_candidates=params.promote_candidates,
        counts={"pairs": len(plans), **counts},
        pairs=plans,
        writes=writes if params.apply else [],
        run=run if any(any(each.values()) for each in made) else None,
    )


def _consolidate_scope(
    ctx: RequestContext, change: Changeset, pair: FactScope, params: MaintenanceParams
) -> PairPlan:
    done = consolidation.consolidate(
        change, editor_for(ctx), pair, promote=params.promote_candidates, limit=params.limit
    )
    revision, person = done.revision, change.gate.people.person
    additions = [fact.text for fact in revision.additions]
    counts = {
        "candidate_promotions": len(revision.promote),
        "candidate_supersedes": len(revision.supersede),
    }
    return PairPlan(
        mode=params.mode,
        subject_peer_id=person(pair.subject),
        observer_peer_id=person(pair.observer or ASSISTANT),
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
        if params.apply and not done.held
        else [],
        held=done.held,
    )


def _action(fact: Record, reason: str) -> FactAction:
    return FactAction(fact.name, fact.text, fact.details.category or "note", fact.source, reason)


class SearchParams(Params):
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
