"""Is memory well, and if not, what mends it?"""

from typing import Any

from pydantic import Field

from ..model.errors import BadSettings, DeltosError, Unavailable
from ..runtime import incidents
from ..runtime.discovery import declared_in
from . import checks
from .base import Params, RequestContext, operation
from .checks import Check, Concern


class StatusParams(Params):
    clear: bool = Field(False, description="Dismiss the failures that were caught")


class StatusReport(dict[str, Any]):
    """`status` (ok, attention or unavailable), `path`, `concerns`, `incidents`, then each check."""


@operation("status", failed=lambda report: report["status"] == "unavailable")
def status(ctx: RequestContext, params: StatusParams) -> StatusReport:
    """Show what the store holds, whether all is well, and what to do if it is not."""
    path = ctx.engine.path
    if params.clear:
        incidents.clear(path)
    caught = incidents.recent(path)
    concerns: list[Concern] = []
    report = StatusReport(status="ok", path=path, concerns=concerns, incidents=caught)
    try:
        with ctx.read():
            pass
    except (Unavailable, BadSettings) as error:
        return StatusReport(report, status="unavailable", concerns=[Concern(str(error))])
    for each in declared_in(checks.__name__, Check):
        try:
            finding = each.run(ctx)
        except DeltosError as error:
            concerns.append(Concern(str(error)))
            continue
        concerns += finding.concerns
        if finding.facts:
            report[each.name] = finding.facts
    return StatusReport(report, status="attention" if concerns or caught else "ok")
