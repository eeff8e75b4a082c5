"""`deltos index` on real text, beside another checkout: whole processes, taking turns."""

import argparse
import json
import os
import resource
import sqlite3
import statistics
import subprocess
import sys
import time
import tomllib
from contextlib import closing
from itertools import islice
from pathlib import Path

from deltos.model.settings import DEFAULT_MODEL, Settings
from deltos.retrieval import embedding_models
from deltos.retrieval.dense import ModelRetriever, usable_cores
from deltos.store.store import Store

from .cases import merged, read_cases
from .measure import print_table, scratch

HERE = Path(__file__).parent.parent


def deltos(checkout: Path, store: Path, *words: str, semantic: str = "on") -> tuple[float, float]:
    """Run a checkout's command, and return its seconds on the clock and on the CPU."""

    def cpu() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    project = tomllib.loads((checkout / "pyproject.toml").read_text())["project"]
    module, function = project["scripts"]["deltos"].split(":")
    script = f"import sys, {module}; sys.exit({module}.{function}())"
    start, cpu_before = time.perf_counter(), cpu()
    subprocess.run(
        [sys.executable, "-c", script, "--db", str(store), *words],
        env=os.environ
        | {"PYTHONPATH": str(checkout.resolve() / "src"), "DELTOS_SEMANTIC": semantic},
        stdout=subprocess.DEVNULL,
        check=True,
    )
    return time.perf_counter() - start, cpu() - cpu_before


def passage_vectors(store: Path) -> dict[str, bytes]:
    with closing(sqlite3.connect(store)) as db:
        return dict(db.execute("SELECT text, passages FROM vectors JOIN versions ON id = entry"))


def shares_until_statements(path: Path) -> tuple[float, float]:
    """Return the shares of a run that pass until statements are embedded, and are searched."""
    embedding_models.prepare(DEFAULT_MODEL)
    start, commits = time.perf_counter(), []
    with closing(Store.open(path)) as store:
        ModelRetriever(store, Settings(), wait=True).work(
            workers=usable_cores(),
            progress=lambda task, *_: commits.append((task, time.perf_counter() - start)),
        )
    # A search uses vectors from the first commit of records on, which follows the statements.
    first = [task for task, _ in commits].index("Embedding")
    whole = commits[-1][1]
    return (commits[first - 1][1] if first else 0) / whole, commits[first][1] / whole


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path, help="a case file")
    parser.add_argument("other", type=Path, help="a checkout to compare with, such as a release")
    parser.add_argument("--histories", type=int, default=3, help="how many go into the one store")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    embedding_models.fetch(DEFAULT_MODEL)
    case = merged("all", list(islice(read_cases(arguments.cases), arguments.histories)))
    checkouts = {"This checkout": HERE, "The other": arguments.other}
    runs: dict[str, list[tuple[float, float]]] = {name: [] for name in checkouts}
    vectors = {}
    with scratch() as folder:
        lines = folder / "messages.jsonl"
        lines.write_text("".join(json.dumps(line) + "\n" for line in case.messages))

        def imported(checkout: Path, name: str) -> Path:
            store = folder / name / "memory.db"
            deltos(checkout, store, "import", "jsonl", str(lines), "--apply")
            return store

        for number in range(arguments.rounds):
            for name, checkout in checkouts.items():
                store = imported(checkout, f"{name} {number}")
                runs[name].append(deltos(checkout, store, "index"))
                vectors[name] = passage_vectors(store)
        embedded, searched = shares_until_statements(imported(HERE, "order"))
    ours, theirs = (list(map(statistics.median, zip(*r, strict=True))) for r in runs.values())
    print(f"{len(case.messages):,} messages, {usable_cores()} cores")
    print_table(
        ("", *checkouts, "Times less"),
        [
            (label, here, there, there / here)
            for label, here, there in zip(("Seconds", "CPU seconds"), ours, theirs, strict=True)
        ],
    )
    new, old = vectors.values()
    same = sum(new.get(text) == blob for text, blob in old.items())
    print(f"\nTexts whose passages have identical vectors: {same:,} of {len(old):,}")
    print(f"Statements are embedded after {embedded:.1%} of the run, searched after {searched:.1%}")


if __name__ == "__main__":
    main()
