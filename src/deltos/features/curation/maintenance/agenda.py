"""What is due in each stage. A task is built just before it is sent, on one audience."""

import hashlib
import heapq
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from itertools import islice

from ....model.people import ASSISTANT, OPERATOR, OWNER, Audience, Peer, PeerKind
from ....model.records import MIRROR_SOURCE, Record, Status
from ....store.gate import Gate
from ....store.store import Store
from ....text.stopwords import FILLER
from ....text.terms import terms_of, words
from .. import fact_packets, held, identities, reflection
from ..consolidation import standing_groups
from ..grounding import is_doubtful, topic
from ..packets import Layout, Packet, Review
from ..pairs import FactScope, resolved
from ..revisions import WORDING
from .marks import Mark, Marks, Topic

PACKET_CHARS = 30_000
MESSAGES = 100
CANDIDATES = 20
FACTS = 60
PEERS = 30
#: A conversation this quiet is over, and is reflected on however short it was.
IDLE = timedelta(minutes=30)

_LAYOUT = Layout(PACKET_CHARS)


@dataclass(frozen=True, slots=True)
class Task:
    #: Under which its failures are counted.
    key: str
    #: For the report.
    label: str
    audience: Audience
    #: `None` where there is nothing for a model to judge.
    packet: Packet | None
    #: To be put once it is done.
    marks: list[Mark]
    #: Of a reflection: the session, and its first and last message.
    window: tuple[str, int, int] | None = None


