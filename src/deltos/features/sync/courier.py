"""Exchanging with a remote on a thread that no turn waits for."""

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

#: One exchange. It must not hold the engine, whose end is what ends the courier.
Trip = Callable[[Engine], object]

FLUSH_SECONDS = 2.0
#: Turns that follow each other closely share a trip.
_GAP_SECONDS = 1.0
_LONGEST_BACK_OFF = 300.0


def back_off(failures: int) -> float:
    """Seconds to stay away: doubling, and spread so that machines do not return together."""
    return min(_LONGEST_BACK_OFF, 2.0 ** min(failures, 16)) * random.uniform(0.5, 1.0)


class SyncWorker:
    """Makes a trip when asked to, every `sync_interval` otherwise, and later after a failure."""

    def __init__(self, engine: Engine, name: str, trip: Trip) -> None:
        self.trip = trip
        self._name = name
        self._engine = weakref.ref(engine)
        self._changed = threading.Condition()
        self._asked = self._served = self._failures = 0
        self._earliest = 0.0
        self._due = math.inf
        self._stopped = False
        self._thread = threading.Thread(target=self._run, name=f"deltos-{name}", daemon=True)
        self._thread.start()
        weakref.finalize(engine, self._dismiss).atexit = False

    def nudge(self) -> None:
        """Have a trip made soon, but not before a back-off has passed."""
        with self._changed:
            self._asked += 1
            self._leave_by(self._earliest)

    def flush(self) -> None:
        """Have a trip made now, and wait for its end, but no longer than `FLUSH_SECONDS`."""
        self._hurry(FLUSH_SECONDS)

    def finish(self, seconds: float) -> None:
        """Make any trip that was asked for, unless the remote is failing, and then no more."""
        deadline = time.monotonic() + seconds
        if self._served < self._asked and not self._failures:
            self._hurry(seconds)
        self._dismiss()
        self._thread.join(max(0.0, deadline - time.monotonic()))

    def _hurry(self, seconds: float) -> None:
        with self._changed:
            self._asked += 1
            wanted = self._asked
            self._leave_by(0.0)
            self._changed.wait_for(lambda: self._served >= wanted or self._stopped, seconds)

    def _dismiss(self) -> None:
        with self._changed:
            self._stopped = True
            self._changed.notify_all()

    def _leave_by(self, moment: float) -> None:
        if moment < self._due:
            self._due = moment
            self._changed.notify_all()

    def _run(self) -> None:
        while (asked := self._wait_until_due()) is not None:
            interval = self._travel()
            with self._changed:
                now = time.monotonic()
                self._served = asked
                self._failures = 0 if interval else self._failures + 1
                self._earliest = now + (_GAP_SECONDS if interval else back_off(self._failures))
                if self._due != 0.0:  # no flush is waiting
                    self._due = (
                        now + interval if interval and asked == self._asked else self._earliest
                    )
                self._changed.notify_all()

    def _wait_until_due(self) -> int | None:
        """The number of the last request that the coming trip serves. `None` means stop."""
        with self._changed:
            while not self._stopped and (left := self._due - time.monotonic()) > 0:
                self._changed.wait(min(left, threading.TIMEOUT_MAX))
            self._earliest = self._due = math.inf  # until this trip's outcome is known
            return None if self._stopped else self._asked

    def _travel(self) -> float | None:
        """The seconds until the next trip, or `None` after a failure."""
        engine = self._engine()
        if engine is None:
            return None
        try:
            self.trip(engine)
            return engine.settings.sync_interval
        except (RemoteFailure, Conflict):
            return None  # `status` has it from the bookmark, until a trip succeeds.
        except Exception as error:  # a thread has nobody to raise to
            incidents.record(engine.path, self._name, error)
            return None


_couriers: weakref.WeakKeyDictionary[Engine, dict[str, SyncWorker]] = weakref.WeakKeyDictionary()
_lock = threading.Lock()


def worker_for(engine: Engine, name: str, trip: Trip) -> SyncWorker:
    """The one courier of this name for `engine`, which makes `trip` from now on."""
    with _lock:
        named = _couriers.setdefault(engine, {})
        if name not in named:
            named[name] = SyncWorker(engine, name, trip)
        named[name].trip = trip
        return named[name]


@atexit.register
def finish_all() -> None:
    """Hermes may store a last turn after it has ended the session."""
    with _lock:
        leaving = [each for named in list(_couriers.values()) for each in named.values()]
        _couriers.clear()
    deadline = time.monotonic() + FLUSH_SECONDS
    for each in leaving:
        each.finish(max(0.0, deadline - time.monotonic()))
