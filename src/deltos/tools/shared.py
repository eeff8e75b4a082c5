"""What the tools of Hermes and of MCP both do. Each table only names and shapes the results.

Hermes asks for the schemas on every start, so an operation is imported when it is first called.
"""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import accumulate
from typing import TYPE_CHECKING

from pydantic import Field

from ..model.errors import InvalidInput
from ..model.people import OWNER
from ..model.records import Kind, Status
from ..model.refs import Ref
from ..model.results import Item, SearchStatus
from ..operations.base import Cues, Params, RequestContext, Timestamp, to_json
from .base import MAX_RESULT_CHARS, Answer, page_of

if TYPE_CHECKING:
    from ..operations.facts import Ended
    from ..operations.records import Reading

MAX_RESULTS = 200
#: A page is cut here and not by `bounded`, so that the offset of the next one is right.
_RESULTS_CHARS = MAX_RESULT_CHARS - 800


class SearchScope(Params):
    """The period that a search covers, and which of its results it gives."""

    since: Timestamp | None = Field(None, description="ISO date")
    until: Timestamp | None = Field(None, description="ISO date, exclusive")
    limit: int = Field(10, ge=1)
    offset: int = Field(0, ge=0)


class FactFields(Params):
    """What is said of a new fact, besides its text."""

    peer: str | None = Field(None, description="Whom it is about; leave out for the speaker")
    valid_until: Timestamp | None = Field(None, description="ISO date on which it stops being true")
    ends: str | None = Field(None, description="The ref of a fact that was true and no longer is")
    ended_on: Timestamp | None = Field(None, description="ISO date, if not today")
    applies_to: Cues = Field(
        [],
        description="8 to 15 words for the requests that it should change, in the person's "
        "languages. For a nut allergy: recipe, restaurant, snack, baking, dinner, food",
    )


class ForgetRequest(Params):
    """What to forget, and how."""

    ref: str | None = Field(None, description="Refs, separated by spaces")
    query: str | None = Field(None, description="Its words; refs add to what they match")
    all: bool = Field(False, description="Take every match of query")
    last: int | None = Field(None, ge=1, le=200, description="Or the last N turns before this one")
    erase: bool = Field(False, description="Also wipe the bytes; only if asked to")
    apply: bool = Field(False, description="false previews")


def search(
    ctx: RequestContext,
    scope: SearchScope,
    shape: Callable[[Item], Answer],
    *,
    query: str | None,
    about: str | None,
    kind: list[Kind],
) -> tuple[list[Answer], Answer]:
    """Search, or list if there is no query. Return a page of shaped items, and what to say of it.

    A search that could not run raises.
    """
    from ..operations import recall

    limit, offset = min(scope.limit, MAX_RESULTS), scope.offset
    filters = {"about": resolve_person(ctx, about), "since": scope.since, "until": scope.until}
    if query:
        limit = min(offset + limit, MAX_RESULTS)
        found = recall.recall(ctx, query=query, kind=kind, limit=limit, **filters)
        recall.require_search_ran(ctx, found)
        items, total = found.items[offset:], len(found.items)
        notes = without_none({"status": found.status, "reason": found.reason})
    elif kind or scope.since or scope.until:
        listed = recall.listing(ctx, kind=kind, offset=offset, limit=limit, **filters)
        items, total = listed.items, listed.total
        notes = {"status": SearchStatus.OK if total else SearchStatus.EMPTY}
        notes["total_at_least" if listed.is_capped else "total"] = total
    else:
        raise InvalidInput("give a `query`, or list by `since`, `until` or `kind`")
    shaped = [shape(item) for item in items]
    sizes = accumulate(len(json.dumps(to_json(each), ensure_ascii=False)) + 2 for each in shaped)
    count = max(sum(size <= _RESULTS_CHARS for size in sizes), min(1, len(shaped)))
    note_shown(ctx, ((item.ref, item.correction) for item in items[:count]))
    if offset + count < total:
        notes["more"] = f"ask again with offset {offset + count}"
    return shaped[:count], notes


