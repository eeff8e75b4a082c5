"""Copying to RushDB and recalling from it, if the setting `rushdb` is on."""

import weakref
from functools import partial
from typing import TYPE_CHECKING

from ...hosts.hermes.hooks import SessionHooks
from ...operations.base import RequestContext
from ...runtime.engine import Engine
from ...session.session import Session

if TYPE_CHECKING:
    from ...features.sync.courier import SyncWorker
    from .account import Account
    from .recall import Search, Searches

_searches: "weakref.WeakKeyDictionary[Engine, Searches]" = weakref.WeakKeyDictionary()


def _trip(account: "Account", engine: Engine) -> None:
    from ...features.sync import trips

    if engine.settings.rushdb:
        trips.make(engine, account)


def _courier(ctx: RequestContext) -> "SyncWorker":
    from ...features.sync.courier import worker_for
    from .account import Account

    return worker_for(ctx.engine, RUSHDB.name, partial(_trip, Account.from_environment()))


def _searching(ctx: RequestContext, c: Session, prompt: str) -> "tuple[Searches, Search]":
    from .account import Account
    from .recall import Search, Searches

    platform, profile = c.conversation.platform or "", c.conversation.profile
    search = Search(Account.from_environment(), c.viewer, platform, profile, prompt)
    return _searches.setdefault(ctx.engine, Searches()), search


def _start(ctx: RequestContext, _: Session) -> None:
    if ctx.settings.rushdb:
        _courier(ctx).nudge()


def _recall(ctx: RequestContext, conversation: Session, prompt: str) -> None:
    if ctx.settings.rushdb:
        searches, search = _searching(ctx, conversation, prompt)
        searches.recall(ctx.engine, search)


def _after_turn(ctx: RequestContext, conversation: Session, prompt: str) -> None:
    _start(ctx, conversation)
    if ctx.settings.rushdb and prompt:
        searches, search = _searching(ctx, conversation, prompt)
        searches.warm(ctx.engine, search)


def _flush(ctx: RequestContext, conversation: Session) -> None:
    if ctx.settings.rushdb:
        _courier(ctx).flush()


RUSHDB = SessionHooks(
    "rushdb", at_start=_start, before_recall=_recall, after_turn=_after_turn, at_end=_flush
)
