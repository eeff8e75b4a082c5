"""Peers and their aliases."""

from dataclasses import dataclass, replace
from typing import Annotated

from pydantic import Field

from ..model.errors import AliasConflict, NotFound
from ..model.people import PeerKind
from ..people.enrolment import unlink_alias
from .base import Effect, Name, Params, Positional, RequestContext, operation
from .listings import AliasRow, PeerRow


@operation("peers")
def peers(ctx: RequestContext, params: Params) -> list[PeerRow]:
    """List the people and assistants that memory knows."""
    with ctx.read() as gate:
        return [PeerRow.of(peer) for peer in gate.people.peers()]


class AddPeerParams(Params):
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
    alias: Annotated[Name, Positional()] = Field(description="A name such as telegram:1001")


class LinkParams(NamedAliasParams):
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
