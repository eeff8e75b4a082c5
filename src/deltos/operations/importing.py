"""The import commands that need no host, and the steps that all import commands share."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from ..features.importers import chat_services, jsonl
from ..features.importers.items import ImportSource
from ..features.importers.jsonl import ExportReader
from ..features.importers.peers import IdentityMap
from ..features.importers.plan import ImportPlan
from ..features.importers.report import (
    PREVIEW_LIMIT,
    FullImportPreview,
    ImportPreview,
    ImportReport,
    build_report,
    preview_rows,
)
from ..features.importers.writer import AppliedImport, PlanWriter, StepSequence, run_steps
from ..model.people import OWNER
from ..session.off_record import OffRecordRules
from ..store.journal import IMPORT
from .base import (
    Effect,
    Name,
    Positional,
    Previewed,
    ReadsFiles,
    RequestContext,
    operation,
)

_MAX_LISTED = 50_000


class ImportParams(ReadsFiles, Previewed):
    """The parameters that every import takes."""

    no_backup: bool = Field(False, description="Do not back up the store first")
    identity_map: Path | None = Field(None, description="A JSON file that says who is who")


class FromFileParams(ImportParams):
    """The parameters of an import from one file."""

    file: Annotated[Path, Positional()] = Field(description="The file to read")


@operation("import jsonl", Effect.WRITES)
def import_jsonl(ctx: RequestContext, params: FromFileParams) -> ImportReport:
    """Import messages from JSON Lines: {"id", "session", "author", "role", "at", "text"}."""
    return import_source(ctx, params, jsonl.read(params.file))


@operation("import deltos", Effect.WRITES)
def import_deltos(ctx: RequestContext, params: FromFileParams) -> ImportReport:
    """Import what `deltos export` wrote, with its corrections and withdrawals."""
    identities = IdentityMap.load(params.identity_map)
    export = ExportReader(params.file, identities, ctx.engine.path, ctx.settings, ctx.progress)
    done = run_import(ctx, params, "deltos", [export])
    source = {"kind": "deltos", "path": export.path}
    return build_report(source, export.counts, ctx.engine.path, done, applied=params.apply)


class FromServiceParams(ImportParams):
    """The parameters of an import from a chat service's data export."""

    file: Annotated[Path, Positional()] = Field(
        description="The zip, the folder of its files or zips, or conversations.json"
    )
    peer: Name = Field(OWNER, description="Whose conversations these are")


@operation("import chatgpt", Effect.WRITES)
def import_chatgpt(ctx: RequestContext, params: FromServiceParams) -> ImportReport:
    """Import ChatGPT's data export."""
    return import_source(ctx, params, chat_services.read_chatgpt(params.file, params.peer))


@operation("import claude", Effect.WRITES)
def import_claude(ctx: RequestContext, params: FromServiceParams) -> ImportReport:
    """Import Claude's data export."""
    return import_source(ctx, params, chat_services.read_claude(params.file, params.peer))


def import_source(
    ctx: RequestContext, params: ImportParams, source: ImportSource, *, in_full: bool = False
) -> ImportReport:
    """Plan, run and report an import. With `in_full`, a preview lists every row."""
    identities = IdentityMap.load(params.identity_map)
    with closing(plan_import(ctx, source, identities)) as plan:
        plan.counts.warnings.extend(identities.unmatched(plan.people.values()))
        done = run_import(ctx, params, source.label, [PlanWriter(plan, ctx.settings)])
        result = report_on(ctx, params, plan, done)
        if params.apply or not in_full:
            return result
        if max(result.counts.values()) > _MAX_LISTED:
            result.warnings.append(f"--json lists the first {_MAX_LISTED:,} rows of each kind")
        rows: dict[str, Any] = preview_rows(plan, _MAX_LISTED)
        return FullImportPreview(**vars(result), **rows)


def plan_import(ctx: RequestContext, source: ImportSource, identities: IdentityMap) -> ImportPlan:
    """Read a source into a plan, without what is off the record. The caller closes it."""
    rules = OffRecordRules(ctx.engine.path, ctx.settings)
    has_events = False
    if ctx.engine.path.exists():
        with ctx.read() as gate:
            has_events = gate.epoch > 0
    return ImportPlan(source, identities, ctx.progress, rules, may_be_forgotten=has_events)


def run_import(
    ctx: RequestContext, params: ImportParams, reason: str, work: Sequence[StepSequence]
) -> AppliedImport:
    """Apply or preview the steps as one run, journalled with `reason`."""
    meta = ctx.change_meta(IMPORT, reason=reason, apply=params.apply)
    return run_steps(ctx.engine, meta, work, backup=not params.no_backup, progress=ctx.progress)


def report_on(
    ctx: RequestContext, params: ImportParams, plan: ImportPlan, done: AppliedImport
) -> ImportReport:
    """Return the report on a plan that was run, with sample rows if that was a preview."""
    result = build_report(
        plan.source.about, plan.counts, ctx.engine.path, done, applied=params.apply
    )
    return (
        result
        if params.apply
        else ImportPreview(**vars(result), preview=preview_rows(plan, PREVIEW_LIMIT))
    )
