"""Messages, one JSON object a line: {"id", "session", "author", "role", "at", "text"}."""

from collections.abc import Iterator
from pathlib import Path

from ....model.people import PeerKind
from ..entry import Entry
from ..files import existing, open_text, source_json
from ..items import Item, Message, Person, Remark, Source

_KINDS = {"user": PeerKind.HUMAN, "assistant": PeerKind.AI}


def read(path: Path) -> Source:
    path = existing(path)
    return Source("jsonl", {"kind": "jsonl", "path": path}, _items(path), str(path))


def _items(path: Path) -> Iterator[Item]:
    kinds: dict[str, PeerKind] = {}
    with open_text(path) as file:
        for line, value in source_json(path).stream(file):
            message = _message(Entry(value, path, line), line)
            if kinds.get(message.author) is not PeerKind.HUMAN:
                kinds[message.author] = _KINDS[message.role]
            yield message
    if not kinds:
        yield Remark("the file holds no messages")
    for author, kind in kinds.items():
        yield Person(author, kind=kind)


def _message(entry: Entry, line: int) -> Message:
    if "text" not in entry:
        if entry.get("format") == "deltos":
            raise entry.fault("this is a Deltos export; use `deltos import deltos`")
        raise entry.fault("'text' is missing")
    role = entry.name("role").lower()
    if role not in _KINDS:
        raise entry.fault(f"'role' must be user or assistant, not {role[:40]!r}")
    session, id_, author = entry.name("session"), entry.name("id"), entry.name("author")
    return Message(session, id_, author, role, entry.moment("at"), entry.text("text"), line)
