"""What a tool is, and the rules for all of them: arguments, schemas, result size and errors."""

import json
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from inspect import cleandoc
from pathlib import Path
from typing import Any, Self, get_type_hints

from ..model.errors import BadSettings, DeltosError, InvalidInput, Unavailable
from ..operations.base import BadParameter, Params, RequestContext, in_zone, parse, to_json
from ..runtime import incidents
from ..text.quoting import one_line

Answer = dict[str, Any]

MAX_RESULT_CHARS = 12_000
PAGE_CHARS = 8000


class ResultTooLarge(InvalidInput):
    """A result does not fit, and has no list that could be shortened."""

    code = "too_large"


@dataclass(frozen=True)
class Tool:
    """A function that a model can call, under one name.

    `run(ctx, params)` declares the parameters by its annotation. Its docstring is what the model
    reads, on every request.
    """

    name: str
    run: Callable[[RequestContext, Any], Answer]
    #: The values of the setting `tools` under which Hermes offers it. All are always answered.
    sets: Collection[str] = ()

    @cached_property
    def params(self) -> type[Params]:
        params: type[Params] = get_type_hints(self.run)["params"]
        return params

    @cached_property
    def schema(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "description": " ".join(cleandoc(self.run.__doc__ or "").split()),
            "parameters": plain_schema(self.params.model_json_schema()),
        }

    def call(self, ctx: RequestContext, arguments: object) -> Answer:
        """Run the tool on a model's raw arguments, and return its result as plain JSON values."""
        zone = ctx.engine.zone
        params = parse(self.params, self._cleaned(arguments), zone)
        result: Answer = to_json(in_zone(self.run(ctx, params), zone))
        return result

    def _cleaned(self, arguments: object) -> dict[str, object]:
        """Return what the model meant by its arguments.

        Models send null or "" for what they leave out, a lone item for a list, and a list or an
        object as a string of JSON.
        """
        if not isinstance(arguments, Mapping | None):
            raise InvalidInput("the arguments must be one JSON object")
        given = {key: value for key, value in (arguments or {}).items() if value not in (None, "")}
        for name, field in self.schema["parameters"]["properties"].items():
            if field["type"] in ("array", "object") and isinstance(text := given.get(name), str):
                given[name] = _from_string(name, text, is_list=field["type"] == "array")
        return given


@dataclass(frozen=True, slots=True)
class ToolFailure:
    """What a model is told of a call that failed. It never quotes a memory."""

    code: str
    message: str

    @classmethod
    def report(cls, store: Path, tool: str, error: Exception) -> Self:
        """Describe `error`, and note it for `deltos status` unless the call itself was at fault."""
        if not isinstance(error, DeltosError) or isinstance(error, Unavailable | BadSettings):
            incidents.record(store, tool, error)
        code = error.code if isinstance(error, DeltosError) else "internal"
        return cls(code, one_line(incidents.describe(error)))


def find_tool(tools: Mapping[str, Tool], name: str) -> Tool:
    """Return the tool of that name, or raise an error that names the nearest ones."""
    if name not in tools:
        from difflib import get_close_matches

        nearest = ", ".join(get_close_matches(str(name), tools, cutoff=0))
        raise InvalidInput(f"there is no tool {name!r}; the nearest are {nearest}")
    return tools[name]


def bounded(result: dict[str, Any]) -> str:
    """Return `result` as JSON that fits, by cutting its longest list and saying so in it."""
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
    page = text[offset : offset + PAGE_CHARS]
    while len(json.dumps(one_line(page), ensure_ascii=False)) > PAGE_CHARS + 2:
        page = page[: len(page) * 9 // 10]
    end = offset + len(page)
    return one_line(page), f"read again with offset {end}" if end < len(text) else None


def plain_schema(full: dict[str, Any]) -> dict[str, Any]:
    """Strip a schema of unions, references, titles and bounds, which some model APIs refuse."""
    return _plain({**full, "description": None}, full.get("$defs", {}))


def _from_string(name: str, text: str, *, is_list: bool) -> object:
    if is_list and not re.match(r'\s*\[\s*["\]]', text):
        return [line for line in text.splitlines() if line.strip()] or text
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise BadParameter(name, f"it is not valid JSON: {error}") from None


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
