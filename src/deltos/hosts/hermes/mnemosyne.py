"""Reading the store of Mnemosyne, another memory provider for Hermes.

It names no authors, only the Hermes session or gateway chat in which a row was written. Who spoke
there, and who may know it, is looked up in Hermes's history.
"""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from ...features.importers.items import (
    CountedWarning,
    ImportSource,
    LeftOut,
    SourceAccount,
    SourceFact,
    SourceItem,
    SourceMessage,
    SourcePerson,
    SourceSession,
)
from ...features.importers.reading import SourceRow, SourceTables, existing_file, open_tables
from ...model import time
from ...model.people import ASSISTANT, OWNER, Audience, PeerKind
from ...model.records import Status
from .envelopes import clean
from .history_import import HermesSession, sessions_in
from .home import Home
from .platforms import ChatContext

LABEL = "mnemosyne"

_NEEDED = {"working_memory": "id content source session_id created_at"}
_READ = ("working_memory", "memories", "episodic_memory", "canonical_facts", "triples")
#: Mnemosyne derives these from the rows that are read.
_INDEXES = ("annotations", "gists", "graph_edges", "memory_embeddings")
_ROLES = {"[USER]": "user", "[ASSISTANT]": "assistant"}
#: Where it cuts a turn, unless it was set up otherwise.
_CUT_AT = {"user": 500, "assistant": 800}
_TRUSTED = ("", "stated", "unknown", "imported")
#: On these platforms a direct chat has the id of the account at its other end.
_CHAT_IS_ACCOUNT = ("telegram", "signal")
_ENDED = "memories that were replaced or have expired"


def stores_in(home: Home) -> list[Path]:
    """Return a home's stores: the main one, and the bank that is named after its profile."""
    data = Path(os.environ.get("MNEMOSYNE_DATA_DIR") or home.root / "mnemosyne" / "data")
    main, bank = data / "mnemosyne.db", data / "banks" / home.profile / "mnemosyne.db"
    return [path for path in (main, bank) if path.is_file()] or [main]


def read(paths: Sequence[Path], home: Home) -> ImportSource:
    """Return the stores as one source, whose sessions are those of `home`."""
    paths = [existing_file(path) for path in paths]
    about = {"kind": LABEL, "db_path": paths[0]}
    return ImportSource(LABEL, about, _items(paths, home), str(paths[0]), shares_turns=True)


def _items(paths: Sequence[Path], home: Home) -> Iterator[SourceItem]:
    yield SourcePerson(OWNER)
    yield SourcePerson(ASSISTANT, kind=PeerKind.AI)
    sessions = sessions_in(home.history) if home.history.is_file() else []
    for path in paths:
        with open_tables(path, "a Mnemosyne store", _NEEDED) as tables:
            yield from _MnemosyneReader(tables, sessions, home.profile).items()
    banks = set(paths[0].parent.glob("banks/*/mnemosyne.db")).difference(paths)
    yield LeftOut("other banks, which are imported by naming their files", len(banks))


