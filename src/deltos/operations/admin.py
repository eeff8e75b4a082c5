"""Administering a store: creating, indexing, backing up and verifying it; settings and tokens."""

import json
import shlex
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from time import monotonic
from typing import Annotated, Any

from pydantic import Field

from ..memory.people import end_single_user
from ..model.errors import (
    AuthorityMismatch,
    BadSettings,
    DeltosError,
    LedgerTampered,
    MissingExtra,
    Unavailable,
)
from ..model.settings import Settings, without_password
from ..retrieval import embedding_models
from ..retrieval.dense import ModelRetriever, usable_cores
from ..runtime import settings_file, tokens
from ..runtime.tokens import Grant
from ..session.off_record import switches_file
from ..store import backup as backups
from ..store import integrity, vectors
from ..store.files import write_atomically
from ..store.ledger import LedgerPlacement
from ..store.store import Store
from .base import Effect, Name, Params, Positional, Previewed, RequestContext, operation


class InitParams(Params):
    """The parameters of `init`."""

    ledger: Path | None = Field(
        None, description="The file for the ledger of corrections and withdrawals"
    )
    witness: Path | None = Field(None, description="The file for its second copy")
    strict: bool | None = Field(None, description="Serve nothing unless both are there and agree")


@dataclass(frozen=True, slots=True)
class Locations:
    """Where a store and the two copies of its ledger are."""

    store: Path
    ledger: Path
    witness: Path
    strict: bool
    epoch: int


@operation("init", Effect.WRITES)
def init(ctx: RequestContext, params: InitParams) -> Locations:
    """Create the store if need be, and choose where the two copies of its ledger live."""
    placement = LedgerPlacement(params.ledger, params.witness, params.strict)
    store = ctx.engine.store(create=True, placement=placement)
    found = store.ledger_status()
    return Locations(store.path, found.ledger, found.witness, found.strict, found.epoch)


#: These stay out of a backup: a restored copy that began to sync would change the original.
_CONNECTIONS = ("postgres_url", "rushdb")


class BackupParams(Params):
    """The parameters of `backup`."""

    file: Annotated[Path, Positional()] = Field(description="The new file to write")


@dataclass(frozen=True, slots=True)
class BackedUp:
    """The file that a backup wrote, and its size."""

    file: Path
    bytes: int


@operation("backup")
def backup(ctx: RequestContext, params: BackupParams) -> BackedUp:
    """Copy the memory and its settings to one file, safely beside a running Hermes."""
    target = params.file.expanduser().absolute()
    switches = switches_file(ctx.store.path)
    chosen = settings_file.given(ctx.engine.path, ctx.engine.host.settings_form)
    left_out = [key for key in _CONNECTIONS if chosen.get(key)]
    if url := chosen.get("embedding_url"):
        left_out += ["embedding_url", "embedding_model"] * (without_password(url) != url)
    attachment = {
        "settings": {key: value for key, value in chosen.items() if key not in left_out},
        "left_out": left_out,
        "switches": switches.read_text("utf-8", "replace") if switches.exists() else "",
    }
    backups.back_up(ctx.store, target, json.dumps(attachment))
    return BackedUp(target, target.stat().st_size)


class RestoreParams(Previewed):
    """The parameters of `restore`."""

    file: Annotated[Path, Positional()] = Field(description="A backup, or a plain copy of a store")


@operation("restore", Effect.DESTROYS)
def restore(ctx: RequestContext, params: RestoreParams) -> backups.Restoration:
    """Replace the store's contents with a backup. What was taken back since stays so.

    On a new machine, the backup's settings and its off-the-record chats are taken over too.
    """
    engine, strict = ctx.engine, ctx.settings.strict
    engine.close()
    done, attachment = backups.restore(
        params.file.expanduser(), engine.path, apply=params.apply, strict=strict
    )
    if attachment is None or done.freshness_proven:  # The store lived here, under newer settings.
        return done
    carried, own = (
        json.loads(attachment),
        settings_file.given(engine.path, engine.host.settings_form),
    )
    new = {
        key: value
        for key, value in carried["settings"].items()
        if key in Settings.model_fields and key not in own
    }
    if params.apply:
        if carried["switches"] and not switches_file(engine.path).exists():
            write_atomically(switches_file(engine.path), carried["switches"])
        for key in list(new):
            try:
                engine.update_settings({key: new[key]})
            except BadSettings as error:  # such as a time zone that this machine lacks
                ctx.warn(f"a setting was not restored: {error}")
                del new[key]
    return replace(done, settings=sorted(new), settings_left_out=carried["left_out"])


