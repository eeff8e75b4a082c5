"""Bearer tokens for the HTTP API.

Each is a file beside the store, named by the token's hash. They stay out of the database, so that
restoring a backup cannot bring back a revoked one, and a damaged store still knows who is asking.
"""

import hashlib
import json
import secrets
from dataclasses import asdict, dataclass
from pathlib import Path

from ..model.errors import Conflict, NotFound
from ..model.people import Viewer
from ..store.files import side_file, write_atomically


@dataclass(frozen=True, slots=True, kw_only=True)
class Grant:
    """What a token allows. With no peer and no workspace, it is the operator's."""

    name: str
    peer: str | None = None
    workspace: str | None = None
    read_only: bool = False

    @property
    def viewer(self) -> Viewer:
        return Viewer(self.peer, workspace=self.workspace)

    @property
    def is_unlimited(self) -> bool:
        return self == Grant(name=self.name)


def generate() -> str:
    return f"deltos_{secrets.token_hex(24)}"


def issue(store: Path, grant: Grant) -> str:
    """Return a new token for `grant`. Only its hash is kept."""
    if any(known.name == grant.name for known in issued(store)):
        raise Conflict(f"there is a token called {grant.name!r}; revoke it, or choose another name")
    token = generate()
    write_atomically(_file_for(store, token), json.dumps(asdict(grant)))
    return token


def look_up(store: Path, token: str) -> Grant | None:
    """Return what a token allows, unless it is unknown or revoked."""
    return _read(_file_for(store, token))


def issued(store: Path) -> list[Grant]:
    return sorted(_all(store).values(), key=lambda grant: grant.name)


def revoke(store: Path, name: str) -> Grant:
    named = {file: grant for file, grant in _all(store).items() if grant.name == name}
    if not named:
        raise NotFound(f"there is no token called {name!r}; `deltos token list` lists them")
    for file in named:
        file.unlink(missing_ok=True)
    return named.popitem()[1]


def _all(store: Path) -> dict[Path, Grant]:
    files = side_file(store, "tokens").glob("*.json")
    return {file: grant for file in files if (grant := _read(file))}


def _file_for(store: Path, token: str) -> Path:
    digest = hashlib.sha256(token.encode(errors="replace")).hexdigest()
    return side_file(store, "tokens") / f"{digest}.json"


def _read(file: Path) -> Grant | None:
    """Return the grant in a token's file. One that cannot be understood grants nothing."""
    try:
        return Grant(**json.loads(file.read_bytes()))
    except (OSError, ValueError, TypeError):
        return None
