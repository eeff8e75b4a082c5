"""Dense retrieval for one store. This module loads without the `semantic` extra."""

import importlib.util
import os
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Protocol

from ..model.errors import ModelUnavailable
from ..model.people import OPERATOR
from ..model.settings import DEFAULT_MODEL, Settings
from ..store import vectors
from ..store.gate import Gate
from ..store.index_reader import IndexReader
from ..store.store import Store
from .embedding_models import embedder_for
from .prompt import Language, read_prompt

if TYPE_CHECKING:
    from .embedders import Embedder, Vectors
    from .query import Query
    from .vector_indexer import Saved
    from .vectors import Calibration, Similarities, VectorCache


class QueryEmbedding(Protocol):
    """One query's view of the vectors."""

    #: The word that begins the names of the fitted weights that suit the embedding model.
    family: str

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


def family(embedding: QueryEmbedding | None) -> str:
    """Return the word that begins the names of the fitted weights that suit a search."""
    return embedding.family if embedding else "lexical"


class DenseRetriever:
    """Turns a query into its embedding. This base class has no model, so search is by words."""

    def __init__(self, why_not: str | None = None) -> None:
        self._why_not = why_not

    def embedding(self, query: "Query", gate: Gate) -> QueryEmbedding | None:
        return None

    def similarities(self, gate: Gate) -> "Similarities | None":
        """Return a way to compare stored texts with each other, if they have vectors."""
        return None

    def likeness(self, texts: Sequence[str], others: Sequence[str]) -> list[float] | None:
        """Return each of the `others`' best cosine with any of `texts`, if a model is at hand."""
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
#: Background embedding stands still for this many seconds after a search begins.
_YIELD_SECONDS = 0.15
_SAMPLED_PROMPTS, _SAMPLED_CHARS = 300, 300
#: Shorter messages do not show their language, and fewer do not show the history's.
_TELLING_WORDS, _TELLING_PROMPTS = 4, 10

_Report = Callable[[str, int, int], None]


def is_installed(settings: Settings) -> bool:
    """Say whether this Python has the packages that the chosen model needs."""
    needed = "numpy" if settings.embedding_url else "fastembed"
    return importlib.util.find_spec(needed) is not None


def is_mostly_not_english(gate: Gate) -> bool:
    """Say whether the store's people mostly write in a language that the default model lacks."""
    votes = []
    for text in vectors.sample_of_prompts(gate, _SAMPLED_PROMPTS, _SAMPLED_CHARS):
        language = read_prompt(text).language
        # A sentence with no function word of any known language is in an unknown one.
        is_prose = sum(word.strip(".,?!").isalpha() for word in text.split()) >= _TELLING_WORDS
        if is_prose or language is Language.OTHER:
            votes.append(language is not Language.ENGLISH)
    return len(votes) >= _TELLING_PROMPTS and 2 * sum(votes) > len(votes)


def usable_cores() -> int:
    """Return how many cores this process may run on."""
    affinity = getattr(os, "sched_getaffinity", None)
    return len(affinity(0)) if affinity else os.cpu_count() or 1


class DimensionsChanged(ModelUnavailable):
    """The model keeps its name, but its vectors no longer have the size of the stored ones."""


