"""What a reader makes of its source. People are named by handles, as records name them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from ...model.people import ASSISTANT, Audience, PeerKind, Speaker, Viewer
from ...model.records import Status

#: A message, by its session and its id in the source.
Origin = tuple[str, str]


@dataclass(frozen=True, slots=True)
class Person:
    """Someone whom records name by `handle`. Whoever the store knows by it stays as they are."""

    handle: str
    name: str | None = None
    kind: PeerKind = PeerKind.HUMAN
    #: The id of their peer, where that is not the handle. The handle becomes its alias.
    peer: str | None = None
    link_source: str = "import"
    #: The operator chose `peer`, which outranks a link that was made automatically.
    chosen: bool = False
    created_at: datetime | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Account:
    """Someone who spoke to Hermes, to be enrolled as a live turn would enrol them."""

    speaker: Speaker
    viewer: Viewer


@dataclass(frozen=True, slots=True)
class Link:
    alias: str
    to: str
    source: str | None
    verified: bool = False
    confidence: float = 1.0
    #: The two are one person for certain. If `alias` is taken, `to` joins whoever has it.
    mutual: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class Conversation:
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
class Message:
    session: str
    id: str
    author: str
    role: str
    at: datetime
    text: str
    #: Its line, in a source that has lines.
    line: int | None = None
    metadata: Mapping[str, Any] | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Fact:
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
    session: str | None = None
    evidence: tuple[Origin, ...] = ()
    #: The name means nothing to anyone, so the same words under another name will do.
    interchangeable: bool = False
    metadata: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True, kw_only=True)
class Card:
    subject: str
    observer: str
    lines: tuple[str, ...]
    at: datetime
    source: str
    audience: Audience | None = None  # by default as for a fact


@dataclass(frozen=True, slots=True, kw_only=True)
class Summary:
    name: str
    session: str
    text: str
    at: datetime
    source: str
    #: The ids of its first and last message. Without, it covers all that was said before it.
    covers: tuple[str, str] | None = None
    model: str | None = None


@dataclass(frozen=True, slots=True)
class Remark:
    """Something that the operator should know."""

    text: str


@dataclass(frozen=True, slots=True)
class Case:
    """One of a kind that the operator is given a count of, such as "empty facts, left out"."""

    kind: str


Item = Person | Account | Link | Conversation | Message | Fact | Card | Summary | Remark | Case


@dataclass(frozen=True, slots=True)
class Source:
    """`label` is the source of its messages. `about` is shown, so it holds no key."""

    label: str
    about: Mapping[str, Any]
    items: Iterable[Item]
    #: The file or address, for messages about it.
    where: str
    #: Whether a message can have another id the next time.
    renumbers: bool = False
    #: Whether another source may hold the same turns, under a session id of its own.
    shares_turns: bool = False
