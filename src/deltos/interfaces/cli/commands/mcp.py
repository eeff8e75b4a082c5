"""`deltos mcp`."""

from contextlib import closing
from importlib.util import find_spec

from ....model.errors import MissingExtra
from ....model.people import OWNER, Viewer
from ....operations.base import Effect, RequestContext, operation
from ....operations.settings import GrantParams
from ....runtime.engine import Engine


@operation("mcp", Effect.WRITES)
def mcp(ctx: RequestContext, params: GrantParams) -> None:
    """Give this memory to an MCP client over stdio, as the owner or as --peer."""
    if not find_spec("mcp"):
        raise MissingExtra("mcp", "`deltos mcp`")

    from ...mcp.server import serve

    grant = params.grant(ctx, "mcp")
    viewer = Viewer(grant.peer or OWNER, workspace=grant.workspace)
    with closing(Engine(ctx.engine.path, ctx.engine.host, resident=True)) as engine:
        serve(RequestContext(engine, viewer, actor="mcp", by_model=True, read_only=grant.read_only))
