"""What every conversation is told of its speaker: what is pinned, then what is costly to miss."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cache
from itertools import chain, zip_longest
from typing import Self

from ..model.people import EVERYONE, OWNER
from ..model.records import DISMISSAL_SOURCE, MIRROR_SOURCE, Kind, Record, Sort
from ..store.gate import Gate, Served
from ..store.impressions import is_mirrored
from ..store.index_reader import IndexReader, StatementEntry, ViewCache
from ..text.block import EARLIER, Heading
from ..text.quoting import shorten
from ..text.terms import FILLER, NEGATIONS, terms, words
from ..text.threats import threat
from .items import correction
from .later_words import LaterWords
from .lines import LONGEST_LINE, line_of
from .outdated import is_outdated_statement
from .plans import ahead, has_passed
from .work import without_foreign_rules

#: The most characters, labels included, that Deltos puts on a profile by its own judgement.
DERIVED_CHARS = 800
#: Past its first characters, a profile takes only lines with this much importance a character.
_FREELY_SPENT, _LEAST_WORTH = 330, 0.0056
#: Its last characters go only to lines of this importance: constraints and rules.
_COSTLY, _KEPT_FOR_THE_COSTLY = 0.46, 130
_LONGEST_DERIVED_LINE, _LEAST_OVERHEAD = 240, 30
_LEAST_CONFIDENCE = 0.5
_CONSIDERED, _READ, _NEWEST = 40, 24, 4
_LEANS_BACK = re.compile(r"(?:but|they|it|its|he|she|which|that|though)\b", re.IGNORECASE)
_NOT = frozenset({"not"})
#: The nearest plan within this many days joins the profile, as if it mattered this much.
_SOON, _IMPORTANCE_OF_SOON = 7, 0.7
#: How likely a conversation is to act on any one line of its profile.
_RELIANCE = 0.1
_STANDS_ALONE = re.compile(r"(?:i|im|ive|my)\b", re.IGNORECASE)
_NEGATIONS = NEGATIONS | {word.replace("'", "") for word in NEGATIONS}
#: In a portrait, each round takes one line of each of these.
_PORTRAIT = (Sort.CIRCUMSTANCE, Sort.CONSTRAINT, Sort.PREFERENCE, Sort.INSTRUCTION)


@dataclass(frozen=True, slots=True)
class Gist:
    """What a text is about, reduced so that rewordings can be compared."""

    topics: frozenset[str]
    #: Whom it is about, and its negation. Rewordings agree in these. Numbers are left out, so
    #: that of several values for one thing only the newest is given.
    particulars: frozenset[str]

    @classmethod
    def of(cls, text: str) -> Self:
        found = set(terms(text))
        particulars = found & _others() | (
            {"not"} if _NEGATIONS.intersection(words(text)) else set()
        )
        topics = {term for term in found - _framing() if term[0].isalpha()} or found
        return cls(frozenset(term[:6] for term in topics), frozenset(particulars))

    def covers(self, other: "Gist") -> bool:
        """Say whether this says all that `other` does."""
        shared = len(self.topics & other.topics)
        is_within = shared > 0 and shared >= 0.8 * len(other.topics)
        return is_within and self.particulars == other.particulars


@dataclass(frozen=True, slots=True)
class Quotation:
    """A statement with the served record that it is part of."""

    entry: StatementEntry
    record: Served
    #: Whether its author has surely said otherwise since.
    is_outdated: bool = False

    @property
    def text(self) -> str:
        return self.record.text[self.entry.start : self.entry.stop]

    @property
    def shown(self) -> str:
        return shorten(self.text, LONGEST_LINE if self.is_pinned else _LONGEST_DERIVED_LINE)

    @property
    def is_pinned(self) -> bool:
        return self.record.details.pinned


def speaker_of(gate: Gate) -> str | None:
    """Return whose statements a viewer is given. The operator is given the owner's."""
    return OWNER if gate.viewer.is_operator else gate.viewer.person


