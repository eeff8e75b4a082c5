"""What an event of the ledger does to the records, which is the same on every copy of a store."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from sqlite3 import Connection

from ..model.events import Event, Replacement, Tombstone, Verb
from ..model.records import REMAINDER_SOURCE, Content, Details, Kind, Parent, Record, VersionState
from ..model.time import from_micros, to_micros
from ..text.terms import terms
from . import meta, rows
from .index import Indexer
from .people import PeerResolver
from .rows import COLUMNS, LIST, STRONG, as_list
from .tombstones import TombstoneRef, Tombstones, is_duplicate, scope

Name = tuple[str, str]  # workspace, record


class Cascade:
    """Carries out the ledger's events on the records and the index, within one transaction."""

    def __init__(self, db: Connection, people: PeerResolver) -> None:
        self._db = db
        self._people = people
        self.tombstones = Tombstones(db, people)
        self.index = Indexer(db)

    def apply(self, event: Event, unstored: Sequence[Content] = ()) -> list[Record]:
        """Carry out `event`, and return the versions that it withdrew, as they were.

        `unstored` holds words that it forgets and that no record has, to find their copies by.
        """
        for replacement in event.replacements:
            self.replace(replacement)
        if event.verb is Verb.REPLACE:
            return []
        withdrawal = TombstoneRef(event.id, event.verb is Verb.ERASE)
        self._db.executemany(
            "INSERT OR IGNORE INTO spared VALUES (?, ?, ?)",
            [(*name, event.id) for name in event.spared],
        )
        roots, pending = [], list(event.tombstones)
        while pending:
            each = pending.pop()
            pending += [
                Tombstone(each.workspace, name, REMAINDER_SOURCE, each.session, None, None, ())
                for name in self.tombstones.note_cut(each)
            ]
            self.tombstones.add(each, withdrawal, event.at)
            self.reinstate([(each.workspace, each.name)])
            roots += rows.versions_of(self._db, each.workspace, each.name)
        roots += self._duplicates(event, [*roots, *unstored])
        return self.mark_forgotten(roots, withdrawal, event.at, event.spared)

    def reinstate(self, names: Iterable[Name]) -> None:
        """Put back the empty rows of pruned records, so that they are forgotten like any other."""
        named = "FROM pruned WHERE workspace = ? AND name = ?"
        for name in names:
            if self._db.execute(f"SELECT 1 {named}", name).fetchone():
                self._db.execute(
                    f"INSERT OR IGNORE INTO versions ({COLUMNS}) SELECT {COLUMNS} {named}", name
                )
                self._db.execute(f"DELETE {named}", name)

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
        else:
            self._drop_titles(taken)
        return taken

    def _drop_titles(self, taken: list[Record]) -> None:
        """Remove the title of each session that shares a word with what was forgotten in it."""
        query = f"SELECT id, title FROM sessions WHERE id IN {LIST} AND title IS NOT NULL"
        sessions = as_list({record.session for record in taken if record.session})
        for session, title in self._db.execute(query, (sessions,)).fetchall():
            said = (record.text for record in taken if record.session == session)
            if not all(map(set(terms(title)).isdisjoint, map(terms, said))):
                self._db.execute("UPDATE sessions SET title = NULL WHERE id = ?", (session,))

    def _falls_whole(self, record: Record) -> bool:
        return (
            record.state < VersionState.REPLACED or self.tombstones.of(*_name(record)) is not None
        )

    def _duplicates(self, event: Event, known: Iterable[Content]) -> list[Record]:
        """Find copies of the forgotten records under other names, such as a second import's."""
        words = {self.tombstones.fingerprint(each): each for each in known if each.text}
        found = []
        by_place: dict[tuple[str, str | None, str | None], dict[str, str]] = {}
        for each in event.tombstones:
            if each.source_id is not None:
                found += rows.select(
                    self._db,
                    "session IS ? AND source_id = ? AND source = ? AND +workspace = ?",
                    *(each.session, each.source_id, each.source, each.workspace),
                )
            place = each.workspace, each.subject, None if each.subject else each.session
            for mark in each.fingerprints:
                by_place.setdefault(place, {})[mark] = each.source
        for (workspace, subject, session), sources in by_place.items():
            alike = self._alike(subject, session, sources, [words.get(m) for m in sources])
            copies = [
                record
                for record in alike
                if record.workspace == workspace and _name(record) not in event.spared
                if subject is None or self._people.same(subject, record.subject)
                for mark in self.tombstones.fingerprints(record) & sources.keys()
                if is_duplicate(record, sources[mark], from_micros(event.at))
            ]
            self.reinstate(map(_name, copies))
            found += filter(None, (rows.by_version(self._db, each.version) for each in copies))
        return found

    def _alike(
        self,
        subject: str | None,
        session: str | None,
        sources: Mapping[str, str],
        words: Sequence[Content | None],
    ) -> list[Record]:
        """Return the versions that may have one of the fingerprints that `sources` is keyed by.

        A checksum finds them if the `words` are at hand. Otherwise all that is about the person
        is read, or all that came into the session another way.
        """
        db, known = self._db, [each for each in words if each]
        marks = (rows.dump_details(Details(fingerprint=mark)) or "" for mark in sources)
        found = rows.pruned(db, f"details IN {LIST}", as_list(marks))
        if len(known) == len(words) and all(each.kind is not Kind.SUMMARY for each in known):
            hashes = as_list(rows.text_hash(each.text, scope(each)) for each in known)
            # A card line has no checksum. It goes with the fact that it shows.
            return found + rows.select(db, f"likeness IN {LIST} AND standing < 3", hashes)
        if subject is not None:
            about = f"subject IN {LIST} AND kind IN ('fact', 'card') AND standing < 3"
            return found + rows.select(db, about, as_list(self._people.handles(subject)))
        origins = set(sources.values())
        only = origins.pop() if len(origins) == 1 else None
        others = "session = ? AND source IS NOT ? AND standing < 3"
        return found + rows.select(db, others, session, only)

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
        """Let the facts that outlive a message cite a later copy, if that bears them out."""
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
