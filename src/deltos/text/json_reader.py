"""Reading JSON from a text or a stream, with errors that say where the fault is."""

import json
import re
from collections.abc import Callable, Iterator
from typing import IO, Any

from ..model.errors import InvalidInput

#: The most characters in one element of a streamed array.
MAX_VALUE_CHARS = 128 << 20
MAX_LINE_CHARS = 16 << 20
MAX_NESTING = 200

_CHUNK = 1 << 20
_CONTENT = re.compile(r"\S")
_FENCED = re.compile(r"```(?:json)?\s*([\[{].*[\]}])\s*```", re.DOTALL | re.IGNORECASE)
_CUT_OFF = "not valid JSON: it is cut off"
_TOO_DEEP = f"nested more than {MAX_NESTING} levels deep"


def _invalid_input(where: object, cause: str, line: int) -> InvalidInput:
    return InvalidInput(f"{where}, line {line}: {cause}")


class _RepeatedKey(ValueError):
    pass


class JsonReader:
    """Reads the JSON of one source, which its errors call `where`.

    `error` makes the exception from the source, the cause and the line. A repeated key is refused
    unless `repeated_keys` is set, and then the last one wins. A string may hold a bare control
    character, such as a line break, unless `strict` is set.
    """

    def __init__(
        self,
        where: object,
        *,
        error: Callable[[object, str, int], InvalidInput] = _invalid_input,
        repeated_keys: bool = False,
        strict: bool = False,
        parse_float: Callable[[str], object] = float,
    ) -> None:
        self._where, self._error = where, error
        self._decoder = json.JSONDecoder(
            object_pairs_hook=None if repeated_keys else _without_repeats,
            parse_float=parse_float,
            strict=strict,
        )

    def value(self, text: str, line: int = 1) -> Any:
        """Return the only value in `text`, which starts on that `line` of the source."""
        if not (first := _CONTENT.search(text)):
            raise self._fault("not valid JSON: it is empty", line)
        start = first.start()
        value, end = self._parse(text, start, line + text.count("\n", 0, start))
        if more := _CONTENT.search(text, end):
            line += text.count("\n", 0, more.start())
            raise self._fault("not valid JSON: only one JSON value is expected", line)
        return value

    def reply(self, text: str) -> Any:
        """Return the value in a model's reply: bare or in its only code fence, after `think`."""
        start = 0
        if text.lstrip().startswith("<think>"):
            start = len(text) - len(text.partition("</think>")[2])
        end, body = len(text), text[start:].lstrip()
        may_be_fenced = not body.startswith(("[", "{")) and body.count("```") == 2
        if may_be_fenced and (fenced := _FENCED.search(text, start)):
            start, end = fenced.span(1)
        return self.value(text[start:end], 1 + text.count("\n", 0, start))

    def rows(self, text: str) -> list[tuple[str, Any]]:
        """Return the items of a list, or else each top-level value, each after where it stands."""
        values = []
        line, start, end = 1, 0, 0
        while found := _CONTENT.search(text, end):
            line += text.count("\n", start, found.start())
            start = found.start()
            value, end = self._parse(text, start, line)
            values.append((f"{self._where}, line {line}", value))
        if len(values) == 1 and isinstance(items := values[0][1], list):
            return [(f"{self._where}, item {place}", item) for place, item in enumerate(items, 1)]
        return values

    def stream(self, file: IO[str]) -> Iterator[tuple[int, Any]]:
        """Yield each value with its line, from JSON Lines or from the same values as one array."""
        line = 1
        while (first := file.read(1)).isspace():
            line += first == "\n"
        return self._elements(file, first, line) if first == "[" else self._lines(file, first, line)

    def stream_lines(self, file: IO[str]) -> Iterator[tuple[int, Any]]:
        """Yield the number and the value of each line that is not blank."""
        return self._lines(file, "", 1)

    def stream_array(self, file: IO[str]) -> Iterator[tuple[int, Any]]:
        """Yield each element of an array with its line. A lone object counts as one element."""
        return self._elements(file, "", 1)

    def _lines(self, file: IO[str], taken: str, number: int) -> Iterator[tuple[int, Any]]:
        while line := taken + file.readline(MAX_LINE_CHARS + 1):
            if len(line) > MAX_LINE_CHARS:
                raise self._fault(f"longer than {MAX_LINE_CHARS:,} characters", number)
            # Joining two files leaves the second one's byte order mark in the middle.
            if text := line.lstrip("\ufeff").strip():
                yield number, self.value(text, number)
            taken, number = "", number + 1

    def _elements(self, file: IO[str], taken: str, line: int) -> Iterator[tuple[int, Any]]:
        window = _Window(file, taken, line, self._fault)
        if window.peek() == "{":
            yield window.line, self._next_value(window)
            if window.peek():
                raise self._fault("there is more after the end of the object", window.line)
            return
        if window.take() != "[":
            raise self._fault("expected a JSON array, which starts with [", window.line)
        while window.peek() != "]":
            yield window.line, self._next_value(window)
            if window.peek() != "]" and (found := window.take()) != ",":
                raise self._fault("expected , or ]" if found else _CUT_OFF, window.line)
        window.take()
        if window.peek():
            raise self._fault("there is more after the end of the array", window.line)

    def _next_value(self, window: "_Window") -> Any:
        while True:
            try:
                value, end = self._parse(window.text, window.at, window.line, column=False)
            except InvalidInput as fault:
                # The window may end inside the value, even in the middle of `true` or `\u00e9`.
                error = fault.__cause__
                if isinstance(error, json.JSONDecodeError) and _is_cut(error, 20) and window.fill():
                    continue
                raise
            window.advance(end)
            return value

    def _parse(self, text: str, start: int, line: int, *, column: bool = True) -> tuple[Any, int]:
        """Return the value at `start`, which is on `line`, and the position after it."""
        try:
            value, end = self._decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            cause = f"not valid JSON: {error.msg.removesuffix(' at')}"
            cause += f" at column {error.colno}" if column else ""
            line += text.count("\n", start, error.pos)
            raise self._fault(_CUT_OFF if _is_cut(error) else cause, line) from error
        except RecursionError as error:
            raise self._fault(_TOO_DEEP, line) from error
        except _RepeatedKey as error:
            raise self._fault(str(error), line) from error
        except ValueError as error:
            raise self._fault("a number has too many digits", line) from error
        brackets = text.count("[", start, end) + text.count("{", start, end)
        if brackets > MAX_NESTING and _is_too_deep(value):
            raise self._fault(_TOO_DEEP, line)
        return value, end

    def _fault(self, cause: str, line: int) -> InvalidInput:
        return self._error(self._where, cause, line)


