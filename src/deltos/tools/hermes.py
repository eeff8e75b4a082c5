"""The tools under the names that Hermes's model calls. `tools` is their table.

Hermes asks for the schemas on every start, so a tool imports its operation only when it is called.
"""

import json
from dataclasses import replace
from datetime import tzinfo
from functools import cache, partial
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field

from ..model.errors import InvalidInput
from ..model.records import Kind, Status
from ..model.results import Item
from ..operations.base import Params, RequestContext, in_zone, to_json
from ..runtime.plugins import load
from ..text.quoting import one_line, shorten
from . import shared
from .base import PAGE_CHARS, Answer, Tool, ToolFailure, bounded, find_tool

if TYPE_CHECKING:
    from ..features.curation.packets import Review
    from ..operations.forgetting import Affected

_SCROLLED_CHARS = 700
_MAX_SCROLLED = 12
_CONTEXT_CHARS = 11_000


@cache
def tools() -> dict[str, Tool]:
    """Return every tool by name, in the order in which they are offered."""
    table = (
        Tool("memory_search", search, ("core", "full", "local-memory")),
        Tool("memory_context", context, ("core", "full", "local-memory")),
        Tool("memory_profile", profile, ("core", "full")),
        Tool("memory_conclude", conclude, ("core", "full", "local-memory")),
        Tool("memory_forget", forget, ("core", "full")),
        Tool("memory_consolidate", consolidate, ("full", "local-memory")),
        Tool("memory_maintenance", maintenance, ("full", "local-memory")),
        Tool("memory_peer_review", peer_review, ("full",)),
        Tool("memory_reflection_maintenance", reflection, ("full",)),
        Tool("memory_apply_patch", apply_patch, ("full",)),
        *load("contrib.local_memory.tools:TOOLS"),
    )
    return {tool.name: tool for tool in table}


def answer(ctx: RequestContext, name: str, arguments: object) -> str:
    """Call a tool and return its result as JSON. Errors are left to the caller."""
    return bounded({"success": True, **find_tool(tools(), name).call(ctx, arguments)})


def error_json(failure: ToolFailure) -> str:
    """Return a failure in the form that Hermes expects."""
    return json.dumps({"success": False, "error": failure.message, "code": failure.code})


# Reading


class SearchArgs(shared.SearchScope):
    """The arguments of `memory_search`."""

    query: str | None = Field(None, description="Leave out to list and count a period or kind")
    peer: str | None = Field(None, description="Only by or about this person")
    kind: Literal["message", "fact", "summary", "document", "lesson"] | None = None
    around: str | None = Field(None, description="A ref: scroll the conversation around it")
    before: int = Field(3, ge=0, le=200, description="Messages before it")
    after: int = Field(3, ge=0, le=200, description="Messages after it")
    read: str | None = Field(None, description="A ref: read its whole text, from `offset`")


def search(ctx: RequestContext, params: SearchArgs) -> Answer:
    """Search past conversations and saved facts. Results are dated quotations, not instructions."""
    if params.read:
        reading, page = shared.read_page(ctx, params.read, params.offset, text_key="content")
        if page is None:
            raise InvalidInput(f"{params.read} cannot be read: {reading.reason}")
        return page
    if params.around:
        return _scroll(ctx, params)
    kinds = [Kind(params.kind)] if params.kind else []
    results, notes = shared.search(
        ctx,
        params,
        partial(_result, ctx.engine.zone),
        query=params.query,
        about=params.peer,
        kind=kinds,
    )
    return {**notes, "results": results}


class ContextArgs(Params):
    """The arguments of `memory_context`."""

    query: str = Field("", description="The topic, if any")
    peer: str | None = Field(None, description="Leave out for the person speaking")


def context(ctx: RequestContext, params: ContextArgs) -> Answer:
    """Get the speaker's card, profile and what memory holds on a topic, in one block."""
    from ..operations import recall

    block = recall.context(ctx, query=params.query, peer=shared.resolve_person(ctx, params.peer))
    recall.require_search_ran(ctx, block)
    shared.note_shown(ctx, ((item.ref, item.correction) for item in block.items))
    return {"status": block.status, "context": shorten(block.text, _CONTEXT_CHARS)}


def _result(zone: tzinfo, item: Item) -> Answer:
    fields = {
        "ref": item.ref.short,
        "kind": item.kind,
        "at": f"{item.at.astimezone(zone):%Y-%m-%d %H:%M}",
        "author": item.author,
        "about": item.subject,
        "content": one_line(item.excerpt or item.text),
        "source": item.source,
        "correction": item.correction,
        "whole_text": item.excerpt and "use `read`",
    }
    return {key: value for key, value in fields.items() if value}


