"""What checked delivery costs, and whether that grows with the store.

./dev bench delivery [--sources 1000 100000]
"""

import argparse
import random
import statistics
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from deltos import Delivery, Feed, FileSink, Memory
from deltos.model.people import EVERYONE
from deltos.model.records import Draft, Kind
from deltos.store.changeset import ChangeMeta, Changeset
from deltos.store.store import Store

from . import synthetic
from .measure import print_table, scratch, side_by_side

ROUNDS = 500
#: One source in this many is forgotten, so that the ledger grows with the store.
FORGOTTEN = 100


def fill(path: Path, count: int) -> list[str]:
    """Returns the refs that are still served."""
    rng, refs = random.Random(count), []

    def add(change: Changeset, number: int) -> None:
        text = synthetic.sentence(rng, 30)
        record = change.put(
            Draft(kind=Kind.DOCUMENT, text=text, author="user", audience=EVERYONE, at=change.now)
        )
        if number % FORGOTTEN:
            refs.append(record.ref)
        else:
            change.withdraw([record])

    store = Store.open(path)
    store.write_each(ChangeMeta("benchmark", "import"), range(count), add)
    store.close()
    return refs


def card(sources: list[str]) -> dict[str, object]:
    facts = [
        {"subject": "Four 7", "property": f"mesure {n}", "value": n, "source": ref, "span": [0, 20]}
        for n, ref in enumerate(sources)
    ]
    dossier = {"reviewer": "benchmark", "status": "supported", "necessary_source_ids": sources}
    return {"language": "fr", "facts": facts, "dossier": dossier}


def acknowledge(envelope) -> dict[str, str]:
    return {"status": "received", "body_sha256": envelope.body_sha256}


def steps(memory: Memory, refs: list[str], folder: Path) -> dict[str, Callable[[int], None]]:
    """Each round has sources of its own, drawn from the whole store. A wrong answer stops it."""
    delivery, feed, file = Delivery(memory), Feed(memory), FileSink(folder / "out.jsonl")
    rng = random.Random(0)
    cursor = [page.cursor for page in feed.pages(limit=10_000)][-1]
    for number in range(10):
        memory.put(f"A later source, number {number}")

    def render(request: dict[str, object]) -> None:
        assert len(delivery.render({"language": "fr", "facts": request["facts"]}).segments) == 4

    def admit(request: dict[str, object], sink=acknowledge) -> None:
        assert delivery.admit(request, sink).delivered

    def both(_: int) -> None:
        request = card(rng.sample(refs, 4))
        render(request)
        admit(request)

    def follow(_: int) -> None:
        assert len(next(feed.pages(cursor)).upserts) == 10

    def serve(_: int) -> None:
        assert len(feed.serve(rng.sample(refs, 10))) == 10

    return {
        "render a four-fact card": lambda _: render(card(rng.sample(refs, 4))),
        "admit it, which renders it too": lambda _: admit(card(rng.sample(refs, 4))),
        "render, then admit": both,
        "admit to the file sink, with its fsync": lambda _: admit(card(rng.sample(refs, 4)), file),
        "read ten changes from the feed": follow,
        "serve ten hits of an outside index": serve,
    }


def measured(rivals: dict[str, Callable[[int], None]]) -> list[float]:
    """The median wall times, then the median CPU times, each pair followed by its ratio."""
    spent: dict[str, list[float]] = {name: [] for name in rivals}

    def metered(name: str, number: int) -> None:
        start = time.thread_time()
        rivals[name](number)
        spent[name].append(1000 * (time.thread_time() - start))

    wall = side_by_side({name: partial(metered, name) for name in rivals}, range(ROUNDS))
    pairs = wall.values(), map(statistics.median, spent.values())
    return [figure for few, many in pairs for figure in (few, many, many / few)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sources", type=int, nargs=2, default=[1000, 100_000])
    with scratch() as folder, ExitStack() as stack:
        by_size = {}
        for size in parser.parse_args().sources:
            path = folder / f"{size}.db"
            refs = fill(path, size)
            by_size[f"{size:,}"] = steps(stack.enter_context(Memory.open(path)), refs, folder)
        rows = [
            (step, *measured({size: each[step] for size, each in by_size.items()}))
            for step in next(iter(by_size.values()))
        ]
    columns = [(*(f"{clock}, {size}" for size in by_size), "Ratio") for clock in ("Wall", "CPU")]
    print_table(("Median ms, by number of sources", *columns[0], *columns[1]), rows)


if __name__ == "__main__":
    main()
