"""An open store, which hands out gates for reading and changesets for writing."""

import logging
import sqlite3
import time as clock
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, tzinfo
from pathlib import Path
from sqlite3 import Connection
from typing import Self, TypeVar

from ..model import time
from ..model.errors import StoreBusy, Unavailable
from ..model.events import Event
from ..model.people import OPERATOR, Viewer
from ..model.refs import random_id
from . import dating, meta, migrations, undo
from .changeset import ChangeMeta, Changeset
from .database import LOCK_TIMEOUT as LOCK_TIMEOUT
from .database import Database, connect, named_failures
from .erasure import scrub
from .files import create_private
from .gate import Gate
from .ledger import Ledger, LedgerPlacement, refuse_quarantined
from .state import StateWriter

T = TypeVar("T")

#: Bulk work fills a changeset for this long, in seconds. Indexing it takes about as long again.
#: How long one changeset of bulk work holds the write lock.
_BATCH_SECONDS = 0.28
#: Items that need no indexing may be followed by some that do, so half the time is kept for that.
_MAX_SHARE = 0.5
_PAUSE_SECONDS = 0.005
_READ_TIMEOUT, _POLL_SECONDS = 2.0, 0.1

log = logging.getLogger("deltos")


@dataclass(frozen=True, slots=True)
class LedgerStatus:
    """Where the ledger's two files are, how long it is, and any doubt about it."""

    ledger: Path
    witness: Path
    strict: bool
    epoch: int
    warning: str | None


