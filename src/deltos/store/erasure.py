"""Finishing a withdrawal: taking names off the lists, and erased bytes out of every file.

Blanking a row leaves traces in FTS5 segments, in the slack of rebalanced pages and in the
WAL. The step that is still due is kept in the store, so a crash or a busy reader only
delays it.
"""

import json
import shutil
from contextlib import suppress
from pathlib import Path
from sqlite3 import Connection

from ..model.errors import StoreBusy
from ..model.events import Event, Verb
from ..model.refs import DEFAULT_WORKSPACE, random_id
from . import meta
from .database import Database, truncate_wal
from .files import backups_folder, side_file
from .index import FULL_TEXT_TABLES
from .journal import Entity
from .people import PeerWriter
from .rows import LIST, as_list

_READERS_TIMEOUT = 2.0


def unlist(db: Connection, people: PeerWriter, event: Event, *, again: bool = False) -> None:
    """Remove the sessions and the person that `event` names, unless something of them is left.

    With `again` the event was applied before, and what has been added since is left as it is.
    """
    named = [(Entity.SESSION, each) for each in event.sessions]
    named += [(Entity.PEER, each) for each in event.handles]
    db.executemany(
        "INSERT OR IGNORE INTO unlisted VALUES (?, ?, ?)", [(*each, event.id) for each in named]
    )
    erases = event.verb is Verb.ERASE
    for session in event.sessions:
        if not again:
            db.execute("UPDATE sessions SET title = NULL WHERE id = ?", (session,))
        left = "SELECT 1 FROM versions WHERE session = ? AND kind = 'message' AND standing < 3"
        if not db.execute(left, (session,)).fetchone():
            people.delete_session(session, keeps_metadata=not erases)
    left = f"""SELECT 1 FROM versions
               WHERE standing < 3 AND iif(kind = 'message', author, subject) IN {LIST}"""
    if event.handles and not db.execute(left, (as_list(event.handles),)).fetchone():
        people.delete_person(event.handles, keeps_name=not erases)
    if erases and not again:
        # The journal keeps earlier values for undo, and a name or metadata is among them.
        db.execute(
            f"""UPDATE changes SET before = json_set(before, '$[1]', key, '$[4]', '{{}}')
                WHERE entity = ? AND key IN {LIST} AND before IS NOT NULL""",
            (Entity.PEER, as_list(event.handles)),
        )
        db.execute(
            f"UPDATE changes SET before = NULL WHERE entity = ? AND key IN {LIST}",
            (Entity.SESSION, as_list(event.sessions)),
        )
        meta.put(db, "scrub", "rewrite")


def scrub(database: Database) -> bool:
    """Run the steps of an erasure that are due.

    Return false if a reader or writer is in the way.
    """
    try:
        with database.reading() as db:
            due = meta.get(db, "scrub")
        if due in ("rewrite", "vacuum"):
            due = _rewrite(database)
        return due is None or _truncate_wal(database, due)
    except StoreBusy:
        return False


def _rewrite(database: Database) -> str:
    with database.writing() as db:
        for table in FULL_TEXT_TABLES:
            db.execute(f"INSERT INTO {table} ({table}) VALUES ('rebuild')")
        meta.put(db, "generation", random_id())
        meta.put(db, "scrub", "vacuum")
    shutil.rmtree(backups_folder(database.path), ignore_errors=True)
    side_file(database.path, "incidents").unlink(missing_ok=True)
    with database.connection() as db:
        _clear_spool(db, side_file(database.path, "spool"))
        db.execute("VACUUM")
    due = f"checkpoint {random_id()}"
    _advance(database, "vacuum", due)
    return due


def _clear_spool(db: Connection, spool: Path) -> None:
    """Remove what the spool holds and can never be stored, since it may have the erased words.

    That is the draft of a turn whose writer was killed, and the tool calls that a coding agent has
    made for a prompt that is now forgotten.
    """
    for draft in spool.glob(".*.json.*"):
        with suppress(OSError):
            draft.unlink()
    for turn in spool.glob("open/*.turn"):
        with suppress(OSError, ValueError, LookupError, TypeError):
            prompt = DEFAULT_WORKSPACE, str(json.loads(turn.read_bytes())["name"])
            query = "SELECT 1 FROM tombstones WHERE workspace = ? AND name = ?"
            if db.execute(query, prompt).fetchall():
                turn.with_suffix(".calls").unlink()


def _truncate_wal(database: Database, due: str) -> bool:
    with database.connection() as db:
        truncated = truncate_wal(db, _READERS_TIMEOUT)
    return truncated and _advance(database, due, None)


def _advance(database: Database, done: str, due: str | None) -> bool:
    """Move on, unless another erasure has asked for everything again in the meantime."""
    with database.writing() as db:
        found = meta.get(db, "scrub")
        if found == done:
            meta.put(db, "scrub", due)
    return found in (done, None)
