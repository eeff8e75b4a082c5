"""`Delivery`: the structured renderer and the admission boundary, for programs."""

from collections.abc import Mapping

from ..delivery import admission, renderer
from ..delivery.admission import Transform
from ..delivery.authority import HostAuthority
from ..delivery.handoff import Sink
from ..delivery.results import Admission, NotRendered, Rendered
from ..operations.delivery import authority_for
from .memory import Memory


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
