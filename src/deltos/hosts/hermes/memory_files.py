"""Importing from and exporting to USER.md and MEMORY.md, the files of Hermes's built-in memory."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from ...features.importers.items import (
    ImportSource,
    LeftOut,
    SourceCard,
    SourceFact,
    SourceItem,
    SourceLink,
    SourcePerson,
    SourceSession,
    SourceWarning,
)
from ...features.importers.reading import (
    BadSource,
    existing_file,
    read_text,
)
from ...model.errors import InvalidInput
from ...model.people import ASSISTANT, EVERYONE, OWNER, Audience, PeerKind, Viewer
from ...model.records import Kind, Record
from ...operations.base import Name, Params, Positional, RequestContext, operation
from ...operations.files import Exported, check_target, export_file, write_atomically
from ...store.gate import Gate, Selection
from ...text.decoding import REPLACEMENT, chosen_encoding, decode_utf8
from ...text.folding import normalise, storable
from ...text.quoting import visible
from .home import Home, memory_section
from .mirror import FILES, split_entries

LABEL = "hermes-markdown"
MAX_FILE_BYTES = 16 << 20

_LINK_SOURCE = "hermes-markdown-import"

_SEPARATOR = "\n§\n"
_LIMITS = {"user": ("user_char_limit", 1375), "memory": ("memory_char_limit", 2200)}


@dataclass(frozen=True, slots=True)
class MarkdownNames:
    """The peers and the session under which the two files are imported."""

    user: str = OWNER
    assistant: str = "assistant"
    user_display: str | None = None
    assistant_display: str | None = None
    session: str = "hermes-markdown-import"


def read_hermes_file(path: Path) -> str:
    """Read a file that Hermes keeps in UTF-8, whatever encoding the command was given."""
    try:
        with existing_file(path).open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise BadSource(path, error.strerror or str(error)) from error
    if len(data) > MAX_FILE_BYTES:
        raise BadSource(path, f"it is longer than the limit of {MAX_FILE_BYTES:,} bytes")
    return decode_utf8(data)


def files_in(folder: Path) -> dict[str, Path]:
    """Return where each file is or would be. Its name may be in any case."""
    present = {path.name.lower(): path for path in sorted(folder.glob("*"), reverse=True)}
    return {
        name: folder / name
        if (folder / name).exists()
        else present.get(name.lower(), folder / name)
        for name in (FILES["user"], FILES["memory"])
    }


def read(folder: Path, names: MarkdownNames) -> ImportSource:
    """Return the files in `folder` as a source of facts and cards."""
    folder = folder.expanduser().absolute()
    if folder.is_file():
        raise BadSource(folder, "this is a file; name the folder that holds USER.md and MEMORY.md")
    files = files_in(folder)
    about = {"kind": LABEL, "path": folder, "files": files}
    return ImportSource(LABEL, about, _items(folder, files, names), str(folder))


def _items(folder: Path, files: dict[str, Path], names: MarkdownNames) -> Iterator[SourceItem]:
    for name, path in files.items():
        if not path.exists():
            yield SourceWarning(f"{name} not found in {folder}")
    if not any(path.exists() for path in files.values()):
        return
    user, assistant = names.user, names.assistant
    yield _person(user, names.user_display, PeerKind.HUMAN, "user")
    yield _person(assistant, names.assistant_display, PeerKind.AI, "memory")
    yield SourceLink(OWNER, user, _LINK_SOURCE, verified=True)
    yield SourceLink(ASSISTANT, assistant, _LINK_SOURCE, verified=True, mutual=True)
    saved = [_saved_at(path) for path in files.values() if path.exists()]
    yield SourceSession(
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


def _entries(name: str, path: Path, names: MarkdownNames) -> Iterator[SourceItem]:
    about_user = name == FILES["user"]
    subject, observer = names.user if about_user else names.assistant, names.assistant
    audience = Audience.person(subject) if about_user else EVERYONE
    text = read_text(path) if chosen_encoding() else read_hermes_file(path)
    entries, at = split_entries(storable(text)), _saved_at(path)
    if REPLACEMENT in text and not chosen_encoding():
        # A damaged copy of a forgotten entry would not be recognised as forgotten.
        yield LeftOut("entries that are not UTF-8", sum(REPLACEMENT in entry for entry in entries))
        entries = [entry for entry in entries if REPLACEMENT not in entry]
        yield SourceWarning(
            f"{path} has bytes that are not UTF-8, and any entry that holds one was left out. "
            "Name the file's encoding with --encoding, such as --encoding cp1252"
        )
    if len(entries) == 1 and "§" in entries[0]:
        yield SourceWarning(
            f"{name} was read as one entry: only a § on a line of its own separates"
        )
    for index, entry in enumerate(entries, 1):
        digest = hashlib.sha256("\0".join((name, subject, observer, entry)).encode()).hexdigest()
        yield SourceFact(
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
    yield SourceCard(
        subject=subject,
        observer=observer,
        lines=tuple(entries),
        audience=audience,
        at=at,
        source=LABEL,
    )


def _person(peer: str, display_name: str | None, kind: PeerKind, target: str) -> SourcePerson:
    name = display_name or peer.replace("-", " ").replace("_", " ").title()
    return SourcePerson(peer, name, kind, metadata={"source": LABEL, "target": target})


def _saved_at(path: Path) -> datetime:
    return datetime.fromtimestamp(path.stat().st_mtime, UTC)


class ExportParams(Params):
    """The parameters of `export`."""

    file: Annotated[Path, Positional()] = Field(description="The new file; for hermes, a folder")
    format: Literal["jsonl", "markdown", "hermes"] | None = Field(
        None, description="By default markdown for a name that ends in .md, else jsonl"
    )
    peer: Name | None = Field(None, description="Only this person's share")
    force: bool = Field(False, description="Replace an earlier export")


@operation("export")
def export(ctx: RequestContext, params: ExportParams) -> Exported:
    """Write out everything, or one person's share. Forgotten text is never written.

    jsonl is complete, and `deltos import deltos` reads it. markdown is for reading. hermes is
    USER.md and MEMORY.md, within Hermes's size limits.
    """
    target = params.file.expanduser().absolute()
    if params.format != "hermes":
        _refuse_live_file(ctx.engine.path, target)
        return export_file(ctx, target, params.format, params.peer, force=params.force)
    paths = [target / FILES["user"], target / FILES["memory"]]
    for path in paths:
        _refuse_live_file(ctx.engine.path, path)
        check_target(ctx, path, force=params.force)
    with ctx.read() as gate:
        files = _render_files(gate, params.peer or OWNER, Home.meant_by(ctx.engine.path))
    for file in files:
        write_atomically(ctx, target / file.name, [file.text])
    warnings = [
        f"{file.name} holds {file.limit:,} characters; entries that did not fit: {file.left_out:,}"
        for file in files
        if file.left_out
    ]
    return Exported("hermes", paths, sum(path.stat().st_size for path in paths), warnings)


def _refuse_live_file(store: Path, path: Path) -> None:
    """Raise if `path` is a memory file that Hermes uses.

    A stand-alone store looks into the default home only if the path has such a file's name.
    """
    real, names = path.resolve(), FILES.values()
    homes = [Home.around(store)]
    if path.name in names or real.name in names:
        homes.append(Home.default())
    live = {(home.memories / name).resolve() for home in homes if home for name in names}
    looks_live = real.name in names and real.parent.name == "memories"
    if real in live or (looks_live and Home(real.parent.parent).config.exists()):
        raise InvalidInput(f"{path} is Hermes's live file. Export elsewhere, then copy it yourself")


@dataclass(frozen=True, slots=True)
class _MemoryFile:
    name: str
    text: str
    limit: int  # in characters
    left_out: int  # how many entries did not fit


def _render_files(gate: Gate, person: str, home: Home) -> list[_MemoryFile]:
    """Fill both files with what `person` may see: card lines first, then the latest facts."""
    gate = gate.seen_by(Viewer(gate.people.require(person)))
    facts = gate.select(Selection(kinds=[Kind.FACT]))
    facts.sort(key=lambda fact: (fact.at, fact.id), reverse=True)
    same = gate.people.same
    own = [fact for fact in facts if same(fact.subject, person)]
    general = [fact for fact in facts if same(fact.subject, ASSISTANT)]
    return [
        _render_file("user", [*gate.card(person), *own], home),
        _render_file("memory", [*gate.card(ASSISTANT), *general], home),
    ]


def _render_file(file: str, records: Iterable[Record], home: Home) -> _MemoryFile:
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
    return _MemoryFile(FILES[file], _SEPARATOR.join(kept), limit, len(entries) - len(kept))
