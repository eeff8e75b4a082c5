"""The items that a reader makes of its source, and the plan that collects and checks them.

Items name people by handles, as records do. Nothing here touches the store.
"""

import json
import pickle
import sqlite3
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from difflib import get_close_matches
from enum import StrEnum
from functools import cached_property
from pathlib import Path
from typing import Any, Self, TypeVar

from ...model.errors import Unavailable
from ...model.people import ASSISTANT, Audience, PeerKind, Speaker, Viewer
from ...model.records import Details, Status
from ...model.time import from_micros, to_micros
from ...store.validation import sanitised_details
from ...text.folding import compose, storable
from ...text.messages import CUT_MARK, MAX_MESSAGE_CHARS
from ...text.secrets import remove_secrets
from .reading import (
    BadSource,
    SourceRow,
    read_json,
)

#: A message, by its session and its id in the source.
MessageKey = tuple[str, str]

_SECTIONS = ("peers", "patterns", "display_names", "kinds")

ProgressCallback = Callable[[str, int, int | None], None]

#: How far apart two programs may have stamped one message.
MAX_CLOCK_SKEW = timedelta(minutes=30)
#: Such a summary would outlast the forgetting of a message that it covers.
UNTRACEABLE_SUMMARIES = "summaries left out, because their messages come from another source"

_SCHEMA = """
PRAGMA journal_mode = OFF;
PRAGMA cache_size = -16000;
CREATE TABLE messages (session, id, author, role, at, text, line, metadata);
CREATE UNIQUE INDEX origins ON messages (session, id);
CREATE TABLE conversations (id PRIMARY KEY, value);
CREATE TABLE knowledge (kind, value);
BEGIN;
"""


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
    """One occurrence of a warning that is shown with a count, such as "empty facts, left out"."""

    kind: str


