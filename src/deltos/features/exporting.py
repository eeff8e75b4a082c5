"""Writing the store, or one person's share of it, as JSON Lines or as Markdown."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

from ..memory.cards import in_order
from ..model.events import Event, Verb
from ..model.people import ASSISTANT, EVERYONE, Audience, PeerKind, SessionInfo, Viewer
from ..model.records import NO_DETAILS, TYPED, Kind, Record, Status, VersionState
from ..model.release import VERSION
from ..model.time import iso
from ..store import interchange, journal, ungated
from ..store.gate import ANY_STATUS, Gate, Selection
from ..store.interchange import Entry, Json, Version
from ..text.quoting import visible

_MARKUP = re.compile(r"[\\`*\[\]<>|~&]|(?<!\w)_|_(?!\w)|^[#=+-]|#$")
_NUMBERED = re.compile(r"^(\d+)([.)])")


class PersonShare:
    """One person's part of a store: their private records, and shared ones by or about them.

    That is less than they can see, since it leaves out other people's words in a group.
    """

    def __init__(self, gate: Gate, person: str) -> None:
        self.person = gate.people.person(gate.people.require(person))
        self.handles = gate.people.handles(person)
        self._gate = gate.seen_by(Viewer(person))

    def holds(self, record: Record) -> bool:
        if not self._gate.sees(record):
            return False
        return self.is_private(record.audience) or (record.subject or record.author) in self.handles

    def is_private(self, audience: Audience) -> bool:
        return audience.handle in self.handles

    def sees(self, session: SessionInfo) -> bool:
        return session.audience in (self._gate.audiences or ())


def as_jsonl(gate: Gate, share: PersonShare | None) -> Iterator[str]:
    """Yield the lines of an export that `deltos import deltos` turns into an equal store."""
    header: Json = {"format": "deltos", "version": interchange.FORMAT, "release": VERSION}
    header |= {"exported_at": iso(gate.now), **({"peer": share.person} if share else {})}
    yield _json_line(header)
    for entry in _ShareExport(gate, share).entries() if share else _everything(gate):
        yield _json_line(interchange.encode(entry))
    yield _json_line({"type": "end"})


def _everything(gate: Gate) -> Iterator[Entry]:
    """Yield all entries, with withdrawals before the versions and corrections after them.

    So an import that stops half-way serves nothing forgotten, and takes no version away without its
    successor.
    """
    events = journal.events(gate)
    yield from interchange.keys(gate)
    yield from gate.people.peers(merged=True)
    yield from gate.people.aliases()
    yield from (interchange.session_of(gate, each) for each in gate.people.all_sessions())
    yield from interchange.memberships(gate)
    yield from (event for event in events if event.verb is not Verb.REPLACE)
    yield from (interchange.version_of(gate, record) for record in interchange.all_versions(gate))
    yield from (event for event in events if event.verb is Verb.REPLACE)


class _ShareExport:
    """The entries of one person's share. They have no fingerprints, whose key is the store's."""

    def __init__(self, gate: Gate, share: PersonShare) -> None:
        self._gate, self._share = gate, share
        self._included = share.handles | gate.people.handles(ASSISTANT)
        for peer in gate.people.peers():
            if peer.kind is PeerKind.AI:
                self._included |= gate.people.handles(peer.id)

    def entries(self) -> Iterator[Entry]:
        people, own = self._gate.people, self._share.handles
        for peer in people.peers(merged=True):
            if peer.id in self._included:
                yield peer if peer.id in own else replace(peer, metadata_json="{}")
        yield from (alias for alias in people.aliases() if alias.alias in self._included)
        for session in people.all_sessions():
            yield from self._session(session)
        yield from filter(None, map(self._withdrawal, journal.events(self._gate)))
        yield from (
            self._version(record)
            for record in interchange.all_versions(self._gate)
            if self._is_exported(record)
        )

    def _session(self, session: SessionInfo) -> Iterator[Entry]:
        members = interchange.memberships(self._gate, session=session.id)
        if self._share.is_private(session.audience):
            yield interchange.session_of(self._gate, session)
        elif self._share.sees(session) and any(m.handle in self._share.handles for m in members):
            yield replace(
                session,
                title=None,
                external_id=None,
                directory=None,
                repository=None,
                metadata_json="{}",
            )
        else:
            return
        yield from (member for member in members if member.handle in self._included)

    def _withdrawal(self, event: Event) -> Event | None:
        tombstones = tuple(
            replace(tombstone, fingerprints=())
            for tombstone in event.tombstones
            if self._has(tombstone.workspace, tombstone.name)
        )
        if not tombstones:
            return None
        # Under an id of its own, so that the part is never taken for the whole.
        part = self._gate.tombstones.digest(event.id, self._share.person)
        spared = tuple(name for name in event.spared if self._has(*name))
        return replace(event, id=part, tombstones=tombstones, spared=spared)

    def _has(self, workspace: str, name: str) -> bool:
        """Say whether the record, as it stands now, belongs to the share."""
        versions = ungated.versions_of(self._gate, workspace, name)
        latest = min(reversed(versions), key=lambda version: version.state, default=None)
        return latest is not None and self._share.holds(latest)

    def _is_exported(self, record: Record) -> bool:
        if not self._share.holds(record):
            return False
        if record.state is not VersionState.CURRENT:
            return self._has(record.workspace, record.name)
        # Cut loose from a parent that no longer holds, it would be served again.
        is_refused = record.derived and self._gate.refusal(record, ANY_STATUS, any_time=True)
        links = self._gate.links(record) if is_refused else ()
        return all(self._is_shared(link.ref.version) for link in links)

    def _is_shared(self, version: str) -> bool:
        record = ungated.by_version(self._gate, version)
        return record is not None and self._is_exported(record)

    def _version(self, record: Record) -> Version:
        version = interchange.version_of(self._gate, record)
        replaces = version.replaces
        if replaces and record.state is VersionState.CURRENT:  # a version between may be missing
            earlier = ungated.versions_of(self._gate, record.workspace, record.name)
            replaces = tuple(v.version for v in earlier if v.state is VersionState.REPLACED)
        return replace(
            version,
            details=version.details if version.text else NO_DETAILS,
            parents=tuple(link for link in version.parents if self._is_shared(link.ref.version)),
            replaces=replaces,
        )


def _json_line(body: Json) -> str:
    """Return one line of JSON, escaping the characters at which other tools end a line."""
    text = json.dumps(body, ensure_ascii=False)
    for separator in "\x85\u2028\u2029":
        text = text.replace(separator, f"\\u{ord(separator):04x}")
    return text + "\n"


def as_markdown(gate: Gate, share: PersonShare | None) -> Iterator[str]:
    """Yield what is served today, for a person to read. Stored text never becomes markup."""

    def served(selection: Selection) -> Iterator[Record]:
        return (r for r in gate.scan(selection) if share is None or share.holds(r))

    whose = f" of {_name(gate, share.person)}" if share else ""
    yield f"# Memory{whose}\n\nExported from Deltos on {gate.today}. Times are in {gate.zone}.\n"
    about: dict[str, list[Record]] = defaultdict(list)
    for record in served(Selection(kinds=[Kind.CARD, Kind.FACT])):
        about[gate.people.person(record.subject or record.author)].append(record)
    for person, records in about.items():
        yield from _person(gate, person, records)
    for workspace in interchange.workspaces(gate):
        for record in served(Selection(kinds=TYPED, workspace=workspace)):
            if record.is_dismissal:
                continue
            yield f"\n## {record.kind.capitalize()}: {_inline(f'{workspace}/{record.name}')}\n"
            yield from _quoted(gate, record)
    for session in gate.people.all_sessions():
        said = served(
            Selection(kinds=[Kind.MESSAGE, Kind.SUMMARY], session=session.id, with_actions=True)
        )
        title = (
            interchange.session_of(gate, session).title
            if not share or share.is_private(session.audience)
            else None
        )
        heading = f"\n## {gate.day_of(session.created_at)}: {_inline(title or session.id)}\n"
        for number, record in enumerate(said):
            yield "" if number else heading
            yield from _quoted(gate, record)


def _person(gate: Gate, person: str, records: list[Record]) -> Iterator[str]:
    yield f"\n## About {_name(gate, person)}\n"
    card = in_order([record for record in records if record.kind is Kind.CARD])
    yield from _section("Card", (_inline(line.text) for line in card))
    facts = (record for record in records if record.kind is Kind.FACT)
    yield from _section(
        "Facts", (f"{_inline(f.text)} ({gate.day_of(f.at)}{_for_whom(gate, f)})" for f in facts)
    )


def _for_whom(gate: Gate, fact: Record) -> str:
    handle = fact.audience.handle
    if gate.people.same(handle, fact.subject):
        return ""
    others = "everyone" if fact.audience == EVERYONE else "a group"
    return f", for {_name(gate, handle) if handle else others}"


def _section(title: str, items: Iterable[str]) -> Iterator[str]:
    for number, item in enumerate(items):
        yield f"- {item}\n" if number else f"\n### {title}\n\n- {item}\n"


def _quoted(gate: Gate, record: Record) -> Iterator[str]:
    who = "Summary" if record.kind is Kind.SUMMARY else _name(gate, record.author)
    yield f"\n**{who}**, {gate.local(record.at):%Y-%m-%d %H:%M}\n\n"
    for line in record.text.splitlines():
        yield f"> {_inline(line)}".rstrip() + "\n"
    for fact in gate.corrections(record) if record.kind is Kind.MESSAGE else ():
        verb = "retracted" if fact.status is Status.RETRACTED else "corrected"
        what = "stopped being true" if gate.has_ended(fact) else f"was later {verb}"
        yield f"\n(What this says {what}.)\n"


def _name(gate: Gate, handle: str) -> str:
    return _inline(gate.people.name(handle))


def _inline(text: str) -> str:
    escaped = _MARKUP.sub(r"\\\g<0>", " ".join(visible(text).split()))
    return _NUMBERED.sub(r"\1\\\2", escaped)
