"""Reading the small files that a command is given, however they were saved."""

import sys
from collections.abc import Callable
from pathlib import Path

from ..model.errors import InvalidInput
from ..text.decoding import decode
from ..text.json_reader import JsonReader

MAX_BYTES = 16 << 20


def read_text(path: Path, limit: int = MAX_BYTES) -> str:
    """Return a file's text, or that of standard input for `-`."""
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
    """Return the only JSON value in the file."""
    return JsonReader(path, strict=True, parse_float=parse_float).value(read_text(path))


def json_rows(text: str, path: Path) -> list[tuple[str, object]]:
    """Return the items of a JSON list, or the values of JSON Lines, each with where it stands."""
    return JsonReader(path, strict=True).rows(text)
