"""Recognising a store, and bringing it to this release's format.

A migration is a numbered folder under `schema/`, whose SQL files run in the order of their
names. Released ones never change.
"""

import secrets
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from sqlite3 import Connection

from ..model import time
from ..model.errors import NewerStore, NotAStore
from ..model.refs import random_id
from . import index, meta, rows
from .database import connect

APPLICATION_ID = int.from_bytes(b"DLTS")

_MIGRATIONS = sorted((Path(__file__).parent / "schema").glob("[0-9]*"))
FORMAT = len(_MIGRATIONS)


def refuse_foreign(path: Path) -> None:
    """Raise if the file is not a store, without locking it or creating anything beside it."""
    try:
        with closing(connect(path, "mode=ro&immutable=1")) as db:
            format_of(db, path)
    except sqlite3.DatabaseError:
        return  # Damaged, or being written just now. A real connection tells which.


def format_of(db: Connection, path: Path) -> int:
    """Return the store's format number, which is 0 for an empty file."""
    if db.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
        tables = {name for (name,) in db.execute("SELECT name FROM sqlite_master")}
        if {"peer_aliases", "session_peers", "facts"} <= tables:
            raise NotAStore(
                f"{path} is a hermes-local-memory database. Bring it in with: "
                f"deltos import local-memory {path} --apply"
            )
        if tables:
            raise NotAStore(f"{path} is not a Deltos store; it was left untouched")
        return 0
    found: int = db.execute("PRAGMA user_version").fetchone()[0]
    if found > FORMAT:
        raise NewerStore(
            f"{path} has format {found}, from a newer Deltos; this one reads up to {FORMAT}. "
            "Upgrade Deltos, then run `deltos setup`"
        )
    return found


def migrate(db: Connection, path: Path, *, up_to: int | None = None) -> bool:
    """Apply what is missing, in the caller's write transaction. True if that made the store."""
    start = format_of(db, path)
    db.create_function("text_hash", 2, rows.text_hash, deterministic=True)
    for number, folder in enumerate(_MIGRATIONS[start:up_to], start + 1):
        for script in sorted(folder.glob("*.sql")):
            for statement in _statements(script.read_text(encoding="utf-8")):
                db.execute(statement)
        db.execute(f"PRAGMA user_version = {number}")
    if 0 < start < FORMAT:  # Each format so far has changed what the index holds.
        index.upgrade(db)
    if start == 0:
        db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
        for key in ("store_id", "replica", "generation"):
            meta.put(db, key, random_id())
        key = secrets.token_hex(16)
        meta.put(db, "fingerprint_key", key)
        db.execute("INSERT INTO fingerprint_keys VALUES (?)", (key,))
        db.execute(
            "INSERT INTO profiles VALUES ('default', 'Default', ?)", (time.to_micros(time.now()),)
        )
    return start == 0


def _statements(script: str) -> Iterator[str]:
    """Split a script into statements, because `executescript` would commit."""
    pending = ""
    for line in script.splitlines(keepends=True):
        pending += line
        if sqlite3.complete_statement(pending):
            yield pending
            pending = ""


def format_of_package(package: Path) -> int:
    """Return the newest format that the copy of Deltos in `package` reads, or 0 for no copy."""
    return len(list((package / "store" / "schema").glob("[0-9]*")))
