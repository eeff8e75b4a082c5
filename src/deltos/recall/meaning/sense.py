"""One query, embedded: its closeness to entries and to their single words."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain
from sqlite3 import Connection
from typing import Self

import numpy as np

from ...model.settings.core import DEFAULT_MODEL
from ...store.rows import LIST, as_list
from ...text.passages import spans
from ..query import Query
from ..scope import Scope
from .embedders import Embedder, Vectors
from .vectors import VectorCache, cosines, unit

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
    def __init__(
        self,
        query: Query,
        db: Connection,
        embedder: Embedder,
        cache: VectorCache,
        calibration: Calibration,
    ) -> None:
        self._db = db
        self._cache = cache
        self._calibration = calibration
        heaviest = sorted(enumerate(query.terms), key=lambda pair: -pair[1].weight)[
            :_SOFT_QUERY_WORDS
        ]
        self._terms = [term for _, term in heaviest]
        self._bits = np.array([1 << place for place, _ in heaviest])
        self._cosines: dict[int, float] = {}
        self._vector: Vectors = embedder.embed([query.topic], urgent=True)[0]
        cache.refresh(db, words=-(-len(self._vector) // 64))
        self._words = self._word_vectors(embedder)

    def nearest(self, scope: Scope, count: int) -> list[int]:
        spaces = None if scope.is_everything else scope.spaces
        if not scope.is_narrowed:
            return self._cache.nearest(self._vector, spaces, count)
        rough = self._cache.nearest(self._vector, spaces, 20 * count)
        kept = self._db.execute(
            f"""SELECT e.id FROM json_each(?) j CROSS JOIN entries e ON e.id = j.value
                WHERE {scope.where} LIMIT ?""",
            (as_list(rough), *scope.values, count),
        )
        return [entry for (entry,) in kept]

    def cosines(self, ids: Sequence[int]) -> dict[int, float]:
        missing = {entry for entry in ids if entry not in self._cosines}
        self._cosines.update(self._closest("passages", missing))
        return {entry: self._cosines[entry] for entry in ids if entry in self._cosines}

    def sentence_cosines(self, ids: Sequence[int]) -> dict[int, float]:
        return self._closest("sentences", ids)

    def best_offset(self, entry: int, text: str) -> int | None:
        pieces = spans(text)
        found, _, values = self._compare("passages", [entry] if len(pieces) > 1 else [])
        return sum(pieces[min(int(values.argmax()), len(pieces) - 1)]) // 2 if found else None

    def _closest(self, column: str, ids: Iterable[int]) -> dict[int, float]:
        found, starts, values = self._compare(column, ids)
        best = np.maximum.reduceat(values, starts).tolist() if found else []
        return dict(zip(found, best, strict=True))

    def _compare(self, column: str, ids: Iterable[int]) -> tuple[list[int], list[int], Vectors]:
        """The entries with vectors in `column`, where each one's begin, and all their cosines."""
        rows = self._db.execute(
            f"SELECT entry, {column} FROM vectors WHERE entry IN {LIST} AND length({column})",
            (as_list(ids),),
        ).fetchall()
        size, blobs = len(self._vector), [blob for _, blob in rows]
        stored = np.frombuffer(b"".join(blobs), np.int8).reshape(-1, size)
        values = _rescaled(cosines(stored, self._vector[None])[:, 0], self._calibration.texts)
        starts = [0, *accumulate(len(blob) // size for blob in blobs[:-1])]
        return [entry for entry, _ in rows], starts, values

    def soft_words(
        self, terms: Sequence[str | None], masks: Sequence[int], windows: Sequence[Sequence[int]]
    ) -> list[list[float]]:
        if not self._terms:
            return [[0.0, 0.0, 0.0] for _ in terms]
        lists = [own[:_SOFT_ENTRY_CHARS].split() if own else [""] for own in terms]
        flat = list(chain.from_iterable(lists))
        vectors, places = self._cache.term_vectors(self._db, flat, len(self._vector))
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
        distinct, places = self._cache.term_vectors(self._db, known, len(self._vector))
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


def _rescaled(values: Vectors, floor: float) -> Vectors:
    return (values - np.float32(floor)) / np.float32(1 - floor) if floor else values
