"""The ledger of corrections and withdrawals, and keeping its three copies in agreement.

A line is `SEQ DIGEST BODY`. Each digest is the SHA-256 of the one before, a newline and
the body; the chain starts from the store's id.

The store remembers the size and time of both files as it last left them. While they are
unchanged, a check costs two `stat` calls. Otherwise all three copies are read and merged,
which is safe because an event only ever takes something back.
"""

import hashlib
import json
import os
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from sqlite3 import Connection

from ..model.errors import AuthorityMismatch, LedgerTampered, Quarantined
from ..model.events import Event
from ..model.refs import random_id
from . import meta
from .files import create_private


@dataclass(frozen=True, slots=True)
class LedgerEntry:
    """One line of the ledger: an event with its number and its digest in the chain."""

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
    """Return the number and digest of the last event. The number is the store's epoch."""
    row = db.execute("SELECT seq, digest FROM events ORDER BY seq DESC LIMIT 1").fetchone()
    return (row[0], row[1]) if row else (0, meta.require(db, "store_id"))


def store_event(db: Connection, event: Event) -> None:
    link = next_entry(*tip(db), event.to_json())
    db.execute(
        "INSERT INTO events VALUES (?, ?, ?, ?)", (link.seq, event.id, link.digest, link.body)
    )


def _line(link: LedgerEntry) -> str:
    return f"{link.seq} {link.digest} {link.body}\n"


UNPROVEN = (
    "the record of what was forgotten was missing, and was rebuilt from the store, so freshness "
    "could not be proven: if this is an old copy, what was forgotten since is back"
)


@dataclass(frozen=True, slots=True)
class LedgerPlacement:
    """A choice of where the two copies live, and of strict mode. `None` keeps what is."""

    ledger: Path | None = None
    witness: Path | None = None
    strict: bool | None = None


def state_directory() -> Path:
    """Return the user's state directory for Deltos, which lies outside any Hermes home."""
    if state := os.environ.get("XDG_STATE_HOME"):
        return Path(state) / "deltos"
    if sys.platform == "win32":
        return Path(os.environ.get("LOCALAPPDATA") or Path.home()) / "deltos"
    return Path.home() / ".local" / "state" / "deltos"


