"""What the inspector's forms do. A form's fields are the parameters of one operation."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, get_origin
from urllib.parse import urlencode

from fastapi import Response
from fastapi.responses import HTMLResponse, RedirectResponse

from ...model.errors import InvalidInput
from ...operations import facts, forgetting, history, maintenance, people
from ...operations.base import Operation, RequestContext, parse
from .rendering import render

Form = list[tuple[str, str]]

_OWN_PAGE = re.compile(r"/(?:[a-z][\w/?=&%.+~-]*)?", re.ASCII)


@dataclass(frozen=True, slots=True)
class Action:
    name: str
    operation: Operation[Any, Any]
    #: The template that asks first, and what it needs to know.
    preview: str | None = None
    foresee: (
        Callable[[RequestContext, Operation[Any, Any], dict[str, object]], dict[str, Any]] | None
    ) = None
    #: Arguments that the form cannot set.
    fixed: Mapping[str, object] = field(default_factory=dict)


def _dry_run(
    ctx: RequestContext, operation: Operation[Any, Any], given: dict[str, object]
) -> dict[str, Any]:
    return {"result": operation.invoke(ctx, given | _mode(operation, apply=False))}


def _revision(
    ctx: RequestContext, operation: Operation[Any, Any], given: dict[str, object]
) -> dict[str, Any]:
    result: facts.Revised = operation.invoke(ctx, given | _mode(operation, apply=False))
    return {
        "result": result,
        "old": history.explain(ctx, ref=result.replaces).record,
        "stopped": [history.explain(ctx, ref=ref).record for ref in result.stopped[:20]],
    }


def _link(
    ctx: RequestContext, operation: Operation[Any, Any], given: dict[str, object]
) -> dict[str, Any]:
    link = parse(people.LinkParams, given)
    with ctx.read() as gate:
        gate.people.require(link.peer)
        return {"link": link, "means_now": gate.people.find(link.alias)}


ACTIONS = (
    Action("correct", facts.correct, "preview_revision.html", _revision),
    Action("retract", facts.retract, "preview_revision.html", _revision),
    Action("share", facts.share, "preview_revision.html", _revision),
    Action("forget", forgetting.forget, "preview_forget.html", _dry_run, {"erase": False}),
    Action("erase", forgetting.forget, "preview_forget.html", _dry_run, {"erase": True}),
    Action("undo", history.undo, "preview_undo.html", _dry_run),
    Action("link", people.add_alias, "preview_link.html", _link, {"verified": True}),
    Action("unlink", people.remove_alias),
    Action("rename", people.rename_peer),
    Action("remember", facts.add_fact),
    Action("approve", maintenance.approve),
    Action("reject", maintenance.reject),
)


def perform(action: Action, ctx: RequestContext, form: Form) -> Response:
    """Show the preview, or, once that is confirmed, make the change and go to see it."""
    back = dict(form).get("back", "")
    back = back if _OWN_PAGE.fullmatch(back) else "/"
    fields = [(name, value) for name, value in form if name not in ("back", "confirmed")]
    arguments = _arguments(action.operation, fields) | dict(action.fixed)
    if action.preview and action.foresee and "confirmed" not in dict(form):
        foreseen = action.foresee(ctx, action.operation, arguments)
        page = render(ctx, action.preview, action=action.name, fields=fields, back=back, **foreseen)
        return HTMLResponse(page)
    result = action.operation.invoke(ctx, arguments | _mode(action.operation, apply=True))
    if isinstance(result, facts.Revised):
        back = f"/memories/{result.ref.version}"
    receipt = {"done": action.name, "change": getattr(result, "changeset", None) or ""}
    if getattr(result, "erasure", None) == "pending":
        receipt["done"] = "erasing"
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
