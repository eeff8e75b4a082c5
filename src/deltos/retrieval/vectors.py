"""Stored vectors: caching them for scans, and comparing a query with them."""

import threading
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain, repeat
from operator import itemgetter
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ..model.settings import DEFAULT_MODEL, MULTILINGUAL_MODEL
from ..store import vectors as stored_vectors
from ..store.gate import Gate
from ..store.index import STATEMENTS_PER_ENTRY
from ..store.index_reader import IndexReader
from ..store.vectors import Column
from ..text.sentences import PASSAGE_CHARS, spans
from .embedders import Embedder, Vectors
from .query import Query

Quantized = NDArray[np.int8]

_BLOCK = 16
_LOAD_BATCH = 20_000
_MAX_TERMS_KEPT = 100_000
_BLOB = itemgetter(3)


def quantize(vectors: Vectors) -> Quantized:
    """A byte a dimension. The scale is not kept, since only directions are compared."""
    peak = np.maximum(np.abs(vectors).max(axis=1, keepdims=True), 1e-9)
    quantized: Quantized = np.rint(vectors * (127 / peak)).astype(np.int8)
    return quantized


def unit(quantized: Quantized) -> Vectors:
    vectors = quantized.astype(np.float32)
    return vectors / _lengths(vectors)[:, None]


def cosines(quantized: Quantized, against: Vectors) -> Vectors:
    """Of each row with each of the unit vectors in `against`, as rows and columns."""
    count, size = quantized.shape
    # In small blocks, BLAS stays on this thread. Its workers would spin long after the product.
    vectors = np.zeros((count + -count % _BLOCK, size), np.float32)
    vectors[:count] = quantized
    products = (vectors.reshape(-1, _BLOCK, size) @ against.T).reshape(-1, len(against))
    found: Vectors = products[:count] / _lengths(vectors[:count])[:, None]
    return found


def _lengths(vectors: Vectors) -> Vectors:
    lengths: Vectors = np.maximum(np.sqrt(np.einsum("ij,ij->i", vectors, vectors)), 1e-9)
    return lengths


def sketch(vectors: Vectors | Quantized) -> NDArray[np.uint64]:
    """The sign of each dimension, 64 to a word."""
    bits = np.packbits(vectors > 0, axis=1)
    return np.pad(bits, ((0, 0), (0, -bits.shape[1] % 8))).view(np.uint64)


