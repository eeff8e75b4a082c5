"""The remotes: how much waits for each, and what last went wrong."""

from ...model.time import iso
from ...store.gate import Gate
from ...sync import bookmarks, rivals, trips
from ...sync.postgres.address import SCHEME, Address
from ...sync.rushdb.account import Account
from ..base import RequestContext
from . import Concern, Finding, check

_ASIDES_SHOWN = 3


@check("postgres")
def postgres(ctx: RequestContext) -> Finding:
    """The database in the settings, or else the one that `deltos sync` last reached."""
    address = Address.of(ctx.engine)
    with ctx.read() as gate:
        if address:
            trips.require_postgres_driver()
            return _remote_finding(gate, address.name, in_background=True)
        for remote in bookmarks.remotes(gate.db):
            if remote.startswith(SCHEME):
                return _remote_finding(gate, remote, in_background=False)
    return Finding()


@check("rushdb")
def rushdb(ctx: RequestContext) -> Finding:
    if not ctx.settings.rushdb:
        return Finding()
    from ...sync.rushdb.copies import Copies

    remote = Account.from_environment().name
    with ctx.read() as gate:
        return _remote_finding(
            gate, remote, Copies(gate.db, remote).count_waiting(), in_background=True
        )


@check("rivals")
def concurrent_corrections(ctx: RequestContext) -> Finding:
    with ctx.read() as gate:
        count = sum(1 for _ in rivals.open_rivals(gate))
    concern = Concern(f"Concurrent corrections wait for review: {count}.", "deltos sync rivals")
    return Finding({"open": count}, [concern]) if count else Finding()


def _remote_finding(gate: Gate, remote: str, queued: int = 0, *, in_background: bool) -> Finding:
    marks, asides = bookmarks.marks_of(gate.db, remote), bookmarks.asides_of(gate.db, remote)
    command = "deltos sync" if in_background else "deltos sync --postgres URL"
    concerns = [
        Concern(
            f"Set aside ({aside.direction}): {aside.what}: {aside.reason}.", f"{command} --retry"
        )
        for aside in asides[:_ASIDES_SHOWN]
    ]
    if bookmarks.owes_withdrawal(gate.db, remote):
        concerns.append(Concern(f"A forgetting has not reached {remote} yet.", command))
    if marks.error:
        concerns.append(Concern(f"The last sync failed: {marks.error}.", command))
    facts = {
        "remote": remote,
        "background": in_background,
        "backlog": bookmarks.backlog(gate.db, remote) + queued,
        "set_aside": len(asides),
        "synced_at": marks.synced_at and iso(marks.synced_at.replace(microsecond=0)),
        "last_error": marks.error,
    }
    return Finding(facts, concerns)
