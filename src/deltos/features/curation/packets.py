"""Review packets: what a reviewer is shown, and the four kinds about one person's facts and card.

Each packet that is handed out is remembered, so that its patch can be checked against it.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from itertools import islice
from typing import Any

from ...model.errors import InvalidInput, NotFound
from ...model.people import ASSISTANT, Audience, PeerKind, Viewer
from ...model.records import Kind, Record, Status
from ...model.refs import random_id
from ...retrieval.items import correction
from ...store import curation_state
from ...store.curation_state import StoredPacket
from ...store.gate import Gate, Selection
from ...store.people import PeerResolver
from ...store.store import Store
from ...text.quoting import one_line, shorten

_ENCODER = json.JSONEncoder(ensure_ascii=False)

Row = dict[str, Any]

HONCHO_SOURCE = "honcho-api-conclusion"

_CURSOR = re.compile(r"([0-9]{1,18})-([0-9]{1,18})")
_MAX_ALIASES = 50
_MIGRATION_PARTS = {
    "candidate_review_packet": (
        "review_high_signal_imports",
        "honcho_imports_are_first_migration_material",
    ),
    "card_review_packet": (
        "use_honcho_candidates_for_first_migration",
        "candidate_promotions_should_precede_card_rebuild",
    ),
}


class Review(StrEnum):
    """The kinds of review. Each has a packet and a patch."""

    CONSOLIDATION = "consolidation"
    CANDIDATES = "candidate-review"
    CARD = "card-review"
    MIGRATION = "honcho-migration-review"
    REFLECTION = "reflection"
    PEERS = "peer-review"

    def schema(self, half: str) -> str:
        """Return the schema id of the `packet` or the `patch`, as hermes-local-memory spells it."""
        return f"hermes-local-memory.{self}-{half}.v1"


@dataclass(frozen=True, kw_only=True)
class PacketSnapshot:
    """What a packet showed. Its patch is checked against this, never against a model's copy.

    It is stored as JSON under these field names.
    """

    subject: str | None = None
    observer: str | None = None
    audience: str | None = None
    #: Version ids.
    facts: Sequence[str] = ()
    card: Sequence[str] = ()
    session: str | None = None
    messages: Sequence[int] = ()
    #: How far the session had been reflected on.
    reflected: int = 0
    #: Each name under review, with the peer that it meant.
    aliases: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Packet:
    """The material for one review: `content` goes to the reviewer, and `shown` stays here."""

    review: Review
    content: Row
    shown: PacketSnapshot
    id: str = field(default_factory=lambda: f"packet_{random_id(12)}")

    def to_json(self) -> Row:
        rules: Row = {"patch_schema": self.review.schema("patch")}
        if self.review is Review.PEERS:
            rules["human_prompts_are_reported_not_written"] = False  # They become questions.
        return {
            "schema": self.review.schema("packet"),
            "packet_id": self.id,
            **self.content,
            "rules": rules | dict.fromkeys(["preserve_raw_history", *_RULES[self.review]], True),
        }


_RULES = {
    Review.CONSOLIDATION: ["do_not_infer_without_evidence", "keep_card_compact"],
    Review.CANDIDATES: [
        "prefer_promoting_high_signal_preferences",
        "do_not_bulk_promote_imported_candidates",
        "prefer_superseding_duplicates_over_deleting",
        "card_additions_should_be_compact",
    ],
    Review.CARD: [
        "migration_step",
        "card_replace_is_full_card",
        "keep_cards_compact",
        "remove_ephemeral_task_local_lines",
        "merge_duplicates",
        "facts_are_not_mutated_by_card_review",
    ],
    Review.MIGRATION: [
        "first_migration_step",
        "review_honcho_candidates_instead_of_ignoring_them",
        "do_not_bulk_promote_imported_candidates",
        "promote_only_high_signal_stable_facts",
        "retract_or_leave_noisy_candidates",
        "rebuild_card_from_selected_imported_memories",
    ],
    Review.REFLECTION: [
        "create_candidates_not_active_facts",
        "require_evidence_message_ids",
        "do_not_infer_private_sensitive_facts_without_explicit_evidence",
        "summaries_should_cover_only_packet_messages",
    ],
    Review.PEERS: [
        "agent_controls_peer_mapping",
        "ask_human_when_ambiguous",
        "prefer_alias_moves_over_raw_history_rewrites",
    ],
}


def brief_fact(gate: Gate, fact: Record) -> Row:
    """Return a fact as a short row for a model."""
    return {
        "id": fact.name,
        "content": one_line(fact.text),
        "kind": fact.details.category or "note",
        "confidence": None if fact.details.unrated else confidence_of(fact),
        "source": fact.source,
        "created_at": f"{gate.local(fact.at):%Y-%m-%d %H:%M}",
    }


def brief_message(gate: Gate, message: Record) -> Row:
    """Return a message as a short row. Only a person's words are evidence, so get more room."""
    row = {
        "id": message.id,
        "peer_id": gate.people.person(message.author),
        "role": message.role,
        "content": shorten(one_line(message.text[:8000]), 4000 if message.role == "user" else 600),
        "created_at": f"{gate.local(message.at):%Y-%m-%d %H:%M}",
    }
    corrected = correction(gate, message)
    return row | {"correction": corrected} if corrected else row