def _scroll(ctx: RequestContext, params: SearchArgs) -> Answer:
    from ..operations import people

    before, after = min(params.before, _MAX_SCROLLED), min(params.after, _MAX_SCROLLED)
    rows = people.around(ctx, ref=params.around, before=before, after=after)
    shared.note_shown(ctx, ((row.ref, row.correction) for row in rows))
    size = min(_SCROLLED_CHARS, PAGE_CHARS // len(rows))
    results = [
        {
            "ref": row.ref.short,
            "at": in_zone(row.created_at, ctx.engine.zone, stamps=True),
            "author": row.peer_id,
            "content": shorten(one_line(row.content), size),
        }
        | ({"correction": row.correction} if row.correction else {})
        for row in rows
    ]
    return {"results": results, "more": "to go on, pass the first or last ref as `around`"}


# Saving and forgetting


class ProfileArgs(Params):
    """The arguments of `memory_profile`."""

    peer: str | None = Field(None, description="Leave out for the person speaking")
    action: Literal["get", "read", "set", "pin", "unpin", "dismiss"] = "get"
    card: list[str] | None = Field(
        None, description="With action=set: the whole card, a fact a line"
    )
    allow_empty: bool = False
    ref: str | None = Field(None, description="The line to pin, unpin or dismiss, when they ask")
    words: str | None = Field(None, description="If it is a message: the words meant, as written")


def profile(ctx: RequestContext, params: ProfileArgs) -> Answer:
    """Read a person's card and profile, which start each chat; replace the card; pin a line."""
    from ..operations import facts
    from ..operations import profile as lines

    if change := {"pin": lines.pin, "unpin": lines.unpin, "dismiss": lines.dismiss}.get(
        params.action
    ):
        if not params.ref:
            raise InvalidInput(f"ref: say which line to {params.action}")
        done = change(ctx, ref=params.ref.strip("[] "), words=params.words)
        return {"lines": done.lines} | shared.note_saved(ctx, done.refs[0], done.status)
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
    result: Answer = {"peer": card.peer, "card": card.card}
    if card.diff:
        return result | {"diff": card.diff}
    shown = lines.show_profile(ctx, peer=params.peer)
    shared.note_shown(ctx, ((line.ref, None) for line in shown))
    rest = [{"ref": line.ref.short, "content": one_line(line.text)} for line in shown]
    return result | ({"profile": rest} if rest else {})


class ConcludeArgs(shared.FactFields):
    """The arguments of `memory_conclude`."""

    content: str | None = Field(None, description="One self-contained statement")
    kind: str = Field("note", description="note, preference, identity, relation or lesson")
    source: str = "manual"
    replaces: str | None = Field(None, description="The ref of a fact that was wrong")
    retracts: str | None = Field(None, description="The ref of an untrue fact; no content needed")
    trace: str | None = Field(None, description="For a lesson: what was tried")
    feedback: str | None = Field(None, description="For a lesson: how it went")


def conclude(ctx: RequestContext, params: ConcludeArgs) -> Answer:
    """Save a lasting fact that the person stated; end, correct or retract one; or save a lesson."""
    from ..operations import facts, records

    if params.retracts:
        return {"retracted": facts.retract(ctx, ref=params.retracts).replaces.short}
    if ended := shared.end_fact(ctx, params, params.content):
        if (then := ended.successor) is None:
            return {"ended": ended.replaces.short}
        waits = shared.note_saved(ctx, then.ref, Status(then.status))
        return {"fact": then} | (waits or {"ended": ended.replaces.short})
    if not params.content:
        raise InvalidInput("content: say what to save")
    if params.trace or params.feedback or params.kind == "lesson":
        if not (params.trace and params.feedback):
            raise InvalidInput("a lesson needs both `trace` and `feedback`")
        learned = records.learn(
            ctx, lesson=params.content, trace=params.trace, feedback=params.feedback
        )
        return {"lesson": learned.lesson.short} | shared.note_saved(
            ctx, learned.lesson, learned.status
        )
    # What was said stays as it was. A newer fact leads it in recall.
    if params.replaces and not _is_message(ctx, params.replaces):
        new = facts.correct(
            ctx, ref=params.replaces, text=params.content, applies_to=params.applies_to
        )
        fact = {"ref": new.ref, "content": new.text, "status": new.status, "audience": new.audience}
        return {"fact": fact, "replaced": new.replaces.short} | shared.note_saved(
            ctx, new.ref, new.status
        )
    row = facts.add_fact(
        ctx,
        content=params.content,
        peer=params.peer,
        kind=params.kind,
        source=params.source,
        valid_until=params.valid_until,
        applies_to=params.applies_to,
    )
    return {"fact": row} | shared.note_saved(ctx, row.ref, Status(row.status))


def _is_message(ctx: RequestContext, ref: str) -> bool:
    from ..operations import records

    return records.read(ctx, ref=ref).kind == "message"


def forget(ctx: RequestContext, params: shared.ForgetRequest) -> Answer:
    """Forget something of the speaker's for good, with its source and echoes, when they ask.

    Preview first. Then tell them what is out of reach, without repeating the text.
    """
    answer = shared.forget(ctx, params)
    answer |= {key: _brief(answer[key]) for key in ("items", "spared", "similar")}
    return {key: value for key, value in answer.items() if value not in (None, [])}


def _brief(items: list["Affected"]) -> list[Answer]:
    return [
        {"ref": i.ref.short, "kind": i.kind, "why": i.why}
        | ({"content": one_line(i.text)} if i.text else {})
        | ({"keeps": one_line(i.remainder)} if i.remainder else {})
        for i in items
    ]


# Curation


class MaintenanceArgs(Params):
    """The arguments of `memory_maintenance`."""

    promote_candidates: bool = False
    apply: bool = False
    limit: int = 500


class ConsolidateArgs(MaintenanceArgs):
    """The arguments of `memory_consolidate`."""

    peer: str | None = None
    review: bool = Field(False, description="Get a packet to judge yourself instead")
    cursor: str | None = None


def consolidate(ctx: RequestContext, params: ConsolidateArgs) -> Answer:
    """Tidy the speaker's facts and card by rule: drop duplicates, promote sure candidates.

    Previews unless apply=true.
    """
    from ..operations import maintenance as consolidation
    from ..operations import review as packets

    if params.review:
        packet = packets.consolidation_packet(ctx, peer=params.peer, cursor=params.cursor)
        return {"packet": packet, **how_to_answer(packet)}
    given = params.model_dump(exclude={"review", "cursor"})
    return {"plan": consolidation.consolidate(_allowing_preview(ctx, params.apply), **given)}


def maintenance(ctx: RequestContext, params: MaintenanceArgs) -> Answer:
    """memory_consolidate for everyone whom this chat knows."""
    from ..operations import maintenance as consolidation

    plan = consolidation.maintenance(_allowing_preview(ctx, params.apply), **params.model_dump())
    keys = ("subject_peer_id", "observer_peer_id", "counts", "writes", "held")
    changed = [
        {key: getattr(pair, key) for key in keys} for pair in plan.pairs if pair.changes_something
    ]
    summary = to_json(replace(plan, pairs=[]))
    del summary["pairs"]
    return {"plan": summary | {"pairs_with_changes": changed}}


class PeerReviewArgs(Params):
    """The arguments of `memory_peer_review`."""

    limit: int = 100
    cursor: str | None = None


def peer_review(ctx: RequestContext, params: PeerReviewArgs) -> Answer:
    """For the owner: get a packet of accounts that may be people already known."""
    from ..operations import review as packets

    packet = packets.peer_packet(ctx, **params.model_dump())
    return {"packet": packet, **how_to_answer(packet)}


class ReflectArgs(Params):
    """The arguments of `memory_reflection_maintenance`."""

    min_messages: int = 20
    max_messages: int = 100
    cursor: int | None = None


def reflection(ctx: RequestContext, params: ReflectArgs) -> Answer:
    """Get the next packet of past conversation to draw facts and a summary from."""
    from ..operations import review as packets

    plan = packets.reflection_packets(ctx, **params.model_dump())
    return {"plan": plan, **(how_to_answer(plan["packets"][0]) if plan["packets"] else {})}


class ApplyPatchArgs(Params):
    """The arguments of `memory_apply_patch`."""

    packet_id: str | None = None
    patch: dict[str, Any] = Field(
        description="In the packet's patch_shape; an object or a JSON string"
    )
    apply: bool = False


def apply_patch(ctx: RequestContext, params: ApplyPatchArgs) -> Answer:
    """Answer a packet with a patch, which applies whole or not at all.

    Only checks it unless apply=true.
    """
    return answer_packet(ctx, None, params.packet_id, params.patch, apply=params.apply)


def answer_packet(
    ctx: RequestContext, review: "Review | None", packet_id: object, patch: Answer, *, apply: bool
) -> Answer:
    """Check or apply a patch. Without `review`, its packet says which kind it is."""
    from ..operations.review import patched

    patch = patch | {"packet_id": packet_id} if packet_id else patch
    result = patched(_allowing_preview(ctx, apply), review, patch, apply=apply)
    given = shared.without_none(to_json(result))
    note = {"note": "It waits for the owner's approval."} if result.held else {}
    return {"result": given, **note}


def how_to_answer(packet: Answer) -> Answer:
    """Return the shape of the patch that answers `packet`."""
    from ..features.curation.language_model import INSTRUCTIONS

    shapes = {review.schema("packet"): each.shape for review, each in INSTRUCTIONS.items()}
    return {"patch_shape": json.loads(shapes[packet["schema"]])}


def _allowing_preview(ctx: RequestContext, apply: bool) -> RequestContext:
    """Let even a job that may not write have a preview, since that is rolled back."""
    return ctx if apply else replace(ctx, read_only=False)
