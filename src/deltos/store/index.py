"""Keeping the lexical index in step with the records, in their own transaction."""

import json
import sys
from collections import Counter
from collections.abc import Iterable
from datetime import tzinfo
from functools import cached_property
from hashlib import blake2b
from sqlite3 import Connection
from typing import NamedTuple

from ..model.records import REMAINDER_SOURCE, TYPED, Kind, Record, Sort, Status, VersionState
from ..model.refs import random_id
from ..model.time import to_micros
from ..text.folding import normalise
from ..text.frames import is_in_game
from ..text.sentences import Trait, stated_and_asked, traits
from ..text.statements import Statement, as_statement, classify
from ..text.terms import terms, terms_of_each, trigrams, words
from . import meta, outdated, rows
from .dating import days_named, index_zone
from .gate import Gate
from .rows import LIST, as_list
from .rows import STATEMENTS_PER_ENTRY as STATEMENTS_PER_ENTRY
from .state import StateWriter

_LEAST_NEWS = 0.12
_TIME, _ASSISTANT = Trait.TIME.value, Trait.ASSISTANT.value
#: What is added to the id of the assistant's entries in the postings.
ASSISTANT_RANGE = _ASSISTANT << 32
_REBUILD_BATCH, _REFRESH_BATCH = 2000, 300
#: The key of the first and last id whose entries are still those of an earlier format.
_STALE = "stale_entries"
FULL_TEXT_TABLES = ("postings", "statement_postings", "spellings")
#: The term that marks a record of actions, so that a search can be confined to those.
ACTIONS_TERM = "$actions"
_IN_GAME = Trait.IN_GAME.value
_LASTING, _WISH = Trait.LASTING.value, Trait.WISH.value
_WISHES = {Sort.INSTRUCTION, Sort.PREFERENCE, Sort.CONSTRAINT}
#: A game is over once its conversation has been idle for this many microseconds.
_GAME_TIMEOUT = 3600 * 1_000_000

PINNED_IMPORTANCE = 200
_DECLARED_IMPORTANCE = {1: 20, 2: 55, 3: 100}
#: Somebody chose to save a fact, so it leads the words that it came from.
_FACT_BONUS = 1.15
_OF_ENTRIES = f"""(SELECT s.id FROM json_each(?) j CROSS JOIN statements s ON s.id
    BETWEEN j.value * {STATEMENTS_PER_ENTRY} AND (j.value + 1) * {STATEMENTS_PER_ENTRY} - 1)"""


def space_term(space: int) -> str:
    """Return the term that marks an entry's space, so that FTS5 itself can filter by viewer."""
    return f"${space}"


def any_of(terms: Iterable[str]) -> str:
    """Return an FTS5 expression for any of `terms`. They hold no quotation marks to escape."""
    return "(" + " OR ".join(f'"{term}"' for term in terms) + ")"


def all_of(terms: Iterable[str]) -> str:
    """Return an FTS5 expression for all of `terms` together."""
    return "(" + " AND ".join(f'"{term}"' for term in terms) + ")"


def name_term(name: str) -> str:
    """Return the term for a typed record's name or alias, which only a whole query matches."""
    return "$n" + blake2b(normalise(name).encode(), digest_size=8).hexdigest()


class _Row(NamedTuple):
    """A row of the table `entries`."""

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


class _LastMessage(NamedTuple):
    """The latest indexed message of a session."""

    position: int
    at: int
    traits: int


