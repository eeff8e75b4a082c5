"""One client's connection, and what it has been shown."""

import threading

from ..model.refs import Ref
from ..operations.base import RequestContext
from ..recall import notices
from ..recall.items import correction
from ..recall.notices import Notice
from ..store import rows
from ..store.gate import Gate
from ..store.showings import Impression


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
                showings = [Impression("", version, 0) for version in self._shown]
                due = [each for each in notices.due(gate, showings) if self._is_news(gate, each)]
            for notice in due[:take]:
                del self._shown[notice.ref.version]
            return due

    def _is_news(self, gate: Gate, notice: Notice) -> bool:
        """Not so for a message that was given together with the very correction."""
        told = self._shown[notice.ref.version]
        if told is None:
            return True
        message = rows.by_version(gate.db, notice.ref.version)
        return not message or bool(gate.refusal(message)) or correction(gate, message) != told
