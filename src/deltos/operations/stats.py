"""The store at a glance: activity, people, conversations and the timeline.

These are the operator's views, for the inspector. They count straight from the tables, and take
any text through the gate.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta
from itertools import islice, pairwise
from typing import Literal

from ..features.curation import approval
from ..model.people import OWNER, Audience, Peer, PeerKind, SessionInfo
from ..model.records import Kind, Record
from ..model.time import from_micros, to_micros
from ..store.gate import Gate, Selection
from ..store.rows import LIST, as_list
from .base import RequestContext
from .history import ChangesetRow, history
from .listings import MessageRow

Unit = Literal["day", "week", "month"]

_PERIODS: dict[Unit, int] = {"day": 45, "week": 52, "month": 36}
_LAST_ID = 1 << 62


@dataclass(frozen=True, slots=True)
class ActivityPeriod:
    """From `start` until before `end`, in this machine's time zone."""

    start: datetime
    end: datetime
    messages: int
    memories: int


def activity(gate: Gate, unit: Unit) -> list[ActivityPeriod]:
    """What can be recalled, by when it was said. It ends now, or else with the last thing said."""
    spaces = [space for (space,) in gate.db.execute("SELECT id FROM spaces WHERE entries > 0")]
    starts = _boundaries(gate.now, unit)
    (latest,) = gate.db.execute(
        "SELECT max((SELECT max(at) FROM entries WHERE space = s.id)) FROM spaces s"
    ).fetchone()
    if latest is not None and 0 < latest < to_micros(starts[0]):
        starts = _boundaries(from_micros(latest), unit)
    others = gate.db.execute(
        """SELECT e.at FROM versions v CROSS JOIN entries e USING (id)
           WHERE v.kind <> 'message' AND standing = 0 AND e.at >= ?""",
        (to_micros(starts[0]),),
    ).fetchall()
    periods = []
    for start, end in pairwise(starts):
        first, beyond = to_micros(start), to_micros(end)
        (total,) = gate.db.execute(
            f"SELECT count(*) FROM entries WHERE space IN {LIST} AND at >= ? AND at < ?",
            (as_list(spaces), first, beyond),
        ).fetchone()
        memories = sum(first <= at < beyond for (at,) in others)
        periods.append(ActivityPeriod(start, end, total - memories, memories))
    return periods


def _boundaries(last: datetime, unit: Unit) -> list[datetime]:
    today, steps = last.astimezone().date(), range(1 - _PERIODS[unit], 2)
    if unit == "month":
        months = (divmod(today.year * 12 + today.month - 1 + step, 12) for step in steps)
        days = [date(year, month + 1, 1) for year, month in months]
    elif unit == "week":
        days = [today + timedelta(days=-today.weekday(), weeks=step) for step in steps]
    else:
        days = [today + timedelta(days=step) for step in steps]
    return [datetime(day.year, day.month, day.day).astimezone() for day in days]


def waiting_count(gate: Gate, most: int) -> int:
    """How many things wait for review, counted no further than `most`."""
    (candidates,) = gate.db.execute(
        """SELECT count(*) FROM versions
           WHERE kind <> 'message' AND standing = 0 AND status = 'candidate'"""
    ).fetchone()
    if candidates > 2 * most:  # Checking them all on every page would cost more than it tells.
        return most
    return sum(1 for _ in islice(approval.waiting(gate), most))


def workspaces(gate: Gate) -> list[str]:
    found = gate.db.execute("SELECT DISTINCT workspace FROM spaces WHERE entries > 0 ORDER BY 1")
    return [workspace for (workspace,) in found]


def chats(gate: Gate) -> list[Audience]:
    """The group chats, the latest activity first."""
    found = gate.db.execute(
        """SELECT audience FROM sessions WHERE audience GLOB 'chat:*'
           GROUP BY audience ORDER BY max(updated_at) DESC"""
    )
    return [Audience(audience) for (audience,) in found]


@dataclass(frozen=True, slots=True)
class PersonStats:
    peer: Peer
    is_owner: bool
    facts: int
    conversations: int
    last_seen: datetime | None


