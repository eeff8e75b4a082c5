"""From talk to candidate facts: which sessions are due, and the packet for one window."""

from dataclasses import dataclass
from datetime import datetime
from itertools import islice, takewhile

from ...model.people import ASSISTANT, PeerKind
from ...model.records import Kind, Status
from ...model.time import from_micros
from ...store.changeset import Changeset
from ...store.gate import Gate, Selection, Served
from ...store.rows import LIST, as_list
from .packets import Layout, Packet, Review, Row, Shown, fitting, size_of
from .pairs import FactScope, resolved

_FACTS_SHOWN = 25
_MAX_MEMBERS = 50
_MAX_MESSAGES = 1000

#: How far `s.id` has been reflected on. A summary counts, since imports bring only those.
_THROUGH = """max(
    coalesce((SELECT through FROM reflections WHERE session = s.id), 0),
    coalesce((SELECT max(m.id) FROM versions y
              CROSS JOIN parents p ON p.child = y.id
              CROSS JOIN versions m ON m.version = p.parent
              WHERE y.session = s.id AND y.kind = 'summary'), 0))"""
_SERVED = "kind = 'message' AND standing = 0 AND status = 'active' AND text <> ''"


@dataclass(frozen=True, slots=True)
class Backlog:
    """The messages of one session that nobody has reflected on."""

    session: str
    after: int
    messages: int
    last_id: int
    last_at: datetime
    ended: bool


@dataclass(frozen=True, slots=True)
class _Known:
    card: list[str]
    facts: list[Row]
    versions: list[str]


def backlogs(gate: Gate) -> list[Backlog]:
    """For each session that the viewer sees and that has one, the latest first."""
    seen = "" if gate.audiences is None else f"AND s.audience IN {LIST} AND v.audience IN {LIST}"
    found = gate.db.execute(
        f"""SELECT s.id, {_THROUGH}, count(*), max(v.id), max(v.at), s.ended
            FROM sessions s CROSS JOIN versions v ON v.session = s.id AND v.id > {_THROUGH}
            WHERE {_SERVED} {seen}
            GROUP BY s.id ORDER BY 4 DESC""",
        [] if gate.audiences is None else [as_list(gate.audiences)] * 2,
    )
    return [
        Backlog(session, after, count, last_id, from_micros(at), bool(ended))
        for session, after, count, last_id, at, ended in found
    ]


def reflected_through(gate: Gate, session: str) -> int:
    query = f"SELECT {_THROUGH} FROM (SELECT ? AS id) s"
    return int(gate.db.execute(query, (session,)).fetchone()[0])


def advance(change: Changeset, session: str, first: int, last: int) -> None:
    """Note that the messages from `first` to `last` are done, unless that would skip others."""
    skipped = change.db.execute(
        f"SELECT 1 FROM versions WHERE session = ? AND id > ? AND id < ? AND {_SERVED}",
        (session, reflected_through(change.gate, session), first),
    )
    if not skipped.fetchone():
        change.db.execute(
            """INSERT INTO reflections VALUES (?, ?)
               ON CONFLICT DO UPDATE SET through = max(through, excluded.through)""",
            (session, last),
        )


def window(gate: Gate, session: str, after: int, limit: int) -> list[Served]:
    """The next messages, up to where the audience changes."""
    said = gate.select(
        Selection(kinds=[Kind.MESSAGE], session=session, after_id=after, limit=limit)
    )
    circles = [resolved(gate.people, message.audience) for message in said]
    return said[: len(list(takewhile(lambda circle: circle == circles[0], circles)))]


class Builder:
    """Builds packets on one snapshot. What is known of a person is read once for all of them."""

    def __init__(self, gate: Gate, layout: Layout, observer: str | None = None) -> None:
        self._gate = gate
        self._layout = layout
        self._observer = observer
        self._known: dict[tuple[FactScope, int], _Known] = {}

    def packet(self, session: Row, *, since: int | None = None, max_messages: int = 100) -> Packet:
        """`session` is its row, with an `id`. The cards and facts are of the window's audience."""
        gate, layout, session_id = self._gate, self._layout, session["id"]
        audience = gate.session(session_id).audience
        reflected = reflected_through(gate, session_id)
        since = reflected if since is None else since
        said = window(gate, session_id, since, min(max_messages, _MAX_MESSAGES))
        audience = said[0].audience if said else audience
        participants = _participants(gate, session_id)
        observer = gate.people.person(self._observer or ASSISTANT)
        present = [row["peer_id"] for row in participants]
        present += [gate.people.person(message.author) for message in said]
        subjects = [peer for peer in dict.fromkeys(present) if peer != observer]
        # Cards and facts each get a sixth of the packet at most.
        share = layout.budget // (6 * max(1, len(subjects)))
        known = {s: self._about(FactScope(s, self._observer, audience), share) for s in subjects}
        content: Row = {
            "session": session,
            "observer_peer_id": observer,
            "since_message_id": since,
            "participants": participants,
            "current_cards": {subject: about.card for subject, about in known.items()},
            "existing_facts": {subject: about.facts for subject, about in known.items()},
        }
        rows = (layout.message(gate, message) for message in said)
        messages = fitting(rows, layout.budget - size_of(content))
        shown = Shown(
            observer=self._observer,
            session=session_id,
            messages=[message.id for message in said[: len(messages)]],
            facts=[version for about in known.values() for version in about.versions],
            reflected=reflected,
        )
        return Packet(Review.REFLECTION, content | {"message_window": messages}, shown)

    def _about(self, pair: FactScope, share: int) -> _Known:
        if (pair, share) not in self._known:
            gate = self._gate
            lines = pair.card(gate)
            facts = list(islice(pair.facts(gate, Status.ACTIVE), _FACTS_SHOWN))
            card = [row["content"] for row in fitting(({"content": r.text} for r in lines), share)]
            rows = fitting((self._layout.fact(gate, fact) for fact in facts), share)
            versions = [record.version for record in (*lines[: len(card)], *facts[: len(rows)])]
            self._known[pair, share] = _Known(card, rows, versions)
        return self._known[pair, share]


def _participants(gate: Gate, session: str) -> list[Row]:
    found: dict[str, Row] = {}
    for member in gate.people.members(session)[:_MAX_MEMBERS]:
        peer = gate.people.find(member.handle)
        found[gate.people.person(member.handle)] = {
            "session_id": session,
            "peer_id": gate.people.person(member.handle),
            "role": member.role,
            "display_name": gate.people.name(member.handle)[:100],
            "kind": peer.kind if peer else PeerKind.HUMAN,
        }
    return sorted(found.values(), key=lambda row: (row["role"], row["display_name"].casefold()))
