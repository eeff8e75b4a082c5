"""A conversation of any host, one call at a time: `session context`, `record` and the rest.

Nothing is kept between calls except in the store, so each may come from another process.
"""

import json
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from ..model.errors import Forbidden, InvalidInput, StoreBusy, Unavailable
from ..model.people import ASSISTANT, OWNER, Speaker
from ..model.records import Kind
from ..model.refs import Ref
from ..model.results import Block, SearchStatus
from ..session.conversation import Conversation
from ..session.session import INLINE_TIMEOUT, Session
from ..session.turns import join_session, replay_spool
from ..session.undo import TurnText
from ..store import impressions, ungated
from ..store.gate import Gate, Selection
from ..store.projects import project_at
from ..store.store import LOCK_TIMEOUT
from ..text.actions import Action
from ..text.folding import storable
from ..text.messages import clean_message, masking_echoes
from .base import Effect, Name, Params, Positional, RequestContext, operation
from .recall import is_unavailable


class SessionParams(Params):
    """Names a conversation, and the person whose it is."""

    session: Annotated[Name, Positional()] = Field(description="The conversation's id")
    peer: Name | None = Field(None, description="Talk as this person; by default the owner")


class LocatedParams(SessionParams):
    """Also says where the agent works."""

    directory: str | None = Field(
        None, description="The folder that the agent works in, which names its project"
    )


class ActionParams(Params):
    """One tool call: a command with its outcome, or a changed file."""

    command: str = Field("", description="A shell command that was run")
    output: str = Field("", description="What it printed; only an error's telling line is kept")
    exit_code: int | None = Field(None, description="Its exit code, if that is known")
    file: str = Field("", description="The path of a file that was changed")

    @model_validator(mode="after")
    def _check_is_one_thing(self) -> Self:
        if bool(self.command) == bool(self.file):
            raise ValueError("an action needs either a command or a file")
        return self

    def reduced(self, directory: str | None) -> Action:
        """Return the little that is kept of it."""
        if self.file:
            return Action.changed(self.file, directory)
        return Action.ran(self.command, self.output, self.exit_code)


def _from_json(given: object) -> object:
    return json.loads(given) if isinstance(given, str) else given


class SessionCureParams(LocatedParams):
    """The parameters of `session cure`."""

    command: Annotated[str, Positional()] = Field(description="The command that has just failed")
    output: Annotated[str, Positional()] = Field(description="What it printed")


class SessionContextParams(LocatedParams):
    """The parameters of `session context`."""

    prompt: Annotated[str, Positional()] = Field(description="What the person has just said")
    budget: int | None = Field(None, ge=300, le=100_000, description="Most characters to give")


class SessionRecordParams(LocatedParams):
    """The parameters of `session record`."""

    prompt: Annotated[str, Positional()] = Field(description="What the person said")
    reply: Annotated[str, Positional()] = Field(description="What the model answered")
    actions: list[Annotated[ActionParams, BeforeValidator(_from_json)]] = Field(
        default_factory=list,
        description="What it did, in order: JSON with command, output and exit_code, or file",
    )


@dataclass(frozen=True, slots=True)
class EarlierCure:
    """The result of `session cure`."""

    session: str
    #: One line for the model. It is empty if no cure is known, or the conversation has had it.
    text: str


@dataclass(frozen=True, slots=True)
class RecordedTurn:
    """The result of `session record`."""

    session: str
    #: The store was locked. The turn is safe on disk, and is stored with the next one.
    spooled: bool


@dataclass(frozen=True, slots=True)
class RewoundTurn:
    """The result of `session rewind`."""

    session: str
    #: The messages that are no longer served. It is empty if there was no turn to take back.
    undone: list[Ref]


@dataclass(frozen=True, slots=True)
class SessionChanged:
    """The result of `session compact` and `session end`."""

    session: str


@operation("session context", Effect.WRITES, for_viewers=True, failed=is_unavailable)
def context(ctx: RequestContext, params: SessionContextParams) -> Block:
    """Give the block for a conversation's next prompt, without what it was given before.

    The block also says which of the lines given earlier no longer hold.
    """
    try:
        session = _resume(ctx, params)
        prompt, usual = clean_message(params.prompt), ctx.settings.context_budget
        session.begin(prompt)
        notice = session.off_record_notice()
        reserved = usual - (params.budget or usual) + (len(notice) + 1 if notice else 0)
        block = session.context(prompt, reserved=reserved)
        session.save()
    except Unavailable as error:
        return Block(status=SearchStatus.UNAVAILABLE, items=[], text="", reason=str(error))
    return replace(block, text=f"{notice}\n{block.text}".strip()) if notice else block


@operation("session cure", Effect.WRITES, for_viewers=True)
def cure(ctx: RequestContext, params: SessionCureParams) -> EarlierCure:
    """Give what cured a failing command's error before, once in a conversation."""
    session = _resume(ctx, params)
    line = session.cure(Action.ran(params.command, params.output, exit_code=1))
    if line:
        session.save()
    return EarlierCure(session.id, line)


