"""Turning a record that passed the gate into what a reader gets."""

from ..model.records import Kind, Record, Status
from ..model.results import Item
from ..store import rows
from ..store.gate import Gate
from ..text.passages import spans
from ..text.quoting import quote, shorten
from ..text.terms import terms
from .query import Query

EXCERPT_CHARS = 320


def present(gate: Gate, record: Record, passage: str | None = None) -> Item:
    person = gate.people.person
    return Item(
        ref=record.ref,
        kind=record.kind,
        text=passage or record.text,
        author=person(record.author),
        at=record.at,
        source_id=record.source_id,
        source=record.source,
        session=record.session,
        role=record.role,
        subject=record.subject and person(record.subject),
        correction=correction(gate, record),
    )


def correction(gate: Gate, record: Record) -> str | None:
    """What must be said beside a message whose fact no longer holds, or beside the reply to it."""
    if record.kind is not Kind.MESSAGE:
        return None
    latest = gate.corrections(record)
    if record.role == "assistant" and record.session:
        earlier = "session = ? AND kind = 'message' AND id < ? ORDER BY id DESC"
        row = gate.db.execute(
            f"""SELECT id FROM (SELECT id, version FROM versions WHERE {earlier} LIMIT 1)
                WHERE version IN (SELECT parent FROM parents)""",
            (record.session, record.id),
        ).fetchone()
        if row and (prompt := rows.first(gate.db, "id = ?", row[0])):
            latest += gate.corrections(prompt)
    return "; ".join(_describe(gate, fact) for fact in latest[:2]) or None


def excerpt(text: str, query: Query, limit: int = EXCERPT_CHARS, hint: int | None = None) -> str:
    """The stretch of `text` that holds most of the query. `hint` is a promising offset."""
    if len(text) <= limit:
        return text
    pieces = spans(text, max(40, limit // 3))
    weights = {
        form: term.weight for term in query.terms for form in (*term.forms, *term.prefix_matches)
    }
    lowered = text.lower()
    # Analysing a megabyte for one line is too slow, so look first where a word seems to start.
    starts = {term.written[:4] for term in query.terms} | {form[:3] for form in weights}
    found = [
        weights.keys() & terms(text[a:b])
        if not text[a:b].isascii() or any(start in lowered[a:b] for start in starts)
        else set()
        for a, b in pieces
    ]
    best, best_value = (0, limit), -1.0
    for i, (start, _) in enumerate(pieces):
        j = i
        while j + 1 < len(pieces) and pieces[j + 1][1] - start <= limit:
            j += 1
        end = pieces[j][1]
        value = sum(weights[term] for term in set().union(*found[i : j + 1]))
        value += 0.01 * len(found[i]) + (0.5 if hint is not None and start <= hint < end else 0)
        if value > best_value:
            best, best_value = (start, end), value
    start, end = best
    return ("…" if start else "") + text[start:end].strip() + ("…" if end < len(text) else "")


def _describe(gate: Gate, fact: Record) -> str:
    if fact.status is Status.RETRACTED:
        return f"retracted on {fact.written:%Y-%m-%d}: not true"
    if gate.refusal(fact) is None:
        return f"corrected on {fact.written:%Y-%m-%d} to {quote(shorten(fact.text, 200))}"
    return f"corrected on {fact.written:%Y-%m-%d}: out of date"