class Indexer:
    """Collects what a transaction touched, and indexes it in one go."""

    def __init__(self, db: Connection) -> None:
        self._db = db
        self._new: dict[int, Record] = {}
        self._touched: set[int] = set()
        self._spaces: dict[tuple[str, str], int] = {}
        self._last: dict[str, _LastMessage] = {}
        #: While old entries are made anew, those from this id on have not happened yet.
        self._horizon = sys.maxsize

    @cached_property
    def _zone(self) -> tzinfo:
        return index_zone(self._db)

    def add(self, record: Record) -> None:
        self._new[record.id] = record

    def touch(self, version_id: int) -> None:
        """Note that a version's state has changed, or that it is gone."""
        self._new.pop(version_id, None)
        self._touched.add(version_id)

    def flush(self) -> None:
        records = list(self._new.values())
        changed: list[Record] = []
        if self._touched:
            touched = as_list(self._touched)
            found = self._db.execute(f"SELECT id FROM entries WHERE id IN {LIST}", (touched,))
            indexed = {entry for (entry,) in found}
            changed = rows.select(self._db, f"id IN {LIST}", touched)
            wanted = {record.id: record for record in changed if _wanted(record)}
            self._remove(indexed - wanted.keys())
            records += [record for i, record in wanted.items() if i not in indexed]
        self._insert([record for record in records if _wanted(record)])
        outdated.reindex(self._db, [*self._new.values(), *changed], self._touched)
        self._new.clear()
        self._touched.clear()

    def refresh(self, records: list[Record]) -> None:
        """Make the entries of these records anew, which must be in order. Their vectors stay."""
        self._horizon, ids = records[0].id, {record.id for record in records}
        counted = self._unlist(ids)
        self._insert(records)
        self._drop_unused_terms(counted)
        embedded = f"SELECT entry FROM vectors WHERE entry IN {LIST}"
        self._db.execute(f"DELETE FROM unembedded WHERE entry IN ({embedded})", (as_list(ids),))

    def _insert(self, records: list[Record]) -> None:
        if not records:
            return
        records.sort(key=lambda record: record.id)
        entries, found, hints = [], [], []
        for record in records:
            entry = self._entry(record)
            statements, news = _classified(record, entry)
            if statements:
                entry = entry._replace(traits=entry.traits | _lasting_traits(statements))
                found += _statement_rows(record, entry, statements)
            entries.append(entry)
            if news >= _LEAST_NEWS:
                hints.append((record.id, entry.who, round(100 * news)))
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
        db.executemany("INSERT INTO change_hints VALUES (?, ?, ?)", hints)
        db.executemany("INSERT INTO statements VALUES (?, ?, ?, ?, ?, ?, ?, 0, ?, ?)", found)
        db.executemany(
            "INSERT INTO statement_postings (rowid, terms, cues) VALUES (?, ?, ?)",
            [(row[0], *row[-2:]) for row in found],
        )

    def _remove(self, version_ids: set[int]) -> None:
        if not version_ids:
            return
        self._drop_unused_terms(self._unlist(version_ids))
        for table in ("vectors", "sketches", "unembedded"):
            self._db.execute(f"DELETE FROM {table} WHERE entry IN {LIST}", (as_list(version_ids),))

    def _unlist(self, version_ids: set[int]) -> Iterable[str]:
        """Delete all that was made from the words of some entries, and return their terms."""
        db, ids = self._db, (as_list(sorted(version_ids)),)
        old = db.execute(f"SELECT space, length, terms FROM entries WHERE id IN {LIST}", ids)
        counted = self._count(old.fetchall(), -1)
        db.execute(
            f"""INSERT INTO postings (postings, rowid, terms)
                SELECT 'delete', key, terms FROM posted WHERE id IN {LIST}""",
            ids,
        )
        db.execute(f"DELETE FROM entries WHERE id IN {LIST}", ids)
        db.execute(
            f"""INSERT INTO statement_postings (statement_postings, rowid, terms, cues)
                SELECT 'delete', id, terms, cues FROM statements WHERE id IN {_OF_ENTRIES}""",
            ids,
        )
        db.execute(f"DELETE FROM statement_vectors WHERE statement IN {_OF_ENTRIES}", ids)
        db.execute(f"DELETE FROM statements WHERE id IN {_OF_ENTRIES}", ids)
        db.execute(f"DELETE FROM change_hints WHERE entry IN {LIST}", ids)
        return counted

    def _count(self, entries: Iterable[tuple[int, int, str]], sign: int) -> Iterable[str]:
        """Add entries to the counts of terms and spaces, or subtract them. Return their terms."""
        counts: Counter[str] = Counter()
        sizes: dict[int, list[int]] = {}
        for space, length, held in entries:
            counts.update(set(held.split()[1:]))
            sizes.setdefault(space, []).append(length)
        changed = sorted(counts)
        if sign > 0:
            self._spell_new_terms(changed)
        # Row by row, SQLite keeps no statement journal, which would spill to a temporary file.
        self._db.executemany(
            """INSERT INTO vocabulary VALUES (?, ?)
               ON CONFLICT DO UPDATE SET entries = entries + excluded.entries""",
            [(term, sign * counts[term]) for term in changed],
        )
        self._db.executemany(
            "UPDATE spaces SET entries = entries + ?, length = length + ? WHERE id = ?",
            [(sign * len(each), sign * sum(each), space) for space, each in sizes.items()],
        )
        return counts

    def _spell_new_terms(self, among: list[str]) -> None:
        query = "SELECT value FROM json_each(?) WHERE value NOT IN (SELECT term FROM vocabulary)"
        _spell(self._db, self._db.execute(query, (json.dumps(among, ensure_ascii=False),)))

    def _drop_unused_terms(self, among: Iterable[str]) -> None:
        query = f"SELECT term FROM vocabulary WHERE term IN {LIST} AND entries <= 0"
        unused = [term for (term,) in self._db.execute(query, (as_list(among),))]
        for table in ("term_vectors", "vocabulary"):
            self._db.execute(f"DELETE FROM {table} WHERE term IN {LIST}", (as_list(unused),))
        self._db.executemany(
            "DELETE FROM spellings WHERE spellings MATCH ? AND term = ?",
            [(all_of(trigrams(term)), term) for term in unused if trigrams(term)],
        )

    def _entry(self, r: Record) -> _Row:
        # The label of a command that worked must not answer "Where do I work?"
        telling, asking = r.text.replace("Worked: ", "") if r.is_action else r.text, ""
        if "?" in r.text or "？" in r.text:
            telling, asking = ("\n".join(part) for part in stated_and_asked(r.text))
        told, asked = words(telling), words(asking)
        stated = terms_of_each(told)
        questioned = terms_of_each(asked)
        length = len(stated) + len(questioned)
        if r.kind in TYPED:
            stated += map(name_term, (r.name, *r.details.aliases))
        bits = traits(r.text, told, asked, by_assistant=r.role == "assistant")
        if r.is_action:
            stated.append(ACTIONS_TERM)
            bits |= Trait.ACTIONS.value
        first_day, last_day = (None, None) if bits & _ASSISTANT else days_named(r, self._zone)
        if first_day:
            bits |= _TIME
        space = self._space(r.workspace, r.audience)
        opening = " ".join((space_term(space), *stated))
        is_message = r.kind is Kind.MESSAGE
        # Actions come between no two neighbours, and a remainder is written long after its own.
        is_said = is_message and not r.is_action and r.source != REMAINDER_SOURCE
        position, in_game = self._place(r, r.session) if is_said and r.session else (None, 0)
        return _Row(
            id=r.id,
            space=space,
            kind=str(r.kind),
            who=r.author if is_message else r.subject or r.author,
            session=r.session,
            position=position,
            at=to_micros(r.at),
            first_day=first_day,
            last_day=last_day,
            traits=bits | in_game,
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

    def _place(self, message: Record, session: str) -> tuple[int, int]:
        """Return a message's position in its session, and its trait of being part of a game."""
        last = self._last.get(session)
        if last is None:
            row = self._db.execute(
                """SELECT position, at, traits FROM entries
                   WHERE session = ? AND position IS NOT NULL AND +id < ?
                   ORDER BY position DESC LIMIT 1""",
                (session, self._horizon),
            ).fetchone()
            last = _LastMessage(*row or (-1, 0, 0))
        at = to_micros(message.at)
        in_game = bool(last.traits & _IN_GAME) and at - last.at < _GAME_TIMEOUT
        if message.role != "assistant":
            in_game = is_in_game(message.text, was_in_game=in_game)
        self._last[session] = _LastMessage(last.position + 1, at, _IN_GAME * in_game)
        return last.position + 1, _IN_GAME * in_game


def _spell(db: Connection, found: Iterable[tuple[str]]) -> None:
    spelled = [(term, " ".join(trigrams(term))) for (term,) in found]
    db.executemany("INSERT INTO spellings VALUES (?, ?)", [each for each in spelled if each[1]])


def _classified(record: Record, entry: _Row) -> tuple[list[Statement], float]:
    """Return a record's statements, and the probability that it is a person's news of a change."""
    if record.kind is Kind.FACT:
        return [as_statement(record.text)], 0.0
    is_a_persons = record.kind is Kind.MESSAGE and record.role in ("user", None)
    if not is_a_persons or entry.traits & _IN_GAME:
        return [], 0.0
    return classify(record.text)


def _lasting_traits(statements: list[Statement]) -> int:
    sorts = {each.sort for each in statements if each.confidence >= 0.5}
    return _LASTING * bool(sorts) | _WISH * bool(sorts & _WISHES)


def _statement_rows(
    record: Record, entry: _Row, statements: list[Statement]
) -> list[tuple[int | str, ...]]:
    """Return the rows of the table `statements` for one record."""
    found = sorted(statements, key=lambda each: -each.importance)[:STATEMENTS_PER_ENTRY]
    return [
        (
            *(record.id * STATEMENTS_PER_ENTRY + place, entry.who, each.start, each.end),
            *(
                each.sort.value,
                round(100 * each.confidence),
                _importance(record, 100 * each.importance),
            ),
            " ".join((space_term(entry.space), *terms(record.text[each.start : each.end]), "")),
            " ".join(term for cue in record.details.applies_to for term in terms(cue)),
        )
        for place, each in enumerate(found)
    ]


def _importance(record: Record, estimate: float) -> int:
    if record.kind is not Kind.FACT:
        return round(estimate)
    if record.details.pinned:
        return PINNED_IMPORTANCE
    declared = _DECLARED_IMPORTANCE.get(record.details.importance or 0)
    return min(100, round(_FACT_BONUS * (declared or estimate)))


def rebuild(db: Connection, *, keep_vectors: bool = False) -> None:
    """Make every index anew from the records. Vectors that are missing follow in the background."""
    for table in FULL_TEXT_TABLES:
        query = "SELECT sql FROM sqlite_master WHERE name = ?"
        (definition,) = db.execute(query, (table,)).fetchone()
        # FTS5 reads its structure record, row 10, even to drop the table. Zeros make an empty one.
        db.execute(f"INSERT OR REPLACE INTO {table}_data VALUES (10, zeroblob(7))")
        db.execute(f"DROP TABLE {table}")
        db.execute(definition)
    for table in (
        "entries",
        "speakers",
        "vocabulary",
        "statements",
        "statement_vectors",
        "change_hints",
    ):
        db.execute(f"DELETE FROM {table}")
    db.execute("DELETE FROM outdated_terms")
    meta.put(db, _STALE, None)
    if keep_vectors:  # Their sketches name spaces by id.
        db.execute("UPDATE spaces SET entries = 0, length = 0")
        meta.put(db, "generation", random_id())
    else:
        db.execute("DELETE FROM spaces")
        drop_vectors(db)
    indexer, last = Indexer(db), 0
    while batch := rows.select(db, "id > ? ORDER BY id LIMIT ?", last, _REBUILD_BATCH):
        for record in batch:
            indexer.add(record)
        indexer.flush()
        last = batch[-1].id
    db.execute("DELETE FROM unembedded WHERE entry IN (SELECT entry FROM vectors)")


def upgrade(db: Connection) -> None:
    """Bring the index of an earlier format up to date, as far as a turn can wait for.

    A long history's messages are left to `refresh`. Their old entries answer meanwhile.
    """
    if (newest := rows.newest_id(db)) <= _REBUILD_BATCH:
        rebuild(db, keep_vectors=True)
        return
    _spell(db, db.execute("SELECT term FROM vocabulary"))
    others = rows.select(db, "kind <> 'message' ORDER BY id")
    outdated.reindex(db, others, set())
    if wanted := [record for record in others if _wanted(record)]:
        Indexer(db).refresh(wanted)
    meta.put(db, _STALE, json.dumps([0, newest]))


def has_backlog(gate: Gate) -> bool:
    """Say whether some entries are still those of an earlier format."""
    return meta.get(gate._db, _STALE) is not None


def refresh(writer: StateWriter) -> bool:
    """Make the next batch of an earlier format's entries anew, and say whether there was one."""
    db = writer._db
    first, last = json.loads(meta.get(db, _STALE) or "[0, -1]")
    batch = rows.select(
        db,
        """id IN (SELECT id FROM entries WHERE id BETWEEN ? AND ? AND kind = 'message'
                  ORDER BY id LIMIT ?) ORDER BY id""",
        *(first, last, _REFRESH_BATCH),
    )
    if batch:
        Indexer(db).refresh(batch)
    meta.put(db, _STALE, json.dumps([batch[-1].id + 1, last]) if batch else None)
    return bool(batch)


def drop_vectors(db: Connection) -> None:
    """Queue everything for embedding again, and tell running processes to drop their copies."""
    for table in ("vectors", "sketches", "term_vectors", "statement_vectors", "unembedded"):
        db.execute(f"DELETE FROM {table}")
    db.execute("INSERT INTO unembedded SELECT id FROM entries")
    db.execute("UPDATE statements SET embedded = 0")
    meta.put(db, "generation", random_id())


def _wanted(record: Record) -> bool:
    return (
        record.state is VersionState.CURRENT
        and record.status is Status.ACTIVE
        and record.details.searchable
        and bool(record.text)
    )
