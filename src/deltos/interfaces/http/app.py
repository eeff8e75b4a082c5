"""The API and the inspector as one application."""

from collections.abc import Collection

from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException

from ...model.errors import DeltosError, NotFound
from ..inspector import routes as inspector
from . import api
from .guard import Guard
from .protocol import PREFIX, Overloaded, Unauthorized, WrongMethod, error_body, status_of
from .site import Site

_ADVICE: dict[type, dict[str, str]] = {
    Unauthorized: {"www-authenticate": "Bearer"},
    Overloaded: {"retry-after": "1"},
}


def create_app(site: Site, names: Collection[str] = ()) -> FastAPI:
    """`names` are the host names to answer to, besides `localhost` and plain addresses."""

    def is_page(request: Request) -> bool:
        return site.has_inspector and not request.scope["path"].startswith(PREFIX)

    def refuse(request: Request, error: DeltosError) -> Response:
        if is_page(request):
            response = inspector.error_page(error)
        else:
            response = api.as_json(error_body(error), status_of(error))
        response.headers.update(_ADVICE.get(type(error), {}))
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
    app.include_router(api.router(site))
    if site.has_inspector:
        inspector.mount(app, site)
    app.add_exception_handler(HTTPException, no_route)
    app.add_middleware(Guard, store=site.engine.path, names=names, refuse=refuse)
    return app
