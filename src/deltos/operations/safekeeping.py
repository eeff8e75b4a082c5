"""The store as a file: making it, backing it up, restoring it and checking it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import Field

from ..model.errors import AuthorityMismatch, LedgerTampered
from ..store import backup as backups
from ..store import ledger, meta
from ..store.authority import LedgerPlacement
from ..store.store import Store
from ..store.verify import problems
from .base import Effect, Params, Positional, Previewed, RequestContext, operation


class InitParams(Params):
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
def init(ctx: RequestContext, params: InitParams) -> Locations:
    """Create the store if need be, and choose where its ledger and witness live."""
    placement = LedgerPlacement(params.ledger, params.witness, params.strict)
    return locations(ctx.engine.store(create=True, placement=placement))


class BackupParams(Params):
    file: Annotated[Path, Positional()] = Field(description="The new file to write")


@dataclass(frozen=True, slots=True)
class BackedUp:
    file: Path
    bytes: int


@operation("backup")
def backup(ctx: RequestContext, params: BackupParams) -> BackedUp:
    """Copy the store's contents, safely beside a running Hermes."""
    target = params.file.expanduser().absolute()
    backups.back_up(ctx.store, target)
    return BackedUp(target, target.stat().st_size)


class RestoreParams(Previewed):
    file: Annotated[Path, Positional()] = Field(description="A backup, or a plain copy of a store")


@operation("restore", Effect.DESTROYS)
def restore(ctx: RequestContext, params: RestoreParams) -> backups.Restoration:
    """Replace the store's contents with a backup. What was taken back since stays so."""
    strict = ctx.settings.strict
    ctx.engine.close()
    return backups.restore(
        params.file.expanduser(), ctx.engine.path, apply=params.apply, strict=strict
    )


@dataclass(frozen=True, slots=True)
class Verified:
    ok: bool
    problems: list[str]
    warnings: list[str]
    epoch: int


@operation("verify", failed=lambda verified: not verified.ok)
def verify(ctx: RequestContext, params: Params) -> Verified:
    """Check the database, the index, the ledger and the witness against each other, in full."""
    found = problems(ctx.store)
    if ctx.store.erasure_pending():
        found.append("an erasure is not finished, because another program is reading the store")
    with ctx.read() as gate:
        warning = meta.get(gate.db, "authority_warning")
        return Verified(not found, found, [warning] if warning else [], ledger.tip(gate.db)[0])


@dataclass(frozen=True, slots=True)
class Recovered:
    mode: str
    #: What stood in the way, if anything.
    problem: str | None


@operation("recover", Effect.WRITES)
def recover(ctx: RequestContext, params: Previewed) -> Recovered:
    """Go on after the ledger or witness was lost or damaged, from every event still known.

    It only moves forward: nothing that any copy records as forgotten comes back.
    """
    try:
        with ctx.read() as gate:
            problem = meta.get(gate.db, "authority_warning")
    except (AuthorityMismatch, LedgerTampered) as error:
        problem = str(error)
    if params.apply:
        ctx.engine.close()
        store = Store.open(ctx.engine.path, create=False, trusting=True)
        with store.database.writing() as db:
            meta.put(db, "authority_warning", None)
        store.close()
    return Recovered(params.mode, problem)
