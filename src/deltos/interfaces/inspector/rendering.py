"""From values to HTML. Everything is escaped, and no template marks anything as safe."""

import zlib
from collections import Counter
from datetime import datetime
from functools import cache, partial
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from ...model.people import ASSISTANT, EVERYONE, OWNER, Audience
from ...model.release import VERSION
from ...operations import stats
from ...operations.base import Params, RequestContext
from ...store.gate import Gate
from ...text.quoting import shorten, visible
from . import reasons

_MAX_ON_A_BADGE = 100
_HUES = 6


class Receipt(Params):
    """What an action leaves in the address, for the next page to confirm. It holds no text."""

    done: str = ""
    change: int | None = None


def render(ctx: RequestContext, template: str, **values: Any) -> str:
    """A page with its navigation. Templates call people and audiences by name, as of now."""
    with ctx.read() as gate:
        return render_bare(
            template,
            name=partial(_name, gate),
            audience=partial(_audience, gate),
            waiting=stats.waiting_count(gate, _MAX_ON_A_BADGE),
            **values,
        )


def render_bare(template: str, **values: Any) -> str:
    """A page that needs nothing from the store."""
    return _environment().get_template(template).render(values)


def compile_templates() -> None:
    """So that no page pays for it."""
    for template in _environment().list_templates():
        _environment().get_template(template)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        auto_reload=False,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(url=_url, version=VERSION, section="", waiting=0, receipt=Receipt())
    environment.tests["prefixed"] = str.startswith
    environment.filters.update(
        visible=visible,
        shorten=shorten,
        marked=reasons.marked,
        reasons=reasons.of_score,
        day=_day,
        clock=lambda moment: f"{_local(moment):%H:%M}",
        count=lambda number, one, many=None: (
            f"{number:,} {one if number == 1 else many or one + 's'}"
        ),
        tally=Counter,
        number="{:,}".format,
        sentence=lambda text: text[:1].upper() + text[1:] + ("" if text[-1:] in ".?" else "."),
        hue=lambda text: zlib.crc32(text.encode()) % _HUES,
    )
    return environment


def _url(path: str, **query: object) -> str:
    given = {name: value for name, value in query.items() if value}
    return f"{path}?{urlencode(given)}" if given else path


def _name(gate: Gate, handle: str) -> str:
    name = visible(gate.people.name(handle))
    for role, unnamed, called in ((OWNER, "user", "You"), (ASSISTANT, "assistant", "Hermes")):
        if name.lower() in (role, unnamed) and gate.people.same(handle, role):
            return called
    return shorten(name, 60)


def _audience(gate: Gate, text: str) -> str:
    audience = Audience(text)
    if audience == EVERYONE:
        return "Everyone"
    if audience.handle:
        name = _name(gate, audience.handle)
        return (
            "Only you"
            if name == "You" and gate.people.same(audience.handle, OWNER)
            else f"Only {name}"
        )
    return f"Group {shorten(visible(audience.removeprefix('chat:')), 60)}"


def _local(moment: datetime) -> datetime:
    try:
        return moment.astimezone()
    except (OSError, OverflowError):  # Windows knows no zone before 1970
        return moment


def _day(moment: datetime) -> str:
    day, today = _local(moment).date(), datetime.now().date()
    if name := {0: "Today", 1: "Yesterday"}.get((today - day).days):
        return name
    return f"{day.day} {day:%b}" + ("" if day.year == today.year else f" {day.year}")
