"""The store's health: what it holds, whether its tables and ledger agree, and mending it."""

import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass
from sqlite3 import Connection

from ..model.events import Verb
from ..model.records import DISMISSAL_SOURCE, Kind, Status
from . import index, ledger, meta
from .database import has_wal_reset_bug
from .gate import Gate
from .state import StateWriter
from .store import Store

_INVARIANTS = {
    "forgotten records are not marked so": """
        SELECT count(*) FROM tombstones JOIN versions USING (workspace, name)
        WHERE standing <> 3""",
    "erased records still have their text": """
        SELECT count(*) FROM tombstones JOIN versions USING (workspace, name)
        WHERE erased AND text <> ''""",
    "replaced versions are still current": """
        SELECT count(*) FROM replacements JOIN versions ON version = old WHERE standing < 2""",
    "records have two current versions": """
        SELECT count(*) FROM (SELECT 1 FROM versions WHERE standing = 0
                              GROUP BY workspace, name HAVING count(*) > 1)""",
}
_INDEX_INVARIANTS = {
    "index entries have no current record": """
        SELECT count(*) FROM entries e LEFT JOIN versions v USING (id)
        WHERE v.id IS NULL OR v.standing <> 0 OR v.status <> 'active' OR v.text = ''""",
    "current records are missing from the index": """
        SELECT count(*) FROM versions
        WHERE standing = 0 AND status = 'active' AND text <> ''
          AND coalesce(json_extract(details, '$.searchable'), 1)
          AND id NOT IN (SELECT id FROM entries)""",
}


@dataclass(frozen=True, slots=True)
class Inventory:
    """How much a store holds, whoever may see it."""

    messages: int
    sessions: int
    forgotten: int
    #: The current records other than messages, by kind and status.
    records: dict[tuple[str, str], int]

    def count(self, status: Status, *kinds: Kind) -> int:
        """Count the records with this status: of these kinds, or of any but messages."""
        return sum(
            number
            for (kind, state), number in self.records.items()
            if state == status and (not kinds or kind in kinds)
        )


@dataclass(frozen=True, slots=True)
class IntegrityReport:
    """The faults that a full check found, each as a phrase."""

    #: Faults in the records, the file or the ledger.
    data: list[str]
    #: Faults that rebuilding the index mends.
    index: list[str]


def inventory(gate: Gate) -> Inventory:
    """Count what the store holds, without reading its messages."""
    by_state = gate._db.execute(
        """SELECT kind, status, count(*) FROM versions
           WHERE kind <> 'message' AND standing = 0 AND text <> ''
             AND NOT (kind = 'feedback' AND source = ?)
           GROUP BY 1, 2""",
        (DISMISSAL_SOURCE,),
    ).fetchall()
    indexed, others, sessions, forgotten = gate._db.execute(
        """SELECT (SELECT total(entries) FROM spaces),
                  (SELECT count(*) FROM versions v JOIN entries USING (id)
                   WHERE v.kind <> 'message' AND standing = 0),
                  (SELECT count(*) FROM sessions), (SELECT count(*) FROM tombstones)"""
    ).fetchone()
    records = {(kind, status): number for kind, status, number in by_state}
    return Inventory(int(indexed) - others, sessions, forgotten, records)


def check(store: Store) -> IntegrityReport:
    """Check everything. This takes time in proportion to the store, and holds its write lock."""
    with store.write_state() as writer:
        db = writer._db
        in_file = [
            f"SQLite: {line}"
            for (line,) in db.execute("PRAGMA integrity_check(20)")
            # From 3.44, SQLite also reports on the index of words, which is examined below.
            if line != "ok" and "fts5" not in line.lower()
        ]
        data = [*in_file, *_broken(db, _INVARIANTS), *_ledger_problems(store, db)]
        return IntegrityReport(data, _index_problems(db))


def rebuild_index(writer: StateWriter) -> None:
    """Make the search index anew from the records, and queue them all for embedding."""
    index.rebuild(writer._db)


def repair_indexes(writer: StateWriter) -> bool:
    """Rebuild SQLite's own indexes, and the search index if it is faulty. Say whether it was."""
    writer._db.execute("REINDEX")
    is_faulty = bool(_index_problems(writer._db))
    if is_faulty:
        rebuild_index(writer)
    return is_faulty


def _index_problems(db: Connection) -> list[str]:
    """Return the faults that rebuilding the index would mend. This needs the write lock."""
    found = list(_broken(db, _INDEX_INVARIANTS))
    try:
        for table in index.FULL_TEXT_TABLES:
            db.execute(f"INSERT INTO {table} ({table}, rank) VALUES ('integrity-check', 1)")
    except sqlite3.DatabaseError as error:
        found.append(f"the index of words is damaged ({error})")
    return found


def _broken(db: Connection, invariants: dict[str, str]) -> Iterator[str]:
    for fault, query in invariants.items():
        if count := db.execute(query).fetchone()[0]:
            yield f"{count} {fault}"


def _ledger_problems(store: Store, db: Connection) -> Iterator[str]:
    links = ledger.stored(db)
    seq, digest = 0, meta.require(db, "store_id")
    for link in links:
        if link != ledger.next_entry(seq, digest, link.body):
            yield f"the store's copy of the ledger was altered at event {link.seq}"
            return
        seq, digest = link.seq, link.digest
        if link.event.verb is not Verb.REPLACE:
            for tombstone in link.event.tombstones:
                where = "SELECT 1 FROM tombstones WHERE workspace = ? AND name = ?"
                if not db.execute(where, (tombstone.workspace, tombstone.name)).fetchone():
                    yield f"event {link.seq} forgot {tombstone.name}, which has no tombstone"
    published = links[: int(meta.get(db, "published") or 0)]
    for copy in store._ledger.copies(db):
        if not copy.exists:
            yield f"{copy.path} is missing"
        elif copy.broken_at is not None:
            yield f"{copy.path} was altered at line {copy.broken_at}"
        elif copy.links != published:
            yield f"{copy.path} differs from the store's copy of the ledger"


def sqlite_notes() -> list[str]:
    """Return what the operator should know about this Python's SQLite."""
    note = (
        f"This Python's SQLite, {sqlite3.sqlite_version}, has the WAL-reset bug that 3.51.3 fixes. "
        "Deltos works around it, but other programs should not write to the store."
    )
    return [note] if has_wal_reset_bug() else []
