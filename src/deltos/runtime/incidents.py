"""Failures that were caught so that a chat could go on. `status` shows them.

They go into a file of their own, since the store may be what failed.
"""

import json
import logging
import traceback
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from ..model import time
from ..model.errors import DeltosError
from ..store.files import side_file, write_atomically
from ..text.quoting import shorten
from ..text.secrets import remove_secrets

_MAX_INCIDENTS = 20

log = logging.getLogger("deltos")


@dataclass(frozen=True, slots=True)
class Incident:
    """A failure that was caught: when it last happened, during what, and how often."""

    at: str
    during: str
    message: str
    count: int = 1


def describe(error: BaseException) -> str:
    """Describe an error, repeating only Deltos's own messages: others might quote a chat."""
    if isinstance(error, DeltosError):
        return shorten(remove_secrets(str(error)), 500)
    frames = traceback.extract_tb(error.__traceback__)
    place = f" in {Path(frames[-1].filename).name}, line {frames[-1].lineno}" if frames else ""
    return f"unexpected {type(error).__name__}{place}"


def record(store: Path, during: str, error: BaseException) -> None:
    """Log a failure and keep it for `status`, counting repeats. A full disk is ignored."""
    message = describe(error)
    log.warning("%s failed: %s", during, message)
    earlier = recent(store)
    count = 1 + sum(i.count for i in earlier if (i.during, i.message) == (during, message))
    others = [i for i in earlier if (i.during, i.message) != (during, message)]
    latest = Incident(time.iso(time.now().replace(microsecond=0)), during, message, count)
    with suppress(OSError):
        kept = [asdict(incident) for incident in (*others[1 - _MAX_INCIDENTS :], latest)]
        write_atomically(side_file(store, "incidents"), json.dumps(kept))


def recent(store: Path) -> list[Incident]:
    try:
        return [Incident(**each) for each in json.loads(side_file(store, "incidents").read_bytes())]
    except (OSError, ValueError, TypeError):
        return []


def clear(store: Path) -> None:
    side_file(store, "incidents").unlink(missing_ok=True)
