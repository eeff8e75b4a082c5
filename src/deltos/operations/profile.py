"""Showing a person's profile, and pinning, dismissing and sharing its lines."""

import re
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Annotated

from pydantic import Field

from ..memory import facts
from ..model.errors import Forbidden, InvalidInput
from ..model.people import EVERYONE, Audience
from ..model.records import DISMISSAL_SOURCE, Details, Draft, Kind, Parent, Record, Status
from ..model.refs import Ref
from ..store.changeset import Changeset
from ..store.gate import Gate
from ..store.index_reader import Filters, IndexReader
from ..text.folding import normalise
from .base import Effect, InWorkspace, Name, Positional, RequestContext, operation, subject_for
from .facts import new_fact

Span = tuple[int, int]


@dataclass(frozen=True, slots=True, kw_only=True)
class ProfileLine:
    """A fact, or a statement in the message that `ref` names."""

    ref: Ref
    text: str
    at: datetime
    sort: str
    pinned: bool


class ProfileParams(InWorkspace):
    """The parameters of `profile`."""

    peer: Name | None = Field(None, description="Whose profile; by default the person speaking")
    all: bool = Field(False, description="Also list what does not fit on it")


@operation("profile", for_viewers=True)
def show_profile(ctx: RequestContext, params: ProfileParams) -> list[ProfileLine]:
    """Show what every conversation is told about a person, besides their card."""
    from ..retrieval.later_words import LaterWords  # The provider loads this module at its start.
    from ..retrieval.profile import portrait, profile_lines

    workspace, retriever = ctx.workspace(params.workspace), ctx.engine.retriever()
    with ctx.as_peer(params.peer if ctx.viewer.is_operator else None).read() as gate:
        person = subject_for(ctx, gate, params.peer)
        index = IndexReader(gate, Filters(workspace=workspace))
        card = [line.text for line in gate.card(person, workspace)]
        later = LaterWords(index, retriever)
        lines = portrait(index, person) if params.all else profile_lines(index, person, card, later)
        return [
            ProfileLine(
                ref=line.record.ref,
                text=line.text,
                at=line.record.at,
                sort=line.entry.sort.value,
                pinned=line.is_pinned,
            )
            for line in lines
        ]


class LineParams(InWorkspace):
    """The parameters that name a line of a profile."""

    ref: Annotated[str, Positional()] = Field(description="The ref of a fact or a message")
    words: str | None = Field(None, description="The part of a message that is meant, as written")


@dataclass(frozen=True, slots=True)
class ProfileChange:
    """The lines that were changed, and the changeset that `undo` takes."""

    lines: list[str]
    refs: list[Ref]
    #: `pending` if a line waits for the owner's approval.
    status: Status
    changeset: int | None


@operation("profile pin", Effect.WRITES, for_viewers=True)
def pin(ctx: RequestContext, params: LineParams) -> ProfileChange:
    """Keep a line on its person's profile. Words of a message become a fact that rests on it."""
    with ctx.write("pin") as change:
        record = _line_of(ctx, change.gate, params)
        if record.kind is Kind.MESSAGE:
            spans = _spans(change.gate, record, params.words)
            lines = [_fact_from(ctx, change, record, span) for span in spans]
        else:
            lines = [record]
        pinned = [_marked(change, fact, pinned=True) for fact in lines]
    return _changed(change, pinned)


@operation("profile unpin", Effect.WRITES, for_viewers=True)
def unpin(ctx: RequestContext, params: LineParams) -> ProfileChange:
    """Leave it to Deltos again whether a line is on the profile. The fact stays."""
    with ctx.write("unpin") as change:
        record = _line_of(ctx, change.gate, params)
        marked = [
            fact
            for fact in _facts_of(change.gate, record, params.words)
            if fact.details.pinned or fact.details.dismissed
        ]
        if not marked:
            raise InvalidInput(f"{record.ref.short} is not pinned; `deltos profile` shows what is")
        unpinned = [_marked(change, fact) for fact in marked]
    return _changed(change, unpinned)


@operation("profile keep", Effect.WRITES)
def keep_as_fact(ctx: RequestContext, params: LineParams) -> ProfileChange:
    """Save words of a message as a fact that rests on it, so that it can be corrected or ended."""
    with ctx.write("fact add") as change:
        record = _line_of(ctx, change.gate, params)
        if record.kind is Kind.MESSAGE:
            record = _fact_from(ctx, change, record, _spans(change.gate, record, params.words)[0])
    return _changed(change, [record])


@operation("profile dismiss", Effect.WRITES, for_viewers=True)
def dismiss(ctx: RequestContext, params: LineParams) -> ProfileChange:
    """Keep a line and its rewordings off the profile. It is still recalled where it matters."""
    with ctx.write("dismiss") as change:
        record = _line_of(ctx, change.gate, params)
        if record.kind is not Kind.MESSAGE:
            lines = [_marked(change, record, dismissed=True)]
        else:
            spans = _spans(change.gate, record, params.words)
            for fact in _facts_of(change.gate, record, params.words):
                if fact.details.pinned:
                    _marked(change, fact, dismissed=True)
            for span in spans:
                _dismiss_span(change, record, span)
            lines = [replace(record, text=record.text[start:stop]) for start, stop in spans]
    return _changed(change, lines)


