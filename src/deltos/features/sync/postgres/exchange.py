"""One exchange with PostgreSQL: read all that is new there, then send all that is new here."""

from ....store.store import Store
from ..bookmarks import Checkpoint, DeadLetter, Direction, Exchanged, Marks, Progress, silently
from . import inbox
from .address import Address
from .connection import Connection
from .log import Behind, Log, LogRewound
from .outbox import Outbox
from .rows import Parcel


def exchange(
    store: Store, address: Address, *, retry: bool = False, progress: Progress = silently
) -> Exchanged:
    """Safe to interrupt at any point, and to run from several processes at once."""
    bookmark = Checkpoint(store, address.name)
    with bookmark.reporting(), Connection(address) as connection:
        log = Log(connection)
        if retry:
            bookmark.retry()
        return _Exchange(bookmark, log, progress).run()


def reach(address: Address) -> None:
    """Raise whatever would keep an exchange from starting."""
    with Connection(address) as connection:
        Log(connection)


class _Exchange:
    def __init__(self, bookmark: Checkpoint, log: Log, progress: Progress) -> None:
        self._bookmark = bookmark
        self._log = log
        self._progress = progress
        self._outbox = Outbox(bookmark)
        self._sent = self._received = 0

    def run(self) -> Exchanged:
        refilled = False
        while True:
            try:
                self._receive()
                if self._send():
                    break
            except Behind:
                continue
            except LogRewound:
                self._bookmark.start_over()
                self._outbox.rewind()
                refilled = True
        return Exchanged(
            remote=self._bookmark.remote,
            sent=self._sent,
            received=self._received,
            set_aside=self._bookmark.asides(),
            refilled=refilled,
        )

    def _receive(self) -> None:
        while page := self._log.read(self._bookmark.marks()):
            self._received += inbox.take_in(self._bookmark, page, self._log.versions)
            self._progress("Receiving", self._received, None)

    def _send(self) -> bool:
        """False if the log has to be read again, having rows that are not yet marked as read."""
        is_level = True
        # The marks are read first: a parcel must reflect every withdrawal that they cover.
        while parcel := self._outbox.next_parcel(marks := self._bookmark.marks()):
            is_level &= self._deliver(parcel, marks)
            self._outbox.delivered()
            self._progress("Sending", self._sent, None)
        return is_level

    def _deliver(self, parcel: Parcel, marks: Marks) -> bool:
        bookmark = self._bookmark
        if not (parcel.rows or parcel.blanks):
            with bookmark.store.database.writing() as db:
                bookmark.advance(db, sent=parcel.through)
            return True
        receipt = self._log.append(parcel, marks)
        self._sent += receipt.added
        # Its own rows need no reading back, except that a withdrawal's place must be learnt.
        is_level = receipt.before == marks.received and not parcel.withdraws
        received = receipt.last.seq if receipt.last and is_level else 0
        with bookmark.store.database.writing() as db:
            for row, reason in receipt.refused:
                bookmark.set_aside(db, DeadLetter(Direction.OUT, row.label, reason), parcel.first)
            bookmark.advance(db, sent=parcel.through, received=received, anchor=receipt.last)
        return is_level
