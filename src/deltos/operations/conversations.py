"""Sessions and their messages."""

from dataclasses import replace
from typing import Annotated

from pydantic import Field

from ..model.errors import InvalidInput, UnknownRef
from ..model.records import Kind
from ..store.gate import Selection
from .base import Effect, Name, Params, Positional, RequestContext, operation
from .listings import MessageRow, SessionRow


@operation("sessions", for_viewers=True)
def sessions(ctx: RequestContext, params: Params) -> list[SessionRow]:
    """List conversations, the latest first."""
    with ctx.read() as gate:
        return [SessionRow.of(session) for session in gate.sessions()]


class NamedSessionParams(Params):
    session: Annotated[Name, Positional()] = Field(description="A session's id")


@operation("sessions pin", Effect.WRITES)
def pin(ctx: RequestContext, params: NamedSessionParams) -> SessionRow:
    """Keep a session's messages from being pruned."""
    return _set_pinned(ctx, params.session, True)


@operation("sessions unpin", Effect.WRITES)
def unpin(ctx: RequestContext, params: NamedSessionParams) -> SessionRow:
    """Let a session's messages be pruned again."""
    return _set_pinned(ctx, params.session, False)


class MessagesParams(Params):
    session: Name | None = Field(None, description="Only this session")
    peer: Name | None = Field(None, description="Only messages by this person")
    after: int | None = Field(
        None, ge=0, lt=1 << 62, description="Start after the message with this id"
    )
    limit: int = Field(50, ge=1, le=100_000, description="How many at most")


@operation("messages", for_viewers=True)
def messages(ctx: RequestContext, params: MessagesParams) -> list[MessageRow]:
    """List messages, the oldest first."""
    with ctx.read() as gate:
        if params.session:
            gate.session(params.session)
        if params.peer and ctx.viewer.is_operator:
            gate.people.require(params.peer)
        selection = Selection(
            kinds=[Kind.MESSAGE],
            session=params.session,
            author=params.peer,
            after_id=params.after,
            limit=params.limit,
        )
        return [MessageRow.of(gate, message) for message in gate.select(selection)]


class AroundParams(Params):
    ref: Annotated[str, Positional()] = Field(description="A message's ref or id")
    before: int = Field(5, ge=0, le=200, description="How many earlier messages")
    after: int = Field(5, ge=0, le=200, description="How many later messages")


@operation("around", for_viewers=True)
def around(ctx: RequestContext, params: AroundParams) -> list[MessageRow]:
    """Show the conversation around one message, or around the evidence for a fact."""
    with ctx.read() as gate:
        centre = gate.locate(params.ref)
        if centre.kind is not Kind.MESSAGE:
            evidence = gate.evidence(centre) if gate.refusal(centre) is None else []
            if not evidence:
                raise InvalidInput(f"{params.ref} is a {centre.kind} with no message behind it")
            centre = evidence[-1]
        if gate.refusal(centre):
            raise UnknownRef(f"the message {params.ref} is no longer served")
        talk = Selection(kinds=[Kind.MESSAGE], session=centre.session)
        earlier = gate.select(
            replace(talk, before_id=centre.id, newest_first=True, limit=params.before)
        )
        later = gate.select(replace(talk, after_id=centre.id, limit=params.after))
        return [MessageRow.of(gate, message) for message in (*reversed(earlier), centre, *later)]


def _set_pinned(ctx: RequestContext, session: str, pinned: bool) -> SessionRow:
    with ctx.write("sessions pin") as change:
        change.people.pin(session, pinned)
        return SessionRow.of(change.gate.session(session))
