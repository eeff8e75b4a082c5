"""Reading Hermes's state.db for an import, with the people, audiences and texts of live capture.

Hermes keeps copies of messages, which are left out. A compaction writes the opening messages
again, then a summary, then the latest messages again. A branch, or a compaction that starts a new
session, begins with copies from its parent.
"""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from itertools import groupby
from operator import itemgetter
from pathlib import Path

from ...features.importers.items import (
    CountedWarning,
    ImportSource,
    LeftOut,
    SourceAccount,
    SourceActions,
    SourceItem,
    SourceMessage,
    SourcePerson,
    SourceSession,
)
from ...features.importers.reading import (
    SourceRow,
    SourceTables,
    existing_file,
    open_tables,
    quoted_word,
)
from ...model import time
from ...model.people import ASSISTANT, PeerKind, Speaker
from ...model.settings import Settings
from ...text.actions import condense
from .envelopes import clean, is_steer, is_summary
from .platforms import PLATFORMS, ChatContext
from .tool_calls import actions_in

#: Hermes stamps the rows of one compaction a microsecond apart.
_ONE_BATCH = timedelta(milliseconds=2)
_MAX_OPENING = 20

_TextKey = tuple[str, int]  # a role, and the hash of a text

LABEL = "hermes-sessions"

_NEEDED = {"sessions": "id source", "messages": "id session_id role content timestamp"}
_SESSION_COLUMNS = """id source user_id session_key chat_id chat_type thread_id origin_json
    model_config parent_session_id started_at ended_at end_reason title cwd""".split()
_MESSAGE_COLUMNS = """id role content timestamp active compacted _compressed_summary
    display_kind""".split()
_TOOL_COLUMNS = ("id", "role", "content", "tool_calls", "tool_call_id")
#: The sources under which Hermes files sessions that a provider sees on another platform.
_PLATFORM_OF_SOURCE = {"oneshot": "cli"}
#: Hermes gives a `display_kind` to the rows that it writes itself, and to these, which are typed.
_TYPED_KINDS = ("", "steer", "skill_invocation")
#: What must hold of a message, for each of these columns that this Hermes has.
_SPOKEN = {
    "role": "role IN ('user', 'assistant')",
    "tool_calls": "coalesce(tool_calls, '') IN ('', '[]', 'null')",
    "observed": "NOT coalesce(observed, 0)",
}
#: What a row is, by its role, if it fails one of those tests.
_UNSPOKEN = {
    "assistant": "tool calls",
    "tool": "tool results",
    "user": "group messages that Hermes only overheard",
}
_STRUCTURED = "\x00json:"
_NAME_PREFIX = re.compile(r"(?:^|\n)\[([^\]\n|]{1,80}?)(?: \| [^\]\n]{0,80})?\] ")
_PROVIDER_LAG = timedelta(minutes=1)
_MAX_TURN_TIME = timedelta(hours=1)


@dataclass(frozen=True, slots=True)
class _HistoryRow:
    id: str
    role: str
    text: str  # empty for a summary that stands alone
    at: datetime
    speaker_name: str | None = None
    undone: bool = False
    is_summary: bool = False

    @property
    def key(self) -> _TextKey:
        return self.role, hash(self.text)


def _originals(
    rows: Sequence[_HistoryRow], inherited: Sequence[_TextKey] = ()
) -> list[_HistoryRow]:
    """Return the first appearance of each message, unless it or a copy of it was undone."""
    rows = rows[_inherited_count(rows, inherited) :]
    kept: list[_HistoryRow] = []
    index = 0
    while index < len(rows):
        row = rows[index]
        if not row.is_summary:
            # A row that was undone before a compaction is not among its copies.
            kept += [] if row.undone else [row]
            index += 1
            continue
        del kept[len(kept) - _opening_count(kept, row, inherited) :]
        index += not row.text  # Hermes may merge a summary into the first copy after it.
        copies = rows[index : index + _latest_count(kept, rows[index:], row)]
        for copy in reversed(copies):
            if copy.undone and kept and kept[-1].key == copy.key:
                kept.pop()
        index += len(copies)
        if row.text and not copies:
            kept += [] if row.undone else [replace(row, is_summary=False)]
            index += 1
    return kept


def _inherited_count(rows: Sequence[_HistoryRow], inherited: Sequence[_TextKey]) -> int:
    """Count the rows at the start that repeat the parent's, in its order."""
    remaining = iter(inherited)
    for count, row in enumerate(rows if inherited else ()):
        if row.text and row.key not in remaining:
            return count
    return len(rows) if inherited else 0


