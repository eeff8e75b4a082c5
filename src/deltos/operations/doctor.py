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
from .base import Call, Effect, Params, Positional, operation
from .checks import Concern
from .status import status

_SALVAGE = "deltos salvage salvaged.db"


class Doctor(Params):
    fix: bool = Field(
        False, description="Rebuild the indexes, and store or return any turns that are missing"
    )


@dataclass(frozen=True, slots=True)
class Diagnosis:
    ok: bool
    concerns: list[Concern]
    mended: list[str]


@operation("doctor", Effect.WRITES, failed=lambda diagnosis: not diagnosis.ok)
def doctor(call: Call, params: Doctor) -> Diagnosis:
    """Look for the usual troubles, in depth, and give the command that fixes each."""
    mended: list[str] = []
    try:
        if params.fix:
            _mend(call, mended)
        deep = _examine(call)
        if lost := _wrongly_undone(call):
            message = (
                f"{len(lost):,} turns were taken back as undone, though Hermes still has them."
            )
            deep.append(Concern(message, "deltos doctor --fix"))
    except StoreDamaged as error:
        return Diagnosis(False, [Concern(str(error).partition(" Run `")[0], _SALVAGE)], mended)
    except Unavailable as error:
        return Diagnosis(False, [Concern(str(error))], mended)
    report = status(call)
    concerns = [*deep, *report["concerns"]]
    concerns += [
        Concern(f"{each.during} failed at {each.at}: {each.message}", "deltos status --clear")
        for each in report["incidents"]
    ]
    return Diagnosis(not concerns, concerns, mended)


def _examine(call: Call) -> list[Concern]:
    found = verify.problems(call.store)
    with call.store.database.writing() as db:
        derived = verify.index_problems(db)
    return [
        Concern(
            f"{problem[0].upper()}{problem[1:]}.",
            "deltos doctor --fix" if problem in derived else _SALVAGE,
        )
        for problem in found
    ]


def _mend(call: Call, mended: list[str]) -> None:
    with call.write("doctor") as change:
        change.db.execute("REINDEX")
        if verify.index_problems(change.db):
            index.rebuild(change.db)
            mended.append("rebuilt the search index; `deltos index` makes its vectors again")
    if waiting := spool.waiting(call.store.path):
        spool.replay(call.store, call.settings)
        mended.append(f"stored {len(waiting)} turns that were waiting")
    if lost := _wrongly_undone(call):
        intent = call.intent("return turns", reason="Hermes's history still has them")
        call.store.write_each(intent, lost, lambda change, turn: rewinds.bring_back(change, [turn]))
        mended.append(f"returned {len(lost):,} turns that were taken back wrongly")


def _wrongly_undone(call: Call) -> list[rewinds.TurnText]:
    if (home := Home.around(call.engine.path)) is None:
        return []
    with call.read() as gate:
        return [
            turn
            for session, undone in rewinds.taken_back_without_proof(gate).items()
            if (known := history.read_history(home.history, session, turns=-1))
            for turn in rewinds.still_in_history(gate, session, undone, known)
        ]


class Salvage(Params):
    file: Annotated[Path, Positional()] = Field(description="The new file to write")


@operation("salvage")
def salvage_store(call: Call, params: Salvage) -> Salvaged:
    """Copy all that can be read of a damaged store into a new file, ready for `restore`."""
    if not call.engine.path.is_file():
        raise Unavailable(f"there is no store at {call.engine.path}")
    call.engine.close()
    return salvage(call.engine.path.resolve(), params.file.expanduser().absolute())
