"""Saying a thing once, and putting its newest value first."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache

from ..text.stopwords import FILLER
from ..text.terms import terms_of
from ..text.traits import Trait
from .candidates import IndexEntry

#: This many loosely similar entries are variants of one thing. Fewer may each say something.
_CROWD = 12
_LOOSE = 0.6
_SHORT = 16
_NEGATED, _NUMBER = Trait.NEGATED.value, Trait.NUMBER.value


@dataclass(slots=True)
class DuplicateGroup:
    """Entries that say the same. The first is the best."""

    entries: list[IndexEntry]
    words: frozenset[str]
    #: Groups that say nearly the same.
    similar: list["DuplicateGroup"] = field(default_factory=list)


def group_repeats(entries: Iterable[IndexEntry], enough: int) -> list[DuplicateGroup]:
    """Merge repeats among `entries`, best first, and stop looking beyond `enough` groups."""
    exact: dict[tuple[object, ...], DuplicateGroup] = {}
    leaders: list[DuplicateGroup] = []
    for entry in entries:
        words = frozenset(entry.terms.split()[1:]) - _filler()
        if not (words or entry.mask):
            continue  # "Noted." says nothing, however good its neighbours are
        words = words or frozenset([entry.terms])
        key = (words, entry.who, entry.traits & _NEGATED)
        if key in exact:
            exact[key].entries.append(entry)
            continue
        group = exact[key] = DuplicateGroup([entry], words)
        sharing = (other for other in leaders if len(words & other.words) >= 2)
        leader = next((other for other in sharing if _loosely_same(group, other)), None)
        if leader:
            leader.similar.append(group)
        elif len(leaders) < enough:
            leaders.append(group)
        else:
            del exact[key]
            break
    for leader in leaders:
        if sum(len(group.entries) for group in (leader, *leader.similar)) >= _CROWD:
            for group in leader.similar:
                leader.entries += group.entries
                group.entries = []
    return [group for group in exact.values() if group.entries]


def newest_first(entries: Sequence[IndexEntry], wanted: int) -> list[int]:
    """An order for `entries` in which, of several values for one thing, the newest leads.

    Short statements by one person that hold every topic word in the mask `wanted` compete.
    Everything else keeps its place.
    """
    rivals: dict[str, list[int]] = {}
    best = max((entry.mask & wanted for entry in entries), key=int.bit_count, default=0)
    for i, entry in enumerate(entries):
        states = not entry.traits & (Trait.ONLY_ASKS.value | Trait.ASSISTANT.value)
        if best and entry.mask & wanted == best and entry.length <= _SHORT and states:
            rivals.setdefault(entry.who, []).append(i)
    order = list(range(len(entries)))
    for places in rivals.values():
        by_age = sorted(places, key=lambda i: (entries[i].at, entries[i].id), reverse=True)
        for place, i in zip(places, by_age, strict=True):
            order[place] = i
    return order


def _loosely_same(group: DuplicateGroup, other: DuplicateGroup) -> bool:
    a, b = group.entries[0], other.entries[0]
    if a.who != b.who or (a.traits ^ b.traits) & _NEGATED or a.mask & ~b.mask:
        return False
    small, large = sorted((len(group.words), len(other.words)))
    shared = len(group.words & other.words)
    return shared >= _LOOSE * small and large <= 2.5 * small


@cache
def _filler() -> frozenset[str]:
    return frozenset(term for word in FILLER - {"like", "yes"} for term in terms_of(word))
