"""Tokens for the HTTP API."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from ..runtime import tokens
from ..runtime.tokens import Grant
from .base import Effect, Name, Params, Positional, RequestContext, operation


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
