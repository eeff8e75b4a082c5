"""Fit the model that says whether a statement bears on a task, and its thresholds.

    ./dev bench fit_tasks --prefeval CASES CUES [--write]

It is a logistic regression over pairs of a prompt and a statement. The threshold for the best
statement is the lowest that keeps off-topic prompts silent often enough. Both are cross-validated
by person, and by topic: tasks are clustered by meaning, and whole clusters are held out.
"""

import argparse
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.cluster.vq import kmeans2
from scipy.optimize import minimize

from deltos.model.people import Viewer
from deltos.retrieval import ranking
from deltos.retrieval.prompt import read_prompt
from deltos.retrieval.query import build_query
from deltos.retrieval.statements import MAX_STATEMENTS, candidate_features
from deltos.runtime.engine import Engine
from deltos.store.index_reader import NO_FILTERS, IndexReader

from .cases import RememberingEmbedder
from .measure import print_table, scratch
from .tasks import Person, add_arguments, data_sets, opened

_FOLDS, _TOPICS, _PENALTY = 4, 12, 0.05
#: The share of off-topic prompts that must stay silent. History may break the silence too.
_SILENCE = {"lexical_statements": 0.94, "semantic_statements": 0.975}
#: An off-topic prompt has few candidates, and each is surely wrong. A task has many, of which
#: others than the labelled one may well bear on it.
_OFF_TOPIC_WEIGHT = 3.0


@dataclass(frozen=True)
class Example:
    """One prompt's candidates. `labels` is `None` for an off-topic prompt."""

    data_set: str
    person: int
    prompt: str
    features: list[dict[str, float]]
    labels: list[bool] | None

    def scores(self, w: np.ndarray) -> np.ndarray:
        return np.array([list(row.values()) for row in self.features]).reshape(-1, len(w)) @ w


def examples_of(sets: dict[str, list[Person]], folder: Path, semantic: bool) -> Iterator[Example]:
    for name, people in sets.items():
        for number, person in enumerate(people):
            case = person.case
            prompts = {q.text: q.evidence for q in case.questions} | dict.fromkeys(person.off_topic)
            with opened(person, folder, semantic=semantic) as (_, sources):
                engine = Engine(folder / case.name / "memory.db")
                with engine.store().read(Viewer(case.asker), case.now) as gate:
                    index = IndexReader(gate, NO_FILTERS)
                    for prompt, evidence in prompts.items():
                        query = build_query(read_prompt(prompt), gate, index)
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
                        yield Example(name, number, prompt, [row for _, row in found], labels)
                engine.close()


def fit(examples: Sequence[Example], silence: float) -> tuple[np.ndarray, float]:
    """Return the weights, and the score that the best candidate must reach."""
    x = np.array([list(row.values()) for each in examples for row in each.features])
    y = np.array([label for e in examples for label in e.labels or [False] * len(e.features)])
    shares = np.array(
        [_OFF_TOPIC_WEIGHT if e.labels is None else 1.0 for e in examples for _ in e.features]
    )

    def loss(w: np.ndarray) -> tuple[float, np.ndarray]:
        scores = x @ w
        slope = (shares * (1 / (1 + np.exp(-scores)) - y)) @ x + 2 * _PENALTY * w
        return shares @ (np.logaddexp(0, scores) - y * scores) + _PENALTY * w @ w, slope

    w = minimize(loss, np.zeros(x.shape[1]), jac=True, method="L-BFGS-B").x.round(2)
    best: dict[str, list[float]] = {}
    for each in examples:
        if each.labels is None:
            best.setdefault(each.data_set, []).append(each.scores(w).max(initial=-20))
    return w, max(float(np.quantile(scores, silence)) for scores in best.values())


def outcome(example: Example, w: np.ndarray, threshold: float) -> bool:
    """Say whether a task is given its evidence, or an off-topic prompt nothing."""
    scores = example.scores(w)
    is_open = scores.max(initial=-20) > threshold
    if example.labels is None:
        return not is_open
    return is_open and any(example.labels[i] for i in np.argsort(-scores)[:MAX_STATEMENTS])


def cross_validate(
    examples: Sequence[Example], folds: Sequence[int], silence: float
) -> dict[tuple[str, bool], float]:
    results: dict[tuple[str, bool], list[bool]] = {}
    for fold in range(_FOLDS):
        model = fit([e for e, own in zip(examples, folds, strict=True) if own != fold], silence)
        for each, own in zip(examples, folds, strict=True):
            if own == fold:
                key = each.data_set, each.labels is None
                results.setdefault(key, []).append(outcome(each, *model))
    return {key: float(np.mean(values)) for key, values in results.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_arguments(parser)
    parser.add_argument("--write", action="store_true", help="replace the weights")
    arguments = parser.parse_args()
    sets, rows = data_sets(arguments, held_out=False), []
    fitted = json.loads(ranking.WEIGHTS_FILE.read_text())
    fitted["fitted_on"]["statements"] = list(sets)
    with scratch() as temporary:
        for name, silence in _SILENCE.items():
            examples = list(examples_of(sets, arguments.stores or temporary, "semantic" in name))
            vectors = RememberingEmbedder().embed([each.prompt for each in examples])
            topics = kmeans2(vectors, _TOPICS, minit="++", seed=0)[1] % _FOLDS
            by_person = cross_validate(examples, [e.person % _FOLDS for e in examples], silence)
            by_topic = cross_validate(examples, topics, silence)
            rows += [
                (name, key[0], "silent" if key[1] else "found", by_person[key], by_topic[key])
                for key in sorted(by_person)
            ]
            w, threshold = fit(examples, silence)
            names = next(each.features[0] for each in examples if each.features)
            fitted[name] = dict(zip(names, w.tolist(), strict=True))
            fitted.setdefault("thresholds", {})[name] = round(threshold, 2)
    print_table(("Model", "On", "Measure", "By person", "By topic"), rows)
    if arguments.write:
        ranking.WEIGHTS_FILE.write_text(json.dumps(dict(sorted(fitted.items())), indent=2) + "\n")


if __name__ == "__main__":
    main()