@dataclass(frozen=True, slots=True)
class Agenda:
    store: Store
    marks: Marks
    #: A conversation that is still going on is due from this many new messages.
    min_messages: int

    def new_peers(self, gate: Gate) -> list[Peer]:
        return [
            peer
            for peer in identities.unverified(gate)
            if peer.kind is PeerKind.HUMAN and not gate.people.same(peer.id, OWNER)
            if self.marks.get(Topic.PEER, peer.id) != _state(gate, peer)
        ]

    def peer_reviews(self) -> Iterator[Task]:
        while True:
            with self.store.read(OPERATOR) as gate:
                if not (peers := self.new_peers(gate)):
                    return
                key = f"peers {peers[0].id}"
                packet = identities.build(gate, peers, limit=PEERS, budget=PACKET_CHARS)
                listed = peers[: len(packet.content["unverified_peers"])]
                marks = [(Topic.PEER, peer.id, _state(gate, peer)) for peer in listed]
                is_alone = sum(p.kind is PeerKind.HUMAN for p in gate.people.peers()) < 2
            task = Task(
                key, "peer review", Audience.person(OWNER), None if is_alone else packet, marks
            )
            yield task
            if not self._is_done(task):
                return

    def reflections(self) -> Iterator[Task]:
        """The latest conversations first, each from where it was left."""
        with self.store.read(OPERATOR) as gate:
            backlogs, quiet_since = reflection.backlogs(gate), gate.now - IDLE
        for backlog in backlogs:
            is_over = backlog.ended or backlog.last_at < quiet_since
            while task := self._reflection(backlog, 1 if is_over else self.min_messages):
                yield task
                if not self._is_done(task):
                    break

    def consolidations(self) -> Iterator[Task]:
        for pair in self._pairs():
            while task := self._consolidation(pair):
                yield task
                if not self._is_done(task):
                    break

    def card_reviews(self) -> Iterator[Task]:
        yield from filter(None, map(self._card_review, self._pairs()))

    def _is_done(self, task: Task) -> bool:
        return all(self.marks.get(topic, key) == value for topic, key, value in task.marks)

    def _shrunk(self, size: int, key: str) -> int:
        """A reply is often refused for being cut off, so each failure halves the packet."""
        return max(2, size >> self.marks.number(Topic.FAILURES, key))

    def _reflection(self, backlog: reflection.Backlog, least: int) -> Task | None:
        session = backlog.session
        after = max(backlog.after, self.marks.number(Topic.SESSION, session))
        if after >= backlog.last_id or backlog.messages < least:
            return None
        key = f"session {session} {after}"
        with self.store.read(OPERATOR) as gate:
            limit = self._shrunk(MESSAGES, key)
            said = reflection.window(gate, session, after, limit)
            if not said or (len(said) < min(least, limit) and said[-1].id >= backlog.last_id):
                return None
            builder = reflection.Builder(gate, _LAYOUT)
            packet = builder.packet({"id": session}, since=after, max_messages=limit)
        said = said[: len(packet.shown.messages)]
        return Task(
            key,
            f"reflection on messages {said[0].id} to {said[-1].id}",
            said[0].audience,
            packet if any(map(_says_something, said)) else None,
            [(Topic.SESSION, session, str(said[-1].id))],
            (session, said[0].id, said[-1].id),
        )

    def _pairs(self) -> list[FactScope]:
        with self.store.read(OPERATOR) as gate:
            found = {
                (gate.people.person(subject), resolved(gate.people, audience)): FactScope(
                    subject, None, audience
                )
                for subject, _, audience in sorted(standing_groups(gate), key=str)
            }
        return list(found.values())

    def _consolidation(self, pair: FactScope) -> Task | None:
        with self.store.read(OPERATOR) as gate:
            new = [
                fact
                for fact in pair.facts(gate, Status.CANDIDATE)
                if not self.marks.get(Topic.CANDIDATE, fact.basis)
            ]
            # Doubtful facts go apart and last, and only while no plan on such facts waits:
            # a large import must neither hold up the others nor bury the owner in plans.
            sure = [fact for fact in new if not is_doubtful(fact)]
            if sure or any(plan.reason is held.Reason.NOISY for plan in held.held(gate)):
                new = sure
            if not new:
                return None
            new.sort(key=lambda fact: (fact.at, fact.id))
            key = f"candidates {new[0].basis}"
            new = new[: self._shrunk(CANDIDATES, key)]
            related = _related(gate, pair, new)
            packet = fact_packets.of(gate, Review.CONSOLIDATION, pair, related, new, _LAYOUT)
            shown = new[: len(packet.content["candidate_facts"])]
            label = f"consolidation for {gate.people.person(pair.subject)}"
            marks = [(Topic.CANDIDATE, fact.basis, "seen") for fact in shown]
            return Task(key, label, pair.home(gate), packet, marks)

    def _card_review(self, pair: FactScope) -> Task | None:
        with self.store.read(OPERATOR) as gate:
            people, home = gate.people, pair.home(gate)
            is_theirs = home.handle is None or people.same(home.handle, pair.subject)
            if not is_theirs or people.same(pair.subject, ASSISTANT):
                return None
            latest = list(islice(_own_facts(gate, pair), FACTS))
            on_card = {line.text for line in pair.card(gate)}
            if all(self.marks.get(Topic.CARD, f.basis) or f.text in on_card for f in latest):
                return None
            return Task(
                f"card {latest[0].basis}",
                f"card review for {people.person(pair.subject)}",
                home,
                fact_packets.of(gate, Review.CARD, pair, latest, [], _LAYOUT),
                [(Topic.CARD, fact.basis, "seen") for fact in latest],
            )


def _state(gate: Gate, peer: Peer) -> str:
    names = "\n".join([peer.display_name, *sorted(gate.people.handles(peer.id))])
    return hashlib.sha256(names.encode()).hexdigest()[:16]


def _says_something(message: Record) -> bool:
    spoken = words(message.text[:2000]) if message.role == "user" else ()
    return any(terms_of(word) for word in spoken if word not in FILLER)


def _own_facts(gate: Gate, pair: FactScope) -> Iterator[Record]:
    """Not the entries of Hermes's memory files, which it edits itself, nor a card's wordings."""
    active = pair.facts(gate, Status.ACTIVE)
    return (fact for fact in active if fact.source not in (MIRROR_SOURCE, WORDING))


def _related(gate: Gate, pair: FactScope, candidates: list[Record]) -> list[Record]:
    """The active facts that each candidate is most likely to repeat or update, then the latest."""
    active = [(topic(fact.text), fact) for fact in _own_facts(gate, pair)]
    chosen: list[Record] = []
    for wanted in (topic(candidate.text) for candidate in candidates):
        alike = (
            (len(wanted & has) / len(wanted | has), f.id, f) for has, f in active if wanted & has
        )
        chosen += [fact for *_, fact in heapq.nlargest(2, alike)]
    chosen += [fact for _, fact in active[:FACTS]]
    return list({fact.id: fact for fact in chosen}.values())[:FACTS]
