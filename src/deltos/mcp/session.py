"""One client's connection, and what it has been shown."""

import threading
from collections.abc import Iterable

from ..model.refs import Ref
from ..operations.base import Call
from ..recall import notices
from ..recall.notices import Notice
from ..store.showings import Showing


class Session:
    """Showings are kept here and not in the store, so that a search never takes the write lock."""

    def __init__(self, call: Call) -> None:
        self.call = call
        self._lock = threading.Lock()
        self._shown: set[str] = set()

    def saw(self, refs: Iterable[Ref]) -> None:
        with self._lock:
            self._shown.update(ref.version for ref in refs)

    def notices(self, *, take: int = 0) -> list[Notice]:
        """What it was shown that no longer holds. The first `take` are not reported again."""
        with self._lock:
            if not self._shown:
                return []
            with self.call.read() as gate:
                due = notices.due(gate, [Showing("", version, 0) for version in self._shown])
            self._shown.difference_update(notice.ref.version for notice in due[:take])
            return due
