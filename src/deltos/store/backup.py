"""Backing up, salvaging a damaged store, and restoring without reviving what was taken back.

What is salvaged is a backup, not a store: the damage may have taken tombstones with it, so it is
checked against the ledger like any other old copy. An import's dry run works on a copy too.
"""

import shutil
import sqlite3
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC
from itertools import islice
from pathlib import Path
from sqlite3 import Connection
from typing import Any

from ..model import time
from ..model.errors import BadBackup, InvalidInput, NotAStore, StoreDamaged
from ..model.events import Event
from ..model.people import OPERATOR
from ..model.refs import random_id
from . import index, ledger, meta, migrations
from .changeset import ChangeMeta, Changeset
from .database import Database, connect, named_failures
from .erasure import scrub
from .files import backups_folder, create_private
from .ledger import Ledger
from .store import Store, apply_events

_AUTOMATIC_BACKUPS_KEPT = 5
_STEPS_PER_CHANGESET = 1000


@dataclass(frozen=True, slots=True)
class Restoration:
    """What a restore did, or would do."""

    mode: str
    records: int
    #: Records in the backup that were forgotten or corrected since, and are not served.
    blocked: int
    #: Records whose current version is newer than the backup. No older one stands in.
    missing_current_content: list[str]
    #: False if no ledger was found to check the backup against.
    freshness_proven: bool
    previous_store: Path | None = None
    #: The settings that came with the backup of a store that is new here.
    settings: list[str] = field(default_factory=list)
    #: Those that connect to other machines, and have to be set again.
    settings_left_out: list[str] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class _CarriedOver:
    """The state that a restored store inherits from the one that it replaces."""

    events: list[Event] = field(default_factory=list)
    keys: list[str] = field(default_factory=list)
    choices: list[tuple[str, str]] = field(default_factory=list)


def back_up(store: Store, target: Path, attachment: str | None = None) -> None:
    """Write a consistent copy, which refuses to be opened as a store, beside any writer.

    `attachment` is any text that should travel with it. `restore` hands it back.
    """
    if target.exists():
        raise InvalidInput(f"{target} exists already; choose a new name")
    with scratch_beside(target) as draft:
        with store.read(OPERATOR) as gate, closing(connect(draft)) as copy:
            gate._db.backup(copy)
            copy.execute("PRAGMA journal_mode = DELETE")
            meta.put(copy, "quarantined", time.iso(time.now()))
            meta.put(copy, "stamps", None)
            meta.put(copy, "attachment", attachment)
        draft.replace(target)


def back_up_automatically(store: Store, occasion: str) -> Path:
    """Write an automatic backup. Only the latest few are kept, and an erasure removes them all."""
    folder = backups_folder(store.path)
    target = folder / f"{time.now():%Y%m%dT%H%M%S%f}-{occasion}.db"
    back_up(store, target)
    for old in sorted(folder.glob("*.db"))[:-_AUTOMATIC_BACKUPS_KEPT]:
        old.unlink()
    return target


def restore(
    source: Path, path: Path, *, apply: bool, strict: bool = False
) -> tuple[Restoration, str | None]:
    """Check a copy of `source` against the ledger, then put it in the place of `path`.

    Return the outcome, and the backup's attachment if it has one.
    """
    path = path.expanduser().resolve()
    live = _open_if_sound(path, strict)
    try:
        # Among the automatic backups, so that an erasure removes what a kill leaves behind.
        with scratch_beside(backups_folder(path) / path.name) as draft:
            _copy_checked(source, draft)
            result, attachment = _bring_up_to_date(
                draft, Ledger(path, strict=strict), _carried_over(live)
            )
            if not apply:
                return result, attachment
            previous = _install(draft, path, live)
    finally:
        if live:
            live.close()
    Store.open(path, strict=strict, trusting=True).close()
    return replace(result, mode="apply", previous_store=previous), attachment


