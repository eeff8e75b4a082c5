"""A source, read to its end and checked, before anything is written."""

import json
import pickle
import sqlite3
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from datetime import timedelta
from typing import Any, TypeVar

from ...model.errors import Unavailable
from ...model.people import PeerKind
from ...model.records import Details
from ...model.time import from_micros, to_micros
from ...store.validation import sanitised_details
from ...text.folding import storable
from ...text.messages import CUT_MARK, MAX_MESSAGE_CHARS
from ...text.secrets import remove_secrets
from .files import BadSource
from .identities import IdentityMap
from .items import (
    Account,
    Card,
    Case,
    Conversation,
    Fact,
    Item,
    Link,
    Message,
    Person,
    Remark,
    Source,
    Summary,
)
from .tally import Tally

Progress = Callable[[str, int, int | None], None]
K = TypeVar("K", Fact, Card, Summary)

#: How far apart two programs may have stamped one message.
SAME_TURN = timedelta(minutes=30)
#: Such a summary would outlast the forgetting of a message that it covers.
UNTRACEABLE = "summaries left out, because their messages come from another source"

_SCHEMA = """
PRAGMA journal_mode = OFF;
PRAGMA cache_size = -16000;
CREATE TABLE messages (session, id, author, role, at, text, line, metadata);
CREATE UNIQUE INDEX origins ON messages (session, id);
CREATE TABLE conversations (id PRIMARY KEY, value);
CREATE TABLE knowledge (kind, value);
BEGIN;
"""


