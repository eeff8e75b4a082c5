"""What this machine's conversations were given, and what its host's memory files hold."""

from collections.abc import Iterable
from dataclasses import dataclass

from .gate import Gate
from .rows import LIST, as_list
from .state import StateWriter


@dataclass(frozen=True, slots=True)
class Impression:
    """One thing that a conversation was shown."""

    session: str
    item: str  # a version id, or a key for a line that is not a record
    after: int  # the turn's messages have larger ids than this
    live: bool = True  # still in the model's prompt
    noticed: bool = False  # the conversation was told that it no longer holds


def save(writer: StateWriter, impressions: Iterable[Impression]) -> None:
    writer._db.executemany(
        """INSERT INTO showings VALUES (?, ?, ?, ?, ?)
           ON CONFLICT DO UPDATE SET live = excluded.live, noticed = excluded.noticed""",
        [(s.session, s.item, s.after, s.live, s.noticed) for s in impressions],
    )


def in_session(gate: Gate, session: str) -> list[Impression]:
    return _select(gate, "session = ?", session)


def of_items(gate: Gate, items: Iterable[str]) -> list[Impression]:
    return _select(gate, f"item IN {LIST}", as_list(items))


def has_mark(gate: Gate, session: str, key: str) -> bool:
    """Say whether a conversation has an impression with this key."""
    query = "SELECT 1 FROM showings WHERE session = ? AND item = ?"
    return gate._db.execute(query, (session, key)).fetchone() is not None


def compacted_through(gate: Gate, session: str) -> int:
    """Return the id up to which a session's messages have left its prompt, or 0."""
    row = gate._db.execute("SELECT after FROM compactions WHERE session = ?", (session,)).fetchone()
    return int(row[0]) if row else 0


def compact(writer: StateWriter, session: str) -> None:
    """Note that all of a session so far has left its prompt, and may be recalled again."""
    query = "INSERT OR REPLACE INTO compactions VALUES (?, ?)"
    writer._db.execute(query, (session, writer.gate.newest_id))
    expire(writer, session)


def expire(writer: StateWriter, session: str) -> None:
    """Note that the blocks of a session have left its prompt, so anything may be shown again."""
    writer._db.execute("UPDATE showings SET live = 0 WHERE session = ?", (session,))


def carry_over(writer: StateWriter, old: str, new: str) -> None:
    """Copy a session's impressions to the id under which the conversation goes on."""
    writer._db.execute(
        """INSERT OR IGNORE INTO showings
           SELECT ?, item, after, live, noticed FROM showings WHERE session = ?""",
        (new, old),
    )


def mirrored_entries(gate: Gate, file: str) -> dict[str, str | None]:
    """Map the keyed hash of each entry in a host's memory file to its record's name, if any."""
    query = "SELECT entry, name FROM mirror WHERE file = ? AND present"
    return dict(gate._db.execute(query, (file,)))


def was_mirrored(gate: Gate, file: str, entry: str) -> bool:
    query = "SELECT 1 FROM mirror WHERE file = ? AND entry = ?"
    return gate._db.execute(query, (file, entry)).fetchone() is not None


def set_mirrored(
    writer: StateWriter, file: str, entry: str, name: str | None, *, present: bool
) -> None:
    query = "INSERT OR REPLACE INTO mirror VALUES (?, ?, ?, ?)"
    writer._db.execute(query, (file, entry, name, present))


def _select(gate: Gate, where: str, value: str) -> list[Impression]:
    found = gate._db.execute(f"SELECT * FROM showings WHERE {where}", (value,))
    return [Impression(s, i, after, bool(live), bool(told)) for s, i, after, live, told in found]
