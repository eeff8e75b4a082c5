"""A reader's place in the feed, as one opaque string."""

import json
from base64 import urlsafe_b64decode, urlsafe_b64encode
from dataclasses import astuple, dataclass, fields
from sqlite3 import Connection
from typing import Self

from ...model.errors import InvalidInput
from ...store import meta


@dataclass(frozen=True, slots=True)
class Cursor:
    workspace: str
    #: The history that the reader has seen: its replica, and its last changeset with its time.
    replica: str
    tip: int
    tip_at: int
    #: Every changeset up to this one has been given.
    done: int
    #: The last ref that was given of the next one, if a page ended inside it.
    within: str = ""
    #: While what the store holds is first being listed: the last version id looked at.
    listed: int = -1

    @classmethod
    def start(cls, db: Connection, workspace: str) -> Self:
        last = db.execute("SELECT id, at FROM changesets ORDER BY id DESC LIMIT 1").fetchone()
        tip, at = last or (0, 0)
        return cls(workspace, meta.require(db, "replica"), tip, at, done=tip, listed=0)

    @classmethod
    def parse(cls, text: str) -> Self:
        try:
            values = json.loads(urlsafe_b64decode(text + "=="))
            if [type(value) for value in values] != [field.type for field in fields(cls)]:
                raise ValueError(text)
            if any(isinstance(value, int) and abs(value) >= 1 << 63 for value in values):
                raise ValueError(text)
        except (ValueError, TypeError, RecursionError) as error:
            raise InvalidInput(
                "that is no cursor of the feed; leave it out to start anew"
            ) from error
        return cls(*values)

    def __str__(self) -> str:
        packed = json.dumps(astuple(self), separators=(",", ":")).encode()
        return urlsafe_b64encode(packed).decode().rstrip("=")

    def belongs_to(self, db: Connection) -> bool:
        """False after a restore, and after an older copy of the file was put back."""
        row = db.execute("SELECT at FROM changesets WHERE id = ?", (self.tip,)).fetchone()
        return self.replica == meta.require(db, "replica") and self.tip_at == (row[0] if row else 0)
