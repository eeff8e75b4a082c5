"""One conversation of any host: what it is told, and what is kept of it.

A host's calls may come from several threads, and a turn may be recorded after the next one has
begun. So open turns wait in a queue, and impressions wait in memory until something is written.
"""

import threading
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING
from zlib import crc32

from ..memory.people import is_registered, register_speaker
from ..model import time
from ..model.errors import BadSettings, Forbidden, StoreBusy, Unavailable
from ..model.people import OPERATOR, Speaker, Viewer
from ..model.records import Content, Kind, Record
from ..model.refs import Ref, record_id
from ..model.results import Block
from ..model.settings import Settings
from ..retrieval.dense import WORDS_ONLY, DenseRetriever
from ..runtime.engine import Engine
from ..store import impressions
from ..store.changeset import ChangeMeta, Changeset
from ..store.gate import Gate
from ..store.impressions import Impression
from ..store.index_reader import Filters, IndexReader
from ..store.store import LOCK_TIMEOUT, Store
from ..text.actions import Action, condense
from . import undo
from .conversation import Conversation, ImpressionBuffer
from .off_record import SWITCHES, OffRecordReason, OffRecordRules, notice
from .turns import (
    OFF_RECORD_MARK,
    Interjection,
    Turn,
    join_session,
    replay_spool,
    screen_answer,
    spool_turn,
    spooled_turns,
    store_evidence,
    store_turn,
)
from .undo import TurnText

if TYPE_CHECKING:
    from ..retrieval.items import Notice

#: Seconds that a call on the host's own thread waits for the write lock.
INLINE_TIMEOUT = 2.0
#: A host may exit soon after its last turn, so one that has waited this long goes to the spool.
_SPOOL_AFTER = 1.5
_MAX_OPEN_TURNS = 8
#: The key of the impression which notes that a conversation was told that memory is off in it.
_TOLD_OFF_MARK = "memory is off"


