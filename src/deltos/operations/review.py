"""Building packets for review, and applying the patches that answer them."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from ..features.curation import peer_review
from ..features.curation.applying import apply_patch
from ..features.curation.packets import (
    HONCHO_SOURCE,
    FactScope,
    Packet,
    PacketLayout,
    PacketPage,
    Review,
    Row,
    fact_packet_page,
    issue_packets,
)
from ..features.curation.patches import Editor, PatchRefused, PeerPatch
from ..features.curation.reflection import ReflectionPacketBuilder
from ..model.errors import InvalidInput
from ..model.people import ASSISTANT
from ..store import curation_state
from ..store.gate import Gate
from ..text.json_reader import JsonReader, as_object
from ..text.quoting import shorten
from .base import (
    Effect,
    Name,
    Operation,
    Params,
    Positional,
    Previewed,
    ReadsFiles,
    RequestContext,
    audience_for,
    must_wait,
    operation,
    subject_for,
)
from .files import read_text
from .listings import CardRow, FactRow, MessageRow, SessionRow

#: Any sensible number of rows may be asked for. It is the size that bounds a packet.
MAX_ROWS = 1_000_000
MAX_PACKET_CHARS = 400_000
_MAX_MESSAGE_CHARS = 20_000
_PAGE_CHARS = 4_000_000


class PacketJson(dict[str, Any]):
    """A packet, or a page of them. It is meant for a program, and is always shown as JSON."""


def _row(row: Any) -> Row:
    return {name: getattr(row, name) for name in row.__slots__}


_BRIEF = PacketLayout(10_000)
_FULL = PacketLayout(
    MAX_PACKET_CHARS,
    lambda gate, fact: _row(FactRow.of(gate, fact)),
    lambda gate, m: _row(MessageRow.of(gate, m)) | {"content": shorten(m.text, _MAX_MESSAGE_CHARS)},
)


class FactScopeParams(Params):
    """The arguments that choose whose facts and card are reviewed."""

    peer: Name | None = Field(None, description="Whom it is about; by default the owner")
    observer: Name | None = Field(None, description="Only what this peer observed")
    audience: str | None = Field(
        None, description="Only what is meant for everyone, person:PEER or chat:KEY"
    )

    def scope(self, ctx: RequestContext, gate: Gate) -> FactScope:
        return FactScope(
            subject_for(ctx, gate, self.peer),
            self.observer and gate.people.require(self.observer),
            audience_for(ctx, gate, self.audience) if self.audience else None,
        )


class PagedPacketParams(Params):
    """The arguments of a packet that comes in pages."""

    cursor: Name | None = Field(None, description="The `next_cursor` of the page before")


class ConsolidationParams(PagedPacketParams, FactScopeParams):
    """The arguments of `consolidation-packet`."""

    max_candidates: int = Field(100, ge=0, le=MAX_ROWS, description="Most candidate facts")
    max_active: int = Field(100, ge=0, le=MAX_ROWS, description="Most active facts")


@operation("consolidation-packet", for_viewers=True)
def consolidation_packet(ctx: RequestContext, params: ConsolidationParams) -> PacketJson:
    """Gather a person's card and facts for review. Answer with `apply-patch`."""
    page = PacketPage(
        max_active=params.max_active, max_candidates=params.max_candidates, cursor=params.cursor
    )
    return _fact_packet(ctx, Review.CONSOLIDATION, params, page)


class CandidatesParams(PagedPacketParams, FactScopeParams):
    """The arguments of `candidate-review-packet`."""

    source: Name | None = Field(None, description="Only candidates from this source")
    limit: int = Field(100, ge=1, le=MAX_ROWS, description="Most candidate facts")


@operation("candidate-review-packet", for_viewers=True)
def candidate_packet(ctx: RequestContext, params: CandidatesParams) -> PacketJson:
    """Gather a person's candidate facts for review, the surest first."""
    page = PacketPage(
        max_active=50, max_candidates=params.limit, source=params.source, cursor=params.cursor
    )
    return _fact_packet(ctx, Review.CANDIDATES, params, page)


class CardReviewParams(PagedPacketParams, FactScopeParams):
    """The arguments of `card-review-packet`."""

    max_active: int = Field(50, ge=0, le=MAX_ROWS, description="Most active facts")
    max_candidates: int = Field(50, ge=0, le=MAX_ROWS, description="Most candidate facts")


@operation("card-review-packet", for_viewers=True)
def card_packet(ctx: RequestContext, params: CardReviewParams) -> PacketJson:
    """Gather a person's card, and the facts that it could show, for review."""
    page = PacketPage(
        max_active=params.max_active, max_candidates=params.max_candidates, cursor=params.cursor
    )
    return _fact_packet(ctx, Review.CARD, params, page)


class MigrationParams(CardReviewParams):
    """The arguments of `honcho-migration-review-packet`."""

    source: Name = Field(HONCHO_SOURCE, description="The source of the imported candidates")
    max_candidates: int = Field(100, ge=0, le=MAX_ROWS, description="Most candidate facts")


