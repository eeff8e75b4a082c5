"""Whether the current value leads after a change, and whether look-alikes are left unmarked.

    ./dev bench changes FILE ...
    ./dev bench changes FILE --learn DIR
    ./dev bench changes FILE --fit [--prefeval CASES] [--write]

A change counts if its later message is in the block, and the earlier one is after it or absent.
A fact stands for the last message that it rests on. `--learn` writes what Deltos would send to the
user's model as DIR/N.prompt.txt; put each reply in DIR/N.answer.txt and run it again, until it
prints the table. `--fit` fits the model of `retrieval.later_words`, and from where it is sure.
"""

import argparse
import json
import random
import shutil
import statistics
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
from scipy.optimize import minimize

from deltos.memory.facts import fact_behind
from deltos.model.people import OPERATOR, Viewer
from deltos.model.records import Kind
from deltos.operations.base import RequestContext
from deltos.operations.maintenance import approve
from deltos.retrieval import fitted
from deltos.retrieval.later_words import LaterWords
from deltos.runtime.engine import Engine
from deltos.store.gate import Selection
from deltos.store.index_reader import NO_FILTERS, IndexReader
from deltos.text.block import EARLIER

from .cases import Case, Question, loaded, read_cases
from .learning import learn
from .measure import print_table, scratch
from .people import INVENTED

_START = datetime(2031, 1, 6, 9, tzinfo=UTC)
_MARKS = EARLIER, "no longer true", "corrected on", "retracted on"
_PENALTY = 0.03
#: The share of look-alikes that may be marked.
_WRONGLY_MARKED = 0.015


