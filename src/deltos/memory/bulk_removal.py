"""Removing more than one changeset can hold: a person, a conversation, or what is pruned.

The records come in pages, the newest first. Each page of a forgetting goes through the planner.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Self

from ..model.events import Verb
from ..model.people import ASSISTANT, OPERATOR, Audience
from ..model.records import Kind, Record
from ..retrieval.dense import DenseRetriever
from ..store import impressions, journal, ungated
from ..store.changeset import Changeset
from ..store.gate import Gate
from ..store.journal import Entity
from ..store.store import Store
from .forgetting import (
    FORGOTTEN_WITH_IT,
    ForgetPlan,
    plan_restatements,
    plan_sources,
    still_forgotten,
)
from .mentions import Mention

#: A conversation that is forgotten whole is guarded against this many of its last prompts.
_GUARDED = 30


@dataclass(frozen=True, slots=True, kw_only=True)
class Whole:
    """A person, given by all their handles, or a conversation. It is forgotten page by page."""

    handles: frozenset[str] = frozenset()
    session: str | None = None
    workspace: str | None = None

    @classmethod
    def of_person(cls, gate: Gate, person: str, workspace: str | None) -> Self:
        """Find a person, also one who is forgotten and no longer listed."""
        earlier = ungated.unlisting_events(gate, Entity.PEER, person)
        handles = {handle for event in earlier for handle in event.handles}
        # An account that has since been given to someone else is no longer theirs.
        handles = {e for e in handles if not gate.people.find(e) or gate.people.same(e, person)}
        if not handles:
            gate.people.require(person)
        return cls(handles=gate.people.handles(person) | handles, workspace=workspace)

    @classmethod
    def of_session(cls, gate: Gate, session: str) -> Self:
        """Find a conversation, also one that is forgotten or pruned and no longer listed."""
        is_known = ungated.has_records(gate, session) or ungated.has_pruned(gate, session)
        if not is_known:
            gate.session(session)
        return cls(session=session)

    def holds(self, record: Record) -> bool:
        """Say whether a record is one of those that the pages bring."""
        if self.session:
            return record.session == self.session
        theirs = record.author, record.subject, record.audience.handle
        return not self.handles.isdisjoint(theirs) and not self.spares(record)

    def spares(self, record: Record) -> bool:
        """Say whether a record is about another person, whoever said it."""
        about = record.subject if record.kind is not Kind.MESSAGE else None
        return bool(self.handles) and about not in (None, ASSISTANT, *self.handles)

    def pages(self, store: Store) -> Iterator[list[Record]]:
        if self.session:
            return _pages(store, partial(ungated.page_of_session, session=self.session))
        below = partial(ungated.page_of_person, handles=self.handles, workspace=self.workspace)
        return _pages(store, below)

    def sessions(self, gate: Gate) -> list[str]:
        """Return the conversations that go whole, listed or not."""
        if self.session:
            return [self.session]
        earlier = (ungated.unlisting_events(gate, Entity.PEER, each) for each in self.handles)
        found = {session for events in earlier for event in events for session in event.sessions}
        private = set(map(Audience.person, self.handles))
        for session in gate.people.all_sessions():
            members = {member.handle for member in gate.people.members(session.id)} - {ASSISTANT}
            if session.audience in private or (members and members <= self.handles):
                found.add(session.id)
        return sorted(found)


#: One short piece of the work. It is planned when its turn comes, on what is left by then.
PlanStep = Callable[[Changeset], ForgetPlan]


def steps_for(
    store: Store, whole: Whole, retriever: DenseRetriever, *, erase: bool
) -> Iterator[PlanStep]:
    """Yield the steps that forget a person or a conversation, apart from `unlist`.

    Before each page come the restatements of what other conversations were shown of it.
    """
    with store.read(OPERATOR) as gate:
        own = set(whole.sessions(gate))
        latest = ungated.latest_prompts(gate, whole.session, _GUARDED) if whole.session else []
    # The conversation may be going on, with all of it still in its model's prompt.
    yield partial(_as_planned, ForgetPlan(stated=list(map(Mention, latest)), sessions=own))
    traced: set[str] = set()
    events: set[str] = set()
    for page in whole.pages(store):
        with store.read(OPERATOR) as gate:
            taken = ungated.taken_with(gate, filter(whole.holds, page))
            said = {r.version: r for r in taken if r.text and not whole.spares(r)}
            shown = {e.item for e in impressions.of_items(gate, said) if e.session not in own}
            earlier = _forgotten_with(gate, page, events) if erase else []
        if others := {r.id: (Mention(r), FORGOTTEN_WITH_IT) for r in earlier if not whole.holds(r)}:
            yield partial(_as_planned, ForgetPlan(others))
        for record in (said[version] for version in sorted(shown - traced)):
            yield partial(_plan_shown, whole, record, retriever)
        traced |= shown
        yield partial(_plan_page, whole, page, retriever)


def _as_planned(planned: ForgetPlan, change: Changeset) -> ForgetPlan:
    return planned


def _forgotten_with(gate: Gate, records: Iterable[Record], known: set[str]) -> list[Record]:
    """Return all that the requests which forgot these records took, beyond the `known` events.

    A person or a conversation goes in many events, which share a run. They are added to `known`.
    """
    tombstones = (gate.tombstones.of(record.workspace, record.name) for record in records)
    events = {each.event for each in tombstones if each and not each.erased} - known
    entries = [e for event in events for e in journal.that_touched(gate, Entity.EVENT, event)]
    for run in {entry.run for entry in entries if entry.run and entry.action == Verb.FORGET}:
        touched = (c for entry in journal.of_run(gate, run) for c in journal.changes(gate, entry))
        events.update(each.key for each in touched if each.entity is Entity.EVENT)
    known |= events
    return still_forgotten(gate, ungated.withdrawn_by(gate, events))


def _plan_shown(
    whole: Whole, record: Record, retriever: DenseRetriever, change: Changeset
) -> ForgetPlan:
    found = plan_restatements(change, [Mention(record)], retriever, only_shown=True)
    found.roots = {i: root for i, root in found.roots.items() if not whole.holds(root[0].record)}
    found.doubtful = [each for each in found.doubtful if not whole.holds(each.record)]
    return found


def _plan_page(
    whole: Whole, page: list[Record], retriever: DenseRetriever, change: Changeset
) -> ForgetPlan:
    gate = change.gate
    found = plan_sources(change, filter(whole.holds, page), retriever, whole.holds)
    # A message that only gave a clause to one of their facts keeps its other facts too.
    others = [record.version for record in found.records if not whole.holds(record)]
    facts = (r for r in ungated.children(gate, others) if r.kind is Kind.FACT)
    spared = [
        *(fact for fact in facts if not whole.holds(fact)),
        *filter(whole.spares, ungated.children(gate, (r.version for r in found.records))),
    ]
    heads = (ungated.head(gate, *name) for name in {(r.workspace, r.name) for r in spared})
    found.spared = sorted(filter(None, heads), key=lambda record: record.id)
    return found


def unlist(change: Changeset, whole: Whole, *, erase: bool) -> None:
    """Take a person or a conversation off every list, once their records are forgotten."""
    if whole.workspace is None:
        sessions = whole.sessions(change.gate)
        change.withdraw([], erase=erase, sessions=sessions, handles=whole.handles)


# Pruning


def of_kinds(store: Store, kinds: Collection[Kind], workspace: str) -> Iterator[list[Record]]:
    """Yield pages of a workspace's records of these kinds."""
    return _pages(store, partial(ungated.page_of_kinds, kinds=kinds, workspace=workspace))


def older_than(store: Store, cutoff: datetime) -> Iterator[list[Record]]:
    """Yield pages of the messages said before `cutoff`, except in pinned or open sessions."""
    with store.read(OPERATOR) as gate:
        old = gate.people.unpinned_sessions(cutoff)
        closed = [session.id for session in old if not gate.people.is_open(session)]
    for session in closed:
        yield from _pages(store, partial(ungated.page_said_before, session=session, cutoff=cutoff))


def _pages(store: Store, page_below: Callable[[Gate, int], list[Record]]) -> Iterator[list[Record]]:
    """Read each page in a transaction of its own, so that the caller can write in between."""
    below = 1 << 62
    while True:
        with store.read(OPERATOR) as gate:
            page = page_below(gate, below)
        if not page:
            return
        yield page
        below = page[-1].id
