"""Choosing the statements and facts that bear on a task, apart from the mass of history.

Most tasks share no word with what bears on them, and the likeness in meaning is faint. Among a
person's few hundred statements it still stands out, where among all messages it would drown.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ..model.records import Sort
from ..store.index import any_of
from ..store.index_reader import IndexReader, StatementEntry
from .dense import QueryEmbedding
from .fitted import RARE, fitted, surprise
from .profile import speaker_of
from .query import Query, Term
from .relevance import coincidence, wording_features

MAX_STATEMENTS = 6
#: A prompt of more characters than this matches some statement by chance.
_USUAL_PROMPT = 140
_PER_TERM, _NEAREST, _COMPARED = 60, 120, 30
#: Beside the best statement, one is given if it is this likely to be the one that matters.
_LEAST_CHANCE = 0.017
#: How fast the threshold rises in a large store. A missed rule costs more than a needless line.
_DOUBT = 0.35


@dataclass(frozen=True, slots=True)
class Match:
    """A statement, and the probability that it bears on the prompt."""

    entry: StatementEntry
    probability: float
    why: dict[str, float]


def bearing_on(query: Query, index: IndexReader, embedding: QueryEmbedding | None) -> list[Match]:
    """Return the statements that are likely enough to bear on the prompt, the likeliest first.

    One model ranks them. A second judges from the best whether any bears on the prompt at all.
    """
    name = "semantic_statements" if embedding else "lexical_statements"
    found = candidate_features(query, index, embedding)
    if not found:
        return []
    model = fitted(name, tuple(found[0][1]))
    rows = [list(features.values()) for _, features in found]
    scores = list(map(model.score, rows))
    order = sorted(range(len(rows)), key=lambda i: (scores[i], found[i][0].id), reverse=True)
    judge, best = fitted(f"{name}_relevance", model.names), found[order[0]][1]
    relevance = judge.score(list(best.values()))
    # A chatty prompt gets fewer lines than a terse one, but not none: it may need the allergy.
    if_terse = judge.score(list((best | {"long_prompt": 0.0}).values()))
    if if_terse <= fitted("thresholds", (name,)).weights[0] + _DOUBT * coincidence(index):
        return []
    odds = [math.exp(score - scores[order[0]]) for score in scores]
    total, any_bears = sum(odds), 1 / (1 + math.exp(-relevance))
    return [
        Match(found[i][0], any_bears * odds[i] / total, model.parts(rows[i]))
        for i in order[: 3 * MAX_STATEMENTS]
        if any_bears * odds[i] >= _LEAST_CHANCE * total or i == order[0]
    ]


def candidate_features(
    query: Query, index: IndexReader, embedding: QueryEmbedding | None
) -> list[tuple[StatementEntry, dict[str, float]]]:
    """Find the speaker's statements and the facts that are worth scoring, and describe each."""
    topics = [term for term in query.terms if term.is_topic]
    if not (topics and index.spaces):
        return []
    speaker = speaker_of(index.gate)
    handles = index.gate.people.handles(speaker) if speaker else ()
    postings = [
        index.statements_matching(any_of(_forms(term)), handles, _PER_TERM) for term in topics
    ]
    # A word that many of the person's statements hold says little about any one of them.
    weights = [
        surprise(term.key) / RARE / (1 + math.log(max(1, len(found))) / 2)
        for term, found in zip(topics, postings, strict=True)
    ]
    by_words: dict[int, float] = {}
    for weight, found in zip(weights, postings, strict=True):
        for each in found:
            by_words[each] = by_words.get(each, 0.0) + weight
    chosen = sorted(by_words, key=lambda each: (by_words[each], each), reverse=True)[:_COMPARED]
    cosines: dict[int, tuple[float, float]] = {}
    if embedding:
        near = index.statements(embedding.nearest_statements(index, _NEAREST), handles)
        cosines = embedding.statement_cosines([*chosen, *(entry.id for entry in near)])
        chosen += sorted(cosines, key=lambda each: sum(cosines[each]), reverse=True)[:_COMPARED]
    entries = index.statements(set(chosen), handles)
    of_prompt = wording_features(query) | {
        "bias": 1.0,
        "possessive": query.prompt.possessive,
        "prompt_asks": query.prompt.asks,
        "wants_advice": query.prompt.wants_advice,
        "prompt_length": math.log(len(topics)) / 2,
        "long_prompt": max(0.0, math.log(len(query.prompt.text) / _USUAL_PROMPT)),
        "candidates": math.log1p(len(by_words)) / 4,
    }
    rows = [of_prompt | _of_words(entry, topics, weights) for entry in entries]
    if embedding and entries:
        _add_meaning(rows, entries, cosines, embedding)
    return list(zip(entries, rows, strict=True))


def _forms(term: Term) -> set[str]:
    return {term.key, *term.forms, *term.related}


def _of_words(
    entry: StatementEntry, topics: Sequence[Term], weights: Sequence[float]
) -> dict[str, float]:
    def matched(terms: str) -> list[float]:
        held = set(terms.split())
        return [
            weight * (1.0 if term.key in held else 0.0 if held.isdisjoint(_forms(term)) else 0.8)
            for term, weight in zip(topics, weights, strict=True)
        ]

    own, cued, around = matched(entry.terms), matched(entry.cues), matched(entry.message_terms)
    either = list(map(max, own, cued))
    return {
        "rarest_word": max(own),
        "rarest_cue": max(cued),
        "words_and_cues": math.log1p(sum(either)),
        "prompt_covered": sum(either) / sum(weights),
        "words_around_it": math.log1p(sum(map(max, either, around)) - sum(either)),
        "statement_length": math.log1p(entry.terms.count(" ")) / 3,
        "confidence": entry.confidence,
        "is_constraint": entry.sort is Sort.CONSTRAINT,
        "is_preference": entry.sort is Sort.PREFERENCE,
        "is_plan": entry.sort is Sort.PLAN,
        "has_cues": bool(entry.cues),
    }


def _add_meaning(
    rows: list[dict[str, float]],
    entries: Sequence[StatementEntry],
    cosines: dict[int, tuple[float, float]],
    embedding: QueryEmbedding,
) -> None:
    own = [cosines.get(entry.id, (0.0, 0.0)) for entry in entries]
    of_messages = embedding.cosines([entry.entry for entry in entries])
    alone = [[i] * 4 for i in range(len(entries))]
    soft = embedding.soft_words([e.terms + e.cues for e in entries], [0] * len(entries), alone)
    means = sorted((sum(pair) / 2 for pair in own), reverse=True)
    for row, entry, (text, cues), words in zip(rows, entries, own, soft, strict=True):
        mean = (text + cues) / 2
        row |= {
            "meaning": text,
            "meaning_of_cues": cues - text,
            "meaning_of_message": of_messages.get(entry.entry, text),
            "meaning_above_faint": max(0.0, mean - 0.3),
            "meaning_below_best": means[0] - mean,
            "meaning_of_the_rest": means[min(len(means) - 1, 8)],
            "soft_words": words[0],
        }
