"""The write path. Every change to a store is made through an open `Changeset`."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from datetime import UTC, datetime, tzinfo
from operator import attrgetter
from sqlite3 import Connection
from typing import Any

from ..model.errors import (
    EventConflict,
    Forbidden,
    KindConflict,
    SourceRevoked,
    VersionConflict,
)
from ..model.events import Cut, Event, Replacement, Tombstone, Verb
from ..model.people import OPERATOR, Audience, Viewer
from ..model.records import (
    REMAINDER_SOURCE,
    Content,
    Details,
    Draft,
    Kind,
    Parent,
    Record,
    Relation,
    Status,
    VersionState,
)
from ..model.refs import random_id, record_id
from ..model.time import to_micros
from ..text.folding import storable
from ..text.quoting import shorten
from ..text.secrets import remove_secrets
from . import erasure, journal, ledger, rows
from .cascade import Cascade
from .journal import Entity, TouchedEntities
from .people import PeerWriter
from .state import StateWriter
from .tombstones import TombstoneRef, remainder_name, scope
from .validation import check_draft, check_reach, sanitised

_CONTENT = [field.name for field in fields(Content)]
_content_of = attrgetter(*_CONTENT)
#: What a version asserts, to whom, and until when.
_claim = attrgetter("basis", "audience", "details.valid_until")


@dataclass(frozen=True, slots=True)
class ChangeMeta:
    """Who is changing the store, and why. It goes into the journal."""

    actor: str
    action: str
    reason: str | None = None
    run: str | None = None  # shared by the changesets of one bulk job
    viewer: Viewer = OPERATOR
    dry_run: bool = False


class Changeset(StateWriter):
    """One journalled transaction. Each method validates, then applies; an error undoes all."""

    def __init__(self, db: Connection, meta: ChangeMeta, now: datetime, zone: tzinfo = UTC) -> None:
        super().__init__(db, meta.viewer, now, zone)
        self.meta = meta
        self.notes = TouchedEntities(db)
        self.people = PeerWriter(db, self.gate.people, self.notes, now)
        self._cascade = Cascade(db, self.gate.people)
        self.tombstones = self.gate.tombstones = self._cascade.tombstones
        #: Its number in the journal, once it has ended having changed something.
        self.id: int | None = None
        #: Whether it holds a withdrawal, which must reach the ledger before the commit.
        self.withdraws = False
        #: The earlier changesets that this one reverses.
        self.undoes: list[int] = []
        #: The copy of each forgotten version that was admitted again, by the old version's id.
        self.readmitted: dict[str, Record] = {}
        self._floor = self._newest = rows.newest_id(db)
        self._corrections: list[Replacement] = []

    def put(
        self,
        draft: Draft,
        *,
        expected: str | None = None,
        shared: bool = False,
        is_masked: bool = False,
    ) -> Record:
        """Write new content: a new record, or the successor of the version `expected`.

        Sending what the record already holds returns that version. `shared` lets the owner of
        the parents give the result a wider audience than theirs. `is_masked` spares a text the
        secret filter, for a caller who has seen the filter leave that very text unchanged.
        """
        draft = sanitised(draft, is_masked=is_masked)
        head, lost = None, []
        if draft.name is not None:
            head = self._writable_head(draft.workspace, draft.name)
            if head and head.kind is not draft.kind:
                raise KindConflict(
                    f"{draft.name!r} is a {head.kind}, and cannot become a {draft.kind}"
                )
            if head and self._holds(head, draft):
                return head
            lost = [] if head else self._lost_heads(draft.workspace, draft.name, expected)
            self._compare(draft, head, expected, lost)
        check_draft(self.gate, draft, shared=shared)
        record = self._write(draft, draft.name or record_id(draft.kind), draft.parents, head)
        for old in lost:  # so that a later backup, which has it, does not serve it again
            self._corrections.append(
                Replacement(record.workspace, record.name, old, record.version)
            )
            self._cascade.replace(self._corrections[-1])
        return record

    def revise(
        self,
        record: Record,
        *,
        status: Status | None = None,
        audience: Audience | None = None,
        details: Details | None = None,
        like: Record | None = None,
    ) -> Record:
        """Write a version with the content of `record`, or of the earlier version `like`.

        What was derived from that content is served for as long as the result is active.
        """
        head = self._writable_head(record.workspace, record.name)
        if head is None or head.version != record.version:
            raise VersionConflict(f"{record.ref} is no longer the current version")
        model = like or head
        if model.state is VersionState.FORGOTTEN:
            raise SourceRevoked(f"{model.ref} was forgotten")
        content = replace(
            model,
            status=status or model.status,
            audience=audience or model.audience,
            details=details or model.details,
        )
        if like is None and content == head:
            return head
        check_reach(self.gate, content, shared=True)
        links = rows.parents(self._db, model)
        return self._write(sanitised(content), head.name, links, head, basis=model.basis)

    def wrote(self, record: Record) -> bool:
        """Say whether `record` is new in this changeset."""
        return record.id > self._floor

    def cascade(self, records: Iterable[Record], spared: Collection[Record] = ()) -> list[Record]:
        """Return every version that withdrawing `records` would take, ungated."""
        roots = [v for r in records for v in rows.versions_of(self._db, r.workspace, r.name)]
        return self._cascade.taken_with(roots, {(r.workspace, r.name) for r in spared})

    def withdraw(
        self,
        records: Sequence[Record],
        *,
        erase: bool = False,
        spared: Collection[Record] = (),
        event_id: str | None = None,
        cuts: Mapping[str, Cut] | None = None,
        sessions: Collection[str] = (),
        handles: Collection[str] = (),
    ) -> list[Record]:
        """Forget `records` and all that was derived from them, except `spared`.

        Returns the versions taken, as they were and ungated. The caller has checked that the
        viewer owns what was asked for. Replaying an `event_id` changes nothing. A message with
        one of `cuts`, which go by name, leaves a remainder. `sessions` and `handles` are as in
        `Event`.
        """
        verb = Verb.ERASE if erase else Verb.FORGET
        if event_id and (earlier := ledger.stored_event(self._db, event_id)):
            covered = {(tombstone.workspace, tombstone.name) for tombstone in earlier.tombstones}
            if earlier.verb is not verb or any(
                (r.workspace, r.name) not in covered for r in records
            ):
                raise EventConflict(f"the event id {event_id!r} was used for something else")
            return []
        self._cascade.reinstate((r.workspace, r.name) for r in records if not r.text)
        dependants = [r for r in self.cascade(records, spared) if r.state < VersionState.REPLACED]
        whole = {(r.workspace, r.name): r for r in (*records, *dependants)}
        tombstone_refs = {name: self.tombstones.of(*name) for name in whole}
        todo = [
            whole[name]
            for name, earlier_ref in tombstone_refs.items()
            if earlier_ref is None or (erase and not earlier_ref.erased)
        ]
        if not (todo or sessions or handles):
            return []
        tombstones = [self.tombstones.describe(r, (cuts or {}).get(r.name)) for r in todo]
        # Words that this changeset has carried over into a new record are not being forgotten.
        if kept := {self.tombstones.fingerprint(r) for r in spared if self.wrote(r)}:
            tombstones = [
                replace(each, fingerprints=tuple(sorted(set(each.fingerprints) - kept)))
                for each in tombstones
            ]
        event = Event(
            id=event_id or random_id(),
            at=to_micros(self.now),
            verb=verb,
            tombstones=tuple(tombstones),
            spared=tuple(sorted({(r.workspace, r.name) for r in spared})),
            sessions=tuple(sorted(sessions)),
            handles=tuple(sorted(handles)),
        )
        return self.apply_event(event)

    def forget_unstored(self, contents: Iterable[Content]) -> None:
        """Forget words without ever storing them, so that no import brings them in later."""
        unstored = list(map(sanitised, contents))
        tombstones = tuple(
            Tombstone(c.workspace, record_id(c.kind), c.source, c.session, None, None, (mark,))
            for c in unstored
            if (mark := self.tombstones.fingerprint(c))
        )
        if tombstones:
            event = Event(random_id(), to_micros(self.now), Verb.FORGET, tombstones=tombstones)
            self.apply_event(event, unstored)

    def apply_event(self, event: Event, unstored: Sequence[Content] = ()) -> list[Record]:
        """Add an event to the ledger and carry it out, unless it is there already."""
        if ledger.stored_event(self._db, event.id):
            return []
        self._store_corrections()
        ledger.store_event(self._db, event)
        self.notes.add(Entity.EVENT, event.id)
        self.withdraws |= event.verb is not Verb.REPLACE
        taken = self._cascade.apply(event, unstored)
        if any(tombstone.cut for tombstone in event.tombstones):
            for record in taken:
                if record.state is VersionState.CURRENT:
                    self.keep_remainder(record)
        if event.sessions or event.handles:
            erasure.unlist(self._db, self.people, event)
        return taken

    def unlist_forgotten(self) -> None:
        """Take forgotten sessions and people off the lists again, after an import named them."""
        for (event_id,) in self._db.execute("SELECT DISTINCT event FROM unlisted").fetchall():
            if event := ledger.stored_event(self._db, event_id):
                erasure.unlist(self._db, self.people, event, again=True)

    def keep_remainder(self, message: Content) -> None:
        """Store what survives of a whole copy of a partly forgotten message, unless it is here."""
        if message.kind is not Kind.MESSAGE or message.status is not Status.ACTIVE:
            return
        original = message if isinstance(message, Record) else None
        for name, cut in self.tombstones.cuts_for(message):
            version = cut.remainder_id(message.workspace, name)
            content: dict[str, Any] = dict(zip(_CONTENT, _content_of(message), strict=True))
            content["text"] = cut.remainder(message.text)
            content |= {"source": REMAINDER_SOURCE, "source_id": None, "details": Details()}
            remainder = Record(
                **content,
                id=0,
                name=remainder_name(message.workspace, name, cut),
                version=version,
                basis=version,
                written=self.now,
                state=VersionState.CURRENT,
                derived=False,
            )
            self.insert_remote(
                remainder, [Parent(original.ref, Relation.CITES)] if original else []
            )
            if original:
                self._cascade.cite(remainder, original)

    def insert_remote(
        self, record: Record, parents: Sequence[Parent] = (), replaces: Iterable[str] = ()
    ) -> Record | None:
        """Take in a version that was written elsewhere, in any order. `None` if it is known.

        Its `id`, `state` and `derived` are worked out here. If a withdrawal covers it, it
        arrives forgotten; if that was an erasure, it arrives without its text.
        """
        known, outdated, has_siblings, near_a_tombstone = self._db.execute(
            """SELECT EXISTS (SELECT 1 FROM versions WHERE version = ?1),
                      EXISTS (SELECT 1 FROM replacements WHERE old = ?1),
                      EXISTS (SELECT 1 FROM versions WHERE workspace = ?2 AND name = ?3),
                      EXISTS (SELECT 1 FROM tombstones WHERE workspace = ?2 AND name = ?3)
                   OR EXISTS (SELECT 1 FROM tombstones WHERE session IS ?4)
                   OR EXISTS (SELECT 1 FROM fingerprints WHERE session = ?5)""",
            (record.version, record.workspace, record.name, record.session, scope(record)),
        ).fetchone()
        if known:
            return None
        parents = [self._unless_spared(record, link) for link in parents]
        record = sanitised(record)
        tombstone = self._tombstone_for(record, parents) if near_a_tombstone or parents else None
        if tombstone and not outdated:
            self.keep_remainder(record)
        if tombstone and tombstone.erased:
            record = replace(record, text="", details=Details())
        record = replace(
            record,
            id=self._next_id(),
            state=VersionState.REPLACED if outdated else VersionState.CURRENT,
            derived=any(link.relation.strong for link in parents),
        )
        rows.insert(self._db, record, parents)
        self._cascade.index.add(record)
        for old in replaces:
            self._cascade.replace(Replacement(record.workspace, record.name, old, record.version))
        if has_siblings:
            self._cascade.elect(record.workspace, record.name)
        if tombstone:
            event = ledger.stored_event(self._db, tombstone.event)
            at, spared = (event.at, event.spared) if event else (to_micros(self.now), ())
            self._cascade.mark_forgotten([record], tombstone, at, spared)
            return replace(record, state=VersionState.FORGOTTEN)
        return record

    def drop(self, records: Iterable[Record], *, pruning: bool = False) -> None:
        """Remove versions without withdrawing anything: for pruning, and undoing an import.

        One that has children leaves an empty row behind. They stay served, and forgetting
        them can still keep these words from being imported again. With `pruning`, every other
        one leaves such a row in `pruned`.
        """
        db = self._db
        for record in sorted(records, key=lambda record: -record.id):
            self.gate.require_owner(record)
            details = rows.dump_details(Details(fingerprint=self.tombstones.fingerprint(record)))
            db.execute(
                """UPDATE versions SET text = '', details = ?,
                       likeness = iif(kind = 'message' AND standing < 3, likeness, NULL)
                   WHERE id = ?""",
                (details, record.id),
            )
            has_children = db.execute("SELECT 1 FROM parents WHERE parent = ?", (record.version,))
            if not has_children.fetchone():
                if pruning:
                    row = f"SELECT {rows.COLUMNS} FROM versions WHERE id = ?"
                    db.execute(f"INSERT OR IGNORE INTO pruned {row}", (record.id,))
                db.execute("DELETE FROM versions WHERE id = ?", (record.id,))
                db.execute("DELETE FROM parents WHERE child = ?", (record.id,))
            self._cascade.index.touch(record.id)
            self.notes.add(Entity.DROP, record.ref)

    def by_origin(self, content: Content) -> Record | None:
        """Return the stored version that came from the same place as `content`, ungated."""
        return rows.first(
            self._db,
            "session IS ? AND source_id = ? AND source = ? AND +workspace = ? AND text <> ''",
            *(content.session, content.source_id, content.source, content.workspace),
        )

    def note_decision(self, subject: str) -> None:
        """Journal the owner's decision on a record, a plan or a question, given by its id.

        Call this before carrying the decision out, so that undo can reopen what was decided.
        """
        self.notes.note(Entity.DECISION, subject)

    def finish(self) -> None:
        """Index and journal what was done. `Store.write` calls this."""
        self._store_corrections()
        self._cascade.index.flush()
        wrote = self._newest > self._floor
        if wrote or self.notes.changes or self.undoes:
            meta = self.meta
            reason = meta.reason and shorten(remove_secrets(storable(meta.reason)), 500)
            first, last = (self._floor + 1, self._newest) if wrote else (None, None)
            entry = journal.JournalEntry(
                0, self.now, meta.actor, meta.action, reason, meta.run, first, last, None
            )
            self.id = journal.append(self._db, entry, self.notes.changes)
            journal.mark_undone(self._db, self.undoes, by=self.id)

    def _writable_head(self, workspace: str, name: str) -> Record | None:
        if self.tombstones.of(workspace, name):
            raise SourceRevoked(f"{name!r} was forgotten, and its name cannot be used again")
        head = rows.head(self._db, workspace, name)
        if head and not self.gate.sees(head):
            raise Forbidden(f"the name {name!r} is taken; choose another")
        if head:
            self.gate.require_owner(head)
        return head

    def _holds(self, head: Record, draft: Draft) -> bool:
        same = attrgetter("text", "status", "audience", "subject", "details")
        return same(head) == same(draft) and set(rows.parents(self._db, head)) == set(draft.parents)

    def _lost_heads(self, workspace: str, name: str, expected: str | None) -> list[str]:
        """Return the current versions that the ledger names, but a restore has lost."""
        if expected is None and not rows.first(
            self._db, "workspace = ? AND name = ?", workspace, name
        ):
            return []
        steps = [
            step
            for link in ledger.stored(self._db)
            for step in link.event.replacements
            if (step.workspace, step.name) == (workspace, name)
        ]
        tips = {step.new for step in steps} - {step.old for step in steps}
        return sorted(tip for tip in tips if rows.by_version(self._db, tip) is None)

    def _compare(
        self, draft: Draft, head: Record | None, expected: str | None, lost: Collection[str]
    ) -> None:
        if head is None and expected is not None:
            if expected not in lost:
                raise VersionConflict(f"{draft.name!r} has no current version {expected!r}")
        elif head is not None and head.version != expected:
            wanted = f"not {expected!r}" if expected else "so name it as the expected version"
            raise VersionConflict(f"{draft.name!r} is at version {head.version!r}, {wanted}")

    def _write(
        self,
        content: Content,
        name: str,
        parents: Sequence[Parent],
        head: Record | None,
        basis: str | None = None,
    ) -> Record:
        version = random_id()
        record = Record(
            **dict(zip(_CONTENT, _content_of(content), strict=True)),
            id=self._next_id(),
            name=name,
            version=version,
            basis=basis or version,
            written=self.now,
            state=VersionState.CURRENT,
            derived=any(link.relation.strong for link in parents),
        )
        if head is not None:
            self._supersede(record)
        rows.insert(self._db, record, parents)
        self._cascade.index.add(record)
        return record

    def _supersede(self, new: Record) -> None:
        unreplaced = "workspace = ? AND name = ? AND standing < 2"
        for old in rows.select(self._db, unreplaced, new.workspace, new.name):
            replacement = Replacement(new.workspace, new.name, old.version, new.version)
            self._cascade.replace(replacement)
            # Promoting a fact or moving a card line takes nothing back. Left out of the
            # ledger, the earlier version is still good if an older backup is restored.
            harmless = new.status is Status.ACTIVE and _claim(old) == _claim(new)
            if not harmless:
                self._corrections.append(replacement)
                self._corrections += self._silently_replaced(old)

    def _silently_replaced(self, record: Record) -> list[Replacement]:
        """Return the harmless steps that led to `record`, which matter now that it is taken
        back.
        """
        found, pending = [], [record]
        while pending:
            new = pending.pop()
            for version in rows.replaced_by(self._db, new):
                old = rows.by_version(self._db, version)
                if old and old.basis == new.basis and new.status is Status.ACTIVE:
                    found.append(Replacement(new.workspace, new.name, old.version, new.version))
                    pending.append(old)
        return found

    def _store_corrections(self) -> None:
        if self._corrections:
            event = Event(random_id(), to_micros(self.now), Verb.REPLACE, tuple(self._corrections))
            self._corrections.clear()
            ledger.store_event(self._db, event)
            self.notes.add(Entity.EVENT, event.id)

    def _tombstone_for(self, record: Record, parents: Sequence[Parent]) -> TombstoneRef | None:
        tombstone_refs = [self.tombstones.of(record.workspace, record.name)]
        tombstone_refs += [
            self.tombstones.of(link.ref.workspace, link.ref.record)
            for link in parents
            if link.relation.strong
        ]
        tombstone_refs += [
            self.tombstones.of_duplicate(record),
            self._cascade.covered_tombstone(record, parents),
        ]
        return max(
            filter(None, tombstone_refs), key=lambda tombstone: tombstone.erased, default=None
        )

    def _unless_spared(self, record: Record, link: Parent) -> Parent:
        tombstone = self.tombstones.of(link.ref.workspace, link.ref.record)
        spared = (
            tombstone
            and self._db.execute(
                "SELECT 1 FROM spared WHERE workspace = ? AND name = ? AND event = ?",
                (record.workspace, record.name, tombstone.event),
            ).fetchone()
        )
        return Parent(link.ref, Relation.CITES) if spared and link.relation.strong else link

    def _next_id(self) -> int:
        self._newest += 1
        return self._newest