@operation("honcho-migration-review-packet", for_viewers=True)
def migration_packet(ctx: RequestContext, params: MigrationParams) -> PacketJson:
    """Gather the candidates that came from Honcho, and the card, for one review."""
    page = PacketPage(
        max_active=params.max_active,
        max_candidates=params.max_candidates,
        source=params.source,
        cursor=params.cursor,
    )
    return _fact_packet(ctx, Review.MIGRATION, params, page)


class PeersParams(PagedPacketParams):
    """The arguments of `peer-review-packet`."""

    limit: int = Field(100, ge=1, le=MAX_ROWS, description="Most peers of each sort")


@operation("peer-review-packet", for_viewers=True)
def peer_packet(ctx: RequestContext, params: PeersParams) -> PacketJson:
    """Gather the accounts that nobody has vouched for, and the people whom they might be."""
    with ctx.read() as gate:
        peers = peer_review.unverified_peers(gate)
        if params.cursor:
            last = gate.people.peer_row(params.cursor)
            if last is None:
                raise InvalidInput(f"{params.cursor!r} is not a `next_cursor` of this packet")
            peers = [p for p in peers if (p.display_name, p.id) > (last.display_name, last.id)]
        packet = peer_review.peer_packet(
            gate, peers, limit=params.limit, budget=_layout(ctx).budget
        )
    return _issued(ctx, packet)


class ReflectionWindowParams(Params):
    """The arguments that both commands for reflection packets take."""

    observer: Name | None = Field(None, description="Who reflects; by default the assistant")
    max_messages: int = Field(100, ge=1, le=MAX_ROWS, description="Most messages in a packet")


class ReflectionParams(ReflectionWindowParams):
    """The arguments of `reflection-packet`."""

    session: Name = Field(description="The session to reflect on")
    since_message_id: int | None = Field(
        None, ge=0, lt=1 << 62, description="Start after this message, not after the last reflected"
    )


@operation("reflection-packet", for_viewers=True)
def reflection_packet(ctx: RequestContext, params: ReflectionParams) -> PacketJson:
    """Gather the next messages of a session, to draw facts and a summary from."""
    with ctx.read() as gate:
        packet = _builder(ctx, gate, params).packet(
            _session_row(ctx, gate, params.session),
            since=params.since_message_id,
            max_messages=params.max_messages,
        )
    return _issued(ctx, packet)


class ReflectionsParams(ReflectionWindowParams):
    """The arguments of `reflection-maintenance`."""

    min_messages: int = Field(20, ge=0, description="Pass over sessions with fewer new messages")
    limit: int = Field(10, ge=1, le=200, description="Most packets on this page")
    cursor: int | None = Field(None, ge=0, description="The `next_cursor` of the page before")


@operation("reflection-maintenance", for_viewers=True)
def reflection_packets(ctx: RequestContext, params: ReflectionsParams) -> PacketJson:
    """Give a page of reflection packets, one for each session that is due, the latest first."""
    with ctx.read() as gate:
        observer = gate.people.person(gate.people.require(params.observer or ASSISTANT))
        due = [
            b for b in curation_state.reflection_backlogs(gate) if b.messages >= params.min_messages
        ]
        rest = [b for b in due if params.cursor is None or b.last_id < params.cursor]
        builder, packets, room = _builder(ctx, gate, params), [], _PAGE_CHARS
        for backlog in rest[: 1 if ctx.by_model else params.limit]:
            session = _session_row(ctx, gate, backlog.session)
            packets.append(builder.packet(session, max_messages=params.max_messages))
            room -= sum(len(row["content"]) for row in packets[-1].content["message_window"])
            if room < 0:
                break
        sessions = len(gate.sessions())
    issue_packets(ctx.store, ctx.viewer, packets)
    return PacketJson(
        schema="hermes-local-memory.reflection-maintenance-plan.v1",
        observer_peer_id=observer,
        policy={
            "min_messages": params.min_messages,
            "max_messages": params.max_messages,
            "run_before_consolidation": True,
        },
        counts={
            "sessions": sessions,
            "packets": len(packets),
            "unreflected_messages": sum(backlog.messages for backlog in due),
            "sessions_due": len(due),
        },
        packets=[packet.to_json() for packet in packets],
        next_cursor=rest[len(packets) - 1].last_id if len(packets) < len(rest) else None,
    )


def _layout(ctx: RequestContext) -> PacketLayout:
    return _BRIEF if ctx.by_model else _FULL


def _fact_packet(
    ctx: RequestContext, review: Review, params: FactScopeParams, page: PacketPage
) -> PacketJson:
    with ctx.read() as gate:
        packet = fact_packet_page(gate, review, params.scope(ctx, gate), page, _layout(ctx))
    return _issued(ctx, packet)


def _builder(
    ctx: RequestContext, gate: Gate, params: ReflectionWindowParams
) -> ReflectionPacketBuilder:
    observer = params.observer and gate.people.require(params.observer)
    return ReflectionPacketBuilder(gate, _layout(ctx), observer)


def _session_row(ctx: RequestContext, gate: Gate, session: str) -> Row:
    return {"id": session} if ctx.by_model else _row(SessionRow.of(gate.session(session)))


