"""Work that rides along with a conversation. Each module here declares a `SessionHooks`.

These modules are imported with the provider, so each imports its machinery only once it knows
that it is wanted. Anything slow belongs on `call.engine.background`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ...operations.base import RequestContext
from ..conversation import Conversation

Hook = Callable[[RequestContext, Conversation], None]


@dataclass(frozen=True, slots=True)
class SessionHooks:
    name: str
    #: Given Hermes's plugin context, whose abilities differ between versions.
    at_register: Callable[[Any], None] | None = None
    at_start: Hook | None = None
    #: Given what the person typed, on Hermes's own thread, before the model sees it. What it
    #: returns is told to the model ahead of the injected block.
    on_prompt: Callable[[RequestContext, Conversation, str], str | None] | None = None
    #: Given the prompt, just before it is searched for.
    before_recall: Callable[[RequestContext, Conversation, str], None] | None = None
    #: Given the prompt of the turn that has just been stored.
    after_turn: Callable[[RequestContext, Conversation, str], None] | None = None
    at_end: Hook | None = None
