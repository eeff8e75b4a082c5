"""Fit the model that says whether a statement bears on a task, and its thresholds.

    ./dev bench fit_tasks --prefeval CASES CUES --histories CASES [--write]

The ranking is fitted under a listwise loss. A logistic regression then tells, from the best
candidate, tasks from off-topic prompts and from strangers' tasks. Its threshold is the lowest
that keeps off-topic prompts silent often enough. All three are cross-validated
by person, and by topic: tasks are clustered by meaning, and whole clusters are held out.
"""

import argparse
import json
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.cluster.vq import kmeans2
from scipy.optimize import minimize

from deltos.model.people import Viewer
from deltos.retrieval import fitted
from deltos.retrieval.prompt import read_prompt
from deltos.retrieval.query import build_query
from deltos.retrieval.statements import MAX_STATEMENTS, candidate_features
from deltos.runtime.engine import Engine
from deltos.store.index_reader import NO_FILTERS, IndexReader

from .cases import RememberingEmbedder, before_last_sessions, loaded, read_cases
from .changes import seen_tasks
from .measure import print_table, scratch
from .tasks import Person, add_arguments, data_sets, opened

_FOLDS, _TOPICS, _PENALTY, _HISTORIES = 4, 12, 0.05, 8
#: The share of off-topic prompts that must stay silent. History may break the silence too.
_SILENCE = {"lexical_statements": 0.975, "semantic_statements": 0.992}
#: Whole blocks stay silent often enough with the threshold this much lower.
_LEEWAY = {"lexical_statements": 0.0, "semantic_statements": 0.3}
#: Tasks of another domain teach that the wording of a request is not enough.
_STRANGERS_TASKS, _STRANGERS_WEIGHT = 20, 0.7


@dataclass(frozen=True)
class Example:
    """One prompt's candidates. `labels` is `None` for an off-topic prompt."""

    data_set: str
    person: int
    prompt: str
    features: list[dict[str, float]]
    labels: list[bool] | None
    is_strangers: bool = False

    @cached_property
    def rows(self) -> np.ndarray:
        return np.array([list(row.values()) for row in self.features], float)


class Models(NamedTuple):
    """The weights of the ranking and of the relevance classifier, and the latter's threshold."""

    ranking: np.ndarray
    relevance: np.ndarray
    threshold: float = 0.0

    def best_row(self, example: Example) -> np.ndarray:
        return example.rows[np.argmax(example.rows @ self.ranking)]

    def relevance_of(self, example: Example) -> float:
        return float(self.best_row(example) @ self.relevance) if example.features else -20.0


def examples_of(sets: dict[str, list[Person]], folder: Path, semantic: bool) -> Iterator[Example]:
    asked = [q for people in sets.values() for each in people for q in each.case.questions]
    tasks = {q.text: q.type for q in asked if q.type in ("programming", "daily")}
    invented = [each for name in sets if not name.startswith("PrefEval") for each in sets[name]]
    general = sorted({prompt for each in invented for prompt in each.off_topic})
    for name, people in sets.items():
        for number, person in enumerate(people):
            case = person.case
            prompts = {q.text: q.evidence for q in case.questions} | dict.fromkeys(person.off_topic)
            other = "daily" if case.questions[0].type == "programming" else "programming"
            pool = [text for text, domain in tasks.items() if domain == other]
            strangers = random.Random(number).sample(pool, _STRANGERS_TASKS)
            if name.startswith("PrefEval"):  # Its own are few, and these suit anyone.
                prompts |= dict.fromkeys(general)
            prompts = dict.fromkeys(strangers) | prompts
            with opened(person, folder, semantic=semantic) as (_, sources):
                engine = Engine(folder / case.name / "memory.db")
                with engine.store().read(Viewer(case.asker), case.now) as gate:
                    index = IndexReader(gate, NO_FILTERS)
                    for prompt, evidence in prompts.items():
                        query = build_query(read_prompt(prompt), index)
                        embedding = engine.retriever().embedding(query, gate)
                        usable = semantic == bool(embedding)
                        found = candidate_features(query, index, embedding) if usable else []
                        records = gate.serve(entry.entry for entry, _ in found)
                        labels = evidence and [
                            not evidence.isdisjoint(
                                [r.source_id] if r.source_id else sources[r.text[:200]]
                            )
                            for r in (records[entry.entry] for entry, _ in found)
                        ]
                        yield Example(
                            name,
                            number,
                            prompt,
                            [row for _, row in found],
                            labels,
                            prompt in strangers,
                        )
                engine.close()


def ordinary_examples(path: Path, folder: Path, semantic: bool) -> Iterator[Example]:
    """Yield a history's later turns, on which its earlier statements seldom bear."""
    for number, case in enumerate(map(before_last_sessions, islice(read_cases(path), _HISTORIES))):
        with loaded(case, folder, semantic=semantic):
            engine = Engine(folder / case.name / "memory.db")
            with engine.store().read(Viewer(case.asker), case.now) as gate:
                index = IndexReader(gate, NO_FILTERS)
                for question in case.questions:
                    query = build_query(read_prompt(question.text), index)
                    embedding = engine.retriever().embedding(query, gate)
                    if semantic == bool(embedding):
                        rows = [row for _, row in candidate_features(query, index, embedding)]
                        yield Example("ordinary turns", number, question.text, rows, None, True)
            engine.close()


