"""Telling what was said in a Hermes session from the copies that Hermes has made of it.

A compaction writes the opening messages again, then a summary, then the latest messages again.
A branch, or a compaction that starts a new session, begins with copies from its parent.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

#: Hermes stamps the rows of one compaction a microsecond apart.
_ONE_BATCH = timedelta(milliseconds=2)
_LONGEST_OPENING = 20

Words = tuple[str, int]  # a role, and the hash of a text


@dataclass(frozen=True, slots=True)
class Said:
    id: str
    role: str
    text: str  # empty for a summary that stands alone
    at: datetime
    speaker_name: str | None = None
    undone: bool = False
    is_summary: bool = False

    @property
    def words(self) -> Words:
        return self.role, hash(self.text)


def originals(rows: Sequence[Said], inherited: Sequence[Words] = ()) -> list[Said]:
    """The first appearance of each message, unless it or a copy of it was undone."""
    rows = rows[_inherited_count(rows, inherited) :]
    kept: list[Said] = []
    index = 0
    while index < len(rows):
        row = rows[index]
        if not row.is_summary:
            # A row that was undone before a compaction is not among its copies.
            kept += [] if row.undone else [row]
            index += 1
            continue
        del kept[len(kept) - _opening_count(kept, row, inherited) :]
        index += not row.text  # Hermes may merge a summary into the first copy after it.
        copies = rows[index : index + _latest_count(kept, rows[index:], row)]
        for copy in reversed(copies):
            if copy.undone and kept and kept[-1].words == copy.words:
                kept.pop()
        index += len(copies)
        if row.text and not copies:
            kept += [] if row.undone else [replace(row, is_summary=False)]
            index += 1
    return kept


def _inherited_count(rows: Sequence[Said], inherited: Sequence[Words]) -> int:
    """How many rows at the start repeat the parent's, in its order."""
    remaining = iter(inherited)
    for count, row in enumerate(rows if inherited else ()):
        if row.text and row.words not in remaining:
            return count
    return len(rows) if inherited else 0


def _opening_count(kept: list[Said], summary: Said, inherited: Sequence[Words]) -> int:
    """How many messages just before `summary` are copies."""
    start = [*inherited[:_LONGEST_OPENING], *(said.words for said in kept[:_LONGEST_OPENING])]
    most = min(_LONGEST_OPENING, (len(kept) + len(inherited)) // 2, len(kept))
    last = [said.words for said in kept[len(kept) - most :]]
    in_order = next((n for n in range(most, 0, -1) if last[-n:] == start[:n]), 0)
    batch = [said for said in kept[-most:] if most and abs(said.at - summary.at) < _ONE_BATCH]
    earlier = {*inherited, *(said.words for said in kept[: len(kept) - len(batch)])}
    return max(in_order, _leading([said.words in earlier for said in reversed(batch)]))


def _latest_count(kept: list[Said], following: Sequence[Said], summary: Said) -> int:
    """How many of the rows after `summary` are copies."""
    history = [said.words for said in kept]
    ahead = [said.words for said in following[: len(history)]]
    in_order = next(
        (
            n
            for n in range(len(ahead), 0, -1)
            if history[-n] == ahead[0] and history[-n:] == ahead[:n]
        ),
        0,
    )
    known = set(history)
    in_batch = [
        said.words in known and abs(said.at - summary.at) < _ONE_BATCH
        for said in following[: len(history)]
    ]
    return max(in_order, _leading(in_batch))


def _leading(flags: list[bool]) -> int:
    return flags.index(False) if False in flags else len(flags)
