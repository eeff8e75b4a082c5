"""Fit the ranking and the classifier, and write their files in src/deltos/retrieval.

    ./dev bench fit CASES.jsonl.xz ... [--write]

The ranking is one linear score under a listwise softmax loss; the classifier is a logistic
regression. Both are cross-validated by conversation, in five folds.
"""

import argparse
import json
import math
import random
import shutil
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from deltos.model.people import Viewer
from deltos.model.records import Kind
from deltos.retrieval import ranking as weights
from deltos.retrieval import relevance
from deltos.retrieval.prompt import read_prompt
from deltos.retrieval.ranking import Ranking, rank
from deltos.runtime.engine import Engine
from deltos.store.gate import Selection
from deltos.store.index_reader import NO_FILTERS
from deltos.text.terms import terms

from . import everyday
from .cases import Case, Question, loaded, merged, read_cases
from .measure import print_table, scratch
from .prompts import off_topic_prompts

Array = NDArray[np.float64]

FOLDS = 5
_LEAST_COMMON = 6.0  # in nats: one message in 400
_RANKING_PENALTY, _RELEVANCE_PENALTY = 2e-4, 2e-4
#: Silence when memory was needed costs most. Asking about something that the store lacks should
#: be silent too, but matters least.
_WEIGHTS = {"questions": 2.0, "off-topic": 1.0, "unanswerable": 0.03}
_OFF_TOPIC_PER_SET, _UNANSWERABLE_PER_SET, _FEWEST_EXAMPLES = 1200, 400, 60


@dataclass(frozen=True)
class Example:
    """One question's candidates, or one prompt's evidence for the classifier."""

    data_set: str
    fold: int
    names: tuple[str, ...]
    rows: Array
    labels: Array
    weight: float = 1.0


def rankings(
    case: Case, folder: Path, semantic: bool, prompts: Sequence[str]
) -> Iterator[tuple[Ranking, dict[int, str]]]:
    with loaded(case, folder, semantic=semantic):
        engine = Engine(folder / case.name / "memory.db")
        with engine.store().read(Viewer(case.asker), case.now) as gate:
            source_ids = {r.id: r.source_id for r in gate.scan(Selection(kinds=[Kind.MESSAGE]))}
            for prompt in prompts:
                ranking = rank(read_prompt(prompt), gate, NO_FILTERS, engine.retriever(), 10)
                if semantic == bool(ranking.embedding):
                    yield ranking, source_ids
        engine.close()


def ranking_examples(
    sets: dict[str, list[Case]], folder: Path, semantic: bool
) -> Iterator[Example]:
    for name, cases in sets.items():
        # Small sets count for more than their size, but not for as much as large ones.
        weight = sum(len(case.questions) for case in cases) ** -0.5
        for number, case in enumerate(cases):
            asked = {read_prompt(question.text).text: question for question in case.questions}
            for ranking, ids in rankings(case, folder, semantic, [q.text for q in case.questions]):
                evidence = asked[ranking.query.prompt.text].evidence
                rows = np.array([each.features for each in ranking.scored]).reshape(
                    -1, len(ranking.model.names)
                )
                labels = np.array([ids[each.entry.id] in evidence for each in ranking.scored])
                yield Example(
                    name, number % FOLDS, ranking.model.names, rows, labels / len(evidence), weight
                )


def fit_ranking(examples: Sequence[Example]) -> Array:
    usable = [example for example in examples if example.labels.any()]
    rows = np.concatenate([example.rows for example in usable])
    targets = np.concatenate([example.labels * example.weight for example in usable])
    targets /= sum(example.weight for example in usable)
    sizes = [len(example.rows) for example in usable]
    starts, owner = np.cumsum([0, *sizes[:-1]]), np.repeat(np.arange(len(sizes)), sizes)
    totals = np.add.reduceat(targets, starts)

    def loss(w: Array) -> tuple[float, Array]:
        scores = rows @ w
        scores -= np.maximum.reduceat(scores, starts)[owner]
        sums = np.add.reduceat(np.exp(scores), starts)
        slope = np.exp(scores) * (totals / sums)[owner] - targets
        return totals @ np.log(sums) - targets @ scores, slope @ rows

    return _minimise(loss, rows.shape[1], _RANKING_PENALTY)


