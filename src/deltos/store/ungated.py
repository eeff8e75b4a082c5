"""Reads that bypass the gate's check, for code that writes, imports, forgets or replicates.

They return versions whatever their audience and state, forgotten text included. An import
rule keeps this module from everything that answers a reader.
"""

from collections.abc import Collection, Container, Generator, Iterable
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime

from ..model.events import Event
from ..model.people import Audience
from ..model.records import (
    ACTIONS_SUFFIX,
    COPY_SOURCES,
    READMITTED_SOURCE,
    Kind,
    Record,
    Status,
)
from ..model.refs import DEFAULT_WORKSPACE
from ..model.time import from_micros, to_micros
from . import ledger, rows
from .cascade import Cascade
from .gate import Gate
from .journal import Entity
from .rows import LIST, as_list

_PAGE = 200


def head(gate: Gate, workspace: str, name: str) -> Record | None:
    return rows.head(gate._db, workspace, name)


def by_id(gate: Gate, version_id: int) -> Record | None:
    return rows.first(gate._db, "id = ?", version_id)


def by_version(gate: Gate, version: str) -> Record | None:
    return rows.by_version(gate._db, version)


def versions_of(gate: Gate, workspace: str, name: str) -> list[Record]:
    return rows.versions_of(gate._db, workspace, name)


def children(gate: Gate, versions: Iterable[str], *, strong: bool = True) -> list[Record]:
    """Return the versions that were derived from any of `versions`, or else that name any."""
    return rows.children(gate._db, versions, strong=strong)


def between(gate: Gate, first: int | None, last: int | None) -> Generator[Record, None, None]:
    """Yield the versions with ids from `first` to `last` in order, reading each only when asked."""
    query = f"SELECT {rows.COLUMNS} FROM versions WHERE id BETWEEN ? AND ? ORDER BY id"
    with closing(gate._db.execute(query, (first, last))) as found:
        yield from map(rows.to_record, found)


def forgotten_between(gate: Gate, first: int | None, last: int | None) -> list[Record]:
    return rows.select(gate._db, "id BETWEEN ? AND ? AND standing = 3", first, last)


def rival_versions(gate: Gate) -> list[Record]:
    """Return the versions that lost to a concurrent one, except messages and card lines."""
    return rows.select(gate._db, "kind <> 'message' AND kind <> 'card' AND standing = 1")


def affected_by(gate: Gate, event: Event) -> list[Record]:
    """Return every version of the records that an event names or forgot, and all derived ones."""
    query = "SELECT workspace, name FROM tombstones WHERE event = ?"
    names = set(gate._db.execute(query, (event.id,)))
    names |= {(each.workspace, each.name) for each in event.tombstones}
    names |= {(each.workspace, each.name) for each in event.replacements}
    roots = [version for name in names for version in versions_of(gate, *name)]
    return Cascade(gate._db, gate.people).taken_with(roots)


def messages_by_role(
    gate: Gate, session: str | None, role: str | None, audience: Audience
) -> list[Record]:
    """Return a session's current messages that have this role and audience."""
    where = "session = ? AND kind = 'message' AND role = ? AND audience = ? AND standing = 0"
    return rows.select(gate._db, where, session, role, audience)


def count_prompts_before(gate: Gate, prompt: Record) -> int:
    """Count the user's messages that precede `prompt` in its session, forgotten ones included."""
    found = gate._db.execute(
        """SELECT count(DISTINCT name) FROM versions
           WHERE session = ? AND kind = 'message' AND role = 'user' AND (at, name) < (?, ?)""",
        (prompt.session, to_micros(prompt.at), prompt.name),
    )
    return int(found.fetchone()[0])


def facts_worded_like(gate: Gate, text: str) -> list[Record]:
    """Return every version of a fact whose normalised text has the same checksum as `text`."""
    return rows.select(gate._db, "likeness = ? AND +kind = 'fact'", rows.text_hash(text))


def written_after(gate: Gate, version_id: int) -> list[Record]:
    return rows.select(gate._db, "id > ? ORDER BY id", version_id)


def inactive_facts(gate: Gate, workspace: str) -> list[Record]:
    """Return the current facts that are not indexed: candidates, retracted ones and the like."""
    inactive = ", ".join(f"'{status}'" for status in Status if status is not Status.ACTIVE)
    where = f"kind <> 'message' AND kind = 'fact' AND standing = 0 AND status IN ({inactive})"
    return rows.select(gate._db, f"{where} AND +workspace = ?", workspace)


