"""People, conversations, audiences and viewers.

A *handle* is the name under which something was filed: a platform id such as
`telegram:1001`, a peer's id, or `user` for the owner. Records keep their handle
for good. Which person it means is looked up at each read.
"""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Self

from .errors import InvalidInput
from .refs import TypedText

OWNER = "user"
ASSISTANT = "ai"
#: Starts the source of an alias that goes along with an account; the account follows it.
WITH_ACCOUNT = "with "


class PeerKind(StrEnum):
    """Whether a peer is a human or a program."""

    HUMAN = "human"
    AI = "ai"
    GROUP = "group"
    SYSTEM = "system"


@dataclass(frozen=True, slots=True)
class Peer:
    """A person or an assistant, under the id that all their aliases resolve to."""

    id: str
    display_name: str
    kind: PeerKind
    created_at: datetime
    metadata_json: str = "{}"


@dataclass(frozen=True, slots=True)
class Alias:
    """Another name for a peer, such as a platform id."""

    alias: str
    peer_id: str
    source: str | None
    confidence: float
    verified: bool
    created_at: datetime

    @property
    def went_with(self) -> str | None:
        """The account whose link took this name along, if it was not linked by itself."""
        source = self.source or ""
        return source.removeprefix(WITH_ACCOUNT) if source.startswith(WITH_ACCOUNT) else None


class Audience(TypedText):
    """Who may know: `person:HANDLE`, `chat:KEY` or `everyone` on the profile."""

    __slots__ = ()

    @classmethod
    def person(cls, handle: str) -> Self:
        return cls(f"person:{handle}")

    @classmethod
    def chat(cls, key: str) -> Self:
        return cls(f"chat:{key}")

    @classmethod
    def parse(cls, text: str) -> Self:
        kind, _, name = text.partition(":")
        if text != "everyone" and not (kind in {"person", "chat"} and name):
            raise InvalidInput(f"{text!r} is no audience: use everyone, person:PEER or chat:KEY")
        return cls(text)

    @property
    def handle(self) -> str | None:
        """The person, if this audience is one."""
        return self.removeprefix("person:") if self.startswith("person:") else None


EVERYONE = Audience("everyone")


@dataclass(frozen=True, slots=True, kw_only=True)
class SessionInfo:
    """What the store keeps about one conversation, apart from its messages."""

    id: str
    audience: Audience
    created_at: datetime
    updated_at: datetime
    profile_id: str = "default"
    platform: str | None = None
    external_id: str | None = None
    title: str | None = None
    scope: str = "private"
    directory: str | None = None
    #: The project: a remote such as `github.com/acme/shop`, or a path.
    repository: str | None = None
    pinned: bool = False
    ended: bool = True
    metadata_json: str = "{}"


@dataclass(frozen=True, slots=True)
class Member:
    """A person's part in a session."""

    session: str
    handle: str
    role: str
    joined_at: datetime


@dataclass(frozen=True, slots=True)
class Viewer:
    """On whose behalf a read or write is made. It comes from the host, never from a model.

    With a `chat`, the viewer is that group and `person` is only who is speaking.
    With neither, it is the operator. A `workspace` confines it to that one.
    """

    person: str | None = None
    chat: Audience | None = None
    workspace: str | None = None
    #: The people and chats that `chat` is passed on to. It also sees what all of them may.
    recipients: tuple[Audience, ...] = ()
    #: Of what it may see, it gets only what was said in a project, and rules given at a terminal.
    work_only: bool = False

    @property
    def is_operator(self) -> bool:
        return self.person is None and self.chat is None

    @property
    def audience(self) -> Audience:
        """The audience of what is said in this viewer's conversation."""
        return self.chat or Audience.person(self.person or OWNER)


OPERATOR = Viewer()


@dataclass(frozen=True, slots=True)
class Speaker:
    """The account that wrote a turn, as its host names it."""

    handle: str
    name: str | None = None
    #: Another id that the platform gives the same account.
    other_handle: str | None = None
    #: The caller named a known peer, not an account, so no setting may link it to another.
    is_resolved: bool = False
    #: A program wrote the turn, so only a link that names this account makes it a person.
    is_bot: bool = False
