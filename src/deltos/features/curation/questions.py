"""Questions for the owner about who is who. Only ids are stored; the wording is made here."""

from dataclasses import dataclass
from datetime import datetime

from ...model.errors import InvalidInput
from ...model.people import OWNER
from ...model.refs import SHORT_LENGTH, random_id
from ...model.time import from_micros, to_micros
from ...store.changeset import Changeset
from ...store.gate import Gate
from ...store.people import PeerResolver
from ...text.quoting import one_line, quote, shorten


@dataclass(frozen=True, slots=True, kw_only=True)
class Question:
    id: str
    question: str
    #: The alias or peer in question, and the peer that it means now.
    alias: str
    peer_id: str
    #: Whom approving would link it to.
    suggested_peer_id: str | None
    asked_at: datetime


def ask(change: Changeset, alias: str, target: str | None) -> None:
    """A question is asked once: after a no, the same guess is not made again."""
    change.db.execute(
        "INSERT OR IGNORE INTO questions VALUES (?, ?, ?, ?, 0)",
        (f"who-{random_id(SHORT_LENGTH)}", to_micros(change.now), alias, target or ""),
    )


def open_questions(gate: Gate) -> list[Question]:
    """The oldest first. One that a link made by hand has answered is left out."""
    people = gate.people
    stored = gate.db.execute(
        """SELECT id, at, alias, target FROM questions q
           WHERE NOT answered
             AND NOT EXISTS (SELECT 1 FROM changes c JOIN changesets s ON s.id = c.changeset
                             WHERE c.entity = 'alias' AND c.key = q.alias AND s.at > q.at
                               AND s.undone_by IS NULL AND s.action <> 'undo')
           ORDER BY at, alias"""
    ).fetchall()
    guessed = {people.person(alias) for _, _, alias, target in stored if target}
    return [
        Question(
            id=question_id,
            question=_wording(people, alias, target),
            alias=alias,
            peer_id=people.person(alias),
            suggested_peer_id=people.person(target) if target else None,
            asked_at=from_micros(at),
        )
        for question_id, at, alias, target in stored
        if people.find(alias) and not people.same(alias, target)
        if target or people.person(alias) not in guessed
    ]


def answer(change: Changeset, question: Question, *, yes: bool) -> None:
    if yes:
        if question.suggested_peer_id is None:
            raise InvalidInput(
                f"{question.id} suggests nobody. Link it with `deltos alias move "
                f"{question.alias} --peer PEER`, or reject it to keep them apart"
            )
        change.people.link(
            question.alias, question.suggested_peer_id, source="owner", verified=True
        )
    change.db.execute("UPDATE questions SET answered = 1 WHERE id = ?", (question.id,))


def _wording(people: PeerResolver, alias: str, target: str) -> str:
    def described(handle: str) -> str:
        return f"{one_line(shorten(handle, 80))} ({quote(shorten(people.name(handle), 60))})"

    if not target:
        return f"Who is {described(alias)}?"
    other = "you" if people.same(target, OWNER) else described(target)
    return f"Is {described(alias)} the same person as {other}? They would share all memory."
