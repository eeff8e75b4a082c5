"""What the ranking knows about each candidate. All values lie roughly between 0 and 1."""

import math
from dataclasses import dataclass
from datetime import date
from heapq import nlargest
from itertools import pairwise

from ..model.time import DAY
from ..text.sentences import Trait
from .candidates import CandidateSet, IndexEntry
from .dense import QueryEmbedding
from .query import Query

#: Names of the features, as the weights file and `--explain` give them.
LEXICAL = (
    "words",
    "words_covered",
    "word_pair",
    "kindred_words",
    "any_word",
    "words_before",
    "words_two_before",
    "words_after",
    "words_two_after",
    "exchange_covered",
    "window_covered",
    "session_covered",
    "session_best",
    "session_density",
    "answers_match",
    "words_in_its_question",
    "words_in_question_before",
    "question_and_answer_covered",
    "first_match_in_session",
    "by_person_asked",
    "by_someone_else",
    "names_person_asked",
    "assistant_unasked",
    "assistant_asked",
    "said_in_period",
    "tells_of_period",
    "time_wanted",
    "amount_wanted",
    "name_wanted",
    "asks",
    "only_asks",
    "follows_question",
    "length",
    "opens_session",
    "place_in_session",
    "first_person",
    "past_tense",
)
SEMANTIC = (
    "meaning",
    "meaning_of_a_sentence",
    "meaning_before",
    "meaning_after",
    "meaning_two_away",
    "answers_meaning",
    "session_meaning",
    "soft_words",
    "soft_exchange",
    "soft_window",
)

_ASKS, _ONLY_ASKS, _FIRST, _TIME, _NUMBER, _NEGATED, _NAMES, _PAST, _ASSISTANT = (
    trait.value for trait in Trait
)
_NOBODY = IndexEntry(0, "", "", None, None, 0, None, None, 0, 0)
#: A query that asks about nobody may well be after something that the assistant said.
_NOBODY_ASKED = 0.35
#: Comparing single words by meaning costs most, so it is done in this many candidates.
_WORDS_COMPARED_IN = 56
_FIRST_DAY = date(1970, 1, 1).toordinal()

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

    def table(self) -> list[list[float]]:
        """One row for each candidate, in the order of `LEXICAL`, then of `SEMANTIC`."""
        candidates = self._candidate_set.candidates
        around = [self.neighbours(entry) for entry in candidates]
        rows = self._words(around)
        for row, entry, near in zip(rows, candidates, around, strict=True):
            row += self._circumstances(entry, near[1])
        if self._embedding and candidates:
            self._add_meaning(self._embedding, rows, around)
        return rows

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

    def _words(self, around: list[Neighbours]) -> list[list[float]]:
        terms, weights, best = self._query.terms, self._candidate_set.weights, self._best
        whole = sum(term.weight for term in terms if term.forms) or 1.0
        densest = max((match.total for match in self._sessions.values()), default=0.0) or 1.0
        word_pairs = [
            (3 << i, f" {a.forms[0]} {b.forms[0]} ")
            for i, (a, b) in enumerate(pairwise(terms))
            if a.forms and b.forms
        ]
        prefix_matches = [
            (1 << i, t.weight / self._query.weight, [f" {k} " for k in t.prefix_matches])
            for i, t in enumerate(terms)
            if t.prefix_matches
        ]
        rows = []
        for e, (two_before, before, after, two_after) in zip(
            self._candidate_set.candidates, around, strict=True
        ):
            mask, session, text = e.mask, self._session(e), e.terms
            paired = mask & mask >> 1 and any(
                mask & bits == bits and pair in text for bits, pair in word_pairs
            )
            kindred = 0.0
            for bit, share, forms in prefix_matches:
                if not mask & bit:
                    for form in forms:
                        if form in text:
                            kindred += share
                            break
            exchange = mask | before.mask
            rows.append(
                [
                    e.bm25 / best,
                    weights[mask] / whole,
                    1.0 if paired else 0.0,
                    kindred,
                    1.0 if mask else 0.0,
                    before.bm25 / best,
                    two_before.bm25 / best,
                    after.bm25 / best,
                    two_after.bm25 / best,
                    weights[exchange] / whole,
                    weights[exchange | two_before.mask | after.mask | two_after.mask] / whole,
                    weights[session.mask] / whole,
                    session.best / best,
                    math.sqrt(min(1.0, session.total / densest)),
                    before.bm25 / best if before.traits & _ASKS else 0.0,
                    weights[e.asked_mask] / whole,
                    weights[before.asked_mask] / whole,
                    weights[before.asked_mask | e.stated_mask] / whole,
                    session.best / best if e.position == session.first else 0.0,
                ]
            )
        return rows

    def _circumstances(self, e: IndexEntry, before: IndexEntry) -> list[float]:
        query, prompt, traits = self._query, self._query.prompt, e.traits
        assistant = traits & _ASSISTANT
        theirs = e.who in query.about
        named = query.names and not theirs and any(f" {name} " in e.terms for name in query.names)
        said, told = self._closeness_in_time(e) if query.period else (0.0, 0.0)
        position = 1 if e.position is None else e.position
        return [
            1.0 if theirs and not prompt.about_assistant else 0.0,
            1.0 if query.names_someone and not theirs else 0.0,
            1.0 if named else 0.0,
            (1.0 if query.about else _NOBODY_ASKED)
            if assistant and not prompt.about_assistant
            else 0.0,
            1.0 if assistant and prompt.about_assistant else 0.0,
            said,
            told,
            1.0 if prompt.wants_time and traits & _TIME else 0.0,
            1.0 if prompt.wants_amount and traits & _NUMBER else 0.0,
            1.0 if prompt.wants_name and traits & _NAMES else 0.0,
            1.0 if traits & _ASKS else 0.0,
            1.0 if traits & _ONLY_ASKS else 0.0,
            1.0 if before.traits & _ASKS else 0.0,
            math.log1p(min(e.length, 40)) / 3.7,
            1.0 if position == 0 else 0.0,
            1 / (1 + position / 4),
            1.0 if traits & _FIRST else 0.0,
            1.0 if traits & _PAST else 0.0,
        ]

    def _closeness_in_time(self, e: IndexEntry) -> tuple[float, float]:
        """Of when it was said to the period asked about, and of the period that it tells of."""
        period = self._query.period
        assert period is not None
        first, last = period.first.toordinal(), period.last.toordinal()
        day = _FIRST_DAY + e.at // DAY
        said = math.exp(-max(0, first - day) / 1.5 - max(0, day - last) / 4)
        if (
            e.first_day is None
            or e.last_day is None
            or e.last_day - e.first_day > 62 + last - first
        ):
            return said, 0.0
        return said, math.exp(-max(0, first - e.last_day, e.first_day - last) / 2)

    def _add_meaning(
        self, embedding: QueryEmbedding, rows: list[list[float]], around: list[Neighbours]
    ) -> None:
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
        for row, e, (two_before, before, after, two_after), words in zip(
            rows, candidates, around, soft, strict=True
        ):
            alone = e.position is None
            row += (
                e.cosine,
                by_sentence.get(e.id, e.cosine),
                e.cosine if alone else before.cosine,
                e.cosine if alone else after.cosine,
                max(two_before.cosine, two_after.cosine),
                before.cosine if before.traits & _ASKS else 0.0,
                self._session(e).cosine,
                *words,
            )
