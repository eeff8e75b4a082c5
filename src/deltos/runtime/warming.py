"""Getting a server's engine ready to search by meaning."""

from contextlib import suppress

from ..model.errors import DeltosError
from .engine import EMBEDDING, Engine

#: Long enough to load the model and the vectors. A backlog is worked off afterwards.
START_SECONDS = 5.0


def warm(engine: Engine, wait: float = 0.0) -> None:
    """Start loading and embedding. A fault is left for the next request to report."""
    with suppress(DeltosError):
        engine.embed_soon()
        engine.background.wait(EMBEDDING, wait)
