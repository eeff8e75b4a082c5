"""The journal of changesets: who changed what, when and why. It holds no record's text."""

import json
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from sqlite3 import Connection
from typing import TYPE_CHECKING, Any

from ..model.events import Event
from ..model.records import Record
from ..model.time import from_micros, to_micros
from . import ledger, rows

if TYPE_CHECKING:
    from .gate import Gate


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
