"""What curation keeps between calls: packets, deferred revisions, questions and progress.

All of it is local, and holds ids and refs, never a record's text. It is not journalled, except
that the owner's decision on a revision or a question is, so that undo can reopen it.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, fields
from datetime import datetime
from typing import Any

from ..model.people import Audience
from ..model.records import Kind, Record, Status
from ..model.refs import DEFAULT_WORKSPACE, SHORT_LENGTH, random_id
from ..model.time import DAY, from_micros, to_micros
from . import rows
from .gate import Gate, Served
from .rows import LIST, as_list
from .state import StateWriter

PLAN_PREFIX = "plan-"
QUESTION_PREFIX = "who-"
#: The kind of progress that is about maintenance as a whole.
RUN = "run"
_LEARNING = "learning"

_PACKET_LIFETIME = 7 * DAY
_MAX_PACKETS = 5000

#: How far the session `s.id` has been reflected on. A summary counts, as imports bring only those.
_REFLECTED_THROUGH = """max(
    coalesce((SELECT through FROM reflections WHERE session = s.id), 0),
    coalesce((SELECT max(m.id) FROM versions y
              CROSS JOIN parents p ON p.child = y.id
              CROSS JOIN versions m ON m.version = p.parent
              WHERE y.session = s.id AND y.kind = 'summary'), 0))"""
_SERVED_MESSAGE = f"""kind = 'message' AND standing = 0 AND status = 'active' AND text <> ''
    AND {rows.SAID}"""


@dataclass(frozen=True, slots=True)
class StoredPacket:
    """A packet that was handed out for review."""

    id: str
    kind: str
    viewer: str
    snapshot: str  # JSON
    patch_digest: str | None = None  # of the patch that answered it


@dataclass(frozen=True, slots=True)
class StoredRevision:
    """A revision that was deferred to the owner."""

    id: str
    at: datetime
    reason: str
    body: str  # JSON


@dataclass(frozen=True, slots=True)
class StoredQuestion:
    """A question for the owner: whether `alias` is the person `target`."""

    id: str
    at: datetime
    alias: str
    target: str  # empty if there is no guess


@dataclass(frozen=True, slots=True)
class ReflectionBacklog:
    """The messages of one session that nobody has reflected on."""

    session: str
    after: int
    messages: int
    last_id: int
    last_at: datetime
    ended: bool
    audience: Audience


# Packets


def save_packets(writer: StateWriter, packets: Iterable[StoredPacket]) -> None:
    """Store new packets, and delete those that have expired or are beyond the limit."""
    now = to_micros(writer.now)
    writer._db.execute(
        """DELETE FROM packets WHERE issued < max(?, coalesce(
               (SELECT issued FROM packets ORDER BY issued DESC LIMIT 1 OFFSET ?), 0))""",
        (now - _PACKET_LIFETIME, _MAX_PACKETS),
    )
    writer._db.executemany(
        "INSERT INTO packets VALUES (?, ?, ?, ?, ?, ?)",
        [(p.id, p.kind, p.viewer, now, p.snapshot, p.patch_digest) for p in packets],
    )


def packet(gate: Gate, packet_id: str) -> StoredPacket | None:
    """Return the packet with this id, unless it has expired."""
    row = gate._db.execute(
        "SELECT id, kind, viewer, shown, applied FROM packets WHERE id = ? AND issued >= ?",
        (packet_id, to_micros(gate.now) - _PACKET_LIFETIME),
    ).fetchone()
    return StoredPacket(*row) if row else None


def set_patch_digest(writer: StateWriter, packet_id: str, digest: str) -> None:
    """Record which patch answered a packet, so that a replay can be told from a second answer."""
    writer._db.execute("UPDATE packets SET applied = ? WHERE id = ?", (digest, packet_id))


# What waits for the owner


def save_revision(writer: StateWriter, reason: str, body: str) -> str:
    """Store a deferred revision unless the same one is stored already, and return its id."""
    if known := _revision_with(writer, body):
        return known
    revision_id = PLAN_PREFIX + random_id(SHORT_LENGTH)
    writer._db.execute(
        "INSERT INTO held_revisions VALUES (?, ?, ?, ?)",
        (revision_id, to_micros(writer.now), reason, body),
    )
    return revision_id


def revisions(gate: Gate) -> list[StoredRevision]:
    """Return every deferred revision, the oldest first, whether or not it still applies."""
    found = gate._db.execute("SELECT id, at, reason, body FROM held_revisions ORDER BY at")
    return [StoredRevision(key, from_micros(at), reason, body) for key, at, reason, body in found]


def delete_revision(writer: StateWriter, revision_id: str) -> None:
    writer._db.execute("DELETE FROM held_revisions WHERE id = ?", (revision_id,))


def keep_only_revisions(writer: StateWriter, ids: Iterable[str]) -> None:
    writer._db.execute(f"DELETE FROM held_revisions WHERE id NOT IN {LIST}", (as_list(ids),))


def _revision_with(writer: StateWriter, body: str) -> str | None:
    row = writer._db.execute("SELECT id FROM held_revisions WHERE body = ?", (body,)).fetchone()
    return row[0] if row else None


def add_question(writer: StateWriter, alias: str, target: str | None) -> None:
    """Ask the owner whether `alias` is `target`, unless that was ever asked before."""
    writer._db.execute(
        "INSERT OR IGNORE INTO questions VALUES (?, ?, ?, ?, 0)",
        (QUESTION_PREFIX + random_id(SHORT_LENGTH), to_micros(writer.now), alias, target or ""),
    )


def unanswered_questions(gate: Gate) -> list[StoredQuestion]:
    """Return the questions that neither an answer nor a later link has settled, oldest first."""
    found = gate._db.execute(
        """SELECT id, at, alias, target FROM questions q
           WHERE NOT answered
             AND NOT EXISTS (SELECT 1 FROM changes c JOIN changesets s ON s.id = c.changeset
                             WHERE c.entity = 'alias' AND c.key = q.alias AND s.at > q.at
                               AND s.undone_by IS NULL AND s.action <> 'undo')
           ORDER BY at, alias"""
    )
    return [StoredQuestion(key, from_micros(at), alias, target) for key, at, alias, target in found]


def set_answered(writer: StateWriter, question_id: str, answered: bool = True) -> None:
    writer._db.execute("UPDATE questions SET answered = ? WHERE id = ?", (answered, question_id))


def records_with_status(gate: Gate, status: Status) -> Iterable[Served]:
    """Yield what the viewer may review with this status, except messages, the oldest first."""
    where = "kind <> 'message' AND standing = 0 AND status = ? ORDER BY +id"
    for record in rows.select(gate._db, where, status):
        if gate.refusal(record, [status], any_time=True) is None:
            yield gate.for_review(record)


def may_have_waiting(gate: Gate) -> bool:
    """Say whether any pending record, plan or question is stored, whether or not it has lapsed."""
    pending = any(True for _ in records_with_status(gate, Status.PENDING))
    return pending or bool(revisions(gate) or unanswered_questions(gate))


# Decisions in the journal. `before` is the row of the revision or question as the changeset
# found it, or `None` where the revision was not stored.


@dataclass(frozen=True, slots=True)
class DecisionSubject:
    """What a journalled decision was about, as its changeset found it."""

    was_waiting: bool
    #: Set for a question only.
    question: StoredQuestion | None = None


def decision_subject(key: str, before: list[Any] | None) -> DecisionSubject:
    if key.startswith(QUESTION_PREFIX) and before:
        at, alias, target, answered = before
        return DecisionSubject(not answered, StoredQuestion(key, from_micros(at), alias, target))
    return DecisionSubject(before is not None or not key.startswith(PLAN_PREFIX))


def restore_decision_subject(writer: StateWriter, key: str, before: list[Any] | None) -> None:
    """Put a revision or a question back as a changeset found it."""
    subject = decision_subject(key, before)
    if subject.question:
        set_answered(writer, key, not subject.was_waiting)
    elif before is None:
        delete_revision(writer, key)
    else:
        at, reason, body, _ = before
        if _revision_with(writer, body) is None:  # It may have been proposed again since.
            query = "INSERT INTO held_revisions VALUES (?, ?, ?, ?)"
            writer._db.execute(query, (key, at, reason, body))


# Reflection


def reflection_backlogs(gate: Gate) -> list[ReflectionBacklog]:
    """Return the backlog of each session that the viewer sees, the latest first."""
    seen = "" if gate.audiences is None else f"AND s.audience IN {LIST} AND v.audience IN {LIST}"
    found = gate._db.execute(
        f"""SELECT s.id, {_REFLECTED_THROUGH}, count(*), max(v.id) AS last_id, max(v.at), s.ended,
                   s.audience
            FROM sessions s
            CROSS JOIN versions v ON v.session = s.id AND v.id > {_REFLECTED_THROUGH}
            WHERE {_SERVED_MESSAGE} {seen}
            GROUP BY s.id ORDER BY last_id DESC""",
        [] if gate.audiences is None else [as_list(gate.audiences)] * 2,
    )
    return [
        ReflectionBacklog(
            session, after, count, last_id, from_micros(at), bool(ended), Audience(of)
        )
        for session, after, count, last_id, at, ended, of in found
    ]


def reflected_through(gate: Gate, session: str) -> int:
    """Return the id of the last message of a session that was reflected on, or 0."""
    query = f"SELECT {_REFLECTED_THROUGH} FROM (SELECT ? AS id) s"
    return int(gate._db.execute(query, (session,)).fetchone()[0])


def advance_reflection(writer: StateWriter, session: str, first: int, last: int) -> None:
    """Record that the messages from `first` to `last` are done, unless that would skip others."""
    skipped = writer._db.execute(
        f"SELECT 1 FROM versions WHERE session = ? AND id > ? AND id < ? AND {_SERVED_MESSAGE}",
        (session, reflected_through(writer.gate, session), first),
    )
    if not skipped.fetchone():
        writer._db.execute(
            """INSERT INTO reflections VALUES (?, ?)
               ON CONFLICT DO UPDATE SET through = max(through, excluded.through)""",
            (session, last),
        )


def summary_versions(writer: StateWriter, session: str) -> list[Record]:
    """Return every version of a session's summaries, ungated, to check a new one against."""
    return rows.select(writer._db, "session = ? AND kind = 'summary'", session)


