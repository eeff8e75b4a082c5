"""What RushDB should hold for a local record, now. Only what the gate serves is ever sent."""

from ...model.people import ASSISTANT, OWNER, Audience
from ...model.records import LIVE_SOURCE, Kind, Record, Status
from ...model.refs import DEFAULT_WORKSPACE
from ...model.time import to_micros
from ...store import journal, rows
from ...store.gate import Gate
from . import contract
from .contract import REF, Document, Scope

#: The source of records that were taken in from RushDB.
SOURCE = "rushdb"
REPLY = "-reply"


def turn_of(name: str) -> str:
    """The name under which a record is copied: both halves of a turn share one episode."""
    return name.removesuffix(REPLY)


def is_taken_back(gate: Gate, name: str, basis: str | None = None) -> bool:
    """Whether the record was forgotten, undone or retracted, or no longer has this content."""
    forgotten = "SELECT 1 FROM tombstones WHERE workspace = ? AND name = ?"
    if gate.db.execute(forgotten, (DEFAULT_WORKSPACE, name)).fetchone():
        return True
    head = rows.head(gate.db, DEFAULT_WORKSPACE, name)
    if head is None:
        return False
    return head.status not in (Status.ACTIVE, Status.PENDING) or basis not in (None, head.basis)


class Documents:
    """For the operator's gate. `profile` is for records that belong to no session."""

    def __init__(self, gate: Gate, profile: str, salt: str) -> None:
        self._gate = gate
        self._profile = profile
        self._salt = salt

    def of(self, name: str) -> Document | None:
        head = rows.head(self._gate.db, DEFAULT_WORKSPACE, name)
        if head is None or not self._is_served(head):
            return None
        document = self._episode(head) if head.kind is Kind.MESSAGE else self._fact(head)
        return document and Document(document.label, document.data | {REF: str(head.ref)})

    def _episode(self, said: Record) -> Document | None:
        db = self._gate.db
        if (said.source, said.role) != (LIVE_SOURCE, "user") or said.session is None:
            return None
        replies = rows.versions_of(db, DEFAULT_WORKSPACE, said.name + REPLY)
        if (
            not replies
            and (entry := journal.that_wrote(self._gate, said))
            and entry.action != "turn"
        ):
            return None  # It was stored early, as evidence. Its turn is not over.
        reply = next((each.text for each in replies if self._is_served(each)), "")
        (index,) = db.execute(
            """SELECT count(DISTINCT name) FROM versions
               WHERE session = ? AND kind = 'message' AND role = 'user' AND (at, name) < (?, ?)""",
            (said.session, to_micros(said.at), said.name),
        ).fetchone()
        return contract.episode(
            *(self._scope(said), said.session, index, said.text, reply, said.at),
            direct=said.audience.handle is not None,
        )

    def _fact(self, fact: Record) -> Document | None:
        if fact.kind is not Kind.FACT:
            return None
        is_first = fact.basis == rows.versions_of(self._gate.db, fact.workspace, fact.name)[0].basis
        if is_first and fact.source == SOURCE:
            return None  # That is where it came from.
        target = "memory" if self._gate.people.same(fact.subject, ASSISTANT) else "user"
        return contract.fact(
            *(self._scope(fact), fact.session or "", target, fact.text, fact.at),
            action="add" if is_first else "replace",
        )

    def _is_served(self, record: Record) -> bool:
        return self._gate.refusal(record, any_time=True) is None

    def _scope(self, record: Record) -> Scope:
        session = self._gate.people.session(record.session) if record.session else None
        profile = session.profile_id if session else self._profile
        platform = session.platform if session else None
        return Scope.of(self._addressed(record), platform, profile, self._salt)

    def _addressed(self, record: Record) -> Audience:
        """A scope is a platform's account. What is filed under a peer goes to one of theirs."""
        handle, people = record.audience.handle, self._gate.people
        if handle is None or ":" in handle or people.same(handle, OWNER):
            return record.audience
        accounts = sorted(name for name in people.handles(handle) if ":" in name)
        return Audience.person(accounts[0] if accounts else f"peer:{people.person(handle)}")
