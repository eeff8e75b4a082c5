"""The tools that Hermes's model can call. Each module here declares some `Tool`s.

Hermes asks for the schemas on every start, so a tool imports its operation only when it is called.
"""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from inspect import cleandoc
from typing import Any, TypeVar, get_type_hints

from ..model.errors import DeltosError, InvalidInput
from ..operations.base import Params, RequestContext, parse, to_json
from ..runtime.plugins import load
from .results import bounded, plain_schema

P = TypeVar("P", bound=Params)
Answer = dict[str, Any]


@dataclass(frozen=True)
class Tool:
    name: str
    params: type[Params]
    run: Callable[[RequestContext, Any], Answer]
    #: The values of the setting `tools` under which it is offered. All are always answered.
    sets: frozenset[str]

    @cached_property
    def schema(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "description": " ".join(cleandoc(self.run.__doc__ or "").split()),
            "parameters": plain_schema(self.params.model_json_schema()),
        }


def tool(name: str, *sets: str) -> Callable[[Callable[[RequestContext, P], Answer]], Tool]:
    """Declare `run(call, params)`. Its docstring is what the model reads, on every request."""
    return lambda run: Tool(name, get_type_hints(run)["params"], run, frozenset(sets))


@cache
def tools() -> dict[str, Tool]:
    modules = ("tools.curating", "contrib.local_memory.tools", "tools.looking", "tools.saving")
    found = [
        each for name in modules for each in vars(load(name)).values() if isinstance(each, Tool)
    ]
    return {each.name: each for each in sorted(found, key=lambda each: "core" not in each.sets)}


def answer(ctx: RequestContext, name: str, arguments: object) -> str:
    """The tool's result as JSON. A `DeltosError` is left to the caller."""
    if name not in tools():
        raise InvalidInput(f"there is no tool {name!r}")
    if not isinstance(arguments, Mapping | None):
        raise InvalidInput("the arguments must be one JSON object")
    # Models often send null or "" for what they mean to leave out.
    given = {key: value for key, value in (arguments or {}).items() if value not in (None, "")}
    chosen = tools()[name]
    return bounded({"success": True, **to_json(chosen.run(ctx, parse(chosen.params, given)))})


def failure(message: str, code: str = DeltosError.code) -> str:
    return json.dumps({"success": False, "error": message, "code": code})