def read_changes(path: Path) -> Iterator[Case]:
    """Yield each person's history, shuffled except that an old value precedes its new one."""
    for number, line in enumerate(path.read_text(encoding="utf-8").splitlines()):
        person, rng = json.loads(line), random.Random(number)
        runs = [
            (rng.random(), [(f"chatter-{i}", text)]) for i, text in enumerate(person["chatter"])
        ]
        questions = []
        for sort in ("changes", "look_alikes"):
            for i, pair in enumerate(person[sort]):
                old, new = ((f"{sort}-{i}-{key}", pair[key]) for key in ("old", "new"))
                first, second = sorted((rng.random(), rng.random()))
                is_next = pair["when"] == "next turn"
                runs += [(first, [old, new])] if is_next else [(first, [old]), (second, [new])]
                questions.append(Question(pair["prompt"], sort, frozenset([f"{sort}-{i}"])))
        messages = []
        for place, (_, said) in enumerate(sorted(runs)):
            for turn, (name, text) in enumerate(said):
                at = _START + timedelta(days=3 * (place // 3), minutes=10 * (place % 3) + turn)
                common = {"session": f"s{place // 3}", "at": at.isoformat()}
                reply = {"id": f"{name}-reply", "author": "assistant", "role": "assistant"}
                messages.append(
                    common | {"id": name, "author": "user", "role": "user", "text": text}
                )
                messages.append(common | reply | {"text": "Sure."})
        yield Case(
            f"{path.stem}-{number}", "user", _START + timedelta(days=90), messages, questions
        )


def seen_tasks() -> Iterator[Case]:
    """Yield the seen histories with each prompt's evidence named, for the other models' fits."""
    for case in read_changes(INVENTED / "changes-seen.jsonl"):
        questions = [
            Question(q.text, "task", frozenset(f"{name}-{key}" for key in ("old", "new")))
            for q in case.questions
            for name in q.evidence
        ]
        yield replace(case, questions=questions)


def measure(cases: Sequence[Case], folder: Path, *, semantic: bool) -> tuple[float, ...]:
    leads, only_old, marked = [], [], []
    for case in cases:
        with loaded(case, folder, semantic=semantic) as memory:
            sources = _sources_of_facts(folder / case.name / "memory.db")
            for question in case.questions:
                block = memory.context(question.text, peer=case.asker, now=case.now)
                (name,) = question.evidence
                lines, places = block.text.splitlines(), {}
                for item in block.items:
                    said = sources.get(item.ref, {item.source_id})
                    if key := next((k for k in ("new", "old") if f"{name}-{k}" in said), None):
                        place = next(i for i, e in enumerate(lines) if f"[{item.ref.short}]" in e)
                        places[key] = min(place, places.get(key, place))
                old, new = places.get("old", -1), places.get("new", -1)
                if question.type == "changes":
                    leads.append(new >= 0 and not 0 <= old < new)
                    only_old.append(old >= 0 > new)
                else:
                    marked.append(old >= 0 and any(mark in lines[old] for mark in _MARKS))
    return tuple(map(statistics.mean, (leads, only_old, marked)))


def _sources_of_facts(path: Path) -> dict[str, set[str | None]]:
    with closing(Engine(path)) as engine, engine.store().read(OPERATOR) as gate:
        found = gate.select(Selection(kinds=[Kind.FACT], any_time=True))
        sources = {fact.ref: {each.source_id for each in gate.evidence(fact)} for fact in found}
        by_name = {fact.name: sources[fact.ref] for fact in found}
        for line in gate.select(Selection(kinds=[Kind.CARD], any_time=True)):
            sources[line.ref] = by_name.get(fact_behind(gate, line).name, set())
    return sources


def learning_step(case: Case, folder: Path, number: int) -> bool:
    """Apply the model's answer if it is there, write its next prompt, and say if all is learned."""
    prompt, answer = (folder / f"{number}.{name}.txt" for name in ("prompt", "answer"))
    with loaded(case, folder, semantic=False), scratch() as copy:
        if answer.exists():
            with closing(Engine(folder / case.name / "memory.db")) as engine:
                if learn(RequestContext(engine), answer.read_text(encoding="utf-8"))[1].waiting:
                    approve(RequestContext(engine), ids=["all"])
            answer.unlink()
        shutil.copytree(folder / case.name, copy / case.name)
        with closing(Engine(copy / case.name / "memory.db")) as engine:
            asked = learn(RequestContext(engine), "{}")[0]
    if asked:
        prompt.write_text(asked + "\n", encoding="utf-8")
    else:
        prompt.unlink(missing_ok=True)
    return not asked


def examples(cases: Sequence[Case], folder: Path, semantic: bool) -> Iterator[tuple[str, list]]:
    """Yield each line's id with its candidates, as pairs of a label and features."""
    for case in cases:
        with loaded(case, folder, semantic=semantic):
            engine = Engine(folder / case.name / "memory.db")
            with engine.store().read(Viewer(case.asker), case.now) as gate:
                index = IndexReader(gate, NO_FILTERS)
                later = LaterWords(index, engine.retriever())
                said = {r.id: r for r in gate.scan(Selection(kinds=[Kind.MESSAGE], author="user"))}
                for record in said.values():
                    name, held = record.source_id, index.statements_in(record.id)
                    spans = [(e.id, record.text[e.start : e.stop]) for e in held[:1]]
                    if spans or name.endswith("-old"):
                        statement, text = spans[0] if spans else (None, record.text)
                        wanted = name.startswith("changes") and name.replace("-old", "-new")
                        found = later.candidates(record, text, statement)
                        yield name, [(said[h.id].source_id == wanted, row) for h, row in found]
            engine.close()


def fit(lines: Sequence[tuple[str, list]], name: str, weights: dict) -> None:
    rows = [row for _, found in lines for _, row in found]
    x = np.array([list(row.values()) for row in rows], float)
    y = np.array([label for _, found in lines for label, _ in found])

    def loss(w: np.ndarray) -> tuple[float, np.ndarray]:
        scores = x @ w
        slope = (1 / (1 + np.exp(-scores)) - y) @ x + 2 * _PENALTY * w
        return (np.logaddexp(0, scores) - y * scores).sum() + _PENALTY * w @ w, slope

    w = minimize(loss, np.zeros(x.shape[1]), jac=True, method="L-BFGS-B").x.round(2)
    best = [
        (line, max((np.dot(list(row.values()), w) for _, row in found), default=-20.0))
        for line, found in lines
    ]
    alike = [score for line, score in best if line.startswith("look") and line.endswith("-old")]
    weights[name] = dict(zip(rows[0], w.tolist(), strict=True))
    weights["thresholds"][f"{name}_sure"] = round(float(np.quantile(alike, 1 - _WRONGLY_MARKED)), 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--learn", type=Path, help="keep the stores and the model's prompts here")
    parser.add_argument("--fit", action="store_true")
    parser.add_argument("--prefeval", type=Path, help="its people add lines that never change")
    parser.add_argument("--write", action="store_true", help="replace the weights")
    arguments = parser.parse_args()
    cases = [case for path in arguments.files for case in read_changes(path)]
    modes = (("semantic_changes", "with the model", True), ("lexical_changes", "by words", False))
    with scratch() as temporary:
        folder = arguments.learn or temporary
        if arguments.learn:
            waiting = [n for n, case in enumerate(cases) if not learning_step(case, folder, n)]
            if waiting:
                raise SystemExit(f"Prompts {waiting} in {folder} wait for an answer.")
        if arguments.fit:
            weights = json.loads(fitted.WEIGHTS_FILE.read_text())
            weights["fitted_on"]["changes"] = [path.stem for path in arguments.files]
            steady = list(read_cases(arguments.prefeval))[:2] if arguments.prefeval else []
            for name, _, semantic in modes:
                fit(list(examples([*cases, *steady], folder, semantic)), name, weights)
            if not arguments.write:
                fitted.WEIGHTS_FILE = folder / "weights.json"
            fitted.WEIGHTS_FILE.write_text(
                json.dumps(dict(sorted(weights.items())), indent=2) + "\n"
            )
            fitted.fitted.cache_clear()
        rows = [(how, *measure(cases, folder, semantic=semantic)) for _, how, semantic in modes]
    print_table(("Search", "The current value leads", "Only the old", "Look-alikes marked"), rows)


if __name__ == "__main__":
    main()
