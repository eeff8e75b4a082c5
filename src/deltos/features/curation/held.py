"""Revisions that wait for the owner. One lapses when a fact or a card that it rests on changes."""

import json
from dataclasses import dataclass, replace
from datetime import datetime
from enum import StrEnum
from typing import Any

from ...model.people import OPERATOR, Audience
from ...model.records import Record, Status
from ...model.refs import SHORT_LENGTH, random_id
from ...model.time import from_micros, to_micros
from ...store import rows
from ...store.changeset import Changeset
from ...store.gate import Gate
from ...store.rows import LIST, as_list
from .pairs import FactScope
from .revisions import Revision, carry_out

_LISTS = ("promote", "supersede", "retract", "drafts", "card", "additions")


class Reason(StrEnum):
    APPROVAL = "approval is on"
    LARGE = "the plan is large"
    NOISY = "the plan rests on doubtful facts"
    REWRITE = "it rewrites much of the card"


@dataclass(frozen=True, slots=True)
class Held:
    id: str
    at: datetime
    reason: Reason
    revision: Revision


def hold(change: Changeset, revision: Revision, reason: Reason) -> str:
    """Store `revision` for later, and return its id. The same one is stored only once."""
    pair = revision.pair
    if reason is Reason.REWRITE:
        _drop_earlier_rewrites(change, revision)
    body: dict[str, Any] = {"pair": [pair.subject, pair.observer, pair.audience]}
    for name in _LISTS:
        if (facts := getattr(revision, name)) is not None:
            body[name] = [fact.version for fact in facts]
    if revision.card is not None:
        body["replaces"] = _card_state(change.gate, pair)
    text = json.dumps(body)
    standing = as_list(plan.id for plan in held(change.gate.seen_by(OPERATOR)))
    change.db.execute(f"DELETE FROM held_revisions WHERE id NOT IN {LIST}", (standing,))
    known = change.db.execute("SELECT id FROM held_revisions WHERE body = ?", (text,)).fetchone()
    held_id: str = known[0] if known else f"plan-{random_id(SHORT_LENGTH)}"
    change.db.execute(
        "INSERT OR IGNORE INTO held_revisions VALUES (?, ?, ?, ?)",
        (held_id, to_micros(change.now), reason.name, text),
    )
    return held_id


def held(gate: Gate) -> list[Held]:
    """Those that still apply and that the viewer may see in full, the oldest first."""
    stored = gate.db.execute("SELECT id, at, reason, body FROM held_revisions ORDER BY at")
    return [
        Held(held_id, from_micros(at), Reason[reason], revision)
        for held_id, at, reason, body in stored.fetchall()
        if (revision := _revived(gate, json.loads(body)))
    ]


def settle(change: Changeset, waiting: Held, *, approved: bool) -> None:
    if approved:
        carry_out(change, waiting.revision)
    else:
        for draft in waiting.revision.drafts:
            change.revise(draft, status=Status.SUPERSEDED)
    change.db.execute("DELETE FROM held_revisions WHERE id = ?", (waiting.id,))


def _drop_earlier_rewrites(change: Changeset, revision: Revision) -> None:
    """Only the latest proposal for a card is worth the owner's time."""
    reused = {fact.name for fact in revision.drafts}
    for earlier in held(change.gate):
        if earlier.reason is Reason.REWRITE and earlier.revision.pair == revision.pair:
            drafts = [fact for fact in earlier.revision.drafts if fact.name not in reused]
            outdated = replace(earlier, revision=replace(earlier.revision, drafts=drafts))
            settle(change, outdated, approved=False)


def _revived(gate: Gate, body: dict[str, Any]) -> Revision | None:
    subject, observer, audience = body["pair"]
    pair = FactScope(subject, observer, audience and Audience(audience))
    if "replaces" in body and body["replaces"] != _card_state(gate, pair):
        return None
    lists: dict[str, list[Record]] = {}
    for name in body.keys() & _LISTS:
        found = (_unchanged(gate, version, name) for version in body[name])
        lists[name] = list(filter(None, found))
        if len(lists[name]) < len(body[name]):
            return None
    return Revision(pair=pair, **lists)


def _unchanged(gate: Gate, version: str, role: str) -> Record | None:
    """A fact that was approved meanwhile may stay in the plan, unless the plan drops it."""
    then = rows.by_version(gate.db, version)
    now = then and gate.head(then)
    if not (then and now and now.basis == then.basis and gate.text_for_history(now)):
        return None
    was_approved = now.status is Status.ACTIVE and role not in ("supersede", "retract")
    return now if now.status is then.status or was_approved else None


def _card_state(gate: Gate, pair: FactScope) -> list[str]:
    return sorted(line.basis for line in pair.card(gate))
