"""Backups, and restoring one without bringing back what was taken back since."""

import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from sqlite3 import Connection

from ..model import time
from ..model.errors import BadBackup, InvalidInput, NotAStore, StoreDamaged
from ..model.events import Event
from ..model.refs import random_id
from . import ledger, meta, migrations
from .authority import Ledger
from .database import Database, connect, create_private, named_failures
from .scrub import backups_folder, scrub
from .store import Store, apply_events

_AUTOMATIC_BACKUPS_KEPT = 5


@dataclass(frozen=True, slots=True)
class Restoration:
    mode: str
    records: int
    #: Records in the backup that were forgotten or corrected since, and are not served.
    blocked: int
    #: Records whose current version is newer than the backup. No older one stands in.
    missing_current_content: list[str]
    #: False if no ledger was found to check the backup against.
    freshness_proven: bool
    previous_store: Path | None = None


@dataclass(frozen=True, slots=True)
class _CarriedOver:
    """What the store that is being replaced hands down."""

    events: list[Event] = field(default_factory=list)
    keys: list[str] = field(default_factory=list)
    choices: list[tuple[str, str]] = field(default_factory=list)


def back_up(store: Store, target: Path) -> None:
    """Write a consistent copy, which refuses to be opened as a store, beside any writer."""
    if target.exists():
        raise InvalidInput(f"{target} exists already; choose a new name")
    with scratch_beside(target) as draft:
        with store.read() as gate, closing(connect(draft)) as copy:
            gate.db.backup(copy)
            copy.execute("PRAGMA journal_mode = DELETE")
            meta.put(copy, "quarantined", time.iso(time.now()))
            meta.put(copy, "stamps", None)
        draft.replace(target)


def back_up_automatically(store: Store, occasion: str) -> Path:
    """A backup of Deltos's own. The oldest ones go, and an erasure removes them all."""
    folder = backups_folder(store.path)
    target = folder / f"{time.now():%Y%m%dT%H%M%S%f}-{occasion}.db"
    back_up(store, target)
    for old in sorted(folder.glob("*.db"))[:-_AUTOMATIC_BACKUPS_KEPT]:
        old.unlink()
    return target


def restore(source: Path, path: Path, *, apply: bool, strict: bool = False) -> Restoration:
    """Check a copy of `source` against the authority, then put it in the place of `path`."""
    path = path.expanduser().resolve()
    live = _open_if_sound(path, strict)
    try:
        # Among the automatic backups, so that an erasure removes what a kill leaves behind.
        with scratch_beside(backups_folder(path) / path.name) as draft:
            _copy_checked(source, draft)
            result = _bring_up_to_date(draft, Ledger(path, strict=strict), _carried_over(live))
            if not apply:
                return result
            previous = _install(draft, path, live)
    finally:
        if live:
            live.close()
    Store.open(path, strict=strict, trusting=True).close()
    return replace(result, mode="apply", previous_store=previous)


@contextmanager
def scratch_beside(beside: Path) -> Iterator[Path]:
    """An empty private file on the same disk as `beside`."""
    with named_failures(beside):
        beside.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        with tempfile.TemporaryDirectory(prefix=f".{beside.name}-", dir=beside.parent) as folder:
            draft = Path(folder) / "draft.db"
            create_private(draft)
            yield draft


def _open_if_sound(path: Path, strict: bool) -> Store | None:
    if not path.exists():
        return None
    try:
        store = Store.open(path, strict=strict)
        with store.read() as gate:
            sound = gate.db.execute("PRAGMA quick_check(1)").fetchone()[0] == "ok"
    except StoreDamaged:
        return None
    if not sound:
        store.close()
    return store if sound else None


