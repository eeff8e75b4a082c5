"""Searching RushDB within a turn's budget. What comes too late is there for the next turn."""

import threading
import time
from dataclasses import dataclass
from functools import partial

from ...features.sync.bookmarks import Checkpoint, DeadLetter, Direction
from ...features.sync.courier import back_off
from ...model.errors import InvalidInput, RemoteFailure, StoreBusy
from ...model.people import Viewer
from ...runtime import incidents
from ...runtime.engine import Engine
from .account import Account
from .client import Client
from .contract import Label, Scope
from .hits import read_hit
from .intake import Intake

#: How long a turn waits, and how long the search may go on without it.
BUDGET_SECONDS = 0.3
SEARCH_SECONDS = 2.0

_DURING = "RushDB recall"
_AT_ONCE = 2
_MAX_REPORTED = 100


@dataclass(frozen=True, slots=True)
class Search:
    account: Account
    viewer: Viewer
    platform: str
    profile: str
    prompt: str

    @property
    def scope(self) -> Scope:
        return Scope.of(self.viewer.audience, self.platform, self.profile, self.account.salt)


class Searches:
    """Those of one store: two at a time, and none that a turn waits for while RushDB is away."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._running: dict[Search, threading.Event] = {}
        self._last: Search | None = None
        self._failures = 0
        self._not_before = 0.0
        self._is_prompt = True

    def recall(self, engine: Engine, search: Search) -> None:
        done = self._start(engine, search)
        if done and self._is_prompt:
            done.wait(BUDGET_SECONDS)

    def warm(self, engine: Engine, search: Search) -> None:
        """After a turn whose prompt was not searched for: the next one is likely on its topic."""
        if search != self._last:
            self._start(engine, search)

    def _start(self, engine: Engine, search: Search) -> threading.Event | None:
        with self._lock:
            if search in self._running:
                return self._running[search]
            if len(self._running) >= _AT_ONCE or time.monotonic() < self._not_before:
                return None
            self._last = search
            done = self._running[search] = threading.Event()
        engine.background.start(f"rushdb-{id(done)}", partial(self._run, engine, search))
        return done

    def _run(self, engine: Engine, search: Search) -> None:
        try:
            fetch(engine, search)
            self._failures, self._is_prompt = 0, True
        except StoreBusy:
            self._last = None
        except Exception as error:  # reported under one name, whichever search it was
            self._failures, self._is_prompt = self._failures + 1, False
            self._not_before = time.monotonic() + back_off(self._failures)
            incidents.record(engine.path, _DURING, error)
        finally:
            with self._lock:
                self._running.pop(search).set()


def fetch(engine: Engine, search: Search) -> None:
    """Take in what RushDB finds for the prompt. Raises `RemoteFailure`."""
    store, scope = engine.store(create=True), search.scope
    failure: RemoteFailure | None = None
    with Client(search.account, SEARCH_SECONDS) as client:
        question = client.question(search.prompt)
        for label in Label:
            try:
                found = client.search(scope, label, question)
            except RemoteFailure as error:  # One label may lack an index while the other has one.
                if failure:
                    raise
                failure = error
                continue
            if found:
                _take_in(Checkpoint(store, search.account.name), search, label, found)
    if failure:
        incidents.record(engine.path, _DURING, failure)
    engine.embed_soon()


def _take_in(bookmark: Checkpoint, search: Search, label: Label, found: list[object]) -> None:
    reported = len(bookmark.asides())
    with bookmark.store.write(bookmark.arrival, timeout=SEARCH_SECONDS) as change:
        intake = Intake(change, bookmark.remote, search.viewer, search.profile)
        for each in found:
            try:
                if hit := read_hit(label, search.scope, each):
                    intake.take(hit)
            except InvalidInput as error:
                key = each.get("__id") if isinstance(each, dict) else None
                if reported < _MAX_REPORTED:
                    aside = DeadLetter(Direction.IN, f"{label} {ascii(key)[:80]}", str(error))
                    bookmark.set_aside(change.db, aside, 1)
