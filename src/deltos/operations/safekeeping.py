"""The store as a file: making it, backing it up, restoring it and checking it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import Field

from ..model.errors import AuthorityMismatch, LedgerTampered
from ..store import backup as backups
from ..store import ledger, meta
from ..store.authority import Placement
from ..store.store import Store
from ..store.verify import problems
from .base import Call, Effect, Params, Positional, Previewed, operation


class Init(Params):
    ledger: Path | None = Field(None, description="The file for the authority's ledger")
    witness: Path | None = Field(None, description="The file for its second copy")
    strict: bool | None = Field(None, description="Serve nothing unless both are there and agree")


@dataclass(frozen=True, slots=True)
class Locations:
    store: Path
    ledger: Path
    witness: Path
    strict: bool
    epoch: int


def locations(store: Store) -> Locations:
    with store.read() as gate:
        strict = store.authority.is_strict(gate.db)
        return Locations(
            store.path, *store.authority.files(gate.db), strict, ledger.tip(gate.db)[0]
        )


@operation("init", Effect.WRITES)
def init(call: Call, params: Init) -> Locations:
    """Create the store if need be, and choose where its ledger and witness live."""
    placement = Placement(params.ledger, params.witness, params.strict)
    return locations(call.engine.store(create=True, placement=placement))


class Backup(Params):
    file: Annotated[Path, Positional()] = Field(description="The new file to write")


@dataclass(frozen=True, slots=True)
class BackedUp:
    file: Path
    bytes: int


@operation("backup")
def backup(call: Call, params: Backup) -> BackedUp:
    """Copy the store's contents, safely beside a running Hermes."""
    target = params.file.expanduser().absolute()
    backups.back_up(call.store, target)
    return BackedUp(target, target.stat().st_size)


class Restore(Previewed):
    file: Annotated[Path, Positional()] = Field(description="A backup, or a plain copy of a store")


@operation("restore", Effect.DESTROYS)
def restore(call: Call, params: Restore) -> backups.Restoration:
    """Replace the store's contents with a backup. What was taken back since stays so."""
    strict = call.settings.strict
    call.engine.close()
    return backups.restore(
        params.file.expanduser(), call.engine.path, apply=params.apply, strict=strict
    )


@dataclass(frozen=True, slots=True)
class Verified:
    ok: bool
    problems: list[str]
    warnings: list[str]
    epoch: int


@operation("verify", failed=lambda verified: not verified.ok)
def verify(call: Call, params: Params) -> Verified:
    """Check the database, the index, the ledger and the witness against each other, in full."""
    found = problems(call.store)
    if call.store.erasure_pending():
        found.append("an erasure is not finished, because another program is reading the store")
    with call.read() as gate:
        warning = meta.get(gate.db, "authority_warning")
        return Verified(not found, found, [warning] if warning else [], ledger.tip(gate.db)[0])


@dataclass(frozen=True, slots=True)
class Recovered:
    mode: str
    #: What stood in the way, if anything.
    problem: str | None


@operation("recover", Effect.WRITES)
def recover(call: Call, params: Previewed) -> Recovered:
    """Go on after the ledger or witness was lost or damaged, from every event still known.

    It only moves forward: nothing that any copy records as forgotten comes back.
    """
    try:
        with call.read() as gate:
            problem = meta.get(gate.db, "authority_warning")
    except (AuthorityMismatch, LedgerTampered) as error:
        problem = str(error)
    if params.apply:
        call.engine.close()
        store = Store.open(call.engine.path, create=False, trusting=True)
        with store.database.writing() as db:
            meta.put(db, "authority_warning", None)
        store.close()
    return Recovered(params.mode, problem)
