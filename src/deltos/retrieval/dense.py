"""Dense retrieval for one store. This module loads without the `semantic` extra."""

import importlib.util
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Protocol

from ..model.errors import ModelUnavailable
from ..model.people import OPERATOR
from ..model.settings import DEFAULT_MODEL, Settings
from ..store import vectors
from ..store.gate import Gate
from ..store.index_reader import IndexReader
from ..store.store import Store
from .embedding_models import embedder_for

if TYPE_CHECKING:
    from .embedders import Embedder
    from .query import Query
    from .vectors import Calibration, Similarities, VectorCache


class QueryEmbedding(Protocol):
    """One query's view of the vectors."""

    def nearest(self, index: IndexReader, count: int) -> list[int]:
        """Roughly the `count` closest entries in the viewer's spaces."""

    def nearest_statements(self, index: IndexReader, count: int) -> list[int]:
        """Return roughly the `count` closest statements and facts in the viewer's spaces."""

    def statement_cosines(self, ids: Iterable[int]) -> dict[int, tuple[float, float]]:
        """Return each statement's similarity, and that of its cues or else its own again."""

    def cosines(self, ids: Sequence[int]) -> dict[int, float]:
        """The similarity of each entry's best passage, for those that are embedded."""

    def sentence_cosines(self, ids: Sequence[int]) -> dict[int, float]:
        """The same for the best single statement, for entries that hold several sentences."""

    def best_offset(self, entry: int, text: str) -> int | None:
        """Where in its text that passage lies."""

    def soft_words(
        self, terms: Sequence[str | None], masks: Sequence[int], windows: Sequence[Sequence[int]]
    ) -> list[list[float]]:
        """For each entry's terms and mask: how much of the query it covers, with similar words.

        Three values: alone, with the turn before, and with the four rows in its window.
        Where the terms are `None`, only the mask counts.
        """


class DenseRetriever:
    """Turns a query into its embedding. This base class has no model, so search is by words."""

    def __init__(self, why_not: str | None = None) -> None:
        self._why_not = why_not

    def embedding(self, query: "Query", gate: Gate) -> QueryEmbedding | None:
        return None

    def similarities(self, gate: Gate) -> "Similarities | None":
        """Return a way to compare stored texts with each other, if they have vectors."""
        return None

    def degraded_reason(self, gate: Gate) -> str | None:
        """Say why results are worse than the user has reason to expect, if they are."""
        return self._why_not


WORDS_ONLY = DenseRetriever()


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


class ModelRetriever(DenseRetriever):
    """A retriever with an embedding model. On any failure, search falls back to words.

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
        #: Set once the model is loaded and the statements are embedded, or that has failed.
        self.is_ready = threading.Event()

    def embedding(self, query: "Query", gate: Gate) -> QueryEmbedding | None:
        if not query.prompt.words or time.monotonic() - self._failed_at < _PAUSE_AFTER_FAILURE:
            return None
        try:
            embedder = self._load(self._wait)
        except ModelUnavailable:
            return None
        english_only = embedder.name == DEFAULT_MODEL
        if english_only and query.prompt.is_foreign:
            return None
        if vectors.model_name(gate) != embedder.name or not vectors.last_sketch(gate):
            return None
        cache = self._vectors()
        if not self._wait and cache.unread(gate) > _QUICK_LOAD:
            return None

        from .vectors import Calibration, EmbeddedQuery

        try:
            self._calibration = self._calibration or Calibration.of(embedder)
            embedding = EmbeddedQuery(query, gate, embedder, cache, self._calibration)
        except ModelUnavailable as error:
            self._why_not, self._failed_at = str(error), time.monotonic()
            return None
        self._why_not = None
        return embedding

    def similarities(self, gate: Gate) -> "Similarities | None":
        name = vectors.model_name(gate)
        if name is None or not vectors.last_sketch(gate):
            return None

        from .vectors import Calibration, Similarities

        calibration = Calibration() if name == DEFAULT_MODEL else self._calibration
        return Similarities(gate, calibration) if calibration else None

    def degraded_reason(self, gate: Gate) -> str | None:
        try:
            embedder = self._load(self._wait)
        except ModelUnavailable as error:
            return f"searched by words alone: {error}"
        if self._why_not:
            return f"searched by words alone: {self._why_not}"
        if vectors.model_name(gate) not in (None, embedder.name):
            return "searched by words alone: the model has changed; `deltos index` catches up"
        if (waiting := vectors.backlog(gate, _COUNTED_BACKLOG)) > _NORMAL_BACKLOG or (
            waiting and not vectors.last_sketch(gate)
        ):
            more = " or more" if waiting == _COUNTED_BACKLOG else ""
            return f"{waiting:,}{more} records are not embedded yet; `deltos index` finishes them"
        if not self._wait and self._vectors().unread(gate) > _QUICK_LOAD:
            return "searched by words alone: the vectors are still loading"
        return None

    def work(self, go_on: Callable[[int], bool] = lambda _: True) -> int:
        """Load what searches need, then embed until done or `go_on(records embedded)` is false."""
        try:
            return self._work(self._load(wait=True), go_on)
        finally:
            self.is_ready.set()

    def _work(self, embedder: "Embedder", go_on: Callable[[int], bool]) -> int:
        from .vector_indexer import embed_batch, embed_statements

        if not self._wait:
            self._warm(embedder)
        done = 0
        try:
            while True:  # Statements go first, also those that arrive during a long backlog.
                size = 0
                if not embed_statements(self._store, embedder):
                    if not (size := embed_batch(self._store, embedder)):
                        break
                    self.is_ready.set()
                done += size
                if not go_on(size):
                    break
        except ModelUnavailable as error:
            self._why_not = str(error)
            raise
        self._why_not = None
        return done

    def _warm(self, embedder: "Embedder") -> None:
        with self._store.read(OPERATOR) as gate:
            if vectors.model_name(gate) == embedder.name and self._vectors().unread(gate) > 0:
                self._vectors().refresh(gate, len(embedder.embed(["a"])[0]))

    def _load(self, wait: bool) -> "Embedder":
        return self._embedder or embedder_for(*self._model, wait=wait)

    def _vectors(self) -> "VectorCache":
        from .vectors import VectorCache

        with self._lock:
            self._cache = self._cache or VectorCache()
            return self._cache
