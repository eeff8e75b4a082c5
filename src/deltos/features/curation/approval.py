"""Everything that waits for the owner, and the owner's yes or no."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from ...memory import facts
from ...model.errors import Conflict, NotFound, UnknownRef
from ...model.people import OWNER
from ...model.records import Record, Status
from ...model.refs import Ref
from ...store import rows
from ...store.changeset import Changeset
from ...store.gate import Gate
from ...text.quoting import quote
from ...text.threats import threat
from . import held, questions
from .held import Held
from .questions import Question
from .revisions import WORDING, Revision

ALL = "all"

ReviewItem = Record | Held | Question
_UNDECIDED = (Status.PENDING, Status.CANDIDATE)


class State(StrEnum):
    PENDING = "pending"
    PLAN = "plan"
    QUESTION = "question"
    CANDIDATE = "candidate"


@dataclass(frozen=True, slots=True, kw_only=True)
class Waiting:
    #: What `approve` and `reject` take.
    id: str
    state: State
    kind: str
    text: str
    why: str
    about: str | None
    at: datetime
    ref: Ref | None = None
    audience: str | None = None


def waiting(gate: Gate, *, candidates: bool = True) -> Iterator[ReviewItem]:
    """Held writes, plans, questions and then candidates, as far as the viewer sees them."""
    plans = held.held(gate)
    drafts = {draft.name for plan in plans for draft in plan.revision.drafts}
    for record in _records(gate, Status.PENDING):
        # A wording for the card means nothing without its plan, which may have lapsed.
        if record.name not in drafts and (record.source != WORDING or threat(record.text)):
            yield record
    yield from plans
    yield from _questions(gate)
    if candidates:
        yield from _records(gate, Status.CANDIDATE)


def named(gate: Gate, ids: Sequence[str], *, candidates: bool = False) -> list[ReviewItem]:
    """What `ids` name. `all` never answers a question, since a wrong yes shares all memory."""
    others: dict[str, ReviewItem] = {each.id: each for each in held.held(gate)}
    others |= {each.id: each for each in _questions(gate)}
    found: list[ReviewItem] = []
    for given in ids:
        if given == ALL:
            matters = waiting(gate, candidates=candidates)
            found += [matter for matter in matters if not isinstance(matter, Question)]
        else:
            found.append(others.get(given) or _record(gate, given))
    return list({matter.id: matter for matter in found}.values())


def decide(change: Changeset, matter: ReviewItem, *, approved: bool) -> None:
    """A rejected record is retracted, which keeps maintenance from proposing it again."""
    if isinstance(matter, Question):
        questions.answer(change, matter, yes=approved)
    elif isinstance(matter, Held):
        # An earlier decision in this changeset may have changed what the plan rests on.
        plan = next((each for each in held.held(change.gate) if each.id == matter.id), None)
        if plan is None and approved:
            raise Conflict(f"{matter.id} conflicts with another of these; approve them one by one")
        if plan:
            held.settle(change, plan, approved=approved)
    elif (record := change.gate.head(matter)) and record.status in _UNDECIDED:
        if approved:
            facts.approve(change, record)
        else:
            change.revise(record, status=Status.RETRACTED)


def describe(gate: Gate, matter: ReviewItem) -> Waiting:
    if isinstance(matter, Question):
        return Waiting(
            id=matter.id,
            state=State.QUESTION,
            kind="identity",
            text=matter.question,
            why="only a name or a claim speaks for it",
            about=matter.peer_id,
            at=matter.asked_at,
        )
    if isinstance(matter, Held):
        return Waiting(
            id=matter.id,
            state=State.PLAN,
            kind="facts" if matter.revision.card is None else "card",
            text="\n".join(steps(gate, matter.revision)),
            why=matter.reason,
            about=gate.people.person(matter.revision.pair.subject),
            at=matter.at,
            audience=matter.revision.pair.audience,
        )
    return Waiting(
        id=matter.ref.short,
        state=State(matter.status),
        kind=matter.kind,
        text=matter.text,
        why=_why(matter),
        about=matter.subject and gate.people.person(matter.subject),
        at=matter.written,
        ref=matter.ref,
        audience=matter.audience,
    )


def steps(gate: Gate, revision: Revision) -> list[str]:
    """What carrying out `revision` would do, a step a line."""
    shown = [facts.fact_behind(gate, line) for line in revision.pair.card(gate)]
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


def _questions(gate: Gate) -> list[Question]:
    viewer = gate.viewer
    is_owner = viewer.chat is None and gate.people.same(viewer.person, OWNER)
    return questions.open_questions(gate) if viewer.is_operator or is_owner else []


def _records(gate: Gate, status: Status) -> Iterator[Record]:
    undecided = "kind <> 'message' AND standing = 0 AND status = ? ORDER BY +id"
    for record in rows.select(gate.db, undecided, status):
        if gate.refusal(record, [status], any_time=True) is None:
            yield record


def _record(gate: Gate, given: str) -> Record:
    try:
        named_version = gate.locate(given)
    except UnknownRef as error:
        raise NotFound(f"nothing waits under the id {given!r}; `pending` lists them") from error
    record = gate.head(named_version) or named_version
    if record.basis != named_version.basis or gate.refusal(record, _UNDECIDED, any_time=True):
        raise Conflict(f"{given} is not waiting any more")
    return record
