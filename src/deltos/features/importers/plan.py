"""The plan of an import, which collects and checks a source's items without the store."""

import json
import pickle
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from dataclasses import replace
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any, TypeVar

from ...model.errors import Unavailable
from ...model.people import PeerKind
from ...model.records import Details
from ...model.time import from_micros, to_micros
from ...session.off_record import ChatNames, OffRecordRules, TranscriptScreen, screen_words
from ...store.validation import sanitised_details
from ...text.folding import storable
from ...text.messages import (
    CUT_MARK,
    MAX_MESSAGE_CHARS,
    mask_secrets,
    masking_echoes,
    noting_earlier_wordings,
    private_tags,
)
from .items import (
    CountedWarning,
    ImportCounts,
    ImportSource,
    LeftOut,
    MessageKey,
    ProgressCallback,
    SourceAccount,
    SourceActions,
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
from .peers import IdentityMap
from .reading import (
    BadSource,
)

#: How far apart two programs may have stamped one message.
MAX_CLOCK_SKEW = timedelta(minutes=30)
#: Such a summary would outlast the forgetting of a message that it covers.
UNTRACEABLE_SUMMARIES = "summaries whose messages come from another source"

_SCHEMA = """
PRAGMA journal_mode = OFF;
PRAGMA cache_size = -16000;
CREATE TABLE messages (session, id, author, role, at, text, line, metadata, is_masked);
CREATE UNIQUE INDEX origins ON messages (session, id);
CREATE TABLE conversations (id PRIMARY KEY, value);
CREATE TABLE knowledge (kind, value);
BEGIN;
"""


K = TypeVar("K", SourceActions, SourceFact, SourceCard, SourceSummary)


class ImportPlan:
    """What an import would bring, without secrets.

    People are held in memory. The rest is in a nameless temporary database, which goes when
    the plan is closed or the process dies, so that a source of any size is read only once.
    """

    def __init__(
        self,
        source: ImportSource,
        identities: IdentityMap,
        progress: ProgressCallback,
        rules: OffRecordRules,
        *,
        may_be_forgotten: bool,
    ) -> None:
        self.source = source
        self.people: dict[str, SourcePerson] = {}
        self.accounts: dict[str, SourceAccount] = {}
        self.links: dict[str, SourceLink] = {}
        self.counts = ImportCounts()
        #: The texts that release 0.1 masked differently. They stay in memory only, and are
        #: looked for only if the store may have forgotten one.
        self.earlier_wordings: dict[str, str] = {}
        #: By session: when words were said off the record, and which. They stay in memory only.
        self.withheld: dict[str, list[tuple[datetime, str]]] = {}
        self._identities = identities
        self._rules = rules
        #: The sessions with a message whose own words put it off the record.
        self._to_screen: set[str] = set()
        self._db = sqlite3.connect("", isolation_level=None)
        try:
            self._db.executescript(_SCHEMA)
            with (
                noting_earlier_wordings(self.earlier_wordings)
                if may_be_forgotten
                else nullcontext(),
                masking_echoes(),
            ):
                for done, item in enumerate(source.items):
                    self._add(item)
                    if done % 1000 == 0:
                        progress(f"Reading {source.label}", done, None)
            self._db.execute(
                "INSERT OR IGNORE INTO conversations SELECT DISTINCT session, NULL FROM messages"
            )
            self._drop_off_record()
        except BaseException as error:
            self.close()
            if isinstance(error, sqlite3.OperationalError):
                raise Unavailable(
                    f"the plan cannot be kept in the temporary folder ({error}); free some space "
                    "there, or set TMPDIR"
                ) from error
            raise

    def close(self) -> None:
        self._db.close()

    def count(self, kind: type) -> int:
        tables = {SourceMessage: "messages", SourceSession: "conversations"}
        table = tables.get(kind, f"knowledge WHERE kind = '{kind.__name__}'")
        return int(self._db.execute(f"SELECT count(*) FROM {table}").fetchone()[0])

    def messages(self) -> Iterator[SourceMessage]:
        """Yield the messages in the order in which they are to be stored."""
        for row in self._db.execute(f"SELECT * FROM messages ORDER BY {self._order}"):
            session, id_, author, role, at, text, line, metadata, is_masked = row
            metadata = metadata and json.loads(metadata)
            yield SourceMessage(
                session, id_, author, role, from_micros(at), text, line, metadata, bool(is_masked)
            )

    @cached_property
    def _order(self) -> str:
        """Return the source's own order, unless it goes back in time within a session."""
        if not self.source.is_unordered:
            return "rowid"
        backwards, forwards = self._db.execute(
            """SELECT total(step < 0), total(step > 0) FROM (
                   SELECT at - lag(at) OVER (PARTITION BY session ORDER BY rowid) AS step
                   FROM messages)"""
        ).fetchone()
        if not backwards:
            return "rowid"
        # Messages of one moment go by their ids if those are numbers, or else as the file runs.
        return f"""min(at) OVER (PARTITION BY session), session, at,
                   CASE WHEN id NOT GLOB '*[^0-9]*' THEN CAST(id AS INTEGER) END,
                   rowid {"DESC" if backwards > forwards else "ASC"}"""

    def contains(self, session: str, id_: str | None) -> bool:
        found = self._db.execute(
            "SELECT 1 FROM messages WHERE session = ? AND id = ?", (session, id_)
        )
        return found.fetchone() is not None

    def drop_duplicates_of(self, other: "ImportPlan") -> None:
        """Drop the messages that `other` has too, under its own ids and at about the same time."""
        theirs = other._db  # noqa: SLF001 (another plan's scratch file)
        theirs.execute("CREATE INDEX by_time ON messages (at)")
        same = """SELECT 1 FROM messages
                  WHERE at BETWEEN ?1 - ?4 AND ?1 + ?4 AND role = ?2 AND text = ?3"""
        leeway = MAX_CLOCK_SKEW // timedelta(microseconds=1)
        said = self._db.execute("SELECT rowid, session, at, role, text FROM messages")
        duplicates = {
            rowid: session
            for rowid, session, *words in said
            if theirs.execute(same, (*words, leeway)).fetchone()
        }
        self._db.executemany("DELETE FROM messages WHERE rowid = ?", zip(duplicates))
        self.counts.leave_out(
            f"messages that come with {other.source.label} instead", len(duplicates)
        )
        split_sessions = set(duplicates.values())
        query = "SELECT rowid, value FROM knowledge WHERE kind = ?"
        summaries = self._db.execute(query, (SourceSummary.__name__,))
        for rowid, value in summaries.fetchall():
            if pickle.loads(value).session in split_sessions:
                self._db.execute("DELETE FROM knowledge WHERE rowid = ?", (rowid,))
                self.counts.leave_out(UNTRACEABLE_SUMMARIES)

    def items_of(self, kind: type[K]) -> Iterator[K]:
        found = self._db.execute("SELECT value FROM knowledge WHERE kind = ?", (kind.__name__,))
        return (pickle.loads(value) for (value,) in found)

    def conversations(self) -> Iterator[SourceSession]:
        """Yield each session, with its authors among its members and its times filled in."""
        for session, value in self._db.execute("SELECT * FROM conversations ORDER BY rowid"):
            yield self._completed(pickle.loads(value) if value else SourceSession(id=session))

    def _completed(self, given: SourceSession) -> SourceSession:
        members = dict(given.members)
        timestamps = [timestamp for timestamp in (given.started, given.updated) if timestamp]
        for author, role, first, last in self._db.execute(
            """SELECT author, max(role), min(at), max(at) FROM messages WHERE session = ?
               GROUP BY author ORDER BY min(rowid)""",
            (given.id,),
        ):
            members.setdefault(author, "participant" if role == "user" else "assistant")
            timestamps += from_micros(first), from_micros(last)
        for handle, role in members.items():
            person = self.people.get(handle)
            if role == "participant" and person and person.kind is PeerKind.AI:
                members[handle] = "assistant"
        started, updated = min(timestamps, default=None), max(timestamps, default=None)
        return replace(given, members=members, started=started, updated=updated)

    def _add(self, item: SourceItem) -> None:
        match item:
            case SourceMessage():
                self._add_message(item)
            case SourceActions():
                steps = item.text.split("\n")
                if text := "\n".join(e for e in steps if self._rules.storable(e) == e):
                    self._add_item(replace(item, text=text))
            case SourcePerson():
                self.people[item.handle] = self._identities.applied_to(
                    replace(item, metadata=_clean_metadata(item.metadata))
                )
            case SourceAccount(speaker):
                self.accounts.setdefault(speaker.handle, item)
                if self._identities.peer_for(speaker.handle):
                    self._add(SourcePerson(speaker.handle, speaker.name))
            case SourceLink():
                self.links[item.alias] = item
            case SourceSession():
                self._add_conversation(item)
            case SourceCard():
                if lines := tuple(filter(None, map(self._clean_knowledge, item.lines))):
                    self._add_item(replace(item, lines=lines))
            case SourceFact() | SourceSummary():
                if text := self._clean_knowledge(item.text):
                    self._add_item(replace(item, text=text))
                else:
                    self.counts.leave_out("empty facts or summaries")
            case SourceWarning(text):
                self.counts.warnings.append(text)
            case CountedWarning(kind):
                self.counts.count_warning(kind)
            case LeftOut(kind, count):
                self.counts.leave_out(kind, count)

    def _add_conversation(self, given: SourceSession) -> None:
        checked = replace(
            given,
            title=given.title and (self._clean_knowledge(given.title) or None),
            platform=given.platform and self._clean_text(given.platform),
            external_id=given.external_id and storable(given.external_id),
            metadata=_clean_metadata(given.metadata),
        )
        self._db.execute(
            "REPLACE INTO conversations VALUES (?, ?)", (given.id, pickle.dumps(checked))
        )

    def _add_item(self, item: SourceFact | SourceCard | SourceSummary | SourceActions) -> None:
        if isinstance(item, SourceFact):
            item = replace(item, metadata=_clean_metadata(item.metadata))
        row = type(item).__name__, pickle.dumps(item)
        self._db.execute("INSERT INTO knowledge VALUES (?, ?)", row)

    def _add_message(self, m: SourceMessage) -> None:
        text = self._clean_text(m.text)
        if not text:
            self.counts.leave_out("messages without text")
            return
        if self._rules.storable(text) != text or (m.role == "user" and screen_words(text).reason):
            self._to_screen.add(m.session)
        metadata = json.dumps(_clean_metadata(m.metadata)) if m.metadata else None
        # Around a private tag the filter has read pieces, in which a label can lose its value.
        is_masked = int(text == m.text and not private_tags(text))
        row = m.session, m.id, m.author, m.role, to_micros(m.at), text, m.line, metadata, is_masked
        added = self._db.execute("INSERT OR IGNORE INTO messages VALUES (?,?,?,?,?,?,?,?,?)", row)
        if added.rowcount:
            return
        author, earlier, line = self._db.execute(
            "SELECT author, text, line FROM messages WHERE session = ? AND id = ?", row[:2]
        ).fetchone()
        if (author, earlier) != (m.author, text):
            cause = f"the id {m.id!r} is used for two different messages of session {m.session!r}"
            first = f"; the first is on line {line}" if line and line != m.line else ""
            raise BadSource(self.source.where, cause + first, m.line)
        self.counts.leave_out("second copies of messages")

    def _drop_off_record(self) -> None:
        """Take out what is off the record, with the titles, facts and summaries that tell it."""
        dropped: set[MessageKey] = set()
        for session, value in self._db.execute("SELECT * FROM conversations").fetchall():
            given = pickle.loads(value) if value else SourceSession(id=session)
            chat = ChatNames.of(session, given.platform, given.external_id, given.audience)
            is_excluded = self._rules.excludes_chat(chat)
            if not (is_excluded or session in self._to_screen or self._rules.was_ever_paused(chat)):
                continue
            ids = self._screen_session(session, chat)
            dropped.update((session, id_) for id_ in ids)
            if ids or is_excluded:
                self.withheld.setdefault(session, [])
                self._add_conversation(replace(given, title=None, metadata={}))
        if not self.withheld:
            return
        self.counts.leave_out("messages that are off the record, whole or in part", len(dropped))
        for rowid, value in self._db.execute("SELECT rowid, value FROM knowledge").fetchall():
            item = pickle.loads(value)
            evidence = item.evidence if isinstance(item, SourceFact) else ()
            is_untraced = not (evidence or isinstance(item, SourceCard))
            if dropped.intersection(evidence) or (is_untraced and item.session in self.withheld):
                self._db.execute("DELETE FROM knowledge WHERE rowid = ?", (rowid,))
                self.counts.leave_out("facts or summaries of what is off the record")

    def _screen_session(self, session: str, chat: ChatNames) -> list[str]:
        """Cut or drop one session's messages as live capture would, and return their ids."""
        query = """SELECT rowid, id, author, role, at, text FROM messages WHERE session = ?
                   ORDER BY at, rowid"""
        transcript = TranscriptScreen(self._rules, chat)
        changed = []
        for rowid, id_, author, role, at, text in self._db.execute(query, (session,)).fetchall():
            screened = transcript.screen(text, author, role, from_micros(at))
            if screened.withheld:
                self.withheld.setdefault(session, []).append((from_micros(at), screened.withheld))
            if screened.kept != text:
                changed.append(id_)
                update = """UPDATE messages SET text = ?, metadata = NULL, is_masked = 0
                            WHERE rowid = ?"""
                self._db.execute(update, (screened.kept, rowid))
        self._db.execute("DELETE FROM messages WHERE session = ? AND text = ''", (session,))
        return changed

    def _clean_knowledge(self, given: str) -> str:
        return self._rules.storable(self._clean_text(given))

    def _clean_text(self, given: str) -> str:
        # Secrets go before the cut, which could otherwise leave half of one unrecognised.
        whole = storable(given.strip()[: 2 * MAX_MESSAGE_CHARS])
        text = mask_secrets(whole)
        if text != whole:
            self.counts.count_warning("texts with a secret removed")
        if len(text) > MAX_MESSAGE_CHARS and text[MAX_MESSAGE_CHARS:] != CUT_MARK:
            self.counts.count_warning(f"texts cut at {MAX_MESSAGE_CHARS:,} characters")
            return text[:MAX_MESSAGE_CHARS] + CUT_MARK
        return text.strip()


def _clean_metadata(metadata: Mapping[str, Any]) -> Mapping[str, Any]:
    return sanitised_details(Details(metadata=metadata)).metadata if metadata else {}
