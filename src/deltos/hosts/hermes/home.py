"""A Hermes home: where its files are, and what its config.yaml and its variables say."""

import json
import os
import re
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from ...model.errors import BadSettings
from ...model.records import CONVERSATIONAL, MIRROR_SOURCE, Record
from ...model.results import Concern, Finding
from ...model.settings import Settings
from ...runtime.host import Host
from ...runtime.settings_file import SettingsForm
from ...store import impressions
from ...store.files import change_stamp
from ...store.gate import Gate
from ...text.decoding import decode_utf8
from ..agents import AGENTS

_STORE = Path("plugin-data", "deltos", "memory.db")
#: The settings that the desktop app's form has fields for, in `config_schema.py`.
FORM_KEYS = (
    "recall_mode",
    "learning",
    "save_messages",
    "save_actions",
    "write_approval",
    "timezone",
    "context_budget",
    "project_scope",
    "recall_indicator",
    "semantic",
    "retention_days",
)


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

    @property
    def base(self) -> Path:
        """The default profile's folder, which also holds what all profiles share."""
        return self.root if self.profile == "default" else self.root.parent.parent

    @property
    def settings_form(self) -> SettingsForm:
        return SettingsForm(self.root / "deltos" / "config.json", FORM_KEYS)


_PLAIN_TIMEZONE = re.compile(
    r"""^timezone: +(?=\S)(['"]?)([\w/+-]*)\1(?: +#.*| *)\r?$""", re.MULTILINE
)
_PLAIN_PROVIDER = re.compile(
    r"""^memory: *\r?\n(?=( +)\w)(?:\1.*\n)*?\1provider: +(['"]?)(\w+)\2(?: +#.*| *)\r?$""",
    re.MULTILINE,
)
_ALLOWED = "_ALLOWED_USERS"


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
        raise BadSettings(
            f"{home.config}, line {line}: not valid YAML. Correct it with `hermes config edit`"
        ) from error
    return loaded if isinstance(loaded, dict) else {}


def memory_section(home: Home) -> dict[str, Any]:
    section = config(home).get("memory")
    return section if isinstance(section, dict) else {}


def provider_name(home: Home) -> str | None:
    """Return `memory.provider`. The usual spelling is read without YAML, which is slow to load."""
    text = config_text(home)
    if (plain := _PLAIN_PROVIDER.search(text)) and plain[3] == "deltos":
        return "deltos"
    return str(memory_section(home).get("provider") or "") or None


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


def loaded_variables(home: Home) -> Mapping[str, str]:
    """Return the variables that Hermes has loaded for a profile. Deltos never opens its `.env`.

    A gateway that serves several profiles keeps each one's in a scope. The process's own are
    those of the profile that started it.
    """
    scopes = sys.modules.get("agent.secret_scope")
    scope = getattr(scopes, "current_secret_scope", lambda: None)()
    inherited = os.environ if home == Home.default() else {}
    return inherited if scope is None else {**inherited, **scope}


def _allow_lists(variables: Mapping[str, str]) -> dict[str, list[str]]:
    """Return the entries of each `PLATFORM_ALLOWED_USERS`, by the platform's name."""
    names = (key.removesuffix(_ALLOWED) for key in variables if key.endswith(_ALLOWED))
    return {
        {"QQ": "qqbot"}.get(name, name.lower()): re.findall(
            r"[^,\s'\"]+", variables[name + _ALLOWED].split(" #")[0]
        )
        for name in names
        if "GROUP" not in name
    }


def _paired_accounts(home: Home, platform: str) -> list[str]:
    for folder in ("platforms/pairing", "pairing"):
        with suppress(OSError, ValueError, TypeError):
            approved = home.root / folder / f"{platform}-approved.json"
            return [str(each) for each in json.loads(approved.read_bytes())]
    return []


def allowed_accounts(
    home: Home, platform: str, variables: Mapping[str, str] | None = None
) -> list[str]:
    """Return the handles of the accounts that Hermes lets in on a platform, listed or paired."""
    lists = _allow_lists(variables or loaded_variables(home))
    listed = lists.get(platform) or lists.get("gateway", [])
    everyone = [*listed, *_paired_accounts(home, platform)]
    return list(dict.fromkeys(account_handle(home, f"{platform}:{each}") for each in everyone))


