"""Where things are in a Hermes home. Each profile has its own."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Self

_STORE = Path("plugin-data", "deltos", "memory.db")


@dataclass(frozen=True, slots=True)
class Home:
    root: Path

    @classmethod
    def default(cls) -> Self:
        if chosen := os.environ.get("HERMES_HOME", "").strip():
            return cls(Path(chosen).expanduser())
        if sys.platform == "win32" and (local := os.environ.get("LOCALAPPDATA")):
            return cls(Path(local) / "hermes")
        return cls(Path.home() / ".hermes")

    @classmethod
    def around(cls, store: Path) -> Self | None:
        """The home whose store this is, if it is one's."""
        is_standard = store.parts[-len(_STORE.parts) :] == _STORE.parts
        return cls(store.parents[len(_STORE.parts) - 1]) if is_standard else None

    @property
    def store(self) -> Path:
        return self.root / _STORE

    @property
    def plugin(self) -> Path:
        return self.root / "plugins" / "deltos"

    @property
    def config(self) -> Path:
        return self.root / "config.yaml"

    @property
    def memories(self) -> Path:
        return self.root / "memories"

    @property
    def history(self) -> Path:
        return self.root / "state.db"

    @property
    def profile(self) -> str:
        return self.root.name if self.root.parent.name == "profiles" else "default"
