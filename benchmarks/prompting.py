"""What ordinary turns are given, and how recall bears typos, other languages and a large store.

    ./dev bench prompting ordinary|typos|large CASES.jsonl.xz [--most N]
    ./dev bench prompting translated CASES.jsonl.xz ... --translations FILE

A line of the translations is {"text": a question, "language", "translation"}.
"""

import argparse
import json
import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import mean

from deltos import Memory

from .cases import FAMILIES, Case, Question, before_last_sessions, loaded, merged, read_cases
from .measure import print_table, scratch
from .prompts import off_topic_prompts, with_typo

Stores = Iterator[tuple[Case, Memory]]


def top_ten(memory: Memory, case: Case, question: Question, text: str) -> float:
    found = memory.recall(text, peer=case.asker, now=case.now)
    return question.share_in([item.source_id for item in found.items])


def added(memory: Memory, case: Case, prompts: Sequence[str]) -> list[int]:
    """Return the characters that each prompt draws beyond the profile."""
    sizes = [len(memory.context(p, peer=case.asker, now=case.now).text) for p in ("", *prompts)]
    return [max(0, size - sizes[0]) for size in sizes[1:]]


def ordinary(stores: Stores, _: argparse.Namespace) -> dict[str, float]:
    sizes = [n for c, memory in stores for n in added(memory, c, [q.text for q in c.questions])]
    return {"Mean characters": mean(sizes), "Turns with any": mean(map(bool, sizes))}


def typos(stores: Stores, _: argparse.Namespace) -> dict[str, float]:
    rng = random.Random(1)
    pairs = [
        (top_ten(memory, case, q, q.text), top_ten(memory, case, q, mistyped))
        for case, memory in stores
        for q in case.questions
        if (mistyped := with_typo(q.text, rng)) != q.text
    ]
    clean, slipped = map(mean, zip(*pairs, strict=True))
    return {"Clean": clean, "With a typo": slipped, "Share": slipped / clean}


def large(stores: Stores, _: argparse.Namespace) -> dict[str, float]:
    case, memory = next(stores)
    asked = added(memory, case, [question.text for question in case.questions])
    off_topic = added(memory, case, off_topic_prompts(held_out=True))
    return {
        "Off-topic prompts silent": 1 - mean(map(bool, off_topic)),
        "Questions let through": mean(map(bool, asked)),
    }


def translated(stores: Stores, arguments: argparse.Namespace) -> dict[str, float]:
    lines = map(json.loads, arguments.translations.read_text(encoding="utf-8").splitlines())
    known, found = {line["text"]: line for line in lines}, defaultdict(list)
    for case, memory in stores:
        for question in case.questions:
            if line := known.get(question.text):
                found["English"].append(top_ten(memory, case, question, question.text))
                found["Translated"].append(top_ten(memory, case, question, line["translation"]))
                found[line["language"]].append(found["Translated"][-1])
                block = memory.context(line["translation"], peer=case.asker, now=case.now)
                found["In the block"].append(question.share_in([e.source_id for e in block.items]))
    means = {name: mean(values) for name, values in sorted(found.items())}
    return means | {"Share": means["Translated"] / means["English"]}


_MEASURES = {each.__name__: each for each in (ordinary, typos, large, translated)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=_MEASURES)
    parser.add_argument("cases", nargs="+", type=Path)
    parser.add_argument("--most", type=int, help="take only the first so many cases of each file")
    parser.add_argument("--skip", type=int, help="leave out the first so many of those")
    parser.add_argument("--only", nargs="+", choices=FAMILIES, default=["semantic", "lexical"])
    parser.add_argument("--stores", type=Path, help="keep the loaded cases here between runs")
    parser.add_argument("--translations", type=Path)
    arguments = parser.parse_args()
    chosen = slice(arguments.skip, arguments.most)
    cases = [case for path in arguments.cases for case in list(read_cases(path))[chosen]]
    if arguments.measure == "ordinary":
        cases = [before_last_sessions(case) for case in cases]
    elif arguments.measure == "large":
        cases = [merged(f"large-{len(cases)}", cases)]

    def stores(folder: Path, family: str) -> Stores:
        for case in cases:
            with loaded(case, folder, **FAMILIES[family]) as memory:
                yield case, memory

    with scratch() as folder:
        measure = _MEASURES[arguments.measure]
        found = {
            f: measure(stores(arguments.stores or folder, f), arguments) for f in arguments.only
        }
    names = next(iter(found.values()))
    print_table(("", *found), [(n, *(f"{e[n]:.3f}" for e in found.values())) for n in names])


if __name__ == "__main__":
    main()
