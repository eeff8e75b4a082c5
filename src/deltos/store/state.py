"""Writing what is not journalled: vectors, sync positions, and what conversations were shown.

None of it is memory. It can be rebuilt or lost without changing what is served, it is never
exported, and it cannot be undone. The modules that own these tables take a `Gate` to read and
a `StateWriter` to write.
"""

from datetime import UTC, datetime, tzinfo
from sqlite3 import Connection

from ..model.people import Viewer
from .gate import Gate


class StateWriter:
    """A write transaction, from `Store.write_state`.

    A `Changeset` is one too, for state that must be committed together with records.
    """

    def __init__(self, db: Connection, viewer: Viewer, now: datetime, zone: tzinfo = UTC) -> None:
        self._db = db
        self.now = now
        self.gate = Gate(db, viewer, now, zone)
