"""RushDB's entry points, which are loaded by name: the `Remote`, and a conversation's hooks.

The `RUSHDB_` environment variables are those of `rushdb-hermes-memory`. This module is imported
with the provider, so it imports the rest only once the setting `rushdb` is known to be on.
"""

import os
import re
import weakref
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from ...hosts.hermes.hooks import SessionHooks
from ...model.errors import BadSettings
from ...operations.base import RequestContext
from ...runtime.engine import Engine
from ...session.session import Session
from ...store.gate import Gate

if TYPE_CHECKING:
    from ...features.sync.remotes import Progress, SyncResult
    from ...features.sync.worker import SyncWorker
    from .recall import RushSearch, SearchScheduler

PREFIX = "rushdb:"

_DEFAULT_URL = "https://api.rushdb.com/api/v1"
_DEFAULT_EMBEDDING_URL = "https://api.openai.com/v1"
_KEY = re.compile(r"[!-~]+")


@dataclass(frozen=True, slots=True)
class EmbeddingService:
    """An OpenAI-compatible service, for a RushDB that does not embed by itself."""

    url: str
    key: str = field(repr=False)
    model: str
    dimensions: int


@dataclass(frozen=True, slots=True)
class RushAccount:
    """A RushDB project and its credentials. It is a `Remote`."""

    url: str
    key: str = field(repr=False)
    salt: str = field(repr=False)
    embedding: EmbeddingService | None = None

    @property
    def name(self) -> str:
        return PREFIX + self.url

    def sync(
        self, engine: Engine, *, retry: bool = False, progress: "Progress | None" = None
    ) -> "SyncResult":
        """Send every upsert and deletion that is due. Records come back only through recall."""
        from .push import push

        store = engine.store(create=True)
        return push(store, self, engine.host.profile, retry=retry, progress=progress)

    def backlog(self, gate: Gate) -> int:
        from ...store import rushdb_copies, sync_state

        return sync_state.backlog(gate, self.name) + rushdb_copies.count_queued(gate, self.name)


def from_environment() -> RushAccount:
    """Read the account from the environment. Raises `BadSettings`, naming the variable at fault."""
    if os.environ.get("RUSHDB_ENGINE_URL") and not os.environ.get("RUSHDB_API_URL"):
        raise BadSettings(
            "RUSHDB_ENGINE_URL is set, but Deltos speaks RushDB's HTTP API and not the "
            "engine's protocol; set RUSHDB_API_URL"
        )
    url = _url("RUSHDB_API_URL", _DEFAULT_URL)
    return RushAccount(
        (url if "/api/" in url else url.rstrip("/") + "/api/v1").rstrip("/"),
        _key("RUSHDB_API_KEY"),
        os.environ.get("RUSHDB_MEMORY_SCOPE_SALT", ""),
        _embedding(),
    )


def _embedding() -> EmbeddingService | None:
    key, model, dimensions = (
        os.environ.get(f"RUSHDB_EMBEDDING_{name}", "").strip()
        for name in ("API_KEY", "MODEL", "DIMENSIONS")
    )
    if not (key or model or dimensions):
        return None
    if not (key and model and re.fullmatch(r"[1-9][0-9]{0,5}", dimensions)):
        raise BadSettings(
            "set RUSHDB_EMBEDDING_API_KEY, RUSHDB_EMBEDDING_MODEL and RUSHDB_EMBEDDING_DIMENSIONS "
            "(a number) together, or none of them"
        )
    url = _url("RUSHDB_EMBEDDING_BASE_URL", _DEFAULT_EMBEDDING_URL).rstrip("/")
    return EmbeddingService(url, _key("RUSHDB_EMBEDDING_API_KEY"), model, int(dimensions))


def _key(variable: str) -> str:
    key = os.environ.get(variable, "").strip()
    if not _KEY.fullmatch(key):
        problem = "holds characters that no key has" if key else "is not set"
        raise BadSettings(f"RushDB is turned on, but {variable} {problem}")
    return key


def _url(variable: str, default: str) -> str:
    url = os.environ.get(variable, "").strip() or default
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or not url.isprintable() or set(url) & set("@?# "):
        raise BadSettings(f"{variable} must be an http or https URL, without a password or a query")
    return url


_schedulers: "weakref.WeakKeyDictionary[Engine, SearchScheduler]" = weakref.WeakKeyDictionary()


def _sync_if_on(account: RushAccount, engine: Engine) -> None:
    if engine.settings.rushdb:
        account.sync(engine)


def _worker(ctx: RequestContext) -> "SyncWorker":
    from ...features.sync.worker import worker_for

    return worker_for(ctx.engine, RUSHDB.name, partial(_sync_if_on, from_environment()))


def _search_for(
    ctx: RequestContext, session: Session, prompt: str
) -> "tuple[SearchScheduler, RushSearch]":
    from .recall import RushSearch, SearchScheduler

    platform, profile = session.conversation.platform or "", session.conversation.profile
    search = RushSearch(from_environment(), session.viewer, platform, profile, prompt)
    return _schedulers.setdefault(ctx.engine, SearchScheduler()), search


def _start(ctx: RequestContext, _: Session) -> None:
    if ctx.settings.rushdb:
        _worker(ctx).nudge()


def _recall(ctx: RequestContext, conversation: Session, prompt: str) -> None:
    if ctx.settings.rushdb:
        scheduler, search = _search_for(ctx, conversation, prompt)
        scheduler.recall(ctx.engine, search)


def _after_turn(ctx: RequestContext, conversation: Session, prompt: str) -> None:
    _start(ctx, conversation)
    if ctx.settings.rushdb and prompt:
        scheduler, search = _search_for(ctx, conversation, prompt)
        scheduler.warm(ctx.engine, search)


def _flush(ctx: RequestContext, conversation: Session) -> None:
    if ctx.settings.rushdb:
        _worker(ctx).flush()


RUSHDB = SessionHooks(
    "rushdb", at_start=_start, before_recall=_recall, after_turn=_after_turn, at_end=_flush
)
