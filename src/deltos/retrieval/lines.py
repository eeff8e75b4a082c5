"""Writing records as dated, attributed lines, and packing those into a budget."""

from collections.abc import Sequence

from ..model.people import ASSISTANT
from ..model.records import Kind, Record
from ..store.gate import Gate, Served
from ..text import block as wording
from ..text.block import TITLE, Heading
from ..text.frames import pasted
from ..text.quoting import quote, shorten
from ..text.sentences import Trait
from .plans import date_remark

#: Date, speaker, quotation marks and ref.
LINE_OVERHEAD = 38
LONGEST_LINE = 600
_SHORTEST_PASSAGE, _LONGEST_PASSAGE = 120, 700
#: Passages shrink until this many lines fit. Later lines take what room is left.
_LINES_AIMED_AT = 14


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
            if sum(quoted) + LINE_OVERHEAD * len(quoted) <= room:
                break
        return [min(limit, max(40, room - 3 * LINE_OVERHEAD)) for limit in limits]

    def size(self, *headings: Heading) -> int:
        """Return the characters that the lines under some headings take."""
        return sum(len(line) + 1 for heading in headings for line in self.lines.get(heading, ()))

    def text(self) -> str:
        sections = [[heading, *self.lines[heading]] for heading in Heading if heading in self.lines]
        return (
            "\n".join([TITLE, *(line for section in sections for line in section)])
            if sections
            else ""
        )


def line_of(gate: Gate, record: Served, text: str, *remarks: str | None) -> str:
    """Return the line that quotes `text`, which is all or part of `record`."""
    remark = "; ".join(filter(None, (*remarks, date_remark(gate, record, text))))
    return wording.line(gate.local(record.at), _label(gate, record), text, record.ref.short, remark)


def _label(gate: Gate, record: Record) -> str:
    """Say who said it, and of whom if that is somebody else."""
    people = gate.people
    if record.kind is Kind.MESSAGE:
        return "assistant" if record.role == "assistant" else people.name(record.author)
    kind = "unconfirmed hypothesis" if record.kind is Kind.HYPOTHESIS else record.kind
    about = f" about {people.name(record.subject)}" if record.subject else ""
    if record.kind is Kind.CARD:
        return f"{kind}{about}"
    said = gate.evidence(record) if record.derived else []
    speaker = next((m.author for m in said if m.role != "assistant"), record.author)
    if people.same(speaker, record.subject):
        return f"{kind} from {people.name(speaker)}"
    is_assistant = people.same(speaker, ASSISTANT)
    return f"{kind}{about}, from {'the assistant' if is_assistant else people.name(speaker)}"


def frame_remark(record: Record, traits: int, quoted: str) -> str:
    """Say why a passage may not be its author's own word, if the passage does not show that."""
    if traits & Trait.IN_GAME:
        return "said in a game or role-play"
    text = record.text
    if record.role == "assistant" or quoted == text or not (span := pasted(text)):
        return ""
    own = (text[: span[0]] or text[span[1] :]).strip()
    if own and own in quoted:
        return ""
    return "from a pasted text" + (f", sent with {quote(shorten(own, 120))}" if own else "")
