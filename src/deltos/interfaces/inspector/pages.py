"""What each page shows. Its parameters are those of its address."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Annotated, Any, TypeVar, get_type_hints

from pydantic import Field

from ...model.people import OWNER
from ...model.records import Kind, Status
from ...model.refs import DEFAULT_WORKSPACE
from ...operations import history, maintenance, recall, stats
from ...operations.base import Name, Params, RequestContext, Timestamp
from ...operations.health import status
from ...operations.recall import require_search_ran
from ...retrieval.items import present
from ...store.gate import Selection
from . import figures, reasons

Values = dict[str, Any]
P = TypeVar("P", bound=Params)
Id = Annotated[int, Field(ge=0, lt=1 << 62)]

_ROWS = 30
_MESSAGES = 40
_REVIEWED_AT_ONCE = 100


@dataclass(frozen=True, slots=True)
class Page:
    path: str
    #: Which entry of the navigation it belongs to.
    section: str
    template: str
    params: type[Params]
    build: Callable[[RequestContext, Any], Values]


PAGES: list[Page] = []


def _page(path: str, section: str) -> Callable[[Callable[[RequestContext, P], Values]], Page]:
    """Declare `build(call, params)`, whose template has its name."""

    def declare(build: Callable[[RequestContext, P], Values]) -> Page:
        params = get_type_hints(build)["params"]
        PAGES.append(Page(path, section, f"{build.__name__}.html", params, build))
        return PAGES[-1]

    return declare


class Overview(Params):
    by: stats.Unit = "day"


@_page("/", "overview")
def overview(ctx: RequestContext, params: Overview) -> Values:
    with ctx.read() as gate:
        periods = stats.activity(gate, params.by)
        talks = stats.conversations(gate, limit=4)
        latest = gate.select(Selection(kinds=[Kind.FACT], newest_first=True, limit=4))
        facts = [present(gate, fact) for fact in latest]
    return {"report": status(ctx), "chart": figures.chart(periods), "talks": talks, "facts": facts}


class Search(Params):
    q: str = ""
    peer: Name | None = None
    kind: Kind | None = None
    workspace: Name = DEFAULT_WORKSPACE
    limit: int = Field(20, ge=1, le=200)


@_page("/search", "search")
def search(ctx: RequestContext, params: Search) -> Values:
    """With nothing to search for, it lists the latest memories."""
    kinds = [params.kind] if params.kind else []
    with ctx.as_peer(params.peer).read() as gate:
        values: Values = {"peers": gate.people.peers(), "workspaces": stats.workspaces(gate)}
        if not params.q.strip():
            latest = Selection(
                kinds=kinds or set(Kind) - {Kind.MESSAGE, Kind.CARD},
                workspace=params.workspace,
                newest_first=True,
                limit=params.limit,
            )
            return values | {"items": [present(gate, r) for r in gate.select(latest)], "note": None}
    found = recall.recall(
        ctx,
        query=params.q,
        peer=params.peer,
        kind=kinds,
        workspace=params.workspace,
        limit=params.limit,
        explain=True,
    )
    require_search_ran(ctx, found)
    return values | {"items": found.items, "note": found.reason}


class Prompt(Params):
    q: str = ""
    peer: Name = OWNER
    chat: Name | None = None


@_page("/prompt", "search")
def prompt(ctx: RequestContext, params: Prompt) -> Values:
    # As at the terminal, the operator may imagine anyone in any chat.
    block = recall.context(
        replace(ctx, actor="operator"),
        query=params.q,
        peer=params.peer,
        chat=params.chat,
        explain=True,
    )
    require_search_ran(ctx, block)
    with ctx.read() as gate:
        return {
            "block": block,
            "lines": reasons.of_block(block),
            "budget": ctx.settings.context_budget,
            "peers": gate.people.peers(),
            "speaker": gate.people.person(params.peer),
            "chats": stats.chats(gate),
        }


@_page("/people", "people")
def people(ctx: RequestContext, params: Params) -> Values:
    with ctx.read() as gate:
        return {"people": stats.people(gate), "questions": maintenance.questions(ctx)}


class Person(Params):
    id: Name
    limit: int = Field(50, ge=1, le=5000)


@_page("/person", "people")
def person(ctx: RequestContext, params: Person) -> Values:
    with ctx.read() as gate:
        peer = gate.people.person(gate.people.require(params.id))
        about = Selection(
            kinds=[Kind.FACT], subject=peer, newest_first=True, limit=params.limit + 1
        )
        return {
            "peer": peer,
            "is_owner": gate.people.same(peer, OWNER),
            "card": gate.card(peer, DEFAULT_WORKSPACE),
            "facts": gate.select(about),
            "aliases": [alias for alias in gate.people.aliases(of=peer) if alias.alias != peer],
            "others": [other for other in gate.people.peers() if other.id != peer],
            "talks": stats.conversations(gate, peer=peer, limit=4),
            "questions": [
                question
                for question in maintenance.questions(ctx)
                if peer in (question.peer_id, question.suggested_peer_id)
            ],
        }


class Conversations(Params):
    peer: Name | None = None
    since: Timestamp | None = None
    until: Timestamp = datetime(8999, 1, 1, tzinfo=UTC)
    skip: Id = 0


@_page("/conversations", "conversations")
def conversations(ctx: RequestContext, params: Conversations) -> Values:
    during = (params.since, params.until) if params.since else None
    with ctx.read() as gate:
        found = stats.conversations(
            gate, peer=params.peer, during=during, skip=params.skip, limit=_ROWS + 1
        )
        return {"talks": found[:_ROWS], "more": len(found) > _ROWS, "peers": gate.people.peers()}


class Conversation(Params):
    id: Name
    #: A message's ref to centre on, or the number of one to go on from.
    at: str | None = None
    before: Id | None = None
    after: Id = 0


@_page("/conversation", "conversations")
def conversation(ctx: RequestContext, params: Conversation) -> Values:
    with ctx.read() as gate:
        session = gate.session(params.id)
        centre = gate.locate(params.at).id if params.at else None
        if centre:
            window = centre, _MESSAGES // 2, _MESSAGES // 2
        elif params.before:
            window = params.before, _MESSAGES, 0
        else:
            window = params.after + 1, 0, _MESSAGES
        return {
            "talk": stats.conversation(gate, session),
            "transcript": stats.transcript(gate, session.id, *window),
            "summary": gate.latest_summary(session.id),
            "centre": centre,
        }


class Memory(Params):
    ref: str


@_page("/memories/{ref}", "search")
def memory(ctx: RequestContext, params: Memory) -> Values:
    traced = history.explain(ctx, ref=params.ref)
    with ctx.read() as gate:
        record = gate.locate(traced.record.ref)
        head = gate.head(record)
        return {
            "traced": traced,
            "details": record.details,
            "newer": head.ref if head and head.version != record.version else None,
            "erased": gate.is_erased(record),
            "waits": head == record and record.status in (Status.CANDIDATE, Status.PENDING),
            "session": gate.people.session(traced.session) if traced.session else None,
            "evidence": [present(gate, message) for message in gate.evidence(record)],
            "sources": figures.branches(traced.record.ref, traced.parents),
            "dependents": figures.branches(traced.record.ref, traced.dependents),
            "shown_in": list(map(gate.session, traced.shown_in[:5])),
            "peers": gate.people.peers(),
            "chats": stats.chats(gate),
        }


@_page("/review", "review")
def review(ctx: RequestContext, params: Params) -> Values:
    found = maintenance.pending(ctx, limit=_REVIEWED_AT_ONCE + 1)
    matters = [each for each in found[:_REVIEWED_AT_ONCE] if each.state != "question"]
    with ctx.read() as gate:
        sources = {each.id: gate.evidence(gate.locate(each.ref)) for each in matters if each.ref}
    return {
        "matters": matters,
        "evidence": sources,
        "questions": maintenance.questions(ctx),
        "more": len(found) > _REVIEWED_AT_ONCE,
    }


class Timeline(Params):
    before: Id | None = None
    turns: bool = False


@_page("/timeline", "timeline")
def timeline(ctx: RequestContext, params: Timeline) -> Values:
    rows = list(stats.timeline(ctx, before=params.before, turns=params.turns, limit=_ROWS + 1))
    return {"changes": rows[:_ROWS], "more": len(rows) > _ROWS}
