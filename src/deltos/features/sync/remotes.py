"""What a store can be synced with, and the checkpoint that every sync works from.

PostgreSQL is built in, and other remotes are loaded by name. This module imports no driver, so
`status` can use it.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Protocol, Self
from urllib.parse import parse_qsl, unquote

from ...model.errors import Conflict, DeltosError, InvalidInput, MissingExtra
from ...model.people import OPERATOR
from ...model.refs import check_name
from ...model.settings import Settings
from ...runtime.engine import Engine
from ...runtime.incidents import describe
from ...runtime.plugins import load
from ...store import sync_state
from ...store.changeset import ChangeMeta
from ...store.gate import Gate
from ...store.state import StateWriter
from ...store.store import Store
from ...store.sync_state import PULL_ACTION, Anchor, DeadLetter, SyncPosition

#: For each setting that turns an optional remote on, the function that returns that `Remote`.
_OPTIONAL_REMOTES = {"rushdb": "contrib.rushdb.remote:from_environment"}

#: Called with the task, how much of it is done, and the total if that is known.
Progress = Callable[[str, int, int | None], None]


def no_progress(task: str, done: int, total: int | None) -> None:
    """Discard the progress of a sync that nobody watches."""


@dataclass(frozen=True, slots=True, kw_only=True)
class SyncResult:
    """What one sync with one remote moved, and what was refused."""

    remote: str
    sent: int
    received: int
    set_aside: list[DeadLetter]
    #: The remote had lost changes, so everything was offered to it again.
    refilled: bool = False


class Remote(Protocol):
    """A service that the store's changes are synced with. It holds no open connection."""

    @property
    def name(self) -> str:
        """The key of its stored position. It is shown to the user, so it holds no secret."""

    def sync(
        self, engine: Engine, *, retry: bool = False, progress: Progress = no_progress
    ) -> SyncResult:
        """Sync once, creating the store if need be. `retry` tries the dead letters again.

        Raises `RemoteFailure` if the service fails. Safe to interrupt at any point, and to run
        from several processes at once.
        """

    def backlog(self, gate: Gate) -> int:
        """Count the changes that have yet to be pushed, without using the network."""


def optional_remotes(settings: Settings) -> dict[str, Remote]:
    """Return the remotes besides PostgreSQL that are turned on, by the name of their setting."""
    return {
        setting: load(target)()
        for setting, target in _OPTIONAL_REMOTES.items()
        if getattr(settings, setting)
    }


class Checkpoint:
    """One sync's handle on the stored position for a remote.

    Several syncs may run at once, since a position only advances. If the store is restored or
    the position is moved back meanwhile, using it would skip changes, and so raises `Conflict`.
    """

    def __init__(self, store: Store, remote: str) -> None:
        self.store = store
        self.remote = remote
        #: For the changesets that apply what the remote holds.
        self.change_meta = ChangeMeta(remote, PULL_ACTION)
        with store.write_state() as writer:
            sync_state.add_remote(writer, remote)
            self._generation = sync_state.generation(writer.gate, remote)

    @contextmanager
    def recording_outcome(self) -> Iterator[None]:
        """Store whether the block succeeded or how it failed, for `status` to show."""
        try:
            yield
        except DeltosError as error:
            with self.store.write_state() as writer:
                sync_state.record_failure(writer, self.remote, describe(error))
            raise
        with self.store.write_state() as writer:
            sync_state.record_success(writer, self.remote)

    def position(self) -> SyncPosition:
        with self.store.read(OPERATOR) as gate:
            self._require_same_generation(gate)
            return sync_state.position(gate, self.remote)

    def dead_letters(self) -> list[DeadLetter]:
        with self.store.read(OPERATOR) as gate:
            return sync_state.dead_letters(gate, self.remote)

    def advance(
        self, writer: StateWriter, *, sent: int = 0, received: int = 0, anchor: Anchor | None = None
    ) -> None:
        self._require_same_generation(writer.gate)
        sync_state.advance(writer, self.remote, sent, received, anchor)

    def reset(self) -> None:
        """Start again with a remote that has lost changes: push everything and pull everything."""
        self._move_back(sync_state.reset)

    def requeue_dead_letters(self) -> None:
        """Go back to just before the first change that was refused, in each direction."""
        self._move_back(sync_state.requeue_dead_letters)

    def _move_back(self, move: Callable[[StateWriter, str], None]) -> None:
        with self.store.write_state() as writer:
            move(writer, self.remote)
            self._generation = sync_state.generation(writer.gate, self.remote)

    def _require_same_generation(self, gate: Gate) -> None:
        if sync_state.generation(gate, self.remote) != self._generation:
            raise Conflict("the store was restored or rewound during the sync; sync again")


