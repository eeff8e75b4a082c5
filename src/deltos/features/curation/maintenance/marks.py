"""What earlier runs have dealt with, so that a model is only asked about what is new."""

from collections.abc import Iterable
from enum import StrEnum
from sqlite3 import Connection

from ....model.people import OPERATOR
from ....store.changeset import ChangeMeta
from ....store.store import Store

_REPORTED = "reported "


class Mode(StrEnum):
    APPLY = "apply"
    DRY_RUN = "dry-run"
    #: A dry run that remembers what it has reported, and does not report it again.
    REPORT_ONLY = "report-only"


class Topic(StrEnum):
    PEER = "peer"
    SESSION = "session"  # the id of the last message that was passed
    CANDIDATE = "candidate"
    CARD = "card"
    FAILURES = "failures"
    RUN = "run"


Mark = tuple[Topic, str, str]


def stored(db: Connection, topic: str, key: str) -> str | None:
    row = db.execute("SELECT value FROM marks WHERE topic = ? AND key = ?", (topic, key)).fetchone()
    return row[0] if row else None


def save(store: Store, marks: Iterable[tuple[str, str, str]]) -> None:
    with store.write(ChangeMeta("maintain", "mark")) as change:
        change.db.executemany("INSERT OR REPLACE INTO marks VALUES (?, ?, ?)", marks)


def turns_have_passed(store: Store, turns: int) -> bool:
    """Whether that many were stored since this last said so, in this process or any other."""
    with store.read(OPERATOR) as gate:
        since = int(stored(gate.db, Topic.RUN, "counted") or 0)
        said = "SELECT 1 FROM versions WHERE id > ? AND role = 'user' LIMIT 1 OFFSET ?"
        if not gate.db.execute(said, (since, turns - 1)).fetchone():
            return False
        newest = gate.newest_id
    save(store, [(Topic.RUN, "counted", str(newest))])
    return True


class Marks:
    """Losing a mark costs a repeated call and no more: the store decides what is applied."""

    def __init__(self, store: Store, mode: Mode) -> None:
        self._store = store
        self._mode = mode
        self._prefix = _REPORTED if mode is Mode.REPORT_ONLY else ""
        self._values: dict[tuple[str, str], str] = {}
        with store.read(OPERATOR) as gate:
            for prefix in dict.fromkeys(["", self._prefix]):
                for topic in Topic:
                    query = "SELECT key, value FROM marks WHERE topic = ?"
                    found = gate.db.execute(query, (prefix + topic,))
                    self._values.update(((topic, key), value) for key, value in found)

    def get(self, topic: Topic, key: str) -> str | None:
        return self._values.get((topic, key))

    def number(self, topic: Topic, key: str) -> int:
        return int(self.get(topic, key) or 0)

    def put(self, *marks: Mark) -> None:
        self._values.update(((topic, key), value) for topic, key, value in marks)
        if marks and self._mode is not Mode.DRY_RUN:
            save(self._store, [(self._prefix + topic, key, value) for topic, key, value in marks])
