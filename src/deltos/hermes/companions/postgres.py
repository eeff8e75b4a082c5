"""Sharing through PostgreSQL in the background, if the setting `postgres_url` names one."""

from typing import TYPE_CHECKING

from ...operations.base import Call
from ...runtime.engine import Engine
from ..conversation import Conversation
from . import Companion

if TYPE_CHECKING:
    from ...sync.courier import Courier


def _trip(engine: Engine) -> None:
    from ...sync import trips
    from ...sync.postgres.address import Address

    if address := Address.of(engine):
        trips.make(engine, address)


def _courier(call: Call) -> "Courier":
    from ...sync.courier import courier

    return courier(call.engine, POSTGRES.name, _trip)


def _nudge(call: Call, *_: object) -> None:
    if call.settings.postgres_url:
        _courier(call).nudge()


def _flush(call: Call, conversation: Conversation) -> None:
    if call.settings.postgres_url and not conversation.compressing:
        _courier(call).flush()


POSTGRES = Companion("postgres", at_start=_nudge, after_turn=_nudge, at_end=_flush)
