"""What recall answers with."""

from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import Any

from .records import Kind
from .refs import Ref


class SearchStatus(StrEnum):
    """Whether a search ran in full, in part or not at all, and whether it found anything."""

    OK = "ok"
    EMPTY = "empty"  # the search ran, and nothing matched
    DEGRADED = "degraded"  # it ran on words alone, or on part of the vectors; see `reason`
    UNAVAILABLE = "unavailable"  # it could not run; nothing is known


@dataclass(frozen=True, slots=True, kw_only=True)
class Item:
    """One memory, as a reader gets it. People are given by their peer ids."""

    ref: Ref
    kind: Kind
    text: str
    author: str
    at: datetime
    source_id: str | None
    source: str
    session: str | None = None
    role: str | None = None
    subject: str | None = None
    #: On an ended fact, its period. On the evidence or an echo of a fact that has ended or was
    #: corrected or retracted, what became of that fact.
    correction: str | None = None
    #: The passage that matched, where the text is long.
    excerpt: str | None = None
    #: How often its author said the same. It is always 1 for the assistant.
    repeats: int = 1
    score: float | None = None
    #: On request: what each feature added to the score, the largest first.
    why: dict[str, float] | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Recalled:
    """The result of `recall`, with the best item first."""

    status: SearchStatus
    items: list[Item]
    reason: str | None = None
    #: On request: why a given ref is not among the items.
    why_not: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Block:
    """What a turn is given. `text` is empty when there is nothing to say."""

    status: SearchStatus
    items: list[Item]
    text: str
    reason: str | None = None
    #: On request: how likely it seemed that the prompt is about something remembered.
    relevance: float | None = None


@dataclass(frozen=True, slots=True)
class Concern:
    """Something that `status` or `doctor` finds wrong, or suggests."""

    message: str
    #: The command that mends it.
    fix: str | None = None
    #: Whether it is only a suggestion, so that memory is well without it.
    optional: bool = False


@dataclass(frozen=True, slots=True)
class Finding:
    """The outcome of one check of `status`."""

    #: Shown under the check's name. No record's text belongs here.
    facts: dict[str, Any] = field(default_factory=dict)
    concerns: list[Concern] = field(default_factory=list)
