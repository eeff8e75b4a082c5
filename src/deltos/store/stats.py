"""Counts over the whole store, for the operator's overview. They ignore the gate's viewer.

No function here returns a record's text.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from itertools import pairwise
from typing import NamedTuple

from ..model.people import Audience, SessionInfo
from ..model.time import from_micros, to_micros
from .gate import Gate
from .rows import LIST, as_list

_LAST_ID = 1 << 62


class EntryCounts(NamedTuple):
    """How many messages, and how many other records, the index holds for one period."""

    messages: int
    memories: int


class Participation(NamedTuple):
    """How many sessions a person took part in, and when the latest of them was active."""

    sessions: int
    last_seen: datetime


def latest_entry_time(gate: Gate) -> datetime | None:
    """Return when the latest indexed record was said, unless none is later than 1970."""
    query = "SELECT max((SELECT max(at) FROM entries WHERE space = s.id)) FROM spaces s"
    (latest,) = gate._db.execute(query).fetchone()
    return from_micros(latest) if latest is not None and latest > 0 else None


def entries_by_period(gate: Gate, boundaries: Sequence[datetime]) -> list[EntryCounts]:
    """Count the indexed records that were said from each boundary until before the next."""
    db, edges = gate._db, list(map(to_micros, boundaries))
    spaces = as_list(space for (space,) in db.execute("SELECT id FROM spaces WHERE entries > 0"))
    found = db.execute(
        """SELECT e.at FROM versions v CROSS JOIN entries e USING (id)
           WHERE v.kind <> 'message' AND standing = 0 AND e.at >= ?""",
        (edges[0],),
    )
    memory_times = sorted(at for (at,) in found)
    counts = []
    for start, end in pairwise(edges):
        (total,) = db.execute(
            f"SELECT count(*) FROM entries WHERE space IN {LIST} AND at >= ? AND at < ?",
            (spaces, start, end),
        ).fetchone()
        memories = bisect_left(memory_times, end) - bisect_left(memory_times, start)
        counts.append(EntryCounts(total - memories, memories))
    return counts


def candidate_count(gate: Gate) -> int:
    """Count the current candidates, including those whose sources no longer hold."""
    query = """SELECT count(*) FROM versions
               WHERE kind <> 'message' AND standing = 0 AND status = 'candidate'"""
    return int(gate._db.execute(query).fetchone()[0])


def workspaces(gate: Gate) -> list[str]:
    """Return the names of the workspaces that have anything indexed, in order."""
    found = gate._db.execute("SELECT DISTINCT workspace FROM spaces WHERE entries > 0 ORDER BY 1")
    return [workspace for (workspace,) in found]


def group_chats(gate: Gate) -> list[Audience]:
    """Return the group chats, the latest activity first."""
    found = gate._db.execute(
        """SELECT audience FROM sessions WHERE audience GLOB 'chat:*'
           GROUP BY audience ORDER BY max(updated_at) DESC"""
    )
    return [Audience(audience) for (audience,) in found]


def facts_by_person(gate: Gate) -> Counter[str]:
    """Count the active facts about each person, under all their names, by peer id."""
    counts = Counter[str]()
    for handle, count in gate._db.execute(
        """SELECT subject, count(*) FROM versions
           WHERE subject IS NOT NULL AND kind = 'fact' AND standing = 0 AND status = 'active'
           GROUP BY subject"""
    ).fetchall():
        counts[gate.people.person(handle)] += count
    return counts


def participation_by_person(gate: Gate) -> dict[str, Participation]:
    """Return the participation of everyone who was in a session, by peer id."""
    counts, latest = Counter[str](), Counter[str]()
    for handle, count, at in gate._db.execute(
        """SELECT handle, count(*), max(updated_at)
           FROM members JOIN sessions ON id = session GROUP BY handle"""
    ).fetchall():
        person = gate.people.person(handle)
        counts[person] += count
        latest[person] = max(at, latest[person])
    return {person: Participation(counts[person], from_micros(latest[person])) for person in counts}


def message_count(gate: Gate, session: str) -> int:
    """Count the indexed messages of a session."""
    query = "SELECT count(*) FROM entries WHERE session = ? AND position IS NOT NULL"
    return int(gate._db.execute(query, (session,)).fetchone()[0])


def recent_sessions(
    gate: Gate,
    *,
    member: str | None = None,
    during: tuple[datetime, datetime] | None = None,
    skip: int = 0,
    limit: int,
) -> list[SessionInfo]:
    """Return a page of the sessions that have `member` and overlap `during`, the latest first."""
    where: list[str] = ["1"]
    values: list[object] = []
    if member:
        where.append(f"id IN (SELECT session FROM members WHERE handle IN {LIST})")
        values.append(as_list(gate.people.handles(member)))
    if during:
        where.append("updated_at >= ? AND created_at < ?")
        values += map(to_micros, during)
    return gate.people._sessions(
        f"{' AND '.join(where)} ORDER BY updated_at DESC, id LIMIT ? OFFSET ?", *values, limit, skip
    )


def changesets_by_run(
    gate: Gate, *, before: int | None, turns: bool, limit: int
) -> list[tuple[int, int]]:
    """Return the ids of changesets, the latest first, with only the last one of each run.

    Each comes with the number of versions that its whole run wrote, or 0 if it is of no run.
    """
    found = gate._db.execute(
        """SELECT id, (SELECT total(last_version - first_version + 1)
                       FROM changesets WHERE run = c.run)
           FROM changesets c
           WHERE id < ? AND (? OR action <> 'turn')
             AND (run IS NULL OR id = (SELECT max(id) FROM changesets WHERE run = c.run))
           ORDER BY id DESC LIMIT ?""",
        (before or _LAST_ID, turns, limit),
    )
    return [(number, int(written)) for number, written in found]
