"""The identity map: the operator's word on who a source's names are."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from ..model.people import PeerKind
from .entry import Entry
from .files import read_json
from .items import Person

_SECTIONS = ("peers", "patterns", "display_names", "kinds")


@dataclass(frozen=True, slots=True)
class IdentityMap:
    peers: Mapping[str, str] = field(default_factory=dict)
    #: Like `peers`, but a final `*` matches any ending. The first match wins.
    patterns: Mapping[str, str] = field(default_factory=dict)
    display_names: Mapping[str, str] = field(default_factory=dict)
    kinds: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def load(cls, path: Path | None) -> Self:
        if path is None:
            return cls()
        values = read_json(path)
        entry = Entry(values, path)
        if values and not any(section in entry for section in _SECTIONS):
            raise entry.fault(f"an identity map has the keys {', '.join(_SECTIONS)}")
        peers, patterns, names, kinds = (
            {
                key.strip(): entry.beside({key: value}).name(key)
                for key, value in entry.mapping(section).items()
            }
            for section in _SECTIONS
        )
        for peer, kind in kinds.items():
            if kind.lower() not in tuple(PeerKind):
                raise entry.fault(f"the kind of {peer!r} must be one of {', '.join(PeerKind)}")
        return cls(peers, patterns, names, kinds)

    def peer_for(self, handle: str) -> str | None:
        matches = (peer for pattern, peer in self.patterns.items() if _matches(pattern, handle))
        return self.peers.get(handle) or next(matches, None)

    def unmatched(self, handles: Collection[str]) -> list[str]:
        """A warning for each entry that names none of `handles`, as a misspelt one would."""
        idle = [name for name in self.peers if name not in handles]
        idle += [p for p in self.patterns if not any(_matches(p, handle) for handle in handles)]
        return [f"the identity map's {name!r} matches nobody in the source" for name in idle]

    def applied_to(self, person: Person) -> Person:
        if peer := self.peer_for(person.handle):
            person = replace(person, peer=peer, chosen=True)
        peer = person.peer or person.handle
        return replace(
            person,
            name=self.display_names.get(peer, person.name),
            kind=PeerKind(self.kinds.get(peer, person.kind).lower()),
        )


def _matches(pattern: str, handle: str) -> bool:
    return pattern == handle or (pattern.endswith("*") and handle.startswith(pattern[:-1]))
