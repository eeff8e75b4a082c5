"""Reading the JSON that a person saved or a model wrote."""

import json
import re
import sys
from pathlib import Path
from typing import Any

from ..model.errors import InvalidInput
from ..text.decoding import decode

MAX_BYTES = 4 << 20

_FENCED = re.compile(r"```(?:json)?\s*([\[{].*[\]}])\s*```", re.DOTALL | re.IGNORECASE)


def read_file(path: Path) -> Any:
    """`-` is standard input."""
    try:
        if str(path) == "-":
            data = sys.stdin.buffer.read(MAX_BYTES + 1)
        else:
            with path.expanduser().open("rb") as file:
                data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InvalidInput(f"cannot read {path}: {error.strerror}") from error
    if len(data) > MAX_BYTES:
        raise InvalidInput(f"{path} is larger than {MAX_BYTES >> 20} MiB")
    return read_text(decode(data), str(path))


def read_text(text: str, name: str) -> Any:
    """One JSON value, bare or in the only code fence, after any reasoning in `think` tags."""
    text = text.rstrip("\x1a").lstrip("\ufeff")
    if text.lstrip().startswith("<think>"):
        text = text.partition("</think>")[2]
    if not text.strip():
        raise InvalidInput(f"{name} is empty")
    is_bare = text.lstrip()[0] in "[{"
    if not is_bare and text.count("```") == 2 and (fenced := _FENCED.search(text)):
        text = fenced[1]
    try:
        return json.loads(text, object_pairs_hook=_unique, strict=False)
    except json.JSONDecodeError as error:
        is_cut = error.pos >= len(text.rstrip()) or error.msg.startswith("Unterminated")
        where = f"line {error.lineno}, column {error.colno}: {error.msg}"
        raise InvalidInput(
            f"{name} is cut off" if is_cut else f"{name} is not JSON ({where})"
        ) from error
    except RecursionError as error:
        raise InvalidInput(f"{name} is nested too deeply") from error
    except ValueError as error:
        raise InvalidInput(f"{name}: {error}") from error


def as_object(value: object, name: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise InvalidInput(f"{name} must be one JSON object")
    return value


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A repeated key would silently drop the first of two lists of actions."""
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {key[:60]!r} is given twice")
        found[key] = value
    return found
