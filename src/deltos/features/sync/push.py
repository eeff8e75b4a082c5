"""Turning the journal into batches of rows for the shared log.

Text is read only when a batch is built, so an erase leaves none waiting in a queue.
"""

from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace

from ...model.events import Verb
from ...model.people import OPERATOR, SessionInfo
from ...model.records import Record, VersionState
from ...model.refs import Ref
from ...model.time import to_micros
from ...store import interchange, journal, sync_state, ungated
from ...store.gate import Gate
from ...store.journal import Entity, EntityChange, JournalEntry
from ...store.sync_state import SyncPosition
from .conflicts import REGISTERS, register_row
from .log_rows import ABSENT, PushBatch, Redaction, RowKind, pack, pack_drop
from .remotes import Checkpoint

_CHANGESETS_AT_ONCE = 200


class Outbox:
    """The changes that one sync has to push, in the order in which they were committed."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        #: Within a changeset that fills more than a batch: the last version that was sent.
        self._acknowledged = self._packed = 0

    def next_batch(self, position: SyncPosition) -> PushBatch | None:
        """Return the next batch, or `None` if all was sent.

        Until `acknowledge` is called, the same batch is read afresh each time.
        """
        store = self._checkpoint.store
        with store.read(OPERATOR) as gate:
            entries = journal.after(gate, position.sent, _CHANGESETS_AT_ONCE)
            if not entries:
                return None
            builder = _BatchBuilder(gate, self._checkpoint.remote, position, self._acknowledged)
            for entry in entries:
                builder.add(entry)
                if builder.batch.is_full:
                    break
        batch, self._packed = builder.batch, builder.last_version
        if builder.registers:
            with store.write_state() as writer:
                for (entity, key), only_own in builder.registers.items():
                    if row := register_row(writer, entity, key, only_own=only_own):
                        # People come before their records and leave after. Pins follow sessions.
                        is_late = entity is Entity.PIN or row.body == ABSENT
                        batch.rows.insert(len(batch.rows) if is_late else 0, row)
        return batch

    def acknowledge(self) -> None:
        self._acknowledged = self._packed

    def rewind(self) -> None:
        self._acknowledged = self._packed = 0


class _BatchBuilder:
    """Collects the rows of one batch from one snapshot of the store."""

    def __init__(self, gate: Gate, remote: str, position: SyncPosition, last_version: int) -> None:
        self.batch = PushBatch(first=position.sent + 1, through=position.sent)
        self.last_version = last_version
        #: The registers to send, each with whether to skip it unless it was set on this machine.
        self.registers: dict[tuple[Entity, str], bool] = {}
        self._gate = gate
        self._remote, self._position = remote, position
        self._sessions: set[str] = set()
        self._has_drops = sync_state.has_drops(gate)
        self._has_keys = False

    def add(self, entry: JournalEntry) -> None:
        """Add all of `entry`, or as many of its versions as fit."""
        pulled = (
            sync_state.was_pulled_from(entry, self._remote)
            and entry.id > self._position.resend_through
        )
        if pulled:
            self._redact(
                ungated.forgotten_between(self._gate, entry.first_version, entry.last_version)
            )
        elif not self._add_versions(entry):
            return
        for change in journal.changes(self._gate, entry):
            if change.entity in REGISTERS:
                key = change.entity, change.key
                self.registers[key] = pulled and self.registers.get(key, True)
            elif change.entity is Entity.EVENT:
                self._add_event(change.key, pulled=pulled)
            elif not pulled:
                self._add_other(entry, change)
        self.batch.through = entry.id

    def _add_versions(self, entry: JournalEntry) -> bool:
        """Add the versions that `entry` wrote, and say whether all of them fitted."""
        if entry.first_version is None:
            return True
        gate, first = self._gate, max(entry.first_version, self.last_version + 1)
        with closing(ungated.between(gate, first, entry.last_version)) as records:
            for record in records:
                if self.batch.is_full:
                    return False
                if record.session:
                    self._add_session(record.session)
                version = interchange.version_of(gate, record)
                if version.details.fingerprint:
                    self._add_keys()
                drops = sync_state.drop_count(gate, record.ref, entry.id) if self._has_drops else 0
                self.batch.add(pack(version, drops))
                self.last_version = record.id
        return True

    def _add_event(self, event_id: str, *, pulled: bool) -> None:
        event = journal.event(self._gate, event_id)
        assert event
        if event.verb is Verb.REPLACE:
            if not pulled:
                self.batch.add(pack(event))
            return
        # Also for one that was pulled: its author may not have known of all that it takes here.
        self._redact(ungated.affected_by(self._gate, event))
        self.batch.redactions.update(Redaction(RowKind.SESSION.value, s) for s in event.sessions)
        for handle in event.handles:
            if self._gate.people.peer_row(handle) is None:  # They have not come back since.
                self.batch.redactions.add(Redaction(RowKind.PEER.value, handle))
        if sync_state.withdrawal_seq(self._gate, self._remote, event.id) is None:
            self._add_keys()
            self.batch.add(pack(event))
            self.batch.withdraws = True

    def _add_other(self, entry: JournalEntry, change: EntityChange) -> None:
        if change.entity is Entity.SESSION:
            self._add_session(change.key)
        elif change.entity is Entity.MEMBER:
            session, handle = change.key.split("\n", 1)
            for member in interchange.memberships(self._gate, session=session, handle=handle):
                self.batch.add(pack(member, to_micros(entry.at)))
        elif change.entity is Entity.DROP and sync_state.replicates_drops(entry):
            ref = Ref(change.key)
            incarnation = sync_state.drop_count(self._gate, ref, entry.id)
            self.batch.add(pack_drop(ref, incarnation))
            self.batch.redactions.add(Redaction(RowKind.VERSION.value, ref.version, incarnation))

    def _add_session(self, session_id: str) -> None:
        """Add a session to every batch that writes in it, since a new title is not journalled."""
        if session_id in self._sessions:
            return
        self._sessions.add(session_id)
        session = self._gate.people.session(session_id)
        if session is None:
            self.batch.redactions.add(Redaction(RowKind.SESSION.value, session_id))
            return
        if session.pinned:
            self.registers[Entity.PIN, session_id] = False
        # Only the machine that holds a conversation can know that it is still going on.
        closed = replace(interchange.session_of(self._gate, session), pinned=False, ended=True)
        self.batch.add(pack(closed, self._created_micros(session)))

    def _created_micros(self, session: SessionInfo) -> int:
        """Return when this store made the session, which it may do again after an undone import."""
        entries = journal.that_touched(self._gate, Entity.SESSION, session.id)
        return max((to_micros(entry.at) for entry in entries), default=0)

    def _add_keys(self) -> None:
        if not self._has_keys:
            self._has_keys = True
            for key in interchange.keys(self._gate):
                self.batch.add(pack(key))

    def _redact(self, records: Iterable[Record]) -> None:
        for record in records:
            if record.state is VersionState.FORGOTTEN:
                self.batch.redactions.add(Redaction(RowKind.VERSION.value, record.version))
                if record.session:
                    self.batch.redactions.add(Redaction(RowKind.SESSION.value, record.session))
