"""One conversation's state between Hermes's calls.

The calls come from three threads, and a turn's `sync_turn` may arrive after the next turn has
started. So turns are kept in a queue, and what was shown waits here until a turn is stored.
"""

import threading
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from ..capture.turns import Turn, store_evidence
from ..model import time
from ..model.people import SessionInfo, Viewer
from ..model.records import Content, Kind, Record
from ..model.refs import DEFAULT_WORKSPACE, Ref, record_id
from ..people.presence import ChatContext, Speaker
from ..recall.scope import Filters
from ..runtime.engine import Engine
from ..store import rows, showings
from ..store.changeset import Changeset
from ..store.gate import Gate
from ..store.showings import Impression
from . import host

if TYPE_CHECKING:
    from ..forgetting.revivals import RestatementGuard

_MAX_OPEN_TURNS = 8


class Conversation:
    """Also the `Turn` that operations see when a tool calls them."""

    def __init__(
        self, engine: Engine, place: ChatContext, session: str, profile: str, title: str | None
    ) -> None:
        self.engine = engine
        self.place = place
        self.speaker = place.speaker
        #: As Hermes counts them, and as this object has seen them.
        self.turn_number: int | None = None
        self.turns_started = 0
        #: The name of the turn that began last, whether or not it was stored.
        self.latest_turn: str | None = None
        #: Compression "ends" a session in the middle of a turn, when nothing may wait.
        self.compressing = False
        self._session = session
        self.profile = profile
        self._title = title
        self._directory, self._repository = (
            host.working_directory() if place.is_local else (None, None)
        )
        self._lock = threading.Lock()
        self._open: list[Turn] = []
        self._unsaved: list[Impression] = []
        self._guard: RestatementGuard | None = None

    @property
    def guard(self) -> "RestatementGuard":
        from ..forgetting.revivals import RestatementGuard  # Hermes also loads us just to list us

        with self._lock:  # of two guards, one would miss an erasure
            self._guard = self._guard or RestatementGuard()
            return self._guard

    @property
    def session(self) -> str:
        return self._session

    @property
    def viewer(self) -> Viewer:
        return self.place.viewer(self._session, self.speaker)

    def switch(self, session: str, *, keeps_title: bool) -> None:
        self.compressing = False
        self._title = self._title if keeps_title else None
        self._session = session

    def begin(self, said: str) -> None:
        with self._lock:
            self.turns_started += 1
            self.compressing = False
            self._open = [*self._open[1 - _MAX_OPEN_TURNS :], self._new_turn(said, self.speaker)]
            self.latest_turn = self._open[-1].name

    def finish(self, said: str, reply: str, session: str, speaker: Speaker | None) -> Turn:
        """The open turn that these words end. Earlier open ones were interrupted."""
        with self._lock:
            self.compressing = False
            matching = [i for i, turn in enumerate(self._open) if turn.said == said]
            unspoken = [i for i, turn in enumerate(self._open) if not turn.said]
            place = next(iter(matching or unspoken), len(self._open) - 1)
            turn = self._open[place] if self._open else self._new_turn(said, self.speaker)
            del self._open[: place + 1]
        speaker = speaker or turn.speaker
        return replace(
            turn,
            said=said,
            reply=reply,
            speaker=speaker,
            viewer=self.place.viewer(session, speaker),
            session=self._describe(session),
        )

    def shown(self, gate: Gate) -> list[Impression]:
        latest = {s.item: s for s in showings.in_session(gate.db, self._session)}
        with self._lock:
            latest.update({s.item: s for s in self._unsaved if s.session == self._session})
        return list(latest.values())

    def remember_shown(self, new: Iterable[Impression]) -> None:
        with self._lock:
            self._unsaved += new

    def unsaved(self) -> list[Impression]:
        with self._lock:
            return list(self._unsaved)

    def mark_saved(self, saved: list[Impression]) -> None:
        done = set(map(id, saved))
        with self._lock:
            self._unsaved = [
                impression for impression in self._unsaved if id(impression) not in done
            ]

    def previous_prompt(self, gate: Gate) -> str | None:
        with self._lock:
            if len(self._open) > 1:  # not stored yet
                return self._open[-2].said
        said = "session = ? AND kind = 'message' AND role = 'user' ORDER BY id DESC LIMIT 3"
        served = (
            m.text for m in rows.select(gate.db, said, self._session) if gate.refusal(m) is None
        )
        return next(served, None)

    def filters(self) -> Filters:
        scope = self.engine.settings.project_scope
        if scope == "global" or not (self.place.is_local and self.place.is_primary):
            return Filters()
        column, value = {
            "session": ("id", self._session),
            "directory": ("directory", self._directory),
            "repository": ("repository", self._repository),
        }[scope]
        return Filters(project=(column, value or ""))

    def evidence(self, change: Changeset) -> list[Record]:
        with self._lock:
            turn = self._open[-1] if self._open else None
        if not self.place.is_primary:
            return []
        turn = turn or self._new_turn("", self.speaker)
        return store_evidence(change, turn, self.engine.settings)

    def saw(self, refs: Iterable[Ref]) -> None:
        """Hermes trims old tool results, so these do not count as being in the prompt."""
        with self.engine.store().read() as gate:
            after = rows.newest_id(gate.db)
            known = {impression.item for impression in self.shown(gate)}
        new = {ref.version for ref in refs} - known
        self.remember_shown([Impression(self._session, item, after, live=False) for item in new])

    def withhold(self, change: Changeset) -> list[Record]:
        showings.save(change.db, self.unsaved())  # so that echoes of them can be traced
        with self._lock:
            if not self._open:
                return []
            turn = self._open[-1] = replace(self._open[-1], withheld=True)
        stored = rows.head(change.db, DEFAULT_WORKSPACE, turn.name)
        return [stored] if stored else []

    def erased(self, gate: Gate, records: Sequence[Record]) -> None:
        self.guard.note_erased(gate, records)

    def refuse_revival(self, change: Changeset, content: Content) -> None:
        with self._lock:
            prompt = "".join(turn.said for turn in self._open[-1:] if not turn.withheld)
        self.guard.check_fact(change.gate, content, session=self._session, prompt=prompt)

    def _new_turn(self, said: str, speaker: Speaker) -> Turn:
        return Turn(
            name=record_id(Kind.MESSAGE),
            session=self._describe(self._session),
            speaker=speaker,
            viewer=self.place.viewer(self._session, speaker),
            at=time.now(),
            said=said,
        )

    def _describe(self, session: str) -> SessionInfo:
        now, viewer = time.now(), self.place.viewer(session)
        return SessionInfo(
            id=session,
            audience=viewer.audience,
            created_at=now,
            updated_at=now,
            profile_id=self.profile,
            platform=self.place.platform,
            external_id=self.place.chat_id or self.place.user_id,
            title=self._title,
            scope="group" if viewer.chat else "private",
            directory=self._directory,
            repository=self._repository,
            ended=False,
        )
