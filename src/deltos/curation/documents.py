"""Reading the JSON of a patch, which a model wrote or a person saved from one."""

import json
import re
from typing import Any

from ..model.errors import InvalidInput

_FENCED = re.compile(r"```(?:json)?\s*([\[{].*[\]}])\s*```", re.DOTALL | re.IGNORECASE)


def parse(text: str, name: str) -> Any:
    """One JSON value, bare or in the only code fence, after any reasoning in `think` tags."""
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
