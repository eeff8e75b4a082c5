"""Peers, their aliases, their sessions and their messages."""

from dataclasses import dataclass, replace
from typing import Annotated

from pydantic import Field

from ..memory.people import unlink_alias
from ..model.errors import AliasConflict, InvalidInput, NotFound, UnknownRef
from ..model.people import PeerKind
from ..model.records import Kind
from ..store.gate import Selection
from .base import Effect, Name, Params, Positional, RequestContext, operation
from .listings import AliasRow, MessageRow, PeerRow, SessionRow


@operation("peers")
def peers(ctx: RequestContext, params: Params) -> list[PeerRow]:
    """List the people and assistants that memory knows."""
    with ctx.read() as gate:
        return [PeerRow.of(peer) for peer in gate.people.peers()]


class AddPeerParams(Params):
    """The parameters of `peer add`."""

    id: Annotated[Name, Positional()] = Field(description="A short id, such as ines")
    display_name: str | None = Field(None, description="How to call them")
    kind: PeerKind = Field(PeerKind.HUMAN, description="What sort of peer")


@operation("peer add", Effect.WRITES)
def add_peer(ctx: RequestContext, params: AddPeerParams) -> PeerRow:
    """Add a person."""
    with ctx.write("peer add") as change:
        if known := change.gate.people.find(params.id):
            raise AliasConflict(f"{params.id!r} already means the peer {known.id!r}")
        return PeerRow.of(change.people.ensure(params.id, params.display_name, params.kind))


class RenamePeerParams(Params):
    """The parameters of `peer rename`."""

    id: Annotated[Name, Positional()] = Field(description="The peer")
    display_name: Annotated[Name, Positional()] = Field(description="How to call them")


@operation("peer rename", Effect.WRITES)
def rename_peer(ctx: RequestContext, params: RenamePeerParams) -> PeerRow:
    """Change how a peer is called. Questions that use the name then find what they said."""
    with ctx.write("peer rename") as change:
        peer = change.people.ensure(change.gate.people.require(params.id))
        return PeerRow.of(change.people.put_peer(replace(peer, display_name=params.display_name)))


@operation("aliases")
def aliases(ctx: RequestContext, params: Params) -> list[AliasRow]:
    """List platform ids and other names, with the peer that each one means."""
    with ctx.read() as gate:
        return [AliasRow.of(gate, alias) for alias in gate.people.aliases()]


class NamedAliasParams(Params):
    """The parameter that names an alias."""

    alias: Annotated[Name, Positional()] = Field(description="A name such as telegram:1001")


class LinkParams(NamedAliasParams):
    """The parameters of `alias add` and `alias move`."""

    peer: Name = Field(description="The person that it means; `user` is the owner")
    source: Name = Field("manual", description="Where the link comes from")
    confidence: float = Field(1.0, ge=0, le=1, description="How sure the link is")
    verified: bool = Field(False, description="Mark the link as checked")


@operation("alias add", Effect.WRITES)
def add_alias(ctx: RequestContext, params: LinkParams) -> AliasRow:
    """Make a platform id mean a person, who then sees all that was said under it."""
    return _link(ctx, params, "alias add")


@operation("alias move", Effect.WRITES)
def move_alias(ctx: RequestContext, params: LinkParams) -> AliasRow:
    """Point an alias at another person. Moving it back puts everything as it was."""
    return _link(ctx, params, "alias move")


@dataclass(frozen=True, slots=True)
class Unlinked:
    """An alias that was removed, and the peer that it meant."""

    removed: str
    was_peer: str


@operation("alias remove", Effect.WRITES)
def remove_alias(ctx: RequestContext, params: NamedAliasParams) -> Unlinked:
    """Unlink an alias. What was said under it becomes a person of its own again."""
    with ctx.write("alias remove") as change:
        alias = change.gate.people.alias(params.alias)
        if alias is None:
            raise NotFound(f"there is no alias {params.alias!r}; `deltos aliases` lists them")
        unlink_alias(change, alias.alias)
        return Unlinked(alias.alias, alias.peer_id)


def _link(ctx: RequestContext, params: LinkParams, action: str) -> AliasRow:
    with ctx.write(action) as change:
        alias = change.people.link(
            params.alias,
            params.peer,
            source=params.source,
            confidence=params.confidence,
            verified=params.verified,
        )
        return AliasRow.of(change.gate, alias)


@operation("sessions", for_viewers=True)
def sessions(ctx: RequestContext, params: Params) -> list[SessionRow]:
    """List conversations, the latest first."""
    with ctx.read() as gate:
        return [SessionRow.of(session) for session in gate.sessions()]


class NamedSessionParams(Params):
    """The parameter that names a session."""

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
    """The parameters of `messages`."""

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
    """The parameters of `around`."""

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
