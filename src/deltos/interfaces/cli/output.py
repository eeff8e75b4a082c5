"""Printing for people. Stored text is never read as markup or as terminal controls."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, TaskID, TextColumn, TimeRemainingColumn
from rich.progress import Progress as Bars
from rich.prompt import Confirm
from rich.table import Table
from rich.text import Text

from ...operations.base import Progress
from ...text.quoting import visible

_PIPED_WIDTH = 200


def console(*, stderr: bool = False) -> Console:
    stream = sys.stderr if stderr else sys.stdout
    width = None if stream.isatty() else _PIPED_WIDTH
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, width=width)


def say(text: str = "", style: str = "") -> None:
    console().print(Text(visible(text), style), soft_wrap=True)


def note(text: str) -> None:
    """A remark that is not part of the answer."""
    console(stderr=True).print(Text(visible(text), "yellow"), soft_wrap=True)


def ask(question: str) -> bool:
    try:
        return Confirm.ask(Text(question), default=False, console=console(stderr=True))
    except EOFError:
        return False


def cell(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M}"
    if isinstance(value, list | tuple):
        return "\n".join(map(cell, value))
    if isinstance(value, dict):
        return ", ".join(f"{key}: {cell(item)}" for key, item in value.items())
    return visible(str(value))


def table(
    headers: Sequence[str], rows: Iterable[Sequence[object]], title: str | None = None
) -> None:
    """Long columns wrap. Short ones, such as refs and dates, stay whole."""
    cells = [[cell(value) for value in row] for row in rows]
    if title:
        say(title, "bold")
    if not cells:
        say("(none)", "dim")
        return
    grid = Table(
        box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, header_style="bold", safe_box=True
    )
    for header, column in zip(headers, zip(*cells, strict=True), strict=True):
        grid.add_column(header, overflow="fold", no_wrap=max(map(len, column)) <= 20)
    for row in cells:
        grid.add_row(*map(Text, row))
    _print_trimmed(grid)


def pairs(values: Iterable[tuple[str, object]]) -> None:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="bold", no_wrap=True)
    grid.add_column(overflow="fold")
    for name, value in values:
        if text := cell(value):
            grid.add_row(Text(name.replace("_", " ")), Text(text))
    _print_trimmed(grid)


def _print_trimmed(grid: Table) -> None:
    out = console()
    for segments in out.render_lines(grid, pad=False):
        line = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
        line.rstrip()
        out.print(line, soft_wrap=True)


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """Drawn on a terminal only, from the first report until the block ends."""
    columns = (
        TextColumn("{task.description}"),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
    )
    bars = Bars(*columns, console=console(stderr=True), transient=True, redirect_stdout=False)
    tasks: dict[str, TaskID] = {}

    def report(task: str, done: int, total: int | None) -> None:
        if sys.stderr.isatty():
            if task not in tasks:
                bars.start()
                tasks[task] = bars.add_task(task)
            bars.update(tasks[task], completed=done, total=total)

    try:
        yield report
    finally:
        if tasks:
            bars.stop()