class _Window:
    """The part of a long JSON text that is in memory, and the position reached in it."""

    def __init__(
        self, file: IO[str], text: str, line: int, fault: Callable[[str, int], InvalidInput]
    ) -> None:
        self._file, self._fault = file, fault
        self.text, self.at, self.line = text, 0, line

    def peek(self) -> str:
        """Return the next character that is not a space, or nothing at the end of the file."""
        while True:
            found = _CONTENT.search(self.text, self.at)
            self.advance(found.start() if found else len(self.text))
            if found or not self.fill():
                return self.text[self.at : self.at + 1]

    def take(self) -> str:
        found = self.peek()
        self.at += len(found)
        return found

    def advance(self, to: int) -> None:
        self.line += self.text.count("\n", self.at, to)
        self.at = to

    def fill(self) -> bool:
        """Double what is held, so that a long element is parsed only a few times."""
        held = len(self.text) - self.at
        if held >= MAX_VALUE_CHARS:
            cause = f"one element is longer than {MAX_VALUE_CHARS:,} characters"
            raise self._fault(cause, self.line)
        more = self._file.read(min(max(_CHUNK, held), MAX_VALUE_CHARS - held))
        if more:
            self.text, self.at = self.text[self.at :] + more, 0
        return bool(more)


def as_object(value: object, name: str) -> dict[str, Any]:
    """Return `value` if it is a JSON object, and otherwise refuse the source called `name`."""
    if not isinstance(value, dict):
        raise InvalidInput(f"{name} must be one JSON object")
    return value


def _is_cut(error: json.JSONDecodeError, margin: int = 0) -> bool:
    """Say whether the text ends in a string, or within `margin` characters of the fault."""
    return error.msg.startswith("Unterminated") or error.pos >= len(error.doc.rstrip()) - margin


def _is_too_deep(value: Any) -> bool:
    level: list[Any] = [[value]]
    for _ in range(MAX_NESTING + 1):
        level = [
            inner
            for outer in level
            for inner in (outer.values() if isinstance(outer, dict) else outer)
            if isinstance(inner, dict | list)
        ]
        if not level:
            return False
    return True


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Refuse a repeated key, which would silently drop the first of two lists of actions."""
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise _RepeatedKey(f"the key {key[:60]!r} is given twice")
        found[key] = value
    return found
