"""What this machine's conversations were given, and what its host's memory files hold."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from ..model.time import from_micros, to_micros
from .gate import Gate
from .rows import LIST, as_list
from .state import StateWriter

_KEPT = 2000
#: Of the lines that have left a prompt, this many are still followed by a notice if they change.
_REMEMBERED = 300


@dataclass(frozen=True, slots=True)
class Impression:
    """One thing that a conversation was shown."""

    session: str
    item: str  # a version id, or a key for a line that is not a record
    after: int  # the turn's messages have larger ids than this
    live: bool = True  # still in the model's prompt
    noticed: bool = False  # the conversation was told that it no longer holds


class GivenLine(NamedTuple):
    """One line of a block, without its text."""

    version: str
    #: The name of the heading that it stood under.
    section: str
    #: How likely it was to bear on the prompt, unless it would have been given for any.
    probability: float | None


@dataclass(frozen=True, slots=True)
class Injection:
    """What was added to one turn's prompt. It holds no text."""

    session: str
    after: int  # the turn's messages have larger ids than this
    at: datetime
    characters: int
    #: The characters that answer the prompt, and so count against the conversation's allowance.
    for_prompt: int
    lines: Sequence[GivenLine]


class Cost(NamedTuple):
    """What memory has added to the prompts of the latest turns."""

    turns: int
    turns_with_a_block: int
    characters: int


def save_injections(writer: StateWriter, offered: Sequence[Injection]) -> None:
    """Note what some turns were given. Only the latest turns of the store are kept.

    One that has just been noted is not noted again: two of a host's threads may both offer it.
    """
    for each in offered:
        values = each.session, each.after, to_micros(each.at), each.characters, each.for_prompt
        latest = """SELECT session, after, at, characters, for_prompt FROM injections
                    WHERE session = ? ORDER BY id DESC LIMIT ?"""
        if values in writer._db.execute(latest, (each.session, len(offered) + 1)).fetchall():
            continue
        spent = allowance_spent(writer.gate, each.session) + each.for_prompt
        added = writer._db.execute(
            "INSERT INTO injections VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)",
            (*values, spent, json.dumps(each.lines)),
        )
        writer._db.execute("DELETE FROM injections WHERE id <= ? - ?", (added.lastrowid, _KEPT))


def allowance_spent(gate: Gate, session: str) -> int:
    """Return the characters that a session's prompts have drawn since it was last compressed."""
    query = "SELECT spent FROM injections WHERE session = ? ORDER BY id DESC LIMIT 1"
    row = gate._db.execute(query, (session,)).fetchone()
    return int(row[0]) if row else 0


def injections(gate: Gate, limit: int, session: str | None = None) -> list[Injection]:
    """Return what the latest turns were given, the newest first."""
    where, values = ("WHERE session = ?", [session]) if session else ("", [])
    found = gate._db.execute(
        f"""SELECT session, after, at, characters, for_prompt, lines FROM injections {where}
            ORDER BY id DESC LIMIT ?""",
        (*values, limit),
    )
    return [
        Injection(s, after, from_micros(at), size, own, list(map(GivenLine._make, json.loads(j))))
        for s, after, at, size, own, j in found
    ]


def cost(gate: Gate) -> Cost:
    query = "SELECT count(*), total(characters > 0), total(characters) FROM injections"
    return Cost._make(map(int, gate._db.execute(query).fetchone()))


def save(writer: StateWriter, impressions: Iterable[Impression]) -> None:
    writer._db.executemany(
        """INSERT INTO showings VALUES (?, ?, ?, ?, ?)
           ON CONFLICT DO UPDATE SET live = excluded.live, noticed = excluded.noticed""",
        [(s.session, s.item, s.after, s.live, s.noticed) for s in impressions],
    )


