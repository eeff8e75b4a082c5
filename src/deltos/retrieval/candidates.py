"""Gathering the couple of hundred index entries that are worth scoring for a query."""

import json
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta
from enum import IntEnum
from heapq import nlargest
from itertools import filterfalse, islice, starmap
from operator import attrgetter
from sqlite3 import Connection

from ..model.time import to_micros
from ..store.gate import Gate
from ..store.index import ASSISTANT_RANGE
from ..store.index_reader import Scope, any_of
from ..store.rows import LIST, as_list
from ..text.dates import Period
from ..text.sentences import Trait
from .dense import QueryEmbedding
from .prompt import Overview
from .query import Query, Term

#: Postings read for the voice asked about. Rare terms are read whole; others share the rest.
_BUDGET = 4000
_LEAST_PER_TERM = 80
#: Counts are kept for both voices together. One voice is guessed to have this share of a term.
_VOICE_SHARE = 0.3
#: Common terms that are also looked for together with rarer ones, and over how many postings.
_CONJUNCTIONS = 3
_CONJUNCTION_REACH = 15_000
_CONJUNCTION_HITS = 400


class Speakers(IntEnum):
    """Each has its own range of the postings, which starts at this number."""

    PEOPLE = 0  # and everything that is not a message
    ASSISTANT = ASSISTANT_RANGE


class Matches:
    """Which entries hold which terms, each term being one bit of a mask."""

    def __init__(self) -> None:
        #: Whether every posting of every term was read.
        self.complete = True
        self._single: dict[int, list[int]] = {}  # by bit, the newest first
        self._sets: dict[int, set[int]] = {}
        self._several: dict[int, int] = {}  # the masks of entries with more than one term

    def all_among(self, ids: set[int]) -> bool:
        return self.complete and all(found <= ids for found in self._sets.values())

    def add(self, bit: int, ids: list[int]) -> None:
        found = set(ids)
        for other, theirs in self._sets.items():
            self.add_together(bit | other, found & theirs)
        self.add_together(bit, found.intersection(self._several))
        self._single[bit], self._sets[bit] = ids, found

    def add_together(self, bits: int, ids: Iterable[int]) -> None:
        several = self._several
        for entry in ids:
            several[entry] = several.get(entry, 0) | bits

    def mask(self, entry: int) -> int:
        alone = (bit for bit, ids in self._sets.items() if entry in ids)
        return self._several.get(entry) or next(alone, 0)

    def best(self, weight: Callable[[int], float], count: int) -> dict[int, int]:
        """The masks of the `count` entries whose terms weigh most, the newest among equals."""
        groups: dict[int, list[int]] = {}
        for entry, mask in self._several.items():
            groups.setdefault(mask, []).append(entry)
        best: dict[int, int] = {}
        for mask in sorted({*groups, *self._single}, key=weight, reverse=True):
            ids = sorted(groups[mask], reverse=True) if mask in groups else self._single[mask]
            fresh = filterfalse(best.__contains__, ids)
            best.update(dict.fromkeys(list(islice(fresh, count - len(best))), mask))
            if len(best) == count:
                break
        return best


