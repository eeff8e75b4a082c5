"""Bringing in what another program remembers."""

from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from ..importers.identities import IdentityMap
from ..importers.items import Source
from ..importers.plan import Plan
from ..importers.readers import jsonl, local_memory
from ..importers.running import carry_out
from ..importers.writer import Writer
from ..store.undo import IMPORT
from .base import Call, Effect, Positional, Previewed, operation


class Import(Previewed):
    no_backup: bool = Field(False, description="Do not back up the store first")
    identity_map: Path | None = Field(None, description="A JSON file that says who is who")


class ImportFile(Import):
    file: Annotated[Path, Positional()] = Field(description="The file to read")


@dataclass(frozen=True, slots=True)
class Imported:
    mode: str
    run: str | None
    writes: dict[str, Any]
    warnings: list[str]


def _run(call: Call, params: Import, source: Source) -> Imported:
    with closing(Plan(source, IdentityMap.load(params.identity_map), call.progress)) as plan:
        writer = Writer(plan, call.settings)
        intent = call.intent(IMPORT, reason=source.label, apply=params.apply)
        done = carry_out(
            call.engine, intent, [writer], backup=not params.no_backup, progress=call.progress
        )
    writes = {f"{things}_{fate}": n for (things, fate), n in writer.tally.fates.items()}
    return Imported(params.mode, done.run, writes, list(writer.tally.remarks))


@operation("import jsonl", Effect.WRITES)
def import_jsonl(call: Call, params: ImportFile) -> Imported:
    """Import messages from JSON Lines: {"id", "session", "author", "role", "at", "text"}."""
    return _run(call, params, jsonl.read(params.file))


@operation("import local-memory", Effect.WRITES)
def import_local_memory(call: Call, params: ImportFile) -> Imported:
    """Import a hermes-local-memory database, whole."""
    return _run(call, params, local_memory.read(params.file))