def cached_profile(
    index: IndexReader, person: str, card: Sequence[str], later: LaterWords, cache: ViewCache
) -> list[Quotation]:
    """Return what `profile_lines` would, without choosing again while nothing has changed."""
    gate = index.gate

    def is_current(lines: list[Quotation]) -> bool:
        served = gate.serve(line.record.id for line in lines)
        return all(served.get(line.record.id) == line.record for line in lines)

    key = "profile", gate.people.handles(person), later.model, gate.today, gate.now.hour, *card
    return cache.get(index, key, lambda: profile_lines(index, person, card, later), is_current)


def profile_lines(
    index: IndexReader, person: str, card: Sequence[str], later: LaterWords
) -> list[Quotation]:
    """Return what follows a person's card: what is pinned, and what fits in `DERIVED_CHARS`.

    The choice ignores what a conversation was given before, so a later turn adds only changes.
    """
    gate, room = index.gate, DERIVED_CHARS - len(Heading.PROFILE) - 1
    kept: list[Quotation] = []

    def size(line: Quotation) -> int:
        written = line_of(gate, line.record, line.shown, EARLIER * line.is_outdated)
        return 0 if line.is_pinned else len(written) + 1

    for line in _candidates(index, person, card):
        if not line.is_pinned and len(line.shown) + _LEAST_OVERHEAD > room:
            continue
        cost = size(line)
        is_worth_it = line.entry.importance >= _LEAST_WORTH * cost
        is_worth_it &= line.entry.importance >= _COSTLY or room - cost >= _KEPT_FOR_THE_COSTLY
        if cost <= room and (is_worth_it or DERIVED_CHARS - room + cost <= _FREELY_SPENT):
            if is_outdated_statement(index.gate, line.record, line.text):
                continue
            both = after_later_word(later, line, _RELIANCE)
            both = [each for each in both if is_own(gate, each.record, person)]
            if not both or both[-1].record is not line.record:
                continue
            both = [each for each in both if each is both[-1] or not _is_among(each, kept)]
            cost = sum(map(size, both))
            if cost <= room and not _is_among(line, kept):
                kept += both
                room -= cost
    return kept


def after_later_word(later: LaterWords, line: Quotation, reliance: float = 0.0) -> list[Quotation]:
    """Return a line, preceded by what its author said later about the same thing."""
    found = later.of(line.record, line.text, line.entry.id, reliance=reliance)
    lines = [_whole(each.record, line) for each in found]
    is_outdated = any(each.is_sure for each in found)
    if found and (again := later.of(lines[0].record, lines[0].text)) and again[0].is_sure:
        lines[:1] = _whole(again[0].record, line), replace(lines[0], is_outdated=True)
    return [*lines, replace(line, is_outdated=is_outdated)]


def _whole(message: Served, earlier: Quotation) -> Quotation:
    """Quote a later word from its start. It takes over the sort of the line that it follows."""
    stop = min(len(message.text), LONGEST_LINE)
    return Quotation(replace(earlier.entry, id=0, entry=message.id, start=0, stop=stop), message)


def _is_among(line: Quotation, lines: Sequence[Quotation]) -> bool:
    return any(each.record.id == line.record.id and line.text in each.text for each in lines)


