"""Getting what can still be read out of a damaged store.

The result is a backup, not a store: the damage may have taken tombstones with it, so it has to
pass the authority like any other old copy.
"""

import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from sqlite3 import Connection
from typing import Any

from ..model import time
from ..model.errors import InvalidInput, StoreDamaged
from ..model.events import Event
from . import index, meta, migrations
from .backup import scratch_beside
from .database import connect, create_private
from .store import apply_events

_DERIVED = (
    "postings",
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
_LONGEST_GAP = 200_000

Row = tuple[Any, ...]


@dataclass(frozen=True, slots=True)
class Salvaged:
    file: Path
    versions: int
    #: Tables of which some rows could not be read.
    incomplete: list[str]
    next_step: str


def salvage(source: Path, target: Path) -> Salvaged:
    """`source` is only read, and is best not in use."""
    if target.exists():
        raise InvalidInput(f"{target} exists already; choose a new name")
    with scratch_beside(target) as draft:
        with closing(connect(draft)) as new:
            new.execute("BEGIN")
            migrations.migrate(new, draft)
            new.commit()
            blank = draft.read_bytes()[:_PAGE]
            with closing(_open_copy(source, draft.with_name("damaged.db"), blank)) as old:
                new.execute("BEGIN")
                incomplete = _copy_tables(old, new, source)
            (versions,) = new.execute("SELECT count(*) FROM versions").fetchone()
            new.commit()
        draft.replace(target)
    return Salvaged(target, versions, incomplete, f"deltos restore {target} --apply")


def _open_copy(source: Path, copy: Path, blank: bytes) -> Connection:
    """Try the file as it is, then with a new header, then with a new first page."""
    for repaired in (0, _HEADER, _PAGE):
        create_private(copy)
        for suffix in ("", "-wal", "-journal"):
            with suppress(FileNotFoundError):
                shutil.copyfile(f"{source}{suffix}", f"{copy}{suffix}")
        with copy.open("r+b") as file:
            file.write(blank[:repaired])
            file.seek(28)
            file.write(bytes(4))  # a page count of 0 means "see the file's size"
        db = connect(copy)
        db.text_factory = lambda data: data.decode(errors="replace")
        with suppress(sqlite3.DatabaseError):
            if db.execute("SELECT 1 FROM sqlite_master WHERE name = 'versions'").fetchone():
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
    index.rebuild(new)
    apply_events(new, events)  # chains them anew, and puts back tombstones that were lost
    for key in ("published", "stamps"):
        meta.put(new, key, None)
    meta.put(new, "quarantined", time.iso(time.now()))
    return sorted(set(incomplete))


def _numbered_rows(db: Connection, table: str, incomplete: list[str]) -> Iterator[Row]:
    """Step over each unreadable stretch, a row number at a time."""
    following = gap = 0
    while gap < _LONGEST_GAP:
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
    """From each end as far as the damage."""
    for order in ("", "ORDER BY 1 DESC"):
        try:
            yield from db.execute(f"SELECT * FROM {table} NOT INDEXED {order}")
            return
        except sqlite3.DatabaseError:
            incomplete.append(table)
