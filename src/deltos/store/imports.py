"""What an import looks up to recognise what the store has already, and the copy for its dry run.

Like those of `ungated`, these reads ignore audiences, so their results are never for a reader.
"""

import sqlite3
from collections.abc import Callable, Container, Iterable
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path

from ..model import time
from ..model.people import OPERATOR
from ..model.records import Record
from ..model.refs import DEFAULT_WORKSPACE
from ..model.time import from_micros, to_micros
from . import migrations, rows
from .changeset import ChangeMeta, Changeset
from .database import named_failures
from .gate import Gate
from .rows import LIST, as_list
from .store import Store

_STEPS_PER_CHANGESET = 1000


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


def dry_run(
    store: Store | None,
    path: Path,
    change_meta: ChangeMeta,
    steps: Iterable[Callable[[Changeset], object]],
) -> None:
    """Run `steps` on a temporary copy of the store at `path`, or on an empty one if it is `None`.

    A long transaction that is rolled back in the store itself would lock out live turns.
    """
    with named_failures(path), closing(sqlite3.connect("", isolation_level=None)) as copy:
        if store:
            with store.read(OPERATOR) as gate:
                gate._db.backup(copy)
        copy.execute("PRAGMA journal_mode = OFF")
        copy.execute("BEGIN")
        migrations.migrate(copy, path)
        pending = iter(steps)
        while batch := list(islice(pending, _STEPS_PER_CHANGESET)):
            change = Changeset(copy, change_meta, time.now(), store.zone if store else UTC)
            for step in batch:
                step(change)
