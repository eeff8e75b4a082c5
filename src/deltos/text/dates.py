"""Finding the days that a text speaks of: "on 3 May", "next Friday", "vor zwei Wochen", "昨日".

The words are in `date_words`. A phrase is compiled only once a text holds one of its words, so a
text that names no day costs one pass over its words.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cache, cached_property
from itertools import chain, islice

from .date_words import ENGLISH, LANGUAGES, UNITS, DateWords
from .folding import compose
from .patterns import lazy_pattern


@dataclass(frozen=True, slots=True)
class Period:
    """The days from `first` to `last`, both included."""

    first: date
    last: date


@dataclass(frozen=True, slots=True)
class DateMention:
    """Words that name a period, as they are written, and the period that they meant."""

    words: str
    period: Period
    #: Whether they count from the day of speaking ("tomorrow", "on Friday"), and so mislead
    #: whoever reads them later. "12 June" is not relative, even without its year.
    is_relative: bool


def find_period(text: str, today: date) -> Period | None:
    """Return the most exact period that `text` names, as understood on the day `today`."""
    return next((mention.period for mention in find_mentions(text, today)), None)


def period_words(text: str) -> str:
    """Return the words of `text` that name its most exact period, or nothing."""
    return next((mention.words for mention in find_mentions(text, _ANY_DAY)), "")


def find_mentions(text: str, today: date) -> list[DateMention]:
    """Return every period that `text` names on the day `today`, the most exact first.

    The tense of its clause decides whether "on Friday" or "12 June" is the last or the coming one.
    """
    text = compose(text)
    lowered = text.replace("İ", "i").lower().replace("’", "'")  # Offsets must stay as they are.
    plain = (
        lowered
        if lowered.isascii()
        else _ACCENTED.sub(lambda match: match[0].translate(_PLAIN), lowered)
    )
    if not (grammars := _grammars_for(plain)):
        return []
    readings = []
    for grammar, slots in grammars.items():
        for reading, match in grammar.matches(plain, slots):
            phrase = _Phrase(grammar, match, lowered, today)
            try:
                period = None if phrase.is_false_friend else _READERS[reading](phrase)
            except (ValueError, OverflowError):  # such as 31 February
                continue
            if period and period.first <= period.last:
                readings.append((match.start(), match.end(), reading, phrase, period))
    # "The day after tomorrow" holds "tomorrow", so the longest of overlapping phrases counts.
    # One with numbers goes first, or "during September" would hide "September 2023".
    readings.sort(key=lambda each: (_rank(*each[2:4]) > _MONTH_OF_YEAR, each[0] - each[1]))
    kept: list[tuple[int, int, int, DateMention]] = []
    for start, end, reading, phrase, period in readings:
        if all(end <= other[1] or start >= other[2] for other in kept):
            is_relative = reading not in _ABSOLUTE or phrase.get("step") is not None
            mention = DateMention(text[start:end], period, is_relative)
            kept.append((_rank(reading, phrase), start, end, mention))
    return [each[3] for each in sorted(kept, key=lambda each: each[:2])]


# Matching the table's phrases

_ANY_DAY = date(2024, 6, 15)
_PLAIN = str.maketrans(
    "áàâãäçéèêëíîïñóôõöºúùûüё–—\u00a0０１２３４５６７８９～",
    "aaaaaceeeeiiinooooouuuuе-- 0123456789~",
)
_ACCENTED = lazy_pattern(f"[{''.join(map(chr, _PLAIN))}]")
_WORD = lazy_pattern(r"[^\W\d_]+|(?:19|20)\d\d")
_YEAR = lazy_pattern(r"19\d\d|20\d\d")
_LETTERS = bytes(code if chr(code).isalpha() else 32 for code in range(256))
_SLOT = lazy_pattern(r"\{([a-z]+)(2?)\}")
#: The number of each list's first meaning.
_FIRST = {"month": 1, "weekday": 0, "near": -2, "unit": 0, "step": -1, "number": 1, "season": 0}
#: A phrase is tried only if the text has a word for the first of these that the phrase holds.
_KEY_SLOTS = ("month", "weekday", "near", "season", "unit", "year")
_HAN_DIGITS = "一二三四五六七八九"
_MAX_MATCHES = 8
_CLAUSE_CHARS = 120


def _meanings(words: DateWords, slot: str) -> dict[str, int]:
    return {
        form.replace("_", " "): number
        for number, forms in enumerate(getattr(words, slot).split(","), _FIRST[slot])
        for form in forms.split()
    }


MONTHS = _meanings(ENGLISH, "month")
WEEKDAYS = list(_meanings(ENGLISH, "weekday"))


class _Grammar:
    """One language of the table, whose expressions are compiled as they are needed."""

    def __init__(self, words: DateWords) -> None:
        self.words = words
        self.meanings = {slot: _meanings(words, slot) for slot in _FIRST}
        self._compiled: dict[str, re.Pattern[str]] = {}
        self._phrases = [
            (next(slot for slot in _KEY_SLOTS if f"{{{slot}}}" in phrase), reading, phrase)
            for reading, phrases in words.phrases.items()
            for phrase in phrases
        ]

    def matches(self, plain: str, slots: set[str]) -> Iterator[tuple[str, re.Match[str]]]:
        """Yield each match in `plain` with its reading. `slots` are those it has words for."""
        masked = None
        for slot, reading, phrase in self._phrases:
            if slot in slots and self._pattern(phrase).search(plain):
                if masked is None:
                    masked = self.verbose(self.words.idioms).sub(lambda m: "#" * len(m[0]), plain)
                for match in islice(self._pattern(phrase).finditer(masked), _MAX_MATCHES):
                    yield reading, match

    def verbose(self, expression: str) -> re.Pattern[str]:
        if expression not in self._compiled:
            self._compiled[expression] = re.compile(expression, re.VERBOSE)
        return self._compiled[expression]

    def _pattern(self, phrase: str) -> re.Pattern[str]:
        if phrase not in self._compiled:
            body = _SLOT.sub(lambda m: f"(?P<{m[1]}{m[2]}>{self._choices(m[1])})", phrase)
            bounded = rf"\b(?:{body})\b" if self.words.is_spaced else rf"(?<![\d十])(?:{body})"
            self._compiled[phrase] = re.compile(bounded)
        return self._compiled[phrase]

    def _choices(self, slot: str) -> str:
        if slot == "year":
            return r"(?:19|20)\d\d"
        if slot == "day":
            in_han = f"|[二三]?十[{_HAN_DIGITS}]?|[{_HAN_DIGITS}]"
            return r"[0-3]?\d" + ("" if self.words.is_spaced else in_han)
        forms = [re.escape(form) for form in sorted(self.meanings[slot], key=len, reverse=True)]
        if slot == "number" or (slot == "month" and not self.words.is_spaced):
            forms.append(r"\d{1,3}")
        return "|".join(forms)


@cache
def _grammars() -> list[_Grammar]:
    return [_Grammar(words) for words in LANGUAGES]


@cache
def _key_words() -> dict[str, list[tuple[_Grammar, str]]]:
    """Return, for each word that a phrase can turn on, its languages and slots."""
    found: dict[str, list[tuple[_Grammar, str]]] = {}
    for grammar in _grammars():
        for slot in _KEY_SLOTS if grammar.words.is_spaced else ():
            for form in grammar.meanings.get(slot, ()):
                found.setdefault(max(_WORD.findall(form), key=len), []).append((grammar, slot))
    return found


def _grammars_for(plain: str) -> dict[_Grammar, set[str]]:
    """Return the languages in which `plain` may name a day, with the slots it has words for."""
    if plain.isascii():  # These are the same words, found sooner.
        words = plain.encode().translate(_LETTERS).decode().split()
        has_year, has_han = ("19" in plain or "20" in plain) and bool(_YEAR.search(plain)), False
    else:
        words = _WORD.findall(plain)
        has_year, has_han = any(map(str.isdigit, words)), max(plain) >= "\u3040"
    keys = list(filter(None, map(_key_words().get, words)))
    if not (keys or has_year or has_han):
        return {}
    slots: dict[_Grammar, set[str]] = {grammar: set() for grammar in _grammars()}
    for grammar, slot in chain.from_iterable(keys):
        slots[grammar].add(slot)
    for grammar, found in slots.items():
        if not grammar.words.is_spaced:
            found.update(_KEY_SLOTS if has_han else ())
        elif has_year:
            found.add("year")
    return {grammar: found for grammar, found in slots.items() if found}


class _Phrase:
    """One match, with what its words mean and which way its clause looks."""

    def __init__(self, grammar: _Grammar, match: re.Match[str], lowered: str, today: date) -> None:
        self._grammar, self._match, self._lowered = grammar, match, lowered
        self.today = today

    def get(self, slot: str) -> int | None:
        """Return the number that the words in `slot` stand for, if the phrase has that slot."""
        written = self._match.groupdict().get(slot)
        if written is None or written.isdigit():
            return int(written) if written else None
        if slot.startswith("day"):
            tens, ten, ones = written.rpartition("十")
            values = {digit: value for value, digit in enumerate(_HAN_DIGITS, 1)}
            return (10 * values.get(tens, 1) if ten else 0) + values.get(ones, 0)
        return self._grammar.meanings[slot.rstrip("2")][written]

    def __getitem__(self, slot: str) -> int:
        return self.get(slot) or 0

    @property
    def unit(self) -> str:
        return UNITS[self["unit"]]

    @property
    def is_false_friend(self) -> bool:
        words = self._grammar.words
        if self._match[0] not in words.false_friends.split():
            return False
        return not self._grammar.verbose(words.marker).search(self._match[0].join(self._clause))

    @cached_property
    def direction(self) -> int:
        """-1 if the clause speaks of the past, 1 if of what is ahead, and 0 if it does not show.

        The last sign before the phrase decides, or else the first one after it.
        """
        grammar, (before, after) = self._grammar, self._clause
        signs = (grammar.verbose(grammar.words.past), -1), (grammar.verbose(grammar.words.ahead), 1)
        # A preposition that opens the phrase is a sign too: "since May", "moved to Thursday".
        opening, space, _ = self._lowered[slice(*self._match.span())].partition(" ")
        leads = (before, f"{before}{opening} ") if space else (before,)
        earlier = [(m.end(), way) for sign, way in signs for t in leads for m in sign.finditer(t)]
        if earlier:
            return max(earlier)[1]
        later = [(m.start(), way) for sign, way in signs if (m := sign.search(after))]
        if later:
            return min(later)[1]
        # A few keywords, such as "Urlaub im Februar", have no tense at all.
        return int(grammar.words.plans_in_present and len((before + after).split()) >= 3)

    @cached_property
    def _clause(self) -> tuple[str, str]:
        start, end = self._match.span()
        before = self._lowered[max(0, start - _CLAUSE_CHARS) : start]
        after = self._lowered[end : end + _CLAUSE_CHARS]
        ends = self._grammar.verbose(r"[.!?;](?:\s|$)|[\n。！？]|\s(?:but|so)\s")
        return ends.split(before)[-1], ends.split(after)[0]


# Reading a phrase as a period

_UNIT_DAYS = {"day": 1, "week": 7, "month": 30, "year": 365, "weekend": 7}
#: "The deadline is 3 March", said this many days after it, does not mean next year's.
_JUST_PASSED = 14
#: Where no tense shows, a day or a month is the coming one if it is at most this many days away.
_HORIZON = 182


def _around(day: date, margin: int = 0) -> Period:
    return Period(day - timedelta(margin), day + timedelta(margin))


def _months(year: int, month: int, count: int = 1) -> Period:
    first_year, first = divmod(year * 12 + month - 1, 12)
    next_year, following = divmod(year * 12 + month - 1 + count, 12)
    return Period(date(first_year, first + 1, 1), date(next_year, following + 1, 1) - timedelta(1))


def _yearly(phrase: _Phrase, in_year: Callable[[int], Period]) -> Period:
    """Return the occurrence of a yearly period that the phrase means."""
    if year := phrase.get("year"):
        return in_year(year)
    today, step, periods = phrase.today, phrase.get("step"), []
    if step is not None and phrase.unit == "year":
        return in_year(today.year + step)
    for year in range(today.year - 4, today.year + 5):  # wide enough for 29 February
        try:
            periods.append(in_year(year))
        except ValueError:
            continue
    begun = [p for p in periods if (p.last < today if step == -1 else p.first <= today)]
    coming = [p for p in periods if p.first > today]
    if not (begun and coming):
        raise ValueError("no year has such a day")
    latest, soonest = begun[-1], coming[0]
    if step:
        return latest if step < 0 else soonest
    if phrase.direction < 0 or (today - latest.last).days <= _JUST_PASSED:
        return latest
    return soonest if phrase.direction or (soonest.first - today).days <= _HORIZON else latest


def _date(phrase: _Phrase) -> Period:
    month, day = phrase["month"], phrase["day"]
    last_month = phrase.get("month2") or month
    last_day = phrase.get("day2") or day
    if (last_month, last_day) < (month, day) and not phrase.get("month2"):
        last_day = day  # "May 9 - 3 people came"
    crosses_new_year = last_month < month

    def in_year(year: int) -> Period:
        last_year = phrase.get("year2") or year + crosses_new_year
        return Period(date(year, month, day), date(last_year, last_month, last_day))

    if phrase.get("year2") and not phrase.get("year"):
        return in_year(phrase["year2"] - crosses_new_year)
    return _yearly(phrase, in_year)


def _month(phrase: _Phrase) -> Period | None:
    if not 1 <= phrase["month"] <= 12:
        return None
    return _yearly(phrase, lambda year: _months(year, phrase["month"]))


def _season(phrase: _Phrase) -> Period:
    return _yearly(phrase, lambda year: _months(year, 3 + 3 * phrase["season"], 3))


def _span(phrase: _Phrase) -> timedelta:
    count = phrase.get("number")
    return timedelta((1 if count is None else count) * _UNIT_DAYS[phrase.unit])


def _ago(phrase: _Phrase) -> Period:
    return _around(phrase.today - _span(phrase), _UNIT_DAYS[phrase.unit] // 3)


def _from_now(phrase: _Phrase) -> Period:
    return _around(phrase.today + _span(phrase), _UNIT_DAYS[phrase.unit] // 3)


def _within(phrase: _Phrase) -> Period | None:
    """Read "in two weeks", which can also say how long something took, or how often it is."""
    is_ahead = phrase.direction > 0 or (phrase.direction == 0 and phrase["number"] > 1)
    return _from_now(phrase) if is_ahead else None


def _weekday(phrase: _Phrase) -> Period | None:
    today, step = phrase.today, phrase.get("step")
    offset = phrase["weekday"] - today.weekday()
    if step is not None and phrase.get("unit") is not None:
        return _around(today + timedelta(7 * step + offset)) if phrase.unit == "week" else None
    if step == 0 and offset == 0:
        return _around(today)
    if (step or phrase.direction) < 0:
        return _around(today - timedelta(-offset % 7 or 7))
    return _around(today + timedelta(offset % 7 or 7))


def _adjacent(phrase: _Phrase) -> Period | None:
    today, step, unit = phrase.today, phrase["step"], phrase.unit
    if unit == "day":  # "The next day" counts from another day than today.
        return None
    if unit == "year":
        return _months(today.year + step, 1, 12)
    if unit == "month":
        return _months(today.year, today.month + step)
    monday = today + timedelta(7 * step - today.weekday())
    return Period(monday + timedelta(5 if unit == "weekend" else 0), monday + timedelta(6))


#: From the most exact reading to the least.
_READERS: dict[str, Callable[[_Phrase], Period | None]] = {
    "date": _date,
    "ago": _ago,
    "from_now": _from_now,
    "trailing": lambda phrase: Period(phrase.today - _span(phrase), phrase.today),
    "leading": lambda phrase: Period(phrase.today, phrase.today + _span(phrase)),
    "weekday": _weekday,
    "near": lambda phrase: _around(phrase.today + timedelta(phrase["near"])),
    "adjacent": _adjacent,
    "within": _within,
    "month": _month,
    "season": _season,
    "year": lambda phrase: _months(phrase["year"], 1, 12),
}
_ABSOLUTE = ("date", "month", "season", "year")
#: The rank of "May 2030", which only a date comes before.
_MONTH_OF_YEAR = 1


def _rank(reading: str, phrase: _Phrase) -> int:
    order = list(_READERS)
    if reading == "month" and phrase.get("year"):
        return _MONTH_OF_YEAR
    if reading == "near" and phrase["near"] == 0:  # "Today I heard that we move next week."
        return 2 * order.index("within") + 1
    return 2 * order.index(reading)
