"""JSON for a model: a result that fits its budget, and a schema that every model API accepts."""

import json
from typing import Any

from ..model.errors import InvalidInput
from ..text.quoting import one_line

MAX_RESULT_CHARS = 12_000
_PAGE_CHARS = 8000


class ResultTooLarge(InvalidInput):
    code = "too_large"


def bounded(result: dict[str, Any]) -> str:
    """Drop items from the end of the longest list until `result` fits, and say so in it."""
    dropped = 0
    while len(text := json.dumps(result, ensure_ascii=False)) > MAX_RESULT_CHARS:
        longest = max(_lists(result), key=lambda each: len(json.dumps(each)), default=None)
        if longest is None:
            raise ResultTooLarge("the result is too large; ask for less")
        count = max(1, len(longest) // 8)
        del longest[-count:]
        dropped += count
        result["more"] = f"{dropped} items were left out for size; narrow the request to get them"
    return text.encode(errors="replace").decode()


def page_of(text: str, offset: int) -> tuple[str, str | None]:
    """Return the part of `text` from `offset` that fits a result, and how to get the rest."""
    page = text[offset : offset + _PAGE_CHARS]
    while len(json.dumps(one_line(page), ensure_ascii=False)) > _PAGE_CHARS + 2:
        page = page[: len(page) * 9 // 10]
    end = offset + len(page)
    return one_line(page), f"read again with offset {end}" if end < len(text) else None


def plain_schema(full: dict[str, Any]) -> dict[str, Any]:
    """A pydantic model's schema without unions, references, titles or bounds."""
    return _plain({**full, "description": None}, full.get("$defs", {}))


def _lists(value: object) -> list[list[Any]]:
    if isinstance(value, dict):
        return [found for item in value.values() for found in _lists(item)]
    if isinstance(value, list) and value:
        return [value] if len(value) > 1 else _lists(value[0])
    return []


def _plain(schema: dict[str, Any], definitions: dict[str, Any]) -> dict[str, Any]:
    if "anyOf" in schema:
        schema = {**schema["anyOf"][0], "description": schema.get("description")}
    if "$ref" in schema:
        schema = {
            **definitions[schema["$ref"].rpartition("/")[2]],
            "description": schema.get("description"),
        }
    plain = {
        key: schema[key] for key in ("type", "description", "enum", "required") if schema.get(key)
    }
    if "items" in schema:
        plain["items"] = _plain(schema["items"], definitions)
    if schema.get("type") == "object":
        plain["properties"] = {
            k: _plain(v, definitions) for k, v in schema.get("properties", {}).items()
        }
    return plain
