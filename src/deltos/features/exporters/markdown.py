"""What is served today, for a person to read. Stored text never becomes markup."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from ...memory.cards import in_order
from ...model.people import EVERYONE
from ...model.records import TYPED, Kind, Record, Status
from ...store.gate import Gate, Selection
from ...store.interchange import session_of
from ...text.quoting import visible
from .share import Share

_MARKUP = re.compile(r"[\\`*\[\]<>|~&]|(?<!\w)_|_(?!\w)|^[#=+-]|#$")
_NUMBERED = re.compile(r"^(\d+)([.)])")


def document(gate: Gate, share: Share | None) -> Iterator[str]:
    def served(selection: Selection) -> Iterator[Record]:
        return (r for r in gate.scan(selection) if share is None or share.holds(r))

    whose = f" of {_name(gate, share.person)}" if share else ""
    yield f"# Memory{whose}\n\nExported from Deltos on {gate.now:%Y-%m-%d}. Times are in UTC.\n"
    about: dict[str, list[Record]] = defaultdict(list)
    for record in served(Selection(kinds=[Kind.CARD, Kind.FACT])):
        about[gate.people.person(record.subject or record.author)].append(record)
    for person, records in about.items():
        yield from _person(gate, person, records)
    workspaces = gate.db.execute("SELECT DISTINCT workspace FROM versions WHERE kind <> 'message'")
    for (workspace,) in workspaces.fetchall():
        for record in served(Selection(kinds=TYPED, workspace=workspace)):
            yield f"\n## {record.kind.capitalize()}: {_inline(f'{workspace}/{record.name}')}\n"
            yield from _quoted(gate, record)
    for session in gate.people.all_sessions():
        said = served(Selection(kinds=[Kind.MESSAGE, Kind.SUMMARY], session=session.id))
        title = (
            session_of(gate, session).title
            if not share or share.is_private(session.audience)
            else None
        )
        heading = f"\n## {session.created_at:%Y-%m-%d}: {_inline(title or session.id)}\n"
        for number, record in enumerate(said):
            yield "" if number else heading
            yield from _quoted(gate, record)


def _person(gate: Gate, person: str, records: list[Record]) -> Iterator[str]:
    yield f"\n## About {_name(gate, person)}\n"
    card = in_order([record for record in records if record.kind is Kind.CARD])
    yield from _section("Card", (_inline(line.text) for line in card))
    facts = (record for record in records if record.kind is Kind.FACT)
    yield from _section(
        "Facts", (f"{_inline(f.text)} ({f.at:%Y-%m-%d}{_for_whom(gate, f)})" for f in facts)
    )


def _for_whom(gate: Gate, fact: Record) -> str:
    handle = fact.audience.handle
    if gate.people.same(handle, fact.subject):
        return ""
    others = "everyone" if fact.audience == EVERYONE else "a group"
    return f", for {_name(gate, handle) if handle else others}"


def _section(title: str, items: Iterable[str]) -> Iterator[str]:
    for number, item in enumerate(items):
        yield f"- {item}\n" if number else f"\n### {title}\n\n- {item}\n"


def _quoted(gate: Gate, record: Record) -> Iterator[str]:
    who = "Summary" if record.kind is Kind.SUMMARY else _name(gate, record.author)
    yield f"\n**{who}**, {record.at:%Y-%m-%d %H:%M}\n\n"
    for line in record.text.splitlines():
        yield f"> {_inline(line)}".rstrip() + "\n"
    for fact in gate.corrections(record) if record.kind is Kind.MESSAGE else ():
        fate = "retracted" if fact.status is Status.RETRACTED else "corrected"
        yield f"\n(What this says was later {fate}.)\n"


def _name(gate: Gate, handle: str) -> str:
    return _inline(gate.people.name(handle))


def _inline(text: str) -> str:
    escaped = _MARKUP.sub(r"\\\g<0>", " ".join(visible(text).split()))
    return _NUMBERED.sub(r"\1\\\2", escaped)
