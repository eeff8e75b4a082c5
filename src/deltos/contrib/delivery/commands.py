"""The commands that render and deliver reviewed facts, and that feed an outside index."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from ...model.errors import Forbidden, InvalidInput
from ...operations.base import (
    Effect,
    InWorkspace,
    Name,
    Positional,
    ReadsFiles,
    RequestContext,
    operation,
)
from ...operations.input_files import json_rows, read_json, read_text
from ...store.gate import Gate
from . import feed
from .results import Admission, NotRendered, Rendered, RenderStatus, Unrenderable

if TYPE_CHECKING:
    from .authority import Authority, HostAuthority


def authority_for(
    ctx: RequestContext, peer: str | None, host: "HostAuthority | None" = None
) -> "Authority":
    """The store's read gate as `peer` meets it, narrowed by the application's own authority."""
    from .authority import Authority

    @contextmanager
    def read() -> Iterator[Gate]:
        with ctx.as_peer(peer).read() as gate:
            yield gate

    return Authority(read, host)


class Render(ReadsFiles):
    request: Annotated[Path, Positional()] = Field(description="A JSON file, or - for stdin")
    peer: Name | None = Field(None, description="Use only sources that this person may see")


@operation("render", failed=lambda result: result.status is not RenderStatus.OK)
def render(ctx: RequestContext, params: Render) -> Rendered | NotRendered:
    """Turn reviewed facts into cited text from fixed templates, while their sources stand."""
    from . import renderer

    try:
        request = _read_request(params.request)
    except Unrenderable as refusal:
        return refusal.result
    return renderer.render(request, authority_for(ctx, params.peer))


class Admit(Render):
    file: Path | None = Field(None, description="Deliver by appending a line to this file")
    url: str | None = Field(
        None, description="Deliver by POST to this URL; a bearer token is DELTOS_SINK_TOKEN"
    )
    timeout: float = Field(10, gt=0, le=3600, description="Seconds to wait for the sink")


@operation("admit", Effect.WRITES, failed=lambda result: not result.delivered)
def admit(ctx: RequestContext, params: Admit) -> Admission:
    """Check a reviewed dossier, then deliver its card, or a notice, exactly once."""
    from . import admission
    from .handoff import Sink
    from .sinks import FileSink, HttpSink

    sink: Sink
    if params.file and not params.url:
        sink = FileSink(params.file)
    elif params.url and not params.file:
        token = os.environ.get("DELTOS_SINK_TOKEN")
        sink = HttpSink(params.url, token=token, timeout=params.timeout)
    else:
        raise InvalidInput("say where to deliver, with either --file or --url")
    try:
        request = _read_request(params.request)
    except Unrenderable as refusal:
        return admission.refuse(refusal.result)
    return admission.admit(request, authority_for(ctx, params.peer), sink, timeout=params.timeout)


def _read_request(path: Path) -> object:
    from .requests import Numeral, invalid

    try:
        return read_json(path, parse_float=Numeral)
    except InvalidInput as error:
        raise invalid("request", str(error)) from error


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
