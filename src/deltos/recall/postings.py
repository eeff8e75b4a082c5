"""Reading the postings of a query's terms, within a budget that no store's size changes."""

import json
from collections.abc import Sequence

from .query import Term
from .scope import Scope, any_of

#: Postings read for one query. Rare terms are read whole; common ones share what is left.
_BUDGET = 5000
_LEAST_PER_TERM = 120
#: Common terms that are also looked for together with rarer ones, and over how many postings.
_CONJUNCTIONS = 3
_CONJUNCTION_REACH = 15_000
_CONJUNCTION_HITS = 400


def match_masks(terms: Sequence[Term], scope: Scope) -> tuple[dict[int, int], bool]:
    """For each entry found, a bit for each of `terms` that it holds; and whether that is all."""
    masks: dict[int, int] = {}
    known = sorted(
        (i for i, t in enumerate(terms) if t.forms or t.kin), key=lambda i: terms[i].entries
    )
    left, cut = _BUDGET, 0
    for rank, i in enumerate(known):
        term, bit = terms[i], 1 << i
        expression = any_of(term.forms or term.kin)
        fits = term.entries <= left // (1 if rank == len(known) - 1 else 2)
        limit = max(left if fits else left // (4 * (len(known) - rank)), _LEAST_PER_TERM)
        found = newest(scope, expression, limit)
        left = max(0, left - len(found))
        if len(found) == limit and (cut := cut + 1) <= _CONJUNCTIONS and rank:
            # Whatever holds this word and a rarer one is worth having, however old it is.
            rarer = [(j, any_of(terms[j].forms or terms[j].kin)) for j in known[: min(rank, 2)]]
            for j, other in rarer:
                both = newest(
                    scope, f"{other} AND {expression}", _CONJUNCTION_HITS, _floor(terms[j], scope)
                )
                _mark(masks, both, bit | 1 << j)
        _mark(masks, found, bit)
    return masks, not cut


def newest(
    scope: Scope, expression: str, limit: int, floor: int = 0, during: tuple[int, int] | None = None
) -> list[int]:
    """The newest entries in scope that match an FTS5 expression."""
    join, where, values = "", "", []
    if scope.is_narrowed or during:
        join, where, values = (
            "CROSS JOIN entries e ON e.id = p.rowid",
            f"AND {scope.where}",
            scope.values,
        )
    if during:
        where, values = f"{where} AND e.at BETWEEN ? AND ?", [*values, *during]
    (found,) = scope.db.execute(
        f"""SELECT json_group_array(id) FROM (
                SELECT p.rowid AS id FROM postings p {join}
                WHERE postings MATCH ? AND p.rowid >= ? {where} ORDER BY p.rowid DESC LIMIT ?)""",
        (scope.match(expression), floor, *values, limit),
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


def _mark(masks: dict[int, int], ids: list[int], bits: int) -> None:
    shared = {i: masks[i] | bits for i in masks.keys() & ids}
    masks.update(dict.fromkeys(ids, bits))
    masks.update(shared)
