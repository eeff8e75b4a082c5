"""Reading the postings of a query's terms, within a budget that no store's size changes."""

import json
from collections.abc import Callable, Iterable, Sequence
from enum import IntEnum
from itertools import filterfalse, islice

from ..store.index import ASSISTANT_RANGE
from .query import Term
from .scope import Scope, any_of

#: Postings read for the voice asked about. Rare terms are read whole; others share the rest.
_BUDGET = 4000
_LEAST_PER_TERM = 80
#: Counts are kept for both voices together. One voice is guessed to have this share of a term.
_VOICE_SHARE = 0.3
#: Common terms that are also looked for together with rarer ones, and over how many postings.
_CONJUNCTIONS = 3
_CONJUNCTION_REACH = 15_000
_CONJUNCTION_HITS = 400


class Speakers(IntEnum):
    """Each has its own range of the postings, which starts at this number."""

    PEOPLE = 0  # and everything that is not a message
    ASSISTANT = ASSISTANT_RANGE


class Matches:
    """Which entries hold which terms, each term being one bit of a mask."""

    def __init__(self) -> None:
        #: Whether every posting of every term was read.
        self.complete = True
        self._single: dict[int, list[int]] = {}  # by bit, the newest first
        self._sets: dict[int, set[int]] = {}
        self._several: dict[int, int] = {}  # the masks of entries with more than one term

    def all_among(self, ids: set[int]) -> bool:
        return self.complete and all(found <= ids for found in self._sets.values())

    def add(self, bit: int, ids: list[int]) -> None:
        found = set(ids)
        for other, theirs in self._sets.items():
            self.add_together(bit | other, found & theirs)
        self.add_together(bit, found.intersection(self._several))
        self._single[bit], self._sets[bit] = ids, found

    def add_together(self, bits: int, ids: Iterable[int]) -> None:
        several = self._several
        for entry in ids:
            several[entry] = several.get(entry, 0) | bits

    def mask(self, entry: int) -> int:
        alone = (bit for bit, ids in self._sets.items() if entry in ids)
        return self._several.get(entry) or next(alone, 0)

    def best(self, weight: Callable[[int], float], count: int) -> dict[int, int]:
        """The masks of the `count` entries whose terms weigh most, the newest among equals."""
        groups: dict[int, list[int]] = {}
        for entry, mask in self._several.items():
            groups.setdefault(mask, []).append(entry)
        best: dict[int, int] = {}
        for mask in sorted({*groups, *self._single}, key=weight, reverse=True):
            ids = sorted(groups[mask], reverse=True) if mask in groups else self._single[mask]
            fresh = filterfalse(best.__contains__, ids)
            best.update(dict.fromkeys(list(islice(fresh, count - len(best))), mask))
            if len(best) == count:
                break
        return best


def match(terms: Sequence[Term], scope: Scope, voice: Speakers, *, in_depth: bool) -> Matches:
    matches = Matches()
    known = [(1 << i, term) for i, term in enumerate(terms) if term.forms or term.prefix_matches]
    known.sort(key=lambda pair: pair[1].entries)
    left, conjunctions = (_BUDGET, _CONJUNCTIONS) if in_depth else (_BUDGET // 4, 0)
    for rank, (bit, term) in enumerate(known):
        expression, remaining = any_of(term.forms or term.prefix_matches), len(known) - rank
        may_fit = term.entries * _VOICE_SHARE < left // min(2, remaining)
        share = left // min(2, remaining) if may_fit else left // (4 * remaining)
        limit = max(share, _LEAST_PER_TERM)
        found = newest(scope, expression, limit, voice)
        left = max(0, left - len(found))
        if len(found) == limit:
            matches.complete, conjunctions = False, conjunctions - 1
            # Whatever holds this word and a rarer one is worth having, however old it is.
            for other_bit, other in known[: min(rank, 2)] if conjunctions >= 0 else ():
                both = f"{any_of(other.forms or other.prefix_matches)} AND {expression}"
                together = newest(scope, both, _CONJUNCTION_HITS, voice, _floor(other, scope))
                matches.add_together(bit | other_bit, together)
        matches.add(bit, found)
    return matches


def newest(
    scope: Scope,
    expression: str,
    limit: int,
    voice: Speakers = Speakers.PEOPLE,
    floor: int = 0,
    during: tuple[int, int] | None = None,
) -> list[int]:
    """The newest entries in scope, from the id `floor` on, that match an FTS5 expression."""
    join, where, values = "", "", []
    if scope.is_narrowed or during:
        join = f"CROSS JOIN entries e ON e.id = p.rowid - {voice:d}"
        where, values = f"AND {scope.where}", scope.values
    if during:
        where, values = f"{where} AND e.at BETWEEN ? AND ?", [*values, *during]
    (found,) = scope.db.execute(
        f"""SELECT json_group_array(id) FROM (
                SELECT p.rowid - {voice:d} AS id FROM postings p {join}
                WHERE postings MATCH ? AND p.rowid BETWEEN ? AND ? {where}
                ORDER BY p.rowid DESC LIMIT ?)""",
        (scope.match(expression), voice + floor, voice + ASSISTANT_RANGE - 1, *values, limit),
    ).fetchone()
    ids: list[int] = json.loads(found)
    return ids


def _floor(term: Term, scope: Scope) -> int:
    """The id above which about `_CONJUNCTION_REACH` of the term's postings lie."""
    visible = term.entries * scope.entries / scope.corpus
    if visible <= _CONJUNCTION_REACH:
        return 0
    (top,) = scope.db.execute("SELECT max(id) FROM entries").fetchone()
    return int(top * (1 - _CONJUNCTION_REACH / visible))
