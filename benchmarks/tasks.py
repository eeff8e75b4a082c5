"""Whether what a person said reaches the task that it bears on, through `Memory.context`.

./dev bench tasks [--prefeval CASES CUES] [--people FILE ...]
"""

import argparse
import json
import statistics
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from deltos import Memory

from .cases import Case, embed, loaded, read_cases
from .measure import print_table, scratch
from .people import INVENTED, read_people
from .prompts import off_topic_prompts


@dataclass(frozen=True)
class Person:
    """A history with its tasks, its off-topic prompts, and any facts to save from it."""

    case: Case
    off_topic: Sequence[str]
    #: Each has a `sentence`, its `applies_to`, the ids of its `messages`, and perhaps `importance`.
    facts: Sequence[dict] = ()


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--prefeval", nargs=2, type=Path, metavar=("CASES", "CUES"))
    parser.add_argument("--people", nargs="*", type=Path, default=[INVENTED / "people-seen.jsonl"])
    parser.add_argument("--stores", type=Path, help="keep the loaded cases here between runs")


def data_sets(arguments: argparse.Namespace, *, held_out: bool) -> dict[str, list[Person]]:
    sets = {}
    if arguments.prefeval:
        cases, prompts = (
            list(read_cases(arguments.prefeval[0])),
            off_topic_prompts(held_out=held_out),
        )
        cues = list(map(json.loads, arguments.prefeval[1].read_text("utf-8").splitlines()))
        sets["PrefEval"] = [Person(case, prompts) for case in cases]
        sets["PrefEval, with cues"] = [
            Person(replace(case, name=f"{case.name}-cued"), prompts, _cued(case, cues))
            for case in cases
        ]
    for path in arguments.people:
        sets[path.stem] = [Person(case, prompts) for case, prompts in read_people(path)]
        if (learned := path.with_suffix(".learned.jsonl")).exists():
            facts = map(json.loads, learned.read_text("utf-8").splitlines())
            sets[f"{path.stem}, after learning"] = [
                Person(replace(each.case, name=f"{each.case.name}-learned"), each.off_topic, own)
                for each, own in zip(sets[path.stem], facts, strict=True)
            ]
    return sets


def _cued(case: Case, cues: Sequence[dict]) -> list[dict]:
    said = [message for message in case.messages if message["role"] == "user"]
    return [
        each | {"messages": ids}
        for each in cues
        if each["applies_to"] and (ids := [m["id"] for m in said if each["sentence"] in m["text"]])
    ]


@contextmanager
def opened(person: Person, folder: Path, *, semantic: bool) -> Iterator[tuple[Memory, dict]]:
    """Yield the person's store, and the ids of the messages behind each fact, by its text."""
    with loaded(person.case, folder, semantic=semantic) as memory:
        for fact in person.facts:
            weight = {"importance": fact["importance"]} if "importance" in fact else {}
            memory.remember(fact["sentence"], applies_to=fact["applies_to"], **weight)
        if semantic:
            embed(folder / person.case.name / "memory.db")
        yield memory, {fact["sentence"][:200]: fact["messages"] for fact in person.facts}


def measure(people: Sequence[Person], folder: Path, *, semantic: bool) -> tuple[str, ...]:
    found, sizes, silent = [], [], []
    for person in people:
        case = person.case
        with opened(person, folder, semantic=semantic) as (memory, sources):
            profile = memory.context("", peer=case.asker, now=case.now).text
            for question in case.questions:
                block = memory.context(question.text, peer=case.asker, now=case.now)
                assert block.reason is None, block.reason
                ids = [
                    each
                    for item in block.items
                    for each in ([item.source_id] if item.source_id else sources[item.text[:200]])
                ]
                found.append(question.share_in(ids))
                sizes.append(len(block.text))
            silent += [
                memory.context(prompt, peer=case.asker, now=case.now).text == profile
                for prompt in person.off_topic
            ]
    mean = statistics.mean
    return f"{mean(found):.3f}", f"{mean(sizes):,.0f}", f"{mean(silent):.3f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_arguments(parser)
    arguments = parser.parse_args()
    with scratch() as temporary:
        rows = [
            (name, how, *measure(people, arguments.stores or temporary, semantic=semantic))
            for name, people in data_sets(arguments, held_out=True).items()
            for how, semantic in (("with the model", True), ("by words", False))
        ]
    print_table(("Set", "Search", "Evidence in the block", "Mean block", "Silent off topic"), rows)


if __name__ == "__main__":
    main()