def people(gate: Gate) -> list[PersonStats]:
    """The owner, then the other humans by their latest activity, then the assistants."""
    person = gate.people.person
    facts, talks, seen = Counter[str](), Counter[str](), Counter[str]()
    for handle, count in gate.db.execute(
        """SELECT subject, count(*) FROM versions
           WHERE subject IS NOT NULL AND kind = 'fact' AND standing = 0 AND status = 'active'
           GROUP BY subject"""
    ).fetchall():
        facts[person(handle)] += count
    for handle, count, at in gate.db.execute(
        """SELECT handle, count(*), max(updated_at)
           FROM members JOIN sessions ON id = session GROUP BY handle"""
    ).fetchall():
        talks[person(handle)] += count
        seen[person(handle)] = max(at, seen[person(handle)])
    found = [
        PersonStats(
            peer,
            peer.id == person(OWNER),
            facts[peer.id],
            talks[peer.id],
            from_micros(seen[peer.id]) if talks[peer.id] else None,
        )
        for peer in gate.people.peers()
    ]
    return sorted(
        found, key=lambda p: (not p.is_owner, p.peer.kind is not PeerKind.HUMAN, -seen[p.peer.id])
    )


@dataclass(frozen=True, slots=True)
class ConversationStats:
    session: SessionInfo
    #: The humans in it, by their peer ids.
    people: list[str]
    messages: int
    opening: str | None


def conversation(gate: Gate, session: SessionInfo) -> ConversationStats:
    (count,) = gate.db.execute(
        "SELECT count(*) FROM entries WHERE session = ? AND position IS NOT NULL", (session.id,)
    ).fetchone()
    peers = (gate.people.find(member.handle) for member in gate.people.members(session.id))
    humans = dict.fromkeys(peer.id for peer in peers if peer and peer.kind is not PeerKind.AI)
    first = gate.select(Selection(kinds=[Kind.MESSAGE], session=session.id, limit=1))
    return ConversationStats(session, list(humans), count, first[0].text if first else None)


def conversations(
    gate: Gate,
    *,
    peer: str | None = None,
    during: tuple[datetime, datetime] | None = None,
    skip: int = 0,
    limit: int,
) -> list[ConversationStats]:
    """The latest activity first."""
    where: list[str] = ["1"]
    values: list[object] = []
    if peer:
        where.append(f"id IN (SELECT session FROM members WHERE handle IN {LIST})")
        values.append(as_list(gate.people.handles(peer)))
    if during:
        where.append("updated_at >= ? AND created_at < ?")
        values += map(to_micros, during)
    found = gate.people._sessions(
        f"{' AND '.join(where)} ORDER BY updated_at DESC, id LIMIT ? OFFSET ?", *values, limit, skip
    )
    return [conversation(gate, session) for session in found]


@dataclass(frozen=True, slots=True)
class TranscriptLine:
    at: datetime
    message: MessageRow
    #: The facts and other memories that came from it.
    gave: list[Record]


@dataclass(frozen=True, slots=True)
class Transcript:
    lines: list[TranscriptLine]
    has_earlier: bool
    has_later: bool


def transcript(gate: Gate, session: str, pivot: int, earlier: int, later: int) -> Transcript:
    """Up to `earlier` messages with ids below `pivot`, then up to `later` from `pivot` on."""
    talk = Selection(kinds=[Kind.MESSAGE], session=session)
    before = gate.select(replace(talk, before_id=pivot, newest_first=True, limit=earlier + 1))
    after = gate.select(replace(talk, after_id=pivot - 1, limit=later + 1))
    lines = [
        TranscriptLine(
            message.at,
            MessageRow.of(gate, message),
            [
                c
                for c in gate.children(message)
                if c.kind is not Kind.SUMMARY
                if not gate.refusal(c)
            ],
        )
        for message in (*reversed(before[:earlier]), *after[:later])
    ]
    return Transcript(lines, len(before) > earlier, len(after) > later)


def timeline(
    ctx: RequestContext, *, before: int | None, turns: bool, limit: int
) -> Iterator[ChangesetRow]:
    """Like `history`, but a run, such as an import, is one row: its last, with the run's total."""
    with ctx.read() as gate:
        found = gate.db.execute(
            """SELECT id, (SELECT total(last_version - first_version + 1)
                           FROM changesets WHERE run = c.run)
               FROM changesets c
               WHERE id < ? AND (? OR action <> 'turn')
                 AND (run IS NULL OR id = (SELECT max(id) FROM changesets WHERE run = c.run))
               ORDER BY id DESC LIMIT ?""",
            (before or _LAST_ID, turns, limit),
        ).fetchall()
    for number, written in found:
        for row in history(ctx, before=number + 1, turns=True, limit=1):
            yield replace(row, written=int(written)) if row.run else row
