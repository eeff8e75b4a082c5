"""The ledger: events in a hash chain, as lines of a file and as rows of the store.

A line is `SEQ DIGEST BODY`. Each digest is the SHA-256 of the one before, a newline and
the body; the chain starts from the store's id.
"""

import hashlib
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from sqlite3 import Connection

from ..model.events import Event
from . import meta
from .database import create_private


@dataclass(frozen=True, slots=True)
class LedgerEntry:
    seq: int
    digest: str
    body: str

    @property
    def event(self) -> Event:
        return Event.from_json(self.body)


@dataclass(frozen=True, slots=True)
class LedgerFile:
    """A ledger file as it was found."""

    path: Path
    links: list[LedgerEntry]  # as far as the chain holds
    exists: bool = True
    broken_at: int | None = None
    torn: bool = False  # a crash cut its last line short, which is no damage

    @property
    def valid(self) -> bool:
        return self.exists and self.broken_at is None


def next_entry(seq: int, digest: str, body: str) -> LedgerEntry:
    return LedgerEntry(seq + 1, hashlib.sha256(f"{digest}\n{body}".encode()).hexdigest(), body)


def read(path: Path, store_id: str) -> LedgerFile:
    try:
        *lines, tail = path.read_bytes().decode(errors="replace").split("\n")
    except (FileNotFoundError, NotADirectoryError):
        return LedgerFile(path, [], exists=False)
    links: list[LedgerEntry] = []
    seq, digest = 0, store_id
    for line in lines:
        link = next_entry(seq, digest, line.split(" ", 2)[-1])
        if line + "\n" != _line(link):
            return LedgerFile(path, links, broken_at=link.seq)
        links.append(link)
        seq, digest = link.seq, link.digest
    if tail and not f"{seq + 1} ".startswith(tail[: len(str(seq + 1)) + 1]):
        return LedgerFile(path, links, broken_at=seq + 1)
    return LedgerFile(path, links, torn=bool(tail))


def append(path: Path, links: Iterable[LedgerEntry]) -> None:
    with path.open("ab") as file:
        file.write("".join(map(_line, links)).encode())
        file.flush()
        os.fsync(file.fileno())


def rewrite(path: Path, links: Sequence[LedgerEntry]) -> None:
    draft = path.with_name(path.name + ".new")
    draft.unlink(missing_ok=True)
    create_private(draft)
    append(draft, links)
    draft.replace(path)


def stored(db: Connection, after: int = 0) -> list[LedgerEntry]:
    found = db.execute("SELECT seq, digest, body FROM events WHERE seq > ? ORDER BY seq", (after,))
    return [LedgerEntry(*row) for row in found]


def stored_event(db: Connection, event_id: str) -> Event | None:
    row = db.execute("SELECT body FROM events WHERE id = ?", (event_id,)).fetchone()
    return Event.from_json(row[0]) if row else None


def tip(db: Connection) -> tuple[int, str]:
    """The number and digest of the last event. The number is the store's epoch."""
    row = db.execute("SELECT seq, digest FROM events ORDER BY seq DESC LIMIT 1").fetchone()
    return (row[0], row[1]) if row else (0, meta.require(db, "store_id"))


def store_event(db: Connection, event: Event) -> None:
    link = next_entry(*tip(db), event.to_json())
    db.execute(
        "INSERT INTO events VALUES (?, ?, ?, ?)", (link.seq, event.id, link.digest, link.body)
    )


def _line(link: LedgerEntry) -> str:
    return f"{link.seq} {link.digest} {link.body}\n"
