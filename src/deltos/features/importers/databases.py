"""Reading another program's SQLite file, perhaps while it runs, without changing it."""

import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

from ...store.database import connect
from ...text.decoding import decode
from .entry import Entry
from .files import BadSource, existing

_PAGE = 500


class Tables:
    """No statement stays open while rows are handled, so the file's owner is never kept waiting."""

    def __init__(self, db: sqlite3.Connection, path: Path) -> None:
        self._db = db
        self._path = path

    def columns(self, table: str) -> set[str]:
        found = self._db.execute(
            """SELECT lower(c.name) FROM sqlite_master t, pragma_table_info(t.name) c
               WHERE t.type = 'table' AND t.name = ? COLLATE NOCASE""",
            (table,),
        )
        return {name for (name,) in found}

    def rows(
        self, table: str, where: str = "1", *values: object, columns: str = "*"
    ) -> Iterator[Entry]:
        """In the order of their insertion. A table that is not there has none."""
        if not self.columns(table):
            return
        ids = self.values(f"SELECT rowid FROM {table} WHERE {where} ORDER BY rowid", *values)
        for start in range(0, len(ids), _PAGE):
            page = ", ".join(map(str, ids[start : start + _PAGE]))
            cursor = self._db.execute(
                f"SELECT rowid, {columns} FROM {table} WHERE rowid IN ({page}) ORDER BY rowid"
            )
            names = [column[0] for column in cursor.description[1:]]
            for rowid, *row in cursor.fetchall():
                cells = dict(zip(names, (_cell(self._path, cell) for cell in row), strict=True))
                yield Entry(cells, f"{self._path}, row {rowid} of {table}")

    def values(self, query: str, *values: object) -> list[object]:
        return [row[0] for row in self._db.execute(query, values)]


@contextmanager
def open_tables(path: Path, what: str, needed: Mapping[str, str]) -> Iterator[Tables]:
    """`needed` names the columns, by table, without which the file is not `what`."""
    path = existing(path).resolve()
    try:
        # Opening a closed WAL database, even to read, would leave two files beside it.
        closed = not path.with_name(path.name + "-wal").exists() and _is_wal(path)
        stamp = path.stat().st_mtime_ns
        with closing(connect(path, "mode=ro&immutable=1" if closed else "mode=ro")) as db:
            db.text_factory = partial(_text, path)
            tables = Tables(db, path)
            for table, columns in needed.items():
                if lacking := sorted(set(columns.split()) - tables.columns(table)):
                    raise BadSource(path, f"this is not {what}: it has no {table}.{lacking[0]}")
            yield tables
        if closed and path.stat().st_mtime_ns != stamp:
            raise BadSource(path, "its program started while it was being read; try again")
    except sqlite3.DatabaseError as error:
        if getattr(error, "sqlite_errorcode", 0) == sqlite3.SQLITE_NOTADB:
            raise BadSource(path, f"this is not a SQLite database, so not {what}") from error
        raise BadSource(path, f"it cannot be read ({error})") from error
    except OSError as error:
        raise BadSource(path, error.strerror or str(error)) from error


def _is_wal(path: Path) -> bool:
    """Asked of SQLite. Reading the header here would drop any lock that this process holds."""
    with closing(connect(path, "mode=ro&nolock=1")) as db:
        try:
            db.execute("PRAGMA schema_version")
        except sqlite3.OperationalError as error:  # WAL cannot be read without locks
            return error.sqlite_errorcode == sqlite3.SQLITE_CANTOPEN
    return False


def _text(path: Path, data: bytes) -> str:
    """Decode a cell. SQLite's text is UTF-8, but a program can store any bytes as text."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return decode(data, path)


def _cell(path: Path, value: object) -> object:
    return _text(path, value) if isinstance(value, bytes) else value