class Ledger:
    """The two ledger files of the store at `path`. A store at another path has its own."""

    def __init__(self, path: Path, *, strict: bool = False) -> None:
        self._path = path
        self._strict = strict
        self._state = state_directory()
        self._placement_key = f"placement:{path}"

    def place(self, db: Connection, placement: LedgerPlacement) -> None:
        old = self.files(db)
        new = (placement.ledger or old[0]).resolve(), (placement.witness or old[1]).resolve()
        if len({*new, self._path}) < 3:
            raise AuthorityMismatch("the store, the ledger and the witness need three paths")
        if placement.ledger or placement.witness:
            meta.put(db, self._placement_key, json.dumps([str(path) for path in new]))
        if placement.strict is not None:
            meta.put(db, "strict", "on" if placement.strict else None)

    def files(self, db: Connection) -> tuple[Path, Path]:
        if chosen := meta.get(db, self._placement_key):
            first, second = json.loads(chosen)
            return Path(first), Path(second)
        return _usual_files(self._path, self._state, meta.require(db, "store_id"))

    def is_strict(self, db: Connection) -> bool:
        return self._strict or meta.get(db, "strict") is not None

    def is_settled(self, db: Connection) -> bool:
        """Say whether both files are as this store last left them."""
        return meta.get(db, "stamps") == self._stamps(db)

    def is_published(self, db: Connection) -> bool:
        return _published(db) == tip(db)[0]

    def publish(self, db: Connection) -> None:
        """Append the store's new events to both files. Needs the write lock, and `is_settled`."""
        if fresh := stored(db, after=_published(db)):
            first, witness = self.files(db)
            append(first, fresh)
            if witness.exists():
                append(witness, fresh)
            self._stamp(db)

    def missed_events(self, db: Connection, *, trusting: bool = False) -> list[Event]:
        """Return the events that either file has and the store lacks, the oldest first.

        Raises if the files cannot be relied on. `trusting` takes whatever can still be read.
        """
        refuse_quarantined(db, self._path)
        copies = self.copies(db)
        if not trusting:
            self._judge(db, copies)
        events = (link.event for copy in _longest_first(copies) for link in copy.links)
        known = {event_id for (event_id,) in db.execute("SELECT id FROM events")}
        return list({event.id: event for event in events if event.id not in known}.values())

    def settle(self, db: Connection, *, was_behind: bool, is_new: bool = False) -> None:
        """Make both files equal to the store's ledger, once that holds every event."""
        copies = self.copies(db)
        links = stored(db)
        moved = meta.get(db, "path") != str(self._path)
        if not is_new and (moved or was_behind or not copies[1].exists):
            meta.put(db, "replica", random_id())  # a copy must not speak for its original
        if not is_new and not any(copy.exists for copy in copies):
            meta.put(db, "authority_warning", UNPROVEN)
        for copy in copies:
            if copy.broken_at is not None:
                kept = copy.path.replace(copy.path.with_name(copy.path.name + ".damaged"))
                warning = f"{copy.path} was altered at line {copy.broken_at}; it was rebuilt, "
                meta.put(db, "authority_warning", warning + f"and the altered file kept as {kept}")
            if not copy.valid or copy.torn or copy.links != links:
                self._rewrite(db, copy.path, links, required=copy is copies[0])
        meta.put(db, "path", str(self._path))
        self._stamp(db)

    def copies(self, db: Connection) -> list[LedgerFile]:
        store_id = meta.require(db, "store_id")
        return [read(path, store_id) for path in self.files(db)]

    def _judge(self, db: Connection, copies: list[LedgerFile]) -> None:
        strict = self.is_strict(db)
        published = _published(db)
        vouched = any(copy.valid and len(copy.links) >= published for copy in copies)
        for copy in copies:
            if copy.broken_at is not None and (strict or not vouched):
                raise LedgerTampered(
                    f"{copy.path} was altered at line {copy.broken_at}, or is another store's. "
                    "Put back a good copy, or accept what remains with `deltos recover --apply`"
                )
        first, witness = copies
        if strict and not (
            vouched and first.valid and witness.valid and first.links == witness.links
        ):
            raise AuthorityMismatch(
                f"strict mode: {first.path} and {witness.path} are missing, differ, or are older "
                "than the store. Put them back, or go on with `deltos recover --apply`"
            )

    def _rewrite(
        self, db: Connection, path: Path, links: list[LedgerEntry], required: bool
    ) -> None:
        try:
            rewrite(path, links)
        except OSError as error:
            if required or self.is_strict(db):
                raise
            warning = f"the ledger's second copy cannot be written at {path} ({error.strerror}); "
            meta.put(
                db, "authority_warning", warning + "choose a place with `deltos init --witness`"
            )

    def _stamp(self, db: Connection) -> None:
        meta.put(db, "published", str(tip(db)[0]))
        meta.put(db, "stamps", self._stamps(db))

    def _stamps(self, db: Connection) -> str:
        return repr([str(self._path), *map(_stamp_of, self.files(db))])


def refuse_quarantined(db: Connection, path: Path) -> None:
    if meta.get(db, "quarantined"):
        raise Quarantined(
            f"{path} is a backup, and may hold things that were forgotten since. "
            f"Use it with: deltos restore {path} --apply"
        )


@lru_cache  # every read asks
def _usual_files(store: Path, state: Path, store_id: str) -> tuple[Path, Path]:
    place = hashlib.sha256(os.fsencode(store)).hexdigest()[:16]
    return (
        store.with_name(f"{store.stem}-{store_id}.ledger"),
        state / "witnesses" / f"{store_id}-{place}.ledger",
    )


def _published(db: Connection) -> int:
    return int(meta.get(db, "published") or 0)


def _longest_first(copies: list[LedgerFile]) -> list[LedgerFile]:
    return sorted(copies, key=lambda copy: -len(copy.links))


def _stamp_of(path: Path) -> tuple[int, int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns
