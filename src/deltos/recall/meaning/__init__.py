"""Search by meaning. This module is the part that works without the `semantic` extra."""

from collections.abc import Sequence
from sqlite3 import Connection
from typing import TYPE_CHECKING, Protocol

from ..scope import Scope

if TYPE_CHECKING:
    from ..query import Query


class QueryEmbedding(Protocol):
    """One query's view of the vectors."""

    def nearest(self, scope: Scope, count: int) -> list[int]:
        """Roughly the `count` closest entries in the viewer's spaces."""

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
    """Search on words alone. `SemanticSearch` is the other kind."""

    def __init__(self, why_not: str | None = None) -> None:
        self._why_not = why_not

    def embedding(self, query: "Query", db: Connection) -> QueryEmbedding | None:
        return None

    def degraded_reason(self, db: Connection) -> str | None:
        """Why results are worse than the user has reason to expect."""
        return self._why_not


WORDS_ONLY = DenseRetriever()
