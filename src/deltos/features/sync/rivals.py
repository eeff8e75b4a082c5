"""Concurrent corrections. Every machine serves the same one, and keeps the others for review."""

from collections.abc import Iterator
from operator import attrgetter

from ...model.errors import InvalidInput
from ...model.records import Kind, Record, Status, VersionState
from ...store import rows
from ...store.changeset import Changeset
from ...store.gate import Gate

_meaning = attrgetter("text", "status", "audience")


def open_rivals(gate: Gate) -> Iterator[tuple[Record, Record]]:
    """Each current version with a rival that differs from it, as far as the viewer owns both.

    Card lines are left out, because they follow their facts.
    """
    for rival in rows.select(gate.db, "kind <> 'message' AND kind <> 'card' AND standing = 1"):
        head = gate.head(rival)
        differs = head and rival.text and _meaning(head) != _meaning(rival)
        if head and differs and gate.owns(head) and gate.owns(rival):
            yield head, rival


def keep(change: Changeset, chosen: Record) -> Record:
    """Write a version like `chosen` that replaces it and all its rivals."""
    gate = change.gate
    gate.require_owner(chosen)
    heads = [v for v in gate.versions(chosen) if v.state < VersionState.REPLACED]
    head = gate.head(chosen)
    if head is None or len(heads) < 2 or chosen not in heads:
        raise InvalidInput(f"{chosen.ref.short} has no rival; `deltos sync rivals` lists them")
    kept = change.revise(head, like=chosen)
    for line in _card_lines(gate, kept):
        current = gate.head(line)
        contested = any(v.state is VersionState.RIVAL for v in gate.versions(line))
        if current and (contested or (current != line and current.status is Status.ACTIVE)):
            change.revise(current, like=line, audience=kept.audience)
    return kept


def _card_lines(gate: Gate, fact: Record) -> list[Record]:
    """For each card that shows this content, the best of the line's unreplaced versions."""
    same = [version.version for version in gate.versions(fact) if version.basis == fact.basis]
    lines = [
        line
        for line in rows.children(gate.db, same)
        if line.kind is Kind.CARD and gate.sees(line) and line.state < VersionState.FORGOTTEN
    ]
    best_last = sorted(lines, key=lambda line: (-line.state, line.written))
    return list({line.name: line for line in best_last}.values())
