"""Finding the turns that a user undid, from the agent's message list and from state.db.

The terminal signals `/undo`. A gateway does not, and `/retry` only cuts the message list.
"""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from itertools import islice, takewhile
from pathlib import Path

from ...model.people import OPERATOR
from ...session import undo
from ...session.session import Session
from ...session.turns import Turn, spooled_turns
from ...session.undo import MAX_UNDO_TURNS, HostHistory, TurnText
from ...store.database import connect
from ...store.gate import Gate
from ...text.folding import normalise
from ...text.messages import split_private, text_of
from .envelopes import clean, is_steer, is_summary

#: Hermes also has turns that were never stored, so its history is read further back.
RECENT_TURNS = 4 * MAX_UNDO_TURNS
_STRUCTURED = "\x00json:"
_REPLY_CHARS = 4000
_SIGNAL, _HISTORY = "the host signalled an undo", "the host's history no longer has it"


class UndoDetector:
    """Rewinds one session when Hermes proves that turns were undone."""

    def __init__(self, session: Session, database: Path) -> None:
        self._session = session
        self._database = database
        #: The reply that was stored last. While the message list ends with it, nothing was cut.
        self.last_reply = ""
        self.turn_number: int | None = None

    def on_signal(self) -> None:
        """Follow a signalled `/undo`. Without state.db to say how far, it was one turn."""
        session = self._session
        session.discard_unanswered()
        known = read_history(self._database, session.id)
        undone = undo.marked_undone(session.stored_turns(), known) if known else session.last_turn()
        session.rewind(undone, _SIGNAL)
        self.last_reply = ""

    def on_start(self) -> None:
        """Follow an undo in this session or the last, which a gateway made without a signal."""
        if not self._database.exists():
            return
        session = self._session
        with session.engine.store().read(OPERATOR) as gate:
            latest = gate.people.latest_sessions(session.viewer.audience, 2)
        for session_id in {session.id, *(info.id for info in latest)}:
            stored = session.stored_turns(session_id)
            known = read_history(self._database, session_id) if stored else None
            if known and (undone := undo.marked_undone(stored, known)):
                session.rewind(undone, _HISTORY, session_id)

    def before_storing(self, turn: Turn, messages: Sequence[object]) -> None:
        """Take back the stored turns that are missing from the list which `turn` ends."""
        if ends_with(messages, self.last_reply) or spooled_turns(
            self._session.engine.path.resolve()
        ):
            return  # While turns wait in the spool, the stored ones are not the latest.
        if undone := self._missing(turn, messages):
            self._session.rewind(undone, _HISTORY, turn.session.id)

    def _missing(self, turn: Turn, messages: Sequence[object]) -> list[TurnText]:
        stored = self._session.stored_turns(turn.session.id)
        stored = [each for each in stored if each.records[0].name != turn.name]
        live = earlier_turns(messages) if stored else []
        if not stored or undo.holds(live, stored[-1], stored):
            return []
        known = read_history(self._database, turn.session.id)
        if known and (marked := undo.marked_undone(stored, known)):
            return marked
        is_first_again = len(stored) == 1 and self.turn_number == 1 and not live
        is_first_again &= not was_compacted(messages)
        cut = stored if is_first_again else undo.cut_from(stored, live)
        # `/retry` at the terminal cuts the list, and leaves the database as it is.
        is_retry = len(cut) == 1 and cut[0].prompt == normalise(turn.said)
        is_kept = known and any(undo.holds(known.kept, each, stored) for each in cut)
        return [] if is_kept and not is_retry else cut


def wrongly_undone(database: Path, gate: Gate) -> list[TurnText]:
    """Return the turns that were taken back without proof, and that state.db still has."""
    return [
        turn
        for session, undone in undo.taken_back_without_proof(gate).items()
        if (known := read_history(database, session, turns=-1))
        for turn in undo.still_in_history(gate, session, undone, known)
    ]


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
        elif role == "user" and not is_steer(content):
            prompt, _ = split_private(clean(content, "user"))
            yield TurnText.of(prompt, clean(reply[:_REPLY_CHARS], "assistant"))
            reply = ""


def _content(stored: object) -> object:
    if isinstance(stored, str) and stored.startswith(_STRUCTURED):
        with suppress(ValueError):
            return json.loads(stored.removeprefix(_STRUCTURED))
    return stored


def recorded_channel(database: Path, session: str, thread: str | None) -> object:
    """Return the id of a thread's channel, if the gateway has noted it in the session's row."""
    query = """SELECT json_extract(origin_json, '$.parent_chat_id') FROM sessions
               WHERE id = ? AND chat_id = ?"""
    if database.exists():
        with suppress(sqlite3.Error), closing(connect(database, "mode=ro")) as db:
            db.execute("PRAGMA busy_timeout = 200")
            return next((found for (found,) in db.execute(query, (session, thread))), None)
    return None