def match(terms: Sequence[Term], scope: Scope, voice: Speakers, *, in_depth: bool) -> Matches:
    matches = Matches()
    known = [(1 << i, term) for i, term in enumerate(terms) if term.forms or term.prefix_matches]
    known.sort(key=lambda pair: pair[1].entries)
    left, conjunctions = (_BUDGET, _CONJUNCTIONS) if in_depth else (_BUDGET // 4, 0)
    for rank, (bit, term) in enumerate(known):
        expression, remaining = any_of(term.forms or term.prefix_matches), len(known) - rank
        may_fit = term.entries * _VOICE_SHARE < left // min(2, remaining)
        share = left // min(2, remaining) if may_fit else left // (4 * remaining)
        limit = max(share, _LEAST_PER_TERM)
        found = newest(scope, expression, limit, voice)
        left = max(0, left - len(found))
        if len(found) == limit:
            matches.complete, conjunctions = False, conjunctions - 1
            # Whatever holds this word and a rarer one is worth having, however old it is.
            for other_bit, other in known[: min(rank, 2)] if conjunctions >= 0 else ():
                both = f"{any_of(other.forms or other.prefix_matches)} AND {expression}"
                together = newest(scope, both, _CONJUNCTION_HITS, voice, _floor(other, scope))
                matches.add_together(bit | other_bit, together)
        matches.add(bit, found)
    return matches


def newest(
    scope: Scope,
    expression: str,
    limit: int,
    voice: Speakers = Speakers.PEOPLE,
    floor: int = 0,
    during: tuple[int, int] | None = None,
) -> list[int]:
    """The newest entries in scope, from the id `floor` on, that match an FTS5 expression."""
    join, where, values = "", "", []
    if scope.is_narrowed or during:
        join = f"CROSS JOIN entries e ON e.id = p.rowid - {voice:d}"
        where, values = f"AND {scope.where}", scope.values
    if during:
        where, values = f"{where} AND e.at BETWEEN ? AND ?", [*values, *during]
    (found,) = scope.db.execute(
        f"""SELECT json_group_array(id) FROM (
                SELECT p.rowid - {voice:d} AS id FROM postings p {join}
                WHERE postings MATCH ? AND p.rowid BETWEEN ? AND ? {where}
                ORDER BY p.rowid DESC LIMIT ?)""",
        (scope.match(expression), voice + floor, voice + ASSISTANT_RANGE - 1, *values, limit),
    ).fetchone()
    ids: list[int] = json.loads(found)
    return ids


def _floor(term: Term, scope: Scope) -> int:
    """The id above which about `_CONJUNCTION_REACH` of the term's postings lie."""
    visible = term.entries * scope.entries / scope.corpus
    if visible <= _CONJUNCTION_REACH:
        return 0
    (top,) = scope.db.execute("SELECT max(id) FROM entries").fetchone()
    return int(top * (1 - _CONJUNCTION_REACH / visible))


_MAX_RESULTS = 12
_LOOKED_THROUGH = 400
_ASSISTANT, _FIRST_PERSON, _ASKS = (
    trait.value for trait in (Trait.ASSISTANT, Trait.FIRST_PERSON, Trait.ASKS)
)


def direct_lookup(query: Query, gate: Gate, scope: Scope) -> list[int]:
    """In the order in which to give them."""
    if query.exact_name:
        return newest(scope, any_of([query.exact_name]), 8)
    if query.period is None and query.prompt.overview is Overview.LAST_CONVERSATION:
        return _last_conversation(gate, scope)
    if query.prompt.overview is Overview.THE_SPEAKER:
        return _about_speaker(query, gate, scope)
    return []


def _last_conversation(gate: Gate, scope: Scope) -> list[int]:
    """Its summary, how it began and how it ended. Of the assistant's side, only the last word."""
    current = scope.filters.in_prompt[0] if scope.filters.in_prompt else None
    latest = _newest(gate, scope, "e.kind = 'message' AND e.session IS NOT ?", current, limit=1)
    if not latest:
        return []
    session = max(latest)[2]
    said = gate.db.execute(
        "SELECT id, traits FROM entries WHERE session = ? AND position >= 0 ORDER BY position",
        (session,),
    ).fetchall()
    theirs = [entry for entry, traits in said if not traits & _ASSISTANT]
    summary = gate.db.execute(
        "SELECT id FROM versions WHERE session = ? AND kind = 'summary' ORDER BY id DESC LIMIT 1",
        (session,),
    )
    return [*(entry for (entry,) in summary), *theirs[:3], *theirs[4 - _MAX_RESULTS :], said[-1][0]]


def _about_speaker(query: Query, gate: Gate, scope: Scope) -> list[int]:
    """The newest facts about them, then what they last said of themselves."""
    recent = _newest(gate, scope, f"NOT e.traits & {_ASSISTANT | _ASKS}", limit=_LOOKED_THROUGH)
    telling = [
        (kind != "message", at, entry)
        for at, entry, _, kind, who, traits in recent
        if who in query.about and (kind in ("fact", "card") or traits & _FIRST_PERSON)
    ]
    return [entry for *_, entry in sorted(telling, reverse=True)[:_MAX_RESULTS]]


def _newest(
    gate: Gate, scope: Scope, condition: str, *values: object, limit: int
) -> list[tuple[int, int, str | None, str, str, int]]:
    """Up to `limit` in each space, so that the index by time gives the order."""
    query = f"""SELECT e.at, e.id, e.session, e.kind, e.who, e.traits
                FROM entries e INDEXED BY entries_by_time
                WHERE e.space = ? AND e.at <= ? AND {condition} AND {scope.where}
                ORDER BY e.at DESC LIMIT {limit}"""
    now = to_micros(gate.now)
    return [
        row
        for space in scope.spaces
        for row in gate.db.execute(query, (space, now, *values, *scope.values))
    ]


_POOL, _POOL_OF_OTHER_VOICE = 190, 40
_BY_WORDS, _BY_AUTHOR, _BY_KIND, _BY_PERIOD = 24, 20, 12, 12
_NEAREST, _BY_MEANING, _MEANING_SEEDS = 120, 30, 8
_QUESTIONS_AS_SEEDS = 6
_SESSIONS_OPENED, _SESSIONS_READ, _SESSION_REACH = 12, 4, 10
K1, B = 1.2, 0.6

_LIGHT = (
    "e.id, e.kind, e.who, e.session, e.position, e.at, e.first_day, e.last_day, e.traits, e.length"
)
_ONLY_ASKS, _ASSISTANT = Trait.ONLY_ASKS.value, Trait.ASSISTANT.value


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
class CandidateSet:
    candidates: list[IndexEntry]
    #: Those and the other entries that were looked at, which lend context to their neighbours.
    seen: dict[int, IndexEntry]
    weights: "MaskWeights"
    #: Whether more entries matched than were looked at.
    truncated: bool


class MaskWeights(dict[int, float]):
    """The summed weight of the query terms in a mask."""

    def __init__(self, query: Query) -> None:
        self._weights = [term.weight for term in query.terms]

    def __missing__(self, mask: int) -> float:
        total = self[mask] = sum(w for i, w in enumerate(self._weights) if mask >> i & 1)
        return total


def gather(
    query: Query,
    scope: Scope,
    embedding: QueryEmbedding | None,
    wanted: int,
    direct: Collection[int],
) -> CandidateSet:
    """`wanted` widens the net for a caller who asks for more than a screenful."""
    weights = MaskWeights(query)
    first, second = reversed(Speakers) if query.prompt.about_assistant else Speakers
    matches = match(query.terms, scope, first, in_depth=True)
    others = match(query.terms, scope, second, in_depth=False)
    pool = matches.best(weights.__getitem__, _POOL + wanted)
    pool |= others.best(weights.__getitem__, _POOL_OF_OTHER_VOICE + wanted)
    extra = _in_period(query, scope, matches.complete)
    nearest = embedding.nearest(scope, _NEAREST) if embedding else []
    seen = _fetch(scope, {*pool, *extra})
    for entry in seen.values():
        entry.mask = pool.get(entry.id) or matches.mask(entry.id)
        entry.bm25 = weights[entry.mask] * saturation(1, entry.length, scope)
    by_words = sorted(seen.values(), key=attrgetter("bm25", "id"), reverse=True)
    seeds = _seeds(query, by_words, max(_BY_WORDS, wanted))
    chosen = {*extra[:_BY_PERIOD], *direct}
    if embedding:
        cosines = embedding.cosines(nearest)
        close = nlargest(2 * _BY_MEANING, cosines, key=cosines.__getitem__)
        seen.update(_fetch(scope, set(close) - seen.keys()))
        by_meaning = [seen[i] for i in close if i in seen]
        theirs = [entry for entry in by_meaning if entry.who in query.about]
        seeds += by_meaning[:_MEANING_SEEDS] + theirs[:_MEANING_SEEDS]
        chosen.update(entry.id for entry in by_meaning[:_BY_MEANING] + theirs[: _BY_MEANING // 2])
    chosen.update(entry.id for entry in seeds)
    chosen.update(_around(scope, seeds))
    chosen.update(_same_sessions(query, scope, seeds))
    candidates = list(_fetch(scope, chosen, whole=True).values())
    _match_exactly(query, scope, candidates)
    seen.update({entry.id: entry for entry in candidates})
    if embedding:
        for entry_id, cosine in embedding.cosines(
            [entry.id for entry in candidates] + nearest
        ).items():
            if entry_id in seen:
                seen[entry_id].cosine = cosine
    return CandidateSet(
        candidates, seen, weights, not (matches.all_among(chosen) and others.all_among(chosen))
    )


def saturation(count: int, length: int, scope: Scope) -> float:
    return count * (K1 + 1) / (count + K1 * (1 - B + B * length / scope.mean_length))


def _seeds(query: Query, by_words: list[IndexEntry], count: int) -> list[IndexEntry]:
    """The best overall, and the best of each sort that the rest might crowd out."""
    telling = [e for e in by_words if e.mask and not e.traits & _ONLY_ASKS]
    questions = (e for e in by_words if e.mask and e.traits & _ONLY_ASKS)
    theirs = (
        e for e in telling if e.who in query.about or not (query.about or e.traits & _ASSISTANT)
    )
    return [
        *telling[:count],
        *islice(questions, max(_QUESTIONS_AS_SEEDS, count - len(telling))),
        *islice(theirs, _BY_AUTHOR),
        *islice((e for e in telling if e.kind != "message"), _BY_KIND),
        *islice((e for e in telling if query.period and _during(e, query.period)), _BY_PERIOD),
    ]


def _during(entry: IndexEntry, period: Period) -> bool:
    start, end = _told_between(period)
    return start <= entry.at <= end


def _told_between(period: Period) -> tuple[int, int]:
    """People tell of things afterwards, so the window runs on for some days."""
    start = datetime.combine(period.first, time.min, UTC)
    end = datetime.combine(period.last, time.max, UTC)
    return to_micros(start), to_micros(end) + timedelta(days=4) // timedelta(microseconds=1)


def _in_period(query: Query, scope: Scope, complete: bool) -> list[int]:
    """What the person asked about said in the period asked about, whatever its words."""
    if query.period is None or not scope.spaces:
        return []
    start, end = _told_between(query.period)
    said = scope.db.execute(
        f"""SELECT e.id, e.who, e.traits, e.length FROM entries e INDEXED BY entries_by_time
            WHERE e.space IN {LIST} AND e.at BETWEEN ? AND ? AND {scope.where} LIMIT 150""",
        (as_list(scope.spaces), start, end, *scope.values),
    ).fetchall()
    ids = [row[0] for row in said]
    said.sort(
        key=lambda row: (row[1] in query.about, not row[2] & _ASSISTANT, row[3]), reverse=True
    )
    found = [row[0] for row in said[:_BY_PERIOD]]
    known = sorted((term for term in query.terms if term.forms), key=lambda term: term.entries)
    if ids and known and not complete and known[0].entries < 5000:
        found += newest(scope, any_of(known[0].forms), 30, floor=min(ids), during=(start, end))
    return found


def _fetch(scope: Scope, ids: Iterable[int], *, whole: bool = False) -> dict[int, IndexEntry]:
    rows = scope.db.execute(
        f"""SELECT {_LIGHT} {", e.terms, e.stated" if whole else ""}
            FROM json_each(?) j CROSS JOIN entries e ON e.id = j.value WHERE {scope.where}""",
        (as_list(sorted(ids)), *scope.values),
    )
    return {entry.id: entry for entry in starmap(IndexEntry, rows.fetchall())}


def entries_by_id(db: Connection, ids: Iterable[int]) -> list[IndexEntry]:
    """The entries of records that have passed the gate already, the newest first."""
    query = f"SELECT {_LIGHT}, e.terms, e.stated FROM entries e WHERE id IN {LIST} ORDER BY id DESC"
    return [IndexEntry(*row) for row in db.execute(query, (as_list(ids),))]


def _around(scope: Scope, seeds: list[IndexEntry]) -> list[int]:
    """The two turns on each side of each seed."""
    places = {(seed.session, seed.position) for seed in seeds if seed.position is not None}
    rows = scope.db.execute(
        """SELECT e.id FROM json_each(?) j CROSS JOIN entries e
           ON e.session = json_extract(j.value, '$[0]')
          AND e.position BETWEEN json_extract(j.value, '$[1]') - 2
                             AND json_extract(j.value, '$[1]') + 2""",
        (json.dumps(list(places)),),
    )
    return [entry_id for (entry_id,) in rows]


def _same_sessions(query: Query, scope: Scope, seeds: list[IndexEntry]) -> list[int]:
    """More from the people asked about in the best sessions: an answer may share no word."""
    best: dict[str | None, IndexEntry] = {}
    for seed in sorted(seeds, key=lambda seed: seed.bm25, reverse=True):
        if seed.position is not None:
            best.setdefault(seed.session, seed)
    places = [
        (seed.session, seed.position, rank < _SESSIONS_READ)
        for rank, seed in enumerate(best.values())
    ]
    rows = scope.db.execute(
        f"""SELECT e.id FROM json_each(?1) j CROSS JOIN entries e
              ON e.session = json_extract(j.value, '$[0]') AND e.position = 0
            UNION ALL
            SELECT e.id FROM json_each(?1) j CROSS JOIN entries e
              ON e.session = json_extract(j.value, '$[0]')
             AND e.position BETWEEN json_extract(j.value, '$[1]') - {_SESSION_REACH}
                                AND json_extract(j.value, '$[1]') + {_SESSION_REACH}
            WHERE json_extract(j.value, '$[2]') AND e.who IN (SELECT value FROM json_each(?2))""",
        (json.dumps(places[:_SESSIONS_OPENED]), as_list(query.about)),
    )
    return [entry_id for (entry_id,) in rows]


def _match_exactly(query: Query, scope: Scope, candidates: list[IndexEntry]) -> None:
    """Postings may have been cut short and know no counts. The entries' own terms do."""
    forms = [
        (f" {form} ", 1 << i, term.weight)
        for i, term in enumerate(query.terms)
        for form in term.forms
    ]
    for entry in candidates:
        terms = entry.terms
        for form, bit, weight in forms:
            if form in terms and not entry.mask & bit:
                entry.mask |= bit
                entry.bm25 += weight * saturation(terms.count(form), entry.length, scope)
                if terms.find(form) < entry.stated:
                    entry.stated_mask |= bit
                if terms.find(form, entry.stated) >= 0:
                    entry.asked_mask |= bit
