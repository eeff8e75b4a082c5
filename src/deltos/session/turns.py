"""Storing one turn, or spooling it to disk while the store is locked or unavailable."""

from dataclasses import dataclass, replace
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Literal

from pydantic import TypeAdapter, ValidationError

from ..memory.people import register_speaker
from ..model.people import ASSISTANT, OWNER, SessionInfo, Speaker, Viewer
from ..model.records import ACTIONS_SUFFIX, LIVE_SOURCE, Draft, Kind, Parent, Record
from ..model.refs import DEFAULT_WORKSPACE
from ..model.settings import Settings
from ..store import impressions
from ..store.changeset import ChangeMeta, Changeset
from ..store.files import side_file, write_atomically
from ..store.store import LOCK_TIMEOUT, Store
from .off_record import ChatNames, OffRecordRules

#: Stands between the name of a turn and the number of one of its interjections.
INTERJECTION = "-more"
#: The key of the impression that marks a conversation as having had a turn off the record.
OFF_RECORD_MARK = "off the record"


@dataclass(frozen=True, slots=True)
class Interjection:
    """What was said between a prompt and its reply: a correction, a question or its answer."""

    role: Literal["user", "assistant"]
    text: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Turn:
    """A prompt and its reply, both cleaned. The spool holds it as JSON under these field names.

    `name` is fixed when the turn begins, so storing it twice stores it once.
    """

    name: str
    session: SessionInfo
    speaker: Speaker
    viewer: Viewer
    at: datetime
    said: str
    reply: str = ""
    #: It asked to forget something, and so repeats that. Only its fingerprints are kept.
    withheld: bool = False
    #: The same for the reply alone, which restates something forgotten.
    reply_withheld: bool = False
    #: What may be stored of a reply that is withheld.
    reply_remainder: str = ""
    #: The host that captured it. Turns that release 0.1 spooled lack this key.
    source: str = LIVE_SOURCE
    #: What the assistant did, as `text.actions.condense` writes it. Release 0.1 lacks this too.
    actions: str = ""
    interjections: tuple[Interjection, ...] = ()
    #: Some or all of it is off the record. That part is gone from it, with all that answered it.
    off_record: bool = False

    @property
    def chat(self) -> ChatNames:
        info = self.session
        return ChatNames.of(info.id, info.platform, info.external_id, self.viewer.chat)

    def said_as(self, text: str) -> Draft:
        """Return `text` as a message from this turn's speaker."""
        return _said(replace(self, said=text))

    def without_answer(self) -> "Turn":
        """Return the person's words alone, without anything that the assistant said or did."""
        own = tuple(each for each in self.interjections if each.role == "user")
        return replace(self, reply="", reply_remainder="", actions="", interjections=own)


def screen_answer(turn: Turn, rules: OffRecordRules) -> tuple[Turn, list[str]]:
    """Apply the rules to what followed a turn's prompt, which has been screened already.

    Returns what may be stored, and the person's words that were taken out.
    """
    screened, added = [], []
    for each in turn.interjections:
        if each.role == "user":
            screened.append(rules.screen_message(each.text, turn.chat))
        text = screened[-1].kept if each.role == "user" else rules.storable(each.text)
        added += [Interjection(each.role, text)] * bool(text)
    reply = rules.storable(turn.reply)
    if (reply, tuple(added)) != (turn.reply, turn.interjections):
        turn = replace(turn, reply=reply, interjections=tuple(added))
    if turn.actions:
        steps = (line for line in turn.actions.splitlines() if rules.storable(line) == line)
        turn = replace(turn, actions="\n".join(steps))
    if turn.off_record or any(each.reason for each in screened):
        turn = replace(turn.without_answer(), off_record=True)
    return turn, [each.withheld for each in screened if each.withheld]


def store_turn(change: Changeset, turn: Turn, settings: Settings) -> None:
    join_session(change, turn, settings)
    if not settings.save_messages:
        return
    messages = _said(turn), *_interjections(turn), _reply(turn, change.now)
    drafts = [draft for draft in messages if draft.text]
    is_forgotten = turn.withheld or change.tombstones.of(DEFAULT_WORKSPACE, turn.name)
    for draft in drafts:
        if is_forgotten or (draft.role == "assistant" and turn.reply_withheld):
            change.forget_unstored([draft])
        else:
            _store_once(change, draft)
    if turn.reply_remainder:
        _store_once(change, replace(_reply(turn, change.now), text=turn.reply_remainder))
    if turn.actions and settings.save_actions and (prompt := change.gate.current(turn.name)):
        store_actions(change, prompt, turn.actions, _reply(turn, change.now).at, turn.source)


