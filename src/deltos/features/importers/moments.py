"""Times, however they are spelt. One without a zone is in UTC."""

import re
from datetime import UTC, datetime, timedelta

from ...model.time import aware

_MONTHS = "january february march april may june july august september october november december"
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SECONDS = re.compile(r"\d{9,19}(?:\.\d+)?")
_CLOCK = re.compile(
    r"""(?:(?<=\d)t|\b)(?P<hour>\d{1,2})
        (?::(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?|(?=\s*[ap]\.?m\b))
        \s*(?:(?P<half>[ap])\.?m\b\.?)?
        \s*(?P<zone>z\b|utc|gmt|ut\b)?
        \s*(?:(?P<sign>[+-])(?P<hours>\d{1,2}):?(?P<minutes>\d\d)?\b)?""",
    re.VERBOSE,
)
_FILLER = re.compile(
    r"\([^)]*\)|(?<=\d)(?:st|nd|rd|th)\b|\b(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*|at|on|of|utc)\b"
)


def parse_moment(value: object) -> datetime:
    """Raises `ValueError` with the cause. It never guesses which of two numbers is the month."""
    try:
        moment = aware(_parse(value))
    except OverflowError as error:
        raise ValueError(f"{_shown(value)} is out of range for a time") from error
    if not 1900 <= moment.year < 9000:
        raise ValueError(f"{_shown(value)} is not between the years 1900 and 8999")
    return moment


def _parse(value: object) -> datetime:
    text = str(value).strip() if isinstance(value, str | int | float) else ""
    if _SECONDS.fullmatch(text) and not re.fullmatch(r"(?:19|20)\d{12}", text):
        return _since_1970(float(text))
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        pass
    try:
        return _spelt(text[:100].lower())
    except _Ambiguous as error:
        raise ValueError(
            f"{_shown(value)} could be day first or month first; write it as YYYY-MM-DD"
        ) from error
    except ValueError as error:
        raise ValueError(
            f"{_shown(value)} is not a time; write it like 2026-03-14T09:30:00Z"
        ) from error


class _Ambiguous(ValueError):
    pass


def _since_1970(number: float) -> datetime:
    """Seconds, or milli-, micro- or nanoseconds, whichever gives a year before 5000."""
    while number > 1e11:
        number /= 1000
    return _EPOCH + timedelta(seconds=number)


def _spelt(text: str) -> datetime:
    if re.fullmatch(r"\d{14}", text):
        return datetime.strptime(text, "%Y%m%d%H%M%S")
    clock = _CLOCK.search(text)
    if clock is None:
        return _day(text)
    hour = int(clock["hour"])
    if clock["half"]:
        if not 1 <= hour <= 12:
            raise ValueError(text)
        hour = hour % 12 + (12 if clock["half"] == "p" else 0)
    offset = timedelta(hours=int(clock["hours"] or 0), minutes=int(clock["minutes"] or 0))
    moment = _day(f"{text[: clock.start()]} {text[clock.end() :]}").replace(
        hour=hour,
        minute=int(clock["minute"] or 0),
        second=int(clock["second"] or 0),
        microsecond=int((clock["fraction"] or "").ljust(6, "0")[:6]),
    )
    return moment + offset if clock["sign"] == "-" else moment - offset


def _day(text: str) -> datetime:
    first, second, third = re.findall(r"\d+|[^\W\d]+", _FILLER.sub(" ", text))
    if len(first) == 4 and first.isdigit():
        return datetime(int(first), _month(second), int(third))
    if len(third) != 4:
        raise ValueError(text)
    if first.isdigit() and second.isdigit():
        dotted = f"{first}.{second}." in text  # only ever written day first
        if not dotted and max(int(first), int(second)) <= 12 and int(first) != int(second):
            raise _Ambiguous(text)
        month_first = not dotted and int(second) > 12
    else:
        month_first = second.isdigit()
    month, day = (first, second) if month_first else (second, first)
    return datetime(int(third), _month(month), int(day))


def _month(word: str) -> int:
    for number, name in enumerate(_MONTHS.split(), 1):
        if len(word) >= 3 and name.startswith(word):
            return number
    return int(word)


def _shown(value: object) -> str:
    return repr(value)[:60]
