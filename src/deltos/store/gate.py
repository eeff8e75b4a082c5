"""The read gate. Indexes and callers propose records; only the gate serves them."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from itertools import islice
from sqlite3 import Connection

from ..model.errors import Forbidden, InvalidInput, UnknownRef, UnknownSession
from ..model.people import EVERYONE, OWNER, Audience, SessionInfo, Viewer
from ..model.records import MAX_DEPTH, Kind, Parent, Record, Refusal, Status, VersionState
from ..model.refs import DEFAULT_WORKSPACE, SHORT_LENGTH, split_ref
from ..model.time import to_micros
from . import rows
from .directory import PeerResolver
from .rows import LIST, as_list

_PAGE = 64

ACTIVE = (Status.ACTIVE,)
ANY_STATUS = tuple(Status)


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


class Gate:
    """What one viewer may read in one transaction, at the time `now`."""

    def __init__(self, db: Connection, viewer: Viewer, now: datetime) -> None:
        self.db = db
        self.viewer = viewer
        self.now = now
        self.people = PeerResolver(db)

    def seen_by(self, viewer: Viewer) -> "Gate":
        """The same snapshot, for another viewer."""
        return Gate(self.db, viewer, self.now)

    @cached_property
    def audiences(self) -> frozenset[Audience] | None:
        return self.people.audiences(self.viewer)

    def admits(self, audience: Audience, workspace: str) -> bool:
        if self.viewer.workspace not in (None, workspace):
            return False
        return self.audiences is None or audience in self.audiences

    def sees(self, record: Record) -> bool:
        """Whether the viewer may know that `record` exists."""
        return self.admits(record.audience, record.workspace)

    def owns(self, record: Record) -> bool:
        """Whether the viewer may correct, share or forget `record`."""
        if not self.sees(record):
            return False
        if self.viewer.is_operator:
            return True
        theirs = [record.audience.handle, record.author]
        theirs.append(OWNER if record.audience == EVERYONE else record.subject)
        return any(self.people.same(self.viewer.person, handle) for handle in theirs)

    def require_owner(self, record: Record) -> None:
        if not self.owns(record):
            raise Forbidden(f"{record.ref.short} belongs to someone else; only they can change it")

    def refusal(
        self, record: Record, statuses: Collection[Status] = ACTIVE, *, any_time: bool = False
    ) -> Refusal | None:
        """The one check: why `record` may not be served, or `None` if it may."""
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
        """The text of any version, current or not, unless it is hidden or forgotten."""
        allowed = self.sees(record) and record.state is not VersionState.FORGOTTEN
        return record.text or None if allowed else None

    def serve(self, ids: Iterable[int]) -> dict[int, Record]:
        """Those of the proposed versions that pass."""
        proposed = rows.select(self.db, f"id IN {LIST}", as_list(ids))
        return {record.id: record for record in proposed if self.refusal(record) is None}

    def select(self, selection: Selection) -> list[Record]:
        return list(islice(self.scan(selection), selection.limit))

    def scan(self, selection: Selection) -> Iterator[Record]:
        """Like `select`, but lazily and without the limit."""
        where, values = self._conditions(selection)
        order = "DESC" if selection.newest_first else "ASC"
        # Sorting ids alone is cheap. Whole rows are then read only as far as they are wanted.
        cursor = self.db.execute(
            f"SELECT id FROM versions WHERE {where} ORDER BY id {order}", values
        )
        with closing(cursor):
            while page := [found for (found,) in cursor.fetchmany(_PAGE)]:
                for record in rows.select(
                    self.db, f"id IN {LIST} ORDER BY id {order}", as_list(page)
                ):
                    if not self.refusal(record, selection.statuses, any_time=selection.any_time):
                        yield record

    def locate(self, ref: str, workspace: str = DEFAULT_WORKSPACE) -> Record:
        """The version that `ref` names, in whatever standing. Ask `refusal` before serving it.

        `ref` may be whole or short, or be a record's name or a message's number, which mean
        the newest version. What the viewer may not see is as unknown as what does not exist.
        """
        found = [record for record in self._named(ref, workspace) if self.sees(record)]
        if not found:
            raise UnknownRef(f"no memory has the ref {ref!r}")
        if len(found) > 1:
            raise InvalidInput(f"more than one memory starts with {ref!r}; give the whole ref")
        return found[0]

    def absence(self, workspace: str, name: str, version: str | None) -> Refusal:
        """Why there is no such version. After a restore, the ledger knows more than the store."""
        if self.viewer.is_operator and self.admits(EVERYONE, workspace):
            forgotten = "SELECT 1 FROM tombstones WHERE workspace = ? AND name = ?"
            if self.db.execute(forgotten, (workspace, name)).fetchone():
                return Refusal.SOURCE_REVOKED
            if rows.by_version(self.db, version or "") is None:
                for column, refusal in (
                    ("old", Refusal.VERSION_NOT_CURRENT),
                    ("new", Refusal.CONTENT_MISSING),
                ):
                    if self.db.execute(
                        f"SELECT 1 FROM replacements WHERE {column} = ?", (version,)
                    ).fetchone():
                        return refusal
        return Refusal.UNKNOWN_REF

    def head(self, record: Record) -> Record | None:
        """The current version of the same record, if there is one that the viewer sees."""
        current = rows.head(self.db, record.workspace, record.name)
        return current if current and self.sees(current) else None

    def versions(self, record: Record) -> list[Record]:
        found = rows.versions_of(self.db, record.workspace, record.name)
        return [version for version in found if self.sees(version)]

    def parents(self, record: Record) -> list[tuple[Parent, Record]]:
        """The exact versions that `record` names, as far as the viewer sees them."""
        links = rows.parents(self.db, record)
        found = [(link, rows.by_version(self.db, link.ref.version)) for link in links]
        seen = [(link, parent) for link, parent in found if parent and self.sees(parent)]
        return sorted(seen, key=lambda pair: pair[1].id)

    def evidence(self, record: Record) -> list[Record]:
        """The messages that `record` rests on and that can still be served."""
        parents = (parent for _, parent in self.parents(record))
        return [p for p in parents if p.kind is Kind.MESSAGE and self.refusal(p) is None]

    def children(self, record: Record, *, strong: bool = True) -> list[Record]:
        """The versions that name any version of `record` as a parent."""
        versions = [v.version for v in rows.versions_of(self.db, record.workspace, record.name)]
        found = rows.children(self.db, versions, strong=strong)
        return [child for child in found if self.sees(child)]

    def corrections(self, message: Record) -> list[Record]:
        """The latest word on each fact that came from `message` and was corrected or retracted.

        Such a message is served only together with these.
        """
        found = {}
        for fact in rows.children(self.db, [message.version]):
            latest = rows.head(self.db, fact.workspace, fact.name)
            if fact.kind is not Kind.FACT or latest is None:
                continue
            sources = {link.ref.version for link in rows.parents(self.db, latest)}
            corrected = latest.basis != fact.basis and message.version not in sources
            rejected = fact.status is Status.ACTIVE and latest.status is Status.RETRACTED
            if corrected or rejected:
                found[latest.id] = latest
        return list(found.values())

    def session(self, session_id: str) -> SessionInfo:
        session = self.people.session(session_id)
        if session is None or not self.admits(session.audience, DEFAULT_WORKSPACE):
            raise UnknownSession(f"no session {session_id!r}; `deltos sessions` lists them")
        return session

    def sessions(self) -> list[SessionInfo]:
        """Those that the viewer sees, the latest activity first."""
        found = self.people.sessions("1 ORDER BY updated_at DESC, id")
        return [s for s in found if self.admits(s.audience, DEFAULT_WORKSPACE)]

    def _ancestry(
        self, record: Record, any_time: bool, known: dict[str, Refusal | None], depth: int
    ) -> Refusal | None:
        if depth >= MAX_DEPTH:
            return Refusal.CONTENT_MISSING
        links = rows.parents(self.db, record)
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
        """A parent holds while its record's current version has the same content."""
        parent = rows.by_version(self.db, version)
        if parent is None:
            return Refusal.CONTENT_MISSING
        if parent.state is VersionState.FORGOTTEN:
            return Refusal.SOURCE_REVOKED
        is_current = parent.state is VersionState.CURRENT
        latest = parent if is_current else rows.head(self.db, parent.workspace, parent.name)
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
            return rows.select(self.db, where, version, workspace, name)
        newest = "workspace = ? AND name = ? ORDER BY standing, id DESC LIMIT 1"
        if found := rows.select(self.db, newest, workspace, name):
            return found
        if given is None and len(name) >= SHORT_LENGTH:
            starts = "version >= ? AND version < ?"
            if found := rows.select(self.db, starts, name, name + "~"):
                return found
        if given is None and name.isascii() and name.isdigit() and len(name) < 19:
            return rows.select(self.db, "id = ? AND kind = 'message'", int(name))
        return []

    def _conditions(self, s: Selection) -> tuple[str, list[object]]:
        # The + keeps the planner off the index by name, which would scan a whole workspace.
        kinds = ", ".join(f"'{Kind(kind)}'" for kind in s.kinds)
        statuses = ", ".join(f"'{Status(status)}'" for status in s.statuses)
        clauses = [f"kind IN ({kinds})", "standing = 0", f"status IN ({statuses})"]
        if Kind.MESSAGE not in s.kinds and s.subject is None and s.session is None:
            clauses.append("kind <> 'message'")  # names the partial index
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