def store_actions(
    change: Changeset, prompt: Record, text: str, at: datetime, source: str
) -> Record | None:
    """Store what was done in answer to `prompt`, once, if that is the owner's and private.

    The record derives from the prompt, and so is undone, forgotten and erased with it.
    """
    if change.gate.refusal(prompt) or not change.gate.people.same(prompt.audience.handle, OWNER):
        return None
    draft = Draft(
        kind=Kind.MESSAGE,
        name=prompt.name + ACTIONS_SUFFIX,
        text=text,
        author=ASSISTANT,
        role="assistant",
        audience=prompt.audience,
        at=at,
        session=prompt.session,
        source=source,
        parents=(Parent(prompt.ref),),
    )
    return _store_once(change, draft)


def store_evidence(change: Changeset, turn: Turn, settings: Settings) -> list[Record]:
    """Store the person's half of an open turn now, for a fact to rest on."""
    join_session(change, turn, settings)
    if not (settings.save_messages and turn.said) or turn.withheld:
        return []
    message = _store_once(change, _said(turn))
    return [message] if message and change.gate.refusal(message) is None else []


def join_session(change: Changeset, turn: Turn, settings: Settings) -> None:
    """Note that the session is going on, and that the speaker is part of it."""
    register_speaker(change, turn.speaker, turn.viewer, settings)
    people, audience = change.people, turn.viewer.audience
    people.ensure(ASSISTANT)
    info = turn.session
    # A host words its titles after the messages, those that were off the record among them.
    if info.title and impressions.has_mark(change.gate, info.id, OFF_RECORD_MARK):
        info = replace(info, title=None)
    people.open_session(info)
    people.join(turn.session.id, turn.speaker.handle, audience)
    people.join(turn.session.id, ASSISTANT, audience, role="assistant")


def _store_once(change: Changeset, draft: Draft) -> Record | None:
    assert draft.name is not None
    if change.tombstones.of(draft.workspace, draft.name):
        return None
    return change.gate.current(draft.name) or change.put(draft)


def _said(turn: Turn) -> Draft:
    return _message(turn, turn.name, turn.said, turn.speaker.handle, "user", turn.at)


def _interjections(turn: Turn) -> list[Draft]:
    return [
        _message(turn, f"{turn.name}{INTERJECTION}{place}", each.text, author, each.role, turn.at)
        for place, each in enumerate(turn.interjections, 1)
        for author in [turn.speaker.handle if each.role == "user" else ASSISTANT]
    ]


def _reply(turn: Turn, now: datetime) -> Draft:
    at = max(turn.at, min(now, turn.session.updated_at))
    return _message(turn, f"{turn.name}-reply", turn.reply, ASSISTANT, "assistant", at)


def _message(turn: Turn, name: str, text: str, author: str, role: str, at: datetime) -> Draft:
    return Draft(
        kind=Kind.MESSAGE,
        name=name,
        text=text,
        author=author,
        role=role,
        audience=turn.viewer.audience,
        at=at,
        session=turn.session.id,
        source=turn.source,
    )


def spool_path(store: Path, turn: Turn) -> Path:
    return side_file(store, "spool") / f"{turn.at:%Y%m%dT%H%M%S%f}-{turn.name}.json"


def spool_turn(store: Path, turn: Turn) -> Path:
    path, text = spool_path(store, turn), _codec().dump_json(turn).decode()
    try:
        write_atomically(path, text)
    except FileNotFoundError:  # An erasure took the draft for one that a killed process had left.
        write_atomically(path, text)
    return path


def spooled_turns(store: Path) -> list[Path]:
    folder = side_file(store, "spool")
    return sorted(folder.glob("*.json")) if folder.exists() else []


def replay_spool(store: Store, settings: Settings, timeout: float = LOCK_TIMEOUT) -> None:
    """Store the waiting turns in order. Another process may be doing the same, harmlessly."""
    for path in spooled_turns(store.path):
        try:
            turn = _codec().validate_json(path.read_bytes())
        except FileNotFoundError:
            continue
        except ValidationError:
            path.replace(path.with_suffix(".unreadable"))
            continue
        # It may have been spooled because the settings, with their exclusions, were unreadable.
        rules = OffRecordRules(store.path, settings)
        if (said := rules.screen_message(turn.said, turn.chat)).reason:
            turn = replace(turn, said=said.kept, off_record=True)
        turn, _ = screen_answer(turn, rules)
        with store.write(ChangeMeta("capture", "turn"), timeout=timeout) as change:
            store_turn(change, turn, settings)
        path.unlink(missing_ok=True)


@cache
def _codec() -> TypeAdapter[Turn]:
    return TypeAdapter(Turn)
