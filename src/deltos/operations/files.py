"""The files that a command names: reading small inputs, and writing an export safely."""

import os
import sys
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from ..features.exporting import PersonShare, as_jsonl, as_markdown
from ..model.errors import InvalidInput
from ..text.decoding import decode
from ..text.json_reader import JsonReader
from .base import RequestContext

MAX_BYTES = 16 << 20


def read_text(path: Path, limit: int = MAX_BYTES) -> str:
    """Return a file's text, or that of standard input for `-`."""
    try:
        if str(path) == "-":
            data = sys.stdin.buffer.read(limit + 1)
        else:
            with path.expanduser().open("rb") as file:
                data = file.read(limit + 1)
    except OSError as error:
        raise InvalidInput(f"cannot read {path}: {error.strerror}") from error
    if len(data) > limit:
        raise InvalidInput(f"{path} is larger than {limit >> 20} MiB")
    return decode(data, path).removesuffix("\x1a")  # the end-of-file mark of old Windows tools


def read_json(path: Path, parse_float: Callable[[str], object] = float) -> object:
    """Return the only JSON value in the file."""
    return JsonReader(path, strict=True, parse_float=parse_float).value(read_text(path))


def json_rows(text: str, path: Path) -> list[tuple[str, object]]:
    """Return the items of a JSON list, or the values of JSON Lines, each with where it stands."""
    return JsonReader(path, strict=True).rows(text)


@dataclass(frozen=True, slots=True)
class Exported:
    """The files that an export wrote, and their total size."""

    format: str
    files: list[Path]
    bytes: int
    warnings: list[str]


def export_file(
    ctx: RequestContext, path: Path, form: str | None, peer: str | None, *, force: bool
) -> Exported:
    """Write everything, or the share of `peer`, in the format that `form` or the suffix names."""
    form = form or ("markdown" if path.suffix.lower() in (".md", ".markdown") else "jsonl")
    check_target(ctx, path, force=force)
    with ctx.read() as gate:
        render = as_jsonl if form == "jsonl" else as_markdown
        write_atomically(ctx, path, render(gate, PersonShare(gate, peer) if peer else None))
    return Exported(form, [path], path.stat().st_size, [])


def check_target(ctx: RequestContext, path: Path, *, force: bool) -> None:
    """Refuse a path that is part of the store, is not a file, or exists without `force`."""
    real, status = path.resolve(), ctx.store.ledger_status()
    database = (Path(f"{ctx.store.path}{end}") for end in ("", "-wal", "-shm"))
    if real in (each.resolve() for each in (status.ledger, status.witness, *database)):
        raise InvalidInput(f"{path} is part of the store; choose another name")
    if real.exists() and not real.is_file():
        raise InvalidInput(f"{path} is not a file; name the file to write")
    if real.exists() and not force:
        raise InvalidInput(f"{path} exists already; choose a new name, or add --force")


def write_atomically(ctx: RequestContext, path: Path, pieces: Iterable[str]) -> None:
    """Write a file whole or not at all, readable by its owner only."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name[:100]}.")
        try:
            with os.fdopen(descriptor, "w", encoding="utf-8", errors="replace", newline="") as file:
                for done, piece in enumerate(pieces):
                    file.write(piece)
                    if done % 5000 == 4999:
                        ctx.progress("Exporting", done, None)
                file.flush()
                os.fsync(file.fileno())
            Path(draft).replace(path)
        finally:
            Path(draft).unlink(missing_ok=True)
    except OSError as error:
        raise InvalidInput(f"cannot write {path}: {error.strerror or error}") from error
