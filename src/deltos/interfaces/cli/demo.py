"""`deltos demo`: the four promises, shown and checked with two invented people."""

import json
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from pydantic import Field

from ...hosts.hermes.home import Home
from ...hosts.hermes.provider import DeltosProvider
from ...model.errors import DeltosError, InvalidInput
from ...operations.base import Params, RequestContext, operation
from ...runtime import settings_file
from ..python import Memory
from .output import say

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
