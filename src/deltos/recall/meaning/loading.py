"""One copy of each model in a process, loaded without making a turn wait."""

import threading
import time
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from ...model.errors import ModelUnavailable
from .models import is_present

if TYPE_CHECKING:
    from .embedders import Embedder

_RETRY_SECONDS = 20.0


@dataclass
class _Slot:
    lock: threading.Lock = field(default_factory=threading.Lock)
    embedder: "Embedder | None" = None
    failure: ModelUnavailable | None = None
    failed_at: float = 0.0


_slots: dict[tuple[str, str | None], _Slot] = {}


def embedder_for(model: str, url: str | None, *, wait: bool) -> "Embedder":
    """The loaded model. Without `wait`, one that is not loaded yet is `ModelUnavailable`."""
    slot = _slots.setdefault((model, url), _Slot())
    if slot.embedder:
        return slot.embedder
    if url is None and not is_present(model):
        raise ModelUnavailable(f"the model {model} has not been fetched; run `deltos index`")
    if slot.failure and time.monotonic() - slot.failed_at < _RETRY_SECONDS:
        raise slot.failure
    if not wait:
        raise ModelUnavailable("the model is still loading")
    with slot.lock:
        if slot.embedder is None:
            from .embedders import EndpointEmbedder, LocalEmbedder

            try:
                slot.embedder = EndpointEmbedder(url, model) if url else LocalEmbedder(model)
            except ModelUnavailable as error:
                slot.failure, slot.failed_at = error, time.monotonic()
                raise
        return slot.embedder