class _MnemosyneReader:
    def __init__(self, tables: SourceTables, sessions: list[HermesSession], profile: str) -> None:
        self._tables, self._profile = tables, profile
        #: Hermes's sessions, by each name under which Mnemosyne may know them.
        self._known: dict[str, list[HermesSession]] = {}
        for each in sessions:
            for name in filter(None, (each.id, each.chat.gateway_key)):
                self._known.setdefault(name, []).append(each)

    def items(self) -> Iterator[SourceItem]:
        seen: set[str] = set()
        for table in ("working_memory", "memories"):  # The second is older, and may repeat rows.
            for row in self._tables.rows(table):
                if row.name("id") not in seen:
                    seen.add(row.name("id"))
                    yield from self._memory(row)
        for row in self._tables.rows("episodic_memory"):
            if seen.issuperset(row.text("summary_of").split(",")):
                yield LeftOut("summaries of memories that the store still has")
            else:
                yield from self._fact_in_chat(row, Status.CANDIDATE)
        for row in self._tables.rows("canonical_facts"):
            if row.text("owner_id") in ("default", self._profile):
                yield _owners_fact(row, "canonical", f"{row.text('name')}: {row.text('body')}")
            else:
                yield LeftOut("facts of other Hermes profiles")
        for row in self._tables.rows("triples"):
            words = row.text("subject"), row.text("predicate").replace("_", " "), row.text("object")
            yield _owners_fact(row, "triple", " ".join(words))
        yield from self._tables.unread(*_READ, *_INDEXES)

    def _memory(self, row: SourceRow) -> Iterator[SourceItem]:
        mark, _, said = row.text("content").partition(" ")
        if mark in _ROLES:
            yield from self._turn(row, _ROLES[mark], said)
        elif mark == "[IDENTITY]":
            yield LeftOut("second copies of messages")
        else:
            # Its copy of an entry of USER.md or MEMORY.md stays when the entry is removed.
            is_copy = row.text("source").startswith("builtin_memory_")
            is_sure = row.keyword("veracity") in _TRUSTED and not is_copy
            yield from self._fact_in_chat(row, Status.ACTIVE if is_sure else Status.CANDIDATE)

    def _turn(self, row: SourceRow, role: str, said: str) -> Iterator[SourceItem]:
        name, at = _session_name(row), row.timestamp("created_at")
        if any(session.was_open_at(at) for session in self._known.get(name, ())):
            yield LeftOut("messages that come whole with `import hermes-sessions`")
            return
        if _has_ended(row):
            yield LeftOut(_ENDED)
            return
        if len(said) == _CUT_AT[role]:
            yield CountedWarning("messages that Mnemosyne had cut short")
        chat, session = self._chat(name), f"{LABEL}-{name}"
        viewer = chat.viewer(name)
        yield SourceAccount(chat.speaker, viewer)
        yield SourceSession(
            id=session,
            audience=viewer.audience,
            profile=self._profile,
            platform=chat.platform,
            external_id=chat.chat_id,
            scope="group" if viewer.chat else "private",
        )
        author = chat.speaker.handle if role == "user" else ASSISTANT
        yield SourceMessage(
            session, row.name("id"), author, role, at, clean(said, role, chat.user_name)
        )

    def _fact_in_chat(self, row: SourceRow, status: Status) -> Iterator[SourceItem]:
        """Yield a fact for the chat in which it was saved, even if Mnemosyne told every chat."""
        if _has_ended(row):
            yield LeftOut(_ENDED)
            return
        name, source = _session_name(row), row.text("source")
        chat = self._chat(name)
        viewer = chat.viewer(name)
        yield SourceAccount(chat.speaker, viewer)
        yield SourceFact(
            name=f"{LABEL}-{row.name('id')}",
            text=row.text("content"),
            subject=ASSISTANT if source == "builtin_memory_memory" else chat.speaker.handle,
            audience=viewer.audience,
            at=row.timestamp("created_at"),
            source=LABEL,
            status=status,
            category="preference" if source == "preference" else "note",
            valid_until=_valid_until(row),
            interchangeable=True,
        )

    def _chat(self, name: str) -> ChatContext:
        """Return the chat that a session's name stands for. An unknown local one is the owner's."""
        if known := self._known.get(name):
            chat = known[-1].chat
            is_shared = chat.viewer(name).chat and not name.endswith(f":{chat.user_id}")
            return (
                replace(chat, user_id=None, user_id_alt=None, user_name=None) if is_shared else chat
            )
        match name.split(":"):
            case ["agent", _, platform, chat_type, *ids]:
                # Elsewhere an id may hold a colon, so a longer key does not say where it ends.
                is_plain = len(ids) == 1 or platform in _CHAT_IS_ACCOUNT
                chat_id = ids[0] if ids and is_plain else None
                is_direct = chat_type == "dm" and platform in _CHAT_IS_ACCOUNT
                return ChatContext(
                    platform=platform,
                    user_id=chat_id if is_direct else None,
                    chat_id=chat_id,
                    chat_type=chat_type,
                    gateway_key=name,
                )
        return ChatContext(platform="cli")


def _owners_fact(row: SourceRow, table: str, text: str) -> SourceItem:
    """Return a row that names no session as the owner's fact, or a candidate if it was inferred."""
    if _has_ended(row) or (table == "canonical" and row.get("valid_until")):
        return LeftOut(_ENDED)
    at = row.timestamp("created_at")
    return SourceFact(
        name=f"{LABEL}-{table}-{at:%Y%m%d%H%M%S}-{row.name('id')}",
        text=text,
        subject=OWNER,
        audience=Audience.person(OWNER),
        at=at,
        source=LABEL,
        status=Status.CANDIDATE if row.keyword("source") == "inferred" else Status.ACTIVE,
        confidence=min(1.0, max(0.0, row.number("confidence", 1.0))),
        valid_until=_valid_until(row),
        interchangeable=True,
    )


def _session_name(row: SourceRow) -> str:
    return row.name("session_id", "default").removeprefix("hermes_")


def _valid_until(row: SourceRow) -> datetime | None:
    """Return when a row expires. Unlike `created_at`, that is in the machine's own zone."""
    try:
        return time.aware(datetime.fromisoformat(row.text("valid_until")).astimezone())
    except (ValueError, OverflowError, OSError):  # A model wrote it, and nothing checked it.
        return None


def _has_ended(row: SourceRow) -> bool:
    until = _valid_until(row)
    return bool(row.get("superseded_by")) or (until is not None and until <= time.now())