def unindexed(gate: Gate, workspace: str) -> list[Record]:
    """Return every version that has text and that no search finds. This reads the whole store."""
    where = "+workspace = ? AND text <> '' AND id NOT IN (SELECT id FROM entries)"
    return rows.select(gate._db, where, workspace)


def messages_after(gate: Gate, session: str, version_id: int, limit: int) -> list[Record]:
    """Return the next messages of a session, except those that are forgotten."""
    where = "session = ? AND kind = 'message' AND id > ? AND standing < 2 ORDER BY id LIMIT ?"
    return rows.select(gate._db, where, session, version_id, limit)


def messages_in_span(gate: Gate, session: str, first: int, last: int, limit: int) -> list[Record]:
    """Return a session's messages with ids from `first` to `last`, forgotten ones included."""
    where = "session = ? AND kind = 'message' AND id BETWEEN ? AND ? ORDER BY id LIMIT ?"
    return rows.select(gate._db, where, session, first, last, limit)


def latest_prompts(gate: Gate, session: str, limit: int) -> list[Record]:
    where = "session = ? AND kind = 'message' AND role = 'user' AND standing = 0"
    return rows.select(gate._db, f"{where} ORDER BY id DESC LIMIT ?", session, limit)


def adjacent_message(gate: Gate, message: Record, *, later: bool) -> Record | None:
    side = "id > ? ORDER BY id" if later else "id < ? ORDER BY id DESC"
    where = f"session = ? AND kind = 'message' AND {rows.SAID} AND {side}"
    return rows.first(gate._db, where, message.session, message.id)


def as_first_written(gate: Gate, message: Record) -> Record:
    """Return a message's earliest version, which may have been pruned and imported again since."""
    where, name = "workspace = ? AND name = ?", (message.workspace, message.name)
    versions = (*rows.select(gate._db, where, *name), *rows.pruned(gate._db, where, *name))
    return min(versions, key=lambda record: record.id, default=message)


def answers_to(gate: Gate, prompt: Record) -> list[Record]:
    """Return what the assistant wrote between a message and a person's next, pruned or not.

    A record of actions is among them only if it was pruned, and so has lost its link.
    """
    db, found, last = gate._db, [], prompt.id
    where = f"session = ? AND kind = 'message' AND {rows.SAID} AND id > ? ORDER BY id LIMIT 1"
    while following := [
        each
        for select in (rows.select, rows.pruned)
        for each in select(db, where, prompt.session, last)
    ]:
        message = min(following, key=lambda record: record.id)
        last = message.id
        is_late = message.source in COPY_SOURCES and message.source != prompt.source
        if is_late or as_first_written(gate, message).id != last:
            continue
        if message.role != "assistant":
            break
        found.append(rows.head(db, message.workspace, message.name) or message)
    actions = prompt.workspace, prompt.name + ACTIONS_SUFFIX
    return found + rows.pruned(db, "workspace = ? AND name = ?", *actions)


def has_pruned(gate: Gate, session: str | None = None) -> bool:
    """Say whether anything was pruned and is not forgotten, in the store or in one session."""
    where, values = ("session = ?", [session]) if session else ("1", [])
    return bool(rows.pruned(gate._db, f"{where} LIMIT 1", *values))


def readmitted(gate: Gate, workspace: str) -> list[Record]:
    """Return the versions that an undo has admitted again. This reads the whole store."""
    query = "source = ? AND +workspace = ? ORDER BY id", READMITTED_SOURCE, workspace
    return rows.select(gate._db, *query) + rows.pruned(gate._db, *query)


def taken_with(gate: Gate, records: Iterable[Record]) -> list[Record]:
    """Return `records` and every version that forgetting them would take."""
    return Cascade(gate._db, gate.people).taken_with(records)


def unlisting_events(gate: Gate, entity: Entity, key: str) -> list[Event]:
    """Return the events that took a session or a person's handle off the lists."""
    query = "SELECT event FROM unlisted WHERE entity = ? AND key = ?"
    found = gate._db.execute(query, (entity, key)).fetchall()
    return [event for (id_,) in found if (event := ledger.stored_event(gate._db, id_))]


def has_forgotten_prompt_after(gate: Gate, message: Record) -> bool:
    """Say whether a later prompt of the same session was forgotten, with or without erasure."""
    where = "session = ? AND kind = 'message' AND id > ? AND role = 'user' AND standing = 3 LIMIT 1"
    return bool(rows.select(gate._db, where, message.session, message.id))


def withdrawn_by(gate: Gate, events: Iterable[str]) -> list[Record]:
    """Return every version of the records that these events forgot."""
    where = f"(workspace, name) IN (SELECT workspace, name FROM tombstones WHERE event IN {LIST})"
    return rows.select(gate._db, where, as_list(events))


