"""Conversations as the inspector shows them: counted by period, listed, and read page by page.

As in `browsing`, only the operator may call these operations, and they are free to change.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta
from itertools import pairwise
from typing import Annotated, Literal

from pydantic import Field

from ..model.errors import InvalidInput
from ..model.people import SessionInfo
from ..model.records import Kind
from ..model.time import start_of
from ..retrieval.items import WordMatcher
from ..session.turns import OFF_RECORD_MARK
from ..store import impressions, stats
from ..store.gate import Gate, Selection, Served
from ..store.index_reader import NO_FILTERS, IndexReader
from ..store.projects import Projects
from ..text.quoting import shorten
from .base import Name, Params, RequestContext, operation
from .browsing import RowNumber, humans
from .listings import MessageRow
from .reasons import turns_of

PeriodUnit = Literal["day", "week", "month", "year"]
Day = Annotated[date, Field(ge=date(1900, 1, 1), lt=date(9000, 1, 1))]

#: Few enough that each bar of a chart can be touched on a phone.
_PERIODS: dict[PeriodUnit, int] = {"day": 14, "week": 12, "month": 12, "year": 10}
_TRANSCRIPT_MESSAGES = 40
#: A longer message is shown in part.
_MESSAGE_CHARS, _AROUND_A_MATCH_CHARS = 4000, 1200
_SESSIONS_FOR_PROJECTS = 1000


class ConversationFilter(Params):
    """Which conversations to count and list, and for which days, the first and last included."""

    peer: Name | None = None
    project: str | None = None
    first: Day | None = None
    last: Day | None = None


class ActivityParams(ConversationFilter):
    """The length of the periods that messages are counted in, and a day of the last of them."""

    by: PeriodUnit = "day"
    ending: Day | None = None


@dataclass(frozen=True, slots=True)
class ActivityPeriod:
    """How many messages were said from the user's day `first` to the day `last`."""

    first: date
    last: date
    messages: int


@dataclass(frozen=True, slots=True)
class Activity:
    """A run of periods, with the `ending` of the runs before and after it if history goes on."""

    periods: list[ActivityPeriod]
    earlier: date | None
    later: date | None


@operation("browse activity")
def activity(ctx: RequestContext, params: ActivityParams) -> Activity:
    """Count the messages that can be recalled by when they were said."""
    one_day, count = timedelta(1), _PERIODS[params.by]
    with ctx.read() as gate:
        oldest, newest = map(gate.day_of, stats.entry_times(gate) or (gate.now, gate.now))
        ending = params.ending or params.last or params.first or gate.today
        if ending == gate.today and newest < _period_start(ending, params.by, 1 - count):
            ending = params.ending or newest
        days = [_period_start(ending, params.by, step) for step in range(1 - count, 2)]
        boundaries = [start_of(day, gate.zone) for day in days]
        counts = stats.messages_by_period(gate, boundaries, _sessions_matching(gate, params))
    periods = zip(pairwise(days), counts, strict=True)
    return Activity(
        [ActivityPeriod(first, following - one_day, said) for (first, following), said in periods],
        earlier=days[0] - one_day if oldest < days[0] else None,
        later=min(newest, _period_start(ending, params.by, count)) if newest >= days[-1] else None,
    )


def _period_start(day: date, unit: PeriodUnit, steps: int) -> date:
    """Return the first day of the period that lies `steps` periods after that of `day`."""
    if unit == "year":
        return date(day.year + steps, 1, 1)
    if unit == "month":
        year, month = divmod(day.year * 12 + day.month - 1 + steps, 12)
        return date(year, month + 1, 1)
    if unit == "week":
        return day + timedelta(days=-day.weekday(), weeks=steps)
    return day + timedelta(steps)


def _sessions_matching(gate: Gate, wanted: ConversationFilter) -> set[str] | None:
    """Return the sessions with the wanted person and project, or `None` if any will do."""
    found = []
    if wanted.peer:
        found.append(stats.sessions_with(gate, wanted.peer))
    if wanted.project:
        found.append(set(Projects(gate).sessions_in(wanted.project, limit=-1)))
    return set.intersection(*found) if found else None


@operation("browse projects")
def projects(ctx: RequestContext, params: Params) -> list[str]:
    """List the projects of the latest conversations, the latest first."""
    with ctx.read() as gate:
        sessions, found = stats.session_ids(gate)[:_SESSIONS_FOR_PROJECTS], Projects(gate)
        found.load(sessions)
        return list(dict.fromkeys(filter(None, map(found.of, sessions))))


class ConversationsParams(ConversationFilter):
    """Which conversations to list, and which page of them."""

    skip: RowNumber = 0
    limit: int = Field(ge=1)


@dataclass(frozen=True, slots=True, kw_only=True)
class ConversationStats:
    """A conversation as a list shows it: who was in it, its length, and its first message."""

    session: SessionInfo
    #: The humans in it, by their peer ids.
    people: list[str]
    messages: int
    opening: str | None
    project: str | None
    has_off_record_turns: bool
    #: Its part in the period that was asked for, if one was.
    share: stats.SessionShare | None = None


@dataclass(frozen=True, slots=True)
class ConversationList:
    """A page of conversations, and the totals of all pages."""

    rows: list[ConversationStats]
    total: int
    #: The messages of the period that was asked for, if one was.
    messages: int | None


