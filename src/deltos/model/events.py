"""The events of the ledger: corrections and withdrawals, without their text."""

import json
from dataclasses import asdict, dataclass
from enum import StrEnum
from typing import Self


class Verb(StrEnum):
    """What an event does to the records that it names."""

    REPLACE = "replace"
    FORGET = "forget"
    ERASE = "erase"


@dataclass(frozen=True, slots=True)
class Replacement:
    """A correction: the version `new` of a record takes the place of the version `old`."""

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
    """One entry of the ledger, which replaces versions or withdraws records."""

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
        """Parse an event, or raise `ValueError`, `KeyError` or `TypeError`."""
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
