"""Sharing with other machines, and settling what they corrected at the same time."""

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Self

from pydantic import Field

from ..features.sync import conflicts
from ..features.sync.remotes import PostgresRemote, Remote, SyncResult, optional_remotes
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
    """The database to sync with, where it is not the one in the settings."""

    postgres: str | None = Field(
        None, repr=False, description="A database's URL; by default the setting postgres_url"
    )
    namespace: Name | None = Field(
        None, description="This memory's name there; by default the Hermes profile's name"
    )
    retry: bool = Field(False, description="Try again what was set aside")


@dataclass(frozen=True, slots=True)
class SyncReport:
    """The result for each remote, and how many conflicts are open afterwards."""

    exchanges: list[SyncResult]
    #: Concurrent corrections that wait for review.
    rivals: int


@operation("sync", Effect.WRITES, failed=lambda result: any(e.set_aside for e in result.exchanges))
def sync(ctx: RequestContext, params: SyncParams) -> SyncReport:
    """Exchange changes with PostgreSQL once, and send to RushDB if that is turned on.

    On a new machine this creates the store and fills it. To keep the password out of the list
    of processes, leave it out of the URL and set PGPASSWORD.
    """
    engine, exchanges, failures = ctx.engine, [], []
    try:
        postgres = PostgresRemote.of(engine, params.postgres, params.namespace)
    except InvalidInput as error:
        if params.postgres is None:
            raise
        raise BadParameter("postgres", str(error)) from None
    remotes: list[Remote] = [postgres] if postgres else []
    remotes += optional_remotes(ctx.settings).values()
    if not remotes:
        raise InvalidInput(
            "give --postgres URL, or set postgres_url or rushdb with `deltos config`"
        )
    for remote in remotes:
        try:
            exchanges.append(remote.sync(engine, retry=params.retry, progress=ctx.progress))
        except RemoteFailure as error:  # The other remote may still be waiting for a forgetting.
            failures.append(str(error))
    if failures:
        raise RemoteFailure("; ".join(failures))
    return SyncReport(exchanges, len(list_conflicts(ctx)))


@dataclass(frozen=True, slots=True, kw_only=True)
class ConflictingVersion:
    """One of the versions of a record that were written at the same time."""

    ref: Ref
    text: str
    status: Status
    audience: Audience
    written: datetime

    @classmethod
    def of(cls, r: Record) -> Self:
        return cls(ref=r.ref, text=r.text, status=r.status, audience=r.audience, written=r.written)


@dataclass(frozen=True, slots=True)
class SyncConflict:
    """The version of a record that is served, and a concurrent one that lost to it."""

    served: ConflictingVersion
    rival: ConflictingVersion


@operation("sync rivals", for_viewers=True)
def list_conflicts(ctx: RequestContext, params: Params) -> list[SyncConflict]:
    """List records that two machines changed at the same time, each with the version that lost."""
    with ctx.read() as gate:
        return [
            SyncConflict(ConflictingVersion.of(head), ConflictingVersion.of(loser))
            for head, loser in conflicts.open_conflicts(gate)
        ]


class KeepParams(InWorkspace):
    """The version that settles a conflict."""

    ref: Annotated[str, Positional()] = Field(description="Either version, by its ref")


@operation("sync keep", Effect.WRITES, for_viewers=True)
def keep(ctx: RequestContext, params: KeepParams) -> ConflictingVersion:
    """Settle rival versions in favour of one. The others stay in history."""
    with ctx.write("keep") as change:
        chosen = change.gate.locate(params.ref, ctx.workspace(params.workspace))
        return ConflictingVersion.of(conflicts.resolve(change, chosen))
