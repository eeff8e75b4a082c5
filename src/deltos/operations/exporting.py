"""Taking memory out."""

import os
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from ..features.exporters import builtin, lines, markdown
from ..features.exporters.share import Share
from ..hosts.hermes.home import Home
from ..hosts.hermes.mirror import FILES
from ..model.errors import InvalidInput
from ..model.people import OWNER
from ..store.gate import Gate
from .base import Name, Params, Positional, RequestContext, operation


class ExportParams(Params):
    file: Annotated[Path, Positional()] = Field(description="The new file; for hermes, a folder")
    format: Literal["jsonl", "markdown", "hermes"] | None = Field(
        None, description="By default markdown for a name that ends in .md, else jsonl"
    )
    peer: Name | None = Field(None, description="Only this person's share")
    force: bool = Field(False, description="Replace an earlier export")


@dataclass(frozen=True, slots=True)
class Exported:
    format: str
    files: list[Path]
    bytes: int
    warnings: list[str]


@operation("export")
def export(ctx: RequestContext, params: ExportParams) -> Exported:
    """Write out everything, or one person's share. Forgotten text is never written.

    jsonl is complete, and `deltos import deltos` reads it. markdown is for reading. hermes is
    USER.md and MEMORY.md, within Hermes's size limits.
    """
    target = params.file.expanduser().absolute()
    form = params.format or (
        "markdown" if target.suffix.lower() in (".md", ".markdown") else "jsonl"
    )
    paths = (
        [target / name for name in (FILES["user"], FILES["memory"])]
        if form == "hermes"
        else [target]
    )
    warnings = []
    with ctx.read() as gate:
        for path in paths:
            _check_target(ctx, gate, path, params.force)
        if form == "hermes":
            for filled in builtin.files(gate, params.peer or OWNER, Home.meant_by(ctx.engine.path)):
                _write(ctx, target / filled.name, [filled.text])
                if filled.left_out:
                    warnings.append(
                        f"{filled.name} holds {filled.limit:,} characters; entries that did not "
                        f"fit: {filled.left_out:,}"
                    )
        else:
            share = Share(gate, params.peer) if params.peer else None
            _write(
                ctx, target, (lines.lines if form == "jsonl" else markdown.document)(gate, share)
            )
    return Exported(form, paths, sum(path.stat().st_size for path in paths), warnings)


def _check_target(ctx: RequestContext, gate: Gate, path: Path, force: bool) -> None:
    real, store = path.resolve(), ctx.store.path
    homes = (Home.meant_by(ctx.engine.path), Home.default(), Home(real.parent.parent))
    live = {(home.memories / name).resolve() for home in homes[:2] for name in FILES.values()}
    in_any_home = real.parent.name == "memories" and homes[2].config.exists()
    if real in live or (in_any_home and real.name in FILES.values()):
        raise InvalidInput(f"{path} is Hermes's live file. Export elsewhere, then copy it yourself")
    own = [
        *ctx.store.authority.files(gate.db),
        *(Path(f"{store}{end}") for end in ("", "-wal", "-shm")),
    ]
    if real in (each.resolve() for each in own):
        raise InvalidInput(f"{path} is part of the store; choose another name")
    if real.exists() and not real.is_file():
        raise InvalidInput(f"{path} is not a file; name the file to write")
    if real.exists() and not force:
        raise InvalidInput(f"{path} exists already; choose a new name, or add --force")


def _write(ctx: RequestContext, path: Path, pieces: Iterable[str]) -> None:
    """Whole or not at all, and readable by its owner only."""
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