class Store:
    """One SQLite file and its ledger. It is safe to share between threads.

    Nothing is served until every event of the ledger has been applied.
    """

    def __init__(self, path: Path, *, strict: bool = False) -> None:
        self.path = path
        #: The user's time zone, for every gate and changeset. The engine keeps it up to date.
        self.zone: tzinfo = UTC
        self._database = Database(path)
        self._ledger = Ledger(path, strict=strict)

    @classmethod
    def open(
        cls,
        path: Path,
        *,
        create: bool = True,
        strict: bool = False,
        placement: LedgerPlacement | None = None,
        trusting: bool = False,
    ) -> Self:
        """Open the store at `path`, creating or migrating it as needed.

        `trusting` accepts whatever is left of a ledger that would otherwise be refused.
        """
        path = path.expanduser().resolve()
        with named_failures(path):
            if not path.exists():
                if not create:
                    raise Unavailable(
                        f"there is no store at {path}. Run `deltos setup`, or name one with --db"
                    )
                create_private(path)
            migrations.refuse_foreign(path)
        store = cls(path, strict=strict)
        try:
            store._prepare(placement, trusting)
        except BaseException:
            store.close()
            raise
        return store

    def close(self) -> None:
        """Release idle connections. The store opens new ones if it is used again."""
        self._database.close()

    @contextmanager
    def read(self, viewer: Viewer, now: datetime | None = None) -> Iterator[Gate]:
        """Open a gate on one snapshot.

        A read needs the write lock only if the ledger holds a withdrawal that the store has yet
        to apply. It then raises `StoreBusy` rather than keep a turn waiting.
        """
        deadline, is_locked = clock.monotonic() + _READ_TIMEOUT, False
        while True:
            with self._database.reading() as db:
                if self._ledger.is_settled(db) or (
                    is_locked and not self._ledger.missed_events(db)
                ):
                    at = time.aware(now, self.zone) if now else time.now()
                    yield Gate(db, viewer, at, self.zone)
                    return
            try:
                self._catch_up(_POLL_SECONDS if is_locked else 0)
            except StoreBusy:
                if is_locked and clock.monotonic() > deadline:
                    raise
                is_locked = True

    @contextmanager
    def write(
        self, change_meta: ChangeMeta, *, timeout: float = LOCK_TIMEOUT
    ) -> Iterator[Changeset]:
        """Open a changeset, which commits when the block ends. A dry run is rolled back."""
        while True:
            with self._database.writing(timeout) as db:
                if self._ledger.is_settled(db):
                    change = Changeset(db, change_meta, time.now(), self.zone)
                    yield change
                    change.finish()
                    if change_meta.dry_run:
                        db.rollback()
                        change.id = None
                        return
                    if change.id:
                        dating.note_use(db, self.zone, change.now)
                    if change.withdraws:
                        self._ledger.publish(db)
                    unfinished = (
                        not self._ledger.is_published(db) or meta.get(db, "scrub") == "rewrite"
                    )
                    break
            self._catch_up(timeout)
        if unfinished:
            # A correction is committed first: a crash must not leave the ledger naming a
            # version that was never stored. If the lock is taken, the next writer publishes it.
            with suppress(StoreBusy):
                self._catch_up(timeout)

    @contextmanager
    def write_state(self, *, timeout: float = LOCK_TIMEOUT) -> Iterator[StateWriter]:
        """Open a transaction for state that is not journalled. It commits when the block ends."""
        while True:
            with self._database.writing(timeout) as db:
                if self._ledger.is_settled(db):
                    yield StateWriter(db, OPERATOR, time.now(), self.zone)
                    return
            self._catch_up(timeout)

    def write_each(
        self, change_meta: ChangeMeta, items: Iterable[T], apply: Callable[[Changeset, T], object]
    ) -> str:
        """Apply bulk work in short changesets under one run id, which is returned."""
        run = change_meta.run or f"run_{random_id(10)}"
        pending = iter(items)
        # The share of a changeset's time that its items take. Indexing them takes most of the rest.
        share = 0.25
        for first in pending:
            with self.write(replace(change_meta, run=run)) as change:
                start = clock.monotonic()
                deadline = start + share * _BATCH_SECONDS
                apply(change, first)
                for item in pending:
                    apply(change, item)
                    if not change_meta.dry_run and clock.monotonic() > deadline:
                        break
                applying = clock.monotonic() - start
            if applying:
                share = min(_MAX_SHARE, (share + applying / (clock.monotonic() - start)) / 2)
            clock.sleep(_PAUSE_SECONDS)  # lets a live turn take the lock
        return run

    def copy_to(self, target: Path) -> None:
        """Write a consistent copy into a new or empty file, for trying something out on."""
        create_private(target)
        with self.read(OPERATOR) as gate, closing(connect(target)) as copy:
            gate._db.backup(copy)

    def ledger_status(self) -> LedgerStatus:
        with self.read(OPERATOR) as gate:
            db = gate._db
            warning = meta.get(db, "authority_warning")
            return LedgerStatus(
                *self._ledger.files(db), self._ledger.is_strict(db), gate.epoch, warning
            )

    def dismiss_ledger_warning(self) -> None:
        with self.write_state() as writer:
            meta.put(writer._db, "authority_warning", None)

    def journal_mode(self) -> str:
        """Return SQLite's journal mode, which is `wal` unless the file system refuses that."""
        with self._database.connection() as db:
            return str(db.execute("PRAGMA journal_mode").fetchone()[0])

    def erasure_pending(self) -> bool:
        """Try to finish an erasure, and say whether its bytes may still be in a file."""
        return not scrub(self._database)

    def reconcile(self, db: Connection, *, trusting: bool = False, is_new: bool = False) -> None:
        """Apply what the ledger files know and `db` does not, then bring them up to date."""
        missed = self._ledger.missed_events(db, trusting=trusting)
        apply_events(db, missed)
        self._ledger.settle(db, was_behind=bool(missed), is_new=is_new)

    def _catch_up(self, timeout: float) -> None:
        with self._database.writing(timeout) as db:
            if self._ledger.is_settled(db):
                self._ledger.publish(db)
            else:
                self.reconcile(db)
        scrub(self._database)

    def _prepare(self, placement: LedgerPlacement | None, trusting: bool) -> None:
        with self._database.reading() as db:
            found = migrations.format_of(db, self.path)
            if found:
                refuse_quarantined(db, self.path)
        if found < migrations.FORMAT or placement or trusting:
            with self._database.writing() as db:
                is_new = migrations.migrate(db, self.path)
                if placement and not is_new:
                    self._move_ledger(db, placement)
                elif placement:
                    self._ledger.place(db, placement)
                self.reconcile(db, trusting=trusting or is_new, is_new=is_new)
        self._prefer_wal()
        with self._database.reading() as db:
            in_order = self._ledger.is_settled(db) and self._ledger.is_published(db)
            in_order &= meta.get(db, "scrub") is None
        if not in_order:
            with suppress(StoreBusy):  # Each read and write checks the ledger again.
                self._catch_up(_POLL_SECONDS)

    def _move_ledger(self, db: Connection, placement: LedgerPlacement) -> None:
        """Move the ledger files. A new path that already holds a ledger keeps it."""
        before = self._ledger.files(db)
        missed = self._ledger.missed_events(db, trusting=True)
        had_files = all(path.exists() for path in before)
        self._ledger.place(db, placement)
        if had_files and (new := set(self._ledger.files(db)) - set(before)):
            apply_events(db, missed)
            if not any(path.exists() for path in new):
                self._ledger.settle(db, was_behind=bool(missed), is_new=True)

    def _prefer_wal(self) -> None:
        """Switch to WAL. If the file system refuses, keep the rollback journal and warn."""
        try:
            with self._database.connection() as db:
                if db.execute("PRAGMA journal_mode").fetchone()[0] == "wal":
                    return
                granted = _ask_for_wal(db)
        except StoreBusy:
            return  # Another process is making the same switch.
        self._database.close()  # New connections pick the settings that suit the mode.
        if not granted:
            log.warning("%s: the file system refuses WAL; using a rollback journal", self.path)


def apply_events(db: Connection, events: list[Event]) -> None:
    """Apply the events of the ledger that a store has missed."""
    change = Changeset(db, ChangeMeta("authority", "reconcile"), time.now())
    for event in events:
        undo.carry_over_again(change, event)
        change.apply_event(event)
    change.finish()
    if events:
        meta.put(db, "generation", random_id())


def _ask_for_wal(db: Connection) -> bool:
    try:
        granted: bool = db.execute("PRAGMA journal_mode = WAL").fetchone()[0] == "wal"
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_BUSY:
            raise
        return False
    return granted
