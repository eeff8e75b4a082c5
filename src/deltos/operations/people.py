"""Peers and their aliases."""

from dataclasses import dataclass, replace
from typing import Annotated

from pydantic import Field

from ..model.errors import AliasConflict, NotFound
from ..model.people import PeerKind
from ..people.enrolment import separate
from .base import Call, Effect, Name, Params, Positional, operation
from .listings import AliasRow, PeerRow


@operation("peers")
def peers(call: Call, params: Params) -> list[PeerRow]:
    """List the people and assistants that memory knows."""
    with call.read() as gate:
        return [PeerRow.of(peer) for peer in gate.people.peers()]


class AddPeer(Params):
    id: Annotated[Name, Positional()] = Field(description="A short id, such as ines")
    display_name: str | None = Field(None, description="How to call them")
    kind: PeerKind = Field(PeerKind.HUMAN, description="What sort of peer")


@operation("peer add", Effect.WRITES)
def add_peer(call: Call, params: AddPeer) -> PeerRow:
    """Add a person."""
    with call.write("peer add") as change:
        if known := change.gate.people.find(params.id):
            raise AliasConflict(f"{params.id!r} already means the peer {known.id!r}")
        return PeerRow.of(change.roster.ensure(params.id, params.display_name, params.kind))


class RenamePeer(Params):
    id: Annotated[Name, Positional()] = Field(description="The peer")
    display_name: Annotated[Name, Positional()] = Field(description="How to call them")


@operation("peer rename", Effect.WRITES)
def rename_peer(call: Call, params: RenamePeer) -> PeerRow:
    """Change how a peer is called. Questions that use the name then find what they said."""
    with call.write("peer rename") as change:
        peer = change.roster.ensure(change.gate.people.require(params.id))
        return PeerRow.of(change.roster.put_peer(replace(peer, display_name=params.display_name)))


@operation("aliases")
def aliases(call: Call, params: Params) -> list[AliasRow]:
    """List platform ids and other names, with the peer that each one means."""
    with call.read() as gate:
        return [AliasRow.of(gate, alias) for alias in gate.people.aliases()]


class NamedAlias(Params):
    alias: Annotated[Name, Positional()] = Field(description="A name such as telegram:1001")


class Link(NamedAlias):
    peer: Name = Field(description="The person that it means; `user` is the owner")
    source: Name = Field("manual", description="Where the link comes from")
    confidence: float = Field(1.0, ge=0, le=1, description="How sure the link is")
    verified: bool = Field(False, description="Mark the link as checked")


@operation("alias add", Effect.WRITES)
def add_alias(call: Call, params: Link) -> AliasRow:
    """Make a platform id mean a person, who then sees all that was said under it."""
    return _link(call, params, "alias add")


@operation("alias move", Effect.WRITES)
def move_alias(call: Call, params: Link) -> AliasRow:
    """Point an alias at another person. Moving it back puts everything as it was."""
    return _link(call, params, "alias move")


@dataclass(frozen=True, slots=True)
class Unlinked:
    removed: str
    was_peer: str


@operation("alias remove", Effect.WRITES)
def remove_alias(call: Call, params: NamedAlias) -> Unlinked:
    """Unlink an alias. What was said under it becomes a person of its own again."""
    with call.write("alias remove") as change:
        alias = change.gate.people.alias(params.alias)
        if alias is None:
            raise NotFound(f"there is no alias {params.alias!r}; `deltos aliases` lists them")
        separate(change, alias.alias)
        return Unlinked(alias.alias, alias.peer_id)


def _link(call: Call, params: Link, action: str) -> AliasRow:
    with call.write(action) as change:
        alias = change.roster.link(
            params.alias,
            params.peer,
            source=params.source,
            confidence=params.confidence,
            verified=params.verified,
        )
        return AliasRow.of(change.gate, alias)
