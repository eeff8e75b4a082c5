"""Reading another program's files without changing them: text, JSON, times and SQLite.

Every fault in a source is raised as `BadSource`, with the file and the place in it.
"""

import re
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager
from datetime import UTC, datetime, timedelta
from functools import lru_cache, partial
from math import isfinite
from pathlib import Path
from typing import IO, Any

from ...model.errors import InvalidInput
from ...model.refs import check_name
from ...model.time import aware
from ...text.decoding import decode, text_stream
from ...text.json_reader import MAX_LINE_CHARS, JsonReader
from ...text.patterns import lazy_pattern
from ...text.secrets import remove_secrets
from .items import LeftOut

#: A reader may put a prefix before an id, and the store's limit is 512.
MAX_ID_BYTES = 400

_MONTHS = "january february march april may june july august september october november december"
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SECONDS = lazy_pattern(r"\d{9,19}(?:\.\d+)?")
_CLOCK = lazy_pattern(
    r"""(?:(?<=\d)t|\b)(?P<hour>\d{1,2})
        (?::(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?|(?=\s*[ap]\.?m\b))
        \s*(?:(?P<half>[ap])\.?m\b\.?)?
        \s*(?P<zone>z\b|utc|gmt|ut\b)?
        \s*(?:(?P<sign>[+-])(?P<hours>\d{1,2}):?(?P<minutes>\d\d)?\b)?""",
    re.VERBOSE,
)
_FILLER = lazy_pattern(
    r"\([^)]*\)|(?<=\d)(?:st|nd|rd|th)\b|\b(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*|at|on|of|utc)\b"
)

_WORD = lazy_pattern(r"[\w.: -]{1,40}")
_ROWS_PER_QUERY = 500
_LOCK_TIMEOUT = 60.0  # in seconds


class BadSource(InvalidInput):
    """A source cannot be read. The message names the file, the place in it and the cause."""

    code = "bad_source"

    def __init__(self, where: object, cause: str, line: int | None = None) -> None:
        super().__init__(f"{where}, line {line}: {cause}" if line else f"{where}: {cause}")


def existing_file(path: Path) -> Path:
    path = path.expanduser().absolute()
    if not path.exists():
        raise BadSource(path, "there is no such file")
    if path.is_dir():
        raise BadSource(path, "this is a folder; name a file")
    return path


@contextmanager
def open_text(path: Path) -> Iterator[IO[str]]:
    try:
        with existing_file(path).open("rb") as file, as_text(file, path) as text:
            yield text
    except OSError as error:
        raise BadSource(path, error.strerror or str(error)) from error


def as_text(file: Any, where: object) -> AbstractContextManager[IO[str]]:
    """Open a binary stream as text, unless it is an archive or a database."""
    start = file.peek(400)
    for magic, kind in ((b"PK\x03\x04", "a zip archive"), (b"\x1f\x8b", "compressed")):
        if start.startswith(magic):
            raise BadSource(where, f"this is {kind}; unpack it first")
    if start.startswith(b"SQLite format 3"):
        raise BadSource(where, "this is a SQLite database; `deltos import --help` lists readers")
    return text_stream(file, where)


def read_text(path: Path, limit: int = MAX_LINE_CHARS) -> str:
    with open_text(path) as file:
        text = file.read(limit + 1)
    if len(text) > limit:
        raise BadSource(path, f"it is longer than the limit of {limit:,} characters")
    return text


def read_json(path: Path) -> Any:
    return parse_json(read_text(path), path)


def parse_json(text: str, where: object, line: int = 1) -> Any:
    """Return the value in `text`, which starts on that `line` of `where`."""
    return source_json(where).value(text, line)


def source_json(where: object) -> JsonReader:
    """Return a reader for another program's JSON, whose faults are raised as `BadSource`."""
    return JsonReader(where, error=BadSource, repeated_keys=True)


