"""Which part of a store is one person's."""

from ...model.people import Audience, SessionInfo, Viewer
from ...model.records import Record
from ...store.gate import Gate


class Share:
    """What is theirs alone; and, of what they see with others, what they said or is about them.

    That is less than they can see: other people's words in a group are other people's.
    """

    def __init__(self, gate: Gate, person: str) -> None:
        self.person = gate.people.person(gate.people.require(person))
        self.handles = gate.people.handles(person)
        self._gate = gate.seen_by(Viewer(person))

    def holds(self, record: Record) -> bool:
        if not self._gate.sees(record):
            return False
        return self.is_private(record.audience) or (record.subject or record.author) in self.handles

    def is_private(self, audience: Audience) -> bool:
        return audience.handle in self.handles

    def sees(self, session: SessionInfo) -> bool:
        return session.audience in (self._gate.audiences or ())
