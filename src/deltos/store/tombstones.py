"""Knowing a forgotten record when it is offered again, without keeping its words."""

import hmac
import json
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from datetime import datetime
from functools import cached_property
from sqlite3 import Connection

from ..model.events import Cut, Tombstone
from ..model.records import CONVERSATIONAL, READMITTED_SOURCE, Content, Kind, Record
from ..model.time import from_micros
from ..text.folding import normalise
from . import meta, rows
from .people import PeerResolver
from .rows import LIST, as_list


@dataclass(frozen=True, slots=True)
class TombstoneRef:
    """The withdrawal that covers something."""

    event: str
    erased: bool


@dataclass(frozen=True, slots=True)
class TextMatch:
    """A forgotten record that had the same words."""

    tombstone: TombstoneRef
    source: str
    forgotten_at: datetime


class Tombstones:
    """Looks up and adds the marks that forgotten records leave: origins and keyed hashes."""

    def __init__(self, db: Connection, people: PeerResolver) -> None:
        self._db = db
        self._people = people
        #: Whether the sender of an arriving version had applied the event with this id. It has
        #: then found the version to be new, which no clock may overrule. Sync sets this.
        self.was_weighed: Callable[[str], bool] = lambda event: False
        #: For a text that is offered, the same as release 0.1 would have masked it, where that
        #: differs. What that release forgot is known by those words. Importers set this.
        self.earlier_wordings: Mapping[str, str] = {}

    @cached_property
    def keys(self) -> list[str]:
        """This store's key, then those of the stores whose withdrawals it has taken in."""
        own = meta.require(self._db, "fingerprint_key")
        others = self._db.execute("SELECT key FROM fingerprint_keys WHERE key <> ?", (own,))
        return [own, *(key for (key,) in others)]

    def add_key(self, key: str) -> None:
        self._db.execute("INSERT OR IGNORE INTO fingerprint_keys VALUES (?)", (key,))
        self.__dict__.pop("keys", None)

    def digest(self, *parts: str, key: str | None = None) -> str:
        """Return a keyed hash, so that the ledger alone lets nobody test a guess at the words."""
        message = "\x1f".join(parts).encode(errors="replace")
        return hmac.digest((key or self.keys[0]).encode(), message, "sha256")[:16].hex()

    def fingerprint(self, content: Content, key: str | None = None) -> str | None:
        if not content.text or content.kind not in CONVERSATIONAL:
            return content.details.fingerprint
        role = "fact" if content.kind in _STATEMENTS else content.role or content.kind
        return self.digest(scope(content), role, normalise(content.text), key=key)

    def fingerprints(self, content: Content) -> set[str]:
        """Return the content's fingerprint under each of the store's keys."""
        earlier = self.earlier_wordings.get(content.text)
        wordings = [content, replace(content, text=earlier)] if earlier else [content]
        return {mark for key in self.keys for e in wordings if (mark := self.fingerprint(e, key))}

    def describe(self, record: Record, cut: Cut | None = None) -> Tombstone:
        """Return the tombstone of a record. One that is forgotten already keeps the cut it has."""
        place = record.workspace, record.name
        versions = rows.versions_of(self._db, *place)
        origin = versions[0]
        return Tombstone(
            workspace=record.workspace,
            name=record.name,
            source=origin.source,
            session=origin.session,
            source_id=origin.source_id,
            subject=record.subject if record.kind in _STATEMENTS else None,
            fingerprints=tuple(sorted({f for v in versions if (f := self.fingerprint(v))})),
            cut=self.cut_of(*place) if self.of(*place) else cut,
        )

    def add(self, tombstone: Tombstone, withdrawal: TombstoneRef, at: int) -> None:
        self._db.execute(
            """INSERT INTO tombstones VALUES (?, ?, ?, ?, ?, ?, ?)
               ON CONFLICT DO UPDATE SET erased = max(erased, excluded.erased)""",
            (
                *(tombstone.workspace, tombstone.name, withdrawal.event, withdrawal.erased),
                *(tombstone.source, tombstone.session, tombstone.source_id),
            ),
        )
        session = "" if tombstone.subject else tombstone.session or ""
        self._db.executemany(
            "INSERT OR IGNORE INTO fingerprints VALUES (?, ?, ?, ?, ?, ?, ?)",
            [
                (
                    session,
                    each,
                    tombstone.workspace,
                    tombstone.name,
                    tombstone.source,
                    tombstone.subject,
                    at,
                )
                for each in tombstone.fingerprints
            ],
        )

    def of(self, workspace: str, name: str) -> TombstoneRef | None:
        return self._tombstone("workspace = ? AND name = ?", workspace, name)

    def cut_of(self, workspace: str, name: str) -> Cut | None:
        query = "SELECT cut FROM cuts WHERE workspace = ? AND name = ?"
        row = self._db.execute(query, (workspace, name)).fetchone()
        return Cut.from_json(json.loads(row[0])) if row else None

    def cuts_for(self, message: Content) -> list[tuple[str, Cut]]:
        """Return the partly forgotten messages that `message` is a whole copy of, with the cuts."""
        found = self._db.execute(
            f"""SELECT name, cut FROM fingerprints JOIN cuts USING (workspace, name)
                WHERE session = ? AND fingerprint IN {LIST} AND workspace = ?""",
            (scope(message), as_list(self.fingerprints(message)), message.workspace),
        )
        cuts = ((name, Cut.from_json(json.loads(cut))) for name, cut in found)
        return [(name, cut) for name, cut in cuts if cut.length == len(message.text)]

    def note_cut(self, tombstone: Tombstone) -> list[str]:
        """Keep a tombstone's cut, and return the names of any remainders that must go.

        Two machines may forget different parts of one message. Each remainder then holds what
        the other forgot. Call this before `add`.
        """
        place, cut = (tombstone.workspace, tombstone.name), tombstone.cut
        if self.of(*place) is None:
            if cut:
                row = *place, json.dumps(asdict(cut))
                self._db.execute("INSERT OR IGNORE INTO cuts VALUES (?, ?, ?)", row)
            return []
        cuts = {cut, self.cut_of(*place)}
        return [remainder_name(*place, each) for each in cuts if each] if len(cuts) > 1 else []

    def by_origin(self, content: Content) -> TombstoneRef | None:
        if content.source_id is None:
            return None
        return self._tombstone(
            "session IS ? AND source_id = ? AND source = ? AND +workspace = ?",
            *(content.session, content.source_id, content.source, content.workspace),
        )

    def by_words(self, content: Content) -> list[TextMatch]:
        """Return the forgotten records with these words, in this session or about this person."""
        session = scope(content)
        if not self._db.execute(
            "SELECT 1 FROM fingerprints WHERE session = ?", (session,)
        ).fetchone():
            return []
        found = self._db.execute(
            f"""SELECT t.event, t.erased, f.source, f.subject, f.at
                FROM fingerprints f JOIN tombstones t USING (workspace, name)
                WHERE f.session = ? AND f.fingerprint IN {LIST} AND f.workspace = ?""",
            (session, as_list(self.fingerprints(content)), content.workspace),
        )
        return [
            TextMatch(TombstoneRef(event, bool(erased)), source, from_micros(at))
            for event, erased, source, subject, at in found.fetchall()
            if subject is None or self._people.same(subject, content.subject)
        ]

    def has_fact_worded_like(self, content: Content) -> bool:
        """Say whether a fact in these words was forgotten, whomever it was about."""
        query = f"SELECT 1 FROM fingerprints WHERE session = '' AND fingerprint IN {LIST}"
        marks = as_list(self.fingerprints(content))
        return self._db.execute(query, (marks,)).fetchone() is not None

    def covers(self, content: Content) -> bool:
        """Say whether `content` was forgotten.

        Imports ask this; new words in a live turn do not.
        """
        return bool(self.by_origin(content) or self.by_words(content))

    def of_duplicate(self, record: Record) -> TombstoneRef | None:
        """Return the withdrawal of another copy of `record`, made on this or another machine."""
        return self.by_origin(record) or next(
            (
                text_hash.tombstone
                for text_hash in self.by_words(record)
                if is_duplicate(record, text_hash.source, text_hash.forgotten_at)
                and not self.was_weighed(text_hash.tombstone.event)
            ),
            None,
        )

    def _tombstone(self, where: str, *values: object) -> TombstoneRef | None:
        row = self._db.execute(
            f"SELECT event, erased FROM tombstones WHERE {where} ORDER BY erased DESC", values
        ).fetchone()
        return TombstoneRef(row[0], bool(row[1])) if row else None


_STATEMENTS = (Kind.FACT, Kind.CARD)


def scope(content: Content) -> str:
    return "" if content.kind in _STATEMENTS else content.session or ""


def is_duplicate(record: Record, source: str, forgotten_at: datetime) -> bool:
    """Say whether `record`, which has a forgotten record's words, is a copy of it.

    What was said after the forgetting is new. So is a second "yes" that the same source
    put in the same session; the same message by way of another source is not.
    """
    said = record.written if record.source == READMITTED_SOURCE else record.at
    return said <= forgotten_at and (record.kind in _STATEMENTS or record.source != source)


def remainder_name(workspace: str, name: str, cut: Cut) -> str:
    return f"rest_{cut.remainder_id(workspace, name)}"
