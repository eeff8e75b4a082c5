"""Bringing in what another program remembers."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, SecretStr

from ..features.importers.adoption import Adoption
from ..features.importers.identities import IdentityMap
from ..features.importers.items import Source
from ..features.importers.listing import listed
from ..features.importers.plan import Plan
from ..features.importers.readers import (
    chatgpt,
    claude,
    hermes_markdown,
    hermes_sessions,
    holographic,
    jsonl,
    local_memory,
)
from ..features.importers.readers.honcho import api as honcho_api
from ..features.importers.readers.honcho import config as honcho_config
from ..features.importers.readers.honcho import export as honcho_export
from ..features.importers.report import PREVIEW_LIMIT, FullPreview, Preview, Report, Reports, report
from ..features.importers.running import Done, Work, carry_out
from ..features.importers.survey import holographic_store, sources_in
from ..features.importers.writer import Writer
from ..hosts.hermes.home import Home
from ..model.errors import DeltosError, InvalidInput
from ..model.people import OWNER
from ..store.undo import IMPORT
from .base import (
    BadParameter,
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
    no_backup: bool = Field(False, description="Do not back up the store first")
    identity_map: Path | None = Field(None, description="A JSON file that says who is who")


class FromFileParams(ImportParams):
    file: Annotated[Path, Positional()] = Field(description="The file to read")


class FromHomeParams(ImportParams):
    hermes_home: Path | None = Field(None, description="By default the store's, or $HERMES_HOME")

    def home(self, ctx: RequestContext) -> Home:
        return Home.meant_by(ctx.engine.path, self.hermes_home)


class AutoParams(FromHomeParams):
    skip: list[
        Literal["local-memory", "honcho-api", "hermes-markdown", "holographic", "hermes-sessions"]
    ] = Field([], description="Leave out a source")


@operation("import auto", Effect.WRITES)
def import_auto(ctx: RequestContext, params: AutoParams) -> Reports:
    """Find all that a Hermes home remembers already, and import it as one run."""
    home, identities = params.home(ctx), IdentityMap.load(params.identity_map)
    if not home.root.is_dir():
        raise InvalidInput(f"there is no Hermes home at {home.root}; name one with --hermes-home")
    with ExitStack() as stack:
        plans: dict[str, Plan] = {}
        for name, source in sources_in(home).items():
            if name in params.skip:
                continue
            try:
                plans[name] = Plan(source(), identities, ctx.progress)
            except DeltosError as error:
                raise InvalidInput(f"{error}. To go on without it, add --skip {name}") from error
            stack.callback(plans[name].close)
        if not plans:
            return Reports(params.mode, home.root, [], None, None)
        if honcho_api.LABEL in plans and hermes_sessions.LABEL in plans:
            plans[honcho_api.LABEL].leave_to(plans[hermes_sessions.LABEL])
        everyone = [person for plan in plans.values() for person in plan.people.values()]
        *_, last = plans.values()
        last.tally.remarks.extend(identities.unmatched(everyone))
        writers = [Writer(plan, ctx.settings) for plan in plans.values()]
        done = _carry_out(ctx, params, ", ".join(plans), writers)
        reports = [_report(ctx, params, plan, done) for plan in plans.values()]
    return Reports(params.mode, home.root, reports, done.backup, done.run)


@operation("import jsonl", Effect.WRITES)
def import_jsonl(ctx: RequestContext, params: FromFileParams) -> Report:
    """Import messages from JSON Lines: {"id", "session", "author", "role", "at", "text"}."""
    return _import(ctx, params, jsonl.read(params.file))


@operation("import local-memory", Effect.WRITES)
def import_local_memory(ctx: RequestContext, params: FromFileParams) -> Report:
    """Import a hermes-local-memory database, whole."""
    return _import(ctx, params, local_memory.read(params.file))


@operation("import deltos", Effect.WRITES)
def import_deltos(ctx: RequestContext, params: FromFileParams) -> Report:
    """Import what `deltos export` wrote, with its corrections and withdrawals."""
    identities = IdentityMap.load(params.identity_map)
    adoption = Adoption(params.file, identities, ctx.settings, ctx.progress)
    done = _carry_out(ctx, params, "deltos", [adoption])
    source = {"kind": "deltos", "path": adoption.path}
    return report(source, adoption.tally, ctx.engine.path, done, applied=params.apply)


class MarkdownParams(ImportParams):
    source_dir: Path | None = Field(None, description="By default the Hermes home's memories")
    user_peer: Name = Field(OWNER, description="Whom USER.md describes")
    assistant_peer: Name = Field("assistant", description="Who wrote the files")
    user_display_name: Name | None = Field(None, description="The user's name, if the peer is new")
    assistant_display_name: Name | None = Field(None, description="The same for the assistant")
    session_id: Name = Field("hermes-markdown-import", description="The session that marks it")


@operation("import hermes-markdown", Effect.WRITES)
def import_hermes_markdown(ctx: RequestContext, params: MarkdownParams) -> Report:
    """Import USER.md as one person's facts and card, and MEMORY.md as the whole profile's."""
    if params.user_peer == params.assistant_peer:
        raise BadParameter("assistant_peer", "it must differ from the user's peer")
    names = hermes_markdown.Names(
        params.user_peer,
        params.assistant_peer,
        params.user_display_name,
        params.assistant_display_name,
        params.session_id,
    )
    source = hermes_markdown.read(
        params.source_dir or Home.meant_by(ctx.engine.path).memories, names
    )
    return _import(ctx, params, source, in_full=True)


class FromDatabaseParams(FromHomeParams):
    file: Annotated[Path | None, Positional()] = Field(None, description="By default the home's")


@operation("import hermes-sessions", Effect.WRITES)
def import_hermes_sessions(ctx: RequestContext, params: FromDatabaseParams) -> Report:
    """Import the conversations in Hermes's state.db. Hermes may be running."""
    home = params.home(ctx)
    return _import(ctx, params, hermes_sessions.read(params.file or home.history, home.profile))