class _SizeCheckedEmbedder:
    """An embedder that refuses to give vectors that cannot be compared with the stored ones."""

    def __init__(self, embedder: "Embedder", stored: int) -> None:
        self.name = embedder.name
        self._embedder = embedder
        self._stored = stored

    def embed(
        self, texts: Sequence[str], *, urgent: bool = False, query: bool = False
    ) -> "Vectors":
        found = self._embedder.embed(texts, urgent=urgent, query=query)
        if self._stored not in (0, found.shape[1]):
            raise DimensionsChanged(
                f"the model now gives vectors of {found.shape[1]} dimensions, and the stored ones "
                f"have {self._stored}; `deltos index` rebuilds them"
            )
        return found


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
        self._calibrated_size = 0
        self._failed_at = -_PAUSE_AFTER_FAILURE
        self._searched_at = -_YIELD_SECONDS
        self._is_resized = False
        self._lock = threading.Lock()
        #: Set once the model is loaded and the statements are embedded, or that has failed.
        self.is_ready = threading.Event()

    def embedding(self, query: "Query", gate: Gate) -> QueryEmbedding | None:
        self._searched_at = time.monotonic()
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

        size = vectors.dimensions(gate)
        if size != self._calibrated_size:  # Another size means another model behind the name.
            self._calibration, self._calibrated_size = None, size
        embedder = _SizeCheckedEmbedder(embedder, size)
        try:
            self._calibration = self._calibration or Calibration.of(embedder)
            embedding = EmbeddedQuery(query, gate, embedder, cache, self._calibration)
        except DimensionsChanged as error:
            self._why_not, self._is_resized = str(error), True
            return None
        except ModelUnavailable as error:
            self._why_not, self._failed_at = str(error), time.monotonic()
            return None
        self._why_not = None
        return embedding

    def similarities(self, gate: Gate) -> "Similarities | None":
        name = vectors.model_name(gate)
        if name is None or not vectors.dimensions(gate):
            return None

        from .vectors import Calibration, Similarities

        calibration = Calibration() if name == DEFAULT_MODEL else self._calibration
        return Similarities(gate, calibration) if calibration else None

    def likeness(self, texts: Sequence[str], others: Sequence[str]) -> list[float] | None:
        if not (texts and others):
            return None

        from .vectors import Calibration, best_cosines

        try:
            embedder = self._load(self._wait)
            self._calibration = self._calibration or Calibration.of(embedder)
            return best_cosines(embedder, self._calibration, texts, others)
        except ModelUnavailable:
            return None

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

    def check(self) -> None:
        """Raise `ModelUnavailable` if the model fails, or does not fit the stored vectors."""
        embedder = self._load(wait=True)
        with self._store.read(OPERATOR) as gate:
            size = vectors.dimensions(gate) if vectors.model_name(gate) == embedder.name else 0
        _SizeCheckedEmbedder(embedder, size).embed(["a"])

    def work(
        self,
        go_on: Callable[[int], bool] = lambda _: True,
        *,
        workers: int = 1,
        progress: _Report | None = None,
    ) -> int:
        """Load what searches need, then embed until done or `go_on(records embedded)` is false.

        Return the number of records embedded. One worker gives way to this retriever's searches.
        """
        try:
            return self._work(self._load(wait=True), go_on, workers, progress)
        finally:
            self.is_ready.set()

    def _work(
        self,
        embedder: "Embedder",
        go_on: Callable[[int], bool],
        workers: int,
        progress: _Report | None,
    ) -> int:
        from .vector_indexer import VectorIndexer

        if not self._wait:
            self._warm(embedder)
        indexer = VectorIndexer(self._store, embedder, workers=workers, pause=self._give_way)
        # In the background this runs after every turn, and must not cost a request each time.
        check_size = self._wait or self._is_resized or progress is not None
        report = _ProgressReporter(self._store, progress) if progress else None
        done = 0
        try:
            with closing(indexer.run(check_size=check_size)) as commits:
                for saved in commits:
                    done += saved.entries
                    if saved.entries:
                        self.is_ready.set()
                    if report:
                        report(saved)
                    if not go_on(saved.entries):
                        break
        except ModelUnavailable as error:
            self._why_not = str(error)
            raise
        self._why_not, self._is_resized = None, False
        return done

    def _give_way(self) -> None:
        """Leave the core to a search that has just begun. A stream of them only slows the work."""
        if (pause := self._searched_at + _YIELD_SECONDS - time.monotonic()) > 0:
            time.sleep(pause)

    def _warm(self, embedder: "Embedder") -> None:
        with self._store.read(OPERATOR) as gate:
            if vectors.model_name(gate) == embedder.name and self._vectors().unread(gate) > 0:
                self._vectors().refresh(gate, vectors.dimensions(gate))

    def _load(self, wait: bool) -> "Embedder":
        return self._embedder or embedder_for(*self._model, wait=wait)

    def _vectors(self) -> "VectorCache":
        from .vectors import VectorCache

        with self._lock:
            self._cache = self._cache or VectorCache()
            return self._cache


class _ProgressReporter:
    """Reports statements and records apart, since their pace differs and with it the time left."""

    def __init__(self, store: Store, progress: _Report) -> None:
        self._store = store
        self._progress = progress
        self._counts: dict[str, tuple[int, int]] = {}

    def __call__(self, saved: "Saved") -> None:
        if saved.statements:
            self._advance("Embedding statements", saved.statements, vectors.statement_backlog)
        elif saved.entries:
            self._advance("Embedding", saved.entries, vectors.backlog)
        else:  # The batch was discarded, because everything has been queued again.
            self._counts.clear()

    def _advance(self, task: str, count: int, backlog: Callable[[Gate], int]) -> None:
        done, total = self._counts.get(task, (0, 0))
        done += count
        if done > total:
            with self._store.read(OPERATOR) as gate:
                total = done + backlog(gate)
        self._counts[task] = done, total
        self._progress(task, done, total)
