"""How far this store has synced with each remote, and what was refused on the way.

The journal is written in the transaction of every change, in the order of the commits, and
holds no text. A position in it is therefore a durable outbox that costs a turn nothing.
"""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import NamedTuple

from ..model.refs import Ref, random_id
from ..model.time import from_micros, to_micros
from . import meta
from .gate import Gate
from .journal import Entity, JournalEntry
from .state import StateWriter

#: The journal's action for changesets that apply what a remote holds. Their actor is its name.
PULL_ACTION = "sync"


class Direction(StrEnum):
    """Whether a change was leaving this store or entering it."""

    OUT = "out"
    IN = "in"


class Anchor(NamedTuple):
    """A row of a remote's log, and the random number of the insert that wrote it.

    If the remote no longer has this row, it has lost changes.
    """

    seq: int
    batch: int


_START = Anchor(0, 0)


@dataclass(frozen=True, slots=True)
class SyncPosition:
    """How far the store has got with one remote, and how the last sync ended."""

    #: The last changeset that was pushed.
    sent: int = 0
    #: Up to this changeset, even what came from the remote is pushed to it.
    resend_through: int = 0
    #: The last row of the remote's log that was applied.
    received: int = 0
    anchor: Anchor = _START
    synced_at: datetime | None = None
    error: str | None = None


@dataclass(frozen=True, slots=True)
class DeadLetter:
    """One change that was refused, by the remote or by this store."""

    direction: Direction
    what: str
    reason: str


class Stamp(NamedTuple):
    """The logical clock and digest of a peer's, alias's or pin's value. The larger stamp wins."""

    clock: int
    digest: str


# Positions


def add_remote(writer: StateWriter, remote: str) -> None:
    """Start keeping a position for `remote`, unless there is one."""
    query = "INSERT OR IGNORE INTO sync_remotes (name, round) VALUES (?, ?)"
    writer._db.execute(query, (remote, random_id()))


def remotes(gate: Gate) -> list[str]:
    """Return the names of the remotes that the store has reached, the latest success first."""
    found = gate._db.execute(
        """SELECT name FROM sync_remotes WHERE synced_at OR sent OR received
           ORDER BY synced_at DESC"""
    )
    return [name for (name,) in found]


def position(gate: Gate, remote: str) -> SyncPosition:
    row = gate._db.execute(
        """SELECT sent, resend_through, received, anchor_seq, anchor_batch, synced_at, error
           FROM sync_remotes WHERE name = ?""",
        (remote,),
    ).fetchone()
    if row is None:
        return SyncPosition()
    sent, resend_through, received, seq, batch, at, error = row
    synced_at = from_micros(at) if at else None
    return SyncPosition(sent, resend_through, received, Anchor(seq, batch), synced_at, error)


def generation(gate: Gate, remote: str) -> tuple[str | None, str | None]:
    """Return a value that changes when the store is restored or the position is moved back."""
    row = gate._db.execute("SELECT round FROM sync_remotes WHERE name = ?", (remote,)).fetchone()
    return meta.get(gate._db, "replica"), row[0] if row else None


def advance(
    writer: StateWriter, remote: str, sent: int, received: int, anchor: Anchor | None
) -> None:
    """Move the position forwards. A value that is behind the stored one is ignored."""
    writer._db.execute(
        """UPDATE sync_remotes
           SET sent = max(sent, ?1), received = max(received, ?2),
               anchor_batch = CASE WHEN ?3 > anchor_seq THEN ?4 ELSE anchor_batch END,
               anchor_seq = max(anchor_seq, ?3)
           WHERE name = ?5""",
        (sent, received, *(anchor or _START), remote),
    )


def reset(writer: StateWriter, remote: str) -> None:
    """Move the position to the start, so that everything is pushed and pulled again."""
    writer._db.execute(
        """UPDATE sync_remotes
           SET round = ?, sent = 0, received = 0, anchor_seq = 0, anchor_batch = 0,
               resend_through = (SELECT coalesce(max(id), 0) FROM changesets)
           WHERE name = ?""",
        (random_id(), remote),
    )
    writer._db.execute("DELETE FROM sync_aside WHERE remote = ?", (remote,))
    writer._db.execute("DELETE FROM sync_withdrawals WHERE remote = ?", (remote,))


def requeue_dead_letters(writer: StateWriter, remote: str) -> None:
    """Move the position to just before the first dead letter in each direction, and clear them."""
    before_first = "SELECT min(position) - 1 FROM sync_aside WHERE remote = ?1 AND direction ="
    writer._db.execute(
        f"""UPDATE sync_remotes
            SET round = ?2,
                sent = min(sent, coalesce(({before_first} ?3), sent)),
                received = min(received, coalesce(({before_first} ?4), received))
            WHERE name = ?1""",
        (remote, random_id(), Direction.OUT, Direction.IN),
    )
    writer._db.execute("DELETE FROM sync_aside WHERE remote = ?", (remote,))


