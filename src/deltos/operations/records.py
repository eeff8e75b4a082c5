"""Versioned, typed records, for applications."""

from dataclasses import dataclass, replace
from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field, StrictBool, StrictInt, StrictStr

from ..memory import facts
from ..memory.facts import screened
from ..model.errors import ScopeMismatch, StaleEpoch, Unavailable, UnknownRef
from ..model.people import Audience
from ..model.records import Details, Draft, Kind, Parent, Refusal, Relation, Status
from ..model.refs import Ref, split_ref
from ..model.results import SearchStatus
from ..retrieval import typed_search as typed
from ..retrieval.items import correction
from ..store.changeset import Changeset
from ..store.gate import Gate
from .base import (
    Effect,
    InWorkspace,
    Name,
    Positional,
    RequestContext,
    Timestamp,
    audience_for,
    author_of,
    must_wait,
    operation,
)
from .facts import NamedRecordParams
from .recall import is_unavailable

TypedKind = Literal[
    "document", "observation", "hypothesis", "procedure", "task", "feedback", "lesson"
]
Conditions = Annotated[dict[Name, StrictBool | StrictInt | StrictStr], Field(max_length=32)]


class WriteParams(InWorkspace):
    """The parameters that say for whom a typed record is written."""

    peer: Name | None = Field(None, description="Write as this person, for them alone")
    audience: str | None = Field(
        None, description="Who may know: everyone, person:PEER or chat:KEY"
    )


class PutParams(WriteParams):
    """The parameters of `put`."""

    text: Annotated[str, Positional()] = Field(description="The content, up to 1 MiB")
    name: Name | None = Field(None, description="The record's id; a new one if left out")
    expected_version: str | None = Field(
        None,
        description="The version that this replaces, or its ref. Left out, the record must be new",
    )
    expected_epoch: int | None = Field(
        None, description="Refuse if anything was taken back since this epoch"
    )
    kind: TypedKind = Field("document", description="What sort of record")
    derives: list[str] = Field([], description="A source; this record falls with it")
    indexes: list[str] = Field([], description="A record that this indexes, and falls with")
    cites: list[str] = Field([], description="A record that this mentions, and outlives")
    navigates: list[str] = Field([], description="A record that this leads to, and outlives")
    valid_from: Timestamp | None = Field(None, description="When it starts to hold")
    valid_until: Timestamp | None = Field(None, description="When it no longer holds")
    observed_at: Timestamp | None = Field(None, description="When it was observed")
    alias: list[Name] = Field([], max_length=32, description="A whole query that should find it")
    precondition: Conditions = Field({}, description="KEY=VALUE that a search must state exactly")
    confidence: float | None = Field(None, ge=0, le=1, description="As declared; never ranked on")


@dataclass(frozen=True, slots=True)
class Written:
    """The version that `put` wrote or found, and the store's epoch afterwards."""

    ref: Ref
    #: The record held exactly this already, so nothing was written.
    idempotent: bool
    status: Status
    epoch: int


@operation("put", Effect.WRITES, for_viewers=True)
def put(ctx: RequestContext, params: PutParams) -> Written:
    """Write a version of a typed record, on condition that you know the current one."""
    ctx = ctx.as_peer(params.peer)
    with ctx.write("put") as change:
        epoch = change.gate.epoch
        if params.expected_epoch not in (None, epoch):
            raise StaleEpoch(f"the store is at epoch {epoch}, not {params.expected_epoch}")
        draft = _draft(ctx, change, params, Kind(params.kind), params.text)
        draft = replace(
            draft,
            name=params.name,
            parents=_parents(change.gate, params, draft.workspace),
            details=Details(
                confidence=params.confidence,
                valid_from=params.valid_from,
                valid_until=params.valid_until,
                observed_at=params.observed_at,
                aliases=tuple(params.alias),
                preconditions=params.precondition,
            ),
        )
        expected = params.expected_version and params.expected_version.rpartition("@")[2]
        record = change.put(_with_inherited_audience(change.gate, draft, params), expected=expected)
        idempotent = not change.wrote(record)
    if params.name:  # it may have been a correction, which begins a new epoch
        with ctx.read() as gate:
            epoch = gate.epoch
    return Written(record.ref, idempotent, record.status, epoch)


