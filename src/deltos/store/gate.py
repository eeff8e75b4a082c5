"""The read gate. Indexes and callers propose records; only the gate serves them."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, tzinfo
from functools import cached_property
from itertools import islice
from sqlite3 import Connection
from typing import NewType

from ..model.errors import Forbidden, InvalidInput, UnknownRef, UnknownSession
from ..model.people import EVERYONE, OWNER, Audience, SessionInfo, Viewer
from ..model.records import (
    MAX_DEPTH,
    NO_DETAILS,
    Kind,
    Parent,
    Record,
    Refusal,
    Sort,
    Status,
    VersionState,
)
from ..model.refs import DEFAULT_WORKSPACE, SHORT_LENGTH, split_ref
from ..model.time import to_micros
from . import ledger, rows
from .people import PeerResolver
from .rows import LIST, STATEMENTS_PER_ENTRY, as_list
from .tombstones import Tombstones

_PAGE = 64

#: What a viewer that is limited to work gets, as conditions on a version or entry `e` and on its
#: statement `s`. Only a conversation on the owner's own machine has a directory or a repository.
IN_A_PROJECT = "(SELECT repository FROM sessions w WHERE w.id = e.session) IS NOT NULL"
AT_A_TERMINAL = """((SELECT directory FROM sessions w WHERE w.id = e.session) IS NOT NULL
    OR e.session IS NULL
       AND (SELECT source = 'manual' AND NOT derived FROM versions w WHERE w.id = e.id))"""
IS_A_RULE = f"s.sort = '{Sort.INSTRUCTION}'"

ACTIVE = (Status.ACTIVE,)
ANY_STATUS = tuple(Status)

#: A version that the gate has passed for its viewer. Whatever turns a record into something
#: that a reader gets asks for this type, and only this module makes one.
Served = NewType("Served", Record)


@dataclass(frozen=True, slots=True, kw_only=True)
class Selection:
    """Which current records to list. People are matched under all their names."""

    kinds: Collection[Kind]
    statuses: Collection[Status] = ACTIVE
    workspace: str = DEFAULT_WORKSPACE
    subject: str | None = None
    author: str | None = None
    observer: str | None = None
    session: str | None = None
    source: str | None = None
    after_id: int | None = None
    before_id: int | None = None
    said_before: datetime | None = None
    newest_first: bool = False
    limit: int | None = None
    #: Also list what is not valid at the gate's time: for review, not for use.
    any_time: bool = False
    #: Among messages, also list the records of what the assistant did.
    with_actions: bool = False


class Gate:
    """What one viewer may read in one transaction, at the time `now`.

    It hands out two types. `Served` may be given to the viewer. A plain `Record` is one that
    the viewer may know of, but which may be outdated; if it is forgotten, it has no text.
    """

    def __init__(self, db: Connection, viewer: Viewer, now: datetime, zone: tzinfo = UTC) -> None:
        self._db = db
        self.viewer = viewer
        self.now = now
        #: The user's time zone, in which every day is counted and every time is shown.
        self.zone = zone
        self.people = PeerResolver(db)

    @property
    def today(self) -> date:
        """The user's day at the time `now`."""
        return self.day_of(self.now)

    def day_of(self, moment: datetime) -> date:
        """Return the user's day on which `moment` falls."""
        return self.local(moment).date()

    def local(self, moment: datetime) -> datetime:
        """Return `moment` as the user's clock shows it."""
        return moment.astimezone(self.zone)

    @property
    def epoch(self) -> int:
        """The number of events in the ledger. It grows whenever something is taken back."""
        return ledger.tip(self._db)[0]

    @property
    def newest_id(self) -> int:
        """The id of the last version that was written, by anyone."""
        return rows.newest_id(self._db)

    @cached_property
    def tombstones(self) -> Tombstones:
        return Tombstones(self._db, self.people)

    def seen_by(self, viewer: Viewer) -> "Gate":
        """Return a gate on the same snapshot for another viewer."""
        return Gate(self._db, viewer, self.now, self.zone)

    @cached_property
    def audiences(self) -> frozenset[Audience] | None:
        return self.people.audiences(self.viewer)

    def admits(self, audience: Audience, workspace: str) -> bool:
        if self.viewer.workspace not in (None, workspace):
            return False
        return self.audiences is None or audience in self.audiences

    def sees(self, record: Record) -> bool:
        """Say whether the viewer may know that `record` exists."""
        is_admitted = self.admits(record.audience, record.workspace)
        return is_admitted and (not self.viewer.work_only or bool(self._work_in(record)))

    def owns(self, record: Record) -> bool:
        """Say whether the viewer may correct, share or forget `record`."""
        if not self.sees(record):
            return False
        if self.viewer.is_operator:
            return True
        theirs = [record.audience.handle, record.author]
        theirs.append(OWNER if record.audience == EVERYONE else record.subject)
        if record.audience == EVERYONE and record.basis != record.version:
            first = rows.by_version(self._db, record.basis)  # Sharing a record does not cede it.
            theirs.append(first.audience.handle if first else None)
        return any(self.people.same(self.viewer.person, handle) for handle in theirs)

    def require_owner(self, record: Record) -> None:
        if not self.owns(record):
            raise Forbidden(f"{record.ref.short} belongs to someone else; only they can change it")

    def refusal(
        self, record: Record, statuses: Collection[Status] = ACTIVE, *, any_time: bool = False
    ) -> Refusal | None:
        """Return why `record` may not be served, or `None`. Every read ends in this check."""
        if not self.sees(record):
            return Refusal.UNKNOWN_REF
        if record.state is VersionState.FORGOTTEN:
            return Refusal.SOURCE_REVOKED
        if record.state is not VersionState.CURRENT:
            return Refusal.VERSION_NOT_CURRENT
        if record.status not in statuses:
            return _STATUS_REFUSALS[record.status]
        if record.derived and (reason := self._ancestry(record, any_time, {}, 0)):
            return reason
        if not record.text:
            return Refusal.CONTENT_MISSING
        if not (any_time or record.details.valid_at(self.now)):
            return Refusal.OUTSIDE_VALID_TIME
        return None

    def text_for_history(self, record: Record) -> str | None:
        """Return the text of any version, current or not, unless it is hidden or forgotten."""
        allowed = self.sees(record) and record.state is not VersionState.FORGOTTEN
        return record.text or None if allowed else None

    def is_erased(self, record: Record) -> bool:
        """Say whether `record` is forgotten and its text has left the store too."""
        query = "SELECT 1 FROM versions WHERE id = ? AND standing = 3 AND text = ''"
        return self._db.execute(query, (record.id,)).fetchone() is not None

    def passed(self, record: Record) -> Served | None:
        """Return `record` if it may be served now."""
        return None if self.refusal(record) else self._served(record)

    def has_ended(self, record: Record) -> bool:
        """Say whether `record` is a fact that held, and stopped being true."""
        end = record.details.valid_until
        is_fact = record.kind is Kind.FACT and record.status is Status.ACTIVE
        return is_fact and end is not None and end <= self.now

    def as_past(self, record: Record) -> Served | None:
        """Return `record` if it is an ended fact, for a reader who is told when it held."""
        is_past = self.has_ended(record) and self.refusal(record, any_time=True) is None
        return self._served(record) if is_past else None

    def for_review(self, record: Record) -> Served:
        """Pass a version of any status or age, for a reader who is told which it has."""
        if not self.sees(record) or record.state is VersionState.FORGOTTEN:
            raise UnknownRef(f"no memory has the ref {record.ref.short!r}")
        return self._served(record)

    def serve(self, ids: Iterable[int]) -> dict[int, Served]:
        """Return, by id, those of the proposed versions that pass."""
        return {r.id: served for r in self.by_ids(ids) if (served := self.passed(r))}

    def by_ids(self, ids: Iterable[int]) -> list[Record]:
        return self._visible(rows.select(self._db, f"id IN {LIST}", as_list(ids)))

    def by_versions(self, versions: Iterable[str]) -> list[Record]:
        return self._visible(rows.select(self._db, f"version IN {LIST}", as_list(versions)))

    def current(self, name: str, workspace: str = DEFAULT_WORKSPACE) -> Record | None:
        """Return the current version of the record with this name, if the viewer sees it."""
        found = rows.head(self._db, workspace, name)
        return found if found and self.sees(found) else None

    def facts_worded_like(self, text: str, workspace: str) -> list[Record]:
        """Return the current facts whose normalised text has the same checksum as `text`."""
        where = "likeness = ? AND +kind = 'fact' AND standing = 0 AND +workspace = ?"
        return self._visible(rows.select(self._db, where, rows.text_hash(text), workspace))

    def card(
        self, person: str, workspace: str = DEFAULT_WORKSPACE, observer: str | None = None
    ) -> list[Served]:
        """Return the lines of a person's card in order, or only those that `observer` wrote."""
        lines = Selection(kinds=[Kind.CARD], subject=person, observer=observer, workspace=workspace)
        return sorted(self.scan(lines), key=lambda line: (line.details.position or 0, line.id))

    def latest_summary(self, session: str) -> Served | None:
        """Return the summary of a session that reaches furthest."""
        summaries = self.scan(Selection(kinds=[Kind.SUMMARY], session=session))
        return max(summaries, key=lambda summary: (summary.at, summary.id), default=None)

    def last_prompt(self, session: str) -> Served | None:
        """Return what a person last said in a session, unless their last few messages are gone."""
        said = "session = ? AND kind = 'message' AND role = 'user' ORDER BY id DESC LIMIT 3"
        return next(filter(None, map(self.passed, rows.select(self._db, said, session))), None)

    def first_prompt(self, session: str) -> Served | None:
        """Return what a person first said in a session, unless their first messages are gone."""
        said = "session = ? AND kind = 'message' AND role = 'user' ORDER BY id LIMIT 3"
        return next(filter(None, map(self.passed, rows.select(self._db, said, session))), None)

    def maybe_outdated(self, versions: Iterable[str]) -> list[Record]:
        """Narrow versions that were once served to those that might not be now.

        One that the viewer can no longer see is among them, without its text.
        """
        found = rows.select(
            self._db,
            f"""version IN {LIST} AND (standing <> 0 OR derived OR details IS NOT NULL
                    OR kind = 'message' AND version IN (SELECT parent FROM parents)) ORDER BY id""",
            as_list(versions),
        )
        return [self._redacted(record) for record in found]

    def select(self, selection: Selection) -> list[Served]:
        return list(islice(self.scan(selection), selection.limit))

    def scan(self, selection: Selection) -> Iterator[Served]:
        """Like `select`, but lazily and without the limit."""
        where, values = self._conditions(selection)
        order = "DESC" if selection.newest_first else "ASC"
        # Sorting ids alone is cheap. Whole rows are then read only as far as they are wanted.
        cursor = self._db.execute(
            f"SELECT id FROM versions WHERE {where} ORDER BY id {order}", values
        )
        with closing(cursor):
            while page := [found for (found,) in cursor.fetchmany(_PAGE)]:
                for record in rows.select(
                    self._db, f"id IN {LIST} ORDER BY id {order}", as_list(page)
                ):
                    if not self.refusal(record, selection.statuses, any_time=selection.any_time):
                        yield self._served(record)

    def locate(self, ref: str, workspace: str = DEFAULT_WORKSPACE) -> Record:
        """Return the version that `ref` names, current or not. Ask `refusal` before serving it.

        `ref` may be whole or short, or be a record's name or a message's number, which mean
        the newest version. What the viewer may not see is as unknown as what does not exist.
        """
        found = self._visible(self._named(ref, workspace))
        if not found:
            raise UnknownRef(f"no memory has the ref {ref!r}")
        if len(found) > 1:
            raise InvalidInput(f"more than one memory starts with {ref!r}; give the whole ref")
        return found[0]

    def absence(self, workspace: str, name: str, version: str | None) -> Refusal:
        """Return why there is no such version. After a restore, only the ledger may know."""
        if self.viewer.is_operator and self.admits(EVERYONE, workspace):
            forgotten = "SELECT 1 FROM tombstones WHERE workspace = ? AND name = ?"
            if self._db.execute(forgotten, (workspace, name)).fetchone():
                return Refusal.SOURCE_REVOKED
            if rows.by_version(self._db, version or "") is None:
                for column, refusal in (
                    ("old", Refusal.VERSION_NOT_CURRENT),
                    ("new", Refusal.CONTENT_MISSING),
                ):
                    if self._db.execute(
                        f"SELECT 1 FROM replacements WHERE {column} = ?", (version,)
                    ).fetchone():
                        return refusal
        return Refusal.UNKNOWN_REF

    def head(self, record: Record) -> Record | None:
        """Return the current version of the same record, if there is one that the viewer sees."""
        return self.current(record.name, record.workspace)

    def versions(self, record: Record) -> list[Record]:
        return self._visible(rows.versions_of(self._db, record.workspace, record.name))

    def links(self, record: Record) -> tuple[Parent, ...]:
        """Return the refs that `record` names as its parents."""
        return rows.parents(self._db, record)

    def parents(self, record: Record) -> list[tuple[Parent, Record]]:
        """Return the exact versions that `record` names, as far as the viewer sees them."""
        links = rows.parents(self._db, record)
        found = [(link, rows.by_version(self._db, link.ref.version)) for link in links]
        seen = [
            (link, self._redacted(parent)) for link, parent in found if parent and self.sees(parent)
        ]
        return sorted(seen, key=lambda pair: pair[1].id)

    def evidence(self, record: Record) -> list[Served]:
        """Return the messages that `record` rests on and that can still be served."""
        parents = (parent for _, parent in self.parents(record))
        return [
            self._served(p) for p in parents if p.kind is Kind.MESSAGE and self.refusal(p) is None
        ]

    def speakers_behind(self, record: Record) -> set[str]:
        """Return who wrote the messages that `record` rests on, hidden ones included."""
        found = self._db.execute(
            """SELECT v.author FROM parents p CROSS JOIN versions v ON v.version = p.parent
               WHERE p.child = ? AND v.kind = 'message' AND v.role IS NOT 'assistant'""",
            (record.id,),
        )
        return {author for (author,) in found}

    def children(self, record: Record, *, strong: bool = True) -> list[Record]:
        """Return the versions that name any version of `record` as a parent."""
        versions = [v.version for v in rows.versions_of(self._db, record.workspace, record.name)]
        found = rows.children(self._db, versions, strong=strong)
        return self._visible(found)

    def corrections(self, message: Record) -> list[Record]:
        """Return the latest version of each fact from `message` that no longer holds as it was.

        It has ended, or was corrected or retracted. The message is served only together with it.
        """
        found = {}
        for fact in rows.children(self._db, [message.version]):
            latest = rows.head(self._db, fact.workspace, fact.name)
            if fact.kind is not Kind.FACT or latest is None:
                continue
            sources = {link.ref.version for link in rows.parents(self._db, latest)}
            corrected = latest.basis != fact.basis and message.version not in sources
            rejected = fact.status is Status.ACTIVE and latest.status is Status.RETRACTED
            if corrected or rejected or self.has_ended(latest):
                found[latest.id] = self._redacted(latest)
        return list(found.values())

    def corrections_of_prompt(self, reply: Record) -> list[Record]:
        """Return the `corrections` of the message that `reply` answered."""
        if reply.is_action:
            return [fact for _, prompt in self.parents(reply) for fact in self.corrections(prompt)]
        prompts = rows.select(
            self._db,
            """id = (SELECT max(id) FROM versions WHERE session = ? AND kind = 'message' AND id < ?)
               AND version IN (SELECT parent FROM parents)""",
            *(reply.session, reply.id),
        )
        return [fact for prompt in prompts for fact in self.corrections(prompt)]

    def session(self, session_id: str) -> SessionInfo:
        session = self.people.session(session_id)
        if session is None or not self.admits(session.audience, DEFAULT_WORKSPACE):
            raise UnknownSession(f"no session {session_id!r}; `deltos sessions` lists them")
        return session

    def sessions(self) -> list[SessionInfo]:
        """Return the sessions that the viewer sees, the latest activity first."""
        found = self.people._sessions("1 ORDER BY updated_at DESC, id")
        return [s for s in found if self.admits(s.audience, DEFAULT_WORKSPACE)]

    def _work_in(self, record: Record) -> list[tuple[int, int]]:
        """Return the spans of a record's text that a viewer who is limited to work may read."""
        query = f"""SELECT 0, length(e.text) FROM versions e WHERE e.id = ?1 AND {IN_A_PROJECT}
                    UNION ALL
                    SELECT s.start, s.stop FROM versions e CROSS JOIN statements s
                    WHERE e.id = ?1 AND s.id BETWEEN ?1 * ?2 AND (?1 + 1) * ?2 - 1
                      AND {IS_A_RULE} AND {AT_A_TERMINAL}"""
        return self._db.execute(query, (record.id, STATEMENTS_PER_ENTRY)).fetchall()

    def _served(self, record: Record) -> Served:
        """Blank what the viewer may not read of a record. Its statements keep their places."""
        if not self.viewer.work_only:
            return Served(record)
        shown = [" "] * len(record.text)
        for start, stop in self._work_in(record):
            shown[start:stop] = record.text[start:stop]
        return Served(replace(record, text="".join(shown)))

    def _visible(self, records: Iterable[Record]) -> list[Record]:
        return [self._redacted(record) for record in records if self.sees(record)]

    def _redacted(self, record: Record) -> Record:
        is_readable = record.state is not VersionState.FORGOTTEN and self.sees(record)
        return record if is_readable else replace(record, text="", details=NO_DETAILS)

    def _ancestry(
        self, record: Record, any_time: bool, known: dict[str, Refusal | None], depth: int
    ) -> Refusal | None:
        if depth >= MAX_DEPTH:
            return Refusal.CONTENT_MISSING
        links = rows.parents(self._db, record)
        if not links:  # lost to damage, so nothing vouches for it
            return Refusal.CONTENT_MISSING
        for link in links:
            if link.relation.strong:
                version = link.ref.version
                if version not in known:
                    known[version] = self._as_parent(version, any_time, known, depth)
                if known[version]:
                    return known[version]
        return None

    def _as_parent(
        self, version: str, any_time: bool, known: dict[str, Refusal | None], depth: int
    ) -> Refusal | None:
        """Return why a parent no longer supports what was derived from it, or `None`.

        It does while its record's current version has the same content.
        """
        parent = rows.by_version(self._db, version)
        if parent is None:
            return Refusal.CONTENT_MISSING
        if parent.state is VersionState.FORGOTTEN:
            return Refusal.SOURCE_REVOKED
        is_current = parent.state is VersionState.CURRENT
        latest = parent if is_current else rows.head(self._db, parent.workspace, parent.name)
        if latest is None or latest.basis != parent.basis:
            return Refusal.VERSION_NOT_CURRENT
        if latest.status is not Status.ACTIVE:
            return _STATUS_REFUSALS[latest.status]
        if not (any_time or latest.details.valid_at(self.now)):
            return Refusal.OUTSIDE_VALID_TIME
        return self._ancestry(latest, any_time, known, depth + 1) if latest.derived else None

    def _named(self, ref: str, workspace: str) -> list[Record]:
        given, name, version = split_ref(ref)
        workspace = given or workspace
        if version is not None:
            where = "version = ? AND workspace = ? AND name = ?"
            return rows.select(self._db, where, version, workspace, name)
        newest = "workspace = ? AND name = ? ORDER BY standing, id DESC LIMIT 1"
        if found := rows.select(self._db, newest, workspace, name):
            return found
        if given is None and len(name) >= SHORT_LENGTH:
            starts = "version >= ? AND version < ?"
            if found := rows.select(self._db, starts, name, name + "~"):
                return found
        if given is None and name.isascii() and name.isdigit() and len(name) < 19:
            return rows.select(self._db, "id = ? AND kind = 'message'", int(name))
        return []

    def _conditions(self, s: Selection) -> tuple[str, list[object]]:
        # The + keeps the planner off the index by name, which would scan a whole workspace.
        kinds = ", ".join(f"'{Kind(kind)}'" for kind in s.kinds)
        statuses = ", ".join(f"'{Status(status)}'" for status in s.statuses)
        clauses = [f"kind IN ({kinds})", "standing = 0", f"status IN ({statuses})"]
        if Kind.MESSAGE not in s.kinds and s.subject is None and s.session is None:
            clauses.append("kind <> 'message'")  # names the partial index
        if Kind.MESSAGE in s.kinds and not s.with_actions:
            clauses.append(f"(kind <> 'message' OR {rows.SAID})")
        optional: dict[str, object] = {
            "+workspace = ?": s.workspace,
            "session = ?": s.session,
            "source = ?": s.source,
            "id > ?": s.after_id,
            "id < ?": s.before_id,
            "at < ?": s.said_before and to_micros(s.said_before),
            f"audience IN {LIST}": self.audiences and as_list(self.audiences),
            f"subject IN {LIST}": s.subject and as_list(self.people.handles(s.subject)),
            f"author IN {LIST}": s.author and as_list(self.people.handles(s.author)),
            f"observer IN {LIST}": s.observer and as_list(self.people.handles(s.observer)),
        }
        given = {clause: value for clause, value in optional.items() if value is not None}
        return " AND ".join([*clauses, *given]), list(given.values())


_STATUS_REFUSALS = {
    status: Refusal.VERSION_NOT_CURRENT if status is Status.ACTIVE else Refusal(status.value)
    for status in Status
}
