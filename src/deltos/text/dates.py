"""Finding the days that a text speaks of: "on 3 May", "last Friday", "two weeks ago"."""

import calendar
import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, timedelta

_MONTHS = "january february march april may june july august september october november december"
MONTHS = {name: n for n, month in enumerate(_MONTHS.split(), 1) for name in (month, month[:3])}
MONTHS["sept"] = 9
WEEKDAYS = "monday tuesday wednesday thursday friday saturday sunday".split()
_COUNTS = {
    **dict(
        zip("one two three four five six seven eight nine ten".split(), range(1, 11), strict=True)
    ),
    "a": 1,
    "an": 1,
    "a couple of": 2,
    "a couple": 2,
    "a few": 3,
    "few": 3,
    "several": 4,
}
_UNIT_DAYS = {"day": 1, "week": 7, "month": 30, "year": 365}
_SEASON_START = {"spring": 3, "summer": 6, "autumn": 9, "fall": 9, "winter": 12}

_MONTH = "(?P<month>" + "|".join(sorted(MONTHS, key=len, reverse=True)) + r")\.?"
_DAY = r"(?P<day>[0-3]?\d)(?:st|nd|rd|th)?"
_YEAR = r"(?P<year>(?:19|20)\d\d)"
_COUNT = r"(?P<count>\d{1,3}|" + "|".join(_COUNTS) + ")"
_UNIT = "(?P<unit>day|week|month|year)s?"
_SEASON = "(?P<season>" + "|".join(_SEASON_START) + ")"


@dataclass(frozen=True, slots=True)
class Period:
    """The days from `first` to `last`, both included."""

    first: date
    last: date


Match = re.Match[str]


def find_period(text: str, today: date) -> Period | None:
    """The most exact period that `text` names, as understood on the day `today`."""
    lowered = text.lower()
    for pattern, read in _READERS:
        if match := pattern.search(lowered):
            try:
                return read(match, today)
            except (ValueError, OverflowError):  # such as 31 February
                continue
    return None


def period_words(text: str) -> str:
    """The part of `text` that names a period, if any does."""
    lowered = text.lower()
    return next((match[0] for pattern, _ in _READERS if (match := pattern.search(lowered))), "")


def _around(day: date, margin: int = 0) -> Period:
    return Period(day - timedelta(margin), day + timedelta(margin))


def _months(year: int, month: int, count: int = 1) -> Period:
    first_year, first = divmod(year * 12 + month - 1, 12)
    last_year, last = divmod(year * 12 + month + count - 2, 12)
    length = calendar.monthrange(last_year, last + 1)[1]
    return Period(date(first_year, first + 1, 1), date(last_year, last + 1, length))


def _year_of(match: Match, month: int, today: date) -> int:
    """The year given, else that of the latest such month to have begun."""
    return int(match["year"]) if match["year"] else today.year - (month > today.month)


def _iso_day(match: Match, _: date) -> Period:
    return _around(date(int(match[1]), int(match[2]), int(match[3])))


def _named_day(match: Match, today: date) -> Period:
    month = MONTHS[match["month"]]
    return _around(date(_year_of(match, month, today), month, int(match["day"])))


def _named_month(match: Match, today: date) -> Period:
    month = MONTHS[match["month"]]
    return _months(_year_of(match, month, today), month)


def _season(match: Match, today: date) -> Period:
    month = _SEASON_START[match["season"]]
    return _months(_year_of(match, month, today), month, 3)


def _days(match: Match) -> int:
    count = match["count"]
    return (int(count) if count.isdigit() else _COUNTS[count]) * _UNIT_DAYS[match["unit"]]


def _ago(match: Match, today: date) -> Period:
    return _around(today - timedelta(_days(match)), _UNIT_DAYS[match["unit"]] // 3)


def _trailing(match: Match, today: date) -> Period:
    days = _days(match) if match["count"] else _UNIT_DAYS[match["unit"]]
    return Period(today - timedelta(days), today)


def _weekday(match: Match, today: date) -> Period:
    weekday = WEEKDAYS.index(match[2])
    if match[1] == "next":
        return _around(today + timedelta((weekday - today.weekday()) % 7 or 7))
    return _around(today - timedelta((today.weekday() - weekday) % 7 or 7))


def _adjacent(match: Match, today: date) -> Period:
    step = {"last": -1, "past": -1, "this": 0, "next": 1}[match[1]]
    if match[2] == "year":
        return _months(today.year + step, 1, 12)
    if match[2] == "month":
        return _months(today.year, today.month + step)
    monday = today + timedelta(7 * step - today.weekday())
    return Period(monday + timedelta(5 if match[2] == "weekend" else 0), monday + timedelta(6))


def _offset(days: int) -> Callable[[Match, date], Period]:
    return lambda _, today: _around(today + timedelta(days))


def _whole_year(match: Match, _: date) -> Period:
    return _months(int(match["year"]), 1, 12)


_READERS = [
    (re.compile(rf"\b{pattern}\b"), read)
    for pattern, read in (
        (r"((?:19|20)\d\d)-(\d\d)-(\d\d)", _iso_day),
        (rf"{_DAY} (?:of )?{_MONTH}(?:,? ?{_YEAR})?", _named_day),
        (rf"{_MONTH} (?:the )?{_DAY}(?:,? ?{_YEAR})?", _named_day),
        (rf"{_MONTH},? (?:of )?{_YEAR}", _named_month),
        (rf"{_COUNT} {_UNIT} ago", _ago),
        (rf"(?:(?:the|this) past|the last) (?:{_COUNT} )?{_UNIT}(?! of)", _trailing),
        (rf"(last|past|next) ({'|'.join(WEEKDAYS)})", _weekday),
        (r"(?:yesterday|last night)", _offset(-1)),
        (r"(last|past|this|next) (weekend|week|month|year)(?! of)", _adjacent),
        (r"tomorrow", _offset(1)),
        (r"(?:today|tonight|this morning)", _offset(0)),
        (rf"(?:in|of|during|last|since|early|late|mid)[ -]{_MONTH}(?: {_YEAR})?", _named_month),
        (rf"(?:in|during|last|over) (?:the )?{_SEASON}(?: (?:of )?{_YEAR})?", _season),
        (rf"(?:in|of|during) {_YEAR}", _whole_year),
    )
]
