"""Fitting lines into a budget of characters."""

from collections.abc import Sequence

from ..text.block import TITLE, Heading

#: Date, speaker, quotation marks and ref.
_LINE_OVERHEAD = 38
_SHORTEST_PASSAGE, _LONGEST_PASSAGE = 170, 700
#: Passages shrink until this many lines fit. Later lines take what room is left.
_LINES_AIMED_AT = 12


class Packer:
    """A block under construction. `text()` is never longer than the budget."""

    def __init__(self, budget: int) -> None:
        self.lines: dict[Heading, list[str]] = {}
        #: Room that is being kept for lines yet to come.
        self.reserved = 0
        self._room = budget - len(TITLE)

    def add(self, heading: Heading, line: str) -> bool:
        """Add `line` whole, or not at all."""
        cost = len(line) + 1 + (0 if heading in self.lines else len(heading) + 1)
        if cost > self._room - self.reserved:
            return False
        self._room -= cost
        self.lines.setdefault(heading, []).append(line)
        return True

    def allowances(self, lengths: Sequence[int]) -> list[int]:
        """How many characters of each text to quote, given the best first. The best get more."""
        room = self._room - self.reserved
        limits: list[int] = []
        for size in range(_LONGEST_PASSAGE, _SHORTEST_PASSAGE - 1, -10):
            limits = [
                min(_LONGEST_PASSAGE, size * (3 if i < 3 else 2) // 2) for i in range(len(lengths))
            ]
            quoted = list(map(min, lengths, limits))[:_LINES_AIMED_AT]
            if sum(quoted) + _LINE_OVERHEAD * len(quoted) <= room:
                break
        return [min(limit, max(40, room - 3 * _LINE_OVERHEAD)) for limit in limits]

    def text(self) -> str:
        sections = [[heading, *self.lines[heading]] for heading in Heading if heading in self.lines]
        return (
            "\n".join([TITLE, *(line for section in sections for line in section)])
            if sections
            else ""
        )
