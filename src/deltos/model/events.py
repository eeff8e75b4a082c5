"""What the authority remembers: corrections and withdrawals, without their text."""

import json
from dataclasses import asdict, dataclass
from enum import StrEnum
from typing import Self


class Verb(StrEnum):
    REPLACE = "replace"
    FORGET = "forget"
    ERASE = "erase"


@dataclass(frozen=True, slots=True)
class Replacement:
    workspace: str
    name: str
    old: str
    new: str


@dataclass(frozen=True, slots=True)
class Tombstone:
    """A forgotten record, with enough of its origin to know it if it is offered again."""

    workspace: str
    name: str
    source: str
    session: str | None
    source_id: str | None
    subject: str | None
    fingerprints: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Event:
    id: str
    at: int  # microseconds
    verb: Verb
    replacements: tuple[Replacement, ...] = ()
    tombstones: tuple[Tombstone, ...] = ()
    #: Records, as (workspace, name), that outlive this withdrawal of their evidence.
    spared: tuple[tuple[str, str], ...] = ()

    def to_json(self) -> str:
        return json.dumps(asdict(self), sort_keys=True, separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str) -> Self:
        """Raises `ValueError`, `KeyError` or `TypeError` for anything else than an event."""
        body = json.loads(text)
        return cls(
            id=body["id"],
            at=body["at"],
            verb=Verb(body["verb"]),
            replacements=tuple(Replacement(**each) for each in body["replacements"]),
            tombstones=tuple(
                Tombstone(**{**each, "fingerprints": tuple(each["fingerprints"])})
                for each in body["tombstones"]
            ),
            spared=tuple((workspace, name) for workspace, name in body["spared"]),
        )