@operation("session record", Effect.WRITES, for_viewers=True)
def record(ctx: RequestContext, params: SessionRecordParams) -> RecordedTurn:
    """Store a prompt and its reply, without secrets, recalled context or what is off the record."""
    with masking_echoes():
        prompt, reply = clean_message(params.prompt), clean_message(params.reply)
    if not (prompt or reply):
        raise InvalidInput("there is nothing to record: the prompt and the reply have no text")
    # A turn cannot wait in the spool until its session is claimed, so it waits for the lock.
    session = _resume(ctx, params, LOCK_TIMEOUT)
    actions = [each.reduced(session.conversation.directory) for each in params.actions]
    try:
        session.record(session.finish(prompt, reply, actions=actions))
    except StoreBusy:  # A caller who saw an error would send the turn again.
        return RecordedTurn(session.id, spooled=True)
    return RecordedTurn(session.id, spooled=False)


@operation("session rewind", Effect.WRITES, for_viewers=True)
def rewind(ctx: RequestContext, params: SessionParams) -> RewoundTurn:
    """Take back a conversation's last recorded turn. It stays in history, and is not served."""
    session = _resume(ctx, params)
    replay_spool(ctx.store, ctx.settings)  # The last turn may be waiting there.
    turns = _last_turn(ctx, session)
    session.rewind(turns, f"`session rewind` by {ctx.actor}")
    return RewoundTurn(session.id, [message.ref for turn in turns for message in turn.records])


@operation("session compact", Effect.WRITES, for_viewers=True)
def compact(ctx: RequestContext, params: SessionParams) -> SessionChanged:
    """Note that a conversation was summarised, so that all of it may be given again."""
    session = _resume(ctx, params)
    replay_spool(ctx.store, ctx.settings)
    session.compact()
    return SessionChanged(session.id)


@operation("session end", Effect.WRITES, for_viewers=True)
def end(ctx: RequestContext, params: SessionParams) -> SessionChanged:
    """Mark a conversation as ended. A later prompt or turn reopens it."""
    session = _session_for(ctx, params)
    with ctx.read() as gate:
        exists = _exists_as_theirs(gate, session)
    if exists:
        session.end()
    return SessionChanged(session.id)


def _session_for(ctx: RequestContext, params: SessionParams) -> Session:
    """Return the direct chat of the person whom the caller may act as."""
    if ctx.viewer.workspace or ctx.viewer.chat:
        confinement = "a workspace" if ctx.viewer.workspace else "a group chat"
        raise Forbidden(f"access that is confined to {confinement} cannot hold a conversation")
    ctx.engine.store(create=True)
    person = ctx.as_peer(params.peer).viewer.person or OWNER
    if person == ASSISTANT:
        raise InvalidInput("peer: name the person who talks to the assistant")
    speaker = Speaker(person, is_resolved=True)
    directory = _directory(ctx, params, person)
    conversation = Conversation(
        id=params.session, speaker=speaker, directory=directory, repository=project_at(directory)
    )
    return Session(ctx.engine, conversation)


def _directory(ctx: RequestContext, params: SessionParams, person: str) -> str | None:
    """Return the folder that was given. Only the owner may have this machine's folders read."""
    if not (isinstance(params, LocatedParams) and params.directory):
        return None
    with ctx.read() as gate:
        if not gate.people.same(person, OWNER):
            raise Forbidden("directory: only the owner's conversations have one")
    path = os.path.expanduser(params.directory)  # noqa: PTH111 (these never raise)
    if not os.path.isdir(path):  # noqa: PTH112
        raise InvalidInput(f"directory: {params.directory!r} is no folder on this machine")
    return storable(str(Path(path).resolve()))


def _resume(ctx: RequestContext, params: SessionParams, timeout: float = INLINE_TIMEOUT) -> Session:
    """Return the person's session, and claim its id for them if it is new."""
    session = _session_for(ctx, params)
    with ctx.read() as gate:
        if _exists_as_theirs(gate, session):
            return session
    with ctx.store.write(ctx.change_meta("turn"), timeout=timeout) as change:
        _exists_as_theirs(change.gate, session)  # Another process may have claimed it since.
        join_session(change, session.finish("", ""), ctx.settings)
    return session


def _exists_as_theirs(gate: Gate, session: Session) -> bool:
    """Say whether the session is stored already. Raise if its id is another audience's."""
    stored = gate.people.session(session.id)
    if stored and not gate.people.same(stored.audience.handle, session.speaker.handle):
        raise Forbidden(f"the session id {session.id!r} is someone else's; choose another")
    return stored is not None


def _last_turn(ctx: RequestContext, session: Session) -> list[TurnText]:
    """Return the last recorded turn, and never an earlier one in its place."""
    with ctx.store.read(session.viewer) as gate:
        newest = gate.select(
            Selection(
                kinds=[Kind.MESSAGE],
                session=session.id,
                source=session.conversation.source,
                after_id=impressions.compacted_through(gate, session.id),
                newest_first=True,
                limit=1,
            )
        )
        if not newest or ungated.has_forgotten_prompt_after(gate, newest[0]):
            return []
    (last,) = newest
    turns = [turn for turn in session.last_turn() if last.id in (m.id for m in turn.records)]
    # A reply is stored alone when its prompt had no text, such as a picture.
    return turns or [TurnText.of("", last.text, (last,))]
