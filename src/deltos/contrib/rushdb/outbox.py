"""Keeping RushDB in step: the journal says which records to look at, and the gate what is due."""

from collections.abc import Iterator

from ...features.sync import drops, fallout
from ...features.sync.bookmarks import (
    Checkpoint,
    DeadLetter,
    Direction,
    Exchanged,
    Progress,
    came_from,
    silently,
)
from ...model.errors import RemoteFailure
from ...model.people import OPERATOR
from ...model.records import LIVE_SOURCE, Kind, Record
from ...model.refs import DEFAULT_WORKSPACE, Ref
from ...store import journal, rows
from ...store.gate import Gate
from ...store.journal import Entity, JournalEntry
from ...store.store import Store
from .account import Account
from .client import Client, Refused, Stumbled
from .copies import LOCK_TIMEOUT, Copies, Listed, State
from .documents import REPLY, Documents, is_taken_back, turn_of

_AT_ONCE = 50


def deliver(
    store: Store,
    account: Account,
    profile: str,
    *,
    retry: bool = False,
    progress: Progress = silently,
) -> Exchanged:
    """Send every upsert and deletion that is due, in order."""
    bookmark = Checkpoint(store, account.name)
    if retry:
        bookmark.retry()
    outbox, sent = _Outbox(bookmark, account, profile), 0
    with bookmark.reporting(), Client(account) as client:
        outbox.list_changes()
        for _ in outbox.send(client):
            sent += 1
            progress("Sending", sent, None)
    return Exchanged(remote=account.name, sent=sent, received=0, set_aside=bookmark.asides())


class _Outbox:
    def __init__(self, bookmark: Checkpoint, account: Account, profile: str) -> None:
        self._bookmark = bookmark
        self._store = bookmark.store
        self._account = account
        self._profile = profile

    def list_changes(self) -> None:
        """Bring the list of copies up to the journal's end. This needs no network."""
        while True:
            with self._store.read(OPERATOR) as gate:
                entries = journal.after(gate, self._bookmark.marks().sent, _AT_ONCE)
                own = [entry for entry in entries if not came_from(entry, self._account.name)]
                touched = dict(pair for entry in own for pair in _touched(gate, entry))
            if not entries:
                return
            self._store.write_each(
                self._bookmark.arrival,
                touched.items(),
                lambda change, pair: self._reconsider(change.gate, *pair),
            )
            with self._store.database.writing() as db:
                self._bookmark.advance(db, sent=entries[-1].id)

    def send(self, client: Client) -> Iterator[Listed]:
        """Yields what the server has done. A copy that it keeps failing on is passed over."""
        aside = {each.what for each in self._bookmark.asides()}
        stumble: RemoteFailure | None = None
        for listed in self._waiting():
            if listed.label in aside and listed.state is State.DUE:
                continue
            try:
                if self._send(client, listed):
                    yield listed
            except Refused as error:
                with self._store.database.writing() as db:
                    refusal = DeadLetter(Direction.OUT, listed.label, str(error))
                    self._bookmark.set_aside(db, refusal, self._bookmark.marks().sent + 1)
            except Stumbled as error:
                with self._store.database.writing() as db:
                    Copies(db, self._account.name).note_failure(listed)
                if listed.attempts + 1 < LOCK_TIMEOUT:
                    raise
                stumble = RemoteFailure(f"{error}, again and again, on {listed.label}")
        if stumble:
            raise stumble

    def _waiting(self) -> Iterator[Listed]:
        last = 0
        while True:
            with self._store.database.reading() as db:
                page = Copies(db, self._account.name).waiting(last, _AT_ONCE)
            if not page:
                return
            yield from page
            last = page[-1].number

    def _send(self, client: Client, listed: Listed) -> bool:
        if listed.state is State.DOOMED:
            client.delete(listed.copy)
        else:
            with self._store.read(OPERATOR) as gate:  # It may have been forgotten a moment ago.
                document = self._documents(gate).of(listed.name)
            if document is None or document.copy != listed.copy:
                with self._store.write(self._bookmark.arrival) as change:
                    self._reconsider(change.gate, listed.name, is_dropped=document is None)
                return False
            client.upsert(document)
        with self._store.database.writing() as db:
            Copies(db, self._account.name).confirm(listed)
            self._bookmark.clear_aside(db, listed.label)
        return True

    def _reconsider(self, gate: Gate, name: str, is_dropped: bool) -> None:
        copies = Copies(gate.db, self._account.name)
        listed, wanted = copies.of_record(name), self._documents(gate).of(name)
        is_gone = is_dropped or is_taken_back(gate, name + REPLY)
        if wanted is None and not is_gone and _is_pruned(gate, name):
            return
        copies.doom(
            each
            for each in listed
            if (
                (wanted is None or wanted.copy != each.copy)
                if each.basis is None
                else is_gone or is_taken_back(gate, name, each.basis)
            )
        )
        if wanted and not any(e.copy == wanted.copy and e.state != State.DOOMED for e in listed):
            copies.add(name, wanted.copy, State.DUE)

    def _documents(self, gate: Gate) -> Documents:
        return Documents(gate, self._profile, self._account.salt)


def _is_pruned(gate: Gate, name: str) -> bool:
    head = rows.head(gate.db, DEFAULT_WORKSPACE, name)
    return not ((head and head.text) or is_taken_back(gate, name))


def _touched(gate: Gate, entry: JournalEntry) -> Iterator[tuple[str, bool]]:
    """The names whose copies `entry` may have outdated, and whether it dropped them."""
    written = journal.written(gate, entry)
    records = [r for r in written if r.kind is not Kind.MESSAGE or r.source == LIVE_SOURCE]
    # A fact is served only while its evidence is, so a new status also reaches what is below.
    earlier = [record.basis for record in records if record.basis != record.version]
    records += rows.children(gate.db, earlier)
    for change in journal.changes(gate, entry):
        if change.entity is Entity.EVENT and (event := journal.event(gate, change.key)):
            records += fallout.of_event(gate, event)
            stones = (stone for stone in event.tombstones if stone.workspace == DEFAULT_WORKSPACE)
            yield from ((turn_of(stone.name), False) for stone in stones)  # even if pruned
        elif change.entity is Entity.DROP and drops.travel(entry):
            yield turn_of(Ref(change.key).record), True
    yield from ((turn_of(record.name), False) for record in records if _is_copied(record))


def _is_copied(record: Record) -> bool:
    return record.workspace == DEFAULT_WORKSPACE and record.kind in (Kind.MESSAGE, Kind.FACT)
