"""Signing in, and the way from a request to a page or to the operation behind a form."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any, get_origin
from urllib.parse import parse_qsl, urlencode

from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from fastapi.staticfiles import StaticFiles

from ...model.errors import DeltosError, Forbidden, InvalidInput
from ...model.records import Status
from ...operations import browsing, facts, forgetting, history, maintenance, people, profile
from ...operations.base import Operation, RequestContext, parse
from ..http.protocol import Malformed, Unauthorized, status_of
from ..http.server import Endpoint, Site, read_body
from .pages import PAGES, InspectorPage
from .rendering import ActionReceipt, compile_templates, render, render_bare

_SIGN_IN_BYTES = 4096
_MAX_FIELDS = 1000

Form = list[tuple[str, str]]

_OWN_PAGE = re.compile(r"/(?:[a-z][\w/?=&%.+~-]*)?", re.ASCII)


@dataclass(frozen=True, slots=True)
class FormAction:
    """What one form does. Its fields are the parameters of `operation`."""

    name: str
    operation: Operation[Any, Any]
    #: Gathers what preview.html shows, for an action that asks first.
    preview: (
        Callable[[RequestContext, Operation[Any, Any], dict[str, object]], dict[str, Any]] | None
    ) = None
    #: Arguments that the form cannot set.
    fixed: Mapping[str, object] = field(default_factory=dict)


def _preview_dry_run(
    ctx: RequestContext, operation: Operation[Any, Any], given: dict[str, object]
) -> dict[str, Any]:
    return {"result": operation.invoke(ctx, given | _mode(operation, apply=False))}


def _preview_revision(
    ctx: RequestContext, operation: Operation[Any, Any], given: dict[str, object]
) -> dict[str, Any]:
    result: facts.Revised = operation.invoke(ctx, given | _mode(operation, apply=False))
    return {
        "result": result,
        "old": history.explain(ctx, ref=result.replaces).record,
        "stopped": [history.explain(ctx, ref=ref).record for ref in result.stopped[:20]],
    }


def _preview_link(
    ctx: RequestContext, operation: Operation[Any, Any], given: dict[str, object]
) -> dict[str, Any]:
    link = parse(people.LinkParams, given)
    return {"link": link, "means_now": browsing.linked_peer.invoke(ctx, given)}


ACTIONS = (
    FormAction("correct", facts.correct, _preview_revision),
    FormAction("end", facts.end, _preview_revision),
    FormAction("retract", facts.retract, _preview_revision),
    FormAction("share", facts.share, _preview_revision),
    FormAction("forget", forgetting.forget, _preview_dry_run, {"erase": False}),
    FormAction("erase", forgetting.forget, _preview_dry_run, {"erase": True}),
    FormAction("undo", history.undo, _preview_dry_run),
    FormAction("link", people.add_alias, _preview_link, {"verified": True}),
    FormAction("unlink", people.remove_alias),
    FormAction("rename", people.rename_peer),
    FormAction("remember", facts.add_fact),
    FormAction("pin", profile.pin),
    FormAction("unpin", profile.unpin),
    FormAction("dismiss", profile.dismiss),
    FormAction("approve", maintenance.approve),
    FormAction("reject", maintenance.reject),
)


def mount(app: FastAPI, site: Site) -> None:
    """Add the inspector's pages, forms, sign-in and static files to `app`."""
    compile_templates()
    for page in PAGES:
        app.add_route(page.path, partial(_show, site, page), ["GET"])
    for action in ACTIONS:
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
    """Return the operator's context, for a signed-in browser or for the operator's token."""
    if "authorization" in request.headers:
        grant = site.bearer(request)
    elif known := site.auth.for_cookie(request.cookies.get(_cookie_name(request), "")):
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
    """Return the page for an error, which for a stranger is the sign-in form."""
    status = status_of(error)
    asks_for_token = isinstance(error, Unauthorized)
    page = render_bare("error.html", message=str(error), status=status, sign_in=asks_for_token)
    return HTMLResponse(page, status)


