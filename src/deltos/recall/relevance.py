"""Keeping quiet: is the prompt about something remembered, and which lines bear on it?"""

import math
from collections.abc import Iterator

from ..text.traits import Trait
from . import features
from .ranking import Ranking, Scored
from .weights import fitted

LEXICAL = (
    "bias",
    "line_covers",
    "window_covers",
    "surprise",
    "words_matched",
    "words_missed",
    "word_pair",
    "names_someone",
    "names_a_period",
    "first_person",
    "about_the_past",
    "impersonal_covers",
    "store_size",
    "impersonal_store_size",
)
SEMANTIC = ("meaning", "soft_words")

_LOOKED_AT = 5
_LARGEST_FITTED = 60_000
#: A line may score this much below the best one.
_SCORE_RANGE = 6.5
_CLOSE_IN_MEANING = 0.28
#: The fitted models have seen only English. In other languages, this share of the prompt decides.
_FOREIGN_COVERAGE = 0.4
_KINDRED, _IN_PERIOD = map(features.LEXICAL.index, ("kindred_words", "said_in_period"))
_ASKS, _ASSISTANT = Trait.ASKS.value, Trait.ASSISTANT.value


def evidence(ranking: Ranking) -> list[float] | None:
    """The features of `LEXICAL` and `SEMANTIC`, or `None` if there is nothing to weigh."""
    query, prompt, weights = ranking.query, ranking.query.prompt, ranking.gathered.weights
    topics = query.topics
    best = [each for each in ranking.scored[:_LOOKED_AT] if not each.is_echo]
    if not best or not (topics or query.period):
        return None
    whole = weights[topics] or 1.0
    # The assistant holds forth on everything, so its words say less about the user's life.
    trust = [
        0.6 if s.entry.traits & _ASSISTANT and not prompt.about_assistant else 1.0 for s in best
    ]
    lines = [weights[s.entry.mask & topics] * t for s, t in zip(best, trust, strict=True)]
    windows = [weights[_window(ranking, s) & topics] * t for s, t in zip(best, trust, strict=True)]
    matched = max((s.entry.mask & topics).bit_count() for s in best)
    of_the_past = prompt.about_the_past or prompt.about_assistant
    impersonal = not (query.names_someone or of_the_past or prompt.possessive)
    size = math.log(ranking.scope.entries + 50)
    value = dict(
        zip(ranking.model.names, zip(*(s.features for s in best), strict=True), strict=True)
    )
    # Chance matches grow with the store. Past the sizes that were fitted, assume no more.
    growth = min(size, math.log(_LARGEST_FITTED)) / 10
    row = [
        1.0,
        max(lines) / whole,
        max(windows) / whole,
        min(3.0, max(lines) / size) / 3,
        min(4, matched) / 4,
        min(4, topics.bit_count() - matched) / 4,
        max(value["word_pair"]),
        float(query.names_someone),
        max(value["said_in_period"]),
        float(prompt.first_person),
        float(of_the_past),
        impersonal * max(lines) / whole,
        growth,
        impersonal * growth,
    ]
    if ranking.sense:
        row.append(max(s.entry.cosine * (0.5 + t / 2) for s, t in zip(best, trust, strict=True)))
        row.append(max(value["soft_words"]))
    return row


def relevance(ranking: Ranking) -> float:
    """How likely the prompt is to be about something remembered. From 0.5, history goes in."""
    if ranking.scored and ranking.scored[0].is_outright:
        return 1.0
    if ranking.query.prompt.survey and not ranking.query.period:
        return 0.0
    if (row := evidence(ranking)) is None:
        return 0.0
    if ranking.sense:
        score = fitted("semantic_gate", LEXICAL + SEMANTIC).score(row)
    else:
        score = fitted("lexical_gate", LEXICAL).score(row)
    likelihood = 1 / (1 + math.exp(-score))
    if ranking.query.prompt.is_foreign:
        return max(likelihood, min(1.0, 0.5 * row[1] / _FOREIGN_COVERAGE))
    return likelihood


def bearing(ranking: Ranking) -> Iterator[Scored]:
    """The candidates that have to do with the prompt, and not merely stand near what has."""
    floor, topics = None, ranking.query.topics
    for each in ranking.scored:
        if not each.is_echo:
            floor = each.score - _SCORE_RANGE if floor is None else floor
            if each.score < floor and not each.is_outright:
                return
            if _bears(ranking, each, topics):
                yield each


def _bears(ranking: Ranking, scored: Scored, topics: int) -> bool:
    entry = scored.entry
    if entry.mask & topics or entry.cosine >= _CLOSE_IN_MEANING or scored.is_outright:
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
