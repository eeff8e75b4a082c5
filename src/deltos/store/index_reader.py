"""Reading the lexical index for one viewer. It proposes ids; only the gate serves records."""

import json
from collections.abc import Callable, Collection, Hashable, Iterable
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from enum import IntEnum
from functools import cached_property
from itertools import starmap
from typing import Any, NamedTuple, TypeVar

from ..model.people import Audience
from ..model.records import Kind, Sort, Status
from ..model.refs import DEFAULT_WORKSPACE
from ..model.time import to_micros
from .gate import AT_A_TERMINAL, IN_A_PROJECT, IS_A_RULE, Gate
from .index import (
    ASSISTANT_RANGE,
    PINNED_IMPORTANCE,
    STATEMENTS_PER_ENTRY,
    all_of,
    any_of,
    space_term,
)
from .projects import LOCATION, Projects
from .rows import LIST, as_list


@dataclass(frozen=True, slots=True, kw_only=True)
class Filters:
    """Narrowing that the caller asks for. It applies before any list is cut."""

    workspace: str = DEFAULT_WORKSPACE
    kinds: Collection[Kind] = ()
    #: Messages by this person, and anything else about them.
    person: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    #: History must come from this session (`id`), `directory` or `repository`. The last two
    #: also admit sessions that were held in no directory, such as imported ones.
    project: tuple[str, str] | None = None
    #: The project that the reader works in. It narrows nothing, and its history is preferred.
    here: str | None = None
    #: A session, and the id after which its messages are still in the model's prompt.
    in_prompt: tuple[str, int] | None = None
    #: The thread that is asking. It narrows nothing, but its sessions are the first to be resumed.
    topic: str | None = None
    #: Whether the reader's prompt has the host's own memory files, whose entries are mirrored.
    has_host_notes: bool = True


NO_FILTERS = Filters()

_PROJECT = {
    scope: f"""(e.kind NOT IN ('message', 'summary')
                OR EXISTS (SELECT 1 FROM sessions s WHERE s.id = e.session AND ({condition})))"""
    for scope, condition in {
        "id": f"s.id IN {LIST}",
        "directory": f"directory IS NULL OR directory IN {LIST}",
        "repository": f"{LOCATION} IS NULL OR {LOCATION} IN {LIST}",
    }.items()
}
_SESSIONS_OF_PROJECT, _VIEWS_KEPT = 50, 24
_T = TypeVar("_T")
_COLUMNS = (
    "e.id, e.kind, e.who, e.session, e.position, e.at, e.first_day, e.last_day, e.traits, e.length"
)
_WITH_TERMS = f"{_COLUMNS}, e.terms, e.stated"

#: A message's session and its position there.
Position = tuple[str | None, int]


class Speakers(IntEnum):
    """Whose entries to search. The value is where their range of the postings starts."""

    PEOPLE = 0  # and everything that is not a message
    ASSISTANT = ASSISTANT_RANGE


@dataclass(slots=True)
class IndexEntry:
    """A row of the index, and what one query has found out about it."""

    id: int
    kind: str
    who: str
    session: str | None
    position: int | None
    at: int
    first_day: int | None
    last_day: int | None
    traits: int
    length: int
    terms: str = ""  # between spaces; read only for candidates
    stated: int = 0
    mask: int = 0  # a bit for each query term that it holds
    asked_mask: int = 0  # the same, for its questions
    stated_mask: int = 0  # and for the rest of it
    bm25: float = 0.0
    cosine: float = 0.0


@dataclass(frozen=True, slots=True)
class StatementEntry:
    """A row of the index of statements: a clause of a message, or a whole fact."""

    id: int
    #: The id of the message or fact.
    entry: int
    start: int
    stop: int
    sort: Sort
    confidence: float
    importance: float
    terms: str
    cues: str
    #: The first terms of the whole message.
    message_terms: str
    #: Whether any record names it as a parent.
    has_children: bool

    @property
    def is_pinned(self) -> bool:
        return self.importance >= PINNED_IMPORTANCE / 100


class Remark(NamedTuple):
    """A person's message, as far as the index tells whether it outdates an earlier one."""

    id: int
    #: That it is news of a change, by its wording alone.
    chance: float
    at: int
    session: str | None
    position: int | None
    traits: int
    terms: frozenset[str]


