"""Carrying out the steps of an import: for real, or as a rehearsal on a copy."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Protocol

from ...model import time
from ...model.people import OPERATOR
from ...runtime.engine import Engine
from ...store import migrations
from ...store.backup import back_up_automatically
from ...store.changeset import ChangeMeta, Changeset
from ...store.database import named_failures
from .plan import Progress
from .writer import Step

_REHEARSED_AT_ONCE = 1000


class Work(Protocol):
    def __len__(self) -> int: ...
    def __iter__(self) -> Iterator[Step]: ...


@dataclass(frozen=True, slots=True)
class Done:
    #: What `deltos undo` takes, if anything was changed.
    run: str | None = None
    backup: Path | None = None


def carry_out(
    engine: Engine, intent: ChangeMeta, work: Sequence[Work], *, backup: bool, progress: Progress
) -> Done:
    steps = _counted(work, "Rehearsing" if intent.dry_run else "Importing", progress)
    if intent.dry_run:
        _rehearse(engine, intent, steps)
        return Done()
    store = engine.store(create=True)
    with store.read(OPERATOR) as gate:
        is_empty = gate.newest_id == 0
    kept = back_up_automatically(store, "before-import") if backup and not is_empty else None
    run = store.write_each(intent, steps, lambda change, step: step(change))
    with store.read(OPERATOR) as gate:
        changed = gate.db.execute("SELECT 1 FROM changesets WHERE run = ?", (run,)).fetchone()
    return Done(run if changed else None, kept)


def _rehearse(engine: Engine, intent: ChangeMeta, steps: Iterator[Step]) -> None:
    """On a nameless copy. Rolling back in the store itself would lock out live turns."""
    with named_failures(engine.path), closing(sqlite3.connect("", isolation_level=None)) as copy:
        if engine.path.exists():
            with engine.store().read(OPERATOR) as gate:
                gate.db.backup(copy)
        copy.execute("PRAGMA journal_mode = OFF")
        copy.execute("BEGIN")
        migrations.migrate(copy, engine.path)
        while batch := list(islice(steps, _REHEARSED_AT_ONCE)):
            change = Changeset(copy, intent, time.now())
            for step in batch:
                step(change)


def _counted(work: Sequence[Work], task: str, progress: Progress) -> Iterator[Step]:
    total = sum(map(len, work))
    for done, step in enumerate(chain.from_iterable(work)):
        if done % 500 == 0:
            progress(task, done, total)
        yield step
