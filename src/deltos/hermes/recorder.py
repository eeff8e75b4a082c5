"""Writing a conversation down: its turns, what it was shown, and what was undone or compressed."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from ..capture import rewinds, spool
from ..capture.rewinds import Exchange
from ..capture.turns import Turn, store_turn
from ..model.errors import BadSettings, StoreBusy, Unavailable
from ..people.enrolment import enrol, is_enrolled
from ..runtime.home import Home
from ..store import showings
from ..store.changeset import Changeset, Intent
from ..store.database import PATIENCE
from ..text.folding import normalise
from .conversation import Conversation

#: Seconds that a call on Hermes's own thread waits for the lock.
INLINE_PATIENCE = 2.0
#: Hermes exits five seconds after a last turn, so one that has waited this long goes to disk.
_PARK_AFTER = 1.5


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
            known = is_enrolled(gate.people, c.speaker, c.viewer, settings)
        if not known:
            with self._writing("turn", INLINE_PATIENCE) as change:
                enrol(change, c.speaker, c.viewer, settings)

    def store(self, turn: Turn, history: Sequence[object] | None) -> None:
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
            if not spool.waiting(store.path):
                undone = self._undone_before(turn, history) if history else []
                with self._writing("turn", _PARK_AFTER) as change:
                    if undone:
                        rewinds.take_back(change, turn.session.id, undone)
                    store_turn(change, turn, settings)
                self._conversation.turns_stored += 1
                self._last_reply = turn.reply
                return
        except StoreBusy:
            pass
        except (Unavailable, BadSettings):
            self._park(turn)
            raise
        self._park(turn)
        spool.replay(self._engine.store(), self._engine.settings)

    def rewind(self) -> None:
        """`/undo` was signalled. Without Hermes's database to say how far, it was one turn."""
        session = self._conversation.session
        with self._writing("undo turn", INLINE_PATIENCE) as change:
            stored = rewinds.stored_turns(change.gate, session)
            undone = rewinds.undone_in_history(self._home.history, session, stored)
            rewinds.take_back(change, session, stored[-1:] if undone is None else undone)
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
            if undone := rewinds.undone_in_history(self._home.history, session, turns):
                with self._writing("undo turn", INLINE_PATIENCE) as change:
                    rewinds.take_back(change, session, undone)

    def compress(self) -> None:
        with self._writing("compress", INLINE_PATIENCE) as change:
            showings.compact(change.db, self._conversation.session)

    def move(self, old: str, new: str, *, same_prompt: bool) -> None:
        with self._writing("switch", INLINE_PATIENCE) as change:
            change.roster.end_session(old)
            if same_prompt:
                showings.carry_over(change.db, old, new)
        self._last_reply = ""

    def end(self) -> None:
        with self._writing("end", INLINE_PATIENCE) as change:
            change.roster.end_session(self._conversation.session)

    @contextmanager
    def _writing(self, action: str, patience: float = PATIENCE) -> Iterator[Changeset]:
        """A changeset that also saves what the conversation has been shown."""
        shown = self._conversation.unsaved()
        with self._engine.store(create=True).write(
            Intent("capture", action), patience=patience
        ) as change:
            showings.save(change.db, shown)
            yield change
        self._conversation.mark_saved(shown)

    def _park(self, turn: Turn) -> None:
        if not turn.withheld:  # Words that are being forgotten go into no file.
            kept = replace(turn, reply="") if turn.reply_withheld else turn
            spool.park(self._engine.path.resolve(), kept)

    def _undone_before(self, turn: Turn, history: Sequence[object]) -> list[Exchange]:
        if rewinds.ends_with(history, self._last_reply):
            return []
        with self._engine.store().read() as gate:
            stored = rewinds.stored_turns(gate, turn.session.id)
        stored = [each for each in stored if each.records[0].name != turn.name]
        if not stored:
            return []
        live, has_summary = rewinds.live_turns(history)
        this = Exchange(normalise(turn.said), "")
        current = max((i for i, each in enumerate(live) if this.is_in(each)), default=len(live))
        undone = rewinds.missing_from(stored, live[:current])
        if undone is not None or has_summary:
            return undone or []
        # Nothing stored is live. All was undone, or this host passes no history.
        undone = rewinds.undone_in_history(self._home.history, turn.session.id, stored)
        if undone is not None:
            return undone
        c = self._conversation
        counted_back = (
            c.turns_stored == 0 if c.turn_number is None else c.turn_number <= len(stored)
        )
        return stored if counted_back and current == 0 else []
