"""Turning values into HTML, and names, dates and scores into words for people.

Everything is escaped, and no template marks anything as safe.
"""

import re
import zlib
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from contextvars import ContextVar
from datetime import UTC, date, datetime, tzinfo
from functools import cache
from pathlib import Path, PureWindowsPath
from typing import Any
from urllib.parse import urlencode

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from ...model import time
from ...model.people import ASSISTANT, EVERYONE, OWNER, Audience
from ...model.release import VERSION
from ...operations import browsing
from ...operations.base import Name, Params, RequestContext
from ...text.quoting import shorten, visible
from ...text.terms import is_unspaced, terms

_MAX_ON_A_BADGE = 100
_HUES = 6
_NAMES_IN_A_GROUP = 3
#: Features that mean much the same to a reader are added up. The first pattern that fits wins.
_FEATURES = {
    r"rarest_cue|meaning_of_cues|has_cues": "the requests that it applies to",
    r"words_around_it|meaning_of_message": "the rest of its message",
    r"beside_the_others|meaning_below_best|meaning_of_the_rest|candidates": "the other results",
    r"confidence|lasting|wish_for_a_task|is_(constraint|preference|plan)": "how lasting it is",
    r".*length": "its length",
    r"direct_lookup": "it was asked for directly",
    r"repeats_the_question": "it only repeats the question",
    r"answers_.*|follows_question|question_and_answer_covered": "the question that it answers",
    r".*_(before|after|two_away|brings_up)|.*(exchange|window).*": "the messages around it",
    r"(opens|place_in)_session": "its place in the conversation",
    r"session_.*|.*_session": "the rest of its conversation",
    r"meaning.*|soft_.*": "closeness in meaning",
    r".*word.*|(prompt|opening)_covered": "shared words",
    r"prompt_.*|possessive|wants_advice|names_someone|(personal|general)_question"
    r"|points_at_the_prompt": "how the message is put",
    r".*person_asked|by_someone_else|assistant_.*": "who said it",
    r".*_period": "its date",
    r".*_wanted": "the sort of answer wanted",
    r"is_a_.*": "its kind",
    r".*": "its grammar",
}
#: The zone of the page that is being rendered. Imported macros cannot see a page's variables.
_page_zone: ContextVar[tzinfo] = ContextVar("page_zone", default=UTC)
_WORD = re.compile(r"\w+")


class ActionReceipt(Params):
    """What an action leaves in the address, for the next page to confirm. It holds no text."""

    done: str = ""
    #: The changeset or run that would undo it.
    change: Name | None = None
    #: How many of the chosen rows had been decided or changed meanwhile.
    skipped: int = 0


def render(ctx: RequestContext, template: str, **values: Any) -> str:
    """Render a page with its navigation. It calls people and audiences by their present names."""
    # A page that lists every peer would otherwise look them up one by one.
    names = _Names(ctx, [peer.id for peer in values.get("peers", ())])
    waiting = browsing.waiting_count(ctx, limit=_MAX_ON_A_BADGE)
    token = _page_zone.set(ctx.engine.zone)
    try:
        callers = {"name": names.person, "audience": names.audience, "group": names.group}
        return render_bare(template, **callers, waiting=waiting, **values)
    finally:
        _page_zone.reset(token)


def render_bare(template: str, **values: Any) -> str:
    """Render a page without reading the store, which may be what has failed."""
    return _environment().get_template(template).render(values)


