"""Finding everything of one person, one session, one kind or one age."""

from collections.abc import Collection, Iterator
from datetime import datetime

from ..model.people import Audience, SessionInfo
from ..model.records import Kind, Record
from ..model.time import to_micros
from ..store import rows
from ..store.gate import Gate
from ..store.rows import LIST, as_list
from ..store.store import Store

_PAGE = 200


def of_person(store: Store, person: str, workspace: str | None) -> Iterator[list[Record]]:
    """What they said, what is about them, and all of their direct chats."""
    with store.read() as gate:
        handles = gate.people.handles(gate.people.require(person))
    names, private = as_list(handles), as_list(map(Audience.person, handles))
    theirs = f"(author IN {LIST} OR subject IN {LIST} OR audience IN {LIST})"
    return _pages(
        store, f"{theirs} AND workspace = coalesce(?, workspace)", names, names, private, workspace
    )


def of_session(store: Store, session: str) -> Iterator[list[Record]]:
    with store.read() as gate:
        gate.session(session)
    return _pages(store, "session = ?", session)


def of_kinds(store: Store, kinds: Collection[Kind], workspace: str) -> Iterator[list[Record]]:
    return _pages(
        store, f"+kind IN {LIST} AND +workspace = ? AND text <> ''", as_list(kinds), workspace
    )


def older_than(store: Store, cutoff: datetime) -> Iterator[list[Record]]:
    """Messages said before `cutoff`, except in sessions that are pinned or still open."""
    with store.read() as gate:
        old = gate.people.sessions("created_at < ? AND NOT pinned", to_micros(cutoff))
        closed = [session.id for session in old if not is_open(gate, session)]
    for session in closed:
        said = "session = ? AND kind = 'message' AND at < ? AND text <> ''"
        yield from _pages(store, said, session, to_micros(cutoff))


def is_open(gate: Gate, session: SessionInfo) -> bool:
    """A gateway drops idle sessions without a word, so a later one in the same chat ends it."""
    later = "audience = ? AND created_at > ? AND platform IS ? LIMIT 1"
    values = session.audience, to_micros(session.updated_at), session.platform
    return not session.ended and not gate.people.sessions(later, *values)


def _pages(store: Store, where: str, *values: object) -> Iterator[list[Record]]:
    """The newest first, so that children go before their parents."""
    below = 1 << 62
    while True:
        with store.database.reading() as db:
            page = rows.select(
                db, f"id < ? AND {where} ORDER BY id DESC LIMIT {_PAGE}", below, *values
            )
        if not page:
            return
        yield page
        below = page[-1].id