class ReadParams(NamedRecordParams):
    """The parameters of `read`."""

    peer: Name | None = Field(None, description="Read as this person")
    now: Timestamp | None = Field(None, description="The time at which it must be valid")


@dataclass(frozen=True, slots=True, kw_only=True)
class Reading:
    """One version with its content, or else the reason why it is not served."""

    allowed: bool
    ref: str
    reason: Refusal | None = None
    kind: Kind | None = None
    text: str | None = None
    author: str | None = None
    at: datetime | None = None
    audience: Audience | None = None
    details: Details | None = None
    correction: str | None = None


@operation("read", for_viewers=True, failed=lambda reading: not reading.allowed)
def read(ctx: RequestContext, params: ReadParams) -> Reading:
    """Read one exact version, or learn why it is not served."""
    with ctx.as_peer(params.peer).read(params.now) as gate:
        return reading(gate, params.ref, ctx.workspace(params.workspace), named=params.workspace)


def reading(gate: Gate, ref: str, workspace: str, named: str | None = None) -> Reading:
    """Read `ref` in `workspace`. If the caller `named` one, a ref into another is unknown."""
    given, name, version = split_ref(ref)
    if named and given not in (None, named):
        return Reading(allowed=False, ref=ref, reason=Refusal.UNKNOWN_REF)
    try:
        record = gate.locate(ref, workspace)
    except UnknownRef:
        return Reading(
            allowed=False, ref=ref, reason=gate.absence(given or workspace, name, version)
        )
    if refusal := gate.refusal(record):
        lost = refusal is Refusal.VERSION_NOT_CURRENT and version is None and record.name == name
        missing = lost and gate.head(record) is None
        return Reading(
            allowed=False, ref=record.ref, reason=Refusal.CONTENT_MISSING if missing else refusal
        )
    return Reading(
        allowed=True,
        ref=record.ref,
        kind=record.kind,
        text=record.text,
        author=gate.people.person(record.author),
        at=record.at,
        audience=record.audience,
        details=record.details,
        correction=correction(gate, record),
    )


class ValidateParams(InWorkspace):
    """The parameters of `validate`."""

    refs: Annotated[list[str], Positional()] = Field(max_length=10_000, description="Refs to check")
    peer: Name | None = Field(None, description="Check as this person")


@dataclass(frozen=True, slots=True)
class Verdict:
    """Whether one ref may be served now, and if not, why."""

    ref: str
    allowed: bool
    reason: Refusal | None


@dataclass(frozen=True, slots=True)
class Verdicts:
    """The verdict on each ref, and the epoch at which they hold."""

    epoch: int
    results: list[Verdict]


@operation("validate", for_viewers=True)
def validate(ctx: RequestContext, params: ValidateParams) -> Verdicts:
    """Say for each ref whether it may be served now, without its text."""
    workspace = ctx.workspace(params.workspace)
    with ctx.as_peer(params.peer).read() as gate:
        readings = [(ref, reading(gate, ref, workspace, params.workspace)) for ref in params.refs]
        return Verdicts(gate.epoch, [Verdict(ref, r.allowed, r.reason) for ref, r in readings])


class TypedSearchParams(InWorkspace):
    """The parameters of `typed-search`."""

    query: Annotated[str, Positional()] = Field(description="Words, or a record's id or alias")
    peer: Name | None = Field(None, description="Search as this person")
    as_of: Timestamp | None = Field(None, description="The time at which results must be valid")
    condition: Conditions = Field({}, description="KEY=VALUE that holds now")
    kind: list[Kind] = Field([], description="Only records of this kind")
    top_k: int = Field(5, ge=1, le=64, description="How many results at most")
    max_context_chars: int = Field(2000, ge=0, le=64_000, description="The budget for `context`")
    candidate_limit: int = Field(100, ge=1, le=128, description="How many matches to consider")
    with_refs: bool = Field(False, description="Append each item's exact ref, within the budget")


