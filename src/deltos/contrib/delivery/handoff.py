"""The one call to a sink, and what can be known of its outcome."""

import contextvars
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future

from ...model.errors import DeltosError
from .results import Envelope, Handoff

#: Answers `{"status": "received", "body_sha256": …}` with the hash of the body that it holds.
Sink = Callable[[Envelope], object]


def hand_over(envelope: Envelope, sink: Sink, timeout: float | None) -> Handoff:
    """There is no retry: a sink that failed to answer may have acted all the same."""
    try:
        reply = sink(envelope) if timeout is None else _within(timeout, lambda: sink(envelope))
    except TimeoutError:
        return Handoff("unknown", "sink_timeout")
    except Exception as error:  # the application's code
        is_explained = isinstance(error, DeltosError | OSError)
        return Handoff(
            "unknown", "sink_exception", str(error) if is_explained else type(error).__name__
        )
    if not (
        isinstance(reply, Mapping)
        and reply.get("status") == "received"
        and isinstance(received := reply.get("body_sha256"), str)
    ):
        return Handoff("unknown", "sink_ack_invalid")
    if received.lower() != envelope.body_sha256:
        return Handoff("unknown", "sink_hash_mismatch")
    return Handoff("acknowledged")


def _within(seconds: float, call: Callable[[], object]) -> object:
    """A call cannot be stopped, so it is left to a thread that does not hold up the exit."""
    outcome: Future[object] = Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except Exception as error:
            outcome.set_exception(error)

    context = contextvars.copy_context()
    threading.Thread(target=context.run, args=(run,), name="deltos-sink", daemon=True).start()
    return outcome.result(seconds)
