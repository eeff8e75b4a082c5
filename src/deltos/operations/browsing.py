"""What the inspector reads: activity, people, conversations, one memory, and the timeline.

Only the operator may call these operations, since their counts cover the whole store. They are
not in the table of commands, so their parameters and results are free to change.
"""

from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, timedelta, tzinfo
from itertools import islice, pairwise
from typing import Annotated, Literal

from pydantic import Field

from ..features.curation import approval
from ..model.people import ASSISTANT, OWNER, Alias, Audience, Peer, PeerKind, SessionInfo
from ..model.records import NO_DETAILS, Kind, Status
from ..model.refs import DEFAULT_WORKSPACE, Ref
from ..model.results import Item
from ..model.time import start_of
from ..retrieval.items import present
from ..retrieval.outdated import history_of
from ..store import stats
from ..store.gate import Gate, Selection, Served
from ..store.outdated import ended_about
from .base import Name, Params, RequestContext, Timestamp, operation
from .history import ChangesetRow, Explanation, explain, history
from .listings import MessageRow
from .people import LinkParams

PeriodUnit = Literal["day", "week", "month"]
RowNumber = Annotated[int, Field(ge=0, lt=1 << 62)]

_PERIODS: dict[PeriodUnit, int] = {"day": 45, "week": 52, "month": 36}
_TRANSCRIPT_MESSAGES = 40
_MAX_SHOWN_IN = 5


class ActivityParams(Params):
    """The length of the periods that activity is counted in."""

    by: PeriodUnit = "day"


@dataclass(frozen=True, slots=True)
class ActivityPeriod:
    """What was said from `start` until before `end`, in the user's time zone."""

    start: datetime
    end: datetime
    messages: int
    memories: int


@operation("browse activity")
def activity(ctx: RequestContext, params: ActivityParams) -> list[ActivityPeriod]:
    """Count what can be recalled by when it was said, up to now or else to the last thing said."""
    with ctx.read() as gate:
        boundaries = _boundaries(gate.today, params.by, gate.zone)
        if (last_said := stats.latest_entry_time(gate)) and last_said < boundaries[0]:
            boundaries = _boundaries(gate.day_of(last_said), params.by, gate.zone)
        counts = stats.entries_by_period(gate, boundaries)
    periods = zip(pairwise(boundaries), counts, strict=True)
    return [ActivityPeriod(start, end, *counted) for (start, end), counted in periods]


def _boundaries(today: date, unit: PeriodUnit, zone: tzinfo) -> list[datetime]:
    steps = range(1 - _PERIODS[unit], 2)
    if unit == "month":
        months = (divmod(today.year * 12 + today.month - 1 + step, 12) for step in steps)
        days = [date(year, month + 1, 1) for year, month in months]
    elif unit == "week":
        days = [today + timedelta(days=-today.weekday(), weeks=step) for step in steps]
    else:
        days = [today + timedelta(days=step) for step in steps]
    return [start_of(day, zone).astimezone(zone) for day in days]


class WaitingCountParams(Params):
    """The number at which counting stops."""

    limit: int = Field(ge=1)


@operation("browse waiting-count")
def waiting_count(ctx: RequestContext, params: WaitingCountParams) -> int:
    """Count the things that wait for review, up to a limit."""
    with ctx.read() as gate:
        # Checking so many on every page would cost more than it tells.
        if stats.candidate_count(gate) > 2 * params.limit:
            return params.limit
        return sum(1 for _ in islice(approval.waiting_items(gate), params.limit))


@operation("browse workspaces")
def workspaces(ctx: RequestContext, params: Params) -> list[str]:
    """List the workspaces that have anything to search."""
    with ctx.read() as gate:
        return stats.workspaces(gate)


@operation("browse chats")
def chats(ctx: RequestContext, params: Params) -> list[Audience]:
    """List the group chats, the latest activity first."""
    with ctx.read() as gate:
        return stats.group_chats(gate)


class LatestParams(Params):
    """Which records to list, and as whom. Without kinds, it is all but messages and card lines."""

    kinds: list[Kind] = Field([])
    peer: Name | None = None
    workspace: Name = DEFAULT_WORKSPACE
    limit: int = Field(ge=1)


@operation("browse latest")
def latest(ctx: RequestContext, params: LatestParams) -> list[Item]:
    """List the newest memories."""
    newest = Selection(
        kinds=params.kinds or set(Kind) - {Kind.MESSAGE, Kind.CARD},
        workspace=params.workspace,
        newest_first=True,
    )
    with ctx.as_peer(params.peer).read() as gate:
        memories = (record for record in gate.scan(newest) if not record.is_dismissal)
        return [present(gate, record) for record in islice(memories, params.limit)]


class HandlesParams(Params):
    """Peer ids or aliases, which need not be known."""

    handles: list[str]