async def _show(site: Site, page: InspectorPage, request: Request) -> Response:
    ctx = context_for(site, request)
    given = {name: value for name, value in request.query_params.items() if value}
    receipt = parse(
        ActionReceipt, {key: given.pop(key) for key in ActionReceipt.model_fields if key in given}
    )

    def build() -> str:
        params = parse(page.params, given | request.path_params, ctx.engine.zone)
        values = page.build(ctx, params)
        return render(ctx, page.template, section=page.section, p=params, **values, receipt=receipt)

    with site.readers.slot():
        return HTMLResponse(await site.readers.run(build))


async def _act(site: Site, action: FormAction, request: Request) -> Response:
    ctx = context_for(site, request)
    with site.writer.slot():
        form = await _form(request, site.limits.body_bytes)
        return await site.writer.run(partial(_perform, action, ctx, form))


async def _follow_link(site: Site, request: Request) -> Response:
    cookie = site.auth.follow_link(request.query_params.get("code", ""))
    # Even a stale link leaves the address bar. The overview then asks for the token if need be.
    return _admit(request, cookie) if cookie else RedirectResponse("/", 303)


async def _sign_in(site: Site, request: Request) -> Response:
    token = dict(await _form(request, _SIGN_IN_BYTES)).get("token", "")
    cookie = site.auth.sign_in(token.strip())
    if cookie is None:
        raise Unauthorized("that is not the operator's token")
    return _admit(request, cookie)


async def _sign_out(site: Site, request: Request) -> Response:
    site.auth.sign_out(request.cookies.get(_cookie_name(request), ""))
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
    """Name the cookie after the host and port, since browsers share cookies between ports."""
    return "deltos-" + sha256(request.headers["host"].encode()).hexdigest()[:8]


async def _form(request: Request, most: int) -> Form:
    body = await read_body(request, most)
    try:
        fields = parse_qsl(body.decode(), errors="strict", max_num_fields=_MAX_FIELDS)
    except ValueError as error:
        raise Malformed(f"the form cannot be read: {error}") from None
    return [(name, value.replace("\r\n", "\n")) for name, value in fields]


def _perform(action: FormAction, ctx: RequestContext, form: Form) -> Response:
    """Show the preview, or, once that is confirmed, make the change and go to see it."""
    back = dict(form).get("back", "")
    back = back if _OWN_PAGE.fullmatch(back) else "/"
    fields = [(name, value) for name, value in form if name not in ("back", "confirmed")]
    arguments = _arguments(action.operation, fields) | dict(action.fixed)
    if action.preview and "confirmed" not in dict(form):
        shown = action.preview(ctx, action.operation, arguments)
        page = render(ctx, "preview.html", action=action.name, fields=fields, back=back, **shown)
        return HTMLResponse(page)
    result = action.operation.invoke(ctx, arguments | _mode(action.operation, apply=True))
    if isinstance(result, facts.Revised):
        back = f"/memories/{result.ref.version}"
    receipt = {"done": action.name, "change": getattr(result, "changeset", None) or ""}
    if getattr(result, "erasure", None) == "pending":
        receipt["done"] = "erasing"
    if isinstance(result, profile.ProfileChange):
        if result.status is Status.PENDING:
            receipt["done"] = "held"
        if back.startswith("/memories/"):
            back = f"/memories/{result.refs[0].version}"
    return RedirectResponse(f"{back}{'&' if '?' in back else '?'}{urlencode(receipt)}", 303)


def _arguments(operation: Operation[Any, Any], fields: Form) -> dict[str, object]:
    arguments: dict[str, object] = dict(fields)
    for name, declared in operation.params.model_fields.items():
        if get_origin(declared.annotation) is list:
            arguments[name] = [value for key, value in fields if key == name]
    if arguments.get("ids") == []:
        raise InvalidInput("nothing was selected")
    return arguments


def _mode(operation: Operation[Any, Any], *, apply: bool) -> dict[str, object]:
    switches = {"apply": apply, "dry_run": not apply}
    return {name: on for name, on in switches.items() if name in operation.params.model_fields}
