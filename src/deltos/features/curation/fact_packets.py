"""The four packets about one person's facts and card."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice

from ...model.errors import InvalidInput
from ...model.people import ASSISTANT
from ...model.records import Record, Status
from ...store import rows
from ...store.gate import Gate
from .packets import Layout, Packet, Review, Row, Shown, confidence_of, fitting, size_of
from .pairs import FactScope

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


@dataclass(frozen=True, slots=True, kw_only=True)
class Page:
    max_active: int
    max_candidates: int
    #: Only candidates from this source.
    source: str | None = None
    #: The `next_cursor` of the page before.
    cursor: str | None = None


def build(gate: Gate, review: Review, pair: FactScope, page: Page, layout: Layout) -> Packet:
    """One page. A cursor names the last facts shown, so a patch in between loses no fact."""
    if review is Review.MIGRATION:
        return _migration(gate, pair, page, layout)
    marks = _CURSOR.fullmatch(page.cursor or "0-0")
    if marks is None:
        raise InvalidInput(f"{page.cursor!r} is not a `next_cursor` of this packet")
    last_active, last_candidate = map(int, marks.groups())
    by_confidence = review is Review.CANDIDATES
    candidates = _after(
        gate, list(pair.facts(gate, Status.CANDIDATE, page.source)), last_candidate, by_confidence
    )
    older = (f for f in pair.facts(gate, Status.ACTIVE) if not last_active or f.id < last_active)
    active = list(islice(older, page.max_active + 1))
    packet = of(
        gate, review, pair, active[: page.max_active], candidates[: page.max_candidates], layout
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


def of(
    gate: Gate,
    review: Review,
    pair: FactScope,
    active: Sequence[Record],
    candidates: Sequence[Record],
    layout: Layout,
) -> Packet:
    """A packet with the card, and as many of these facts as fit."""
    lines = pair.card(gate)
    card = [line.text for line in lines]
    content: Row = {
        "subject_peer_id": gate.people.person(pair.subject),
        "observer_peer_id": gate.people.person(pair.observer or ASSISTANT),
        "current_card": card,
    }
    if review is Review.CONSOLIDATION:
        aliases = gate.people.aliases(of=pair.subject) if gate.viewer.is_operator else []
        content["known_aliases"] = [alias.alias for alias in aliases[:_MAX_ALIASES]]
    room = layout.budget - size_of(content)
    proposed = fitting((layout.fact(gate, fact) for fact in candidates), room * 2 // 3)
    known = fitting((layout.fact(gate, fact) for fact in active), room - size_of(proposed))
    shown = Shown(
        subject=pair.subject,
        observer=pair.observer,
        audience=pair.audience,
        facts=[fact.version for fact in (*active[: len(known)], *candidates[: len(proposed)])],
        card=[line.version for line in lines],
    )
    return Packet(review, content | {"active_facts": known, "candidate_facts": proposed}, shown)


def _migration(gate: Gate, pair: FactScope, page: Page, layout: Layout) -> Packet:
    half = replace(layout, budget=layout.budget // 2 - 900)
    first = build(gate, Review.CANDIDATES, pair, replace(page, max_active=50), half)
    second = build(gate, Review.CARD, pair, replace(page, source=None, cursor=None), half)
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

    last = rows.first(gate.db, "id = ?", last_id)
    later = [fact for fact in facts if last is None or rank(fact) < rank(last)]
    return sorted(later, key=rank, reverse=True)