def spans_forgotten_message(gate: Gate, session: str, first: int, last: int) -> bool:
    where = "session = ? AND kind = 'message' AND standing = 3 AND id BETWEEN ? AND ?"
    return rows.first(gate._db, where, session, first, last) is not None


# Maintenance


def progress(gate: Gate, kind: str) -> dict[str, str]:
    """Return, by key, what maintenance has recorded about one kind of work."""
    return dict(gate._db.execute("SELECT key, value FROM marks WHERE topic = ?", (kind,)))


def save_progress(writer: StateWriter, entries: Iterable[tuple[str, str, str]]) -> None:
    """Store entries of kind, key and value, in place of any with the same kind and key."""
    writer._db.executemany("INSERT OR REPLACE INTO marks VALUES (?, ?, ?)", entries)


def last_maintenance(gate: Gate) -> str | None:
    """Return when the last applying run of maintenance ended, in ISO 8601."""
    return progress(gate, RUN).get("last")


def has_uncounted_prompts(gate: Gate, count: int) -> bool:
    """Say whether people have sent at least `count` messages since `reset_prompt_count`."""
    return has_prompts_after(gate, int(progress(gate, RUN).get("counted", 0)), count)


def has_prompts_after(gate: Gate, record_id: int, count: int) -> bool:
    """Say whether people have sent at least `count` messages since a record was stored."""
    query = "SELECT 1 FROM versions WHERE id > ? AND role = 'user' LIMIT 1 OFFSET ?"
    return gate._db.execute(query, (record_id, count - 1)).fetchone() is not None


