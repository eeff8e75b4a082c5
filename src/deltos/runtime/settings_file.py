"""Reading and changing the settings in config.json, beside the store."""

import difflib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from ..model.errors import BadSettings
from ..model.settings import Settings
from ..model.time import find_zone, unknown_zone
from ..store.files import write_atomically
from ..text.decoding import decode_utf8


def path_for(store: Path) -> Path:
    return store.with_name("config.json")


def load(store: Path) -> Settings:
    """Return the settings. What the file leaves unset may come from `DELTOS_<SETTING>`."""
    names = {key: f"DELTOS_{key.upper()}" for key in Settings.model_fields}
    inherited = {
        key: from_text(key, os.environ[name]) for key, name in names.items() if os.environ.get(name)
    }
    if inherited:
        _validated(inherited, "the environment's DELTOS_ variables")
    return _validated({**inherited, **given(store)}, str(path_for(store)))


def given(store: Path) -> dict[str, Any]:
    """Return the values in the file, without validating them."""
    path = path_for(store)
    try:
        text = decode_utf8(path.read_bytes())
        values = json.loads(text) if text.strip() else {}
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except OSError as error:
        raise BadSettings(f"cannot read {path}: {error.strerror}") from error
    except json.JSONDecodeError as error:
        raise BadSettings(f"{path}, line {error.lineno}: not JSON ({error.msg})") from error
    if not isinstance(values, dict):
        raise BadSettings(f"{path} must hold one JSON object of settings")
    return values


def update(store: Path, changes: Mapping[str, Any], unset: str | None = None) -> Settings:
    """Change or unset settings, and return them all. Nothing is written unless they are valid."""
    values = {key: value for key, value in {**given(store), **changes}.items() if key != unset}
    settings = _validated(values, "settings")
    if changes.get("timezone") and not find_zone(settings.timezone or ""):
        raise BadSettings(f"timezone: {unknown_zone(settings.timezone or '')}")
    stored = settings.model_dump(mode="json", include=set(values))
    write_atomically(path_for(store), json.dumps(stored, indent=2, ensure_ascii=False) + "\n")
    return settings


def from_text(key: str, text: str) -> Any:
    """Parse a value as it is typed: JSON for a map, and nothing or `null` for no value."""
    if Settings.model_fields[key].default is None and text.strip().lower() in ("", "null", "none"):
        return None
    if not text.lstrip().startswith(("{", "[")):
        return text
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise BadSettings(f"{key}: not JSON ({error.msg})") from error


def unknown(key: str) -> str:
    """Return the message for a setting that does not exist, suggesting the nearest one."""
    close = difflib.get_close_matches(key, Settings.model_fields, n=1)
    hint = f"did you mean {close[0]!r}?" if close else "`deltos config` lists them"
    return f"there is no setting {key!r}; {hint}"


def _validated(values: Mapping[str, Any], where: str) -> Settings:
    try:
        return Settings.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        cause = unknown(key) if first["type"] == "extra_forbidden" else f"{key}: {first['msg']}"
        raise BadSettings(f"{where}: {cause}") from error
