"""Undoing a changeset, by writing another."""

from dataclasses import replace
from operator import attrgetter

from ..model.errors import Conflict
from ..model.events import Verb
from ..model.people import Alias, Peer, PeerKind
from ..model.records import READMITTED_SOURCE, Draft, Parent, Record, Status, VersionState
from ..model.time import from_micros
from . import impressions, journal, ledger, rows
from .changeset import Changeset
from .curation_state import PLAN_PREFIX, QUESTION_PREFIX, restore_decision_subject
from .journal import Entity, EntityChange, JournalEntry

#: Changesets with this action are undone by removing their records, not by marking them.
IMPORT = "import"

_state = attrgetter("basis", "status", "audience", "details.valid_until", "details.successor")


def undo(change: Changeset, entry: JournalEntry) -> list[Record]:
    """Reverse `entry` within `change`, and return the versions that this wrote."""
    if entry.undone_by is not None:
        raise Conflict(f"changeset {entry.id} was already undone, by changeset {entry.undone_by}")
    touched = journal.changes(change.gate, entry)
    if any(each.entity is Entity.DROP for each in touched):
        raise Conflict(f"changeset {entry.id} removed records for good; restore a backup instead")
    if entry.action == IMPORT:
        change.drop(
            filter(
                lambda r: _untouched_since(change, r, entry), journal.written(change.gate, entry)
            )
        )
        written = []
    else:
        written = _revert_versions(change, entry)
        for each in touched:
            if each.entity is Entity.EVENT:
                written += _readmit(change, each.key)
    for each in reversed(touched):
        _revert_entity(change, entry, each)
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
        if record.state is not VersionState.FORGOTTEN:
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


def _readmit(change: Changeset, event_id: str) -> list[Record]:
    """Admit forgotten text again as new records, since a forgetting itself is never reversed."""
    event = ledger.stored_event(change._db, event_id)
    if event is None or event.verb is Verb.REPLACE:
        return []
    names = change._db.execute(
        "SELECT workspace, name FROM tombstones WHERE event = ?", (event_id,)
    )
    latest = [
        found[-1] for name in names.fetchall() if (found := rows.versions_of(change._db, *name))
    ]
    if event.verb is Verb.ERASE or not any(record.text for record in latest):
        raise Conflict("that text was erased, and an erasure cannot be undone")
    impressions.unguard(change, (old.version for old in latest))
    copies: dict[str, Record] = {}
    for old in sorted(latest, key=lambda record: record.id):
        if old.text and old.status is Status.ACTIVE:
            links = _relinked(change, old, copies)
            draft = Draft(
                kind=old.kind,
                text=old.text,
                author=old.author,
                audience=old.audience,
                at=old.at,
                workspace=old.workspace,
                subject=old.subject,
                observer=old.observer,
                role=old.role,
                session=old.session,
                source=READMITTED_SOURCE,
                details=old.details,
                parents=links,
            )
            copies[old.name] = change.put(draft, shared=True)
    return list(copies.values())


def _relinked(change: Changeset, old: Record, copies: dict[str, Record]) -> tuple[Parent, ...]:
    links = []
    for link, parent in change.gate.parents(old):
        if parent.name in copies:
            links.append(replace(link, ref=copies[parent.name].ref))
        elif change.gate.refusal(parent, any_time=True) is None:
            links.append(link)
    return tuple(links)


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
