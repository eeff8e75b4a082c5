"""Reading messages from JSON Lines: {"id", "session", "author", "role", "at", "text"}."""

from collections.abc import Iterator
from pathlib import Path

from ...model.people import PeerKind
from .plan import (
    ImportSource,
    SourceItem,
    SourceMessage,
    SourcePerson,
    SourceWarning,
)
from .reading import (
    SourceRow,
    existing_file,
    open_text,
    source_json,
)

_KINDS = {"user": PeerKind.HUMAN, "assistant": PeerKind.AI}


def read(path: Path) -> ImportSource:
    path = existing_file(path)
    return ImportSource("jsonl", {"kind": "jsonl", "path": path}, _items(path), str(path))


def _items(path: Path) -> Iterator[SourceItem]:
    kinds: dict[str, PeerKind] = {}
    with open_text(path) as file:
        for line, value in source_json(path).stream(file):
            message = _message(SourceRow(value, path, line), line)
            if kinds.get(message.author) is not PeerKind.HUMAN:
                kinds[message.author] = _KINDS[message.role]
            yield message
    if not kinds:
        yield SourceWarning("the file holds no messages")
    for author, kind in kinds.items():
        yield SourcePerson(author, kind=kind)


def _message(entry: SourceRow, line: int) -> SourceMessage:
    if "text" not in entry:
        if entry.get("format") == "deltos":
            raise entry.error("this is a Deltos export; use `deltos import deltos`")
        raise entry.error("'text' is missing")
    role = entry.name("role").lower()
    if role not in _KINDS:
        raise entry.error(f"'role' must be user or assistant, not {role[:40]!r}")
    session, id_, author = entry.name("session"), entry.name("id"), entry.name("author")
    return SourceMessage(
        session, id_, author, role, entry.timestamp("at"), entry.text("text"), line
    )
