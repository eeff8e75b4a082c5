"""What the inspector's forms do: the operation behind each, its preview, and its receipt."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, get_origin

from ...model.errors import Conflict, InvalidInput, NotFound
from ...model.records import Status
from ...operations import browsing, facts, forgetting, history, maintenance, people, profile
from ...operations.base import Operation, RequestContext, parse
from .rendering import ActionReceipt

Form = list[tuple[str, str]]
Arguments = dict[str, Any]


@dataclass(frozen=True, slots=True)
class FormAction:
    """What one form does. Its fields are the parameters of `operation`."""

    name: str
    operation: Operation[Any, Any]
    #: Gathers what preview.html shows, for an action that asks first.
    preview: Callable[[RequestContext, Operation[Any, Any], Arguments], Arguments] | None = None
    #: Arguments that the form cannot set.
    fixed: Mapping[str, object] = field(default_factory=dict)


def _run(
    ctx: RequestContext, operation: Operation[Any, Any], given: Arguments, *, apply: bool
) -> Any:
    switches = {"apply": apply, "dry_run": not apply}
    mode = {name: on for name, on in switches.items() if name in operation.params.model_fields}
    return operation.invoke(ctx, given | mode, ctx.engine.zone)


def _forget(ctx: RequestContext, given: Arguments, *, apply: bool) -> forgetting.Forgotten:
    """Forget, or try it. What was ticked beside a whole person or conversation goes first."""
    is_whole = given.get("person") or (given.get("session") and not given.get("last"))
    if not (is_whole and given["what"]):
        alone: forgetting.Forgotten = _run(ctx, forgetting.forget, given, apply=apply)
        return alone
    ticked = _forget(ctx, {"what": given["what"], "erase": given["erase"]}, apply=apply)
    whole = _forget(ctx, given | {"what": []}, apply=apply)
    listed = {each.ref for each in whole.items}
    added = [each for each in ticked.items if each.ref not in listed]
    listed.update(each.ref for each in added)
    similar = [each for each in whole.similar if each.ref not in listed]
    return replace(
        whole,
        count=whole.count + ticked.count - (len(ticked.items) - len(added)),
        items=added + whole.items,
        spared=[each for each in whole.spared if each.ref not in listed],
        similar=similar,
        doubtful=whole.doubtful - (len(whole.similar) - len(similar)),
    )


def _preview_forgetting(
    ctx: RequestContext, operation: Operation[Any, Any], given: Arguments
) -> Arguments:
    result = _forget(ctx, given, apply=False)
    refs = [each.ref for each in (*result.items, *result.spared, *result.similar)]
    return {"result": result, "owners": browsing.owners(ctx, refs=refs)}


def _preview_undo(
    ctx: RequestContext, operation: Operation[Any, Any], given: Arguments
) -> Arguments:
    change = browsing.change.invoke(ctx, given)
    try:
        return {"change": change, "result": _run(ctx, operation, given, apply=False)}
    except Conflict as error:
        return {"change": change, "result": None, "obstacle": str(error)}


def _preview_revision(
    ctx: RequestContext, operation: Operation[Any, Any], given: Arguments
) -> Arguments:
    words = given.pop("words", None)
    asked = parse(operation.params, given, ctx.engine.zone)
    old = history.explain(ctx, ref=asked.ref).record
    if words:  # These become a fact only on a yes, so there is none to try it on.
        return {"asked": asked, "old": replace(old, text=words), "result": None, "stopped": []}
    result: facts.Revised = _run(ctx, operation, given, apply=False)
    return {
        "asked": asked,
        "result": result,
        "old": history.explain(ctx, ref=result.replaces).record,
        "stopped": [history.explain(ctx, ref=ref).record for ref in result.stopped[:20]],
    }


def _preview_link(
    ctx: RequestContext, operation: Operation[Any, Any], given: Arguments
) -> Arguments:
    result: people.Linked = _run(ctx, operation, given, apply=False)
    return {"result": result, "means_now": browsing.linked_peer(ctx, alias=result.alias)}


def _preview_same_person(
    ctx: RequestContext, operation: Operation[Any, Any], given: Arguments
) -> Arguments:
    question = next((q for q in maintenance.questions(ctx) if [q.id] == given["ids"]), None)
    if question is None or question.suggested_peer_id is None:
        raise Conflict("that question has been answered meanwhile")
    link = {"alias": question.alias, "peer": question.suggested_peer_id}
    return _preview_link(ctx, people.add_alias, link)


def _preview_unlink(
    ctx: RequestContext, operation: Operation[Any, Any], given: Arguments
) -> Arguments:
    return {"result": _run(ctx, operation, given, apply=False)}


ACTIONS = (
    FormAction("correct", facts.correct, _preview_revision),
    FormAction("end", facts.end, _preview_revision),
    FormAction("retract", facts.retract, _preview_revision),
    FormAction("share", facts.share, _preview_revision),
    FormAction("forget", forgetting.forget, _preview_forgetting, {"erase": False}),
    FormAction("erase", forgetting.forget, _preview_forgetting, {"erase": True}),
    FormAction("undo", history.undo, _preview_undo),
    FormAction("link", people.add_alias, _preview_link, {"verified": True}),
    FormAction("merge", maintenance.approve, _preview_same_person),
    FormAction("unlink", people.remove_alias, _preview_unlink),
    FormAction("rename", people.rename_peer),
    FormAction("remember", facts.add_fact),
    FormAction("pin", profile.pin),
    FormAction("unpin", profile.unpin),
    FormAction("dismiss", profile.dismiss),
    FormAction("approve", maintenance.approve),
    FormAction("reject", maintenance.reject),
)


def apply(
    ctx: RequestContext, action: FormAction, arguments: Arguments, back: str
) -> tuple[str, ActionReceipt] | None:
    """Make a change, and return where to go with which receipt, or `None` if its plan is stale."""
    if action.name in ("approve", "reject"):
        return back, _decide(ctx, action, arguments["ids"])
    if action.name in ("correct", "end") and (words := arguments.pop("words", None)):
        arguments["ref"] = profile.keep_as_fact(ctx, ref=arguments.get("ref"), words=words).refs[0]
    before = browsing.latest_change(ctx)
    done = action.name
    result: object
    if action.operation is forgetting.forget:
        result = _forget(ctx, arguments, apply=True)
        if result.has_changed:
            return None
        done = "erasing" if result.erasure == "pending" else done
    else:
        result = _run(ctx, action.operation, arguments, apply=True)
    if isinstance(result, profile.ProfileChange) and result.status is Status.PENDING:
        done = "held"
    if back.startswith("/memories/") and isinstance(result, facts.Revised | profile.ProfileChange):
        newest = result.ref if isinstance(result, facts.Revised) else result.refs[0]
        back = f"/memories/{newest.version}"
    latest = browsing.latest_change(ctx)
    made = browsing.change(ctx, changeset=latest) if latest and latest != before else None
    return back, ActionReceipt(done=done, change=made.name if made and made.is_reversible else None)


def _decide(ctx: RequestContext, action: FormAction, ids: list[str]) -> ActionReceipt:
    """Approve or reject all that still can be, in one changeset if possible."""
    waiting = browsing.still_waiting(ctx, ids=ids)
    decided, change = 0, None
    try:
        if waiting:
            decided, change = len(waiting), action.operation(ctx, ids=waiting).changeset
    except Conflict:  # One of them has been overtaken, perhaps by another of them.
        decided = 0
        for each in waiting:
            with suppress(Conflict, NotFound):
                decided += len(action.operation(ctx, ids=[each]).items)
    return ActionReceipt(
        done=action.name if decided else "nothing",
        change=change and str(change),
        skipped=len(ids) - decided,
    )


def arguments_of(action: FormAction, fields: Form) -> Arguments:
    """Turn a form's fields into the arguments of its operation."""
    arguments: Arguments = dict(fields)
    for name, declared in action.operation.params.model_fields.items():
        if get_origin(declared.annotation) is list:
            arguments[name] = [value for key, value in fields if key == name]
    if arguments.pop("span", None):
        ticked = [value for key, value in fields if key == "tick"]
        if not arguments.pop("tick", None):
            raise InvalidInput("tick the first and the last message to forget")
        arguments |= {"what": [ticked[0], *arguments["what"]], "through": ticked[-1]}
    if arguments.get("ids") == []:
        raise InvalidInput("nothing was selected")
    return arguments | dict(action.fixed)
