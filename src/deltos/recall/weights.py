"""The fitted models and word frequencies. `benchmarks/fit.py` writes their files."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from operator import mul
from pathlib import Path

WEIGHTS_FILE = Path(__file__).with_name("weights.json")
COMMON_TERMS_FILE = Path(__file__).with_name("common_terms.json")


@dataclass(frozen=True, slots=True)
class LinearModel:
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
    weights = json.loads(WEIGHTS_FILE.read_text(encoding="utf-8"))[model]
    return LinearModel(names, tuple(weights[name] for name in names))


@cache
def surprises() -> dict[str, float]:
    """For each common English term, minus the logarithm of the share of messages that hold it."""
    bands = json.loads(COMMON_TERMS_FILE.read_text(encoding="utf-8"))["by_surprise"]
    return {term: float(nats) for nats, terms in bands.items() for term in terms.split()}
