"""Gathering the couple of hundred entries that are worth scoring."""

import json
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta
from heapq import nlargest
from itertools import islice, starmap
from operator import attrgetter
from sqlite3 import Connection

from ..model.time import to_micros
from ..store.rows import LIST, as_list
from ..text.dates import Period
from ..text.traits import Trait
from . import postings
from .meaning import QueryEmbedding
from .postings import Speakers
from .query import Query
from .scope import Scope, any_of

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
    matches = postings.match(query.terms, scope, first, in_depth=True)
    others = postings.match(query.terms, scope, second, in_depth=False)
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
        found += postings.newest(
            scope, any_of(known[0].forms), 30, floor=min(ids), during=(start, end)
        )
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
