"""Turning the journal into parcels. Words are read only now, so an erase leaves none behind."""

from collections.abc import Iterable
from dataclasses import replace

from ....model.events import Verb
from ....model.people import OPERATOR, SessionInfo
from ....model.records import Record, VersionState
from ....model.refs import Ref
from ....model.time import to_micros
from ....store import interchange, journal, ledger, rows
from ....store.gate import Gate
from ....store.journal import Entity, EntityChange, JournalEntry
from .. import drops, fallout
from ..bookmarks import Checkpoint, Marks, came_from
from . import registers
from .rows import ABSENT, Blank, Parcel, RowKind, pack, pack_drop

_CHANGESETS_AT_ONCE = 200


class Outbox:
    """What one exchange has to send, in the order in which it was committed."""

    def __init__(self, bookmark: Checkpoint) -> None:
        self._bookmark = bookmark
        #: Within a changeset that fills more than a parcel: the last version that has left.
        self._delivered = self._packed = 0

    def next_parcel(self, marks: Marks) -> Parcel | None:
        """The same one again, read afresh, until `delivered` is called. `None` if all has left."""
        store = self._bookmark.store
        with store.read(OPERATOR) as gate:
            entries = journal.after(gate, marks.sent, _CHANGESETS_AT_ONCE)
            if not entries:
                return None
            packer = _Packer(gate, self._bookmark, marks, self._delivered)
            for entry in entries:
                packer.add(entry)
                if packer.parcel.is_full:
                    break
        parcel, self._packed = packer.parcel, packer.last_version
        if packer.registers:
            with store.write_state() as writer:
                for (entity, key), only_own in packer.registers.items():
                    if row := registers.outgoing(writer.gate, entity, key, only_own=only_own):
                        # People come before their records and leave after. Pins follow sessions.
                        is_late = entity is Entity.PIN or row.body == ABSENT
                        parcel.rows.insert(len(parcel.rows) if is_late else 0, row)
        return parcel

    def delivered(self) -> None:
        self._delivered = self._packed

    def rewind(self) -> None:
        self._delivered = self._packed = 0


class _Packer:
    def __init__(self, gate: Gate, bookmark: Checkpoint, marks: Marks, last_version: int) -> None:
        self.parcel = Parcel(first=marks.sent + 1, through=marks.sent)
        self.last_version = last_version
        #: Those to send, and whether only if their value was set on this machine.
        self.registers: dict[tuple[Entity, str], bool] = {}
        self._gate, self._db = gate, gate.db
        self._bookmark, self._marks = bookmark, marks
        self._sessions: set[str] = set()
        self._has_drops = drops.exist(gate.db)
        self._has_keys = False

    def add(self, entry: JournalEntry) -> None:
        """All of `entry`, or as many of its versions as fit."""
        echo = came_from(entry, self._bookmark.remote) and entry.id > self._marks.resend_through
        if echo:
            forgotten = "id BETWEEN ? AND ? AND standing = 3"
            self._blank(rows.select(self._db, forgotten, entry.first_version, entry.last_version))
        elif not self._add_versions(entry):
            return
        for change in journal.changes(self._gate, entry):
            if change.entity in registers.ENTITIES:
                key = change.entity, change.key
                self.registers[key] = echo and self.registers.get(key, True)
            elif change.entity is Entity.EVENT:
                self._add_event(change.key, echo=echo)
            elif not echo:
                self._add_other(entry, change)
        self.parcel.through = entry.id

    def _add_versions(self, entry: JournalEntry) -> bool:
        if entry.first_version is None:
            return True
        found = self._db.execute(
            f"SELECT {rows.COLUMNS} FROM versions WHERE id BETWEEN ? AND ? ORDER BY id",
            (max(entry.first_version, self.last_version + 1), entry.last_version),
        )
        for record in map(rows.to_record, found):
            if self.parcel.is_full:
                found.close()
                return False
            if record.session:
                self._add_session(record.session)
            version = interchange.version_of(self._gate, record)
            if version.details.fingerprint:
                self._add_keys()
            life = drops.count(self._db, record.ref, entry.id) if self._has_drops else 0
            self.parcel.add(pack(version, life))
            self.last_version = record.id
        return True

    def _add_event(self, event_id: str, *, echo: bool) -> None:
        event = ledger.stored_event(self._db, event_id)
        assert event
        if event.verb is Verb.REPLACE:
            if not echo:
                self.parcel.add(pack(event))
            return
        # Also for one that arrived: its author may not have known of all that it takes here.
        self._blank(fallout.of_event(self._gate, event))
        if self._bookmark.place_of(self._db, event.id) is None:
            self._add_keys()
            self.parcel.add(pack(event))
            self.parcel.withdraws = True

    def _add_other(self, entry: JournalEntry, change: EntityChange) -> None:
        if change.entity is Entity.SESSION:
            self._add_session(change.key)
        elif change.entity is Entity.MEMBER:
            session, handle = change.key.split("\n", 1)
            for member in interchange.memberships(self._gate, session=session, handle=handle):
                self.parcel.add(pack(member, to_micros(entry.at)))
        elif change.entity is Entity.DROP and drops.travel(entry):
            ref = Ref(change.key)
            life = drops.count(self._db, ref, entry.id)
            self.parcel.add(pack_drop(ref, life))
            self.parcel.blanks.add(Blank(RowKind.VERSION.value, ref.version, life))

    def _add_session(self, session_id: str) -> None:
        """With every parcel that writes in it, since a new title is not journalled."""
        if session_id in self._sessions:
            return
        self._sessions.add(session_id)
        session = self._gate.people.session(session_id)
        if session is None:
            self.parcel.blanks.add(Blank(RowKind.SESSION.value, session_id))
            return
        if session.pinned:
            self.registers[Entity.PIN, session_id] = False
        # Only the machine that holds a conversation can know that it is still going on.
        closed = replace(interchange.session_of(self._gate, session), pinned=False, ended=True)
        self.parcel.add(pack(closed, self._made(session)))

    def _made(self, session: SessionInfo) -> int:
        """When this store made the session, which it may do again after an undone import."""
        entries = journal.that_touched(self._gate, Entity.SESSION, session.id)
        return max((to_micros(entry.at) for entry in entries), default=0)

    def _add_keys(self) -> None:
        if not self._has_keys:
            self._has_keys = True
            for key in interchange.keys(self._gate):
                self.parcel.add(pack(key))

    def _blank(self, records: Iterable[Record]) -> None:
        for record in records:
            if record.state is VersionState.FORGOTTEN:
                self.parcel.blanks.add(Blank(RowKind.VERSION.value, record.version))
                if record.session:
                    self.parcel.blanks.add(Blank(RowKind.SESSION.value, record.session))
