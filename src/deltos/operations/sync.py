"""Sharing with other machines, and settling what they corrected at the same time."""

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Self

from pydantic import Field

from ..contrib.rushdb.account import Account
from ..features.sync import rivals as rivalry
from ..features.sync import trips
from ..features.sync.bookmarks import Exchanged
from ..features.sync.postgres.address import Address
from ..model.errors import InvalidInput, RemoteFailure
from ..model.people import Audience
from ..model.records import Record, Status
from ..model.refs import Ref
from .base import (
    BadParameter,
    Effect,
    InWorkspace,
    Name,
    Params,
    Positional,
    RequestContext,
    operation,
)


class SyncParams(Params):
    postgres: str | None = Field(
        None, repr=False, description="A database's URL; by default the setting postgres_url"
    )
    namespace: Name | None = Field(
        None, description="This memory's name there; by default the Hermes profile's name"
    )
    retry: bool = Field(False, description="Try again what was set aside")


@dataclass(frozen=True, slots=True)
class Synced:
    exchanges: list[Exchanged]
    #: Concurrent corrections that wait for review.
    rivals: int


@operation("sync", Effect.WRITES, failed=lambda result: any(e.set_aside for e in result.exchanges))
def sync(ctx: RequestContext, params: SyncParams) -> Synced:
    """Exchange changes with PostgreSQL once, and send to RushDB if that is turned on.

    On a new machine this creates the store and fills it. To keep the password out of the list
    of processes, leave it out of the URL and set PGPASSWORD.
    """
    engine, exchanges, failures = ctx.engine, [], []
    try:
        address = Address.of(engine, params.postgres, params.namespace)
    except InvalidInput as error:
        if params.postgres is None:
            raise
        raise BadParameter("postgres", str(error)) from None
    account = Account.from_environment() if ctx.settings.rushdb else None
    remotes: list[Address | Account] = [each for each in (address, account) if each]
    if not remotes:
        raise InvalidInput(
            "give --postgres URL, or set postgres_url or rushdb with `deltos config`"
        )
    for remote in remotes:
        try:
            exchanges.append(trips.make(engine, remote, retry=params.retry, progress=ctx.progress))
        except RemoteFailure as error:  # The other remote may still be waiting for a forgetting.
            failures.append(str(error))
    if failures:
        raise RemoteFailure("; ".join(failures))
    return Synced(exchanges, len(rivals(ctx)))


@dataclass(frozen=True, slots=True, kw_only=True)
class RivalVersion:
    ref: Ref
    text: str
    status: Status
    audience: Audience
    written: datetime

    @classmethod
    def of(cls, r: Record) -> Self:
        return cls(ref=r.ref, text=r.text, status=r.status, audience=r.audience, written=r.written)


@dataclass(frozen=True, slots=True)
class Rivalry:
    served: RivalVersion
    rival: RivalVersion


@operation("sync rivals", for_viewers=True)
def rivals(ctx: RequestContext, params: Params) -> list[Rivalry]:
    """List records that two machines changed at the same time, each with the version that lost."""
    with ctx.read() as gate:
        return [
            Rivalry(RivalVersion.of(head), RivalVersion.of(rival))
            for head, rival in rivalry.open_rivals(gate)
        ]


class KeepParams(InWorkspace):
    ref: Annotated[str, Positional()] = Field(description="Either version, by its ref")


@operation("sync keep", Effect.WRITES, for_viewers=True)
def keep(ctx: RequestContext, params: KeepParams) -> RivalVersion:
    """Settle rival versions in favour of one. The others stay in history."""
    with ctx.write("keep") as change:
        chosen = change.gate.locate(params.ref, ctx.workspace(params.workspace))
        return RivalVersion.of(rivalry.keep(change, chosen))
