"""The one kind of record: an immutable version with an author, an audience and parents."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import IntEnum, StrEnum
from typing import Any

from .people import Audience
from .refs import DEFAULT_WORKSPACE, Ref

MAX_TEXT_BYTES = 1 << 20
MAX_PARENTS = 64
MAX_DEPTH = 64

#: The source of turns captured as they happen, and of entries of Hermes's own memory files.
LIVE_SOURCE = "hermes"
MIRROR_SOURCE = "hermes-memory"
#: The source of forgotten text that the operator has admitted again.
READMITTED_SOURCE = "readmitted"
#: The source of what is left of a message of which a part was forgotten.
REMAINDER_SOURCE = "remainder"
#: A message with one of these is written late, and has the place of the one that it cites.
COPY_SOURCES = (READMITTED_SOURCE, REMAINDER_SOURCE)
#: The source of the feedback record that keeps part of a message off its author's profile.
DISMISSAL_SOURCE = "dismissal"
#: What follows a prompt's name in that of the message which lists its turn's actions. The name is
#: the mark because every release stores and syncs it, and it outlasts an erasure.
ACTIONS_SUFFIX = "-actions"

Condition = str | bool | int


class Kind(StrEnum):
    """What a record is. The first four come from conversations, the rest from applications."""

    MESSAGE = "message"
    FACT = "fact"
    CARD = "card"
    SUMMARY = "summary"
    DOCUMENT = "document"
    OBSERVATION = "observation"
    HYPOTHESIS = "hypothesis"
    PROCEDURE = "procedure"
    TASK = "task"
    FEEDBACK = "feedback"
    LESSON = "lesson"


CONVERSATIONAL = frozenset({Kind.MESSAGE, Kind.FACT, Kind.CARD, Kind.SUMMARY})
TYPED = frozenset(Kind) - CONVERSATIONAL


class Status(StrEnum):
    """Whether a version is in force, awaits review or was taken back. A change is a new version."""

    ACTIVE = "active"
    CANDIDATE = "candidate"
    PENDING = "pending"
    SUPERSEDED = "superseded"
    RETRACTED = "retracted"
    UNDONE = "undone"


class Sort(StrEnum):
    """The category of a statement."""

    CONSTRAINT = "constraint"
    INSTRUCTION = "instruction"
    PREFERENCE = "preference"
    CIRCUMSTANCE = "circumstance"
    PLAN = "plan"


class VersionState(IntEnum):
    """What has happened to a version since it was written."""

    CURRENT = 0
    RIVAL = 1  # a concurrent correction that lost to the current one
    REPLACED = 2
    FORGOTTEN = 3


class Relation(StrEnum):
    """How a record depends on a parent."""

    DERIVES = "derives"
    INDEXES = "indexes"
    CITES = "cites"
    NAVIGATES = "navigates"

    @property
    def strong(self) -> bool:
        """Whether the child stops being served when its parent does."""
        return self in (Relation.DERIVES, Relation.INDEXES)


class Refusal(StrEnum):
    """Why the read gate does not serve a version."""

    UNKNOWN_REF = "unknown_ref"
    SOURCE_REVOKED = "source_revoked"
    VERSION_NOT_CURRENT = "version_not_current"
    CANDIDATE = "candidate"
    PENDING = "pending"
    SUPERSEDED = "superseded"
    RETRACTED = "retracted"
    UNDONE = "undone"
    CONTENT_MISSING = "content_missing"
    OUTSIDE_VALID_TIME = "outside_declared_valid_time"


@dataclass(frozen=True, slots=True)
class Parent:
    """A link from a version to one that it came from or points at."""

    ref: Ref
    relation: Relation = Relation.DERIVES


@dataclass(frozen=True, slots=True, kw_only=True)
class Details:
    """The optional fields of a record, stored as JSON. Erasing a record erases these too."""

    category: str | None = None  # of a fact: note, preference, identity…
    confidence: float | None = None  # as declared; never ranked on
    #: Whoever proposed the fact said that they could give no confidence.
    unrated: bool = False
    valid_from: datetime | None = None  # inclusive
    valid_until: datetime | None = None  # exclusive
    observed_at: datetime | None = None
    aliases: tuple[str, ...] = ()
    preconditions: Mapping[str, Condition] = field(default_factory=dict)
    position: int | None = None  # of a card line
    searchable: bool = True
    fingerprint: str | None = None  # stands in for the text of a pruned message
    metadata: Mapping[str, Any] = field(default_factory=dict)
    #: Of a fact: the requests that it bears on. They are searched, and never injected.
    applies_to: tuple[str, ...] = ()
    #: Of a fact: 1 if it is a detail, 2 if it is useful, 3 if it is costly to miss.
    importance: int | None = None
    #: Of a fact: its subject wants it on their profile always, or never.
    pinned: bool = False
    dismissed: bool = False
    #: Of a fact with an end: the name of the fact that follows it. Neither depends on the other.
    successor: str | None = None
    #: The characters of its parent that a dismissal is about.
    span: tuple[int, int] | None = None

    def valid_at(self, moment: datetime) -> bool:
        begun = self.valid_from is None or self.valid_from <= moment
        return begun and (self.valid_until is None or moment < self.valid_until)


NO_DETAILS = Details()


@dataclass(frozen=True, slots=True, kw_only=True)
class Content:
    """What a version holds. `author`, `subject` and `observer` are handles."""

    kind: Kind
    text: str
    author: str
    audience: Audience
    at: datetime  # when it was said
    workspace: str = DEFAULT_WORKSPACE
    status: Status = Status.ACTIVE
    subject: str | None = None
    observer: str | None = None
    role: str | None = None  # of a message: user or assistant
    session: str | None = None
    source: str = "manual"
    source_id: str | None = None
    details: Details = NO_DETAILS


@dataclass(frozen=True, slots=True, kw_only=True)
class Draft(Content):
    """A version that is yet to be written. Without a `name` it starts a new record."""

    name: str | None = None
    parents: tuple[Parent, ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class Record(Content):
    """A stored version. Its text is empty once it has been erased or pruned."""

    id: int  # local to this store; for a message, the id that patches cite
    name: str
    version: str
    #: The version that first held this content. A change of status keeps it and so does an
    #: undo, which is how things derived from the content come back with it.
    basis: str
    written: datetime
    state: VersionState
    derived: bool  # has a strong parent

    @property
    def ref(self) -> Ref:
        return Ref.of(self.workspace, self.name, self.version)

    @property
    def is_action(self) -> bool:
        """Whether it lists what the assistant did in a turn, and is nothing that anyone said."""
        return self.kind is Kind.MESSAGE and self.name.endswith(ACTIONS_SUFFIX)

    @property
    def is_dismissal(self) -> bool:
        """Whether it only keeps part of a message off a profile, and is no memory itself."""
        return self.kind is Kind.FEEDBACK and self.source == DISMISSAL_SOURCE