def page_of_person(
    gate: Gate, below: int, handles: Collection[str], workspace: str | None
) -> list[Record]:
    """Return the next page of what a person said, what is about them, and their direct chats."""
    names, private = as_list(handles), as_list(map(Audience.person, handles))
    where = f"""(author IN {LIST} OR subject IN {LIST} OR audience IN {LIST})
                AND workspace = coalesce(?, workspace)"""
    return _page_with_pruned(gate, below, where, names, names, private, workspace)


def page_of_session(gate: Gate, below: int, session: str) -> list[Record]:
    return _page_with_pruned(gate, below, "session = ?", session)


def _page_with_pruned(gate: Gate, below: int, where: str, *values: object) -> list[Record]:
    query = f"id < ? AND {where} ORDER BY id DESC LIMIT {_PAGE}"
    found = _page(gate, below, where, *values) + rows.pruned(gate._db, query, below, *values)
    return sorted(found, key=lambda record: -record.id)[:_PAGE]


def page_of_kinds(gate: Gate, below: int, kinds: Collection[Kind], workspace: str) -> list[Record]:
    where = f"+kind IN {LIST} AND +workspace = ? AND text <> ''"
    return _page(gate, below, where, as_list(kinds), workspace)


def page_said_before(gate: Gate, below: int, session: str, cutoff: datetime) -> list[Record]:
    where = "session = ? AND kind = 'message' AND at < ? AND text <> ''"
    return _page(gate, below, where, session, to_micros(cutoff))


def _page(gate: Gate, below: int, where: str, *values: object) -> list[Record]:
    """Pages run from the newest version down, so that children come before their parents."""
    query = f"id < ? AND {where} ORDER BY id DESC LIMIT {_PAGE}"
    return rows.select(gate._db, query, below, *values)


@dataclass(frozen=True, slots=True)
class SessionSpan:
    """The times of a session's earliest and latest message."""

    session: str
    first: datetime
    last: datetime


def has_records(gate: Gate, session: str) -> bool:
    return rows.first(gate._db, "session = ?", session) is not None


def has_tombstones(gate: Gate, session: str) -> bool:
    found = gate._db.execute("SELECT 1 FROM tombstones WHERE session = ?", (session,))
    return found.fetchone() is not None


def has_changesets(gate: Gate, run: str) -> bool:
    """Say whether a run has changed anything."""
    found = gate._db.execute("SELECT 1 FROM changesets WHERE run = ?", (run,))
    return found.fetchone() is not None


def by_source_id(gate: Gate, source: str, session: str, source_id: str) -> Record | None:
    """Return the record that a source stored under this id, unless its text is gone."""
    where = "session = ? AND source_id = ? AND source = ? AND text <> ''"
    return rows.first(gate._db, where, session, source_id, source)


def current_messages(gate: Gate, session: str) -> list[Record]:
    where = "session = ? AND kind = 'message' AND standing = 0 ORDER BY id"
    return rows.select(gate._db, where, session)


def session_spans(gate: Gate, excluded: Container[str]) -> list[SessionSpan]:
    """Return the span of each session that has messages, which may begin before it was opened."""
    sessions = (id_ for (id_,) in gate._db.execute("SELECT id FROM sessions"))
    found = gate._db.execute(
        f"""SELECT session, min(at), max(at) FROM versions
            WHERE session IN {LIST} AND kind = 'message' GROUP BY session""",
        (as_list(id_ for id_ in sessions if id_ not in excluded),),
    )
    return [SessionSpan(id_, from_micros(first), from_micros(last)) for id_, first, last in found]


def messages_between(
    gate: Gate, sessions: Iterable[str], start: datetime, end: datetime, *, except_source: str
) -> list[Record]:
    """Return the current and the forgotten messages of these sessions in a period."""
    where = f"""session IN {LIST} AND kind = 'message' AND standing IN (0, 3)
                AND at BETWEEN ? AND ? AND source <> ? ORDER BY id"""
    period = to_micros(start), to_micros(end)
    return rows.select(gate._db, where, as_list(sessions), *period, except_source)


def all_card_lines(gate: Gate, subject: str) -> list[Record]:
    """Return every line that a person's card ever had, unless its text is gone."""
    where = f"subject IN {LIST} AND kind = 'card' AND +workspace = ? AND text <> ''"
    return rows.select(gate._db, where, as_list(gate.people.handles(subject)), DEFAULT_WORKSPACE)
