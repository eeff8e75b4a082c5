"""Finding the clauses in which a person says something lasting about themselves.

A message is cut into clauses, and a logistic regression judges each by its wording and its
place. `./dev bench fit_statements` fits it. Rare words count only by their ending, so it knows
how people put such things, and not what they are about.
"""

import json
import math
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from ..model.records import Sort
from .folding import fold
from .frames import is_qualified, own_words
from .patterns import lazy_pattern

WEIGHTS_FILE = Path(__file__).with_name("statement_weights.json")


#: The classifier's labels, each with its sort and with what it costs to miss one, up to 1.
LABELS = {
    "health": (Sort.CONSTRAINT, 1.0),
    "constraint": (Sort.CONSTRAINT, 0.62),
    "instruction": (Sort.INSTRUCTION, 0.62),
    "circumstance": (Sort.CIRCUMSTANCE, 0.45),
    "preference": (Sort.PREFERENCE, 0.42),
    "plan": (Sort.PLAN, 0.1),
}


@dataclass(frozen=True, slots=True)
class Statement:
    """A span of a message that says something lasting."""

    start: int
    end: int
    sort: Sort
    #: The probability that it is a statement at all.
    confidence: float
    #: The expected cost of missing it, between 0 and 1.
    importance: float


class Clause(NamedTuple):
    """A piece of a message, with the punctuation that ends it."""

    start: int
    end: int
    words: list[str]
    closing: str


@dataclass(frozen=True)
class Classifier:
    """The fitted weights: one for each feature, and one for each feature and label."""

    vocabulary: frozenset[str]
    lasting: Mapping[str, float]
    labels: Mapping[str, Mapping[str, float]]
    #: These judge a whole message: whether it is worded like news of a change.
    news: Mapping[str, float]

    def total(self, features: Iterable[str]) -> int:
        """Return the sums of all weights of `features` as one integer, which `_score` reads."""
        return sum(filter(None, map(self._packed.get, features)), _ZEROS)

    @cached_property
    def _packed(self) -> dict[str, int]:
        """Each feature's weights in hundredths, a field of bits for each model.

        One lookup and one addition then serve all models, and a sum does not depend on its order.
        """
        packed: dict[str, int] = {}
        for field, weights in enumerate((self.lasting, self.news, *self.labels.values())):
            shifted = {w: round(100 * w) << field * _FIELD_BITS for w in set(weights.values())}
            for name, weight in weights.items():
                packed[name] = packed.get(name, 0) + shifted[weight]
        return packed


_LASTING, _NEWS, _FIRST_LABEL = range(3)
_FIELD_BITS = 24
#: A field counts from the middle of its range, so that a negative sum borrows from no other.
_ZERO = 1 << _FIELD_BITS - 1
_ZEROS = sum(_ZERO << field * _FIELD_BITS for field in range(_FIRST_LABEL + len(LABELS)))


#: A clause this likely is indexed, and takes in the clauses beside it that reach the second.
INDEXED_FROM, _JOINED_FROM = 0.25, 0.2
#: Of a longer message, only this many characters at each end are read.
_READ_CHARS = 1200
_LONGEST, _LONGEST_NEWS = 280, 700

_BOUNDARY = lazy_pattern(
    # Taking the first character apart lets the search skip from one such character to the next.
    r"[\s.!?;:,…。！？，；：、)—](?:(?<= )(?=[abcfhisw])"
    r"(?:(?=(?:btw|fyi|anyway|but|because|cos|cuz|since|(?:can|could|would) (?:you|u)|whats|what's"
    r"|how (?:do|can|should)|any (?:ideas|tips)"
    r"|(?:and|so|as) (?:i|im|we|my|our|what|how|can|give))\b)"
    r"|(?=(?:im|i'm|ive|i've|we're|we use|i have|i cant|i dont)\b)(?<=[a-z]{3} )"
    r"(?<!that )(?<!when )(?<!think )(?<!since )(?<!cause )(?<!but )(?<!and )(?<!btw )(?<!what )"
    r"(?<!say )(?<!like )(?<!where )(?<!while )(?<!them )(?<!her )(?<!him ))"
    r"|(?<! (?=\w))(?:(?<=[.!?;:,…])[.!?;:,…]*(?:\s+|$)|(?<=\n)\n*|(?<=[。！？，；：、—])"
    r"|(?<=\s)(?:[-–—]+\s|\()|(?<=\))(?:\s+|$)))",
    re.IGNORECASE,
)
_WORD = lazy_pattern(r"[\u3040-\u30ff\u3400-\u9fff\uac00-\ud7a3]|[^\W_]+")
_ALPHANUMERIC = bytes(code if chr(code).isalnum() else 32 for code in range(256))
_ASKING = frozenset({"give", "write", "make", "list", "suggest", "what", "whats", "how", "can"})
_SAME_SENTENCE = frozenset(" ,，、-–—()")


def find_statements(text: str, classifier: Classifier | None = None) -> list[Statement]:
    """Return the statements in a person's message, in order."""
    return classify(text, classifier)[0]