_REMARK = """e.id, coalesce(c.chance, 5) / 100.0, e.at, e.session, e.position, e.traits,
             substr(e.terms, 1, 500)"""
_WITH_ENTRY = f"statements s CROSS JOIN entries e ON e.id = s.id / {STATEMENTS_PER_ENTRY}"
_FACT_OR_THEIRS = f"(e.kind = 'fact' OR +s.who IN {LIST})"


class IndexReader:
    """The part of the index that a gate's viewer may search, narrowed by `filters`.

    It lives as long as the gate's transaction. A space is one audience in one workspace.
    """

    def __init__(self, gate: Gate, filters: Filters) -> None:
        self._db = gate._db
        self._now = to_micros(gate.now)
        self.gate = gate
        self.filters = filters
        self.projects = Projects(gate)
        spaces = self._spaces(gate)
        self.spaces = [space for space, _, _ in spaces]
        self.entries: int = sum(entries for _, entries, _ in spaces)
        self.mean_length = max(1.0, sum(length for _, _, length in spaces) / max(1, self.entries))
        #: Term statistics are kept for the whole store, so this is what they are out of.
        self.corpus: int = self._db.execute("SELECT total(entries) FROM spaces").fetchone()[0]
        self.is_everything = self.entries == self.corpus
        narrowing = self._narrowing(gate)
        self.is_narrowed = bool(narrowing)
        conditions: dict[str, object] = {f"+e.space IN {LIST}": as_list(self.spaces), **narrowing}
        self._where = " AND ".join(conditions)
        self._values = list(conditions.values())
        if filters.in_prompt:
            self._where += " AND NOT (e.session IS ? AND e.id > ? AND e.kind = 'message')"
            self._values += filters.in_prompt
        self._statement_where = self._where
        if gate.viewer.work_only:
            self.is_narrowed = True
            self._where += f" AND {IN_A_PROJECT}"
            self._statement_where += f" AND ({IN_A_PROJECT} OR {IS_A_RULE} AND {AT_A_TERMINAL})"
        #: The reader of statements, which no folder narrows: a person's own rules hold everywhere.
        self._personal: IndexReader | None = None
        if filters.project and filters.project[0] != "id":
            self._personal = IndexReader(gate, replace(filters, project=None))

    # Terms

    def frequencies(self, terms: Iterable[str]) -> dict[str, int]:
        """Return how many entries of the whole store hold each term, for those that any does."""
        query = f"SELECT term, entries FROM vocabulary WHERE term IN {LIST}"
        return dict(self._db.execute(query, (as_list(terms),)))

    def terms_starting(self, prefix: str, limit: int) -> dict[str, int]:
        """Return the frequencies of the first `limit` terms that begin with `prefix`."""
        query = "SELECT term, entries FROM vocabulary WHERE term >= ? AND term < ? LIMIT ?"
        return dict(self._db.execute(query, (prefix, prefix + "\U0010ffff", limit)))

    def terms_spelled(self, runs: Iterable[Iterable[str]], limit: int) -> dict[str, int]:
        """Return the frequencies of terms that hold all the trigrams of any one of `runs`."""
        query = """SELECT v.term, v.entries FROM spellings s CROSS JOIN vocabulary v
                   WHERE spellings MATCH ? AND v.term = s.term LIMIT ?"""
        return dict(self._db.execute(query, (" OR ".join(map(all_of, runs)), limit)))

    def speakers(self) -> list[tuple[str, str]]:
        """Return the handle and name of each human who speaks, or is a subject, in the spaces."""
        return self._db.execute(
            f"""SELECT DISTINCT handle, coalesce(p.display_name, handle)
                FROM speakers LEFT JOIN aliases a ON a.alias = handle
                LEFT JOIN peers p ON p.id = coalesce(a.peer_id, handle)
                WHERE space IN {LIST} AND p.kind IS NOT 'ai'""",
            (as_list(self.spaces),),
        ).fetchall()

    # Finding entries

    def matching(
        self,
        expression: str,
        limit: int,
        speakers: Speakers = Speakers.PEOPLE,
        floor: int = 0,
        during: tuple[int, int] | None = None,
    ) -> list[int]:
        """Return the newest entries, from the id `floor` on, that match an FTS5 expression."""
        join, where, values = "", "", []
        if self.is_narrowed or during:
            join = f"CROSS JOIN entries e ON e.id = p.rowid - {speakers:d}"
            where, values = f"AND {self._where}", self._values
        if during:
            where, values = f"{where} AND e.at BETWEEN ? AND ?", [*values, *during]
        expression = self._confined(expression)
        (found,) = self._db.execute(
            f"""SELECT json_group_array(id) FROM (
                    SELECT p.rowid - {speakers:d} AS id FROM postings p {join}
                    WHERE postings MATCH ? AND p.rowid BETWEEN ? AND ? {where}
                    ORDER BY p.rowid DESC LIMIT ?)""",
            (expression, speakers + floor, speakers + ASSISTANT_RANGE - 1, *values, limit),
        ).fetchone()
        ids: list[int] = json.loads(found)
        return ids

    def said_between(self, start: int, end: int, limit: int) -> list[IndexEntry]:
        found = self._db.execute(
            f"""SELECT {_COLUMNS} FROM entries e INDEXED BY entries_by_time
                WHERE e.space IN {LIST} AND e.at BETWEEN ? AND ? AND {self._where} LIMIT ?""",
            (as_list(self.spaces), start, end, *self._values, limit),
        )
        return list(starmap(IndexEntry, found))

    def naming_days(
        self, handles: Collection[str], first: int, last: int, longest: int
    ) -> list[IndexEntry]:
        """Return a person's entries that name a period of up to `longest` days in this range."""
        found = self._db.execute(
            f"""SELECT {_COLUMNS} FROM entries e INDEXED BY entries_by_last_day
                WHERE e.last_day BETWEEN ? AND ? AND e.first_day <= ?
                  AND e.last_day - e.first_day <= ? AND e.who IN {LIST} AND {self._where}
                ORDER BY e.last_day LIMIT 60""",
            (first, last + longest, last, longest, as_list(handles), *self._values),
        )
        return list(starmap(IndexEntry, found))

    def latest(self, limit: int, *, without_traits: int) -> list[IndexEntry]:
        """Return the latest `limit` entries of each space that have none of these traits."""
        return self._latest("NOT e.traits & ?", int(without_traits), limit)

    def latest_session(self, other_than: str | None) -> str | None:
        """Return the session that was last spoken in: in this topic or project, else anywhere."""
        found, topic = [], self.filters.topic
        own = topic and self.gate.people.sessions_of_topic(topic, self.gate.audiences or ())
        if self.filters.here:
            own = self.projects.sessions_in(self.filters.here, _SESSIONS_OF_PROJECT)
        if earlier := [each for each in own or () if each != other_than]:
            found = self._latest(f"e.kind = 'message' AND e.session IN {LIST}", as_list(earlier), 1)
        found = found or self._latest("e.kind = 'message' AND e.session IS NOT ?", other_than, 1)
        return max(found, key=lambda entry: (entry.at, entry.id)).session if found else None

    def newest(self, limit: int) -> list[tuple[int, bool]]:
        """Return the `limit` entries that were said last, each with whether the gate may refuse it.

        Card lines are left out unless they are asked for, since each repeats a fact.
        """
        kinds = self.filters.kinds
        select = "SELECT e.at, e.id, v.derived OR coalesce(instr(v.details, '\"valid_'), 0)"
        order = f"ORDER BY e.at DESC, e.id DESC LIMIT {limit:d}"
        if kinds and Kind.MESSAGE not in kinds:  # Reading by time would wade through messages.
            query = f"""{select} FROM versions v INDEXED BY versions_by_kind CROSS JOIN entries e
                        WHERE v.kind <> 'message' AND v.kind IN {LIST} AND v.standing = 0
                          AND v.status = 'active' AND e.id = v.id AND {self._where} {order}"""
            found = self._db.execute(query, (as_list(kinds), *self._values)).fetchall()
        else:
            query = f"""{select} FROM entries e INDEXED BY entries_by_time CROSS JOIN versions v
                        WHERE e.space = ? AND (e.kind <> 'card' OR ?) AND v.id = e.id
                          AND {self._where} {order}"""
            found = [
                row
                for space in self.spaces
                for row in self._db.execute(query, (space, Kind.CARD in kinds, *self._values))
            ]
        return [(entry, bool(doubt)) for _, entry, doubt in sorted(found, reverse=True)[:limit]]

    def messages_of(self, session: str) -> list[IndexEntry]:
        query = f"SELECT {_COLUMNS} FROM entries e WHERE session = ? AND position >= 0"
        return list(starmap(IndexEntry, self._db.execute(f"{query} ORDER BY position", (session,))))

    def near(
        self, positions: Iterable[Position], reach: int, by: Collection[str] | None = None
    ) -> list[int]:
        """Return the messages within `reach` of any position, or only those `by` some people."""
        found = self._db.execute(
            """SELECT e.id FROM json_each(?1) j CROSS JOIN entries e
               ON e.session = json_extract(j.value, '$[0]')
              AND e.position BETWEEN json_extract(j.value, '$[1]') - ?2
                                 AND json_extract(j.value, '$[1]') + ?2
               WHERE ?3 IS NULL OR e.who IN (SELECT value FROM json_each(?3))""",
            (json.dumps(list(positions)), reach, None if by is None else as_list(by)),
        )
        return [entry for (entry,) in found]

    # Reading entries

    def fetch(self, ids: Iterable[int], *, with_terms: bool = False) -> dict[int, IndexEntry]:
        """Return those of the entries that are in the viewer's spaces and pass the filters."""
        found = self._db.execute(
            f"""SELECT {_WITH_TERMS if with_terms else _COLUMNS}
                FROM json_each(?) j CROSS JOIN entries e ON e.id = j.value WHERE {self._where}""",
            (as_list(sorted(ids)), *self._values),
        )
        return {entry.id: entry for entry in starmap(IndexEntry, found.fetchall())}

    def first_passing(self, ids: Iterable[int], limit: int) -> list[int]:
        """Return the first `limit` of `ids` that `fetch` would return, in their order."""
        kept = self._db.execute(
            f"""SELECT e.id FROM json_each(?) j CROSS JOIN entries e ON e.id = j.value
                WHERE {self._where} LIMIT ?""",
            (as_list(ids), *self._values, limit),
        )
        return [entry for (entry,) in kept]

    # Statements

    def statements_matching(self, expression: str, by: Collection[str], limit: int) -> list[int]:
        """Return the newest facts, and statements `by` some people, whose terms or cues match."""
        if self._personal:
            return self._personal.statements_matching(expression, by, limit)
        found = self._db.execute(
            f"""SELECT s.id FROM statement_postings p CROSS JOIN {_WITH_ENTRY}
                WHERE statement_postings MATCH ? AND s.id = p.rowid
                  AND {_FACT_OR_THEIRS} AND {self._statement_where}
                ORDER BY p.rowid DESC LIMIT ?""",
            (self._confined(expression), as_list(by), *self._values, limit),
        )
        return [statement for (statement,) in found]

    def has_cues(self) -> bool:
        """Say whether any fact of the store names the requests that it applies to."""
        return self._db.execute("SELECT 1 FROM statements WHERE cues <> ''").fetchone() is not None

    def statements(self, ids: Iterable[int], by: Collection[str]) -> list[StatementEntry]:
        """Return those that are facts or `by` some people, and that the viewer may search."""
        where = f"s.id IN {LIST} AND {_FACT_OR_THEIRS}"
        return self._statements(where, "", as_list(ids), as_list(by))

    def statements_in(self, entry: int) -> list[StatementEntry]:
        first = entry * STATEMENTS_PER_ENTRY
        where = "s.id >= ? AND s.id < ?"
        return self._statements(where, "ORDER BY s.start", first, first + STATEMENTS_PER_ENTRY)

    def most_important(
        self, handles: Collection[str], limit: int, confidence: float, sort: Sort | None = None
    ) -> list[StatementEntry]:
        """Return the statements by a person and the facts about them that are costliest to miss."""
        where = "s.who = ? AND s.confidence >= ? AND s.sort = coalesce(?, s.sort)"
        order = f"ORDER BY s.importance DESC, s.id DESC LIMIT {limit:d}"
        found = [
            entry
            for handle in handles
            for entry in self._statements(where, order, handle, 100 * confidence, sort)
        ]
        return sorted(found, key=lambda entry: (entry.importance, entry.id), reverse=True)[:limit]

    def newest_statements(
        self, handles: Collection[str], limit: int, confidence: float
    ) -> list[StatementEntry]:
        """Return a person's statements among the last hundred entries, the newest first."""
        where = f"s.id > ? AND +s.who IN {LIST} AND s.confidence >= ?"
        first = (self.gate.newest_id - 100) * STATEMENTS_PER_ENTRY
        order = f"ORDER BY s.id DESC LIMIT {limit:d}"
        return self._statements(where, order, first, as_list(handles), 100 * confidence)

    def latest_statement_terms(self, handles: Collection[str], limit: int) -> dict[int, str]:
        """Return the terms of a person's statements by id, among the store's newest `limit`."""
        query = f"""SELECT s.id, s.terms
                    FROM (SELECT id, who, terms FROM statements ORDER BY id DESC LIMIT {limit:d}) s
                    CROSS JOIN entries e ON e.id = s.id / {STATEMENTS_PER_ENTRY}
                    WHERE s.who IN {LIST} AND e.kind = 'message' AND {self._where}"""
        return dict(self._db.execute(query, (as_list(handles), *self._values)))

    def latest_news(self, handles: Collection[str], limit: int) -> dict[int, Remark]:
        """Return a person's newest messages that are worded like news of a change."""
        query = f"""SELECT {_REMARK} FROM change_hints c CROSS JOIN entries e ON e.id = c.entry
                    WHERE c.who = ? AND {self._where} ORDER BY c.entry DESC LIMIT {limit:d}"""
        found = (row for who in handles for row in self._db.execute(query, (who, *self._values)))
        return {row[0]: _remark(row) for row in found}

    def remarks(self, handles: Collection[str], ids: Iterable[int]) -> dict[int, Remark]:
        """Return those of some entries that are a person's messages, news or not."""
        found = self._db.execute(
            f"""SELECT {_REMARK} FROM entries e LEFT JOIN change_hints c ON c.entry = e.id
                WHERE e.id IN {LIST} AND e.kind = 'message' AND +e.who IN {LIST}
                  AND {self._where}""",
            (as_list(ids), as_list(handles), *self._values),
        )
        return {row[0]: _remark(row) for row in found}

    def next_remark(self, entry: int, longest: int, within: timedelta) -> Remark | None:
        """Return what a message's author said next in its session, if it was soon and short."""
        row = self._db.execute(
            f"""SELECT {_REMARK}
                FROM entries o CROSS JOIN entries e LEFT JOIN change_hints c ON c.entry = e.id
                WHERE o.id = ? AND e.session = o.session AND e.who = o.who AND e.length <= ?
                  AND e.position BETWEEN o.position + 1 AND o.position + 2
                  AND e.at - o.at <= ? AND {self._where} ORDER BY e.position""",
            (entry, longest, within // timedelta(microseconds=1), *self._values),
        ).fetchone()
        return _remark(row) if row else None

    def position_of(self, entry: int) -> int | None:
        """Return an entry's position in its session."""
        row = self._db.execute("SELECT position FROM entries WHERE id = ?", (entry,)).fetchone()
        return None if row is None else row[0]

    def sessions_of(self, entries: Iterable[int]) -> dict[int, str | None]:
        """Return the session of each entry."""
        query = f"SELECT id, session FROM entries WHERE id IN {LIST}"
        return dict(self._db.execute(query, (as_list(entries),)))

    @cached_property
    def stamp(self) -> Hashable:
        """Who reads, and what. It changes whenever a statement, news or a fact is written."""
        written = self._db.execute(
            """SELECT (SELECT max(id) FROM statements), (SELECT max(id) FROM statement_vectors),
                      hint, hint IN (SELECT entry FROM unembedded),
                      (SELECT value FROM meta WHERE key = 'generation'),
                      (SELECT max((SELECT max(v.id) FROM versions v INDEXED BY versions_by_kind
                                   WHERE v.kind <> 'message' AND v.kind = k.value
                                     AND v.standing = 0 AND v.status = s.value))
                       FROM json_each('["fact", "feedback"]') k, json_each(?) s)
               FROM (SELECT max(entry) AS hint FROM change_hints)""",
            (as_list(Status),),
        ).fetchone()
        gate = self.gate
        return gate.viewer, gate.audiences, repr(self.filters), gate.epoch, written

    def _statements(self, where: str, order: str, *values: object) -> list[StatementEntry]:
        if self._personal:
            return self._personal._statements(where, order, *values)
        found = self._db.execute(
            f"""SELECT s.id, e.id, s.start, s.stop, s.sort, s.confidence / 100.0,
                       s.importance / 100.0, s.terms, s.cues, substr(e.terms, 1, 700),
                       EXISTS (SELECT 1 FROM versions v CROSS JOIN parents p
                               ON p.parent = v.version WHERE v.id = e.id)
                FROM {_WITH_ENTRY} WHERE {where} AND {self._statement_where} {order}""",
            (*values, *self._values),
        )
        return [StatementEntry(i, e, a, b, Sort(sort), *rest) for i, e, a, b, sort, *rest in found]

    def _confined(self, expression: str) -> str:
        """Confine an FTS5 expression to the viewer's spaces."""
        if self.is_everything:
            return expression
        return f"({expression}) AND {any_of([space_term(space) for space in self.spaces])}"

    def _latest(self, condition: str, value: object, limit: int) -> list[IndexEntry]:
        """Read each space's latest entries separately, so that the index by time orders them."""
        query = f"""SELECT {_COLUMNS} FROM entries e INDEXED BY entries_by_time
                    WHERE e.space = ? AND e.at <= ? AND {condition} AND {self._where}
                    ORDER BY e.at DESC LIMIT {limit:d}"""
        return [
            IndexEntry(*row)
            for space in self.spaces
            for row in self._db.execute(query, (space, self._now, value, *self._values))
        ]

    def _spaces(self, gate: Gate) -> list[tuple[int, int, int]]:
        workspace = self.filters.workspace
        if gate.viewer.workspace not in (None, workspace):
            return []
        query = "SELECT id, entries, length FROM spaces WHERE workspace = ? AND entries > 0"
        if gate.audiences is None:
            return self._db.execute(query, (workspace,)).fetchall()
        audiences: Collection[Audience] = gate.audiences
        return self._db.execute(
            f"{query} AND audience IN {LIST}", (workspace, as_list(audiences))
        ).fetchall()

    def _narrowing(self, gate: Gate) -> dict[str, object]:
        f = self.filters
        conditions: dict[str, object] = {}
        if f.kinds:
            conditions[f"e.kind IN {LIST}"] = as_list(f.kinds)
        if f.person:
            conditions[f"e.who IN {LIST}"] = as_list(gate.people.handles(f.person))
        if f.since:
            conditions["e.at >= ?"] = to_micros(f.since)
        if f.until:
            conditions["e.at < ?"] = to_micros(f.until)
        if f.project:
            scope, value = f.project
            places = self.projects.locations_of(value) if scope == "repository" else [value]
            conditions[_PROJECT[scope]] = as_list(places)
        return conditions


class ViewCache:
    """What was lately worked out from the index. Most turns change nothing that it rests on.

    Like the index, it only proposes: a record that is kept here must pass the gate again.
    """

    def __init__(self) -> None:
        self._kept: dict[Hashable, Any] = {}

    def get(
        self,
        index: IndexReader,
        key: Hashable,
        compute: Callable[[], _T],
        is_current: Callable[[_T], bool] = lambda _: True,
    ) -> _T:
        """Return what `compute` gives, or gave under this key while the reader saw the same."""
        key = key, index.stamp
        value: _T | None = self._kept.get(key)
        if value is None or not is_current(value):
            value = compute()
            self._kept = dict([*self._kept.items()][-_VIEWS_KEPT:]) | {key: value}
        return value


def _remark(row: tuple[Any, ...]) -> Remark:
    return Remark._make((*row[:-1], frozenset(row[-1].split()[1:])))


def statement_terms(gate: Gate, entry: int) -> list[tuple[int, int, str]]:
    """Return where each statement of a message starts and stops, and its indexed terms."""
    first = entry * STATEMENTS_PER_ENTRY
    query = "SELECT start, stop, terms FROM statements WHERE id >= ? AND id < ?"
    return gate._db.execute(query, (first, first + STATEMENTS_PER_ENTRY)).fetchall()
