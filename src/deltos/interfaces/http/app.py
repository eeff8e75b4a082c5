"""The application: the routes under /v1, the inspector, and the checks around both.

Each route runs one operation, with the request's body as its arguments.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial
from ipaddress import ip_address
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from fastapi import APIRouter, FastAPI, Request, Response
from pydantic_core import from_json, to_json
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ...model.errors import DeltosError, Forbidden, NotFound
from ...model.people import OPERATOR
from ...operations.base import Effect, Operation, RequestContext
from ...operations.health import status
from ...operations.recall import Searched, require_search_ran
from ...runtime import incidents
from ...text.decoding import decode_strictly
from .. import commands
from ..inspector import routes as inspector
from . import openapi
from .protocol import (
    PREFIX,
    Internal,
    Malformed,
    Overloaded,
    Unauthorized,
    WrongMethod,
    error_body,
    path_of,
    status_of,
)
from .server import Endpoint, Site, read_body

#: All that `--read-only` serves, with status.
SEARCHING = ("recall", "context", "typed-search")
#: One approval can link a stranger to the owner, in every workspace. That is not for a program
#: with a narrower token, even one that acts as the owner.
_REVIEWING = ("pending", "approve", "reject")
#: Nothing here takes a file's path or changes a setting.
SERVED = (
    *SEARCHING,
    *("read", "validate", "explain", "around", "facts", "card show", "sessions", "messages"),
    *("fact add", "put", "learn", "correct", "end", "retract", "share", "card set", "forget"),
    *("peers", "peer add", "history", "undo", "changes"),
    *("session context", "session record", "session rewind", "session compact", "session end"),
    "session cure",
    *_REVIEWING,
)
_ERROR_HEADERS: dict[type, dict[str, str]] = {
    Unauthorized: {"www-authenticate": "Bearer"},
    Overloaded: {"retry-after": "1"},
}
_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    # Under `no-referrer`, a browser would send our own forms with the Origin `null`.
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "x-frame-options": "DENY",
    # What is forgotten must not live on in a browser's cache.
    "cache-control": "no-store",
}


def create_app(site: Site, names: Collection[str] = ()) -> FastAPI:
    """Build the application. It answers to `localhost`, plain addresses and the host `names`."""

    def is_page(request: Request) -> bool:
        return site.has_inspector and not request.scope["path"].startswith(PREFIX)

    def refuse(request: Request, error: DeltosError) -> Response:
        if is_page(request):
            response = inspector.error_page(error)
        else:
            response = _json_response(error_body(error), status_of(error))
        response.headers.update(_ERROR_HEADERS.get(type(error), {}))
        return response

    async def no_route(request: Request, error: Exception) -> Response:
        if is_page(request):
            inspector.context_for(site, request)
            raise NotFound("there is no such page")
        site.bearer(request)  # Without a token, not even the list of routes can be learnt.
        allowed = isinstance(error, HTTPException) and (error.headers or {}).get("Allow")
        if allowed:
            response = refuse(request, WrongMethod(f"this route takes {allowed}"))
            response.headers["allow"] = allowed
            return response
        served = "this server is read-only" if site.read_only else "there is no such route"
        raise NotFound(f"{served}; {PREFIX}/openapi.json lists what it serves")

    app = FastAPI(openapi_url=None, redirect_slashes=False)
    app.include_router(_router(site))
    if site.has_inspector:
        inspector.mount(app, site)
    app.add_exception_handler(HTTPException, no_route)
    app.add_middleware(SecurityMiddleware, store=site.engine.path, names=names, refuse=refuse)
    return app


def _router(site: Site) -> APIRouter:
    operations = [_operation(name) for name in (SEARCHING if site.read_only else SERVED)]
    routes = APIRouter()
    for operation in operations:
        routes.add_route(path_of(operation.name), _endpoint(site, operation), ["POST"])

    async def report(request: Request) -> Response:
        ctx = site.context_for(request)
        with site.readers.slot():
            return await site.readers.run(lambda: _json_response(_status(ctx)))

    async def describe(request: Request) -> Response:
        site.bearer(request)
        with site.readers.slot():
            return await site.readers.run(
                lambda: _json_response(openapi.describe(tuple(operations)))
            )

    routes.add_route(f"{PREFIX}/status", report, ["GET", "POST"])
    routes.add_route(f"{PREFIX}/openapi.json", describe, ["GET"])
    return routes


def _json_response(
    value: object, code: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    return Response(to_json(value, fallback=str), code, headers, "application/json")


def _operation(name: str) -> Operation[Any, Any]:
    operation = commands.find(name)
    return replace(operation, for_viewers=False) if name in _REVIEWING else operation


def _endpoint(site: Site, operation: Operation[Any, Any]) -> Endpoint:
    pool = site.readers if operation.effect is Effect.READS else site.writer

    def answer(ctx: RequestContext, body: bytes) -> Response:
        result = site.limits.invoke(operation, ctx, _arguments(body))
        if isinstance(result, Searched):
            require_search_ran(ctx, result)
        return _json_response(result)

    async def endpoint(request: Request) -> Response:
        ctx = site.context_for(request)
        with pool.slot():
            body = await read_body(request, site.limits.body_bytes)
            return await pool.run(partial(answer, ctx, body))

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
    """Report the store's status. Counts tell of other people, so only the operator gets them."""
    with ctx.read():
        pass
    return status(ctx) if ctx.viewer == OPERATOR else {"status": "ok"}


class SecurityMiddleware:
    """Keeps other sites out, and turns every failure into a response made by `refuse`."""

    def __init__(
        self,
        app: ASGIApp,
        *,
        store: Path,
        names: Collection[str],
        refuse: Callable[[Request, DeltosError], Response],
    ) -> None:
        self._app = app
        self._store = store
        self._names = {"localhost", *(name.lower() for name in names)}
        self._refuse = refuse

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        request = Request(scope)
        try:
            self._check_host(request)
            _check_origin(request)
            await self._app(scope, receive, send_with_headers)
            return
        except DeltosError as error:
            response = self._refuse(request, error)
        except Exception as error:  # the host boundary; its message might quote a memory
            incidents.record(self._store, "a request", error)
            response = self._refuse(request, Internal(incidents.describe(error)))
        await response(scope, receive, send_with_headers)

    def _check_host(self, request: Request) -> None:
        """Refuse unknown host names, which another site could point at this machine."""
        try:
            name = urlsplit(f"//{request.headers.get('host', '')}").hostname or ""
            if name not in self._names:
                ip_address(name)
        except ValueError:
            raise Forbidden(
                "this server does not answer to that Host; start it with --allow-host NAME"
            ) from None


def _check_origin(request: Request) -> None:
    origin, host = request.headers.get("origin"), request.headers["host"]
    if origin not in (None, f"http://{host}", f"https://{host}"):
        raise Forbidden("requests from other sites are refused (the Origin is not this server)")