class SourceRow:
    """One JSON object or database row of a source, whose errors name its place.

    Keys match in any case and style: `created_at`, `createdAt`, `Created At`. A null counts as
    missing, and keys that nobody asks for are ignored.
    """

    __slots__ = ("_line", "_values", "_where")

    def __init__(self, values: object, where: object, line: int | None = None) -> None:
        self._where, self._line = where, line
        if not isinstance(values, dict):
            raise self.error(f"expected an object, not {_type_name(values)}")
        self._values: dict[str, Any] = {_folded_key(key): value for key, value in values.items()}
        if len(self._values) < len(values):
            for key, value in values.items():
                if self._values[_folded_key(key)] != value:
                    raise self.error(f"the key {key!r} is given twice, with different values")

    def error(self, cause: str) -> BadSource:
        return BadSource(self._where, cause, self._line)

    def __contains__(self, key: str) -> bool:
        return _folded_key(key) in self._values

    def get(self, key: str) -> Any:
        return self._values.get(_folded_key(key))

    def other_keys(self, known: Iterable[str]) -> list[str]:
        """Return the keys besides `known` that have a value, folded as they are compared."""
        asked = set(map(_folded_key, known))
        held = (key for key, value in self._values.items() if value not in (None, "", [], {}))
        return [key for key in held if key not in asked]

    def text(self, key: str) -> str:
        """Return a value as text: empty if it is missing, and a number as its digits."""
        value = self.get(key)
        if isinstance(value, str):
            return value
        if isinstance(value, dict | list | bool):
            raise self.error(f"{key!r} must be text, not {_type_name(value)}")
        return "" if value is None else str(value)

    def keyword(self, key: str) -> str:
        """Return one of a fixed set of words in lower case, or nothing if it is missing."""
        return self.text(key).strip().lower()

    def name(self, key: str, default: str | None = None) -> str:
        """Return a value that can serve as an id. Without a `default` it is required."""
        value = self.get(key)
        if (
            isinstance(value, str)
            and 0 < len(value) < 100
            and value.isprintable()
            and value.strip()
        ):
            return value.strip()
        whole = isinstance(value, float) and value.is_integer()  # as a spreadsheet writes 7
        text = str(int(value)) if whole else self.text(key).strip()
        if not text and default is None:
            raise self.error(f"{key!r} is missing or empty")
        if not text and not default:
            return ""
        try:
            return check_name(text or default or "", repr(key), MAX_ID_BYTES)
        except InvalidInput as error:
            raise self.error(str(error)) from error

    def timestamp(self, key: str, default: datetime | None = None) -> datetime:
        found = self.optional_timestamp(key) or default
        if found is None:
            raise self.error(f"{key!r} is missing")
        return found

    def optional_timestamp(self, key: str) -> datetime | None:
        value = self.get(key)
        try:
            return None if value in (None, "") else parse_timestamp(value)
        except ValueError as error:
            raise self.error(f"{key!r}: {error}") from error

    def number(self, key: str, default: float) -> float:
        value = self.get(key)
        try:
            number = default if value in (None, "") else float(value)
        except (TypeError, ValueError, OverflowError) as error:
            raise self.error(f"{key!r} must be a number") from error
        return number if isfinite(number) else default

    def mapping(self, key: str) -> Mapping[str, Any]:
        """Return a nested object whose keys are data, and so are kept as they are."""
        found: dict[str, Any] = self._container(key, dict)
        return found

    def values(self, key: str) -> list[Any]:
        found: list[Any] = self._container(key, list)
        return found

    def within(self, key: str) -> "SourceRow":
        return self.wrap(self.mapping(key))

    def entries(self, key: str) -> Iterator["SourceRow"]:
        return map(self.wrap, self.values(key))

    def wrap(self, values: object) -> "SourceRow":
        """Return `values` as a row whose errors name the same place as this one's."""
        return SourceRow(values, self._where, self._line)

    def _container(self, key: str, kind: type) -> Any:
        value = self.get(key)
        if isinstance(value, str) and value.strip():  # a database column that holds JSON
            value = parse_json(value, f"{self._where}, {key}", self._line or 1)
        if value in (None, ""):
            return kind()
        if not isinstance(value, kind):
            raise self.error(f"{key!r} must be {_type_name(kind())}, not {_type_name(value)}")
        return value


