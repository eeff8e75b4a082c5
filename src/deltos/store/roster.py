"""The part of a changeset that changes people and sessions."""

from datetime import datetime
from sqlite3 import Connection

from ..model.errors import AliasConflict, UnknownSession
from ..model.people import ASSISTANT, OWNER, Alias, Audience, Peer, PeerKind, SessionInfo
from ..model.refs import check_name
from ..model.time import to_micros
from ..text.folding import storable
from ..text.secrets import remove_secrets
from .directory import PeerResolver
from .journal import Entity, TouchedEntities


class PeerWriter:
    """Each method leaves alone what is already so, and notes the rest for undo and sync."""

    def __init__(
        self, db: Connection, people: PeerResolver, notes: TouchedEntities, now: datetime
    ) -> None:
        self._db = db
        self._people = people
        self._notes = notes
        self._now = now

    def ensure(
        self, handle: str, display_name: str | None = None, kind: PeerKind | None = None
    ) -> Peer:
        """The peer that `handle` means, made with that id if it means nobody yet."""
        if peer := self._people.find(handle):
            return peer
        default_name = {OWNER: "User", ASSISTANT: "Assistant"}.get(handle, handle)
        default_kind = PeerKind.AI if handle == ASSISTANT else PeerKind.HUMAN
        peer = self.put_peer(
            Peer(
                self._people.person(handle),
                display_name or default_name,
                kind or default_kind,
                self._now,
            )
        )
        if handle in (OWNER, ASSISTANT) and self._people.alias(handle) is None:
            self.put_alias(Alias(handle, handle, "builtin", 1.0, True, self._now))
        return peer

    def put_peer(self, peer: Peer) -> Peer:
        """Add a peer, or change the one with this id."""
        check_name(peer.id, "a peer's id")
        if peer != self._people.peer_row(peer.id):
            self._notes.note(Entity.PEER, peer.id)
            self._db.execute(
                "INSERT OR REPLACE INTO peers VALUES (?, ?, ?, ?, ?)",
                (
                    *(peer.id, _clean(peer.display_name), peer.kind),
                    *(to_micros(peer.created_at), _clean(peer.metadata_json)),
                ),
            )
            self._people.refresh()
        return peer

    def remove_peer(self, peer_id: str) -> bool:
        """Unless something is filed under one of its names. Its aliases are left."""
        if not self._people.peer_row(peer_id) or any(
            map(self.is_in_use, self._people.handles(peer_id))
        ):
            return False
        self._notes.note(Entity.PEER, peer_id)
        self._db.execute("DELETE FROM peers WHERE id = ?", (peer_id,))
        return True

    def is_in_use(self, handle: str) -> bool:
        (used,) = self._db.execute(
            """SELECT EXISTS (SELECT 1 FROM versions WHERE subject = ?1)
                   OR EXISTS (SELECT 1 FROM members m WHERE handle = ?1
                              AND EXISTS (SELECT 1 FROM versions WHERE session = m.session))""",
            (handle,),
        ).fetchone()
        return bool(used)

    def link(
        self,
        alias: str,
        to: str,
        *,
        source: str | None = "manual",
        confidence: float = 1.0,
        verified: bool = False,
    ) -> Alias:
        """Make `alias` mean the person that `to` means, with all that was filed under it.

        An alias that is a peer's id merges that peer; linking it to itself takes that back.
        """
        if alias == to and self._people.peer_row(to):
            target = to
        else:
            self.ensure(self._people.require(to))
            chain = self._people.chain(to)
            target = chain[-1]
            if alias in chain[1:] and self._people.peer_row(alias):
                raise AliasConflict(f"{to!r} already means {alias!r}; the link would be a loop")
        before = self._people.alias(alias)
        created = before.created_at if before else self._now
        return self.put_alias(Alias(alias, target, source, confidence, verified, created))

    def put_alias(self, alias: Alias) -> Alias:
        """Store an alias exactly as given, as an import or another machine has it."""
        check_name(alias.alias, "an alias")
        if alias != self._people.alias(alias.alias):
            self._notes.note(Entity.ALIAS, alias.alias)
            self._db.execute(
                "INSERT OR REPLACE INTO aliases VALUES (?, ?, ?, ?, ?, ?)",
                (
                    *(alias.alias, alias.peer_id, alias.source, alias.confidence),
                    *(alias.verified, to_micros(alias.created_at)),
                ),
            )
            self._people.refresh()
        return alias

    def unlink(self, alias: str) -> None:
        if self._people.alias(alias):
            self._notes.note(Entity.ALIAS, alias)
            self._db.execute("DELETE FROM aliases WHERE alias = ?", (alias,))
            self._people.refresh()

    def open_session(self, session: SessionInfo) -> bool:
        """Add a session, and say so; or note new activity in the one with this id."""
        s = session
        title = s.title and _clean(s.title)
        updated = self._db.execute(
            """UPDATE sessions
               SET updated_at = max(updated_at, ?), title = coalesce(?, title), ended = ended AND ?
               WHERE id = ?""",
            (to_micros(s.updated_at), title, s.ended, s.id),
        )
        if updated.rowcount:
            return False
        check_name(s.id, "a session's id")
        self._notes.note(Entity.SESSION, s.id)
        self._db.execute(
            "INSERT OR IGNORE INTO profiles VALUES (?, ?, ?)",
            (s.profile_id, s.profile_id, to_micros(self._now)),
        )
        self._db.execute(
            "INSERT INTO sessions VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (
                *(s.id, s.audience, to_micros(s.created_at), to_micros(s.updated_at)),
                *(s.profile_id, s.platform, s.external_id, title, s.scope, s.directory),
                *(s.repository, s.pinned, s.ended, _clean(s.metadata_json)),
            ),
        )
        return True

    def remove_session(self, session_id: str) -> bool:
        """With its members, unless it has a record."""
        has_records = self._db.execute("SELECT 1 FROM versions WHERE session = ?", (session_id,))
        if has_records.fetchone() or not self._people.session(session_id):
            return False
        self._notes.add(Entity.SESSION, session_id)
        self._db.execute("DELETE FROM sessions WHERE id = ?", (session_id,))
        self._db.execute("DELETE FROM members WHERE session = ?", (session_id,))
        return True

    def end_session(self, session_id: str) -> None:
        self._db.execute("UPDATE sessions SET ended = 1 WHERE id = ?", (session_id,))

    def pin(self, session_id: str, pinned: bool) -> None:
        session = self._people.session(session_id)
        if session is None:
            raise UnknownSession(f"no session {session_id!r}; `deltos sessions` lists them")
        if session.pinned != pinned:
            self._notes.note(Entity.PIN, session_id)
            self._db.execute("UPDATE sessions SET pinned = ? WHERE id = ?", (pinned, session_id))

    def join(
        self,
        session_id: str,
        handle: str,
        audience: Audience,
        role: str = "participant",
        at: datetime | None = None,
    ) -> bool:
        """Record that someone took part, which lets them see `audience` if it is a chat."""
        chat = audience if audience.startswith("chat:") else None
        joined = self._db.execute(
            """INSERT INTO members VALUES (?, ?, ?, ?, ?)
               ON CONFLICT DO UPDATE SET chat = excluded.chat
               WHERE chat IS NULL AND excluded.chat IS NOT NULL""",
            (session_id, handle, role, to_micros(at or self._now), chat),
        )
        if joined.rowcount:
            self._notes.add(Entity.MEMBER, f"{session_id}\n{handle}")
        return bool(joined.rowcount)


def _clean(text: str) -> str:
    return remove_secrets(storable(text))
