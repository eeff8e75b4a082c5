"""What the tools of Hermes and of MCP both do. Each table only names and shapes the results.

Hermes asks for the schemas on every start, so an operation is imported when it is first called.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from pydantic import Field

from ..model.errors import InvalidInput
from ..model.people import OWNER
from ..model.records import Status
from ..model.refs import Ref
from ..model.results import Recalled
from ..operations.base import Cues, Params, RequestContext, Timestamp
from .base import Answer, page_of

if TYPE_CHECKING:
    from ..operations.records import Reading

MAX_RESULTS = 200


class SearchScope(Params):
    """The period that a search covers, and how many results it gives."""

    since: Timestamp | None = Field(None, description="ISO date")
    until: Timestamp | None = Field(None, description="ISO date, exclusive")
    limit: int = Field(10, ge=1)


class FactFields(Params):
    """What is said of a new fact, besides its text."""

    peer: str | None = Field(None, description="Whom it is about; leave out for the speaker")
    valid_until: Timestamp | None = Field(None, description="ISO date on which it stops being true")
    applies_to: Cues = Field(
        [],
        description="8 to 15 words for the requests that it should change, in the person's "
        "languages. For a nut allergy: recipe, restaurant, snack, baking, dinner, food",
    )


class ForgetRequest(Params):
    """What to forget, and how."""

    ref: str | None = Field(None, description="Refs, separated by spaces")
    query: str | None = Field(None, description="Or the words of what to forget")
    erase: bool = Field(False, description="Also wipe the bytes; only if asked to")
    apply: bool = Field(False, description="false previews")


def search(ctx: RequestContext, scope: SearchScope, about: str | None, **more: Any) -> Recalled:
    """Run `recall`, and note what it showed. A search that could not run raises."""
    from ..operations import recall

    found = recall.recall(
        ctx,
        about=resolve_person(ctx, about),
        since=scope.since,
        until=scope.until,
        limit=min(scope.limit, MAX_RESULTS),
        **more,
    )
    recall.require_search_ran(ctx, found)
    note_shown(ctx, ((item.ref, item.correction) for item in found.items))
    return found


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
    """Forget the refs, or else what the query finds. Refs may come as a block shows them."""
    from ..operations import forgetting

    refs = re.findall(r"[^\s,\[\]]+", params.ref or "")
    if not (refs or params.query):
        raise InvalidInput("give either `ref` or `query`")
    result = forgetting.forget(
        ctx, what=refs, about=None if refs else params.query, erase=params.erase, apply=params.apply
    )
    return {
        "mode": result.mode,
        "count": result.count,
        "items": result.items,
        "spared": result.spared,
        "similar": result.similar,
        "erasure": result.erasure,
        "out_of_reach": result.out_of_reach,
        "next": None if params.apply else "Nothing has changed yet. Call again with apply=true.",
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
