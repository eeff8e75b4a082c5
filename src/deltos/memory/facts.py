"""Saving, correcting, ending, retracting and sharing facts, and saving lessons and summaries."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from ..model.errors import AudienceTooWide, DependencyCycle, InvalidInput
from ..model.people import Audience, SessionInfo
from ..model.records import (
    Content,
    Details,
    Draft,
    Kind,
    Parent,
    Record,
    Relation,
    Status,
    VersionState,
)
from ..model.refs import DEFAULT_WORKSPACE
from ..store.changeset import Changeset
from ..store.gate import ANY_STATUS, Gate
from ..text.folding import normalise, storable
from ..text.quoting import one_line
from ..text.secrets import remove_secrets
from ..text.threats import threat

MAX_FACT_CHARS = 4000
MAX_CUES, _LONGEST_CUE = 24, 48

_ALIVE = (Status.ACTIVE, Status.CANDIDATE, Status.PENDING)
#: In the details of a correction that waits for approval: the ref of what it would replace.
REPLACES = "replaces"
#: In the details of a successor that waits for approval: the name of the fact that it would end.
ENDS = "ends"


@dataclass(frozen=True, slots=True, kw_only=True)
class NewFact:
    """A fact that someone wants to save."""

    text: str
    subject: str
    audience: Audience
    author: str
    observer: str | None = None
    category: str = "note"
    confidence: float | None = 1.0
    source: str = "manual"
    status: Status = Status.ACTIVE
    evidence: Sequence[Record] = ()
    session: str | None = None
    workspace: str = DEFAULT_WORKSPACE
    valid_from: datetime | None = None
    valid_until: datetime | None = None
    applies_to: Sequence[str] = ()
    importance: int | None = None
    #: The operator wrote or approved these words, so they need no screening.
    reviewed: bool = False
    #: Sees the fact before it is first written, and may refuse it.
    vet: Callable[[Changeset, Content], None] | None = None


def save(change: Changeset, claim: NewFact) -> Record:
    """The new fact, or the identical one that exists. Suspicious text is saved as pending."""
    status = screened(claim.text, claim.status, reviewed=claim.reviewed)
    existing = identical(change.gate, claim.text, claim.subject, claim.audience, claim.workspace)
    if existing is None:
        draft = _draft(change, claim, status)
        if claim.vet:
            claim.vet(change, draft)
        return change.put(draft)
    if claim.applies_to and status is Status.ACTIVE and change.gate.owns(existing):
        existing = add_cues(change, existing, claim.applies_to)
    if (
        status is Status.ACTIVE
        and existing.status is not Status.ACTIVE
        and change.gate.owns(existing)
    ):
        return change.revise(existing, status=Status.ACTIVE)
    return existing


def clean_cues(given: object) -> tuple[str, ...]:
    """Return the usable cues in whatever a model gave: a list, a text with commas, or junk."""
    parts = [given] if isinstance(given, str) else given if isinstance(given, list | tuple) else []
    listed = ",".join(part for part in parts if isinstance(part, str))
    cues = (one_line(storable(cue)) for cue in re.split("[,，、]", listed))
    usable = {cue.casefold(): cue for cue in cues if 0 < len(cue) <= _LONGEST_CUE}
    return tuple(usable.values())[:MAX_CUES]


def add_cues(change: Changeset, fact: Record, cues: Sequence[str]) -> Record:
    """Extend the requests that a fact applies to. What was derived from it still holds."""
    applies_to = clean_cues([*fact.details.applies_to, *clean_cues(cues)])
    return change.revise(fact, details=replace(fact.details, applies_to=applies_to))


def screened(text: str, status: Status, *, reviewed: bool = False) -> Status:
    suspicious = status in _ALIVE and not reviewed and threat(text)
    return Status.PENDING if suspicious else status


def identical(
    gate: Gate,
    text: str,
    subject: str,
    audience: Audience | None,
    workspace: str = DEFAULT_WORKSPACE,
    statuses: Collection[Status] = _ALIVE,
) -> Record | None:
    """A fact about `subject` in the same words, which all of `audience` may know already."""
    text = remove_secrets(storable(text))
    alike = gate.facts_worded_like(text, workspace)
    found = [
        fact
        for fact in alike
        if normalise(fact.text) == normalise(text)
        and gate.people.same(fact.subject, subject)
        and (audience is None or gate.people.within(audience, fact.audience))
        and gate.refusal(fact, statuses) is None
    ]
    return min(found, key=lambda fact: fact.status is not Status.ACTIVE, default=None)


def fact_behind(gate: Gate, record: Record) -> Record:
    """For a card line, the fact that it shows. For anything else, the record itself."""
    if record.kind is Kind.CARD:
        for _, parent in gate.parents(record):
            return gate.head(parent) or parent
    return record


def correct(
    change: Changeset,
    record: Record,
    text: str,
    *,
    author: str,
    evidence: Sequence[Record] = (),
    said_to: Audience | None = None,
    hold: bool = False,
    applies_to: Sequence[str] = (),
) -> Record:
    """Replace the text of the version `record`. Card lines follow; all else derived stops.

    The old cues described the old text, so they go, and `applies_to` takes their place.
    With `said_to`, the new words reach no further than that audience; a wider one only loses
    the old words. With `hold`, they are saved as a pending fact for `approve` to carry out.
    """
    record = fact_behind(change.gate, record)
    if record.kind is Kind.MESSAGE:
        raise InvalidInput("what was said cannot be corrected; save a fact, or forget the message")
    _check_length(record.kind, text)
    change.gate.require_owner(record)
    is_unchanged = text.strip() == record.text and change.gate.passed(record)
    if is_unchanged and clean_cues(applies_to) in ((), record.details.applies_to):
        return record
    within = change.gate.people.within
    audience = said_to if said_to and not within(record.audience, said_to) else record.audience
    # Evidence that the fact's audience may not see can only be cited.
    links = tuple(
        Parent(m.ref, Relation.DERIVES if within(audience, m.audience) else Relation.CITES)
        for m in evidence
    )
    draft = Draft(
        kind=record.kind,
        text=text.strip(),
        author=author,
        audience=audience,
        at=change.now,
        workspace=record.workspace,
        subject=record.subject,
        observer=record.observer,
        session=record.session,
        source=record.source,
        source_id=record.source_id,
        details=replace(record.details, applies_to=clean_cues(applies_to)),
        name=record.name,
        parents=links if record.kind is Kind.FACT else change.gate.links(record),
    )
    if hold:
        details = replace(draft.details, metadata={REPLACES: str(record.ref)})
        return change.put(
            replace(draft, name=None, source_id=None, status=Status.PENDING, details=details)
        )
    lines = _card_lines(change.gate, record)
    corrected = change.put(draft, expected=record.version, shared=True)
    for line in lines if change.wrote(corrected) else ():
        moved = replace(
            draft,
            kind=Kind.CARD,
            name=line.name,
            details=line.details,
            source_id=None,
            source=line.source,
            observer=line.observer,
            parents=(Parent(corrected.ref),),
        )
        change.put(moved, expected=line.version, shared=True)
    return corrected


def approve(change: Changeset, record: Record) -> Record:
    """Make a candidate or pending record active, or carry out the change that it holds."""
    if record.status is Status.PENDING and isinstance(
        name := record.details.metadata.get(ENDS), str
    ):
        details = replace(record.details, metadata={})
        record = change.revise(record, status=Status.ACTIVE, details=details)
        if (old := change.gate.current(name, record.workspace)) and change.gate.passed(old):
            return end(change, old, details.valid_from, successor=record)[1] or record
        return record
    replaces = record.details.metadata.get(REPLACES)
    if record.status is not Status.PENDING or not isinstance(replaces, str):
        return change.revise(record, status=Status.ACTIVE)
    evidence = change.gate.evidence(record)
    change.revise(record, status=Status.SUPERSEDED)
    old = change.gate.locate(replaces)
    return correct(
        change,
        old,
        record.text,
        author=record.author,
        evidence=evidence,
        said_to=record.audience,
        applies_to=record.details.applies_to,
    )


def end(
    change: Changeset,
    record: Record,
    on: datetime | None = None,
    *,
    since: datetime | None = None,
    successor: Record | None = None,
) -> tuple[Record, Record | None]:
    """Say that a fact held until `on`, by default now, and return it and its successor.

    The successor starts then, and takes the fact's place on the card and the profile. If it
    waits for approval, so does the end. Ending a fact again changes its dates.
    """
    gate = change.gate
    fact = fact_behind(gate, record)
    on = end_date(gate, fact, on, since)
    was = fact.details
    linked = gate.current(was.successor, fact.workspace) if was.successor else None
    if linked and linked.status is not Status.ACTIVE:
        linked = None
    if successor:
        _check_successor(gate, fact, successor, linked)
    if successor and successor.status is not Status.ACTIVE:
        held = replace(successor.details, valid_from=on, metadata={ENDS: fact.name})
        return fact, change.revise(successor, status=Status.PENDING, details=held)
    successor = successor or linked
    if successor and gate.owns(successor):
        successor = _take_over(change, fact, successor, on)
    name = successor.name if successor else None
    period = replace(was, valid_from=since or was.valid_from, valid_until=on, successor=name)
    return change.revise(fact, details=period), successor


def end_date(gate: Gate, fact: Record, on: datetime | None, since: datetime | None) -> datetime:
    """Return when `fact` is to end, or raise if it cannot end then."""
    if fact.kind is not Kind.FACT:
        raise InvalidInput(f"only a fact can end, and {fact.ref.short} is a {fact.kind}")
    gate.require_owner(fact)
    if fact.status is not Status.ACTIVE:
        raise InvalidInput(f"{fact.ref.short} is {fact.status}; only a fact that held can end")
    on = on or min(gate.now, fact.details.valid_until or gate.now)
    _check_period(gate, fact, since or fact.details.valid_from, on)
    return on


def _check_period(gate: Gate, fact: Record, start: datetime | None, stop: datetime | None) -> None:
    if start and stop and stop <= start:
        raise InvalidInput(
            f"{fact.ref.short} would end on {gate.day_of(stop)}, no later than its start on "
            f"{gate.day_of(start)}; check the date, or retract the fact if it never held"
        )


def _check_successor(gate: Gate, fact: Record, successor: Record, linked: Record | None) -> None:
    if linked and linked.name != successor.name:
        raise InvalidInput(
            f"{fact.ref.short} is already followed by {linked.ref.short}; correct or end that one"
        )
    seen: set[str] = set()
    later: Record | None = successor
    while later and later.name not in seen:
        if later.name == fact.name:
            raise DependencyCycle(f"{fact.ref.short} would follow itself; say what is true instead")
        seen.add(later.name)
        later = gate.current(later.details.successor or "", fact.workspace)


def _take_over(change: Changeset, fact: Record, successor: Record, on: datetime) -> Record:
    """Start `successor` when `fact` ends, with its cues, its importance and its card line."""
    old, new = fact.details, successor.details
    # A fact that was known before keeps its own start, and is not put off until a later day.
    moves = new.valid_from == old.valid_until if new.valid_from else on <= change.now
    start = on if moves else new.valid_from
    _check_period(change.gate, successor, start, new.valid_until)
    details = replace(new, valid_from=start)
    if old.successor == successor.name:
        return change.revise(successor, details=details)
    details = replace(
        details,
        applies_to=new.applies_to or old.applies_to,
        importance=new.importance or old.importance,
        pinned=new.pinned or old.pinned,
    )
    successor = change.revise(successor, details=details)
    for line in [] if _card_lines(change.gate, successor) else _card_lines(change.gate, fact)[:1]:
        draft = Draft(
            kind=Kind.CARD,
            text=successor.text,
            author=successor.author,
            audience=successor.audience,
            at=successor.at,
            workspace=successor.workspace,
            subject=successor.subject,
            observer=line.observer,
            source=line.source,
            details=Details(position=line.details.position),
            parents=(Parent(successor.ref),),
        )
        change.put(draft, shared=True)
    return successor


def retract(change: Changeset, record: Record) -> Record:
    """Mark as untrue. It stays in history, and its card line is no longer served."""
    record = fact_behind(change.gate, record)
    if record.kind is Kind.MESSAGE:
        raise InvalidInput("what was said cannot be retracted; forget the message instead")
    return change.revise(record, status=Status.RETRACTED)


def share(change: Changeset, record: Record, audience: Audience) -> Record:
    """Give a record, and its card lines, another audience. Its evidence keeps its own."""
    record = fact_behind(change.gate, record)
    if record.kind is Kind.MESSAGE:
        raise InvalidInput("a message stays with its conversation; save a fact and share that")
    for line in _card_lines(change.gate, record):
        change.revise(line, audience=audience)
    return change.revise(record, audience=audience)


def _card_lines(gate: Gate, fact: Record) -> list[Record]:
    return [
        child
        for child in gate.children(fact)
        if child.kind is Kind.CARD and child.state is VersionState.CURRENT
        if child.status is Status.ACTIVE and gate.refusal(child, ANY_STATUS, any_time=True) is None
    ]


def _check_length(kind: Kind, text: str) -> None:
    if kind is Kind.FACT and len(text) > MAX_FACT_CHARS:
        raise InvalidInput(
            f"a fact may have {MAX_FACT_CHARS:,} characters and this has {len(text):,}; split it"
        )


def _draft(change: Changeset, claim: NewFact, status: Status) -> Draft:
    _check_length(Kind.FACT, claim.text)
    return Draft(
        kind=Kind.FACT,
        text=claim.text.strip(),
        author=claim.author,
        audience=claim.audience,
        at=max((message.at for message in claim.evidence), default=change.now),
        workspace=claim.workspace,
        status=status,
        subject=claim.subject,
        observer=claim.observer,
        session=claim.session,
        source=claim.source,
        details=Details(
            category=claim.category,
            confidence=claim.confidence,
            unrated=claim.confidence is None,
            valid_from=claim.valid_from,
            valid_until=claim.valid_until,
            applies_to=clean_cues(claim.applies_to),
            importance=claim.importance,
        ),
        parents=tuple(Parent(message.ref) for message in claim.evidence),
    )


@dataclass(frozen=True, slots=True)
class Learned:
    """A saved lesson, with the trace and the feedback that it rests on."""

    lesson: Record
    trace: Record
    feedback: Record


def learn(change: Changeset, lesson: Draft, trace: str, feedback: str) -> Learned:
    """Only the lesson is searchable. It goes when either of its sources is withdrawn."""
    source = replace(lesson, name=None, status=Status.ACTIVE, details=Details(searchable=False))
    tried = change.put(replace(source, kind=Kind.OBSERVATION, text=trace))
    judged = change.put(replace(source, kind=Kind.FEEDBACK, text=feedback))
    parents = (Parent(tried.ref), Parent(judged.ref))
    return Learned(change.put(replace(lesson, parents=parents)), tried, judged)


def add_summary(
    change: Changeset,
    session: SessionInfo,
    text: str,
    *,
    author: str,
    covers: tuple[Record, Record] | None = None,
    model: str | None = None,
    source: str = "reflection",
) -> Record:
    """`covers` is its first and last message. Without, it covers all that was said so far."""
    ends = {message.ref: message for message in covers or ()}
    audience = covers[0].audience if covers else session.audience
    if any(not change.gate.people.within(audience, end.audience) for end in ends.values()):
        raise AudienceTooWide("a summary cannot cover messages of two audiences")
    draft = Draft(
        kind=Kind.SUMMARY,
        text=text.strip(),
        author=author,
        audience=audience,
        at=covers[1].at if covers else change.now,
        status=screened(text, Status.ACTIVE),
        session=session.id,
        source=source,
        details=Details(metadata={"model": model} if model else {}),
        parents=tuple(Parent(ref, Relation.NAVIGATES) for ref in ends),
    )
    return change.put(draft)


def covered(gate: Gate, summary: Record) -> tuple[int, int] | None:
    """The ids of the first and last message that `summary` covers."""
    ids = [message.id for _, message in gate.parents(summary)]
    return (min(ids), max(ids)) if ids else None
