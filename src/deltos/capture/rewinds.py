"""Noticing that turns were undone. Hermes signals it only at the terminal, and without a count."""

import sqlite3
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from ..model.records import LIVE_SOURCE, Kind, Record, Status
from ..store import showings
from ..store.changeset import Changeset
from ..store.database import connect
from ..store.gate import Gate, Selection
from ..text.folding import normalise
from .cleaning import clean, is_summary, text_of

#: Nobody undoes more turns than this at once.
_DEPTH = 60
_COMPARED_CHARS = 300


@dataclass(frozen=True, slots=True)
class Exchange:
    """A turn, stored or live, in a form that can be compared."""

    said: str
    reply: str
    records: tuple[Record, ...] = ()

    def is_in(self, live: "Exchange") -> bool:
        """Hermes may keep a speaker's label, or merge two messages, so the end is what counts."""
        if len(self.said) > 20:
            return self.said[:_COMPARED_CHARS] in live.said
        return live.said == self.said or live.said.endswith(f"] {self.said}")


def stored_turns(gate: Gate, session: str) -> list[Exchange]:
    """The latest turns that no compression has touched, the oldest first."""
    selection = Selection(
        kinds=[Kind.MESSAGE],
        session=session,
        source=LIVE_SOURCE,
        after_id=showings.compacted_through(gate.db, session),
        newest_first=True,
        limit=2 * _DEPTH,
    )
    messages = {message.name: message for message in reversed(gate.select(selection))}
    return [
        Exchange(
            normalise(m.text), normalise(reply.text) if reply else "", (m, reply) if reply else (m,)
        )
        for m in messages.values()
        if m.role == "user"
        for reply in [messages.get(f"{m.name}-reply")]
    ]


def live_turns(history: Sequence[object]) -> tuple[list[Exchange], bool]:
    """The latest turns in a host's message list, and whether it holds a summary."""
    turns: list[Exchange] = []
    reply = ""
    messages = [message for message in history if isinstance(message, dict)]
    for message in reversed(messages):
        if message.get("role") == "assistant":
            reply = reply or text_of(message.get("content"))
        elif message.get("role") == "user":
            said = normalise(clean(message.get("content"), "user"))
            turns.append(Exchange(said, normalise(reply[: 4 * _COMPARED_CHARS])))
            reply = ""
            if len(turns) > _DEPTH:
                break
    return turns[::-1], any(is_summary(message.get("content")) for message in messages[:12])


def ends_with(history: Sequence[object], reply: str) -> bool:
    """Whether the turn before the current one ended with `reply`: the usual, cheap case."""
    users = 0
    for message in reversed(history):
        if isinstance(message, dict):
            users += message.get("role") == "user"
            if users == 1 and message.get("role") == "assistant":
                return len(reply) > 40 and text_of(message.get("content")).strip() == reply
    return False


def missing_from(stored: list[Exchange], live: list[Exchange]) -> list[Exchange] | None:
    """The stored turns after the last one that is still live. `None` if none is."""
    for turn in reversed(live):
        places = [i for i, each in enumerate(stored) if each.is_in(turn)]
        same_reply = [
            i for i in places if stored[i].reply[:_COMPARED_CHARS] == turn.reply[:_COMPARED_CHARS]
        ]
        if places := same_reply or places:
            return stored[places[-1] + 1 :]
    return None


def undone_in_history(history: Path, session: str, stored: list[Exchange]) -> list[Exchange] | None:
    """The stored turns that Hermes's own database marks as undone. `None` if it cannot tell."""
    if not (stored and history.exists()):
        return None
    try:
        with closing(connect(history, "mode=ro")) as db:
            db.execute("PRAGMA busy_timeout = 200")
            rows = db.execute(
                """SELECT content, active OR compacted FROM messages
                   WHERE session_id = ? AND role = 'user' ORDER BY id DESC LIMIT ?""",
                (session, 2 * _DEPTH),
            ).fetchall()
    except sqlite3.Error:
        return None
    if not rows:
        return None
    if all(kept for _, kept in rows):
        return []
    known = iter([(Exchange(normalise(clean(text, "user")), ""), kept) for text, kept in rows])
    undone = []
    for turn in reversed(stored):
        # Both lists run from the newest, so a repeated "yes" meets its own row.
        kept = next((kept for row, kept in known if turn.is_in(row)), True)
        if kept:
            break
        undone.append(turn)
    return undone


def take_back(change: Changeset, session: str, turns: list[Exchange]) -> None:
    """The turns stay in history, unserved, and so does any fact that rests on them."""
    for turn in turns:
        for message in turn.records:
            if (head := change.gate.head(message)) and head.status is Status.ACTIVE:
                change.revise(head, status=Status.UNDONE)
    showings.rewind(change.db, session)
