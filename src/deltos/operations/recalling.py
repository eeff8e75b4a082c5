"""Asking memory something."""

from dataclasses import replace
from typing import Annotated

from pydantic import Field

from ..model.errors import Forbidden, Unavailable
from ..model.people import Audience, Viewer
from ..model.records import Kind
from ..model.results import Block, Outcome, Recalled
from ..recall import search
from ..recall.context import Situation, compose
from ..recall.scope import Filters
from .base import Call, InWorkspace, Moment, Name, Positional, operation


def is_unavailable(result: Recalled | Block) -> bool:
    return result.status is Outcome.UNAVAILABLE


class Asking(InWorkspace):
    peer: Name | None = Field(None, description="Ask as this person, and see only what they may")
    now: Moment | None = Field(None, description="The time at which the question is asked")
    explain: bool = Field(False, description="Say why each item was chosen")


class Recall(Asking):
    query: Annotated[str, Positional()] = Field(description="What to look for, in plain words")
    limit: int = Field(10, ge=1, le=200, description="How many results at most")
    about: Name | None = Field(None, description="Only messages by, and facts about, this person")
    kind: list[Kind] = Field([], description="Only records of this kind")
    since: Moment | None = Field(None, description="Only what was said at or after this time")
    until: Moment | None = Field(None, description="Only what was said before this time")
    why_not: str | None = Field(None, description="Also say why this ref was not chosen")


@operation("recall", for_viewers=True, failed=is_unavailable)
def recall(call: Call, params: Recall) -> Recalled:
    """Search everything remembered, the best match first."""
    filters = replace(
        call.filters,
        workspace=call.workspace(params.workspace),
        kinds=params.kind,
        person=params.about,
        since=params.since,
        until=params.until,
    )
    try:
        meaning = call.engine.meaning()
        with call.as_peer(params.peer).read(params.now) as gate:
            if params.about and call.viewer.is_operator:
                gate.people.require(params.about)
            return search.recall(
                gate,
                params.query,
                meaning,
                limit=params.limit,
                filters=filters,
                explain=params.explain,
                why_not=params.why_not,
            )
    except Unavailable as error:
        return Recalled(status=Outcome.UNAVAILABLE, items=[], reason=str(error))


class Context(Asking):
    query: Annotated[str, Positional(also_flag=True)] = Field("", description="The prompt")
    chat: Name | None = Field(None, description="Ask in this group chat, such as telegram:-100")
    session: Name | None = Field(None, description="Include this session's summary")
    observer: Name | None = Field(None, description="Accepted for older scripts; it hides nothing")
    budget: int | None = Field(None, ge=300, le=100_000, description="Most characters to give")


@operation("context", for_viewers=True, failed=is_unavailable)
def context(call: Call, params: Context) -> Block:
    """Show what Hermes would be told on a first turn with this prompt."""
    try:
        meaning = call.engine.meaning()
        may_be_anywhere, call = call.viewer.is_operator, call.as_peer(params.peer)
        with call.read(params.now) as gate:
            if params.chat:
                chat = Audience.chat(params.chat.removeprefix("chat:"))
                if not (may_be_anywhere or chat in (gate.audiences or ())):
                    raise Forbidden("you have not taken part in that chat")
                gate = gate.seen_by(Viewer(call.viewer.person, chat, call.viewer.workspace))
            situation = Situation(
                budget=params.budget or call.settings.context_budget,
                session=params.session or (call.turn.session if call.turn else None),
                filters=Filters(
                    workspace=call.workspace(params.workspace), project=call.filters.project
                ),
                explain=params.explain,
            )
            return compose(gate, params.query, meaning, situation).block
    except Unavailable as error:
        return Block(status=Outcome.UNAVAILABLE, items=[], text="", reason=str(error))
