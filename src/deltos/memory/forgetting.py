"""Planning what goes when a record, a description, a person or a session is forgotten.

A fact takes the words that it came from. Either takes the assistant's restatements, in its
own conversation and in those that were shown it, and any turn that asked to forget it.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial

from ..model.errors import InvalidInput, NotFound
from ..model.people import OPERATOR
from ..model.records import CONVERSATIONAL, Kind, Record, VersionState
from ..retrieval.outdated import FORGET_TERMS, TopicTerms, topics_of
from ..store import impressions, ungated
from ..store.changeset import Changeset
from ..store.gate import Gate
from ..store.index_reader import Filters, IndexReader, Speakers, any_of
from ..store.store import Store
from ..text.terms import terms
from .facts import fact_behind

#: A description that matches more than this is too loose to act on.
MAX_MATCHES = 200
_CLOSE = 0.7
_SOURCE = "the words it came from"
_REQUEST = "the request to forget it"


@dataclass(frozen=True, slots=True)
class ForgetPlan:
    """The records that one forgetting takes, and those that it spares."""

    #: What to withdraw, each with the reason. What is derived from them follows by itself.
    roots: dict[int, tuple[Record, str]]
    #: Other facts from the same words. They survive, without that evidence.
    spared: list[Record]
    #: Records that say the same but are not connected, or are not the viewer's to forget.
    similar: list[Record]


def plan(
    change: Changeset,
    targets: Sequence[Record],
    requests: Sequence[Record],
    *,
    as_sources: bool = True,
) -> ForgetPlan:
    """Work out what goes with the targeted records.

    Without `as_sources`, a targeted message does not take the unrelated facts made from it.
    """
    gate = change.gate
    targets = [fact_behind(gate, target) for target in targets]
    for target in targets:
        gate.require_owner(target)
    roots = {target.id: (target, "asked for") for target in targets}
    versions = [v for t in targets for v in gate.versions(t) if t.kind in CONVERSATIONAL]
    for fact in (version for version in versions if version.kind is Kind.FACT):
        for _, parent in gate.parents(fact):
            if parent.kind is Kind.MESSAGE and gate.owns(parent):
                roots.setdefault(parent.id, (parent, _SOURCE))
    statements = [
        s for text in {v.text: v for v in versions}.values() for s in topics_of(gate, text)
    ]
    workspace = targets[0].workspace
    alike = list(_saying(gate, statements, workspace))
    for message in alike:  # "I collect stamps", and a turn later "remember that"
        if gate.owns(message) and any(_led_to(message, fact) for fact in versions):
            roots.setdefault(message.id, (message, _SOURCE))
    for message in (*requests, *filter(_asks_to_forget, alike)):
        if gate.owns(message):
            roots.setdefault(message.id, (message, _REQUEST))
    _add_echoes(change, roots, statements)
    sources = [record for record, why in roots.values() if as_sources and why == "asked for"]
    doomed = {
        (r.workspace, r.name)
        for r in change.cascade(sources or [t for t in targets if t.kind is not Kind.MESSAGE])
    }
    words = [record.version for record, _ in roots.values() if record.kind is Kind.MESSAGE]
    siblings = {
        (child.workspace, child.name): child
        for child in ungated.children(gate, words)
        if child.kind is Kind.FACT and child.state is not VersionState.FORGOTTEN
    }
    spared = [
        ungated.head(gate, *name) or fact for name, fact in siblings.items() if name not in doomed
    ]
    taken = {
        record.id for record in change.cascade([record for record, _ in roots.values()], spared)
    }
    prompts = [m for t in targets if t.role == "assistant" and (m := _beside(gate, t, later=False))]
    alike = [*(prompt for prompt in prompts if gate.refusal(prompt) is None), *alike]
    similar = {record.id: record for record in alike if record.id not in taken}
    return ForgetPlan(roots, spared, list(similar.values()))


def described(gate: Gate, description: str, workspace: str) -> list[Record]:
    """Return the viewer's own records that hold every topic word of `description`, or else most."""
    names = [gate.people.name(gate.viewer.person)] if gate.viewer.person else []
    statement = TopicTerms.of(gate, description, names)
    if not statement.weights:
        raise InvalidInput(f"{description!r} names no topic; say what to forget, or give a ref")
    shares = {
        record.id: (record, statement.share_in(frozenset(terms(record.text))))
        for record in (
            *_proposed(gate, statement, workspace),
            *ungated.inactive_facts(gate, workspace),
        )
        if gate.owns(record)
    }
    best = max((share for _, share in shares.values()), default=0.0)
    if best < 0.6:
        raise NotFound(f"nothing of yours matches {description!r}; search for it, and give its ref")
    found = [record for record, share in shares.values() if share >= min(best, 0.999)]
    if len(found) > MAX_MATCHES:
        raise InvalidInput(f"over {MAX_MATCHES} memories match {description!r}; be more exact")
    return found


