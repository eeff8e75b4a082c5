"""Counting what became of each thing that an import offered."""

from collections import Counter
from dataclasses import dataclass, field
from enum import StrEnum


class Fate(StrEnum):
    NEW = "new"
    KNOWN = "known"  # the store has it, perhaps corrected or retracted since
    FORGOTTEN = "forgotten"


@dataclass(frozen=True, slots=True)
class Tally:
    fates: Counter[tuple[str, Fate]] = field(default_factory=Counter)
    cases: Counter[str] = field(default_factory=Counter)
    remarks: list[str] = field(default_factory=list)
    _counted: set[tuple[str, ...]] = field(default_factory=set)

    def add(self, things: str, fate: Fate, *key: str) -> None:
        """What has a `key` counts once, however many names the source has for it."""
        if key:
            if (things, *key) in self._counted:
                return
            self._counted.add((things, *key))
        self.fates[things, fate] += 1

    def case(self, kind: str) -> None:
        self.cases[kind] += 1
