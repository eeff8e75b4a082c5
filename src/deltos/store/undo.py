"""Undoing a changeset, by writing another."""

from collections.abc import Container, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from operator import attrgetter

from ..model.errors import Conflict
from ..model.events import Event, Verb
from ..model.people import Alias, Peer, PeerKind
from ..model.records import (
    ACTIONS_SUFFIX,
    READMITTED_SOURCE,
    REMAINDER_SOURCE,
    Details,
    Kind,
    Parent,
    Record,
    Relation,
    Status,
    VersionState,
)
from ..model.refs import derived_id, random_id, record_id
from ..model.time import from_micros
from . import impressions, journal, ledger, rows
from .changeset import Changeset
from .curation_state import PLAN_PREFIX, QUESTION_PREFIX, restore_decision_subject
from .journal import IMPORT, Entity, EntityChange, JournalEntry

_ERASED = "that text was erased, and an erasure cannot be undone"
_state = attrgetter("basis", "status", "audience", "details.valid_until", "details.successor")


def undo(change: Changeset, entry: JournalEntry) -> list[Record]:
    """Reverse `entry` within `change`, and return the versions that this wrote."""
    if entry.undone_by is not None:
        raise Conflict(f"changeset {entry.id} was already undone, by changeset {entry.undone_by}")
    touched = journal.changes(change.gate, entry)
    if any(each.entity is Entity.DROP for each in touched):
        raise Conflict(f"changeset {entry.id} removed records for good; restore a backup instead")
    is_forgetting = entry.action in (Verb.FORGET, Verb.ERASE)
    if entry.action == IMPORT:
        change.drop(
            filter(
                lambda r: _untouched_since(change, r, entry), journal.written(change.gate, entry)
            )
        )
        written = []
    else:
        written = [] if is_forgetting else _revert_versions(change, entry)
    for each in reversed(touched):
        if not is_forgetting:
            _revert_entity(change, entry, each)
        elif each.before:  # What it added came with the turn that asked for it, and stays.
            with suppress(Conflict):  # So does the account of a person who has written since.
                _revert_entity(change, entry, each)
    if entry.action != IMPORT:
        written += _undo_forgetting(change, [e.key for e in touched if e.entity is Entity.EVENT])
    change.undoes.append(entry.id)
    return written


def _untouched_since(change: Changeset, record: Record, entry: JournalEntry) -> bool:
    """Say whether every version of `record` came with the same import."""
    for version in rows.versions_of(change._db, record.workspace, record.name):
        if version.state is VersionState.FORGOTTEN:
            return False
        if version.id != record.id and version.text:
            later = journal.that_wrote(change.gate, version)
            if later is None or (
                later.id != entry.id and (later.run is None or later.run != entry.run)
            ):
                return False
    return True


def _revert_versions(change: Changeset, entry: JournalEntry) -> list[Record]:
    by_record: dict[tuple[str, str], list[Record]] = {}
    for record in journal.written(change.gate, entry):
        if record.state is not VersionState.FORGOTTEN and record.source != REMAINDER_SOURCE:
            by_record.setdefault((record.workspace, record.name), []).append(record)
    written = []
    for name, versions in by_record.items():
        head, last = rows.head(change._db, *name), versions[-1]
        if head is None or _state(head) != _state(last):
            raise Conflict(
                f"{last.ref.short} has changed since changeset {entry.id}; undo the later change "
                f"first (`deltos history {last.ref.short}`)"
            )
        replaced = rows.replaced_by(change._db, versions[0])
        earlier = rows.first(
            change._db,
            f"version IN {rows.LIST} ORDER BY written DESC, version DESC",
            rows.as_list(replaced),
        )
        if earlier is None:
            written.append(change.revise(head, status=Status.UNDONE))
        else:
            written.append(change.revise(head, like=earlier))
    return written


def _undo_forgetting(change: Changeset, event_ids: Iterable[str]) -> list[Record]:
    """Admit forgotten text again as new records, since a forgetting itself is never reversed."""
    db, forgotten, erased = change._db, [], []
    for event in filter(None, (ledger.stored_event(db, each) for each in event_ids)):
        query = "SELECT workspace, name, erased FROM tombstones WHERE event = ?"
        names = db.execute(query, (event.id,)).fetchall()
        if event.verb is Verb.ERASE:
            raise Conflict(_ERASED)
        erased += [is_erased for *_, is_erased in names]
        forgotten += [
            rows.versions_of(db, w, name) for w, name, is_erased in names if not is_erased
        ]
        db.execute("DELETE FROM unlisted WHERE event = ?", (event.id,))
    if erased and all(erased):
        raise Conflict(_ERASED)
    forgotten = [versions for versions in forgotten if versions]
    impressions.unguard(change, (old.version for versions in forgotten for old in versions))
    for versions in forgotten:
        # A remainder stays. Every copy of the store cuts it anew, so it cannot be retired.
        if cut := change.tombstones.cut_of(versions[0].workspace, versions[0].name):
            versions[:] = [replace(old, text=old.text and cut.taken(old.text)) for old in versions]
    copies = readmit(change, [old for versions in forgotten for old in versions])
    for copy in copies:
        if copy.kind is Kind.MESSAGE and copy.session:
            role = "assistant" if copy.role == "assistant" else "participant"
            change.people.join(copy.session, copy.author, copy.audience, role, copy.at)
    return copies


def carry_over(change: Changeset, heads: Iterable[Record]) -> list[Record]:
    """Copy what records say now into new ones, before their earlier wordings are withdrawn.

    The copies' ids follow from the originals', so the withdrawal's event, which spares the copies,
    is enough for `carry_over_again`.
    """
    return readmit(change, heads, is_repeatable=True)


