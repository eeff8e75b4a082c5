"""Reading files as people save them, a piece at a time, and never writing to them."""

import json
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import IO, Any

from ..model.errors import InvalidInput
from ..text.decoding import decode_utf8, text_stream

#: The most characters in one line, or in one element of a JSON array.
MAX_VALUE_CHARS = 128 << 20
MAX_LINE_CHARS = 16 << 20
MAX_NESTING = 200
MAX_FILE_BYTES = 16 << 20

_CHUNK = 1 << 20
_SPACE = re.compile(r"\s*")
_DECODER = json.JSONDecoder(strict=False)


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
    """`text` starts on that `line` of `where`."""
    try:
        value = _DECODER.decode(text)
    except (ValueError, RecursionError) as error:
        raise _not_json(error, where, line) from error
    if text.count("[") + text.count("{") > MAX_NESTING:
        _check_nesting(value, where, line)
    return value


def json_lines(file: IO[str], where: object) -> Iterator[tuple[int, Any]]:
    """The value on each line that is not blank, with the line's number."""
    for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_CHARS + 1), ""), 1):
        if len(line) > MAX_LINE_CHARS:
            raise BadSource(where, f"longer than {MAX_LINE_CHARS:,} characters", number)
        # Joining two files leaves the second one's byte order mark in the middle.
        if text := line.lstrip("\ufeff").strip():
            yield number, parse_json(text, where, number)


def json_objects(file: Any, where: object) -> Iterator[tuple[int, Any]]:
    """From JSON Lines, or from the same objects saved as one array."""
    is_array = file.buffer.peek(400).lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n").startswith(b"[")
    return (json_array if is_array else json_lines)(file, where)


def json_array(file: IO[str], where: object) -> Iterator[tuple[int, Any]]:
    """Each element of the array that fills `file`, with its line. A lone object is one element."""
    window = _Window(file, where)
    if window.peek() == "{":
        yield window.line, window.value()
        if window.peek():
            raise BadSource(where, "there is more after the end of the object", window.line)
        return
    if window.take() != "[":
        raise BadSource(where, "expected a JSON array, which starts with [", window.line)
    while window.peek() != "]":
        yield window.line, window.value()
        if window.peek() != "]" and (found := window.take()) != ",":
            cause = "expected , or ]" if found else "the file ends too soon; is it complete?"
            raise BadSource(where, cause, window.line)
    window.take()
    if window.peek():
        raise BadSource(where, "there is more after the end of the array", window.line)


class _Window:
    """The part of a long JSON text that is in memory."""

    def __init__(self, file: IO[str], where: object) -> None:
        self._file, self._where = file, where
        self._text, self._at = "", 0
        self.line = 1

    def peek(self) -> str:
        """The next character that is not a space, or nothing at the end of the file."""
        while True:
            space = _SPACE.match(self._text, self._at)
            self._advance(space.end() if space else self._at)
            if self._at < len(self._text) or not self._fill():
                return self._text[self._at : self._at + 1]

    def take(self) -> str:
        found = self.peek()
        self._at += len(found)
        return found

    def value(self) -> Any:
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
                break
            except json.JSONDecodeError as error:
                cut = error.pos > len(self._text) - 20 or error.msg.startswith("Unterminated")
                if cut and self._fill():
                    continue
                line = self.line + self._text.count("\n", self._at, error.pos)
                cause = "the file ends too soon; is it complete?" if cut else error.msg
                raise BadSource(self._where, f"not valid JSON: {cause}", line) from error
            except (ValueError, RecursionError) as error:
                raise _not_json(error, self._where, self.line) from error
        _check_nesting(value, self._where, self.line)
        self._advance(end)
        return value

    def _advance(self, to: int) -> None:
        self.line += self._text.count("\n", self._at, to)
        self._at = to

    def _fill(self) -> bool:
        """Doubles what is held, so that a long element is parsed only a few times."""
        held = len(self._text) - self._at
        if held >= MAX_VALUE_CHARS:
            cause = f"one element is longer than {MAX_VALUE_CHARS:,} characters"
            raise BadSource(self._where, cause, self.line)
        more = self._file.read(min(max(_CHUNK, held), MAX_VALUE_CHARS - held))
        if more:
            self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)


def _not_json(error: Exception, where: object, line: int) -> BadSource:
    if isinstance(error, json.JSONDecodeError):
        cause = f"not valid JSON: {error.msg.removesuffix(' at')} at column {error.colno}"
        return BadSource(where, cause, line + error.lineno - 1)
    if isinstance(error, RecursionError):
        return BadSource(where, f"nested more than {MAX_NESTING} levels deep", line)
    return BadSource(where, "a number has too many digits", line)


def _check_nesting(value: Any, where: object, line: int) -> None:
    level: list[Any] = [[value]]
    for _ in range(MAX_NESTING + 1):
        level = [
            inner
            for outer in level
            for inner in (outer.values() if isinstance(outer, dict) else outer)
            if isinstance(inner, dict | list)
        ]
        if not level:
            return
    raise _not_json(RecursionError(), where, line)
