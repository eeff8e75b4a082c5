"""What the renderer and the admission boundary answer with."""

from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from hashlib import sha256
from typing import ClassVar, Literal

from ...model.refs import Ref

Form = Literal["compact", "expanded"]


def digest(text: str) -> str:
    """The SHA-256 of `text` in UTF-8, as every `…_sha256` field has it."""
    return sha256(text.encode()).hexdigest()


class RenderStatus(StrEnum):
    OK = "ok"
    INVALID_REQUEST = "invalid_request"
    UNSUPPORTED_SCOPE = "unsupported_scope"
    AMBIGUOUS = "ambiguous"
    REVOKED = "revoked"
    AUTHORITY_UNAVAILABLE = "authority_unavailable"
    AUTHORITY_CHANGED = "authority_changed"
    CONSTRAINT_UNSATISFIED = "constraint_unsatisfied"
    SEARCH_LIMIT_REACHED = "search_limit_reached"


@dataclass(frozen=True, slots=True)
class Citation:
    label: str  # as it stands between brackets in the body: a short ref
    ref: Ref
    source_sha256: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Segment:
    """One line of a body. Both ranges count code points, and exclude their end."""

    fact_id: str
    fact_sha256: str
    form: Form
    source: Ref
    span: tuple[int, int]
    output: tuple[int, int]
    #: Whether the span holds the value word for word. It is reported, not required.
    verbatim: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class Rendered:
    status: RenderStatus = RenderStatus.OK
    body: str
    language: str
    words: int
    segments: list[Segment]
    citations: list[Citation]
    #: Optional facts that were left out to meet the contract.
    omitted: list[str]
    candidates_tried: int
    revision: str


@dataclass(frozen=True, slots=True)
class NotRendered:
    """It names fields, and never quotes a fact or a source."""

    status: RenderStatus
    reason: str
    field: str | None = None
    body: ClassVar[None] = None


class Unrenderable(Exception):
    """Carries a `NotRendered` to the edge of this package, where it becomes the answer."""

    def __init__(self, status: RenderStatus, reason: str, field: str | None = None) -> None:
        super().__init__(reason)
        self.result = NotRendered(status, reason, field)


class Decision(StrEnum):
    ADMITTED = "admitted"
    # A fixed notice is delivered in place of the card.
    UNKNOWN = "unknown"
    CONFLICT = "conflict"
    REVIEW_REQUIRED = "review_required"
    UNSUPPORTED_INTENT = "unsupported_intent"
    WITHDRAWN = "withdrawn"
    ACCESS_UNAVAILABLE = "access_unavailable"
    AUTHORITY_UNAVAILABLE = "authority_unavailable"
    AUTHORITY_CHANGED = "authority_changed"
    # The sink is not called.
    INVALID_REQUEST = "invalid_request"
    CONSUMER_CHANGED = "consumer_changed"
    OUTPUT_CONSTRAINT = "output_constraint"


@dataclass(frozen=True, slots=True, kw_only=True)
class Envelope:
    """All that a sink is given. Only a card has citations and segments."""

    id: str
    decision: Decision
    language: str
    body: str
    body_sha256: str
    citations: list[Citation] = field(default_factory=list)
    segments: list[Segment] = field(default_factory=list)


@dataclass(frozen=True, slots=True, kw_only=True)
class Receipt:
    """For the application's log. It holds no text, and provenance only for a card."""

    decision: Decision
    at: datetime
    envelope_id: str | None = None
    body_sha256: str | None = None
    reviewer: str | None = None
    revision: str | None = None
    sources: tuple[Ref, ...] = ()
    reason: str | None = None
    field: str | None = None


@dataclass(frozen=True, slots=True)
class Handoff:
    status: Literal["not_attempted", "acknowledged", "unknown"]
    #: Why it is unknown. The sink may have the envelope all the same.
    reason: (
        Literal["sink_exception", "sink_timeout", "sink_ack_invalid", "sink_hash_mismatch"] | None
    ) = None
    detail: str | None = None


@dataclass(frozen=True, slots=True)
class Admission:
    decision: Decision
    envelope: Envelope | None
    receipt: Receipt
    handoff: Handoff

    @property
    def delivered(self) -> bool:
        """Whether the card itself reached the sink."""
        return self.decision is Decision.ADMITTED and self.handoff.status == "acknowledged"
