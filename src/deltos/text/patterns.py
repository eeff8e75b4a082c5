"""Regular expressions that are compiled on first use, which keeps a short process quick."""

import re
from typing import cast


class _LazyPattern:
    """Stands in for a compiled pattern, and keeps each attribute once it has been asked for."""

    def __init__(self, source: str, flags: int) -> None:
        self._source, self._flags = source, flags

    def __getattr__(self, name: str) -> object:
        method = getattr(re.compile(self._source, self._flags), name)
        setattr(self, name, method)
        return method


def lazy_pattern(source: str, flags: int = 0) -> re.Pattern[str]:
    """Return a pattern that costs nothing until it is used."""
    return cast(re.Pattern[str], _LazyPattern(source, flags))
