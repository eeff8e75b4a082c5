"""Tools that save, correct and forget."""

from typing import TYPE_CHECKING, Literal

from pydantic import Field

from ..model.errors import InvalidInput
from ..model.records import Status
from ..model.refs import Ref
from ..operations.base import Params, RequestContext, Timestamp
from ..text.quoting import one_line
from . import Answer, tool

if TYPE_CHECKING:
    from ..operations.forgetting import Affected

_WAITING = "It waits for the owner's approval, and is not used until then."


class Profile(Params):
    peer: str | None = Field(None, description="Leave out for the person speaking")
    action: Literal["get", "read", "set"] = "get"
    card: list[str] | None = Field(
        None, description="With action=set: the whole card, a fact a line"
    )
    allow_empty: bool = False


@tool("memory_profile", "core", "full")
def profile(ctx: RequestContext, params: Profile) -> Answer:
    """Read or replace a person's card: the few lasting facts given at the start of each chat."""
    from ..operations import facts

    if params.action == "set":
        card = facts.write_card(
            ctx, peer=params.peer, card=params.card or [], allow_empty=params.allow_empty
        )
    elif params.card is not None:
        raise InvalidInput('to write the card, also pass action="set"')
    else:
        card = facts.show_card(ctx, peer=params.peer)
    if ctx.session:
        ctx.session.saw(card.refs)
    return {"peer": card.peer, "card": card.card} | ({"diff": card.diff} if card.diff else {})


class Conclude(Params):
    content: str | None = Field(None, description="One self-contained statement")
    peer: str | None = Field(None, description="Whom it is about; leave out for the speaker")
    kind: str = Field("note", description="note, preference, identity, relation or lesson")
    source: str = "manual"
    valid_until: Timestamp | None = Field(None, description="ISO date on which it stops being true")
    replaces: str | None = Field(None, description="The ref of a fact that this corrects")
    retracts: str | None = Field(None, description="The ref of an untrue fact; no content needed")
    trace: str | None = Field(None, description="For a lesson: what was tried")
    feedback: str | None = Field(None, description="For a lesson: how it went")


@tool("memory_conclude", "core", "full", "local-memory")
def conclude(ctx: RequestContext, params: Conclude) -> Answer:
    """Save a lasting fact that the person stated, correct or retract one, or save a lesson."""
    from ..operations import facts, records

    if params.retracts:
        return {"retracted": facts.retract(ctx, ref=params.retracts).replaces.short}
    if not params.content:
        raise InvalidInput("content: say what to save")
    if params.trace or params.feedback or params.kind == "lesson":
        if not (params.trace and params.feedback):
            raise InvalidInput("a lesson needs both `trace` and `feedback`")
        learned = records.learn(
            ctx, lesson=params.content, trace=params.trace, feedback=params.feedback
        )
        return _saved(ctx, learned.lesson, learned.status, {"lesson": learned.lesson.short})
    # What was said stays as it was. A newer fact leads it in recall.
    if params.replaces and not _is_message(ctx, params.replaces):
        new = facts.correct(ctx, ref=params.replaces, text=params.content)
        fact = {"ref": new.ref, "content": new.text, "status": new.status, "audience": new.audience}
        return _saved(ctx, new.ref, new.status, {"fact": fact, "replaced": new.replaces.short})
    row = facts.add_fact(
        ctx,
        content=params.content,
        peer=params.peer,
        kind=params.kind,
        source=params.source,
        valid_until=params.valid_until,
    )
    return _saved(ctx, row.ref, Status(row.status), {"fact": row})


def _is_message(ctx: RequestContext, ref: str) -> bool:
    from ..operations import records

    return records.read(ctx, ref=ref).kind == "message"


def _saved(ctx: RequestContext, ref: Ref, status: Status, result: Answer) -> Answer:
    if status is not Status.ACTIVE:
        return result | {"note": _WAITING}
    if ctx.session:
        ctx.session.saw([ref])
    return result


class Forget(Params):
    ref: str | None = Field(None, description="Refs, separated by spaces")
    query: str | None = Field(None, description="Or the words of what to forget")
    erase: bool = Field(False, description="Also wipe the bytes; only if asked to")
    apply: bool = Field(False, description="false previews")


@tool("memory_forget", "core", "full")
def forget(ctx: RequestContext, params: Forget) -> Answer:
    """Forget something of the speaker's for good, with its source and echoes, when they ask.

    Preview first. Then tell them what is out of reach, without repeating the text.
    """
    from ..operations import forgetting

    refs = (params.ref or "").replace(",", " ").replace("[", " ").replace("]", " ").split()
    result = forgetting.forget(
        ctx,
        what=refs,
        about=None if refs else params.query,
        erase=params.erase,
        apply=params.apply,
    )
    answer = {
        "mode": result.mode,
        "count": result.count,
        "items": _brief(result.items),
        "spared": _brief(result.spared),
        "similar": _brief(result.similar),
        "erasure": result.erasure,
        "out_of_reach": result.out_of_reach,
        "next": None if params.apply else "Nothing has changed yet. Call again with apply=true.",
    }
    return {key: value for key, value in answer.items() if value not in (None, [])}


def _brief(items: list["Affected"]) -> list[Answer]:
    return [
        {"ref": i.ref.short, "kind": i.kind, "why": i.why}
        | ({"content": one_line(i.text)} if i.text else {})
        for i in items
    ]