def fit(examples: Sequence[Example], silence: float) -> Models:
    answered = [each for each in examples if each.labels and any(each.labels)]
    x = np.concatenate([each.rows for each in answered])
    y = np.concatenate([each.labels for each in answered])
    sizes = [len(each.rows) for each in answered]
    starts, owner = np.cumsum([0, *sizes[:-1]]), np.repeat(np.arange(len(sizes)), sizes)

    def listwise(w: np.ndarray) -> tuple[float, np.ndarray]:
        odds = np.exp(x @ w - np.maximum.reduceat(x @ w, starts)[owner])
        total, right = np.add.reduceat(odds, starts), np.add.reduceat(odds * y, starts)
        return np.log(total / right).sum(), (odds / total[owner] - odds * y / right[owner]) @ x

    models = Models(_minimise(listwise, x.shape[1]), np.empty(0))
    judged = [e for e in examples if e.features and (e.labels is None or any(e.labels))]
    best = np.array([models.best_row(each) for each in judged])
    is_task = np.array([each.labels is not None for each in judged])
    shares = np.array([_STRANGERS_WEIGHT if each.is_strangers else 1.0 for each in judged])

    def logistic(w: np.ndarray) -> tuple[float, np.ndarray]:
        scores = best @ w
        slope = (shares * (1 / (1 + np.exp(-scores)) - is_task)) @ best
        return shares @ (np.logaddexp(0, scores) - is_task * scores), slope

    models = models._replace(relevance=_minimise(logistic, x.shape[1]))
    off_topic: dict[str, list[float]] = {}
    for each in examples:
        if each.labels is None and not each.is_strangers:
            off_topic.setdefault(each.data_set, []).append(models.relevance_of(each))
    return models._replace(threshold=max(np.quantile(e, silence) for e in off_topic.values()))


def _minimise(loss: Callable[[np.ndarray], tuple[float, np.ndarray]], size: int) -> np.ndarray:
    def penalised(w: np.ndarray) -> tuple[float, np.ndarray]:
        value, slope = loss(w)
        return value + _PENALTY * w @ w, slope + 2 * _PENALTY * w

    return minimize(penalised, np.zeros(size), jac=True, method="L-BFGS-B").x.round(2)


def outcome(example: Example, models: Models) -> tuple[str, bool]:
    """Return what the prompt should get, and whether it does."""
    is_open = models.relevance_of(example) > models.threshold
    if example.labels is None:
        return "silent on strangers' tasks" if example.is_strangers else "silent", not is_open
    best = np.argsort(-example.rows @ models.ranking)[:MAX_STATEMENTS] if is_open else ()
    return "found", any(example.labels[i] for i in best)


def cross_validate(
    examples: Sequence[Example], folds: Sequence[int], silence: float
) -> dict[tuple[str, str], float]:
    results: dict[tuple[str, str], list[bool]] = {}
    for fold in range(_FOLDS):
        model = fit([e for e, own in zip(examples, folds, strict=True) if own != fold], silence)
        for each, own in zip(examples, folds, strict=True):
            if own == fold:
                measure, is_right = outcome(each, model)
                results.setdefault((each.data_set, measure), []).append(is_right)
    return {key: float(np.mean(values)) for key, values in results.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_arguments(parser)
    parser.add_argument("--histories", type=Path, required=True, help="for ordinary turns")
    parser.add_argument("--write", action="store_true", help="replace the weights")
    arguments = parser.parse_args()
    sets, rows = data_sets(arguments, held_out=False), []
    sets["changes-seen"] = [Person(case, ()) for case in seen_tasks()]
    weights = json.loads(fitted.WEIGHTS_FILE.read_text())
    weights["fitted_on"]["statements"] = [*sets, "ordinary turns"]
    with scratch() as temporary:
        for name, silence in _SILENCE.items():
            folder, semantic = arguments.stores or temporary, "semantic" in name
            examples = list(examples_of(sets, folder, semantic))
            examples += ordinary_examples(arguments.histories, folder, semantic)
            vectors = RememberingEmbedder().embed([each.prompt for each in examples])
            topics = kmeans2(vectors, _TOPICS, minit="++", seed=0)[1] % _FOLDS
            by_person = cross_validate(examples, [e.person % _FOLDS for e in examples], silence)
            by_topic = cross_validate(examples, topics, silence)
            rows += [(name, *key, by_person[key], by_topic[key]) for key in sorted(by_person)]
            w, relevance, threshold = fit(examples, silence)
            names = next(each.features[0] for each in examples if each.features)
            weights[name] = {n: each for n, each in zip(names, w.tolist(), strict=True) if each}
            weights[f"{name}_relevance"] = dict(zip(names, relevance.tolist(), strict=True))
            weights.setdefault("thresholds", {})[name] = round(float(threshold) - _LEEWAY[name], 2)
    print_table(("Model", "On", "Measure", "By person", "By topic"), rows)
    if arguments.write:
        fitted.WEIGHTS_FILE.write_text(json.dumps(dict(sorted(weights.items())), indent=2) + "\n")


if __name__ == "__main__":
    main()
