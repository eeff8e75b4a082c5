"""Building packets for review. A model gets short rows, in a size that fits a tool's result."""

from typing import Any

from pydantic import Field

from ..curation import fact_packets, identities, reflection
from ..curation.fact_packets import HONCHO_SOURCE, Page
from ..curation.packets import Layout, Packet, Review, Row, issue
from ..curation.pairs import Pair
from ..model.errors import InvalidInput
from ..model.people import ASSISTANT
from ..store.gate import Gate
from ..text.quoting import shorten
from .authorship import audience_for, subject_for
from .base import Call, Name, Params, operation
from .listings import FactRow, MessageRow, SessionRow

#: Any sensible number of rows may be asked for. It is the size that bounds a packet.
MAX_ROWS = 1_000_000
MAX_PACKET_CHARS = 400_000
_LONGEST_MESSAGE = 20_000
_PAGE_CHARS = 4_000_000


class Document(dict[str, Any]):
    """A packet, or a page of them. It is meant for a program, and is always shown as JSON."""


def _row(row: Any) -> Row:
    return {name: getattr(row, name) for name in row.__slots__}


_BRIEF = Layout(10_000)
_FULL = Layout(
    MAX_PACKET_CHARS,
    lambda gate, fact: _row(FactRow.of(gate, fact)),
    lambda gate, m: _row(MessageRow.of(gate, m)) | {"content": shorten(m.text, _LONGEST_MESSAGE)},
)


class OfPair(Params):
    peer: Name | None = Field(None, description="Whom it is about; by default the owner")
    observer: Name | None = Field(None, description="Only what this peer observed")
    audience: str | None = Field(
        None, description="Only what is meant for everyone, person:PEER or chat:KEY"
    )

    def pair(self, call: Call, gate: Gate) -> Pair:
        return Pair(
            subject_for(call, gate, self.peer),
            self.observer and gate.people.require(self.observer),
            audience_for(call, gate, self.audience) if self.audience else None,
        )


class Paged(Params):
    cursor: Name | None = Field(None, description="The `next_cursor` of the page before")


class Consolidation(Paged, OfPair):
    max_candidates: int = Field(100, ge=0, le=MAX_ROWS, description="Most candidate facts")
    max_active: int = Field(100, ge=0, le=MAX_ROWS, description="Most active facts")


@operation("consolidation-packet", for_viewers=True)
def consolidation_packet(call: Call, params: Consolidation) -> Document:
    """Gather a person's card and facts for review. Answer with `apply-patch`."""
    page = Page(
        max_active=params.max_active, max_candidates=params.max_candidates, cursor=params.cursor
    )
    return _of_pair(call, Review.CONSOLIDATION, params, page)


class Candidates(Paged, OfPair):
    source: Name | None = Field(None, description="Only candidates from this source")
    limit: int = Field(100, ge=1, le=MAX_ROWS, description="Most candidate facts")


@operation("candidate-review-packet", for_viewers=True)
def candidate_packet(call: Call, params: Candidates) -> Document:
    """Gather a person's candidate facts for review, the surest first."""
    page = Page(
        max_active=50, max_candidates=params.limit, source=params.source, cursor=params.cursor
    )
    return _of_pair(call, Review.CANDIDATES, params, page)


class CardReview(Paged, OfPair):
    max_active: int = Field(50, ge=0, le=MAX_ROWS, description="Most active facts")
    max_candidates: int = Field(50, ge=0, le=MAX_ROWS, description="Most candidate facts")


@operation("card-review-packet", for_viewers=True)
def card_packet(call: Call, params: CardReview) -> Document:
    """Gather a person's card, and the facts that it could show, for review."""
    page = Page(
        max_active=params.max_active, max_candidates=params.max_candidates, cursor=params.cursor
    )
    return _of_pair(call, Review.CARD, params, page)


class Migration(CardReview):
    source: Name = Field(HONCHO_SOURCE, description="The source of the imported candidates")
    max_candidates: int = Field(100, ge=0, le=MAX_ROWS, description="Most candidate facts")


