"""A prompt, weighed against what the store holds: its terms, and who and when it asks about."""

import math
from dataclasses import dataclass
from datetime import UTC, date, tzinfo

from ..model.people import ASSISTANT, OWNER
from ..store.gate import Gate
from ..store.index import name_term
from ..store.index_reader import IndexReader
from ..text.dates import Period, find_period
from ..text.terms import is_unspaced, terms
from .prompt import FILLER_EMPHASIS, Language, Prompt, Word
from .spelling import variants

MAX_TERMS = 24

#: Rarity is judged as if the store held this many more entries. In a store of ten, every word
#: would otherwise look common beside one that is absent.
_PRIOR_ENTRIES = 50


@dataclass(frozen=True, slots=True)
class Term:
    """One word of a query, with the indexed terms that match it."""

    written: str
    key: str
    #: The indexed terms that count as this word. Empty if the store has never seen it.
    forms: tuple[str, ...]
    #: Terms that merely share its root: "paint" and "painter".
    related: tuple[str, ...]
    entries: int
    weight: float
    is_topic: bool
    is_asked: bool
    #: Whether the store knows it only in another spelling.
    is_respelled: bool

    @property
    def corrected(self) -> str:
        """The word as written, followed by what was probably meant if it looks like a typo."""
        if not self.is_respelled:
            return self.written
        return f"{self.written} {self.forms[0]}{self.written[len(self.key) :]}"

    def weight_if(self, entries: int, index: IndexReader) -> float:
        """Return its weight among the half of the store that people wrote, if `entries` hold it."""
        rarity = _rarity(min(self.entries, int(index.corpus)), index)
        return self.weight / rarity * _rarity(min(2 * entries, int(index.corpus)), index)


@dataclass(frozen=True, slots=True)
class Query:
    """A prompt resolved against the index: its terms, people and period."""

    prompt: Prompt
    terms: list[Term]
    #: The handles of the people asked about, by name or as "I".
    about: frozenset[str]
    names: tuple[str, ...]  # the terms of their names
    names_someone: bool
    period: Period | None
    exact_name: str | None  # the term of a typed record that the whole query names
    zone: tzinfo = UTC  # in which the period's days begin and end
    today: date = date.max

    @property
    def topic(self) -> str:
        """The prompt for an embedding model: with typos mended, and without the names of people.

        People seldom say their own name, so these would mislead it.
        """
        text = self.prompt.text
        for term in self.terms:
            text = text.replace(term.written, term.corrected) if term.is_respelled else text
        if not self.names_someone:
            return text
        names = set(self.names)
        return " ".join(word for word in text.split() if names.isdisjoint(terms(word))) or text

    @property
    def looks_back(self) -> bool:
        """Whether its wording shows that it asks about what has been."""
        p = self.prompt
        return bool(p.about_the_past or p.about_assistant or p.overview or self.names_someone)

    @property
    def is_task(self) -> bool:
        """Whether it asks for something to be done or advised, and not about what has been."""
        p = self.prompt
        if self.looks_back or p.is_keywords:
            return False
        # "Book a table for Friday" is a task, though it names a day.
        names_the_past = self.period and self.period.first <= self.today
        return p.wants_advice or not (p.asks or p.is_foreign or names_the_past or self.exact_name)

    @property
    def topics(self) -> int:
        """The mask of the terms that say what the prompt is about."""
        return sum(1 << i for i, term in enumerate(self.terms) if term.is_topic)

    @property
    def weight(self) -> float:
        return sum(term.weight for term in self.terms) or 1.0


def build_query(prompt: Prompt, index: IndexReader) -> Query:
    gate = index.gate
    about, names = _people_named(prompt, gate, index)
    words = [word for word in prompt.words if word.term not in names]
    if not any(word.emphasis > FILLER_EMPHASIS for word in words):
        words = prompt.words  # "Who is Ines?"
    names_someone = bool(about)
    if prompt.first_person and not about and (asker := gate.viewer.person or OWNER):
        about = set(gate.people.handles(asker))
        names = set() if gate.people.person(asker) == OWNER else set(terms(gate.people.name(asker)))
    exact = name_term(prompt.text)
    counts = index.frequencies([exact, *(word.term for word in words)])

    def usefulness(word: Word) -> tuple[bool, float]:
        rarity = _rarity(counts[word.term], index) if word.term in counts else 0.0
        return word.emphasis >= FILLER_EMPHASIS, word.emphasis * rarity

    if len(words) > MAX_TERMS:
        words = sorted(words, key=usefulness, reverse=True)[:MAX_TERMS]
    return Query(
        prompt=prompt,
        terms=[_term(word, counts.get(word.term, 0), prompt.language, index) for word in words],
        about=frozenset(about),
        names=tuple(sorted(names)),
        names_someone=names_someone,
        period=find_period(prompt.text, gate.today),
        exact_name=exact if exact in counts else None,
        zone=gate.zone,
        today=gate.today,
    )


def _rarity(entries: int, index: IndexReader) -> float:
    return math.log((index.corpus + _PRIOR_ENTRIES) / (entries + 0.5))


def _term(word: Word, entries: int, language: Language, index: IndexReader) -> Term:
    forms = [word.term] if entries else []
    inflects = language is Language.OTHER or (language is Language.UNKNOWN and not entries)
    is_topic = word.emphasis > FILLER_EMPHASIS
    respelled, related = (
        variants(word.term, entries, index, inflects=inflects) if is_topic else ({}, {})
    )
    is_respelled = bool(respelled) and not entries
    if inflects:  # No stemmer knows this word's endings, so the related terms are its forms.
        respelled, related = respelled | related, {}
    forms += sorted(respelled, key=respelled.__getitem__, reverse=True)
    entries += sum(respelled.values())
    # Without spaces, an unknown pair most often straddles two words.
    doubt = 0.35 if not entries and is_unspaced(word.term) else 1.0
    weight = word.emphasis * doubt * _rarity(min(entries, int(index.corpus)), index)
    return Term(
        word.written,
        word.term,
        tuple(forms),
        tuple(related),
        entries,
        weight,
        is_topic,
        word.is_asked,
        is_respelled,
    )


def _people_named(prompt: Prompt, gate: Gate, index: IndexReader) -> tuple[set[str], set[str]]:
    """The handles and name terms of those who speak in the scope and are named in the prompt."""
    said = {word.term for word in prompt.words if word.emphasis > FILLER_EMPHASIS}
    handles: set[str] = set()
    names: set[str] = set()
    for handle, name in index.speakers():
        if name.lower() in (OWNER, ASSISTANT, "assistant"):
            continue
        first, *rest = terms(name) or [""]
        if first in said:
            handles |= gate.people.handles(handle)
            names |= said.intersection((first, *rest))
    return handles, names
