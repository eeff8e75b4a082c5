"""A conversation as its host describes it, and the notes of what it has been shown."""

import json
import threading
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

from ..model import time
from ..model.people import Audience, SessionInfo, Speaker, Viewer
from ..store import impressions
from ..store.changeset import Changeset
from ..store.gate import Gate
from ..store.impressions import Impression, Injection
from .off_record import ChatNames


@dataclass(frozen=True, slots=True, kw_only=True)
class Conversation:
    """A conversation as its host describes it. Nothing here comes from a model or a message."""

    id: str
    #: Who speaks, unless a turn names someone else.
    speaker: Speaker
    #: The group that listens. `None` is a direct chat.
    chat: Audience | None = None
    #: Where what is said in `chat` is delivered, if that is several places.
    recipients: tuple[Audience, ...] = ()
    #: The key of the thread or topic within its chat, whose own history comes first.
    topic: str | None = None
    workspace: str | None = None
    #: The `source` of its messages.
    source: str = "session"
    #: False for one that only reads, such as a scheduled job's.
    is_recorded: bool = True
    profile: str = "default"
    platform: str | None = None
    external_id: str | None = None
    title: str | None = None
    #: Where the agent works, if that is on this machine.
    directory: str | None = None
    #: The project around that directory, as `store.projects.project_at` identifies it.
    repository: str | None = None
    #: Its model may be told only of work. See `Viewer.work_only`.
    work_only: bool = False
    #: Its model is given the memory files that the store mirrors, and need not be told of them.
    has_host_notes: bool = False

    def viewer(self, speaker: Speaker | None = None) -> Viewer:
        handle = (speaker or self.speaker).handle
        return Viewer(handle, self.chat, self.workspace, self.recipients, self.work_only)

    @property
    def names(self) -> ChatNames:
        return ChatNames.of(self.id, self.platform, self.external_id, self.chat)

    def info(self) -> SessionInfo:
        """Return the row that the store keeps for it, as of now."""
        now = time.now()
        return SessionInfo(
            id=self.id,
            audience=self.viewer().audience,
            created_at=now,
            updated_at=now,
            profile_id=self.profile,
            platform=self.platform,
            external_id=self.external_id,
            title=self.title,
            scope="group" if self.chat else "private",
            directory=self.directory,
            repository=self.repository,
            ended=False,
            metadata_json=json.dumps({"topic": self.topic} if self.topic else {}),
        )


class ImpressionBuffer:
    """What a conversation was shown, including the notes that wait for its next write.

    Giving a block only reads the store, so its notes are kept here. Several threads may use it.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._impressions: list[Impression] = []
        self._injections: list[Injection] = []

    def add(self, shown: Iterable[Impression], injection: Injection | None = None) -> None:
        """Note what was shown, and the cost of the block that showed it."""
        with self._lock:
            self._impressions += shown
            self._injections += [injection] if injection else []

    def mark(self, session: str, key: str) -> None:
        """Note something about a session that is no record, such as that it was given a notice."""
        self.add([Impression(session, key, 0, live=False, noticed=True)])

    def waiting(self) -> list[Impression]:
        """Return the impressions that are not saved yet."""
        with self._lock:
            return list(self._impressions)

    def has_mark(self, gate: Gate, session: str, key: str) -> bool:
        """Say whether a session has a mark, saved or not."""
        is_waiting = any((each.session, each.item) == (session, key) for each in self.waiting())
        return is_waiting or impressions.has_mark(gate, session, key)

    def shown(self, gate: Gate, session: str) -> list[Impression]:
        """Return the latest impression of each thing in a session, saved or not."""
        every = *impressions.in_session(gate, session), *self.waiting()
        return list({each.item: each for each in every if each.session == session}.values())

    def allowance_spent(self, gate: Gate, session: str) -> int:
        """Return the characters that a session's prompts have drawn since it was compressed."""
        with self._lock:
            waiting = sum(each.for_prompt for each in self._injections if each.session == session)
        return impressions.allowance_spent(gate, session) + waiting

    @contextmanager
    def saving(self, writing: AbstractContextManager[Changeset]) -> Iterator[Changeset]:
        """Open a changeset that saves the notes too. If it fails, they go on waiting."""
        shown, injections = self.waiting(), list[Injection]()
        try:
            with writing as change:
                # Taken under the write lock, or two threads that wait for it would both add them.
                with self._lock:
                    injections, self._injections = self._injections, []
                if shown:
                    impressions.save(change, shown)
                impressions.save_injections(change, injections)
                yield change
        except BaseException:
            with self._lock:
                self._injections[:0] = injections
            raise
        saved = set(map(id, shown))
        with self._lock:
            self._impressions = [each for each in self._impressions if id(each) not in saved]
