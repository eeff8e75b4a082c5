"""What the ranking knows about each candidate. All values lie roughly between 0 and 1."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from heapq import nlargest
from itertools import chain, pairwise, repeat
from operator import add, mul

from ..model.time import from_micros
from ..store.index_reader import IndexEntry
from ..text.sentences import Trait
from .candidates import CandidateSet
from .dense import QueryEmbedding
from .fitted import surprise
from .query import Query

#: Each feature's value for every candidate, under the name that weights.json and `--explain` use.
Columns = dict[str, list[float]]

_ASKS, _ONLY_ASKS, _ASSISTANT = Trait.ASKS.value, Trait.ONLY_ASKS.value, Trait.ASSISTANT.value
_NOBODY = IndexEntry(0, "", "", None, None, 0, None, None, 0, 0)
#: A query that asks about nobody may well be after something that the assistant said.
_NOBODY_ASKED = 0.35
#: Comparing single words by meaning costs most, so it is done in this many candidates.
_WORDS_COMPARED_IN = 56
#: The characters of an entry's terms that count as one passage: about three sentences.
_PASSAGE = 240
#: How many of the best candidates the others are compared with, and by how much of their terms.
_LEADERS, _LIKENESS_CHARS = 6, 500

Neighbours = tuple[
    IndexEntry, IndexEntry, IndexEntry, IndexEntry
]  # two before, before, after, two after


@dataclass(slots=True)
class _SessionMatch:
    mask: int = 0
    best: float = 0.0
    total: float = 0.0
    cosine: float = 0.0


class Features:
    """The ranking features of one query's candidates."""

    def __init__(
        self, query: Query, candidate_set: CandidateSet, embedding: QueryEmbedding | None
    ) -> None:
        self._query = query
        self._candidate_set = candidate_set
        self._embedding = embedding
        seen = candidate_set.seen.values()
        self._places = {(e.session, e.position): e for e in seen if e.position is not None}
        self._best = max((e.bm25 for e in seen), default=0.0) or 1.0
        self._whole = sum(term.weight for term in query.terms if term.forms) or 1.0
        self._sessions = self._match_sessions()

    def neighbours(self, entry: IndexEntry) -> Neighbours:
        session, position, at = entry.session, entry.position, self._places.get
        if position is None:
            return _NOBODY, _NOBODY, _NOBODY, _NOBODY
        return (
            at((session, position - 2), _NOBODY),
            at((session, position - 1), _NOBODY),
            at((session, position + 1), _NOBODY),
            at((session, position + 2), _NOBODY),
        )

    def columns(self) -> Columns:
        """Compute every feature. Those of meaning are there only if the query has an embedding."""
        around = [self.neighbours(entry) for entry in self._candidate_set.candidates]
        columns = self._of_words(around) | self._of_circumstances(around)
        columns |= self._of_passages()
        if self._embedding:
            columns |= self._of_meaning(self._embedding, around)
        return columns

    def _match_sessions(self) -> dict[str | None, _SessionMatch]:
        """Only for the sessions that have a candidate."""
        sessions = {entry.session: _SessionMatch() for entry in self._candidate_set.candidates}
        for entry in self._places.values():
            if (match := sessions.get(entry.session)) is None:
                continue
            if entry.mask:
                match.mask |= entry.mask
                match.total += entry.bm25 * entry.bm25
                if entry.bm25 > match.best:
                    match.best = entry.bm25
            if entry.cosine > match.cosine:
                match.cosine = entry.cosine
        return sessions

    def _session(self, entry: IndexEntry) -> _SessionMatch:
        """A fact or a document is a session of its own."""
        if entry.position is None:
            return _SessionMatch(entry.mask, entry.bm25, entry.bm25**2, entry.cosine)
        return self._sessions[entry.session]

    def _of_words(self, around: list[Neighbours]) -> Columns:
        candidates, weights = self._candidate_set.candidates, self._candidate_set.weights
        best, whole = self._best, self._whole
        densest = max((match.total for match in self._sessions.values()), default=0.0) or 1.0
        sessions = list(map(self._session, candidates))
        before = [near[1] for near in around]
        exchanges = list(zip(candidates, before, strict=True))
        return {
            "words": [e.bm25 / best for e in candidates],
            "words_covered": [weights[e.mask] / whole for e in candidates],
            "word_pair": self._word_pairs(),
            "related_words": self._related_words(),
            "any_word": [e.mask != 0 for e in candidates],
            "words_before": [b.bm25 / best for b in before],
            "words_two_before": [near[0].bm25 / best for near in around],
            "words_after": [near[2].bm25 / best for near in around],
            "words_it_brings_up": [weights[e.mask & ~b.mask] / whole for e, b in exchanges],
            "exchange_covered": [weights[e.mask | b.mask] / whole for e, b in exchanges],
            "window_covered": [
                weights[e.mask | a.mask | b.mask | c.mask | d.mask] / whole
                for e, (a, b, c, d) in zip(candidates, around, strict=True)
            ],
            "session_covered": [weights[s.mask] / whole for s in sessions],
            "session_best": [s.best / best for s in sessions],
            "session_density": [math.sqrt(min(1.0, s.total / densest)) for s in sessions],
            "answers_match": [b.bm25 / best if b.traits & _ASKS else 0.0 for b in before],
            "words_in_its_question": [weights[e.asked_mask] / whole for e in candidates],
            "words_in_question_before": [weights[b.asked_mask] / whole for b in before],
            "question_and_answer_covered": [
                weights[b.asked_mask | e.stated_mask] / whole for e, b in exchanges
            ],
        }

    def _word_pairs(self) -> list[float]:
        """Say for each candidate whether it has two of the query's words side by side."""
        pairs = [
            (3 << i, f" {a.forms[0]} {b.forms[0]} ")
            for i, (a, b) in enumerate(pairwise(self._query.terms))
            if a.forms and b.forms
        ]
        return [
            e.mask & e.mask >> 1
            and any(e.mask & bits == bits and pair in e.terms for bits, pair in pairs)
            for e in self._candidate_set.candidates
        ]

    def _of_passages(self) -> Columns:
        """Describe where in a text the words are. A long one may hold many of them by chance."""
        found, query = self._candidate_set, self._query
        weights, among_people = found.weights, found.weights_among_people
        forms = [(f" {form} ", 1 << i) for i, term in enumerate(query.terms) for form in term.forms]
        passages = [_passage_masks(entry, forms) for entry in found.candidates]
        best = [max(e, key=weights.__getitem__) if len(e) > 1 else e[0] for e in passages]
        highest = max((among_people[mask] for mask in best), default=0.0) or 1.0
        return {
            "opening_covered": [weights[masks[0]] / self._whole for masks in passages],
            "words_in_one_passage": [among_people[mask] / highest for mask in best],
            "share_of_its_words": [e.mask.bit_count() / (3 + e.length) for e in found.candidates],
        }

    def _related_words(self) -> list[float]:
        """Give the share of the query that each candidate has only as words of the same root."""
        candidates = self._candidate_set.candidates
        shares = [0.0] * len(candidates)
        for place, term in enumerate(self._query.terms):
            forms = [f" {form} " for form in term.related]
            for i in {i for form in forms for i, e in enumerate(candidates) if form in e.terms}:
                if not candidates[i].mask >> place & 1:
                    shares[i] += term.weight / self._query.weight
        return shares

    def _of_circumstances(self, around: list[Neighbours]) -> Columns:
        query, prompt = self._query, self._query.prompt
        candidates = self._candidate_set.candidates
        zeros = [0.0] * len(candidates)
        theirs: list[float] = [e.who in query.about for e in candidates]
        positions = [1 if e.position is None else e.position for e in candidates]
        times = list(map(self._closeness_in_time, candidates)) if query.period else []

        def having(trait: int, value: float = 1.0) -> list[float]:
            return [value if e.traits & trait else 0.0 for e in candidates] if value else zeros

        is_personal = query.about and not prompt.about_joint_work
        unasked = 0.0 if prompt.about_assistant else 1.0 if is_personal else _NOBODY_ASKED
        return {
            "by_person_asked": zeros if prompt.about_assistant else theirs,
            "by_someone_else": [not each for each in theirs] if query.names_someone else zeros,
            "assistant_unasked": having(_ASSISTANT, unasked),
            "assistant_asked": having(_ASSISTANT, prompt.about_assistant),
            "said_in_period": [said for said, _ in times] or zeros,
            "tells_of_period": [told for _, told in times] or zeros,
            "time_wanted": having(Trait.TIME.value, prompt.wants_time),
            "amount_wanted": having(Trait.NUMBER.value, prompt.wants_amount),
            "name_wanted": having(Trait.NAMES.value, prompt.wants_name),
            "asks": having(_ASKS),
            "only_asks": having(_ONLY_ASKS),
            "follows_question": [near[1].traits & _ASKS != 0 for near in around],
            "length": [math.log1p(min(e.length, 40)) / 3.7 for e in candidates],
            "opens_session": [position == 0 for position in positions],
            "place_in_session": [1 / (1 + position / 4) for position in positions],
            "first_person": having(Trait.FIRST_PERSON.value),
            "past_tense": having(Trait.PAST.value),
            "lasting": having(Trait.LASTING.value),
            "wish_for_a_task": having(Trait.WISH.value, not query.looks_back),
            "great_length": [math.log1p(e.length) / 6 for e in candidates],
        }

    def _closeness_in_time(self, e: IndexEntry) -> tuple[float, float]:
        """Score how close the entry's date, and any date that it mentions, are to the query's."""
        period = self._query.period
        assert period is not None
        first, last = period.first.toordinal(), period.last.toordinal()
        day = from_micros(e.at).astimezone(self._query.zone).toordinal()
        said = math.exp(-max(0, first - day) / 1.5 - max(0, day - last) / 4)
        if (
            e.first_day is None
            or e.last_day is None
            or e.last_day - e.first_day > 62 + last - first
        ):
            return said, 0.0
        return said, math.exp(-max(0, first - e.last_day, e.first_day - last) / 2)

    def _of_meaning(self, embedding: QueryEmbedding, around: list[Neighbours]) -> Columns:
        candidates = self._candidate_set.candidates
        place = {entry.id: i for i, entry in enumerate(candidates)}
        windows = [[place.get(near.id, i) for near in four] for i, four in enumerate(around)]
        by_sentence = embedding.sentence_cosines(list(place))

        def promise(e: IndexEntry) -> float:
            return max(e.cosine, by_sentence.get(e.id, 0.0)) + 0.25 * e.bm25 / self._best

        compared = {entry.id for entry in nlargest(_WORDS_COMPARED_IN, candidates, key=promise)}
        soft = embedding.soft_words(
            [e.terms if e.id in compared else None for e in candidates],
            [e.mask for e in candidates],
            windows,
        )
        near = list(zip(candidates, around, strict=True))
        whole = [e.cosine for e in candidates]
        best = [by_sentence.get(e.id, e.cosine) for e in candidates]
        covered = [self._candidate_set.weights[e.mask] / self._whole for e in candidates]
        return {
            "meaning": whole,
            "meaning_of_a_sentence": best,
            "meaning_stands_out": _standard_scores(list(map(add, whole, best))),
            "meaning_and_words": list(map(mul, best, covered)),
            "meaning_before": [(e if e.position is None else n[1]).cosine for e, n in near],
            "meaning_after": [(e if e.position is None else n[2]).cosine for e, n in near],
            "meaning_two_away": [max(n[0].cosine, n[3].cosine) for n in around],
            "answers_meaning": [n[1].cosine if n[1].traits & _ASKS else 0.0 for n in around],
            "session_meaning": [self._session(e).cosine for e in candidates],
            "soft_words": [alone for alone, _, _ in soft],
            "soft_exchange": [exchange for _, exchange, _ in soft],
            "soft_window": [window for _, _, window in soft],
        }


