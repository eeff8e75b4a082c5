"""What every packet has in common, and remembering what each one showed."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from ...model.errors import NotFound
from ...model.people import Viewer
from ...model.records import Record
from ...model.refs import random_id
from ...model.time import DAY, to_micros
from ...retrieval.items import correction
from ...store.changeset import ChangeMeta, Changeset
from ...store.gate import Gate
from ...store.store import Store
from ...text.quoting import one_line, shorten

KEPT_DAYS = 7
_MAX_KEPT = 5000
_ENCODER = json.JSONEncoder(ensure_ascii=False)

Row = dict[str, Any]


class Review(StrEnum):
    CONSOLIDATION = "consolidation"
    CANDIDATES = "candidate-review"
    CARD = "card-review"
    MIGRATION = "honcho-migration-review"
    REFLECTION = "reflection"
    PEERS = "peer-review"

    def schema(self, half: str) -> str:
        """The id of its `packet` or its `patch`, as hermes-local-memory spells it."""
        return f"hermes-local-memory.{self}-{half}.v1"


@dataclass(frozen=True, kw_only=True)
class Shown:
    """What a patch may rest on. It is checked against this, never against a model's copy."""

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
    review: Review
    content: Row
    shown: Shown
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
    return {
        "id": fact.name,
        "content": one_line(fact.text),
        "kind": fact.details.category or "note",
        "confidence": confidence_of(fact),
        "source": fact.source,
        "created_at": f"{fact.at:%Y-%m-%d %H:%M}",
    }


def brief_message(gate: Gate, message: Record) -> Row:
    """Only a person's words can be evidence, so the assistant's get less room."""
    row = {
        "id": message.id,
        "peer_id": gate.people.person(message.author),
        "role": message.role,
        "content": shorten(one_line(message.text[:8000]), 4000 if message.role == "user" else 600),
        "created_at": f"{message.at:%Y-%m-%d %H:%M}",
    }
    corrected = correction(gate, message)
    return row | {"correction": corrected} if corrected else row


def confidence_of(fact: Record) -> float:
    return 1.0 if fact.details.confidence is None else fact.details.confidence


@dataclass(frozen=True, slots=True)
class Layout:
    """How a packet's rows are written, and how many characters of JSON they may take."""

    budget: int
    fact: Callable[[Gate, Record], Row] = brief_fact
    message: Callable[[Gate, Record], Row] = brief_message


def size_of(value: object) -> int:
    return len(_ENCODER.encode(value)) + 2


def fitting(rows: Iterable[Row], budget: int) -> list[Row]:
    """The first rows that fit. The very first is cut if need be, so that paging moves on."""
    taken: list[Row] = []
    for row in rows:
        budget -= size_of(row)
        if budget < 0:
            if not taken and (text := row.get("content")):
                return [row | {"content": shorten(text, max(200, len(text) + budget))}]
            return taken or [row]
        taken.append(row)
    return taken


def issue(store: Store, viewer: Viewer, packets: Sequence[Packet]) -> None:
    """Remember what `packets` show. This changes no memory, and leaves no journal entry."""
    if not packets:
        return
    with store.write(ChangeMeta("curation", "packet")) as change:
        now = to_micros(change.now)
        change.db.execute(
            """DELETE FROM packets WHERE issued < max(?, coalesce(
                   (SELECT issued FROM packets ORDER BY issued DESC LIMIT 1 OFFSET ?), 0))""",
            (now - KEPT_DAYS * DAY, _MAX_KEPT),
        )
        change.db.executemany(
            "INSERT INTO packets VALUES (?, ?, ?, ?, ?, NULL)",
            [(p.id, p.review, _holder(viewer), now, json.dumps(vars(p.shown))) for p in packets],
        )


@dataclass(frozen=True, slots=True)
class Issued:
    review: Review
    shown: Shown
    #: The digest of the patch that has answered it.
    applied: str | None


def issued(gate: Gate, packet_id: str) -> Issued:
    """Only the viewer who was given a packet can answer it, and the operator."""
    row = gate.db.execute(
        "SELECT kind, shown, applied, viewer FROM packets WHERE id = ? AND issued >= ?",
        (packet_id, to_micros(gate.now) - KEPT_DAYS * DAY),
    ).fetchone()
    if row is None or not (gate.viewer.is_operator or row[3] == _holder(gate.viewer)):
        raise NotFound(f"the packet {packet_id!r} is unknown or has expired; build a new one")
    return Issued(Review(row[0]), Shown(**json.loads(row[1])), row[2])


def mark_applied(change: Changeset, packet_id: str, digest: str) -> None:
    change.db.execute("UPDATE packets SET applied = ? WHERE id = ?", (digest, packet_id))


def _holder(viewer: Viewer) -> str:
    return json.dumps([viewer.person, viewer.chat])
