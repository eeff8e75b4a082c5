"""Pruning by the setting `retention_days`, in the background, when a conversation starts."""

from ...operations.base import Call
from ..conversation import Conversation
from . import Companion


def _prune(call: Call, _: Conversation) -> None:
    if call.settings.retention_days is not None:
        from ...operations.pruning import prune

        operator = Call(call.engine, actor="retention")
        call.engine.background.start("pruning", lambda: prune(operator, apply=True))


RETENTION = Companion("pruning", at_start=_prune)
