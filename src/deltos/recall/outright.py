"""Entries that a prompt asks for outright, with no topic to match words against."""

from ..model.time import to_micros
from ..store.gate import Gate
from ..text.traits import Trait
from . import postings
from .prompt import Overview
from .query import Query
from .scope import Scope, any_of

_MAX_RESULTS = 12
_LOOKED_THROUGH = 400
_ASSISTANT, _FIRST_PERSON, _ASKS = (
    trait.value for trait in (Trait.ASSISTANT, Trait.FIRST_PERSON, Trait.ASKS)
)


def direct_lookup(query: Query, gate: Gate, scope: Scope) -> list[int]:
    """In the order in which to give them."""
    if query.exact_name:
        return postings.newest(scope, any_of([query.exact_name]), 8)
    if query.period is None and query.prompt.overview is Overview.LAST_CONVERSATION:
        return _last_conversation(gate, scope)
    if query.prompt.overview is Overview.THE_SPEAKER:
        return _about_speaker(query, gate, scope)
    return []


def _last_conversation(gate: Gate, scope: Scope) -> list[int]:
    """Its summary, how it began and how it ended. Of the assistant's side, only the last word."""
    current = scope.filters.in_prompt[0] if scope.filters.in_prompt else None
    latest = _newest(gate, scope, "e.kind = 'message' AND e.session IS NOT ?", current, limit=1)
    if not latest:
        return []
    session = max(latest)[2]
    said = gate.db.execute(
        "SELECT id, traits FROM entries WHERE session = ? AND position >= 0 ORDER BY position",
        (session,),
    ).fetchall()
    theirs = [entry for entry, traits in said if not traits & _ASSISTANT]
    summary = gate.db.execute(
        "SELECT id FROM versions WHERE session = ? AND kind = 'summary' ORDER BY id DESC LIMIT 1",
        (session,),
    )
    return [*(entry for (entry,) in summary), *theirs[:3], *theirs[4 - _MAX_RESULTS :], said[-1][0]]


def _about_speaker(query: Query, gate: Gate, scope: Scope) -> list[int]:
    """The newest facts about them, then what they last said of themselves."""
    recent = _newest(gate, scope, f"NOT e.traits & {_ASSISTANT | _ASKS}", limit=_LOOKED_THROUGH)
    telling = [
        (kind != "message", at, entry)
        for at, entry, _, kind, who, traits in recent
        if who in query.about and (kind in ("fact", "card") or traits & _FIRST_PERSON)
    ]
    return [entry for *_, entry in sorted(telling, reverse=True)[:_MAX_RESULTS]]


def _newest(
    gate: Gate, scope: Scope, condition: str, *values: object, limit: int
) -> list[tuple[int, int, str | None, str, str, int]]:
    """Up to `limit` in each space, so that the index by time gives the order."""
    query = f"""SELECT e.at, e.id, e.session, e.kind, e.who, e.traits
                FROM entries e INDEXED BY entries_by_time
                WHERE e.space = ? AND e.at <= ? AND {condition} AND {scope.where}
                ORDER BY e.at DESC LIMIT {limit}"""
    now = to_micros(gate.now)
    return [
        row
        for space in scope.spaces
        for row in gate.db.execute(query, (space, now, *values, *scope.values))
    ]
