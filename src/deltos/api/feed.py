"""`Feed`: what a program needs to keep an index of its own."""

from collections.abc import Iterable, Iterator

from ..delivery.feed import Page, Repair, serve
from ..model.results import Item
from ..operations import feed
from .memory import Memory


class Feed:
    """The changes to one workspace of `memory`, for everyone's records.

    An index only proposes. Pass its hits through `serve`, which knows who is asking.
    """

    def __init__(self, memory: Memory, *, workspace: str | None = None) -> None:
        self._ctx = memory._ctx
        self._workspace = workspace

    def pages(self, cursor: str | None = None, *, limit: int = 500) -> Iterator[Page]:
        """From `cursor` up to the present. There is always at least one page."""
        while True:
            page = feed.changes(self._ctx, cursor=cursor, limit=limit, workspace=self._workspace)
            yield page
            if not page.more:
                return
            cursor = page.cursor

    def serve(self, refs: Iterable[str], *, peer: str | None = None) -> list[Item]:
        """Those of `refs` that may be served now, in order, with their text from the store."""
        with self._ctx.as_peer(peer).read() as gate:
            return serve(gate, self._ctx.workspace(self._workspace), refs)

    def reconcile(self, refs: Iterable[str], *, limit: int = 500) -> Repair:
        """Given every ref that the index holds: what it must remove, and what it lacks."""
        return feed.reconcile(self._ctx, ref=list(refs), limit=limit, workspace=self._workspace)
