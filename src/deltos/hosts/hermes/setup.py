"""The settings that `hermes memory setup` asks about."""

import json
from collections.abc import Mapping
from typing import Any, Literal, get_args, get_origin

from ...model.settings import Settings
from ...runtime import settings_file
from .home import Home

_ASKED = (
    "recall_mode",
    "context_budget",
    "context_cadence",
    "save_messages",
    "project_scope",
    "user_peer",
    "aliases",
)


def questions(current: Settings) -> list[dict[str, Any]]:
    """Each defaults to its present value, so that pressing Enter changes nothing."""
    found = []
    for key in _ASKED:
        field, value = Settings.model_fields[key], getattr(current, key)
        shown = value if isinstance(value, str) else json.dumps(value)
        question: dict[str, Any] = {
            "key": key,
            "description": field.description,
            "default": "" if value in (None, {}) else shown,
        }
        if get_origin(field.annotation) is Literal:
            question["choices"] = list(get_args(field.annotation))
        elif field.annotation is bool:
            question["choices"] = ["true", "false"]
        found.append(question)
    return found


def save(values: Mapping[str, Any], home: Home) -> None:
    answers = {
        key: settings_file.from_text(key, value) if isinstance(value, str) else value
        for key, value in values.items()
        if key in Settings.model_fields and value != ""
    }
    settings_file.update(home.store, answers)