def _candidates(index: IndexReader, person: str, known: Iterable[str] = ()) -> list[Quotation]:
    """Return the lines for a person's profile in order, without rewordings of `known` texts.

    There are more than fit: the caller cuts those that are not pinned to `DERIVED_CHARS`. It also
    applies `is_own` to the messages that it keeps, since that check is slow.
    """
    handles = index.gate.people.handles(person)
    every = index.most_important(handles, _CONSIDERED, _LEAST_CONFIDENCE)
    if len(entries := without_foreign_rules(index, every)) < len(every):
        every = index.most_important(handles, 4 * _CONSIDERED, _LEAST_CONFIDENCE)
        entries = without_foreign_rules(index, every)[:_CONSIDERED]
    soon = [
        each for plan in ahead(index, person, _SOON)[:3] for each in index.statements_in(plan.id)
    ]
    if plan := next((each for each in soon if each.sort is Sort.PLAN and not each.is_pinned), None):
        entries = [each for each in entries if each.id != plan.id]
        entries.append(replace(plan, importance=_IMPORTANCE_OF_SOON))
    # Of two that matter alike, the shorter leaves room for more.
    entries.sort(key=lambda e: (e.is_pinned, e.importance / (400 + e.stop - e.start)), reverse=True)
    pinned = sum(entry.is_pinned for entry in entries)
    chosen = {entry.id: entry for entry in entries[: pinned + _READ]}
    newest = index.newest_statements(handles, _NEWEST, _LEAST_CONFIDENCE)
    for entry in without_foreign_rules(index, newest):
        chosen.setdefault(entry.id, entry)  # It may be the present wording of one of those.
    return _distinct(index, person, list(chosen.values()), known)