def _opening_count(
    kept: list[_HistoryRow], summary: _HistoryRow, inherited: Sequence[_TextKey]
) -> int:
    """Count the messages just before `summary` that are copies."""
    start = [*inherited[:_MAX_OPENING], *(said.key for said in kept[:_MAX_OPENING])]
    most = min(_MAX_OPENING, (len(kept) + len(inherited)) // 2, len(kept))
    last = [said.key for said in kept[len(kept) - most :]]
    in_order = next((n for n in range(most, 0, -1) if last[-n:] == start[:n]), 0)
    batch = [said for said in kept[-most:] if most and abs(said.at - summary.at) < _ONE_BATCH]
    earlier = {*inherited, *(said.key for said in kept[: len(kept) - len(batch)])}
    return max(in_order, _leading([said.key in earlier for said in reversed(batch)]))


def _latest_count(
    kept: list[_HistoryRow], following: Sequence[_HistoryRow], summary: _HistoryRow
) -> int:
    """Count the rows after `summary` that are copies."""
    history = [said.key for said in kept]
    ahead = [said.key for said in following[: len(history)]]
    in_order = next(
        (
            n
            for n in range(len(ahead), 0, -1)
            if history[-n] == ahead[0] and history[-n:] == ahead[:n]
        ),
        0,
    )
    known = set(history)
    in_batch = [
        said.key in known and abs(said.at - summary.at) < _ONE_BATCH
        for said in following[: len(history)]
    ]
    return max(in_order, _leading(in_batch))


def _leading(flags: list[bool]) -> int:
    return flags.index(False) if False in flags else len(flags)


def read(path: Path, profile: str, settings: Settings) -> ImportSource:
    """Return Hermes's state.db as a source, with its sessions filed under `profile`."""
    path = existing_file(path)
    about = {"kind": LABEL, "db_path": path}
    return ImportSource(
        LABEL, about, _items(path, profile, settings), str(path), renumbers=True, shares_turns=True
    )


@dataclass(frozen=True, slots=True)
class HermesSession:
    """A session that Hermes's history holds, and the chat in which it took place."""

    id: str
    chat: ChatContext
    started: datetime | None
    ended: datetime | None

    def was_open_at(self, at: datetime) -> bool:
        """Say whether a provider that stored a turn at that time can have had it from here."""
        has_begun = self.started is None or self.started - _PROVIDER_LAG <= at
        return has_begun and (self.ended is None or at <= self.ended + _PROVIDER_LAG)


def sessions_in(path: Path) -> list[HermesSession]:
    """Return the sessions of Hermes's state.db, without reading their messages."""
    with open_tables(path, "Hermes's state.db", _NEEDED) as tables:
        return list(_HistoryReader(tables, "default", Settings.model_validate({})).sessions())


def _items(path: Path, profile: str, settings: Settings) -> Iterator[SourceItem]:
    with open_tables(path, "Hermes's state.db", _NEEDED) as tables:
        yield SourcePerson(ASSISTANT, kind=PeerKind.AI)
        yield from _HistoryReader(tables, profile, settings).items()


class _HistoryReader:
    def __init__(self, tables: SourceTables, profile: str, settings: Settings) -> None:
        self._tables, self._profile, self._settings = tables, profile, settings
        has = tables.columns("messages")
        self._columns = ", ".join(name for name in _MESSAGE_COLUMNS if name in has)
        self._spoken = " AND ".join(test for name, test in _SPOKEN.items() if name in has)
        #: For each session that another continues: its chat, all its texts, and why it ended.
        self._parents: dict[str, tuple[ChatContext, list[_TextKey], str]] = {}

    def items(self) -> Iterator[SourceItem]:
        has = self._tables.columns("sessions")
        columns = ", ".join(name for name in _SESSION_COLUMNS if name in has)
        continued = set()
        if "parent_session_id" in has:
            continued = set(self._tables.values("SELECT parent_session_id FROM sessions"))
        for row in self._tables.rows("sessions", columns=columns):
            chat, inherited = self._chat(row)
            if not chat.is_primary:
                yield LeftOut("sessions of cron jobs and subagents")
                continue
            transcript = self._transcript(row, chat)
            said = _originals(transcript, inherited)
            yield from self._left_out(row, transcript, said)
            if row.get("id") in continued:
                keys = [*inherited, *(each.key for each in said)]
                self._parents[row.name("id")] = chat, keys, row.text("end_reason")
            if said and _is_being_answered(row, said[-1]):
                said.pop()  # The provider stores it when the turn ends.
                yield LeftOut("prompts that Hermes is still answering")
            if said:
                yield from self._conversation(row, chat, said)

    def sessions(self) -> Iterator[HermesSession]:
        has = self._tables.columns("sessions")
        columns = ", ".join(name for name in _SESSION_COLUMNS if name in has)
        for row in self._tables.rows("sessions", columns=columns):
            span = map(row.optional_timestamp, ("started_at", "ended_at"))
            yield HermesSession(row.name("id"), self._chat(row)[0], *span)

    def _chat(self, row: SourceRow) -> tuple[ChatContext, list[_TextKey]]:
        origin, setup = _object(row, "origin_json"), _object(row, "model_config")
        source = row.name("source", "cli")
        platform = _PLATFORM_OF_SOURCE.get(source, source)
        is_job = "_delegate_from" in setup or row.name("id").startswith("cron_")

        def given(key: str) -> str | None:
            return row.text(key) or origin.text(key) or None

        chat = ChatContext(
            platform=platform,
            user_id=given("user_id"),
            user_id_alt=given("user_id_alt"),
            user_name=given("user_name"),
            chat_id=given("chat_id"),
            chat_type=given("chat_type"),
            thread_id=given("thread_id"),
            parent_chat_id=given("parent_chat_id"),
            gateway_key=given("session_key"),
            context="subagent" if is_job else "primary",
            is_bot=bool(origin.get("is_bot")),
        ).under(self._settings)
        if (parent := self._parents.get(row.text("parent_session_id"))) is None:
            return chat, []
        before, keys, end_reason = parent
        if end_reason not in ("compression", "branched") and "_branched_from" not in setup:
            return chat, []
        if before.platform == platform and not (chat.user_id or chat.chat_id):
            chat = replace(before, context=chat.context)
        return chat, keys

    def _transcript(self, session: SourceRow, chat: ChatContext) -> list[_HistoryRow]:
        where = f"session_id = ? AND {self._spoken}"
        found = self._tables.rows("messages", where, session.get("id"), columns=self._columns)
        return [said for row in _without_machine_turns(found) if (said := _parse_row(row, chat))]

    def _left_out(
        self, session: SourceRow, transcript: list[_HistoryRow], said: list[_HistoryRow]
    ) -> Iterator[LeftOut]:
        """Account for each of a session's rows that is not among `said`."""
        where, id_ = "session_id = ?", session.get("id")
        query = f"SELECT role FROM messages WHERE {where} AND NOT coalesce({self._spoken}, 0)"
        for role in map(str, self._tables.values(query, id_)):
            yield LeftOut(_UNSPOKEN.get(role) or f"rows with the role {quoted_word(role)}")
        spoken = self._tables.count("messages", f"{where} AND {self._spoken}", id_)
        yield LeftOut("rows that are empty or that Hermes wrote itself", spoken - len(transcript))
        undone = sum(each.undone for each in transcript)
        yield LeftOut("messages that were undone", undone)
        yield LeftOut(
            "summaries and copies made by compaction or branching",
            len(transcript) - len(said) - undone,
        )

    def _conversation(
        self, row: SourceRow, chat: ChatContext, said: list[_HistoryRow]
    ) -> Iterator[SourceItem]:
        session = row.name("id")
        viewer = chat.viewer(session)
        if chat.platform not in PLATFORMS and not chat.treated_as:
            yield CountedWarning(
                f"sessions from {chat.platform!r}, which Deltos does not know and takes for group "
                "chats; the setting `platforms` can say otherwise before you import"
            )
        elif not (chat.is_direct or chat.account or chat.chat_id):
            yield CountedWarning(
                "sessions that name no user or chat, which only the operator will see"
            )
        speakers = {each.speaker_name: _speaker(chat, each.speaker_name) for each in said}
        yield from (SourceAccount(s, chat.viewer(session, s)) for s in speakers.values())
        yield SourceSession(
            id=session,
            audience=viewer.audience,
            members={chat.speaker.handle: "participant", ASSISTANT: "assistant"},
            started=row.optional_timestamp("started_at"),
            profile=self._profile,
            platform=chat.platform,
            external_id=chat.chat_id or chat.user_id,
            title=row.text("title") or None,
            scope="group" if viewer.chat else "private",
            directory=(chat.is_local and row.text("cwd")) or None,
            metadata={"topic": chat.topic} if chat.topic else {},
        )
        yield SourceAccount(chat.speaker, viewer)
        for each in said:
            author = speakers[each.speaker_name].handle if each.role == "user" else ASSISTANT
            yield SourceMessage(session, each.id, author, each.role, each.at, each.text)
        if chat.is_local and {"tool_calls", "tool_call_id"} <= set(
            self._tables.columns("messages")
        ):
            yield from self._actions(row, {each.id for each in said if each.role == "user"})

    def _actions(self, session: SourceRow, prompts: set[str]) -> Iterator[SourceActions]:
        """Yield what was done in answer to each of `prompts`, which are the ids of rows."""
        has, id_ = self._tables.columns("messages"), session.get("id")
        columns = ", ".join(name for name in _TOOL_COLUMNS if name in has)
        rows = self._tables.rows("messages", "session_id = ?", id_, columns=columns)
        for prompt, turn in groupby(_in_turns(rows, prompts), key=itemgetter(0)):
            done = actions_in((row for _, row in turn), session.text("cwd") or None)
            if prompt and (text := condense(done)):
                yield SourceActions(session.name("id"), prompt, text)


def _in_turns(
    rows: Iterable[SourceRow], prompts: set[str]
) -> Iterator[tuple[str | None, dict[str, str]]]:
    """Pair each tool call and result with the id of its prompt, if that is among `prompts`."""
    prompt = None
    for row in rows:
        if row.text("role") == "user" and not is_steer(row.text("content")):
            prompt = row.name("id") if row.name("id") in prompts else None
        elif row.text("tool_calls") or row.text("tool_call_id"):
            yield prompt, {name: row.text(name) for name in _TOOL_COLUMNS[1:]}


def _without_machine_turns(rows: Iterable[SourceRow]) -> Iterator[SourceRow]:
    """Leave out the rows that Hermes wrote itself, and their replies, as live capture does."""
    answers_machine = False
    for row in rows:
        is_machine = row.text("display_kind") not in _TYPED_KINDS
        # A summary may be marked as hidden, and is needed to find the copies around it.
        if is_machine and (row.get("_compressed_summary") or is_summary(row.text("content"))):
            yield row
        elif row.keyword("role") == "user":
            answers_machine = is_machine
            if not is_machine:
                yield row
        elif not (is_machine or answers_machine):
            yield row


def _parse_row(row: SourceRow, chat: ChatContext) -> _HistoryRow | None:
    role, content = row.keyword("role"), _content(row.text("content"))
    name = chat.user_name
    if role == "user" and _is_shared(chat) and isinstance(content, str):
        prefix = _NAME_PREFIX.search(content.rpartition("[New message]")[2][:2000])
        name = prefix[1] if prefix else name
    text = clean(content, role, name)
    # A message may quote the mark. A summary is what cleaning takes out.
    summary = is_summary(content) and not is_summary(text)
    if row.get("_compressed_summary") and not summary:
        text, summary = "", True
    if not (text or summary) or (role, text) == ("assistant", "(empty)"):
        return None
    undone = not (row.number("active", 1) or row.number("compacted", 0))
    return _HistoryRow(
        row.name("id"), role, text, row.timestamp("timestamp"), name, undone, summary
    )


def _is_shared(chat: ChatContext) -> bool:
    """Say whether several people write in the session, so that messages start with a name."""
    key, account = chat.gateway_key, chat.user_id_alt or chat.user_id
    in_group = chat.viewer("").chat is not None
    return bool(in_group and key and not key.endswith(f":{account}"))


def _speaker(chat: ChatContext, name: str | None) -> Speaker:
    """Return who wrote under `name`. Any but the session's user gets a peer with no account."""
    if name is None or name == " ".join((chat.user_name or "").split()) or name == chat.user_name:
        return chat.speaker
    return Speaker(chat.handle(f"named:{chat.chat_id}:{name}"), name)


def _is_being_answered(session: SourceRow, last: _HistoryRow) -> bool:
    is_recent = time.now() - last.at < _MAX_TURN_TIME
    return last.role == "user" and session.get("ended_at") is None and is_recent


def _content(stored: str) -> object:
    if stored.startswith(_STRUCTURED):
        try:
            return json.loads(stored.removeprefix(_STRUCTURED))
        except (ValueError, RecursionError):
            return stored.removeprefix(_STRUCTURED)
    return stored


def _object(row: SourceRow, column: str) -> SourceRow:
    """Return a column's JSON object, or an empty one if it is damaged, as Hermes does."""
    try:
        values = json.loads(row.text(column))
    except (ValueError, RecursionError):
        values = None
    return row.wrap(values if isinstance(values, dict) else {})
