"""Counts over the whole store, for the operator's overview. They ignore the gate's viewer.

No function here returns a record's text.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from datetime import datetime
from itertools import chain, islice, pairwise, starmap
from typing import NamedTuple

from ..model.people import Audience
from ..model.time import from_micros, to_micros
from .gate import Gate
from .rows import LIST, as_list

_LAST_ID = 1 << 62
_SAID_BETWEEN = """FROM spaces s CROSS JOIN entries e INDEXED BY entries_by_time ON e.space = s.id
                   WHERE at >= ? AND at < ? AND +position IS NOT NULL"""


class SessionShare(NamedTuple):
    """How many of a session's messages were said in some period, and the id of the first."""

    session: str
    messages: int
    first: int


class Touched(NamedTuple):
    """How many records some changesets wrote or withdrew, with the ids of the first of them."""

    total: int
    ids: list[int]


class Participation(NamedTuple):
    """How many sessions a person took part in, and when the latest of them was active."""

    sessions: int
    last_seen: datetime


def entry_times(gate: Gate) -> tuple[datetime, datetime] | None:
    """Return when the first and the last indexed record were said, of those after 1970."""
    first, last = gate._db.execute(
        """SELECT min((SELECT min(at) FROM entries WHERE space = s.id AND at > 0)),
                  max((SELECT max(at) FROM entries WHERE space = s.id))
           FROM spaces s"""
    ).fetchone()
    return (from_micros(first), from_micros(last)) if first else None


def messages_by_period(
    gate: Gate, boundaries: Sequence[datetime], sessions: Collection[str] | None
) -> list[int]:
    """Count the messages, of any session or of `sessions`, from each boundary to the next."""
    counts = []
    wanted = None if sessions is None else set(sessions)
    for start, end in pairwise(boundaries):
        if wanted is None:
            query = f"SELECT count(*) {_SAID_BETWEEN}"
            counts.append(gate._db.execute(query, (to_micros(start), to_micros(end))).fetchone()[0])
        else:
            shares = sessions_between(gate, start, end)
            counts.append(sum(each.messages for each in shares if each.session in wanted))
    return counts


def sessions_between(gate: Gate, start: datetime, end: datetime) -> list[SessionShare]:
    """Return the sessions that have messages from `start` until before `end`, the latest first."""
    found = gate._db.execute(
        f"""SELECT session, count(*), min(e.id) {_SAID_BETWEEN}
            GROUP BY session ORDER BY max(at) DESC, session""",
        (to_micros(start), to_micros(end)),
    )
    return list(map(SessionShare._make, found))


def sessions_with(gate: Gate, member: str) -> set[str]:
    """Return the ids of the sessions that a person took part in, under any of their names."""
    query = f"SELECT session FROM members WHERE handle IN {LIST}"
    found = gate._db.execute(query, (as_list(gate.people.handles(member)),))
    return {session for (session,) in found}


def session_ids(gate: Gate) -> list[str]:
    """Return the id of every session, the latest activity first."""
    found = gate._db.execute("SELECT id FROM sessions ORDER BY updated_at DESC, id")
    return [session for (session,) in found]


def neighbours(gate: Gate, message: int, reach: int) -> list[int]:
    """Return the ids of the indexed messages within `reach` places of one, in its session."""
    found = gate._db.execute(
        """SELECT near.id FROM entries e CROSS JOIN entries near ON near.session = e.session
           WHERE e.id = ?1 AND near.id <> ?1
             AND near.position BETWEEN e.position - ?2 AND e.position + ?2
           ORDER BY abs(near.position - e.position)""",
        (message, reach),
    )
    return [entry for (entry,) in found]


def candidate_count(gate: Gate) -> int:
    """Count the current candidates, including those whose sources no longer hold."""
    query = """SELECT count(*) FROM versions
               WHERE kind <> 'message' AND standing = 0 AND status = 'candidate'"""
    return int(gate._db.execute(query).fetchone()[0])


def workspaces(gate: Gate) -> list[str]:
    """Return the names of the workspaces that have anything indexed, in order."""
    found = gate._db.execute("SELECT DISTINCT workspace FROM spaces WHERE entries > 0 ORDER BY 1")
    return [workspace for (workspace,) in found]


def group_chats(gate: Gate, limit: int) -> list[Audience]:
    """Return the group chats, the latest activity first."""
    found = gate._db.execute(
        """SELECT audience FROM sessions WHERE audience GLOB 'chat:*'
           GROUP BY audience ORDER BY max(updated_at) DESC LIMIT ?""",
        (limit,),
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


def changesets_by_run(gate: Gate, *, before: int | None, turns: bool, limit: int) -> list[int]:
    """Return the ids of changesets, the latest first, with only the last one of each run."""
    found = gate._db.execute(
        """SELECT id FROM changesets c
           WHERE id < ? AND (? OR action <> 'turn')
             AND (run IS NULL OR id = (SELECT max(id) FROM changesets WHERE run = c.run))
           ORDER BY id DESC LIMIT ?""",
        (before or _LAST_ID, turns, limit),
    )
    return [number for (number,) in found]


def written_by(gate: Gate, changesets: Collection[int], limit: int) -> Touched:
    """Count the versions that some changesets wrote."""
    found = gate._db.execute(
        f"""SELECT first_version, last_version + 1 FROM changesets
            WHERE id IN {LIST} AND last_version IS NOT NULL ORDER BY id""",
        (as_list(changesets),),
    )
    ranges = list(starmap(range, found))
    return Touched(sum(map(len, ranges)), list(islice(chain.from_iterable(ranges), limit)))


def withdrawn_by(gate: Gate, changesets: Collection[int], limit: int) -> Touched:
    """Count the records that some changesets forgot or erased, and no later one erased."""
    theirs = f"""FROM changes c CROSS JOIN tombstones t ON t.event = c.key
                 WHERE c.changeset IN {LIST} AND +c.entity = 'event'"""
    (total,) = gate._db.execute(f"SELECT count(*) {theirs}", (as_list(changesets),)).fetchone()
    found = gate._db.execute(
        f"""SELECT (SELECT max(id) FROM versions v
                    WHERE v.workspace = t.workspace AND v.name = t.name) {theirs} LIMIT ?""",
        (as_list(changesets), limit),
    )
    return Touched(total, [version for (version,) in found if version])


def dropped_by(gate: Gate, changesets: Collection[int]) -> int:
    """Count the versions that some changesets removed for good without forgetting them."""
    query = f"SELECT count(*) FROM changes WHERE changeset IN {LIST} AND +entity = 'drop'"
    return int(gate._db.execute(query, (as_list(changesets),)).fetchone()[0])
