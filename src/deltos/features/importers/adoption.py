"""Taking in a Deltos export. Its versions keep their ids, so nothing needs to be matched."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from ...model.errors import InvalidInput
from ...model.events import Event, Verb
from ...model.people import Alias, Peer, SessionInfo
from ...model.records import Kind, VersionState
from ...model.settings import Settings
from ...store import interchange, rows
from ...store.changeset import Changeset
from ...store.interchange import Entry, Membership, Version
from .files import BadSource, existing, open_text, source_json
from .identities import IdentityMap
from .introductions import Introductions, is_open
from .items import Link, Person
from .plan import Progress
from .tally import Fate, Tally
from .writer import Step

LABEL = "deltos"

_THINGS = {Peer: "peers", Alias: "aliases", SessionInfo: "sessions", Membership: "session_peers"}
_RECORDS = {
    Kind.MESSAGE: "messages",
    Kind.FACT: "facts",
    Kind.CARD: "cards",
    Kind.SUMMARY: "summaries",
}


class Adoption:
    """The file is read twice: here, to check all of it, and again as it is written."""

    def __init__(
        self, path: Path, identities: IdentityMap, settings: Settings, progress: Progress
    ) -> None:
        self.path = existing(path)
        if not self.path.is_file():
            raise BadSource(self.path, "an export is read twice, so it must be a file, not a pipe")
        self.tally = Tally()
        self._introductions = Introductions(settings, self.tally)
        self._mapped: list[Person] = []
        self._count = 0
        for entry in _entries(self.path):
            self._count += 1
            if self._count % 1000 == 0:
                progress("Reading the export", self._count, None)
            if isinstance(entry, Peer | Alias):
                person = (
                    Person(entry.id, entry.display_name, entry.kind)
                    if isinstance(entry, Peer)
                    else Person(entry.alias)
                )
                if (person := identities.applied_to(person)).chosen:
                    self._mapped.append(person)

    def __len__(self) -> int:
        return self._count + len(self._mapped)

    def __iter__(self) -> Iterator[Step]:
        yield from (partial(self._take, entry) for entry in _entries(self.path))
        yield from (partial(self._introductions.person, person=each) for each in self._mapped)

    def _take(self, entry: Entry, change: Changeset) -> None:
        people = change.gate.people
        match entry:
            case Version():
                self._version(change, entry)
                return
            case Event(verb=verb):
                is_new = interchange.apply(change, entry)
                if verb is not Verb.REPLACE:
                    self.tally.add("withdrawals", Fate.NEW if is_new else Fate.KNOWN)
                    if is_new:
                        self.tally.case("withdrawals, which apply here too and outlast an undo")
                return
            case Peer() if people.find(entry.id) or people.peer_row(entry.id):
                is_new = False
            case Peer():
                self._introductions.new_peers.add(entry.id)
                is_new = interchange.apply(change, entry)
            case Alias() if not self._is_free(change, entry.alias):
                if people.find(entry.peer_id) and entry.alias != entry.peer_id:
                    link = Link(
                        entry.alias, entry.peer_id, entry.source, entry.verified, entry.confidence
                    )
                    self._introductions.link(change, link)
                    return
                is_new = False
            case SessionInfo() if people.session(entry.id):
                is_new = interchange.apply(change, replace(entry, title=None))
            case _:
                is_new = interchange.apply(change, entry)
        if things := _THINGS.get(type(entry)):
            self.tally.add(things, Fate.NEW if is_new else Fate.KNOWN)

    def _is_free(self, change: Changeset, alias: str) -> bool:
        """Whether the name means nobody here, or only a peer that came with this export."""
        people = change.gate.people
        is_nobody = people.peer_row(alias) is None or alias in self._introductions.new_peers
        return people.alias(alias) is None and is_nobody and is_open(change, alias)

    def _version(self, change: Changeset, version: Version) -> None:
        fate = Fate.NEW if interchange.apply(change, version) else Fate.KNOWN
        stored = rows.by_version(change.db, version.version)
        if stored and stored.state is VersionState.FORGOTTEN:
            fate = Fate.FORGOTTEN
        self.tally.add(_RECORDS.get(version.kind, "other_records"), fate)


def _entries(path: Path) -> Iterator[Entry]:
    with open_text(path) as file:
        lines = source_json(path).stream_lines(file)
        line, header = next(lines, (1, None))
        if not isinstance(header, dict) or header.get("format") != LABEL:
            raise BadSource(path, "this is not the first line of a Deltos export", line)
        if header.get("version") != interchange.FORMAT:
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
