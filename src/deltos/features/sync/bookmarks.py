"""How far a store has got with each remote.

The journal is written in the transaction of every change, in the order of the commits, and
holds no text. A mark in it is therefore a durable outbox that costs a turn nothing.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from sqlite3 import Connection
from typing import NamedTuple

from ...model import time
from ...model.errors import Conflict, DeltosError
from ...model.refs import random_id
from ...runtime.incidents import describe
from ...store import journal, meta
from ...store.changeset import ChangeMeta
from ...store.store import Store

ARRIVAL = "sync"

#: Told the task, how much of it is done, and the total if that is known.
Progress = Callable[[str, int, int | None], None]


def silently(task: str, done: int, total: int | None) -> None:
    """The `Progress` of an exchange that nobody watches."""


class Direction(StrEnum):
    OUT = "out"
    IN = "in"


class Anchor(NamedTuple):
    """A row of a remote's log, and the random number of the batch that wrote it."""

    seq: int
    batch: int


_START = Anchor(0, 0)


@dataclass(frozen=True, slots=True)
class Marks:
    sent: int = 0
    resend_through: int = 0
    received: int = 0
    anchor: Anchor = _START
    synced_at: datetime | None = None
    error: str | None = None


@dataclass(frozen=True, slots=True)
class DeadLetter:
    """One change that was refused, by the remote or by this store."""

    direction: Direction
    what: str
    reason: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Exchanged:
    remote: str
    sent: int
    received: int
    set_aside: list[DeadLetter]
    #: The remote had lost changes, so everything was offered to it again.
    refilled: bool = False


class Checkpoint:
    """One exchange's hold on the marks. Several may run at once, since marks only advance.

    If the store is restored or the marks are moved back meanwhile, advancing them would skip
    changes, and so raises `Conflict`.
    """

    def __init__(self, store: Store, remote: str) -> None:
        self.store = store
        self.remote = remote
        #: For the changesets that take in what the remote holds.
        self.arrival = ChangeMeta(remote, ARRIVAL)
        with store.database.writing() as db:
            db.execute(
                "INSERT OR IGNORE INTO sync_remotes (name, round) VALUES (?, ?)",
                (remote, random_id()),
            )
            self._era = self._era_in(db)

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Keep the block's outcome for `status`."""
        try:
            yield
        except DeltosError as error:
            self._set("error = ?", describe(error))
            raise
        self._set("error = NULL, synced_at = ?", time.to_micros(time.now()))

    def marks(self) -> Marks:
        with self.store.database.reading() as db:
            self._require_same_era(db)
            return marks_of(db, self.remote)

    def asides(self) -> list[DeadLetter]:
        with self.store.database.reading() as db:
            return asides_of(db, self.remote)

    def advance(
        self, db: Connection, *, sent: int = 0, received: int = 0, anchor: Anchor | None = None
    ) -> None:
        self._require_same_era(db)
        db.execute(
            """UPDATE sync_remotes
               SET sent = max(sent, ?1), received = max(received, ?2),
                   anchor_batch = CASE WHEN ?3 > anchor_seq THEN ?4 ELSE anchor_batch END,
                   anchor_seq = max(anchor_seq, ?3)
               WHERE name = ?5""",
            (sent, received, *(anchor or _START), self.remote),
        )

    def set_aside(self, db: Connection, aside: DeadLetter, position: int) -> None:
        db.execute(
            "INSERT OR REPLACE INTO sync_aside VALUES (?, ?, ?, ?, ?)",
            (self.remote, aside.direction, aside.what, position, aside.reason),
        )

    def clear_aside(self, db: Connection, what: str) -> None:
        db.execute("DELETE FROM sync_aside WHERE remote = ? AND what = ?", (self.remote, what))

    def note_withdrawal(self, db: Connection, event_id: str, seq: int) -> None:
        db.execute(
            "INSERT OR IGNORE INTO sync_withdrawals VALUES (?, ?, ?)", (self.remote, event_id, seq)
        )

    def place_of(self, db: Connection, event_id: str) -> int | None:
        """Where a withdrawal stands in the remote's log, once it has been read there."""
        row = db.execute(
            "SELECT seq FROM sync_withdrawals WHERE remote = ? AND event = ?",
            (self.remote, event_id),
        ).fetchone()
        return row[0] if row else None

    def start_over(self) -> None:
        """The remote is not what it was: offer it everything, and read all that it has."""
        self._move_back(
            """sent = 0, received = 0, anchor_seq = 0, anchor_batch = 0,
               resend_through = (SELECT coalesce(max(id), 0) FROM changesets)""",
            clearing=("sync_aside", "sync_withdrawals"),
        )

    def retry(self) -> None:
        """Go back to just before the first change that was set aside, in each direction."""
        first = (
            "(SELECT min(position) - 1 FROM sync_aside WHERE remote = name AND direction = '{}')"
        )
        self._move_back(
            f"""sent = min(sent, coalesce({first.format(Direction.OUT)}, sent)),
                received = min(received, coalesce({first.format(Direction.IN)}, received))""",
            clearing=("sync_aside",),
        )

    def _move_back(self, assignments: str, clearing: tuple[str, ...]) -> None:
        with self.store.database.writing() as db:
            db.execute(
                f"UPDATE sync_remotes SET round = ?, {assignments} WHERE name = ?",
                (random_id(), self.remote),
            )
            for table in clearing:
                db.execute(f"DELETE FROM {table} WHERE remote = ?", (self.remote,))
            self._era = self._era_in(db)

    def _set(self, assignments: str, value: object) -> None:
        with self.store.database.writing() as db:
            db.execute(
                f"UPDATE sync_remotes SET {assignments} WHERE name = ?", (value, self.remote)
            )

    def _era_in(self, db: Connection) -> tuple[object, ...]:
        found = db.execute("SELECT round FROM sync_remotes WHERE name = ?", (self.remote,))
        return meta.get(db, "replica"), found.fetchone()

    def _require_same_era(self, db: Connection) -> None:
        if self._era_in(db) != self._era:
            raise Conflict("the store was restored or rewound during the sync; sync again")


