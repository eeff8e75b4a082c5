"""A checked change to one person's facts and card, applied now or deferred to the owner.

A deferred revision lapses when a fact or a card that it rests on changes.
"""

import json
from collections.abc import Container, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from enum import StrEnum
from typing import Any

from ...memory.facts import end, fact_behind
from ...model.errors import InvalidInput
from ...model.people import ASSISTANT, OPERATOR, Audience
from ...model.records import Details, Draft, Kind, Parent, Record, Status, VersionState
from ...store import curation_state
from ...store.changeset import Changeset
from ...store.gate import Gate
from .packets import FactScope

#: The source of a fact that only words others for the card. It goes when its line does.
CARD_WORDING_SOURCE = "card-wording"

_LISTS = ("promote", "supersede", "retract", "drafts", "card", "additions")


@dataclass(frozen=True, slots=True, kw_only=True)
class Revision:
    """A change to one person's facts and card, in which each card line is given by its fact."""

    scope: FactScope
    promote: Sequence[Record] = ()
    supersede: Sequence[Record] = ()
    #: For each of those that a newer fact replaces, by name, that fact's name. It ends instead.
    successors: Mapping[str, str] = field(default_factory=dict)
    retract: Sequence[Record] = ()
    #: Facts that were written for this revision, and are pending for as long as it waits.
    drafts: Sequence[Record] = ()
    #: The whole new card, if it is replaced.
    card: Sequence[Record] | None = None
    additions: Sequence[Record] = ()

    def changes_card(self, before: Sequence[Record]) -> bool:
        """Say whether the card would differ from one that shows the facts `before`."""
        shown = [fact.name for fact in before]
        if self.card is not None and [fact.name for fact in self.card] != shown:
            return True
        return any(fact.name not in shown for fact in self.additions)


def apply_revision(change: Changeset, revision: Revision) -> None:
    """Write the new statuses of the revision's facts, then its card."""
    gate = change.gate
    ending = [fact for fact in revision.supersede if fact.name in revision.successors]
    for facts, status in (
        ([*revision.promote, *revision.drafts, *ending], Status.ACTIVE),
        ([fact for fact in revision.supersede if fact not in ending], Status.SUPERSEDED),
        (revision.retract, Status.RETRACTED),
    ):
        for fact in facts:
            change.revise(gate.head(fact) or fact, status=status)
    for fact in sorted(ending, key=lambda fact: (fact.at, fact.id)):
        _end(change, gate.head(fact) or fact, gate.current(revision.successors[fact.name]))
    if revision.card is not None or revision.additions:
        _arrange_card(change, revision)


def _end(change: Changeset, fact: Record, successor: Record | None) -> None:
    """End `fact` when its successor was said. If it cannot end so, it is only superseded."""
    if successor and successor.status is Status.ACTIVE:
        with suppress(InvalidInput):
            end(change, fact, successor.details.valid_from or successor.at, successor=successor)
            return
    change.revise(fact, status=Status.SUPERSEDED)


def _arrange_card(change: Changeset, revision: Revision) -> None:
    """Add, remove and reorder card lines, leaving alone those that the viewer does not own."""
    gate = change.gate
    before = revision.scope.card(gate)
    shown = {fact_behind(gate, line).name: line for line in before}
    wanted = {fact.name: fact for fact in (*(revision.card or ()), *revision.additions)}
    if revision.card is None:
        start = 1 + max((line.details.position or 0 for line in before), default=-1)
        wanted = {name: fact for name, fact in wanted.items() if name not in shown}
    else:
        start, kept = 0, {shown[name].id for name in wanted if name in shown}
        for line in before:
            if line.id not in kept and gate.owns(line):
                _remove_line(change, line, wanted)
    for position, (name, fact) in enumerate(wanted.items(), start):
        if name not in shown:
            _add_line(change, gate.head(fact) or fact, revision.scope, position)
        elif gate.owns(line := shown[name]):
            change.revise(line, details=replace(line.details, position=position))


def _remove_line(change: Changeset, line: Record, staying: Container[str]) -> None:
    fact = fact_behind(change.gate, line)
    change.revise(line, status=Status.SUPERSEDED)
    if fact.source == CARD_WORDING_SOURCE and fact.name not in staying:
        change.revise(fact, status=Status.SUPERSEDED)


