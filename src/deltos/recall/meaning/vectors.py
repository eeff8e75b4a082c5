"""Vectors in the store, and the compact copies of them that a process keeps for scanning."""

import threading
from collections.abc import Collection, Sequence
from itertools import repeat
from sqlite3 import Connection

import numpy as np
from numpy.typing import NDArray

from ...store import meta
from ...store.rows import LIST, as_list
from .embedders import Vectors

Quantized = NDArray[np.int8]

_BLOCK = 16
_LOAD_BATCH = 20_000
_MAX_TERMS_KEPT = 100_000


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


def sketch(vectors: Vectors) -> NDArray[np.uint64]:
    """The sign of each dimension, 64 to a word."""
    bits = np.packbits(vectors > 0, axis=1)
    return np.pad(bits, ((0, 0), (0, -bits.shape[1] % 8))).view(np.uint64)


class VectorCache:
    """Follows one store. Entries that have gone since are dropped by the fetch that follows."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._reset(None)

    def _reset(self, generation: str | None) -> None:
        self._generation = generation
        self._last = self._size = 0
        self._bits = np.empty((0, 0), np.uint64)  # one row for each word of a sketch
        self._owners = np.empty((2, 0), np.int32)  # entry and space
        self._term_rows: dict[str, int] = {}
        self._term_vectors = np.empty((0, 0), np.int8)

    def unread(self, db: Connection) -> int:
        """Roughly how many sketches `refresh` would have to read."""
        newest: int = db.execute("SELECT coalesce(max(id), 0) FROM sketches").fetchone()[0]
        return newest - (self._last if meta.get(db, "generation") == self._generation else 0)

    def refresh(self, db: Connection, words: int) -> None:
        with self._lock:
            if (generation := meta.get(db, "generation")) != self._generation:
                self._reset(generation)
            query = "SELECT id, entry, space, bits FROM sketches WHERE id > ? ORDER BY id LIMIT ?"
            while rows := db.execute(query, (self._last, _LOAD_BATCH)).fetchall():
                ids, entries, spaces, blobs = zip(*rows, strict=True)
                bits = np.frombuffer(b"".join(blobs), np.uint64).reshape(-1, words)
                counts = [len(blob) // (8 * words) for blob in blobs]
                self._append(
                    bits.T, np.repeat(np.array([entries, spaces], np.int32), counts, axis=1)
                )
                self._last = ids[-1]

    def nearest(self, query: Vectors, spaces: Collection[int] | None, count: int) -> list[int]:
        """The entries whose sketches differ least from the query's, among `spaces`."""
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

    def term_vectors(
        self, db: Connection, terms: Sequence[str], dimensions: int
    ) -> tuple[Quantized, NDArray[np.intp]]:
        """The distinct vectors of `terms`, and each term's row. One without any has zeros."""
        with self._lock:
            missing = set(terms).difference(self._term_rows)
            if len(self._term_rows) + len(missing) >= len(self._term_vectors):
                # Untouched pages of a zeroed array cost no memory. When it is full, start again.
                self._term_rows, missing = {}, set(terms)
                self._term_vectors = np.zeros((_MAX_TERMS_KEPT + len(missing), dimensions), np.int8)
            rows, query = self._term_rows, f"SELECT * FROM term_vectors WHERE term IN {LIST}"
            if found := db.execute(query, (as_list(missing),)).fetchall():
                names, blobs = zip(*found, strict=True)
                new = range(len(rows) + 1, len(rows) + 1 + len(found))
                self._term_vectors[new.start : new.stop] = np.frombuffer(
                    b"".join(blobs), np.int8
                ).reshape(-1, dimensions)
                rows.update(zip(names, new, strict=True))
            wanted = np.fromiter(map(rows.get, terms, repeat(0)), np.intp, len(terms))
            distinct, places = np.unique(wanted, return_inverse=True)
            return self._term_vectors[distinct], places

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
