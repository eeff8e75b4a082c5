"""Reading and changing the settings in config.json, beside the store."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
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


#: The key under which a form's file keeps the values that Deltos last wrote there.
_LAST_WRITTEN = "_last_written"


@dataclass(frozen=True, slots=True)
class SettingsForm:
    """The file that a host's settings screen reads and writes without telling Deltos.

    What was changed there since Deltos last wrote it overrides config.json, until the next
    `update` moves it there. So the screen, `deltos config` and an editor can all be used.
    """

    path: Path
    keys: tuple[str, ...]

    def edits(self, *, is_new_store: bool = False) -> tuple[dict[str, Any], list[str]]:
        """Return the valid changes, with `None` for a cleared field, and why others are ignored.

        A cloned profile has this file and no config.json, so there every value is a change.
        """
        try:
            values = _read(self.path)
        except BadSettings as error:
            return {}, [str(error)]
        written = values.get(_LAST_WRITTEN)
        written = written if isinstance(written, dict) and not is_new_store else {}
        edits, problems = {}, []
        for key in self.keys:
            if (value := values.get(key)) != written.get(key):
                try:
                    _validated({} if value is None else {key: value}, str(self.path))
                    edits[key] = value
                except BadSettings as error:
                    problems.append(str(error))
        return edits, problems

    def show(self, values: Mapping[str, Any]) -> None:
        """Make the screen show these settings."""
        shown = {key: values[key] for key in self.keys if values.get(key) is not None}
        if shown or self.path.exists():
            _write(self.path, {**shown, _LAST_WRITTEN: shown})


def load(store: Path, form: SettingsForm | None = None) -> Settings:
    """Return the settings. What the file leaves unset may come from `DELTOS_<SETTING>`."""
    names = {key: f"DELTOS_{key.upper()}" for key in Settings.model_fields}
    inherited = {
        key: from_text(key, os.environ[name]) for key, name in names.items() if os.environ.get(name)
    }
    if inherited:
        _validated(inherited, "the environment's DELTOS_ variables")
    return _validated({**inherited, **given(store, form)}, str(path_for(store)))


def given(store: Path, form: SettingsForm | None = None) -> dict[str, Any]:
    """Return the values that the user has chosen, without validating those in config.json."""
    path = path_for(store)
    values = _read(path)
    for key, value in (form.edits(is_new_store=not path.exists())[0] if form else {}).items():
        if value is None:
            values.pop(key, None)
        else:
            values[key] = value
    return values


def _write(path: Path, values: Mapping[str, Any]) -> None:
    write_atomically(path, json.dumps(values, indent=2, ensure_ascii=False) + "\n")


def _read(path: Path) -> dict[str, Any]:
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


def update(
    store: Path,
    changes: Mapping[str, Any],
    unset: str | None = None,
    form: SettingsForm | None = None,
) -> Settings:
    """Change or unset settings, and return them all. Nothing is written unless they are valid."""
    values = {
        key: value for key, value in {**given(store, form), **changes}.items() if key != unset
    }
    settings = _validated(values, "settings")
    if changes.get("timezone") and not find_zone(settings.timezone or ""):
        raise BadSettings(f"timezone: {unknown_zone(settings.timezone or '')}")
    stored = settings.model_dump(mode="json", include=set(values))
    _write(path_for(store), stored)
    if form:
        form.show(stored)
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
    import difflib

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
