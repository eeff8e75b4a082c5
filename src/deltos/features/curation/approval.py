"""Listing what waits for the owner, and carrying out the owner's yes or no."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from ...memory import facts
from ...model.errors import Conflict, NotFound, UnknownRef
from ...model.people import OWNER
from ...model.records import Record, Status
from ...model.refs import Ref
from ...store import curation_state
from ...store.changeset import Changeset
from ...store.gate import Gate
from ...text.quoting import quote
from ...text.threats import threat
from .peer_review import IdentityQuestion, open_questions, record_answer
from .revisions import (
    CARD_WORDING_SOURCE,
    DeferredRevision,
    Revision,
    decide_revision,
    deferred_revisions,
)

ALL = "all"

ReviewItem = Record | DeferredRevision | IdentityQuestion
_UNDECIDED = (Status.PENDING, Status.CANDIDATE)


class WaitingState(StrEnum):
    """The kinds of thing that can wait for the owner."""

    PENDING = "pending"
    PLAN = "plan"
    QUESTION = "question"
    CANDIDATE = "candidate"


@dataclass(frozen=True, slots=True, kw_only=True)
class WaitingItem:
    """A record, plan or question that waits for the owner, as `pending` lists it."""

    #: What `approve` and `reject` take.
    id: str
    state: WaitingState
    kind: str
    text: str
    why: str
    about: str | None
    at: datetime
    ref: Ref | None = None
    audience: str | None = None


def waiting_items(gate: Gate, *, candidates: bool = True) -> Iterator[ReviewItem]:
    """Yield the pending records, plans, questions and then candidates that the viewer sees."""
    plans = deferred_revisions(gate)
    drafts = {draft.name for plan in plans for draft in plan.revision.drafts}
    for record in curation_state.records_with_status(gate, Status.PENDING):
        # A wording for the card means nothing without its plan, which may have lapsed.
        if record.name not in drafts and (
            record.source != CARD_WORDING_SOURCE or threat(record.text)
        ):
            yield record
    yield from plans
    yield from _questions(gate)
    if candidates:
        yield from curation_state.records_with_status(gate, Status.CANDIDATE)


def items_by_id(gate: Gate, ids: Sequence[str], *, candidates: bool = False) -> list[ReviewItem]:
    """Return what `ids` name. `all` leaves out questions, since a wrong yes shares all memory."""
    others: dict[str, ReviewItem] = {each.id: each for each in deferred_revisions(gate)}
    others |= {each.id: each for each in _questions(gate)}
    found: list[ReviewItem] = []
    for given in ids:
        if given == ALL:
            found_items = waiting_items(gate, candidates=candidates)
            found += [item for item in found_items if not isinstance(item, IdentityQuestion)]
        else:
            found.append(others.get(given) or _record(gate, given))
    return list({item.id: item for item in found}.values())


def decide(change: Changeset, item: ReviewItem, *, approved: bool) -> None:
    """Carry out the owner's yes or no, and journal it.

    A rejected record is retracted, which keeps maintenance from proposing it again.
    """
    if isinstance(item, IdentityQuestion):
        change.note_decision(item.id)
        record_answer(change, item, yes=approved)
    elif isinstance(item, DeferredRevision):
        # An earlier decision in this changeset may have changed what the plan rests on.
        plan = next((each for each in deferred_revisions(change.gate) if each.id == item.id), None)
        if plan is None and approved:
            raise Conflict(f"{item.id} conflicts with another of these; approve them one by one")
        change.note_decision(item.id)
        if plan:
            decide_revision(change, plan, approved=approved)
        else:
            curation_state.delete_revision(change, item.id)
    elif (record := change.gate.head(item)) and record.status in _UNDECIDED:
        change.note_decision(item.ref.short)
        if approved:
            facts.approve(change, record)
        else:
            change.revise(record, status=Status.RETRACTED)


def describe(gate: Gate, item: ReviewItem) -> WaitingItem:
    if isinstance(item, IdentityQuestion):
        return WaitingItem(
            id=item.id,
            state=WaitingState.QUESTION,
            kind="identity",
            text=item.question,
            why="only a name or a claim speaks for it",
            about=item.peer_id,
            at=item.asked_at,
        )
    if isinstance(item, DeferredRevision):
        return WaitingItem(
            id=item.id,
            state=WaitingState.PLAN,
            kind="facts" if item.revision.card is None else "card",
            text="\n".join(steps(gate, item.revision)),
            why=item.reason,
            about=gate.people.person(item.revision.scope.subject),
            at=item.at,
            audience=item.revision.scope.audience,
        )
    return WaitingItem(
        id=item.ref.short,
        state=WaitingState(item.status),
        kind=item.kind,
        text=item.text,
        why=_why(item),
        about=item.subject and gate.people.person(item.subject),
        at=item.written,
        ref=item.ref,
        audience=item.audience,
    )


def steps(gate: Gate, revision: Revision) -> list[str]:
    """Describe what applying `revision` would do, one step a line."""
    shown = [facts.fact_behind(gate, line) for line in revision.scope.card(gate)]
    before = {fact.name for fact in shown}
    after = {fact.name: fact for fact in (*(revision.card or ()), *revision.additions)}
    groups = {
        "save": [draft for draft in revision.drafts if draft.name not in after],
        "promote": revision.promote,
        "supersede": revision.supersede,
        "retract": revision.retract,
        "put on the card": [fact for name, fact in after.items() if name not in before],
        "take off the card": [
            fact for fact in shown if revision.card is not None and fact.name not in after
        ],
    }
    found = [f"{verb} {quote(fact.text)}" for verb, group in groups.items() for fact in group]
    return found or ["reorder the card"]


def _why(record: Record) -> str:
    if reason := threat(record.text):
        return f"it {reason}"
    if replaced := record.details.metadata.get(facts.REPLACES):
        return f"it would correct {Ref(replaced).short}"
    return f"proposed by {record.source}" if record.status is Status.CANDIDATE else "approval is on"


def _questions(gate: Gate) -> list[IdentityQuestion]:
    viewer = gate.viewer
    is_owner = viewer.chat is None and gate.people.same(viewer.person, OWNER)
    return open_questions(gate) if viewer.is_operator or is_owner else []


def _record(gate: Gate, given: str) -> Record:
    try:
        named_version = gate.locate(given)
    except UnknownRef as error:
        raise NotFound(f"nothing waits under the id {given!r}; `pending` lists them") from error
    record = gate.head(named_version) or named_version
    if record.basis != named_version.basis or gate.refusal(record, _UNDECIDED, any_time=True):
        raise Conflict(f"{given} is not waiting any more")
    return record
