"""The part of one person's facts and card that a review is about."""

from collections.abc import Iterator
from dataclasses import dataclass

from ...model.people import Audience, PeerKind, Viewer
from ...model.records import Kind, Record, Status
from ...store.gate import Gate, Selection
from ...store.people import PeerResolver


@dataclass(frozen=True, slots=True)
class FactScope:
    """Without an `observer` or an `audience`, it takes in every one that the viewer sees."""

    subject: str
    observer: str | None = None
    audience: Audience | None = None

    def holds(self, gate: Gate, record: Record) -> bool:
        people = gate.people
        return (
            people.same(record.subject, self.subject)
            and (self.observer is None or people.same(record.observer, self.observer))
            and (self.audience is None or resolved(people, record.audience) == self._circle(gate))
        )

    def facts(self, gate: Gate, status: Status, source: str | None = None) -> Iterator[Record]:
        """The latest change first."""
        selection = Selection(
            kinds=[Kind.FACT],
            statuses=[status],
            subject=self.subject,
            observer=self.observer,
            source=source,
            newest_first=True,
        )
        return (fact for fact in self._narrowed(gate).scan(selection) if self.holds(gate, fact))

    def card(self, gate: Gate) -> list[Record]:
        lines = gate.card(self.subject, observer=self.observer)
        return [line for line in lines if self.holds(gate, line)]

    def home(self, gate: Gate) -> Audience:
        """Who may know a new fact that rests on nothing else."""
        peer = gate.people.find(self.subject)
        if gate.viewer.is_operator and peer and peer.kind is PeerKind.HUMAN:
            return self.audience or Audience.person(self.subject)
        return self.audience or gate.viewer.audience

    def _narrowed(self, gate: Gate) -> Gate:
        """The operator's gate as the audience's own, so that SQL skips most other facts."""
        if self.audience is None or not gate.viewer.is_operator:
            return gate
        person = self.audience.handle
        return gate.seen_by(Viewer(person, None if person else self.audience))

    def _circle(self, gate: Gate) -> Audience | None:
        return self.audience and resolved(gate.people, self.audience)


def resolved(people: PeerResolver, audience: Audience) -> Audience:
    """One spelling for each audience: a person is one audience under all their handles."""
    return Audience.person(people.person(audience.handle)) if audience.handle else audience