def in_session(gate: Gate, session: str) -> list[Impression]:
    """Return what a session's prompt still holds, and the latest of what else it was shown."""
    query = """SELECT * FROM showings WHERE session = ?1 AND live = 1 UNION ALL
               SELECT * FROM (SELECT * FROM showings WHERE session = ?1 AND live = 0
                              ORDER BY after DESC LIMIT ?2)"""
    return _impressions(gate, query, session, _REMEMBERED)


def of_items(gate: Gate, items: Iterable[str]) -> list[Impression]:
    return _impressions(gate, f"SELECT * FROM showings WHERE item IN {LIST}", as_list(items))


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
    writer._db.execute("UPDATE showings SET live = 0 WHERE session = ? AND live = 1", (session,))
    writer._db.execute("UPDATE injections SET spent = 0 WHERE session = ?", (session,))


def carry_over(writer: StateWriter, old: str, new: str) -> None:
    """Copy a session's impressions to the id under which the conversation goes on."""
    writer._db.execute(
        """INSERT OR IGNORE INTO showings
           SELECT ?, item, after, live, noticed FROM showings WHERE session = ?""",
        (new, old),
    )
    writer._db.execute(
        """INSERT OR IGNORE INTO guarded_words
           SELECT ?, subject, terms, version, start, stop FROM guarded_words WHERE session = ?""",
        (new, old),
    )


class GuardedWords(NamedTuple):
    """One wording of something forgotten, which a conversation must not store again."""

    subject: str | None
    #: The weight of each topic term, by its keyed hash.
    terms: dict[str, float]
    #: Where the words are, unless they were erased or never stored.
    version: str | None = None
    start: int = 0
    stop: int = 0


def guard(writer: StateWriter, sessions: Iterable[str], words: Sequence[GuardedWords]) -> None:
    values = [(each.subject, json.dumps(each.terms, sort_keys=True), *each[2:]) for each in words]
    writer._db.executemany(
        "INSERT OR REPLACE INTO guarded_words VALUES (?, ?, ?, ?, ?, ?)",
        [(session, *row) for session in sessions for row in values],
    )


def unguard(writer: StateWriter, versions: Iterable[str]) -> None:
    """Stop guarding the words of these versions, which have been admitted again."""
    writer._db.execute(f"DELETE FROM guarded_words WHERE version IN {LIST}", (as_list(versions),))


def guarded_words(gate: Gate, session: str, limit: int) -> list[GuardedWords]:
    """Return the latest wordings that a session is guarded against."""
    found = gate._db.execute(
        """SELECT subject, terms, version, start, stop FROM guarded_words
           WHERE session = ? ORDER BY rowid DESC LIMIT ?""",
        (session, limit),
    )
    return [GuardedWords(subject, json.loads(terms), *place) for subject, terms, *place in found]


def mirrored_entries(gate: Gate, file: str) -> dict[str, str | None]:
    """Map the keyed hash of each entry in a host's memory file to its record's name, if any."""
    query = "SELECT entry, name FROM mirror WHERE file = ? AND present"
    return dict(gate._db.execute(query, (file,)))


def is_mirrored(gate: Gate, text: str) -> bool:
    """Say whether one of a host's memory files holds this entry now."""
    query = "SELECT 1 FROM mirror WHERE entry = ? AND present"
    return gate._db.execute(query, (gate.tombstones.digest(text),)).fetchone() is not None


def was_mirrored(gate: Gate, file: str, entry: str) -> bool:
    query = "SELECT 1 FROM mirror WHERE file = ? AND entry = ?"
    return gate._db.execute(query, (file, entry)).fetchone() is not None


def set_mirrored(
    writer: StateWriter, file: str, entry: str, name: str | None, *, present: bool
) -> None:
    query = "INSERT OR REPLACE INTO mirror VALUES (?, ?, ?, ?)"
    writer._db.execute(query, (file, entry, name, present))


def _impressions(gate: Gate, query: str, *values: object) -> list[Impression]:
    found = gate._db.execute(query, values)
    return [Impression(s, i, after, bool(live), bool(told)) for s, i, after, live, told in found]