@dataclass(frozen=True, slots=True)
class _TypedPrompt:
    """What an open turn's prompt was before it was screened. It is never written anywhere."""

    typed: str
    reason: OffRecordReason | None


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
        #: The prompts of the open turns, by the turns' names.
        self._prompts: dict[str, _TypedPrompt] = {}
        #: Turns that got no reply, and wait to be stored with the next one.
        self._interrupted: list[Turn] = []
        #: The open turns whose prompts `record_unanswered` has stored.
        self._stored_early: set[str] = set()
        #: Words that were off the record, and that the guard has yet to be given.
        self._withheld: list[Content] = []
        #: Whether any words were, since this object was made.
        self.has_withheld = False
        #: The name of the turn that began last, whether or not it was stored.
        self._latest_turn: str | None = None
        self._impressions = ImpressionBuffer()
        #: The correction that stood beside a message when a tool showed it.
        self._corrections_shown: dict[str, str] = {}
        #: The plan of each forgetting that a tool has previewed, by its arguments.
        self.previews: dict[str, str] = {}
        #: Of a turn that asked to forget, by its name: what else its prompt said.
        self._rests: dict[str, str] = {}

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

    def begin(self, prompt: str, speaker: Speaker | None = None) -> str:
        """Open a turn, so that a fact which a tool saves during it can rest on its prompt.

        Returns the part of the prompt that is on the record.
        """
        self.speaker = speaker or self.conversation.speaker
        turn, reason = self._screened(self._new_turn(prompt))
        with self._lock:
            self._turns_begun += 1
            self._interrupted += self._open[: 1 - _MAX_OPEN_TURNS]
            self._open = [*self._open[1 - _MAX_OPEN_TURNS :], turn]
            self._prompts[turn.name] = _TypedPrompt(prompt, reason)
            self._prompts = {each.name: self._prompts[each.name] for each in self._open}
            self._latest_turn = turn.name
        return turn.said

    @property
    def is_off_record(self) -> bool:
        """Whether any of the turn in progress is off the record."""
        with self._lock:
            return any(turn.off_record for turn in self._open[-1:])

    @property
    def has_unguarded_words(self) -> bool:
        """Whether words were off the record that the store's guard has yet to be given."""
        return bool(self._withheld)

    def off_record_notice(self, host: str = "this application") -> str:
        """Return what the person is to be told of the turn in progress, if it is off the record.

        That a whole chat is off the record is told once in each conversation.
        """
        with self._lock:
            reason = self._prompts[self._open[-1].name].reason if self._open else None
        if reason is None:
            return ""
        if reason.is_lasting and self._has_mark(_TOLD_OFF_MARK):
            return ""
        if reason.is_lasting or reason is OffRecordReason.SWITCHED_OFF:
            self._impressions.mark(self.id, _TOLD_OFF_MARK)
        return notice(reason, self.conversation.names, host)

    @property
    def rules(self) -> OffRecordRules:
        """The rules for what is off the record. Broken settings leave a person's own in force."""
        try:
            settings = self.engine.settings
        except BadSettings:
            settings = Settings.model_validate({})
        return OffRecordRules(self.engine.path, settings)

    def retriever(self) -> DenseRetriever:
        """Return the engine's retriever, unless it would send words off the record to a server."""
        is_remote = self.engine.settings.embedding_url
        return WORDS_ONLY if is_remote and self.is_off_record else self.engine.retriever()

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
        store, retriever = engine.store(create=True), self.retriever()
        engine.await_model()
        with store.read(self.viewer) as gate:
            in_prompt = self.id, impressions.compacted_through(gate, self.id)
            spent = self._impressions.allowance_spent(gate, self.id)
            request = ContextRequest(
                budget=engine.settings.context_budget - reserved,
                session=self.id,
                shown=self.shown(gate),
                previous_prompt=self.previous_prompt(gate),
                filters=replace(self.filters(), in_prompt=in_prompt, topic=self.conversation.topic),
                with_history=self.wants_history(prompt),
                is_allowance_spent=spent >= engine.settings.conversation_budget,
                held=held,
                cache=engine.view_cache,
            )
            composed = compose(gate, prompt, retriever, request)
        self._impressions.add(composed.impressions, composed.injection)
        return composed.block

    def cure(self, failure: Action) -> str:
        """Return one line on what cured a failing command before, once in a conversation.

        Like `context`, it only reads: a host that keeps no `Session` calls `save` afterwards.
        """
        if failure.succeeded is not False or not failure.error:
            return ""
        from ..retrieval.work import cure_for, cure_line

        with self.engine.store(create=True).read(self.viewer) as gate:
            in_prompt = self.id, impressions.compacted_through(gate, self.id)
            index = IndexReader(gate, replace(self.filters(), in_prompt=in_prompt))
            cure = cure_for(index, failure)
            # A block may have quoted other lines of the same record, so the key is the cure's own.
            key = (
                f"cure:{cure.records[-1].version}:{crc32(cure.step.worked.encode())}"
                if cure
                else ""
            )
            shown = {each.item: each.live for each in self.shown(gate)}
            if cure is None or shown.get(key):
                return ""
            new = [record.version for record in cure.records if record.version not in shown]
            self._impressions.add(
                [Impression(self.id, item, gate.newest_id, live=False) for item in new]
            )
            self._impressions.add([Impression(self.id, key, gate.newest_id)])
            return cure_line(index, cure)

    def finish(
        self,
        prompt: str,
        reply: str,
        speaker: Speaker | None = None,
        conversation: Conversation | None = None,
        interjections: Sequence[Interjection] = (),
        *,
        actions: Iterable[Action] = (),
    ) -> Turn:
        """Close the open turn that these words end, and return what may be stored of it.

        Earlier open ones were interrupted. `record` stores their prompts too.
        """
        with self._lock:
            typed = [self._prompts[turn.name].typed for turn in self._open]
            places = (typed.index(text) for text in (prompt, "") if text in typed)
            place = next(places, len(typed) - 1)
            begun = self._open[place] if typed else None
            # A host may send a prompt again after a failure, or join it to the next one.
            self._interrupted += (
                turn
                for turn in self._open[:place]
                if not (turn.name in self._stored_early or _is_within(turn.said, prompt))
            )
            # The reply answers the interrupted messages too.
            is_off_record = any(turn.off_record for turn in self._open[: place + 1])
            del self._open[: place + 1]
        turn = begun or self._new_turn(prompt)
        # Who listens can change with the author, and a later turn may have changed it already.
        is_as_begun = conversation is None and speaker is None and turn.speaker != self.speaker
        conversation, speaker = conversation or self.conversation, speaker or turn.speaker
        is_screened = begun is not None and typed[place] == prompt
        turn = replace(
            turn,
            said=turn.said if is_screened else prompt,
            speaker=speaker,
            viewer=turn.viewer if is_as_begun else conversation.viewer(speaker),
            session=conversation.info(),
            off_record=is_off_record,
        )
        if not is_screened:
            turn, _ = self._screened(turn)
        if turn.off_record and not turn.said:
            self._withhold(turn, [each.text for each in interjections if each.role == "user"])
            return turn
        done = condense(actions)
        whole = replace(turn, reply=reply, actions=done, interjections=tuple(interjections))
        screened, withheld = screen_answer(whole, self.rules)
        if screened.off_record:
            self._withhold(turn, withheld)
        if screened.off_record and not turn.off_record:
            # An import may see the prompt and not the interjection, so it needs a fingerprint.
            return replace(screened, reply=reply, reply_withheld=True)
        return screened

    def record(self, turn: Turn, timeout: float = LOCK_TIMEOUT) -> None:
        """Store a finished turn. When this returns or raises, it is in the store or the spool.

        Once it is in the spool, this waits another `timeout` seconds for the lock.
        """
        with self._lock:
            earlier, self._interrupted = self._interrupted, []
        self._store([*_distinct(earlier), turn], timeout)

    def record_unanswered(self) -> None:
        """Store the prompts that have no reply, since the conversation may end before the next.

        They stay open, because a reply may still be on its way.
        """
        with self._lock:
            waiting = [turn for turn in self._open if turn.name not in self._stored_early]
            turns, self._interrupted = [*self._interrupted, *waiting], []
            self._stored_early = {turn.name for turn in self._open}
        if self.conversation.is_recorded and (distinct := _distinct(turns)):
            self._store(distinct)
        elif self.conversation.is_recorded:
            self._update_guard()

    def discard_unanswered(self) -> None:
        """Drop the latest turn if it is still open, since the user has undone it."""
        with self._lock:
            self._open = [turn for turn in self._open if turn.name != self._latest_turn]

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
                if same_prompt and self.rules.is_paused(
                    self.conversation.names, self.speaker.handle
                ):
                    self.rules.switch(conversation.names, self.speaker.handle, time.now(), off=True)
                if not same_prompt:
                    self.record_unanswered()
                with self._writing("switch") as change:
                    if same_prompt:
                        impressions.carry_over(change, old, new)
                    change.people.end_session(old)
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
            known = {each.item for each in self.shown(gate) if not each.noticed}
        self._impressions.add(
            [Impression(self.id, item, after, live=False) for item in versions - known]
        )
        if correction:
            self._corrections_shown.update(dict.fromkeys(versions, correction))

    def notices(self, *, take: int = 0) -> list["Notice"]:
        """Return what was shown and no longer holds. The first `take` are not reported again."""
        from ..retrieval.items import notices_due

        with self.engine.store().read(self.viewer) as gate:
            due = notices_due(gate, self.shown(gate), self._corrections_shown)
            told = [notice.ref.version for notice in due[:take]]
            self._impressions.add(
                Impression(self.id, item, gate.newest_id, live=False, noticed=True) for item in told
            )
        return due

    def shown(self, gate: Gate) -> list[Impression]:
        """Return what the conversation has been shown, whether or not that is saved yet."""
        return self._impressions.shown(gate, self.id)

    # For the operations that a tool runs during a turn

    def previous_prompt(self, gate: Gate) -> str | None:
        with self._lock:
            if len(self._open) > 1:  # It is not stored yet.
                return self._open[-2].said
        stored = gate.last_prompt(self.id)
        return stored.text if stored else None

    def filters(self) -> Filters:
        """Return the present project, and the narrowing that `project_scope` asks for."""
        c, scope = self.conversation, self.engine.settings.project_scope
        usual = Filters(here=c.repository, has_host_notes=c.has_host_notes)
        if scope == "global" or not (c.directory and c.is_recorded):
            return usual
        narrowing = {
            "session": ("id", c.id),
            "repository": c.repository and ("repository", c.repository),
        }.get(scope) or ("directory", c.directory)
        return replace(usual, project=narrowing)

    def evidence(self, change: Changeset) -> list[Record]:
        """Return the message that is being answered, and store it now if need be."""
        if not self.conversation.is_recorded:
            return []
        with self._lock:
            turn = self._open[-1] if self._open else self._new_turn("")
        impressions.save(change, self._impressions.waiting())  # One may keep the title out.
        return store_evidence(change, turn, self.engine.settings)

    def note_forgetting(self, remainder: str | None) -> None:
        """Note that the open turn has had something forgotten, which its reply will speak of.

        `remainder` is what survives of its prompt, or `None` if that was left whole.
        """
        with self._lock:
            for turn in self._open[-1:]:
                rest = turn.said if remainder is None else remainder
                withheld = turn.withheld or remainder is not None
                self._open[-1] = replace(turn, withheld=withheld)
                self._rests = {turn.name: rest}

    def refuse_restatement(self, change: Changeset, content: Content) -> None:
        """Raise if `content` says what was forgotten, and the person has not said it anew."""
        from ..memory import restatements

        with self._lock:
            prompt = "".join(self._rests.get(turn.name, turn.said) for turn in self._open[-1:])
            withheld = list(self._withheld)
        for message in withheld:  # Their turn was interrupted, and nothing was written since.
            restatements.guard_withheld(change, message)
        if self.rules.storable(content.text) != content.text:
            raise Forbidden("this is marked private, or the operator excludes it; leave it out")
        restatements.check_fact(change.gate, content, session=self.id, prompt=prompt)

    def repeats_withheld(self, gate: Gate, text: str) -> bool:
        """Say whether `text` gives away words that were off the record in this conversation."""
        from ..memory import restatements

        return self.has_withheld and restatements.repeats(gate, self.id, text)

    def _screened(self, turn: Turn) -> tuple[Turn, OffRecordReason | None]:
        """Take out of a turn's prompt what is off the record, and obey it if it is a switch."""
        rules, chat, speaker = self.rules, turn.chat, turn.speaker.handle
        screened = rules.screen(turn.said, chat, speaker)
        if screened.reason is None:
            return turn, None
        if screened.reason in SWITCHES and self.conversation.is_recorded:
            is_off = screened.reason is OffRecordReason.SWITCHED_OFF
            rules.switch(chat, speaker, turn.at, off=is_off)
        self._withhold(turn, [screened.withheld])
        return replace(turn, said=screened.kept, off_record=True), screened.reason

    def _withhold(self, turn: Turn, texts: Iterable[str]) -> None:
        """Keep words for the guard, which gets them with the next write."""
        self._impressions.mark(turn.session.id, OFF_RECORD_MARK)
        with self._lock:
            self._withheld += (turn.said_as(text) for text in texts if text)
            self.has_withheld = True

    def _update_guard(self, timeout: float = INLINE_TIMEOUT) -> None:
        """Give the guard the words that were off the record since the last write, if any."""
        if self._withheld:
            with self._writing("turn", timeout=timeout):
                pass

    def _has_mark(self, key: str) -> bool:
        with suppress(Unavailable), self.engine.store().read(self.viewer) as gate:
            return self._impressions.has_mark(gate, self.id, key)
        return False

    def _store(self, turns: list[Turn], timeout: float = LOCK_TIMEOUT) -> None:
        """Store turns in order, or spool them. Only the last can have a reply."""
        try:
            settings = self.engine.settings
            if not settings.save_messages:
                turns = [replace(each, said="", reply="", interjections=()) for each in turns]
            if not (settings.save_messages and settings.save_actions):
                turns[-1] = replace(turns[-1], actions="")
            store = self.engine.store(create=True)
            if not spooled_turns(store.path):
                with self._writing("turn", timeout=_SPOOL_AFTER, store=store) as change:
                    for turn in (*turns[:-1], self._guarded(change.gate, turns[-1])):
                        store_turn(change, turn, settings)
                return
            self._update_guard(_SPOOL_AFTER)
        except StoreBusy:
            pass
        except (Unavailable, BadSettings):
            self._spool(turns)
            raise
        self._spool(turns)
        replay_spool(self.engine.store(), self.engine.settings, timeout)

    def _guarded(self, gate: Gate, turn: Turn) -> Turn:
        """Take out of a turn's reply whatever restates something forgotten."""
        rest, session = self._rests.get(turn.name), turn.session.id
        if rest is None and not impressions.guarded_words(gate, session, 1):
            return turn

        from ..memory import restatements  # Few conversations need it, and it is slow to load.

        asked = [each.text for each in turn.interjections if each.role == "assistant"]
        said = [each.text for each in turn.interjections if each.role == "user"]
        prompt = "\n".join([turn.said if rest is None else rest, *said])
        exchange = restatements.Exchange(session, turn.speaker.handle, prompt, rest is not None)
        retriever = self.engine.retriever()
        kept = [restatements.storable(gate, exchange, e, retriever) for e in (*asked, turn.reply)]
        turn = replace(turn, actions=restatements.storable_actions(gate, exchange, turn.actions))
        if kept == [*asked, turn.reply] and not turn.withheld:
            return turn
        return replace(
            turn, reply_withheld=True, reply_remainder=kept[-1] * (not turn.reply_withheld)
        )

    @contextmanager
    def _writing(
        self,
        action: str,
        reason: str | None = None,
        timeout: float = INLINE_TIMEOUT,
        store: Store | None = None,
    ) -> Iterator[Changeset]:
        """Open a changeset that also saves the impressions and withheld words that wait."""
        with self._lock:
            withheld = list(self._withheld)
        store = store or self.engine.store(create=True)
        writing = store.write(ChangeMeta("capture", action, reason), timeout=timeout)
        with self._impressions.saving(writing) as change:
            for message in withheld:
                from ..memory.restatements import guard_withheld  # seldom needed

                guard_withheld(change, message)
            yield change
        with self._lock:
            self._withheld = [each for each in self._withheld if each not in withheld]

    def _spool(self, turns: list[Turn]) -> None:
        """Spool turns. What is being forgotten, or may restate that, goes into no file."""
        is_guarded = not self.has_withheld
        with suppress(Unavailable, BadSettings), self.engine.store().read(OPERATOR) as gate:
            turns = [*turns[:-1], self._guarded(gate, turns[-1])]
            is_guarded = not self._withheld
        for turn in turns:
            kept = turn if is_guarded and not turn.reply_withheld else turn.without_answer()
            if not turn.withheld and (kept.said or not kept.off_record):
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


def _is_within(earlier: str, prompt: str) -> bool:
    """Say whether `earlier` is empty, or stands in `prompt` as whole lines."""
    return not earlier or f"\n{earlier}\n" in f"\n{prompt}\n"


def _distinct(unanswered: Iterable[Turn]) -> list[Turn]:
    """Return the turns with a prompt. One that was sent again after a failure counts once."""
    first: dict[str, Turn] = {}
    return [turn for turn in unanswered if turn.said and first.setdefault(turn.said, turn) is turn]
