"""The tool names of hermes-local-memory 0.3.1, offered when the setting `tools` asks for them."""

from typing import Any

from pydantic import Field

from ...operations.base import Params, RequestContext
from ...tools import hermes
from ...tools.base import Answer, Tool

_OFFERED = ("local-memory",)


class PeerArgs(Params):
    """The arguments of a tool that is about one person."""

    peer: str | None = Field(None, description="Leave out for the person speaking")


def get_card(ctx: RequestContext, params: PeerArgs) -> Answer:
    """Read a person's card: the few lasting facts given at the start of each chat."""
    return hermes.profile(ctx, hermes.ProfileArgs.model_validate(params.model_dump()))


class SetCardArgs(PeerArgs):
    """The arguments of `memory_set_card`."""

    card: list[str] = Field(description="The whole card, a fact a line")
    allow_empty: bool = False


def set_card(ctx: RequestContext, params: SetCardArgs) -> Answer:
    """Replace the speaker's whole card."""
    given = params.model_dump() | {"action": "set"}
    return hermes.profile(ctx, hermes.ProfileArgs.model_validate(given))


class PagedArgs(PeerArgs):
    """The arguments of a tool whose packets come in pages."""

    cursor: str | None = None


class CandidatePacketArgs(PagedArgs):
    """The arguments of a candidate review."""

    source: str | None = None
    limit: int = 100


def candidate_packet(ctx: RequestContext, params: CandidatePacketArgs) -> Answer:
    """Get a packet of candidate facts to promote, supersede or retract."""
    from ...operations import review as packets

    return _with_shape(packets.candidate_packet(ctx, **params.model_dump()))


class CardPacketArgs(PagedArgs):
    """The arguments of a card review."""

    max_active: int = 50
    max_candidates: int = 50


def card_packet(ctx: RequestContext, params: CardPacketArgs) -> Answer:
    """Get a packet with a card and the facts that it could show."""
    from ...operations import review as packets

    return _with_shape(packets.card_packet(ctx, **params.model_dump()))


class MigrationPacketArgs(CardPacketArgs):
    """The arguments of the review of an import from Honcho."""

    source: str = "honcho-api-conclusion"
    max_candidates: int = 100


def migration_packet(ctx: RequestContext, params: MigrationPacketArgs) -> Answer:
    """Get a packet of the candidate facts imported from Honcho, with the card."""
    from ...operations import review as packets

    return _with_shape(packets.migration_packet(ctx, **params.model_dump()))


def _with_shape(packet: Answer) -> Answer:
    return {"packet": packet, **hermes.how_to_answer(packet)}


class PacketPatchArgs(hermes.ApplyPatchArgs):
    """The arguments of a tool that answers one kind of packet."""

    packet: dict[str, Any] | None = Field(None, description="Not needed: packet_id is enough")


def _applier(kind: str) -> Tool:
    def run(ctx: RequestContext, params: PacketPatchArgs) -> Answer:
        from ...features.curation.packets import Review

        packet_id = params.packet_id or (params.packet or {}).get("packet_id")
        review = Review(kind.replace("_", "-"))
        return hermes.answer_packet(ctx, review, packet_id, params.patch, apply=params.apply)

    run.__doc__ = f"Answer a {kind.replace('_', ' ')} packet. Only checks it unless apply=true."
    return Tool(f"memory_apply_{kind}_patch", run, _OFFERED)


TOOLS = (
    Tool("memory_get_card", get_card, _OFFERED),
    Tool("memory_set_card", set_card, _OFFERED),
    Tool("memory_build_candidate_review_packet", candidate_packet, _OFFERED),
    Tool("memory_build_card_review_packet", card_packet, _OFFERED),
    Tool("memory_build_honcho_migration_review_packet", migration_packet, _OFFERED),
    Tool("memory_build_peer_review_packet", hermes.peer_review, _OFFERED),
    Tool("memory_build_reflection_packets", hermes.reflection, _OFFERED),
    _applier("peer_review"),
    _applier("reflection"),
    _applier("candidate_review"),
    _applier("card_review"),
    _applier("honcho_migration_review"),
    # hermes-local-memory answers these two without offering them.
    Tool("memory_candidate_review", candidate_packet),
    Tool("memory_card_review", card_packet),
)
