"""Deciding whether a prompt is about something remembered, and which candidates bear on it.

A store's own counts cannot tell "practice" from "Quince": in a young store, every word is rare.
So a match is also judged by how common its words are in anyone's messages.
"""

import math
import re
from collections.abc import Iterator, Sequence

from ..text.sentences import Trait
from ..text.terms import words
from .query import Query, Term
from .ranking import RARE, Ranking, Scored, fitted, surprise

_LOOKED_AT = 5
#: Chance matches grow with the store. Past the sizes that were fitted, assume no more.
_LARGEST_FITTED = 60_000
#: The assistant holds forth on everything, so its words say less about the user's life.
_ASSISTANT_TRUST = 0.6
_PREFIX_CREDIT = 0.7
#: The surprise, in nats, of any word in another language.
_FOREIGN = 4.5

_NAME = re.compile(r"(?<=[\w,] )[A-Z][a-z]+")
_HOW_TO = re.compile(r"\bhow (?:to|(?:do|can|should|would) (?:i|you|we))\b")
_THE_X_OF_Y = re.compile(r"\bthe (?:\w+ ){1,2}(?:of|between)\b(?! (?:my|our))")
_DETERMINERS = frozenset({"the", "my", "our"})
_POINTERS = frozenset({"this", "these", "that", "it", "below"})


def relevance_features(ranking: Ranking) -> dict[str, float] | None:
    """Return the features of the relevance classifier, or `None` if nothing was found."""
    query, prompt = ranking.query, ranking.query.prompt
    best = [each for each in ranking.scored[:_LOOKED_AT] if not each.is_echo]
    if not best or not (query.topics or query.period):
        return None
    size = math.log(min(ranking.index.entries, _LARGEST_FITTED) + 50)
    found = wording_features(query) | _of_matches(query, best, size)
    of_the_past = prompt.about_the_past or prompt.about_assistant
    personal = prompt.possessive or found["personal_question"]
    impersonal = not (query.names_someone or of_the_past or personal)
    found |= {
        "bias": 1.0,
        "impersonal_covers": impersonal * found["line_covers"],
        "names_a_period": _highest(ranking, best, "said_in_period"),
        "young_store": 50 / (50 + ranking.index.entries),
        "store_size": size / 10,
    }
    if ranking.embedding:
        found["meaning"] = max(s.entry.cosine * (1 + _trust(query, s)) / 2 for s in best)
        found["soft_words"] = _highest(ranking, best, "soft_words")
        found["impersonal_meaning"] = impersonal * found["meaning"]
    return found


def wording_features(query: Query) -> dict[str, float]:
    """Describe how a prompt is put, whatever the store holds."""
    prompt, lowered = query.prompt, query.prompt.text.lower()
    return {
        "names_someone": query.names_someone,
        "first_person": prompt.first_person,
        "personal_question": prompt.asks and prompt.first_person and not _HOW_TO.search(lowered),
        "general_question": bool(_THE_X_OF_Y.search(lowered)) and not prompt.first_person,
        "points_at_the_prompt": not _POINTERS.isdisjoint(words(lowered)),
    }


def _of_matches(query: Query, best: Sequence[Scored], size: float) -> dict[str, float]:
    topics = [(1 << i, term) for i, term in enumerate(query.terms) if term.is_topic]
    terms = [term for _, term in topics]
    credits = [[_trust(query, s) * _credit(s, bit, term) for bit, term in topics] for s in best]
    matched = [max(column) for column in zip(*credits, strict=True)]
    nats = [_FOREIGN if query.prompt.is_foreign else surprise(t.key) for t in terms]

    def most(weights: Sequence[float]) -> float:
        return max(sum(c * w for c, w in zip(line, weights, strict=True)) for line in credits)

    def covered(weights: Sequence[float]) -> float:
        return most(weights) / (sum(weights) or 1.0)

    def credits_of(chosen: set[str]) -> list[float]:
        return [c for c, term in zip(matched, terms, strict=True) if term.written in chosen]

    said = words(query.prompt.text)
    known = {w for i, word in enumerate(said) if word in _DETERMINERS for w in said[i + 1 : i + 3]}
    names = credits_of({name.lower() for name in _NAME.findall(query.prompt.text)})
    unknown = [
        n for n, term in zip(nats, terms, strict=True) if not (term.forms or term.prefix_matches)
    ]
    shares = (sum(line) / max(3, s.entry.length) for line, s in zip(credits, best, strict=True))
    return {
        "line_covers": covered([term.weight for term in terms]),
        "rare_words_covered": covered([n * n for n in nats]),
        # Above zero, a store of this size is unlikely to hold such a line by chance.
        "surprise": min(2.0, most(nats) / size - 1) / 2,
        "share_of_the_line": max(shares),
        "known_thing_matched": max(credits_of(known), default=0.0),
        "name_matched": max(names, default=0.0),
        "name_missed": not all(names),
        "rare_word_unknown": max(unknown, default=0.0) / RARE,
    }


def _credit(scored: Scored, bit: int, term: Term) -> float:
    if scored.entry.mask & bit:
        return 1.0
    return _PREFIX_CREDIT * any(f" {form} " in scored.entry.terms for form in term.prefix_matches)


def _trust(query: Query, scored: Scored) -> float:
    unasked = scored.entry.traits & Trait.ASSISTANT.value and not query.prompt.about_assistant
    return _ASSISTANT_TRUST if unasked else 1.0


def _highest(ranking: Ranking, best: Sequence[Scored], feature: str) -> float:
    return max(ranking.feature(scored, feature) for scored in best)


#: A line may score this much below the best one.
_SCORE_RANGE = 6.5
_CLOSE_IN_MEANING = 0.28
#: The fitted models have seen only English. In other languages, this share of the prompt decides.
_FOREIGN_COVERAGE = 0.4
_MEANINGS = ("meaning", "meaning_of_a_sentence", "soft_words")
_ASKS, _ASSISTANT = Trait.ASKS.value, Trait.ASSISTANT.value


def relevance(ranking: Ranking) -> float:
    """How likely the prompt is to be about something remembered."""
    if ranking.scored and ranking.scored[0].is_direct:
        return 1.0
    if ranking.query.prompt.overview and not ranking.query.period:
        return 0.0
    if (found := relevance_features(ranking)) is None:
        return 0.0
    name = "semantic_relevance" if ranking.embedding else "lexical_relevance"
    score = fitted(name, tuple(found)).score(list(found.values()))
    likelihood = 1 / (1 + math.exp(-score))
    if ranking.query.prompt.is_foreign:
        return max(likelihood, min(1.0, 0.5 * found["line_covers"] / _FOREIGN_COVERAGE))
    return likelihood


def relevance_needed(query: Query) -> float:
    """Return the `relevance` from which history is given.

    Silence costs most when somebody asks about their own life, and little otherwise.
    """
    p = query.prompt
    is_personal = p.first_person or p.about_the_past or p.about_assistant or query.names_someone
    is_unclear = p.is_foreign or p.is_keywords or query.period is not None
    return 0.5 if (is_personal or is_unclear) and not query.is_task else 0.75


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
    if (
        ranking.embedding
        and max(ranking.feature(scored, name) for name in _MEANINGS) >= _CLOSE_IN_MEANING
    ):
        return True
    if ranking.feature(scored, "prefix_matches") or ranking.feature(scored, "said_in_period") > 0.3:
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
