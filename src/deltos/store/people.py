"""Peers, aliases, sessions and their members: resolving names, and changing them."""

from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from sqlite3 import Connection
from typing import Any

from ..model.errors import AliasConflict, UnknownPeer, UnknownSession
from ..model.people import (
    ASSISTANT,
    EVERYONE,
    OWNER,
    Alias,
    Audience,
    Member,
    Peer,
    PeerKind,
    SessionInfo,
    Viewer,
)
from ..model.refs import check_name
from ..model.time import from_micros, to_micros
from ..text.folding import storable
from ..text.secrets import remove_secrets
from .journal import Entity, EntityChange, TouchedEntities
from .rows import LIST, as_list

#: An imported session's metadata need not be valid JSON.
_TOPIC = "iif(json_valid(metadata_json), json_extract(metadata_json, '$.topic'), NULL)"
#: A session is over if another begins in its chat this long after its last turn.
_ABANDONED_MICROS = 7 * 24 * 3600 * 10**6


class PeerResolver:
    """Peers, aliases and sessions. A name is tried as an alias first, then as a peer's id."""

    def __init__(self, db: Connection) -> None:
        self._db = db
        self._people: dict[str, str] = {}
        self._names: dict[str, str] = {}
        self._handles: dict[str, frozenset[str]] = {}

    def person(self, handle: str) -> str:
        """Return the id of the peer that `handle` means now, or the handle itself if there is
        none.
        """
        if handle not in self._people:
            self._people[handle] = self.chain(handle)[-1]
        return self._people[handle]

    def chain(self, handle: str) -> list[str]:
        """Return `handle`, then each name that its aliases lead to."""
        names = [handle]
        while (alias := self.alias(names[-1])) and alias.peer_id != names[-1]:
            if alias.peer_id in names:  # two machines linked two peers in opposite directions
                loop = names[names.index(alias.peer_id) :]
                return [*names, min(loop)]
            names.append(alias.peer_id)
        return names

    def handles(self, handle: str) -> frozenset[str]:
        """Return every name of the person that `handle` means."""
        if handle in self._handles:
            return self._handles[handle]
        found = {self.person(handle)}
        fresh = set(found)
        while fresh:
            rows = self._db.execute(
                f"SELECT alias FROM aliases WHERE peer_id IN {LIST}", (as_list(fresh),)
            )
            fresh = {alias for (alias,) in rows} - found
            found |= fresh
        return self._handles.setdefault(handle, frozenset(found))

    def same(self, one: str | None, other: str | None) -> bool:
        return one is not None and other is not None and self.person(one) == self.person(other)

    def find(self, handle: str) -> Peer | None:
        return self.peer_row(self.person(handle))

    def require(self, handle: str) -> str:
        """Return `handle`, or raise if it means nobody.

        The owner and the assistant always exist.
        """
        if handle not in (OWNER, ASSISTANT) and self.find(handle) is None:
            raise UnknownPeer(f"no peer or alias is called {handle!r}; `deltos peers` lists them")
        return handle

    def name(self, handle: str) -> str:
        if handle not in self._names:
            peer = self.find(handle)
            self._names[handle] = peer.display_name if peer else handle
        return self._names[handle]

    def peer_row(self, peer_id: str) -> Peer | None:
        """Return the peer with exactly this id, even if it has been merged into another."""
        row = self._db.execute("SELECT * FROM peers WHERE id = ?", (peer_id,)).fetchone()
        return _peer(row) if row else None

    def peers(self, *, merged: bool = False) -> list[Peer]:
        rows = self._db.execute("SELECT * FROM peers ORDER BY display_name, id").fetchall()
        return [_peer(row) for row in rows if merged or self.person(row[0]) == row[0]]

    def alias(self, alias: str) -> Alias | None:
        row = self._db.execute("SELECT * FROM aliases WHERE alias = ?", (alias,)).fetchone()
        return _alias(row) if row else None

    def aliases(self, of: str | None = None) -> list[Alias]:
        if of is None:
            rows = self._db.execute("SELECT * FROM aliases ORDER BY alias")
        else:
            rows = self._db.execute(
                f"SELECT * FROM aliases WHERE alias IN {LIST} ORDER BY alias",
                (as_list(self.handles(of)),),
            )
        return [_alias(row) for row in rows]

    def aliases_from(self, source: str) -> list[Alias]:
        """Return the aliases that have exactly this source, the oldest first."""
        query = "SELECT * FROM aliases WHERE source = ? ORDER BY created_at, alias"
        return [_alias(row) for row in self._db.execute(query, (source,))]

    def audiences(self, viewer: Viewer) -> frozenset[Audience] | None:
        """Return the audiences that `viewer` may see, or `None` for all of them."""
        if viewer.chat is not None:
            each = [self._seen_by(recipient) for recipient in viewer.recipients]
            common = frozenset.intersection(*each) if each else frozenset()
            return self._seen_by(viewer.chat) | common
        return None if viewer.person is None else self._seen_by(Audience.person(viewer.person))

    def _seen_by(self, reader: Audience) -> frozenset[Audience]:
        if reader.handle is None:
            return frozenset({EVERYONE, *self.joined_chats([reader])})
        handles = self.handles(reader.handle)
        chats = self._db.execute(
            f"SELECT DISTINCT chat FROM members WHERE handle IN {LIST} AND chat IS NOT NULL",
            (as_list(handles),),
        )
        own = map(Audience.person, handles)
        return frozenset({EVERYONE, *own, *self.joined_chats([chat for (chat,) in chats])})

    def joined_chats(self, chats: Collection[str]) -> set[Audience]:
        """Return `chats` and all that share a memory with them. A join is an alias of a chat."""
        joins = self._db.execute(
            "SELECT alias, peer_id FROM aliases WHERE alias >= 'chat:' AND alias < 'chat;'"
        ).fetchall()
        found = set(chats)
        for chat in found.intersection(name for join in joins for name in join):
            found |= {name for name in self.handles(chat) if name.startswith("chat:")}
        return set(map(Audience, found))

    def within(self, narrow: Audience, wide: Audience) -> bool:
        """Say whether everyone in `narrow` may see what is meant for `wide`."""
        if wide in (EVERYONE, narrow):
            return True
        return wide in self._seen_by(narrow)

    def session(self, session_id: str) -> SessionInfo | None:
        return next(iter(self._sessions("id = ?", session_id)), None)

    def all_sessions(self) -> list[SessionInfo]:
        """Return every session, whoever may see it, the oldest first."""
        return self._sessions("1 ORDER BY created_at, id")

    def has_sessions(self) -> bool:
        return bool(self._sessions("1 LIMIT 1"))

    def latest_sessions(self, audience: Audience, limit: int) -> list[SessionInfo]:
        return self._sessions("audience = ? ORDER BY created_at DESC LIMIT ?", audience, limit)

    def unpinned_sessions(self, created_before: datetime) -> list[SessionInfo]:
        return self._sessions("created_at < ? AND NOT pinned", to_micros(created_before))

    def is_open(self, session: SessionInfo) -> bool:
        """Say whether a session may go on. A later one in the same chat ends it without a word."""
        later = "audience = ? AND created_at > ? AND platform IS ? LIMIT 1"
        values = session.audience, to_micros(session.updated_at), session.platform
        return not session.ended and not self._sessions(later, *values)

    def may_go_on(self, session: SessionInfo, now: datetime) -> bool:
        """Say whether a session is open, or recent enough to be running beside a later one."""
        is_recent = to_micros(now) - to_micros(session.updated_at) < _ABANDONED_MICROS
        return not session.ended and (is_recent or self.is_open(session))

    def direct_chat_with(self, platform: str, chat: str, shared_topics: str) -> str | None:
        """Return the handle of the person whose direct chat this is, if nobody else wrote in it.

        A session whose topic starts with `shared_topics` is not in a direct chat, whoever owns it.
        """
        direct = f"""platform = ? AND external_id = ? AND scope = 'private'
                     AND instr({_TOPIC}, ?) IS NOT 1 LIMIT 1"""
        found = self._sessions(direct, platform, chat, shared_topics)
        person = found[0].audience.handle if found else None
        return person if person and not self.others_in_chat(platform, chat, person) else None

    def others_in_chat(self, platform: str, chat: str, person: str) -> bool:
        """Say whether a human other than `person` has written in a platform's chat."""
        rows = self._db.execute(
            """SELECT DISTINCT m.handle FROM sessions s CROSS JOIN members m ON m.session = s.id
               WHERE s.platform = ? AND s.external_id = ? AND m.role = 'participant'""",
            (platform, chat),
        ).fetchall()
        return any(self.is_human(other) and not self.same(other, person) for (other,) in rows)

    def is_human(self, handle: str) -> bool:
        peer = self.find(handle)
        return peer is not None and peer.kind is PeerKind.HUMAN

    def direct_speakers(self, platform: str, topics: str) -> list[str]:
        """Return a platform's human accounts in the order in which they first spoke.

        Only direct chats count, and sessions whose topic starts with `topics`.
        """
        rows = self._db.execute(
            f"""SELECT m.handle FROM sessions s CROSS JOIN members m ON m.session = s.id
                WHERE s.platform = ?1 AND instr(m.handle, ?1 || ':') = 1 AND m.role = 'participant'
                  AND (s.scope = 'private' OR instr({_TOPIC}, ?2) = 1)
                GROUP BY m.handle ORDER BY min(m.joined_at)""",
            (platform, topics),
        ).fetchall()
        return [handle for (handle,) in rows if self.is_human(handle)]

    def sessions_of_topic(self, topic: str, audiences: Collection[Audience]) -> list[str]:
        """Return the ids of the sessions in one thread or topic of a chat."""
        query = f"SELECT id FROM sessions s WHERE audience IN {LIST} AND {_TOPIC} = ?"
        return [found for (found,) in self._db.execute(query, (as_list(audiences), topic))]

    def filed_under(self, handles: Collection[str]) -> tuple[int, int]:
        """Count the messages by these handles, and the facts about them."""
        messages, facts = self._db.execute(
            f"""SELECT total(kind = 'message'), total(kind = 'fact') FROM versions
                WHERE standing = 0 AND status = 'active'
                  AND iif(kind = 'message', author, subject) IN {LIST}""",
            (as_list(handles),),
        ).fetchone()
        return int(messages), int(facts)

    def members_of_chats(self, chats: Iterable[Audience]) -> list[str]:
        """Return the handles of all who have taken part in any of these group chats."""
        query = f"SELECT DISTINCT handle FROM members WHERE chat IN {LIST}"
        return [handle for (handle,) in self._db.execute(query, (as_list(chats),))]

    def _sessions(self, where: str, *values: object) -> list[SessionInfo]:
        rows = self._db.execute(f"SELECT * FROM sessions WHERE {where}", values)
        return [_session(row) for row in rows]

    def members(self, session_id: str) -> list[Member]:
        rows = self._db.execute(
            "SELECT handle, role, joined_at FROM members WHERE session = ? ORDER BY joined_at",
            (session_id,),
        )
        return [Member(session_id, handle, role, from_micros(at)) for handle, role, at in rows]

    def refresh(self) -> None:
        """Drop what is cached, after an alias or a peer has changed."""
        self._names.clear()
        self._people.clear()
        self._handles.clear()


