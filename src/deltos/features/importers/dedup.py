"""Finding out whether the store has, or has forgotten, an imported item under any id."""

from collections import defaultdict
from collections.abc import Container, Iterator
from dataclasses import dataclass, replace
from datetime import date, datetime, time, timedelta

from ...model.records import MIRROR_SOURCE, Draft, Record, Status, VersionState
from ...model.time import aware
from ...store import ungated
from ...store.changeset import Changeset
from ...text.folding import normalise
from .items import ItemOutcome, MessageKey
from .plan import MAX_CLOCK_SKEW, ImportPlan

_MAX_CACHED_DAYS = 32


class MessageMatcher:
    """Matches one plan's messages, in order, with the store's, and remembers the outcomes."""

    def __init__(self, plan: ImportPlan) -> None:
        self._plan = plan
        #: The plan's sessions, each with whether the store had records in it before.
        self._had_records: dict[str, bool] = {}
        #: A session that is new to the store. While this changeset holds the lock, the rest of
        #: its messages need no looking up.
        self._new_session: tuple[Changeset, str] | None = None
        #: Messages that came another way, by session and fingerprint. Each is matched once.
        self._duplicates: dict[str, dict[str | None, list[int]]] = {}
        self._elsewhere = _CrossSessionMatcher(plan.source.label, self._had_records)
        self._stored_as: dict[MessageKey, int] = {}
        #: When each forgotten message was said, by session and id.
        self.forgotten: dict[str, dict[str, datetime]] = defaultdict(dict)
        #: Sessions of which the store has messages under another session's id.
        self.split_sessions: set[str] = set()

    def add_session(self, change: Changeset, session: str) -> None:
        """Note whether a session has records. Call it for each one before any message."""
        self._had_records[session] = ungated.has_records(change.gate, session)

    def outcome(self, change: Changeset, draft: Draft, origin: MessageKey) -> ItemOutcome:
        """Say whether a message is new, stored already, or forgotten."""
        session, id_ = origin
        outcome = self._in_its_session(change, draft, origin)
        if outcome is ItemOutcome.NEW and self._plan.source.shares_turns:
            outcome = self._elsewhere.outcome(change, draft)
            if outcome is ItemOutcome.KNOWN:
                self.split_sessions.add(session)
        if outcome is ItemOutcome.FORGOTTEN:
            self.forgotten[session][id_] = draft.at
        return outcome

    def stored(self, change: Changeset, origin: MessageKey) -> Record | None:
        """Return the record that a message of the plan has in its session, if that is served."""
        if origin in self._stored_as:
            found = ungated.by_id(change.gate, self._stored_as[origin])
        else:
            found = ungated.by_source_id(change.gate, self._plan.source.label, *origin)
        return found if found and change.gate.refusal(found) is None else None

    def _in_its_session(self, change: Changeset, draft: Draft, origin: MessageKey) -> ItemOutcome:
        session = origin[0]
        if self._new_session == (change, session):
            return ItemOutcome.NEW
        if stored := change.by_origin(draft):
            if stored.state is VersionState.FORGOTTEN:
                return ItemOutcome.FORGOTTEN
            if stored.text != draft.text:
                self._plan.counts.leave_out(
                    "messages whose session and id a different message has here"
                )
            return ItemOutcome.KNOWN
        if change.tombstones.covers(draft):
            return ItemOutcome.FORGOTTEN
        if self._had_records[session]:
            if duplicates := self._duplicates_in(change, session).get(
                change.tombstones.fingerprint(draft)
            ):
                self._stored_as[origin] = duplicates.pop(0)
                return ItemOutcome.KNOWN
        elif not ungated.has_tombstones(change.gate, session):
            self._new_session = change, session
        return ItemOutcome.NEW

    def _duplicates_in(self, change: Changeset, session: str) -> dict[str | None, list[int]]:
        if session not in self._duplicates:
            source, found = self._plan.source, defaultdict(list)
            for record in ungated.current_messages(change.gate, session):
                is_renumbered = source.renumbers and not self._plan.contains(
                    session, record.source_id
                )
                if record.source != source.label or is_renumbered:
                    found[change.tombstones.fingerprint(record)].append(record.id)
            self._duplicates[session] = found
        return self._duplicates[session]


