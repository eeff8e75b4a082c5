"""The commands that keep running: `deltos serve` and `deltos mcp`."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path

from pydantic import Field

from ...model.errors import DeltosError, InvalidInput, MissingExtra
from ...model.people import OWNER, Viewer
from ...operations.admin import GrantParams
from ...operations.base import Effect, Name, RequestContext, operation
from ...runtime import tokens
from ...runtime.engine import START_SECONDS, Engine, warm
from ...store.files import side_file, write_atomically
from ..http import protocol
from ..http.protocol import DEFAULT_PORT, PREFIX
from .output import note, say

_MIN_PUBLIC_TOKEN_LENGTH = 32


class ServeParams(GrantParams):
    """The parameters of `serve`."""

    port: int = Field(DEFAULT_PORT, ge=0, le=65535, description="The port; 0 takes a free one")
    host: Name = Field("127.0.0.1", description="The address to listen on")
    allow_host: list[Name] = Field([], description="Also answer to this host name")
    read_only: bool = Field(False, description="Serve only recall, context, typed search, status")
    max_results: int | None = Field(None, ge=1, description="The most results in one answer")
    max_chars: int | None = Field(None, ge=300, description="The longest context or recalled text")

    @property
    def limits(self) -> protocol.RequestLimits:
        usual = protocol.READ_ONLY if self.read_only else protocol.FULL
        return replace(
            usual, results=self.max_results or usual.results, chars=self.max_chars or usual.chars
        )


@dataclass(frozen=True, slots=True)
class ServerAddress:
    """Where a server that has begun to listen is reached, and with which token."""

    url: str
    #: The link that signs a browser in.
    inspector: str | None
    #: A generated token is in one of these. DELTOS_TOKEN is never repeated.
    token: str | None = None
    token_file: Path | None = None


@operation("serve", Effect.WRITES)
def serve(ctx: RequestContext, params: ServeParams) -> None:
    """Serve the inspector and the HTTP API.

    The bearer token is DELTOS_TOKEN, else a new one. With --peer, --workspace or --read-only
    that token is confined, and there is no inspector.
    """
    if not all(map(find_spec, ("fastapi", "uvicorn", "jinja2"))):
        raise MissingExtra("server", "`deltos serve`")

    from ..http.app import create_app
    from ..http.server import Site, is_local, listen, server_for, url_of

    grant = params.grant(ctx, "server")
    with ExitStack() as stack:
        listener = stack.enter_context(listen(params.host, params.port))
        given = _given_token(public=not is_local(listener))
        token = given or tokens.generate()
        engine = stack.enter_context(
            closing(Engine(ctx.engine.path, ctx.engine.host, resident=True))
        )
        site = stack.enter_context(closing(Site(engine, token, grant, params.limits)))
        server = server_for(create_app(site, [params.host, *params.allow_host]))
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # so that the stack unwinds
        _warn_if_unavailable(engine)
        warm(engine, START_SECONDS)
        if not is_local(listener):
            note("Other machines can connect, without encryption. Use a TLS proxy or a VPN.")
        url = url_of(listener)
        link = f"{url}/signin?code={site.auth.link_code}" if site.has_inspector else None
        started = ServerAddress(url, link)
        if not given and sys.stdout.isatty():
            started = replace(started, token=token)
        elif not given:  # The output is probably a log.
            file = side_file(engine.path, f"token-{listener.getsockname()[1]}")
            started = replace(started, token_file=stack.enter_context(_token_file(file, token)))
        ctx.announce(started)
        server.run([listener])


def show_address(started: ServerAddress) -> None:
    """Print plain lines, because a table would fold the link on a narrow terminal."""
    if started.inspector:
        say(f"Inspector  {started.inspector}")
    say(f"API        {started.url}{PREFIX}")
    elsewhere = f"in {started.token_file}" if started.token_file else "from DELTOS_TOKEN"
    say(f"Token      {started.token or elsewhere}")


def _given_token(*, public: bool) -> str:
    token = os.environ.get("DELTOS_TOKEN", "").strip()
    if not (token.isascii() and token.isprintable()):
        raise InvalidInput("DELTOS_TOKEN must be one line of ASCII, since it travels in a header")
    if public and 0 < len(token) < _MIN_PUBLIC_TOKEN_LENGTH:
        raise InvalidInput(
            f"DELTOS_TOKEN needs {_MIN_PUBLIC_TOKEN_LENGTH} characters or more when other machines "
            "can connect; unset it to have one generated"
        )
    return token


def _warn_if_unavailable(engine: Engine) -> None:
    try:
        engine.store()
    except DeltosError as error:
        note(f"Requests will get 503 for now: {error}")


@contextmanager
def _token_file(file: Path, token: str) -> Iterator[Path]:
    write_atomically(file, token)
    try:
        yield file
    finally:
        file.unlink(missing_ok=True)


@operation("mcp", Effect.WRITES)
def mcp(ctx: RequestContext, params: GrantParams) -> None:
    """Give this memory to an MCP client over stdio, as the owner or as --peer."""
    if not find_spec("mcp"):
        raise MissingExtra("mcp", "`deltos mcp`")

    from ..mcp import serve

    grant = params.grant(ctx, "mcp")
    viewer = Viewer(grant.peer or OWNER, workspace=grant.workspace)
    with closing(Engine(ctx.engine.path, ctx.engine.host, resident=True)) as engine:
        serve(RequestContext(engine, viewer, actor="mcp", by_model=True, read_only=grant.read_only))
