"""Views of the store's state and settings."""

import json

from ....model.results import Concern
from ....model.settings import Settings
from ....operations.health import Diagnosis, StatusReport
from ....operations.settings import Values
from ....operations.storage import Verified
from ..output import pairs, say, table
from . import view

_HEADLINES = {
    "ok": ("All is well.", "bold green"),
    "attention": ("Working, but something needs attention.", "bold yellow"),
    "unavailable": ("Memory is unavailable.", "bold red"),
}


@view.register
def _report(report: StatusReport) -> None:
    say(*_HEADLINES[report["status"]])
    _concerns(report["concerns"])
    if report["incidents"]:
        rows = [(i.at, i.during, i.count, i.message) for i in report["incidents"]]
        table(
            ("Last", "During", "Times", "What"),
            rows,
            "\nFailures that were caught (`status --clear` dismisses them)",
        )
    say()
    sections = {k: v for k, v in report.items() if k not in ("status", "concerns", "incidents")}
    pairs((name, _lines(facts)) for name, facts in sections.items())


@view.register
def _diagnosis(diagnosis: Diagnosis) -> None:
    for line in diagnosis.mended:
        say(f"Mended: {line}", "green")
    if diagnosis.ok:
        say(*_HEADLINES["ok"])
    _concerns(diagnosis.concerns)


def _concerns(concerns: list[Concern]) -> None:
    for concern in concerns:
        say(f"- {concern.message}")
        if concern.fix:
            say(f"    {concern.fix}", "cyan")


def _lines(facts: object) -> object:
    """Figures share a line. Paths get one each."""
    if not isinstance(facts, dict):
        return facts
    given = {key.replace("_", " "): value for key, value in facts.items() if value is not None}
    short = {key: value for key, value in given.items() if len(str(value)) <= 30}
    return [line for line in (short, *({k: v} for k, v in given.items() if k not in short)) if line]


@view.register
def _values(values: Values) -> None:
    rows = [
        (key, json.dumps(value), Settings.model_fields[key].description)
        for key, value in values.items()
    ]
    table(("Setting", "Value", "Meaning"), rows)


@view.register
def _verified(result: Verified) -> None:
    if result.ok:
        say(f"The store, its index, the ledger and the witness agree (epoch {result.epoch}).")
    for line in (*result.problems, *result.warnings):
        say(f"- {line}", "yellow")
