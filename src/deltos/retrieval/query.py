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

MAX_TERMS = 24

#: Rarity is judged as if the store held this many more entries. In a store of ten, every word
#: would otherwise look common beside one that is absent.
_PRIOR_ENTRIES = 50
_MAX_PREFIX_MATCHES = 8


@dataclass(frozen=True, slots=True)
class Term:
    """One word of a query, with the indexed terms that match it."""

    written: str
    key: str
    #: The indexed terms that count as this word. Empty if the store has never seen it.
    forms: tuple[str, ...]
    #: Terms that merely begin alike: "paint" and "painter".
    prefix_matches: tuple[str, ...]
    entries: int
    weight: float
    is_topic: bool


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
        """The prompt without names. People seldom say their own, so these would mislead a model."""
        if not self.names_someone:
            return self.prompt.text
        kept = (
            word for word in self.prompt.text.split() if set(self.names).isdisjoint(terms(word))
        )
        return " ".join(kept) or self.prompt.text

    @property
    def is_task(self) -> bool:
        """Whether it asks for something to be done or advised, and not about what has been."""
        p = self.prompt
        if p.about_the_past or p.about_assistant or p.overview or self.names_someone:
            return False
        if p.is_keywords:
            return False
        # "Book a table for Friday" is a task, though it names a day.
        looks_back = self.period and self.period.first <= self.today
        return p.wants_advice or not (p.asks or p.is_foreign or looks_back or self.exact_name)

    @property
    def topics(self) -> int:
        """The mask of the terms that say what the prompt is about."""
        return sum(1 << i for i, term in enumerate(self.terms) if term.is_topic)

    @property
    def weight(self) -> float:
        return sum(term.weight for term in self.terms) or 1.0


def build_query(prompt: Prompt, gate: Gate, index: IndexReader) -> Query:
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
    prefix_matches = _prefix_matches(word.term, index, inflects) if is_topic else {}
    if inflects:  # No stemmer knows this word's endings, so terms that begin alike are its forms.
        forms += prefix_matches
        entries += sum(prefix_matches.values())
        prefix_matches = {}
    # Without spaces, an unknown pair most often straddles two words.
    doubt = 0.35 if not entries and is_unspaced(word.term) else 1.0
    weight = word.emphasis * doubt * _rarity(min(entries, int(index.corpus)), index)
    return Term(
        word.written, word.term, tuple(forms), tuple(prefix_matches), entries, weight, is_topic
    )


def _prefix_matches(term: str, index: IndexReader, inflects: bool) -> dict[str, int]:
    """Indexed terms that differ from `term` only towards the end."""
    if len(term) < (3 if inflects else 4) or is_unspaced(term) or not term[-1].isalpha():
        return {}
    start = term[: max(3, min(5, len(term) - 2)) if inflects else 5]
    shorter = [term[:n] for n in range(2 if inflects else 4, len(start))]
    found = index.terms_starting(start, 120) | index.frequencies(shorter)
    alike = [
        (shared, other, entries)
        for other, entries in found.items()
        if other != term and other.isalpha() == term.isalpha()
        if _share_prefix(term, other, shared := _shared_start(term, other), inflects)
    ]
    return {
        other: entries for _, other, entries in sorted(alike, reverse=True)[:_MAX_PREFIX_MATCHES]
    }


def _shared_start(one: str, other: str) -> int:
    differences = (i for i, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differences, min(len(one), len(other)))


def _share_prefix(term: str, other: str, shared: int, inflects: bool) -> bool:
    short, long = sorted((len(term), len(other)))
    if not inflects:
        return shared >= max(4, short - 1) and long - shared <= 4
    if shared == short:  # endings pile up in Turkish and Finnish
        return long - short <= 2 * short - 2
    return shared >= max(3 if long <= 4 else 4, short - 3) and shared >= 0.55 * short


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
