"""Checking a store, its index and its authority against each other, in full."""

import sqlite3
from collections.abc import Iterator
from sqlite3 import Connection

from ..model.events import Verb
from ..model.people import OPERATOR
from . import ledger, meta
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


def problems(store: Store) -> list[str]:
    """Everything that is wrong. Takes time in proportion to the store, and holds its lock."""
    with store.read(OPERATOR):
        pass  # applies the authority first, as any reader would
    with store.database.writing() as db:
        found = [
            f"SQLite: {line}"
            for (line,) in db.execute("PRAGMA integrity_check(20)")
            # From 3.44, SQLite also reports on the index of words, which is examined below.
            if line != "ok" and "fts5" not in line.lower()
        ]
        return [
            *found,
            *_broken(db, _INVARIANTS),
            *_ledger_problems(store, db),
            *index_problems(db),
        ]


def index_problems(db: Connection) -> list[str]:
    """What rebuilding the index would mend. Needs the write lock."""
    found = list(_broken(db, _INDEX_INVARIANTS))
    try:
        db.execute("INSERT INTO postings (postings, rank) VALUES ('integrity-check', 1)")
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
            for stone in link.event.tombstones:
                where = "SELECT 1 FROM tombstones WHERE workspace = ? AND name = ?"
                if not db.execute(where, (stone.workspace, stone.name)).fetchone():
                    yield f"event {link.seq} forgot {stone.name}, which has no tombstone"
    published = links[: int(meta.get(db, "published") or 0)]
    for copy in store.authority.copies(db):
        if not copy.exists:
            yield f"{copy.path} is missing"
        elif copy.broken_at is not None:
            yield f"{copy.path} was altered at line {copy.broken_at}"
        elif copy.links != published:
            yield f"{copy.path} differs from the store's copy of the ledger"
