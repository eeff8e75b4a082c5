"""A Hermes home: where its files are, and what its config.yaml and .env say."""

import os
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from ...model.errors import BadSettings
from ...model.records import CONVERSATIONAL, MIRROR_SOURCE, Record
from ...model.results import Finding
from ...model.settings import Settings
from ...runtime.host import Host
from ...store.gate import Gate
from ...text.decoding import decode_utf8

_STORE = Path("plugin-data", "deltos", "memory.db")


@dataclass(frozen=True, slots=True)
class Home:
    """The folder of one Hermes profile, and the places of the files in it."""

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
        """Return the home that this store lies in, if it lies in one."""
        is_standard = store.parts[-len(_STORE.parts) :] == _STORE.parts
        return cls(store.parents[len(_STORE.parts) - 1]) if is_standard else None

    @classmethod
    def meant_by(cls, store: Path, named: Path | None = None) -> Self:
        """Return the home for a command about Hermes: `named`, the store's own, or the default."""
        return cls(named.expanduser().absolute()) if named else cls.around(store) or cls.default()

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


_PLAIN_TIMEZONE = re.compile(
    r"""^timezone: +(?=\S)(['"]?)([\w/+-]*)\1(?: +#.*| *)\r?$""", re.MULTILINE
)
_ALLOWED = re.compile(r"^\s*(?:export\s+)?([A-Z_]+)_ALLOWED_USERS\s*=(.*)$", re.MULTILINE)


def config_text(home: Home) -> str:
    try:
        return decode_utf8(home.config.read_bytes())
    except FileNotFoundError:
        return ""
    except OSError as error:
        raise BadSettings(f"cannot read {home.config}: {error.strerror}") from error


def config(home: Home) -> dict[str, Any]:
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    loader = YAML(typ="safe", pure=True)
    loader.allow_duplicate_keys = True
    try:
        loaded = loader.load(config_text(home))
    except YAMLError as error:
        line = getattr(getattr(error, "problem_mark", None), "line", 0) + 1
        raise BadSettings(f"{home.config}, line {line}: not valid YAML") from error
    return loaded if isinstance(loaded, dict) else {}


def memory_section(home: Home) -> dict[str, Any]:
    section = config(home).get("memory")
    return section if isinstance(section, dict) else {}


def memory_flag(home: Home, key: str, default: bool) -> bool:
    """Read a switch under `memory:`, parsing the file only if some line could change the answer."""
    changed = "false|no|off" if default else "true|yes|on"
    if not re.search(rf"\b{key}['\"]?:\s*['\"]?(?:{changed})", config_text(home), re.IGNORECASE):
        return default
    return str(memory_section(home).get(key, default)).lower() in ("true", "yes", "on")


def _configured_timezone(home: Home) -> str | None:
    """Read the key `timezone`. The usual spelling is read without YAML, which is slow to load."""
    try:
        text = config_text(home)
        if plain := _PLAIN_TIMEZONE.findall(text):
            return str(plain[-1][1]) if plain[-1][1] not in ("", "null") else None
        value = config(home).get("timezone") if "timezone" in text else None
    except BadSettings:
        return None  # Hermes ignores a file that it cannot read, too.
    return value.strip() or None if isinstance(value, str) else None


def sole_gateway_users(home: Home) -> list[str]:
    """Return the handle of each platform's only allowed user, if no platform has several."""
    try:
        text = decode_utf8((home.root / ".env").read_bytes())
    except OSError:
        return []
    allowed = {
        platform.lower(): [user for user in re.split(r"[,\s'\"]+", users.split(" #")[0]) if user]
        for platform, users in _ALLOWED.findall(text)
        if "GROUP" not in platform
    }
    if any(len(users) > 1 or "*" in users for users in allowed.values()):
        return []
    return [
        f"{platform}:{users[0]}"
        for platform, users in allowed.items()
        if users and platform != "gateway"
    ]


class ShellAwareHost(Host):
    """A host that recognises the shell of Hermes's agent, which can open any store by its path."""

    def is_agent_shell(self) -> bool:
        return bool(os.environ.get("HERMES_SESSION_ID"))


class HermesHost(ShellAwareHost):
    """The host of the store that lies in a Hermes home."""

    def __init__(self, home: Home) -> None:
        self.home = home
        self._config_file = home.config
        self._timezone: tuple[object, str | None] = None, None

    @property
    def profile(self) -> str:
        return self.home.profile

    def timezone(self) -> str | None:
        inherited = os.environ.get("HERMES_TIMEZONE", "").strip() or None
        # Hermes puts the variable first. But a gateway sets it from the profile that it was
        # started in, so it does not speak for the other profiles that the process serves.
        if inherited and self.home == Home.default():
            return inherited
        try:
            status = self._config_file.stat()
        except OSError:
            return inherited
        stamp = status.st_mtime_ns, status.st_size, status.st_ino
        if self._timezone[0] != stamp:
            self._timezone = stamp, _configured_timezone(self.home)
        return self._timezone[1] or inherited

    def requires_approval(self) -> bool:
        return memory_flag(self.home, "write_approval", default=False)

    def findings(self, gate: Gate, settings: Settings) -> dict[str, Finding]:
        from .health import findings

        return findings(self.home, gate, settings)

    def wrongly_undone(self, gate: Gate) -> list[Sequence[Record]]:
        from .history import wrongly_undone

        return [turn.records for turn in wrongly_undone(self.home.history, gate)]

    def other_copies(self, forgotten: Sequence[Record]) -> list[str]:
        notes = []
        if sessions := {
            r.session for r in forgotten if r.session and r.source.startswith("hermes")
        }:
            notes.append(
                "Hermes keeps its own history. Remove it there with `hermes sessions delete ID`, "
                f"for: {', '.join(sorted(sessions)[:10])}"
            )
        if any(record.source in (MIRROR_SOURCE, "hermes-markdown") for record in forgotten):
            notes.append(
                "It is also in Hermes's USER.md or MEMORY.md. "
                "Remove it with Hermes's `memory` tool, or edit the file."
            )
        elif any(record.kind in CONVERSATIONAL for record in forgotten):
            notes.append(
                "If Hermes noted it in USER.md or MEMORY.md in other words, remove it there."
            )
        return notes
