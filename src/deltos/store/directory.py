"""Who is who, as of one transaction."""

from sqlite3 import Connection
from typing import Any

from ..model.errors import UnknownPeer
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
from ..model.time import from_micros
from .rows import LIST, as_list


class PeerResolver:
    """Peers, aliases and sessions. A name is tried as an alias first, then as a peer's id."""

    def __init__(self, db: Connection) -> None:
        self._db = db
        self._people: dict[str, str] = {}
        self._names: dict[str, str] = {}

    def person(self, handle: str) -> str:
        """The id of the peer that `handle` means now, or the handle itself if there is none."""
        if handle not in self._people:
            self._people[handle] = self.chain(handle)[-1]
        return self._people[handle]

    def chain(self, handle: str) -> list[str]:
        """`handle`, and each name that it leads to in turn."""
        names = [handle]
        while (alias := self.alias(names[-1])) and alias.peer_id != names[-1]:
            if alias.peer_id in names:  # two machines linked two peers in opposite directions
                loop = names[names.index(alias.peer_id) :]
                return [*names, min(loop)]
            names.append(alias.peer_id)
        return names

    def handles(self, handle: str) -> frozenset[str]:
        """Every name of the person that `handle` means."""
        found = {self.person(handle)}
        fresh = set(found)
        while fresh:
            rows = self._db.execute(
                f"SELECT alias FROM aliases WHERE peer_id IN {LIST}", (as_list(fresh),)
            )
            fresh = {alias for (alias,) in rows} - found
            found |= fresh
        return frozenset(found)

    def same(self, one: str | None, other: str | None) -> bool:
        return one is not None and other is not None and self.person(one) == self.person(other)

    def find(self, handle: str) -> Peer | None:
        return self.peer_row(self.person(handle))

    def require(self, handle: str) -> str:
        """`handle`, if it means someone. The owner and the assistant always do."""
        if handle not in (OWNER, ASSISTANT) and self.find(handle) is None:
            raise UnknownPeer(f"no peer or alias is called {handle!r}; `deltos peers` lists them")
        return handle

    def name(self, handle: str) -> str:
        if handle not in self._names:
            peer = self.find(handle)
            self._names[handle] = peer.display_name if peer else handle
        return self._names[handle]

    def peer_row(self, peer_id: str) -> Peer | None:
        """The peer with exactly this id, even if it has been merged into another."""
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

    def audiences(self, viewer: Viewer) -> frozenset[Audience] | None:
        """What `viewer` may see. `None` is everything."""
        if viewer.chat is not None:
            return frozenset({EVERYONE, viewer.chat})
        if viewer.person is None:
            return None
        handles = self.handles(viewer.person)
        chats = self._db.execute(
            f"SELECT DISTINCT chat FROM members WHERE handle IN {LIST} AND chat IS NOT NULL",
            (as_list(handles),),
        )
        own = map(Audience.person, handles)
        return frozenset({EVERYONE, *own, *(Audience(chat) for (chat,) in chats)})

    def within(self, narrow: Audience, wide: Audience) -> bool:
        """Whether everyone in `narrow` may see what is meant for `wide`."""
        if wide in (EVERYONE, narrow):
            return True
        person = narrow.handle
        return person is not None and wide in (self.audiences(Viewer(person)) or ())

    def session(self, session_id: str) -> SessionInfo | None:
        return next(iter(self.sessions("id = ?", session_id)), None)

    def sessions(self, where: str = "1", *values: object) -> list[SessionInfo]:
        rows = self._db.execute(f"SELECT * FROM sessions WHERE {where}", values)
        return [_session(row) for row in rows]

    def members(self, session_id: str) -> list[Member]:
        rows = self._db.execute(
            "SELECT handle, role, joined_at FROM members WHERE session = ? ORDER BY joined_at",
            (session_id,),
        )
        return [Member(session_id, handle, role, from_micros(at)) for handle, role, at in rows]

    def refresh(self) -> None:
        """Call after an alias or a peer has changed."""
        self._names.clear()
        self._people.clear()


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
