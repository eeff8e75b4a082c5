"""One object or row of a source, whose faults are reported with their place."""

from collections.abc import Iterator, Mapping
from datetime import datetime
from functools import lru_cache
from math import isfinite
from typing import Any

from ...model.errors import InvalidInput
from ...model.refs import check_name
from .files import BadSource, parse_json
from .moments import parse_moment

#: A reader may put a prefix before an id, and the store's limit is 512.
MAX_ID_BYTES = 400


class Entry:
    """Keys match in any case and style: `created_at`, `createdAt`, `Created At`.

    A null counts as missing, and keys that nobody asks for are ignored.
    """

    __slots__ = ("_line", "_values", "_where")

    def __init__(self, values: object, where: object, line: int | None = None) -> None:
        self._where, self._line = where, line
        if not isinstance(values, dict):
            raise self.fault(f"expected an object, not {_kind_of(values)}")
        self._values: dict[str, Any] = {_plain(key): value for key, value in values.items()}
        if len(self._values) < len(values):
            for key, value in values.items():
                if self._values[_plain(key)] != value:
                    raise self.fault(f"the key {key!r} is given twice, with different values")

    def fault(self, cause: str) -> BadSource:
        return BadSource(self._where, cause, self._line)

    def __contains__(self, key: str) -> bool:
        return _plain(key) in self._values

    def get(self, key: str) -> Any:
        return self._values.get(_plain(key))

    def text(self, key: str) -> str:
        """Empty if it is missing. A number is read as its digits."""
        value = self.get(key)
        if isinstance(value, str):
            return value
        if isinstance(value, dict | list | bool):
            raise self.fault(f"{key!r} must be text, not {_kind_of(value)}")
        return "" if value is None else str(value)

    def keyword(self, key: str) -> str:
        """One of a fixed set of words, in lower case. Empty if it is missing."""
        return self.text(key).strip().lower()

    def name(self, key: str, default: str | None = None) -> str:
        """An id. Without a `default` it is required."""
        value = self.get(key)
        if (
            isinstance(value, str)
            and 0 < len(value) < 100
            and value.isprintable()
            and value.strip()
        ):
            return value.strip()
        whole = isinstance(value, float) and value.is_integer()  # as a spreadsheet writes 7
        text = str(int(value)) if whole else self.text(key).strip()
        if not text and default is None:
            raise self.fault(f"{key!r} is missing or empty")
        if not text and not default:
            return ""
        try:
            return check_name(text or default or "", repr(key), MAX_ID_BYTES)
        except InvalidInput as error:
            raise self.fault(str(error)) from error

    def moment(self, key: str, default: datetime | None = None) -> datetime:
        found = self.optional_moment(key) or default
        if found is None:
            raise self.fault(f"{key!r} is missing")
        return found

    def optional_moment(self, key: str) -> datetime | None:
        value = self.get(key)
        try:
            return None if value in (None, "") else parse_moment(value)
        except ValueError as error:
            raise self.fault(f"{key!r}: {error}") from error

    def number(self, key: str, default: float) -> float:
        value = self.get(key)
        try:
            number = default if value in (None, "") else float(value)
        except (TypeError, ValueError, OverflowError) as error:
            raise self.fault(f"{key!r} must be a number") from error
        return number if isfinite(number) else default

    def mapping(self, key: str) -> Mapping[str, Any]:
        """An object whose keys are data."""
        found: dict[str, Any] = self._container(key, dict)
        return found

    def values(self, key: str) -> list[Any]:
        found: list[Any] = self._container(key, list)
        return found

    def within(self, key: str) -> "Entry":
        return self.beside(self.mapping(key))

    def entries(self, key: str) -> Iterator["Entry"]:
        return map(self.beside, self.values(key))

    def beside(self, values: object) -> "Entry":
        """Another object from the same place."""
        return Entry(values, self._where, self._line)

    def _container(self, key: str, kind: type) -> Any:
        value = self.get(key)
        if isinstance(value, str) and value.strip():  # a database column that holds JSON
            value = parse_json(value, f"{self._where}, {key}", self._line or 1)
        if value in (None, ""):
            return kind()
        if not isinstance(value, kind):
            raise self.fault(f"{key!r} must be {_kind_of(kind())}, not {_kind_of(value)}")
        return value


@lru_cache(maxsize=512)
def _plain(key: str) -> str:
    return key.casefold().replace("_", "").replace("-", "").replace(" ", "")


def _kind_of(value: object) -> str:
    kinds = {dict: "an object", list: "a list", str: "text", bool: "true or false"}
    return "null" if value is None else kinds.get(type(value), "a number")
