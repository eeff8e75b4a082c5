"""Listing and changing facts, and the cards that show them."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import Field

from ..memory import facts as knowledge
from ..memory.cards import check_size, distinct, set_card
from ..memory.facts import NewFact
from ..model.errors import Forbidden, InvalidInput
from ..model.people import ASSISTANT, Audience
from ..model.records import Kind, Record, Status
from ..model.refs import DEFAULT_WORKSPACE, Ref
from ..store.changeset import Changeset
from ..store.gate import Selection
from ..text.folding import normalise
from ..text.secrets import remove_secrets
from ..text.threats import threat
from .base import (
    CUES_HELP,
    Cues,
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
    subject_for,
)
from .listings import CardRow, FactRow

_LISTED = (Status.ACTIVE, Status.CANDIDATE, Status.PENDING, Status.SUPERSEDED, Status.RETRACTED)


class FactsParams(InWorkspace):
    """The parameters of `facts`."""

    peer: Name | None = Field(None, description="Only facts about this person")
    observer: Name | None = Field(None, description="Only facts that this peer observed")
    status: Literal["active", "candidate", "pending", "superseded", "retracted", "all", ""] = Field(
        "active", description="Only facts in this state"
    )
    limit: int = Field(100, ge=1, le=100_000, description="How many at most")


@operation("facts", for_viewers=True)
def facts(ctx: RequestContext, params: FactsParams) -> list[FactRow]:
    """List facts, the latest change first."""
    with ctx.read() as gate:
        for peer in (params.peer, params.observer):
            if peer and ctx.viewer.is_operator:
                gate.people.require(peer)
        selection = Selection(
            kinds=[Kind.FACT],
            statuses=_LISTED if params.status in ("all", "") else [Status(params.status)],
            workspace=ctx.workspace(params.workspace),
            subject=params.peer,
            observer=params.observer,
            newest_first=True,
            limit=params.limit,
        )
        return [FactRow.of(gate, fact) for fact in gate.select(selection)]


class AddFactParams(InWorkspace):
    """The parameters of `fact add`."""

    content: Annotated[str, Positional()] = Field(description="One self-contained statement")
    peer: Name | None = Field(None, description="Whom it is about; by default the person speaking")
    observer: Name | None = Field(None, description="Who observed it; by default the assistant")
    kind: Name = Field("note", description="Such as note, preference, identity or relation")
    source: Name = Field("manual", description="Where it comes from")
    audience: str | None = Field(
        None, description="Who may know: everyone, person:PEER or chat:KEY"
    )
    valid_until: Timestamp | None = Field(None, description="When it stops being true")
    applies_to: Cues = Field([], description=CUES_HELP)
    importance: int | None = Field(
        None, ge=1, le=3, description="1 for a detail, 2 if useful, 3 if costly to miss"
    )


@operation("fact add", Effect.WRITES, for_viewers=True)
def add_fact(ctx: RequestContext, params: AddFactParams) -> FactRow:
    """Save a fact. An identical one is returned instead of being saved twice."""
    with ctx.write("fact add") as change:
        claim = replace(
            new_fact(ctx, change, params.peer, params.observer, params.audience),
            text=params.content,
            category=params.kind,
            source=params.source,
            workspace=ctx.workspace(params.workspace),
            valid_until=params.valid_until,
            applies_to=params.applies_to,
            importance=params.importance,
        )
        if claim.workspace != DEFAULT_WORKSPACE:
            claim = replace(claim, evidence=())
        return FactRow.of(change.gate, knowledge.save(change, claim))


class NamedRecordParams(InWorkspace):
    """The parameters that name one record."""

    ref: Annotated[str, Positional()] = Field(description="A ref, whole or short, or a record's id")


class ChangeParams(NamedRecordParams):
    """The parameters that every change to one record takes."""

    reason: str | None = Field(None, description="Why, for the history")


@operation("fact retract", Effect.WRITES, for_viewers=True)
def retract_fact(ctx: RequestContext, params: ChangeParams) -> FactRow:
    """Mark a fact as untrue, and show it as `facts` would."""
    with ctx.write("retract", reason=params.reason) as change:
        fact = change.gate.locate(params.ref, ctx.workspace(params.workspace))
        return FactRow.of(change.gate, knowledge.retract(change, fact))


class RevisionParams(ChangeParams):
    """The parameters of a revision of one record."""

    dry_run: bool = Field(False, description="Only show what would stop being served")


class CorrectParams(RevisionParams):
    """The parameters of `correct`."""

    text: Annotated[str, Positional()] = Field(description="What is true instead")
    applies_to: Cues = Field([], description=CUES_HELP)


class ShareParams(RevisionParams):
    """The parameters of `share`."""

    audience: Annotated[str, Positional()] = Field(description="everyone, person:PEER or chat:KEY")


@dataclass(frozen=True, slots=True, kw_only=True)
class Revised:
    """The outcome of correcting, retracting or sharing a record."""

    mode: str
    ref: Ref
    replaces: Ref
    text: str
    status: Status
    audience: Audience
    #: What was derived from the old version and is no longer served.
    stopped: list[Ref]
    changeset: int | None = None


@operation("correct", Effect.WRITES, for_viewers=True)
def correct(ctx: RequestContext, params: CorrectParams) -> Revised:
    """Replace what a record says. What was derived from the old version stops being served."""

    def revise(change: Changeset, record: Record) -> Record:
        if ctx.session:
            ctx.session.refuse_restatement(change, replace(record, text=params.text))
        screened = ctx.by_model or not ctx.viewer.is_operator
        return knowledge.correct(
            change,
            record,
            params.text,
            author=author_of(ctx),
            evidence=ctx.session.evidence(change) if ctx.session else (),
            said_to=ctx.viewer.audience if ctx.by_model and not ctx.viewer.is_operator else None,
            hold=must_wait(ctx) or bool(screened and threat(params.text)),
            applies_to=params.applies_to,
        )

    return _revise(ctx, params, "correct", revise)


@operation("retract", Effect.WRITES, for_viewers=True)
def retract(ctx: RequestContext, params: RevisionParams) -> Revised:
    """Mark a record as untrue. It stays in history, and can be brought back with `undo`."""
    return _revise(ctx, params, "retract", knowledge.retract)


class EndParams(RevisionParams):
    """The parameters of `end`."""

    on: Timestamp | None = Field(None, description="When it stopped being true; by default now")
    since: Timestamp | None = Field(None, description="When it became true, if that is known")
    then: str | None = Field(None, description="What has been true from then on")
    applies_to: Cues = Field([], description="The new fact's cues; by default those of the old")


@dataclass(frozen=True, slots=True, kw_only=True)
class Ended(Revised):
    """The ended version of a fact, its period, and the fact that follows it."""

    valid_from: datetime | None
    valid_until: datetime | None
    #: If this is pending, the fact ends only once it is approved.
    successor: FactRow | None


@operation("end", Effect.WRITES, for_viewers=True)
def end(ctx: RequestContext, params: EndParams) -> Ended:
    """Say that a fact stopped being true, and what followed. It still answers about the past."""
    outcome: dict[str, Any] = {}

    def revise(change: Changeset, fact: Record) -> Record:
        gate = change.gate
        on = knowledge.end_date(gate, fact, params.on, params.since)
        successor = _successor(ctx, change, fact, params, on) if params.then else None
        ended, successor = knowledge.end(change, fact, on, since=params.since, successor=successor)
        outcome.update(
            valid_from=ended.details.valid_from,
            valid_until=ended.details.valid_until,
            successor=successor and FactRow.of(gate, successor),
        )
        return ended

    revised = _revise(ctx, params, "end", revise)
    return Ended(**asdict(revised), **outcome)


def _successor(
    ctx: RequestContext, change: Changeset, fact: Record, params: EndParams, on: datetime
) -> Record:
    """Save the fact that follows `fact`. A model's words reach no further than their chat."""
    gate, text = change.gate, params.then or ""
    linked = gate.current(fact.details.successor or "", fact.workspace)
    if linked and linked.status is Status.ACTIVE and normalise(linked.text) == normalise(text):
        return linked
    claim = new_fact(ctx, change)
    is_confined = ctx.by_model and not ctx.viewer.is_operator
    reaches_further = is_confined and not gate.people.within(fact.audience, ctx.viewer.audience)
    claim = replace(
        claim,
        text=text,
        subject=fact.subject or claim.subject,
        audience=ctx.viewer.audience if reaches_further else fact.audience,
        category=fact.details.category or claim.category,
        workspace=fact.workspace,
        evidence=claim.evidence if fact.workspace == DEFAULT_WORKSPACE else (),
        valid_from=on,
        applies_to=params.applies_to,
    )
    return knowledge.save(change, claim)


