"""Keeping quiet: is the prompt about something remembered, and which lines bear on it?"""

import math
from collections.abc import Iterator

from ..text.traits import Trait
from . import clues, features
from .ranking import Ranking, Scored
from .weights import fitted

#: A line may score this much below the best one.
_SCORE_RANGE = 6.5
_CLOSE_IN_MEANING = 0.28
#: The fitted models have seen only English. In other languages, this share of the prompt decides.
_FOREIGN_COVERAGE = 0.4
_KINDRED, _IN_PERIOD = map(features.LEXICAL.index, ("kindred_words", "said_in_period"))
_MEANINGS = [
    (features.LEXICAL + features.SEMANTIC).index(name)
    for name in ("meaning", "meaning_of_a_sentence", "soft_words")
]
_ASKS, _ASSISTANT = Trait.ASKS.value, Trait.ASSISTANT.value


def relevance(ranking: Ranking) -> float:
    """How likely the prompt is to be about something remembered. From 0.5, history goes in."""
    if ranking.scored and ranking.scored[0].is_direct:
        return 1.0
    if ranking.query.prompt.overview and not ranking.query.period:
        return 0.0
    if (found := clues.relevance_features(ranking)) is None:
        return 0.0
    if ranking.embedding:
        model = fitted("semantic_gate", clues.LEXICAL + clues.SEMANTIC)
    else:
        model = fitted("lexical_gate", clues.LEXICAL)
    score = model.score([found[name] for name in model.names])
    likelihood = 1 / (1 + math.exp(-score))
    if ranking.query.prompt.is_foreign:
        return max(likelihood, min(1.0, 0.5 * found["line_covers"] / _FOREIGN_COVERAGE))
    return likelihood


def relevant_candidates(ranking: Ranking) -> Iterator[Scored]:
    """The candidates that have to do with the prompt, and not merely stand near what has."""
    floor, topics = None, ranking.query.topics
    for each in ranking.scored:
        if not each.is_echo:
            floor = each.score - _SCORE_RANGE if floor is None else floor
            if each.score < floor and not each.is_direct:
                return
            if _is_relevant(ranking, each, topics):
                yield each


def _is_relevant(ranking: Ranking, scored: Scored, topics: int) -> bool:
    entry = scored.entry
    if entry.mask & topics or scored.is_direct:
        return True
    if ranking.embedding and max(scored.features[i] for i in _MEANINGS) >= _CLOSE_IN_MEANING:
        return True
    if scored.features[_KINDRED] or scored.features[_IN_PERIOD] > 0.3:
        return True
    _, before, after, _ = ranking.features.neighbours(entry)
    if before.mask & topics and before.traits & _ASKS:
        return True
    # People keep to a subject for a while. Between a user and an assistant, each turn may be
    # another errand.
    among_people = not (entry.traits | before.traits | after.traits) & _ASSISTANT
    with_another = any(near.id and near.who != entry.who for near in (before, after))
    return among_people and with_another and bool(_window(ranking, scored) & topics)


def _window(ranking: Ranking, scored: Scored) -> int:
    mask = scored.entry.mask
    for near in ranking.features.neighbours(scored.entry):
        mask |= near.mask
    return mask
