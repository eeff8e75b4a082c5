"""Copying turns and facts to RushDB, and deleting the copies of what was taken back.

The journal says which records to look at. Only what the gate serves is ever sent.
"""

from collections.abc import Iterator

from ...features.sync.remotes import Checkpoint, Progress, SyncResult
from ...model.errors import RemoteFailure
from ...model.people import ASSISTANT, OPERATOR, OWNER, Audience
from ...model.records import LIVE_SOURCE, Kind, Record, Status
from ...model.refs import DEFAULT_WORKSPACE, Ref
from ...store import journal, rushdb_copies, sync_state, ungated
from ...store.gate import Gate
from ...store.journal import Entity, JournalEntry
from ...store.rushdb_copies import CopyState, TrackedCopy
from ...store.state import StateWriter
from ...store.store import Store
from ...store.sync_state import DeadLetter, Direction
from .client import (
    REF,
    RecordRejected,
    RetryableError,
    RushClient,
    RushRecord,
    RushScope,
    episode_record,
    fact_record,
)
from .remote import RushAccount

#: The source of records that were taken in from RushDB.
SOURCE = "rushdb"
REPLY = "-reply"

_AT_ONCE = 50
#: A copy that the server has failed on this often lets the others go first.
_MAX_ATTEMPTS = 3


def _turn_name(name: str) -> str:
    """Return the name under which a record is copied. Both halves of a turn share one episode."""
    return name.removesuffix(REPLY)


def is_taken_back(gate: Gate, name: str, basis: str | None = None) -> bool:
    """Say whether the record was forgotten, undone or retracted, or no longer has this content."""
    if gate.tombstones.of(DEFAULT_WORKSPACE, name):
        return True
    head = ungated.head(gate, DEFAULT_WORKSPACE, name)
    if head is None:
        return False
    return head.status not in (Status.ACTIVE, Status.PENDING) or basis not in (None, head.basis)


class _RecordBuilder:
    """Works out what RushDB should hold for a local record now, given the operator's gate.

    `profile` is for records that belong to no session.
    """

    def __init__(self, gate: Gate, profile: str, salt: str) -> None:
        self._gate = gate
        self._profile = profile
        self._salt = salt

    def of(self, name: str) -> RushRecord | None:
        head = ungated.head(self._gate, DEFAULT_WORKSPACE, name)
        if head is None or not self._is_served(head):
            return None
        record = self._episode(head) if head.kind is Kind.MESSAGE else self._fact(head)
        return record and RushRecord(record.label, record.data | {REF: str(head.ref)})

    def _episode(self, said: Record) -> RushRecord | None:
        if (said.source, said.role) != (LIVE_SOURCE, "user") or said.session is None:
            return None
        replies = ungated.versions_of(self._gate, DEFAULT_WORKSPACE, said.name + REPLY)
        if (
            not replies
            and (entry := journal.that_wrote(self._gate, said))
            and entry.action != "turn"
        ):
            return None  # It was stored early, as evidence. Its turn is not over.
        reply = next((each.text for each in replies if self._is_served(each)), "")
        index = ungated.count_prompts_before(self._gate, said)
        return episode_record(
            *(self._scope(said), said.session, index, said.text, reply, said.at),
            direct=said.audience.handle is not None,
        )

    def _fact(self, fact: Record) -> RushRecord | None:
        if fact.kind is not Kind.FACT:
            return None
        is_first = fact.basis == ungated.versions_of(self._gate, fact.workspace, fact.name)[0].basis
        if is_first and fact.source == SOURCE:
            return None  # That is where it came from.
        target = "memory" if self._gate.people.same(fact.subject, ASSISTANT) else "user"
        return fact_record(
            *(self._scope(fact), fact.session or "", target, fact.text, fact.at),
            action="add" if is_first else "replace",
        )

    def _is_served(self, record: Record) -> bool:
        return self._gate.refusal(record, any_time=True) is None

    def _scope(self, record: Record) -> RushScope:
        session = self._gate.people.session(record.session) if record.session else None
        profile = session.profile_id if session else self._profile
        platform = session.platform if session else None
        return RushScope.of(self._account_audience(record), platform, profile, self._salt)

    def _account_audience(self, record: Record) -> Audience:
        """Return the audience as a platform's account, which is what a scope is made from."""
        handle, people = record.audience.handle, self._gate.people
        if handle is None or ":" in handle or people.same(handle, OWNER):
            return record.audience
        accounts = sorted(name for name in people.handles(handle) if ":" in name)
        return Audience.person(accounts[0] if accounts else f"peer:{people.person(handle)}")


def push(
    store: Store,
    account: RushAccount,
    profile: str,
    *,
    retry: bool = False,
    progress: Progress | None = None,
) -> SyncResult:
    """Send every upsert and deletion that is due, in order."""
    checkpoint = Checkpoint(store, account.name)
    if retry:
        checkpoint.requeue_dead_letters()
    outbox, sent = _RushOutbox(checkpoint, account, profile), 0
    with checkpoint.recording_outcome(), RushClient(account) as client:
        outbox.queue_changes()
        for _ in outbox.send(client):
            sent += 1
            if progress:
                progress("Sending", sent, None)
    return SyncResult(
        remote=account.name, sent=sent, received=0, set_aside=checkpoint.dead_letters()
    )


