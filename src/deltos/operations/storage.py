"""The store as a file: creating, indexing, backing up, restoring and verifying it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import Field

from ..model.errors import AuthorityMismatch, LedgerTampered, MissingExtra
from ..model.people import OPERATOR
from ..retrieval import embedding_models
from ..retrieval.dense import ModelRetriever
from ..store import backup as backups
from ..store import index as lexical
from ..store import meta, vectors
from ..store.integrity import problems
from ..store.ledger import LedgerPlacement
from ..store.store import Store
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
    with store.read(OPERATOR) as gate:
        strict = store.authority.is_strict(gate.db)
        return Locations(store.path, *store.authority.files(gate.db), strict, gate.epoch)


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
        return Verified(not found, found, [warning] if warning else [], gate.epoch)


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


class IndexParams(Params):
    rebuild: bool = Field(False, description="First make every index anew from the records")


@dataclass(frozen=True, slots=True)
class Indexed:
    #: `None` where search is by words alone.
    model: str | None
    embedded: int
    note: str | None = None


@operation("index", Effect.WRITES)
def index(ctx: RequestContext, params: IndexParams) -> Indexed:
    """Fetch the embedding model if need be, and finish the embeddings that are pending."""
    store, settings = ctx.engine.store(create=True), ctx.settings
    if params.rebuild:
        with store.write(ctx.intent("index")) as change:
            lexical.rebuild(change.db)
    meaning = ctx.engine.retriever()
    if not isinstance(meaning, ModelRetriever):
        if settings.semantic == "off":
            return Indexed(None, 0, "search by meaning is off (the setting `semantic`)")
        missing = MissingExtra("semantic", "Search by meaning")
        if settings.semantic == "on":
            raise missing
        return Indexed(None, 0, f"Words are indexed. {missing}")
    if not settings.embedding_url:
        embedding_models.fetch(settings.embedding_model)
    done = 0
    total: int | None = None

    def report(size: int) -> bool:
        nonlocal done, total
        done += size
        if total is None:  # only now, since a change of model queues everything again
            with store.read(OPERATOR) as gate:
                total = done + vectors.backlog(gate)
        ctx.progress("Embedding", done, max(done, total))
        return True

    return Indexed(settings.embedding_model, meaning.work(report))
