"""Fit the models that rank history and judge its relevance, and write their files.

    ./dev bench fit CASES.jsonl.xz ... [--only FAMILY] [--write]

The ranking and its second pass are linear scores under a listwise softmax loss. Whether a prompt
is about anything remembered, and whether a line is evidence, are logistic regressions. The table
is measured through `Memory`, on each fifth of the cases with weights fitted on the rest.
"""

import argparse
import json
import math
import random
import shutil
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from deltos.model.people import Viewer
from deltos.model.records import Kind
from deltos.retrieval import fitted, relevance
from deltos.retrieval.features import of_the_list
from deltos.retrieval.prompt import read_prompt
from deltos.retrieval.ranking import Ranking, rank, score_candidates
from deltos.runtime.engine import Engine
from deltos.store.gate import Selection
from deltos.store.index_reader import NO_FILTERS, IndexReader
from deltos.text.terms import terms

from . import everyday
from .cases import FAMILIES, Case, Question, before_last_sessions, loaded, merged, read_cases
from .changes import seen_tasks
from .measure import scratch
from .prompts import off_topic_prompts, with_typo
from .recall import Scores, measure_deltos, report

Array = NDArray[np.float64]
Sets = dict[str, list[Case]]
Weights = dict[str, dict[str, float]]

FOLDS = 5
_LEAST_COMMON = 6.0  # in nats: one message in 400
_PENALTY = 2e-4
#: Each of the two rankings departs from their shared weights by this much of its own.
_OWN_SHARE = 0.7
#: Silence when memory was needed costs most. Asking about something that the store lacks should
#: be silent too, but matters least.
_WEIGHTS = {"questions": 2.0, "typos": 0.4, "off-topic": 1.0, "unanswerable": 0.03, "ordinary": 3.0}
_PROMPTS_PER_SET, _FEWEST_EXAMPLES, _ORDINARY_HISTORIES = 600, 60, 15


@dataclass(frozen=True)
class Example:
    """One question's candidates, or one prompt's features, with their labels."""

    fold: int
    names: tuple[str, ...]
    rows: Array
    labels: Array
    weight: float
    #: What each row's score starts from.
    offsets: Array | float = 0.0
    is_among_people: bool = False


class Searches:
    """Runs searches in the cases' stores, by words or with one embedding model."""

    def __init__(self, folder: Path, family: str) -> None:
        self.folder, self.family = folder, family

    @contextmanager
    def of(self, case: Case) -> Iterator[tuple[Callable[..., Ranking], dict[int, str]]]:
        """Yield a function from a prompt to its ranking, and each message's id in the case."""
        with loaded(case, self.folder, **FAMILIES[self.family]):
            engine = Engine(self.folder / case.name / "memory.db")
            with engine.store().read(Viewer(case.asker), case.now) as gate:
                index, retriever = IndexReader(gate, NO_FILTERS), engine.retriever()
                yield (
                    lambda text, stage=rank: stage(read_prompt(text), index, retriever, 10),
                    {r.id: r.source_id for r in gate.scan(Selection(kinds=[Kind.MESSAGE]))},
                )
            engine.close()

    def is_usable(self, ranking: Ranking) -> bool:
        return bool(ranking.scored) and bool(ranking.embedding) == (self.family != "lexical")

    def examples(self, sets: Sets, stage: Callable, describe: Callable) -> list[Example]:
        """Ask every question. `describe` gives a ranking's candidates, and their features."""
        found = []
        for cases in sets.values():
            # Small sets count for more than their size, but not for as much as large ones.
            weight = sum(len(case.questions) for case in cases) ** -0.5
            for number, case in enumerate(cases):
                with self.of(case) as (search, ids):
                    for question in case.questions:
                        if not self.is_usable(ranking := search(question.text, stage)):
                            continue
                        scored, names, rows = describe(ranking)
                        labels = [ids[each.entry.id] in question.evidence for each in scored]
                        example = Example(
                            number % FOLDS,
                            tuple(names),
                            np.array(rows, float).reshape(len(scored), len(names)),
                            np.array(labels) / len(question.evidence),
                            weight,
                            np.array([each.score for each in scored]),
                            ranking.candidate_set.is_among_people,
                        )
                        found += [example] if scored else []
        return found


def each_by_itself(ranking: Ranking) -> tuple:
    return ranking.scored, ranking.model.names, [each.features for each in ranking.scored]


def as_a_list(ranking: Ranking) -> tuple:
    if not (leading := ranking.leading()):
        return [], (), []
    ranked = [(each.score, each.entry) for each in leading]
    columns = of_the_list(ranking.query, ranking.candidate_set, ranked)
    return leading, columns, list(zip(*columns.values(), strict=True))