def confidence_of(fact: Record) -> float:
    return 1.0 if fact.details.confidence is None else fact.details.confidence


@dataclass(frozen=True, slots=True)
class PacketLayout:
    """How a packet's rows are written, and how many characters of JSON they may take."""

    budget: int
    fact: Callable[[Gate, Record], Row] = brief_fact
    message: Callable[[Gate, Record], Row] = brief_message


def json_size(value: object) -> int:
    return len(_ENCODER.encode(value)) + 2


def rows_within(rows: Iterable[Row], budget: int) -> list[Row]:
    """Return the first rows that fit `budget`, cutting the first if need be so paging moves on."""
    taken: list[Row] = []
    for row in rows:
        budget -= json_size(row)
        if budget < 0:
            if not taken and (text := row.get("content")):
                return [row | {"content": shorten(text, max(200, len(text) + budget))}]
            return taken or [row]
        taken.append(row)
    return taken


def issue_packets(store: Store, viewer: Viewer, packets: Sequence[Packet]) -> None:
    """Remember what `packets` show. This changes no memory, and leaves no journal entry."""
    if packets:
        holder = _holder(viewer)
        stored = [StoredPacket(p.id, p.review, holder, json.dumps(vars(p.shown))) for p in packets]
        with store.write_state() as writer:
            curation_state.save_packets(writer, stored)


@dataclass(frozen=True, slots=True)
class IssuedPacket:
    """A packet that was handed out earlier, as the store remembers it."""

    review: Review
    shown: PacketSnapshot
    #: The digest of the patch that has answered it.
    applied: str | None


def issued_packet(gate: Gate, packet_id: str) -> IssuedPacket:
    """Return a packet to the viewer who was given it, or to the operator."""
    stored = curation_state.packet(gate, packet_id)
    if stored is None or not (gate.viewer.is_operator or stored.viewer == _holder(gate.viewer)):
        raise NotFound(f"the packet {packet_id!r} is unknown or has expired; build a new one")
    return IssuedPacket(
        Review(stored.kind), PacketSnapshot(**json.loads(stored.snapshot)), stored.patch_digest
    )


def _holder(viewer: Viewer) -> str:
    return json.dumps([viewer.person, viewer.chat])


@dataclass(frozen=True, slots=True)
class FactScope:
    """The part of one person's facts and card that a review is about.

    Without an `observer` or an `audience`, it takes in every one that the viewer sees.
    """

    subject: str
    observer: str | None = None
    audience: Audience | None = None

    def contains(self, gate: Gate, record: Record) -> bool:
        people = gate.people
        return (
            people.same(record.subject, self.subject)
            and (self.observer is None or people.same(record.observer, self.observer))
            and (
                self.audience is None
                or canonical_audience(people, record.audience) == self._canonical_audience(gate)
            )
        )

    def facts(self, gate: Gate, status: Status, source: str | None = None) -> Iterator[Record]:
        """Yield the facts in scope with this status, the latest change first."""
        selection = Selection(
            kinds=[Kind.FACT],
            statuses=[status],
            subject=self.subject,
            observer=self.observer,
            source=source,
            newest_first=True,
        )
        return (fact for fact in self._narrowed(gate).scan(selection) if self.contains(gate, fact))

    def card(self, gate: Gate) -> list[Record]:
        lines = gate.card(self.subject, observer=self.observer)
        return [line for line in lines if self.contains(gate, line)]

    def default_audience(self, gate: Gate) -> Audience:
        """Return the audience for a new fact that rests on nothing else."""
        peer = gate.people.find(self.subject)
        if gate.viewer.is_operator and peer and peer.kind is PeerKind.HUMAN:
            return self.audience or Audience.person(self.subject)
        return self.audience or gate.viewer.audience

    def _narrowed(self, gate: Gate) -> Gate:
        """Narrow the operator's gate to the audience, so that the store skips most other facts."""
        if self.audience is None or not gate.viewer.is_operator:
            return gate
        person = self.audience.handle
        return gate.seen_by(Viewer(person, None if person else self.audience))

    def _canonical_audience(self, gate: Gate) -> Audience | None:
        return self.audience and canonical_audience(gate.people, self.audience)


