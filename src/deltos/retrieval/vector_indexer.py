"""Making the vectors of the entries and statements that wait for them, and storing them."""

from collections import OrderedDict
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

import numpy as np

from ..model.errors import ModelUnavailable
from ..model.people import OPERATOR
from ..store import vectors as stored_vectors
from ..store.gate import Gate
from ..store.store import Store
from ..store.vectors import EntryVectors
from ..text.sentences import PASSAGE_CHARS, passages, stated_and_asked
from ..text.terms import terms, terms_of, words
from .embedders import MAX_REQUEST_TEXTS, Embedder, LocalEmbedder, Vectors
from .vectors import quantize, sketch

#: A longer text is found by its words to the end, and by meaning this far.
MAX_PASSAGES = 64
_MAX_SENTENCES = 8
_MAX_WORDS = 2000
#: A batch is one commit. It ends early at this many passages, so that a stop never waits long.
_BATCH_RECORDS, _BATCH_PASSAGES = 48, 200
#: A local model gets this many texts at a time, which is the grain of sharing and of pausing.
_LOCAL_CHUNK = 8
#: This many of the latest vectors are kept during a run, for texts that come again.
_RECENT_TEXTS = 8192


class Saved(NamedTuple):
    """How many statements, or how many entries, one commit embedded."""

    statements: int
    entries: int


@dataclass(slots=True)
class _TextBatch:
    """The texts of one commit: either statements, or entries and their new words."""

    generation: str | None
    #: Each statement's text, then its cues if it has any.
    statements: dict[int, list[str]] = field(default_factory=dict)
    #: Each entry's passages and sentences.
    entries: dict[int, tuple[list[str], list[str]]] = field(default_factory=dict)
    #: The word to embed for each term.
    words: dict[str, str] = field(default_factory=dict)
    vectors: dict[str, Vectors] = field(default_factory=dict)
    #: Yields the vectors that are still missing, and blocks until the model has made them.
    results: Iterator[tuple[Sequence[str], Vectors]] = field(default_factory=lambda: iter(()))

    def texts(self) -> list[str]:
        """Return each distinct text once."""
        groups = (*self.statements.values(), *chain(*self.entries.values()), self.words.values())
        return list(dict.fromkeys(chain(*groups)))

    def quantized(self, texts: Sequence[str]) -> bytes:
        return quantize(self.matrix(texts)).tobytes() if texts else b""

    def matrix(self, texts: Sequence[str]) -> Vectors:
        return np.array([self.vectors[text] for text in texts])


