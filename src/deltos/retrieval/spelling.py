"""Finding the indexed words that a word of a query may stand for, by their letters alone.

No rule here knows a language. Typos, compounds, prefixes and inflections all leave long runs of
letters in common, and the vocabulary is indexed by its trigrams.
"""

from collections.abc import Iterator
from typing import NamedTuple

from ..store.index_reader import IndexReader
from ..text.terms import is_unspaced, trigrams
from .fitted import is_common

_MAX_VARIANTS, _MAX_COMPARED = 8, 200
#: A word that more entries hold is spelled right, and finds enough as it is.
_SELDOM = 3


class Variants(NamedTuple):
    """Indexed terms that resemble a word, each with how many entries hold it."""

    #: These differ by one slip of the finger, in the word or in the term.
    respelled: dict[str, int]
    #: These share its root: "paint" and "painter", "Reifen" and "Winterreifen".
    related: dict[str, int]


def variants(term: str, entries: int, index: IndexReader, *, inflects: bool) -> Variants:
    """Return what resembles a term that `entries` entries hold.

    With `inflects`, no stemmer knows its language, and so more may differ.
    """
    if len(term) < (3 if inflects else 4) or is_unspaced(term) or not term[-1].isalpha():
        return Variants({}, {})
    start = term[: max(3, min(5, len(term) - 2)) if inflects else 5]
    guesses = [term[:n] for n in range(2 if inflects else 4, len(start))]
    found = index.terms_starting(start, 120)
    is_doubtful = entries <= _SELDOM
    if (inflects or is_doubtful) and (runs := trigrams(term)):
        guesses += (*_slips(term), *(term[n:] for n in range(2, len(term) - 3)))
        found |= index.terms_spelled(_telling_runs(runs, inflects), _MAX_COMPARED)
    found |= index.frequencies(guesses)
    found.pop(term, None)
    respelled = {
        other: count
        for other, count in found.items()
        if is_doubtful and _may_be_typo(term, entries, other, count)
    }
    related = sorted(
        (_shared_start(term, other), other)
        for other in found.keys() - respelled.keys()
        if other.isalpha() == term.isalpha()
        if _share_prefix(term, other, inflects) or _share_root(term, other, inflects)
    )
    return Variants(respelled, {other: found[other] for _, other in related[-_MAX_VARIANTS:]})


def _slips(term: str) -> Iterator[str]:
    """Yield the word without each letter, and with each pair swapped. Few trigrams survive this."""
    for i in range(1, len(term)):
        yield term[:i] + term[i + 1 :]
        yield term[:i] + term[i + 1 : i + 2] + term[i] + term[i + 2 :]


def _telling_runs(runs: list[str], inflects: bool) -> list[list[str]]:
    """Return sets of a word's trigrams, of which any variant holds at least one whole."""
    half, inner = max(2, len(runs) // 2 - 1), runs[1:-1]
    size = min(len(inner) - 1, 3) if inflects and len(inner) > 2 else len(inner)
    windows = (inner[i : i + size] for i in range(len(inner) - size + 1))
    return [runs[:half], runs[-half:], [runs[0], runs[-1]], *windows]


def _may_be_typo(term: str, entries: int, other: str, others: int) -> bool:
    """Say whether two terms are one edit apart, and one of them looks like a slip."""
    if abs(len(term) - len(other)) > 1 or term[0] != other[0] or not (term + other).isalpha():
        return False
    is_ours = not entries and not is_common(term)
    is_theirs = others == 1 and len(other) > 5 and not is_common(other)
    if not (is_ours or is_theirs):
        return False
    same = _shared_start(term, other)
    a, b = term[same:], other[same:]
    is_swap = a[:2] == b[1::-1] and a[2:] == b[2:]
    return is_swap or a[1:] == b or a == b[1:] or (a[1:] == b[1:] and len(term) > 4)


def _share_prefix(term: str, other: str, inflects: bool) -> bool:
    shared = _shared_start(term, other)
    short, long = sorted((len(term), len(other)))
    if not inflects:
        return shared >= max(4, short - 1) and long - shared <= 4
    if shared == short:  # endings pile up in Turkish and Finnish
        return long - short <= 2 * short - 2
    return shared >= max(3 if long <= 4 else 4, short - 3) and shared >= 0.55 * short


def _share_root(term: str, other: str, inflects: bool) -> bool:
    """Say whether the shorter word is a part of the longer, but for its ending if it `inflects`."""
    short, long = sorted((term, other), key=len)
    if inflects:
        return len(short) >= 4 and short[: max(4, len(short) - 1, min(5, len(short)))] in long
    is_compound = len(long) - len(short) >= 3 and (long.endswith(short) or long.startswith(short))
    return len(short) >= 5 and is_compound


def _shared_start(one: str, other: str) -> int:
    differences = (i for i, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differences, min(len(one), len(other)))