def canonical_audience(people: PeerResolver, audience: Audience) -> Audience:
    """Return one spelling for an audience, the same under all of a person's handles."""
    return Audience.person(people.person(audience.handle)) if audience.handle else audience


@dataclass(frozen=True, slots=True, kw_only=True)
class PacketPage:
    """Which facts, and how many, go into one page of a packet."""

    max_active: int
    max_candidates: int
    #: Only candidates from this source.
    source: str | None = None
    #: The `next_cursor` of the page before.
    cursor: str | None = None


def fact_packet_page(
    gate: Gate, review: Review, scope: FactScope, page: PacketPage, layout: PacketLayout
) -> Packet:
    """Build one page. A cursor names the last facts shown, so a patch in between loses none."""
    if review is Review.MIGRATION:
        return _migration(gate, scope, page, layout)
    position = _CURSOR.fullmatch(page.cursor or "0-0")
    if position is None:
        raise InvalidInput(f"{page.cursor!r} is not a `next_cursor` of this packet")
    last_active, last_candidate = map(int, position.groups())
    by_confidence = review is Review.CANDIDATES
    candidates = _after(
        gate, list(scope.facts(gate, Status.CANDIDATE, page.source)), last_candidate, by_confidence
    )
    older = (f for f in scope.facts(gate, Status.ACTIVE) if not last_active or f.id < last_active)
    active = list(islice(older, page.max_active + 1))
    packet = fact_packet(
        gate, review, scope, active[: page.max_active], candidates[: page.max_candidates], layout
    )
    some_active, some_candidates = (
        len(packet.content[key]) for key in ("active_facts", "candidate_facts")
    )
    more = 0 < some_candidates < len(candidates)
    if some_candidates:
        last_candidate = candidates[some_candidates - 1].id
    if review is Review.CANDIDATES:  # whose active facts are only background
        packet.content["source_filter"] = page.source
    elif some_active:
        last_active, more = active[some_active - 1].id, more or some_active < len(active)
    packet.content["next_cursor"] = f"{last_active}-{last_candidate}" if more else None
    return packet


def fact_packet(
    gate: Gate,
    review: Review,
    scope: FactScope,
    active: Sequence[Record],
    candidates: Sequence[Record],
    layout: PacketLayout,
) -> Packet:
    """Build a packet with the card, and as many of these facts as fit."""
    lines = scope.card(gate)
    card = [line.text for line in lines]
    content: Row = {
        "subject_peer_id": gate.people.person(scope.subject),
        "observer_peer_id": gate.people.person(scope.observer or ASSISTANT),
        "current_card": card,
    }
    if review is Review.CONSOLIDATION:
        aliases = gate.people.aliases(of=scope.subject) if gate.viewer.is_operator else []
        content["known_aliases"] = [alias.alias for alias in aliases[:_MAX_ALIASES]]
    room = layout.budget - json_size(content)
    proposed = rows_within((layout.fact(gate, fact) for fact in candidates), room * 2 // 3)
    known = rows_within((layout.fact(gate, fact) for fact in active), room - json_size(proposed))
    shown = PacketSnapshot(
        subject=scope.subject,
        observer=scope.observer,
        audience=scope.audience,
        facts=[fact.version for fact in (*active[: len(known)], *candidates[: len(proposed)])],
        card=[line.version for line in lines],
    )
    return Packet(review, content | {"active_facts": known, "candidate_facts": proposed}, shown)


def _migration(gate: Gate, scope: FactScope, page: PacketPage, layout: PacketLayout) -> Packet:
    half = replace(layout, budget=layout.budget // 2 - 900)
    first = fact_packet_page(gate, Review.CANDIDATES, scope, replace(page, max_active=50), half)
    second = fact_packet_page(
        gate, Review.CARD, scope, replace(page, source=None, cursor=None), half
    )
    shown = replace(first.shown, facts=sorted({*first.shown.facts, *second.shown.facts}))
    keys = ("subject_peer_id", "observer_peer_id", "source_filter", "next_cursor")
    packet = Packet(Review.MIGRATION, {key: first.content[key] for key in keys}, shown)
    for (key, rules), part in zip(_MIGRATION_PARTS.items(), (first, second), strict=True):
        packet.content[key] = replace(part, id=packet.id).to_json()
        packet.content[key]["rules"] |= dict.fromkeys(rules, True)
    return packet


def _after(gate: Gate, facts: list[Record], last_id: int, by_confidence: bool) -> list[Record]:
    def rank(fact: Record) -> tuple[float, int]:
        return confidence_of(fact) if by_confidence else 0.0, fact.id

    last = next(iter(gate.by_ids([last_id])), None)
    later = [fact for fact in facts if last is None or rank(fact) < rank(last)]
    return sorted(later, key=rank, reverse=True)
