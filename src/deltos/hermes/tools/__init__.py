"""The tools that Hermes's model can call. Each module here declares some `Tool`s."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from inspect import cleandoc
from typing import Any, TypeVar, get_type_hints

from ...model.errors import DeltosError, InvalidInput
from ...operations.base import Call, Params, parse, to_json
from ...runtime.discovery import declared_in

MAX_RESULT_CHARS = 12_000

P = TypeVar("P", bound=Params)
Answer = dict[str, Any]


@dataclass(frozen=True)
class Tool:
    name: str
    params: type[Params]
    run: Callable[[Call, Any], Answer]
    #: The values of the setting `tools` under which it is offered. All are always answered.
    sets: frozenset[str]

    @cached_property
    def schema(self) -> dict[str, Any]:
        full = self.params.model_json_schema()
        return {
            "name": self.name,
            "description": " ".join(cleandoc(self.run.__doc__ or "").split()),
            "parameters": _plain({**full, "description": None}, full.get("$defs", {})),
        }


def tool(name: str, *sets: str) -> Callable[[Callable[[Call, P], Answer]], Tool]:
    """Declare `run(call, params)`. Its docstring is what the model reads, on every request."""
    return lambda run: Tool(name, get_type_hints(run)["params"], run, frozenset(sets))


@cache
def tools() -> dict[str, Tool]:
    found = declared_in(__name__, Tool)
    return {each.name: each for each in sorted(found, key=lambda each: "core" not in each.sets)}


def answer(call: Call, name: str, arguments: object) -> str:
    """The tool's result as JSON. A `DeltosError` is left to the caller."""
    if name not in tools():
        raise InvalidInput(f"there is no tool {name!r}")
    if not isinstance(arguments, Mapping | None):
        raise InvalidInput("the arguments must be one JSON object")
    # Models often send null or "" for what they mean to leave out.
    given = {key: value for key, value in (arguments or {}).items() if value not in (None, "")}
    chosen = tools()[name]
    return _bounded({"success": True, **to_json(chosen.run(call, parse(chosen.params, given)))})


def failure(message: str, code: str = DeltosError.code) -> str:
    return json.dumps({"success": False, "error": message, "code": code})


def _bounded(result: Answer) -> str:
    """Drop items from the end of the longest list until the result fits, and say so."""
    dropped = 0
    while len(text := json.dumps(result, ensure_ascii=False)) > MAX_RESULT_CHARS:
        longest = max(_lists(result), key=lambda each: len(json.dumps(each)), default=None)
        if longest is None:
            return failure("the result is too large; ask for less", "too_large")
        count = max(1, len(longest) // 8)
        del longest[-count:]
        dropped += count
        result["more"] = f"{dropped} items were left out for size; narrow the request to get them"
    return text.encode(errors="replace").decode()


def _lists(value: object) -> list[list[Any]]:
    if isinstance(value, dict):
        return [found for item in value.values() for found in _lists(item)]
    if isinstance(value, list) and value:
        return [value] if len(value) > 1 else _lists(value[0])
    return []


def _plain(schema: dict[str, Any], definitions: dict[str, Any]) -> dict[str, Any]:
    """Only what every model API accepts, since Hermes does not clean these schemas."""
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