POSTGRES_SCHEME = "postgresql://"

#: As libpq reads a URL. An unescaped `@` or `/` in the password would move part of it into the
#: host or the database's name, and from there into messages, so such a URL does not match.
_URL = re.compile(
    r"""postgres(?:ql)?://
        (?:(?P<user>[^:@/]*)(?::(?P<password>[^@/]*))?@)?
        (?P<hosts>(?:(?:\[[^\]@/]+\]|[^\[:@/?,\s]*+)(?::[0-9]{1,5})?(?:,|(?=[/?])|\Z))+?)
        (?:/(?P<database>[^?@\s]*))?
        (?:\?(?P<query>\w+=[^&=\s]*(?:&\w+=[^&=\s]*)*))?""",
    re.VERBOSE,
)
_MAX_URL = 4096
#: Hosting services put these in their URLs for other clients' connection pools. libpq refuses them.
_POOL_HINTS = ("pgbouncer", "supa", "connection_limit", "pool_timeout", "statement_cache_size")
BAD_POSTGRES_URL = (
    "that is not a PostgreSQL URL. Write postgresql://USER:PASSWORD@HOST:PORT/DATABASE, with "
    "any @, / or % in the password as %40, %2F or %25"
)


@dataclass(frozen=True, slots=True)
class PostgresRemote:
    """A namespace in a PostgreSQL database. Its `repr` and `name` leave out the credentials."""

    url: str = field(repr=False)
    password: str = field(repr=False)
    #: The hosts and the database, without the user.
    server: str
    namespace: str
    #: The names of the parameters in `url`.
    parameters: tuple[str, ...] = field(default=(), repr=False)

    @classmethod
    def parse(cls, url: str, namespace: str) -> Self:
        url = url.strip()
        parts = _URL.fullmatch(url) if len(url) <= _MAX_URL and url.isprintable() else None
        if parts is None:
            raise InvalidInput(BAD_POSTGRES_URL)
        query = dict(parse_qsl(parts["query"] or ""))
        hosts = parts["hosts"] or ":".join(filter(None, map(query.get, ("host", "port"))))
        database = parts["database"] or query.get("dbname", "")
        password = unquote(parts["password"] or "") or query.get("password", "")
        pairs = parts["query"].split("&") if parts["query"] else []
        kept = {name: pair for pair in pairs if (name := pair.split("=")[0]) not in _POOL_HINTS}
        if pairs:
            url = url[: parts.start("query") - 1] + "?" * bool(kept) + "&".join(kept.values())
        namespace = check_name(namespace, "the namespace")
        return cls(url, password, f"{hosts}/{database}", namespace, tuple(kept))

    @classmethod
    def of(
        cls, engine: Engine, url: str | None = None, namespace: str | None = None
    ) -> Self | None:
        """Fill in what is not given from the settings. Return `None` if no database is named."""
        settings = engine.settings
        url = settings.postgres_url if url is None else url
        namespace = namespace or settings.postgres_namespace or engine.host.profile
        return None if url is None else cls.parse(url, namespace)

    @property
    def name(self) -> str:
        return f"{POSTGRES_SCHEME}{self.server}#{self.namespace}"

    def sync(
        self, engine: Engine, *, retry: bool = False, progress: Progress = no_progress
    ) -> SyncResult:
        """Pull all that is new in the database, then push all that is new here."""
        require_postgres_driver()
        from . import postgres

        if not engine.path.exists():
            postgres.check_reachable(self)  # A mistyped URL should not leave an empty store behind.
        result = postgres.sync(engine.store(create=True), self, retry=retry, progress=progress)
        if result.received and engine.resident:
            engine.embed_soon()
        return result

    def backlog(self, gate: Gate) -> int:
        return sync_state.backlog(gate, self.name)


def require_postgres_driver() -> None:
    if find_spec("psycopg") is None:
        raise MissingExtra("postgres", "Sharing through PostgreSQL")
