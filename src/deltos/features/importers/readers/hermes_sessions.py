"""Hermes's own history, state.db, with the people, audiences and texts of live capture."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

from ....hosts.hermes.envelopes import clean, is_summary
from ....hosts.hermes.platforms import ChatContext
from ....model import time
from ....model.people import ASSISTANT, PeerKind, Speaker
from ..databases import Tables, open_tables
from ..entry import Entry
from ..files import existing
from ..items import Account, Case, Conversation, Item, Message, Person, Source
from .hermes_transcript import Said, Words, originals

LABEL = "hermes-sessions"

_NEEDED = {"sessions": "id source", "messages": "id session_id role content timestamp"}
_SESSION_COLUMNS = """id source user_id session_key chat_id chat_type origin_json model_config
    parent_session_id started_at ended_at end_reason title cwd""".split()
_MESSAGE_COLUMNS = "id role content timestamp active compacted _compressed_summary".split()
#: What must hold of a message, for each of these columns that this Hermes has.
_SPOKEN = {
    "role": "role IN ('user', 'assistant')",
    "tool_calls": "coalesce(tool_calls, '') IN ('', '[]', 'null')",
    "observed": "NOT coalesce(observed, 0)",
}
_STRUCTURED = "\x00json:"
_NAME_PREFIX = re.compile(r"(?:^|\n)\[([^\]\n|]{1,80}?)(?: \| [^\]\n]{0,80})?\] ")
_LONGEST_TURN = timedelta(hours=1)


def read(path: Path, profile: str = "default") -> Source:
    path = existing(path)
    about = {"kind": LABEL, "db_path": path}
    return Source(LABEL, about, _items(path, profile), str(path), renumbers=True, shares_turns=True)


def _items(path: Path, profile: str) -> Iterator[Item]:
    with open_tables(path, "Hermes's state.db", _NEEDED) as tables:
        yield Person(ASSISTANT, kind=PeerKind.AI)
        yield from _History(tables, profile).items()


class _History:
    def __init__(self, tables: Tables, profile: str) -> None:
        self._tables, self._profile = tables, profile
        has = tables.columns("messages")
        self._columns = ", ".join(name for name in _MESSAGE_COLUMNS if name in has)
        self._spoken = " AND ".join(test for name, test in _SPOKEN.items() if name in has)
        #: Of each session that another continues: its place, and all that its line has said.
        self._parents: dict[str, tuple[ChatContext, list[Words], str]] = {}

    def items(self) -> Iterator[Item]:
        has = self._tables.columns("sessions")
        columns = ", ".join(name for name in _SESSION_COLUMNS if name in has)
        continued = set()
        if "parent_session_id" in has:
            continued = set(self._tables.values("SELECT parent_session_id FROM sessions"))
        for row in self._tables.rows("sessions", columns=columns):
            place, inherited = self._place(row)
            if not place.is_primary:
                yield Case("sessions of cron jobs and subagents, left out")
                continue
            said = originals(self._transcript(row, place), inherited)
            if row.get("id") in continued:
                words = [*inherited, *(each.words for each in said)]
                self._parents[row.name("id")] = place, words, row.text("end_reason")
            if said and _is_being_answered(row, said[-1]):
                said.pop()  # The provider stores it when the turn ends.
            if said:
                yield from self._conversation(row, place, said)

    def _place(self, row: Entry) -> tuple[ChatContext, list[Words]]:
        origin, setup = _object(row, "origin_json"), _object(row, "model_config")
        platform = row.name("source", "cli")
        is_job = (
            platform == "tool" or "_delegate_from" in setup or row.name("id").startswith("cron_")
        )

        def given(key: str) -> str | None:
            return row.text(key) or origin.text(key) or None

        place = ChatContext(
            platform=platform,
            user_id=given("user_id"),
            user_id_alt=given("user_id_alt"),
            user_name=given("user_name"),
            chat_id=given("chat_id"),
            chat_type=given("chat_type"),
            gateway_key=given("session_key"),
            context="subagent" if is_job else "primary",
        )
        if (parent := self._parents.get(row.text("parent_session_id"))) is None:
            return place, []
        before, words, end_reason = parent
        if end_reason not in ("compression", "branched") and "_branched_from" not in setup:
            return place, []
        if before.platform == platform and not (place.user_id or place.chat_id):
            place = replace(before, context=place.context)
        return place, words

    def _transcript(self, session: Entry, place: ChatContext) -> list[Said]:
        where = f"session_id = ? AND {self._spoken}"
        found = self._tables.rows("messages", where, session.get("id"), columns=self._columns)
        return [said for row in found if (said := _said(row, place))]

    def _conversation(self, row: Entry, place: ChatContext, said: list[Said]) -> Iterator[Item]:
        session = row.name("id")
        viewer = place.viewer(session)
        if not (place.is_local or place.user_id or place.user_id_alt or place.chat_id):
            yield Case("sessions that name no user or chat, which only the operator will see")
        speakers = {each.speaker_name: _speaker(place, each.speaker_name) for each in said}
        yield from (Account(s, place.viewer(session, s)) for s in speakers.values())
        yield Conversation(
            id=session,
            audience=viewer.audience,
            members={place.speaker.handle: "participant", ASSISTANT: "assistant"},
            started=row.optional_moment("started_at"),
            profile=self._profile,
            platform=place.platform,
            external_id=place.chat_id or place.user_id,
            title=row.text("title") or None,
            scope="group" if viewer.chat else "private",
            directory=(place.is_local and row.text("cwd")) or None,
        )
        yield Account(place.speaker, viewer)
        for each in said:
            author = speakers[each.speaker_name].handle if each.role == "user" else ASSISTANT
            yield Message(session, each.id, author, each.role, each.at, each.text)


def _said(row: Entry, place: ChatContext) -> Said | None:
    role, content = row.keyword("role"), _content(row.text("content"))
    name = place.user_name
    if role == "user" and _is_shared(place) and isinstance(content, str):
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
    return Said(row.name("id"), role, text, row.moment("timestamp"), name, undone, summary)


def _is_shared(place: ChatContext) -> bool:
    """Whether several people write in the session. Hermes then puts a name before each message."""
    key, account = place.gateway_key, place.user_id_alt or place.user_id
    in_group = place.viewer("").chat is not None
    return bool(in_group and key and not key.endswith(f":{account}"))


def _speaker(place: ChatContext, name: str | None) -> Speaker:
    """A row has no author. A name is no account, so it gets a peer that nobody logs in as."""
    if name is None or name == " ".join((place.user_name or "").split()) or name == place.user_name:
        return place.speaker
    return Speaker(place.handle(f"named:{place.chat_id}:{name}"), name)


def _is_being_answered(session: Entry, last: Said) -> bool:
    is_recent = time.now() - last.at < _LONGEST_TURN
    return last.role == "user" and session.get("ended_at") is None and is_recent


def _content(stored: str) -> object:
    if stored.startswith(_STRUCTURED):
        try:
            return json.loads(stored.removeprefix(_STRUCTURED))
        except (ValueError, RecursionError):
            return stored.removeprefix(_STRUCTURED)
    return stored


def _object(row: Entry, column: str) -> Entry:
    """Hermes, too, ignores such a column if it is damaged."""
    try:
        values = json.loads(row.text(column))
    except (ValueError, RecursionError):
        values = None
    return row.beside(values if isinstance(values, dict) else {})
