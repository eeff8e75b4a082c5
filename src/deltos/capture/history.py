"""Reading a conversation as Hermes has it: in the agent's message list, and in state.db."""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from itertools import islice, takewhile
from pathlib import Path

from ..store.database import connect
from .cleaning import clean, is_summary, text_of
from .rewinds import MAX_UNDO_TURNS, HostHistory, TurnText

#: Hermes also has turns that were never stored, so its history is read further back.
RECENT_TURNS = 4 * MAX_UNDO_TURNS
_STRUCTURED = "\x00json:"
_REPLY_CHARS = 4000


def earlier_turns(messages: Sequence[object]) -> list[TurnText]:
    """Return the turns before the current one, the newest first, as far back as any summary.

    What precedes a summary proves nothing, since the summary stands for turns that are missing.
    """
    said = ((m.get("role"), m.get("content")) for m in reversed(messages) if isinstance(m, dict))
    since_summary = takewhile(lambda message: not is_summary(message[1]), said)
    return list(islice(_turns(since_summary), 1, RECENT_TURNS))


def was_compacted(messages: Sequence[object]) -> bool:
    """Say whether a summary stands in for part of the list. It follows the opening messages."""
    return any(isinstance(m, dict) and is_summary(m.get("content")) for m in messages[:12])


def ends_with(messages: Sequence[object], reply: str) -> bool:
    """Say whether the turn before the current one ended with `reply`: the usual, cheap case."""
    users = 0
    for message in reversed(messages):
        if isinstance(message, dict):
            users += message.get("role") == "user"
            if users == 1 and message.get("role") == "assistant":
                return len(reply) > 40 and text_of(message.get("content")).strip() == reply
    return False


def read_history(database: Path, session: str, turns: int = RECENT_TURNS) -> HostHistory | None:
    """Read a session's last `turns` turns (-1 for all), or return `None` if Hermes has none."""
    if not database.exists():
        return None
    try:
        with closing(connect(database, "mode=ro")) as db:
            db.execute("PRAGMA busy_timeout = 200")
            rows = db.execute(
                """SELECT role, content, active OR compacted FROM messages
                   WHERE session_id = ?1 AND role IN ('user', 'assistant') AND id >= (
                       SELECT min(id) FROM (SELECT id FROM messages
                                            WHERE session_id = ?1 AND role = 'user'
                                            ORDER BY id DESC LIMIT ?2))
                   ORDER BY id DESC""",
                (session, turns),
            ).fetchall()
    except sqlite3.Error:
        return None
    kept, undone = (
        list(_turns((role, _content(text)) for role, text, live in rows if bool(live) is wanted))
        for wanted in (True, False)
    )
    return HostHistory(kept, undone) if rows else None


def _turns(newest_first: Iterable[tuple[object, object]]) -> Iterator[TurnText]:
    reply = ""
    for role, content in newest_first:
        if role == "assistant":
            reply = reply or text_of(content)
        elif role == "user":
            yield TurnText.of(clean(content, "user"), clean(reply[:_REPLY_CHARS], "assistant"))
            reply = ""


def _content(stored: object) -> object:
    if isinstance(stored, str) and stored.startswith(_STRUCTURED):
        with suppress(ValueError):
            return json.loads(stored.removeprefix(_STRUCTURED))
    return stored