SourceItem = (
    SourcePerson
    | SourceAccount
    | SourceLink
    | SourceSession
    | SourceMessage
    | SourceFact
    | SourceCard
    | SourceSummary
    | SourceWarning
    | CountedWarning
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


@dataclass(frozen=True)
class IdentityMap:
    """The operator's file that says which peer each of a source's names means."""

    peers: Mapping[str, str] = field(default_factory=dict)
    #: Like `peers`, but a final `*` matches any ending. The first match wins.
    patterns: Mapping[str, str] = field(default_factory=dict)
    display_names: Mapping[str, str] = field(default_factory=dict)
    kinds: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def load(cls, path: Path | None) -> Self:
        if path is None:
            return cls()
        values = read_json(path)
        entry = SourceRow(values, path)
        if values and not any(section in entry for section in _SECTIONS):
            raise entry.error(f"an identity map has the keys {', '.join(_SECTIONS)}")
        absent = [section for section in _SECTIONS if section not in entry]
        for key in values:  # A note is harmless. A misspelt section would be dropped unseen.
            if meant := get_close_matches(key.lower(), absent, 1, cutoff=0.75):
                raise entry.error(f"unknown key {key!r}; did you mean {meant[0]!r}?")
        peers, patterns, names, kinds = (_names_in(entry, section) for section in _SECTIONS)
        for peer, kind in kinds.items():
            if kind.lower() not in tuple(PeerKind):
                raise entry.error(f"the kind of {peer!r} must be one of {', '.join(PeerKind)}")
        return cls(peers, patterns, names, kinds)

    def peer_for(self, handle: str) -> str | None:
        """Return the peer that the map gives `handle`, in whichever Unicode normal form."""
        matches = (peer for pattern, peer in self.patterns.items() if _matches(pattern, handle))
        return (
            self.peers.get(handle)
            or self._composed_peers.get(compose(handle))
            or next(matches, None)
        )

    @cached_property
    def _composed_peers(self) -> dict[str, str]:
        return {compose(name): peer for name, peer in self.peers.items()}

    def unmatched(self, people: Collection[SourcePerson]) -> list[str]:
        """Return a warning for each entry that names none of `people`, as a misspelt one would."""
        handles = {compose(person.handle) for person in people}
        peers = {person.peer or person.handle for person in people}
        unused = [name for name in self.peers if compose(name) not in handles]
        unused += [p for p in self.patterns if not any(_matches(p, handle) for handle in handles)]
        unused += [peer for peer in {**self.display_names, **self.kinds} if peer not in peers]
        return [f"the identity map's {name!r} matches nobody in the source" for name in unused]

    def applied_to(self, person: SourcePerson) -> SourcePerson:
        if peer := self.peer_for(person.handle):
            person = replace(person, peer=peer, chosen=True)
        peer = person.peer or person.handle
        return replace(
            person,
            name=self.display_names.get(peer, person.name),
            kind=PeerKind(self.kinds.get(peer, person.kind).lower()),
        )


def _names_in(entry: SourceRow, section: str) -> dict[str, str]:
    pairs = entry.mapping(section).items()
    return {key.strip(): entry.wrap({key: value}).name(key) for key, value in pairs}


def _matches(pattern: str, handle: str) -> bool:
    pattern, handle = compose(pattern), compose(handle)
    return pattern == handle or (pattern.endswith("*") and handle.startswith(pattern[:-1]))


class ItemOutcome(StrEnum):
    """What an import finds an item to be."""

    NEW = "new"
    KNOWN = "known"  # the store has it, perhaps corrected or retracted since
    FORGOTTEN = "forgotten"


@dataclass(frozen=True, slots=True)
class ImportCounts:
    """How many items of each kind had each outcome, and the warnings of one import."""

    outcomes: Counter[tuple[str, ItemOutcome]] = field(default_factory=Counter)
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


K = TypeVar("K", SourceFact, SourceCard, SourceSummary)


class ImportPlan:
    """What an import would bring, without secrets.

    People are held in memory. The rest is in a nameless temporary database, which goes when
    the plan is closed or the process dies, so that a source of any size is read only once.
    """

    def __init__(
        self, source: ImportSource, identities: IdentityMap, progress: ProgressCallback
    ) -> None:
        self.source = source
        self.people: dict[str, SourcePerson] = {}
        self.accounts: dict[str, SourceAccount] = {}
        self.links: dict[str, SourceLink] = {}
        self.counts = ImportCounts()
        self._identities = identities
        self._db = sqlite3.connect("", isolation_level=None)
        try:
            self._db.executescript(_SCHEMA)
            for done, item in enumerate(source.items):
                self._add(item)
                if done % 1000 == 0:
                    progress(f"Reading {source.label}", done, None)
            self._db.execute(
                "INSERT OR IGNORE INTO conversations SELECT DISTINCT session, NULL FROM messages"
            )
        except BaseException as error:
            self.close()
            if isinstance(error, sqlite3.OperationalError):
                raise Unavailable(
                    f"the plan cannot be kept in the temporary folder ({error}); free some space "
                    "there, or set TMPDIR"
                ) from error
            raise

    def close(self) -> None:
        self._db.close()

    def count(self, kind: type) -> int:
        tables = {SourceMessage: "messages", SourceSession: "conversations"}
        table = tables.get(kind, f"knowledge WHERE kind = '{kind.__name__}'")
        return int(self._db.execute(f"SELECT count(*) FROM {table}").fetchone()[0])

    def messages(self) -> Iterator[SourceMessage]:
        """Yield the messages in the source's order."""
        for row in self._db.execute("SELECT * FROM messages ORDER BY rowid"):
            session, id_, author, role, at, text, line, metadata = row
            metadata = metadata and json.loads(metadata)
            yield SourceMessage(session, id_, author, role, from_micros(at), text, line, metadata)

    def contains(self, session: str, id_: str | None) -> bool:
        found = self._db.execute(
            "SELECT 1 FROM messages WHERE session = ? AND id = ?", (session, id_)
        )
        return found.fetchone() is not None

    def drop_duplicates_of(self, other: "ImportPlan") -> None:
        """Drop the messages that `other` has too, under its own ids and at about the same time."""
        theirs = other._db  # noqa: SLF001 (another plan's scratch file)
        theirs.execute("CREATE INDEX by_time ON messages (at)")
        same = """SELECT 1 FROM messages
                  WHERE at BETWEEN ?1 - ?4 AND ?1 + ?4 AND role = ?2 AND text = ?3"""
        leeway = MAX_CLOCK_SKEW // timedelta(microseconds=1)
        said = self._db.execute("SELECT rowid, session, at, role, text FROM messages")
        duplicates = {
            rowid: session
            for rowid, session, *words in said
            if theirs.execute(same, (*words, leeway)).fetchone()
        }
        self._db.executemany("DELETE FROM messages WHERE rowid = ?", zip(duplicates))
        self.counts.warning_counts[f"messages that come with {other.source.label} instead"] += len(
            duplicates
        )
        split_sessions = set(duplicates.values())
        query = "SELECT rowid, value FROM knowledge WHERE kind = ?"
        summaries = self._db.execute(query, (SourceSummary.__name__,))
        for rowid, value in summaries.fetchall():
            if pickle.loads(value).session in split_sessions:
                self._db.execute("DELETE FROM knowledge WHERE rowid = ?", (rowid,))
                self.counts.count_warning(UNTRACEABLE_SUMMARIES)

    def items_of(self, kind: type[K]) -> Iterator[K]:
        found = self._db.execute("SELECT value FROM knowledge WHERE kind = ?", (kind.__name__,))
        return (pickle.loads(value) for (value,) in found)

    def conversations(self) -> Iterator[SourceSession]:
        """Yield each session, with its authors among its members and its times filled in."""
        for session, value in self._db.execute("SELECT * FROM conversations ORDER BY rowid"):
            yield self._completed(pickle.loads(value) if value else SourceSession(id=session))

    def _completed(self, given: SourceSession) -> SourceSession:
        members = dict(given.members)
        timestamps = [timestamp for timestamp in (given.started, given.updated) if timestamp]
        for author, role, first, last in self._db.execute(
            """SELECT author, max(role), min(at), max(at) FROM messages WHERE session = ?
               GROUP BY author ORDER BY min(rowid)""",
            (given.id,),
        ):
            members.setdefault(author, "participant" if role == "user" else "assistant")
            timestamps += from_micros(first), from_micros(last)
        for handle, role in members.items():
            person = self.people.get(handle)
            if role == "participant" and person and person.kind is PeerKind.AI:
                members[handle] = "assistant"
        started, updated = min(timestamps, default=None), max(timestamps, default=None)
        return replace(given, members=members, started=started, updated=updated)

    def _add(self, item: SourceItem) -> None:
        match item:
            case SourceMessage():
                self._add_message(item)
            case SourcePerson():
                self.people[item.handle] = self._identities.applied_to(
                    replace(item, metadata=_clean_metadata(item.metadata))
                )
            case SourceAccount(speaker):
                self.accounts.setdefault(speaker.handle, item)
                if self._identities.peer_for(speaker.handle):
                    self._add(SourcePerson(speaker.handle, speaker.name))
            case SourceLink():
                self.links[item.alias] = item
            case SourceSession():
                self._add_conversation(item)
            case SourceCard():
                if lines := tuple(filter(None, map(self._clean_text, item.lines))):
                    self._add_item(replace(item, lines=lines))
            case SourceFact() | SourceSummary():
                if text := self._clean_text(item.text):
                    self._add_item(replace(item, text=text))
                else:
                    self.counts.count_warning("empty facts or summaries, left out")
            case SourceWarning(text):
                self.counts.warnings.append(text)
            case CountedWarning(kind):
                self.counts.count_warning(kind)

    def _add_conversation(self, given: SourceSession) -> None:
        checked = replace(
            given,
            title=given.title and self._clean_text(given.title),
            platform=given.platform and self._clean_text(given.platform),
            external_id=given.external_id and storable(given.external_id),
            metadata=_clean_metadata(given.metadata),
        )
        self._db.execute(
            "REPLACE INTO conversations VALUES (?, ?)", (given.id, pickle.dumps(checked))
        )

    def _add_item(self, item: SourceFact | SourceCard | SourceSummary) -> None:
        if isinstance(item, SourceFact):
            item = replace(item, metadata=_clean_metadata(item.metadata))
        row = type(item).__name__, pickle.dumps(item)
        self._db.execute("INSERT INTO knowledge VALUES (?, ?)", row)

    def _add_message(self, m: SourceMessage) -> None:
        text = self._clean_text(m.text)
        if not text:
            self.counts.count_warning("messages without text, left out")
            return
        metadata = json.dumps(_clean_metadata(m.metadata)) if m.metadata else None
        row = m.session, m.id, m.author, m.role, to_micros(m.at), text, m.line, metadata
        added = self._db.execute("INSERT OR IGNORE INTO messages VALUES (?,?,?,?,?,?,?,?)", row)
        if added.rowcount:
            return
        author, earlier, line = self._db.execute(
            "SELECT author, text, line FROM messages WHERE session = ? AND id = ?", row[:2]
        ).fetchone()
        if (author, earlier) != (m.author, text):
            cause = f"the id {m.id!r} is used for two different messages of session {m.session!r}"
            first = f"; the first is on line {line}" if line and line != m.line else ""
            raise BadSource(self.source.where, cause + first, m.line)
        self.counts.count_warning("messages that the source holds twice, taken once")

    def _clean_text(self, given: str) -> str:
        # Secrets go before the cut, which could otherwise leave half of one unrecognised.
        whole = storable(given.strip()[: 2 * MAX_MESSAGE_CHARS])
        text = remove_secrets(whole)
        if text != whole:
            self.counts.count_warning("texts with a secret removed")
        if len(text) > MAX_MESSAGE_CHARS and text[MAX_MESSAGE_CHARS:] != CUT_MARK:
            self.counts.count_warning(f"texts cut at {MAX_MESSAGE_CHARS:,} characters")
            return text[:MAX_MESSAGE_CHARS] + CUT_MARK
        return text.strip()


def _clean_metadata(metadata: Mapping[str, Any]) -> Mapping[str, Any]:
    return sanitised_details(Details(metadata=metadata)).metadata if metadata else {}
