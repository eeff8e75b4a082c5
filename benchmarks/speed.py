"""`context()` at size, beside plain FTS5 and hermes-local-memory.

    ./dev bench speed [--sizes 100000 1000000] [--stores DIR]

The history is invented, and its vectors are random: what they cost does not depend on what they
mean. Queries are embedded by the real model.
"""

import argparse
import multiprocessing
import random
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from deltos import Memory
from deltos.model.settings import DEFAULT_MODEL
from deltos.retrieval import embedding_models
from deltos.runtime import settings_file
from deltos.store import meta
from deltos.store.index import STATEMENTS_PER_ENTRY
from deltos.store.store import Store

from . import rivals, synthetic
from .measure import print_table, resident_megabytes, scratch, side_by_side

MODES = {"with the model": "on", "without": "off"}
_DIMENSIONS = 384


def build(folder: Path, size: int) -> Path:
    path = folder / str(size) / "memory.db"
    if not path.exists():
        synthetic.fill(path, synthetic.messages(size))
        add_random_vectors(path)
    return path


def add_random_vectors(path: Path) -> None:
    store = Store.open(path)
    with store._database.writing() as db:
        vector, bits = f"randomblob({_DIMENSIONS})", f"randomblob({_DIMENSIONS // 8})"
        sentences = f"iif(who = 'user', randomblob({2 * _DIMENSIONS}), x'')"
        db.execute(f"INSERT INTO vectors SELECT id, {vector}, {sentences} FROM entries")
        db.execute(f"INSERT INTO sketches SELECT id, id, space, {bits} FROM entries")
        db.execute(f"INSERT INTO term_vectors SELECT term, {vector} FROM vocabulary")
        db.execute(
            f"""INSERT INTO statement_vectors SELECT NULL, s.id, e.space, {vector}
                FROM statements s JOIN entries e ON e.id = s.id / {STATEMENTS_PER_ENTRY}"""
        )
        db.execute("UPDATE statements SET embedded = 1")
        db.execute("DELETE FROM unembedded")
        meta.put(db, "embedder", DEFAULT_MODEL)
    store.close()


def opened(path: Path, semantic: str) -> Memory:
    """Each mode reads the store through a link in a folder with its own settings."""
    link = path.parent / semantic / path.name
    settings_file.update(link, {"semantic": semantic})
    if not link.exists():
        link.symlink_to(path)
    return Memory.open(link)


def context(memory: Memory, prompt: str) -> None:
    block = memory.context(prompt, peer="user")
    assert block.reason is None, block.reason


def megabytes_in_use(path: Path, semantic: str, prompts: Sequence[str]) -> float:
    """Of a new process that has done nothing else."""
    with opened(path, semantic) as memory:
        for prompt in prompts:
            context(memory, prompt)
        return resident_megabytes()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", type=int, default=[100_000, 1_000_000])
    parser.add_argument("--stores", type=Path, help="keep the stores here between runs")
    arguments = parser.parse_args()
    embedding_models.fetch(DEFAULT_MODEL)
    prompts, rng = synthetic.questions(100), random.Random(3)
    long_prompts = [". ".join(synthetic.sentence(rng, 20) for _ in range(100)) for _ in range(10)]
    with scratch() as temporary, ExitStack() as stack:
        paths = {size: build(arguments.stores or temporary, size) for size in arguments.sizes}
        ours: dict[str, Callable[[str], object]] = {
            f"Deltos {mode}, {size:,}": partial(
                context, stack.enter_context(opened(path, semantic))
            )
            for size, path in paths.items()
            for mode, semantic in MODES.items()
        }
        size = min(paths)
        theirs = {
            f"{name}, {size:,}": rivals.RIVALS[name](paths[size].parent, synthetic.messages(size))
            for name in ("plain FTS5", "hermes-local-memory")
        }
        side_by_side(ours | theirs, synthetic.questions(103)[100:])  # loads the vectors
        usual = side_by_side(ours | theirs, prompts, time.process_time)
        long = side_by_side(ours, long_prompts, time.process_time)
        print_table(
            ("Messages", "Median, ms", "2,000 words, ms"),
            [(name, usual[name], long.get(name, "")) for name in usual],
        )
        with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
            used = [
                (mode, pool.apply(megabytes_in_use, (paths[size], s, prompts)))
                for mode, s in MODES.items()
            ]
        print_table((f"At {size:,} messages", "Whole process, MB"), used)


if __name__ == "__main__":
    main()
