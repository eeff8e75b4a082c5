"""What statements cost an import and a store, and what later words and plans cost a turn.

./dev bench overhead CASES.jsonl.xz ... [--cases 5]

Each is measured with the feature and with a stand-in that finds nothing, taking turns.
"""

import argparse
import sqlite3
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import islice
from pathlib import Path
from unittest.mock import patch

from .cases import Case, loaded, merged, read_cases
from .measure import print_table, scratch

_ROUNDS = 3
_STATEMENTS = {"deltos.store.index._classified": lambda *_: ([], 0.0)}
_TIME = {
    "deltos.retrieval.later_words.LaterWords.of": lambda *_, **__: [],
    "deltos.retrieval.lines.date_remark": lambda *_: "",
    "deltos.retrieval.profile.ahead": lambda *_: [],
}


@contextmanager
def replaced(stand_ins: dict) -> Iterator[None]:
    with ExitStack() as stack:
        for name, stand_in in stand_ins.items():
            stack.enter_context(patch(name, stand_in))
        yield


def import_cost(case: Case, stand_ins: dict) -> tuple[float, int]:
    """Return the CPU seconds of an import, and the bytes of the store."""
    with scratch() as folder, replaced(stand_ins):
        start = time.process_time()
        with loaded(case, folder, semantic=False):
            seconds = time.process_time() - start
        with closing(sqlite3.connect(folder / case.name / "memory.db")) as db:
            query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
            return seconds, db.execute(query).fetchone()[0]


def context_ratio(case: Case, *, semantic: bool) -> float:
    seconds = [0.0, 0.0]
    with scratch() as folder, loaded(case, folder, semantic=semantic) as memory:
        memory.context("warming up", peer=case.asker)
        for question in (case.questions * 60)[:120]:
            for side, stand_ins in enumerate(({}, _TIME)):
                with replaced(stand_ins):
                    start = time.process_time()
                    memory.context(question.text, peer=case.asker, now=case.now)
                    seconds[side] += time.process_time() - start
    return seconds[0] / seconds[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--cases", type=int, default=5, help="how many to merge into one store")
    arguments = parser.parse_args()
    rows = []
    for path in arguments.files:
        case = merged("merged", list(islice(read_cases(path), arguments.cases)))
        rounds = [(import_cost(case, {}), import_cost(case, _STATEMENTS)) for _ in range(_ROUNDS)]
        (seconds, size), (bare_seconds, bare_size) = map(min, zip(*rounds, strict=True))
        ratios = seconds / bare_seconds, size / bare_size
        ratios += context_ratio(case, semantic=True), context_ratio(case, semantic=False)
        rows.append((path.name.partition(".")[0], *(f"{ratio - 1:+.0%}" for ratio in ratios)))
    print_table(("", "Import", "Store", "A turn, with the model", "A turn, by words"), rows)


if __name__ == "__main__":
    main()