def classify(text: str, classifier: Classifier | None = None) -> tuple[list[Statement], float]:
    """Return a message's statements, and the probability that it tells of a change."""
    model = classifier or fitted_classifier()
    found = clauses(text)
    described = list(describe(found, model.vocabulary))
    totals = list(map(model.total, described))
    chances = [_sigmoid(_score(total, _LASTING)) for total in totals]
    statements = []
    for run in _runs(found, chances):
        confidence = max(chances[i] for i in run)
        start, end = found[run[0]].start, found[run[-1]].end
        end += found[run[-1]].closing == ")" and "(" in text[start:end]
        if confidence >= INDEXED_FROM and not is_qualified(text, start, end):
            features = described[run[0] : run[-1] + 1]
            total = model.total(set().union(*features)) if len(run) > 1 else totals[run[0]]
            sort, cost = _sort(total, model)
            statements.append(Statement(start, end, sort, confidence, confidence * cost))
    # Features add up, so a long message is judged by its best few clauses in a row.
    starts = range(0, max(1, len(found) - 3), 2) if 0 < len(text) <= _LONGEST_NEWS and found else ()
    windows = (set().union(*described[i : i + 5]) for i in starts)
    scores = [_score(model.total(each), _NEWS) for each in windows]
    news = _sigmoid(max(scores)) if scores else 0.0
    return statements, news


def as_statement(fact: str) -> Statement:
    """Classify the whole text of a fact, which is lasting because somebody saved it."""
    model = fitted_classifier()
    whole = Clause(0, len(fact), _words(fact[:_READ_CHARS]), "")
    sort, cost = _sort(model.total(next(describe([whole], model.vocabulary))), model)
    return Statement(0, len(fact), sort, 1.0, cost)


def clauses(text: str) -> list[Clause]:
    """Cut a person's own words at punctuation, and where run-on typing starts a new thought."""
    found = []
    for start, end in own_words(text):
        for boundary in [*_boundaries(text, start, end), None]:
            stop = boundary.start() if boundary else end
            piece = text[start:stop]
            if len(piece) <= 2 * _LONGEST and (words := _words(piece)):
                closing = (boundary[0].strip(" ") or " ")[0] if boundary else ""
                start += len(piece) - len(piece.lstrip())
                found.append(Clause(start, start + len(piece.strip()), words, closing))
            start = boundary.end() if boundary else end
    return found


def describe(found: list[Clause], vocabulary: Collection[str]) -> Iterator[set[str]]:
    """Yield the names of each clause's features."""
    shapes = [[w if w in vocabulary else _shape(w) for w in clause.words] for clause in found]
    for i, (clause, shape) in enumerate(zip(found, shapes, strict=True)):
        features = {*shape, *map(" ".join, pairwise(["^", *shape, "."]))}
        features.update([word[:5] + "~" for word in clause.words if len(word) > 5])
        features.update(("bias", f"size={min(len(shape) // 2, 8)}", f"closing={clause.closing}"))
        features.add("^ " + " ".join(shape[:2]))
        features.add(f"place={min(i, 2)}/{min(len(found) - i, 3)}")
        if i:
            opening = found[i - 1].closing
            features.update((f"opening={opening}", f"opening={opening} {shape[0]}"))
            features.update(["after=" + word for word in shapes[i - 1][:4]])
        if i + 1 < len(found):
            features.add("before=" + shapes[i + 1][0])
        yield features


@cache
def fitted_classifier() -> Classifier:
    weights = json.loads(WEIGHTS_FILE.read_text(encoding="utf-8"))
    return Classifier(
        frozenset(weights["vocabulary"]), weights["lasting"], weights["labels"], weights["news"]
    )


def _boundaries(text: str, start: int, end: int) -> Iterator[re.Match[str]]:
    yield from _BOUNDARY.finditer(text, start, min(end, _READ_CHARS))
    yield from _BOUNDARY.finditer(text, max(start, _READ_CHARS, len(text) - _READ_CHARS), end)


def _words(text: str) -> list[str]:
    folded = fold(text).replace("'", "")
    if folded.isascii():  # These are the same words, found sooner.
        return folded.encode().translate(_ALPHANUMERIC).decode().split()
    return _WORD.findall(folded)


def _shape(word: str) -> str:
    if word[0].isdigit():
        return "_9"
    if word.endswith(("ing", "ed", "ly")):
        return "_" + word[-2:]
    return "_s" if word[-1] == "s" else "_"


def _runs(found: list[Clause], chances: list[float]) -> Iterator[list[int]]:
    """Yield the places of neighbouring clauses of one sentence that may be a statement."""
    run: list[int] = []
    for i, clause in enumerate(found):
        last = found[i - 1]
        goes_on = bool(run) and last.closing in _SAME_SENTENCE and clause.start - last.end < 4
        goes_on = goes_on and clause.end - found[run[0]].start <= _LONGEST
        joins = chances[i] >= _JOINED_FROM or (goes_on and _is_tail(clause))
        if run and not (goes_on and joins):
            yield run
            run = []
        if joins:
            run.append(i)
    if run:
        yield run


def _is_tail(clause: Clause) -> bool:
    """Say whether a clause only ends the one before: the rest of a list, or a value."""
    words = clause.words
    has_value = len(words) <= 5 and words[0] not in _ASKING and any(w[0].isdigit() for w in words)
    return clause.closing != "?" and (len(words) <= 2 or words[0] in ("or", "nor") or has_value)


def _score(total: int, field: int) -> float:
    """Return one model's score from a `Classifier.total`."""
    return ((total >> field * _FIELD_BITS) % (2 * _ZERO) - _ZERO) / 100


def _sort(total: int, model: Classifier) -> tuple[Sort, float]:
    """Return the likeliest sort, and the expected cost of missing the statement."""
    odds = {
        label: math.exp(min(50.0, _score(total, field)))
        for field, label in enumerate(model.labels, _FIRST_LABEL)
    }
    cost = sum(LABELS[label][1] * each for label, each in odds.items()) / sum(odds.values())
    return LABELS[max(odds, key=odds.__getitem__)][0], cost


def _sigmoid(score: float) -> float:
    return 1 / (1 + math.exp(min(50.0, -score)))
