"""What the HTTP server and the MCP server both do with a search's outcome."""

from ..model.errors import Unavailable
from ..model.results import Block, Recalled, SearchStatus
from ..recall.typed import Found
from ..runtime.warming import warm
from .base import RequestContext

Searched = Recalled | Block | Found


def require_search_ran(ctx: RequestContext, result: Searched) -> None:
    """A search that could not run is an error, so that no client takes it for an empty one."""
    if result.status is SearchStatus.UNAVAILABLE:
        raise Unavailable(result.reason)
    if (
        result.status is SearchStatus.DEGRADED
    ):  # another program may have fetched the model, or imported
        warm(ctx.engine)
