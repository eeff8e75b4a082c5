"""What the ranking knows about each candidate. All values lie roughly between 0 and 1."""

import math
from dataclasses import dataclass
from heapq import nlargest
from itertools import pairwise

from ..model.time import from_micros
from ..store.index_reader import IndexEntry
from ..text.sentences import Trait
from .candidates import CandidateSet
from .dense import QueryEmbedding
from .query import Query

#: Each feature's value for every candidate, under the name that weights.json and `--explain` use.
Columns = dict[str, list[float]]

_ASKS, _ONLY_ASKS, _ASSISTANT = Trait.ASKS.value, Trait.ONLY_ASKS.value, Trait.ASSISTANT.value
_NOBODY = IndexEntry(0, "", "", None, None, 0, None, None, 0, 0)
#: A query that asks about nobody may well be after something that the assistant said.
_NOBODY_ASKED = 0.35
#: Comparing single words by meaning costs most, so it is done in this many candidates.
_WORDS_COMPARED_IN = 56

Neighbours = tuple[
    IndexEntry, IndexEntry, IndexEntry, IndexEntry
]  # two before, before, after, two after


@dataclass(slots=True)
class _SessionMatch:
    mask: int = 0
    best: float = 0.0
    total: float = 0.0
    cosine: float = 0.0
    first: int = 1 << 60  # the position of its first good match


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
        if self._embedding:
            columns |= self._of_meaning(self._embedding, around)
        return columns

    def _match_sessions(self) -> dict[str | None, _SessionMatch]:
        """Only for the sessions that have a candidate."""
        sessions = {entry.session: _SessionMatch() for entry in self._candidate_set.candidates}
        said = [
            (sessions[e.session], e, place)
            for (session, place), e in self._places.items()
            if session in sessions
        ]
        for match, entry, _ in said:
            if entry.mask:
                match.mask |= entry.mask
                match.total += entry.bm25 * entry.bm25
                if entry.bm25 > match.best:
                    match.best = entry.bm25
            if entry.cosine > match.cosine:
                match.cosine = entry.cosine
        for match, entry, position in said:
            if entry.mask and entry.bm25 >= 0.6 * match.best and position < match.first:
                match.first = position
        return sessions

    def _session(self, entry: IndexEntry) -> _SessionMatch:
        """A fact or a document is a session of its own."""
        if entry.position is None:
            return _SessionMatch(entry.mask, entry.bm25, entry.bm25**2, entry.cosine)
        return self._sessions[entry.session]

    def _of_words(self, around: list[Neighbours]) -> Columns:
        candidates, weights = self._candidate_set.candidates, self._candidate_set.weights
        best = self._best
        whole = sum(term.weight for term in self._query.terms if term.forms) or 1.0
        densest = max((match.total for match in self._sessions.values()), default=0.0) or 1.0
        sessions = list(map(self._session, candidates))
        before = [near[1] for near in around]
        exchanges = list(zip(candidates, before, strict=True))
        return {
            "words": [e.bm25 / best for e in candidates],
            "words_covered": [weights[e.mask] / whole for e in candidates],
            "word_pair": self._word_pairs(),
            "prefix_matches": self._prefix_matches(),
            "any_word": [e.mask != 0 for e in candidates],
            "words_before": [b.bm25 / best for b in before],
            "words_two_before": [near[0].bm25 / best for near in around],
            "words_after": [near[2].bm25 / best for near in around],
            "words_two_after": [near[3].bm25 / best for near in around],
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
            "first_match_in_session": [
                s.best / best if e.position == s.first else 0.0
                for e, s in zip(candidates, sessions, strict=True)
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

    def _prefix_matches(self) -> list[float]:
        """Give the share of the query that each candidate has only as words that begin alike."""
        candidates = self._candidate_set.candidates
        shares = [0.0] * len(candidates)
        for place, term in enumerate(self._query.terms):
            forms = [f" {form} " for form in term.prefix_matches]
            for i in {i for form in forms for i, e in enumerate(candidates) if form in e.terms}:
                if not candidates[i].mask >> place & 1:
                    shares[i] += term.weight / self._query.weight
        return shares

    def _of_circumstances(self, around: list[Neighbours]) -> Columns:
        query, prompt = self._query, self._query.prompt
        candidates = self._candidate_set.candidates
        zeros, names = [0.0] * len(candidates), [f" {name} " for name in query.names]
        theirs: list[float] = [e.who in query.about for e in candidates]
        positions = [1 if e.position is None else e.position for e in candidates]
        times = list(map(self._closeness_in_time, candidates)) if query.period else []

        def having(trait: int, value: float = 1.0) -> list[float]:
            return [value if e.traits & trait else 0.0 for e in candidates] if value else zeros

        unasked = 0.0 if prompt.about_assistant else 1.0 if query.about else _NOBODY_ASKED
        return {
            "by_person_asked": zeros if prompt.about_assistant else theirs,
            "by_someone_else": [not each for each in theirs] if query.names_someone else zeros,
            "names_person_asked": [
                e.who not in query.about and any(name in e.terms for name in names)
                for e in candidates
            ]
            if names
            else zeros,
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
        return {
            "meaning": [e.cosine for e in candidates],
            "meaning_of_a_sentence": [by_sentence.get(e.id, e.cosine) for e in candidates],
            "meaning_before": [(e if e.position is None else n[1]).cosine for e, n in near],
            "meaning_after": [(e if e.position is None else n[2]).cosine for e, n in near],
            "meaning_two_away": [max(n[0].cosine, n[3].cosine) for n in around],
            "answers_meaning": [n[1].cosine if n[1].traits & _ASKS else 0.0 for n in around],
            "session_meaning": [self._session(e).cosine for e in candidates],
            "soft_words": [alone for alone, _, _ in soft],
            "soft_exchange": [exchange for _, exchange, _ in soft],
            "soft_window": [window for _, _, window in soft],
        }