def quoted_word(word: str) -> str:
    """Quote a source's name for a kind of thing, unless it is too odd to be one."""
    return repr(word) if _WORD.fullmatch(word) and remove_secrets(word) == word else "'?'"


@lru_cache(maxsize=512)
def _folded_key(key: str) -> str:
    return key.casefold().replace("_", "").replace("-", "").replace(" ", "")


def _type_name(value: object) -> str:
    kinds = {dict: "an object", list: "a list", str: "text", bool: "true or false"}
    return "null" if value is None else kinds.get(type(value), "a number")


def parse_timestamp(value: object) -> datetime:
    """Parse a time in any common notation, as UTC unless it names a zone.

    Raises `ValueError` with the cause. It never guesses which of two numbers is the month.
    """
    try:
        timestamp = aware(_parse_time(value))
    except OverflowError as error:
        raise ValueError(f"{_excerpt(value)} is out of range for a time") from error
    if not 1900 <= timestamp.year < 9000:
        raise ValueError(f"{_excerpt(value)} is not between the years 1900 and 8999")
    return timestamp


def _parse_time(value: object) -> datetime:
    text = str(value).strip() if isinstance(value, str | int | float) else ""
    if _SECONDS.fullmatch(text) and not re.fullmatch(r"(?:19|20)\d{12}", text):
        return _since_1970(float(text))
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        pass
    try:
        return _parse_written_time(text[:100].lower())
    except _AmbiguousDate as error:
        raise ValueError(
            f"{_excerpt(value)} could be day first or month first; write it as YYYY-MM-DD"
        ) from error
    except ValueError as error:
        raise ValueError(
            f"{_excerpt(value)} is not a time; write it like 2026-03-14T09:30:00Z"
        ) from error


class _AmbiguousDate(ValueError):
    pass


def _since_1970(number: float) -> datetime:
    """Read seconds, or milli-, micro- or nanoseconds, whichever gives a year before 5000."""
    while number > 1e11:
        number /= 1000
    return _EPOCH + timedelta(seconds=number)


def _parse_written_time(text: str) -> datetime:
    if re.fullmatch(r"\d{14}", text):
        return datetime.strptime(text, "%Y%m%d%H%M%S")
    clock = _CLOCK.search(text)
    if clock is None:
        return _parse_date(text)
    hour = int(clock["hour"])
    if clock["half"]:
        if not 1 <= hour <= 12:
            raise ValueError(text)
        hour = hour % 12 + (12 if clock["half"] == "p" else 0)
    offset = timedelta(hours=int(clock["hours"] or 0), minutes=int(clock["minutes"] or 0))
    timestamp = _parse_date(f"{text[: clock.start()]} {text[clock.end() :]}").replace(
        hour=hour,
        minute=int(clock["minute"] or 0),
        second=int(clock["second"] or 0),
        microsecond=int((clock["fraction"] or "").ljust(6, "0")[:6]),
    )
    return timestamp + offset if clock["sign"] == "-" else timestamp - offset


def _parse_date(text: str) -> datetime:
    first, second, third = re.findall(r"\d+|[^\W\d]+", _FILLER.sub(" ", text))
    if len(first) == 4 and first.isdigit():
        return datetime(int(first), _parse_month(second), int(third))
    if len(third) != 4:
        raise ValueError(text)
    if first.isdigit() and second.isdigit():
        dotted = f"{first}.{second}." in text  # only ever written day first
        if not dotted and max(int(first), int(second)) <= 12 and int(first) != int(second):
            raise _AmbiguousDate(text)
        month_first = not dotted and int(second) > 12
    else:
        month_first = second.isdigit()
    month, day = (first, second) if month_first else (second, first)
    return datetime(int(third), _parse_month(month), int(day))