def recall_at_ten(example: Example, w: Array) -> float:
    return float(example.labels[np.argsort(-example.rows @ w)[:10]].sum())


def relevance_examples(
    sets: dict[str, list[Case]], folder: Path, semantic: bool
) -> Iterator[Example]:
    """In each set, each kind of prompt that finds any candidate has a fixed total weight."""
    rng, off_topic = random.Random(0), off_topic_prompts(held_out=False)
    for name, cases in sets.items():
        questions = [question.text for case in cases for question in case.questions]
        rows = defaultdict(list)
        for number, case in enumerate(cases):
            own = [question.text for question in case.questions]
            others = [text for text in questions if text not in own]
            kinds = {
                "questions": own,
                "off-topic": rng.sample(
                    off_topic, min(len(off_topic), _OFF_TOPIC_PER_SET // len(cases))
                ),
                "unanswerable": rng.sample(
                    others, min(len(others), _UNANSWERABLE_PER_SET // len(cases))
                ),
            }
            kind_of = {read_prompt(text).text: kind for kind in kinds for text in kinds[kind]}
            for ranking, _ in rankings(case, folder, semantic, list(kind_of)):
                if found := relevance.relevance_features(ranking):
                    names, row = tuple(found), list(found.values())
                    rows[kind_of[ranking.query.prompt.text]].append((number % FOLDS, row))
        for kind, found in rows.items():
            label, weight = (
                np.array([kind == "questions"]),
                _WEIGHTS[kind] / max(len(found), _FEWEST_EXAMPLES),
            )
            yield from (
                Example(f"{name}, {kind}", fold, names, np.array([row]), label, weight)
                for fold, row in found
            )


def fit_relevance(examples: Sequence[Example]) -> Array:
    rows = np.concatenate([example.rows for example in examples])
    labels = np.concatenate([example.labels for example in examples])
    shares = np.array([example.weight for example in examples])
    shares /= shares.sum()

    def loss(w: Array) -> tuple[float, Array]:
        scores = rows @ w
        slope = shares * (1 / (1 + np.exp(-scores)) - labels)
        return shares @ (np.logaddexp(0, scores) - labels * scores), slope @ rows

    return _minimise(loss, rows.shape[1], _RELEVANCE_PENALTY)


def is_right(example: Example, w: Array) -> float:
    return float((example.rows[0] @ w >= 0) == example.labels[0])


def _minimise(loss: Callable[[Array], tuple[float, Array]], size: int, penalty: float) -> Array:
    def penalised(w: Array) -> tuple[float, Array]:
        value, slope = loss(w)
        return value + penalty * w @ w, slope + 2 * penalty * w

    return minimize(penalised, np.zeros(size), jac=True, method="L-BFGS-B").x


def cross_validate(
    examples: Sequence[Example],
    fit: Callable[[Sequence[Example]], Array],
    measure: Callable[[Example, Array], float],
) -> dict[str, float]:
    values = defaultdict(list)
    for fold in range(FOLDS):
        w = fit([example for example in examples if example.fold != fold])
        for example in examples:
            if example.fold == fold:
                values[example.data_set].append(measure(example, w))
    return {name: float(np.mean(each)) for name, each in values.items()}


def common_terms(sets: dict[str, list[Case]]) -> dict[str, str]:
    """The terms that users' messages hold most often, in bands of half a nat.

    A term must occur in many histories, which keeps out the names and hobbies of any one.
    """
    cases = [case for each in sets.values() for case in each]
    by_case = [{m["text"] for m in case.messages if m["role"] == "user"} for case in cases]
    texts = {text: set(terms(text)) for text in set().union(*by_case)}
    messages = Counter(term for found in texts.values() for term in found)
    histories = Counter(term for own in by_case for term in set().union(*map(texts.get, own)))
    bands = defaultdict(list)
    for term, count in sorted(messages.items()):
        nats = round(2 * math.log(len(texts) / count)) / 2
        if nats <= _LEAST_COMMON and histories[term] >= len(cases) / 8 and term.isalpha():
            bands[nats].append(term)
    return {str(nats): " ".join(bands[nats]) for nats in sorted(bands)}


def young_stores() -> list[Case]:
    """The invented history in pieces of one to thirty turns."""
    pieces = [slice(i, i + size) for size in (1, 3, 10, 30) for i in range(0, 30, max(size, 3))]
    return [
        Case(
            f"everyday-{piece.start}-{piece.stop}",
            "user",
            everyday.NOW,
            everyday.messages(piece),
            [
                Question(text, "everyday", frozenset([wanted]))
                for text, wanted in everyday.questions(piece)
            ],
        )
        for piece in pieces
    ]


def old_stores(sets: dict[str, list[Case]]) -> list[Case]:
    """Histories of the same asker run together, with the invented one among them."""
    cases = [case for each in sets.values() for case in each if case.asker == "user"]
    cases.insert(0, young_stores()[-1])
    return [
        merged(f"merged-{count}", cases[:count])
        for count in sorted({min(12, len(cases)), len(cases)})
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", type=Path)
    parser.add_argument("--stores", type=Path, help="keep the loaded cases here between runs")
    parser.add_argument("--write", action="store_true", help="replace the files")
    parser.add_argument("--only", choices=("lexical", "semantic"), help="leave the other as it is")
    arguments = parser.parse_args()
    sets = {path.name.partition(".")[0]: list(read_cases(path)) for path in arguments.cases}
    fitted = json.loads(weights.WEIGHTS_FILE.read_text())
    fitted["fitted_on"] = {
        "ranking": {
            name: f"{sum(len(c.questions) for c in cases)} questions"
            for name, cases in sets.items()
        },
        "relevance": "those, benchmarks/everyday.py, and half of benchmarks/off_topic.txt",
    }
    for_relevance = {**sets, "young stores": young_stores(), "old stores": old_stores(sets)}
    results = []
    with scratch() as temporary:
        folder = arguments.stores or temporary
        # The classifier is fitted on the new ranking and the new frequencies.
        weights.WEIGHTS_FILE = temporary / "weights.json"
        weights.COMMON_TERMS_FILE = temporary / "common_terms.json"
        weights.WEIGHTS_FILE.write_text(json.dumps(fitted))
        counted = {"counted_in": list(sets), "by_surprise": common_terms(sets)}
        weights.COMMON_TERMS_FILE.write_text(json.dumps(counted, indent=2) + "\n")

        def save(model: str, names: Sequence[str], w: Array) -> None:
            fitted[model] = dict(zip(names, w.round(2).tolist(), strict=True))
            weights.WEIGHTS_FILE.write_text(
                json.dumps(dict(sorted(fitted.items())), indent=2) + "\n"
            )
            weights.fitted.cache_clear()

        for model, semantic in (("lexical", False), ("semantic", True)):
            if arguments.only not in (None, model):
                continue
            examples = list(ranking_examples(sets, folder, semantic))
            save(model, examples[0].names, fit_ranking(examples))
            results += [
                (model, "recall@10", *each)
                for each in cross_validate(examples, fit_ranking, recall_at_ten).items()
            ]
            examples = list(relevance_examples(for_relevance, folder, semantic))
            save(f"{model}_relevance", examples[0].names, fit_relevance(examples))
            results += [
                (model, "relevance is right", *each)
                for each in cross_validate(examples, fit_relevance, is_right).items()
            ]
        if arguments.write:
            for file in (weights.WEIGHTS_FILE, weights.COMMON_TERMS_FILE):
                shutil.copy(file, Path(weights.__file__).parent)
    print_table(("Model", "Measure", "On", "Cross-validated"), results)


if __name__ == "__main__":
    main()
