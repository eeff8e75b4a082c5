"""How each kind of result is shown. A module here registers its own with `view.register`."""

from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from functools import singledispatch
from typing import Any

from ....runtime.plugins import load
from ..output import note, pairs, say, table

#: The columns of a listing, as (heading, attribute), by the type of its rows.
COLUMNS: dict[type, tuple[tuple[str, str], ...]] = {}
#: The same, for listings that take more than choosing columns.
LISTINGS: dict[type, Callable[[list[Any]], None]] = {}


def show(result: object) -> None:
    for name in (
        "approval",
        "changes",
        "curation",
        "health",
        "memories",
        "moving",
        "serving",
        "sharing",
    ):
        load(f"interfaces.cli.views.{name}")  # importing them registers their views
    view(result)
    if getattr(result, "mode", None) == "dry-run":
        note("This was a preview; nothing was changed.")


@singledispatch
def view(result: object) -> None:
    """Without a view of its own, a result is shown field by field."""
    values = named_values(result)
    if values is None:
        if result is not None:
            say(str(result))
        return
    nested = {
        name: value for name, value in values.items() if _is_rows(value) or is_dataclass(value)
    }
    pairs(
        (name, value)
        for name, value in values.items()
        if name not in nested and name != "mode" and value != "{}"
    )
    for name, value in nested.items():
        say("\n" + name.replace("_", " ").capitalize(), "bold")
        view(value)


@view.register(list)
def _listing(rows: list[Any]) -> None:
    if not _is_rows(rows):
        for row in rows or ["(none)"]:
            say(str(row))
        return
    if type(rows[0]) in LISTINGS:
        LISTINGS[type(rows[0])](rows)
        return
    columns = COLUMNS.get(type(rows[0])) or [(name, name) for name in named_values(rows[0]) or ()]
    table(
        [heading for heading, _ in columns],
        ([_value(row, name) for _, name in columns] for row in rows),
    )


def named_values(value: object) -> Mapping[str, Any] | None:
    if is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    return value if isinstance(value, Mapping) else None


def _is_rows(value: object) -> bool:
    return isinstance(value, list) and bool(value) and named_values(value[0]) is not None


def _value(row: object, name: str) -> object:
    value = (named_values(row) or {}).get(name)
    return getattr(value, "short", value)
