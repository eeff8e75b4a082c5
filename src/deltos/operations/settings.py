"""Showing and changing settings, and the tokens of the HTTP API."""

from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field

from ..model.errors import BadSettings
from ..model.settings import Settings, without_password
from ..runtime import settings_file, tokens
from ..runtime.tokens import Grant
from .base import Effect, Name, Params, Positional, RequestContext, operation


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


class GrantParams(Params):
    peer: Name | None = Field(None, description="Act as this person, and see only what they may")
    workspace: Name | None = Field(None, description="Reach only this workspace")
    read_only: bool = Field(False, description="Change nothing")

    def grant(self, ctx: RequestContext, name: str) -> Grant:
        ctx.as_peer(self.peer)  # refuses a name that means nobody
        return Grant(name=name, peer=self.peer, workspace=self.workspace, read_only=self.read_only)


class NamedTokenParams(Params):
    name: Annotated[Name, Positional()] = Field(description="What the token is for")


class AddTokenParams(GrantParams, NamedTokenParams):
    pass


@dataclass(frozen=True, slots=True)
class IssuedToken:
    name: str
    token: str
    note: str = "Copy it now. Only its hash is kept."


@operation("token add", Effect.WRITES)
def add_token(ctx: RequestContext, params: AddTokenParams) -> IssuedToken:
    """Make a bearer token for `deltos serve`. A running server accepts it at once."""
    return IssuedToken(params.name, tokens.issue(ctx.store.path, params.grant(ctx, params.name)))


@operation("token list")
def list_tokens(ctx: RequestContext, params: Params) -> list[Grant]:
    """List the bearer tokens, and what each allows."""
    return tokens.issued(ctx.engine.path.resolve())


@operation("token revoke", Effect.WRITES)
def revoke_token(ctx: RequestContext, params: NamedTokenParams) -> Grant:
    """End a bearer token. A running server refuses it at once."""
    return tokens.revoke(ctx.engine.path.resolve(), params.name)
