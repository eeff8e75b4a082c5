"""The journal of changesets: who changed what, when and why. It holds no record's text.

History, undo, sync and the change feed all read it through this module.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from sqlite3 import Connection
from typing import TYPE_CHECKING, Any, NamedTuple

from ..model.events import Event
from ..model.records import Record, VersionState
from ..model.refs import Ref
from ..model.time import from_micros, to_micros
from . import journal, ledger, meta, rows
from .rows import LIST, STRONG, as_list

if TYPE_CHECKING:
    from .gate import Gate

#: Changesets with this action are undone by removing their records, not by marking them.
IMPORT = "import"


class Entity(StrEnum):
    """What a changeset can touch, besides writing versions."""

    PEER = "peer"
    ALIAS = "alias"
    SESSION = "session"
    PIN = "pin"
    MEMBER = "member"  # its key is the session and the handle, on two lines
    EVENT = "event"  # its key is an event's id
    DROP = "drop"  # its key is the ref of a version that was pruned or un-imported
    DECISION = "decision"  # its key is the id of what the owner approved or rejected


_BEFORE = {
    Entity.PEER: "SELECT * FROM peers WHERE id = ?",
    Entity.ALIAS: "SELECT * FROM aliases WHERE alias = ?",
    Entity.PIN: "SELECT pinned FROM sessions WHERE id = ?",
    Entity.DECISION: """SELECT at, reason, body, NULL FROM held_revisions WHERE id = ?1
                        UNION ALL
                        SELECT at, alias, target, answered FROM questions WHERE id = ?1""",
}


@dataclass(frozen=True, slots=True)
class EntityChange:
    """One thing besides a version that a changeset touched, with what undo needs."""

    entity: Entity
    key: str
    before: list[Any] | None


@dataclass(frozen=True, slots=True)
class JournalEntry:
    """One changeset."""

    id: int
    at: datetime
    actor: str
    action: str
    reason: str | None
    run: str | None
    first_version: int | None
    last_version: int | None
    undone_by: int | None


class TouchedEntities:
    """What an open changeset has touched so far."""

    def __init__(self, db: Connection) -> None:
        self._db = db
        self.changes: list[EntityChange] = []

    def note(self, entity: Entity, key: str) -> None:
        """Record a thing's value before it is changed, so that undo can put it back."""
        row = self._db.execute(_BEFORE[entity], (key,)).fetchone() if entity in _BEFORE else None
        self.changes.append(EntityChange(entity, key, list(row) if row else None))

    def add(self, entity: Entity, key: str) -> None:
        self.changes.append(EntityChange(entity, key, None))


def append(db: Connection, entry: JournalEntry, touched: list[EntityChange]) -> int:
    """Store `entry` under the next id, and return that."""
    cursor = db.execute(
        "INSERT INTO changesets VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, NULL)",
        (
            *(to_micros(entry.at), entry.actor, entry.action, entry.reason, entry.run),
            *(entry.first_version, entry.last_version),
        ),
    )
    number = cursor.lastrowid or 0
    db.executemany(
        "INSERT INTO changes VALUES (NULL, ?, ?, ?, ?)",
        [(number, c.entity, c.key, c.before and json.dumps(c.before)) for c in touched],
    )
    return number


def mark_undone(db: Connection, numbers: list[int], by: int) -> None:
    db.executemany("UPDATE changesets SET undone_by = ? WHERE id = ?", [(by, n) for n in numbers])


def entry(gate: "Gate", number: int) -> JournalEntry | None:
    return next(iter(_entries(gate, "id = ?", number)), None)


def of_run(gate: "Gate", run: str) -> list[JournalEntry]:
    """Return the changesets of one bulk job, the latest first."""
    return _entries(gate, "run = ? ORDER BY id DESC", run)


def before(gate: "Gate", number: int, limit: int, *, turns: bool) -> list[JournalEntry]:
    """Return the changesets below `number`, the latest first, with or without plain turns."""
    where = "id < ? AND (? OR action <> 'turn') ORDER BY id DESC LIMIT ?"
    return _entries(gate, where, number, turns, limit)


def after(gate: "Gate", number: int, limit: int) -> list[JournalEntry]:
    """Return the changesets that follow the one with this number, in the order of their commits."""
    return _entries(gate, "id > ? ORDER BY id LIMIT ?", number, limit)


def that_wrote(gate: "Gate", record: Record) -> JournalEntry | None:
    found = _entries(gate, "last_version >= ? ORDER BY last_version LIMIT 1", record.id)
    return found[0] if found else None


def that_touched(gate: "Gate", entity: Entity, key: str) -> list[JournalEntry]:
    where = "id IN (SELECT changeset FROM changes WHERE entity = ? AND key = ?)"
    return _entries(gate, where, entity, key)