@contextmanager
def scratch_beside(beside: Path) -> Iterator[Path]:
    """Yield an empty private file on the same disk as `beside`."""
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
        with store.read(OPERATOR) as gate:
            sound = gate._db.execute("PRAGMA quick_check(1)").fetchone()[0] == "ok"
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
    with live.read(OPERATOR) as gate:
        db = gate._db
        return _CarriedOver(
            events=[link.event for link in ledger.stored(db)],
            keys=[key for (key,) in db.execute("SELECT key FROM fingerprint_keys")],
            choices=db.execute(
                "SELECT * FROM meta WHERE key IN ('store_id', 'strict') OR key LIKE 'placement:%'"
            ).fetchall(),
        )


def _bring_up_to_date(
    draft: Path, ledger_files: Ledger, carried: _CarriedOver | None
) -> tuple[Restoration, str | None]:
    database = Database(draft)
    with closing(database):
        with database.writing() as db:
            migrations.migrate(db, draft)
            attachment = meta.get(db, "attachment")
            for key in ("quarantined", "stamps", "attachment"):
                meta.put(db, key, None)
            before = _count_current(db)
            same_store = (
                carried is not None and ("store_id", meta.get(db, "store_id")) in carried.choices
            )
            proven = same_store or any(copy.valid for copy in ledger_files.copies(db))
            missed = [] if same_store else ledger_files.missed_events(db)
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
    return result, attachment


