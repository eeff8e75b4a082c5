"""From Honcho's rows to items, whichever way the rows came."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from typing import Any

from .....hosts.hermes.envelopes import clean
from .....model import time
from .....model.people import ASSISTANT, OWNER, PeerKind
from .....model.records import Status
from ...entry import Entry
from ...items import Card, Conversation, Fact, Item, Link, Message, Person, Remark
from .config import HonchoConfig, peer_name

LINK_SOURCE = "honcho-import"

_ASSISTANTS = frozenset({"ai", "assistant", "ambrogio", "hermes"})
#: Hermes names a gateway's session after its key, such as agent:main:telegram:dm:1001.
_GATEWAY = re.compile(r"agent-[^-]+-([a-z_]+)-(dm|group|channel|thread|forum)-")
_TELEGRAM_CHAT = re.compile(r"telegram-(?:dm|group)-(-?\d+)")
_ACCOUNT = re.compile(r"(?=.*\d)[A-Za-z0-9]+")
#: The peer that Hermes makes up for the terminal's user when honcho.json names none.
_AT_TERMINAL = re.compile(r"user-default-(?!agent-)")


class Workspace:
    """Records are filed under `honcho:NAME`, an alias of the peer `honcho-name`."""

    def __init__(self, label: str, config: HonchoConfig) -> None:
        self._label, self._config = label, config
        self._origin = {"source": label, "honcho_workspace": config.workspace}
        self._peer_ids, self._session_ids = _LocalIds(), _LocalIds()
        self._peers: dict[str, Entry | None] = {}
        self._assistants: set[str] = set()
        #: Those who took part in each session, by its name.
        self.members: dict[str, dict[str, None]] = defaultdict(dict)
        self._sessions: dict[str, Entry | None] = {}

    @property
    def peers(self) -> list[str]:
        return list(self._peers)

    def add_peer(self, name: str, row: Entry | None = None) -> str:
        """Returns the handle."""
        if name not in self._peers:
            self._peers[name] = row
            is_marked = row is not None and row.mapping("metadata").get("role") == "assistant"
            if is_marked or name.lower() in _ASSISTANTS or name == self._config.assistant:
                self._assistants.add(name)
        return f"honcho:{name}"

    def add_session(self, name: str, row: Entry | None = None) -> str:
        """Returns its id here."""
        self._sessions.setdefault(name, row)
        return self._session_ids.of(name)

    def join(self, session: str, peer: str) -> str:
        self.add_session(session)
        self.members[session][peer] = None
        return self.add_peer(peer)

    def message(self, row: Entry, session: str, peer: str) -> Message:
        author, role = self.join(session, peer), self._role(peer, "user")
        return Message(
            self.add_session(session),
            f"{self._label}:{row.name('id')}",
            author,
            role,
            row.moment("created_at", self._started(session)),
            clean(row.text("content"), role),
            metadata=self._described(
                row, message_id=row.name("id"), session_name=session, peer_name=peer
            ),
        )

    def candidate(
        self,
        row: Entry,
        name: str,
        source: str,
        *,
        subject: str,
        observer: str,
        session: str,
        category: str,
    ) -> Fact:
        level = {"level": row.text("level")} if row.get("level") else {}
        return Fact(
            name=name,
            text=row.text("content"),
            subject=self.add_peer(subject),
            observer=self.add_peer(observer),
            at=row.moment("created_at", time.now()),
            source=source,
            status=Status.CANDIDATE,
            category=category,
            confidence=0.7,
            session=self.add_session(session) if session in self._sessions else None,
            metadata={**self._origin, **level},
        )

    def card(self, observer: str, subject: str, lines: Iterable[object], source: str) -> Card:
        """Honcho does not say when a card was written."""
        return Card(
            subject=self.add_peer(subject),
            observer=self.add_peer(observer),
            lines=tuple(line for line in lines if isinstance(line, str)),
            at=time.now(),
            source=source,
        )

    def people(self) -> Iterator[Item]:
        """The people and sessions, once every row that names one has been seen."""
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
            yield Remark(
                "no honcho.json says which of these peers is you. To say so, run: "
                "deltos alias move user --peer PEER"
            )
        if config.assistant in self._peers:
            yield _link(ASSISTANT, config.assistant)
        yield from self._accounts(same_as)

    def _accounts(self, same_as: Mapping[str, str]) -> Iterator[Item]:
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
            yield Remark(
                "honcho.json files every gateway user as the owner. For the same here, run: "
                "deltos config user_peer user"
            )
        for account, target in unplaced.items():
            if target in self._peers:
                yield Remark(
                    f"honcho.json does not say on which platform {account!r} is. To link it, run: "
                    f"deltos alias add PLATFORM:{account} --peer honcho:{target}"
                )

    def _person(self, name: str, filed_as: str) -> Person:
        row = self._peers[name]
        kind = row.mapping("metadata").get("kind") if row else None
        usual = PeerKind.AI if name in self._assistants else PeerKind.HUMAN
        return Person(
            self.add_peer(name),
            filed_as,
            PeerKind(kind) if isinstance(kind, str) and kind in tuple(PeerKind) else usual,
            peer=self._peer_ids.of(filed_as),
            link_source=LINK_SOURCE,
            created_at=row.optional_moment("created_at") if row else None,
            metadata=self._described(row, peer_name=name),
        )

    def _conversation(self, name: str) -> Conversation:
        row, chat = self._sessions[name], _TELEGRAM_CHAT.search(name)
        return Conversation(
            id=self.add_session(name),
            members={self.add_peer(p): self._role(p, "participant") for p in self.members[name]},
            started=self._started(name),
            profile=self._config.workspace,
            platform=self._platform(name),
            external_id=_noted(row, "external_id") or (chat[1] if chat else None),
            title=_noted(row, "title"),
            metadata=self._described(row, session_name=name),
        )

    def _platform(self, session: str) -> str | None:
        gateway = _GATEWAY.match(session)
        by_name = gateway[1] if gateway else "telegram" if "telegram" in session else None
        return _noted(self._sessions[session], "platform") or by_name

    def _started(self, session: str) -> datetime | None:
        row = self._sessions[session]
        return row.optional_moment("created_at") if row else None

    def _role(self, peer: str, otherwise: str) -> str:
        return "assistant" if peer in self._assistants else otherwise

    def _described(self, row: Entry | None, **names: str) -> dict[str, Any]:
        given = {**names, "metadata": row.mapping("metadata") if row else {}}
        return {**self._origin, **{f"honcho_{key}": value for key, value in given.items()}}


class _LocalIds:
    """`Guest 7` gives `honcho-guest-7`. A hash keeps apart names that would collapse."""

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


def _link(alias: str, name: str) -> Link:
    return Link(alias, f"honcho:{name}", LINK_SOURCE, verified=True, mutual=True)


def _noted(row: Entry | None, key: str) -> str | None:
    value = row.mapping("metadata").get(key) if row else None
    return str(value) if isinstance(value, str | int) and value != "" else None
