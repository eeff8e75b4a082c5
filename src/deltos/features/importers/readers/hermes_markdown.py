"""Hermes's built-in memory: USER.md and MEMORY.md."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from ....hosts.hermes.mirror import FILES, split_entries
from ....model.people import ASSISTANT, EVERYONE, OWNER, Audience, PeerKind
from ....text.decoding import REPLACEMENT, chosen_encoding
from ....text.folding import storable
from ..files import BadSource, read_hermes_file, read_text
from ..items import Card, Conversation, Fact, Item, Link, Person, Remark, Source

LABEL = "hermes-markdown"

_LINK_SOURCE = "hermes-markdown-import"


@dataclass(frozen=True, slots=True)
class Names:
    user: str = OWNER
    assistant: str = "assistant"
    user_display: str | None = None
    assistant_display: str | None = None
    session: str = "hermes-markdown-import"


def files_in(folder: Path) -> dict[str, Path]:
    """Where each file is or would be. Its name may be in any case."""
    present = {path.name.lower(): path for path in sorted(folder.glob("*"), reverse=True)}
    return {
        name: folder / name
        if (folder / name).exists()
        else present.get(name.lower(), folder / name)
        for name in (FILES["user"], FILES["memory"])
    }


def read(folder: Path, names: Names) -> Source:
    folder = folder.expanduser().absolute()
    if folder.is_file():
        raise BadSource(folder, "this is a file; name the folder that holds USER.md and MEMORY.md")
    files = files_in(folder)
    about = {"kind": LABEL, "path": folder, "files": files}
    return Source(LABEL, about, _items(folder, files, names), str(folder))


def _items(folder: Path, files: dict[str, Path], names: Names) -> Iterator[Item]:
    for name, path in files.items():
        if not path.exists():
            yield Remark(f"{name} not found in {folder}")
    if not any(path.exists() for path in files.values()):
        return
    user, assistant = names.user, names.assistant
    yield _person(user, names.user_display, PeerKind.HUMAN, "user")
    yield _person(assistant, names.assistant_display, PeerKind.AI, "memory")
    yield Link(OWNER, user, _LINK_SOURCE, verified=True)
    yield Link(ASSISTANT, assistant, _LINK_SOURCE, verified=True, mutual=True)
    saved = [_saved_at(path) for path in files.values() if path.exists()]
    yield Conversation(
        id=names.session,
        members={user: "participant", assistant: "observer"},
        started=min(saved),
        updated=max(saved),
        platform=LABEL,
        external_id=str(folder),
        title="Hermes built-in markdown memory import",
        scope="migration",
        metadata={"source": LABEL, "path": str(folder)},
    )
    for name, path in files.items():
        if path.exists():
            yield from _entries(name, path, names)


def _entries(name: str, path: Path, names: Names) -> Iterator[Item]:
    about_user = name == FILES["user"]
    subject, observer = names.user if about_user else names.assistant, names.assistant
    audience = Audience.person(subject) if about_user else EVERYONE
    text = read_text(path) if chosen_encoding() else read_hermes_file(path)
    entries, at = split_entries(storable(text)), _saved_at(path)
    if REPLACEMENT in text and not chosen_encoding():
        # A damaged copy of a forgotten entry would not be recognised as forgotten.
        entries = [entry for entry in entries if REPLACEMENT not in entry]
        yield Remark(
            f"{path} has bytes that are not UTF-8, and any entry that holds one was left out. "
            "Name the file's encoding with --encoding, such as --encoding cp1252"
        )
    if len(entries) == 1 and "§" in entries[0]:
        yield Remark(f"{name} was read as one entry: only a § on a line of its own separates")
    for index, entry in enumerate(entries, 1):
        digest = hashlib.sha256("\0".join((name, subject, observer, entry)).encode()).hexdigest()
        yield Fact(
            name=f"hermes-md-{digest[:16]}",
            text=entry,
            subject=subject,
            observer=observer,
            audience=audience,
            at=at,
            source=LABEL,
            category="user_profile" if about_user else "agent_memory",
            interchangeable=True,
            metadata={"source_file": name, "entry_index": index},
        )
    if REPLACEMENT in text and not entries:
        return
    yield Card(
        subject=subject,
        observer=observer,
        lines=tuple(entries),
        audience=audience,
        at=at,
        source=LABEL,
    )


def _person(peer: str, display_name: str | None, kind: PeerKind, target: str) -> Person:
    name = display_name or peer.replace("-", " ").replace("_", " ").title()
    return Person(peer, name, kind, metadata={"source": LABEL, "target": target})


def _saved_at(path: Path) -> datetime:
    return datetime.fromtimestamp(path.stat().st_mtime, UTC)