def end_fact(ctx: RequestContext, params: FactFields, content: str | None) -> "Ended | None":
    """End the fact that `params.ends` names, if it does. A message cannot end: it was said."""
    from ..operations import facts, records

    if not params.ends:
        if params.ended_on:
            raise InvalidInput("ended_on: also give the ref of the fact that ended, in `ends`")
        return None
    ref = params.ends.strip("[] ")
    if content and records.read(ctx, ref=ref).kind == "message":
        return None
    if content and params.valid_until:
        raise InvalidInput("valid_until: with `ends`, give the day of the change as `ended_on`")
    on = params.ended_on or params.valid_until
    return facts.end(ctx, ref=ref, on=on, then=content, applies_to=params.applies_to)


def read_page(
    ctx: RequestContext, ref: str, offset: int, *, text_key: str
) -> tuple["Reading", Answer | None]:
    """Read a version, with the page of it that starts at `offset` if it is served."""
    from ..operations import records

    reading = records.read(ctx, ref=ref)
    if reading.text is None:
        return reading, None
    note_shown(ctx, [(Ref(reading.ref), reading.correction)])
    text, more = page_of(reading.text, offset)
    page = {"kind": reading.kind, "author": reading.author, "at": reading.at, text_key: text}
    return reading, page | without_none({"correction": reading.correction, "more": more})


def forget(ctx: RequestContext, params: ForgetRequest) -> Answer:
    """Forget the refs, what the query finds, or the last turns. A ref may be in brackets."""
    from ..operations import forgetting

    refs = re.findall(r"[^\s,\[\]]+", params.ref or "")
    if not (refs or params.query or params.last):
        raise InvalidInput("give `ref`, `query` or `last`")
    asked = repr((refs, params.query, params.all, params.last, params.erase))
    previews = ctx.session.previews if ctx.session else {}
    result = forgetting.forget(
        ctx,
        what=refs,
        about=params.query,
        plan=previews.pop(asked, None),
        **params.model_dump(include={"all", "last", "erase", "apply"}),
    )
    is_preview = result.mode == "dry-run"
    if is_preview and result.plan:
        previews[asked] = result.plan
    step = "Nothing has changed yet. Call again with apply=true."
    if result.has_changed:
        step = "Memory changed since the preview, so nothing was forgotten. Confirm this one."
    elif result.similar:
        step += " Add to `ref` those in `similar` that give it away too."
    return {
        "mode": result.mode,
        "count": result.count,
        "items": result.items,
        "spared": result.spared,
        "similar": result.similar,
        "erasure": result.erasure,
        "out_of_reach": result.out_of_reach,
        "next": step if is_preview else None,
    }


def note_saved(ctx: RequestContext, ref: Ref, status: Status) -> Answer:
    """Note that the model knows a record that it saved, or return a note that the record waits."""
    if status is not Status.ACTIVE:
        return {"note": "It waits for the owner's approval, and is not used until then."}
    note_shown(ctx, [(ref, None)])
    return {}


def note_shown(ctx: RequestContext, shown: Iterable[tuple[Ref, str | None]]) -> None:
    """Tell the session which versions the model was given, each with its correction if any."""
    by_correction = defaultdict(list)
    for ref, correction in shown:
        by_correction[correction].append(ref)
    if ctx.session:
        for correction, refs in by_correction.items():
            ctx.session.saw(refs, correction)


def resolve_person(ctx: RequestContext, peer: str | None) -> str | None:
    """Return the handle that a model means by `user`, or by the name of someone in its chats."""
    from ..operations.base import known_to_viewer

    if peer is None or peer == OWNER:
        return peer and ctx.viewer.person
    with ctx.read() as gate:
        speaker = ctx.viewer.person
        if speaker and gate.people.name(speaker).casefold() == peer.casefold():
            return speaker
        return known_to_viewer(gate, peer) or peer


def without_none(answer: Answer) -> Answer:
    return {key: value for key, value in answer.items() if value is not None}