def _add_line(change: Changeset, fact: Record, scope: FactScope, position: int) -> None:
    if fact.status is not Status.ACTIVE and any(
        (child.kind, child.state, child.status) == (Kind.CARD, VersionState.CURRENT, Status.ACTIVE)
        for child in change.gate.children(fact)
    ):
        return  # Its line is there already, and shows once the fact is approved.
    change.gate.require_owner(fact)
    line = Draft(
        kind=Kind.CARD,
        text=fact.text,
        author=fact.author,
        audience=fact.audience,
        at=fact.at,
        subject=fact.subject,
        observer=scope.observer or fact.observer or ASSISTANT,
        source="card",
        details=Details(position=position),
        parents=(Parent(fact.ref),),
    )
    change.put(line, shared=True)


class DeferralReason(StrEnum):
    """Why a revision waits for the owner. The name is stored, and the value is shown."""

    APPROVAL = "approval is on"
    LARGE = "the plan is large"
    NOISY = "the plan rests on doubtful facts"
    REWRITE = "it rewrites much of the card"


@dataclass(frozen=True, slots=True)
class DeferredRevision:
    """A revision that waits for the owner, to whom it is shown as a plan."""

    id: str
    at: datetime
    reason: DeferralReason
    revision: Revision


def defer_revision(change: Changeset, revision: Revision, reason: DeferralReason) -> str:
    """Store `revision` for later, and return its id. The same one is stored only once."""
    scope = revision.scope
    if reason is DeferralReason.REWRITE:
        _drop_earlier_rewrites(change, revision)
    body: dict[str, Any] = {"pair": [scope.subject, scope.observer, scope.audience]}
    for name in _LISTS:
        if (facts := getattr(revision, name)) is not None:
            body[name] = [fact.version for fact in facts]
    if revision.successors:
        body["successors"] = revision.successors
    if revision.card is not None:
        body["replaces"] = _card_state(change.gate, scope)
    still_valid = [plan.id for plan in deferred_revisions(change.gate.seen_by(OPERATOR))]
    curation_state.keep_only_revisions(change, still_valid)
    return curation_state.save_revision(change, reason.name, json.dumps(body))


def deferred_revisions(gate: Gate) -> list[DeferredRevision]:
    """Return the revisions that still apply and that the viewer sees in full, the oldest first."""
    return [
        DeferredRevision(stored.id, stored.at, DeferralReason[stored.reason], revision)
        for stored in curation_state.revisions(gate)
        if (revision := _load_revision(gate, json.loads(stored.body)))
    ]


def decide_revision(change: Changeset, waiting: DeferredRevision, *, approved: bool) -> None:
    """Apply a deferred revision or discard its drafts, and remove it from those that wait."""
    if approved:
        apply_revision(change, waiting.revision)
    else:
        for draft in waiting.revision.drafts:
            change.revise(draft, status=Status.SUPERSEDED)
    curation_state.delete_revision(change, waiting.id)


def _drop_earlier_rewrites(change: Changeset, revision: Revision) -> None:
    """Discard earlier proposals for the same card: only the latest is worth the owner's time."""
    reused = {fact.name for fact in revision.drafts}
    for earlier in deferred_revisions(change.gate):
        if earlier.reason is DeferralReason.REWRITE and earlier.revision.scope == revision.scope:
            drafts = [fact for fact in earlier.revision.drafts if fact.name not in reused]
            outdated = replace(earlier, revision=replace(earlier.revision, drafts=drafts))
            decide_revision(change, outdated, approved=False)


def _load_revision(gate: Gate, body: dict[str, Any]) -> Revision | None:
    """Rebuild a stored revision, or return `None` if it has lapsed."""
    subject, observer, audience = body["pair"]
    scope = FactScope(subject, observer, audience and Audience(audience))
    if "replaces" in body and body["replaces"] != _card_state(gate, scope):
        return None
    lists: dict[str, list[Record]] = {}
    for name in body.keys() & _LISTS:
        found = (_unchanged(gate, version, name) for version in body[name])
        lists[name] = list(filter(None, found))
        if len(lists[name]) < len(body[name]):
            return None
    return Revision(scope=scope, successors=body.get("successors", {}), **lists)


def _unchanged(gate: Gate, version: str, role: str) -> Record | None:
    """Return the current version of a plan's fact, unless it has changed since.

    Having been approved is no change, except to a plan that drops the fact.
    """
    then = next(iter(gate.by_versions([version])), None)
    now = then and gate.head(then)
    if not (then and now and now.basis == then.basis and gate.text_for_history(now)):
        return None
    was_approved = now.status is Status.ACTIVE and role not in ("supersede", "retract")
    return now if now.status is then.status or was_approved else None


def _card_state(gate: Gate, scope: FactScope) -> list[str]:
    return sorted(line.basis for line in scope.card(gate))
