"""Finding what is wrong, and mending what can be mended."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import Field

from ..capture import history, rewinds, spool
from ..model.errors import StoreDamaged, Unavailable
from ..runtime.home import Home
from ..store import index, verify
from ..store.salvage import Salvaged, salvage
from .base import Effect, Params, Positional, RequestContext, operation
from .checks import Concern
from .status import status

_SALVAGE = "deltos salvage salvaged.db"


class DoctorParams(Params):
    fix: bool = Field(
        False, description="Rebuild the indexes, and store or return any turns that are missing"
    )


@dataclass(frozen=True, slots=True)
class Diagnosis:
    ok: bool
    concerns: list[Concern]
    mended: list[str]


@operation("doctor", Effect.WRITES, failed=lambda diagnosis: not diagnosis.ok)
def doctor(ctx: RequestContext, params: DoctorParams) -> Diagnosis:
    """Look for the usual troubles, in depth, and give the command that fixes each."""
    mended: list[str] = []
    try:
        if params.fix:
            _mend(ctx, mended)
        deep = _examine(ctx)
        if lost := _wrongly_undone(ctx):
            message = (
                f"{len(lost):,} turns were taken back as undone, though Hermes still has them."
            )
            deep.append(Concern(message, "deltos doctor --fix"))
    except StoreDamaged as error:
        return Diagnosis(False, [Concern(str(error).partition(" Run `")[0], _SALVAGE)], mended)
    except Unavailable as error:
        return Diagnosis(False, [Concern(str(error))], mended)
    report = status(ctx)
    concerns = [*deep, *report["concerns"]]
    concerns += [
        Concern(f"{each.during} failed at {each.at}: {each.message}", "deltos status --clear")
        for each in report["incidents"]
    ]
    return Diagnosis(not concerns, concerns, mended)


def _examine(ctx: RequestContext) -> list[Concern]:
    found = verify.problems(ctx.store)
    with ctx.store.database.writing() as db:
        derived = verify.index_problems(db)
    return [
        Concern(
            f"{problem[0].upper()}{problem[1:]}.",
            "deltos doctor --fix" if problem in derived else _SALVAGE,
        )
        for problem in found
    ]


def _mend(ctx: RequestContext, mended: list[str]) -> None:
    with ctx.write("doctor") as change:
        change.db.execute("REINDEX")
        if verify.index_problems(change.db):
            index.rebuild(change.db)
            mended.append("rebuilt the search index; `deltos index` makes its vectors again")
    if waiting := spool.spooled_turns(ctx.store.path):
        spool.replay_spool(ctx.store, ctx.settings)
        mended.append(f"stored {len(waiting)} turns that were waiting")
    if lost := _wrongly_undone(ctx):
        intent = ctx.intent("return turns", reason="Hermes's history still has them")
        ctx.store.write_each(intent, lost, lambda change, turn: rewinds.bring_back(change, [turn]))
        mended.append(f"returned {len(lost):,} turns that were taken back wrongly")


def _wrongly_undone(ctx: RequestContext) -> list[rewinds.TurnText]:
    if (home := Home.around(ctx.engine.path)) is None:
        return []
    with ctx.read() as gate:
        return [
            turn
            for session, undone in rewinds.taken_back_without_proof(gate).items()
            if (known := history.read_history(home.history, session, turns=-1))
            for turn in rewinds.still_in_history(gate, session, undone, known)
        ]


class SalvageParams(Params):
    file: Annotated[Path, Positional()] = Field(description="The new file to write")


@operation("salvage")
def salvage_store(ctx: RequestContext, params: SalvageParams) -> Salvaged:
    """Copy all that can be read of a damaged store into a new file, ready for `restore`."""
    if not ctx.engine.path.is_file():
        raise Unavailable(f"there is no store at {ctx.engine.path}")
    ctx.engine.close()
    return salvage(ctx.engine.path.resolve(), params.file.expanduser().absolute())
