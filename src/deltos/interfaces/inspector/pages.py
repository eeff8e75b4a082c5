"""What each page shows, gathered from operations. A page's parameters are those of its address."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar, get_type_hints

from pydantic import Field

from ...model.people import OWNER
from ...model.records import Kind
from ...model.refs import DEFAULT_WORKSPACE, Ref
from ...operations import browsing, maintenance, recall
from ...operations.base import Name, Params, RequestContext
from ...operations.browsing import ActivityPeriod
from ...operations.health import status
from ...operations.history import Relative, TracedVersion
from ...operations.people import peers
from ...operations.profile import show_profile
from ...operations.recall import require_search_ran
from .rendering import explain_block

TemplateValues = dict[str, Any]
P = TypeVar("P", bound=Params)

_ROWS = 30
_PREVIEW_ROWS = 4
_REVIEWED_AT_ONCE = 100
#: One fact among a thousand messages should still be seen. In hundredths of the chart's height.
_THINNEST_BAR = 1.5


@dataclass(frozen=True, slots=True)
class InspectorPage:
    """One address of the inspector, with the function that gathers what its template shows."""

    path: str
    #: Which entry of the navigation it belongs to.
    section: str
    template: str
    params: type[Params]
    build: Callable[[RequestContext, Any], TemplateValues]


PAGES: list[InspectorPage] = []


def _page(
    path: str, section: str
) -> Callable[[Callable[[RequestContext, P], TemplateValues]], InspectorPage]:
    """Declare a page, built by the decorated function and by the template of the same name."""

    def declare(build: Callable[[RequestContext, P], TemplateValues]) -> InspectorPage:
        params = get_type_hints(build)["params"]
        PAGES.append(InspectorPage(path, section, f"{build.__name__}.html", params, build))
        return PAGES[-1]

    return declare


@_page("/", "overview")
def overview(ctx: RequestContext, params: browsing.ActivityParams) -> TemplateValues:
    return {
        "report": status(ctx),
        "chart": _chart(browsing.activity(ctx, by=params.by)),
        "talks": browsing.conversations(ctx, limit=_PREVIEW_ROWS),
        "facts": browsing.latest(ctx, kinds=[Kind.FACT], limit=_PREVIEW_ROWS),
    }


class SearchPageParams(Params):
    """A query, and the filters of the search page."""

    q: str = ""
    peer: Name | None = None
    kind: Kind | None = None
    workspace: Name = DEFAULT_WORKSPACE
    limit: int = Field(20, ge=1, le=200)


@_page("/search", "search")
def search(ctx: RequestContext, params: SearchPageParams) -> TemplateValues:
    """Show the matches for a query, or the latest memories if there is no query."""
    kinds = [params.kind] if params.kind else []
    scope = params.model_dump(include={"peer", "workspace", "limit"})
    values = {"peers": peers(ctx), "workspaces": browsing.workspaces(ctx)}
    if not params.q.strip():
        return values | {"items": browsing.latest(ctx, kinds=kinds, **scope), "note": None}
    found = recall.recall(ctx, query=params.q, kind=kinds, explain=True, **scope)
    require_search_ran(ctx, found)
    return values | {"items": found.items, "note": found.reason}


class PromptPageParams(Params):
    """A first message, with who says it and in which chat."""

    q: str = ""
    peer: Name = OWNER
    chat: Name | None = None


@_page("/prompt", "search")
def prompt(ctx: RequestContext, params: PromptPageParams) -> TemplateValues:
    # As at the terminal, the operator may imagine anyone in any chat.
    block = recall.context(
        replace(ctx, actor="operator"),
        query=params.q,
        peer=params.peer,
        chat=params.chat,
        explain=True,
    )
    require_search_ran(ctx, block)
    return {
        "block": block,
        "lines": explain_block(block),
        "budget": ctx.settings.context_budget,
        "peers": peers(ctx),
        "speaker": browsing.resolve(ctx, handles=[params.peer])[params.peer].peer_id,
        "chats": browsing.chats(ctx),
    }


@_page("/people", "people")
def people(ctx: RequestContext, params: Params) -> TemplateValues:
    found = browsing.people(ctx)
    return {
        "people": found,
        "peers": [each.peer for each in found],
        "questions": maintenance.questions(ctx),
    }


@_page("/person", "people")
def person(ctx: RequestContext, params: browsing.PersonParams) -> TemplateValues:
    details = browsing.person(ctx, **dict(params))
    profile = show_profile(ctx, peer=details.id)
    return {
        "details": details,
        "profile": profile,
        "rest": [
            line for line in show_profile(ctx, peer=details.id, all=True) if line not in profile
        ],
        "peer": details.id,
        "others": [other for other in peers(ctx) if other.id != details.id],
        "talks": browsing.conversations(ctx, peer=details.id, limit=_PREVIEW_ROWS),
        "questions": [
            question
            for question in maintenance.questions(ctx)
            if details.id in (question.peer_id, question.suggested_peer_id)
        ],
    }


@_page("/conversations", "conversations")
def conversations(ctx: RequestContext, params: browsing.ConversationFilter) -> TemplateValues:
    found = browsing.conversations(ctx, **dict(params), limit=_ROWS + 1)
    return {"talks": found[:_ROWS], "more": len(found) > _ROWS, "peers": peers(ctx)}


@_page("/conversation", "conversations")
def conversation(ctx: RequestContext, params: browsing.TranscriptParams) -> TemplateValues:
    return {"transcript": browsing.transcript(ctx, **dict(params))}


@_page("/memories/{ref}", "search")
def memory(ctx: RequestContext, params: browsing.MemoryDetailsParams) -> TemplateValues:
    details = browsing.memory(ctx, ref=params.ref)
    traced = details.explanation
    versions = [traced.record, *(each.version for each in traced.dependents)]
    return {
        "details": details,
        "traced": traced,
        "dismissals": _dismissals(ctx, versions),
        "sources": _branches(traced.record.ref, traced.parents),
        "dependents": _branches(traced.record.ref, traced.dependents),
        "peers": peers(ctx),
        "chats": browsing.chats(ctx),
    }


@_page("/review", "review")
def review(ctx: RequestContext, params: Params) -> TemplateValues:
    found = maintenance.pending(ctx, limit=_REVIEWED_AT_ONCE + 1)
    proposals = [each for each in found[:_REVIEWED_AT_ONCE] if each.state != "question"]
    return {
        "proposals": proposals,
        "evidence": browsing.evidence(ctx, refs=[each.ref for each in proposals if each.ref]),
        "questions": maintenance.questions(ctx),
        "more": len(found) > _REVIEWED_AT_ONCE,
    }


@_page("/timeline", "timeline")
def timeline(ctx: RequestContext, params: browsing.TimelineFilter) -> TemplateValues:
    rows = browsing.timeline(ctx, **dict(params), limit=_ROWS + 1)
    return {
        "changes": rows[:_ROWS],
        "dismissals": _dismissals(ctx, [each for row in rows for each in row.versions]),
        "more": len(rows) > _ROWS,
    }


def _dismissals(ctx: RequestContext, versions: Sequence[TracedVersion]) -> dict[str, str]:
    feedback = [each.ref for each in versions if each.kind is Kind.FEEDBACK]
    return browsing.dismissed_words(ctx, refs=feedback)


@dataclass(frozen=True, slots=True)
class ChartBar:
    """One period of the activity chart."""

    period: ActivityPeriod
    #: Heights, out of 100. The memories are stacked on the messages.
    messages: float
    memories: float


@dataclass(frozen=True, slots=True)
class ActivityChart:
    """The bars of the activity chart, and the round number at the top of its scale."""

    bars: list[ChartBar]
    top: int


def _chart(periods: Sequence[ActivityPeriod]) -> ActivityChart:
    highest = max(period.messages + period.memories for period in periods)
    steps = (step * 10**power for power in range(12) for step in (4, 6, 8, 10, 12, 16, 20, 30))
    top = next(step for step in steps if step >= highest)

    def height(count: int) -> float:
        return round(max(_THINNEST_BAR, 100 * count / top), 2) if count else 0

    return ActivityChart(
        [ChartBar(p, height(p.messages), height(p.memories)) for p in periods], top
    )


@dataclass(frozen=True, slots=True)
class ProvenanceBranch:
    """A source or a dependent of a memory, with those that lie beyond it."""

    relative: Relative
    further: list["ProvenanceBranch"]


def _branches(root: Ref, relatives: Sequence[Relative]) -> list[ProvenanceBranch]:
    return [
        ProvenanceBranch(relative, _branches(relative.version.ref, relatives))
        for relative in relatives
        if relative.of == root
    ]
