"""From talk to candidate facts: which sessions are due, and the packet for one window."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import islice, takewhile

from ..model.people import ASSISTANT, Audience, PeerKind
from ..model.records import Kind, Record, Status
from ..model.time import from_micros
from ..store.changeset import Changeset
from ..store.gate import Gate, Selection
from ..store.rows import EACH, each
from .packets import Layout, Packet, Review, Row, Shown, fitting, size_of
from .pairs import Pair, resolved

_FACTS_SHOWN = 25
_MOST_MEMBERS = 50
_MOST_MESSAGES = 1000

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


def backlogs(gate: Gate) -> list[Backlog]:
    """For each session that the viewer sees and that has one, the latest first."""
    seen = "" if gate.audiences is None else f"AND s.audience IN {EACH} AND v.audience IN {EACH}"
    found = gate.db.execute(
        f"""SELECT s.id, {_THROUGH}, count(*), max(v.id), max(v.at), s.ended
            FROM sessions s CROSS JOIN versions v ON v.session = s.id AND v.id > {_THROUGH}
            WHERE {_SERVED} {seen}
            GROUP BY s.id ORDER BY 4 DESC""",
        [] if gate.audiences is None else [each(gate.audiences)] * 2,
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


def window(gate: Gate, session: str, after: int, limit: int) -> list[Record]:
    """The next messages, up to where the audience changes."""
    said = gate.select(
        Selection(kinds=[Kind.MESSAGE], session=session, after_id=after, limit=limit)
    )
    circles = [resolved(gate.people, message.audience) for message in said]
    return said[: len(list(takewhile(lambda circle: circle == circles[0], circles)))]


def build(
    gate: Gate,
    session: Mapping[str, object],
    layout: Layout,
    *,
    observer: str | None = None,
    since: int | None = None,
    max_messages: int = 100,
) -> Packet:
    """`session` is its row, with an `id`. The cards and facts are of the window's audience."""
    session_id = str(session["id"])
    audience = gate.session(session_id).audience
    reflected = reflected_through(gate, session_id)
    since = reflected if since is None else since
    said = window(gate, session_id, since, min(max_messages, _MOST_MESSAGES))
    participants = _participants(gate, session_id)
    content: Row = {
        "session": dict(session),
        "observer_peer_id": gate.people.person(observer or ASSISTANT),
        "since_message_id": since,
        "participants": participants,
    }
    subjects = [row["peer_id"] for row in participants]
    subjects += [gate.people.person(message.author) for message in said]
    subjects = [s for s in dict.fromkeys(subjects) if s != content["observer_peer_id"]]
    background, versions = _background(
        gate, subjects, observer, said[0].audience if said else audience, layout
    )
    room = layout.budget - size_of(content) - size_of(background)
    messages = fitting((layout.message(gate, message) for message in said), room)
    shown = Shown(
        observer=observer,
        session=session_id,
        messages=[message.id for message in said[: len(messages)]],
        facts=versions,
        reflected=reflected,
    )
    return Packet(Review.REFLECTION, content | {"message_window": messages} | background, shown)


def _participants(gate: Gate, session: str) -> list[Row]:
    found: dict[str, Row] = {}
    for member in gate.people.members(session)[:_MOST_MEMBERS]:
        peer = gate.people.find(member.handle)
        found[gate.people.person(member.handle)] = {
            "session_id": session,
            "peer_id": gate.people.person(member.handle),
            "role": member.role,
            "display_name": gate.people.name(member.handle)[:100],
            "kind": peer.kind if peer else PeerKind.HUMAN,
        }
    return sorted(found.values(), key=lambda row: (row["role"], row["display_name"].casefold()))


def _background(
    gate: Gate, subjects: Sequence[str], observer: str | None, audience: Audience, layout: Layout
) -> tuple[Row, list[str]]:
    """What is known already, in a third of the packet at most; and the versions shown."""
    cards: Row = {}
    known: Row = {}
    versions: list[str] = []
    share = layout.budget // (6 * max(1, len(subjects)))
    for subject in subjects:
        pair = Pair(subject, observer, audience)
        lines, facts = pair.card(gate), list(islice(pair.facts(gate, Status.ACTIVE), _FACTS_SHOWN))
        texts = fitting(({"content": line.text} for line in lines), share)
        cards[subject] = [row["content"] for row in texts]
        known[subject] = fitting((layout.fact(gate, fact) for fact in facts), share)
        versions += [r.version for r in (*lines[: len(texts)], *facts[: len(known[subject])])]
    return {"current_cards": cards, "existing_facts": known}, versions
