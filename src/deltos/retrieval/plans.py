"""What people said they would do: which of it lies ahead, and which days they meant."""

from datetime import date, timedelta

from ..model.records import Kind, Record
from ..model.time import from_micros
from ..store.gate import Gate
from ..store.index_reader import IndexEntry, IndexReader
from ..text.dates import DateMention, Period, find_mentions
from ..text.folding import fold
from ..text.patterns import lazy_pattern
from ..text.sentences import Trait
from ..text.terms import word_set

#: A longer period, such as "next year", is no appointment.
_LONGEST_DAYS = 62
_FROM = word_set("from starting beginning ab desde partir des с")
_UNTIL = lazy_pattern(
    r"(?i)\b(?:(?:until|till|through|bis|hasta|jusqu|até|до|по)\b|to (?:the )?(?:\w+ )?\d)"
)
_NO_PLAN = Trait.ONLY_ASKS.value | Trait.IN_GAME.value


def ahead(
    index: IndexReader, person: str, days: int = 366, period: Period | None = None
) -> list[IndexEntry]:
    """Return a person's plans for the coming `days`, or for a `period`, the nearest first."""
    gate = index.gate
    within = period or Period(gate.today, gate.today + timedelta(days))
    first, last = max(within.first, gate.today).toordinal(), within.last.toordinal()
    plans = [
        entry
        for entry in index.naming_days(gate.people.handles(person), first, last, _LONGEST_DAYS)
        if not entry.traits & _NO_PLAN
        if (entry.first_day or 0) > gate.day_of(from_micros(entry.at)).toordinal()
    ]
    return sorted(plans, key=lambda entry: (entry.first_day, -entry.at))


def planned_days(gate: Gate, record: Record, text: str) -> DateMention | None:
    """Return the period that `text`, a part of `record`, names and that lay ahead when said."""
    if record.role == "assistant" or record.kind not in (Kind.MESSAGE, Kind.FACT):
        return None
    said = gate.day_of(record.at)
    return next((each for each in find_mentions(text, said) if each.period.first > said), None)


def has_passed(gate: Gate, record: Record, text: str) -> bool:
    mention = planned_days(gate, record, text)
    return mention is not None and _is_over(gate, mention, text)


def _is_over(gate: Gate, mention: DateMention, text: str) -> bool:
    """Say whether a plan's days have passed. What holds "from October" has only begun."""
    opening = text.partition(mention.words)[0].split()[-1:] + mention.words.split()[:1]
    is_start = not _UNTIL.search(text) and not _FROM.isdisjoint(map(fold, opening))
    return mention.period.last < gate.today and not is_start


def date_remark(gate: Gate, record: Record, text: str) -> str:
    """Say which days a plan meant, if its words would mislead now, and whether they are over."""
    mention = planned_days(gate, record, text)
    if mention is None:
        return ""
    is_past = _is_over(gate, mention, text)
    if not (mention.is_relative or is_past):
        return ""
    words = " ".join(mention.words.split())
    return f"{words} = {_days(mention.period.first, mention.period.last)}{', now past' * is_past}"


def _days(first: date, last: date) -> str:
    return str(first) if first == last else f"{first} to {last}"
