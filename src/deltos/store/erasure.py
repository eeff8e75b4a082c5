"""Finishing an erasure: getting the bytes out of every file that Deltos writes.

Blanking a row leaves traces in FTS5 segments, in the slack of rebalanced pages and in the
WAL. The step that is still due is kept in the store, so a crash or a busy reader only
delays it.
"""

import shutil

from ..model.errors import StoreBusy
from ..model.refs import random_id
from . import meta
from .database import Database, truncate_wal
from .files import backups_folder, side_file
from .index import FULL_TEXT_TABLES

_READERS_TIMEOUT = 2.0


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
        db.execute("VACUUM")
    due = f"checkpoint {random_id()}"
    _advance(database, "vacuum", due)
    return due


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
