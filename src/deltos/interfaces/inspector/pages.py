"""What each page shows, gathered from operations. A page's parameters are those of its address."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from shlex import quote
from typing import Any, TypeVar, get_type_hints

from ...hosts.hermes.home import Home
from ...model.records import Kind
from ...model.refs import Ref
from ...operations import browsing, maintenance, reasons, transcripts
from ...operations.base import Params, RequestContext
from ...operations.health import status
from ...operations.history import Relative, TracedVersion
from ...operations.people import peers

TemplateValues = dict[str, Any]
P = TypeVar("P", bound=Params)

_ROWS = 30
_PREVIEW_ROWS = 4
_TURNS = 10
_REVIEWED_AT_ONCE = 100
#: One message beside a thousand should still be seen. In hundredths of the chart's height.
_THINNEST_BAR = 2.0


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
    path: str, section: str, template: str | None = None
) -> Callable[[Callable[[RequestContext, P], TemplateValues]], InspectorPage]:
    """Declare a page, built by the decorated function and by default the template of its name."""

    def declare(build: Callable[[RequestContext, P], TemplateValues]) -> InspectorPage:
        params = get_type_hints(build)["params"]
        file = f"{template or build.__name__}.html"
        PAGES.append(InspectorPage(path, section, file, params, build))
        return PAGES[-1]

    return declare


@_page("/", "overview")
def overview(ctx: RequestContext, params: Params) -> TemplateValues:
    """Show what is known of the owner, or a welcome while nothing is stored."""
    known, report = reasons.known(ctx), status(ctx)
    counts = report.get("counts", {})
    held = ("messages", "facts", "typed_records", "candidates", "pending", "forgotten")
    return welcome(ctx) | {
        "is_empty": bool(counts) and not any(counts[each] for each in held),
        "report": report,
        "known": known,
        "cost": reasons.cost(ctx),
        "paused": browsing.paused_chats(ctx),
    }


def welcome(ctx: RequestContext) -> TemplateValues:
    """Return what the welcome shows. It reads no store, since there may be none yet."""
    path = ctx.engine.path
    home, is_default = Home.around(path), path == Home.default().store
    elsewhere = f" --hermes-home {quote(str(home.root))}" if home and not is_default else ""
    return {
        "path": path,
        "command": "deltos" if is_default else f"deltos --db {quote(str(path))}",
        "setup": home and f"deltos setup{elsewhere}",
    }


@_page("/search", "search")
def search(ctx: RequestContext, params: reasons.FindParams) -> TemplateValues:
    """Show the matches for a query, or the latest memories if there is no query."""
    return {
        "found": reasons.find(ctx, **dict(params)),
        "peers": peers(ctx),
        "workspaces": browsing.workspaces(ctx),
    }


@_page("/prompt", "search", "given")
def prompt(ctx: RequestContext, params: reasons.TrialParams) -> TemplateValues:
    """Show the block that a first message would be given."""
    block, given = reasons.trial(ctx, **dict(params))
    return {
        "block": block,
        "given": given,
        "budget": ctx.settings.context_budget,
        "peers": peers(ctx),
        "speaker": browsing.resolve(ctx, handles=[params.peer])[params.peer].peer_id,
        "chats": browsing.chats(ctx),
    }


@_page("/turns", "turns", "given")
def turns(ctx: RequestContext, params: reasons.TurnsFilter) -> TemplateValues:
    """Show what the latest real turns were given."""
    found = reasons.turns(ctx, **dict(params), limit=_TURNS + 1)
    return {"turns": found[:_TURNS], "more": len(found) > _TURNS, "cost": reasons.cost(ctx)}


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
    return {
        "details": details,
        "known": reasons.known(ctx, peer=details.id, in_full=True),
        "peer": details.id,
        "others": [other for other in peers(ctx) if other.id != details.id],
        "talks": transcripts.conversations(ctx, peer=details.id, limit=_PREVIEW_ROWS).rows,
        "questions": [
            question
            for question in maintenance.questions(ctx)
            if details.id in (question.peer_id, question.suggested_peer_id)
        ],
    }


class ConversationsPageParams(transcripts.ActivityParams):
    """The chart's periods, the filters, and how many conversations to pass over."""

    skip: browsing.RowNumber = 0


@_page("/conversations", "conversations")
def conversations(ctx: RequestContext, params: ConversationsPageParams) -> TemplateValues:
    """Show the chart of activity, and the conversations of all time or of one period."""
    chosen = params.model_dump(include=set(transcripts.ConversationFilter.model_fields))
    activity = transcripts.activity(ctx, **chosen, by=params.by, ending=params.ending)
    return {
        "talks": transcripts.conversations(ctx, **chosen, skip=params.skip, limit=_ROWS),
        "activity": activity,
        "heights": _heights([period.messages for period in activity.periods]),
        "peers": peers(ctx),
        "projects": transcripts.projects(ctx),
    }


@_page("/conversation", "conversations")
def conversation(ctx: RequestContext, params: transcripts.TranscriptParams) -> TemplateValues:
    return {"transcript": transcripts.transcript(ctx, **dict(params))}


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
        "dismissals": _dismissals(ctx, [each for row in rows for each in row.row.versions]),
        "more": len(rows) > _ROWS,
    }


def _dismissals(ctx: RequestContext, versions: Sequence[TracedVersion]) -> dict[str, str]:
    feedback = [each.ref for each in versions if each.kind is Kind.FEEDBACK]
    return browsing.dismissed_words(ctx, refs=feedback)


def _heights(counts: Sequence[int]) -> list[float]:
    """Return the height of each bar, out of 100."""
    return [count and round(max(_THINNEST_BAR, 100 * count / max(counts)), 1) for count in counts]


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
