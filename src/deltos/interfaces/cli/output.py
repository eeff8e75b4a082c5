"""Printing for people. Stored text is never read as markup or as terminal controls.

`rich` is imported where it is used, because `--json` and `--help` start faster without it.
"""

import json
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import fields, is_dataclass
from datetime import datetime
from functools import cache
from typing import TYPE_CHECKING, Any, TypeGuard

from ...operations.base import Progress
from ...text.quoting import visible

if TYPE_CHECKING:
    from rich.console import Console
    from rich.table import Table

_PIPED_WIDTH = 200


def console(*, stderr: bool = False) -> "Console":
    from rich.console import Console

    stream = sys.stderr if stderr else sys.stdout
    width = None if stream.isatty() else _PIPED_WIDTH
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, width=width)


def say(text: str = "", style: str = "", *, stderr: bool = False) -> None:
    from rich.text import Text

    console(stderr=stderr).print(Text(visible(text), style), soft_wrap=True)


def note(text: str) -> None:
    """Print, on standard error, a remark that is not part of the answer."""
    say(text, "yellow", stderr=True)


def confirm(question: str) -> bool:
    """Ask a yes-or-no question. Without a terminal to ask at, the answer is no."""
    if not sys.stdin.isatty():
        return False
    from rich.prompt import Confirm
    from rich.text import Text

    try:
        return Confirm.ask(Text(question), default=False, console=console(stderr=True))
    except EOFError:
        return False


def print_json(value: object) -> None:
    """Print JSON, escaping other characters than ASCII only if the console is not UTF-8."""
    in_utf8 = (sys.stdout.encoding or "utf8").lower().replace("-", "") == "utf8"
    print(json.dumps(value, indent=2, ensure_ascii=not in_utf8))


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
    """Print a table in which long columns wrap, and short ones such as refs stay whole."""
    from rich import box
    from rich.table import Table
    from rich.text import Text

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
    """Print names beside their values, leaving out the empty ones."""
    from rich.table import Table
    from rich.text import Text

    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="bold", no_wrap=True)
    grid.add_column(overflow="fold")
    for name, value in values:
        if text := cell(value):
            grid.add_row(Text(name.replace("_", " ")), Text(text))
    _print_trimmed(grid)


def show_fields(result: object) -> None:
    """Print a result that has no view of its own: field by field, or a listing as a table."""
    values = _named_values(result)
    if _is_rows(result):
        show_rows(result, {name: name for name in _named_values(result[0]) or ()})
    elif isinstance(result, list):
        for line in result:
            say(str(line))
    elif values is None:
        say(str(result))
    else:
        nested = {name: v for name, v in values.items() if _is_rows(v) or is_dataclass(v)}
        pairs(
            (name, value)
            for name, value in values.items()
            if name not in nested and name != "mode" and value != "{}"
        )
        for name, value in nested.items():
            say("\n" + name.replace("_", " ").capitalize(), "bold")
            show_fields(value)


def show_rows(rows: Sequence[object], headings: Mapping[str, str]) -> None:
    """Print the fields that `headings` names as a table, with refs in their short form."""
    values = (map((_named_values(row) or {}).get, headings) for row in rows)
    table(list(headings.values()), ([getattr(v, "short", v) for v in row] for row in values))


def _named_values(value: object) -> Mapping[str, Any] | None:
    if is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    return value if isinstance(value, Mapping) else None


def _is_rows(value: object) -> TypeGuard[list[Any]]:
    return isinstance(value, list) and bool(value) and _named_values(value[0]) is not None


def _print_trimmed(grid: "Table") -> None:
    from rich.text import Text

    out = console()
    for segments in out.render_lines(grid, pad=False):
        line = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
        line.rstrip()
        out.print(line, soft_wrap=True)


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """Yield a function that draws progress on a terminal, until the block ends."""
    tasks: dict[str, Any] = {}
    with ExitStack() as stack:

        @cache
        def bars() -> Any:
            from rich import progress  # slow to import, and most commands never report

            return stack.enter_context(
                progress.Progress(
                    progress.TextColumn("{task.description}"),
                    progress.BarColumn(),
                    progress.MofNCompleteColumn(),
                    progress.TimeRemainingColumn(),
                    console=console(stderr=True),
                    transient=True,
                    redirect_stdout=False,
                )
            )

        def report(task: str, done: int, total: int | None) -> None:
            if sys.stderr.isatty():
                if task not in tasks:
                    tasks[task] = bars().add_task(task)
                bars().update(tasks[task], completed=done, total=total)

        yield report