@dataclass(frozen=True, slots=True)
class ResolvedHandle:
    """The person whom a handle means now. An unknown handle is its own id and name."""

    peer_id: str
    name: str
    is_owner: bool
    is_assistant: bool


@operation("browse resolve")
def resolve(ctx: RequestContext, params: HandlesParams) -> dict[str, ResolvedHandle]:
    """Say whom each handle means."""
    with ctx.read() as gate:
        known = gate.people
        return {
            handle: ResolvedHandle(
                peer_id=known.person(handle),
                name=known.name(handle),
                is_owner=known.same(handle, OWNER),
                is_assistant=known.same(handle, ASSISTANT),
            )
            for handle in params.handles
        }


@operation("browse linked-peer")
def linked_peer(ctx: RequestContext, params: LinkParams) -> Peer | None:
    """Check that a link's target exists, and return the peer that its alias means before it."""
    with ctx.read() as gate:
        gate.people.require(params.peer)
        return gate.people.find(params.alias)


@dataclass(frozen=True, slots=True)
class PersonStats:
    """How much is known of one peer, and when they were last in a conversation."""

    peer: Peer
    is_owner: bool
    facts: int
    conversations: int
    last_seen: datetime | None


@operation("browse people")
def people(ctx: RequestContext, params: Params) -> list[PersonStats]:
    """List the owner, then the other humans by their latest activity, then the assistants."""
    with ctx.read() as gate:
        facts, took_part = stats.facts_by_person(gate), stats.participation_by_person(gate)
        owner, peers = gate.people.person(OWNER), gate.people.peers()
    found = [
        PersonStats(peer, peer.id == owner, facts[peer.id], *took_part.get(peer.id, (0, None)))
        for peer in peers
    ]
    return sorted(found, key=_listing_order)


def _listing_order(person: PersonStats) -> tuple[bool, bool, float]:
    seen = person.last_seen.timestamp() if person.last_seen else 0
    return not person.is_owner, person.peer.kind is not PeerKind.HUMAN, -seen


class PersonParams(Params):
    """A peer or an alias, and how many facts about them to list."""

    id: Name
    limit: int = Field(50, ge=1, le=5000)


@dataclass(frozen=True, slots=True, kw_only=True)
class PersonDetails:
    """A person's card, the newest facts about them, and their other names."""

    id: str
    is_owner: bool
    card: list[Served]
    facts: list[Served]
    has_more_facts: bool
    #: Each fact that has ended, with those before and after it, the latest first.
    changes: list[list[Served]]
    #: The ids of the ended facts among those.
    ended: set[int]
    aliases: list[Alias]


@operation("browse person")
def person(ctx: RequestContext, params: PersonParams) -> PersonDetails:
    """Show what is known of one person."""
    with ctx.read() as gate:
        peer = gate.people.person(gate.people.require(params.id))
        facts = gate.select(
            Selection(kinds=[Kind.FACT], subject=peer, newest_first=True, limit=params.limit + 1)
        )
        changes: list[list[Served]] = []
        ended: set[int] = set()
        for fact in ended_about(gate, peer, params.limit):
            if fact.id not in ended:
                changes.append(history_of(gate, fact))
                ended.update(each.id for each in changes[-1] if gate.has_ended(each))
        return PersonDetails(
            changes=changes,
            ended=ended,
            id=peer,
            is_owner=gate.people.same(peer, OWNER),
            card=gate.card(peer),
            facts=facts[: params.limit],
            has_more_facts=len(facts) > params.limit,
            aliases=[alias for alias in gate.people.aliases(of=peer) if alias.alias != peer],
        )


class ConversationFilter(Params):
    """Which conversations to list. `until` counts only together with `since`."""

    peer: Name | None = None
    since: Timestamp | None = None
    until: Timestamp = datetime(8999, 1, 1, tzinfo=UTC)
    skip: RowNumber = 0


class ConversationsParams(ConversationFilter):
    """Which conversations to list, and how many."""

    limit: int = Field(ge=1)


@dataclass(frozen=True, slots=True)
class ConversationStats:
    """A conversation as a list shows it: who was in it, its length, and its first message."""

    session: SessionInfo
    #: The humans in it, by their peer ids.
    people: list[str]
    messages: int
    opening: str | None


@operation("browse conversations")
def conversations(ctx: RequestContext, params: ConversationsParams) -> list[ConversationStats]:
    """List conversations, the latest activity first."""
    during = (params.since, params.until) if params.since else None
    with ctx.read() as gate:
        found = stats.recent_sessions(
            gate, member=params.peer, during=during, skip=params.skip, limit=params.limit
        )
        return [_conversation_stats(gate, session) for session in found]