class SalvageParams(Params):
    """The parameters of `salvage`."""

    file: Annotated[Path, Positional()] = Field(description="The new file to write")


@operation("salvage")
def salvage_store(ctx: RequestContext, params: SalvageParams) -> backups.Salvaged:
    """Copy all that can be read of a damaged store into a new file, ready for `restore`."""
    if not ctx.engine.path.is_file():
        raise Unavailable(f"there is no store at {ctx.engine.path}")
    ctx.engine.close()
    return backups.salvage(ctx.engine.path.resolve(), params.file.expanduser().absolute())


@dataclass(frozen=True, slots=True)
class Verified:
    """The outcome of a full check. Warnings do not make it fail."""

    ok: bool
    problems: list[str]
    warnings: list[str]
    epoch: int


@operation("verify", failed=lambda verified: not verified.ok)
def verify(ctx: RequestContext, params: Params) -> Verified:
    """Check the database, its index and the record of what was forgotten, in full."""
    report = integrity.check(ctx.store)
    found = [*report.data, *report.index]
    if ctx.store.erasure_pending():
        found.append("an erasure is not finished, because another program is reading the store")
    ledger = ctx.store.ledger_status()
    return Verified(not found, found, [ledger.warning] if ledger.warning else [], ledger.epoch)


@dataclass(frozen=True, slots=True)
class Recovered:
    """What `recover` found wrong with the ledger."""

    mode: str
    #: What stood in the way, if anything.
    problem: str | None


@operation("recover", Effect.WRITES)
def recover(ctx: RequestContext, params: Previewed) -> Recovered:
    """Go on after a copy of the ledger was lost or damaged, from every event still known.

    It only moves forward: nothing that any copy records as forgotten comes back.
    """
    try:
        problem = ctx.store.ledger_status().warning
    except (AuthorityMismatch, LedgerTampered) as error:
        problem = str(error)
    if params.apply:
        ctx.engine.close()
        with closing(Store.open(ctx.engine.path, create=False, trusting=True)) as store:
            store.dismiss_ledger_warning()
    return Recovered(params.mode, problem)


QUICK_INDEX_SECONDS = 60


class IndexParams(Params):
    """The parameters of `index`."""

    rebuild: bool = Field(False, description="First make every index anew from the records")
    quick: bool = Field(
        False, description="Once statements and facts are embedded, stop after a minute at most"
    )


@dataclass(frozen=True, slots=True)
class Indexed:
    """How many records were embedded, and with which model."""

    #: `None` where search is by words alone.
    model: str | None
    embedded: int
    note: str | None = None


@operation("index", Effect.WRITES)
def index(ctx: RequestContext, params: IndexParams) -> Indexed:
    """Fetch the embedding model if need be, and embed what is pending, on all cores."""
    store, settings = ctx.engine.store(create=True), ctx.settings
    if params.rebuild:
        with store.write(ctx.change_meta("index")) as change:
            integrity.rebuild_index(change)
    ctx.engine.finish_reindexing()
    retriever = ctx.engine.retriever()
    if not isinstance(retriever, ModelRetriever):
        if settings.semantic == "off":
            return Indexed(None, 0, "search by meaning is off (the setting `semantic`)")
        missing = MissingExtra("semantic", "Search by meaning")
        if settings.semantic == "on":
            raise missing
        return Indexed(None, 0, f"Words are indexed. {missing}")
    if not settings.embedding_url:
        embedding_models.prepare(settings.embedding_model)
    deadline = monotonic() + QUICK_INDEX_SECONDS

    def go_on(_: int) -> bool:
        if not params.quick or monotonic() < deadline:
            return True
        with ctx.read() as gate:
            return bool(vectors.statement_backlog(gate) or vectors.queued_facts(gate))

    embedded = retriever.work(go_on, workers=usable_cores(), progress=ctx.progress)
    return Indexed(settings.embedding_model, embedded)


