"""Asking memory something: `recall` and `context`."""

from dataclasses import replace
from typing import Annotated

from pydantic import Field

from ..model.errors import Forbidden, Unavailable
from ..model.people import Audience, Viewer
from ..model.records import Kind
from ..model.results import Block, Recalled, SearchStatus
from ..retrieval import search
from ..retrieval.context import ContextRequest, compose
from ..retrieval.typed_search import Found
from ..runtime.engine import warm
from .base import InWorkspace, Name, Params, Positional, RequestContext, Timestamp, operation


def is_unavailable(result: Recalled | Block) -> bool:
    return result.status is SearchStatus.UNAVAILABLE


class QueryParams(InWorkspace):
    """The parameters that `recall` and `context` share."""

    peer: Name | None = Field(None, description="Ask as this person, and see only what they may")
    now: Timestamp | None = Field(None, description="The time at which the question is asked")
    explain: bool = Field(False, description="Say why each item was chosen")


class RecallParams(QueryParams):
    """The parameters of `recall`."""

    query: Annotated[str, Positional()] = Field(description="What to look for, in plain words")
    limit: int = Field(10, ge=1, le=200, description="How many results at most")
    about: Name | None = Field(None, description="Only messages by, and facts about, this person")
    kind: list[Kind] = Field([], description="Only records of this kind")
    since: Timestamp | None = Field(None, description="Only what was said at or after this time")
    until: Timestamp | None = Field(None, description="Only what was said before this time")
    why_not: str | None = Field(None, description="Also say why this ref was not chosen")


@operation("recall", for_viewers=True, failed=is_unavailable)
def recall(ctx: RequestContext, params: RecallParams) -> Recalled:
    """Search everything remembered, the best match first."""
    filters = replace(
        ctx.filters,
        workspace=ctx.workspace(params.workspace),
        kinds=params.kind,
        person=params.about,
        since=params.since,
        until=params.until,
    )
    try:
        retriever = ctx.retriever()
        with ctx.as_peer(params.peer).read(params.now) as gate:
            if params.about and ctx.viewer.is_operator:
                gate.people.require(params.about)
            return search.recall(
                gate,
                params.query,
                retriever,
                limit=params.limit,
                filters=filters,
                explain=params.explain,
                why_not=params.why_not,
            )
    except Unavailable as error:
        return Recalled(status=SearchStatus.UNAVAILABLE, items=[], reason=str(error))


class ListingParams(Params):
    """Which records to list, and which page of them."""

    about: Name | None = None
    kind: list[Kind] = Field([])
    since: Timestamp | None = None
    until: Timestamp | None = None
    offset: int = Field(0, ge=0, le=100_000)
    limit: int = Field(10, ge=1, le=200)


@operation("listing", for_viewers=True)
def listing(ctx: RequestContext, params: ListingParams) -> search.Listing:
    """List a period or a kind, the newest first, with the total. Only the tools offer this."""
    filters = replace(
        ctx.filters,
        workspace=ctx.workspace(None),
        kinds=params.kind,
        person=params.about,
        since=params.since,
        until=params.until,
        in_prompt=None,  # A count includes what was said in this conversation.
    )
    with ctx.read() as gate:
        return search.listing(gate, filters, params.offset, params.limit)


class ContextParams(QueryParams):
    """The parameters of `context`."""

    query: Annotated[str, Positional(also_flag=True)] = Field("", description="The prompt")
    chat: Name | None = Field(None, description="Ask in this group chat, such as telegram:-100")
    session: Name | None = Field(None, description="Include this session's summary")
    observer: Name | None = Field(None, description="Accepted for older scripts; it hides nothing")
    budget: int | None = Field(None, ge=300, le=100_000, description="Most characters to give")


@operation("context", for_viewers=True, failed=is_unavailable)
def context(ctx: RequestContext, params: ContextParams) -> Block:
    """Show what Hermes would be told on a first turn with this prompt."""
    try:
        retriever = ctx.retriever()
        may_be_anywhere, ctx = ctx.viewer.is_operator, ctx.as_peer(params.peer)
        with ctx.read(params.now) as gate:
            if params.chat:
                chat = Audience.chat(params.chat.removeprefix("chat:"))
                if not (may_be_anywhere or chat in (gate.audiences or ())):
                    raise Forbidden("you have not taken part in that chat")
                gate = gate.seen_by(Viewer(ctx.viewer.person, chat, ctx.viewer.workspace))
            request = ContextRequest(
                budget=params.budget or ctx.settings.context_budget,
                session=params.session or (ctx.session.id if ctx.session else None),
                filters=replace(ctx.filters, workspace=ctx.workspace(params.workspace)),
                explain=params.explain,
                cache=ctx.engine.view_cache,
            )
            return compose(gate, params.query, retriever, request).block
    except Unavailable as error:
        return Block(status=SearchStatus.UNAVAILABLE, items=[], text="", reason=str(error))


Searched = Recalled | Block | Found


def require_search_ran(ctx: RequestContext, result: Searched) -> None:
    """Raise if a search could not run, so that no client takes it for an empty one."""
    if result.status is SearchStatus.UNAVAILABLE:
        raise Unavailable(result.reason)
    if (
        result.status is SearchStatus.DEGRADED
    ):  # another program may have fetched the model, or imported
        warm(ctx.engine)
