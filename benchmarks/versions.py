"""Versioned records: the published workload of persistent-memory, and cost against size.

./dev bench versions [--sources 1000 100000]

Everything goes through `Memory`, one call for each operation. Search is by words, as there.
"""

import argparse
import os
import random
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

from deltos import Memory

from . import synthetic
from .measure import print_table, scratch

RAM = Path("/dev/shm")
ROUNDS = 300
#: Its authors' figures for 1,000 sources, in ms: on RAM storage, under a 50% CPU quota.
PUBLISHED = {
    "ingest 1,000 sources": 38_900,
    "one more write": 77,
    "one read": 67,
    "one search, with a read": 325,
    "withdrawal and stale check": 208,
}
#: While a large store is filled, one source in this many is corrected, and one forgotten.
TAKEN_BACK = 100

Cost = tuple[float, float]  # wall and CPU milliseconds


class Library:
    """A store of invented documents. A wrong answer stops the benchmark."""

    def __init__(self, memory: Memory, path: Path) -> None:
        self.memory = memory
        self.path = path
        self.refs: list[str] = []
        self._rng = random.Random(0)

    def write(self, **links: list[str]) -> str:
        code = f"lot{len(self.refs):06}"
        text = f"{synthetic.sentence(self._rng, 24)}. Filed as {code}."
        self.refs.append(self.memory.put(text, **links).ref)
        return self.refs[-1]

    def take(self) -> str:
        """A source to take back, which is left out of later rounds."""
        return self.memory.put(synthetic.sentence(self._rng, 24)).ref

    def any(self) -> str:
        return self._rng.choice(self.refs)

    def read(self, ref: str) -> None:
        assert self.memory.read(ref).allowed

    def question(self, *, coded: bool) -> tuple[str, str]:
        """Five words of one source, with or without the code that only it has."""
        ref = self.any()
        *words, _, _, code = self.memory.read(ref).text.replace(".", "").split()
        return " ".join(self._rng.sample(words, 5) + [code] * coded), ref

    def search(self, query: str, wanted: str | None) -> None:
        refs = [item.ref for item in self.memory.search(query).items]
        assert wanted is None or wanted in refs
        for ref in refs[:1]:
            self.read(ref)

    def withdraw(self, ref: str) -> None:
        self.memory.forget(ref, apply=True)
        assert self.memory.read(ref).reason == "source_revoked"


def timed(work: Callable[[], object]) -> Cost:
    wall, cpu = time.perf_counter(), time.process_time()
    work()
    return 1000 * (time.perf_counter() - wall), 1000 * (time.process_time() - cpu)


def summed(costs: list[Cost], how: Callable[[tuple[float, ...]], float]) -> Cost:
    walls, cpus = zip(*costs, strict=True)
    return how(walls), how(cpus)


def published_workload(parent: Path | None) -> list[Cost]:
    """The steps of `PUBLISHED`, as means. A write is indexed at once, so there is no sync."""
    with scratch(parent) as folder, Memory.open(folder / "memory.db") as memory:
        library = Library(memory, folder / "memory.db")
        ingest = timed(lambda: [library.write() for _ in range(1000)])
        questions = [library.question(coded=True) for _ in range(50)]
        steps = (
            [timed(library.write) for _ in range(10)],
            [timed(lambda: library.read(library.any())) for _ in range(10)],
            [timed(lambda asked=asked: library.search(*asked)) for asked in questions],
            [timed(lambda: library.withdraw(library.any()))],
        )
        return [ingest, *(summed(costs, statistics.mean) for costs in steps)]


def operations(library: Library) -> Iterator[tuple[str, Cost]]:
    """One round. What an operation needs is prepared outside its time."""
    memory, source = library.memory, library.any()
    yield "write", timed(library.write)
    yield "derive", timed(lambda: library.write(derives=[source]))
    yield "read", timed(lambda: library.read(library.any()))
    yield "read a derived record", timed(lambda: library.read(library.refs[-1]))
    coded, plain = library.question(coded=True), library.question(coded=False)
    yield "search five words and a code, with a read", timed(lambda: library.search(*coded))
    yield "search five words, with a read", timed(lambda: library.search(plain[0], None))
    yield "explain", timed(lambda: memory.explain(source))
    yield "history of a record", timed(lambda: memory.history(source))
    spare = library.take()
    yield "correct", timed(lambda: memory.correct(spare, "It is otherwise"))
    yield "forget, and read the refusal", timed(lambda: library.withdraw(spare))
    yield "open and close", timed(lambda: Memory.open(library.path).close())


def growth(sizes: list[int]) -> list[list[object]]:
    """Medians, on disk. The stores take turns, so a busy machine slows them alike."""
    costs: dict[str, list[list[Cost]]] = {}
    with scratch() as folder, ExitStack() as stack:
        libraries = []
        for size in sizes:
            path = folder / f"{size}.db"
            libraries.append(library := Library(stack.enter_context(Memory.open(path)), path))
            for number in range(size):
                library.write()
                if number % TAKEN_BACK == 0:
                    library.withdraw(library.memory.correct(library.take(), "Otherwise").ref)
        for _ in range(ROUNDS):
            for place, library in enumerate(libraries):
                for name, cost in operations(library):
                    costs.setdefault(name, [[], []])[place].append(cost)
    rows = []
    for name, by_size in costs.items():
        clocks = zip(*(summed(each, statistics.median) for each in by_size), strict=True)
        rows.append([name, *(x for few, many in clocks for x in (few, many, many / few))])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description="Time versioned records.")
    parser.add_argument("--sources", type=int, nargs=2, default=[1000, 100_000])
    sizes = parser.parse_args().sources
    os.environ["DELTOS_SEMANTIC"] = "off"

    places = {"RAM": RAM, "Disk": None} if RAM.is_dir() else {"Disk": None}
    measured = [published_workload(parent) for parent in places.values()]
    print_table(
        ["ms", "Published", *(f"{p}{c}" for p in places for c in ("", ", CPU", ", times faster"))],
        (
            [step, float(theirs), *(x for wall, cpu in ours for x in (wall, cpu, theirs / wall))]
            for (step, theirs), *ours in zip(PUBLISHED.items(), *measured, strict=True)
        ),
    )
    columns = [(*(f"{clock}, {size:,}" for size in sizes), "Ratio") for clock in ("Wall", "CPU")]
    print_table(["Median ms, by number of sources", *columns[0], *columns[1]], growth(sizes))


if __name__ == "__main__":
    main()
