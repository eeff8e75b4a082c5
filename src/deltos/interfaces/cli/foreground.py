"""The commands that hold the terminal and speak while they run: `serve`, `mcp` and `demo`."""

import json
import os
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from typing import Any

from pydantic import Field

from ...hosts.hermes.home import Home
from ...hosts.hermes.provider import DeltosProvider
from ...model.errors import DeltosError, InvalidInput, MissingExtra
from ...model.people import OWNER, Viewer
from ...operations.admin import GrantParams
from ...operations.base import Effect, Name, Params, RequestContext, operation
from ...runtime import settings_file, tokens
from ...runtime.engine import START_SECONDS, Engine, warm
from ...store.files import side_file, write_atomically
from ..http import protocol
from ..http.protocol import DEFAULT_PORT, PREFIX
from ..python import Memory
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


# `deltos demo`: the four promises, shown and checked with two invented people

#: Prints a line in a style.
Narrator = Callable[[str, str], None]

_ACCOUNTS = {"Odile": "1001", "Caspar": "1002"}


class DemoFailed(DeltosError):
    """One of the demo's claims did not hold."""

    code = "demo_failed"


class Story:
    """Calls the provider as Hermes would, and checks each thing that it claims."""

    def __init__(self, folder: Path, narrate: Narrator) -> None:
        self.checked: list[str] = []
        self._home = Home(folder)
        self._narrate = narrate
        self._sessions = count(1)

    def tell(self) -> None:
        settings_file.update(self._home.store, {"semantic": "off"})  # needs no download
        # The witness stays in the folder too, so that the demo leaves nothing elsewhere.
        with Memory.open(self._home.store, witness=self._home.root / "witness") as memory:
            self._finding()
            self._keeping_quiet()
            self._tracing(memory)
            self._forgetting(memory)

    def _finding(self) -> None:
        self._chapter("1. It finds what matters")
        self._turn("Odile", "I lock my bicycle behind the bakery on Quince Lane.", "Good to know.")
        self._turn("Odile", "whats a good film? btw im allergic to peanuts", "Try Metropolis.")
        self._narrate("Another day, in a new conversation. Nobody calls a tool.", "")
        block = self._turn("Odile", "Give me a recipe for satay sauce")
        self._check("the allergy reaches the recipe", "peanuts" in block and "film" not in block)
        block = self._turn("Odile", "Where is my bicycle?")
        self._check("Hermes is told about the bakery", "bakery" in block)
        block = self._turn("Odile", "What is a good way to retry a request?")
        self._check("and only her profile, when nothing else matters", "film" not in block)

    def _keeping_quiet(self) -> None:
        self._chapter("2. It tells only those who may know")
        block = self._turn("Caspar", "Where does Odile lock the bicycle?")
        self._check("Caspar, on the same gateway, learns nothing", "bakery" not in block)
        block = self._turn("Odile", "Who has seen my bicycle?", group=True)
        self._check("nor does a group, even when Odile asks", "bakery" not in block)

    def _tracing(self, memory: Memory) -> None:
        self._chapter("3. Every line can be traced")
        self._turn(
            "Odile",
            "I collect stamps.",
            "Stamp collecting is a fine hobby.",
            tool=("memory_conclude", {"content": "Collects stamps"}),
        )
        fact = memory.recall("stamps", kind=["fact"]).items[0]
        (source,) = (parent.version for parent in memory.explain(fact.ref).parents)
        self._narrate(f"$ deltos explain {fact.ref.short}", "cyan")
        self._narrate(f'  "{fact.text}" comes from "{source.text}", said by {source.author}', "")
        self._check("the fact points at Odile's own words", source.text == "I collect stamps.")

    def _forgetting(self, memory: Memory) -> None:
        self._chapter("4. What is forgotten stays so")
        backup = self._home.root / "backup.db"
        memory.backup(backup)
        self._narrate("$ deltos backup backup.db", "cyan")
        forget = "memory_forget", {"query": "collect stamps", "apply": True}
        self._turn("Odile", "Forget that I collect stamps.", "Done: no more stamps.", tool=forget)

        def is_gone() -> bool:
            return "tamp" not in json.dumps([memory.run("messages"), memory.run("facts")])

        self._check("the fact, her words, the echo and the request are gone", is_gone())
        restored = memory.restore(backup, apply=True)
        self._narrate("$ deltos restore backup.db --apply", "cyan")
        self._narrate(f"  {restored.records} records restored, {restored.blocked} held back", "")
        self._check("the older backup does not bring them back", is_gone() and restored.blocked > 0)
        self._check("and the rest is there", "bakery" in memory.recall("lock bakery").items[0].text)

    def _open(self, name: str, *, group: bool = False) -> DeltosProvider:
        provider = DeltosProvider()
        provider.initialize(
            f"demo-{next(self._sessions)}",
            hermes_home=str(self._home.root),
            platform="telegram",
            user_id=_ACCOUNTS[name],
            user_name=name,
            chat_id="choir" if group else _ACCOUNTS[name],
            chat_type="group" if group else "dm",
        )
        return provider

    def _turn(
        self,
        name: str,
        said: str,
        reply: str | None = None,
        *,
        group: bool = False,
        tool: tuple[str, dict[str, Any]] | None = None,
    ) -> str:
        """Play one turn in a new conversation. Without a `reply`, show what Hermes is told."""
        chat = self._open(name, group=group)
        self._narrate(f"{name}{' (in a group)' * group}: {said}", "")
        chat.on_turn_start(1, said)
        block = chat.prefetch(said)
        if tool:
            self._narrate(f"  (Hermes calls {tool[0]})", "dim")
            chat.handle_tool_call(*tool)
        if reply is None:
            for line in block.splitlines() or ["(nothing is injected)"]:
                self._narrate(f"  | {line}", "dim")
        else:
            self._narrate(f"Hermes: {reply}", "")
            chat.sync_turn(said, reply)
        chat.shutdown()
        return block

    def _chapter(self, title: str) -> None:
        self._narrate(f"\n{title}", "bold")

    def _check(self, claim: str, holds: bool) -> None:
        if not holds:
            raise DemoFailed(f"the demo's check failed: {claim}")
        self.checked.append(claim)
        self._narrate(f"  ok: {claim}", "green")


class DemoParams(Params):
    """The parameters of `demo`."""

    directory: Path | None = Field(None, description="Keep the demo's store here, to explore it")


@dataclass(frozen=True, slots=True)
class DemoResult:
    """The claims that the demo checked, and the story that it printed."""

    checked: list[str]
    store: Path | None
    #: Each line with its style.
    transcript: list[tuple[str, str]]


@operation("demo")
def demo(ctx: RequestContext, params: DemoParams) -> DemoResult:
    """Watch a short story with invented people, run through the real code and checked."""

    transcript: list[tuple[str, str]] = []
    with ExitStack() as stack:
        folder = params.directory or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        home = Home(folder.expanduser().absolute())
        if home.store.exists() or home.config.exists():
            raise InvalidInput(
                f"{folder} holds a store or a Hermes home already; choose a new folder"
            )
        story = Story(home.root, lambda line, style: transcript.append((line, style)))
        story.tell()
    return DemoResult(story.checked, home.store if params.directory else None, transcript)


def show_demo(result: DemoResult) -> None:
    for line, style in result.transcript:
        say(line, style)
    say(f"\nAll {len(result.checked)} checks passed.", "bold green")
    if result.store:
        say(f"Explore it: deltos --db {result.store} messages")