def record_success(writer: StateWriter, remote: str) -> None:
    query = "UPDATE sync_remotes SET error = NULL, synced_at = ? WHERE name = ?"
    writer._db.execute(query, (to_micros(writer.now), remote))


def record_failure(writer: StateWriter, remote: str, error: str) -> None:
    writer._db.execute("UPDATE sync_remotes SET error = ? WHERE name = ?", (error, remote))


# What has yet to be pushed


def was_pulled_from(entry: JournalEntry, remote: str) -> bool:
    return (entry.actor, entry.action) == (remote, PULL_ACTION)


def backlog(gate: Gate, remote: str) -> int:
    """Count the changesets that have yet to be pushed to `remote`."""
    at = position(gate, remote)
    found = gate._db.execute(
        """SELECT count(*) FROM changesets
           WHERE id > ? AND (id <= ? OR actor <> ? OR action <> ?)""",
        (at.sent, at.resend_through, remote, PULL_ACTION),
    )
    return int(found.fetchone()[0])


def has_unsent_withdrawal(gate: Gate, remote: str) -> bool:
    """Say whether something was forgotten here that `remote` has not been told of."""
    found = gate._db.execute(
        "SELECT 1 FROM changesets WHERE id > ? AND action IN ('forget', 'erase')",
        (position(gate, remote).sent,),
    )
    return found.fetchone() is not None


# Dead letters


def dead_letters(gate: Gate, remote: str) -> list[DeadLetter]:
    found = gate._db.execute(
        """SELECT direction, what, reason FROM sync_aside WHERE remote = ?
           ORDER BY direction, position""",
        (remote,),
    )
    return [DeadLetter(Direction(direction), what, reason) for direction, what, reason in found]


def add_dead_letter(writer: StateWriter, remote: str, letter: DeadLetter, retry_from: int) -> None:
    """Keep a refusal, with the changeset or log row at which a retry has to start."""
    writer._db.execute(
        "INSERT OR REPLACE INTO sync_aside VALUES (?, ?, ?, ?, ?)",
        (remote, letter.direction, letter.what, retry_from, letter.reason),
    )


def remove_dead_letter(writer: StateWriter, remote: str, what: str) -> None:
    writer._db.execute("DELETE FROM sync_aside WHERE remote = ? AND what = ?", (remote, what))


# Where withdrawals stand in a remote's log


def withdrawal_seq(gate: Gate, remote: str, event_id: str) -> int | None:
    """Return the number of a withdrawal's row in the remote's log, once it has been read there."""
    query = "SELECT seq FROM sync_withdrawals WHERE remote = ? AND event = ?"
    row = gate._db.execute(query, (remote, event_id)).fetchone()
    return int(row[0]) if row else None


def save_withdrawal_seq(writer: StateWriter, remote: str, event_id: str, seq: int) -> None:
    query = "INSERT OR IGNORE INTO sync_withdrawals VALUES (?, ?, ?)"
    writer._db.execute(query, (remote, event_id, seq))


# Stamps


def stamp(gate: Gate, entity: Entity, key: str) -> tuple[Stamp | None, bool]:
    """Return the last saved stamp of a value, and whether that value was set on this machine."""
    query = "SELECT clock, digest, own FROM sync_stamps WHERE kind = ? AND key = ?"
    row = gate._db.execute(query, (entity, key)).fetchone()
    if row is None:
        return None, False
    clock, digest, own = row
    return Stamp(clock, digest), bool(own)


def save_stamp(writer: StateWriter, entity: Entity, key: str, new: Stamp, *, own: bool) -> None:
    query = "INSERT OR REPLACE INTO sync_stamps VALUES (?, ?, ?, ?, ?)"
    writer._db.execute(query, (entity, key, *new, own))


# Drops: versions that were removed without being forgotten


def replicates_drops(entry: JournalEntry) -> bool:
    """Say whether the drops of this changeset apply to the remotes too.

    Pruning and resetting are one machine's housekeeping, and stay there. Undoing an import takes
    a change back, and is replicated like every other undo.
    """
    return entry.action in ("undo", PULL_ACTION)


def has_drops(gate: Gate) -> bool:
    query = "SELECT 1 FROM changes WHERE entity = ?"
    return gate._db.execute(query, (Entity.DROP,)).fetchone() is not None


def drop_count(gate: Gate, ref: Ref, before: int = 1 << 62) -> int:
    """Count how often `ref` was dropped by the changesets below the one numbered `before`.

    A remote must not bring a dropped version back, but a new import may. This count tells those
    incarnations of one ref apart.
    """
    found = gate._db.execute(
        "SELECT count(*) FROM changes WHERE entity = ? AND key = ? AND changeset < ?",
        (Entity.DROP, str(ref), before),
    )
    return int(found.fetchone()[0])


def may_have_conflicts(gate: Gate) -> bool:
    """Say whether any version has lost to a concurrent one, whether or not the two differ."""
    query = "SELECT 1 FROM versions WHERE kind <> 'message' AND kind <> 'card' AND standing = 1"
    return gate._db.execute(query).fetchone() is not None