@dataclass(frozen=True, slots=True)
class _MessagesOfDay:
    #: By role and normalised text.
    said: dict[tuple[str | None, str], list[Record]]
    forgotten: list[Record]


class _CrossSessionMatcher:
    """Finds a turn that another source filed under another session, by its words and time."""

    def __init__(self, source: str, planned: Container[str]) -> None:
        self._source, self._planned = source, planned
        self._spans: list[ungated.SessionSpan] | None = None
        self._days: dict[date, _MessagesOfDay] = {}
        self._matched: set[int] = set()

    def outcome(self, change: Changeset, draft: Draft) -> ItemOutcome:
        day = self._day(change, draft.at.date())
        for duplicate in _near_in_time(draft, day.forgotten):
            if change.tombstones.by_words(replace(draft, session=duplicate.session)):
                return ItemOutcome.FORGOTTEN
        alike = day.said.get((draft.role, normalise(draft.text)), []) if day.said else []
        for duplicate in _near_in_time(draft, alike):
            is_free = duplicate.id not in self._matched
            if is_free and change.gate.people.within(draft.audience, duplicate.audience):
                self._matched.add(duplicate.id)
                return ItemOutcome.KNOWN
        return ItemOutcome.NEW

    def _day(self, change: Changeset, day: date) -> _MessagesOfDay:
        if day in self._days:
            return self._days[day]
        if len(self._days) >= _MAX_CACHED_DAYS:
            del self._days[next(iter(self._days))]
        midnight = aware(datetime.combine(day, time.min))
        start, end = midnight - MAX_CLOCK_SKEW, midnight + timedelta(1) + MAX_CLOCK_SKEW
        if self._spans is None:
            self._spans = ungated.session_spans(change.gate, excluded=self._planned)
        sessions = (s.session for s in self._spans if s.first <= end and s.last >= start)
        found = self._days[day] = _MessagesOfDay(defaultdict(list), [])
        for record in ungated.messages_between(
            change.gate, sessions, start, end, except_source=self._source
        ):
            if record.state is VersionState.FORGOTTEN:
                found.forgotten.append(record)
            else:
                found.said[record.role, normalise(record.text)].append(record)
        return found


def _near_in_time(draft: Draft, messages: list[Record]) -> Iterator[Record]:
    return (each for each in messages if abs(each.at - draft.at) <= MAX_CLOCK_SKEW)


def outcome_by_name(change: Changeset, draft: Draft) -> ItemOutcome:
    """Say whether the record of the draft's name is new, stored already, or forgotten."""
    assert draft.name is not None
    if change.tombstones.of(draft.workspace, draft.name):
        return ItemOutcome.FORGOTTEN
    if any(
        version.text for version in ungated.versions_of(change.gate, draft.workspace, draft.name)
    ):
        return ItemOutcome.KNOWN
    return ItemOutcome.FORGOTTEN if change.tombstones.covers(draft) else ItemOutcome.NEW


def outcome_of_fact(
    change: Changeset, draft: Draft, *, interchangeable: bool = False
) -> ItemOutcome:
    """Match a fact by its name, then by its words.

    The same words count as known if they were corrected or retracted here, under any name.
    """
    if (outcome := outcome_by_name(change, draft)) is not ItemOutcome.NEW:
        return outcome
    people, words = change.gate.people, normalise(draft.text)
    for alike in ungated.facts_worded_like(change.gate, draft.text):
        if alike.state is VersionState.FORGOTTEN:
            continue
        head = ungated.head(change.gate, alike.workspace, alike.name)
        if not (
            head and normalise(alike.text) == words and people.same(alike.subject, draft.subject)
        ):
            continue
        is_untrue = head.status is Status.RETRACTED or normalise(head.text) != words
        if is_untrue and (interchangeable or alike.id != head.id):
            return ItemOutcome.KNOWN
        # A mirrored entry goes when it leaves its file, so it cannot stand in.
        is_lasting = head.source != MIRROR_SOURCE and head.status is not Status.UNDONE
        if interchangeable and is_lasting and people.within(draft.audience, head.audience):
            return ItemOutcome.KNOWN
    return ItemOutcome.NEW
