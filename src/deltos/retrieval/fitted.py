"""What was fitted on public data: the weights of each model, and how common English words are."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from operator import mul
from pathlib import Path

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
    every = json.loads(WEIGHTS_FILE.read_text(encoding="utf-8"))
    # The multilingual model has weights of its own only where there was data to fit them on.
    weights = every[model if model in every else model.replace("multilingual", "semantic")]
    return LinearModel(names, tuple(weights.get(name, 0.0) for name in names))


def probability(model: str, features: Mapping[str, float]) -> float:
    """Apply a logistic regression of weights.json."""
    score = fitted(model, tuple(features)).score(list(features.values()))
    return 1 / (1 + math.exp(min(50.0, -score)))


@cache
def surprises() -> dict[str, float]:
    """For each common English term, minus the logarithm of the share of messages that hold it."""
    bands = json.loads(COMMON_TERMS_FILE.read_text(encoding="utf-8"))["by_surprise"]
    return {term: float(nats) for nats, terms in bands.items() for term in terms.split()}


def surprise(term: str) -> float:
    """Return how unusual a term is in anyone's messages, in nats, up to `RARE`."""
    return surprises().get(term, RARE)


def is_common(term: str) -> bool:
    return term in surprises()
