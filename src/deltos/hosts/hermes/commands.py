"""The commands that need Hermes: `install`, `uninstall`, `schedule`, `maintain` and `ask`."""

import re
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import Field

from ...features.curation.language_model import CitedAnswer
from ...features.curation.maintenance import MaintenanceReport
from ...features.curation.scheduling import MaintenanceMode
from ...model.errors import InvalidInput, ModelUnavailable
from ...model.people import OPERATOR, OWNER
from ...model.release import VERSION
from ...operations.base import (
    BadParameter,
    Effect,
    Name,
    Params,
    Positional,
    Previewed,
    RequestContext,
    operation,
)
from ...operations.maintenance import answer_question, run_maintenance
from ...operations.people import add_alias
from ...retrieval.embedding_models import is_present
from ...runtime.engine import Engine
from . import cron, installation
from .cron import Job
from .health import ALLOW_LISTS, link_command, probably_the_owner
from .home import HermesHost, Home, memory_section
from .language_model import users_model


class InHomeParams(Params):
    """The parameters of a command that acts on a Hermes home."""

    hermes_home: Path | None = Field(None, description="The Hermes home; by default $HERMES_HOME")

    def home(self, ctx: RequestContext) -> Home:
        return Home.meant_by(ctx.engine.path, self.hermes_home)


class InstallParams(InHomeParams):
    """The parameters of `install`."""

    activate: bool = Field(False, description="Also set memory.provider in config.yaml")
    link_owner: bool | None = Field(
        None, description="Treat the gateway's only allowed user as you; asked if left out"
    )
    semantic: bool | None = Field(
        None, description="Add search by meaning to Hermes's Python; asked if left out"
    )


@dataclass(frozen=True, slots=True)
class Installed:
    """What `install` did, and what is left for the user to do."""

    plugin: Path
    version: str
    replaced_version: str | None
    store: Path
    active: bool
    linked_to_owner: list[str]
    semantic: str | None
    next_steps: list[str]


@operation("install", Effect.WRITES)
def install(ctx: RequestContext, params: InstallParams) -> Installed:
    """Put Deltos into a Hermes home, or upgrade it there. `setup` does this and the rest."""
    home = params.home(ctx)
    provider, previous = memory_section(home).get("provider"), installation.plugin_version(home)
    installation.copy_plugin(home)  # first, so that no older plugin meets a migrated store
    allow_lists = installation.ask_for_variables(home, ALLOW_LISTS)
    with closing(Engine(home.store, HermesHost(home))) as engine:
        settings = engine.update_settings({})  # The desktop app's form then shows them.
        with engine.store(create=True).read(OPERATOR) as gate:
            apart = probably_the_owner(gate, home, allow_lists)
        linked = [
            h
            for h in apart
            if _wanted(ctx, params.link_owner, f"Is {h} you? Share your memory with it")
        ]
        for handle in linked:
            add_alias(
                RequestContext(engine), alias=handle, peer=OWNER, source="install", verified=True
            )
    if params.activate:
        installation.set_provider(home, "deltos")
    active = params.activate or provider == "deltos"
    offer = "Also search by meaning? It adds fastembed to Hermes and fetches a 23 MB model"
    has_it = installation.has_semantic(home) and is_present(settings.embedding_model)
    semantic = _wanted(ctx, False if has_it and not params.semantic else params.semantic, offer)
    steps = {
        "Turn it on: deltos install --activate": not active,
        "Restart the Hermes gateway, if one is running": active,
        "Search by meaning: deltos install --semantic": not (semantic or has_it),
    } | {f"If {h} is you: {link_command(h)}": h not in linked for h in apart}
    return Installed(
        plugin=home.plugin,
        version=VERSION,
        replaced_version=previous,
        store=home.store,
        active=active,
        linked_to_owner=linked,
        semantic=_add_semantic(home, active=active) if semantic else None,
        next_steps=[step for step, due in steps.items() if due],
    )


def _add_semantic(home: Home, *, active: bool) -> str:
    if installation.hermes_python(home) is None and not (
        active and installation.hermes_command(home)
    ):
        return "declared; finish with `hermes memory setup deltos`"
    try:
        installation.add_semantic(home)
    except ModelUnavailable as error:
        raise ModelUnavailable(f"Deltos is installed and searches by words, but {error}") from error
    return "on"


@dataclass(frozen=True, slots=True)
class Uninstalled:
    """What `uninstall` removed, and where the memory stays."""

    plugin_removed: bool
    deactivated: bool
    data_kept_in: Path


@operation("uninstall", Effect.WRITES)
def uninstall(ctx: RequestContext, params: InHomeParams) -> Uninstalled:
    """Remove the plugin and turn it off in config.yaml. Memory is kept."""
    home = params.home(ctx)
    was_active = memory_section(home).get("provider") == "deltos"
    removed = installation.remove_plugin(home)
    if was_active:
        installation.set_provider(home, "")
    return Uninstalled(removed, was_active, home.store.parent)


def _wanted(ctx: RequestContext, given: bool | None, question: str) -> bool:
    return ctx.confirm(question) if given is None else given