@operation("honcho-migration-review-packet", for_viewers=True)
def migration_packet(call: Call, params: Migration) -> Document:
    """Gather the candidates that came from Honcho, and the card, for one review."""
    page = Page(
        max_active=params.max_active,
        max_candidates=params.max_candidates,
        source=params.source,
        cursor=params.cursor,
    )
    return _of_pair(call, Review.MIGRATION, params, page)


class Peers(Paged):
    limit: int = Field(100, ge=1, le=MAX_ROWS, description="Most peers of each sort")


@operation("peer-review-packet", for_viewers=True)
def peer_packet(call: Call, params: Peers) -> Document:
    """Gather the accounts that nobody has vouched for, and the people whom they might be."""
    with call.read() as gate:
        peers = identities.unverified(gate)
        if params.cursor:
            last = gate.people.peer_row(params.cursor)
            if last is None:
                raise InvalidInput(f"{params.cursor!r} is not a `next_cursor` of this packet")
            peers = [p for p in peers if (p.display_name, p.id) > (last.display_name, last.id)]
        packet = identities.build(gate, peers, limit=params.limit, budget=_layout(call).budget)
    return _issued(call, packet)


class Reflecting(Params):
    observer: Name | None = Field(None, description="Who reflects; by default the assistant")
    max_messages: int = Field(100, ge=1, le=MAX_ROWS, description="Most messages in a packet")


class Reflection(Reflecting):
    session: Name = Field(description="The session to reflect on")
    since_message_id: int | None = Field(
        None, ge=0, lt=1 << 62, description="Start after this message, not after the last reflected"
    )


@operation("reflection-packet", for_viewers=True)
def reflection_packet(call: Call, params: Reflection) -> Document:
    """Gather the next messages of a session, to draw facts and a summary from."""
    with call.read() as gate:
        packet = _builder(call, gate, params).packet(
            _session_row(call, gate, params.session),
            since=params.since_message_id,
            max_messages=params.max_messages,
        )
    return _issued(call, packet)


class Reflections(Reflecting):
    min_messages: int = Field(20, ge=0, description="Pass over sessions with fewer new messages")
    limit: int = Field(10, ge=1, le=200, description="Most packets on this page")
    cursor: int | None = Field(None, ge=0, description="The `next_cursor` of the page before")


@operation("reflection-maintenance", for_viewers=True)
def reflection_packets(call: Call, params: Reflections) -> Document:
    """Give a page of reflection packets, one for each session that is due, the latest first."""
    with call.read() as gate:
        observer = gate.people.person(gate.people.require(params.observer or ASSISTANT))
        due = [b for b in reflection.backlogs(gate) if b.messages >= params.min_messages]
        rest = [b for b in due if params.cursor is None or b.last_id < params.cursor]
        builder, packets, room = _builder(call, gate, params), [], _PAGE_CHARS
        for backlog in rest[: 1 if call.by_model else params.limit]:
            session = _session_row(call, gate, backlog.session)
            packets.append(builder.packet(session, max_messages=params.max_messages))
            room -= sum(len(row["content"]) for row in packets[-1].content["message_window"])
            if room < 0:
                break
        sessions = len(gate.sessions())
    issue(call.store, call.viewer, packets)
    return Document(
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


def _layout(call: Call) -> Layout:
    return _BRIEF if call.by_model else _FULL


def _of_pair(call: Call, review: Review, params: OfPair, page: Page) -> Document:
    with call.read() as gate:
        packet = fact_packets.build(gate, review, params.pair(call, gate), page, _layout(call))
    return _issued(call, packet)


def _builder(call: Call, gate: Gate, params: Reflecting) -> reflection.Builder:
    observer = params.observer and gate.people.require(params.observer)
    return reflection.Builder(gate, _layout(call), observer)


def _session_row(call: Call, gate: Gate, session: str) -> Row:
    return {"id": session} if call.by_model else _row(SessionRow.of(gate.session(session)))


def _issued(call: Call, packet: Packet) -> Document:
    issue(call.store, call.viewer, [packet])
    return Document(packet.to_json())
