"""Keeping an index outside the store in step with it."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from ..delivery import feed
from ..model.errors import Forbidden, InvalidInput
from .base import InWorkspace, Positional, ReadsFiles, RequestContext, operation
from .input_files import json_rows, read_text

_MAX_LIST_BYTES = 256 << 20


class FeedPageParams(InWorkspace):
    limit: int = Field(500, ge=1, le=10_000, description="How many records at most")


class ChangesParams(FeedPageParams):
    cursor: str | None = Field(None, description="From the last page; without it, list everything")


@operation("changes", for_viewers=True)
def changes(ctx: RequestContext, params: ChangesParams) -> feed.Page:
    """List what an outside index must add and remove. Any page can be applied twice."""
    if not ctx.viewer.is_operator:  # which it still is when it is confined to a workspace
        raise Forbidden("the feed holds everyone's records, so it cannot be read as one person")
    with ctx.read() as gate:
        return feed.page(gate, ctx.workspace(params.workspace), params.cursor, params.limit)


class ReconcileParams(ReadsFiles, FeedPageParams):
    file: Annotated[Path | None, Positional()] = Field(
        None, description="The refs that the index holds, one a line or a JSON list; - for stdin"
    )
    ref: list[str] = Field([], description="A ref that the index holds")


@operation("reconcile")
def reconcile(ctx: RequestContext, params: ReconcileParams) -> feed.Repair:
    """Compare an outside index with the store: what it must remove, and what it lacks."""
    refs = [*params.ref, *(_listed(params.file) if params.file else ())]
    with ctx.read() as gate:
        return feed.reconcile(gate, ctx.workspace(params.workspace), refs, params.limit)


def _listed(path: Path) -> list[str]:
    text = read_text(path, _MAX_LIST_BYTES)
    if text.lstrip().startswith(("[", '"')):
        found = json_rows(text, path)
    else:
        lines = enumerate(map(str.strip, text.split("\n")), 1)
        found = [(f"{path}, line {number}", line) for number, line in lines if line]
    refs = []
    for where, ref in found:
        if not (isinstance(ref, str) and "/" in ref and "@" in ref and " " not in ref):
            raise InvalidInput(f"{where}: expected a whole ref, as `deltos changes` gives it")
        refs.append(ref)
    return refs
