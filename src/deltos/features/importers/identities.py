"""The identity map: the operator's word on who a source's names are."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Self

from ...model.people import PeerKind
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
        absent = [section for section in _SECTIONS if section not in entry]
        for key in values:  # A note is harmless. A misspelt section would be dropped unseen.
            if meant := get_close_matches(key.lower(), absent, 1, cutoff=0.75):
                raise entry.fault(f"unknown key {key!r}; did you mean {meant[0]!r}?")
        peers, patterns, names, kinds = (_names_in(entry, section) for section in _SECTIONS)
        for peer, kind in kinds.items():
            if kind.lower() not in tuple(PeerKind):
                raise entry.fault(f"the kind of {peer!r} must be one of {', '.join(PeerKind)}")
        return cls(peers, patterns, names, kinds)

    def peer_for(self, handle: str) -> str | None:
        matches = (peer for pattern, peer in self.patterns.items() if _matches(pattern, handle))
        return self.peers.get(handle) or next(matches, None)

    def unmatched(self, people: Collection[Person]) -> list[str]:
        """A warning for each entry that names none of `people`, as a misspelt one would."""
        handles = {person.handle for person in people}
        peers = {person.peer or person.handle for person in people}
        idle = [name for name in self.peers if name not in handles]
        idle += [p for p in self.patterns if not any(_matches(p, handle) for handle in handles)]
        idle += [peer for peer in {**self.display_names, **self.kinds} if peer not in peers]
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


def _names_in(entry: Entry, section: str) -> dict[str, str]:
    pairs = entry.mapping(section).items()
    return {key.strip(): entry.beside({key: value}).name(key) for key, value in pairs}


def _matches(pattern: str, handle: str) -> bool:
    return pattern == handle or (pattern.endswith("*") and handle.startswith(pattern[:-1]))
