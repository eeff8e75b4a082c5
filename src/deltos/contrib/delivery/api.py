"""`Delivery` and `Feed`, for programs."""

from collections.abc import Iterable, Iterator, Mapping

from ...interfaces.python import Memory
from ...model.results import Item
from . import admission, commands, renderer
from .admission import Transform
from .authority import HostAuthority
from .commands import authority_for
from .feed import Page, Repair, serve
from .handoff import Sink
from .results import Admission, NotRendered, Rendered


class Delivery:
    """Renders and hands on facts whose sources `memory` still serves.

    With `peer`, only sources that this person may see are used. `authority` is asked as well
    as the store, and can only refuse more. A bad request or a failure is an answer, not an
    exception; only a `peer` that the store does not know raises one.
    """

    def __init__(
        self, memory: Memory, *, peer: str | None = None, authority: HostAuthority | None = None
    ) -> None:
        self._authority = authority_for(memory._ctx, peer, authority)

    def render(self, request: Mapping[str, object]) -> Rendered | NotRendered:
        """`body` is the text if `status` is `ok`, and otherwise `None`."""
        return renderer.render(request, self._authority)

    def admit(
        self,
        request: Mapping[str, object],
        sink: Sink,
        *,
        transform: Transform | None = None,
        timeout: float | None = None,
    ) -> Admission:
        """Give `sink` the card or a notice, at most once.

        With a `timeout` in seconds, the sink runs on a thread of its own, and is not stopped
        when the time is up.
        """
        return admission.admit(request, self._authority, sink, transform, timeout)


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
            page = commands.changes(
                self._ctx, cursor=cursor, limit=limit, workspace=self._workspace
            )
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
        return commands.reconcile(self._ctx, ref=list(refs), limit=limit, workspace=self._workspace)
