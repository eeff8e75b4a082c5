"""Views of imports and exports."""

from pathlib import Path
from shlex import quote

from ....features.importers.report import Preview, Report, Reports
from ....hosts.hermes.home import Home
from ....operations.exporting import Exported
from ....text.quoting import one_line, shorten
from ..output import pairs, say, table
from . import view

_MAX_PEERS = 8


@view.register
def _report(result: Report) -> None:
    _source(result)
    _next_steps([result], result.run, result.backup_path)


@view.register
def _reports(result: Reports) -> None:
    if not result.sources:
        say(f"Found nothing to import in {result.home}.")
        return
    for number, source in enumerate(result.sources):
        if number:
            say()
        _source(source)
    _next_steps(result.sources, result.run, result.backup_path)


@view.register
def _exported(result: Exported) -> None:
    say(f"Wrote {' and '.join(map(str, result.files))} ({result.bytes:,} bytes).")
    for warning in result.warnings:
        say(f"- {warning}", "yellow")


def _source(result: Report) -> None:
    source = result.source
    place = source.get("path") or source.get("db_path") or source.get("base_url")
    say(f"{source['kind']}: {place}", "bold")
    rows = [
        (name.replace("_", " "), *(f"{count:,}" if count else "" for count in fates.values()))
        for name, fates in result.outcome.items()
        if result.counts[name] and name != "session_peers"
    ]
    if rows:
        table(("", "New", "Here already", "Forgotten"), rows)
    if isinstance(result, Preview) and (peers := result.preview["peers"][:_MAX_PEERS]):
        names = [shorten(one_line(peer["id"]), 40) for peer in peers]
        more = ", …" * (result.counts["peers"] > len(peers))
        say(f"People: {', '.join(names)}{more}")
    for warning in result.warnings:
        say(f"- {warning}", "yellow")


def _next_steps(reports: list[Report], run: str | None, backup: Path | None) -> None:
    store = reports[0].target["db_path"]
    command = "deltos" if store == Home.default().store else f"deltos --db {quote(str(store))}"
    if reports[0].mode == "dry-run":
        has_news = any(fates["new"] for report in reports for fates in report.outcome.values())
        say("\nAdd --apply to import it." if has_news else "\nThere is nothing new.")
    elif run is None:
        say("\nThere was nothing new.")
    else:
        say()
        pairs(
            [
                ("backup", backup),
                ("to take it back", f"{command} undo {run} --apply"),
                ("to search by meaning", f"{command} index"),
            ]
        )