@operation("share", Effect.WRITES, for_viewers=True)
def share(ctx: RequestContext, params: ShareParams) -> Revised:
    """Change who may know a fact or a document. Its evidence stays where it was."""
    if ctx.by_model:
        raise Forbidden("only a person can share a memory")

    def revise(change: Changeset, record: Record) -> Record:
        return knowledge.share(change, record, audience_for(ctx, change.gate, params.audience))

    return _revise(ctx, params, "share", revise)


def _revise(
    ctx: RequestContext,
    params: RevisionParams,
    action: str,
    revise: Callable[[Changeset, Record], Record],
) -> Revised:
    with ctx.write(action, reason=params.reason, apply=not params.dry_run) as change:
        gate = change.gate
        old = knowledge.fact_behind(gate, gate.locate(params.ref, ctx.workspace(params.workspace)))
        served = [
            r for r in change.cascade([old]) if r.name != old.name and gate.refusal(r) is None
        ]
        new = revise(change, old)
        latest = [(r, gate.head(r)) for r in served]
        stopped = [r.ref for r, head in latest if head is None or gate.refusal(head)]
    return Revised(
        mode="dry-run" if params.dry_run else "apply",
        ref=new.ref,
        replaces=old.ref,
        text=new.text,
        status=new.status,
        audience=new.audience,
        stopped=stopped,
        changeset=change.id,
    )


