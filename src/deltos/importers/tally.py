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
    remarks: Counter[str] = field(default_factory=Counter)

    def add(self, things: str, fate: Fate) -> None:
        self.fates[things, fate] += 1

    def remark(self, text: str) -> None:
        self.remarks[text] += 1
