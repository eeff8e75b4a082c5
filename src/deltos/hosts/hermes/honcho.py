"""Reading the Honcho workspace that Hermes wrote, over HTTP or from a SQLite export."""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...features.importers.items import (
    ImportSource,
    LeftOut,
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
from ...features.importers.reading import (
    BadSource,
    SourceRow,
    SourceTables,
    existing_file,
    open_tables,
)
from ...model import time
from ...model.people import ASSISTANT, OWNER, PeerKind
from ...model.records import Status

if TYPE_CHECKING:
    from .honcho_client import HonchoClient

HOSTED = "https://api.honcho.dev"

#: Takes a message's content and role, and returns it without what the host wrapped around it.
TextCleaner = Callable[[str, str], str]

LINK_SOURCE = "honcho-import"

_ASSISTANTS = frozenset({"ai", "assistant", "ambrogio", "hermes"})
#: Hermes names a gateway's session after its key, such as agent:main:telegram:dm:1001.
_GATEWAY = re.compile(r"agent-[^-]+-([a-z_]+)-(dm|group|channel|thread|forum)-")
_TELEGRAM_CHAT = re.compile(r"telegram-(?:dm|group)-(-?\d+)")
_ACCOUNT = re.compile(r"(?=.*\d)[A-Za-z0-9]+")
#: The peer that Hermes makes up for the terminal's user when honcho.json names none.
_AT_TERMINAL = re.compile(r"user-default-(?!agent-)")


API_LABEL = "honcho-api"

#: Cards cannot be listed. Up to this many peers every pair is asked for; then, those who met.
_MAX_PEERS_FOR_ALL_PAIRS = 20

EXPORT_LABEL = "honcho"

_TABLES = ("peers", "sessions", "session_peers", "messages", "documents")


@dataclass(frozen=True, slots=True)
class HonchoConfig:
    """Where a Honcho workspace is, and who its peers are."""

    workspace: str = "hermes"
    base_url: str | None = None
    api_key: str | None = field(default=None, repr=False)
    #: Whether there was a file, so that the workspace is known to be this Hermes's.
    found: bool = False
    owner: str | None = None
    assistant: str | None = None
    #: From a platform's user id to a peer's name.
    aliases: Mapping[str, str] = field(default_factory=dict)
    prefix: str = ""
    #: Whether everyone on the gateway was filed as the owner.
    pinned: bool = False

    def with_base_url(self, base_url: str | None) -> "HonchoConfig":
        """Return these settings for another address, without a key saved for another server."""
        if base_url is None:
            return self
        if _server(self.base_url or HOSTED) != _server(base_url):
            return replace(self, base_url=base_url, api_key=os.environ.get("HONCHO_API_KEY"))
        return replace(self, base_url=base_url)


def peer_name(text: str) -> str:
    """Return a name with only the characters that Honcho allows in a peer's id."""
    return re.sub(r"[^A-Za-z0-9_-]", "-", text)


def _server(url: str) -> str:
    return url.strip().lower().rstrip("/").removesuffix("/v3")


class HonchoWorkspace:
    """Turns Honcho's rows into items, whether they came over HTTP or from a file.

    Records are filed under `honcho:NAME`, an alias of the peer `honcho-name`.
    """

    def __init__(self, label: str, config: HonchoConfig, clean: TextCleaner) -> None:
        self._label, self._config, self._clean = label, config, clean
        self._origin = {"source": label, "honcho_workspace": config.workspace}
        self._peer_ids, self._session_ids = _SlugIds(), _SlugIds()
        self._peers: dict[str, SourceRow | None] = {}
        self._assistants: set[str] = set()
        #: Those who took part in each session, by its name.
        self.members: dict[str, dict[str, None]] = defaultdict(dict)
        self._sessions: dict[str, SourceRow | None] = {}

    @property
    def peers(self) -> list[str]:
        return list(self._peers)

    def add_peer(self, name: str, row: SourceRow | None = None) -> str:
        """Note a peer, and return its handle."""
        if name not in self._peers:
            self._peers[name] = row
            is_marked = row is not None and row.mapping("metadata").get("role") == "assistant"
            if is_marked or name.lower() in _ASSISTANTS or name == self._config.assistant:
                self._assistants.add(name)
        return f"honcho:{name}"

    def add_session(self, name: str, row: SourceRow | None = None) -> str:
        """Note a session, and return the id that it has in the store."""
        self._sessions.setdefault(name, row)
        return self._session_ids.of(name)

    def join(self, session: str, peer: str) -> str:
        self.add_session(session)
        self.members[session][peer] = None
        return self.add_peer(peer)

    def message(self, row: SourceRow, session: str, peer: str) -> SourceMessage:
        author, role = self.join(session, peer), self._role(peer, "user")
        return SourceMessage(
            self.add_session(session),
            f"{self._label}:{row.name('id')}",
            author,
            role,
            row.timestamp("created_at", self._started(session)),
            self._clean(row.text("content"), role),
            metadata=self._metadata(
                row, message_id=row.name("id"), session_name=session, peer_name=peer
            ),
        )

    def candidate(
        self,
        row: SourceRow,
        name: str,
        source: str,
        *,
        subject: str,
        observer: str,
        session: str,
        category: str,
    ) -> SourceFact:
        level = {"level": row.text("level")} if row.get("level") else {}
        return SourceFact(
            name=name,
            text=row.text("content"),
            subject=self.add_peer(subject),
            observer=self.add_peer(observer),
            at=row.timestamp("created_at", time.now()),
            source=source,
            status=Status.CANDIDATE,
            category=category,
            confidence=0.7,
            session=self.add_session(session) if session in self._sessions else None,
            metadata={**self._origin, **level},
        )

    def card(self, observer: str, subject: str, lines: Iterable[object], source: str) -> SourceCard:
        """Return a card dated now, since Honcho does not say when one was written."""
        return SourceCard(
            subject=self.add_peer(subject),
            observer=self.add_peer(observer),
            lines=tuple(line for line in lines if isinstance(line, str)),
            at=time.now(),
            source=source,
        )

    def people(self) -> Iterator[SourceItem]:
        """Yield the people and sessions. Call it once every row that names one has been seen."""
        config = self._config
        same_as = {
            name: target
            for account, target in config.aliases.items()
            for name in (peer_name(account), config.prefix + peer_name(account))
            if target in self._peers
        }
        yield from (self._person(name, same_as.get(name, name)) for name in self._peers)
        yield from map(self._conversation, self._sessions)
        owners = [
            n for n in self._peers if n == config.owner or (config.found and _AT_TERMINAL.match(n))
        ]
        owners.sort(key=lambda name: name != config.owner)
        for name in owners:
            alias = OWNER if name == owners[0] else self._peer_ids.of(name)
            yield _link(alias, owners[0])
        if not owners:
            yield SourceWarning(
                "no honcho.json says which of these peers is you. To say so, run: "
                "deltos alias move user --peer PEER"
            )
        if config.assistant in self._peers:
            yield _link(ASSISTANT, config.assistant)
        yield from self._accounts(same_as)

    def _accounts(self, same_as: Mapping[str, str]) -> Iterator[SourceItem]:
        """Link the platform accounts that Hermes filed under these peers."""
        config, unplaced = self._config, dict(self._config.aliases)
        named = {config.owner, *config.aliases.values()}
        for session, members in self.members.items():
            platform, gateway = self._platform(session), _GATEWAY.match(session)
            humans = [name for name in members if name not in self._assistants]
            for name in humans if platform else ():
                for account, target in config.aliases.items():
                    if target == same_as.get(name, name):
                        unplaced.pop(account, None)
                        yield _link(f"{platform}:{account}", name)
                account = name.removeprefix(config.prefix)
                if gateway and name not in named and _ACCOUNT.fullmatch(account):
                    yield _link(f"{platform}:{account}", name)
        if config.pinned and config.owner:
            yield SourceWarning(
                "honcho.json files every gateway user as the owner. For the same here, run: "
                "deltos config user_peer user"
            )
        for account, target in unplaced.items():
            if target in self._peers:
                yield SourceWarning(
                    f"honcho.json does not say on which platform {account!r} is. To link it, run: "
                    f"deltos alias add PLATFORM:{account} --peer honcho:{target}"
                )

    def _person(self, name: str, filed_as: str) -> SourcePerson:
        row = self._peers[name]
        kind = row.mapping("metadata").get("kind") if row else None
        usual = PeerKind.AI if name in self._assistants else PeerKind.HUMAN
        return SourcePerson(
            self.add_peer(name),
            filed_as,
            PeerKind(kind) if isinstance(kind, str) and kind in tuple(PeerKind) else usual,
            peer=self._peer_ids.of(filed_as),
            link_source=LINK_SOURCE,
            created_at=row.optional_timestamp("created_at") if row else None,
            metadata=self._metadata(row, peer_name=name),
        )

    def _conversation(self, name: str) -> SourceSession:
        row, chat = self._sessions[name], _TELEGRAM_CHAT.search(name)
        return SourceSession(
            id=self.add_session(name),
            members={self.add_peer(p): self._role(p, "participant") for p in self.members[name]},
            started=self._started(name),
            profile=self._config.workspace,
            platform=self._platform(name),
            external_id=_metadata_text(row, "external_id") or (chat[1] if chat else None),
            title=_metadata_text(row, "title"),
            metadata=self._metadata(row, session_name=name),
        )

    def _platform(self, session: str) -> str | None:
        gateway = _GATEWAY.match(session)
        by_name = gateway[1] if gateway else "telegram" if "telegram" in session else None
        return _metadata_text(self._sessions[session], "platform") or by_name

    def _started(self, session: str) -> datetime | None:
        row = self._sessions[session]
        return row.optional_timestamp("created_at") if row else None

    def _role(self, peer: str, otherwise: str) -> str:
        return "assistant" if peer in self._assistants else otherwise

    def _metadata(self, row: SourceRow | None, **names: str) -> dict[str, Any]:
        given = {**names, "metadata": row.mapping("metadata") if row else {}}
        return {**self._origin, **{f"honcho_{key}": value for key, value in given.items()}}


class _SlugIds:
    """Makes ids of names, such as `honcho-guest-7` of `Guest 7`. A hash settles collisions."""

    def __init__(self) -> None:
        self._ids: dict[str, str] = {}
        self._taken: set[str] = set()

    def of(self, name: str) -> str:
        if name not in self._ids:
            slug = re.sub(r"[^a-z0-9_.-]+", "-", name.lower()).strip("-") or "unknown"
            if slug in self._taken or len(slug) > 200:
                slug = f"{slug[:200]}-{hashlib.sha256(name.encode()).hexdigest()[:10]}"
            self._taken.add(slug)
            self._ids[name] = f"honcho-{slug}"
        return self._ids[name]


def _link(alias: str, name: str) -> SourceLink:
    return SourceLink(alias, f"honcho:{name}", LINK_SOURCE, verified=True, mutual=True)


def _metadata_text(row: SourceRow | None, key: str) -> str | None:
    value = row.mapping("metadata").get(key) if row else None
    return str(value) if isinstance(value, str | int) and value != "" else None


def read_api(config: HonchoConfig, clean: TextCleaner, page_size: int = 100) -> ImportSource:
    """Return a live workspace as a source, with its summaries, conclusions and cards."""
    # Imported here, because only this source needs httpx.
    from .honcho_client import HonchoFailed, public_address

    if not (config.base_url or config.api_key):
        raise HonchoFailed("no honcho.json says where Honcho is; pass --base-url")
    address = public_address(config.base_url or HOSTED)
    about = {
        "kind": API_LABEL,
        "base_url": address,
        "workspace": config.workspace,
        "exported_at": time.iso(time.now()),
    }
    return ImportSource(
        API_LABEL, about, _api_items(address, config, clean, page_size), address, shares_turns=True
    )


def _api_items(
    address: str, config: HonchoConfig, clean: TextCleaner, page_size: int
) -> Iterator[SourceItem]:
    from .honcho_client import HonchoClient, HonchoFailed

    workspace = HonchoWorkspace(API_LABEL, config, clean)
    with closing(HonchoClient(address, config.workspace, config.api_key, page_size)) as client:
        for row in client.peers():
            workspace.add_peer(row.name("id"), row)
        listed = workspace.peers
        if not listed:  # which is also how Honcho answers for a workspace that does not exist
            raise HonchoFailed(
                f"Honcho at {address} has nobody in a workspace called {config.workspace!r}. "
                "Check --workspace; its case matters"
            )
        for row in client.sessions():
            workspace.add_session(row.name("id"), row)
            yield from _api_session(client, workspace, row.name("id"))
        met = {pair for each in workspace.members.values() for pair in product(each, each)}
        for row in client.conclusions():
            observer, subject = row.name("observer_id"), row.name("observed_id")
            met.add((observer, subject))
            yield workspace.candidate(
                row,
                f"honcho-api-conclusion-{row.name('id')}",
                "honcho-api-conclusion",
                subject=subject,
                observer=observer,
                session=row.text("session_id"),
                category="conclusion",
            )
        for observer, subject in product(listed, listed):
            if (
                observer == subject
                or len(listed) <= _MAX_PEERS_FOR_ALL_PAIRS
                or (observer, subject) in met
            ):
                lines = client.card(observer, subject)
                yield workspace.card(observer, subject, lines, "honcho-api-card")
            else:
                yield LeftOut("pairs of peers who never met, whose cards were not asked for")
    yield from workspace.people()


def _api_session(
    client: "HonchoClient", workspace: HonchoWorkspace, name: str
) -> Iterator[SourceItem]:
    for member in client.members(name):
        workspace.join(name, member.name("id"))
    first = None
    for row in client.messages(name):
        message = workspace.message(row, name, row.name("peer_id"))
        first = first or (message if message.text else None)
        yield message
    if first is None:
        return
    summaries = client.summaries(name)
    for length in ("short", "long"):
        summary = summaries.within(f"{length}_summary")
        if summary.text("content"):
            last = summary.name("message_id", first.id)
            yield SourceSummary(
                name=f"{first.session}-{length}-summary-{last}",
                session=first.session,
                text=summary.text("content"),
                at=summary.timestamp("created_at", time.now()),
                source="honcho-api-summary",
                covers=(first.id, f"{API_LABEL}:{last}"),
            )


def read_export(path: Path, config: HonchoConfig, clean: TextCleaner) -> ImportSource:
    """Return one workspace of a SQLite copy of Honcho's tables as a source."""
    path = existing_file(path)
    about = {"kind": "honcho-sqlite", "db_path": path, "workspace": config.workspace}
    return ImportSource(
        EXPORT_LABEL, about, _export_items(path, config, clean), str(path), shares_turns=True
    )


def _export_items(path: Path, config: HonchoConfig, clean: TextCleaner) -> Iterator[SourceItem]:
    workspace = HonchoWorkspace(EXPORT_LABEL, config, clean)
    with open_tables(path, "a Honcho export", {}) as tables:
        present = [table for table in _TABLES if "workspace_name" in tables.columns(table)]
        _require_workspace(tables, present, path, config.workspace)
        yield from (
            SourceWarning(f"source table missing: {t}") for t in _TABLES if t not in present
        )

        def rows(table: str) -> Iterator[SourceRow]:
            if table in present:
                yield from tables.rows(table, "workspace_name = ?", config.workspace)

        peers = list(rows("peers"))
        for row in peers:
            workspace.add_peer(row.name("name"), row)
        for row in rows("sessions"):
            workspace.add_session(row.name("name"), row)
        for row in rows("session_peers"):
            workspace.join(row.name("session_name"), row.name("peer_name"))
        for row in rows("messages"):
            yield workspace.message(row, row.name("session_name"), row.name("peer_name"))
        for row in rows("documents"):
            yield (
                LeftOut("deleted documents") if row.get("deleted_at") else _document(workspace, row)
            )
        for table in present:
            elsewhere = tables.count(table, "workspace_name IS NOT ?", config.workspace)
            yield LeftOut("rows of other workspaces", elsewhere)
        yield from tables.unread(*present)
        for row in peers:
            yield from _cards(workspace, row)
    yield from workspace.people()


def _require_workspace(tables: SourceTables, present: list[str], path: Path, wanted: str) -> None:
    if not present:
        raise BadSource(path, "this is not a Honcho export: no table has a workspace_name")
    names = {
        str(name)
        for table in present
        for name in tables.values(f"SELECT DISTINCT workspace_name FROM {table}")
    }
    if wanted not in names:
        held = ", ".join(map(repr, sorted(names)[:10])) or "none"
        raise BadSource(path, f"it has no workspace {wanted!r}; pass --workspace. It has: {held}")


def _document(workspace: HonchoWorkspace, row: SourceRow) -> SourceItem:
    metadata = row.within("metadata")
    return workspace.candidate(
        row,
        f"honcho-doc-{row.name('id')}",
        "honcho-document",
        subject=metadata.name("observed", row.text("observed") or "unknown"),
        observer=metadata.name("observer", row.text("observer") or "unknown"),
        session=row.text("session_name"),
        category=metadata.text("type") or "observation",
    )


def _cards(workspace: HonchoWorkspace, peer: SourceRow) -> Iterator[SourceItem]:
    name = peer.name("name")
    for key, lines in peer.mapping("internal_metadata").items():
        if key == "peer_card" and isinstance(lines, list):
            yield workspace.card(name, name, lines, "honcho-peer-card")
        elif key.endswith("_peer_card") and isinstance(lines, list):
            yield workspace.card(
                name, key.removesuffix("_peer_card"), lines, "honcho-observer-card"
            )
