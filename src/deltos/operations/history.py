"""Where a memory came from, what has changed, and taking a change back."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Annotated

from pydantic import Field

from ..model.errors import Conflict, NotFound
from ..model.events import Verb
from ..model.people import Audience
from ..model.records import Kind, Record, Refusal, Relation, Status
from ..model.refs import Ref
from ..retrieval.items import correction
from ..store import curation_state, impressions, journal
from ..store import undo as undoing
from ..store.changeset import Changeset
from ..store.gate import Gate
from ..store.journal import Entity, EntityChange, JournalEntry
from ..text.quoting import shorten
from .base import Effect, InWorkspace, Name, Positional, Previewed, RequestContext, operation
from .facts import NamedRecordParams

_MAX_RELATIVES = 100
_MAX_LISTED = 20


@dataclass(frozen=True, slots=True, kw_only=True)
class TracedVersion:
    """Any version that the viewer may know of. A forgotten one has no text."""

    ref: Ref
    kind: Kind
    status: Status
    #: Why it is not served, if it is not.
    refusal: Refusal | None
    text: str | None
    author: str
    at: datetime
    written: datetime
    audience: Audience
    correction: str | None = None


@dataclass(frozen=True, slots=True)
class Relative:
    """A version that a memory comes from or that depends on it, directly or through others."""

    version: TracedVersion
    relation: Relation
    #: The version that it is a parent or child of, and how many steps that puts it away.
    of: Ref
    depth: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Explanation:
    """Where a memory came from, its versions, what depends on it, and where it was shown."""

    record: TracedVersion
    subject: str | None
    session: str | None
    source: str
    source_id: str | None
    versions: list[TracedVersion]
    parents: list[Relative]
    dependents: list[Relative]
    #: The sessions that were given it.
    shown_in: list[str]


class ExplainParams(NamedRecordParams):
    """The parameters of `explain`."""

    peer: Name | None = Field(None, description="Ask as this person")


@operation("explain", for_viewers=True)
def explain(ctx: RequestContext, params: ExplainParams) -> Explanation:
    """Trace a memory: who said it and when, what it came from, and what depends on it."""
    with ctx.as_peer(params.peer).read() as gate:
        record = gate.locate(params.ref, ctx.workspace(params.workspace))
        versions = gate.versions(record)
        shown = {s.session for s in impressions.of_items(gate, (v.version for v in versions))}
        sessions = filter(None, map(gate.people.session, sorted(shown)))
        return Explanation(
            record=_version(gate, record, whole=True),
            subject=record.subject and gate.people.person(record.subject),
            session=record.session,
            source=record.source,
            source_id=record.source_id,
            versions=[_version(gate, version) for version in versions],
            parents=_relatives(gate, record, upward=True),
            dependents=_relatives(gate, record, upward=False),
            shown_in=[s.id for s in sessions if gate.admits(s.audience, record.workspace)],
        )


def _version(gate: Gate, record: Record, *, whole: bool = False) -> TracedVersion:
    text = gate.text_for_history(record)
    return TracedVersion(
        ref=record.ref,
        kind=record.kind,
        status=record.status,
        refusal=gate.refusal(record),
        text=text if whole or text is None else shorten(text, 300),
        author=gate.people.person(record.author),
        at=record.at,
        written=record.written,
        audience=record.audience,
        correction=text and correction(gate, record),
    )


def _relatives(gate: Gate, record: Record, *, upward: bool) -> list[Relative]:
    found: list[Relative] = []
    seen = {record.id}
    queue = [(record, 1)]
    for current, depth in queue:
        linked = (
            [(link.relation, parent) for link, parent in gate.parents(current)]
            if upward
            else _children(gate, current)
        )
        for relation, other in linked:
            if other.id not in seen and len(found) < _MAX_RELATIVES:
                seen.add(other.id)
                found.append(Relative(_version(gate, other), relation, current.ref, depth))
                queue += [(other, depth + 1)] if relation.strong else []
    return found


def _children(gate: Gate, record: Record) -> list[tuple[Relation, Record]]:
    """Return the latest version of each record that names some version of `record`."""
    latest = {
        child.name: child
        for child in sorted(gate.children(record, strong=False), key=lambda c: c.id)
    }
    return [
        (link.relation, child)
        for child in latest.values()
        for link in gate.links(child)
        if link.ref.record == record.name
    ]


class HistoryParams(InWorkspace):
    """The parameters of `history`."""

    ref: Annotated[str | None, Positional()] = Field(
        None, description="Only changes to this record"
    )
    turns: bool = Field(False, description="Also list the storing of ordinary turns")
    before: int | None = Field(
        None, ge=0, lt=1 << 62, description="Only changesets with a lower number"
    )
    limit: int = Field(30, ge=1, le=1000, description="How many at most")


@dataclass(frozen=True, slots=True, kw_only=True)
class ChangesetRow:
    """One changeset, as `history` lists it."""

    id: int
    at: datetime
    actor: str
    action: str
    reason: str | None
    run: str | None
    undone_by: int | None
    #: How many versions it wrote, and the first of them.
    written: int
    versions: list[TracedVersion]
    #: What else it touched, such as `alias telegram:1001` or `forgot 3 records`.
    changes: list[str]


@operation("history")
def history(ctx: RequestContext, params: HistoryParams) -> list[ChangesetRow]:
    """List changes, the latest first: to one record, or to the whole store."""
    with ctx.read() as gate:
        below = params.before or 1 << 62
        if params.ref:
            record = gate.locate(params.ref, ctx.workspace(params.workspace))
            entries = [entry for entry in _entries_of(gate, record) if entry.id < below]
        else:
            entries = journal.before(gate, below, params.limit, turns=params.turns)
        return [_row(gate, entry) for entry in entries[: params.limit]]


def _entries_of(gate: Gate, record: Record) -> list[JournalEntry]:
    found = [journal.that_wrote(gate, version) for version in gate.versions(record)]
    found += journal.that_forgot(gate, record)
    return sorted({entry for entry in found if entry}, key=lambda entry: -entry.id)


def _row(gate: Gate, entry: JournalEntry) -> ChangesetRow:
    changes, dropped = [], 0
    for change in journal.changes(gate, entry):
        event = journal.event(gate, change.key) if change.entity is Entity.EVENT else None
        if event and event.verb is not Verb.REPLACE:
            changes.append(
                f"{'erased' if event.verb is Verb.ERASE else 'forgot'} {len(event.tombstones)}"
            )
        elif change.entity is Entity.DROP:
            dropped += 1
        elif change.entity is Entity.DECISION:
            changes.append(_describe_decision(entry, change))
        elif change.entity not in (Entity.EVENT, Entity.MEMBER):
            changes.append(f"{change.entity} {change.key}")
    return ChangesetRow(
        id=entry.id,
        at=entry.at,
        actor=entry.actor,
        action=entry.action,
        reason=entry.reason,
        run=entry.run,
        undone_by=entry.undone_by,
        written=entry.last_version - entry.first_version + 1
        if entry.last_version and entry.first_version
        else 0,
        versions=[_version(gate, record) for record in journal.written(gate, entry, limit=5)],
        changes=changes[:_MAX_LISTED] + ([f"removed {dropped}"] if dropped else []),
    )


def _describe_decision(entry: JournalEntry, change: EntityChange) -> str:
    subject = curation_state.decision_subject(change.key, change.before)
    name, (yes, no) = change.key, ("approved", "rejected")
    if question := subject.question:
        alias, target = question.alias, question.target
        name += f" (is {alias} {target}?)" if target else f" (who is {alias}?)"
        yes, no = "answered yes to", "answered no to"
    if entry.action == "undo":
        return f"{'restored' if subject.was_waiting else 'took back'} the decision on {name}"
    return f"{yes if entry.action == 'approve' else no} {name}"


class UndoParams(Previewed):
    """The parameters of `undo`."""

    changeset: Annotated[Name, Positional()] = Field(
        description="A changeset's number, or a run's id"
    )


@dataclass(frozen=True, slots=True)
class Undone:
    """The changesets that an undo reversed, or would reverse."""

    mode: str
    changesets: list[int]
    #: The first of the versions that the undo wrote.
    versions: list[TracedVersion] = field(default_factory=list)


@operation("undo", Effect.WRITES)
def undo(ctx: RequestContext, params: UndoParams) -> Undone:
    """Reverse a changeset, or a whole run such as an import.

    Undoing a forgetting admits its text again as new records. An erasure cannot be undone.
    """
    with ctx.read() as gate:
        number = (
            int(params.changeset)
            if params.changeset.isdecimal() and len(params.changeset) < 19
            else None
        )
        single = journal.entry(gate, number) if number is not None else None
        entries = [single] if single else journal.of_run(gate, params.changeset)
    if not entries:
        raise NotFound(
            f"there is no changeset or run {params.changeset!r}; `deltos history` lists them"
        )
    todo = [entry for entry in entries if entry.undone_by is None]
    if not todo:
        raise Conflict(
            f"{params.changeset} was already undone, by changeset {entries[0].undone_by}"
        )
    result = Undone(params.mode, [entry.id for entry in todo])

    def reverse(change: Changeset, entry: JournalEntry) -> None:
        fresh = journal.entry(change.gate, entry.id) or entry
        written = undoing.undo(change, fresh)[: _MAX_LISTED - len(result.versions)]
        result.versions.extend(_version(change.gate, record) for record in written)
        ctx.progress("Undoing", todo.index(entry) + 1, len(todo))

    meta = ctx.change_meta("undo", reason=f"of {params.changeset}", apply=params.apply)
    if all(entry.action == journal.IMPORT for entry in todo):
        ctx.store.write_each(meta, todo, reverse)
    else:  # One of them may be refused, and then none is undone.
        with ctx.store.write(meta) as change:
            for entry in todo:
                reverse(change, entry)
    return result
