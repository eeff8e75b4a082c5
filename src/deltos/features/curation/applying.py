"""The one way in for a patch: parse it, check it against its packet, and write one changeset."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ...model.errors import Conflict, Forbidden, InvalidInput, NotFound
from ...model.records import Record, VersionState
from ...store import curation_state, ungated
from ...store.changeset import ChangeMeta, Changeset
from ...store.store import Store
from .approval import WaitingItem, describe
from .fact_review import apply_fact_patch
from .packets import Packet, PacketSnapshot, Review, issued_packet
from .patches import (
    Editor,
    Patch,
    PatchOutcome,
    PatchRefused,
    PeerPatch,
    ReflectionPatch,
    ScopedPatch,
    StalePacket,
    parse_patch,
)
from .peer_review import apply_peer_patch, open_questions
from .reflection import apply_reflection_patch
from .revisions import deferred_revisions


@dataclass(frozen=True, slots=True)
class PatchResult:
    """The result of sending a patch. With `errors`, nothing was written."""

    errors: list[str] = field(default_factory=list)
    patch: Patch | None = None
    outcome: PatchOutcome = field(default_factory=lambda: PatchOutcome({}))
    #: The versions that were written, or in a dry run would be.
    written: list[Record] = field(default_factory=list)
    changeset: int | None = None
    #: The same patch has answered its packet before.
    replayed: bool = False
    stale: bool = False
    #: What it left for the owner. It is described here, since a dry run stores none of it.
    waiting: list[WaitingItem] = field(default_factory=list)


def apply_patch(
    store: Store,
    meta: ChangeMeta,
    editor: Editor,
    review: Review | None,
    given: Mapping[str, Any],
    packet: Packet | None = None,
) -> PatchResult:
    """Apply a patch as one changeset, or return the reasons for refusing it.

    Without a `review`, the packet or schema that the patch names says which it is. A caller who
    built `packet` itself passes it, and need not have issued it.
    """
    try:
        with store.write(meta) as change:
            packet_id = None if packet else _packet_id(editor, given)
            issued = issued_packet(change.gate, packet_id) if packet_id else None
            if issued and review not in (None, issued.review):
                raise PatchRefused(
                    f"{packet_id} is a {issued.review} packet, not a {review} packet"
                )
            patch = parse_patch(
                issued.review if issued else review or _review_by_schema(given), given
            )
            digest = change.tombstones.digest(patch.model_dump_json(exclude={"schema_id"}))
            if issued and issued.applied == digest:
                return PatchResult(patch=patch, replayed=True)
            if issued and issued.applied:
                raise PatchRefused("another patch has answered this packet; build a new one")
            floor, source = change.gate.newest_id, packet or issued
            outcome = _apply(change, editor, patch, source.shown if source else None)
            if packet_id:
                curation_state.set_patch_digest(change, packet_id, digest)
            written = _written_after(change, floor)
            waiting = _newly_waiting(change, patch, outcome)
    except PatchRefused as refusal:
        return PatchResult(refusal.errors)
    except (InvalidInput, NotFound, Forbidden, Conflict) as error:
        return PatchResult([str(error)], stale=isinstance(error, StalePacket))
    return PatchResult([], patch, outcome, written, change.id, waiting=waiting)


def apply_answer(
    store: Store, intent: ChangeMeta, apply: Callable[[Changeset], PatchOutcome]
) -> PatchResult:
    """Apply an answer that only maintenance asks for as one changeset, as `apply_patch` would."""
    try:
        with store.write(intent) as change:
            gate = change.gate
            floor, earlier = gate.newest_id, {plan.id for plan in curation_state.revisions(gate)}
            outcome = apply(change)
            written = _written_after(change, floor)
            waiting = [describe(gate, p) for p in deferred_revisions(gate) if p.id not in earlier]
    except PatchRefused as refusal:
        return PatchResult(refusal.errors)
    except (InvalidInput, NotFound, Forbidden, Conflict) as error:
        return PatchResult([str(error)], stale=isinstance(error, StalePacket))
    return PatchResult([], None, outcome, written, change.id, waiting=waiting)


def _written_after(change: Changeset, floor: int) -> list[Record]:
    return [r for r in ungated.written_after(change.gate, floor) if r.state is VersionState.CURRENT]


def _newly_waiting(change: Changeset, patch: Patch, outcome: PatchOutcome) -> list[WaitingItem]:
    gate = change.gate
    if isinstance(patch, PeerPatch):
        asked = open_questions(gate)
        return [describe(gate, each) for each in asked if each.asked_at == change.now]
    plans = deferred_revisions(gate) if outcome.deferred_id else []
    return [describe(gate, plan) for plan in plans if plan.id == outcome.deferred_id]


def _packet_id(editor: Editor, given: Mapping[str, Any]) -> str | None:
    packet_id = given.get("packet_id")
    if packet_id is None and not editor.by_model:
        return None
    if not (isinstance(packet_id, str) and packet_id.isascii()):
        raise PatchRefused("packet_id is required: copy it from the packet that this patch answers")
    return packet_id


def _review_by_schema(given: Mapping[str, Any]) -> Review:
    by_schema = (each for each in Review if each.schema("patch") == given.get("schema"))
    return next(by_schema, Review.CONSOLIDATION)


def _apply(
    change: Changeset, editor: Editor, patch: Patch, shown: PacketSnapshot | None
) -> PatchOutcome:
    if isinstance(patch, ReflectionPatch):
        return apply_reflection_patch(change, editor, patch, shown)
    if isinstance(patch, PeerPatch):
        return apply_peer_patch(change, editor, patch, shown)
    assert isinstance(patch, ScopedPatch)
    return apply_fact_patch(change, editor, patch, shown)
