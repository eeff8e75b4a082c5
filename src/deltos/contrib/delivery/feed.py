"""What an outside index must add and remove to mirror one workspace.

The journal only says which versions to look at. What is said of each is how it stands now, so
any page can be applied twice, and an old cursor never brings withdrawn text back.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from sqlite3 import Connection
from typing import Literal

from ...model.errors import InvalidInput
from ...model.people import Audience
from ...model.records import Kind, Record, Refusal, VersionState
from ...model.refs import Ref
from ...model.results import Item
from ...retrieval.items import present
from ...store import journal, ledger, rows
from ...store.gate import Gate
from ...store.journal import Entity
from ...store.rows import LIST, STRONG, as_list
from ...text.folding import storable
from .cursors import Cursor

#: A page ends early once its texts have this many characters.
PAGE_CHARS = 16_000_000
_CHANGESETS_A_PAGE = 1000


@dataclass(frozen=True, slots=True, kw_only=True)
class Upsert:
    ref: Ref
    kind: Kind
    text: str
    at: datetime
    audience: Audience


@dataclass(frozen=True, slots=True)
class Removal:
    ref: Ref
    reason: Refusal | Literal["not_searchable"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Page:
    #: Empty the index before applying this page: it begins a listing of everything.
    reset: bool
    upserts: list[Upsert]
    removals: list[Removal]
    #: Keep it once the page is applied.
    cursor: str
    more: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class Repair:
    """How an index differs from the store. It is applied like a page."""

    held: int
    upserts: list[Upsert]
    removals: list[Removal]
    #: More is missing than `upserts` holds. Apply these, and reconcile again.
    more: bool


class _Batch:
    def __init__(self, limit: int) -> None:
        self.changes: dict[str, Upsert | Removal] = {}
        self._limit = limit
        self._chars = 0

    def add(self, change: Upsert | Removal) -> None:
        self.changes[change.ref] = change
        self._chars += len(change.text) if isinstance(change, Upsert) else 0

    @property
    def is_full(self) -> bool:
        return len(self.changes) >= self._limit or self._chars >= PAGE_CHARS

    @property
    def upserts(self) -> list[Upsert]:
        return [change for change in self.changes.values() if isinstance(change, Upsert)]

    @property
    def removals(self) -> list[Removal]:
        return [change for change in self.changes.values() if isinstance(change, Removal)]


def page(gate: Gate, workspace: str, after: str | None, limit: int) -> Page:
    """The next changes. `gate` is the operator's."""
    start = Cursor.start(gate.db, workspace)
    given = Cursor.parse(after) if after else None
    if given and given.workspace != workspace:
        raise InvalidInput(f"that cursor belongs to the workspace {given.workspace!r}")
    cursor = given if given and given.belongs_to(gate.db) else start
    batch = _Batch(limit)
    reached = (_list if cursor.listed >= 0 else _follow)(gate, cursor, batch)
    return Page(
        reset=cursor is start,
        upserts=batch.upserts,
        removals=batch.removals,
        cursor=str(replace(reached, tip=start.tip, tip_at=start.tip_at)),
        more=reached.listed >= 0 or reached.done < start.tip,
    )


def serve(gate: Gate, workspace: str, refs: Iterable[str]) -> list[Item]:
    """Those of an index's hits that the gate serves, in their order."""
    found = (_exactly(gate.db, workspace, Ref(ref)) for ref in dict.fromkeys(refs))
    return [present(gate, served) for record in found if record and (served := gate.passed(record))]


def reconcile(gate: Gate, workspace: str, refs: Iterable[str], limit: int) -> Repair:
    """Every held ref that must go, and the first `limit` that are missing. Reads the workspace."""
    held = dict.fromkeys(map(Ref, refs))
    missing, wanted, more = _Batch(limit), set(), False
    for record in _current(gate.db, workspace, 0):
        if isinstance(change := _change(gate, record), Removal):
            continue
        if change.ref in held:
            wanted.add(change.ref)
        elif missing.is_full:
            more = True
        else:
            missing.add(change)
    stale = (_standing(gate, workspace, ref) for ref in held if ref not in wanted)
    removals = [change for change in stale if isinstance(change, Removal)]
    return Repair(held=len(held), upserts=missing.upserts, removals=removals, more=more)


def _list(gate: Gate, cursor: Cursor, batch: _Batch) -> Cursor:
    """What changes meanwhile is in the journal after `cursor.done`, and follows the listing."""
    for record in _current(gate.db, cursor.workspace, cursor.listed):
        if batch.is_full:
            return replace(cursor, listed=record.id - 1)
        if isinstance(change := _change(gate, record), Upsert):
            batch.add(change)
    return replace(cursor, listed=-1)


