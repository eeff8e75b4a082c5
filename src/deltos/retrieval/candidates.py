"""Gathering the couple of hundred index entries that are worth scoring for a query."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, time, timedelta, tzinfo
from heapq import nlargest
from itertools import filterfalse, islice
from operator import attrgetter

from ..model.time import to_micros
from ..store.index import any_of
from ..store.index_reader import IndexEntry, IndexReader, Speakers
from ..text.dates import Period
from ..text.sentences import Trait
from .dense import QueryEmbedding
from .plans import ahead
from .profile import portrait, speaker_of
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

    def count(self, bit: int) -> int:
        """Return how many of a term's postings were read."""
        return len(self._single.get(bit, ()))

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


def match(
    terms: Sequence[Term], index: IndexReader, speakers: Speakers, *, in_depth: bool
) -> Matches:
    matches = Matches()
    known = [(1 << i, term) for i, term in enumerate(terms) if term.forms or term.related]
    known.sort(key=lambda pair: pair[1].entries)
    left, conjunctions = (_BUDGET, _CONJUNCTIONS) if in_depth else (_BUDGET // 4, 0)
    for rank, (bit, term) in enumerate(known):
        expression, remaining = any_of(term.forms or term.related), len(known) - rank
        may_fit = term.entries * _VOICE_SHARE < left // min(2, remaining)
        share = left // min(2, remaining) if may_fit else left // (4 * remaining)
        limit = max(share, _LEAST_PER_TERM)
        found = index.matching(expression, limit, speakers)
        left = max(0, left - len(found))
        if len(found) == limit:
            matches.complete, conjunctions = False, conjunctions - 1
            # Whatever holds this word and a rarer one is worth having, however old it is.
            for other_bit, other in known[: min(rank, 2)] if conjunctions >= 0 else ():
                both = f"{any_of(other.forms or other.related)} AND {expression}"
                together = index.matching(both, _CONJUNCTION_HITS, speakers, _floor(other, index))
                matches.add_together(bit | other_bit, together)
        matches.add(bit, found)
    return matches


def _floor(term: Term, index: IndexReader) -> int:
    """The id above which about `_CONJUNCTION_REACH` of the term's postings lie."""
    visible = term.entries * index.entries / index.corpus
    if visible <= _CONJUNCTION_REACH:
        return 0
    return int(index.gate.newest_id * (1 - _CONJUNCTION_REACH / visible))


_MAX_RESULTS, _THIN_PORTRAIT = 12, 4
_ASSISTANT, _ONLY_ASKS = Trait.ASSISTANT.value, Trait.ONLY_ASKS.value


def direct_lookup(query: Query, index: IndexReader) -> list[int]:
    """Return, best first, the entries that a query asks for by name or as an overview."""
    if query.exact_name:
        return index.matching(any_of([query.exact_name]), 8)
    if query.period is None and query.prompt.overview is Overview.LAST_CONVERSATION:
        return _last_conversation(index)
    if (person := speaker_of(index.gate)) is None:
        return []
    if query.prompt.overview is Overview.THE_SPEAKER:
        return _about_speaker(index, person)
    is_ahead = query.period is not None and query.period.first > query.today
    asks_of_own = query.prompt.asks and query.prompt.first_person and not query.is_task
    if query.prompt.overview is Overview.PLANS or (is_ahead and asks_of_own):
        return [entry.id for entry in ahead(index, person, period=query.period)][:_MAX_RESULTS]
    return []


def _about_speaker(index: IndexReader, person: str) -> list[int]:
    """Return their portrait, and if that is thin, what else they last said in the first person."""
    found = [line.record.id for line in portrait(index, person)][: 2 * _MAX_RESULTS]
    if len(found) >= _THIN_PORTRAIT:
        return found
    handles = index.gate.people.handles(person)
    recent = index.latest(50, without_traits=_ASSISTANT | Trait.ASKS | Trait.IN_GAME)
    theirs = [e for e in recent if e.who in handles and e.traits & Trait.FIRST_PERSON]
    theirs.sort(key=attrgetter("at"), reverse=True)
    rest = (e.id for e in theirs if e.length <= 20 and not index.statements_in(e.id))
    return [*found, *islice(rest, _THIN_PORTRAIT - len(found))]


def _last_conversation(index: IndexReader) -> list[int]:
    """Return its summary, its first and last prompts, and its last message."""
    current = index.filters.in_prompt[0] if index.filters.in_prompt else None
    if (session := index.latest_session(other_than=current)) is None:
        return []
    said = index.messages_of(session)
    theirs = [entry.id for entry in said if not entry.traits & _ASSISTANT]
    summary = [found.id] if (found := index.gate.latest_summary(session)) else []
    return [*summary, *theirs[:3], *theirs[4 - _MAX_RESULTS :], said[-1].id]


_POOL, _POOL_OF_OTHER_VOICE = 190, 40
_BY_WORDS, _BY_AUTHOR, _BY_KIND, _BY_PERIOD = 24, 20, 12, 12
_NEAREST, _BY_MEANING, _MEANING_SEEDS = 120, 30, 8
_QUESTIONS_AS_SEEDS = 6
_SESSIONS_OPENED, _SESSIONS_READ, _SESSION_REACH = 12, 4, 10
K1, B = 1.2, 0.6


@dataclass(frozen=True, slots=True)
class CandidateSet:
    """The index entries that are worth scoring for one query."""

    candidates: list[IndexEntry]
    #: Those and the other entries that were looked at, which lend context to their neighbours.
    seen: dict[int, IndexEntry]
    weights: "MaskWeights"
    #: The same, by how seldom people say each word. The assistant's long replies hold them all.
    weights_among_people: "MaskWeights"
    #: Whether more entries matched than were looked at.
    truncated: bool

    @property
    def is_among_people(self) -> bool:
        """Whether no assistant speaks. People keep to a subject, and errands do not."""
        return not any(entry.traits & _ASSISTANT for entry in self.candidates)


class MaskWeights(dict[int, float]):
    """The summed weight of the query terms in a mask."""

    def __init__(self, weights: list[float]) -> None:
        self._weights = weights

    def __missing__(self, mask: int) -> float:
        total = self[mask] = sum(w for i, w in enumerate(self._weights) if mask >> i & 1)
        return total


def gather(
    query: Query,
    index: IndexReader,
    embedding: QueryEmbedding | None,
    wanted: int,
    direct: Collection[int],
) -> CandidateSet:
    """`wanted` widens the net for a caller who asks for more than a screenful."""
    weights = MaskWeights([term.weight for term in query.terms])
    first, second = reversed(Speakers) if query.prompt.about_assistant else Speakers
    matches = match(query.terms, index, first, in_depth=True)
    others = match(query.terms, index, second, in_depth=False)
    pool = matches.best(weights.__getitem__, _POOL + wanted)
    pool |= others.best(weights.__getitem__, _POOL_OF_OTHER_VOICE + wanted)
    extra = _in_period(query, index, matches.complete)
    nearest = embedding.nearest(index, _NEAREST) if embedding else []
    seen = index.fetch({*pool, *extra})
    for entry in seen.values():
        entry.mask = pool.get(entry.id) or matches.mask(entry.id)
        entry.bm25 = weights[entry.mask] * saturation(1, entry.length, index)
    by_words = sorted(seen.values(), key=attrgetter("bm25", "id"), reverse=True)
    seeds = _seeds(query, by_words, max(_BY_WORDS, wanted))
    chosen = {*extra[:_BY_PERIOD], *direct}
    if embedding:
        cosines = embedding.cosines(nearest)
        close = nlargest(2 * _BY_MEANING, cosines, key=cosines.__getitem__)
        seen.update(index.fetch(set(close) - seen.keys()))
        by_meaning = [seen[i] for i in close if i in seen]
        theirs = [entry for entry in by_meaning if entry.who in query.about]
        seeds += by_meaning[:_MEANING_SEEDS] + theirs[:_MEANING_SEEDS]
        chosen.update(entry.id for entry in by_meaning[:_BY_MEANING] + theirs[: _BY_MEANING // 2])
    chosen.update(entry.id for entry in seeds)
    chosen.update(index.near({(s.session, s.position) for s in seeds if s.position is not None}, 2))
    chosen.update(_same_sessions(query, index, seeds))
    candidates = list(index.fetch(chosen, with_terms=True).values())
    _match_exactly(query, index, candidates)
    seen.update({entry.id: entry for entry in candidates})
    if embedding:
        for entry_id, cosine in embedding.cosines(
            [entry.id for entry in candidates] + nearest
        ).items():
            if entry_id in seen:
                seen[entry_id].cosine = cosine
    of_people = others if query.prompt.about_assistant else matches
    among_people = MaskWeights(
        [term.weight_if(of_people.count(1 << i), index) for i, term in enumerate(query.terms)]
    )
    is_whole = matches.all_among(chosen) and others.all_among(chosen)
    return CandidateSet(candidates, seen, weights, among_people, not is_whole)


def saturation(count: int, length: int, index: IndexReader) -> float:
    return count * (K1 + 1) / (count + K1 * (1 - B + B * length / index.mean_length))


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
        *islice(
            (e for e in telling if query.period and _during(e, query.period, query.zone)),
            _BY_PERIOD,
        ),
    ]


def _during(entry: IndexEntry, period: Period, zone: tzinfo) -> bool:
    start, end = _told_between(period, zone)
    return start <= entry.at <= end


def _told_between(period: Period, zone: tzinfo) -> tuple[int, int]:
    """People tell of things afterwards, so the window runs on for some days."""
    start = datetime.combine(period.first, time.min, zone)
    end = datetime.combine(period.last, time.max, zone)
    return to_micros(start), to_micros(end) + timedelta(days=4) // timedelta(microseconds=1)


def _in_period(query: Query, index: IndexReader, complete: bool) -> list[int]:
    """What the person asked about said in the period asked about, whatever its words."""
    if query.period is None or not index.spaces:
        return []
    start, end = _told_between(query.period, query.zone)
    said = index.said_between(start, end, 150)
    ids = [entry.id for entry in said]
    said.sort(
        key=lambda e: (e.who in query.about, not e.traits & _ASSISTANT, e.length), reverse=True
    )
    found = [entry.id for entry in said[:_BY_PERIOD]]
    known = sorted((term for term in query.terms if term.forms), key=lambda term: term.entries)
    if ids and known and not complete and known[0].entries < 5000:
        found += index.matching(any_of(known[0].forms), 30, floor=min(ids), during=(start, end))
    return found


def _same_sessions(query: Query, index: IndexReader, seeds: list[IndexEntry]) -> list[int]:
    """Return more of the best sessions, since an answer may share no word with the query."""
    best: dict[str | None, int] = {}
    for seed in sorted(seeds, key=lambda seed: seed.bm25, reverse=True):
        if seed.position is not None:
            best.setdefault(seed.session, seed.position)
    positions = list(best.items())
    openings = index.near([(session, 0) for session, _ in positions[:_SESSIONS_OPENED]], 0)
    return openings + index.near(positions[:_SESSIONS_READ], _SESSION_REACH, by=query.about)


def _match_exactly(query: Query, index: IndexReader, candidates: list[IndexEntry]) -> None:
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
                entry.bm25 += weight * saturation(terms.count(form), entry.length, index)
                if terms.find(form) < entry.stated:
                    entry.stated_mask |= bit
                if terms.find(form, entry.stated) >= 0:
                    entry.asked_mask |= bit