def _issued(ctx: RequestContext, packet: Packet) -> PacketJson:
    issue_packets(ctx.store, ctx.viewer, [packet])
    return PacketJson(packet.to_json())


MAX_FILE_BYTES = 4 << 20


@dataclass(frozen=True, slots=True)
class Validation:
    """Whether a patch was accepted, and if not, why."""

    valid: bool
    errors: list[str]


@dataclass(frozen=True, slots=True, kw_only=True)
class Patched:
    """What a patch did, or would do."""

    mode: str
    schema: str | None
    validation: Validation
    #: Counts, once the patch is applied; until then an empty list, as scripts expect.
    writes: dict[str, Any] | list[Any]
    #: The same counts, in a dry run.
    would_write: dict[str, Any] | None
    #: The id under which it waits for the owner.
    held: str | None
    skipped: list[str]
    replayed: bool
    changeset: int | None
    human_prompts: list[dict[str, Any]] | None
    patch: Mapping[str, Any] | None


def editor_for(ctx: RequestContext) -> Editor:
    return Editor(ctx.settings, by_model=ctx.by_model, must_wait=must_wait(ctx))


def patched(
    ctx: RequestContext, review: Review | None, patch: Mapping[str, Any], *, apply: bool
) -> Patched:
    """Apply or preview `patch` for any caller. A refusal is in the result, and is not raised."""
    done = apply_patch(
        ctx.store, ctx.change_meta("patch", apply=apply), editor_for(ctx), review, patch
    )
    prompts = done.patch.human_prompts if isinstance(done.patch, PeerPatch) else []
    is_valid, echoed = not done.errors, {"peer_id", "question", "suggested_aliases"}
    return Patched(
        mode="apply" if apply else "dry-run",
        schema=review and review.schema("patch"),
        validation=Validation(is_valid, done.errors),
        writes=done.outcome.writes or [] if apply else [],
        would_write=done.outcome.writes if is_valid and not apply else None,
        held=done.outcome.deferred_id,
        skipped=done.outcome.skipped,
        replayed=done.replayed,
        changeset=done.changeset,
        human_prompts=[prompt.model_dump(include=echoed) for prompt in prompts]
        if prompts or review is Review.PEERS
        else None,
        patch=patch if review is None and is_valid and not ctx.by_model else None,
    )


def _json_in(path: Path) -> object:
    return JsonReader(path).reply(read_text(path, MAX_FILE_BYTES))


class PatchFileParams(ReadsFiles, Previewed):
    """The arguments of each command that applies a patch."""

    file: Annotated[Path, Positional()] = Field(description="The patch as JSON; - is stdin")


def _applier(name: str, review: Review | None, summary: str) -> Operation[PatchFileParams, Patched]:
    def run(ctx: RequestContext, params: PatchFileParams) -> Patched:
        patch = as_object(_json_in(params.file), str(params.file))
        return patched(ctx, review, patch, apply=params.apply)

    run.__doc__ = f"{summary}\n\nIt is one changeset. One fault refuses all of it, and exits 1."
    return operation(name, Effect.WRITES, failed=lambda result: not result.validation.valid)(run)


apply_any = _applier(
    "apply-patch", None, "Apply a consolidation patch, or any that names its packet or its schema."
)
apply_reflection = _applier(
    "apply-reflection-patch", Review.REFLECTION, "Add candidate facts and a session's summary."
)
apply_candidates = _applier(
    "apply-candidate-review-patch", Review.CANDIDATES, "Promote or drop candidate facts."
)
apply_card = _applier("apply-card-review-patch", Review.CARD, "Replace a card after a review.")
apply_peers = _applier(
    "apply-peer-review-patch", Review.PEERS, "Move aliases, merge peers, and ask the owner."
)
apply_migration = _applier(
    "apply-honcho-migration-review-patch",
    Review.MIGRATION,
    "Sort the candidates that came from Honcho, and replace the card.",
)


class ReplaceCard(ReadsFiles):
    """The arguments of `card replace`."""

    peer: Name = Field(description="Whose card")
    observer: Name = Field(ASSISTANT, description="Who observed it")
    from_file: Path = Field(description="A JSON array of lines; - is stdin")


@operation("card replace", Effect.WRITES)
def replace_card(ctx: RequestContext, params: ReplaceCard) -> CardRow:
    """Replace a person's card with the lines in a file."""
    lines = _json_in(params.from_file)
    if not (isinstance(lines, list) and all(isinstance(line, str) for line in lines)):
        raise InvalidInput(f"{params.from_file} must be a JSON array of strings")
    patch = {
        "subject_peer_id": params.peer,
        "observer_peer_id": params.observer,
        "card_replace": list(dict.fromkeys(line for line in lines if line.strip())),
    }
    meta = ctx.change_meta("card replace")
    if errors := apply_patch(ctx.store, meta, editor_for(ctx), Review.CARD, patch).errors:
        raise PatchRefused(*errors)
    with ctx.read() as gate:
        subject, observer = map(gate.people.person, (params.peer, params.observer))
        return CardRow.of(subject, observer, FactScope(subject, observer).card(gate), gate.now)
