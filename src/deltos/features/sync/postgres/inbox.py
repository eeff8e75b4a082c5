"""Taking rows of the log into the store, in short changesets that also move the mark."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime

from ....model.errors import InvalidInput
from ....model.events import Event, Verb
from ....model.people import Alias, Peer, SessionInfo
from ....model.records import Details
from ....model.refs import Ref
from ....store import interchange, journal, rows
from ....store.changeset import Changeset
from ....store.interchange import Version
from ....store.journal import Entity
from .. import drops
from ..bookmarks import Anchor, Checkpoint, DeadLetter, Direction
from . import registers, verdicts
from .echoes import echoes_of
from .rows import Drop, Row, Value, unpack

#: Fetches the rows of these versions, wherever they are in the log.
Lookup = Callable[[Collection[str]], list[Row]]
Arrival = tuple[Row, Value | InvalidInput]

_ROWS_AT_ONCE = 100


def take_in(bookmark: Checkpoint, page: Sequence[Row], lookup: Lookup) -> int:
    """Apply `page`, and return how many of its rows were news."""
    arrivals = [(row, _read(row)) for row in page]
    intake = _Intake(bookmark, _dropped_parents(bookmark, arrivals, lookup))
    chunks = (arrivals[i : i + _ROWS_AT_ONCE] for i in range(0, len(arrivals), _ROWS_AT_ONCE))
    bookmark.store.write_each(bookmark.arrival, chunks, intake.apply)
    return intake.news


class _Intake:
    def __init__(self, bookmark: Checkpoint, dropped_parents: dict[str, Version]) -> None:
        self.news = 0
        self._bookmark = bookmark
        self._dropped_parents = dropped_parents
        self._seq = 0
        self._has_drops = False
        self._activity: dict[str, datetime] = {}

    def apply(self, change: Changeset, arrivals: Sequence[Arrival]) -> None:
        db, bookmark = change.db, self._bookmark
        floor, self._has_drops = rows.newest_id(db), drops.exist(db)
        change.tombstones.was_weighed = lambda event: (
            (bookmark.place_of(db, event) or self._seq) < self._seq
        )
        for row, value in arrivals:
            self._seq = row.seq
            try:
                if isinstance(value, InvalidInput):
                    raise value
                self.news += self._take(change, row, value)
            except InvalidInput as error:
                aside = DeadLetter(Direction.IN, f"row {row.seq} ({row.label})", str(error))
                bookmark.set_aside(db, aside, row.seq)
        verdicts.announce(change, rows.select(db, "id > ? AND standing = 3", floor))
        self._note_activity(change)
        last = arrivals[-1][0]
        bookmark.advance(db, received=last.seq, anchor=Anchor(last.seq, last.batch))

    def _take(self, change: Changeset, row: Row, value: Value) -> bool:
        match value:
            case Version():
                return self._take_version(change, value, row.clock)
            case Event() if value.verb is not Verb.REPLACE:
                return self._take_withdrawal(change, value)
            case SessionInfo():
                return interchange.apply(change, interchange.session_of(change.gate, value))
            case Drop():
                return self._take_drop(change, value.ref, row.clock)
            case Peer() | Alias() | bool() | None:
                return registers.merge(change, row, value)
            case _:
                return interchange.apply(change, value)

    def _take_version(self, change: Changeset, version: Version, life: int) -> bool:
        if self._has_drops and drops.count(change.db, _ref(version)) > life:
            return False
        if session := version.session:
            self._activity[session] = max(version.at, self._activity.get(session, version.at))
        self._restore_parents(change, version)
        return interchange.apply(change, version)

    def _restore_parents(self, change: Changeset, version: Version) -> None:
        """Without their words, as if the child had been here when they were dropped."""
        for link in version.parents:
            parent = self._dropped_parents.get(link.ref.version)
            if parent and not rows.by_version(change.db, parent.version):
                details = Details(fingerprint=change.tombstones.fingerprint(parent))
                interchange.apply(change, replace(parent, text="", details=details))
                self._restore_parents(change, parent)

    def _take_withdrawal(self, change: Changeset, event: Event) -> bool:
        self._bookmark.note_withdrawal(change.db, event.id, self._seq)
        if journal.event(change.gate, event.id):
            return False
        echoes = echoes_of(change, event)
        verdicts.learn(change, event)
        change.withdraw(echoes, erase=event.verb is Verb.ERASE)
        return True

    def _take_drop(self, change: Changeset, ref: Ref, life: int) -> bool:
        if drops.count(change.db, ref) > life:
            return False
        record = rows.by_version(change.db, ref.version)
        if record is None:
            change.notes.add(Entity.DROP, ref)
            return False
        change.drop([record])
        if record.session:
            change.people.remove_session(record.session)
        return True

    def _note_activity(self, change: Changeset) -> None:
        for session_id, latest in self._activity.items():
            if session := change.gate.people.session(session_id):
                change.people.open_session(replace(session, updated_at=latest))
        self._activity.clear()


def _read(row: Row) -> Value | InvalidInput:
    try:
        return unpack(row)
    except InvalidInput as error:
        return error


def _ref(version: Version) -> Ref:
    return Ref.of(version.workspace, version.name, version.version)


def _dropped_parents(
    bookmark: Checkpoint, arrivals: Sequence[Arrival], lookup: Lookup
) -> dict[str, Version]:
    """The ancestors of these arrivals that were dropped here, or are about to be."""
    level = [value for _, value in arrivals if isinstance(value, Version)]
    doomed = {value.ref for _, value in arrivals if isinstance(value, Drop)}
    found: dict[str, Version] = {}
    while refs := {link.ref for v in level for link in v.parents if link.ref.version not in found}:
        with bookmark.store.database.reading() as db:
            wanted = [ref.version for ref in refs if ref in doomed or drops.count(db, ref)]
        level = []
        for row in lookup(wanted) if wanted else ():
            with suppress(InvalidInput):  # reported when its turn came
                if isinstance(version := unpack(row), Version):
                    found[version.version] = version
                    level.append(version)
    return found
