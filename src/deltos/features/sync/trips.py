"""One exchange with one remote. The machinery of each is imported when it is first needed."""

from importlib.util import find_spec

from ...contrib.rushdb.account import Account
from ...model.errors import MissingExtra
from ...runtime.engine import Engine
from .bookmarks import Exchanged, Progress, silently
from .postgres.address import Address


def make(
    engine: Engine, remote: Address | Account, *, retry: bool = False, progress: Progress = silently
) -> Exchanged:
    if isinstance(remote, Account):
        from ...contrib.rushdb.outbox import deliver

        profile = engine.host.profile
        return deliver(engine.store(create=True), remote, profile, retry=retry, progress=progress)

    require_postgres_driver()
    from .postgres.exchange import exchange, reach

    if not engine.path.exists():
        reach(remote)  # A mistyped URL should not leave an empty store behind.
    result = exchange(engine.store(create=True), remote, retry=retry, progress=progress)
    if result.received and engine.resident:
        engine.embed_soon()
    return result


def require_postgres_driver() -> None:
    if find_spec("psycopg") is None:
        raise MissingExtra("postgres", "Sharing through PostgreSQL")
