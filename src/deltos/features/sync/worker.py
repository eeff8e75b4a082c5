"""Syncing with a remote on a thread that no turn waits for."""

import atexit
import math
import random
import threading
import time
import weakref
from collections.abc import Callable

from ...model.errors import Conflict, RemoteFailure
from ...runtime import incidents
from ...runtime.engine import Engine

#: One sync. It must not hold the engine, since the worker stops when that is collected.
SyncJob = Callable[[Engine], object]

FLUSH_SECONDS = 2.0
#: Turns that follow each other closely share a sync.
_GAP_SECONDS = 1.0
_MAX_BACK_OFF = 300.0


def back_off(failures: int) -> float:
    """Return the seconds to wait after failures: doubling, with jitter to spread machines out."""
    return min(_MAX_BACK_OFF, 2.0 ** min(failures, 16)) * random.uniform(0.5, 1.0)


class SyncWorker:
    """A thread that syncs on request, every `sync_interval` otherwise, and backs off on failure."""

    def __init__(self, engine: Engine, name: str, job: SyncJob) -> None:
        self.job = job
        self._name = name
        self._engine = weakref.ref(engine)
        self._changed = threading.Condition()
        self._requested = self._completed = self._failures = 0
        self._earliest = 0.0
        self._due = math.inf
        self._stopped = False
        self._thread = threading.Thread(target=self._run, name=f"deltos-{name}", daemon=True)
        self._thread.start()
        weakref.finalize(engine, self._stop).atexit = False

    def nudge(self) -> None:
        """Request a sync soon, but not before a back-off has passed."""
        with self._changed:
            self._requested += 1
            self._schedule(self._earliest)

    def flush(self) -> None:
        """Sync now, and wait for the end for no longer than `FLUSH_SECONDS`."""
        self._run_now(FLUSH_SECONDS)

    def finish(self, seconds: float) -> None:
        """Run any sync that was requested, unless the remote is failing, and then stop."""
        deadline = time.monotonic() + seconds
        if self._completed < self._requested and not self._failures:
            self._run_now(seconds)
        self._stop()
        self._thread.join(max(0.0, deadline - time.monotonic()))

    def _run_now(self, seconds: float) -> None:
        with self._changed:
            self._requested += 1
            wanted = self._requested
            self._schedule(0.0)
            self._changed.wait_for(lambda: self._completed >= wanted or self._stopped, seconds)

    def _stop(self) -> None:
        with self._changed:
            self._stopped = True
            self._changed.notify_all()

    def _schedule(self, at: float) -> None:
        if at < self._due:
            self._due = at
            self._changed.notify_all()

    def _run(self) -> None:
        while (requested := self._wait_until_due()) is not None:
            interval = self._run_once()
            with self._changed:
                now = time.monotonic()
                self._completed = requested
                self._failures = 0 if interval else self._failures + 1
                self._earliest = now + (_GAP_SECONDS if interval else back_off(self._failures))
                if self._due != 0.0:  # no flush is waiting
                    self._due = (
                        now + interval
                        if interval and requested == self._requested
                        else self._earliest
                    )
                self._changed.notify_all()

    def _wait_until_due(self) -> int | None:
        """Wait for the next sync. Return the last request that it serves, or `None` to stop."""
        with self._changed:
            while not self._stopped and (left := self._due - time.monotonic()) > 0:
                self._changed.wait(min(left, threading.TIMEOUT_MAX))
            self._earliest = self._due = math.inf  # until this sync's outcome is known
            return None if self._stopped else self._requested

    def _run_once(self) -> float | None:
        """Run the job, and return the seconds until the next one, or `None` after a failure."""
        engine = self._engine()
        if engine is None:
            return None
        try:
            self.job(engine)
            return engine.settings.sync_interval
        except (RemoteFailure, Conflict):
            return None  # The checkpoint keeps it for `status`, until a sync succeeds.
        except Exception as error:  # a thread has nobody to raise to
            incidents.record(engine.path, self._name, error)
            return None


_workers: weakref.WeakKeyDictionary[Engine, dict[str, SyncWorker]] = weakref.WeakKeyDictionary()
_lock = threading.Lock()


def worker_for(engine: Engine, name: str, job: SyncJob) -> SyncWorker:
    """Return the engine's one worker of this name, which runs `job` from now on."""
    with _lock:
        named = _workers.setdefault(engine, {})
        if name not in named:
            named[name] = SyncWorker(engine, name, job)
        named[name].job = job
        return named[name]


@atexit.register
def finish_all() -> None:
    """Finish every worker's pending sync. A host may store a turn after it has ended a session."""
    with _lock:
        workers = [each for named in list(_workers.values()) for each in named.values()]
        _workers.clear()
    deadline = time.monotonic() + FLUSH_SECONDS
    for each in workers:
        each.finish(max(0.0, deadline - time.monotonic()))
