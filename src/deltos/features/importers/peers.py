"""Importing people: the operator's map of who is who, aliases, and the members of sessions."""

import hashlib
import json
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path
from shlex import quote
from typing import Self

from ...memory.people import SETTINGS_SOURCE, register_speaker
from ...model.people import ASSISTANT, OWNER, Alias, Audience, Peer, PeerKind, SessionInfo
from ...model.settings import Settings
from ...store import journal
from ...store.changeset import Changeset
from ...store.journal import IMPORT
from ...store.projects import project_at
from ...text.folding import compose
from .items import ImportCounts, ItemOutcome, SourceAccount, SourceLink, SourcePerson, SourceSession
from .reading import SourceRow, read_json

#: The actions that link an account to a peer of its own without anyone deciding so.
_AUTOMATIC = frozenset({"turn", "undo"})
_SECTIONS = ("peers", "patterns", "display_names", "kinds")


@dataclass(frozen=True)
class IdentityMap:
    """The operator's file that says which peer each of a source's names means."""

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
        entry = SourceRow(values, path)
        if values and not any(section in entry for section in _SECTIONS):
            raise entry.error(f"an identity map has the keys {', '.join(_SECTIONS)}")
        absent = [section for section in _SECTIONS if section not in entry]
        for key in values:  # A note is harmless. A misspelt section would be dropped unseen.
            if meant := get_close_matches(key.lower(), absent, 1, cutoff=0.75):
                raise entry.error(f"unknown key {key!r}; did you mean {meant[0]!r}?")
        peers, patterns, names, kinds = (_names_in(entry, section) for section in _SECTIONS)
        for peer, kind in kinds.items():
            if kind.lower() not in tuple(PeerKind):
                raise entry.error(f"the kind of {peer!r} must be one of {', '.join(PeerKind)}")
        return cls(peers, patterns, names, kinds)

    def peer_for(self, handle: str) -> str | None:
        """Return the peer that the map gives `handle`, in whichever Unicode normal form."""
        matches = (peer for pattern, peer in self.patterns.items() if _matches(pattern, handle))
        return (
            self.peers.get(handle)
            or self._composed_peers.get(compose(handle))
            or next(matches, None)
        )

    @cached_property
    def _composed_peers(self) -> dict[str, str]:
        return {compose(name): peer for name, peer in self.peers.items()}

    def unmatched(self, people: Collection[SourcePerson]) -> list[str]:
        """Return a warning for each entry that names none of `people`, as a misspelt one would."""
        handles = {compose(person.handle) for person in people}
        peers = {person.peer or person.handle for person in people}
        unused = [name for name in self.peers if compose(name) not in handles]
        unused += [p for p in self.patterns if not any(_matches(p, handle) for handle in handles)]
        unused += [peer for peer in {**self.display_names, **self.kinds} if peer not in peers]
        return [f"the identity map's {name!r} matches nobody in the source" for name in unused]

    def applied_to(self, person: SourcePerson) -> SourcePerson:
        if peer := self.peer_for(person.handle):
            person = replace(person, peer=peer, chosen=True)
        peer = person.peer or person.handle
        return replace(
            person,
            name=self.display_names.get(peer, person.name),
            kind=PeerKind(self.kinds.get(peer, person.kind).lower()),
        )


def _names_in(entry: SourceRow, section: str) -> dict[str, str]:
    pairs = entry.mapping(section).items()
    return {key.strip(): entry.wrap({key: value}).name(key) for key, value in pairs}


def _matches(pattern: str, handle: str) -> bool:
    pattern, handle = compose(pattern), compose(handle)
    return pattern == handle or (pattern.endswith("*") and handle.startswith(pattern[:-1]))


