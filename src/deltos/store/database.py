"""Connections and transactions on one SQLite file, for any number of threads."""

import sqlite3
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from sqlite3 import Connection

from ..model.errors import DeltosError, StoreBusy, StoreDamaged, Unavailable

#: How long a writer waits for the lock, in seconds, unless it says otherwise.
LOCK_TIMEOUT = 60.0

#: Past this many bytes, a writer waits briefly for readers to finish, and empties the WAL.
LARGEST_WAL = 32 << 20
_READERS_TIMEOUT = 0.5
_IDLE_CONNECTIONS = 2
#: The WAL is cut back to this size when it restarts, so a larger one is due for a checkpoint.
CHECKPOINT_BYTES = 16 << 20
_CHECKPOINT_TIMEOUT = 0.05
_PRAGMAS = ("secure_delete = ON", "cache_size = -16000")


def has_wal_reset_bug() -> bool:
    """Say whether this SQLite can lose pages if one connection writes while another checkpoints.

    See https://sqlite.org/wal.html#walresetbug.
    """
    version = sqlite3.sqlite_version_info
    backports: dict[tuple[int, int], tuple[int, int, int]] = {
        (3, 44): (3, 44, 6),
        (3, 50): (3, 50, 7),
    }
    return version < backports.get(version[:2], (3, 51, 3))


def connect(path: Path, options: str = "mode=rw") -> Connection:
    """Open a connection that leaves transactions to its user. It never creates the file."""
    return sqlite3.connect(
        f"{path.absolute().as_uri()}?{options}",
        uri=True,
        timeout=LOCK_TIMEOUT,
        isolation_level=None,
        check_same_thread=False,
    )


class Database:
    """A small pool of connections, which belong to no thread and close with the pool."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._idle: list[Connection] = []
        self._lock = threading.Lock()
        self._file = 0
        self._wal = Path(f"{path}-wal")
        self._next_truncation = 0.0
        weakref.finalize(self, _close_all, self._idle)

    def close(self) -> None:
        with self._lock:
            _close_all(self._idle)

    @contextmanager
    def connection(self) -> Iterator[Connection]:
        """Borrow a connection. SQLite's failures leave the block as `Unavailable`."""
        with named_failures(self.path):
            db, file = self._take()
            try:
                yield db
            finally:
                self._give_back(db, file)

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """Yield a connection that reads one consistent snapshot."""
        with self.connection() as db:
            db.execute("BEGIN")
            yield db

    @contextmanager
    def writing(self, timeout: float = LOCK_TIMEOUT) -> Iterator[Connection]:
        """Hold the write lock. Commits unless the block raises or rolls back."""
        with self.connection() as db:
            _lock_for_writing(db, timeout)
            yield db
            db.commit()
            with suppress(OSError, sqlite3.OperationalError):  # the write itself has succeeded
                self._checkpoint_alone(db)
                self._bound_wal(db)

    def _checkpoint_alone(self, db: Connection) -> None:
        """Take the place of SQLite's automatic checkpoint where it has the WAL-reset bug.

        That one runs after the write lock is released. Here `db` holds the lock meanwhile, so
        nobody can restart the WAL under it. If the lock is busy, its holder does this instead.
        """
        if has_wal_reset_bug() and self._wal.stat().st_size > CHECKPOINT_BYTES:
            _lock_for_writing(db, _CHECKPOINT_TIMEOUT)
            try:
                other, file = self._take()
                try:
                    other.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()
                finally:
                    self._give_back(other, file)
            finally:
                db.rollback()

    def _bound_wal(self, db: Connection) -> None:
        """Empty the WAL once it is too large.

        SQLite restarts the WAL only while nobody reads, which on a busy gateway is never.
        """
        start = time.monotonic()
        if start >= self._next_truncation and self._wal.stat().st_size > LARGEST_WAL:
            truncate_wal(db, _READERS_TIMEOUT)
            # A long reader, such as an export, may so cost writers a tenth of their time.
            self._next_truncation = start + 10 * (time.monotonic() - start)

    def _take(self) -> tuple[Connection, int]:
        file = self.path.stat().st_ino
        with self._lock:
            if file != self._file:  # another file was moved into its place
                _close_all(self._idle)
                self._file = file
            if self._idle:
                return self._idle.pop(), file
        db = connect(self.path)
        try:
            for pragma in _PRAGMAS:
                db.execute(f"PRAGMA {pragma}")
            db.execute(f"PRAGMA journal_size_limit = {CHECKPOINT_BYTES}")
            # Enough pages that bulk work does not checkpoint after every changeset.
            db.execute(f"PRAGMA wal_autocheckpoint = {0 if has_wal_reset_bug() else 4000}")
            if db.execute("PRAGMA journal_mode").fetchone()[0] == "wal":
                db.execute("PRAGMA synchronous = NORMAL")
        except BaseException:
            db.close()
            raise
        return db, file

    def _give_back(self, db: Connection, file: int) -> None:
        db.rollback()
        with self._lock:
            if file == self._file and len(self._idle) < _IDLE_CONNECTIONS:
                self._idle.append(db)
                return
        db.close()


