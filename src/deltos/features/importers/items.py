"""The items that a reader makes of its source, and the counts of what became of them.

Items name people by handles, as records do.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import Any

from ...model.people import ASSISTANT, Audience, PeerKind, Speaker, Viewer
from ...model.records import Status

#: A message, by its session and its id in the source.
MessageKey = tuple[str, str]

ProgressCallback = Callable[[str, int, int | None], None]


@dataclass(frozen=True, slots=True)
class SourcePerson:
    """Someone whom records name by `handle`. A peer that has the handle already is unchanged."""

    handle: str
    name: str | None = None
    kind: PeerKind = PeerKind.HUMAN
    #: The id of their peer, where that is not the handle. The handle becomes its alias.
    peer: str | None = None
    link_source: str = "import"
    #: The operator chose `peer`, which outranks a link that was made automatically.
    chosen: bool = False
    #: The handle is a typed name, so one in another Unicode normal form is the same person.
    any_normal_form: bool = False
    created_at: datetime | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class SourceAccount:
    """A platform account that spoke to the host, to be registered as a live turn would do it."""

    speaker: Speaker
    viewer: Viewer


@dataclass(frozen=True, slots=True)
class SourceLink:
    """An alias, and the handle of the person whom it means."""

    alias: str
    to: str
    source: str | None
    verified: bool = False
    confidence: float = 1.0
    #: The two are one person for certain. If `alias` is taken, `to` joins whoever has it.
    mutual: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class SourceSession:
    """What a source says of a session besides its messages, which are enough to make one."""

    id: str
    #: By default its human members, who include everyone who wrote in the role `user`.
    audience: Audience | None = None
    members: Mapping[str, str] = field(default_factory=dict)  # handle: role
    started: datetime | None = None
    updated: datetime | None = None
    profile: str = "default"
    platform: str | None = None
    external_id: str | None = None
    title: str | None = None
    scope: str = "private"
    directory: str | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class SourceMessage:
    """One message, whose `id` is unique within its session."""

    session: str
    id: str
    author: str
    role: str
    at: datetime
    text: str
    #: Its line, in a source that has lines.
    line: int | None = None
    metadata: Mapping[str, Any] | None = None
    #: Set only by a plan: the secret filter has read this very text whole, and found nothing.
    is_masked: bool = False


@dataclass(frozen=True, slots=True)
class SourceActions:
    """What the assistant did in one of the owner's local turns."""

    session: str
    #: The id of the message that it answered.
    prompt: str
    #: As `text.actions.condense` writes it.
    text: str


@dataclass(frozen=True, slots=True, kw_only=True)
class SourceFact:
    """A fact about `subject`, with the messages that are its evidence."""

    name: str  # the same on every import
    text: str
    subject: str
    at: datetime
    source: str
    #: By default the subject or else the observer, whichever is a human; failing that, the owner.
    audience: Audience | None = None
    observer: str = ASSISTANT
    status: Status = Status.ACTIVE
    category: str = "note"
    confidence: float = 1.0
    valid_until: datetime | None = None
    session: str | None = None
    evidence: tuple[MessageKey, ...] = ()
    #: The name means nothing to anyone, so the same words under another name will do.
    interchangeable: bool = False
    metadata: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True, kw_only=True)
class SourceCard:
    """The lines of the card that `observer` keeps on `subject`."""

    subject: str
    observer: str
    lines: tuple[str, ...]
    at: datetime
    source: str
    audience: Audience | None = None  # by default as for a fact


@dataclass(frozen=True, slots=True, kw_only=True)
class SourceSummary:
    """A summary of a session, or of a run of its messages."""

    name: str
    session: str
    text: str
    at: datetime
    source: str
    #: The ids of its first and last message. Without, it covers all that was said before it.
    covers: tuple[str, str] | None = None
    model: str | None = None


@dataclass(frozen=True, slots=True)
class SourceWarning:
    """A warning for the operator, shown as it is."""

    text: str


@dataclass(frozen=True, slots=True)
class CountedWarning:
    """One occurrence of a warning that is shown with a count, such as "texts that were cut"."""

    kind: str


@dataclass(frozen=True, slots=True)
class LeftOut:
    """Things in the source that are not imported. `kind` is a plural, such as "tool calls".

    A reader yields one for whatever it passes over, and names what it does not know by the
    source's own word, so that a change of format shows in the report.
    """

    kind: str
    count: int = 1


SourceItem = (
    SourcePerson
    | SourceAccount
    | SourceLink
    | SourceSession
    | SourceMessage
    | SourceActions
    | SourceFact
    | SourceCard
    | SourceSummary
    | SourceWarning
    | CountedWarning
    | LeftOut
)


@dataclass(frozen=True, slots=True)
class ImportSource:
    """A source's items, which are read as they are iterated, and how to treat them.

    `label` becomes the `source` of its messages. `about` is printed, so it holds no secret.
    """

    label: str
    about: Mapping[str, Any]
    items: Iterable[SourceItem]
    #: The file or address, for messages about it.
    where: str
    #: Whether a message can have another id the next time.
    renumbers: bool = False
    #: Whether another source may hold the same turns, under a session id of its own.
    shares_turns: bool = False
    #: Whether its messages may come in any order, so that only their times give the right one.
    is_unordered: bool = False


class ItemOutcome(StrEnum):
    """What an import finds an item to be."""

    NEW = "new"
    KNOWN = "known"  # the store has it, perhaps corrected or retracted since
    FORGOTTEN = "forgotten"


@dataclass(frozen=True, slots=True)
class ImportCounts:
    """How many items of each kind had each outcome or were left out, and the warnings."""

    outcomes: Counter[tuple[str, ItemOutcome]] = field(default_factory=Counter)
    left_out: Counter[str] = field(default_factory=Counter)
    warning_counts: Counter[str] = field(default_factory=Counter)
    warnings: list[str] = field(default_factory=list)
    _counted: set[tuple[str, ...]] = field(default_factory=set)

    def add(self, kind: str, outcome: ItemOutcome, *key: str) -> None:
        """Count an item. One with a `key` counts once, however many names the source has for it."""
        if key:
            if (kind, *key) in self._counted:
                return
            self._counted.add((kind, *key))
        self.outcomes[kind, outcome] += 1

    def count_warning(self, kind: str) -> None:
        self.warning_counts[kind] += 1

    def leave_out(self, kind: str, count: int = 1) -> None:
        self.left_out[kind] += count
