"""The events of the ledger: corrections and withdrawals, without their text."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from enum import StrEnum
from typing import Any, Self

from .refs import derived_id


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


Span = tuple[int, int]


@dataclass(frozen=True, slots=True)
class Cut:
    """The characters that a forgetting takes from a message whose other words survive."""

    spans: tuple[Span, ...]
    #: The length of the whole text. A copy of any other length cannot be cut alike.
    length: int

    @classmethod
    def of(cls, spans: Iterable[Span], text: str) -> Self:
        """Make the cut of `text` that takes these spans, which may touch or overlap."""
        merged: list[Span] = []
        for start, stop in sorted(spans):
            if merged and start <= merged[-1][1]:
                start, stop = merged[-1][0], max(stop, merged.pop()[1])
            merged.append((start, stop))
        return cls(tuple(merged), len(text))

    def remainder(self, text: str) -> str:
        """Return what is left of `text`. Every copy of a store must get the same result."""
        edges = [0, *(edge for span in sorted(self.spans) for edge in span), len(text)]
        pieces = (text[a:b] for a, b in zip(edges[::2], edges[1::2], strict=True))
        return " … ".join(filter(None, (piece.strip(" \t\r\n,;，；-–—") for piece in pieces)))

    def taken(self, text: str) -> str:
        """Return the words of `text` that the cut takes."""
        return " … ".join(text[start:stop].strip() for start, stop in self.spans)

    def remainder_id(self, workspace: str, name: str) -> str:
        """Return the version id of the remainder of the record with this name."""
        return derived_id(json.dumps([workspace, name, self.spans]))

    @classmethod
    def from_json(cls, body: Mapping[str, Any]) -> Self:
        return cls(tuple((start, stop) for start, stop in body["spans"]), body["length"])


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
    cut: Cut | None = None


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
    #: Sessions that lose their title, and are no longer listed if nothing of them is left.
    sessions: tuple[str, ...] = ()
    #: The handles of one person, who is no longer listed if nothing of theirs is left.
    handles: tuple[str, ...] = ()

    def to_json(self) -> str:
        body = {k: v for k, v in asdict(self).items() if v or k not in ("sessions", "handles")}
        for tombstone in body["tombstones"]:
            if tombstone["cut"] is None:  # An event of format 1 keeps its bytes, and so its digest.
                del tombstone["cut"]
        return json.dumps(body, sort_keys=True, separators=(",", ":"))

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
                Tombstone(**each | {"fingerprints": tuple(each["fingerprints"]), "cut": cut})
                for each in body["tombstones"]
                for cut in [Cut.from_json(each["cut"]) if each.get("cut") else None]
            ),
            spared=tuple((workspace, name) for workspace, name in body["spared"]),
            sessions=tuple(body.get("sessions", ())),
            handles=tuple(body.get("handles", ())),
        )