@contextmanager
def named_failures(path: Path) -> Iterator[None]:
    """Turn failures of the file or its disk into errors that say what to do."""
    try:
        yield
    except sqlite3.DatabaseError as error:
        named = _name(error, path)
        if named is None:
            raise
        raise named from error
    except OSError as error:
        where = error.filename or path
        raise Unavailable(f"cannot use {where}: {error.strerror or error}") from error


def _name(error: sqlite3.DatabaseError, path: Path) -> DeltosError | None:
    match getattr(error, "sqlite_errorcode", 0) & 0xFF:
        case sqlite3.SQLITE_BUSY | sqlite3.SQLITE_LOCKED | sqlite3.SQLITE_PROTOCOL:
            return StoreBusy(f"another program is holding {path} locked; try again")
        case sqlite3.SQLITE_CORRUPT | sqlite3.SQLITE_NOTADB:
            return StoreDamaged(
                f"{path} is damaged, or is not a Deltos store ({error}). The file was left as "
                "it is. Run `deltos doctor`, or `deltos restore BACKUP --apply`"
            )
        case sqlite3.SQLITE_FULL:
            return Unavailable(f"the disk that holds {path} is full; free some space")
        case sqlite3.SQLITE_READONLY | sqlite3.SQLITE_CANTOPEN | sqlite3.SQLITE_PERM:
            return Unavailable(f"cannot open {path} ({error}); check its folder's permissions")
        case sqlite3.SQLITE_IOERR:
            return Unavailable(f"cannot read or write {path} ({error}); check its disk")
    return None


def truncate_wal(db: Connection, timeout: float) -> bool:
    """Empty the WAL. Return false if other connections stay in the way until the timeout."""
    with _waiting(db, timeout):
        return not db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]


@contextmanager
def _waiting(db: Connection, timeout: float) -> Iterator[None]:
    db.execute(f"PRAGMA busy_timeout = {timeout * 1000:.0f}")
    try:
        yield
    finally:
        db.execute(f"PRAGMA busy_timeout = {LOCK_TIMEOUT * 1000:.0f}")


def _lock_for_writing(db: Connection, timeout: float) -> None:
    """Poll often. SQLite's own back-off would miss the gaps between an import's changesets."""
    deadline = time.monotonic() + timeout
    with _waiting(db, 0):
        while True:
            try:
                db.execute("BEGIN IMMEDIATE")
                return
            except sqlite3.OperationalError as error:
                busy = error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_BUSY
                if not busy or time.monotonic() > deadline:
                    raise
            time.sleep(0.002)


def _close_all(connections: list[Connection]) -> None:
    while connections:
        connections.pop().close()
