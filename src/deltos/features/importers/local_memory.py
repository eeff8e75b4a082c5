"""Reading a hermes-local-memory database. Versions 0.1.2 and 0.3.1 have the same tables."""

from collections.abc import Collection, Iterator
from pathlib import Path
from shlex import quote

from ...model.people import ASSISTANT, EVERYONE, OWNER, PeerKind
from ...model.records import Status
from .items import (
    CountedWarning,
    ImportSource,
    LeftOut,
    MessageKey,
    SourceCard,
    SourceFact,
    SourceItem,
    SourceLink,
    SourceMessage,
    SourcePerson,
    SourceSession,
    SourceSummary,
    SourceWarning,
)
from .reading import (
    SourceRow,
    SourceTables,
    existing_file,
    open_tables,
)

LABEL = "local-memory"

_NEEDED = {
    "peers": "id display_name kind",
    "peer_aliases": "alias peer_id",
    "messages": "id session_id peer_id role content",
    "facts": "id subject_peer_id content status",
}
_READ = (*_NEEDED, "sessions", "session_peers", "cards", "summaries", "meta")
_STATUSES = (Status.ACTIVE, Status.CANDIDATE, Status.SUPERSEDED, Status.RETRACTED)


def read(path: Path, local_platforms: Collection[str]) -> ImportSource:
    """Return the database as a source. Whoever spoke on `local_platforms` is its owner."""
    path = existing_file(path)
    return ImportSource(
        LABEL, {"kind": LABEL, "db_path": path}, _items(path, local_platforms), str(path)
    )


def _items(path: Path, local_platforms: Collection[str]) -> Iterator[SourceItem]:
    with open_tables(path, "a hermes-local-memory database", _NEEDED) as tables:
        yield from _LocalMemoryReader(tables, local_platforms).items()


