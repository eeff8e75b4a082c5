"""The tool names of hermes-local-memory 0.3.1, offered when the setting `tools` asks for them."""

from dataclasses import replace

from pydantic import Field

from ...operations.base import Params, RequestContext
from ...tools import Answer, Tool, curating, saving, tool

_OFFERED = "local-memory"


class OfPeer(Params):
    peer: str | None = Field(None, description="Leave out for the person speaking")


@tool("memory_get_card", _OFFERED)
def get_card(ctx: RequestContext, params: OfPeer) -> Answer:
    """Read a person's card: the few lasting facts given at the start of each chat."""
    return saving.profile.run(ctx, saving.Profile.model_validate(params.model_dump()))


class SetCard(OfPeer):
    card: list[str] = Field(description="The whole card, a fact a line")
    allow_empty: bool = False


@tool("memory_set_card", _OFFERED)
def set_card(ctx: RequestContext, params: SetCard) -> Answer:
    """Replace the speaker's whole card."""
    given = params.model_dump() | {"action": "set"}
    return saving.profile.run(ctx, saving.Profile.model_validate(given))


class Paged(OfPeer):
    cursor: str | None = None


class Candidates(Paged):
    source: str | None = None
    limit: int = 100


@tool("memory_build_candidate_review_packet", _OFFERED)
def candidate_packet(ctx: RequestContext, params: Candidates) -> Answer:
    """Get a packet of candidate facts to promote, supersede or retract."""
    from ...operations import review as packets

    return _with_shape(packets.candidate_packet(ctx, **params.model_dump()))


class Card(Paged):
    max_active: int = 50
    max_candidates: int = 50


@tool("memory_build_card_review_packet", _OFFERED)
def card_packet(ctx: RequestContext, params: Card) -> Answer:
    """Get a packet with a card and the facts that it could show."""
    from ...operations import review as packets

    return _with_shape(packets.card_packet(ctx, **params.model_dump()))


class Migration(Card):
    source: str = "honcho-api-conclusion"
    max_candidates: int = 100


@tool("memory_build_honcho_migration_review_packet", _OFFERED)
def migration_packet(ctx: RequestContext, params: Migration) -> Answer:
    """Get a packet of the candidate facts imported from Honcho, with the card."""
    from ...operations import review as packets

    return _with_shape(packets.migration_packet(ctx, **params.model_dump()))


def _with_shape(packet: Answer) -> Answer:
    return {"packet": packet, **curating.how_to_answer(packet)}


class ApplyPatch(curating.ApplyPatch):
    packet: curating.Object | None = Field(None, description="Not needed: packet_id is enough")


def _applier(kind: str) -> Tool:
    def run(ctx: RequestContext, params: ApplyPatch) -> Answer:
        from ...features.curation.packets import Review

        packet_id = params.packet_id or (params.packet or {}).get("packet_id")
        review = Review(kind.replace("_", "-"))
        return curating.answer_packet(ctx, review, packet_id, params.patch, apply=params.apply)

    run.__doc__ = f"Answer a {kind.replace('_', ' ')} packet. Only checks it unless apply=true."
    return tool(f"memory_apply_{kind}_patch", _OFFERED)(run)


apply_peer_review = _applier("peer_review")
apply_reflection = _applier("reflection")
apply_candidate_review = _applier("candidate_review")
apply_card_review = _applier("card_review")
apply_migration_review = _applier("honcho_migration_review")


def _renamed(original: Tool, name: str, *sets: str) -> Tool:
    return replace(original, name=name, sets=frozenset(sets))


peer_packet = _renamed(curating.peer_review, "memory_build_peer_review_packet", _OFFERED)
reflection_packets = _renamed(curating.reflection, "memory_build_reflection_packets", _OFFERED)
# Answered, as they are there, without being offered.
candidate_review = _renamed(candidate_packet, "memory_candidate_review")
card_review = _renamed(card_packet, "memory_card_review")
