"""Telling a conversation, once, that something it was given no longer holds."""

from collections.abc import Iterable
from dataclasses import dataclass

from ..model.records import Kind, Record, Refusal, Status
from ..model.refs import Ref
from ..store import rows
from ..store.gate import Gate
from ..store.rows import LIST, as_list
from ..store.showings import Impression

_WORDING = {
    Refusal.SOURCE_REVOKED: "was forgotten",
    Refusal.VERSION_NOT_CURRENT: "was corrected",
    Refusal.RETRACTED: "was retracted as untrue",
    Refusal.SUPERSEDED: "was superseded",
    Refusal.OUTSIDE_VALID_TIME: "was valid only until a time that has passed",
}


@dataclass(frozen=True, slots=True)
class Notice:
    """It never holds the old text."""

    ref: Ref
    what: str
    replacement: Record | None = None


def due(gate: Gate, shown: Iterable[Impression]) -> list[Notice]:
    unnoticed = as_list(impression.item for impression in shown if not impression.noticed)
    doubtful = rows.select(
        gate.db,
        f"""version IN {LIST} AND (standing <> 0 OR derived OR details IS NOT NULL
                OR kind = 'message' AND version IN (SELECT parent FROM parents)) ORDER BY id""",
        unnoticed,
    )
    return [notice for record in doubtful if (notice := _notice(gate, record))]


def _notice(gate: Gate, record: Record) -> Notice | None:
    head = rows.head(gate.db, record.workspace, record.name)
    same = head if head and head.basis == record.basis else None
    refusal = gate.refusal(same or record)
    if refusal is None and record.kind is Kind.MESSAGE:
        for fact in gate.corrections(record):
            if fact.status is Status.RETRACTED:
                return Notice(record.ref, _WORDING[Refusal.RETRACTED])
            return Notice(record.ref, "was corrected", fact if gate.refusal(fact) is None else None)
    if refusal in (None, Refusal.CONTENT_MISSING):  # pruning takes nothing back
        return None
    if record.kind is Kind.CARD and refusal is Refusal.SUPERSEDED:
        still_true = any(gate.refusal(fact) is None for _, fact in gate.parents(record))
        if still_true:  # it only left the card
            return None
    successor = head if head and not same and gate.refusal(head) is None else None
    return Notice(record.ref, _WORDING.get(refusal, "was withdrawn") if refusal else "", successor)
