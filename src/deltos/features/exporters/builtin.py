"""USER.md and MEMORY.md, as Hermes's built-in memory reads them."""

from collections.abc import Iterable
from dataclasses import dataclass

from ...hosts.hermes.home import Home, memory_section
from ...hosts.hermes.mirror import FILES, split_entries
from ...model.people import ASSISTANT, Viewer
from ...model.records import Kind, Record
from ...store.gate import Gate, Selection
from ...text.folding import normalise
from ...text.quoting import visible

_SEPARATOR = "\n§\n"
_LIMITS = {"user": ("user_char_limit", 1375), "memory": ("memory_char_limit", 2200)}


@dataclass(frozen=True, slots=True)
class Filled:
    name: str
    text: str
    limit: int
    left_out: int


def files(gate: Gate, person: str, home: Home) -> list[Filled]:
    """What `person` may see of themselves and of the assistant: cards, then the latest facts."""
    gate = gate.seen_by(Viewer(gate.people.require(person)))
    facts = gate.select(Selection(kinds=[Kind.FACT]))
    facts.sort(key=lambda fact: (fact.at, fact.id), reverse=True)
    same = gate.people.same
    own = [fact for fact in facts if same(fact.subject, person)]
    general = [fact for fact in facts if same(fact.subject, ASSISTANT)]
    return [
        _fill("user", [*gate.card(person), *own], home),
        _fill("memory", [*gate.card(ASSISTANT), *general], home),
    ]


def _fill(file: str, records: Iterable[Record], home: Home) -> Filled:
    key, usual = _LIMITS[file]
    chosen = str(memory_section(home).get(key))
    limit = int(chosen) if chosen.isdecimal() else usual
    entries: dict[str, str] = {}
    for record in records:
        # A separator inside a text would make two entries of it.
        entry = "\n".join(split_entries("\n".join(visible(record.text).splitlines())))
        entries.setdefault(normalise(entry), entry)
    kept: list[str] = []
    room = limit + len(_SEPARATOR)
    for entry in filter(None, entries.values()):
        if len(entry) + len(_SEPARATOR) <= room:
            room -= len(entry) + len(_SEPARATOR)
            kept.append(entry)
    return Filled(FILES[file], _SEPARATOR.join(kept), limit, len(entries) - len(kept))
