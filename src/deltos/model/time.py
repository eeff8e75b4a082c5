"""Instants and time zones.

An instant is an aware UTC datetime in code, and whole microseconds in the store. It falls on a
day only in a zone, which is the user's.
"""

import os
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta, tzinfo

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_SYSTEM_ZONE = "localtime"

DAY = 86_400_000_000


def now() -> datetime:
    return datetime.now(UTC)


def aware(moment: datetime, zone: tzinfo = UTC) -> datetime:
    """Return `moment` in UTC. One without an offset is read as a time in `zone`."""
    return (moment.replace(tzinfo=zone) if moment.tzinfo is None else moment).astimezone(UTC)


def start_of(day: date, zone: tzinfo) -> datetime:
    """Return the first instant of `day` in `zone`. A day is not always 24 hours long."""
    return aware(datetime(day.year, day.month, day.day), zone)


def to_micros(moment: datetime) -> int:
    return ((moment if moment.tzinfo else aware(moment)) - _EPOCH) // _MICROSECOND


def from_micros(micros: int) -> datetime:
    return _EPOCH + micros * _MICROSECOND


def iso(moment: datetime) -> str:
    return aware(moment).isoformat().replace("+00:00", "Z")


class _SystemZone(tzinfo):
    """The machine's zone where it has no IANA name, as on Windows: the C library's local time."""

    def utcoffset(self, moment: datetime | None) -> timedelta | None:
        return self._local(moment.replace(tzinfo=None)).utcoffset() if moment else None

    def tzname(self, moment: datetime | None) -> str | None:
        return self._local(moment.replace(tzinfo=None)).tzname() if moment else None

    def dst(self, moment: datetime | None) -> None:
        return None

    def fromutc(self, moment: datetime) -> datetime:
        offset = self._local(moment.replace(tzinfo=UTC)).utcoffset() or timedelta()
        wall = moment + offset
        return wall if wall.utcoffset() == offset else wall.replace(fold=1)

    def __str__(self) -> str:
        return _SYSTEM_ZONE

    @staticmethod
    def _local(moment: datetime) -> datetime:
        try:
            return moment.astimezone()
        except (OSError, OverflowError, ValueError):  # Windows knows no time before 1970.
            return now().astimezone()


def find_zone(name: str) -> tzinfo | None:
    """Return the zone with this IANA name, if there is one. `str` of a zone gives its name."""
    if name in ("UTC", "Etc/UTC"):
        return UTC
    if name == _SYSTEM_ZONE:
        return _SystemZone()
    from zoneinfo import ZoneInfo

    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        return None


def machine_zone_name() -> str:
    """Return the name of this machine's zone, from `TZ` or else from /etc/localtime."""
    name = os.environ.get("TZ")
    if name is None:
        with suppress(OSError):
            name = os.readlink("/etc/localtime")  # noqa: PTH115 (every read and write asks)
    return (name or _SYSTEM_ZONE).removeprefix(":").rpartition("zoneinfo/")[2]


def machine_zone() -> tzinfo:
    """Return this machine's zone, under its IANA name if it has one."""
    return find_zone(machine_zone_name()) or _SystemZone()


def unknown_zone(name: str) -> str:
    """Return the message for a zone that does not exist, suggesting the nearest ones."""
    from difflib import get_close_matches
    from zoneinfo import available_timezones

    spellings: dict[str, str] = {}
    for zone in sorted(available_timezones() - {_SYSTEM_ZONE}):
        spellings.setdefault(zone.lower().rpartition("/")[2], zone)
        spellings[zone.lower()] = zone
    typed = name.strip().lower().replace(" ", "_")
    # The region is shared by so many names that only the city tells them apart.
    close = get_close_matches(typed.rpartition("/")[2], spellings, cutoff=0.7)
    # The sign of Etc/GMT+2 is the reverse of what anyone who types an offset means.
    near = [spellings[each] for each in close if not any(map(str.isdigit, each))]
    if near:
        hint = f"did you mean {' or '.join(dict.fromkeys(near))}?"
    elif spellings:
        hint = "give an IANA name, such as Pacific/Auckland"
    else:
        hint = "this Python has no zone database; install the package tzdata"
    return f"there is no time zone {name!r}; {hint}"
