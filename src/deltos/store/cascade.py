"""What an event of the ledger does to the records, which is the same on every copy of a store."""

from collections.abc import Collection, Iterable, Sequence
from sqlite3 import Connection

from ..model.events import Event, Replacement, Tombstone, Verb
from ..model.records import REMAINDER_SOURCE, Kind, Parent, Record, VersionState
from ..model.time import from_micros, to_micros
from ..text.terms import terms
from . import meta, rows
from .index import Indexer
from .people import PeerResolver
from .rows import LIST, STRONG, as_list
from .tombstones import TombstoneRef, Tombstones, is_duplicate

Name = tuple[str, str]  # workspace, record


class Cascade:
    """Carries out the ledger's events on the records and the index, within one transaction."""

    def __init__(self, db: Connection, people: PeerResolver) -> None:
        self._db = db
        self._people = people
        self.tombstones = Tombstones(db, people)
        self.index = Indexer(db)

    def apply(self, event: Event) -> list[Record]:
        """Carry out `event`, and return the versions that it withdrew, as they were."""
        for replacement in event.replacements:
            self.replace(replacement)
        if event.verb is Verb.REPLACE:
            return []
        withdrawal = TombstoneRef(event.id, event.verb is Verb.ERASE)
        self._db.executemany(
            "INSERT OR IGNORE INTO spared VALUES (?, ?, ?)",
            [(*name, event.id) for name in event.spared],
        )
        roots = []
        for tombstone in event.tombstones:
            remainders = [
                Tombstone(
                    tombstone.workspace, name, REMAINDER_SOURCE, tombstone.session, None, None, ()
                )
                for name in self.tombstones.note_cut(tombstone)
            ]
            for each in (tombstone, *remainders):
                self.tombstones.add(each, withdrawal, event.at)
                roots += rows.versions_of(self._db, each.workspace, each.name)
        roots += self._duplicates(event)
        return self.mark_forgotten(roots, withdrawal, event.at, event.spared)

    def replace(self, replacement: Replacement) -> None:
        r = replacement
        self._db.execute("INSERT OR IGNORE INTO replacements VALUES (?, ?)", (r.old, r.new))
        old = self._db.execute(
            "SELECT id FROM versions WHERE version = ? AND standing < 2", (r.old,)
        ).fetchone()
        if old:
            self._set_state(old[0], VersionState.REPLACED)
            self.elect(r.workspace, r.name)

    def elect(self, workspace: str, name: str) -> None:
        """Choose the current version among those that nothing replaces, as every machine would."""
        heads = self._db.execute(
            """SELECT id, standing FROM versions WHERE workspace = ? AND name = ? AND standing < 2
               ORDER BY written DESC, version DESC""",
            (workspace, name),
        ).fetchall()
        for rank, (version_id, state) in enumerate(heads):
            wanted = VersionState.RIVAL if rank else VersionState.CURRENT
            if state != wanted:
                self._set_state(version_id, wanted)

    def taken_with(self, roots: Iterable[Record], spared: Collection[Name] = ()) -> list[Record]:
        """Return `roots` and every version that is withdrawn with them.

        A current version takes its whole record with it. An earlier version goes alone.
        """
        taken: dict[int, Record] = {}
        fresh = list(roots)
        while fresh:
            level = {}
            for record in fresh:
                whole = self._falls_whole(record)
                versions = rows.versions_of(self._db, *_name(record)) if whole else [record]
                level.update({v.id: v for v in versions if v.id not in taken})
            taken.update(level)
            below = rows.children(self._db, (record.version for record in level.values()))
            fresh = [
                record
                for record in (*below, *self._summaries_of(level.values()))
                if record.id not in taken and _name(record) not in spared
            ]
        return sorted(taken.values(), key=lambda record: record.id)

    def mark_forgotten(
        self,
        roots: Iterable[Record],
        tombstone: TombstoneRef,
        at: int,
        spared: Collection[Name] = (),
    ) -> list[Record]:
        taken = self.taken_with(roots, set(spared))
        for record in taken:
            if self._falls_whole(record):
                self.tombstones.add(self.tombstones.describe(record), tombstone, at)
            self._set_state(record.id, VersionState.FORGOTTEN)
        for workspace, name in spared:
            self._loosen(workspace, name, taken)
        if tombstone.erased and taken:
            self._blank(taken)
        return taken

    def _falls_whole(self, record: Record) -> bool:
        return (
            record.state < VersionState.REPLACED or self.tombstones.of(*_name(record)) is not None
        )

    def _duplicates(self, event: Event) -> list[Record]:
        """Find copies of the forgotten records under other names, such as a second import's."""
        found = []
        by_place: dict[tuple[str, str | None, str | None], list[Tombstone]] = {}
        for tombstone in event.tombstones:
            if tombstone.source_id is not None:
                found += rows.select(
                    self._db,
                    "session IS ? AND source_id = ? AND source = ? AND +workspace = ?",
                    *(
                        tombstone.session,
                        tombstone.source_id,
                        tombstone.source,
                        tombstone.workspace,
                    ),
                )
            if tombstone.fingerprints:
                session = None if tombstone.subject else tombstone.session
                by_place.setdefault((tombstone.workspace, tombstone.subject, session), []).append(
                    tombstone
                )
        for (workspace, subject, session), tombstones in by_place.items():
            sources = {
                mark: tombstone.source
                for tombstone in tombstones
                for mark in tombstone.fingerprints
            }
            found += [
                record
                for record in self._neighbours(workspace, subject, session)
                for mark in self.tombstones.fingerprints(record) & sources.keys()
                if is_duplicate(record, sources[mark], from_micros(event.at))
                and _name(record) not in event.spared
            ]
        return found

    def _neighbours(self, workspace: str, subject: str | None, session: str | None) -> list[Record]:
        live = "+workspace = ? AND standing < 3"
        if subject is None:
            return rows.select(self._db, f"session = ? AND {live}", session, workspace)
        about = f"subject IN {LIST} AND kind IN ('fact', 'card') AND {live}"
        return rows.select(self._db, about, as_list(self._people.handles(subject)), workspace)

    def covered_tombstone(self, record: Record, parents: Sequence[Parent]) -> TombstoneRef | None:
        """Return the withdrawal of a message that a summary from another machine covers."""
        if record.kind is not Kind.SUMMARY:
            return None
        first, last = self._span(record, parents)
        gone = rows.select(
            self._db,
            "session = ? AND kind = 'message' AND standing = 3 AND at BETWEEN ? AND ?",
            *(record.session, first, last),
        )
        tombstone_refs = filter(None, (self.tombstones.of(*_name(message)) for message in gone))
        return max(tombstone_refs, key=lambda tombstone: tombstone.erased, default=None)

    def _summaries_of(self, records: Iterable[Record]) -> list[Record]:
        said: dict[str, list[int]] = {}
        for record in records:
            if record.kind is Kind.MESSAGE and record.session:
                said.setdefault(record.session, []).append(to_micros(record.at))
        found = []
        for session, moments in said.items():
            for summary in rows.select(self._db, "session = ? AND kind = 'summary'", session):
                first, last = self._span(summary, rows.parents(self._db, summary))
                if any(first <= moment <= last for moment in moments):
                    found.append(summary)
        return found

    def _span(self, summary: Record, parents: Sequence[Parent]) -> tuple[int, int]:
        """Return the period that a summary covers.

        It names its first and last message, or else covers all before it.
        """
        first, last, ends = self._db.execute(
            f"SELECT min(at), max(at), count(*) FROM versions WHERE version IN {LIST}",
            (as_list(link.ref.version for link in parents),),
        ).fetchone()
        if parents and ends == len(parents):
            return first, last
        return -(1 << 62), to_micros(summary.written)

    def _loosen(self, workspace: str, name: str, taken: list[Record]) -> None:
        """Turn a spared record's links to forgotten evidence into mere citations."""
        self._db.execute(
            f"""UPDATE parents SET relation = 'cites'
                WHERE child IN (SELECT id FROM versions WHERE workspace = ? AND name = ?)
                  AND parent IN {LIST} AND relation IN {STRONG}""",
            (workspace, name, as_list(record.version for record in taken)),
        )

    def cite(self, remainder: Record, original: Record) -> None:
        """Let the facts that outlive a message cite what is left of it, if that bears them out."""
        held = set(terms(remainder.text))
        for fact in rows.children(self._db, [original.version], strong=False):
            is_spared = fact.kind is Kind.FACT and fact.state is not VersionState.FORGOTTEN
            if is_spared and not held.isdisjoint(terms(fact.text)):
                link = fact.id, remainder.version, str(remainder.ref)
                self._db.execute("INSERT OR IGNORE INTO parents VALUES (?, ?, 'cites', ?)", link)

    def _blank(self, taken: list[Record]) -> None:
        """Remove the text, and the free text beside it that may repeat it."""
        self._db.execute(
            f"UPDATE versions SET text = '', likeness = NULL, details = NULL WHERE id IN {LIST}",
            (as_list(record.id for record in taken),),
        )
        self._db.execute(
            f"UPDATE sessions SET title = NULL, metadata_json = '{{}}' WHERE id IN {LIST}",
            (as_list({record.session for record in taken if record.session}),),
        )
        self._db.execute(
            f"UPDATE guarded_words SET version = NULL WHERE version IN {LIST}",
            (as_list(record.version for record in taken),),
        )
        self._db.execute(
            """DELETE FROM guarded_words WHERE version IS NULL
               AND session NOT IN (SELECT id FROM sessions WHERE NOT ended)"""
        )
        self._db.executemany(
            """UPDATE changesets SET reason = NULL WHERE reason IS NOT NULL AND id =
               (SELECT id FROM changesets WHERE last_version >= ? ORDER BY last_version LIMIT 1)""",
            [(record.id,) for record in taken],
        )
        if any(record.text for record in taken):
            meta.put(self._db, "scrub", "rewrite")

    def _set_state(self, version_id: int, state: VersionState) -> None:
        self._db.execute("UPDATE versions SET standing = ? WHERE id = ?", (int(state), version_id))
        self.index.touch(version_id)


def _name(record: Record) -> Name:
    return record.workspace, record.name