def carry_over_again(change: Changeset, event: Event) -> None:
    """Make the copies that `event` spares, in a store that a crash or a restore left without."""
    if spared := set(event.spared):
        heads = (rows.head(change._db, each.workspace, each.name) for each in event.tombstones)
        current = (head for head in heads if head and head.state is VersionState.CURRENT)
        carry_over(change, [e for e in current if (e.workspace, _carried_name(e)) in spared])


def _carried_name(record: Record) -> str:
    """Name a copy after the content, since a backup may predate a change of its cues or its pin."""
    return f"{record.kind}_{derived_id(f'carried name {record.basis}')}"


def readmit(
    change: Changeset, versions: Iterable[Record], *, is_repeatable: bool = False
) -> list[Record]:
    """Copy versions into new records, with their statuses and corrections and the links among them.

    A version stays out if it is derived from something that is forgotten and is not among them.
    """
    db, copies = change._db, change.readmitted
    olds = sorted(versions, key=lambda record: record.id)
    names = {
        old.name: (_carried_name(old) if is_repeatable else record_id(old.kind))
        + ACTIONS_SUFFIX * old.is_action
        for old in olds
    }
    latest: dict[str, Record] = {}
    heads = {old.name: old for old in olds if not _was_replaced(change, old)}
    was_weighed, change.tombstones.was_weighed = change.tombstones.was_weighed, lambda event: True
    admitted = {old.version for old in olds}
    for old in olds:
        head = heads.get(old.name)
        if not head or any(_has_lost_a_parent(change, e, admitted) for e in (old, head)):
            admitted.discard(old.version)
            continue
        if not (old.text or rows.children(db, [old.version])):  # pruned, and nothing rests on it
            continue
        version = derived_id(f"carried {old.version}") if is_repeatable else random_id()
        basis = copies.get(old.basis)
        copy = replace(
            old,
            name=names[old.name],
            version=version,
            basis=basis.basis if basis else version,
            source=READMITTED_SOURCE,
            source_id=None,
            written=change.now,
            details=_relinked(old.details, names, copies),
        )
        links = [
            replace(link, ref=copies[link.ref.version].ref) if link.ref.version in copies else link
            for link in rows.parents(db, old)
        ]
        if old.kind is Kind.MESSAGE and not old.is_action:
            links = [
                *(link for link in links if link.relation.strong),
                Parent(old.ref, Relation.CITES),
            ]
        earlier = latest.get(old.name)
        stored = change.insert_remote(copy, links, [earlier.version] if earlier else [])
        stored = stored or rows.by_version(db, version)  # Another machine has made this copy.
        assert stored
        copies[old.version] = latest[old.name] = stored
        # The facts that outlived a cut cite its remainder.
        if old.kind is Kind.MESSAGE and not change.tombstones.cut_of(old.workspace, old.name):
            change._cascade.cite(stored, old)
    change.tombstones.was_weighed = was_weighed
    return list(latest.values())


def _was_replaced(change: Changeset, record: Record) -> bool:
    query = "SELECT 1 FROM replacements WHERE old = ?"
    return change._db.execute(query, (record.version,)).fetchone() is not None


def _has_lost_a_parent(change: Changeset, record: Record, admitted: Container[str]) -> bool:
    return any(
        change.tombstones.of(link.ref.workspace, link.ref.record)
        for link in rows.parents(change._db, record)
        if link.relation.strong
        and not (link.ref.version in admitted or link.ref.version in change.readmitted)
    )


def _relinked(details: Details, names: Mapping[str, str], copies: Mapping[str, Record]) -> Details:
    """Point a fact's successor, and the ref that a held correction replaces, at the copies."""
    metadata = {
        key: str(copy.ref) if (copy := copies.get(str(value).rpartition("@")[2])) else value
        for key, value in details.metadata.items()
    }
    successor = names.get(details.successor or "", details.successor)
    return replace(details, metadata=metadata, successor=successor)


def _revert_entity(change: Changeset, entry: JournalEntry, touched: EntityChange) -> None:
    key, before = touched.key, touched.before
    match touched.entity:
        case Entity.ALIAS:
            _refuse_if_changed_later(change, entry, touched)
            if before:
                alias, peer, source, confidence, verified, at = before
                change.people.put_alias(
                    Alias(alias, peer, source, confidence, bool(verified), from_micros(at))
                )
            elif not change.people.is_in_use(key) or entry.action not in (IMPORT, "turn"):
                change.people.unlink(key)
        case Entity.PEER if before:
            peer, name, kind, at, metadata = before
            change.people.put_peer(Peer(peer, name, PeerKind(kind), from_micros(at), metadata))
        case Entity.PEER:
            if change.people.remove_peer(key):
                for alias_row in change.gate.people.aliases(of=key):
                    if alias_row.peer_id == key:
                        change.people.unlink(alias_row.alias)
        case Entity.PIN if before:
            change.people.pin(key, bool(before[0]))
        case Entity.SESSION if before:
            change.people.restore_session(before)
        case Entity.SESSION:
            change.people.remove_session(key)
        case Entity.DECISION if key.startswith((PLAN_PREFIX, QUESTION_PREFIX)):
            # A decision on a record needs nothing here: reverting its version reopens it.
            _refuse_if_changed_later(change, entry, touched)
            change.note_decision(key)
            restore_decision_subject(change, key, before)
        case _:
            pass


def _refuse_if_changed_later(change: Changeset, entry: JournalEntry, touched: EntityChange) -> None:
    for later in journal.that_touched(change.gate, touched.entity, touched.key):
        stands = (
            later.undone_by is None and later.id not in change.undoes and later.action != "undo"
        )
        if later.id > entry.id and stands:
            what = "decided" if touched.entity is Entity.DECISION else "changed the alias"
            raise Conflict(f"changeset {later.id} {what} {touched.key!r} again; undo that first")
