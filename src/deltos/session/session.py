"""One conversation of any host: what it is told, and what is kept of it.

A host's calls may come from several threads, and a turn may be recorded after the next one has
begun. So open turns wait in a queue, and impressions wait in memory until something is written.
"""

import threading
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from ..memory.people import is_registered, register_speaker
from ..model import time
from ..model.errors import BadSettings, StoreBusy, Unavailable
from ..model.people import OPERATOR, Audience, SessionInfo, Speaker, Viewer
from ..model.records import Content, Kind, Record
from ..model.refs import Ref, record_id
from ..model.results import Block
from ..runtime.engine import Engine
from ..store import impressions
from ..store.changeset import ChangeMeta, Changeset
from ..store.gate import Gate
from ..store.impressions import Impression
from ..store.index_reader import Filters
from . import undo
from .turns import (
    Turn,
    join_session,
    replay_spool,
    spool_turn,
    spooled_turns,
    store_evidence,
    store_turn,
)
from .undo import TurnText

if TYPE_CHECKING:
    from ..memory.restatements import RestatementGuard
    from ..retrieval.items import Notice

#: Seconds that a call on the host's own thread waits for the write lock.
INLINE_TIMEOUT = 2.0
#: A host may exit soon after its last turn, so one that has waited this long goes to the spool.
_SPOOL_AFTER = 1.5
_MAX_OPEN_TURNS = 8


@dataclass(frozen=True, slots=True, kw_only=True)
class Conversation:
    """A conversation as its host describes it. Nothing here comes from a model or a message."""

    id: str
    #: Who speaks, unless a turn names someone else.
    speaker: Speaker
    #: The group that listens. `None` is a direct chat.
    chat: Audience | None = None
    workspace: str | None = None
    #: The `source` of its messages.
    source: str = "session"
    #: False for one that only reads, such as a scheduled job's.
    is_recorded: bool = True
    profile: str = "default"
    platform: str | None = None
    external_id: str | None = None
    title: str | None = None
    #: Where the agent works, if that is on this machine.
    directory: str | None = None
    repository: str | None = None

    def viewer(self, speaker: Speaker | None = None) -> Viewer:
        return Viewer((speaker or self.speaker).handle, self.chat, self.workspace)

    def info(self) -> SessionInfo:
        """Return the row that the store keeps for it, as of now."""
        now = time.now()
        return SessionInfo(
            id=self.id,
            audience=self.viewer().audience,
            created_at=now,
            updated_at=now,
            profile_id=self.profile,
            platform=self.platform,
            external_id=self.external_id,
            title=self.title,
            scope="group" if self.chat else "private",
            directory=self.directory,
            repository=self.repository,
            ended=False,
        )


