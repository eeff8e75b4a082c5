"""Resolving changes that two machines made at the same time, the same way on every machine.

Records: every machine serves the same one of the concurrent versions, and keeps the others for
the owner to review.

Peers, aliases and pins are registers: values that are overwritten. No wall clock decides between
them. A change counts one more than the value that it replaced, and the higher count wins. What
Deltos set up by itself counts nothing, so a new machine's defaults yield to any choice. Between
equal counts a removal wins, being the narrower, and otherwise the larger digest.
"""

from collections.abc import Iterator
from operator import attrgetter

from ...model.errors import InvalidInput
from ...model.people import Alias, Peer
from ...model.records import Kind, Record, Status, VersionState
from ...store import journal, sync_state, ungated
from ...store.changeset import Changeset
from ...store.gate import Gate
from ...store.journal import Entity
from ...store.people import PeerResolver
from ...store.state import StateWriter
from ...store.sync_state import Stamp
from .log_rows import ABSENT, LogRow, body_of, digest, pack

REGISTERS = (Entity.PEER, Entity.ALIAS, Entity.PIN)

RegisterValue = Peer | Alias | bool | None

_AFTER_EVERY_DIGEST = "~"

_content = attrgetter("text", "status", "audience", "details.valid_until", "details.successor")


def open_conflicts(gate: Gate) -> Iterator[tuple[Record, Record]]:
    """Yield each current version with a differing concurrent one, where the viewer owns both.

    Card lines are left out, because they follow their facts.
    """
    for loser in ungated.rival_versions(gate):
        head = gate.head(loser)
        differs = head and loser.text and _content(head) != _content(loser)
        if head and differs and gate.owns(head) and gate.owns(loser):
            yield head, loser


def resolve(change: Changeset, chosen: Record) -> Record:
    """Write a version like `chosen` that replaces it and all the versions concurrent with it."""
    gate = change.gate
    gate.require_owner(chosen)
    heads = [v for v in gate.versions(chosen) if v.state < VersionState.REPLACED]
    head = gate.head(chosen)
    if head is None or len(heads) < 2 or chosen not in heads:
        raise InvalidInput(f"{chosen.ref.short} has no rival; `deltos sync rivals` lists them")
    kept = change.revise(head, like=chosen)
    for line in _card_lines(gate, kept):
        current = gate.head(line)
        contested = any(v.state is VersionState.RIVAL for v in gate.versions(line))
        if current and (contested or (current != line and current.status is Status.ACTIVE)):
            change.revise(current, like=line, audience=kept.audience)
    return kept


def _card_lines(gate: Gate, fact: Record) -> list[Record]:
    """Return the best version of each card line that shows this fact's content."""
    same = [version.version for version in gate.versions(fact) if version.basis == fact.basis]
    lines = [
        line
        for line in ungated.children(gate, same)
        if line.kind is Kind.CARD and gate.sees(line) and line.state < VersionState.FORGOTTEN
    ]
    best_last = sorted(lines, key=lambda line: (-line.state, line.written))
    return list({line.name: line for line in best_last}.values())


def register_row(writer: StateWriter, entity: Entity, key: str, *, only_own: bool) -> LogRow | None:
    """Return a register's present value as a row, or `None` if it never had one.

    With `only_own`, a value that came from another machine also gives `None`.
    """
    value = _register_value(writer.gate.people, entity, key)
    stamp, own = _stamp(writer, entity, key, value)
    if stamp is None or (only_own and not own):
        return None
    if isinstance(value, Peer):  # Its name goes where a forgetting can redact it.
        return pack(value)._replace(clock=stamp.clock, digest=stamp.digest)
    return LogRow(entity.value, key, *stamp, body_of(value))


def merge_register(change: Changeset, row: LogRow, theirs: RegisterValue) -> bool:
    """Apply the row's value if it beats this store's, and say whether anything changed."""
    entity, key = Entity(row.kind), row.key
    value = _register_value(change.gate.people, entity, key)
    ours, _ = _stamp(change, entity, key, value)
    stamp = Stamp(row.clock, _digest(theirs))
    if ours is not None and stamp <= ours:
        return False
    sync_state.save_stamp(change, entity, key, stamp, own=False)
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


def _register_value(people: PeerResolver, entity: Entity, key: str) -> RegisterValue:
    if entity is Entity.PIN:
        session = people.session(key)
        return True if session and session.pinned else None
    return people.peer_row(key) if entity is Entity.PEER else people.alias(key)


def _stamp(
    writer: StateWriter, entity: Entity, key: str, value: RegisterValue
) -> tuple[Stamp | None, bool]:
    """Return the stamp of `value` and whether it was set here, counting a change not yet seen."""
    saved, own = sync_state.stamp(writer.gate, entity, key)
    if saved is None and value is None:
        return None, False
    if saved and saved.digest == _digest(value):
        return saved, own
    clock = saved.clock + 1 if saved else int(not _is_automatic(writer.gate, value))
    stamp = Stamp(clock, _digest(value))
    sync_state.save_stamp(writer, entity, key, stamp, own=True)
    return stamp, True


def _digest(value: RegisterValue) -> str:
    body = body_of(value)
    return _AFTER_EVERY_DIGEST if body == ABSENT else digest(body)


def _is_automatic(gate: Gate, value: RegisterValue) -> bool:
    """Say whether Deltos set this value by itself, rather than at someone's request."""
    if isinstance(value, Alias):
        return value.source in ("builtin", value.alias.partition(":")[0])
    if isinstance(value, Peer):
        actions = {entry.action for entry in journal.that_touched(gate, Entity.PEER, value.id)}
        return value.display_name in (value.id, "User", "Assistant") or actions == {"turn"}
    return False
