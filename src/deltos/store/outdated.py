"""Finding facts that no longer hold: by their words, their subject, or the fact that followed."""

from collections.abc import Collection, Iterable, Sequence
from functools import cache
from sqlite3 import Connection

from ..model.records import Kind, Record, Status, VersionState
from ..text.terms import FILLER, terms
from . import rows
from .gate import Gate, Served
from .rows import LIST, as_list

_WITH_AN_END = f"""id IN (SELECT id FROM versions INDEXED BY versions_with_an_end
    WHERE standing = 0 AND instr(details, '"valid_until"') AND subject IN {LIST})"""


def reindex(db: Connection, changed: Iterable[Record], touched: Collection[int]) -> None:
    """Update the terms of the facts among `changed`, and of `touched` ids that are gone."""
    stale, found = set(touched), []
    for name in {(r.workspace, r.name) for r in changed if r.kind is Kind.FACT}:
        versions = rows.versions_of(db, *name)
        stale.update(version.id for version in versions)
        for wording in _outdated_wordings(versions):
            held = indexed_terms(wording.text)
            found += [(term, wording.id, len(held)) for term in held]
    if stale:
        db.execute(f"DELETE FROM outdated_terms WHERE entry IN {LIST}", (as_list(stale),))
        db.executemany("INSERT INTO outdated_terms VALUES (?, ?, ?)", found)


def indexed_terms(text: str) -> frozenset[str]:
    """Return the terms that say what a fact is about. The rest would match most texts."""
    return frozenset(terms(text)) - _filler()


@cache
def _filler() -> frozenset[str]:
    return frozenset(terms(" ".join(("user", "user's", *FILLER))))


def _outdated_wordings(versions: list[Record]) -> Iterable[Record]:
    head = next((v for v in versions if v.state is VersionState.CURRENT), None)
    if head is None or head.status is Status.UNDONE:
        return ()
    is_over = head.status is Status.RETRACTED or head.details.valid_until is not None
    return {
        v.basis: v
        for v in reversed(versions)
        if v.status is Status.ACTIVE and v.state is not VersionState.FORGOTTEN
        if is_over or v.text != head.text
    }.values()


def exist(gate: Gate) -> bool:
    """Say whether the store has any outdated fact. If not, no other read here finds anything."""
    return gate._db.execute("SELECT 1 FROM outdated_terms LIMIT 1").fetchone() is not None


def held_by(gate: Gate, sentences: Sequence[frozenset[str]]) -> list[int]:
    """Return the outdated wordings that have half of their terms in one of the sets of terms.

    They are ids of versions, whoever may see them, the most fully held first.
    """
    found = gate._db.execute(
        """SELECT entry, total, group_concat(term, ' ')
           FROM json_each(?) j CROSS JOIN outdated_terms ON term = j.value
           GROUP BY entry HAVING 2 * count(*) >= total""",
        (as_list(frozenset().union(*sentences)),),
    )
    shares = [
        (max(len(each.intersection(shared.split())) for each in sentences) / total, entry)
        for entry, total, shared in found
    ]
    return [entry for share, entry in sorted(shares, reverse=True) if share >= 0.5]


def was_given(gate: Gate, versions: Iterable[str], record: Record) -> bool:
    """Say whether one of `versions` was shown to the conversation of `record` before that."""
    found = gate._db.execute(
        f"SELECT 1 FROM showings WHERE session = ? AND after < ? AND item IN {LIST}",
        (record.session, record.id, as_list(versions)),
    )
    return found.fetchone() is not None


def ended_about(gate: Gate, person: str, limit: int) -> list[Served]:
    """Return, as past, the ended facts about a person that were changed last."""
    handles = as_list(gate.people.handles(person))
    found = rows.select(gate._db, f"{_WITH_AN_END} ORDER BY id DESC LIMIT ?", handles, limit)
    return [past for fact in found if (past := gate.as_past(fact))]


def predecessors(gate: Gate, fact: Record) -> list[Served]:
    """Return, as past, the ended facts that name `fact` as their successor."""
    handles = as_list(gate.people.handles(fact.subject or fact.author))
    found = rows.select(
        gate._db,
        f"{_WITH_AN_END} AND +workspace = ? AND json_extract(details, '$.successor') = ?",
        *(handles, fact.workspace, fact.name),
    )
    return [past for each in found if (past := gate.as_past(each))]
