"""Timing, memory and reporting, shared by the benchmarks."""

import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import psutil

T = TypeVar("T")


@contextmanager
def scratch(parent: Path | None = None) -> Iterator[Path]:
    """A folder for stores, which also takes their witnesses."""
    with tempfile.TemporaryDirectory(prefix="deltos-bench-", dir=parent) as folder:
        os.environ["XDG_STATE_HOME"] = str(Path(folder, "state"))
        yield Path(folder)


def side_by_side(
    rivals: Mapping[str, Callable[[T], object]],
    inputs: Iterable[T],
    clock: Callable[[], float] = time.perf_counter,
) -> dict[str, float]:
    """Median milliseconds. The rivals take turns, so a busy machine slows them all alike."""
    times: dict[str, list[float]] = {name: [] for name in rivals}
    for value in inputs:
        for name, run in rivals.items():
            start = clock()
            run(value)
            times[name].append(1000 * (clock() - start))
    return {name: statistics.median(each) for name, each in times.items()}


def resident_megabytes() -> float:
    return psutil.Process().memory_info().rss / 1e6


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """As Markdown, ready for the docs."""
    print(f"\n| {' | '.join(headers)} |\n|{'---|' * len(headers)}")
    for row in rows:
        print(f"| {' | '.join(map(_cell, row))} |", flush=True)


def _cell(value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    return f"{value:.3g}" if value < 999 else f"{value:,.0f}"