class VectorIndexer:
    """One run through a store's backlog: statements, then facts, then the rest, newest first.

    No lock is held while the model runs. With one worker, the model runs on the calling thread,
    which calls `pause` between small pieces of work.
    """

    def __init__(
        self,
        store: Store,
        embedder: Embedder,
        *,
        workers: int = 1,
        pause: Callable[[], None] = lambda: None,
    ) -> None:
        self._store = store
        self._embedder = embedder
        self._pause = pause
        is_local = isinstance(embedder, LocalEmbedder)
        self._chunk = _LOCAL_CHUNK if is_local else MAX_REQUEST_TEXTS
        # The runtime releases the GIL, so threads share one copy of the model and use all cores.
        self._pool = ThreadPoolExecutor(workers) if is_local and workers > 1 else None
        self._recent: OrderedDict[str, Vectors] = OrderedDict()
        self._facts: list[int] = []
        self._has_resized = False

    def close(self) -> None:
        """End the workers, and discard what they have not begun."""
        if self._pool:
            self._pool.shutdown(cancel_futures=True)

    def run(self, *, check_size: bool = False) -> Generator[Saved, None, None]:
        """Embed and commit batches until none is left, and yield after each.

        Vectors of another model, or of another size, are dropped and made again. `check_size`
        asks the model for its size even if nothing waits.
        """
        with closing(self):
            self._claim()
            if check_size:
                self._drop_if_resized(len(self._embedder.embed(["a"])[0]))
            with self._store.read(OPERATOR) as gate:
                self._facts = stored_vectors.queued_facts(gate)
            batch = self._start_next(_TextBatch(None))
            while batch:
                # Workers get the next batch early, so that they are busy while this one is saved.
                following = self._start_next(batch) if self._pool else None
                yield self._finish(batch)
                batch = following or self._start_next(_TextBatch(None))

    def _claim(self) -> None:
        """Make the store's vectors those of this model, dropping any other's."""
        with self._store.read(OPERATOR) as gate:
            if stored_vectors.model_name(gate) == self._embedder.name:
                return
        with self._store.write_state() as writer:
            stored_vectors.use_model(writer, self._embedder.name)

    def _drop_if_resized(self, size: int) -> bool:
        """Queue everything again if the stored vectors have another size, and say if they had."""
        with self._store.read(OPERATOR) as gate:
            if stored_vectors.dimensions(gate) in (0, size):
                return False
        if self._has_resized:
            raise ModelUnavailable("the size of the model's vectors keeps changing")
        self._has_resized = True
        self._recent.clear()
        with self._store.write_state() as writer:
            is_own = stored_vectors.model_name(writer.gate) == self._embedder.name
            if is_own and stored_vectors.dimensions(writer.gate) != size:
                stored_vectors.drop_all(writer)
        return True

    def _start_next(self, running: _TextBatch) -> _TextBatch | None:
        """Read a batch that does not overlap the running one, and hand its texts to the model."""
        with self._store.read(OPERATOR) as gate:
            if stored_vectors.model_name(gate) != self._embedder.name:
                return None  # The setting has changed, and another run has taken over.
            batch = _TextBatch(stored_vectors.generation(gate))
            # Statements go first, also those that arrive during a long backlog.
            batch.statements = _next_statements(gate, running)
            if not batch.statements:
                self._add_entries(gate, batch, running)
        if not (texts := batch.texts()):
            return None
        batch.vectors = {text: self._recent[text] for text in texts if text in self._recent}
        new = [text for text in texts if text not in batch.vectors]
        chunks = [new[i : i + self._chunk] for i in range(0, len(new), self._chunk)]
        batch.results = (self._pool.map if self._pool else map)(self._embed, chunks)
        return batch

    def _embed(self, texts: Sequence[str]) -> tuple[Sequence[str], Vectors]:
        self._pause()
        return texts, self._embedder.embed(texts)

    def _add_entries(self, gate: Gate, batch: _TextBatch, running: _TextBatch) -> None:
        queued: list[stored_vectors.Unembedded] = []
        while self._facts and not queued:
            queued = stored_vectors.queued(gate, _BATCH_RECORDS, self._facts[:_BATCH_RECORDS])
            del self._facts[:_BATCH_RECORDS]
        queued = queued or stored_vectors.queued(gate, _BATCH_RECORDS + len(running.entries))
        texts: list[str] = []
        count = 0
        for entry, text, role in queued:
            if len(texts) == _BATCH_RECORDS or count >= _BATCH_PASSAGES:
                break
            if entry not in running.entries:
                batch.entries[entry] = _pieces(text, role)
                count += len(batch.entries[entry][0])
                texts.append(text)
        new = _new_words(gate, texts)
        batch.words = {term: word for term, word in new.items() if term not in running.words}

    def _finish(self, batch: _TextBatch) -> Saved:
        """Wait for a batch's vectors and commit them, unless the index was replaced meanwhile."""
        for texts, vectors in batch.results:
            batch.vectors.update(zip(texts, vectors, strict=True))
        size, *other_sizes = {len(vector) for vector in batch.vectors.values()}
        if other_sizes:  # The model changed within the batch. The newest vector tells to what.
            size = len(next(reversed(batch.vectors.values())))
            self._recent.clear()
        if self._drop_if_resized(size):
            return Saved(0, 0)
        if other_sizes:
            raise ModelUnavailable("the size of the model's vectors keeps changing")
        self._remember(batch)
        statements = {key: batch.quantized(texts) for key, texts in batch.statements.items()}
        entries = [
            EntryVectors(
                entry,
                batch.quantized(whole),
                batch.quantized(sentences),
                sketch(batch.matrix(whole)).tobytes(),
            )
            for entry, (whole, sentences) in batch.entries.items()
        ]
        packed = batch.quantized(list(batch.words.values()))
        of_terms = {term: packed[i * size : (i + 1) * size] for i, term in enumerate(batch.words)}
        with self._store.write_state() as writer:
            gate = writer.gate
            if (
                stored_vectors.model_name(gate) != self._embedder.name
                or stored_vectors.generation(gate) != batch.generation
                or stored_vectors.dimensions(gate) not in (0, size)
            ):
                return Saved(0, 0)
            stored_vectors.record_dimensions(writer, size)
            stored_vectors.save_statements(writer, statements)
            stored_vectors.save(writer, entries, of_terms)
        return Saved(len(statements), len(entries))

    def _remember(self, batch: _TextBatch) -> None:
        once_only = set(batch.words.values())  # The store itself knows which terms are done.
        for text, vector in batch.vectors.items():
            if text not in once_only:
                self._recent[text] = vector
                self._recent.move_to_end(text)
        while len(self._recent) > _RECENT_TEXTS:
            self._recent.popitem(last=False)


def _next_statements(gate: Gate, running: _TextBatch) -> dict[int, list[str]]:
    queued = stored_vectors.queued_statements(gate, _BATCH_RECORDS + len(running.statements))
    free = [each for each in queued if each.statement not in running.statements]
    return {
        each.statement: [each.text[:PASSAGE_CHARS], *filter(None, [", ".join(each.cues)])]
        for each in free[:_BATCH_RECORDS]
    }


def _pieces(text: str, role: str | None) -> tuple[list[str], list[str]]:
    """Return a text's passages, and its single sentences: people say much in passing."""
    whole = passages(text)[:MAX_PASSAGES] or [text]
    if role == "assistant":
        return whole, []
    stated = stated_and_asked(text[: 4 * PASSAGE_CHARS])[0]
    telling = [each for each in stated if each != text and len(set(terms(each))) > 1]
    return whole, [each[:PASSAGE_CHARS] for each in telling[:_MAX_SENTENCES]]


def _new_words(gate: Gate, texts: list[str]) -> dict[str, str]:
    """Return the terms without a vector, each with a word for it, since stems embed badly."""
    found: dict[str, str] = {}
    for text in texts:
        for word in words(text)[:_MAX_WORDS]:
            for part in word.removesuffix("'s").split("-"):
                if part.isalpha() and len(part) > 2 and len(keys := terms_of(part)) == 1:
                    found.setdefault(keys[0], part)
    for term in stored_vectors.of_terms(gate, found):
        del found[term]
    return found
