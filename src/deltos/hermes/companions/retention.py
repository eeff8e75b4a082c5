"""Pruning by the setting `retention_days`, in the background, when a conversation starts."""

from ...operations.base import RequestContext
from ..conversation import Conversation
from . import SessionHooks


def _prune(ctx: RequestContext, _: Conversation) -> None:
    if ctx.settings.retention_days is not None:
        from ...operations.pruning import prune

        operator = RequestContext(ctx.engine, actor="retention")
        ctx.engine.background.start("pruning", lambda: prune(operator, apply=True))


RETENTION = SessionHooks("pruning", at_start=_prune)
