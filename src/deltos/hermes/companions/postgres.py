"""Sharing through PostgreSQL in the background, if the setting `postgres_url` names one."""

from typing import TYPE_CHECKING

from ...operations.base import RequestContext
from ...runtime.engine import Engine
from ..conversation import Conversation
from . import SessionHooks

if TYPE_CHECKING:
    from ...sync.courier import SyncWorker


def _trip(engine: Engine) -> None:
    from ...sync import trips
    from ...sync.postgres.address import Address

    if address := Address.of(engine):
        trips.make(engine, address)


def _courier(ctx: RequestContext) -> "SyncWorker":
    from ...sync.courier import worker_for

    return worker_for(ctx.engine, POSTGRES.name, _trip)


def _nudge(ctx: RequestContext, *_: object) -> None:
    if ctx.settings.postgres_url:
        _courier(ctx).nudge()


def _flush(ctx: RequestContext, conversation: Conversation) -> None:
    if ctx.settings.postgres_url and not conversation.compressing:
        _courier(ctx).flush()


POSTGRES = SessionHooks("postgres", at_start=_nudge, after_turn=_nudge, at_end=_flush)
