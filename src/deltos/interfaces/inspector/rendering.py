"""Turning values into HTML, and names, dates and scores into words for people.

Everything is escaped, and no template marks anything as safe.
"""

import re
import zlib
from collections import Counter
from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from ...model import time
from ...model.people import ASSISTANT, EVERYONE, OWNER, Audience
from ...model.release import VERSION
from ...model.results import Block, Item
from ...operations import browsing
from ...operations.base import Params, RequestContext
from ...text.block import Heading
from ...text.quoting import quote, shorten, visible
from ...text.terms import ENGLISH, terms

_MAX_ON_A_BADGE = 100
_HUES = 6

_SECTIONS: dict[str, str] = {
    Heading.NOTICES: "The conversation was given this earlier, and it no longer holds.",
    Heading.IDENTITY: "It tells Hermes who is speaking.",
    Heading.CARD: "It is on the speaker's card, which each conversation is given once.",
    Heading.PROFILE: ("It is on the speaker's profile, which each conversation is given once."),
    Heading.FOR_THE_TASK: (
        "It is something lasting about the speaker that bears on this task. Hermes is told to "
        "honour it."
    ),
    Heading.FACTS: "It takes the place of something that no longer holds.",
    Heading.SUMMARY: "It sums up this conversation so far.",
    Heading.RELEVANT: "It bears on the prompt. Hermes is told to take it as evidence only.",
}
#: Features that mean much the same to a reader are added up. The first pattern that fits wins.
_FEATURES = {
    r"rarest_cue|meaning_of_cues|has_cues": "the requests that it applies to",
    r"words_around_it|meaning_of_message": "the rest of its message",
    r"meaning_below_best|meaning_of_the_rest|candidates": "how it compares with other statements",
    r"words_and_cues|prompt_covered": "its words or cues match",
    r"confidence": "how surely it is something lasting",
    r"is_constraint": "it is a constraint",
    r"is_preference": "it is a preference",
    r"is_plan": "it is a plan",
    r"statement_length": "its length",
    r"prompt_.*|possessive|wants_advice|names_someone|first_person|(personal|general)_question"
    r"|points_at_the_prompt": "how the prompt is put",
    r".*_(before|after|two_away)|.*(exchange|window).*": "the turns around it match",
    r"answers_.*|follows_question": "answers a matching question",
    r"session_.*|.*_session": "its conversation matches",
    r"meaning.*|soft_.*|prefix_matches": "similar in meaning",
    r".*word.*": "shares words",
    r".*person_asked|by_someone_else": "who is asked about",
    r"assistant_.*": "said by the assistant",
    r".*_period|latest_wanted": "the time asked about",
    r".*_wanted": "the sort of answer wanted",
    r"is_a_.*": "a stated memory",
    r"repeats_the_question": "repeats the question",
    r".*": "how it is worded",
}
#: The zone of the page that is being rendered. Imported macros cannot see a page's variables.
_page_zone: ContextVar[tzinfo] = ContextVar("page_zone", default=UTC)
_WORD = re.compile(r"(\w+)")


class ActionReceipt(Params):
    """What an action leaves in the address, for the next page to confirm. It holds no text."""

    done: str = ""
    change: int | None = None


def render(ctx: RequestContext, template: str, **values: Any) -> str:
    """Render a page with its navigation. It calls people and audiences by their present names."""
    # A page that lists every peer would otherwise look them up one by one.
    names = _Names(ctx, [peer.id for peer in values.get("peers", ())])
    waiting = browsing.waiting_count(ctx, limit=_MAX_ON_A_BADGE)
    token = _page_zone.set(ctx.engine.zone)
    try:
        return render_bare(
            template, name=names.person, audience=names.audience, waiting=waiting, **values
        )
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
        return f"Group {shorten(visible(audience.removeprefix('chat:')), 60)}"

    def _resolve(self, handle: str) -> browsing.ResolvedHandle:
        if handle not in self._resolved:
            self._resolved |= browsing.resolve(self._ctx, handles=[handle])
        return self._resolved[handle]


def _local(moment: datetime) -> datetime:
    return moment.astimezone(_page_zone.get())


def _day(moment: datetime) -> str:
    day, today = _local(moment).date(), _local(time.now()).date()
    if name := {0: "Today", 1: "Yesterday"}.get((today - day).days):
        return name
    return f"{day.day} {day:%b}" + ("" if day.year == today.year else f" {day.year}")


@dataclass(frozen=True, slots=True)
class ExplainedLine:
    """One line of an injected block, why it is there, and the memory that it quotes."""

    line: str
    reason: str
    item: Item | None


def explain_block(block: Block) -> list[ExplainedLine]:
    """Pair each line of a block with the reason for its section."""
    # One message can give several lines, each with an item of its own.
    unused = list(block.items)
    explained, reason = [], ""
    for line in block.text.split("\n")[1:]:
        if line in _SECTIONS:
            reason = _SECTIONS[line]
        else:
            cited = [item for item in unused if line.endswith(f"[{item.ref.short}]")]
            quoted = (item for item in cited if quote(item.text) in line)
            if item := next(quoted, cited[0] if cited else None):
                unused.remove(item)
            explained.append(ExplainedLine(line.removeprefix("- "), reason, item))
    return explained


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


def _marked(text: str, query: str) -> list[tuple[str, bool]]:
    """Split `text` into pieces, each with whether it is a word of the query."""
    asked = {t for w in _WORD.findall(query) if w.casefold() not in ENGLISH for t in terms(w)}
    if not asked:
        return [(text, False)]
    return [(piece, not asked.isdisjoint(terms(piece))) for piece in _WORD.split(text)]