def _parse_month(word: str) -> int:
    for number, name in enumerate(_MONTHS.split(), 1):
        if len(word) >= 3 and name.startswith(word):
            return number
    return int(word)


def _excerpt(value: object) -> str:
    return repr(value)[:60]


class SourceTables:
    """The tables of another program's SQLite file, read a page at a time.

    No statement stays open while rows are handled, so that program is never kept waiting.
    """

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
    ) -> Iterator[SourceRow]:
        """Yield a table's rows in the order of their insertion, or none if it does not exist."""
        if not self.columns(table):
            return
        ids = self.values(f"SELECT rowid FROM {table} WHERE {where} ORDER BY rowid", *values)
        for start in range(0, len(ids), _ROWS_PER_QUERY):
            page = ", ".join(map(str, ids[start : start + _ROWS_PER_QUERY]))
            cursor = self._db.execute(
                f"SELECT rowid, {columns} FROM {table} WHERE rowid IN ({page}) ORDER BY rowid"
            )
            names = [column[0] for column in cursor.description[1:]]
            for rowid, *row in cursor.fetchall():
                cells = dict(
                    zip(names, (_decode_cell(self._path, cell) for cell in row), strict=True)
                )
                yield SourceRow(cells, f"{self._path}, row {rowid} of {table}")

    def values(self, query: str, *values: object) -> list[object]:
        return [row[0] for row in self._db.execute(query, values)]

    def count(self, table: str, where: str = "1", *values: object) -> int:
        query = f"SELECT count(*) FROM {table} WHERE {where}"
        return int(self._db.execute(query, values).fetchone()[0])

    def unread(self, *known: str) -> Iterator[LeftOut]:
        """Count the rows of each table besides `known`. Search indexes do not count."""
        query = "SELECT name FROM sqlite_master WHERE type = 'table' AND (rootpage > 0) = ?"
        indexes = ("sqlite_", *(f"{name}_" for name in self.values(query, False)))
        for name in map(str, self.values(query, True)):
            if name.lower() not in known and not name.startswith(indexes):
                rows = self.count('"{}"'.format(name.replace('"', '""')))
                yield LeftOut(f"rows of the table {quoted_word(name)}", rows)


@contextmanager
def open_tables(path: Path, what: str, needed: Mapping[str, str]) -> Iterator[SourceTables]:
    """Open a SQLite file to read. It is refused as not `what` if it lacks a `needed` column."""
    path = existing_file(path).resolve()
    try:
        # Opening a closed WAL database, even to read, would leave two files beside it.
        closed = not path.with_name(path.name + "-wal").exists() and _is_wal(path)
        stamp = path.stat().st_mtime_ns
        with closing(_connect(path, "mode=ro&immutable=1" if closed else "mode=ro")) as db:
            db.text_factory = partial(_decode_text, path)
            tables = SourceTables(db, path)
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


def _connect(path: Path, options: str) -> sqlite3.Connection:
    return sqlite3.connect(f"{path.as_uri()}?{options}", uri=True, timeout=_LOCK_TIMEOUT)


def _is_wal(path: Path) -> bool:
    """Ask SQLite whether a file is in WAL mode. Reading its header would drop our own locks."""
    with closing(_connect(path, "mode=ro&nolock=1")) as db:
        try:
            db.execute("PRAGMA schema_version")
        except sqlite3.OperationalError as error:  # WAL cannot be read without locks
            return error.sqlite_errorcode == sqlite3.SQLITE_CANTOPEN
    return False


def _decode_text(path: Path, data: bytes) -> str:
    """Decode a cell. SQLite's text is UTF-8, but a program can store any bytes as text."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return decode(data, path)


def _decode_cell(path: Path, value: object) -> object:
    return _decode_text(path, value) if isinstance(value, bytes) else value
