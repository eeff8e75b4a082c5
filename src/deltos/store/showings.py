"""Which records each conversation was given, and what has since left its prompt."""

from collections.abc import Iterable
from dataclasses import dataclass
from sqlite3 import Connection

from . import rows
from .rows import LIST, as_list


@dataclass(frozen=True, slots=True)
class Impression:
    session: str
    item: str  # a version id, or a mark for something that is not a record
    after: int  # the turn's messages have larger ids than this
    live: bool = True  # still in the model's prompt
    noticed: bool = False  # the conversation was told that it no longer holds


def save(db: Connection, showings: Iterable[Impression]) -> None:
    db.executemany(
        """INSERT INTO showings VALUES (?, ?, ?, ?, ?)
           ON CONFLICT DO UPDATE SET live = excluded.live, noticed = excluded.noticed""",
        [(s.session, s.item, s.after, s.live, s.noticed) for s in showings],
    )


def in_session(db: Connection, session: str) -> list[Impression]:
    return _select(db, "session = ?", session)


def of_items(db: Connection, items: Iterable[str]) -> list[Impression]:
    return _select(db, f"item IN {LIST}", as_list(items))


def compacted_through(db: Connection, session: str) -> int:
    """Messages up to this id have been summarised away, and may be recalled again."""
    row = db.execute("SELECT after FROM compactions WHERE session = ?", (session,)).fetchone()
    return int(row[0]) if row else 0


def compact(db: Connection, session: str) -> None:
    db.execute("INSERT OR REPLACE INTO compactions VALUES (?, ?)", (session, rows.newest_id(db)))
    db.execute("UPDATE showings SET live = 0 WHERE session = ?", (session,))


def rewind(db: Connection, session: str) -> None:
    """Turns were undone and took their blocks with them. Anything may be shown again."""
    db.execute("UPDATE showings SET live = 0 WHERE session = ?", (session,))


def carry_over(db: Connection, old: str, new: str) -> None:
    """The conversation goes on under another id."""
    db.execute(
        """INSERT OR IGNORE INTO showings
           SELECT ?, item, after, live, noticed FROM showings WHERE session = ?""",
        (new, old),
    )


def _select(db: Connection, where: str, value: str) -> list[Impression]:
    found = db.execute(f"SELECT * FROM showings WHERE {where}", (value,))
    return [
        Impression(s, item, after, bool(live), bool(told)) for s, item, after, live, told in found
    ]
