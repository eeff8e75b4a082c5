"""One store with its settings, caches and background threads, as every adapter holds it."""

import atexit
import threading
import weakref
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import tzinfo
from functools import cached_property, partial
from pathlib import Path
from time import sleep
from typing import TYPE_CHECKING, Literal

from ..model import time
from ..model.errors import BadSettings, DeltosError, ModelUnavailable, StoreBusy
from ..model.people import OPERATOR
from ..model.settings import Settings
from ..retrieval.dense import WORDS_ONLY, DenseRetriever, ModelRetriever, is_installed
from ..retrieval.embedding_models import is_present
from ..store import dating, index, vectors
from ..store.files import change_stamp
from ..store.ledger import LedgerPlacement
from ..store.store import Store
from . import incidents, settings_file
from .host import Host

if TYPE_CHECKING:
    from ..store.index_reader import ViewCache


class Background:
    """Runs named jobs, each on a thread that lives only while it has work.

    An idle process therefore holds no threads, even for providers that were never shut down.
    """

    def __init__(self, on_failure: Callable[[str, Exception], None]) -> None:
        self._on_failure = on_failure
        self._lock = threading.Lock()
        self._threads: dict[str, threading.Thread] = {}
        self._due: dict[str, Callable[[], object]] = {}

    def start(self, name: str, job: Callable[[], object]) -> None:
        """Run `job` soon. If one of this name is running, run it once more afterwards."""
        with self._lock:
            self._due[name] = job
            if name not in self._threads:
                thread = threading.Thread(
                    target=self._run, args=(name,), name=f"deltos-{name}", daemon=True
                )
                thread.start()
                self._threads[name] = thread

    def wait(self, name: str, seconds: float | None = None) -> bool:
        """Wait up to `seconds` for the job, and say whether it has ended."""
        if thread := self._threads.get(name):
            thread.join(seconds)
        return thread is None or not thread.is_alive()

    def _run(self, name: str) -> None:
        while True:
            with self._lock:
                job = self._due.pop(name, None)
                if job is None:
                    del self._threads[name]
                    return
            try:
                job()
            except Exception as error:  # a thread has nobody to raise to
                self._on_failure(name, error)


@dataclass(frozen=True, slots=True)
class UserZone:
    """The user's time zone, and where it was found."""

    zone: tzinfo
    source: Literal["setting", "host", "machine"]
    #: The source and the name of each zone that was passed over because it does not exist.
    unknown: tuple[tuple[str, str], ...]


def _choose_zone(setting: str | None, hosts: str | None) -> UserZone:
    unknown: list[tuple[str, str]] = []
    if setting:
        if zone := time.find_zone(setting):
            return UserZone(zone, "setting", ())
        unknown.append(("setting", setting))
    if hosts:
        if zone := time.find_zone(hosts):
            return UserZone(zone, "host", tuple(unknown))
        unknown.append(("host", hosts))
    return UserZone(time.machine_zone(), "machine", tuple(unknown))


EMBEDDING = "embedding"
_REINDEXING = "reindexing"
#: Between two batches, so that a live turn can take the lock.
_REINDEXING_PAUSE_SECONDS = 0.01
_EXIT_WAIT_SECONDS = 5.0
#: A first turn needs the profile and the statements most, and `hermes -z` has no other.
MODEL_WAIT_SECONDS = 2.0