def compile_templates() -> None:
    """Compile every template now, so that no request waits for that."""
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
    environment.globals.update(
        url=_url, version=VERSION, section="", waiting=0, receipt=ActionReceipt()
    )
    environment.tests["prefixed"] = str.startswith
    environment.filters.update(
        visible=visible,
        shorten=shorten,
        marked=_marked,
        reasons=_score_reasons,
        day=_day,
        listed=_listed,
        platform=_platform,
        project=lambda project: PureWindowsPath(project).name or project,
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


class _Names:
    """Calls people and audiences as one page should, and looks each handle up only once."""

    def __init__(self, ctx: RequestContext, expected: list[str]) -> None:
        self._ctx = ctx
        self._resolved = browsing.resolve(ctx, handles=expected) if expected else {}
        self._groups: dict[str, str] = {}

    def person(self, handle: str) -> str:
        found = self._resolve(handle)
        name = visible(found.name)
        if found.is_owner and name.lower() in (OWNER, "user"):
            return "You"
        if found.is_assistant and name.lower() in (ASSISTANT, "assistant"):
            return "Hermes"
        return shorten(name, 60)

    def audience(self, text: str) -> str:
        audience = Audience(text)
        if audience == EVERYONE:
            return "Everyone"
        if audience.handle:
            name = self.person(audience.handle)
            is_you = name == "You" and self._resolve(audience.handle).is_owner
            return "Only you" if is_you else f"Only {name}"
        return self.group(audience)

    def group(self, chat: str) -> str:
        """Call a group by its title, or else by its members."""
        if chat not in self._groups:
            found = browsing.chat(self._ctx, chat=chat)
            members = sorted(map(self.person, found.members), key=lambda name: name == "You")
            members = ["you" if name == "You" else name for name in members]
            label = f"Group with {_listed(members, _NAMES_IN_A_GROUP)}" if members else "A group"
            if found.title:
                label = f"Group “{shorten(visible(found.title), 60)}”"
            if found.platform:
                label += f" ({_platform(found.platform)})"
            # The same people may have several groups.
            if alike := sum(each.startswith(label) for each in self._groups.values()):
                label += f", no. {alike + 1}"
            self._groups[chat] = label
        return self._groups[chat]

    def _resolve(self, handle: str) -> browsing.ResolvedHandle:
        if handle not in self._resolved:
            self._resolved |= browsing.resolve(self._ctx, handles=[handle])
        return self._resolved[handle]


def _local(moment: datetime) -> datetime:
    return moment.astimezone(_page_zone.get())


def _day(moment: date) -> str:
    day = _local(moment).date() if isinstance(moment, datetime) else moment
    today = _local(time.now()).date()
    if name := {-1: "Tomorrow", 0: "Today", 1: "Yesterday"}.get((today - day).days):
        return name
    return f"{day.day} {day:%b}" + ("" if day.year == today.year else f" {day.year}")


def _listed(names: Iterable[str], most: int = 6) -> str:
    """Join names as a sentence would, and count those beyond the `most`."""
    shown = list(names)
    if len(shown) > most + 1:
        shown[most:] = [f"{len(shown) - most} more"]
    return " and ".join(filter(None, (", ".join(shown[:-1]), *shown[-1:])))


def _platform(name: str) -> str:
    known = {"cli": "Terminal", "tui": "Terminal", "acp": "Editor", "api_server": "API"}
    known |= {"whatsapp": "WhatsApp", "chatgpt": "ChatGPT"}
    return known.get(name) or shorten(visible(name), 30).replace("_", " ").capitalize()


def _score_reasons(why: Mapping[str, float]) -> list[tuple[str, float]]:
    """Return the few things that weighed most in a score, for or against."""
    totals: Counter[str] = Counter()
    for feature, part in why.items():
        if feature == "bias":  # the same for every line, so it explains none
            continue
        label = next(words for form, words in _FEATURES.items() if re.fullmatch(form, feature))
        totals[label] += round(100 * part)
    heaviest = sorted(totals.items(), key=lambda pair: -abs(pair[1]))[:4]
    return [(label, total / 100) for label, total in heaviest if abs(total) >= 10]


def _marked(text: str, matching: Collection[str]) -> list[tuple[str, bool]]:
    """Split `text` into pieces, each with whether it is a word that has one of these terms."""
    if not matching:
        return [(text, False)]
    hits = bytearray(len(text))
    for word in _WORD.finditer(text):
        if not (found := [term for term in terms(word[0]) if term in matching]):
            continue
        # In a script without spaces a "word" is a whole clause, and its terms are parts of it.
        parts = [re.escape(term) for term in found if is_unspaced(term)]
        places = [m.span(1) for m in re.finditer(f"(?=({'|'.join(parts)}))", word[0]) if parts]
        for start, stop in places or [(0, len(word[0]))]:
            hits[word.start() + start : word.start() + stop] = b"\1" * (stop - start)
    runs = re.finditer(b"\0+|\1+", hits)
    return [(text[run.start() : run.end()], bool(hits[run.start()])) for run in runs]
