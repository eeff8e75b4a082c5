"""The routes under /v1. Each runs one operation, with the body as its arguments."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from fastapi import APIRouter, Request, Response
from pydantic_core import from_json, to_json

from ...model.people import OPERATOR
from ...operations.base import Effect, Operation, RequestContext
from ...operations.health import status
from ...operations.recall import Searched, require_search_ran
from ...text.decoding import decode_strictly
from .. import commands
from . import openapi
from .protocol import PREFIX, Malformed, path_of
from .site import Site, body_of

Endpoint = Callable[[Request], Awaitable[Response]]

#: All that `--read-only` serves, with status.
SEARCHING = ("recall", "context", "typed-search")
#: One approval can link a stranger to the owner, in every workspace. That is not for a program
#: with a narrower token, even one that acts as the owner.
_REVIEWING = ("pending", "approve", "reject")
#: Nothing here takes a file's path or changes a setting.
SERVED = (
    *SEARCHING,
    *("read", "validate", "explain", "around", "facts", "card show", "sessions", "messages"),
    *("fact add", "put", "learn", "correct", "retract", "share", "card set", "forget"),
    *("peers", "peer add", "history", "undo", "changes"),
    *_REVIEWING,
)


def router(site: Site) -> APIRouter:
    operations = [_operation(name) for name in (SEARCHING if site.read_only else SERVED)]
    routes = APIRouter()
    for operation in operations:
        routes.add_route(path_of(operation.name), _endpoint(site, operation), ["POST"])

    async def report(request: Request) -> Response:
        ctx = site.context_for(request)
        with site.reading.place():
            return await site.reading.run(lambda: as_json(_status(ctx)))

    async def describe(request: Request) -> Response:
        site.bearer(request)
        with site.reading.place():
            return await site.reading.run(lambda: as_json(openapi.describe(tuple(operations))))

    routes.add_route(f"{PREFIX}/status", report, ["GET", "POST"])
    routes.add_route(f"{PREFIX}/openapi.json", describe, ["GET"])
    return routes


def as_json(value: object, code: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(to_json(value, fallback=str), code, headers, "application/json")


def _operation(name: str) -> Operation[Any, Any]:
    operation = commands.find(name)
    return replace(operation, for_viewers=False) if name in _REVIEWING else operation


def _endpoint(site: Site, operation: Operation[Any, Any]) -> Endpoint:
    lane = site.reading if operation.effect is Effect.READS else site.writing

    def answer(ctx: RequestContext, body: bytes) -> Response:
        result = site.ceilings.invoke(operation, ctx, _arguments(body))
        if isinstance(result, Searched):
            require_search_ran(ctx, result)
        return as_json(result)

    async def endpoint(request: Request) -> Response:
        ctx = site.context_for(request)
        with lane.place():
            body = await body_of(request, site.ceilings.body_bytes)
            return await lane.run(partial(answer, ctx, body))

    return endpoint


def _arguments(body: bytes) -> dict[str, object]:
    try:
        text = decode_strictly(body)  # Windows tools write a BOM, or UTF-16
        arguments = from_json(text, allow_inf_nan=False) if text.strip() else {}
    except UnicodeDecodeError as error:
        raise Malformed(f"the body is not UTF-8: byte {error.start} cannot be read") from None
    except ValueError as error:
        raise Malformed(f"the body is not JSON: {error}") from None
    if not isinstance(arguments, dict):
        raise Malformed('the body must be one JSON object, such as {"query": "…"}')
    return arguments


def _status(ctx: RequestContext) -> Mapping[str, object]:
    """Counts and concerns tell of other people, so only the operator gets them."""
    with ctx.read():
        pass
    return status(ctx) if ctx.viewer == OPERATOR else {"status": "ok"}