def marks_of(db: Connection, remote: str) -> Marks:
    row = db.execute(
        """SELECT sent, resend_through, received, anchor_seq, anchor_batch, synced_at, error
           FROM sync_remotes WHERE name = ?""",
        (remote,),
    ).fetchone()
    if row is None:
        return Marks()
    sent, resend_through, received, seq, batch, at, error = row
    synced_at = time.from_micros(at) if at else None
    return Marks(sent, resend_through, received, Anchor(seq, batch), synced_at, error)


def asides_of(db: Connection, remote: str) -> list[DeadLetter]:
    found = db.execute(
        "SELECT direction, what, reason FROM sync_aside WHERE remote = ? ORDER BY 1, position",
        (remote,),
    )
    return [DeadLetter(Direction(direction), what, reason) for direction, what, reason in found]


def remotes(db: Connection) -> list[str]:
    """Those that the store has reached, the latest success first."""
    found = db.execute(
        """SELECT name FROM sync_remotes WHERE synced_at OR sent OR received
           ORDER BY synced_at DESC"""
    )
    return [name for (name,) in found]


def came_from(entry: journal.JournalEntry, remote: str) -> bool:
    return (entry.actor, entry.action) == (remote, ARRIVAL)


def owes_withdrawal(db: Connection, remote: str) -> bool:
    """Whether something was forgotten here that `remote` has not been told of."""
    found = db.execute(
        "SELECT 1 FROM changesets WHERE id > ? AND action IN ('forget', 'erase')",
        (marks_of(db, remote).sent,),
    )
    return found.fetchone() is not None


def backlog(db: Connection, remote: str) -> int:
    """How many changesets have yet to leave for `remote`."""
    marks = marks_of(db, remote)
    found = db.execute(
        """SELECT count(*) FROM changesets
           WHERE id > ? AND (id <= ? OR actor <> ? OR action <> ?)""",
        (marks.sent, marks.resend_through, remote, ARRIVAL),
    )
    return int(found.fetchone()[0])
