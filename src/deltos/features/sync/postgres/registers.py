"""Peers, aliases and pins: values that are overwritten, and must end the same everywhere.

No wall clock decides. A change counts one more than the value that it replaced, and the higher
count wins. What Deltos set up by itself counts nothing, so a new machine's defaults yield to any
choice. Between equal counts a removal wins, being the narrower, and otherwise the larger digest.
"""

from sqlite3 import Connection
from typing import NamedTuple

from ....model.people import Alias, Peer
from ....store import journal
from ....store.changeset import Changeset
from ....store.gate import Gate
from ....store.journal import Entity
from ....store.people import PeerResolver
from .rows import ABSENT, Row, body_of, digest

ENTITIES = (Entity.PEER, Entity.ALIAS, Entity.PIN)

Held = Peer | Alias | bool | None

_AFTER_EVERY_DIGEST = "~"


class Stamp(NamedTuple):
    clock: int
    digest: str


def outgoing(gate: Gate, entity: Entity, key: str, *, only_own: bool) -> Row | None:
    """The present value as a row, if there ever was one. Needs the write lock."""
    value = _value(gate.people, entity, key)
    stamp, own = _stamp(gate, entity, key, value)
    if stamp is None or (only_own and not own):
        return None
    return Row(entity.value, key, *stamp, body_of(value))


def merge(change: Changeset, row: Row, theirs: Held) -> bool:
    """Take the row's value if it beats this store's, and say so."""
    db, entity, key = change.db, Entity(row.kind), row.key
    value = _value(change.gate.people, entity, key)
    ours, _ = _stamp(change.gate, entity, key, value)
    stamp = Stamp(row.clock, _digest(theirs))
    if ours is not None and stamp <= ours:
        return False
    _save(db, entity, key, stamp, own=False)
    if isinstance(theirs, Peer):
        change.people.put_peer(theirs)
    elif isinstance(theirs, Alias):
        change.people.put_alias(theirs)
    elif entity is Entity.ALIAS:
        change.people.unlink(key)
    elif entity is Entity.PIN and change.gate.people.session(key):
        change.people.pin(key, bool(theirs))
    elif entity is Entity.PEER and value and not change.people.remove_peer(key):
        change.notes.note(entity, key)  # It is in use here, so it goes back to the others.
    return theirs != value


def _value(people: PeerResolver, entity: Entity, key: str) -> Held:
    if entity is Entity.PIN:
        session = people.session(key)
        return True if session and session.pinned else None
    return people.peer_row(key) if entity is Entity.PEER else people.alias(key)


def _stamp(gate: Gate, entity: Entity, key: str, value: Held) -> tuple[Stamp | None, bool]:
    """The stamp of `value`, and whether it was set here. A change is counted when first seen."""
    db = gate.db
    found = db.execute(
        "SELECT clock, digest, own FROM sync_stamps WHERE kind = ? AND key = ?", (entity, key)
    ).fetchone()
    if found is None and value is None:
        return None, False
    if found and found[1] == _digest(value):
        return Stamp(*found[:2]), bool(found[2])
    stamp = Stamp(found[0] + 1 if found else int(not _is_automatic(gate, value)), _digest(value))
    _save(db, entity, key, stamp, own=True)
    return stamp, True


def _save(db: Connection, entity: Entity, key: str, stamp: Stamp, *, own: bool) -> None:
    db.execute(
        "INSERT OR REPLACE INTO sync_stamps VALUES (?, ?, ?, ?, ?)", (entity, key, *stamp, own)
    )


def _digest(value: Held) -> str:
    body = body_of(value)
    return _AFTER_EVERY_DIGEST if body == ABSENT else digest(body)


def _is_automatic(gate: Gate, value: Held) -> bool:
    if isinstance(value, Alias):
        return value.source in ("builtin", value.alias.partition(":")[0])
    if isinstance(value, Peer):
        actions = {entry.action for entry in journal.that_touched(gate, Entity.PEER, value.id)}
        return value.display_name in (value.id, "User", "Assistant") or actions == {"turn"}
    return False
