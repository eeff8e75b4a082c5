"""The CPU time of one forgetting in a large store, against one of a tenth of its size."""

import argparse
import random
import statistics
import time
from collections.abc import Callable
from pathlib import Path

from deltos import Memory
from deltos.model.people import Audience
from deltos.model.records import Draft, Kind
from deltos.store.changeset import ChangeMeta, Changeset
from deltos.store.store import Store

from . import synthetic
from .measure import print_table, scratch

_REPEATS = 21


def with_turns(path: Path, count: int) -> None:
    synthetic.fill(path, synthetic.messages(2 * count, per_session=2 * count))


def with_facts(path: Path, count: int) -> None:
    rng, same = random.Random(3), {"author": "user", "subject": "user", "at": synthetic.START}

    def add(change: Changeset, _: int) -> None:
        change.people.ensure("user")
        text = synthetic.sentence(rng, rng.randint(5, 10))
        change.put(Draft(kind=Kind.FACT, text=text, audience=Audience.person("user"), **same))

    store = Store.open(path)
    store.write_each(ChangeMeta("benchmark", "import"), range(count), add)
    store.close()


def targets(memory: Memory, listing: str, by: str) -> list[dict[str, object]]:
    """Records from all over the store, each named by its ref, its first sentence or its place."""
    found = [each for each in memory.run(listing, limit=100_000) if each.get("role") != "assistant"]
    chosen = random.Random(4).sample(found, _REPEATS)
    if by == "last turn":
        return [{"session": each["session_id"], "last": 1} for each in chosen]
    if by == "ref":
        return [{"what": [each["ref"]]} for each in chosen]
    return [{"about": each["content"].partition(".")[0], "all": True} for each in chosen]


def compare(
    folder: Path, fill: Callable[[Path, int], None], listing: str, size: int
) -> list[tuple[object, ...]]:
    """The two stores take turns, so that a busy machine slows both alike."""
    paths = [folder / f"{listing}-{count}" / "memory.db" for count in (size // 10, size)]
    fill(paths[0], size // 10)
    fill(paths[1], size)
    rows = []
    with Memory.open(paths[0]) as small, Memory.open(paths[1]) as large:
        for memory in (small, large):
            memory.run("config", key="semantic", value="off")
        for by in ("ref", "description", *["last turn"] * (listing == "messages")):
            times: dict[Memory, list[float]] = {small: [], large: []}
            for pair in zip(*(targets(each, listing, by) for each in times), strict=True):
                for memory, target in zip(times, pair, strict=True):
                    start = time.process_time()
                    memory.run("forget", apply=True, **target)
                    times[memory].append(1000 * (time.process_time() - start))
            tenth, whole = map(statistics.median, times.values())
            unit = "turns in one conversation" if listing == "messages" else "facts"
            rows.append((f"{size:,} {unit}, by {by}", tenth, whole, round(whole / tenth, 1)))
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=20_000)
    parser.add_argument("--facts", type=int, default=10_000)
    arguments = parser.parse_args()
    with scratch() as folder:
        rows = compare(folder, with_turns, "messages", arguments.turns)
        rows += compare(folder, with_facts, "facts", arguments.facts)
    print_table(("CPU ms", "A tenth", "The whole", "Ratio"), rows)


if __name__ == "__main__":
    main()
