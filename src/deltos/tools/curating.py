"""Tools with which the agent tidies memory. Curation itself is imported when one is called."""

import json
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import BeforeValidator, Field

from ..operations.base import Params, RequestContext, to_json
from . import Answer, tool

if TYPE_CHECKING:
    from ..features.curation.packets import Review

#: Some models send an object as a string of JSON.
Object = Annotated[
    dict[str, Any], BeforeValidator(lambda v: json.loads(v) if isinstance(v, str) else v)
]


class Maintenance(Params):
    promote_candidates: bool = False
    apply: bool = False
    limit: int = 500


class Consolidate(Maintenance):
    peer: str | None = None
    review: bool = Field(False, description="Get a packet to judge yourself instead")
    cursor: str | None = None


@tool("memory_consolidate", "full", "local-memory")
def consolidate(ctx: RequestContext, params: Consolidate) -> Answer:
    """Tidy the speaker's facts and card by rule: drop duplicates, promote sure candidates.

    Previews unless apply=true.
    """
    from ..operations import maintenance as consolidation
    from ..operations import review as packets

    if params.review:
        packet = packets.consolidation_packet(ctx, peer=params.peer, cursor=params.cursor)
        return {"packet": packet, **how_to_answer(packet)}
    given = params.model_dump(exclude={"review", "cursor"})
    return {"plan": consolidation.consolidate(_allowing_preview(ctx, params.apply), **given)}


@tool("memory_maintenance", "full", "local-memory")
def maintenance(ctx: RequestContext, params: Maintenance) -> Answer:
    """memory_consolidate for everyone whom this chat knows."""
    from ..operations import maintenance as consolidation

    plan = consolidation.maintenance(_allowing_preview(ctx, params.apply), **params.model_dump())
    keys = ("subject_peer_id", "observer_peer_id", "counts", "writes", "held")
    changed = [
        {key: getattr(pair, key) for key in keys} for pair in plan.pairs if pair.changes_something
    ]
    summary = to_json(replace(plan, pairs=[]))
    del summary["pairs"]
    return {"plan": summary | {"pairs_with_changes": changed}}


class PeerReview(Params):
    limit: int = 100
    cursor: str | None = None


@tool("memory_peer_review", "full")
def peer_review(ctx: RequestContext, params: PeerReview) -> Answer:
    """For the owner: get a packet of accounts that may be people already known."""
    from ..operations import review as packets

    packet = packets.peer_packet(ctx, **params.model_dump())
    return {"packet": packet, **how_to_answer(packet)}


class Reflect(Params):
    min_messages: int = 20
    max_messages: int = 100
    cursor: int | None = None


@tool("memory_reflection_maintenance", "full")
def reflection(ctx: RequestContext, params: Reflect) -> Answer:
    """Get the next packet of past conversation to draw facts and a summary from."""
    from ..operations import review as packets

    plan = packets.reflection_packets(ctx, **params.model_dump())
    return {"plan": plan, **(how_to_answer(plan["packets"][0]) if plan["packets"] else {})}


class ApplyPatch(Params):
    packet_id: str | None = None
    patch: Object = Field(description="In the packet's patch_shape; an object or a JSON string")
    apply: bool = False


@tool("memory_apply_patch", "full")
def apply_patch(ctx: RequestContext, params: ApplyPatch) -> Answer:
    """Answer a packet with a patch, which applies whole or not at all.

    Only checks it unless apply=true.
    """
    return answer_packet(ctx, None, params.packet_id, params.patch, apply=params.apply)


def answer_packet(
    ctx: RequestContext, review: "Review | None", packet_id: object, patch: Answer, *, apply: bool
) -> Answer:
    from ..operations.review import patched

    patch = patch | {"packet_id": packet_id} if packet_id else patch
    result = patched(_allowing_preview(ctx, apply), review, patch, apply=apply)
    given = {key: value for key, value in to_json(result).items() if value is not None}
    note = {"note": "It waits for the owner's approval."} if result.held else {}
    return {"result": given, **note}


def how_to_answer(packet: Answer) -> Answer:
    from ..features.curation.language_model import INSTRUCTIONS

    shapes = {review.schema("packet"): each.shape for review, each in INSTRUCTIONS.items()}
    return {"patch_shape": json.loads(shapes[packet["schema"]])}


def _allowing_preview(ctx: RequestContext, apply: bool) -> RequestContext:
    """A preview is rolled back, so even a job that may not write can have one."""
    return ctx if apply else replace(ctx, read_only=False)
