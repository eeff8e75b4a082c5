"""The part of one person's facts and card that a review is about."""

from collections.abc import Iterator
from dataclasses import dataclass

from ..knowledge.cards import card_of
from ..model.people import Audience
from ..model.records import Kind, Record, Status
from ..store.directory import Directory
from ..store.gate import Gate, Selection


@dataclass(frozen=True, slots=True)
class Pair:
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

    def facts(
        self, gate: Gate, status: Status, *, source: str | None = None, before: int | None = None
    ) -> Iterator[Record]:
        """The latest change first."""
        selection = Selection(
            kinds=[Kind.FACT],
            statuses=[status],
            subject=self.subject,
            observer=self.observer,
            source=source,
            before_id=before,
            newest_first=True,
        )
        return (fact for fact in gate.scan(selection) if self.holds(gate, fact))

    def card(self, gate: Gate) -> list[Record]:
        lines = card_of(gate, self.subject, observer=self.observer)
        return [line for line in lines if self.holds(gate, line)]

    def _circle(self, gate: Gate) -> Audience | None:
        return self.audience and resolved(gate.people, self.audience)


def resolved(people: Directory, audience: Audience) -> Audience:
    """One spelling for each audience: a person is one audience under all their handles."""
    return Audience.person(people.person(audience.handle)) if audience.handle else audience
