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
from ..model.records import TYPED, Kind, Record, VersionState
from ..store.backup import back_up_automatically
from ..store.changeset import Changeset
from .base import Effect, InWorkspace, Positional, Previewed, RequestContext, operation


class PruneParams(Previewed):
    older_than: int | None = Field(
        None, ge=0, le=36_500, description="Age in days; by default the retention_days setting"
    )


@dataclass(frozen=True, slots=True)
class Removed:
    mode: str
    count: int
    backup: Path | None = None


@operation("prune", Effect.DESTROYS)
def prune(ctx: RequestContext, params: PruneParams) -> Removed:
    """Remove old messages, except in open or pinned sessions. Facts made from them stay."""
    days = ctx.settings.retention_days if params.older_than is None else params.older_than
    if days is None:
        raise InvalidInput("give --older-than DAYS, or set retention_days")
    pages = wholesale.older_than(ctx.store, time.now() - timedelta(days))
    return Removed(params.mode, _drop_pages(ctx, "prune", pages, params.apply))


_TARGETS = {
    "messages": {Kind.MESSAGE},
    "facts": {Kind.FACT, Kind.CARD},
    "cards": {Kind.CARD},
    "summaries": {Kind.SUMMARY},
    "records": TYPED,
    "all": frozenset(Kind),
}


class ResetParams(Previewed, InWorkspace):
    target: Annotated[
        Literal["messages", "facts", "cards", "summaries", "records", "all"],
        Positional(also_flag=True),
    ] = Field(description="What to remove; `records` are the typed ones")


@operation("reset", Effect.DESTROYS)
def reset(ctx: RequestContext, params: ResetParams) -> Removed:
    """Start afresh with one kind of memory, or with all, after an automatic backup.

    People and what was forgotten are kept. What is removed can be imported again.
    """
    backup = back_up_automatically(ctx.store, "before-reset") if params.apply else None
    pages = wholesale.of_kinds(ctx.store, _TARGETS[params.target], ctx.workspace(params.workspace))
    return Removed(params.mode, _drop_pages(ctx, "reset", pages, params.apply), backup)


def _drop_pages(
    ctx: RequestContext, action: str, pages: Iterable[list[Record]], apply: bool
) -> int:
    count = 0

    def drop(change: Changeset, page: list[Record]) -> None:
        nonlocal count
        change.drop(page)
        count += sum(record.state is VersionState.CURRENT for record in page)
        ctx.progress("Removing", count, None)

    ctx.store.write_each(ctx.intent(action, apply=apply), pages, drop)
    return count
