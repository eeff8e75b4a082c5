"""Work that no turn waits for."""

import threading
from collections.abc import Callable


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
        """Whether the job has ended within `seconds`."""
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