class Sketches:
    """Sign bits of vectors in memory, for a rough scan. Each belongs to an id and to a space."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        #: The id of the last row that was read from the store.
        self.last = self._size = 0
        self._bits = np.empty((0, 0), np.uint64)  # one row for each word of a sketch
        self._owners = np.empty((2, 0), np.int32)  # id and space

    def extend(
        self, rows: Sequence[tuple[int, int, int, bytes]], bits: NDArray[np.uint64], size: int
    ) -> None:
        """Add the sketches of stored rows, in whose blobs each vector takes `size` bytes."""
        ids, owners, spaces, blobs = zip(*rows, strict=True)
        counts = np.fromiter(map(len, blobs), np.intp, len(blobs)) // size
        with self._lock:
            self._append(bits.T, np.repeat(np.array([owners, spaces], np.int32), counts, axis=1))
            self.last = ids[-1]

    def nearest(self, query: Vectors, spaces: Collection[int] | None, count: int) -> list[int]:
        """Return the ids whose sketches differ least from the query's, among `spaces`."""
        with self._lock:
            bits, owners = self._bits[:, : self._size], self._owners[:, : self._size]
        if spaces is not None and owners.size:
            allowed = np.zeros(max(*spaces, owners[1].max()) + 1, bool)
            allowed[list(spaces)] = True
            hidden = ~allowed[owners[1]]
        else:
            hidden = None
        distance = np.zeros(owners.shape[1], np.uint16)
        for column, word in zip(bits, sketch(query[None])[0], strict=False):
            distance += np.bitwise_count(column ^ word)
        unseen = np.iinfo(np.uint16).max
        if hidden is not None:
            distance[hidden] = unseen
        # A sample gives a cut-off, which is much cheaper than sorting everything.
        step = max(1, len(distance) // 20_000)
        sample = np.sort(distance[::step])
        cut = sample[min(len(sample) - 1, 2 * count // step + 8)] if len(sample) else 0
        close = np.flatnonzero(distance <= min(cut, unseen - 1))
        best = close[np.argsort(distance[close], kind="stable")[: 2 * count]]
        return list(dict.fromkeys(owners[0][best].tolist()))[:count]

    def _append(self, bits: NDArray[np.uint64], owners: NDArray[np.int32]) -> None:
        start, end = self._size, self._size + bits.shape[1]
        if end > self._bits.shape[1]:
            grown = (
                np.empty((len(bits), end + end // 2), np.uint64),
                np.empty((2, end + end // 2), np.int32),
            )
            if start:
                grown[0][:, :start], grown[1][:, :start] = (
                    self._bits[:, :start],
                    self._owners[:, :start],
                )
            self._bits, self._owners = grown
        self._bits[:, start:end], self._owners[:, start:end] = bits, owners
        self._size = end


class VectorCache:
    """One store's sketches and word vectors. What has gone since is dropped when it is fetched."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._reset(None)

    def _reset(self, generation: str | None) -> None:
        self._generation = generation
        self.entries, self.statements = Sketches(), Sketches()
        self._term_rows: dict[str, int] = {}
        self._term_vectors = np.empty((0, 0), np.int8)

    def unread(self, gate: Gate) -> int:
        """Roughly how many sketches `refresh` would have to read."""
        is_current = stored_vectors.generation(gate) == self._generation
        return stored_vectors.last_sketch(gate) - (self.entries.last if is_current else 0)

    def refresh(self, gate: Gate, dimensions: int) -> None:
        """Read the sketches that have been stored since the last call."""
        words = -(-dimensions // 64)
        with self._lock:
            if (generation := stored_vectors.generation(gate)) != self._generation:
                self._reset(generation)
            while rows := stored_vectors.sketches_after(gate, self.entries.last, _LOAD_BATCH):
                bits = np.frombuffer(b"".join(map(_BLOB, rows)), np.uint64)
                self.entries.extend(rows, bits.reshape(-1, words), 8 * words)
            while rows := stored_vectors.statements_after(gate, self.statements.last, _LOAD_BATCH):
                whole = np.frombuffer(b"".join(map(_BLOB, rows)), np.int8)
                self.statements.extend(rows, sketch(whole.reshape(-1, dimensions)), dimensions)

    def term_vectors(
        self, gate: Gate, terms: Sequence[str], dimensions: int
    ) -> tuple[Quantized, NDArray[np.intp]]:
        """The distinct vectors of `terms`, and each term's row. One without any has zeros."""
        with self._lock:
            missing = set(terms).difference(self._term_rows)
            if len(self._term_rows) + len(missing) >= len(self._term_vectors):
                # Untouched pages of a zeroed array cost no memory. When it is full, start again.
                self._term_rows, missing = {}, set(terms)
                self._term_vectors = np.zeros((_MAX_TERMS_KEPT + len(missing), dimensions), np.int8)
            rows = self._term_rows
            if found := stored_vectors.of_terms(gate, missing):
                names, blobs = found.keys(), found.values()
                new = range(len(rows) + 1, len(rows) + 1 + len(found))
                self._term_vectors[new.start : new.stop] = np.frombuffer(
                    b"".join(blobs), np.int8
                ).reshape(-1, dimensions)
                rows.update(zip(names, new, strict=True))
            wanted = np.fromiter(map(rows.get, terms, repeat(0)), np.intp, len(terms))
            distinct, places = np.unique(wanted, return_inverse=True)
            return self._term_vectors[distinct], places


#: Words that are less alike than this are unrelated.
_SOFT_FLOOR = 0.35
_SOFT_QUERY_WORDS = 12
_SOFT_ENTRY_CHARS = 700

_UNRELATED = ("The ferry leaves at noon.", "I prefer green tea.", "Compile it with warnings on.")
_UNRELATED_WORDS = ("ferry", "prefer", "compile", "purple")


@dataclass(frozen=True, slots=True)
class Calibration:
    """The cosine of unrelated things, above the default model's. Some models put it at 0.7."""

    texts: float = 0.0
    words: float = 0.0

    @classmethod
    def of(cls, embedder: Embedder) -> Self:
        if embedder.name == DEFAULT_MODEL:
            return cls()

        def excess(texts: Sequence[str], usual: float) -> float:
            vectors = embedder.embed(texts, urgent=True)
            mean = float((vectors @ vectors.T)[np.triu_indices(len(texts), 1)].mean())
            return min(0.95, max(0.0, (mean - usual) / (1 - usual)))

        return cls(excess(_UNRELATED, 0.05), excess(_UNRELATED_WORDS, 0.22))


class EmbeddedQuery:
    """A query's vectors, compared with the stored ones for the length of one search."""

    def __init__(
        self,
        query: Query,
        gate: Gate,
        embedder: Embedder,
        cache: VectorCache,
        calibration: Calibration,
    ) -> None:
        self.family = "multilingual" if embedder.name.startswith(MULTILINGUAL_MODEL) else "semantic"
        self._gate = gate
        self._cache = cache
        self._calibration = calibration
        heaviest = sorted(enumerate(query.terms), key=lambda pair: -pair[1].weight)[
            :_SOFT_QUERY_WORDS
        ]
        self._terms = [term for _, term in heaviest]
        self._bits = np.array([1 << place for place, _ in heaviest])
        self._cosines: dict[int, float] = {}
        self._vector: Vectors = embedder.embed([query.topic], urgent=True, query=True)[0]
        cache.refresh(gate, len(self._vector))
        self._words = self._word_vectors(embedder)

    def nearest(self, index: IndexReader, count: int) -> list[int]:
        spaces = None if index.is_everything else index.spaces
        if not index.is_narrowed:
            return self._cache.entries.nearest(self._vector, spaces, count)
        rough = self._cache.entries.nearest(self._vector, spaces, 20 * count)
        return index.first_passing(rough, count)

    def nearest_statements(self, index: IndexReader, count: int) -> list[int]:
        spaces = None if index.is_everything else index.spaces
        return self._cache.statements.nearest(self._vector, spaces, count)

    def statement_cosines(self, ids: Iterable[int]) -> dict[int, tuple[float, float]]:
        rows = stored_vectors.of_statements(self._gate, ids)
        found, starts, values = self._compare(rows)
        each, ends = values.tolist(), [*starts[1:], len(values)]
        return {i: (each[a], each[b - 1]) for i, a, b in zip(found, starts, ends, strict=False)}

    def cosines(self, ids: Sequence[int]) -> dict[int, float]:
        missing = {entry for entry in ids if entry not in self._cosines}
        self._cosines.update(self._closest("passages", missing))
        return {entry: self._cosines[entry] for entry in ids if entry in self._cosines}

    def sentence_cosines(self, ids: Sequence[int]) -> dict[int, float]:
        return self._closest("sentences", ids)

    def best_offset(self, entry: int, text: str) -> int | None:
        pieces = spans(text)
        found, _, values = self._compare(
            stored_vectors.of_entries(self._gate, "passages", [entry] if len(pieces) > 1 else [])
        )
        return sum(pieces[min(int(values.argmax()), len(pieces) - 1)]) // 2 if found else None

    def _closest(self, column: Column, ids: Iterable[int]) -> dict[int, float]:
        found, starts, values = self._compare(stored_vectors.of_entries(self._gate, column, ids))
        best = np.maximum.reduceat(values, starts).tolist() if found else []
        return dict(zip(found, best, strict=True))

    def _compare(self, rows: list[tuple[int, bytes]]) -> tuple[list[int], list[int], Vectors]:
        """Return the ids of stored rows, where each one's vectors begin, and all their cosines."""
        size, blobs = len(self._vector), [blob for _, blob in rows]
        stored = np.frombuffer(b"".join(blobs), np.int8).reshape(-1, size)
        values = _rescaled(cosines(stored, self._vector[None])[:, 0], self._calibration.texts)
        starts = [0, *accumulate(len(blob) // size for blob in blobs[:-1])]
        return [entry for entry, _ in rows], starts, values

    def soft_words(
        self, terms: Sequence[str | None], masks: Sequence[int], windows: Sequence[Sequence[int]]
    ) -> list[list[float]]:
        if not (self._terms and terms):
            return [[0.0, 0.0, 0.0] for _ in terms]
        lists = [own[:_SOFT_ENTRY_CHARS].split() if own else [""] for own in terms]
        flat = list(chain.from_iterable(lists))
        vectors, places = self._cache.term_vectors(self._gate, flat, len(self._vector))
        alike = _rescaled(cosines(vectors, self._words), self._calibration.words)
        starts = [0, *accumulate(map(len, lists[:-1]))]
        own = np.maximum.reduceat(alike[places], starts)
        own = np.maximum(own - _SOFT_FLOOR, 0) / (1 - _SOFT_FLOOR)
        own[np.array(masks)[:, None] & self._bits != 0] = 1
        around = own[np.array(windows)]
        weights = np.array([term.weight for term in self._terms], np.float32)
        covered = own, np.maximum(own, around[:, 1]), np.maximum(own, around.max(axis=1))
        table: list[list[float]] = (np.stack(covered, axis=1) @ (weights / weights.sum())).tolist()
        return table

    def _word_vectors(self, embedder: Embedder) -> Vectors:
        """Words that the store knows have their vectors there. Only the others are embedded."""
        known = [term.forms[0] if term.forms else "" for term in self._terms]
        distinct, places = self._cache.term_vectors(self._gate, known, len(self._vector))
        vectors = unit(distinct[places])
        missing = [
            i
            for i, term in enumerate(self._terms)
            if term.written.isalpha() and not vectors[i].any()
        ]
        if missing:
            vectors[missing] = embedder.embed(
                [self._terms[i].written for i in missing], urgent=True
            )
        return vectors


class StoredVectors(NamedTuple):
    """Unit vectors of some entries' passages and sentences, and the entry of each."""

    entries: NDArray[np.int64]
    vectors: Vectors


class Similarities:
    """Compares stored texts with each other, for the length of one search. It needs no model."""

    def __init__(self, gate: Gate, calibration: Calibration) -> None:
        self._gate = gate
        self._floor = calibration.texts
        self._dimensions = stored_vectors.dimensions(gate)

    def load(self, entries: Collection[int]) -> StoredVectors:
        """Read the vectors of entries that are to be compared with one line or several."""
        rows = stored_vectors.of_entries(self._gate, "passages", entries)
        rows += stored_vectors.of_entries(self._gate, "sentences", entries)
        counts = [len(blob) // self._dimensions for _, blob in rows]
        ids = np.repeat(np.array([entry for entry, _ in rows], np.int64), counts)
        return StoredVectors(ids, self._unit(b"".join(blob for _, blob in rows)))

    def to(self, entry: int, statement: int | None, *others: StoredVectors) -> dict[int, float]:
        """Return each other entry's best cosine with a statement, or else with an entry."""
        own = stored_vectors.of_statements(self._gate, [statement]) if statement else []
        own = own or stored_vectors.of_entries(self._gate, "passages", [entry])
        if not own:
            return {}
        vector = self._unit(own[0][1])[0]
        ids = np.concatenate([each.entries for each in others])
        values = np.concatenate([np.einsum("ij,j->i", each.vectors, vector) for each in others])
        return self._best_by_entry(ids, values)

    def to_earlier(self, later: StoredVectors, statements: Iterable[int]) -> dict[int, float]:
        """Return each entry's best cosine with any of the statements that were written before."""
        rows = stored_vectors.of_statements(self._gate, statements)
        if not (rows and len(later.entries)):
            return {}
        said = np.frombuffer(b"".join(blob[: self._dimensions] for _, blob in rows), np.int8)
        values = cosines(said.reshape(len(rows), -1), later.vectors)
        entries = np.array([statement for statement, _ in rows]) // STATEMENTS_PER_ENTRY
        best = np.where(entries[:, None] < later.entries, values, 0).max(axis=0)
        return self._best_by_entry(later.entries, best)

    def _best_by_entry(self, entries: NDArray[np.int64], values: Vectors) -> dict[int, float]:
        order = np.argsort(values)  # The best of an entry's vectors is entered last.
        best = _rescaled(values[order], self._floor)
        return dict(zip(entries[order].tolist(), best.tolist(), strict=True))

    def _unit(self, blob: bytes) -> Vectors:
        return unit(np.frombuffer(blob, np.int8).reshape(-1, self._dimensions))


def best_cosines(
    embedder: Embedder, calibration: Calibration, texts: Sequence[str], others: Sequence[str]
) -> list[float]:
    """Embed both lists of texts, and return each of the `others`' best cosine with `texts`."""
    distinct = {text: i for i, text in enumerate(dict.fromkeys([*texts, *others]))}
    vectors = embedder.embed([text[:PASSAGE_CHARS] or "." for text in distinct], urgent=True)
    ours, theirs = (vectors[[distinct[text] for text in each]] for each in (texts, others))
    best: list[float] = _rescaled((theirs @ ours.T).max(axis=1), calibration.texts).tolist()
    return best


def _rescaled(values: Vectors, floor: float) -> Vectors:
    return (values - np.float32(floor)) / np.float32(1 - floor) if floor else values
