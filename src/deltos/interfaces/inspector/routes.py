"""Signing in, and the way from a request to a page or an action."""

from functools import partial
from hashlib import sha256
from pathlib import Path
from urllib.parse import parse_qsl

from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from fastapi.staticfiles import StaticFiles

from ...model.errors import DeltosError, Forbidden
from ...operations.base import RequestContext, parse
from ..http.api import Endpoint
from ..http.protocol import Malformed, Unauthorized, status_of
from ..http.site import Site, body_of
from . import actions
from .pages import PAGES, Page
from .rendering import Receipt, compile_templates, render, render_bare

_SIGN_IN_BYTES = 4096
_MAX_FIELDS = 1000


def mount(app: FastAPI, site: Site) -> None:
    compile_templates()
    for page in PAGES:
        app.add_route(page.path, partial(_show, site, page), ["GET"])
    for action in actions.ACTIONS:
        app.add_route(f"/do/{action.name}", partial(_act, site, action), ["POST"])
    entrances: list[tuple[str, str, Endpoint]] = [
        ("/signin", "GET", partial(_follow_link, site)),
        ("/signin", "POST", partial(_sign_in, site)),
        ("/signout", "POST", partial(_sign_out, site)),
    ]
    for path, method, endpoint in entrances:
        app.add_route(path, endpoint, [method])
    # The sign-in page needs these, and they hold nothing of the store.
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))


def context_for(site: Site, request: Request) -> RequestContext:
    """The operator's call, for a browser that has signed in or for the operator's token."""
    if "authorization" in request.headers:
        grant = site.bearer(request)
    elif known := site.keyring.for_cookie(request.cookies.get(_cookie_name(request), "")):
        grant = known
        # The guard has refused any other Origin. Browsers send one with every form.
        if request.method == "POST" and "origin" not in request.headers:
            raise Forbidden("a form must come from the inspector's own pages")
    else:
        raise Unauthorized("")
    if not grant.is_unlimited:
        raise Forbidden("the inspector shows everything, so it needs the operator's token")
    return RequestContext(site.engine, actor="inspector")


def error_page(error: DeltosError) -> Response:
    template = "signin.html" if isinstance(error, Unauthorized) else "error.html"
    status = status_of(error)
    return HTMLResponse(render_bare(template, message=str(error), status=status), status)


async def _show(site: Site, page: Page, request: Request) -> Response:
    ctx = context_for(site, request)
    given = {name: value for name, value in request.query_params.items() if value}
    receipt = parse(Receipt, {key: given.pop(key) for key in Receipt.model_fields if key in given})

    def build() -> str:
        params = parse(page.params, given | request.path_params)
        values = page.build(ctx, params)
        return render(ctx, page.template, section=page.section, p=params, **values, receipt=receipt)

    with site.reading.place():
        return HTMLResponse(await site.reading.run(build))


async def _act(site: Site, action: actions.Action, request: Request) -> Response:
    ctx = context_for(site, request)
    with site.writing.place():
        form = await _form(request, site.ceilings.body_bytes)
        return await site.writing.run(partial(actions.perform, action, ctx, form))


async def _follow_link(site: Site, request: Request) -> Response:
    cookie = site.keyring.follow_link(request.query_params.get("code", ""))
    # Even a stale link leaves the address bar. The overview then asks for the token if need be.
    return _admit(request, cookie) if cookie else RedirectResponse("/", 303)


async def _sign_in(site: Site, request: Request) -> Response:
    token = dict(await _form(request, _SIGN_IN_BYTES)).get("token", "")
    cookie = site.keyring.sign_in(token.strip())
    if cookie is None:
        raise Unauthorized("that is not the operator's token")
    return _admit(request, cookie)


async def _sign_out(site: Site, request: Request) -> Response:
    site.keyring.sign_out(request.cookies.get(_cookie_name(request), ""))
    response = RedirectResponse("/", 303)
    response.delete_cookie(_cookie_name(request))
    return response


def _admit(request: Request, cookie: str) -> Response:
    response = RedirectResponse("/", 303)
    secure = request.scope["scheme"] == "https"
    # With `strict`, a link that is opened from another page would arrive signed out.
    response.set_cookie(_cookie_name(request), cookie, httponly=True, samesite="lax", secure=secure)
    return response


def _cookie_name(request: Request) -> str:
    """Browsers share cookies between ports, and two profiles may each have a server."""
    return "deltos-" + sha256(request.headers["host"].encode()).hexdigest()[:8]


async def _form(request: Request, most: int) -> actions.Form:
    body = await body_of(request, most)
    try:
        fields = parse_qsl(body.decode(), errors="strict", max_num_fields=_MAX_FIELDS)
    except ValueError as error:
        raise Malformed(f"the form cannot be read: {error}") from None
    return [(name, value.replace("\r\n", "\n")) for name, value in fields]
