"""Reading messages from JSON Lines: {"id", "session", "author", "role", "at", "text"}."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from ...model.people import PeerKind
from ...text.folding import compose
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
    authors: dict[str, PeerKind] = {}
    with open_text(path) as file:
        for line, value in source_json(path).stream(file):
            message = _message(SourceRow(value, path, line), line)
            if authors.get(message.author) is not PeerKind.HUMAN:
                authors[message.author] = _KINDS[message.role]
            yield message
    if not authors:
        yield SourceWarning("the file holds no messages")
    yield from _people(authors)


def _people(authors: Mapping[str, PeerKind]) -> Iterator[SourcePerson]:
    """Yield the authors. Of those who differ only in Unicode normal form, the first is the peer."""
    humans = {compose(author) for author, kind in authors.items() if kind is PeerKind.HUMAN}
    peers: dict[str, str] = {}
    for author in authors:
        name = compose(author)
        kind = PeerKind.HUMAN if name in humans else PeerKind.AI
        yield SourcePerson(author, None, kind, peers.setdefault(name, author), any_normal_form=True)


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