class Plan:
    """What an import would bring, without secrets.

    People are held in memory. The rest is in a nameless temporary database, which goes when
    the plan is closed or the process dies, so that a source of any size is read only once.
    """

    def __init__(self, source: Source, identities: IdentityMap, progress: Progress) -> None:
        self.source = source
        self.people: dict[str, Person] = {}
        self.accounts: dict[str, Account] = {}
        self.links: dict[str, Link] = {}
        self.tally = Tally()
        self._identities = identities
        self._db = sqlite3.connect("", isolation_level=None)
        try:
            self._db.executescript(_SCHEMA)
            for done, item in enumerate(source.items):
                self._add(item)
                if done % 1000 == 0:
                    progress(f"Reading {source.label}", done, None)
            self._db.execute(
                "INSERT OR IGNORE INTO conversations SELECT DISTINCT session, NULL FROM messages"
            )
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
        tables = {Message: "messages", Conversation: "conversations"}
        table = tables.get(kind, f"knowledge WHERE kind = '{kind.__name__}'")
        return int(self._db.execute(f"SELECT count(*) FROM {table}").fetchone()[0])

    def messages(self) -> Iterator[Message]:
        """In the source's order."""
        for row in self._db.execute("SELECT * FROM messages ORDER BY rowid"):
            session, id_, author, role, at, text, line, metadata = row
            metadata = metadata and json.loads(metadata)
            yield Message(session, id_, author, role, from_micros(at), text, line, metadata)

    def holds(self, session: str, id_: str | None) -> bool:
        found = self._db.execute(
            "SELECT 1 FROM messages WHERE session = ? AND id = ?", (session, id_)
        )
        return found.fetchone() is not None

    def leave_to(self, other: "Plan") -> None:
        """Drop the messages that `other` has too, under its own ids and at about the same time."""
        other._db.execute("CREATE INDEX moments ON messages (at)")
        same = """SELECT 1 FROM messages
                  WHERE at BETWEEN ?1 - ?4 AND ?1 + ?4 AND role = ?2 AND text = ?3"""
        leeway = SAME_TURN // timedelta(microseconds=1)
        said = self._db.execute("SELECT rowid, session, at, role, text FROM messages")
        doubles = {
            rowid: session
            for rowid, session, *words in said
            if other._db.execute(same, (*words, leeway)).fetchone()
        }
        self._db.executemany("DELETE FROM messages WHERE rowid = ?", zip(doubles))
        self.tally.cases[f"messages that come with {other.source.label} instead"] += len(doubles)
        scattered = set(doubles.values())
        summaries = self._db.execute("SELECT rowid, value FROM knowledge WHERE kind = 'Summary'")
        for rowid, value in summaries.fetchall():
            if pickle.loads(value).session in scattered:
                self._db.execute("DELETE FROM knowledge WHERE rowid = ?", (rowid,))
                self.tally.case(UNTRACEABLE)

    def knowledge(self, kind: type[K]) -> Iterator[K]:
        found = self._db.execute("SELECT value FROM knowledge WHERE kind = ?", (kind.__name__,))
        return (pickle.loads(value) for (value,) in found)

    def conversations(self) -> Iterator[Conversation]:
        """Each with everyone who wrote in it among its members, and with its times."""
        for session, value in self._db.execute("SELECT * FROM conversations ORDER BY rowid"):
            yield self._completed(pickle.loads(value) if value else Conversation(id=session))

    def _completed(self, given: Conversation) -> Conversation:
        members = dict(given.members)
        moments = [moment for moment in (given.started, given.updated) if moment]
        for author, role, first, last in self._db.execute(
            """SELECT author, max(role), min(at), max(at) FROM messages WHERE session = ?
               GROUP BY author ORDER BY min(rowid)""",
            (given.id,),
        ):
            members.setdefault(author, "participant" if role == "user" else "assistant")
            moments += from_micros(first), from_micros(last)
        for handle, role in members.items():
            person = self.people.get(handle)
            if role == "participant" and person and person.kind is PeerKind.AI:
                members[handle] = "assistant"
        started, updated = min(moments, default=None), max(moments, default=None)
        return replace(given, members=members, started=started, updated=updated)

    def _add(self, item: Item) -> None:
        match item:
            case Message():
                self._add_message(item)
            case Person():
                self.people[item.handle] = self._identities.applied_to(
                    replace(item, metadata=_clean(item.metadata))
                )
            case Account(speaker):
                self.accounts.setdefault(speaker.handle, item)
                if self._identities.peer_for(speaker.handle):
                    self._add(Person(speaker.handle, speaker.name))
            case Link():
                self.links[item.alias] = item
            case Conversation():
                self._add_conversation(item)
            case Card():
                if lines := tuple(filter(None, map(self._kept, item.lines))):
                    self._add_knowledge(replace(item, lines=lines))
            case Fact() | Summary():
                if text := self._kept(item.text):
                    self._add_knowledge(replace(item, text=text))
                else:
                    self.tally.case("empty facts or summaries, left out")
            case Remark(text):
                self.tally.remarks.append(text)
            case Case(kind):
                self.tally.case(kind)

    def _add_conversation(self, given: Conversation) -> None:
        checked = replace(
            given,
            title=given.title and self._kept(given.title),
            platform=given.platform and self._kept(given.platform),
            external_id=given.external_id and storable(given.external_id),
            metadata=_clean(given.metadata),
        )
        self._db.execute(
            "REPLACE INTO conversations VALUES (?, ?)", (given.id, pickle.dumps(checked))
        )

    def _add_knowledge(self, item: Fact | Card | Summary) -> None:
        if isinstance(item, Fact):
            item = replace(item, metadata=_clean(item.metadata))
        row = type(item).__name__, pickle.dumps(item)
        self._db.execute("INSERT INTO knowledge VALUES (?, ?)", row)

    def _add_message(self, m: Message) -> None:
        text = self._kept(m.text)
        if not text:
            self.tally.case("messages without text, left out")
            return
        metadata = json.dumps(_clean(m.metadata)) if m.metadata else None
        row = m.session, m.id, m.author, m.role, to_micros(m.at), text, m.line, metadata
        added = self._db.execute("INSERT OR IGNORE INTO messages VALUES (?,?,?,?,?,?,?,?)", row)
        if added.rowcount:
            return
        author, earlier, line = self._db.execute(
            "SELECT author, text, line FROM messages WHERE session = ? AND id = ?", row[:2]
        ).fetchone()
        if (author, earlier) != (m.author, text):
            cause = f"the id {m.id!r} is used for two different messages of session {m.session!r}"
            first = f"; the first is on line {line}" if line and line != m.line else ""
            raise BadSource(self.source.where, cause + first, m.line)
        self.tally.case("messages that the source holds twice, taken once")

    def _kept(self, given: str) -> str:
        # Secrets go before the cut, which could otherwise leave half of one unrecognised.
        whole = storable(given.strip()[: 2 * MAX_MESSAGE_CHARS])
        text = remove_secrets(whole)
        if text != whole:
            self.tally.case("texts with a secret removed")
        if len(text) > MAX_MESSAGE_CHARS and text[MAX_MESSAGE_CHARS:] != CUT_MARK:
            self.tally.case(f"texts cut at {MAX_MESSAGE_CHARS:,} characters")
            return text[:MAX_MESSAGE_CHARS] + CUT_MARK
        return text.strip()


def _clean(metadata: Mapping[str, Any]) -> Mapping[str, Any]:
    return sanitised_details(Details(metadata=metadata)).metadata if metadata else {}
