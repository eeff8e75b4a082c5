"""Copying to RushDB and recalling from it, if the setting `rushdb` is on."""

import weakref
from functools import partial
from typing import TYPE_CHECKING

from ...operations.base import Call
from ...runtime.engine import Engine
from ..conversation import Conversation
from . import Companion

if TYPE_CHECKING:
    from ...sync.courier import Courier
    from ...sync.rushdb.account import Account
    from ...sync.rushdb.recall import Search, Searches

_searches: "weakref.WeakKeyDictionary[Engine, Searches]" = weakref.WeakKeyDictionary()


def _trip(account: "Account", engine: Engine) -> None:
    from ...sync import trips

    if engine.settings.rushdb:
        trips.make(engine, account)


def _courier(call: Call) -> "Courier":
    from ...sync.courier import courier
    from ...sync.rushdb.account import Account

    return courier(call.engine, RUSHDB.name, partial(_trip, Account.from_environment()))


def _searching(call: Call, c: Conversation, prompt: str) -> "tuple[Searches, Search]":
    from ...sync.rushdb.account import Account
    from ...sync.rushdb.recall import Search, Searches

    search = Search(Account.from_environment(), c.viewer, c.place.platform, c.profile, prompt)
    return _searches.setdefault(call.engine, Searches()), search


def _start(call: Call, _: Conversation) -> None:
    if call.settings.rushdb:
        _courier(call).nudge()


def _recall(call: Call, conversation: Conversation, prompt: str) -> None:
    if call.settings.rushdb:
        searches, search = _searching(call, conversation, prompt)
        searches.recall(call.engine, search)


def _after_turn(call: Call, conversation: Conversation, prompt: str) -> None:
    _start(call, conversation)
    if call.settings.rushdb and prompt:
        searches, search = _searching(call, conversation, prompt)
        searches.warm(call.engine, search)


def _flush(call: Call, conversation: Conversation) -> None:
    if call.settings.rushdb and not conversation.compressing:
        _courier(call).flush()


RUSHDB = Companion(
    "rushdb", at_start=_start, before_recall=_recall, after_turn=_after_turn, at_end=_flush
)
