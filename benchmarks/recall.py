"""Evidence recall on a case file, by question type, beside other memories in the same run.

./dev bench recall CASES.jsonl.xz [--rivals NAME ...] [--plot FILE]
"""

import argparse
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from deltos import Memory

from .cases import Case, loaded, merged, read_cases
from .measure import print_table, scratch
from .prompts import off_topic_prompts
from .rivals import RIVALS

DELTOS = {"Deltos": True, "Deltos, no model": False}
_OFF_TOPIC_PER_FILE = 1200


@dataclass
class Scores:
    by_type: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    milliseconds: list[float] = field(default_factory=list)
    in_block: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    characters: list[int] = field(default_factory=list)
    silent: list[bool] = field(default_factory=list)

    @property
    def overall(self) -> float:
        return statistics.mean(value for values in self.by_type.values() for value in values)

    def ask(self, case: Case, search: Callable[[str], Sequence[str | None]]) -> None:
        search("warming up")
        for question in case.questions:
            start = time.perf_counter()
            found = search(question.text)
            self.milliseconds.append(1000 * (time.perf_counter() - start))
            self.by_type[question.type].append(question.share_in(found))


def measure_deltos(memory: Memory, case: Case, scores: Scores, off_topic: Sequence[str]) -> None:
    def block(prompt: str) -> list[str | None]:
        return [
            item.source_id for item in memory.context(prompt, peer=case.asker, now=case.now).items
        ]

    def recall(prompt: str) -> list[str | None]:
        found = memory.recall(prompt, peer=case.asker, now=case.now)
        assert found.reason is None, found.reason
        return [item.source_id for item in found.items]

    scores.ask(case, recall)
    for question in case.questions:
        given = memory.context(question.text, peer=case.asker, now=case.now)
        scores.in_block[question.type].append(question.share_in([e.source_id for e in given.items]))
        scores.characters.append(len(given.text))
    profile = block("")
    scores.silent += [block(prompt) == profile for prompt in off_topic]


def report(results: dict[str, Scores]) -> None:
    def mean(values: Sequence[float]) -> str:
        return f"{statistics.mean(values):.3f}" if values else ""

    every = results.values()
    types = next(iter(every)).by_type
    rows = [("**Evidence recall@10**", *(f"**{scores.overall:.3f}**" for scores in every))]
    rows += [
        (f"{name} ({len(types[name])})", *(mean(s.by_type[name]) for s in every))
        for name in sorted(types)
    ]
    in_block = [[value for each in s.in_block.values() for value in each] for s in every]
    rows.append(("**Evidence in the injected block**", *map(mean, in_block)))
    rows += [(name, *(mean(s.in_block[name]) for s in every)) for name in sorted(types)]
    rows.append(("Mean characters of that block", *(mean(s.characters)[:-4] for s in every)))
    rows.append(
        ("Off-topic prompts that add nothing to the profile", *(mean(s.silent) for s in every))
    )
    rows.append(("Median search, ms", *(f"{statistics.median(s.milliseconds):.1f}" for s in every)))
    print_table(("", *results), rows)


def plot(results: dict[str, Scores], title: str, path: Path) -> None:
    from matplotlib import pyplot

    ranked = sorted(results, key=lambda name: results[name].overall)
    figure, axes = pyplot.subplots(figsize=(7, 0.45 * len(ranked) + 0.9), layout="constrained")
    colours = ["#2a6f6b" if name in DELTOS else "#b8bdc2" for name in ranked]
    bars = axes.barh(ranked, [results[name].overall for name in ranked], color=colours)
    axes.bar_label(bars, fmt="%.2f", padding=4)
    axes.set(xlim=(0, 1), xlabel="Share of the evidence in the top ten", title=title)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path)
    parser.add_argument("--rivals", nargs="*", choices=RIVALS, default=list(RIVALS))
    parser.add_argument("--stores", type=Path, help="keep the loaded cases here between runs")
    parser.add_argument("--merge", action="store_true", help="put all cases into one store")
    parser.add_argument("--plot", type=Path, help="draw the overall figures into this image")
    arguments = parser.parse_args()
    cases, prompts = list(read_cases(arguments.cases)), off_topic_prompts(held_out=True)
    cases = [merged("merged", cases)] if arguments.merge else cases
    step = max(1, len(prompts) * len(cases) // _OFF_TOPIC_PER_FILE)
    results = {name: Scores() for name in (*DELTOS, *arguments.rivals)}
    for number, case in enumerate(cases):
        with scratch() as folder:
            for name, semantic in DELTOS.items():
                with loaded(case, arguments.stores or folder, semantic=semantic) as memory:
                    measure_deltos(memory, case, results[name], prompts[number % step :: step])
            for name in arguments.rivals:
                results[name].ask(case, RIVALS[name](folder, case.messages))
    report(results)
    if arguments.plot:
        plot(results, arguments.cases.name.partition(".")[0], arguments.plot)


if __name__ == "__main__":
    main()