def as_lines(ranking: Ranking) -> tuple:
    found = relevance.line_features(ranking)
    rows = [list(features.values()) for _, features in found]
    return [each for each, _ in found], found[0][1] if found else (), rows


def relevance_examples(sets: Sets, searches: Searches) -> Iterator[Example]:
    """In each set, each kind of prompt that finds any candidate has a fixed total weight."""
    rng, off_topic = random.Random(0), off_topic_prompts(held_out=False)
    for name, cases in sets.items():
        questions = [question.text for case in cases for question in case.questions]
        rows, count = defaultdict(list), _PROMPTS_PER_SET // len(cases)
        for number, case in enumerate(cases):
            own = [question.text for question in case.questions]
            others = [text for text in questions if text not in own]
            kinds = {
                "questions": own,
                "typos": [with_typo(text, rng) for text in own[: count // 2]],
                "off-topic": rng.sample(off_topic, min(len(off_topic), count)),
                "unanswerable": rng.sample(others, min(len(others), count // 4)),
            }
            with searches.of(case) as (search, _):
                for kind, prompts in ({name: own} if name == "ordinary" else kinds).items():
                    for ranking in filter(searches.is_usable, map(search, prompts)):
                        if found := relevance.relevance_features(ranking):
                            rows[kind].append((number % FOLDS, found))
        for kind, found in rows.items():
            label = np.array([kind in ("questions", "typos")])
            weight = _WEIGHTS[kind] / max(len(found), _FEWEST_EXAMPLES)
            for fold, row in found:
                yield Example(fold, tuple(row), np.array([list(row.values())]), label, weight)


def fit_ranking(examples: Sequence[Example], family: str) -> Weights:
    """Fit one ranking for talk among people and one for talk with an assistant, together."""

    def widened(e: Example) -> Array:
        own = _OWN_SHARE * e.rows
        return np.hstack([e.rows, own * e.is_among_people, own * (not e.is_among_people)])

    shared, *own = np.split(_listwise(examples, widened, with_offsets=False), 3)
    return {
        f"{family}_{company}": _named(examples, shared + _OWN_SHARE * w)
        for company, w in zip(("among_people", "with_an_assistant"), own, strict=True)
    }


def fit_list(examples: Sequence[Example], family: str) -> Weights:
    w = _listwise(examples, lambda e: e.rows, with_offsets=True)
    return {f"{family}_list": _named(examples, w)}


def fit_lines(examples: Sequence[Example], family: str) -> Weights:
    return {f"{family}_lines": _named(examples, _logistic(examples))}


def fit_relevance(examples: Sequence[Example], family: str) -> Weights:
    return {f"{family}_relevance": _named(examples, _logistic(examples))}


def _listwise(examples: Sequence[Example], rows_of: Callable, *, with_offsets: bool) -> Array:
    usable = [example for example in examples if example.labels.any()]
    rows = np.concatenate([rows_of(example) for example in usable])
    offsets = np.concatenate([example.offsets for example in usable]) if with_offsets else 0.0
    targets = np.concatenate([example.labels * example.weight for example in usable])
    targets /= sum(example.weight for example in usable)
    sizes = [len(example.rows) for example in usable]
    starts, owner = np.cumsum([0, *sizes[:-1]]), np.repeat(np.arange(len(sizes)), sizes)
    totals = np.add.reduceat(targets, starts)

    def loss(w: Array) -> tuple[float, Array]:
        scores = rows @ w + offsets
        scores -= np.maximum.reduceat(scores, starts)[owner]
        odds = np.exp(scores)
        sums = np.add.reduceat(odds, starts)
        slope = odds * (totals / sums)[owner] - targets
        return totals @ np.log(sums) - targets @ scores, slope @ rows

    return _minimise(loss, rows.shape[1])


def _logistic(examples: Sequence[Example]) -> Array:
    rows = np.concatenate([example.rows for example in examples])
    labels = np.concatenate([example.labels > 0 for example in examples])
    shares = np.concatenate([np.full(len(e.rows), e.weight) for e in examples])
    shares /= sum(example.weight for example in examples)

    def loss(w: Array) -> tuple[float, Array]:
        scores = rows @ w
        slope = shares * (1 / (1 + np.exp(-scores)) - labels)
        return shares @ (np.logaddexp(0, scores) - labels * scores), slope @ rows

    return _minimise(loss, rows.shape[1])


def _minimise(loss: Callable[[Array], tuple[float, Array]], size: int) -> Array:
    def penalised(w: Array) -> tuple[float, Array]:
        value, slope = loss(w)
        return value + _PENALTY * w @ w, slope + 2 * _PENALTY * w

    return minimize(penalised, np.zeros(size), jac=True, method="L-BFGS-B", tol=1e-6).x


def _named(examples: Sequence[Example], w: Array) -> dict[str, float]:
    return dict(zip(examples[0].names, w.round(2).tolist(), strict=True))


def common_terms(sets: Sets) -> dict[str, str]:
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


def old_stores(sets: Sets) -> list[Case]:
    """Histories of the same asker run together, with the invented one among them."""
    cases = [case for each in sets.values() for case in each if case.asker == "user"]
    cases.insert(0, young_stores()[-1])
    return [
        merged(f"merged-{count}", cases[:count])
        for count in sorted({min(12, len(cases)), len(cases)})
    ]


def use(weights: Weights) -> None:
    """Make these weights the ones in force, beside the others in the file."""
    every = json.loads(fitted.WEIGHTS_FILE.read_text()) | weights
    fitted.WEIGHTS_FILE.write_text(json.dumps(dict(sorted(every.items())), indent=2) + "\n")
    fitted.fitted.cache_clear()


def fit_family(sets: Sets, searches: Searches) -> list[tuple[Callable, list[Example]]]:
    """Fit each model on what the ones before it give. Return each fit with its examples."""
    histories = [c for each in sets.values() for c in each if len(c.questions) == 1]
    ordinary = [before_last_sessions(case) for case in histories[:_ORDINARY_HISTORIES]]
    others = {"young stores": young_stores(), "old stores": old_stores(sets), "ordinary": ordinary}
    others["tasks"] = list(seen_tasks())
    for_relevance = {name: cases for name, cases in (sets | others).items() if cases}
    steps = []
    for fit, gather in (
        (fit_ranking, lambda: searches.examples(sets, score_candidates, each_by_itself)),
        (fit_list, lambda: searches.examples(sets, score_candidates, as_a_list)),
        (fit_lines, lambda: searches.examples(sets, rank, as_lines)),
        (fit_relevance, lambda: list(relevance_examples(for_relevance, searches))),
    ):
        steps.append((fit, gather()))
        use(fit(steps[-1][1], searches.family))
    return steps


def cross_validate(sets: Sets, searches: Searches, steps: list) -> dict[str, Scores]:
    scores, prompts = defaultdict(Scores), off_topic_prompts(held_out=True)
    for fold in range(FOLDS):
        for fit, examples in steps:
            use(fit([each for each in examples if each.fold != fold], searches.family))
        for name, cases in sets.items():
            step = max(1, len(prompts) * len(cases) // _PROMPTS_PER_SET)
            for number, case in list(enumerate(cases))[fold::FOLDS]:
                with loaded(case, searches.folder, **FAMILIES[searches.family]) as memory:
                    measure_deltos(memory, case, scores[name], prompts[number % step :: step])
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", type=Path)
    parser.add_argument("--stores", type=Path, help="keep the loaded cases here between runs")
    parser.add_argument("--write", action="store_true", help="replace the files")
    parser.add_argument("--only", nargs="+", choices=FAMILIES, default=["lexical", "semantic"])
    parser.add_argument("--most", type=int, help="take only the first so many cases of each file")
    parser.add_argument("--count-terms", action="store_true", help="recount the common terms")
    arguments = parser.parse_args()
    sets = {
        path.name.partition(".")[0]: list(read_cases(path))[: arguments.most]
        for path in arguments.cases
    }
    if arguments.count_terms:
        counted = {"counted_in": list(sets), "by_surprise": common_terms(sets)}
        fitted.COMMON_TERMS_FILE.write_text(json.dumps(counted, indent=2) + "\n")
    real = fitted.WEIGHTS_FILE
    with scratch() as temporary:
        fitted.WEIGHTS_FILE = temporary / real.name
        for family in arguments.only:
            shutil.copy(real, fitted.WEIGHTS_FILE)
            searches = Searches(arguments.stores or temporary, family)
            steps = fit_family(sets, searches)
            sizes = {name: sum(len(c.questions) for c in cases) for name, cases in sets.items()}
            sources = json.loads(real.read_text())["fitted_on"]
            use({"fitted_on": sources | {f"{family} ranking, in questions": sizes}})
            if arguments.write:
                shutil.copy(fitted.WEIGHTS_FILE, real)
            for name, scores in cross_validate(sets, searches, steps).items():
                report({f"{name}, {family}": scores})


if __name__ == "__main__":
    main()
