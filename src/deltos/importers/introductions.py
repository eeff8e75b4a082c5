"""The writer's first part: people, their links, and who was in which conversation."""

import hashlib
import json
from collections.abc import Iterable
from shlex import quote

from ..model.people import ASSISTANT, OWNER, Audience, Peer, PeerKind, Session
from ..model.settings import Settings
from ..people.enrolment import SETTINGS_SOURCE, enrol
from ..store import journal
from ..store.changeset import Changeset
from ..store.undo import IMPORT
from .items import Account, Conversation, Link, Person
from .tally import Fate, Tally

#: The actions that link an account to a peer of its own without anyone deciding so.
_AUTOMATIC = frozenset({"turn", "undo"})


class Introductions:
    """It never moves a link that somebody made, nor remakes one that somebody removed."""

    def __init__(self, settings: Settings, tally: Tally) -> None:
        self._settings = settings
        self._tally = tally
        self._new_peers: set[str] = set()

    def person(self, change: Changeset, person: Person) -> None:
        people, peer = change.gate.people, person.peer or person.handle
        known = people.find(person.handle) is not None
        wanted = not known or (person.chosen and _is_open(change, person.handle, {IMPORT}))
        if wanted and people.find(peer) is None:
            self._add_peer(change, peer, person)
        else:
            self._tally.add("peers", Fate.KNOWN)
        if peer == person.handle:
            return
        if wanted and not people.same(person.handle, peer):
            change.roster.link(person.handle, peer, source=person.link_source)
            self._tally.add("aliases", Fate.NEW)
            return
        self._tally.add("aliases", Fate.KNOWN)
        if person.chosen and not people.same(person.handle, peer):
            self._left_alone(change, person.handle, peer)

    def account(self, change: Changeset, account: Account) -> None:
        known = change.gate.people.find(account.speaker.handle) is not None
        enrol(change, account.speaker, account.viewer, self._settings)
        self._tally.add("peers", Fate.KNOWN if known else Fate.NEW)

    def link(self, change: Changeset, link: Link) -> None:
        people = change.gate.people
        is_there = people.same(link.alias, link.to) and people.alias(link.alias) is not None
        if is_there or link.alias == link.to:
            self._tally.add("aliases", Fate.KNOWN)
        elif self._may_link(change, link):
            change.roster.link(
                link.alias,
                link.to,
                source=link.source,
                confidence=link.confidence,
                verified=link.verified,
            )
            self._tally.add("aliases", Fate.NEW)
        else:
            self._tally.add("aliases", Fate.KNOWN)
            if link.alias != ASSISTANT:
                self._left_alone(change, link.alias, link.to)

    def conversation(self, change: Changeset, given: Conversation) -> Audience:
        """Open the session, and return the audience of what the source adds to it."""
        stored = change.gate.people.session(given.id)
        audience = given.audience or _audience_of(change, given, stored)
        session = Session(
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
        self._tally.add("sessions", Fate.NEW if change.roster.open_session(session) else Fate.KNOWN)
        # A membership opens one chat. Where a group has grown, its new chat needs its own.
        grown = stored and stored.audience.startswith("chat:") and stored.audience != audience
        for handle, role in given.members.items():
            change.roster.ensure(handle)
            joined = change.roster.join(given.id, handle, audience, role, session.created_at)
            self._tally.add("session_peers", Fate.NEW if joined else Fate.KNOWN)
            if grown and audience.startswith("chat:"):
                change.roster.join(audience, handle, audience, role, session.created_at)
        return audience

    def _add_peer(self, change: Changeset, peer: str, person: Person) -> None:
        if peer in (OWNER, ASSISTANT):
            change.roster.ensure(peer, person.name)
        else:
            metadata = json.dumps(person.metadata, ensure_ascii=False)
            created = person.created_at or change.now
            change.roster.put_peer(Peer(peer, person.name or peer, person.kind, created, metadata))
        self._new_peers.add(peer)
        self._tally.add("peers", Fate.NEW)

    def _may_link(self, change: Changeset, link: Link) -> bool:
        people = change.gate.people
        if link.alias in people.chain(link.to):
            return False
        if link.alias not in (OWNER, ASSISTANT):
            return _is_open(change, link.alias)
        current = people.alias(link.alias)
        if current is None:
            return True
        # Making someone the owner shows them all of the owner's memories. That is not done
        # to a person whom this store already knows as somebody else.
        is_safe = link.alias == ASSISTANT or people.person(link.to) in self._new_peers
        return current.peer_id == link.alias and is_safe

    def _left_alone(self, change: Changeset, alias: str, to: str) -> None:
        people = change.gate.people
        now = f"means {people.person(alias)!r} here" if people.find(alias) else "was unlinked"
        self._tally.remark(
            f"{alias!r} {now}, and was left so. If it is {to!r}, run: "
            f"deltos alias move {quote(alias)} --peer {quote(to)}"
        )


def _is_open(change: Changeset, alias: str, besides: Iterable[str] = ()) -> bool:
    """Whether nobody has decided whom `alias` means."""
    current = change.gate.people.alias(alias)
    if current and current.source == SETTINGS_SOURCE:
        return False
    if current and current.source == alias.partition(":")[0]:  # its platform enrolled it
        return True
    undecided = _AUTOMATIC.union(besides)
    touches = journal.that_touched(change.db, journal.Entity.ALIAS, alias)
    return all(entry.action in undecided or entry.undone_by for entry in touches)


def _audience_of(change: Changeset, given: Conversation, stored: Session | None) -> Audience:
    """One person's own; or a chat that all sessions among the same people share."""
    people = change.gate.people
    humans = {
        people.person(handle): handle
        for handle, role in reversed(list(given.members.items()))
        if role == "participant"
    }
    audiences = [Audience.person(handle) for handle in humans.values()]
    if stored and all(people.within(each, stored.audience) for each in audiences):
        return stored.audience
    for member in people.members(given.id) if stored else ():
        peer = people.find(member.handle)
        if member.role == "participant" and peer and peer.kind is PeerKind.HUMAN:
            humans.setdefault(peer.id, member.handle)
    if len(humans) < 2:
        return Audience.person(next(iter(humans.values()), OWNER))
    key = hashlib.sha256("\n".join(sorted(humans)).encode()).hexdigest()[:20]
    return Audience.chat(f"among:{key}")
