"""Reading a Hermes home's config.yaml and .env, whether or not Hermes is installed."""

import re
from typing import Any

from ..model.errors import BadSettings
from ..text.decoding import decode_utf8
from .home import Home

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
    """A switch under `memory:`. The file is parsed only if some line could change the answer."""
    changed = "false|no|off" if default else "true|yes|on"
    if not re.search(rf"\b{key}['\"]?:\s*['\"]?(?:{changed})", config_text(home), re.IGNORECASE):
        return default
    return str(memory_section(home).get(key, default)).lower() in ("true", "yes", "on")


def wants_write_approval(home: Home) -> bool:
    return memory_flag(home, "write_approval", default=False)


def sole_gateway_users(home: Home) -> list[str]:
    """The handle of each platform's only allowed user, if no platform has several."""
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
