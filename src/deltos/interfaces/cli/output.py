"""Printing for people. Stored text is never read as markup or as terminal controls.

`rich` takes a fifth of a short command's time to import. So it is imported only for what needs it:
prompts, progress bars, and tables that have to wrap or that hold characters of another width.
"""

import json
import os
import shutil
import sys
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, fields, is_dataclass
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any, TextIO, TypeGuard

from ...model.errors import DeltosError
from ...model.people import OPERATOR, OWNER
from ...runtime.engine import Engine
from ...text.quoting import one_line, shorten, visible

if TYPE_CHECKING:
    from rich.console import Console
    from rich.table import Table

_PIPED_WIDTH = 200
_SGR = {"bold": "1", "dim": "2", "red": "31", "green": "32", "yellow": "33", "cyan": "36"}
_CURSOR_MOVES = dict.fromkeys(b"\r\v\f")
#: The fields of results that hold a person's id, and those that only `--verbose` shows.
#: What to call the sources whose own names would tell a user nothing.
_SOURCES = {
    "hermes-memory": "Hermes's notes",
    "hermes-markdown": "Hermes's notes, imported",
    "hermes-markdown-import": "Hermes's notes, imported",
    "install": "set-up",
}
_PEOPLE = ("peer_id", "subject_peer_id", "observer_peer_id", "author", "subject", "about")
_TECHNICAL = ("epoch", "metadata_json")
_GAP = "   "


@dataclass(frozen=True)
class Wording:
    """How one command's result names people and chats: as a user knows them, or by their ids."""

    engine: Engine | None = None
    verbose: bool = False
    #: How Deltos was started. A plugin that Hermes installed has no `deltos` command of its own.
    program: str = "deltos"

    def command(self, line: str) -> str:
        """Return a command line as this user has to type it."""
        return " && ".join(
            f"{self.program}{part.removeprefix('deltos')}" if part.startswith("deltos ") else part
            for part in line.split(" && ")
        )

    @cached_property
    def _names(self) -> dict[str, str]:
        """Each handle's name. Anyone can choose any name, so one that is shared keeps its id."""
        if self.verbose or self.engine is None:
            return {}
        with suppress(DeltosError), self.engine.store().read(OPERATOR) as gate:
            people = gate.people
            names = {peer.id: one_line(peer.display_name) for peer in people.peers()}
            if names.get(owner := people.person(OWNER), OWNER).casefold() == OWNER:
                names[owner] = "you"
            uses = Counter(name.casefold() for name in names.values())
            uses["you"] += names[owner] != "you"
            for peer, name in names.items():
                if uses[name.casefold()] > 1 and peer not in (owner, name):
                    names[peer] = f"{name} ({peer})"
            aliases = (each.alias for each in people.aliases())
            return {h: names.get(people.person(h), h) for h in (OWNER, *names, *aliases)}
        return {}

    def person(self, handle: str | None) -> str | None:
        """Return what to call the person behind an id or an alias."""
        return handle and self._names.get(handle, handle)

    def audience(self, audience: str | None) -> str | None:
        """Return who may know, in words."""
        kind, _, name = (audience or "").partition(":")
        if self.verbose or not name:
            return audience
        return f"only {self.person(name)}" if kind == "person" else f"the chat {name}"

    def conversations(self, sessions: Iterable[str | None]) -> dict[str, tuple[str, str | None]]:
        """Return each session's title or else its first line, and the name of its project."""
        found: dict[str, tuple[str, str | None]] = {}
        if self.engine is not None:
            with suppress(DeltosError), self.engine.store().read(OPERATOR) as gate:
                for info in filter(None, map(gate.people.session, filter(None, sessions))):
                    first = gate.first_prompt(info.id)
                    opening = first.text.strip().partition("\n")[0] if first else ""
                    about = ": ".join(dict.fromkeys(filter(None, (info.title, opening))))
                    project = (info.repository or "").replace("\\", "/").rpartition("/")[2]
                    found[info.id] = shorten(one_line(about), 70), project or None
        return found


_wording: ContextVar[Wording] = ContextVar("wording")


def wording() -> Wording:
    """Return the wording of the result that is being shown."""
    return _wording.get(Wording())


@contextmanager
def worded_by(chosen: Wording) -> Iterator[None]:
    """Have the views that are called inside the block use this wording."""
    token = _wording.set(chosen)
    try:
        yield
    finally:
        _wording.reset(token)


