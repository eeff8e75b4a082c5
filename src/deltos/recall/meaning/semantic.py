"""Search by meaning for one store: the model, the vector cache and the background work."""

import importlib.util
import threading
import time
from collections.abc import Callable
from sqlite3 import Connection
from typing import TYPE_CHECKING

from ...model.errors import ModelUnavailable
from ...model.settings import Settings
from ...model.settings.core import DEFAULT_MODEL
from ...store import meta
from ...store.store import Store
from . import DenseRetriever, QueryEmbedding
from .loading import embedder_for

if TYPE_CHECKING:
    from ..query import Query
    from .embedders import Embedder
    from .sense import Calibration
    from .vectors import VectorCache

#: A backlog up to this size is only the last few turns, and no cause for complaint.
_NORMAL_BACKLOG = 16
_COUNTED_BACKLOG = 10_000
#: More sketches than this are loaded in the background, if a turn is waiting.
_QUICK_LOAD = 60_000
#: After an endpoint fails, turns do not try it again for this many seconds.
_PAUSE_AFTER_FAILURE = 30.0


def is_installed(settings: Settings) -> bool:
    needed = "numpy" if settings.embedding_url else "fastembed"
    return importlib.util.find_spec(needed) is not None


def backlog(db: Connection, limit: int = -1) -> int:
    counted = db.execute("SELECT count(*) FROM (SELECT 1 FROM unembedded LIMIT ?)", (limit,))
    return int(counted.fetchone()[0])


class ModelRetriever(DenseRetriever):
    """Every failure falls back to words, and is reported by `shortfall`.

    With `wait`, a search loads the model itself. Without, it is left to `work`.
    """

    def __init__(
        self, store: Store, settings: Settings, *, wait: bool, embedder: "Embedder | None" = None
    ) -> None:
        super().__init__()
        self._store = store
        self._model = settings.embedding_model, settings.embedding_url
        self._wait = wait
        self._embedder = embedder
        self._cache: VectorCache | None = None
        self._calibration: Calibration | None = None
        self._failed_at = -_PAUSE_AFTER_FAILURE
        self._lock = threading.Lock()

    def embedding(self, query: "Query", db: Connection) -> QueryEmbedding | None:
        if not query.prompt.words or time.monotonic() - self._failed_at < _PAUSE_AFTER_FAILURE:
            return None
        try:
            embedder = self._load(self._wait)
        except ModelUnavailable:
            return None
        english_only = embedder.name == DEFAULT_MODEL
        if english_only and query.prompt.is_foreign:
            return None
        if meta.get(db, "embedder") != embedder.name or self._has_no_vectors(db):
            return None
        cache = self._vectors()
        if not self._wait and cache.unread(db) > _QUICK_LOAD:
            return None

        from .sense import Calibration, EmbeddedQuery

        try:
            self._calibration = self._calibration or Calibration.of(embedder)
            embedding = EmbeddedQuery(query, db, embedder, cache, self._calibration)
        except ModelUnavailable as error:
            self._why_not, self._failed_at = str(error), time.monotonic()
            return None
        self._why_not = None
        return embedding

    def degraded_reason(self, db: Connection) -> str | None:
        try:
            embedder = self._load(self._wait)
        except ModelUnavailable as error:
            return f"searched by words alone: {error}"
        if self._why_not:
            return f"searched by words alone: {self._why_not}"
        if meta.get(db, "embedder") not in (None, embedder.name):
            return "searched by words alone: the model has changed; `deltos index` catches up"
        if (waiting := backlog(db, _COUNTED_BACKLOG)) > _NORMAL_BACKLOG or (
            waiting and self._has_no_vectors(db)
        ):
            more = " or more" if waiting == _COUNTED_BACKLOG else ""
            return f"{waiting:,}{more} records are not embedded yet; `deltos index` finishes them"
        if not self._wait and self._vectors().unread(db) > _QUICK_LOAD:
            return "searched by words alone: the vectors are still loading"
        return None

    def work(self, go_on: Callable[[int], bool] = lambda _: True) -> int:
        """Load what searches need, then embed until done or `go_on(size of the batch)` is false."""
        embedder = self._load(wait=True)

        from .embedding import embed_batch

        if not self._wait:
            self._warm(embedder)
        done = 0
        try:
            while size := embed_batch(self._store, embedder):
                done += size
                if not go_on(size):
                    break
        except ModelUnavailable as error:
            self._why_not = str(error)
            raise
        self._why_not = None
        return done

    def _warm(self, embedder: "Embedder") -> None:
        with self._store.read() as gate:
            if (
                meta.get(gate.db, "embedder") == embedder.name
                and self._vectors().unread(gate.db) > 0
            ):
                self._vectors().refresh(gate.db, words=-(-len(embedder.embed(["a"])[0]) // 64))

    def _has_no_vectors(self, db: Connection) -> bool:
        return db.execute("SELECT 1 FROM sketches LIMIT 1").fetchone() is None

    def _load(self, wait: bool) -> "Embedder":
        return self._embedder or embedder_for(*self._model, wait=wait)

    def _vectors(self) -> "VectorCache":
        from .vectors import VectorCache

        with self._lock:
            self._cache = self._cache or VectorCache()
            return self._cache