def that_forgot(gate: "Gate", record: Record) -> list[JournalEntry]:
    """Return the changesets that forgot or erased `record`."""
    found = gate._db.execute(
        "SELECT event FROM tombstones WHERE workspace = ? AND name = ?",
        (record.workspace, record.name),
    )
    return [each for (key,) in found.fetchall() for each in that_touched(gate, Entity.EVENT, key)]


def changes(gate: "Gate", entry: JournalEntry) -> list[EntityChange]:
    """Return what a changeset touched besides versions, in order."""
    found = gate._db.execute(
        "SELECT entity, key, before FROM changes WHERE changeset = ? ORDER BY id", (entry.id,)
    )
    return [
        EntityChange(Entity(entity), key, old and json.loads(old)) for entity, key, old in found
    ]


def written(gate: "Gate", entry: JournalEntry, limit: int = -1) -> list[Record]:
    """Return the versions that a changeset wrote, as far as the viewer may know of them."""
    where = "id BETWEEN ? AND ? ORDER BY id LIMIT ?"
    return gate._visible(
        rows.select(gate._db, where, entry.first_version, entry.last_version, limit)
    )


def event(gate: "Gate", event_id: str) -> Event | None:
    return ledger.stored_event(gate._db, event_id)


def events(gate: "Gate") -> list[Event]:
    """Return every event of the ledger, the oldest first."""
    return [line.event for line in ledger.stored(gate._db)]


def _entries(gate: "Gate", where: str, *values: object) -> list[JournalEntry]:
    found = gate._db.execute(f"SELECT * FROM changesets WHERE {where}", values)
    return [JournalEntry(row[0], from_micros(row[1]), *row[2:]) for row in found]


_PAGE = 64


class JournalPosition(NamedTuple):
    """One changeset of one replica. Its id is 0 before the first changeset.

    The time tells it from a later changeset with the same id, after an older file was put back.
    """

    replica: str
    changeset: int
    at_micros: int


def latest_position(gate: "Gate") -> JournalPosition:
    """Return the position of the last changeset that was committed."""
    last = gate._db.execute("SELECT id, at FROM changesets ORDER BY id DESC LIMIT 1").fetchone()
    changeset, at = last or (0, 0)
    return JournalPosition(meta.require(gate._db, "replica"), changeset, at)


def has_position(gate: "Gate", position: JournalPosition) -> bool:
    """Say whether the journal passed through `position`, which after a restore it has not."""
    query = "SELECT at FROM changesets WHERE id = ?"
    (at,) = gate._db.execute(query, (position.changeset,)).fetchone() or (0,)
    return position.replica == meta.require(gate._db, "replica") and position.at_micros == at


def current_versions(gate: "Gate", workspace: str, after_id: int = 0) -> Iterator[Record]:
    """Yield, in the order of their ids, a workspace's current versions that the viewer sees."""
    where = f"id > ? AND +standing = 0 AND +workspace = ? ORDER BY id LIMIT {_PAGE}"
    while records := rows.select(gate._db, where, after_id, workspace):
        yield from gate._visible(records)
        after_id = records[-1].id


def affected_refs(gate: "Gate", entry: JournalEntry, workspace: str) -> set[Ref]:
    """Return the refs, of any audience, that a changeset may have begun or ceased to serve."""
    db = gate._db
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
        elif change.entity is Entity.EVENT and (event := journal.event(gate, change.key)):
            refs.update(Ref.of(r.workspace, r.name, r.old) for r in event.replacements)
            withdrawn = db.execute(
                "SELECT workspace, name FROM tombstones WHERE event = ?", (event.id,)
            )
            named = ((tombstone.workspace, tombstone.name) for tombstone in event.tombstones)
            names.update(
                name for where, name in (*withdrawn, *named, *event.spared) if where == workspace
            )
    refs = {ref for ref in refs if ref.workspace == workspace}
    # What is derived stops and resumes with its parents, without being written itself.
    family = _with_descendants(gate, workspace, names | {ref.record for ref in refs})
    unreplaced = db.execute(
        f"""SELECT name, version FROM versions
            WHERE workspace = ? AND name IN {LIST} AND standing <> {VersionState.REPLACED.value}""",
        (workspace, as_list(family)),
    )
    return refs | {Ref.of(workspace, name, version) for name, version in unreplaced}


def _with_descendants(gate: "Gate", workspace: str, names: set[str]) -> set[str]:
    """Return `names` with those of all records that were derived from them, at any remove."""
    found, fresh = set(names), names
    while fresh:
        children = gate._db.execute(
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
