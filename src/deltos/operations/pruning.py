"""Removing records by age or by kind, without forgetting them."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from ..forgetting import wholesale
from ..model import time
from ..model.errors import InvalidInput
from ..model.records import TYPED, Kind, Record, Standing
from ..store.backup import back_up_automatically
from ..store.changeset import Changeset
from .base import Call, Effect, InWorkspace, Positional, Previewed, operation


class Prune(Previewed):
    older_than: int | None = Field(
        None, ge=0, le=36_500, description="Age in days; by default the retention_days setting"
    )


@dataclass(frozen=True, slots=True)
class Removed:
    mode: str
    count: int
    backup: Path | None = None


@operation("prune", Effect.DESTROYS)
def prune(call: Call, params: Prune) -> Removed:
    """Remove old messages, except in open or pinned sessions. Facts made from them stay."""
    days = call.settings.retention_days if params.older_than is None else params.older_than
    if days is None:
        raise InvalidInput("give --older-than DAYS, or set retention_days")
    pages = wholesale.older_than(call.store, time.now() - timedelta(days))
    return Removed(params.mode, _drop(call, "prune", pages, params.apply))


_TARGETS = {
    "messages": {Kind.MESSAGE},
    "facts": {Kind.FACT, Kind.CARD},
    "cards": {Kind.CARD},
    "summaries": {Kind.SUMMARY},
    "records": TYPED,
    "all": frozenset(Kind),
}


class Reset(Previewed, InWorkspace):
    target: Annotated[
        Literal["messages", "facts", "cards", "summaries", "records", "all"],
        Positional(also_flag=True),
    ] = Field(description="What to remove; `records` are the typed ones")


@operation("reset", Effect.DESTROYS)
def reset(call: Call, params: Reset) -> Removed:
    """Start afresh with one kind of memory, or with all, after an automatic backup.

    People and what was forgotten are kept. What is removed can be imported again.
    """
    backup = back_up_automatically(call.store, "before-reset") if params.apply else None
    pages = wholesale.of_kinds(
        call.store, _TARGETS[params.target], call.workspace(params.workspace)
    )
    return Removed(params.mode, _drop(call, "reset", pages, params.apply), backup)


def _drop(call: Call, action: str, pages: Iterable[list[Record]], apply: bool) -> int:
    count = 0

    def drop(change: Changeset, page: list[Record]) -> None:
        nonlocal count
        change.drop(page)
        count += sum(record.standing is Standing.CURRENT for record in page)
        call.progress("Removing", count, None)

    call.store.write_each(call.intent(action, apply=apply), pages, drop)
    return count
