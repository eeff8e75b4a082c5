"""Whether the store has, or has forgotten, what an import offers: under its id or another."""

from collections import defaultdict
from collections.abc import Container, Iterator
from dataclasses import dataclass, replace
from datetime import date, datetime, time, timedelta

from ...model.records import MIRROR_SOURCE, Draft, Record, Status, VersionState
from ...model.time import aware, to_micros
from ...store import rows
from ...store.changeset import Changeset
from ...text.folding import normalise
from .items import Origin
from .plan import SAME_TURN, Plan
from .tally import Fate

_DAYS_HELD = 32


class Messages:
    """Recognises the messages of one plan, in its order, and remembers what became of them."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        #: The plan's sessions, each with whether the store had records in it before.
        self._was_occupied: dict[str, bool] = {}
        #: A session that is new to the store. While this changeset holds the lock, the rest of
        #: its messages need no looking up.
        self._unmet: tuple[Changeset, str] | None = None
        #: Messages that came another way, by session and fingerprint. Each is matched once.
        self._duplicates: dict[str, dict[str | None, list[int]]] = {}
        self._elsewhere = _OtherSessions(plan.source.label, self._was_occupied)
        self._stored_as: dict[Origin, int] = {}
        #: When each forgotten message was said, by session and id.
        self.forgotten: dict[str, dict[str, datetime]] = defaultdict(dict)
        #: Sessions of which the store has messages under another session's id.
        self.scattered: set[str] = set()

    def expect(self, change: Changeset, session: str) -> None:
        """Call it for every session of the plan, before any message."""
        self._was_occupied[session] = rows.first(change.db, "session = ?", session) is not None

    def fate(self, change: Changeset, draft: Draft, origin: Origin) -> Fate:
        session, id_ = origin
        fate = self._in_its_session(change, draft, origin)
        if fate is Fate.NEW and self._plan.source.shares_turns:
            fate = self._elsewhere.fate(change, draft)
            if fate is Fate.KNOWN:
                self.scattered.add(session)
        if fate is Fate.FORGOTTEN:
            self.forgotten[session][id_] = draft.at
        return fate

    def stored(self, change: Changeset, origin: Origin) -> Record | None:
        """The record that a message of the plan has in its session, if that is served."""
        if origin in self._stored_as:
            found = rows.first(change.db, "id = ?", self._stored_as[origin])
        else:
            where = "session = ? AND source_id = ? AND source = ? AND text <> ''"
            found = rows.first(change.db, where, *origin, self._plan.source.label)
        return found if found and change.gate.refusal(found) is None else None

    def _in_its_session(self, change: Changeset, draft: Draft, origin: Origin) -> Fate:
        session = origin[0]
        if self._unmet == (change, session):
            return Fate.NEW
        if stored := change.by_origin(draft):
            if stored.state is VersionState.FORGOTTEN:
                return Fate.FORGOTTEN
            if stored.text != draft.text:
                self._plan.tally.case("messages left out, because others have their session and id")
            return Fate.KNOWN
        if change.tombstones.covers(draft):
            return Fate.FORGOTTEN
        if self._was_occupied[session]:
            if twins := self._twins_in(change, session).get(change.tombstones.fingerprint(draft)):
                self._stored_as[origin] = twins.pop(0)
                return Fate.KNOWN
        elif not _has_tombstones(change, session):
            self._unmet = change, session
        return Fate.NEW

    def _twins_in(self, change: Changeset, session: str) -> dict[str | None, list[int]]:
        if session not in self._duplicates:
            source, found = self._plan.source, defaultdict(list)
            where = "session = ? AND kind = 'message' AND standing = 0 ORDER BY id"
            for record in rows.select(change.db, where, session):
                is_renumbered = source.renumbers and not self._plan.holds(session, record.source_id)
                if record.source != source.label or is_renumbered:
                    found[change.tombstones.fingerprint(record)].append(record.id)
            self._duplicates[session] = found
        return self._duplicates[session]


@dataclass(frozen=True, slots=True)
class _Day:
    #: By role and normalised text.
    said: dict[tuple[str | None, str], list[Record]]
    forgotten: list[Record]


class _OtherSessions:
    """Finds a turn that another source filed under another session: same words, same time."""

    def __init__(self, source: str, planned: Container[str]) -> None:
        self._source, self._planned = source, planned
        self._spans: list[tuple[str, int, int]] | None = None
        self._days: dict[date, _Day] = {}
        self._matched: set[int] = set()

    def fate(self, change: Changeset, draft: Draft) -> Fate:
        day = self._day(change, draft.at.date())
        for twin in _around(draft, day.forgotten):
            if change.tombstones.by_words(replace(draft, session=twin.session)):
                return Fate.FORGOTTEN
        alike = day.said.get((draft.role, normalise(draft.text)), []) if day.said else []
        for twin in _around(draft, alike):
            is_free = twin.id not in self._matched
            if is_free and change.gate.people.within(draft.audience, twin.audience):
                self._matched.add(twin.id)
                return Fate.KNOWN
        return Fate.NEW

    def _day(self, change: Changeset, day: date) -> _Day:
        if day in self._days:
            return self._days[day]
        if len(self._days) >= _DAYS_HELD:
            del self._days[next(iter(self._days))]
        midnight = aware(datetime.combine(day, time.min))
        start, end = map(to_micros, (midnight - SAME_TURN, midnight + timedelta(1) + SAME_TURN))
        sessions = (id_ for id_, first, last in self._all(change) if first <= end and last >= start)
        where = f"""session IN {rows.LIST} AND kind = 'message' AND standing IN (0, 3)
                    AND at BETWEEN ? AND ? AND source <> ? ORDER BY id"""
        found = self._days[day] = _Day(defaultdict(list), [])
        for record in rows.select(
            change.db, where, rows.as_list(sessions), start, end, self._source
        ):
            if record.state is VersionState.FORGOTTEN:
                found.forgotten.append(record)
            else:
                found.said[record.role, normalise(record.text)].append(record)
        return found

    def _all(self, change: Changeset) -> list[tuple[str, int, int]]:
        """With the times of their messages, since an import may add some from before the start."""
        if self._spans is None:
            stored = (id_ for (id_,) in change.db.execute("SELECT id FROM sessions"))
            self._spans = change.db.execute(
                f"""SELECT session, min(at), max(at) FROM versions
                    WHERE session IN {rows.LIST} AND kind = 'message' GROUP BY session""",
                (rows.as_list(id_ for id_ in stored if id_ not in self._planned),),
            ).fetchall()
        return self._spans


def _around(draft: Draft, messages: list[Record]) -> Iterator[Record]:
    return (each for each in messages if abs(each.at - draft.at) <= SAME_TURN)


def _has_tombstones(change: Changeset, session: str) -> bool:
    found = change.db.execute("SELECT 1 FROM tombstones WHERE session = ?", (session,))
    return found.fetchone() is not None


def fate_by_name(change: Changeset, draft: Draft) -> Fate:
    assert draft.name is not None
    if change.tombstones.of(draft.workspace, draft.name):
        return Fate.FORGOTTEN
    if any(version.text for version in rows.versions_of(change.db, draft.workspace, draft.name)):
        return Fate.KNOWN
    return Fate.FORGOTTEN if change.tombstones.covers(draft) else Fate.NEW


def fate_of_fact(change: Changeset, draft: Draft, *, interchangeable: bool = False) -> Fate:
    """The same words, corrected or retracted here under any name, count as known."""
    if (fate := fate_by_name(change, draft)) is not Fate.NEW:
        return fate
    people, words = change.gate.people, normalise(draft.text)
    for alike in rows.select(
        change.db, "likeness = ? AND standing < 3", rows.text_hash(draft.text)
    ):
        head = rows.head(change.db, alike.workspace, alike.name)
        if not (
            head and normalise(alike.text) == words and people.same(alike.subject, draft.subject)
        ):
            continue
        is_untrue = head.status is Status.RETRACTED or normalise(head.text) != words
        if is_untrue and (interchangeable or alike.id != head.id):
            return Fate.KNOWN
        # A mirrored entry goes when it leaves its file, so it cannot stand in.
        is_lasting = head.source != MIRROR_SOURCE and head.status is not Status.UNDONE
        if interchangeable and is_lasting and people.within(draft.audience, head.audience):
            return Fate.KNOWN
    return Fate.NEW