def _copy_checked(source: Path, draft: Path) -> None:
    if not source.is_file():
        raise BadBackup(f"there is no file {source}")
    has_wal = source.with_name(source.name + "-wal").exists()
    try:
        with (
            closing(connect(source, "mode=ro" if has_wal else "mode=ro&immutable=1")) as original,
            closing(connect(draft)) as copy,
        ):
            if not migrations.format_of(original, source):
                raise BadBackup(f"{source} is empty; nothing was changed")
            pages, size = (
                original.execute(f"PRAGMA page_{n}").fetchone()[0] for n in ("count", "size")
            )
            if not has_wal and source.stat().st_size < pages * size:
                raise sqlite3.DatabaseError("it is shorter than its header says")
            original.backup(copy)
            copy.execute("PRAGMA journal_mode = DELETE")
            if (verdict := copy.execute("PRAGMA integrity_check(1)").fetchone()[0]) != "ok":
                raise sqlite3.DatabaseError(verdict)
    except sqlite3.DatabaseError as error:
        raise BadBackup(
            f"{source} is truncated or damaged ({error}); nothing was changed"
        ) from error
    except NotAStore as error:
        raise BadBackup(str(error)) from error


def _carried_over(live: Store | None) -> _CarriedOver | None:
    if live is None:
        return None
    with live.read() as gate:
        db = gate.db
        return _CarriedOver(
            events=[link.event for link in ledger.stored(db)],
            keys=[key for (key,) in db.execute("SELECT key FROM fingerprint_keys")],
            choices=db.execute(
                "SELECT * FROM meta WHERE key IN ('store_id', 'strict') OR key LIKE 'placement:%'"
            ).fetchall(),
        )


def _bring_up_to_date(draft: Path, authority: Ledger, carried: _CarriedOver | None) -> Restoration:
    database = Database(draft)
    with closing(database):
        with database.writing() as db:
            migrations.migrate(db, draft)
            for key in ("quarantined", "stamps"):
                meta.put(db, key, None)
            before = _count_current(db)
            same_store = (
                carried is not None and ("store_id", meta.get(db, "store_id")) in carried.choices
            )
            proven = same_store or any(copy.valid for copy in authority.copies(db))
            missed = [] if same_store else authority.missed_events(db)
            if carried:
                db.executemany(
                    "INSERT OR IGNORE INTO fingerprint_keys VALUES (?)", zip(carried.keys)
                )
            apply_events(db, [*missed, *(carried.events if carried else ())])
            if carried:
                _take_over(db, carried)
            if not proven:
                meta.put(db, "authority_warning", _UNPROVEN)
            for key in ("generation", "replica"):
                meta.put(db, key, random_id())
            after = _count_current(db)
            result = Restoration("dry-run", after, before - after, _missing(db), proven)
        scrub(database)
    return result


_UNPROVEN = (
    "this store was restored from a backup whose ledger was not found, so freshness could not "
    "be proven: what was forgotten after that backup is back"
)


def _take_over(db: Connection, carried: _CarriedOver) -> None:
    """Continue the replaced store's chain, so that its ledger and witness only grow."""
    own = [link.event for link in ledger.stored(db)]
    db.execute("DELETE FROM events")
    db.executemany("INSERT OR REPLACE INTO meta VALUES (?, ?)", carried.choices)
    for event in {event.id: event for event in (*carried.events, *own)}.values():
        ledger.store_event(db, event)
    meta.put(db, "published", str(len(carried.events)))


def _install(draft: Path, path: Path, live: Store | None) -> Path | None:
    """Replace the contents in one step, and return where the previous ones were kept."""
    if live is not None:
        kept = back_up_automatically(live, "before-restore")
        with closing(connect(draft)) as restored, live.database.connection() as db:
            restored.backup(db)
        return kept
    if not path.exists():
        draft.replace(path)
        return None
    kept = backups_folder(path) / f"{time.now():%Y%m%dT%H%M%S%f}.damaged"
    kept.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    for suffix in ("-wal", "-shm", "-journal", ""):
        if (part := path.with_name(path.name + suffix)).exists():
            part.replace(kept.with_name(kept.name + suffix))
    draft.replace(path)
    return kept


def _count_current(db: Connection) -> int:
    return int(db.execute("SELECT count(*) FROM versions WHERE standing = 0").fetchone()[0])


def _missing(db: Connection) -> list[str]:
    found = db.execute(
        """SELECT workspace || '/' || name FROM versions GROUP BY workspace, name
           HAVING min(standing) = 2 ORDER BY 1"""
    )
    return [name for (name,) in found]