def count(number: int, noun: str, plural: str | None = None) -> str:
    """Return a number with its noun, such as "1 fact" or "2,300 messages"."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def _width(stream: TextIO) -> int:
    return shutil.get_terminal_size().columns if stream.isatty() else _PIPED_WIDTH


def _styled(text: str, style: str, stream: TextIO) -> str:
    # Windows's old console would print the codes.
    has_codes = sys.platform != "win32" or "WT_SESSION" in os.environ
    is_wanted = not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    codes = ";".join(_SGR[word] for word in style.split() if word in _SGR)
    is_styled = text and codes and has_codes and is_wanted and stream.isatty()
    return f"\x1b[{codes}m{text}\x1b[0m" if is_styled else text


def console(*, stderr: bool = False) -> "Console":
    from rich.console import Console

    stream = sys.stderr if stderr else sys.stdout
    width = None if stream.isatty() else _PIPED_WIDTH
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, width=width)


def say(text: str = "", style: str = "", *, stderr: bool = False) -> None:
    """Print a line in a style such as `bold green`, which only a terminal shows."""
    stream = sys.stderr if stderr else sys.stdout
    print(_styled(visible(text).translate(_CURSOR_MOVES), style, stream), file=stream)


def note(text: str) -> None:
    """Print, on standard error, a remark that is not part of the answer."""
    say(text, "yellow", stderr=True)


def bullets(lines: Iterable[str], style: str = "") -> None:
    """Print each text as one item of a list."""
    for line in lines:
        say(f"- {one_line(line)}", style)


def undo_hint(change: int | str | None) -> None:
    """Print the command that reverses a changeset or a run, if there was one."""
    if change:
        say(f"To take it back: {wording().program} undo {change} --apply", "dim")


def print_json(value: object) -> None:
    """Print JSON, escaping other characters than ASCII only if the console is not UTF-8."""
    print(json.dumps(value, indent=2, ensure_ascii=not _is_utf8()))


def _is_utf8() -> bool:
    return (sys.stdout.encoding or "utf8").lower().replace("-", "") == "utf8"


def _is_narrow(text: str) -> bool:
    """Say whether the text is one line of Latin letters, of which each takes one column."""
    return text.isprintable() and max(text, default="") < "\u0300"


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
    cells = [[cell(value) for value in row] for row in rows]
    if title:
        say(title, "bold")
    if not cells:
        say("(none)", "dim")
        return
    widths = [max(map(len, column)) for column in zip(headers, *cells, strict=True)]
    total = sum(widths) + len(_GAP) * (len(widths) - 1)
    if total <= _width(sys.stdout) and all(_is_narrow("".join(row)) for row in cells):
        lines = [_GAP.join(map(str.ljust, row, widths)).rstrip() for row in (headers, *cells)]
        say(lines[0], "bold")
        say(("─" if _is_utf8() else "-") * total)
        say("\n".join(lines[1:]))
        return
    from rich import box
    from rich.table import Table
    from rich.text import Text

    grid = Table(
        box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, header_style="bold", safe_box=True
    )
    for header, column in zip(headers, zip(*cells, strict=True), strict=True):
        grid.add_column(header, overflow="fold", no_wrap=max(map(len, column)) <= 20)
    for row in cells:
        grid.add_row(*map(Text, row))
    _print_trimmed(grid)


def pairs(values: Iterable[tuple[str, object]]) -> None:
    """Print names beside their values, leaving out the empty ones. No word or path is broken."""
    rows = [(visible(name).replace("_", " "), text) for name, v in values if (text := cell(v))]
    margin = max((len(name) for name, _ in rows), default=0) + 2
    wrapper = textwrap.TextWrapper(
        max(20, _width(sys.stdout) - margin), break_long_words=False, break_on_hyphens=False
    )
    for name, text in rows:
        lines = [part for line in text.splitlines() for part in wrapper.wrap(line) or [""]]
        print(_styled(name.ljust(margin), "bold", sys.stdout) + f"\n{' ' * margin}".join(lines))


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
            (name, _plain(name, value) if name != "ref" else value)
            for name, value in values.items()
            if name not in nested and name != "mode" and value != "{}"
            if name not in _TECHNICAL or wording().verbose
        )
        for name, value in nested.items():
            say("\n" + name.replace("_", " ").capitalize(), "bold")
            show_fields(value)


def show_rows(rows: Sequence[object], headings: Mapping[str, str]) -> None:
    """Print the fields that `headings` names as a table, leaving out columns that are empty."""
    values = [_named_values(row) or {} for row in rows]
    used = [name for name in headings if any(cell(row.get(name)) for row in values)]
    table([headings[n] for n in used], ([_plain(n, row.get(n)) for n in used] for row in values))


def _plain(name: str, value: Any) -> object:
    """Return a field's value with a name in place of a person's id, and a ref in its short form."""
    if name in _PEOPLE and isinstance(value, str):
        return wording().person(value)
    if name == "audience":
        return wording().audience(value)
    if name == "verified":
        return bool(value)
    if name == "source" and not wording().verbose:
        return _SOURCES.get(value, value)
    return value if wording().verbose else getattr(value, "short", value)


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


class Terminal:
    """The progress bars and questions of one command, on standard error. Close it afterwards."""

    def __init__(self) -> None:
        self._bars: Any = None
        self._tasks: dict[str, Any] = {}

    @property
    def is_interactive(self) -> bool:
        """Whether there is someone to answer a question."""
        return sys.stdin is not None and sys.stdin.isatty()

    def progress(self, task: str, done: int, total: int | None) -> None:
        """Draw how far a task has got."""
        if not sys.stderr.isatty():
            return
        if self._bars is None:
            from rich import progress

            self._bars = progress.Progress(
                progress.TextColumn("{task.description}"),
                progress.BarColumn(),
                progress.MofNCompleteColumn(),
                progress.TimeRemainingColumn(),
                console=console(stderr=True),
                transient=True,
                redirect_stdout=False,
            )
            self._bars.start()
        if task not in self._tasks:
            self._tasks[task] = self._bars.add_task(task, total=total)
        self._bars.update(self._tasks[task], completed=done, total=total)

    def confirm(self, question: str) -> bool:
        """Ask a yes-or-no question. Without a terminal to ask at, the answer is no."""
        if not self.is_interactive:
            return False
        from rich.prompt import Confirm

        return bool(self._prompt(Confirm, question, False))

    def ask(self, question: str, default: str) -> str:
        """Ask for a line of text."""
        from rich.prompt import Prompt

        return str(self._prompt(Prompt, question, default))

    def close(self) -> None:
        """Remove the progress bars."""
        if self._bars is not None:
            self._bars.stop()
        self._bars, self._tasks = None, {}

    def _prompt(self, kind: Any, question: str, default: object) -> object:
        from rich.text import Text

        self.close()  # A bar would be drawn over the question.
        try:
            return kind.ask(Text(visible(question)), default=default, console=console(stderr=True))
        except EOFError:
            return default