class _RushOutbox:
    """The queue of upserts and deletions for one account, filled from the journal."""

    def __init__(self, checkpoint: Checkpoint, account: RushAccount, profile: str) -> None:
        self._checkpoint = checkpoint
        self._store = checkpoint.store
        self._remote = account.name
        self._salt = account.salt
        self._profile = profile

    def queue_changes(self) -> None:
        """Bring the queue up to the journal's end. This needs no network."""
        while True:
            sent = self._checkpoint.position().sent
            with self._store.read(OPERATOR) as gate:
                entries = journal.after(gate, sent, _AT_ONCE)
                own = [e for e in entries if not sync_state.was_pulled_from(e, self._remote)]
                touched = dict(pair for entry in own for pair in _touched(gate, entry))
            if not entries:
                return
            self._store.write_each(
                self._checkpoint.change_meta,
                touched.items(),
                lambda change, pair: self._update_queue(change, *pair),
            )
            with self._store.write_state() as writer:
                self._checkpoint.advance(writer, sent=entries[-1].id)

    def send(self, client: RushClient) -> Iterator[TrackedCopy]:
        """Yield each copy that was sent or deleted, passing over one that keeps failing."""
        refused = {each.what for each in self._checkpoint.dead_letters()}
        failure: RemoteFailure | None = None
        for tracked in self._queued():
            if tracked.description in refused and tracked.state is CopyState.TO_SEND:
                continue
            try:
                if self._send(client, tracked):
                    yield tracked
            except RecordRejected as error:
                retry_from = self._checkpoint.position().sent + 1
                with self._store.write_state() as writer:
                    refusal = DeadLetter(Direction.OUT, tracked.description, str(error))
                    sync_state.add_dead_letter(writer, self._remote, refusal, retry_from)
            except RetryableError as error:
                with self._store.write_state() as writer:
                    rushdb_copies.record_failure(writer, tracked)
                if tracked.attempts + 1 < _MAX_ATTEMPTS:
                    raise
                failure = RemoteFailure(f"{error}, again and again, on {tracked.description}")
        if failure:
            raise failure

    def _queued(self) -> Iterator[TrackedCopy]:
        last = 0
        while True:
            with self._store.read(OPERATOR) as gate:
                page = rushdb_copies.queued(gate, self._remote, last, _AT_ONCE)
            if not page:
                return
            yield from page
            last = page[-1].number

    def _send(self, client: RushClient, tracked: TrackedCopy) -> bool:
        if tracked.state is CopyState.TO_DELETE:
            client.delete(tracked.key)
        else:
            with self._store.read(OPERATOR) as gate:  # It may have been forgotten a moment ago.
                record = self._builder(gate).of(tracked.name)
            if record is None or record.key != tracked.key:
                with self._store.write(self._checkpoint.change_meta) as change:
                    self._update_queue(change, tracked.name, is_dropped=record is None)
                return False
            client.upsert(record)
        with self._store.write_state() as writer:
            rushdb_copies.confirm(writer, self._remote, tracked)
            sync_state.remove_dead_letter(writer, self._remote, tracked.description)
        return True

    def _update_queue(self, writer: StateWriter, name: str, is_dropped: bool) -> None:
        """Queue the deletion of a record's outdated copies, and the upsert of its present one."""
        gate = writer.gate
        copies = rushdb_copies.of_record(gate, self._remote, name)
        wanted = self._builder(gate).of(name)
        is_gone = is_dropped or is_taken_back(gate, name + REPLY)
        if wanted is None and not is_gone and _is_pruned(gate, name):
            return

        def is_outdated(each: TrackedCopy) -> bool:
            if each.basis is None:
                return wanted is None or wanted.key != each.key
            return is_gone or is_taken_back(gate, name, each.basis)

        rushdb_copies.queue_deletion(writer, self._remote, filter(is_outdated, copies))
        if wanted and not any(
            e.key == wanted.key and e.state != CopyState.TO_DELETE for e in copies
        ):
            rushdb_copies.add(writer, self._remote, name, wanted.key, CopyState.TO_SEND)

    def _builder(self, gate: Gate) -> _RecordBuilder:
        return _RecordBuilder(gate, self._profile, self._salt)


def _is_pruned(gate: Gate, name: str) -> bool:
    head = ungated.head(gate, DEFAULT_WORKSPACE, name)
    return not ((head and head.text) or is_taken_back(gate, name))


def _touched(gate: Gate, entry: JournalEntry) -> Iterator[tuple[str, bool]]:
    """Yield the names whose copies `entry` may have outdated, and whether it dropped them."""
    written = journal.written(gate, entry)
    records = [r for r in written if r.kind is not Kind.MESSAGE or r.source == LIVE_SOURCE]
    # A fact is served only while its evidence is, so a new status also reaches what is below.
    earlier = [record.basis for record in records if record.basis != record.version]
    records += ungated.children(gate, earlier)
    for change in journal.changes(gate, entry):
        if change.entity is Entity.EVENT and (event := journal.event(gate, change.key)):
            records += ungated.affected_by(gate, event)
            for tombstone in event.tombstones:  # Its record may have been pruned here.
                if tombstone.workspace == DEFAULT_WORKSPACE:
                    yield _turn_name(tombstone.name), False
        elif change.entity is Entity.DROP and sync_state.replicates_drops(entry):
            yield _turn_name(Ref(change.key).record), True
    yield from ((_turn_name(record.name), False) for record in records if _is_copied(record))


def _is_copied(record: Record) -> bool:
    is_wanted = record.kind in (Kind.MESSAGE, Kind.FACT) and not record.is_action
    return is_wanted and record.workspace == DEFAULT_WORKSPACE