def _conversation_stats(gate: Gate, session: SessionInfo) -> ConversationStats:
    peers = (gate.people.find(member.handle) for member in gate.people.members(session.id))
    humans = dict.fromkeys(peer.id for peer in peers if peer and peer.kind is not PeerKind.AI)
    first = gate.select(Selection(kinds=[Kind.MESSAGE], session=session.id, limit=1))
    count = stats.message_count(gate, session.id)
    return ConversationStats(session, list(humans), count, first[0].text if first else None)


class TranscriptParams(Params):
    """A session, and the ref of a message to centre on or the number of one to go on from."""

    id: Name
    at: str | None = None
    before: RowNumber | None = None
    after: RowNumber = 0


@dataclass(frozen=True, slots=True)
class TranscriptLine:
    """One message, with the facts and other memories that came from it."""

    at: datetime
    message: MessageRow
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
        return TranscriptPage(
            conversation=_conversation_stats(gate, session),
            summary=gate.latest_summary(session.id),
            lines=[_line(gate, each) for each in (*reversed(before[:earlier]), *after[:later])],
            centre=centre,
            has_earlier=len(before) > earlier,
            has_later=len(after) > later,
        )


def _line(gate: Gate, message: Served) -> TranscriptLine:
    children = (child for child in gate.children(message) if child.kind is not Kind.SUMMARY)
    derived = [
        served for child in children if not child.is_dismissal and (served := gate.passed(child))
    ]
    return TranscriptLine(message.at, MessageRow.of(gate, message), derived)


class MemoryDetailsParams(Params):
    """The ref of any version, whole or short."""

    ref: str


@dataclass(frozen=True, slots=True, kw_only=True)
class MemoryDetails:
    """What `explain` says of a version, with its evidence and what can be done about it."""

    explanation: Explanation
    valid_from: datetime | None
    valid_until: datetime | None
    #: These four are a fact's, and are left out once it is forgotten.
    applies_to: tuple[str, ...]
    importance: int | None
    pinned: bool
    dismissed: bool
    #: The record's current version, if that is another one.
    newer: Ref | None
    is_erased: bool
    waits_for_review: bool
    session: SessionInfo | None
    evidence: list[Item]
    #: The first few of the sessions that were given it.
    shown_in: list[SessionInfo]


@operation("browse memory")
def memory(ctx: RequestContext, params: MemoryDetailsParams) -> MemoryDetails:
    """Show one version of a memory, whether or not it is still served."""
    explanation = explain(ctx, ref=params.ref)
    with ctx.read() as gate:
        record = gate.locate(explanation.record.ref)
        head = gate.head(record)
        details = record.details if explanation.record.text else NO_DETAILS
        return MemoryDetails(
            explanation=explanation,
            valid_from=record.details.valid_from,
            valid_until=record.details.valid_until,
            applies_to=details.applies_to,
            importance=details.importance,
            pinned=details.pinned,
            dismissed=details.dismissed,
            newer=head.ref if head and head.version != record.version else None,
            is_erased=gate.is_erased(record),
            waits_for_review=head == record and record.status in (Status.CANDIDATE, Status.PENDING),
            session=gate.people.session(explanation.session) if explanation.session else None,
            evidence=[present(gate, message) for message in gate.evidence(record)],
            shown_in=list(map(gate.session, explanation.shown_in[:_MAX_SHOWN_IN])),
        )


class RefsParams(Params):
    """The refs of the records that are asked about."""

    refs: list[str]


@operation("browse evidence")
def evidence(ctx: RequestContext, params: RefsParams) -> dict[str, list[Served]]:
    """List, for each ref, the messages that it rests on and that can still be served."""
    with ctx.read() as gate:
        return {ref: gate.evidence(gate.locate(ref)) for ref in params.refs}


@operation("browse dismissed-words")
def dismissed_words(ctx: RequestContext, params: RefsParams) -> dict[str, str]:
    """Return, for each ref that is a dismissal, the words that it is about, if they are served."""
    found = {}
    with ctx.read() as gate:
        for ref in params.refs:
            record = gate.locate(ref)
            if record.is_dismissal:
                start, stop = record.details.span or (0, 0)
                messages = (gate.passed(parent) for _, parent in gate.parents(record))
                found[ref] = "".join(each.text[start:stop] for each in messages if each)
    return found


class TimelineFilter(Params):
    """The changeset below which to list, and whether plain turns are listed too."""

    before: RowNumber | None = None
    turns: bool = False


class TimelineParams(TimelineFilter):
    """Which changesets to list, and how many."""

    limit: int = Field(ge=1)


@operation("browse timeline")
def timeline(ctx: RequestContext, params: TimelineParams) -> list[ChangesetRow]:
    """List changes as `history` does, but a run, such as an import, as one row with its total."""
    with ctx.read() as gate:
        found = stats.changesets_by_run(
            gate, before=params.before, turns=params.turns, limit=params.limit
        )
    return [
        replace(row, written=written) if row.run else row
        for number, written in found
        for row in history(ctx, before=number + 1, turns=True, limit=1)
    ]