class Session:
    """The live state of one conversation. Its methods take text that is already cleaned."""

    def __init__(self, engine: Engine, conversation: Conversation) -> None:
        self.engine = engine
        self.conversation = conversation
        #: Who wrote the latest turn.
        self.speaker = conversation.speaker
        self._lock = threading.Lock()
        self._turns_begun = 0
        self._open: list[Turn] = []
        #: The name of the turn that began last, whether or not it was stored.
        self._latest_turn: str | None = None
        self._unsaved: list[Impression] = []
        #: The correction that stood beside a message when a tool showed it.
        self._corrections_shown: dict[str, str] = {}
        self._guard: RestatementGuard | None = None

    @property
    def id(self) -> str:
        return self.conversation.id

    @property
    def viewer(self) -> Viewer:
        return self.conversation.viewer(self.speaker)

    # A conversation's life

    def start(self) -> None:
        """Make the speaker known before the first prompt, and store any turns in the spool."""
        engine, settings = self.engine, self.engine.settings
        store = engine.store(create=True)
        if not self.conversation.is_recorded:
            return
        with suppress(StoreBusy):  # Storing the first turn does the same.
            with store.read(self.viewer) as gate:
                known = is_registered(gate.people, self.speaker, self.viewer, settings)
            if not known:
                with self._writing("turn") as change:
                    register_speaker(change, self.speaker, self.viewer, settings)
        if spooled_turns(store.path):
            engine.background.start("spool", lambda: replay_spool(store, engine.settings))

    def begin(self, prompt: str, speaker: Speaker | None = None) -> None:
        """Open a turn, so that a fact which a tool saves during it can rest on its prompt."""
        with self._lock:
            self.speaker = speaker or self.conversation.speaker
            self._turns_begun += 1
            self._open = [*self._open[1 - _MAX_OPEN_TURNS :], self._new_turn(prompt)]
            self._latest_turn = self._open[-1].name

    def wants_history(self, prompt: str) -> bool:
        """Say whether past messages are searched on this turn, by the setting `context_cadence`."""
        turn = max(0, self._turns_begun - 1)
        return bool(prompt) and turn % self.engine.settings.context_cadence == 0

    def context(
        self, prompt: str, *, reserved: int = 0, held: Collection[str] | None = None
    ) -> Block:
        """Return the block for a prompt, without what the conversation was given before.

        It only reads. `reserved` characters of the budget are left to the host, and `held` is
        the normalised texts that the host's own prompt has already.
        """
        from ..retrieval.context import ContextRequest, compose  # A host may load us to list us.

        engine = self.engine
        store, retriever = engine.store(create=True), engine.retriever()
        engine.await_model()
        with store.read(self.viewer) as gate:
            in_prompt = self.id, impressions.compacted_through(gate, self.id)
            request = ContextRequest(
                budget=engine.settings.context_budget - reserved,
                session=self.id,
                shown=self._shown(gate),
                previous_prompt=self.previous_prompt(gate),
                filters=replace(self.filters(), in_prompt=in_prompt),
                with_history=self.wants_history(prompt),
                held=held,
            )
            composed = compose(gate, prompt, retriever, request)
        self._remember(composed.impressions)
        return composed.block

    def finish(
        self,
        prompt: str,
        reply: str,
        speaker: Speaker | None = None,
        conversation: Conversation | None = None,
    ) -> Turn:
        """Close the open turn that these words end. Earlier open ones were interrupted."""
        with self._lock:
            matching = [i for i, turn in enumerate(self._open) if turn.said == prompt]
            unspoken = [i for i, turn in enumerate(self._open) if not turn.said]
            place = next(iter(matching or unspoken), len(self._open) - 1)
            turn = self._open[place] if self._open else self._new_turn(prompt)
            del self._open[: place + 1]
        conversation, speaker = conversation or self.conversation, speaker or turn.speaker
        viewer, info = conversation.viewer(speaker), conversation.info()
        return replace(turn, said=prompt, reply=reply, speaker=speaker, viewer=viewer, session=info)

    def record(self, turn: Turn) -> None:
        """Store a finished turn. When this returns or raises, it is in the store or the spool."""
        try:
            settings = self.engine.settings
            if not settings.save_messages:
                turn = replace(turn, said="", reply="")
            store = self.engine.store(create=True)
            with store.read(OPERATOR) as gate:
                restates = self.guard.is_restatement(
                    gate, turn.reply, session=turn.session.id, prompt=turn.said
                )
            turn = replace(turn, reply_withheld=restates)
            if not spooled_turns(store.path):
                with self._writing("turn", timeout=_SPOOL_AFTER) as change:
                    store_turn(change, turn, settings)
                return
        except StoreBusy:
            pass
        except (Unavailable, BadSettings):
            self._spool(turn)
            raise
        self._spool(turn)
        replay_spool(self.engine.store(), self.engine.settings)

    def stored_turns(self, session: str | None = None) -> list[TurnText]:
        """Return the turns that an undo could take back, of this session or an earlier one."""
        with self.engine.store(create=True).read(OPERATOR) as gate:
            return undo.stored_turns(gate, session or self.id, self.conversation.source)

    def last_turn(self) -> list[TurnText]:
        """Return the turn that began last, or nothing if it was interrupted and never stored."""
        latest = self._latest_turn
        return [turn for turn in self.stored_turns()[-1:] if latest in (None, turn.records[0].name)]

    def rewind(self, turns: Sequence[TurnText], proof: str, session: str | None = None) -> None:
        """Take back turns that the user undid. `proof` is the reason that `history` gives."""
        with self._writing("undo turn", proof) as change:
            undo.take_back(change, session or self.id, turns)
        self._latest_turn = None

    def compact(self) -> None:
        """Note that the host has summarised the conversation, so its lines may be given again."""
        with self._writing("compress") as change:
            impressions.compact(change, self.id)

    def switch(self, conversation: Conversation, *, same_prompt: bool) -> None:
        """Go on as another conversation. With `same_prompt`, its model has seen all of this one."""
        old, new = self.id, conversation.id
        try:
            if self.conversation.is_recorded and new != old:
                with self._writing("switch") as change:
                    change.people.end_session(old)
                    if same_prompt:
                        impressions.carry_over(change, old, new)
        finally:
            self.conversation = conversation

    def save(self) -> None:
        """Write down that the conversation exists and what it was shown, without a turn.

        This is for a host that keeps no `Session` between a prompt and its reply.
        """
        with self._writing("turn") as change:
            join_session(change, self._new_turn(""), self.engine.settings)

    def end(self) -> None:
        """Mark the session as ended. A later turn reopens it."""
        with self._writing("end") as change:
            change.people.end_session(self.id)

    # What was shown

    def saw(self, refs: Iterable[Ref], correction: str | None = None) -> None:
        """Note what a tool showed the model, and the correction that stood beside it, if any.

        Hosts trim old tool results, so these do not count as being in the prompt.
        """
        versions = {ref.version for ref in refs}
        with self.engine.store().read(self.viewer) as gate:
            after = gate.newest_id
            known = {each.item for each in self._shown(gate) if not each.noticed}
        self._remember(Impression(self.id, item, after, live=False) for item in versions - known)
        if correction:
            self._corrections_shown.update(dict.fromkeys(versions, correction))

    def notices(self, *, take: int = 0) -> list["Notice"]:
        """Return what was shown and no longer holds. The first `take` are not reported again."""
        from ..retrieval.items import notices_due

        with self.engine.store().read(self.viewer) as gate:
            due = notices_due(gate, self._shown(gate), self._corrections_shown)
            told = [notice.ref.version for notice in due[:take]]
            self._remember(
                Impression(self.id, item, gate.newest_id, live=False, noticed=True) for item in told
            )
        return due

    # For the operations that a tool runs during a turn

    @property
    def guard(self) -> "RestatementGuard":
        from ..memory.restatements import RestatementGuard

        with self._lock:  # Of two guards, one would miss an erasure.
            self._guard = self._guard or RestatementGuard()
            return self._guard

    def previous_prompt(self, gate: Gate) -> str | None:
        with self._lock:
            if len(self._open) > 1:  # It is not stored yet.
                return self._open[-2].said
        stored = gate.last_prompt(self.id)
        return stored.text if stored else None

    def filters(self) -> Filters:
        """Return the narrowing that the setting `project_scope` asks for."""
        c, scope = self.conversation, self.engine.settings.project_scope
        if scope == "global" or not (c.directory and c.is_recorded):
            return Filters()
        column, value = {
            "session": ("id", c.id),
            "directory": ("directory", c.directory),
            "repository": ("repository", c.repository),
        }[scope]
        return Filters(project=(column, value or ""))

    def evidence(self, change: Changeset) -> list[Record]:
        """Return the message that is being answered, and store it now if need be."""
        if not self.conversation.is_recorded:
            return []
        with self._lock:
            turn = self._open[-1] if self._open else self._new_turn("")
        return store_evidence(change, turn, self.engine.settings)

    def withhold(self, change: Changeset) -> list[Record]:
        """Keep the open turn from being stored, and return the part of it that is already."""
        with self._lock:
            impressions.save(change, self._unsaved)  # so that restatements of them are traced
            if not self._open:
                return []
            turn = self._open[-1] = replace(self._open[-1], withheld=True)
        stored = change.gate.current(turn.name)
        return [stored] if stored else []

    def refuse_restatement(self, change: Changeset, content: Content) -> None:
        """Raise if `content` says what was forgotten, and the person has not said it anew."""
        with self._lock:
            prompt = "".join(turn.said for turn in self._open[-1:] if not turn.withheld)
        self.guard.check_fact(change.gate, content, session=self.id, prompt=prompt)

    def _shown(self, gate: Gate) -> list[Impression]:
        latest = {each.item: each for each in impressions.in_session(gate, self.id)}
        with self._lock:
            latest.update({each.item: each for each in self._unsaved if each.session == self.id})
        return list(latest.values())

    def _remember(self, shown: Iterable[Impression]) -> None:
        with self._lock:
            self._unsaved += shown

    @contextmanager
    def _writing(
        self, action: str, reason: str | None = None, timeout: float = INLINE_TIMEOUT
    ) -> Iterator[Changeset]:
        """Open a changeset that also saves the impressions that wait."""
        with self._lock:
            shown = list(self._unsaved)
        store = self.engine.store(create=True)
        with store.write(ChangeMeta("capture", action, reason), timeout=timeout) as change:
            impressions.save(change, shown)
            yield change
        saved = set(map(id, shown))
        with self._lock:
            self._unsaved = [each for each in self._unsaved if id(each) not in saved]

    def _spool(self, turn: Turn) -> None:
        if not turn.withheld:  # Words that are being forgotten go into no file.
            kept = replace(turn, reply="") if turn.reply_withheld else turn
            spool_turn(self.engine.path.resolve(), kept)

    def _new_turn(self, prompt: str) -> Turn:
        return Turn(
            name=record_id(Kind.MESSAGE),
            session=self.conversation.info(),
            speaker=self.speaker,
            viewer=self.viewer,
            at=time.now(),
            said=prompt,
            source=self.conversation.source,
        )
