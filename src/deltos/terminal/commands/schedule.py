"""`deltos schedule`: the maintenance job in Hermes's cron."""

import re
from dataclasses import dataclass

from pydantic import Field

from ...curation import job
from ...curation.job import Job
from ...hermes import cron, skills
from ...model.errors import InvalidInput
from ...operations.base import BadParameter, Effect, Name, Params, RequestContext, operation
from ...runtime.home import Home

_TIME = re.compile(r"([01]?[0-9]|2[0-3])[:.]([0-5][0-9])")
_INTERVAL = re.compile(r"([1-9][0-9]{0,3}) ?(m|min|minute|h|hour|d|day)s?", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Schedule:
    jobs: list[Job]
    #: Jobs fire only while it does.
    gateway_running: bool
    every_turns: int | None


@operation("schedule")
def schedule(ctx: RequestContext, params: Params) -> Schedule:
    """Show the maintenance job in Hermes's cron; also create or remove it."""
    home = _home(ctx)
    return Schedule(job.jobs(home), job.gateway_is_running(home), ctx.settings.maintain_every_turns)


@operation("schedule show")
def show(ctx: RequestContext, params: Params) -> Schedule:
    """Show the maintenance job, and whether it can fire."""
    return schedule(ctx)


class StyleParams(Params):
    report_only: bool = Field(False, description="Only report; change nothing")


class CreateParams(StyleParams):
    at: str | None = Field(None, description="Nightly at this time; by default 03:00")
    every: str | None = Field(None, description="At an interval instead, such as 90m, 6h or 2d")
    deliver: Name = Field(
        "local", description="The chat for the report and the questions, such as telegram:1001"
    )

    def when(self) -> str:
        """As Hermes's cron spells it."""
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
    return skills.cron_prompt(report_only=params.report_only)


def _home(ctx: RequestContext) -> Home:
    home = Home.around(ctx.engine.path)
    if home is None:
        raise InvalidInput(f"{ctx.engine.path} is in no Hermes home, so no cron can maintain it")
    return home