def _follow(gate: Gate, cursor: Cursor, batch: _Batch) -> Cursor:
    done, within = cursor.done, cursor.within
    for entry in journal.after(gate, done, _CHANGESETS_A_PAGE):
        for ref in sorted(_touched(gate, entry, cursor.workspace)):
            if ref > within:
                if batch.is_full:
                    return replace(cursor, done=done, within=within)
                batch.add(_standing(gate, cursor.workspace, ref))
                within = str(ref)
        done, within = entry.id, ""
    return replace(cursor, done=done, within=within)


def _current(db: Connection, workspace: str, after: int) -> Iterator[Record]:
    where = "id > ? AND +standing = 0 AND +workspace = ? ORDER BY id LIMIT 64"
    while records := rows.select(db, where, after, workspace):
        yield from records
        after = records[-1].id


def _touched(gate: Gate, entry: journal.JournalEntry, workspace: str) -> set[Ref]:
    """The versions whose standing `entry` may have changed."""
    db = gate.db
    written = db.execute(
        "SELECT name, version FROM versions WHERE id BETWEEN ? AND ? AND +workspace = ?",
        (entry.first_version, entry.last_version, workspace),
    ).fetchall()
    names = {name for name, _ in written}
    replaced = db.execute(
        f"""SELECT v.name, r.old FROM replacements r JOIN versions v ON v.version = r.new
            WHERE r.new IN {LIST}""",
        (as_list(version for _, version in written),),
    )
    refs = {Ref.of(workspace, name, version) for name, version in replaced}
    for change in journal.changes(gate, entry):
        if change.entity is Entity.DROP:
            refs.add(Ref(change.key))
        elif change.entity is Entity.EVENT and (event := ledger.stored_event(db, change.key)):
            refs.update(Ref.of(r.workspace, r.name, r.old) for r in event.replacements)
            withdrawn = db.execute(
                "SELECT workspace, name FROM tombstones WHERE event = ?", (event.id,)
            )
            stones = ((stone.workspace, stone.name) for stone in event.tombstones)
            names.update(
                name for at, name in (*withdrawn, *stones, *event.spared) if at == workspace
            )
    refs = {ref for ref in refs if ref.workspace == workspace}
    family = _with_descendants(db, workspace, names | {ref.record for ref in refs})
    unreplaced = db.execute(
        f"""SELECT name, version FROM versions
            WHERE workspace = ? AND name IN {LIST} AND standing <> {VersionState.REPLACED.value}""",
        (workspace, as_list(family)),
    )
    return refs | {Ref.of(workspace, name, version) for name, version in unreplaced}


def _with_descendants(db: Connection, workspace: str, names: set[str]) -> set[str]:
    """These fall with their parents, and come back with them, without being written."""
    found, fresh = set(names), names
    while fresh:
        children = db.execute(
            f"""SELECT child.name FROM versions parent
                CROSS JOIN parents link ON link.parent = parent.version
                CROSS JOIN versions child ON child.id = link.child
                WHERE parent.workspace = ? AND parent.name IN {LIST}
                  AND link.relation IN {STRONG}""",
            (workspace, as_list(fresh)),
        )
        fresh = {name for (name,) in children} - found
        found |= fresh
    return found


def _exactly(db: Connection, workspace: str, ref: Ref) -> Record | None:
    """An index is keyed by whole refs. A name would mean whichever version is the newest."""
    record = rows.by_version(db, storable(ref.version))
    return record if record and (record.ref, record.workspace) == (ref, workspace) else None


def _standing(gate: Gate, workspace: str, ref: Ref) -> Upsert | Removal:
    if record := _exactly(gate.db, workspace, ref):
        return _change(gate, record)
    if ref.workspace != workspace:
        return Removal(ref, Refusal.UNKNOWN_REF)
    return Removal(ref, gate.absence(workspace, ref.record, ref.version))


def _change(gate: Gate, record: Record) -> Upsert | Removal:
    """The passing of time is no change, so what is not valid now stays, to be refused as a hit."""
    if refusal := gate.refusal(record, any_time=True):
        return Removal(record.ref, refusal)
    if not record.details.searchable:
        return Removal(record.ref, "not_searchable")
    return Upsert(
        ref=record.ref, kind=record.kind, text=record.text, at=record.at, audience=record.audience
    )