class CardsParams(InWorkspace):
    """The parameters of `cards`."""

    peer: Name | None = Field(None, description="Only this person's card")
    observer: Name | None = Field(None, description="Only lines that this peer observed")
    limit: int = Field(100, ge=1, le=100_000, description="How many at most")


@operation("cards", for_viewers=True)
def cards(ctx: RequestContext, params: CardsParams) -> list[CardRow]:
    """List cards, the latest change first."""
    with ctx.read() as gate:
        for peer in (params.peer, params.observer):
            if peer and ctx.viewer.is_operator:
                gate.people.require(peer)
        selection = Selection(
            kinds=[Kind.CARD],
            subject=params.peer,
            observer=params.observer,
            workspace=ctx.workspace(params.workspace),
            newest_first=True,
        )
        by_pair: dict[tuple[str, str], list[Record]] = defaultdict(list)
        for line in gate.scan(selection):
            pair = line.subject or line.author, line.observer or ASSISTANT
            by_pair[gate.people.person(pair[0]), gate.people.person(pair[1])].append(line)
        return [CardRow.of(*pair, lines, gate.now) for pair, lines in by_pair.items()][
            : params.limit
        ]


class CardParams(InWorkspace):
    """The parameters that name one person's card."""

    peer: Name | None = Field(None, description="Whose card; by default the person speaking")


@dataclass(frozen=True, slots=True)
class Card:
    """One person's card, with its lines in order."""

    peer: str
    card: list[str]
    refs: list[Ref]
    #: After a write: the lines `before` and `after`, and those `added`, `removed` or `pending`.
    diff: dict[str, list[str]] | None = None


@operation("card show", for_viewers=True)
def show_card(ctx: RequestContext, params: CardParams) -> Card:
    """Show one person's card."""
    with ctx.read() as gate:
        subject = subject_for(ctx, gate, params.peer)
        lines = distinct(gate.card(subject, ctx.workspace(params.workspace)))
        return Card(
            gate.people.person(subject), [line.text for line in lines], [line.ref for line in lines]
        )


class SetCardParams(CardParams):
    """The parameters of `card set`."""

    card: Annotated[list[str], Positional()] = Field(
        [], description="The whole card, a fact a line"
    )
    allow_empty: bool = Field(False, description="Let an empty list clear the card")


@operation("card set", Effect.WRITES, for_viewers=True)
def write_card(ctx: RequestContext, params: SetCardParams) -> Card:
    """Replace a person's card. A line that matches no fact becomes one."""
    wanted = [line.strip() for line in params.card if line.strip()]
    if not (wanted or params.allow_empty):
        raise InvalidInput("that would empty the card; say allow_empty to do so")
    check_size(wanted)
    workspace = ctx.workspace(params.workspace)
    with ctx.write("card set") as change:
        template = new_fact(ctx, change, params.peer)
        people, viewer = change.gate.people, ctx.viewer
        theirs = people.same(template.subject, viewer.person) or people.same(
            template.subject, ASSISTANT
        )
        if not (viewer.is_operator or theirs):
            raise Forbidden("you can only write the card of the person speaking")
        # A card is a digest of many turns, so this turn's message is no evidence for it.
        template = replace(template, evidence=(), source="card", workspace=workspace)
        before = [line.text for line in distinct(change.gate.card(template.subject, workspace))]
        if template.status is Status.PENDING:  # nothing leaves the card unapproved either
            wanted = before + wanted
        lines = distinct(set_card(change, wanted, template))
        after = [line.text for line in lines]
        shown = {normalise(line) for line in after}
        diff = {
            "before": before,
            "after": after,
            "added": [line for line in after if line not in before],
            "removed": [line for line in before if line not in after],
        }
        if pending := [line for line in wanted if normalise(remove_secrets(line)) not in shown]:
            diff["pending"] = pending
        return Card(people.person(template.subject), after, [line.ref for line in lines], diff)


def new_fact(
    ctx: RequestContext,
    change: Changeset,
    peer: str | None = None,
    observer: str | None = None,
    audience: str | None = None,
) -> NewFact:
    """Return a fact without its text: about `peer`, by the caller, with this turn's evidence."""
    evidence = ctx.session.evidence(change) if ctx.session else []
    subject = subject_for(ctx, change.gate, peer)
    observer = change.gate.people.require(observer or ASSISTANT)
    for handle in (subject, observer):
        change.people.ensure(handle)
    return NewFact(
        text="",
        subject=subject,
        audience=audience_for(ctx, change.gate, audience, subject),
        author=author_of(ctx),
        observer=observer,
        status=Status.PENDING if must_wait(ctx) else Status.ACTIVE,
        evidence=evidence,
        session=ctx.session.id if ctx.session else None,
        reviewed=ctx.viewer.is_operator and not ctx.by_model,
        vet=ctx.session.refuse_restatement if ctx.session else None,
    )
