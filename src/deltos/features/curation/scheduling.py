"""Choosing the packets that a maintenance run has yet to review, and noting which are done."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from enum import StrEnum
from itertools import islice

from ...model.people import ASSISTANT, OPERATOR, OWNER, Audience, Peer, PeerKind
from ...model.records import Record, Status
from ...store import curation_state
from ...store.curation_state import ReflectionBacklog
from ...store.gate import Gate
from ...store.store import Store
from ...text.terms import FILLER, terms_of, words
from .grounding import curated_facts, is_low_trust, related_facts
from .learning import MAX_FACTS_TO_CUE, MAX_MESSAGES, CuePacket, LearningPacket, next_excerpts
from .packets import FactScope, Packet, PacketLayout, Review, canonical_audience, fact_packet
from .peer_review import (
    peer_packet,
    unverified_peers,
)
from .revisions import DeferralReason, deferred_revisions

_REPORTED = "reported "

PACKET_CHARS = 30_000
MAX_CANDIDATES = 20
MAX_FACTS = 60
MAX_PEERS = 30
#: A conversation this quiet is over, and is learned from however short it was.
IDLE = timedelta(minutes=30)

_LAYOUT = PacketLayout(PACKET_CHARS)


class MaintenanceMode(StrEnum):
    """Whether a run changes memory, and whether it remembers what it has seen."""

    APPLY = "apply"
    DRY_RUN = "dry-run"
    #: A dry run that remembers what it has reported, and does not report it again.
    REPORT_ONLY = "report-only"


class ProgressKind(StrEnum):
    """The kinds of work about which progress is stored."""

    PEER = "peer"
    SESSION = "session"  # the id of the last message that was passed
    CANDIDATE = "candidate"
    CARD = "card"
    CUES = "cues"
    FAILURES = "failures"
    RUN = curation_state.RUN


ProgressEntry = tuple[ProgressKind, str, str]


class MaintenanceProgress:
    """What earlier runs have dealt with, so that a model is only asked about what is new.

    Losing an entry costs a repeated call and no more: the store decides what is applied.
    """

    def __init__(self, store: Store, mode: MaintenanceMode) -> None:
        self._store = store
        self._mode = mode
        self._prefix = _REPORTED if mode is MaintenanceMode.REPORT_ONLY else ""
        self._values: dict[tuple[str, str], str] = {}
        with store.read(OPERATOR) as gate:
            for prefix in dict.fromkeys(["", self._prefix]):
                for kind in ProgressKind:
                    found = curation_state.progress(gate, prefix + kind).items()
                    self._values.update(((kind, key), value) for key, value in found)

    def get(self, kind: ProgressKind, key: str) -> str | None:
        return self._values.get((kind, key))

    def number(self, kind: ProgressKind, key: str) -> int:
        return int(self.get(kind, key) or 0)

    def put(self, *entries: ProgressEntry) -> None:
        self._values.update(((kind, key), value) for kind, key, value in entries)
        if entries and self._mode is not MaintenanceMode.DRY_RUN:
            with self._store.write_state() as writer:
                curation_state.save_progress(
                    writer, [(self._prefix + kind, key, value) for kind, key, value in entries]
                )


@dataclass(frozen=True, slots=True)
class MaintenanceTask:
    """One packet for the model to review, about one audience."""

    #: The key under which its failures are counted.
    key: str
    #: For the report.
    label: str
    audience: Audience
    #: `None` where there is nothing for a model to judge.
    packet: Packet | LearningPacket | CuePacket | None
    #: The progress to record once it is done.
    on_success: list[ProgressEntry]
    #: Of learning: each session, with its first and last message.
    spans: Sequence[tuple[str, int, int]] = ()


@dataclass(frozen=True, slots=True)
class TaskPlanner:
    """Yields the tasks that are due in each stage, building each just before it is sent."""

    store: Store
    progress: MaintenanceProgress
    #: A conversation that is still going on is due from this many new messages.
    min_messages: int

    def new_peers(self, gate: Gate) -> list[Peer]:
        return [
            peer
            for peer in unverified_peers(gate)
            if peer.kind is PeerKind.HUMAN and not gate.people.same(peer.id, OWNER)
            if self.progress.get(ProgressKind.PEER, peer.id) != _peer_digest(gate, peer)
        ]

    def peer_reviews(self) -> Iterator[MaintenanceTask]:
        while True:
            with self.store.read(OPERATOR) as gate:
                if not (peers := self.new_peers(gate)):
                    return
                key = f"peers {peers[0].id}"
                packet = peer_packet(gate, peers, limit=MAX_PEERS, budget=PACKET_CHARS)
                listed = peers[: len(packet.content["unverified_peers"])]
                on_success = [
                    (ProgressKind.PEER, peer.id, _peer_digest(gate, peer)) for peer in listed
                ]
                is_alone = sum(p.kind is PeerKind.HUMAN for p in gate.people.peers()) < 2
            task = MaintenanceTask(
                key, "peer review", Audience.person(OWNER), None if is_alone else packet, on_success
            )
            yield task
            if not self._is_done(task):
                return

    def learning(self) -> Iterator[MaintenanceTask]:
        """Yield tasks for the latest conversations first, each from where it was left."""
        with self.store.read(OPERATOR) as gate:
            quiet_since = gate.now - IDLE
            due: dict[Audience, list[ReflectionBacklog]] = {}
            for backlog in curation_state.reflection_backlogs(gate):
                is_over = backlog.ended or backlog.last_at < quiet_since
                if is_over or backlog.messages >= self.min_messages:
                    audience = canonical_audience(gate.people, backlog.audience)
                    due.setdefault(audience, []).append(backlog)
        # The audiences take turns, so that one person's backlog does not hold up another's day.
        while due:
            for audience, backlogs in list(due.items()):
                if task := self._learning(audience, backlogs):
                    yield task
                if not (task and self._is_done(task)):
                    del due[audience]

    def consolidations(self) -> Iterator[MaintenanceTask]:
        for scope in self._scopes():
            while task := self._consolidation(scope):
                yield task
                if not self._is_done(task):
                    break

    def card_reviews(self) -> Iterator[MaintenanceTask]:
        yield from filter(None, map(self._card_review, self._scopes()))

    def cues(self) -> Iterator[MaintenanceTask]:
        for scope in self._scopes():
            while task := self._cues(scope):
                yield task
                if not self._is_done(task):
                    break

    def _is_done(self, task: MaintenanceTask) -> bool:
        return all(self.progress.get(kind, key) == value for kind, key, value in task.on_success)

    def _batch_size(self, size: int, key: str) -> int:
        """Halve `size` for each earlier failure, as a reply is often refused for being cut off."""
        return max(2, size >> self.progress.number(ProgressKind.FAILURES, key))

    def _learning(
        self, audience: Audience, backlogs: Sequence[ReflectionBacklog]
    ) -> MaintenanceTask | None:
        starts = {}
        for backlog in backlogs:
            after = max(backlog.after, self.progress.number(ProgressKind.SESSION, backlog.session))
            if after < backlog.last_id:
                starts[backlog.session] = after
        # Each new conversation changes the packet, so failures are counted for the audience.
        key = f"learning {audience}"
        with self.store.read(OPERATOR) as gate:
            excerpts = next_excerpts(gate, starts, self._batch_size(MAX_MESSAGES, key))
            said = [message for excerpt in excerpts for message in excerpt.messages]
            if not said:
                return None
            packet = LearningPacket.of(gate, excerpts) if any(map(_has_content, said)) else None
        spans, ids = [excerpt.span for excerpt in excerpts], [message.id for message in said]
        return MaintenanceTask(
            key,
            f"learning from messages {min(ids)} to {max(ids)}",
            said[0].audience,
            packet,
            [(ProgressKind.SESSION, session, str(last)) for session, _, last in spans],
            spans,
        )

    def _cues(self, scope: FactScope) -> MaintenanceTask | None:
        with self.store.read(OPERATOR) as gate:
            uncued = (
                fact
                for fact in curated_facts(gate, scope)
                if not (fact.details.applies_to or self.progress.get(ProgressKind.CUES, fact.basis))
            )
            if not (batch := list(islice(uncued, MAX_FACTS_TO_CUE))):
                return None
            key = f"cues {batch[0].basis}"
            packet = CuePacket.of(gate, batch[: self._batch_size(MAX_FACTS_TO_CUE, key)])
            return MaintenanceTask(
                key,
                f"cues for {gate.people.person(scope.subject)}",
                scope.default_audience(gate),
                packet,
                [(ProgressKind.CUES, fact.basis, "asked") for fact in packet.uncued.values()],
            )

    def _scopes(self) -> list[FactScope]:
        with self.store.read(OPERATOR) as gate:
            found = {
                (gate.people.person(subject), canonical_audience(gate.people, audience)): FactScope(
                    subject, None, audience
                )
                for subject, _, audience in sorted(curation_state.fact_groups(gate), key=str)
            }
        return list(found.values())

    def _consolidation(self, scope: FactScope) -> MaintenanceTask | None:
        with self.store.read(OPERATOR) as gate:
            new = [
                fact
                for fact in scope.facts(gate, Status.CANDIDATE)
                if not self.progress.get(ProgressKind.CANDIDATE, fact.basis)
            ]
            # Doubtful facts go apart and last, and only while no plan on such facts waits:
            # a large import must neither hold up the others nor flood the owner with plans.
            sure = [fact for fact in new if not is_low_trust(fact)]
            if sure or any(
                plan.reason is DeferralReason.NOISY for plan in deferred_revisions(gate)
            ):
                new = sure
            if not new:
                return None
            new.sort(key=lambda fact: (fact.at, fact.id))
            key = f"candidates {new[0].basis}"
            new = new[: self._batch_size(MAX_CANDIDATES, key)]
            related = related_facts(gate, scope, new, MAX_FACTS)
            packet = fact_packet(gate, Review.CONSOLIDATION, scope, related, new, _LAYOUT)
            shown = new[: len(packet.content["candidate_facts"])]
            label = f"consolidation for {gate.people.person(scope.subject)}"
            on_success = [(ProgressKind.CANDIDATE, fact.basis, "seen") for fact in shown]
            return MaintenanceTask(key, label, scope.default_audience(gate), packet, on_success)

    def _card_review(self, scope: FactScope) -> MaintenanceTask | None:
        with self.store.read(OPERATOR) as gate:
            people, default_audience = gate.people, scope.default_audience(gate)
            is_theirs = default_audience.handle is None or people.same(
                default_audience.handle, scope.subject
            )
            if not is_theirs or people.same(scope.subject, ASSISTANT):
                return None
            latest = list(islice(curated_facts(gate, scope), MAX_FACTS))
            on_card = {line.text for line in scope.card(gate)}
            if all(
                self.progress.get(ProgressKind.CARD, f.basis) or f.text in on_card for f in latest
            ):
                return None
            return MaintenanceTask(
                f"card {latest[0].basis}",
                f"card review for {people.person(scope.subject)}",
                default_audience,
                fact_packet(gate, Review.CARD, scope, latest, [], _LAYOUT),
                [(ProgressKind.CARD, fact.basis, "seen") for fact in latest],
            )


def _peer_digest(gate: Gate, peer: Peer) -> str:
    names = "\n".join([peer.display_name, *sorted(gate.people.handles(peer.id))])
    return hashlib.sha256(names.encode()).hexdigest()[:16]


def _has_content(message: Record) -> bool:
    spoken = words(message.text[:2000]) if message.role == "user" else ()
    return any(terms_of(word) for word in spoken if word not in FILLER)
