"""The export proper: JSON Lines that `deltos import deltos` turns into an equal store."""

import json
from collections.abc import Iterator
from dataclasses import replace

from ...model.events import Event, Verb
from ...model.people import ASSISTANT, PeerKind, SessionInfo
from ...model.records import NO_DETAILS, Record, VersionState
from ...model.release import VERSION
from ...model.time import iso
from ...store import interchange, ledger, rows
from ...store.gate import ANY_STATUS, Gate
from ...store.interchange import Entry, Json, Version
from .share import Share


def lines(gate: Gate, share: Share | None) -> Iterator[str]:
    header: Json = {"format": "deltos", "version": interchange.FORMAT, "release": VERSION}
    header |= {"exported_at": iso(gate.now), **({"peer": share.person} if share else {})}
    yield _line(header)
    for entry in _Excerpt(gate, share).entries() if share else _everything(gate):
        yield _line(interchange.encode(entry))
    yield _line({"type": "end"})


def _everything(gate: Gate) -> Iterator[Entry]:
    """Withdrawals come before versions and corrections after them.

    So an import that stops half-way serves nothing forgotten, and takes no version away
    without its successor.
    """
    events = [link.event for link in ledger.stored(gate.db)]
    yield from interchange.keys(gate)
    yield from gate.people.peers(merged=True)
    yield from gate.people.aliases()
    yield from (interchange.session_of(gate, each) for each in gate.people.all_sessions())
    yield from interchange.memberships(gate)
    yield from (event for event in events if event.verb is not Verb.REPLACE)
    yield from (interchange.version_of(gate, record) for record in _versions(gate))
    yield from (event for event in events if event.verb is Verb.REPLACE)


class _Excerpt:
    """A share, made to stand alone. It has no fingerprints, since their key is the store's."""

    def __init__(self, gate: Gate, share: Share) -> None:
        self._gate, self._share = gate, share
        self._cast = share.handles | gate.people.handles(ASSISTANT)
        for peer in gate.people.peers():
            if peer.kind is PeerKind.AI:
                self._cast |= gate.people.handles(peer.id)

    def entries(self) -> Iterator[Entry]:
        people, own = self._gate.people, self._share.handles
        for peer in people.peers(merged=True):
            if peer.id in self._cast:
                yield peer if peer.id in own else replace(peer, metadata_json="{}")
        yield from (alias for alias in people.aliases() if alias.alias in self._cast)
        for session in people.all_sessions():
            yield from self._session(session)
        yield from filter(
            None, (self._withdrawal(link.event) for link in ledger.stored(self._gate.db))
        )
        yield from (
            self._version(record) for record in _versions(self._gate) if self._travels(record)
        )

    def _session(self, session: SessionInfo) -> Iterator[Entry]:
        members = interchange.memberships(self._gate, "session = ?", session.id)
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
        yield from (member for member in members if member.handle in self._cast)

    def _withdrawal(self, event: Event) -> Event | None:
        stones = tuple(
            replace(stone, fingerprints=())
            for stone in event.tombstones
            if self._has(stone.workspace, stone.name)
        )
        if not stones:
            return None
        # Under an id of its own, so that the part is never taken for the whole.
        part = self._gate.tombstones.digest(event.id, self._share.person)
        spared = tuple(name for name in event.spared if self._has(*name))
        return replace(event, id=part, tombstones=stones, spared=spared)

    def _has(self, workspace: str, name: str) -> bool:
        """Whether the record, as it stands now, is theirs."""
        versions = rows.versions_of(self._gate.db, workspace, name)
        latest = min(reversed(versions), key=lambda version: version.state, default=None)
        return latest is not None and self._share.holds(latest)

    def _travels(self, record: Record) -> bool:
        if not self._share.holds(record):
            return False
        if record.state is not VersionState.CURRENT:
            return self._has(record.workspace, record.name)
        # Cut loose from a parent that no longer holds, it would be served again.
        has_fallen = record.derived and self._gate.refusal(record, ANY_STATUS, any_time=True)
        links = self._gate.links(record) if has_fallen else ()
        return all(self._is_shared(link.ref.version) for link in links)

    def _is_shared(self, version: str) -> bool:
        record = rows.by_version(self._gate.db, version)
        return record is not None and self._travels(record)

    def _version(self, record: Record) -> Version:
        version = interchange.version_of(self._gate, record)
        replaces = version.replaces
        if replaces and record.state is VersionState.CURRENT:  # a version between may be missing
            earlier = rows.versions_of(self._gate.db, record.workspace, record.name)
            replaces = tuple(v.version for v in earlier if v.state is VersionState.REPLACED)
        return replace(
            version,
            details=version.details if version.text else NO_DETAILS,
            parents=tuple(link for link in version.parents if self._is_shared(link.ref.version)),
            replaces=replaces,
        )


def _versions(gate: Gate) -> Iterator[Record]:
    return map(rows.to_record, gate.db.execute(f"SELECT {rows.COLUMNS} FROM versions ORDER BY id"))


def _line(body: Json) -> str:
    """Other tools end a line at these three characters too."""
    text = json.dumps(body, ensure_ascii=False)
    for separator in "\x85\u2028\u2029":
        text = text.replace(separator, f"\\u{ord(separator):04x}")
    return text + "\n"
