"""Which records RushDB holds copies of, and the queue of upserts and deletions for it.

A copy is listed before it is sent, so a lost answer cannot hide it from a later erase.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from .gate import Gate
from .state import StateWriter


class CopyState(StrEnum):
    """Whether a copy waits to be sent, is in RushDB, or waits to be deleted there."""

    TO_SEND = "due"
    STORED = "held"
    TO_DELETE = "doomed"


@dataclass(frozen=True, slots=True)
class CopyKey:
    """The values that identify one record in RushDB."""

    label: str
    id: str
    participant: str


@dataclass(frozen=True, slots=True)
class TrackedCopy:
    """A record in RushDB, and the local record that it stands for."""

    #: Its place in the queue.
    number: int
    #: The name of the local record.
    name: str
    key: CopyKey
    #: The basis of the local content, if the copy was found in RushDB and not sent by this store.
    basis: str | None
    state: CopyState
    attempts: int

    @property
    def description(self) -> str:
        return f"{self.key.label} {self.key.id[:12]} of {self.name}"


def of_record(gate: Gate, remote: str, name: str) -> list[TrackedCopy]:
    return _select(gate, remote, "name = ?", name)


def with_key(gate: Gate, remote: str, key: CopyKey) -> list[TrackedCopy]:
    return _select(gate, remote, "id = ? AND participant = ?", key.id, key.participant)


def queued(gate: Gate, remote: str, after: int, limit: int) -> list[TrackedCopy]:
    """Return the next copies that wait to be sent or deleted, after the one with this number."""
    where = "state <> 'held' AND number > ? ORDER BY number LIMIT ?"
    return _select(gate, remote, where, after, limit)


def count_queued(gate: Gate, remote: str) -> int:
    query = "SELECT count(*) FROM rushdb_copies WHERE remote = ? AND state <> 'held'"
    return int(gate._db.execute(query, (remote,)).fetchone()[0])


def add(
    writer: StateWriter,
    remote: str,
    name: str,
    key: CopyKey,
    state: CopyState,
    basis: str | None = None,
) -> None:
    """Add a copy at the end of the queue, replacing any row for the same key and record."""
    writer._db.execute(
        "INSERT OR REPLACE INTO rushdb_copies VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, 0)",
        (remote, name, key.label, key.id, key.participant, basis, state),
    )


def queue_deletion(writer: StateWriter, remote: str, copies: Iterable[TrackedCopy]) -> None:
    for copy in copies:
        if copy.state is not CopyState.TO_DELETE:
            add(writer, remote, copy.name, copy.key, CopyState.TO_DELETE, copy.basis)


def confirm(writer: StateWriter, remote: str, copy: TrackedCopy) -> None:
    """Note that the server has carried out what `copy` was queued for.

    Its row may have changed while the request was under way.
    """
    if copy.state is CopyState.TO_DELETE:
        query = "DELETE FROM rushdb_copies WHERE number = ? AND state = 'doomed'"
        writer._db.execute(query, (copy.number,))
        return
    now = [each for each in with_key(writer.gate, remote, copy.key) if each.name == copy.name]
    if not now or now[0].state is CopyState.TO_DELETE:
        # Another process queued its deletion, which may have overtaken this upsert.
        add(writer, remote, copy.name, copy.key, CopyState.TO_DELETE)
    else:
        query = "UPDATE rushdb_copies SET state = 'held' WHERE number = ?"
        writer._db.execute(query, (now[0].number,))


def record_failure(writer: StateWriter, copy: TrackedCopy) -> None:
    query = "UPDATE rushdb_copies SET attempts = attempts + 1 WHERE number = ?"
    writer._db.execute(query, (copy.number,))


def _select(gate: Gate, remote: str, where: str, *values: object) -> list[TrackedCopy]:
    found = gate._db.execute(
        f"""SELECT number, name, label, id, participant, basis, state, attempts
            FROM rushdb_copies WHERE remote = ? AND {where}""",
        (remote, *values),
    )
    return [
        TrackedCopy(number, name, CopyKey(label, id_, participant), basis, CopyState(state), tries)
        for number, name, label, id_, participant, basis, state, tries in found
    ]