_UNPROVEN = (
    "this store was restored from a backup, and no record of what was forgotten later was found "
    "here: anything forgotten after that backup is back. If the backup was fresh, accept it"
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
        with closing(connect(draft)) as restored, live._database.connection() as db:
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


_DERIVED = (
    "postings",
    "statement",
    "change_hints",
    "entries",
    "spaces",
    "speakers",
    "vocabulary",
    "vectors",
    "sketches",
    "term_vectors",
    "unembedded",
)
_HEADER, _PAGE = 100, 4096
#: After this many unreadable rows in a row, the rest of a table is given up.
_MAX_GAP = 200_000

Row = tuple[Any, ...]


@dataclass(frozen=True, slots=True)
class Salvaged:
    """What could be read of a damaged store, and where it was written."""

    file: Path
    versions: int
    #: Tables of which some rows could not be read.
    incomplete: list[str]
    next_step: str


def salvage(source: Path, target: Path) -> Salvaged:
    """Copy every readable row of a damaged store into a new backup.

    `source` is only read, and is best not in use.
    """
    if target.exists():
        raise InvalidInput(f"{target} exists already; choose a new name")
    with scratch_beside(target) as draft:
        formats = range(1, migrations.FORMAT + 1)
        empties = [_empty_store(draft.with_name(f"format-{n}.db"), n) for n in formats]
        with closing(_open_copy(source, draft.with_name("damaged.db"), empties)) as old:
            # Rows fit only the tables of their own format, and the header may not say which.
            tables = _table_names(old)
            closest = min(empties, key=lambda empty: len(empty.tables ^ tables))
            shutil.copyfile(closest.path, draft)
            with closing(connect(draft)) as new:
                new.execute("BEGIN")
                incomplete = _copy_tables(old, new, source)
                (versions,) = new.execute("SELECT count(*) FROM versions").fetchone()
                new.commit()
        draft.replace(target)
    return Salvaged(target, versions, incomplete, f"deltos restore {target} --apply")


@dataclass(frozen=True, slots=True)
class _EmptyStore:
    """A new store of one format, which stands in for what a damaged file has lost."""

    path: Path
    tables: set[str]


def _empty_store(path: Path, format_number: int) -> _EmptyStore:
    create_private(path)
    with closing(connect(path)) as db:
        db.execute("BEGIN")
        migrations.migrate(db, path, up_to=format_number)
        db.commit()
        return _EmptyStore(path, _table_names(db))


def _table_names(db: Connection) -> set[str]:
    return {name for (name,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}


def _open_copy(source: Path, copy: Path, empties: list[_EmptyStore]) -> Connection:
    """Try the file as it is, then with a new header, then with each format's first page."""
    pages = [empty.path.read_bytes()[:_PAGE] for empty in reversed(empties)]
    for repair in (b"", pages[0][:_HEADER], *pages):
        create_private(copy)
        for suffix in ("", "-wal", "-journal"):
            with suppress(FileNotFoundError):
                shutil.copyfile(f"{source}{suffix}", f"{copy}{suffix}")
        with copy.open("r+b") as file:
            file.write(repair)
            file.seek(28)
            file.write(bytes(4))  # a page count of 0 means "see the file's size"
        db = connect(copy)
        db.text_factory = lambda data: data.decode(errors="replace")
        with suppress(sqlite3.DatabaseError):
            if "versions" in _table_names(db):
                return db
        db.close()
    raise StoreDamaged(f"nothing in {source} can be read as a Deltos store; restore a backup")


def _copy_tables(old: Connection, new: Connection, source: Path) -> list[str]:
    incomplete: list[str] = []
    tables = new.execute("SELECT name, sql FROM sqlite_master WHERE type = 'table'").fetchall()
    ledgers = sorted(source.parent.glob(f"{source.stem}-*.ledger"), key=lambda p: p.stat().st_mtime)
    if ledgers:  # in case the store's own record of its id is lost
        meta.put(new, "store_id", ledgers[-1].stem.rpartition("-")[2])
    events = []
    for name, sql in tables:
        if name.startswith(("sqlite_", *_DERIVED)):
            continue
        read = _keyed_rows if "WITHOUT ROWID" in sql else _numbered_rows
        for row in read(old, name, incomplete):
            with suppress(sqlite3.DatabaseError, ValueError, KeyError, TypeError):
                if name == "events":
                    events.append(Event.from_json(row[-1]))
                else:
                    new.execute(
                        f"INSERT OR REPLACE INTO {name} VALUES ({', '.join('?' * len(row))})", row
                    )
    migrations.migrate(new, source)
    index.rebuild(new)
    apply_events(new, events)  # chains them anew, and puts back tombstones that were lost
    for key in ("published", "stamps"):
        meta.put(new, key, None)
    meta.put(new, "quarantined", time.iso(time.now()))
    return sorted(set(incomplete))


def _numbered_rows(db: Connection, table: str, incomplete: list[str]) -> Iterator[Row]:
    """Yield the readable rows, stepping over damage one row number at a time."""
    following = gap = 0
    while gap < _MAX_GAP:
        try:
            # One row a query: the driver reads ahead, and would lose the row before a bad page.
            row = db.execute(
                f"SELECT rowid, * FROM {table} WHERE rowid >= ? LIMIT 1", (following,)
            ).fetchone()
        except sqlite3.DatabaseError:
            if not gap:
                incomplete.append(table)
            following, gap = following + 1, gap + 1
            continue
        if row is None:
            return
        following, gap = max(following, row[0]) + 1, 0
        yield row[1:]


def _keyed_rows(db: Connection, table: str, incomplete: list[str]) -> Iterator[Row]:
    """Yield the rows that can be read from each end of a table, as far as the damage."""
    for order in ("", "ORDER BY 1 DESC"):
        try:
            yield from db.execute(f"SELECT * FROM {table} NOT INDEXED {order}")
            return
        except sqlite3.DatabaseError:
            incomplete.append(table)


def dry_run(
    store: Store | None,
    path: Path,
    change_meta: ChangeMeta,
    steps: Iterable[Callable[[Changeset], object]],
) -> None:
    """Run `steps` on a temporary copy of the store at `path`, or on an empty one if it is `None`.

    A long transaction that is rolled back in the store itself would lock out live turns.
    """
    with named_failures(path), closing(sqlite3.connect("", isolation_level=None)) as copy:
        if store:
            with store.read(OPERATOR) as gate:
                gate._db.backup(copy)
        copy.execute("PRAGMA journal_mode = OFF")
        copy.execute("BEGIN")
        migrations.migrate(copy, path)
        pending = iter(steps)
        while batch := list(islice(pending, _STEPS_PER_CHANGESET)):
            change = Changeset(copy, change_meta, time.now(), store.zone if store else UTC)
            for step in batch:
                step(change)
