"""Rendering reviewed facts, and handing them on."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from ..delivery.results import Admission, NotRendered, Rendered, RenderStatus, Unrenderable
from ..model.errors import InvalidInput
from ..store.gate import Gate
from .base import Effect, Name, Positional, ReadsFiles, RequestContext, operation
from .input_files import read_json

if TYPE_CHECKING:
    from ..delivery.authority import Authority, HostAuthority


def authority_for(
    ctx: RequestContext, peer: str | None, host: "HostAuthority | None" = None
) -> "Authority":
    """The store's read gate as `peer` meets it, narrowed by the application's own authority."""
    from ..delivery.authority import Authority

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
    from ..delivery import renderer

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
    from ..delivery import admission
    from ..delivery.handoff import Sink
    from ..delivery.sinks import FileSink, HttpSink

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
    from ..delivery.requests import Numeral, invalid

    try:
        return read_json(path, parse_float=Numeral)
    except InvalidInput as error:
        raise invalid("request", str(error)) from error