class Engine:
    """One store with its settings, retriever and background threads.

    It opens the store on first use, and again after a failure, and is safe to share between
    threads. A `resident` engine serves live turns: it loads the model and embeds in the
    background, where any other does both when asked.
    """

    def __init__(self, path: Path, host: Host | None = None, *, resident: bool = False) -> None:
        self.path = path.expanduser().absolute()
        self.host = host or Host()
        self.resident = resident
        self.background = Background(partial(incidents.record, self.path))
        self._lock = threading.RLock()
        self._store: Store | None = None
        form = self.host.settings_form
        self._settings_files = [settings_file.path_for(self.path), *([form.path] if form else [])]
        self._settings: tuple[object, Settings] | None = None
        self._retriever: tuple[Settings, DenseRetriever] | None = None
        self._zone: tuple[object, UserZone] | None = None
        self._claim: object = None
        self._is_closing = False
        self._stopping = self._has_waited = False

    @cached_property
    def view_cache(self) -> "ViewCache":
        from ..store.index_reader import ViewCache  # A host may load us only to list us.

        return ViewCache()

    @property
    def settings(self) -> Settings:
        """The settings as config.json, and the host's settings screen, have them now."""
        stamp = [change_stamp(path) for path in self._settings_files]
        if self._settings is None or self._settings[0] != stamp:
            self._settings = stamp, settings_file.load(self.path, self.host.settings_form)
        return self._settings[1]

    def update_settings(self, changes: Mapping[str, object], unset: str | None = None) -> Settings:
        """Change or unset settings, and return them all."""
        return settings_file.update(self.path, changes, unset, self.host.settings_form)

    @property
    def user_zone(self) -> UserZone:
        """The first zone that exists among the setting's, the host's and the machine's."""
        try:
            setting = self.settings.timezone
        except BadSettings:  # Whatever needs the other settings reports this.
            setting = self._settings[1].timezone if self._settings else None
        names = setting, self.host.timezone(), time.machine_zone_name()
        if self._zone is None or self._zone[0] != names:
            self._zone = names, _choose_zone(*names[:2])
        return self._zone[1]

    @property
    def zone(self) -> tzinfo:
        """The user's time zone."""
        return self.user_zone.zone

    def store(self, *, create: bool = False, placement: LedgerPlacement | None = None) -> Store:
        with self._lock:
            if self._store is None or placement:
                strict = self.settings.strict
                self._store = Store.open(
                    self.path, create=create, strict=strict, placement=placement
                )
            store, found = self._store, self.user_zone
            store.zone = found.zone
            # A chosen zone is put forward once, so processes that were given different ones
            # do not take turns. The machine's is put forward daily, until the other has lapsed.
            claim = found, found.source == "machine" and time.now().date()
            is_new, self._claim = claim != self._claim, claim
        if is_new:
            self._update_index(store, is_chosen=found.source != "machine")
        return store

    def finish_reindexing(self, *, adopt: bool = False) -> None:
        """Bring the index up to date now. `adopt` moves it to this zone, whoever uses another."""
        store = self.store()
        with store.write_state() as writer:
            if dating.should_adopt(writer.gate, is_chosen=adopt):
                dating.adopt(writer)
        self._reindex(store)

    def retriever(self) -> DenseRetriever:
        settings = self.settings
        with self._lock:
            if self._retriever is None or self._retriever[0] is not settings:
                self._retriever = settings, self._choose_retriever(settings)
            return self._retriever[1]

    def embed_soon(self) -> None:
        """Have the model loaded and new records embedded, without waiting for either."""
        retriever, settings = self.retriever(), self.settings
        if isinstance(retriever, ModelRetriever) and (
            settings.embedding_url or is_present(settings.embedding_model)
        ):
            _embedding.add(self)
            self._stopping = False
            self.background.start(EMBEDDING, partial(self._embed, retriever))

    def await_model(self) -> None:
        """Give a model that is on disk a moment to load. Only the first call of a process waits."""
        retriever, is_first = self.retriever(), not self._has_waited
        self._has_waited = True
        if is_first and self.resident and isinstance(retriever, ModelRetriever):
            self.embed_soon()
            if not self.background.wait(EMBEDDING, 0):
                retriever.is_ready.wait(MODEL_WAIT_SECONDS)

    def release(self) -> None:
        """Close idle connections. Other holders of the engine, and its background work, go on."""
        if self._store:
            self._store.close()

    def close(self) -> None:
        """Stop embedding after the current batch, and release the store's connections."""
        self._stopping = True
        self._is_closing = True
        self.background.wait(_REINDEXING, _EXIT_WAIT_SECONDS)
        self._is_closing, self._claim = False, None
        self.background.wait(EMBEDDING, _EXIT_WAIT_SECONDS)
        with self._lock:
            if self._store:
                self._store.close()
            self._store = self._retriever = None

    def _update_index(self, store: Store, *, is_chosen: bool) -> None:
        """Bring the index to the store's zone and format: a little now, and the rest later."""
        try:
            with store.read(OPERATOR) as gate:
                has_backlog = dating.has_backlog(gate) or index.has_backlog(gate)
                if not (has_backlog or dating.should_adopt(gate, is_chosen=is_chosen)):
                    return
            with store.write_state(timeout=0) as writer:
                if dating.should_adopt(writer.gate, is_chosen=is_chosen):
                    dating.adopt(writer)
                has_more = dating.redate(writer) or index.has_backlog(writer.gate)
        except StoreBusy:
            self._claim = None  # The next use tries again.
        except DeltosError:
            return  # A store that cannot be written still answers, a day out at worst.
        else:
            if has_more:
                self.background.start(_REINDEXING, partial(self._reindex, store))

    def _reindex(self, store: Store) -> None:
        while not self._is_closing:
            with store.write_state() as writer:
                if not (index.refresh(writer) or dating.redate(writer)):
                    return
            sleep(_REINDEXING_PAUSE_SECONDS)

    def _embed(self, retriever: ModelRetriever) -> None:
        try:
            if not self._stopping:
                retriever.work(lambda _: not self._stopping)
        except ModelUnavailable:
            return  # `degraded_reason` reports it with every search.

    def _choose_retriever(self, settings: Settings) -> DenseRetriever:
        if settings.semantic == "off":
            return WORDS_ONLY
        if is_installed(settings):
            return ModelRetriever(self.store(), settings, wait=not self.resident)
        with self.store().read(OPERATOR) as gate:
            expected = settings.semantic == "on" or vectors.model_name(gate) is not None
        if not expected:
            return WORDS_ONLY
        remedy = (
            "Hermes has it, so put `hermes` before this command"
            if self.host.can_embed()
            else "`deltos setup` puts it back"
        )
        return DenseRetriever(
            f"searched by words alone: the 'semantic' extra is missing from this Python; {remedy}"
        )


_residents: weakref.WeakValueDictionary[Path, Engine] = weakref.WeakValueDictionary()
_residents_lock = threading.Lock()
_embedding: weakref.WeakSet[Engine] = weakref.WeakSet()


def resident(path: Path, host: Host) -> Engine:
    """Return the engine that this process's providers share for `path`, for as long as one
    holds it.
    """
    key = path.expanduser().resolve()
    with _residents_lock:
        engine = _residents.get(key)
        if engine is None:
            engine = _residents[key] = Engine(path, host, resident=True)
        return engine


@atexit.register
def _stop_embedding() -> None:
    """Stop all embedding before Python exits.

    A thread that is then inside the model's native code can abort the process.
    """
    for engine in list(_embedding):
        engine.close()


#: Long enough to load the model and the vectors. A backlog is worked off afterwards.
START_SECONDS = 5.0


def warm(engine: Engine, wait: float = 0.0) -> None:
    """Start loading and embedding. A fault is left for the next request to report."""
    with suppress(DeltosError):
        engine.embed_soon()
        engine.background.wait(EMBEDDING, wait)
