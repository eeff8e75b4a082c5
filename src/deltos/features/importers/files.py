"""Reading files as people save them, a piece at a time, and never writing to them."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import IO, Any

from ...model.errors import InvalidInput
from ...text.decoding import decode_utf8, text_stream
from ...text.json_reader import MAX_LINE_CHARS, JsonReader

MAX_FILE_BYTES = 16 << 20


class BadSource(InvalidInput):
    """The message names the file, the place in it and the cause."""

    code = "bad_source"

    def __init__(self, where: object, cause: str, line: int | None = None) -> None:
        super().__init__(f"{where}, line {line}: {cause}" if line else f"{where}: {cause}")


def existing(path: Path) -> Path:
    path = path.expanduser().absolute()
    if not path.exists():
        raise BadSource(path, "there is no such file")
    if path.is_dir():
        raise BadSource(path, "this is a folder; name a file")
    return path


@contextmanager
def open_text(path: Path) -> Iterator[IO[str]]:
    try:
        with existing(path).open("rb") as file, as_text(file, path) as text:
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


def read_hermes_file(path: Path) -> str:
    """Read a file that Hermes keeps in UTF-8, whatever encoding the command was given."""
    try:
        with existing(path).open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise BadSource(path, error.strerror or str(error)) from error
    if len(data) > MAX_FILE_BYTES:
        raise BadSource(path, f"it is longer than the limit of {MAX_FILE_BYTES:,} bytes")
    return decode_utf8(data)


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