class PeerImporter:
    """Adds a source's people, aliases and sessions to the store.

    It never moves a link that somebody made, nor remakes one that somebody removed.
    """

    def __init__(self, settings: Settings, counts: ImportCounts) -> None:
        self._settings = settings
        self._counts = counts
        self.new_peers: set[str] = set()
        #: The store's peer ids and aliases by their composed form, read when first needed.
        self._stored_names: dict[str, str] | None = None

    def person(self, change: Changeset, person: SourcePerson) -> None:
        if person.any_normal_form and not person.chosen:
            person = self._match_normal_forms(change, person)
        people, peer = change.gate.people, person.peer or person.handle
        known = people.find(person.handle) is not None
        wanted = not known or (person.chosen and is_undecided(change, person.handle, {IMPORT}))
        wanted &= person.handle not in people.chain(peer)[1:]
        if wanted and people.find(peer) is None:
            self._add_peer(change, peer, person)
        else:
            self._counts.add("peers", ItemOutcome.KNOWN, peer)
        if peer == person.handle:
            return
        if wanted and not people.same(person.handle, peer):
            self._put_link(change, SourceLink(person.handle, peer, person.link_source))
            return
        self._counts.add("aliases", ItemOutcome.KNOWN)
        if person.chosen and not people.same(person.handle, peer):
            self._warn_not_linked(change, person.handle, peer)

    def account(self, change: Changeset, account: SourceAccount) -> None:
        known = change.gate.people.find(account.speaker.handle) is not None
        register_speaker(change, account.speaker, account.viewer, self._settings)
        self._counts.add(
            "peers",
            ItemOutcome.KNOWN if known else ItemOutcome.NEW,
            change.gate.people.person(account.speaker.handle),
        )

    def link(self, change: Changeset, link: SourceLink) -> None:
        people = change.gate.people
        newcomer = people.person(link.to)
        if people.same(link.alias, link.to) and link.alias not in self.new_peers:
            self._counts.add("aliases", ItemOutcome.KNOWN)
        elif link.alias == link.to or self._may_link(change, link):
            current = people.alias(link.alias)
            if current and _is_first_turn_alias(
                change, current
            ):  # with what is filed under its peer
                change.people.link(current.peer_id, link.to, source=link.source)
            self._put_link(change, link)
        elif (
            link.mutual
            and newcomer in self.new_peers
            and people.find(link.alias)
            and not people.same(OWNER, newcomer)
        ):
            self._put_link(change, replace(link, alias=newcomer, to=link.alias))
        else:
            self._counts.add("aliases", ItemOutcome.KNOWN)
            if link.alias != ASSISTANT and not people.same(link.alias, link.to):
                self._warn_not_linked(change, link.alias, link.to)

    def conversation(self, change: Changeset, given: SourceSession) -> Audience:
        """Open the session, and return the audience of what the source adds to it."""
        stored = change.gate.people.session(given.id)
        audience = given.audience or _audience_of(change, given, stored)
        session = SessionInfo(
            id=given.id,
            audience=audience,
            created_at=given.started or change.now,
            updated_at=given.updated or (stored.updated_at if stored else change.now),
            profile_id=given.profile,
            platform=given.platform,
            external_id=given.external_id,
            title=None if stored else given.title,  # an erasure may have removed it
            scope=given.scope,
            directory=given.directory,
            repository=project_at(given.directory),
            metadata_json=json.dumps(given.metadata, ensure_ascii=False),
        )
        self._counts.add(
            "sessions",
            ItemOutcome.NEW if change.people.open_session(session) else ItemOutcome.KNOWN,
        )
        outcomes = {}
        for handle, role in given.members.items():
            peer = change.people.ensure(handle)
            joined = change.people.join(given.id, handle, audience, role, session.created_at)
            outcomes[peer.id] = ItemOutcome.NEW if joined else ItemOutcome.KNOWN
        if (
            stored
            and audience not in (stored.audience, given.audience)
            and audience.startswith("chat:")
        ):
            # A membership opens one chat, so a group that has grown needs new ones.
            for handle in _participants(change, given.id):
                change.people.join(audience, handle, audience)
        for outcome in outcomes.values():
            self._counts.add("session_peers", outcome)
        return audience

    def _match_normal_forms(self, change: Changeset, person: SourcePerson) -> SourcePerson:
        """Point a new handle at the peer that has the same name in another Unicode normal form.

        The handle becomes an alias, so no id changes. Two peers that the store has already are
        not merged, since each would then see what the other was told in private.
        """
        people, handle = change.gate.people, person.handle
        peer = person.peer or handle
        if people.find(handle):
            if people.same(handle, peer):
                return person
            self._warn_not_linked(change, handle, peer)
            return replace(person, peer=None)
        if self._stored_names is None:
            names = [each.id for each in people.peers(merged=True)]
            names += [each.alias for each in people.aliases()]
            self._stored_names = {compose(name): name for name in names}
        peer = self._stored_names.get(compose(handle), peer)
        if peer != handle and is_undecided(change, handle):
            return replace(person, peer=people.person(peer))
        return replace(person, peer=None)

    def _put_link(self, change: Changeset, link: SourceLink) -> None:
        change.people.link(
            link.alias,
            link.to,
            source=link.source,
            confidence=link.confidence,
            verified=link.verified,
        )
        self._counts.add("aliases", ItemOutcome.NEW)

    def _add_peer(self, change: Changeset, peer: str, person: SourcePerson) -> None:
        if peer in (OWNER, ASSISTANT):
            change.people.ensure(peer, person.name)
        else:
            metadata = json.dumps(person.metadata, ensure_ascii=False)
            created = person.created_at or change.now
            change.people.put_peer(Peer(peer, person.name or peer, person.kind, created, metadata))
        self.new_peers.add(peer)
        self._counts.add("peers", ItemOutcome.NEW, peer)

    def _may_link(self, change: Changeset, link: SourceLink) -> bool:
        people = change.gate.people
        if link.alias in people.chain(link.to):
            return False
        if link.alias not in (OWNER, ASSISTANT):
            return is_undecided(change, link.alias)
        current = people.alias(link.alias)
        if current is None or link.alias in self.new_peers:
            return True
        # Making someone the owner shows them all of the owner's memories. That is not done
        # to a person whom this store already knows as somebody else.
        is_safe = link.alias == ASSISTANT or people.person(link.to) in self.new_peers
        return current.peer_id == link.alias and is_safe

    def _warn_not_linked(self, change: Changeset, alias: str, to: str) -> None:
        people = change.gate.people
        now = f"means {people.person(alias)!r} here" if people.find(alias) else "was unlinked"
        self._counts.warnings.append(
            f"{alias!r} {now}, and was left so. If it is {to!r}, run: "
            f"deltos alias move {quote(alias)} --peer {quote(to)}"
        )


