"""Signing in, and the way from a request to a page or to the action behind a form."""

import re
import secrets
from dataclasses import dataclass, replace
from functools import partial
from hashlib import sha256
from pathlib import Path
from urllib.parse import parse_qsl, urlencode

from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from fastapi.staticfiles import StaticFiles

from ...model.errors import DeltosError, Forbidden
from ...operations import forgetting
from ...operations.base import RequestContext, parse
from ..http.protocol import Malformed, Unauthorized, status_of
from ..http.server import Endpoint, Site, read_body
from .actions import ACTIONS, Form, FormAction, apply, arguments_of
from .pages import PAGES, InspectorPage, welcome
from .rendering import ActionReceipt, compile_templates, render, render_bare

_SIGN_IN_BYTES = 4096
_MAX_FIELDS = 1000
_MAX_SUBMISSIONS = 32

_OWN_PAGE = re.compile(r"/(?:[a-z][\w/?=&%.+~*-]*)?", re.ASCII)


@dataclass(frozen=True, slots=True)
class Submission:
    """A form that was sent, and that waits for a yes or has failed."""

    action: FormAction
    fields: Form
    #: The page that it came from, and leads back to.
    back: str
    #: What it would do had changed when it was confirmed, so it is being shown again.
    has_changed: bool = False
    error: DeltosError | None = None


class Submissions:
    """The latest submissions, each under an address of its own. Use it on the writer's thread.

    A browser that goes back to the answer to a POST asks to send it again, so every POST is
    answered with a redirect. The fields stay here, since an address would enter its history.
    """

    def __init__(self) -> None:
        #: Of one that is over, only the page that it came from is kept.
        self._by_key: dict[str, Submission | str] = {}

    def keep(self, submission: Submission) -> Response:
        """Return the redirect to the page that shows `submission`."""
        key = secrets.token_urlsafe(12)
        self._by_key = dict([*self._by_key.items()][-_MAX_SUBMISSIONS:]) | {key: submission}
        return RedirectResponse(f"/preview/{key}", 303)

    def find(self, key: str) -> Submission | str:
        return self._by_key.get(key, "/")

    def close(self, key: str | None = None) -> None:
        """Drop the fields of one submission, or of all."""
        for each, found in self._by_key.items():
            if key in (None, each) and isinstance(found, Submission):
                self._by_key[each] = found.back


def mount(app: FastAPI, site: Site) -> None:
    """Add the inspector's pages, forms, sign-in and static files to `app`."""
    compile_templates()
    submissions = Submissions()
    for page in PAGES:
        app.add_route(page.path, partial(_show, site, page), ["GET"])
    for action in ACTIONS:
        app.add_route(f"/do/{action.name}", partial(_act, site, submissions, action), ["POST"])
    others: list[tuple[str, str, Endpoint]] = [
        ("/preview/{key}", "GET", partial(_show_submission, site, submissions)),
        ("/signin", "GET", partial(_follow_link, site)),
        ("/signin", "POST", partial(_sign_in, site)),
        ("/signout", "POST", partial(_sign_out, site)),
    ]
    for path, method, endpoint in others:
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
    page = render_bare("page.html", message=str(error), status=status, sign_in=asks_for_token)
    return HTMLResponse(page, status)


async def _show(site: Site, page: InspectorPage, request: Request) -> Response:
    ctx = context_for(site, request)
    given = {name: value for name, value in request.query_params.items() if value}
    receipt = parse(
        ActionReceipt, {key: given.pop(key) for key in ActionReceipt.model_fields if key in given}
    )

    def build() -> str:
        if not ctx.engine.path.exists():
            return render_bare("overview.html", section=page.section, **welcome(ctx), report=None)
        params = parse(page.params, given | request.path_params, ctx.engine.zone)
        values = page.build(ctx, params)
        return render(ctx, page.template, section=page.section, p=params, **values, receipt=receipt)

    with site.readers.slot():
        return HTMLResponse(await site.readers.run(build))


async def _act(
    site: Site, submissions: Submissions, action: FormAction, request: Request
) -> Response:
    ctx = context_for(site, request)
    with site.writer.slot():
        form = await _form(request, site.limits.body_bytes)
        return await site.writer.run(partial(_submit, ctx, submissions, action, form))


async def _show_submission(site: Site, submissions: Submissions, request: Request) -> Response:
    ctx, key = context_for(site, request), request.path_params["key"]

    def build() -> Response:
        found = submissions.find(key)
        if isinstance(found, str):
            return RedirectResponse(found, 303)
        action = found.action
        if found.error:
            return error_page(found.error)
        assert action.preview
        shown = action.preview(ctx, action.operation, arguments_of(action, found.fields))
        return HTMLResponse(
            render(ctx, "preview.html", action=action.name, sent=found, key=key, **shown)
        )

    with site.writer.slot():  # A dry run takes the lock.
        return await site.writer.run(build)


async def _follow_link(site: Site, request: Request) -> Response:
    code = request.query_params.get("code")
    if code and (cookie := site.auth.follow_link(code)):
        return _admit(request, cookie)
    if site.auth.for_cookie(request.cookies.get(_cookie_name(request), "")):
        return RedirectResponse("/", 303)
    if code:  # Even a stale link leaves the address bar.
        return RedirectResponse("/signin?link=stale", 303)
    if "link" in request.query_params:
        raise Unauthorized(
            "that link has been used already, or is too old. Paste the token, or start "
            "`deltos serve` again for a new link"
        )
    raise Unauthorized("")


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


def _submit(
    ctx: RequestContext, submissions: Submissions, action: FormAction, form: Form
) -> Response:
    """Lead to the preview, or, once that is confirmed, make the change and go back."""
    given = dict(form)
    back = given["back"] if _OWN_PAGE.fullmatch(given.get("back", "")) else "/"
    # What was ticked in a preview is added, and the result is previewed in its turn.
    fields = [
        ("what" if name == "add" else name, value)
        for name, value in form
        if name not in ("back", "confirmed", "plan")
    ]
    submission = Submission(action, fields, back)
    if action.preview and ("confirmed" not in given or "add" in given):
        return submissions.keep(submission)
    try:
        arguments = arguments_of(action, fields + [each for each in form if each[0] == "plan"])
        outcome = apply(ctx, action, arguments, back)
    except DeltosError as error:
        return submissions.keep(replace(submission, fields=[], error=error))
    submissions.close(given.get("confirmed", ""))
    if outcome is None:
        return submissions.keep(replace(submission, has_changed=True))
    if action.operation is forgetting.forget:
        submissions.close()  # Any of them may quote what was forgotten.
    back, receipt = outcome
    query = urlencode(receipt.model_dump(exclude_defaults=True))
    return RedirectResponse(f"{back}{'&' if '?' in back else '?'}{query}", 303)
