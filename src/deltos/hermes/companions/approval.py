"""Approval from a chat. It is taken from what the owner typed, before the model sees the turn."""

import re
from dataclasses import replace

from ...model.errors import DeltosError
from ...model.people import OWNER
from ...operations.base import RequestContext
from ...text.quoting import one_line, quote, shorten
from ..conversation import Conversation
from . import SessionHooks

_ID = r"(?:all|(?:plan-|who-)?[0-9a-z]{8})"
#: The whole message. Hermes keeps `/approve` for itself.
_COMMAND = re.compile(
    rf"(?P<addressed>(?:memory|deltos)[ ,:]+)?(?P<verb>pending|approve|reject)"
    rf"(?P<ids>(?:[ ,]+{_ID}){{0,50}})[.!?]?"
)
_MAX_LISTED = 10
_FROM_DELTOS = "From Deltos, which has already acted on this message. Tell the owner:"


def _decide(ctx: RequestContext, conversation: Conversation, typed: str) -> str | None:
    command = _command(typed)
    if command is None:
        return None
    verb, ids = command["verb"], command["ids"].replace(",", " ").split()
    with ctx.read() as gate:
        is_owner = gate.people.same(ctx.viewer.person, OWNER)
        before = _command(conversation.previous_prompt(gate) or "")
    # A bare "approve all" may be about anything, unless it follows the list.
    is_meant = command["addressed"] or (before and before["verb"] == "pending")
    if not is_owner:
        refusal = "From Deltos: only the owner can see or decide what waits. Nothing was changed."
        return refusal if command["addressed"] else None
    if verb != "pending" and not (is_meant or (ids and "all" not in ids)):
        return None
    try:
        lines = _carry_out(replace(ctx, actor="chat", by_model=False), verb, ids)
    except DeltosError as error:
        return f"{_FROM_DELTOS} nothing was changed: {one_line(str(error))}" if is_meant else None
    if not (lines or is_meant):
        return None
    return "\n".join([_FROM_DELTOS, *(lines or ["Nothing that this chat may see is waiting."])])


def _command(typed: str) -> re.Match[str] | None:
    words = " ".join(typed[:1000].lower().replace("`", "").split())
    return _COMMAND.fullmatch(words.strip('"“”'))


def _carry_out(ctx: RequestContext, verb: str, ids: list[str]) -> list[str]:
    from ...operations import approval

    if verb == "pending" or not ids:
        items = approval.pending(ctx, ids=ids, limit=_MAX_LISTED + 1)
        heading = 'These wait. They answer with "memory approve ID" or "memory reject ID", or all.'
    else:
        decided = (approval.approve if verb == "approve" else approval.reject)(ctx, ids=ids)
        items = decided.items
        heading = f"{len(items)} {decided.decision}; {decided.left} still waiting."
    if ctx.turn:  # so that forgetting one of these also takes the reply that repeats it
        ctx.turn.saw(item.ref for item in items[:_MAX_LISTED] if item.ref)
    lines = [
        f"- {item.id} ({item.kind}; {item.why}): {quote(shorten(item.text, 200))}"
        for item in items[:_MAX_LISTED]
    ]
    more = ["- and more; `deltos pending` and `deltos history` list them"] * (
        len(items) > len(lines)
    )
    return [heading, *lines, *more] if items else []


APPROVAL = SessionHooks("approval", on_prompt=_decide)
