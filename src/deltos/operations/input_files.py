"""Reading the small files that a command is given, however they were saved."""

import json
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from ..model.errors import InvalidInput
from ..text.decoding import decode

MAX_BYTES = 16 << 20
_CONTENT = re.compile(r"\S")


def read_text(path: Path, limit: int = MAX_BYTES) -> str:
    """`-` is standard input."""
    try:
        if str(path) == "-":
            data = sys.stdin.buffer.read(limit + 1)
        else:
            with path.expanduser().open("rb") as file:
                data = file.read(limit + 1)
    except OSError as error:
        raise InvalidInput(f"cannot read {path}: {error.strerror}") from error
    if len(data) > limit:
        raise InvalidInput(f"{path} is larger than {limit >> 20} MiB")
    return decode(data, path).removesuffix("\x1a")  # the end-of-file mark of old Windows tools


def read_json(path: Path, parse_float: Callable[[str], object] = float) -> object:
    values = list(json_values(read_text(path), path, parse_float))
    if not values:
        raise InvalidInput(f"{path} is empty")
    if len(values) > 1:
        raise InvalidInput(f"{path}, line {values[1][0]}: only one JSON value is expected")
    return values[0][1]


def json_rows(text: str, path: Path) -> list[tuple[str, object]]:
    """The items of a JSON list, or the values of JSON Lines, each with where it stands."""
    values = list(json_values(text, path))
    if len(values) == 1 and isinstance(items := values[0][1], list):
        return [(f"{path}, item {place}", item) for place, item in enumerate(items, 1)]
    return [(f"{path}, line {line}", value) for line, value in values]


def json_values(
    text: str, path: Path, parse_float: Callable[[str], object] = float
) -> Iterator[tuple[int, object]]:
    """Each top-level value, with the line on which it starts."""
    decoder = json.JSONDecoder(parse_float=parse_float, object_pairs_hook=_without_repeats)
    line, counted, end = 1, 0, 0
    while found := _CONTENT.search(text, end):
        line += text.count("\n", counted, found.start())
        counted = found.start()
        try:
            value, end = decoder.raw_decode(text, counted)
        except json.JSONDecodeError as error:
            raise InvalidInput(f"{path}, line {error.lineno}: not JSON ({error.msg})") from error
        except RecursionError as error:
            raise InvalidInput(f"{path}, line {line}: it is nested too deeply") from error
        except ValueError as error:
            raise InvalidInput(f"{path}, from line {line}: {error}") from error
        yield line, value


def _without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    found: dict[str, object] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {key!r} is given twice")
        found[key] = value
    return found
