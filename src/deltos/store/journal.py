"""The journal of changesets: who changed what, when and why. It holds no record's text."""

import json
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from sqlite3 import Connection
from typing import Any

from ..model.records import Record
from ..model.time import from_micros, to_micros
from . import rows


class Entity(StrEnum):
    """What a changeset can touch, besides writing versions."""

    PEER = "peer"
    ALIAS = "alias"
    SESSION = "session"
    PIN = "pin"
    MEMBER = "member"  # its key is the session and the handle, on two lines
    EVENT = "event"  # its key is an event's id
    DROP = "drop"  # its key is the ref of a version that was pruned or un-imported


_BEFORE = {
    Entity.PEER: "SELECT * FROM peers WHERE id = ?",
    Entity.ALIAS: "SELECT * FROM aliases WHERE alias = ?",
    Entity.PIN: "SELECT pinned FROM sessions WHERE id = ?",
}


@dataclass(frozen=True, slots=True)
class EntityChange:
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
        """Call before changing the thing, so that undo can put it back."""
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


def entries(db: Connection, where: str, *values: object) -> list[JournalEntry]:
    found = db.execute(f"SELECT * FROM changesets WHERE {where}", values)
    return [JournalEntry(row[0], from_micros(row[1]), *row[2:]) for row in found]


def after(db: Connection, cursor: int, limit: int) -> list[JournalEntry]:
    """The changesets that follow the one numbered `cursor`, in the order of their commits."""
    return entries(db, "id > ? ORDER BY id LIMIT ?", cursor, limit)


def that_wrote(db: Connection, record: Record) -> JournalEntry | None:
    found = entries(db, "last_version >= ? ORDER BY last_version LIMIT 1", record.id)
    return found[0] if found else None


def that_touched(db: Connection, entity: Entity, key: str) -> list[JournalEntry]:
    return entries(
        db, "id IN (SELECT changeset FROM changes WHERE entity = ? AND key = ?)", entity, key
    )


def changes(db: Connection, entry: JournalEntry) -> list[EntityChange]:
    found = db.execute(
        "SELECT entity, key, before FROM changes WHERE changeset = ? ORDER BY id", (entry.id,)
    )
    return [
        EntityChange(Entity(entity), key, before and json.loads(before))
        for entity, key, before in found
    ]


def written(db: Connection, entry: JournalEntry, limit: int = -1) -> list[Record]:
    """The versions that `entry` wrote and that are still stored, ungated."""
    return rows.select(
        db, "id BETWEEN ? AND ? ORDER BY id LIMIT ?", entry.first_version, entry.last_version, limit
    )
