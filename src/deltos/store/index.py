"""Keeping the lexical index in step with the records, in their own transaction."""

import json
from collections import Counter
from collections.abc import Iterable
from hashlib import blake2b
from sqlite3 import Connection
from typing import NamedTuple

from ..model.records import TYPED, Kind, Record, Status, VersionState
from ..model.refs import random_id
from ..model.time import to_micros
from ..text.dates import find_period
from ..text.folding import normalise
from ..text.sentences import Trait, stated_and_asked, traits
from ..text.terms import terms_of_each, words
from . import meta, rows
from .rows import LIST, as_list

_TIME, _ASSISTANT = Trait.TIME.value, Trait.ASSISTANT.value
#: What is added to the id of the assistant's entries in the postings.
ASSISTANT_RANGE = _ASSISTANT << 32
_REBUILD_BATCH = 2000


def space_term(space: int) -> str:
    """Every entry holds its space as a term, so that FTS5 itself can filter by viewer."""
    return f"${space}"


def name_term(name: str) -> str:
    """The term for a typed record's name or alias, which only a whole query matches."""
    return "$n" + blake2b(normalise(name).encode(), digest_size=8).hexdigest()


class _Row(NamedTuple):
    """Of the table `entries`."""

    id: int
    space: int
    kind: str
    who: str
    session: str | None
    position: int | None
    at: int
    first_day: int | None
    last_day: int | None
    traits: int
    length: int
    terms: str
    stated: int