@operation("import holographic", Effect.WRITES)
def import_holographic(ctx: RequestContext, params: FromDatabaseParams) -> Report:
    """Import the facts of Hermes's Holographic provider, as the owner's."""
    return _import(
        ctx, params, holographic.read(params.file or holographic_store(params.home(ctx)))
    )


class FromHonchoParams(FromHomeParams):
    workspace: Name | None = Field(None, description="By default honcho.json's, or hermes")

    def config(self, ctx: RequestContext) -> honcho_config.HonchoConfig:
        """What honcho.json says of people holds only for its own workspace."""
        found = honcho_config.load(self.home(ctx))
        if self.workspace in (None, found.workspace):
            return found
        return honcho_config.HonchoConfig(self.workspace or "", found.base_url, found.api_key)


class HonchoApiParams(FromHonchoParams):
    base_url: str | None = Field(None, description="The server; by default honcho.json's")
    api_key: SecretStr | None = Field(
        None, description="By default honcho.json's, or $HONCHO_API_KEY"
    )
    page_size: int = Field(100, ge=1, le=100, description="Rows per request")


@operation("import honcho-api", Effect.WRITES)
def import_honcho_api(ctx: RequestContext, params: HonchoApiParams) -> Report:
    """Import a Honcho workspace over HTTP, without changing it. Conclusions become candidates."""
    config = params.config(ctx).at(params.base_url)
    if params.api_key:
        config = replace(config, api_key=params.api_key.get_secret_value())
    return _import(ctx, params, honcho_api.read(config, params.page_size), in_full=True)


class HonchoExportParams(FromHonchoParams):
    source_db: Annotated[Path, Positional(also_flag=True)] = Field(description="The SQLite file")


@operation("import honcho", Effect.WRITES)
def import_honcho(ctx: RequestContext, params: HonchoExportParams) -> Report:
    """Import Honcho's tables from a SQLite export. Documents become candidates."""
    source = honcho_export.read(params.source_db, params.config(ctx))
    return _import(ctx, params, source, in_full=True)


class FromServiceParams(ImportParams):
    file: Annotated[Path, Positional()] = Field(
        description="The zip, its folder, or conversations.json"
    )
    peer: Name = Field(OWNER, description="Whose conversations these are")


@operation("import chatgpt", Effect.WRITES)
def import_chatgpt(ctx: RequestContext, params: FromServiceParams) -> Report:
    """Import ChatGPT's data export."""
    return _import(ctx, params, chatgpt.read(params.file, params.peer))


@operation("import claude", Effect.WRITES)
def import_claude(ctx: RequestContext, params: FromServiceParams) -> Report:
    """Import Claude's data export."""
    return _import(ctx, params, claude.read(params.file, params.peer))


def _import(
    ctx: RequestContext, params: ImportParams, source: Source, *, in_full: bool = False
) -> Report:
    """`in_full` lists every row in a preview, as hermes-local-memory does."""
    identities = IdentityMap.load(params.identity_map)
    with closing(Plan(source, identities, ctx.progress)) as plan:
        plan.tally.remarks.extend(identities.unmatched(plan.people.values()))
        done = _carry_out(ctx, params, source.label, [Writer(plan, ctx.settings)])
        result = _report(ctx, params, plan, done)
        if params.apply or not in_full:
            return result
        if max(result.counts.values()) > _MAX_LISTED:
            result.warnings.append(f"--json lists the first {_MAX_LISTED:,} rows of each kind")
        rows: dict[str, Any] = listed(plan, _MAX_LISTED)
        return FullPreview(**vars(result), **rows)


def _carry_out(
    ctx: RequestContext, params: ImportParams, reason: str, work: Sequence[Work]
) -> Done:
    intent = ctx.intent(IMPORT, reason=reason, apply=params.apply)
    return carry_out(ctx.engine, intent, work, backup=not params.no_backup, progress=ctx.progress)


def _report(ctx: RequestContext, params: ImportParams, plan: Plan, done: Done) -> Report:
    result = report(plan.source.about, plan.tally, ctx.engine.path, done, applied=params.apply)
    return result if params.apply else Preview(**vars(result), preview=listed(plan, PREVIEW_LIMIT))
