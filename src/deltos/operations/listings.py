"""Rows as listings and packets give them, with the keys of hermes-local-memory and some more."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Self

from ..memory.cards import in_order
from ..model.people import ASSISTANT, Alias, Peer, SessionInfo
from ..model.records import Record
from ..model.refs import Ref
from ..retrieval.items import correction
from ..store.gate import Gate
from .base import UtcStamp


def stamp(moment: datetime) -> str:
    """Format a time as hermes-local-memory does, in seconds and without a zone."""
    return UtcStamp(f"{moment:%Y-%m-%d %H:%M:%S}")


@dataclass(frozen=True, slots=True)
class PeerRow:
    """A peer, as `peers` lists it."""

    id: str
    display_name: str
    kind: str
    created_at: str
    metadata_json: str

    @classmethod
    def of(cls, peer: Peer) -> Self:
        return cls(
            peer.id, peer.display_name, peer.kind, stamp(peer.created_at), peer.metadata_json
        )


@dataclass(frozen=True, slots=True)
class AliasRow:
    """An alias with the peer that it resolves to, as `aliases` lists it."""

    alias: str
    peer_id: str
    source: str | None
    confidence: float
    verified: int
    created_at: str

    @classmethod
    def of(cls, gate: Gate, a: Alias) -> Self:
        peer = gate.people.person(a.alias)
        return cls(a.alias, peer, a.source, a.confidence, int(a.verified), stamp(a.created_at))


@dataclass(frozen=True, slots=True)
class SessionRow:
    """A conversation, as `sessions` lists it."""

    id: str
    profile_id: str
    platform: str | None
    external_id: str | None
    title: str | None
    scope: str
    created_at: str
    updated_at: str
    metadata_json: str
    audience: str
    directory: str | None
    pinned: bool

    @classmethod
    def of(cls, s: SessionInfo) -> Self:
        return cls(
            *(s.id, s.profile_id, s.platform, s.external_id, s.title, s.scope),
            *(stamp(s.created_at), stamp(s.updated_at), s.metadata_json),
            *(s.audience, s.directory, s.pinned),
        )


@dataclass(frozen=True, slots=True)
class MessageRow:
    """A message with any later correction, as `messages` lists it."""

    id: int
    session_id: str | None
    peer_id: str
    role: str | None
    content: str
    created_at: str
    source_message_id: str | None
    metadata_json: str
    ref: Ref
    correction: str | None

    @classmethod
    def of(cls, gate: Gate, m: Record) -> Self:
        return cls(
            *(m.id, m.session, gate.people.person(m.author), m.role, m.text, stamp(m.at)),
            *(m.source_id, json.dumps(m.details.metadata, ensure_ascii=False, sort_keys=True)),
            *(m.ref, correction(gate, m)),
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class FactRow:
    """A fact with the messages that it rests on, as `facts` lists it."""

    id: str
    subject_peer_id: str
    observer_peer_id: str
    scope: str = "global"
    scope_id: str | None = None
    kind: str
    content: str
    confidence: float | None
    status: str
    source: str
    evidence_message_ids: list[int]
    created_at: str
    updated_at: str
    ref: Ref
    audience: str

    @classmethod
    def of(cls, gate: Gate, fact: Record) -> Self:
        confidence = fact.details.confidence
        return cls(
            id=fact.name,
            subject_peer_id=gate.people.person(fact.subject or fact.author),
            observer_peer_id=gate.people.person(fact.observer or ASSISTANT),
            kind=fact.details.category or "note",
            content=fact.text,
            confidence=1.0 if confidence is None and not fact.details.unrated else confidence,
            status=fact.status,
            source=fact.source,
            evidence_message_ids=[message.id for message in gate.evidence(fact)],
            created_at=stamp(fact.at),
            updated_at=stamp(fact.written),
            ref=fact.ref,
            audience=fact.audience,
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class CardRow:
    """One observer's card of one person, as `cards` lists it."""

    subject_peer_id: str
    observer_peer_id: str
    scope: str = "global"
    scope_id: str = ""
    items: list[str]
    updated_at: str
    refs: list[Ref]

    @classmethod
    def of(cls, subject: str, observer: str, lines: Sequence[Record], now: datetime) -> Self:
        ordered = in_order(lines)
        return cls(
            subject_peer_id=subject,
            observer_peer_id=observer,
            items=[line.text for line in ordered],
            updated_at=stamp(max((line.written for line in lines), default=now)),
            refs=[line.ref for line in ordered],
        )