class Indexer:
    """Collects what a transaction touched, and indexes it in one go."""

    def __init__(self, db: Connection) -> None:
        self._db = db
        self._new: dict[int, Record] = {}
        self._touched: set[int] = set()
        self._spaces: dict[tuple[str, str], int] = {}
        self._positions: dict[str, int] = {}

    def add(self, record: Record) -> None:
        self._new[record.id] = record

    def touch(self, version_id: int) -> None:
        """Note that a version's standing has changed, or that it is gone."""
        self._new.pop(version_id, None)
        self._touched.add(version_id)

    def flush(self) -> None:
        records = list(self._new.values())
        if self._touched:
            touched = as_list(self._touched)
            found = self._db.execute(f"SELECT id FROM entries WHERE id IN {LIST}", (touched,))
            indexed = {entry for (entry,) in found}
            changed = rows.select(self._db, f"id IN {LIST}", touched)
            wanted = {record.id: record for record in changed if _wanted(record)}
            self._remove(indexed - wanted.keys())
            records += [record for i, record in wanted.items() if i not in indexed]
        self._insert([record for record in records if _wanted(record)])
        self._new.clear()
        self._touched.clear()

    def _insert(self, records: list[Record]) -> None:
        if not records:
            return
        records.sort(key=lambda record: record.id)
        entries = [self._entry(record) for record in records]
        db, ids = self._db, (as_list(record.id for record in records),)
        db.executemany(
            "INSERT INTO entries VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", entries
        )
        db.execute(
            f"INSERT INTO postings (rowid, terms) SELECT key, terms FROM posted WHERE id IN {LIST}",
            ids,
        )
        db.execute(f"INSERT OR IGNORE INTO unembedded {LIST[1:-1]}", ids)
        db.executemany(
            "INSERT OR IGNORE INTO speakers VALUES (?, ?)", {(e.space, e.who) for e in entries}
        )
        self._count(((e.space, e.length, e.terms) for e in entries), +1)

    def _remove(self, version_ids: set[int]) -> None:
        if not version_ids:
            return
        db, ids = self._db, (as_list(sorted(version_ids)),)
        old = db.execute(f"SELECT space, length, terms FROM entries WHERE id IN {LIST}", ids)
        self._count(old.fetchall(), -1)
        db.execute(
            f"""INSERT INTO postings (postings, rowid, terms)
                SELECT 'delete', key, terms FROM posted WHERE id IN {LIST}""",
            ids,
        )
        db.execute(f"DELETE FROM entries WHERE id IN {LIST}", ids)
        for table in ("vectors", "sketches", "unembedded"):
            db.execute(f"DELETE FROM {table} WHERE entry IN {LIST}", ids)

    def _count(self, entries: Iterable[tuple[int, int, str]], sign: int) -> None:
        counts: Counter[str] = Counter()
        sizes: dict[int, list[int]] = {}
        for space, length, terms in entries:
            counts.update(set(terms.split()[1:]))
            sizes.setdefault(space, []).append(length)
        self._db.execute(
            """INSERT INTO vocabulary SELECT key, ? * value FROM json_each(?) WHERE true
               ON CONFLICT DO UPDATE SET entries = entries + excluded.entries""",
            (sign, json.dumps({term: counts[term] for term in sorted(counts)}, ensure_ascii=False)),
        )
        self._db.executemany(
            "UPDATE spaces SET entries = entries + ?, length = length + ? WHERE id = ?",
            [(sign * len(each), sign * sum(each), space) for space, each in sizes.items()],
        )
        if sign < 0:
            unused = f"term IN {LIST} AND entries <= 0"
            self._db.execute(
                f"""DELETE FROM term_vectors
                    WHERE term IN (SELECT term FROM vocabulary WHERE {unused})""",
                (as_list(counts),),
            )
            self._db.execute(f"DELETE FROM vocabulary WHERE {unused}", (as_list(counts),))

    def _entry(self, r: Record) -> _Row:
        telling, asking = r.text, ""
        if "?" in r.text or "？" in r.text:
            telling, asking = ("\n".join(part) for part in stated_and_asked(r.text))
        told, asked = words(telling), words(asking)
        stated = terms_of_each(told)
        questioned = terms_of_each(asked)
        length = len(stated) + len(questioned)
        if r.kind in TYPED:
            stated += map(name_term, (r.name, *r.details.aliases))
        bits = traits(r.text, {*told, *asked}) | (_ASSISTANT if r.role == "assistant" else 0)
        period = None
        if bits & _TIME and not bits & _ASSISTANT:
            period = find_period(r.text[:2000], r.at.date())
        space = self._space(r.workspace, r.audience)
        opening = " ".join((space_term(space), *stated))
        is_message = r.kind is Kind.MESSAGE
        return _Row(
            id=r.id,
            space=space,
            kind=str(r.kind),
            who=r.author if is_message else r.subject or r.author,
            session=r.session,
            position=self._position(r.session) if is_message and r.session else None,
            at=to_micros(r.at),
            first_day=period.first.toordinal() if period else None,
            last_day=period.last.toordinal() if period else None,
            traits=bits,
            length=length,
            terms=" ".join((opening, *questioned, "")),
            stated=len(opening),
        )

    def _space(self, workspace: str, audience: str) -> int:
        key = (workspace, audience)
        if key not in self._spaces:
            find = "SELECT id FROM spaces WHERE workspace = ? AND audience = ?"
            self._db.execute(
                "INSERT OR IGNORE INTO spaces (workspace, audience) VALUES (?, ?)", key
            )
            self._spaces[key] = self._db.execute(find, key).fetchone()[0]
        return self._spaces[key]

    def _position(self, session: str) -> int:
        if session not in self._positions:
            self._positions[session] = self._db.execute(
                """SELECT coalesce(max(position), -1) FROM entries
                   WHERE session = ? AND position IS NOT NULL""",
                (session,),
            ).fetchone()[0]
        self._positions[session] += 1
        return self._positions[session]


def rebuild(db: Connection) -> None:
    """Make every index anew from the records. Vectors follow in the background."""
    (definition,) = db.execute("SELECT sql FROM sqlite_master WHERE name = 'postings'").fetchone()
    # FTS5 reads its structure record, row 10, even to drop the table. Zeros make an empty one.
    db.execute("INSERT OR REPLACE INTO postings_data VALUES (10, zeroblob(7))")
    db.execute("DROP TABLE postings")
    db.execute(definition)
    for table in ("entries", "spaces", "speakers", "vocabulary"):
        db.execute(f"DELETE FROM {table}")
    drop_vectors(db)
    indexer, last = Indexer(db), 0
    while batch := rows.select(db, "id > ? ORDER BY id LIMIT ?", last, _REBUILD_BATCH):
        for record in batch:
            indexer.add(record)
        indexer.flush()
        last = batch[-1].id


def drop_vectors(db: Connection) -> None:
    """Queue everything for embedding again, and tell running processes to drop their copies."""
    for table in ("vectors", "sketches", "term_vectors", "unembedded"):
        db.execute(f"DELETE FROM {table}")
    db.execute("INSERT INTO unembedded SELECT id FROM entries")
    meta.put(db, "generation", random_id())


def _wanted(record: Record) -> bool:
    return (
        record.state is VersionState.CURRENT
        and record.status is Status.ACTIVE
        and record.details.searchable
        and bool(record.text)
    )
