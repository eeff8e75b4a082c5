"""A checked change to one person's facts and card, and carrying it out."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, replace

from ...memory.facts import fact_behind
from ...model.people import ASSISTANT
from ...model.records import Details, Draft, Kind, Parent, Record, Status, VersionState
from ...store.changeset import Changeset
from .pairs import FactScope

#: The source of a fact that only words others for the card. It goes when its line does.
WORDING = "card-wording"


@dataclass(frozen=True, slots=True, kw_only=True)
class Revision:
    """Every record here is a fact. A card is given by the facts that its lines show."""

    pair: FactScope
    promote: Sequence[Record] = ()
    supersede: Sequence[Record] = ()
    retract: Sequence[Record] = ()
    #: Facts that were written for this revision, and are pending for as long as it waits.
    drafts: Sequence[Record] = ()
    #: The whole new card, if it is replaced.
    card: Sequence[Record] | None = None
    additions: Sequence[Record] = ()

    def changes_card(self, before: Sequence[Record]) -> bool:
        """Whether the card would differ from one that shows the facts `before`."""
        shown = [fact.name for fact in before]
        if self.card is not None and [fact.name for fact in self.card] != shown:
            return True
        return any(fact.name not in shown for fact in self.additions)


def carry_out(change: Changeset, revision: Revision) -> None:
    gate = change.gate
    for facts, status in (
        ([*revision.promote, *revision.drafts], Status.ACTIVE),
        (revision.supersede, Status.SUPERSEDED),
        (revision.retract, Status.RETRACTED),
    ):
        for fact in facts:
            change.revise(gate.head(fact) or fact, status=status)
    if revision.card is not None or revision.additions:
        _arrange(change, revision)


def _arrange(change: Changeset, revision: Revision) -> None:
    """Lines that the viewer does not own stay as they are."""
    gate = change.gate
    before = revision.pair.card(gate)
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
            _add_line(change, gate.head(fact) or fact, revision.pair, position)
        elif gate.owns(line := shown[name]):
            change.revise(line, details=replace(line.details, position=position))


def _remove_line(change: Changeset, line: Record, staying: Container[str]) -> None:
    fact = fact_behind(change.gate, line)
    change.revise(line, status=Status.SUPERSEDED)
    if fact.source == WORDING and fact.name not in staying:
        change.revise(fact, status=Status.SUPERSEDED)


def _add_line(change: Changeset, fact: Record, pair: FactScope, position: int) -> None:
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
        observer=pair.observer or fact.observer or ASSISTANT,
        source="card",
        details=Details(position=position),
        parents=(Parent(fact.ref),),
    )
    change.put(line, shared=True)