def reset_prompt_count(writer: StateWriter) -> None:
    save_progress(writer, [(RUN, "counted", str(writer.gate.newest_id))])


@dataclass(frozen=True, slots=True)
class LearningState:
    """How far learning in the background has come, and what all maintenance has cost."""

    #: The newest record when a run last began, and when the last complete one did.
    begun_through: int = 0
    done_through: int = 0
    #: In microseconds since the epoch.
    begun_at: int = 0
    called_at: int = 0
    calls: int = 0
    characters_sent: int = 0
    characters_received: int = 0


def learning_state(gate: Gate) -> LearningState:
    stored = progress(gate, _LEARNING)
    return LearningState(*(int(stored.get(each.name, 0)) for each in fields(LearningState)))


def begin_learning(writer: StateWriter) -> int:
    """Record that a run begins, and return what `finish_learning` takes once it is complete."""
    through = writer.gate.newest_id
    _save_learning(writer, begun_through=through, begun_at=to_micros(writer.now))
    return through


def finish_learning(writer: StateWriter, through: int) -> None:
    _save_learning(writer, done_through=through)


def count_call(writer: StateWriter, characters: int) -> None:
    """Add a model call, with the characters sent in it, to the totals."""
    state = learning_state(writer.gate)
    sent, now = state.characters_sent + characters, to_micros(writer.now)
    _save_learning(writer, calls=state.calls + 1, characters_sent=sent, called_at=now)


