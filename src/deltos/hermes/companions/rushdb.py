"""Copying to RushDB and recalling from it, if the setting `rushdb` is on."""

import weakref
from functools import partial
from typing import TYPE_CHECKING

from ...operations.base import RequestContext
from ...runtime.engine import Engine
from ..conversation import Conversation
from . import SessionHooks

if TYPE_CHECKING:
    from ...sync.courier import SyncWorker
    from ...sync.rushdb.account import Account
    from ...sync.rushdb.recall import Search, Searches

_searches: "weakref.WeakKeyDictionary[Engine, Searches]" = weakref.WeakKeyDictionary()


def _trip(account: "Account", engine: Engine) -> None:
    from ...sync import trips

    if engine.settings.rushdb:
        trips.make(engine, account)


def _courier(ctx: RequestContext) -> "SyncWorker":
    from ...sync.courier import worker_for
    from ...sync.rushdb.account import Account

    return worker_for(ctx.engine, RUSHDB.name, partial(_trip, Account.from_environment()))


def _searching(ctx: RequestContext, c: Conversation, prompt: str) -> "tuple[Searches, Search]":
    from ...sync.rushdb.account import Account
    from ...sync.rushdb.recall import Search, Searches

    search = Search(Account.from_environment(), c.viewer, c.place.platform, c.profile, prompt)
    return _searches.setdefault(ctx.engine, Searches()), search


def _start(ctx: RequestContext, _: Conversation) -> None:
    if ctx.settings.rushdb:
        _courier(ctx).nudge()


def _recall(ctx: RequestContext, conversation: Conversation, prompt: str) -> None:
    if ctx.settings.rushdb:
        searches, search = _searching(ctx, conversation, prompt)
        searches.recall(ctx.engine, search)


def _after_turn(ctx: RequestContext, conversation: Conversation, prompt: str) -> None:
    _start(ctx, conversation)
    if ctx.settings.rushdb and prompt:
        searches, search = _searching(ctx, conversation, prompt)
        searches.warm(ctx.engine, search)


def _flush(ctx: RequestContext, conversation: Conversation) -> None:
    if ctx.settings.rushdb and not conversation.compressing:
        _courier(ctx).flush()


RUSHDB = SessionHooks(
    "rushdb", at_start=_start, before_recall=_recall, after_turn=_after_turn, at_end=_flush
)
