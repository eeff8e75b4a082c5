"""Writing a conversation down: its turns, what it was shown, and what was undone or compressed."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from ..capture import history, rewinds, spool
from ..capture.rewinds import TurnText
from ..capture.turns import Turn, store_turn
from ..model.errors import BadSettings, StoreBusy, Unavailable
from ..people.enrolment import is_registered, register_speaker
from ..runtime.home import Home
from ..store import showings
from ..store.changeset import ChangeMeta, Changeset
from ..store.database import LOCK_TIMEOUT
from ..text.folding import normalise
from .conversation import Conversation

#: Seconds that a call on Hermes's own thread waits for the lock.
INLINE_TIMEOUT = 2.0
#: Hermes exits five seconds after a last turn, so one that has waited this long goes to disk.
_PARK_AFTER = 1.5
#: The two proofs of an undo, as `history` gives them.
_SIGNAL, _HISTORY = "the host signalled an undo", "the host's history no longer has it"


class Recorder:
    def __init__(self, conversation: Conversation, home: Home) -> None:
        self._conversation = conversation
        self._engine = conversation.engine
        self._home = home
        self._last_reply = ""

    def arrive(self) -> None:
        """Make the speaker known, so that links from the settings apply to the first prompt."""
        c, settings = self._conversation, self._engine.settings
        with self._engine.store(create=True).read() as gate:
            known = is_registered(gate.people, c.speaker, c.viewer, settings)
        if not known:
            with self._writing("turn", INLINE_TIMEOUT) as change:
                register_speaker(change, c.speaker, c.viewer, settings)

    def store(self, turn: Turn, messages: Sequence[object] | None) -> None:
        """When this returns or raises, the turn is in the store or in the spool."""
        try:
            settings = self._engine.settings
            if not settings.save_messages:
                turn = replace(turn, said="", reply="")
            store = self._engine.store(create=True)
            with store.read() as gate:
                revives = self._conversation.guard.is_revival(
                    gate, turn.reply, session=turn.session.id, prompt=turn.said
                )
            turn = replace(turn, reply_withheld=revives)
            if not spool.spooled_turns(store.path):
                if messages:
                    self._take_back(turn.session.id, self._undone_before(turn, messages), _HISTORY)
                with self._writing("turn", _PARK_AFTER) as change:
                    store_turn(change, turn, settings)
                self._last_reply = turn.reply
                return
        except StoreBusy:
            pass
        except (Unavailable, BadSettings):
            self._park(turn)
            raise
        self._park(turn)
        spool.replay_spool(self._engine.store(), self._engine.settings)

    def rewind(self) -> None:
        """`/undo` was signalled. Without Hermes's database to say how far, it was one turn."""
        c = self._conversation
        with self._writing("undo turn", INLINE_TIMEOUT, _SIGNAL) as change:
            stored = rewinds.stored_turns(change.gate, c.session)
            if known := history.read_history(self._home.history, c.session):
                undone = rewinds.marked_undone(stored, known)
            else:  # The latest turn may be one that was interrupted, and never stored.
                undone = [t for t in stored[-1:] if c.latest_turn in (None, t.records[0].name)]
            rewinds.take_back(change, c.session, undone)
        c.latest_turn = None
        self._last_reply = ""

    def catch_up_on_undo(self) -> None:
        """A gateway undoes without a signal, and may then start another session."""
        c = self._conversation
        if not self._home.history.exists():
            return
        with self._engine.store().read() as gate:
            latest = gate.people.sessions(
                "audience = ? ORDER BY created_at DESC LIMIT 2", c.viewer.audience
            )
            stored = {
                s: rewinds.stored_turns(gate, s) for s in {c.session, *(s.id for s in latest)}
            }
        for session, turns in stored.items():
            if turns and (known := history.read_history(self._home.history, session)):
                self._take_back(session, rewinds.marked_undone(turns, known), _HISTORY)

    def compress(self) -> None:
        with self._writing("compress", INLINE_TIMEOUT) as change:
            showings.compact(change.db, self._conversation.session)

    def move(self, old: str, new: str, *, same_prompt: bool) -> None:
        with self._writing("switch", INLINE_TIMEOUT) as change:
            change.people.end_session(old)
            if same_prompt:
                showings.carry_over(change.db, old, new)
        self._last_reply = ""

    def end(self) -> None:
        with self._writing("end", INLINE_TIMEOUT) as change:
            change.people.end_session(self._conversation.session)

    @contextmanager
    def _writing(
        self, action: str, timeout: float = LOCK_TIMEOUT, reason: str | None = None
    ) -> Iterator[Changeset]:
        """A changeset that also saves what the conversation has been shown."""
        shown = self._conversation.unsaved()
        with self._engine.store(create=True).write(
            ChangeMeta("capture", action, reason), timeout=timeout
        ) as change:
            showings.save(change.db, shown)
            yield change
        self._conversation.mark_saved(shown)

    def _park(self, turn: Turn) -> None:
        if not turn.withheld:  # Words that are being forgotten go into no file.
            kept = replace(turn, reply="") if turn.reply_withheld else turn
            spool.spool_turn(self._engine.path.resolve(), kept)

    def _take_back(self, session: str, turns: list[TurnText], proof: str) -> None:
        if turns:
            with self._writing("undo turn", _PARK_AFTER, proof) as change:
                rewinds.take_back(change, session, turns)

    def _undone_before(self, turn: Turn, messages: Sequence[object]) -> list[TurnText]:
        if history.ends_with(messages, self._last_reply):
            return []
        with self._engine.store().read() as gate:
            stored = rewinds.stored_turns(gate, turn.session.id)
        stored = [each for each in stored if each.records[0].name != turn.name]
        live = history.earlier_turns(messages) if stored else []
        if not stored or rewinds.holds(live, stored[-1], stored):
            return []
        known = history.read_history(self._home.history, turn.session.id)
        if known and (marked := rewinds.marked_undone(stored, known)):
            return marked
        is_first_again = len(stored) == 1 and self._conversation.turn_number == 1 and not live
        is_first_again &= not history.was_compacted(messages)
        cut = stored if is_first_again else rewinds.cut_from(stored, live)
        # `/retry` at the terminal cuts the list, and leaves the database as it is.
        is_retry = len(cut) == 1 and cut[0].prompt == normalise(turn.said)
        is_kept = known and any(rewinds.holds(known.kept, each, stored) for each in cut)
        return [] if is_kept and not is_retry else cut