@operation("profile share", Effect.WRITES, for_viewers=True)
def share_line(ctx: RequestContext, params: LineParams) -> ProfileChange:
    """Let everyone know one line. Words of a message become a fact, and the rest stays private."""
    if ctx.by_model:
        raise Forbidden("only a person can share a memory")
    with ctx.write("share") as change:
        record = _line_of(ctx, change.gate, params)
        if record.kind is Kind.MESSAGE:
            span, *others = _spans(change.gate, record, params.words)
            if others:
                raise InvalidInput("that message says several things; add the words to share")
            record = _fact_from(ctx, change, record, span)
        shared = facts.share(change, record, EVERYONE)
    return _changed(change, [shared])


@operation("profile unshare", Effect.WRITES, for_viewers=True)
def unshare_line(ctx: RequestContext, params: LineParams) -> ProfileChange:
    """Take a line that everyone may know back to the person whom it is about."""
    with ctx.write("share") as change:
        record = _line_of(ctx, change.gate, params)
        shared = [f for f in _facts_of(change.gate, record, params.words) if f.audience == EVERYONE]
        if not shared:
            raise InvalidInput(f"{record.ref.short} is not shared with everyone")
        own = [facts.share(change, f, Audience.person(f.subject or f.author)) for f in shared]
    return _changed(change, own)


def _line_of(ctx: RequestContext, gate: Gate, params: LineParams) -> Record:
    """Find a fact or message that is served, and that the caller may decide about."""
    found = facts.fact_behind(gate, gate.locate(params.ref, ctx.workspace(params.workspace)))
    record = gate.head(found) or found
    if refusal := gate.refusal(record):
        raise InvalidInput(f"{found.ref.short} is no longer in use ({refusal})")
    if record.kind not in (Kind.FACT, Kind.MESSAGE) or record.role == "assistant":
        raise InvalidInput("a profile holds facts and a person's own words; this is neither")
    whose = record.author if record.kind is Kind.MESSAGE else record.subject
    if not (gate.viewer.is_operator or gate.people.same(whose, gate.viewer.person)):
        raise Forbidden("only the person whom it is about can change a line of their profile")
    return record


def _spans(gate: Gate, message: Record, words: str | None) -> list[Span]:
    """Return where `words` stand, or else the message's statements, or else all of it."""
    if words and words.strip():
        found = re.search(r"\s+".join(map(re.escape, words.split())), message.text, re.IGNORECASE)
        if found is None:
            raise InvalidInput(f"{message.ref.short} does not hold those words; copy them exactly")
        return [found.span()]
    index = IndexReader(gate, Filters(workspace=message.workspace))
    spans = [(entry.start, entry.stop) for entry in index.statements_in(message.id)]
    return spans or [(0, len(message.text))]


def _facts_of(gate: Gate, record: Record, words: str | None) -> list[Record]:
    if record.kind is not Kind.MESSAGE:
        return [record]
    return [
        child
        for child in gate.children(record)
        if child.kind is Kind.FACT and gate.passed(child)
        if normalise(words or "") in normalise(child.text)
    ]


def _fact_from(ctx: RequestContext, change: Changeset, message: Record, span: Span) -> Record:
    new = replace(
        new_fact(ctx, change, message.author),
        text=message.text[span[0] : span[1]],
        author=message.author,
        audience=message.audience,
        evidence=[message],
        session=message.session,
        workspace=message.workspace,
        source="pin",
    )
    return facts.save(change, new)


def _marked(
    change: Changeset, fact: Record, *, pinned: bool = False, dismissed: bool = False
) -> Record:
    return change.revise(fact, details=replace(fact.details, pinned=pinned, dismissed=dismissed))


def _dismiss_span(change: Changeset, message: Record, span: Span) -> None:
    """Write a record that names the span and repeats none of it. It goes with its message."""
    from ..retrieval.profile import dismissals

    if all(each.details.span != span for each in dismissals(change.gate, message)):
        draft = Draft(
            kind=Kind.FEEDBACK,
            text="Dismissed from the profile",
            author=message.author,
            audience=message.audience,
            at=change.now,
            workspace=message.workspace,
            source=DISMISSAL_SOURCE,
            details=Details(searchable=False, span=span),
            parents=(Parent(message.ref),),
        )
        change.put(draft)


def _changed(change: Changeset, lines: list[Record]) -> ProfileChange:
    waits = any(line.status is not Status.ACTIVE for line in lines)
    status = Status.PENDING if waits else Status.ACTIVE
    return ProfileChange(
        [each.text for each in lines], [each.ref for each in lines], status, change.id
    )
