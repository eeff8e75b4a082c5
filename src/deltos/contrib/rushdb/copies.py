"""The list of what RushDB holds, should hold, and should no longer hold."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from sqlite3 import Connection

from .contract import Copy, Label

#: A copy that the server has failed on this often lets the others go first.
LOCK_TIMEOUT = 3

_COLUMNS = "number, name, label, id, participant, basis, state, attempts"


class State(StrEnum):
    DUE = "due"
    HELD = "held"
    DOOMED = "doomed"


@dataclass(frozen=True, slots=True)
class Listed:
    number: int
    name: str
    copy: Copy
    #: Of the local content, if the copy was found in RushDB and not put there by this store.
    basis: str | None
    state: State
    attempts: int

    @property
    def label(self) -> str:
        return f"{self.copy.label} {self.copy.id[:12]} of {self.name}"


class Copies:
    def __init__(self, db: Connection, remote: str) -> None:
        self._db = db
        self._remote = remote

    def of_record(self, name: str) -> list[Listed]:
        return self._select("name = ?", name)

    def like(self, copy: Copy) -> list[Listed]:
        return self._select("id = ? AND participant = ?", copy.id, copy.participant)

    def waiting(self, after: int, limit: int) -> list[Listed]:
        where = "state <> 'held' AND number > ? ORDER BY number LIMIT ?"
        return self._select(where, after, limit)

    def count_waiting(self) -> int:
        found = self._db.execute(
            "SELECT count(*) FROM rushdb_copies WHERE remote = ? AND state <> 'held'",
            (self._remote,),
        )
        return int(found.fetchone()[0])

    def add(self, name: str, copy: Copy, state: State, basis: str | None = None) -> None:
        """At the end of the queue, in place of any row for the same copy of the same record."""
        self._db.execute(
            "INSERT OR REPLACE INTO rushdb_copies VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, 0)",
            (self._remote, name, copy.label, copy.id, copy.participant, basis, state),
        )

    def doom(self, listed: Iterable[Listed]) -> None:
        for each in listed:
            if each.state is not State.DOOMED:
                self.add(each.name, each.copy, State.DOOMED, each.basis)

    def confirm(self, listed: Listed) -> None:
        """The server has done what `listed` asked for. It may have been changed meanwhile."""
        if listed.state is State.DOOMED:
            self._db.execute(
                "DELETE FROM rushdb_copies WHERE number = ? AND state = 'doomed'", (listed.number,)
            )
            return
        now = [each for each in self.like(listed.copy) if each.name == listed.name]
        if not now or now[0].state is State.DOOMED:
            # Another process doomed it, and its deletion may have overtaken this upsert.
            self.add(listed.name, listed.copy, State.DOOMED)
        else:
            self._db.execute(
                "UPDATE rushdb_copies SET state = 'held' WHERE number = ?", (now[0].number,)
            )

    def note_failure(self, listed: Listed) -> None:
        self._db.execute(
            "UPDATE rushdb_copies SET attempts = attempts + 1 WHERE number = ?", (listed.number,)
        )

    def _select(self, where: str, *values: object) -> list[Listed]:
        found = self._db.execute(
            f"SELECT {_COLUMNS} FROM rushdb_copies WHERE remote = ? AND {where}",
            (self._remote, *values),
        )
        return [
            Listed(number, name, Copy(Label(label), id_, participant), basis, State(state), tries)
            for number, name, label, id_, participant, basis, state, tries in found
        ]