@operation("browse conversations")
def conversations(ctx: RequestContext, params: ConversationsParams) -> ConversationList:
    """List conversations, the latest first. For a period, only those with a message in it."""
    p = params
    if p.first and p.last and p.last < p.first:
        raise InvalidInput("the period ends before it begins")
    with ctx.read() as gate:
        wanted, shares = _sessions_matching(gate, p), None
        if p.first or p.last:
            start = start_of(p.first or date(1900, 1, 1), gate.zone)
            end = start_of((p.last or date(9000, 1, 1)) + timedelta(1), gate.zone)
            shares = {each.session: each for each in stats.sessions_between(gate, start, end)}
        listed = stats.session_ids(gate) if shares is None else shares
        ids = [each for each in listed if wanted is None or each in wanted]
        sessions = filter(None, map(gate.people.session, ids[p.skip : p.skip + p.limit]))
        places = Projects(gate)
        rows = [
            replace(_conversation_stats(gate, each, places), share=(shares or {}).get(each.id))
            for each in sessions
        ]
    messages = None if shares is None else sum(shares[each].messages for each in ids)
    return ConversationList(rows, len(ids), messages)


def _conversation_stats(gate: Gate, session: SessionInfo, places: Projects) -> ConversationStats:
    first = gate.select(Selection(kinds=[Kind.MESSAGE], session=session.id, limit=1))
    return ConversationStats(
        session=session,
        people=humans(gate, (member.handle for member in gate.people.members(session.id))),
        messages=stats.message_count(gate, session.id),
        opening=first[0].text if first else None,
        project=places.of(session.id),
        has_off_record_turns=impressions.has_mark(gate, session.id, OFF_RECORD_MARK),
    )


class TranscriptParams(Params):
    """A session, and the ref of a message to centre on or the number of one to go on from."""

    id: Name
    at: str | None = None
    before: RowNumber | None = None
    after: RowNumber = 0
    #: The search that led here.
    q: str = ""


@dataclass(frozen=True, slots=True, kw_only=True)
class TranscriptLine:
    """One message, with what was recalled for it and the memories that came from it."""

    at: datetime
    message: MessageRow
    #: Its text, or the part of a long one that is worth showing.
    shown: str
    is_action: bool
    injection: impressions.Injection | None
    derived: list[Served]


@dataclass(frozen=True, slots=True, kw_only=True)
class TranscriptPage:
    """A stretch of one conversation's messages, with its latest summary."""

    conversation: ConversationStats
    summary: Served | None
    lines: list[TranscriptLine]
    #: The id of the message that was asked for with `at`.
    centre: int | None
    has_earlier: bool
    has_later: bool
    #: The terms that match the search that led here.
    terms: frozenset[str]


@operation("browse transcript")
def transcript(ctx: RequestContext, params: TranscriptParams) -> TranscriptPage:
    """Show a page of a conversation, by default its first."""
    with ctx.read() as gate:
        session = gate.session(params.id)
        centre = gate.locate(params.at).id if params.at else None
        if centre:
            pivot, earlier = centre, _TRANSCRIPT_MESSAGES // 2
        elif params.before:
            pivot, earlier = params.before, _TRANSCRIPT_MESSAGES
        else:
            pivot, earlier = params.after + 1, 0
        later = _TRANSCRIPT_MESSAGES - earlier
        said = Selection(kinds=[Kind.MESSAGE], session=session.id, with_actions=True)
        before = gate.select(replace(said, before_id=pivot, newest_first=True, limit=earlier + 1))
        after = gate.select(replace(said, after_id=pivot - 1, limit=later + 1))
        messages = [*reversed(before[:earlier]), *after[:later]]
        matcher = WordMatcher(params.q, IndexReader(gate, NO_FILTERS))
        given = _injections_by_prompt(gate, session.id, messages)
        return TranscriptPage(
            conversation=_conversation_stats(gate, session, Projects(gate)),
            summary=gate.latest_summary(session.id),
            lines=[_line(gate, each, matcher, given.get(each.id)) for each in messages],
            centre=centre,
            has_earlier=len(before) > earlier,
            has_later=len(after) > later,
            terms=matcher.terms,
        )


def _injections_by_prompt(
    gate: Gate, session: str, messages: Sequence[Served]
) -> dict[int, impressions.Injection]:
    """Return, by the id of the prompt, what was given to the turns that `messages` begin."""
    if not messages:
        return {}
    # A turn may be stored late, so the search begins a page earlier.
    found, first, last = {}, messages[0].id - _TRANSCRIPT_MESSAGES, messages[-1].id
    for turn in turns_of(impressions.injections(gate, -1, session)):
        given = turn.injection
        is_near = given.after < last and first <= turn.until
        if given.characters and is_near and (prompt := turn.prompt(gate)):
            found[prompt.id] = given
    return found


def _line(
    gate: Gate, message: Served, matcher: WordMatcher, injection: impressions.Injection | None
) -> TranscriptLine:
    children = (child for child in gate.children(message) if child.kind is not Kind.SUMMARY)
    memories = (each for each in children if not (each.is_dismissal or each.is_action))
    shown = shorten(message.text, _MESSAGE_CHARS)
    if shown != message.text and matcher.terms:
        shown = matcher.passage(message.text, _AROUND_A_MATCH_CHARS)
    return TranscriptLine(
        at=message.at,
        message=MessageRow.of(gate, message),
        shown=shown,
        is_action=message.is_action,
        injection=injection,
        derived=list(filter(None, map(gate.passed, memories))),
    )