# Settings and tokens


class ConfigParams(Params):
    """The parameters of `config`."""

    key: Annotated[str | None, Positional()] = Field(None, description="A setting; all if left out")
    value: Annotated[str | None, Positional()] = Field(None, description="Its new value")
    unset: bool = Field(False, description="Put the setting back to its default")


class SettingValues(dict[str, Any]):
    """Settings by name, with any password masked."""


@operation("config", Effect.WRITES)
def config(ctx: RequestContext, params: ConfigParams) -> SettingValues:
    """Show the settings, or change one: `config context_budget 3000`."""
    key, path = params.key, ctx.engine.path
    if key is not None and key not in Settings.model_fields and not params.unset:
        raise BadSettings(settings_file.unknown(key))
    if key and params.unset:
        settings = ctx.engine.update_settings({}, unset=key)
    elif key and params.value is not None:
        settings = ctx.engine.update_settings({key: settings_file.from_text(key, params.value)})
    else:
        settings = ctx.settings
    if key == "timezone" and (params.unset or params.value is not None) and path.exists():
        with suppress(DeltosError):  # The setting is saved, and the store's next use follows it.
            ctx.engine.finish_reindexing(adopt=True)
    if key == "single_user" and (params.unset or params.value is not None):
        _follow_single_user(ctx, settings.single_user)
    values = settings.model_dump(mode="json", include={key} if key else None)
    for name in ("postgres_url", "embedding_url"):
        if values.get(name):
            values[name] = without_password(values[name])
    return SettingValues(values)


def _follow_single_user(ctx: RequestContext, is_on: bool) -> None:
    if is_on:
        ctx.warn(
            "Everyone who can read a thread in which you speak, and everyone who holds the API "
            "server's key, will see your memory in the replies. `deltos status` names the account "
            "that is taken for you on each platform."
        )
    elif ctx.engine.path.exists():
        with ctx.write("single_user") as change:
            accounts = end_single_user(change)
        for account in accounts:
            ctx.warn(
                f"{account} is a person of its own again, and keeps what was said through it. "
                f"If it is you: deltos alias add {shlex.quote(account)} --peer user --verified"
            )


class GrantParams(Params):
    """The parameters that confine a token or a server to a person, a workspace or reading."""

    peer: Name | None = Field(None, description="Act as this person, and see only what they may")
    workspace: Name | None = Field(None, description="Reach only this workspace")
    read_only: bool = Field(False, description="Change nothing")

    def grant(self, ctx: RequestContext, name: str) -> Grant:
        ctx.as_peer(self.peer)  # refuses a name that means nobody
        return Grant(name=name, peer=self.peer, workspace=self.workspace, read_only=self.read_only)


class NamedTokenParams(Params):
    """The parameter that names a token."""

    name: Annotated[Name, Positional()] = Field(description="What the token is for")


class AddTokenParams(GrantParams, NamedTokenParams):
    """The parameters of `token add`."""


@dataclass(frozen=True, slots=True)
class IssuedToken:
    """A new bearer token, shown this once."""

    name: str
    token: str
    note: str = "Copy it now. Only its hash is kept."


@operation("token add", Effect.WRITES)
def add_token(ctx: RequestContext, params: AddTokenParams) -> IssuedToken:
    """Make a bearer token for `deltos serve`. A running server accepts it at once."""
    return IssuedToken(params.name, tokens.issue(ctx.store.path, params.grant(ctx, params.name)))


@operation("token list")
def list_tokens(ctx: RequestContext, params: Params) -> list[Grant]:
    """List the bearer tokens, and what each allows."""
    return tokens.issued(ctx.engine.path.resolve())


@operation("token revoke", Effect.WRITES)
def revoke_token(ctx: RequestContext, params: NamedTokenParams) -> Grant:
    """End a bearer token. A running server refuses it at once."""
    return tokens.revoke(ctx.engine.path.resolve(), params.name)
