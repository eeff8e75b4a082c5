"""Summaries of sessions. One is forgotten with any message that it covers."""

from ..model.errors import AudienceTooWide
from ..model.people import SessionInfo
from ..model.records import Details, Draft, Kind, Parent, Record, Relation, Status
from ..store.changeset import Changeset
from ..store.gate import Gate, Selection
from .facts import screened


def add_summary(
    change: Changeset,
    session: SessionInfo,
    text: str,
    *,
    author: str,
    covers: tuple[Record, Record] | None = None,
    model: str | None = None,
    source: str = "reflection",
) -> Record:
    """`covers` is its first and last message. Without, it covers all that was said so far."""
    ends = {message.ref: message for message in covers or ()}
    audience = covers[0].audience if covers else session.audience
    if any(not change.gate.people.within(audience, end.audience) for end in ends.values()):
        raise AudienceTooWide("a summary cannot cover messages of two audiences")
    draft = Draft(
        kind=Kind.SUMMARY,
        text=text.strip(),
        author=author,
        audience=audience,
        at=covers[1].at if covers else change.now,
        status=screened(text, Status.ACTIVE),
        session=session.id,
        source=source,
        details=Details(metadata={"model": model} if model else {}),
        parents=tuple(Parent(ref, Relation.NAVIGATES) for ref in ends),
    )
    return change.put(draft)


def covered(gate: Gate, summary: Record) -> tuple[int, int] | None:
    """The ids of the first and last message that `summary` covers."""
    ids = [message.id for _, message in gate.parents(summary)]
    return (min(ids), max(ids)) if ids else None


def latest_summary(gate: Gate, session: str) -> Record | None:
    """The one that reaches furthest."""
    summaries = gate.select(Selection(kinds=[Kind.SUMMARY], session=session))
    return max(summaries, key=lambda summary: (summary.at, summary.id), default=None)
