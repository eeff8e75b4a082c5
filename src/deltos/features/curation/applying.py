"""The one way in for a patch: parse it, check it against its packet, and write one changeset."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ...model.errors import Conflict, Forbidden, InvalidInput, NotFound
from ...model.records import Record
from ...store import rows
from ...store.changeset import ChangeMeta, Changeset
from ...store.store import Store
from . import fact_patches, held, identities, packets, patches, questions, reflection_patches
from .approval import Waiting, describe
from .editing import Editor, Outcome
from .packets import Packet, Review, Shown
from .patches import PairPatch, Patch, PeerPatch, ReflectionPatch, Refused, Stale


@dataclass(frozen=True, slots=True)
class Applied:
    """With `errors`, nothing was written."""

    errors: list[str] = field(default_factory=list)
    patch: Patch | None = None
    outcome: Outcome = field(default_factory=lambda: Outcome({}))
    #: The versions that were written, or in a dry run would be.
    written: list[Record] = field(default_factory=list)
    changeset: int | None = None
    #: The same patch has answered its packet before.
    replayed: bool = False
    stale: bool = False
    #: What it left for the owner. It is described here, since a dry run stores none of it.
    waiting: list[Waiting] = field(default_factory=list)


def apply_patch(
    store: Store,
    intent: ChangeMeta,
    editor: Editor,
    review: Review | None,
    given: Mapping[str, Any],
    packet: Packet | None = None,
) -> Applied:
    """Without a `review`, the packet that the patch names says which it is.

    A caller who built `packet` itself passes it, and need not have issued it.
    """
    try:
        with store.write(intent) as change:
            packet_id = None if packet else _packet_id(editor, given)
            issued = packets.issued(change.gate, packet_id) if packet_id else None
            if issued and review not in (None, issued.review):
                raise Refused(f"{packet_id} is a {issued.review} packet, not a {review} packet")
            patch = patches.parse(issued.review if issued else review or _named(given), given)
            digest = change.tombstones.digest(patch.model_dump_json(exclude={"schema_id"}))
            if issued and issued.applied == digest:
                return Applied(patch=patch, replayed=True)
            if issued and issued.applied:
                raise Refused("another patch has answered this packet; build a new one")
            floor, source = change.gate.newest_id, packet or issued
            outcome = _apply(change, editor, patch, source.shown if source else None)
            if packet_id:
                packets.mark_applied(change, packet_id, digest)
            written = rows.select(change.db, "id > ? AND standing = 0 ORDER BY id", floor)
            waiting = _left_waiting(change, patch, outcome)
    except Refused as refusal:
        return Applied(refusal.errors)
    except (InvalidInput, NotFound, Forbidden, Conflict) as error:
        return Applied([str(error)], stale=isinstance(error, Stale))
    return Applied([], patch, outcome, written, change.id, waiting=waiting)


def _left_waiting(change: Changeset, patch: Patch, outcome: Outcome) -> list[Waiting]:
    gate = change.gate
    if isinstance(patch, PeerPatch):
        asked = questions.open_questions(gate)
        return [describe(gate, each) for each in asked if each.asked_at == change.now]
    plans = held.held(gate) if outcome.held else []
    return [describe(gate, plan) for plan in plans if plan.id == outcome.held]


def _packet_id(editor: Editor, given: Mapping[str, Any]) -> str | None:
    packet_id = given.get("packet_id")
    if packet_id is None and not editor.by_model:
        return None
    if not (isinstance(packet_id, str) and packet_id.isascii()):
        raise Refused("packet_id is required: copy it from the packet that this patch answers")
    return packet_id


def _named(given: Mapping[str, Any]) -> Review:
    by_schema = (each for each in Review if each.schema("patch") == given.get("schema"))
    return next(by_schema, Review.CONSOLIDATION)


def _apply(change: Changeset, editor: Editor, patch: Patch, shown: Shown | None) -> Outcome:
    if isinstance(patch, ReflectionPatch):
        return reflection_patches.apply(change, editor, patch, shown)
    if isinstance(patch, PeerPatch):
        return identities.apply(change, editor, patch, shown)
    assert isinstance(patch, PairPatch)
    return fact_patches.apply(change, editor, patch, shown)
