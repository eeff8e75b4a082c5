"""`deltos demo`."""

import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from pydantic import Field

from ...model.errors import InvalidInput
from ...operations.base import Params, RequestContext, operation
from ...runtime.home import Home
from ..output import say
from ..views import view


class DemoParams(Params):
    directory: Path | None = Field(None, description="Keep the demo's store here, to explore it")


@dataclass(frozen=True, slots=True)
class Told:
    checked: list[str]
    store: Path | None
    #: Each line with its style.
    transcript: list[tuple[str, str]]


@operation("demo")
def demo(ctx: RequestContext, params: DemoParams) -> Told:
    """Watch a short story with invented people, run through the real code and checked."""
    from ...demo.story import Story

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
    return Told(story.checked, home.store if params.directory else None, transcript)


@view.register
def _told(told: Told) -> None:
    for line, style in told.transcript:
        say(line, style)
    say(f"\nAll {len(told.checked)} checks passed.", "bold green")
    if told.store:
        say(f"Explore it: deltos --db {told.store} messages")
