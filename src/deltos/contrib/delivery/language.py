"""The finite templates and the notices of one language, read from languages/CODE.toml."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from .requests import Fact
from .results import Form, RenderStatus, Unrenderable

_FOLDER = Path(__file__).with_name("languages")


@dataclass(frozen=True, slots=True, kw_only=True)
class Language:
    code: str
    quotes: list[str]
    unit: str
    compact: Mapping[str, str]
    expanded: Mapping[str, str]
    notices: Mapping[str, str]

    def sentence(self, fact: Fact, form: Form) -> str:
        quote = f"{self.quotes[0]}{{}}{self.quotes[1]}".format
        value = fact.value.value if fact.value.type == "number" else quote(fact.value.value)
        templates = self.compact if form == "compact" else self.expanded
        return templates[f"scoped_{fact.polarity}" if fact.scope else fact.polarity].format(
            subject=quote(fact.subject),
            property=quote(fact.property),
            value=self.unit.format(value=value, unit=fact.unit) if fact.unit else value,
            scope=quote(fact.scope),
        )


@cache
def languages() -> Mapping[str, Language]:
    return {
        file.stem: Language(code=file.stem, **tomllib.loads(file.read_text("utf-8")))
        for file in sorted(_FOLDER.glob("*.toml"))
    }


def find(tag: str) -> Language:
    """`fr-CA` is written as `fr`, unless it has a file of its own."""
    known, tag = languages(), tag.lower().replace("_", "-")
    if language := known.get(tag) or known.get(tag.partition("-")[0]):
        return language
    problem = f"there are templates for {', '.join(known)} only"
    raise Unrenderable(RenderStatus.UNSUPPORTED_SCOPE, problem, "language")
