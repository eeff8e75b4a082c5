"""Versions that were removed without being forgotten.

Pruning and resetting are one machine's housekeeping, and stay there. Undoing an import takes a
change back, and travels like every other undo. Either way, a remote must not bring the version
back. A new import may, so the number of times that a ref was dropped tells its lives apart.
"""

from sqlite3 import Connection

from ...model.refs import Ref
from ...store.journal import Entity, JournalEntry
from .bookmarks import ARRIVAL


def travel(entry: JournalEntry) -> bool:
    """Whether the drops of this changeset are for the remotes too."""
    return entry.action in ("undo", ARRIVAL)


def exist(db: Connection) -> bool:
    return bool(db.execute("SELECT 1 FROM changes WHERE entity = ?", (Entity.DROP,)).fetchone())


def count(db: Connection, ref: Ref, before: int = 1 << 62) -> int:
    """How often `ref` was dropped, by the changesets before the one numbered `before`."""
    found = db.execute(
        "SELECT count(*) FROM changes WHERE entity = ? AND key = ? AND changeset < ?",
        (Entity.DROP, str(ref), before),
    )
    return int(found.fetchone()[0])
