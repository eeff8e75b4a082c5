"""One client's connection, and what it has been shown."""

import threading

from ...model.refs import Ref
from ...operations.base import RequestContext
from ...retrieval import items
from ...retrieval.items import Notice
from ...store.impressions import Impression


class Session:
    """Showings are kept here and not in the store, so that a search never takes the write lock."""

    def __init__(self, ctx: RequestContext) -> None:
        self.ctx = ctx
        self._lock = threading.Lock()
        #: Each version that was given, with the correction that stood beside it.
        self._shown: dict[str, str | None] = {}

    def saw(self, ref: Ref, correction: str | None = None) -> None:
        with self._lock:
            self._shown[ref.version] = correction

    def notices(self, *, take: int = 0) -> list[Notice]:
        """What it was shown that no longer holds. The first `take` are not reported again."""
        with self._lock:
            if not self._shown:
                return []
            with self.ctx.read() as gate:
                told = {version: said for version, said in self._shown.items() if said}
                showings = [Impression("", version, 0) for version in self._shown]
                due = items.notices_due(gate, showings, told)
            for notice in due[:take]:
                del self._shown[notice.ref.version]
            return due
