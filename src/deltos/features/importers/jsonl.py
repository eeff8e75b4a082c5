"""Reading Deltos's two JSON Lines formats: plain messages, and the export of a store.

A message is {"id", "session", "author", "role", "at", "text"}. An export's versions keep their
ids, so it needs no plan and nothing in it needs to be matched.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from ...model.errors import InvalidInput
from ...model.events import Event, Verb
from ...model.people import Alias, Peer, PeerKind, SessionInfo
from ...model.records import CONVERSATIONAL, Kind, VersionState
from ...model.settings import Settings
from ...session.off_record import ChatNames, OffRecordRules, TranscriptScreen
from ...store import interchange, ungated
from ...store.changeset import Changeset
from ...store.interchange import Entry, Membership, Version
from ...text.folding import compose
from .items import (
    ImportCounts,
    ImportSource,
    ItemOutcome,
    LeftOut,
    ProgressCallback,
    SourceItem,
    SourceLink,
    SourceMessage,
    SourcePerson,
    SourceWarning,
)
from .peers import IdentityMap, PeerImporter, is_undecided
from .reading import (
    BadSource,
    SourceRow,
    existing_file,
    open_text,
    quoted_word,
    source_json,
)
from .writer import Step

_MESSAGE_KEYS = ("id", "session", "author", "role", "at", "text")
_KINDS = {"user": PeerKind.HUMAN, "assistant": PeerKind.AI}
_COUNTED_AS = {
    Peer: "peers",
    Alias: "aliases",
    SessionInfo: "sessions",
    Membership: "session_peers",
}
_RECORDS = {
    Kind.MESSAGE: "messages",
    Kind.FACT: "facts",
    Kind.CARD: "cards",
    Kind.SUMMARY: "summaries",
}


def read(path: Path) -> ImportSource:
    """Return a file of messages as a source."""
    path = existing_file(path)
    about = {"kind": "jsonl", "path": path}
    return ImportSource("jsonl", about, _items(path), str(path), is_unordered=True)


def _items(path: Path) -> Iterator[SourceItem]:
    authors: dict[str, PeerKind] = {}
    with open_text(path) as file:
        for line, value in source_json(path).stream(file):
            entry = SourceRow(value, path, line)
            message = _message(entry, line)
            for key in entry.other_keys(_MESSAGE_KEYS) if len(value) > len(_MESSAGE_KEYS) else ():
                yield LeftOut(f"values of the key {quoted_word(key)}")
            if authors.get(message.author) is not PeerKind.HUMAN:
                authors[message.author] = _KINDS[message.role]
            yield message
    if not authors:
        yield SourceWarning("the file holds no messages")
    yield from _people(authors)


def _people(authors: Mapping[str, PeerKind]) -> Iterator[SourcePerson]:
    """Yield the authors. Of those who differ only in Unicode normal form, the first is the peer."""
    humans = {compose(author) for author, kind in authors.items() if kind is PeerKind.HUMAN}
    peers: dict[str, str] = {}
    for author in authors:
        name = compose(author)
        kind = PeerKind.HUMAN if name in humans else PeerKind.AI
        yield SourcePerson(author, None, kind, peers.setdefault(name, author), any_normal_form=True)


def _message(entry: SourceRow, line: int) -> SourceMessage:
    if "text" not in entry:
        if entry.get("format") == "deltos":
            raise entry.error("this is a Deltos export; use `deltos import deltos`")
        raise entry.error("'text' is missing")
    role = entry.name("role").lower()
    if role not in _KINDS:
        raise entry.error(f"'role' must be user or assistant, not {role[:40]!r}")
    session, id_, author = entry.name("session"), entry.name("id"), entry.name("author")
    return SourceMessage(
        session, id_, author, role, entry.timestamp("at"), entry.text("text"), line
    )


class _ExportScreen:
    """Finds the versions of an export that are off the record, given its entries in order.

    A version cannot be cut, so a message with a private span goes whole.
    """

    def __init__(self, rules: OffRecordRules) -> None:
        self._rules = rules
        self._transcripts: dict[str, TranscriptScreen] = {}
        self._versions: set[str] = set()
        #: The sessions that lose a message, and so their titles and summaries.
        self.sessions: set[str] = set()

    def add(self, entry: Entry) -> None:
        if isinstance(entry, SessionInfo):
            chat = ChatNames.of(entry.id, entry.platform, entry.external_id, entry.audience)
            self._transcripts[entry.id] = TranscriptScreen(self._rules, chat, knows_authors=True)
        elif isinstance(entry, Version) and self._is_off_record(entry):
            self._versions.add(entry.version)
            self.sessions.update([entry.session] if entry.session else [])

    def __contains__(self, version: Version) -> bool:
        return version.version in self._versions

    def _is_off_record(self, v: Version) -> bool:
        sources = (v.basis, *(link.ref.version for link in v.parents if link.relation.strong))
        if not self._versions.isdisjoint(sources):
            return True
        if v.basis or not v.text or v.kind not in CONVERSATIONAL:
            return False
        if v.kind is Kind.MESSAGE and (transcript := self._transcripts.get(v.session or "")):
            return transcript.screen(v.text, v.author, v.role or "user", v.at).kept != v.text
        is_summary_of_one = v.kind is Kind.SUMMARY and v.session in self.sessions
        return is_summary_of_one or self._rules.storable(v.text) != v.text


class ExportReader:
    """The steps that import an export. The file is checked at once, and read again to apply it."""

    def __init__(
        self,
        path: Path,
        identities: IdentityMap,
        store: Path,
        settings: Settings,
        progress: ProgressCallback,
    ) -> None:
        self.path = existing_file(path)
        if not self.path.is_file():
            raise BadSource(self.path, "an export is read twice, so it must be a file, not a pipe")
        self.counts = ImportCounts()
        self._peers = PeerImporter(settings, self.counts)
        self._off_record = _ExportScreen(OffRecordRules(store, settings))
        self._mapped: list[SourcePerson] = []
        self._count = 0
        for entry in _entries(self.path):
            self._count += 1
            self._off_record.add(entry)
            if self._count % 1000 == 0:
                progress("Reading the export", self._count, None)
            if isinstance(entry, Peer | Alias):
                person = (
                    SourcePerson(entry.id, entry.display_name, entry.kind)
                    if isinstance(entry, Peer)
                    else SourcePerson(entry.alias)
                )
                if (person := identities.applied_to(person)).chosen:
                    self._mapped.append(person)

    def __len__(self) -> int:
        return self._count + len(self._mapped)

    def __iter__(self) -> Iterator[Step]:
        yield from (partial(self._apply, entry) for entry in _entries(self.path))
        yield from (partial(self._peers.person, person=each) for each in self._mapped)

    def _apply(self, entry: Entry, change: Changeset) -> None:
        people = change.gate.people
        match entry:
            case Version() if entry in self._off_record:
                self.counts.leave_out("records that are off the record, or rest on one")
                return
            case Version():
                self._version(change, entry)
                return
            case Event(verb=verb):
                is_new = interchange.apply(change, entry)
                if verb is not Verb.REPLACE:
                    self.counts.add("withdrawals", ItemOutcome.NEW if is_new else ItemOutcome.KNOWN)
                    if is_new:
                        self.counts.count_warning(
                            "withdrawals, which apply here too and outlast an undo"
                        )
                return
            case Peer() if people.find(entry.id) or people.peer_row(entry.id):
                is_new = False
            case Peer():
                self._peers.new_peers.add(entry.id)
                is_new = interchange.apply(change, entry)
            case Alias() if not self._is_free(change, entry.alias):
                if people.find(entry.peer_id) and entry.alias != entry.peer_id:
                    link = SourceLink(
                        entry.alias, entry.peer_id, entry.source, entry.verified, entry.confidence
                    )
                    self._peers.link(change, link)
                    return
                is_new = False
            case SessionInfo() if people.session(entry.id) or entry.id in self._off_record.sessions:
                is_new = interchange.apply(change, replace(entry, title=None))
            case _:
                is_new = interchange.apply(change, entry)
        if kind := _COUNTED_AS.get(type(entry)):
            self.counts.add(kind, ItemOutcome.NEW if is_new else ItemOutcome.KNOWN)

    def _is_free(self, change: Changeset, alias: str) -> bool:
        """Say whether the name means nobody here, or only a peer that came with this export."""
        people = change.gate.people
        is_nobody = people.peer_row(alias) is None or alias in self._peers.new_peers
        return people.alias(alias) is None and is_nobody and is_undecided(change, alias)

    def _version(self, change: Changeset, version: Version) -> None:
        outcome = ItemOutcome.NEW if interchange.apply(change, version) else ItemOutcome.KNOWN
        stored = ungated.by_version(change.gate, version.version)
        if stored and stored.state is VersionState.FORGOTTEN:
            outcome = ItemOutcome.FORGOTTEN
        self.counts.add(_RECORDS.get(version.kind, "other_records"), outcome)


def _entries(path: Path) -> Iterator[Entry]:
    with open_text(path) as file:
        lines = source_json(path).stream_lines(file)
        line, header = next(lines, (1, None))
        if not isinstance(header, dict) or header.get("format") != "deltos":
            raise BadSource(path, "this is not the first line of a Deltos export", line)
        if header.get("version") not in range(1, interchange.FORMAT + 1):
            raise BadSource(path, "this export is from a newer Deltos; upgrade to read it", line)
        for line, body in lines:
            if isinstance(body, dict) and body.get("type") == "end":
                if extra := next(lines, None):
                    raise BadSource(path, "there is more after the export's end", extra[0])
                return
            try:
                entry = interchange.decode(body)
            except InvalidInput as error:
                raise BadSource(path, str(error), line) from error
            yield entry
    raise BadSource(path, "the export stops before its last line; is it complete?", line)
