"""Tokens for the HTTP API."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from ..runtime import tokens
from ..runtime.tokens import Grant
from .base import Call, Effect, Name, Params, Positional, operation


class Confinement(Params):
    peer: Name | None = Field(None, description="Act as this person, and see only what they may")
    workspace: Name | None = Field(None, description="Reach only this workspace")
    read_only: bool = Field(False, description="Change nothing")

    def grant(self, call: Call, name: str) -> Grant:
        call.as_peer(self.peer)  # refuses a name that means nobody
        return Grant(name=name, peer=self.peer, workspace=self.workspace, read_only=self.read_only)


class NamedToken(Params):
    name: Annotated[Name, Positional()] = Field(description="What the token is for")


class AddToken(Confinement, NamedToken):
    pass


@dataclass(frozen=True, slots=True)
class Issued:
    name: str
    token: str
    note: str = "Copy it now. Only its hash is kept."


@operation("token add", Effect.WRITES)
def add_token(call: Call, params: AddToken) -> Issued:
    """Make a bearer token for `deltos serve`. A running server accepts it at once."""
    return Issued(params.name, tokens.issue(call.store.path, params.grant(call, params.name)))


@operation("token list")
def list_tokens(call: Call, params: Params) -> list[Grant]:
    """List the bearer tokens, and what each allows."""
    return tokens.issued(call.engine.path.resolve())


@operation("token revoke", Effect.WRITES)
def revoke_token(call: Call, params: NamedToken) -> Grant:
    """End a bearer token. A running server refuses it at once."""
    return tokens.revoke(call.engine.path.resolve(), params.name)
