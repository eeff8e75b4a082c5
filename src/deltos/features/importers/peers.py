"""Importing people, their aliases, and who took part in which session."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import replace
from shlex import quote

from ...memory.people import SETTINGS_SOURCE, register_speaker
from ...model.people import ASSISTANT, OWNER, Alias, Audience, Peer, SessionInfo
from ...model.settings import Settings
from ...store import journal
from ...store.changeset import Changeset
from ...store.undo import IMPORT
from ...text.folding import compose
from .plan import (
    ImportCounts,
    ItemOutcome,
    SourceAccount,
    SourceLink,
    SourcePerson,
    SourceSession,
)

#: The actions that link an account to a peer of its own without anyone deciding so.
_AUTOMATIC = frozenset({"turn", "undo"})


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
