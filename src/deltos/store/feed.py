"""What the change feed reads: the journal's end, and the versions that each changeset affected."""

from collections.abc import Iterator
from typing import NamedTuple

from ..model.records import Record, VersionState
from ..model.refs import Ref
from . import journal, meta, rows
from .gate import Gate
from .journal import Entity, JournalEntry
from .rows import LIST, STRONG, as_list

_PAGE = 64


class JournalPosition(NamedTuple):
    """One changeset of one replica. Its id is 0 before the first changeset.

    The time tells it from a later changeset with the same id, after an older file was put back.
    """

    replica: str
    changeset: int
    at_micros: int


def latest_position(gate: Gate) -> JournalPosition:
    """Return the position of the last changeset that was committed."""
    last = gate._db.execute("SELECT id, at FROM changesets ORDER BY id DESC LIMIT 1").fetchone()
    changeset, at = last or (0, 0)
    return JournalPosition(meta.require(gate._db, "replica"), changeset, at)


def has_position(gate: Gate, position: JournalPosition) -> bool:
    """Say whether the journal passed through `position`, which after a restore it has not."""
    query = "SELECT at FROM changesets WHERE id = ?"
    (at,) = gate._db.execute(query, (position.changeset,)).fetchone() or (0,)
    return position.replica == meta.require(gate._db, "replica") and position.at_micros == at


def current_versions(gate: Gate, workspace: str, after_id: int = 0) -> Iterator[Record]:
    """Yield, in the order of their ids, a workspace's current versions that the viewer sees."""
    where = f"id > ? AND +standing = 0 AND +workspace = ? ORDER BY id LIMIT {_PAGE}"
    while records := rows.select(gate._db, where, after_id, workspace):
        yield from gate._visible(records)
        after_id = records[-1].id


def affected_refs(gate: Gate, entry: JournalEntry, workspace: str) -> set[Ref]:
    """Return the refs, of any audience, that a changeset may have begun or ceased to serve."""
    db = gate._db
    written = db.execute(
        "SELECT name, version FROM versions WHERE id BETWEEN ? AND ? AND +workspace = ?",
        (entry.first_version, entry.last_version, workspace),
    ).fetchall()
    names = {name for name, _ in written}
    replaced = db.execute(
        f"""SELECT v.name, r.old FROM replacements r JOIN versions v ON v.version = r.new
            WHERE r.new IN {LIST}""",
        (as_list(version for _, version in written),),
    )
    refs = {Ref.of(workspace, name, version) for name, version in replaced}
    for change in journal.changes(gate, entry):
        if change.entity is Entity.DROP:
            refs.add(Ref(change.key))
        elif change.entity is Entity.EVENT and (event := journal.event(gate, change.key)):
            refs.update(Ref.of(r.workspace, r.name, r.old) for r in event.replacements)
            withdrawn = db.execute(
                "SELECT workspace, name FROM tombstones WHERE event = ?", (event.id,)
            )
            named = ((tombstone.workspace, tombstone.name) for tombstone in event.tombstones)
            names.update(
                name for where, name in (*withdrawn, *named, *event.spared) if where == workspace
            )
    refs = {ref for ref in refs if ref.workspace == workspace}
    # What is derived stops and resumes with its parents, without being written itself.
    family = _with_descendants(gate, workspace, names | {ref.record for ref in refs})
    unreplaced = db.execute(
        f"""SELECT name, version FROM versions
            WHERE workspace = ? AND name IN {LIST} AND standing <> {VersionState.REPLACED.value}""",
        (workspace, as_list(family)),
    )
    return refs | {Ref.of(workspace, name, version) for name, version in unreplaced}


def _with_descendants(gate: Gate, workspace: str, names: set[str]) -> set[str]:
    """Return `names` with those of all records that were derived from them, at any remove."""
    found, fresh = set(names), names
    while fresh:
        children = gate._db.execute(
            f"""SELECT child.name FROM versions parent
                CROSS JOIN parents link ON link.parent = parent.version
                CROSS JOIN versions child ON child.id = link.child
                WHERE parent.workspace = ? AND parent.name IN {LIST}
                  AND link.relation IN {STRONG}""",
            (workspace, as_list(fresh)),
        )
        fresh = {name for (name,) in children} - found
        found |= fresh
    return found