_TIME = re.compile(r"([01]?[0-9]|2[0-3])[:.]([0-5][0-9])")
_INTERVAL = re.compile(r"([1-9][0-9]{0,3}) ?(m|min|minute|h|hour|d|day)s?", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Schedule:
    """The maintenance jobs in Hermes's cron, and whether they can fire."""

    jobs: list[Job]
    #: Jobs fire only while the gateway runs.
    gateway_running: bool
    every_turns: int | None


@operation("schedule")
def schedule(ctx: RequestContext, params: Params) -> Schedule:
    """Show the maintenance job in Hermes's cron; also create or remove it."""
    home = _home(ctx)
    return Schedule(
        cron.jobs(home), cron.gateway_is_running(home), ctx.settings.maintain_every_turns
    )


@operation("schedule show")
def show(ctx: RequestContext, params: Params) -> Schedule:
    """Show the maintenance job, and whether it can fire."""
    return schedule(ctx)


class StyleParams(Params):
    """The parameter that says whether scheduled maintenance may change anything."""

    report_only: bool = Field(False, description="Only report; change nothing")


class CreateParams(StyleParams):
    """The parameters of `schedule create`."""

    at: str | None = Field(None, description="Nightly at this time; by default 03:00")
    every: str | None = Field(None, description="At an interval instead, such as 90m, 6h or 2d")
    deliver: Name = Field(
        "local", description="The chat for the report and the questions, such as telegram:1001"
    )

    def when(self) -> str:
        """Return the schedule as Hermes's cron spells it."""
        if self.at and self.every:
            raise BadParameter("every", "it cannot go with --at")
        if self.every:
            if interval := _INTERVAL.fullmatch(self.every.strip()):
                return f"every {interval[1]}{interval[2][0].lower()}"
            raise BadParameter("every", "give an interval such as 90m, 6h or 2d")
        if moment := _TIME.fullmatch((self.at or "03:00").strip()):
            return f"{int(moment[2])} {int(moment[1])} * * *"
        raise BadParameter("at", "give a time of day such as 03:00")


@operation("schedule create", Effect.WRITES)
def create(ctx: RequestContext, params: CreateParams) -> Schedule:
    """Have Hermes's cron run `maintain`. It replaces a job that was created this way before."""
    home, when = _home(ctx), params.when()
    ctx.engine.store(create=True)
    cron.create(home, when, params.deliver, report_only=params.report_only)
    return schedule(ctx)


@operation("schedule remove", Effect.WRITES)
def remove(ctx: RequestContext, params: Params) -> Schedule:
    """Remove the maintenance job from Hermes's cron."""
    cron.remove(_home(ctx))
    return schedule(ctx)


@operation("schedule prompt")
def prompt(ctx: RequestContext, params: StyleParams) -> str:
    """Print a prompt for a cron job in which the agent does the maintenance itself."""
    return cron.cron_prompt(report_only=params.report_only)


def _home(ctx: RequestContext) -> Home:
    home = Home.around(ctx.engine.path)
    if home is None:
        raise InvalidInput(f"{ctx.engine.path} is in no Hermes home, so no cron can maintain it")
    return home


class MaintainParams(Previewed):
    """The parameters of `maintain`."""

    report_only: bool = Field(False, description="Change nothing, and report each thing only once")
    max_calls: int | None = Field(
        None, ge=1, le=10_000, description="Most model calls; by default maintain_max_calls"
    )
    min_messages: int = Field(
        20, ge=1, description="New messages from which an ongoing conversation is learned from"
    )
    report_to: Name | None = Field(
        None, description="Quote only what this chat may know, such as telegram:1001"
    )
    quiet: bool = Field(False, description="Print nothing when there is no news")


@operation("maintain", Effect.WRITES, failed=lambda report: bool(report and report.failed))
def maintain(ctx: RequestContext, params: MaintainParams) -> MaintenanceReport | None:
    """Review people, turn talk into facts, and tidy facts and cards, with your own model.

    It goes on where the last run stopped, and calls no model when nothing is new. Without --apply
    it only says what it would do.
    """
    if params.apply and params.report_only:
        raise BadParameter("report_only", "it cannot go with --apply")
    report = run_maintenance(
        ctx,
        users_model(starts_hermes=True, auxiliary=True),
        MaintenanceMode.REPORT_ONLY if params.report_only else MaintenanceMode(params.mode),
        max_calls=params.max_calls,
        min_messages=params.min_messages,
        max_minutes=cron.MAX_RUN_MINUTES,
        reader=lambda gate: cron.report_reader(gate, params.report_to, ctx.settings),
    )
    return report if report.has_news or not params.quiet else None


class AskParams(Params):
    """The parameters of `ask`."""

    question: Annotated[str, Positional()] = Field(
        pattern=r"\S", max_length=2000, description="The question, in plain words"
    )
    peer: Name | None = Field(None, description="Ask as this person, and see only what they may")
    about: Name | None = Field(None, description="Whom it is about; by default the one who asks")


@operation("ask")
def ask_model(ctx: RequestContext, params: AskParams) -> CitedAnswer:
    """Answer a question about a person from memory, with your own model and cited refs."""
    model = users_model(starts_hermes=True)
    return answer_question(ctx, model, params.question, peer=params.peer, about=params.about)