def count_reply(writer: StateWriter, characters: int) -> None:
    received = learning_state(writer.gate).characters_received + characters
    _save_learning(writer, characters_received=received)


def _save_learning(writer: StateWriter, **values: int) -> None:
    save_progress(writer, [(_LEARNING, key, str(value)) for key, value in values.items()])


def fact_groups(gate: Gate) -> list[tuple[str, str | None, Audience]]:
    """Return each subject, observer and audience of the viewer's facts, candidates and cards."""
    seen = "" if gate.audiences is None else f"AND audience IN {LIST}"
    found = gate._db.execute(
        f"""SELECT DISTINCT subject, observer, audience FROM versions
            WHERE kind <> 'message' AND kind IN ('fact', 'card') AND standing = 0
              AND status IN ('active', 'candidate') AND +subject IS NOT NULL AND +workspace = ?
              {seen}""",
        [DEFAULT_WORKSPACE, *([] if gate.audiences is None else [as_list(gate.audiences)])],
    )
    return [(subject, observer, Audience(audience)) for subject, observer, audience in found]


def merge_counts(gate: Gate, handles: Collection[str]) -> dict[str, int]:
    """Count what stands under `handles`, for the owner, keyed as a peer merge reports it."""

    def count(query: str) -> int:
        return int(gate._db.execute(query, (as_list(handles),)).fetchone()[0])

    def records(kind: Kind, column: str, what: str = "*") -> int:
        return count(
            f"""SELECT count({what}) FROM versions
                WHERE kind = '{kind}' AND standing = 0 AND {column} IN {LIST}"""
        )

    return {
        "messages": records(Kind.MESSAGE, "author"),
        "session_peers": count(f"SELECT count(*) FROM members WHERE handle IN {LIST}"),
        "subject_facts": records(Kind.FACT, "subject"),
        "observer_facts": records(Kind.FACT, "observer"),
        "subject_cards": records(Kind.CARD, "subject", "DISTINCT observer"),
        "observer_cards": records(Kind.CARD, "observer", "DISTINCT subject"),
    }