def _passage_masks(entry: IndexEntry, forms: list[tuple[str, int]]) -> list[int]:
    """Return the query terms that each passage of an entry holds. The passages overlap by half."""
    terms, mask = entry.terms, entry.mask
    if len(terms) <= _PASSAGE or not mask:
        return [mask]
    step = _PASSAGE // 2
    halves = [0] * (len(terms) // step + 1)
    for form, bit in forms:
        place = terms.find(form) if bit & mask else -1
        while place >= 0:
            halves[place // step] |= bit
            place = terms.find(form, (place // step + 1) * step)
    return [a | b for a, b in pairwise(halves)]


def _standard_scores(values: list[float]) -> list[float]:
    """Return how far each value lies from their mean, in units of four standard deviations."""
    mean = sum(values) / (len(values) or 1)
    spread = math.sqrt(sum((each - mean) ** 2 for each in values) / (len(values) or 1))
    return [(each - mean) / (spread + 0.04) / 4 for each in values]


def of_the_list(
    query: Query, found: CandidateSet, ranked: Sequence[tuple[float, IndexEntry]]
) -> Columns:
    """Describe each of the best candidates beside those that scored higher.

    Evidence that is spread out tends to resemble the best hits, to hold words of the query that
    they lack, and to lie in other sessions. A request that matches brings the reply to it.
    """
    entries = [entry for _, entry in ranked]
    odds = [math.exp(score - ranked[0][0]) for score, _ in ranked]
    shares = [each / sum(odds) for each in odds[:_LEADERS]]
    leaders = {(e.session, e.position): share for e, share in zip(entries, shares, strict=False)}
    whole = sum(term.weight for term in query.terms if term.forms) or 1.0
    covered, new_words, crowding = entries[0].mask, [], []
    sessions: Counter[str | None] = Counter()
    for entry in entries:
        new_words.append(found.weights[entry.mask & ~covered] / whole)
        crowding.append(math.log1p(sessions[entry.session]) if entry.position is not None else 0.0)
        covered |= 0 if entry.traits & _ASSISTANT else entry.mask
        sessions[entry.session] += 1

    def behind(entry: IndexEntry, distance: int) -> float:
        if entry.position is None:
            return 0.0
        return leaders.get((entry.session, entry.position - distance), 0.0)

    return {
        "like_the_best": _likeness(query, entries, shares),
        "words_that_the_best_lack": new_words,
        "session_is_covered": crowding,
        "session_is_covered_for_several": [query.prompt.wants_several * n for n in crowding],
        "reply_to_the_best": [behind(e, 1) if e.traits & _ASSISTANT else 0.0 for e in entries],
        "goes_on_from_the_best": [behind(e, 2) for e in entries],
    }


def _likeness(query: Query, entries: list[IndexEntry], shares: list[float]) -> list[float]:
    """Score the unusual words, beyond the query's, that each entry shares with the leading ones."""
    asked = {form for term in query.terms for form in term.forms}.union(query.names)
    held = [set(entry.terms[:_LIKENESS_CHARS].split()[1:]) - asked for entry in entries]
    pulls = [math.sqrt(share / (len(own) + 4)) for share, own in zip(shares, held, strict=False)]
    pull: Counter[str] = Counter()
    for own, each in zip(held, pulls, strict=False):
        pull.update(dict.fromkeys(own, each))
    shared = [own.intersection(pull) for own in held]
    counts = Counter(chain.from_iterable(shared))
    worth = {t: max(0.0, surprise(t) - 3.5) ** 2 / math.sqrt(n) for t, n in counts.items() if n > 1}
    sums = (
        sum(worth.get(term, 0.0) * (pull[term] - mine) for term in terms) / math.sqrt(len(own) + 4)
        for own, terms, mine in zip(held, shared, chain(pulls, repeat(0.0)), strict=False)
    )
    return [math.sqrt(max(0.0, each)) for each in sums]
