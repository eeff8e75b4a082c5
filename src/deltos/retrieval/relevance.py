"""Deciding whether a prompt is about something remembered, and which candidates bear on it.

A store's own counts cannot tell "practice" from "Quince": in a young store, every word is rare.
So a match is also judged by how common its words are in anyone's messages.
"""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from ..store.index_reader import IndexEntry, IndexReader
from ..text.sentences import Trait
from ..text.terms import words
from .dense import family
from .fitted import RARE, probability, surprise
from .query import Query, Term
from .ranking import Ranking, Scored

_LOOKED_AT = 5
#: Chance matches grow with the store. Past the sizes that were fitted, assume no more.
_LARGEST_FITTED = 60_000
#: Past this many entries, a prompt that does not look back has to match ever better.
_USUAL_SIZE, _DOUBT = 2000, 0.6
#: The assistant holds forth on everything, so its words say less about the user's life.
_ASSISTANT_TRUST = 0.6
_RELATED_CREDIT, _RESPELLED_CREDIT = 0.7, 0.9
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
        "looks_back": query.looks_back,
        "is_task": query.is_task,
        "wants_advice": prompt.wants_advice,
        "states_and_asks": prompt.states_and_asks,
        "prompt_length": math.log1p(len(prompt.words)) / 2,
        "looks_back_in_a_large_store": query.looks_back * size / 10,
        "by_the_assistant": best[0].entry.traits & _ASSISTANT != 0 and not prompt.about_assistant,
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
    unknown = [n for n, term in zip(nats, terms, strict=True) if not (term.forms or term.related)]
    shares = (sum(line) / max(3, s.entry.length) for line, s in zip(credits, best, strict=True))
    return {
        "line_covers": covered([term.weight for term in terms]),
        "question_covered": covered([term.weight * term.is_asked for term in terms]),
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
        return _RESPELLED_CREDIT if term.is_respelled else 1.0
    return _RELATED_CREDIT * any(f" {form} " in scored.entry.terms for form in term.related)


def _trust(query: Query, scored: Scored) -> float:
    unasked = scored.entry.traits & Trait.ASSISTANT.value and not query.prompt.about_assistant
    return _ASSISTANT_TRUST if unasked else 1.0


def _highest(ranking: Ranking, best: Sequence[Scored], feature: str) -> float:
    return max(ranking.feature(scored, feature) for scored in best)


_LINES_JUDGED = 60
#: The likelihood that a prompt is about something remembered, from which it gets history.
_LIKELY_FOR_A_QUESTION, _LIKELY, _VERY_LIKELY = 0.38, 0.5, 0.6
#: The probability from which a line is given.
_WORTH_TO_A_QUESTION, _WORTH_TO_A_TASK = 0.002, 0.15
_CLOSE_IN_MEANING = 0.28
#: The fitted models have seen only English. In other languages, this share of the prompt decides,
#: or this cosine where the model knows the language.
_FOREIGN_COVERAGE, _FOREIGN_COSINE = 0.4, 0.5
_MEANINGS = ("meaning", "meaning_of_a_sentence", "soft_words")
_ASKS, _ASSISTANT = Trait.ASKS.value, Trait.ASSISTANT.value
_ONLY_ASKS, _NO_RECORD = Trait.ONLY_ASKS.value, Trait.NO_RECORD.value


class Judgement(NamedTuple):
    """How likely a prompt is to be about anything remembered, and the lines to give for it."""

    likelihood: float
    #: The best first, each with the probability that it bears on the prompt.
    lines: list[tuple[Scored, float]]


def relevance(ranking: Ranking) -> float:
    """How likely the prompt is to be about something remembered."""
    if ranking.scored and ranking.scored[0].is_direct:
        return 1.0
    if ranking.query.prompt.overview and not ranking.query.period:
        return 0.0
    if (found := relevance_features(ranking)) is None:
        return 0.0
    likelihood = probability(f"{family(ranking.embedding)}_relevance", found)
    if ranking.query.prompt.is_foreign:
        covered = max(found["line_covers"], found["question_covered"])
        by_meaning = 1 / (1 + math.exp(15 * (_FOREIGN_COSINE - found.get("meaning", 0.0))))
        return max(likelihood, by_meaning, min(1.0, 0.5 * covered / _FOREIGN_COVERAGE))
    return likelihood


def coincidence(index: IndexReader) -> float:
    """Return the logarithm of how much likelier a chance match is than in a store of usual size."""
    return math.log(max(1.0, min(index.entries, _LARGEST_FITTED) / _USUAL_SIZE))


def line_features(ranking: Ranking) -> list[tuple[Scored, dict[str, float]]]:
    """Return the best candidates, with what tells whether each is evidence for the prompt."""
    found = [
        each
        for each in ranking.scored[:_LINES_JUDGED]
        if not (each.is_echo or each.is_direct)
        # Earlier copies of the prompt must not take the share of the line that answers it.
        if each.entry.traits & _ASSISTANT or _tells(each.entry, ranking.query)
    ]
    scores = [each.score for each in found] or [0.0]
    total = scores[0] + math.log(sum(math.exp(score - scores[0]) for score in scores))
    of_prompt = {"bias": 1.0, "wants_several": ranking.query.prompt.wants_several}
    return [(each, of_prompt | {"share": min(0.0, each.score - total)}) for each in found]


def judge(ranking: Ranking) -> Judgement:
    """Choose the lines of history that are worth their characters.

    A line's probability is the likelihood that anything bears on the prompt, times the fitted
    chance that it is this line. Silence costs most when somebody asks about their own life.
    """
    query, p, likelihood = ranking.query, ranking.query.prompt, relevance(ranking)
    if direct := [(each, 1.0) for each in ranking.scored if each.is_direct]:
        return Judgement(likelihood, direct)
    is_unclear = p.is_foreign or p.is_keywords or query.period is not None
    is_own_life = query.looks_back or ((p.first_person or is_unclear) and not query.is_task)
    is_question = query.looks_back or (is_own_life and p.asks and not p.states_and_asks)
    needed = _LIKELY_FOR_A_QUESTION if is_question else _LIKELY if is_own_life else _VERY_LIKELY
    if not (query.looks_back or p.possessive or is_unclear):
        needed /= needed + (1 - needed) * math.exp(-_DOUBT * coincidence(ranking.index))
    if likelihood < needed:
        return Judgement(likelihood, [])
    least = _WORTH_TO_A_QUESTION if is_question or is_unclear else _WORTH_TO_A_TASK
    name, topics, lines = f"{family(ranking.embedding)}_lines", query.topics, []
    for each, features in line_features(ranking):
        chance = likelihood * probability(name, features)
        if chance < least:
            break
        if _is_relevant(ranking, each, topics) and _tells(each.entry, query):
            lines.append((each, chance))
    return Judgement(likelihood, _with_outcome(ranking, lines))


def _with_outcome(
    ranking: Ranking, lines: list[tuple[Scored, float]]
) -> list[tuple[Scored, float]]:
    """Put the reply to the best line right behind it, if the prompt asks what came of it."""
    if not (lines and ranking.query.prompt.about_joint_work):
        return lines
    best, chance = lines[0]
    reply = ranking.features.neighbours(best.entry)[2]
    if not reply.traits & _ASSISTANT or reply.traits & _NO_RECORD:
        return lines
    outcome = [(each, chance) for each in ranking.scored if each.entry is reply]
    return [lines[0], *outcome, *(line for line in lines[1:] if line[0].entry is not reply)]


def _tells(entry: IndexEntry, query: Query) -> bool:
    """Say whether a line tells anything. An old question, a denial or the same prompt does not."""
    if entry.kind != "message":
        return True
    if entry.traits & _NO_RECORD or (entry.traits & _ASSISTANT and query.is_task):
        return False
    if entry.traits & _ONLY_ASKS and not query.looks_back:
        return False
    asked, answers = query.prompt.words, query.prompt.asks and not entry.traits & _ASKS
    if entry.length > len(asked) or answers or query.looks_back or query.prompt.is_keywords:
        return True
    return not {word.term for word in asked}.issuperset(entry.terms.split()[1:])


def _is_relevant(ranking: Ranking, scored: Scored, topics: int) -> bool:
    entry = scored.entry
    if entry.mask & topics:
        return True
    if (
        ranking.embedding
        and max(ranking.feature(scored, name) for name in _MEANINGS) >= _CLOSE_IN_MEANING
    ):
        return True
    if ranking.feature(scored, "related_words") or ranking.feature(scored, "said_in_period") > 0.3:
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