def sole_gateway_users(home: Home, variables: Mapping[str, str] | None = None) -> list[str]:
    """Return the handle of each platform's only allowed user, if no platform has several."""
    lists = _allow_lists(variables or loaded_variables(home))
    if any(len(users) > 1 or "*" in users for users in lists.values()):
        return []
    allowed = [
        allowed_accounts(home, name, variables)
        for name in lists
        if lists[name] and name != "gateway"
    ]
    return [] if any(len(each) > 1 for each in allowed) else [each[0] for each in allowed]


def account_handle(home: Home, typed: str) -> str:
    """Return an account as its platform's adapter spells it. People write phone numbers freely."""
    platform, _, account = typed.partition(":")
    if platform == "whatsapp" and "@lid" not in account:
        return f"{platform}:{whatsapp_account(home, account) or account}"
    if platform == "whatsapp_cloud":
        return f"{platform}:{account.removeprefix('+')}"
    return typed.lower() if platform == "email" else typed


def whatsapp_account(home: Home, sender: str) -> str | None:
    """Return the phone-number address of a WhatsApp sender, if it is known.

    A sender may come with a device's number, or under a `@lid`, which Hermes's bridge maps.
    """
    match = re.fullmatch(
        r"\+?([0-9][0-9 ()-]*)(?::[0-9]+)?(?:@(lid|s\.whatsapp\.net|c\.us))?", sender
    )
    if match is None:
        return None
    number = re.sub(r"[^0-9]", "", match[1])
    if match[2] != "lid":
        return f"{number}@s.whatsapp.net"
    for folder in ("platforms/whatsapp/session", "whatsapp/session"):
        with suppress(OSError, ValueError):
            mapping = home.root / folder / f"lid-mapping-{number}_reverse.json"
            phone = str(json.loads(mapping.read_bytes()))
            return None if "@lid" in phone else whatsapp_account(home, phone)
    return None


class ShellAwareHost(Host):
    """A host that recognises the shell of Hermes's agent, which can open any store by its path."""

    def is_agent_shell(self) -> bool:
        return bool(os.environ.get("HERMES_SESSION_ID"))

    def other_copies(self, gate: Gate, forgotten: Sequence[Record]) -> list[str]:
        return _in_coding_agents(gate, forgotten) or super().other_copies(gate, forgotten)


def _in_coding_agents(gate: Gate, forgotten: Sequence[Record]) -> list[str]:
    """Name the coding agents' conversations in which the records were said or shown."""
    shown = impressions.of_items(gate, (record.version for record in forgotten))
    ids = {each.session for each in shown} | {each.session for each in forgotten if each.session}
    sessions = list(filter(None, map(gate.people.session, sorted(ids))))
    notes = []
    for agent in AGENTS.values():
        own = [session.id for session in sessions if session.platform == agent.name]
        if own or any(record.source.startswith(agent.name) for record in forgotten):
            notes.append(
                f"{agent.title} keeps its own transcripts and memory files in {agent.home()}. "
                f"Remove it there{': ' * bool(own)}{', '.join(own[:10])}"
            )
    return notes


class HermesHost(ShellAwareHost):
    """The host of the store that lies in a Hermes home."""

    def __init__(self, home: Home) -> None:
        self.home = home
        self.settings_form = home.settings_form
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
        if (stamp := change_stamp(self._config_file)) is None:
            return inherited
        if self._timezone[0] != stamp:
            self._timezone = stamp, _configured_timezone(self.home)
        return self._timezone[1] or inherited

    def requires_approval(self) -> bool:
        return memory_flag(self.home, "write_approval", default=False)

    def can_embed(self) -> bool:
        from .installation import has_semantic

        return has_semantic(self.home)

    def account_handle(self, typed: str) -> str:
        return account_handle(self.home, typed)

    def findings(self, gate: Gate, settings: Settings) -> dict[str, Finding]:
        from .health import findings

        return findings(self.home, gate, settings)

    def slow_checks(self) -> list[Concern]:
        try:
            config(self.home)
        except BadSettings as error:
            return [Concern(str(error))]
        return []

    def wrongly_undone(self, gate: Gate) -> list[Sequence[Record]]:
        from .history import wrongly_undone

        return [turn.records for turn in wrongly_undone(self.home.history, gate)]

    def other_copies(self, gate: Gate, forgotten: Sequence[Record]) -> list[str]:
        notes = _in_coding_agents(gate, forgotten)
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