def _peer(row: tuple[Any, ...]) -> Peer:
    return Peer(row[0], row[1], PeerKind(row[2]), from_micros(row[3]), row[4])


def _alias(row: tuple[Any, ...]) -> Alias:
    return Alias(row[0], row[1], row[2], row[3], bool(row[4]), from_micros(row[5]))


def _session(row: tuple[Any, ...]) -> SessionInfo:
    return SessionInfo(
        id=row[0],
        audience=Audience(row[1]),
        created_at=from_micros(row[2]),
        updated_at=from_micros(row[3]),
        profile_id=row[4],
        platform=row[5],
        external_id=row[6],
        title=row[7],
        scope=row[8],
        directory=row[9],
        repository=row[10],
        pinned=bool(row[11]),
        ended=bool(row[12]),
        metadata_json=row[13],
    )


class PeerWriter:
    """Changes peers, aliases and sessions, and notes each real change for undo and sync."""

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
        """Return the peer that `handle` means, made with that id if it means nobody yet."""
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
        """Remove a peer, unless something is filed under one of its names. Its aliases stay."""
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
        title = _clean(s.title) if s.title and not self._has_forgotten(s.id) else None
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
        # A host does not always say that a session has ended, and hashes must not outlive it.
        self._db.execute(
            """DELETE FROM guarded_words WHERE version IS NULL AND EXISTS (
                   SELECT 1 FROM sessions WHERE id = guarded_words.session
                   AND audience = ? AND platform IS ? AND updated_at < ?)""",
            (s.audience, s.platform, to_micros(s.created_at) - _ABANDONED_MICROS),
        )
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
        """Remove a session and its members, unless it has a record."""
        has_records = self._db.execute("SELECT 1 FROM versions WHERE session = ?", (session_id,))
        if has_records.fetchone() or not self._people.session(session_id):
            return False
        self._notes.add(Entity.SESSION, session_id)
        self._db.execute("DELETE FROM sessions WHERE id = ?", (session_id,))
        self._db.execute("DELETE FROM members WHERE session = ?", (session_id,))
        return True

    def _has_forgotten(self, session_id: str) -> bool:
        """Say whether a session had words that were forgotten, which a new title may repeat."""
        (found,) = self._db.execute(
            """SELECT EXISTS (SELECT 1 FROM tombstones WHERE session = ?1)
                   OR EXISTS (SELECT 1 FROM guarded_words WHERE session = ?1)
                   OR EXISTS (SELECT 1 FROM unlisted WHERE entity = 'session' AND key = ?1)""",
            (session_id,),
        ).fetchone()
        return bool(found)

    def delete_session(self, session_id: str, *, keeps_metadata: bool) -> None:
        """Remove a session that is forgotten, and its members. The journal may keep it for undo."""
        row = self._db.execute("SELECT * FROM sessions WHERE id = ?", (session_id,)).fetchone()
        if row:
            untitled = [*row[:7], None, *row[8:]] if keeps_metadata else None
            self._notes.changes.append(EntityChange(Entity.SESSION, session_id, untitled))
            self._db.execute("DELETE FROM sessions WHERE id = ?", (session_id,))
            self._db.execute("DELETE FROM members WHERE session = ?", (session_id,))

    def restore_session(self, row: Sequence[Any]) -> None:
        """Put back a session as `delete_session` journalled it."""
        self.open_session(_session(tuple(row)))

    def delete_person(self, handles: Collection[str], *, keeps_name: bool) -> None:
        """Remove a forgotten person's peers, aliases and memberships, and questions about them."""
        for handle in handles:
            self.unlink(handle)
            if self._people.peer_row(handle):
                (self._notes.note if keeps_name else self._notes.add)(Entity.PEER, handle)
                self._db.execute("DELETE FROM peers WHERE id = ?", (handle,))
        names = as_list(handles)
        self._db.execute(f"DELETE FROM members WHERE handle IN {LIST}", (names,))
        about = f"DELETE FROM questions WHERE alias IN {LIST} OR target IN {LIST}"
        self._db.execute(about, (names, names))
        self._people.refresh()

    def end_session(self, session_id: str) -> None:
        self._db.execute("UPDATE sessions SET ended = 1 WHERE id = ?", (session_id,))
        erased = "DELETE FROM guarded_words WHERE session = ? AND version IS NULL"
        self._db.execute(erased, (session_id,))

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
