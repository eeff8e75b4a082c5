"""Whether anything keeps memory tidy, and whether something waits for the owner."""

from datetime import datetime, timedelta

from ...curation import approval, job
from ...curation.maintenance import marks
from ...curation.maintenance.marks import Topic
from ...runtime.home import Home
from ..base import RequestContext
from . import Concern, Finding, check

_RECENT = timedelta(days=2)
_IN_BACKGROUND = "deltos config maintain_every_turns 20"


@check("maintenance")
def maintenance(ctx: RequestContext) -> Finding:
    home, every = Home.around(ctx.engine.path), ctx.settings.maintain_every_turns
    with ctx.read() as gate:
        waiting = sum(1 for _ in approval.waiting(gate, candidates=False))
        last = marks.stored(gate.db, Topic.RUN, "last")
        is_recent = last is not None and gate.now - datetime.fromisoformat(last) < _RECENT
        has_talk = gate.db.execute("SELECT 1 FROM sessions").fetchone()
    jobs = [each for each in job.jobs(home) if each.enabled] if home else []
    concerns = []
    if waiting:
        things = "1 thing waits" if waiting == 1 else f"{waiting:,} things wait"
        concerns.append(Concern(f"{things} for your decision.", "deltos pending"))
    if any(each.last_status == "error" for each in jobs):
        concerns.append(Concern("The last maintenance job failed.", "hermes cron list"))
    if home and not (every or is_recent):
        if jobs and not job.gateway_is_running(home):
            message = "The maintenance job cannot fire: the Hermes gateway is not running."
            concerns.append(
                Concern(f"{message} Start it, or maintain as you chat.", _IN_BACKGROUND)
            )
        elif not jobs and has_talk:
            message = "Nothing turns talk into facts and cards: maintenance is not set up."
            concerns.append(Concern(message, f"deltos schedule create   # or: {_IN_BACKGROUND}"))
    facts = {
        "job": jobs[0].schedule if jobs else None,
        "every_turns": every,
        "last_run": last,
        "waiting": waiting,
    }
    return Finding(facts, concerns)