def portrait(index: IndexReader, person: str, known: Iterable[str] = ()) -> list[Quotation]:
    """Return the answer to "what do you know about me?": some of every sort of statement."""
    handles = index.gate.people.handles(person)
    by_sort = [
        index.most_important(handles, _CONSIDERED // 2, _LEAST_CONFIDENCE - 0.15, sort)
        for sort in (*_PORTRAIT, Sort.PLAN)
    ]
    by_sort[-1] = sorted(by_sort[-1], key=lambda entry: -entry.id)[:3]
    entries = [entry for entry in chain.from_iterable(zip_longest(*by_sort)) if entry]
    entries.sort(key=lambda entry: not entry.is_pinned)
    lines = _distinct(index, person, entries, known)
    return [line for line in lines if is_own(index.gate, line.record, person)]


def is_in_host_notes(index: IndexReader, record: Record) -> bool:
    """Say whether the reader has a record from its host's memory files. A corrected one is not."""
    is_note = index.filters.has_host_notes and record.source == MIRROR_SOURCE
    return is_note and is_mirrored(index.gate, record.text)


def is_own(gate: Gate, record: Record, person: str) -> bool:
    """Say whether a record is `person`'s own word about themselves, and so may be honoured.

    What somebody else saved about them is not, nor is text that tries to steer the model.
    """
    same = gate.people.same
    if record.kind is Kind.MESSAGE:
        return same(record.author, person) and not threat(record.text[:4000])
    if not same(record.subject, person):
        return False
    if record.details.pinned or same(record.audience.handle, person) or same(record.author, person):
        return True
    if speakers := gate.speakers_behind(record):
        return any(same(speaker, person) for speaker in speakers)
    return record.audience == EVERYONE or same(record.author, OWNER)


class DistinctLines:
    """A list of lines in which each thing is said once, in its fullest and then newest wording."""

    def __init__(self, known: Iterable[str] = ()) -> None:
        self._excluded = [Gist.of(text) for text in known]
        self._gists: list[Gist] = []
        self.lines: list[Quotation] = []

    def add(self, line: Quotation) -> None:
        gist = Gist.of(line.text)
        if not line.is_pinned:
            if any(other.covers(gist) for other in self._excluded):
                return
            for i, (other, held) in enumerate(zip(self._gists, self.lines, strict=True)):
                says_no_more, says_no_less = other.covers(gist), gist.covers(other)
                if (gist.topics, gist.particulars ^ other.particulars) == (other.topics, _NOT):
                    says_no_more = says_no_less = True  # One denies the other, so the newer holds.
                is_better = not says_no_more or _recency(line) > _recency(held)
                if says_no_less and is_better and not held.is_pinned:
                    self._gists[i], self.lines[i] = gist, line
                if says_no_more or (says_no_less and not held.is_pinned):
                    return
        self._gists.append(gist)
        self.lines.append(line)

    def exclude(self, text: str) -> None:
        """Keep out `text` and its rewordings, unless they are pinned."""
        self._excluded.append(gist := Gist.of(text))
        for i in reversed(range(len(self.lines))):
            if gist.covers(self._gists[i]) and not self.lines[i].is_pinned:
                del self._gists[i], self.lines[i]


def _recency(line: Quotation) -> tuple[datetime, int]:
    """A fact is dated by the message that it came from, and is written after it."""
    return line.record.at, line.record.id


def _distinct(
    index: IndexReader, person: str, entries: list[StatementEntry], known: Iterable[str]
) -> list[Quotation]:
    chosen = DistinctLines(known)
    for line, is_dismissed in _usable(index, person, entries):
        if is_dismissed:
            chosen.exclude(line.text)
        else:
            chosen.add(line)
    return chosen.lines


def _usable(
    index: IndexReader, person: str, entries: list[StatementEntry]
) -> Iterator[tuple[Quotation, bool]]:
    """Yield each entry that may stand on the profile, and whether it was dismissed."""
    gate = index.gate
    served = gate.serve(entry.entry for entry in entries)
    for entry in entries:
        record = served.get(entry.entry)
        if record is None or is_in_host_notes(index, record):
            continue
        if record.kind is not Kind.MESSAGE and not is_own(gate, record, person):
            continue
        line = Quotation(entry, record)
        if entry.sort is Sort.PLAN and not line.is_pinned and has_passed(gate, record, line.text):
            continue
        if record.kind is not Kind.MESSAGE:
            yield line, record.details.dismissed
        elif _is_fragment(line):
            continue
        elif not entry.has_children:
            yield line, False
        elif not correction(gate, record, line.text):
            yield line, any(_overlaps(each, entry) for each in dismissals(gate, record))


def _is_fragment(line: Quotation) -> bool:
    """Say whether a clause means too little away from its sentence."""
    topics = len(set(line.entry.terms.split()[1:]) - _framing())
    if _LEANS_BACK.match(line.text) and line.entry.importance < 0.6:
        return True
    is_enough = _STANDS_ALONE.match(line.text) or line.entry.importance >= 0.5
    return topics == 0 or (topics == 1 and not is_enough and line.text != line.record.text)


def dismissals(gate: Gate, message: Record) -> list[Record]:
    """Return the records that keep parts of a message off its author's profile."""
    children = gate.children(message)
    return [
        each
        for each in children
        if (each.kind, each.source) == (Kind.FEEDBACK, DISMISSAL_SOURCE) and gate.passed(each)
    ]


def _overlaps(dismissal: Record, entry: StatementEntry) -> bool:
    start, stop = dismissal.details.span or (0, entry.stop)
    return start < entry.stop and entry.start < stop


def in_its_sentence(line: Quotation, longest: int = 140) -> Quotation:
    """Widen a clause back to the start of a short sentence, which it may lean on."""
    text, entry = line.record.text, line.entry
    if line.record.kind is not Kind.MESSAGE or _STANDS_ALONE.match(line.text):
        return line
    ends = (text.rfind(end, 0, entry.start) for end in (". ", "! ", "? ", "\n", "。"))
    start = max(ends) + 1
    start += text[start] == " "
    fits = entry.stop - start <= longest
    return replace(line, entry=replace(entry, start=start)) if fits else line


@cache
def _framing() -> frozenset[str]:
    """Return the terms that wrap a statement without changing what it says."""
    extra = """user user's prefer prefers preference like likes love enjoy want wants follow diet
        eat strict strictly severe severely always usually currently btw fyi im ive dont cant never
        not says said known person big fan"""
    return frozenset(terms(" ".join(FILLER) + " " + extra))


@cache
def _others() -> frozenset[str]:
    return frozenset(
        terms("""wife husband partner son daughter child kid baby mother father parent sister
                 brother friend boss colleague client dog cat grandma grandpa
                 girlfriend boyfriend""")
    )
