"""Scoring candidates of every kind with one fitted linear model."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from operator import mul
from pathlib import Path

from ..store.gate import Gate
from ..store.index_reader import Filters, IndexEntry, IndexReader
from ..text.sentences import Trait
from .candidates import CandidateSet, direct_lookup, gather
from .dense import DenseRetriever, QueryEmbedding
from .features import Features
from .prompt import Prompt
from .query import Query, build_query

WEIGHTS_FILE = Path(__file__).with_name("weights.json")
COMMON_TERMS_FILE = Path(__file__).with_name("common_terms.json")
#: The surprise, in nats, of a term that is not listed as common.
RARE = 7.0


@dataclass(frozen=True, slots=True)
class LinearModel:
    """A weight for each named feature."""

    names: tuple[str, ...]
    weights: tuple[float, ...]

    def score(self, row: Sequence[float]) -> float:
        total: float = sum(map(mul, self.weights, row))
        return total

    def parts(self, row: Sequence[float]) -> dict[str, float]:
        """What each feature adds to the score, the largest first."""
        terms = zip(self.names, map(mul, self.weights, row), strict=False)
        ranked = sorted(terms, key=lambda term: -abs(term[1]))
        return {name: round(part, 2) for name, part in ranked if abs(part) >= 0.05}


@cache
def fitted(model: str, names: tuple[str, ...]) -> LinearModel:
    """Return a model of weights.json, for rows whose columns have these names."""
    weights = json.loads(WEIGHTS_FILE.read_text(encoding="utf-8"))[model]
    return LinearModel(names, tuple(weights.get(name, 0.0) for name in names))


@cache
def surprises() -> dict[str, float]:
    """For each common English term, minus the logarithm of the share of messages that hold it."""
    bands = json.loads(COMMON_TERMS_FILE.read_text(encoding="utf-8"))["by_surprise"]
    return {term: float(nats) for nats, terms in bands.items() for term in terms.split()}


def surprise(term: str) -> float:
    """Return how unusual a term is in anyone's messages, in nats, up to `RARE`."""
    return surprises().get(term, RARE)


# The public data holds only messages, so these three are chosen, not fitted. A stated fact
# should lead the talk that it came from, and lacks that talk's neighbours and "I".
_KIND_BONUS = {"fact": 2.0, "card": 1.9, "summary": 0.5, "message": 0.0}
_TYPED_BONUS = 1.5
_DIRECT_SCORE = 60.0
#: A copy of the question matches it perfectly and answers nothing.
_ECHO_PENALTY = -20.0
_EXACT_MATCH_PLACE = 4
_ASKS = Trait.ASKS.value


@dataclass(slots=True)
class Scored:
    """A candidate with its features and its score."""

    entry: IndexEntry
    features: Sequence[float]
    score: float
    is_echo: bool
    is_direct: bool


@dataclass(frozen=True, slots=True)
class Ranking:
    """One query's candidates in order, and all that went into scoring them."""

    query: Query
    index: IndexReader
    candidate_set: CandidateSet
    features: Features
    model: LinearModel
    embedding: QueryEmbedding | None
    scored: list[Scored]  # the best first

    def feature(self, scored: Scored, name: str) -> float:
        return scored.features[self.model.names.index(name)]

    def why(self, scored: Scored) -> dict[str, float]:
        """Return what each feature adds to a candidate's score, for `--explain`."""
        rest = round(scored.score - self.model.score(scored.features), 2)
        kind = scored.entry.kind
        name = "holds_every_word" if kind == "message" else f"is_a_{kind}"
        name = "repeats_the_question" if scored.is_echo else name
        name = "direct_lookup" if scored.is_direct else name
        return self.model.parts(scored.features) | ({name: rest} if rest else {})


def rank(
    prompt: Prompt, gate: Gate, filters: Filters, retriever: DenseRetriever, wanted: int
) -> Ranking:
    index = IndexReader(gate, filters)
    query = build_query(prompt, gate, index) if index.spaces else None
    if query is None:
        query = Query(prompt, [], frozenset(), (), False, None, None)
    embedding = retriever.embedding(query, gate) if index.spaces else None
    direct = list(dict.fromkeys(direct_lookup(query, index)))
    candidate_set = gather(query, index, embedding, wanted, direct)
    features = Features(query, candidate_set, embedding)
    columns = features.columns()
    model = fitted("semantic" if embedding else "lexical", tuple(columns))
    rows = zip(*columns.values(), strict=True)
    asked = {word.term for word in prompt.words}
    scored = []
    for entry, row in zip(candidate_set.candidates, rows, strict=True):
        is_direct = entry.id in direct
        echo = bool(entry.traits & _ASKS) and not is_direct and _is_echo(entry, asked)
        bonus = _ECHO_PENALTY if echo else _KIND_BONUS.get(entry.kind, _TYPED_BONUS)
        score = _DIRECT_SCORE - direct.index(entry.id) if is_direct else model.score(row) + bonus
        scored.append(Scored(entry, row, score, echo, is_direct))
    scored.sort(key=lambda each: (each.score, each.entry.at, each.entry.id), reverse=True)
    if not direct:
        _keep_exact_match_near_the_top(scored, query.topics)
    return Ranking(query, index, candidate_set, features, model, embedding, scored)


def _keep_exact_match_near_the_top(scored: list[Scored], topics: int) -> None:
    """Whoever said it, what holds every word of the query is never hidden by what holds fewer."""
    exact = (i for i, s in enumerate(scored) if s.entry.mask & topics == topics and not s.is_echo)
    if topics and (place := next(exact, 0)) > _EXACT_MATCH_PLACE:
        scored[place].score = scored[_EXACT_MATCH_PLACE].score
        scored.insert(_EXACT_MATCH_PLACE, scored.pop(place))


def _is_echo(entry: IndexEntry, asked: set[str]) -> bool:
    """A question that holds nothing but what is being asked now."""
    if entry.length > 3 * len(asked) + 2 or not entry.mask or entry.kind != "message":
        return False
    only_asks = entry.traits & Trait.ONLY_ASKS.value
    own = set(entry.terms.split()[1:])
    return own <= asked or (bool(only_asks) and asked <= own)
