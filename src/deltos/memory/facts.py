"""Saving, correcting, retracting and sharing facts, and saving lessons and summaries."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from ..model.errors import AudienceTooWide, InvalidInput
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


@dataclass(frozen=True, slots=True, kw_only=True)
class NewFact:
    """A fact that someone wants to save."""

    text: str
    subject: str
    audience: Audience
    author: str
    observer: str | None = None
    category: str = "note"
    confidence: float = 1.0
    source: str = "manual"
    status: Status = Status.ACTIVE
    evidence: Sequence[Record] = ()
    session: str | None = None
    workspace: str = DEFAULT_WORKSPACE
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
    parts = given.split(",") if isinstance(given, str) else given
    if not isinstance(parts, list | tuple):
        return ()
    cues = (one_line(storable(part)) for part in parts if isinstance(part, str))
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
    """Make a candidate or pending record active, or carry out the correction that it holds."""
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