def _proposed(gate: Gate, statement: TopicTerms, workspace: str) -> list[Record]:
    index = IndexReader(gate, Filters(workspace=workspace))
    if not index.spaces:
        return []
    rarest = statement.rarest[:6]
    expressions = [
        " AND ".join(any_of([term]) for term in rarest),
        *(any_of([t]) for t in rarest[:3]),
    ]
    ids = {
        i
        for each in expressions
        for speakers in Speakers
        for i in index.matching(each, MAX_MATCHES + 1, speakers)
    }
    return [record for record in gate.by_ids(ids) if gate.passed(record) or gate.as_past(record)]


def _saying(gate: Gate, statements: Sequence[TopicTerms], workspace: str) -> Iterator[Record]:
    seen = set()
    for statement in statements[:8]:
        for record in _proposed(gate, statement, workspace):
            found = frozenset(terms(record.text))
            close = statement.share_in(found) >= (0.5 if _asks_to_forget(record) else _CLOSE)
            if close and record.id not in seen:
                seen.add(record.id)
                yield record


def _led_to(message: Record, fact: Record) -> bool:
    said_before = message.session == fact.session and message.id < fact.id
    return fact.kind is Kind.FACT and message.role == "user" and said_before


def _asks_to_forget(record: Record) -> bool:
    """Say whether a short message opens with a request to forget.

    "I always forget my stamps" does not.
    """
    opening = record.text[:200].lower()
    forgetful = any(
        phrase in opening for phrase in ("i forg", "n't forget", "not forget", "s forget")
    )
    asks = not FORGET_TERMS.isdisjoint(terms(opening)[:4])
    return record.role == "user" and len(record.text) < 400 and asks and not forgetful


def _add_echoes(
    change: Changeset, roots: dict[int, tuple[Record, str]], statements: Sequence[TopicTerms]
) -> None:
    """Add the assistant's restatements, and the restatements of those, until none is new."""
    gate = change.gate
    topics = {term for statement in statements for term in statement.weights}
    for record, why in list(roots.values()):
        reply = _beside(change.gate, record, later=True) if record.role == "user" else None
        if reply and (why == _REQUEST or not topics.isdisjoint(terms(reply.text))):
            roots.setdefault(reply.id, (reply, "the reply to it"))
    searched: dict[str, int] = {}
    fresh = change.cascade([record for record, _ in roots.values()]) if statements else []
    while fresh:
        starts = [
            (s.session, s.after) for s in impressions.of_items(gate, (r.version for r in fresh))
        ]
        starts += [(r.session, r.id) for r in fresh if r.session and r.kind is not Kind.SUMMARY]
        fresh = []
        for session, after in sorted(starts):
            if after >= searched.get(session, after + 1):
                continue
            searched[session] = after
            for reply in ungated.replies_after(gate, session, after):
                found = frozenset(terms(reply.text))
                if reply.id not in roots and any(s.is_echoed_in(found) for s in statements):
                    roots[reply.id] = (reply, "the assistant restates it")
                    fresh.append(reply)


def _beside(gate: Gate, message: Record, *, later: bool) -> Record | None:
    """Return the other message of the same turn: a prompt's reply, or a reply's prompt."""
    other = ungated.adjacent_message(gate, message, later=later)
    return other if other and (other.role == "assistant") == later else None


def of_person(store: Store, person: str, workspace: str | None) -> Iterator[list[Record]]:
    """Yield pages of what a person said, what is about them, and all of their direct chats."""
    with store.read(OPERATOR) as gate:
        handles = gate.people.handles(gate.people.require(person))
    return _pages(store, partial(ungated.page_of_person, handles=handles, workspace=workspace))


def of_session(store: Store, session: str) -> Iterator[list[Record]]:
    with store.read(OPERATOR) as gate:
        gate.session(session)
    return _pages(store, partial(ungated.page_of_session, session=session))


def of_kinds(store: Store, kinds: Collection[Kind], workspace: str) -> Iterator[list[Record]]:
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
