"""Showing and changing settings."""

from typing import Annotated, Any

from pydantic import Field

from ..model.errors import BadSettings
from ..model.settings import Settings
from ..model.settings.sync import without_password
from ..runtime import settings_file
from .base import Effect, Params, Positional, RequestContext, operation


class ConfigParams(Params):
    key: Annotated[str | None, Positional()] = Field(None, description="A setting; all if left out")
    value: Annotated[str | None, Positional()] = Field(None, description="Its new value")
    unset: bool = Field(False, description="Put the setting back to its default")


class Values(dict[str, Any]):
    """Settings by name, with any password masked."""


@operation("config", Effect.WRITES)
def config(ctx: RequestContext, params: ConfigParams) -> Values:
    """Show the settings, or change one: `config context_budget 3000`."""
    key, path = params.key, ctx.engine.path
    if key is not None and key not in Settings.model_fields and not params.unset:
        raise BadSettings(settings_file.unknown(key))
    if key and params.unset:
        settings = settings_file.update(path, {}, unset=key)
    elif key and params.value is not None:
        settings = settings_file.update(path, {key: settings_file.from_text(key, params.value)})
    else:
        settings = ctx.settings
    values = settings.model_dump(mode="json", include={key} if key else None)
    for name in ("postgres_url", "embedding_url"):
        if values.get(name):
            values[name] = without_password(values[name])
    return Values(values)
