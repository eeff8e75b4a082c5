"""Applying rows of the shared log to the store, in short changesets that move the checkpoint.

A withdrawal names what its author had. Here it may also take a copy, or something derived in the
meantime, and that can depend on the order of arrival. A follow-up event names those explicitly,
so whatever is forgotten on one machine ends up forgotten on all.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime

from ...memory.forgetting import ForgetPlan, carry_out, plan_forgotten_copies, plan_restatements
from ...memory.mentions import Mention
from ...model.errors import InvalidInput
from ...model.events import Cut, Event, Verb
from ...model.people import OPERATOR, Alias, Peer, SessionInfo
from ...model.records import Details, Kind, Record, VersionState
from ...model.refs import Ref
from ...retrieval.dense import WORDS_ONLY
from ...store import interchange, journal, sync_state, ungated
from ...store.changeset import Changeset
from ...store.interchange import Version
from ...store.journal import Entity
from ...store.sync_state import Anchor, DeadLetter, Direction
from ...store.tombstones import TombstoneRef
from .conflicts import merge_register
from .log_rows import Drop, LogRow, RowValue, digest, unpack
from .remotes import Checkpoint

#: Fetches the rows of these versions, wherever they are in the log.
Lookup = Callable[[Collection[str]], list[LogRow]]
ParsedRow = tuple[LogRow, RowValue | InvalidInput]

_ROWS_AT_ONCE = 100
#: More than this is the forgetting of a whole person or session.
_MAX_TRACED = 20
#: Copies are recognised by their words only if they were said before the event. The first
#: event has done that; this time keeps a later one from taking what was said anew.
_BEFORE_EVERYTHING = 0


def apply_page(checkpoint: Checkpoint, page: Sequence[LogRow], lookup: Lookup) -> int:
    """Apply `page`, and return how many of its rows changed the store."""
    parsed = [(row, _parse(row)) for row in page]
    applier = _RowApplier(checkpoint, _dropped_parents(checkpoint, parsed, lookup))
    chunks = (parsed[i : i + _ROWS_AT_ONCE] for i in range(0, len(parsed), _ROWS_AT_ONCE))
    checkpoint.store.write_each(checkpoint.change_meta, chunks, applier.apply)
    return applier.applied


class _RowApplier:
    """Applies the rows of one page. A row that is invalid becomes a dead letter."""

    def __init__(self, checkpoint: Checkpoint, dropped_parents: dict[str, Version]) -> None:
        self.applied = 0
        self._checkpoint = checkpoint
        self._dropped_parents = dropped_parents
        self._seq = 0
        self._has_drops = False
        self._activity: dict[str, datetime] = {}

    def apply(self, change: Changeset, parsed: Sequence[ParsedRow]) -> None:
        gate, remote = change.gate, self._checkpoint.remote
        floor, self._has_drops = gate.newest_id, sync_state.has_drops(gate)
        change.tombstones.was_weighed = lambda event: (
            (sync_state.withdrawal_seq(gate, remote, event) or self._seq) < self._seq
        )
        for row, value in parsed:
            self._seq = row.seq
            try:
                if isinstance(value, InvalidInput):
                    raise value
                self.applied += self._apply_row(change, row, value)
            except InvalidInput as error:
                letter = DeadLetter(Direction.IN, f"row {row.seq} ({row.label})", str(error))
                sync_state.add_dead_letter(change, remote, letter, row.seq)
        _add_follow_up_events(change, ungated.forgotten_between(gate, floor + 1, gate.newest_id))
        self._note_activity(change)
        last = parsed[-1][0]
        self._checkpoint.advance(change, received=last.seq, anchor=Anchor(last.seq, last.batch))

    def _apply_row(self, change: Changeset, row: LogRow, value: RowValue) -> bool:
        match value:
            case Version():
                return self._apply_version(change, value, row.clock)
            case Event() if value.verb is not Verb.REPLACE:
                return self._apply_withdrawal(change, value)
            case SessionInfo():
                return interchange.apply(change, interchange.session_of(change.gate, value))
            case Drop():
                return self._apply_drop(change, value.ref, row.clock)
            case Peer() | Alias() | bool() | None:
                return merge_register(change, row, value)
            case _:
                return interchange.apply(change, value)

    def _apply_version(self, change: Changeset, version: Version, incarnation: int) -> bool:
        if self._has_drops and sync_state.drop_count(change.gate, _ref(version)) > incarnation:
            return False
        if session := version.session:
            self._activity[session] = max(version.at, self._activity.get(session, version.at))
        self._restore_parents(change, version)
        return interchange.apply(change, version)

    def _restore_parents(self, change: Changeset, version: Version) -> None:
        """Put back dropped parents without their text, as if the child had been here all along."""
        for link in version.parents:
            parent = self._dropped_parents.get(link.ref.version)
            if parent and not ungated.by_version(change.gate, parent.version):
                details = Details(fingerprint=change.tombstones.fingerprint(parent))
                interchange.apply(change, replace(parent, text="", details=details))
                self._restore_parents(change, parent)

    def _apply_withdrawal(self, change: Changeset, event: Event) -> bool:
        sync_state.save_withdrawal_seq(change, self._checkpoint.remote, event.id, self._seq)
        if journal.event(change.gate, event.id):
            return False
        restatements = _local_restatements(change, event)
        _withdraw(change, event)
        carry_out(change, restatements, erase=event.verb is Verb.ERASE)
        return True

    def _apply_drop(self, change: Changeset, ref: Ref, incarnation: int) -> bool:
        if sync_state.drop_count(change.gate, ref) > incarnation:
            return False
        record = ungated.by_version(change.gate, ref.version)
        if record is None:
            change.notes.add(Entity.DROP, ref)
            return False
        change.drop([record])
        if record.session:
            change.people.remove_session(record.session)
        return True

    def _note_activity(self, change: Changeset) -> None:
        for session_id, latest in self._activity.items():
            if session := change.gate.people.session(session_id):
                change.people.open_session(replace(session, updated_at=latest))
        self._activity.clear()


def _parse(row: LogRow) -> RowValue | InvalidInput:
    try:
        return unpack(row)
    except InvalidInput as error:
        return error


def _ref(version: Version) -> Ref:
    return Ref.of(version.workspace, version.name, version.version)


def _dropped_parents(
    checkpoint: Checkpoint, parsed: Sequence[ParsedRow], lookup: Lookup
) -> dict[str, Version]:
    """Fetch the ancestors of these rows that were dropped here, or are about to be."""
    level = [value for _, value in parsed if isinstance(value, Version)]
    being_dropped = {value.ref for _, value in parsed if isinstance(value, Drop)}
    found: dict[str, Version] = {}
    while refs := {link.ref for v in level for link in v.parents if link.ref.version not in found}:
        with checkpoint.store.read(OPERATOR) as gate:
            wanted = [
                ref.version
                for ref in refs
                if ref in being_dropped or sync_state.drop_count(gate, ref)
            ]
        level = []
        for row in lookup(wanted) if wanted else ():
            with suppress(InvalidInput):  # reported when its turn came
                if isinstance(version := unpack(row), Version):
                    found[version.version] = version
                    level.append(version)
    return found


def _local_restatements(change: Changeset, event: Event) -> ForgetPlan:
    """Plan for the assistant's restatements of what `event` forgets, where it does not name them.

    What a conversation was shown stays on its machine, so only that machine can trace them. So
    does the text of what was forgotten before it was sent, which an erasure must take too. Call
    this before applying the event, while the text is still there.
    """
    named = {(each.workspace, each.name): each.cut for each in event.tombstones}
    found = ForgetPlan()
    heads = [ungated.head(change.gate, *name) for name in sorted(named)]
    if stated := _stating(filter(None, heads), named):
        found = plan_restatements(change, stated, WORDS_ONLY, only_shown=False)
    if event.verb is Verb.ERASE:  # What it names may itself be forgotten here.
        latest = (v for name in sorted(named) for v in ungated.versions_of(change.gate, *name)[-1:])
        if stated := _stating(latest, named):
            found.roots |= plan_forgotten_copies(change, stated).roots
    roots = {
        i: (mention, why)
        for i, (mention, why) in found.roots.items()
        if (mention.record.workspace, mention.record.name) not in named
    }
    return ForgetPlan(roots, stated=found.stated, sessions=found.sessions)


def _stating(
    records: Iterable[Record], cuts: Mapping[tuple[str, str], Cut | None]
) -> list[Mention]:
    """Return the facts among `records`, or else a person's words. Too many are not traced."""
    said = [Mention(each, cuts[each.workspace, each.name]) for each in records if each.text]
    facts = [each for each in said if each.record.kind is Kind.FACT]
    stated = facts or [each for each in said if each.record.role == "user"]
    return stated if len(stated) <= _MAX_TRACED else []


