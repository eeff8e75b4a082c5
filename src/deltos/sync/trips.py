"""One exchange with one remote. The machinery of each is imported when it is first needed."""

from importlib.util import find_spec

from ..model.errors import MissingExtra
from ..runtime.engine import Engine
from ..runtime.home import Home
from .bookmarks import Exchanged, Progress, silently
from .postgres.address import Address
from .rushdb.account import Account


def make(
    engine: Engine, remote: Address | Account, *, retry: bool = False, progress: Progress = silently
) -> Exchanged:
    if isinstance(remote, Account):
        from .rushdb.outbox import deliver

        home = Home.around(engine.path)
        profile = home.profile if home else "default"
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