def is_undecided(change: Changeset, alias: str, besides: Iterable[str] = ()) -> bool:
    """Say whether nobody has decided whom `alias` means. Actions in `besides` decide nothing."""
    current = change.gate.people.alias(alias)
    if current and current.source == SETTINGS_SOURCE:
        return False
    if current and current.peer_id != change.gate.people.person(alias) and not besides:
        return False  # its peer has been merged into another
    if current and _is_first_turn_alias(change, current):
        return True
    undecided = _AUTOMATIC.union(besides)
    touches = journal.that_touched(change.gate, journal.Entity.ALIAS, alias)
    return all(entry.action in undecided or entry.undone_by for entry in touches)


def _is_first_turn_alias(change: Changeset, alias: Alias) -> bool:
    """Say whether an alias ends at the peer that its account was given on its first turn."""
    platform = alias.alias.partition(":")[0]
    is_own_peer = alias.source == platform and alias.peer_id.startswith(f"{platform}-")
    return is_own_peer and change.gate.people.person(alias.alias) == alias.peer_id


def _audience_of(change: Changeset, given: SourceSession, stored: SessionInfo | None) -> Audience:
    """Return a session's audience: its one human, or a chat for this set of people."""
    people = change.gate.people
    humans = {
        people.person(handle): handle
        for handle, role in reversed(list(given.members.items()))
        if role == "participant"
    }
    audiences = [Audience.person(handle) for handle in humans.values()]
    if stored and all(people.within(each, stored.audience) for each in audiences):
        return stored.audience
    for handle in _participants(change, given.id) if stored else ():
        humans.setdefault(people.person(handle), handle)
    if len(humans) < 2:
        return Audience.person(next(iter(humans.values()), OWNER))
    key = hashlib.sha256("\n".join(sorted(humans)).encode()).hexdigest()[:20]
    return Audience.chat(f"among:{key}")


def _participants(change: Changeset, session: str) -> list[str]:
    return [m.handle for m in change.gate.people.members(session) if m.role == "participant"]