@operation("typed-search", for_viewers=True, failed=is_unavailable)
def typed_search(ctx: RequestContext, params: TypedSearchParams) -> typed.Found:
    """Search for whole records under a time, conditions and a budget; list what was left out."""
    limits = typed.SearchLimits(
        workspace=ctx.workspace(params.workspace),
        kinds=params.kind,
        conditions=params.condition,
        top_k=params.top_k,
        max_chars=params.max_context_chars,
        candidate_limit=params.candidate_limit,
        with_refs=params.with_refs,
    )
    try:
        retriever = ctx.retriever()
        with ctx.as_peer(params.peer).read(params.as_of) as gate:
            return typed.search(gate, params.query, retriever, limits)
    except Unavailable as error:
        return typed.Found(
            status=SearchStatus.UNAVAILABLE,
            items=[],
            context="",
            exclusions=[],
            coverage=typed.Coverage(params.candidate_limit, 0, False),
            complete=False,
            epoch=0,
            reason=str(error),
        )


class LearnParams(WriteParams):
    """The parameters of `learn`."""

    lesson: Annotated[str, Positional()] = Field(description="What to do next time, and when")
    trace: str = Field(description="What was tried")
    feedback: str = Field(description="How it went")


@dataclass(frozen=True, slots=True)
class Lesson:
    """The refs of a saved lesson and of the trace and feedback that it rests on."""

    lesson: Ref
    trace: Ref
    feedback: Ref
    status: Status


@operation("learn", Effect.WRITES, for_viewers=True)
def learn(ctx: RequestContext, params: LearnParams) -> Lesson:
    """Save a lesson with the trace and feedback that it rests on. It goes if either does."""
    ctx = ctx.as_peer(params.peer)
    with ctx.write("learn") as change:
        draft = _draft(ctx, change, params, Kind.LESSON, params.lesson)
        learned = facts.learn(change, draft, params.trace, params.feedback)
    return Lesson(
        learned.lesson.ref, learned.trace.ref, learned.feedback.ref, learned.lesson.status
    )


def _draft(
    ctx: RequestContext, change: Changeset, params: WriteParams, kind: Kind, text: str
) -> Draft:
    status = Status.PENDING if must_wait(ctx) else Status.ACTIVE
    return Draft(
        kind=kind,
        text=text,
        author=author_of(ctx),
        audience=audience_for(ctx, change.gate, params.audience),
        at=change.now,
        workspace=ctx.workspace(params.workspace),
        status=screened(text, status, reviewed=not ctx.by_model),
        session=ctx.session.id if ctx.session else None,
    )


def _parents(gate: Gate, params: PutParams, workspace: str) -> tuple[Parent, ...]:
    links = []
    for relation in Relation:
        for ref in getattr(params, relation.value):
            if split_ref(ref)[0] not in (None, workspace):
                raise ScopeMismatch(f"the parent {ref} is not in the workspace {workspace!r}")
            links.append(Parent(gate.locate(ref, workspace).ref, relation))
    return tuple(links)


def _with_inherited_audience(gate: Gate, draft: Draft, params: PutParams) -> Draft:
    """Choose the audience, if none was named.

    A new version keeps its record's. What the operator derives takes its narrowest source's.
    """
    if params.audience:
        return draft
    head = draft.name and gate.current(draft.name, draft.workspace)
    if head:
        return replace(draft, audience=head.audience)
    sources = [gate.locate(link.ref).audience for link in draft.parents if link.relation.strong]
    for audience in sources if gate.viewer.is_operator else ():
        if all(gate.people.within(audience, other) for other in sources):
            return replace(draft, audience=audience)
    return draft
