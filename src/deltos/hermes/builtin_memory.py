"""Keeping one conversation's view of MEMORY.md and USER.md."""

from ..capture import mirror
from ..capture.mirror import FILES, MemoryWrite
from ..runtime.engine import Engine
from ..runtime.hermes_config import memory_flag
from ..runtime.home import Home
from ..store.changeset import ChangeMeta
from ..text.folding import normalise

_SWITCHES = {"memory": "memory_enabled", "user": "user_profile_enabled"}
_MIRRORING = ChangeMeta("capture", "mirror")


class BuiltinMemory:
    def __init__(self, engine: Engine, home: Home) -> None:
        self._engine = engine
        self._home = home
        self._stamps: dict[str, object] = {}
        #: Reported writes that the store was too busy to take.
        self._reports: list[tuple[str, MemoryWrite]] = []
        #: The entries that the model has in its prompt, normalised.
        self.held: frozenset[str] = frozenset()

    def snapshot(self) -> None:
        """Hermes reads the files when it builds the system prompt, and not again."""
        self.held = frozenset(
            normalise(entry)
            for target, file in FILES.items()
            for entry in mirror.read_entries(self._home.memories / file) or ()
            if memory_flag(self._home, _SWITCHES[target], default=True)
        )

    def report(self, target: str, report: MemoryWrite) -> None:
        if target in FILES:
            self.held |= {normalise(report.content)}
            self._reports.append((FILES[target], report))

    def follow(self, timeout: float) -> None:
        """Costs two `stat` calls while nothing changes."""
        while self._reports:
            self._follow(*self._reports[0], timeout)
            del self._reports[:1]
        for file in FILES.values():
            if self._stamp(file) != self._stamps.get(file):
                self._follow(file, None, timeout)

    def _follow(self, file: str, report: MemoryWrite | None, timeout: float) -> None:
        store, stamp = self._engine.store(create=True), self._stamp(file)
        entries = mirror.read_entries(self._home.memories / file)
        with store.read() as gate:
            if entries is None:
                entries = mirror.after_report(gate, file, report) if report else []
            in_step = mirror.is_in_step(gate, file, entries)
        if report or not in_step:
            with store.write(_MIRRORING, timeout=timeout) as change:
                mirror.follow(change, file, entries, report)
        self._stamps[file] = stamp

    def _stamp(self, file: str) -> object:
        try:
            status = (self._home.memories / file).stat()
        except OSError:
            return None
        return status.st_mtime_ns, status.st_size, status.st_ino