def _add_follow_up_events(change: Changeset, withdrawn: Iterable[Record]) -> None:
    """Add events for those of the newly withdrawn versions that no event names yet."""
    by_tombstone: dict[TombstoneRef, dict[tuple[str, str], Record]] = {}
    for record in withdrawn:
        if tombstone := change.tombstones.of(record.workspace, record.name):
            by_tombstone.setdefault(tombstone, {})[record.workspace, record.name] = record
    for tombstone, records in by_tombstone.items():
        cause = journal.event(change.gate, tombstone.event)
        assert cause
        verb = Verb.ERASE if tombstone.erased else Verb.FORGET
        named = {(s.workspace, s.name) for s in cause.tombstones} if cause.verb is verb else set()
        if unnamed := sorted(records.keys() - named):
            event = Event(
                id=digest(repr([cause.id, verb.value, unnamed])),
                at=_BEFORE_EVERYTHING,
                verb=verb,
                tombstones=tuple(change.tombstones.describe(records[name]) for name in unnamed),
                spared=tuple(name for name in cause.spared if name not in unnamed),
            )
            _withdraw(change, event)


def _withdraw(change: Changeset, event: Event) -> None:
    """Carry out a withdrawal, and add follow-up events for whatever else it took."""
    erases, named = event.verb is Verb.ERASE, {(s.workspace, s.name) for s in event.tombstones}
    _add_follow_up_events(
        change,
        [
            record
            for record in change.apply_event(event)
            if (record.workspace, record.name) not in named
            and (record.state is not VersionState.FORGOTTEN or (erases and record.text))
        ],
    )