class _LocalMemoryReader:
    def __init__(self, tables: SourceTables, local_platforms: Collection[str]) -> None:
        self._local_platforms = sorted(local_platforms)
        self._tables = tables
        self._peers = {row.name("id"): _person(row) for row in tables.rows("peers")}
        self._sessions: set[str] = set()

    def items(self) -> Iterator[SourceItem]:
        yield from self._peers.values()
        yield from self._links()
        for row in self._tables.rows("sessions"):
            yield self._conversation(row)
        for row in self._tables.rows("messages"):
            session, id_ = _origin(row)
            self._sessions.add(session)
            role = "assistant" if row.text("role").lower() == "assistant" else "user"
            at, text = row.timestamp("created_at"), row.text("content")
            metadata = row.mapping("metadata_json")
            yield SourceMessage(
                session, id_, row.name("peer_id"), role, at, text, metadata=metadata
            )
        for row in self._tables.rows("facts"):
            yield from self._fact(row)
        for row in self._tables.rows("cards"):
            yield self._card(row)
        for row in self._tables.rows("summaries"):
            yield self._summary(row)
        yield from self._tables.unread(*_READ)

    def _links(self) -> Iterator[SourceItem]:
        links = {
            row.name("alias"): SourceLink(
                row.name("alias"),
                row.name("peer_id"),
                row.text("source") or None,
                bool(row.number("verified", 0)),
                row.number("confidence", 1.0),
            )
            for row in self._tables.rows("peer_aliases")
            if row.text("peer_id") in self._peers
        }
        yield LeftOut(
            "aliases of peers that the database lacks",
            self._tables.count("peer_aliases") - len(links),
        )
        last_speaker = links.pop(OWNER, None)
        # There an id outranks an alias. Here such an alias would merge two people.
        yield from (link for alias, link in links.items() if alias not in self._peers)
        clashes = [
            alias for alias, link in links.items() if alias in self._peers and alias != link.to
        ]
        yield LeftOut("aliases that are another peer's id", len(clashes))
        owners = self._owners(links, last_speaker)
        if owners:
            yield SourceLink(OWNER, owners[0], LABEL, verified=True, mutual=True)
            yield from (SourceLink(other, owners[0], LABEL, verified=True) for other in owners[1:])
            for other in set(self._profiled()) - set(owners):
                yield SourceWarning(
                    f"USER.md describes {other!r}, but the terminal's user is {owners[0]!r}. "
                    "If both are you, run: "
                    f"deltos alias move {quote(owners[0])} --peer {quote(other)}"
                )
        elif last_speaker and last_speaker.to != OWNER:
            yield SourceWarning(
                f"the database does not say who its owner is; {last_speaker.to!r} spoke last. If "
                f"that is you, run: deltos alias move user --peer {quote(last_speaker.to)}"
            )

    def _owners(self, links: dict[str, SourceLink], user: SourceLink | None) -> list[str]:
        """Return the peers that are the owner, the best known first.

        The database's alias `user` follows whoever spoke last, so it counts only if someone set it.
        """
        local = (links.get(f"{platform}:default") for platform in self._local_platforms)
        at_keyboard = dict.fromkeys(link.to for link in local if link)
        if at_keyboard:
            return sorted(at_keyboard, key=lambda peer: peer.endswith("-default"))
        if user and user.source != "builtin":
            return [user.to]
        return self._profiled() if len(self._profiled()) == 1 else []

    def _profiled(self) -> list[str]:
        profiled = self._tables.values(
            """SELECT DISTINCT subject_peer_id FROM facts
               WHERE source = 'hermes-markdown' AND kind = 'user_profile'"""
        )
        return list(map(str, profiled))

    def _conversation(self, row: SourceRow) -> SourceSession:
        self._sessions.add(row.name("id"))
        members = self._tables.rows("session_peers", "session_id = ?", row.get("id"))
        return SourceSession(
            id=row.name("id"),
            members={each.name("peer_id"): each.name("role", "participant") for each in members},
            started=row.optional_timestamp("created_at"),
            updated=row.optional_timestamp("updated_at"),
            profile=row.name("profile_id", "default"),
            platform=row.text("platform") or None,
            external_id=row.text("external_id") or None,
            title=row.text("title") or None,
            scope=row.name("scope", "private"),
            metadata=row.mapping("metadata_json"),
        )

    def _fact(self, row: SourceRow) -> Iterator[SourceItem]:
        status = row.name("status").lower()
        if status not in _STATUSES:
            raise row.error(f"{status!r} is not a status")
        evidence = [
            next(map(_origin, self._tables.rows("messages", "id = ?", str(number))), None)
            for number in row.values("evidence_json")
        ]
        if None in evidence:
            yield CountedWarning("facts that name evidence which the database lacks")
        subject, source = row.name("subject_peer_id"), row.name("source", "manual")
        public = (source, row.text("kind")) == ("hermes-markdown", "agent_memory")
        scoped = row.text("scope") not in ("", "global")
        yield SourceFact(
            name=row.name("id"),
            text=row.text("content"),
            subject=subject,
            observer=row.name("observer_peer_id", ASSISTANT),
            audience=EVERYONE if public else None,
            at=row.timestamp("created_at"),
            source=source,
            status=Status(status),
            category=row.text("kind") or "note",
            confidence=row.number("confidence", 1.0),
            evidence=tuple(filter(None, evidence)),
            metadata={key: row.text(key) for key in ("scope", "scope_id") if scoped},
        )

    def _card(self, row: SourceRow) -> SourceCard:
        subject = row.name("subject_peer_id")
        lines = [str(line) for line in row.values("content_json") if line is not None]
        return SourceCard(
            subject=subject,
            observer=row.name("observer_peer_id", ASSISTANT),
            lines=tuple(lines),
            at=row.timestamp("updated_at"),
            source=LABEL,
        )

    def _summary(self, row: SourceRow) -> SourceItem:
        session = row.text("scope_id")
        if session not in self._sessions:
            return LeftOut("summaries of sessions that the database lacks")
        span = sorted(row.number(f"covered_{end}_message_id", 0) for end in ("from", "to"))
        where = "session_id = ? AND id BETWEEN ? AND ? AND trim(content) <> ''"
        covered = [_origin(m)[1] for m in self._tables.rows("messages", where, session, *span)]
        return SourceSummary(
            name=row.name("id"),
            session=session,
            text=row.text("content"),
            at=row.timestamp("created_at"),
            source=LABEL,
            covers=(covered[0], covered[-1]) if covered else None,
            model=row.text("model") or None,
        )


def _person(row: SourceRow) -> SourcePerson:
    kind = row.name("kind").lower()
    if kind not in tuple(PeerKind):
        raise row.error(f"{kind!r} is not a kind of peer")
    return SourcePerson(
        row.name("id"),
        row.text("display_name"),
        PeerKind(kind),
        created_at=row.optional_timestamp("created_at"),
        metadata=row.mapping("metadata_json"),
    )


def _origin(message: SourceRow) -> MessageKey:
    return message.name("session_id"), message.name("source_message_id", message.name("id"))
