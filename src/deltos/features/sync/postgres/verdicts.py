"""Naming what a withdrawal took here that its author did not know of.

An event names what its author had. On another machine it may also take a copy, or something
derived in the meantime, and that can depend on the order of arrival. A further event names these
outright, so whatever is forgotten on one machine ends up forgotten on all.
"""

from collections.abc import Iterable

from ....model.events import Event, Verb
from ....model.records import Record, VersionState
from ....store import journal
from ....store.changeset import Changeset
from ....store.tombstones import TombstoneRef
from .rows import digest

#: Copies are recognised by their words only if they were said before the event. The first
#: event has done that; this time keeps a later one from taking what was said anew.
_BEFORE_EVERYTHING = 0


def announce(change: Changeset, withdrawn: Iterable[Record]) -> None:
    """Add events for those of the newly `buried` versions that no event names yet."""
    by_tombstone: dict[TombstoneRef, dict[tuple[str, str], Record]] = {}
    for record in withdrawn:
        if tombstone := change.tombstones.of(record.workspace, record.name):
            by_tombstone.setdefault(tombstone, {})[record.workspace, record.name] = record
    for tombstone, records in by_tombstone.items():
        cause = journal.event(change.gate, tombstone.event)
        assert cause
        verb = Verb.ERASE if tombstone.erased else Verb.FORGET
        named = {(s.workspace, s.name) for s in cause.tombstones} if cause.verb is verb else set()
        if unnamed := sorted(records.keys() - named):
            event = Event(
                id=digest(repr([cause.id, verb.value, unnamed])),
                at=_BEFORE_EVERYTHING,
                verb=verb,
                tombstones=tuple(change.tombstones.describe(records[name]) for name in unnamed),
                spared=tuple(name for name in cause.spared if name not in unnamed),
            )
            learn(change, event)


def learn(change: Changeset, event: Event) -> None:
    """Carry out a withdrawal, and announce what else it took."""
    erases, named = event.verb is Verb.ERASE, {(s.workspace, s.name) for s in event.tombstones}
    announce(
        change,
        [
            record
            for record in change.apply_event(event)
            if (record.workspace, record.name) not in named
            and (record.state is not VersionState.FORGOTTEN or (erases and record.text))
        ],
    )
