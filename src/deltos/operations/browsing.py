"""What the inspector lists: people, chats, one memory, and the timeline of changes.

Only the operator may call these operations, since their counts cover the whole store. They are
not in the table of commands, so their parameters and results are free to change.
"""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from typing import Annotated

from pydantic import Field

from ..features.curation import approval
from ..memory.people import own_peer
from ..model.errors import Conflict, NotFound
from ..model.people import ASSISTANT, OWNER, Alias, Audience, Peer, PeerKind, SessionInfo
from ..model.records import NO_DETAILS, Kind, Record, Status
from ..model.refs import Ref
from ..model.results import Item
from ..model.time import from_micros
from ..retrieval.items import WordMatcher, present
from ..retrieval.outdated import history_of
from ..session.off_record import OffRecordRules
from ..store import journal, stats
from ..store.gate import Gate, Selection, Served
from ..store.index_reader import NO_FILTERS, IndexReader
from ..store.outdated import ended_about
from ..store.projects import Projects
from .base import Name, Params, RequestContext, operation
from .history import ChangesetRow, Explanation, explain, history
from .people import NamedAliasParams

RowNumber = Annotated[int, Field(ge=0, lt=1 << 62)]

_MAX_CHATS = 100
#: Of a larger change, only so many records are looked at to say whose they are.
_SAMPLED = 100
_NEVER_UNDONE = ("erase", "prune", "reset", "reconcile")


class WaitingCountParams(Params):
    """The number at which counting stops."""

    limit: int = Field(ge=1)


@operation("browse waiting-count")
def waiting_count(ctx: RequestContext, params: WaitingCountParams) -> int:
    """Count the things that wait for review, up to a limit."""
    with ctx.read() as gate:
        # Checking so many on every page would cost more than it tells.
        if stats.candidate_count(gate) > 2 * params.limit:
            return params.limit
        return sum(1 for _ in islice(approval.waiting_items(gate), params.limit))


@operation("browse workspaces")
def workspaces(ctx: RequestContext, params: Params) -> list[str]:
    """List the workspaces that have anything to search."""
    with ctx.read() as gate:
        return stats.workspaces(gate)


@operation("browse chats")
def chats(ctx: RequestContext, params: Params) -> list[Audience]:
    """List the group chats, the latest activity first."""
    with ctx.read() as gate:
        return stats.group_chats(gate, _MAX_CHATS)


class ChatParams(Params):
    """The audience of one group chat."""

    chat: str


@dataclass(frozen=True, slots=True)
class ChatDescription:
    """What a person would know a group chat by."""

    #: That of its conversation, if it has had only one.
    title: str | None
    members: list[str]
    platform: str | None


@operation("browse chat")
def chat(ctx: RequestContext, params: ChatParams) -> ChatDescription:
    """Describe a group chat by its title, its human members and its platform."""
    audience = Audience(params.chat)
    with ctx.read() as gate:
        sessions = gate.people.latest_sessions(audience, 2)
        members = humans(gate, sorted(gate.people.members_of_chats([audience])))
    title = sessions[0].title if len(sessions) == 1 else None
    return ChatDescription(title, members, sessions[0].platform if sessions else None)


def humans(gate: Gate, handles: Iterable[str]) -> list[str]:
    """Return the ids of the peers behind some handles, once each and without assistants."""
    peers = map(gate.people.find, handles)
    return list(dict.fromkeys(peer.id for peer in peers if peer and peer.kind is not PeerKind.AI))


@dataclass(frozen=True, slots=True)
class PausedChat:
    """A chat in which memory has been switched off."""

    #: A chat's platform and id, or `session:` and the id of one conversation.
    chat: str
    #: In a group, whose turns are left out.
    speaker: str | None
    since: datetime


@operation("browse paused-chats")
def paused_chats(ctx: RequestContext, params: Params) -> list[PausedChat]:
    """List the chats that are off the record now, the latest first."""
    switches = OffRecordRules(ctx.engine.path, ctx.settings).paused()
    found = [PausedChat(each.chat, each.speaker or None, from_micros(each.at)) for each in switches]
    return sorted(found, key=lambda each: each.since, reverse=True)


class HandlesParams(Params):
    """Peer ids or aliases, which need not be known."""

    handles: list[str]


@dataclass(frozen=True, slots=True)
class ResolvedHandle:
    """The person whom a handle means now. An unknown handle is its own id and name."""

    peer_id: str
    name: str
    is_owner: bool
    is_assistant: bool


@operation("browse resolve")
def resolve(ctx: RequestContext, params: HandlesParams) -> dict[str, ResolvedHandle]:
    """Say whom each handle means."""
    with ctx.read() as gate:
        known = gate.people
        return {
            handle: ResolvedHandle(
                peer_id=known.person(handle),
                name=known.name(handle),
                is_owner=known.same(handle, OWNER),
                is_assistant=known.same(handle, ASSISTANT),
            )
            for handle in params.handles
        }


@operation("browse linked-peer")
def linked_peer(ctx: RequestContext, params: NamedAliasParams) -> Peer | None:
    """Return the peer that an alias means now, if any."""
    with ctx.read() as gate:
        return gate.people.find(params.alias)


@dataclass(frozen=True, slots=True)
class PersonStats:
    """How much is known of one peer, and when they were last in a conversation."""

    peer: Peer
    is_owner: bool
    facts: int
    conversations: int
    last_seen: datetime | None


@operation("browse people")
def people(ctx: RequestContext, params: Params) -> list[PersonStats]:
    """List the owner, then the other humans by their latest activity, then the assistants."""
    with ctx.read() as gate:
        facts, took_part = stats.facts_by_person(gate), stats.participation_by_person(gate)
        owner, peers = gate.people.person(OWNER), gate.people.peers()
    found = [
        PersonStats(peer, peer.id == owner, facts[peer.id], *took_part.get(peer.id, (0, None)))
        for peer in peers
    ]
    return sorted(found, key=_listing_order)


def _listing_order(person: PersonStats) -> tuple[bool, bool, float]:
    seen = person.last_seen.timestamp() if person.last_seen else 0
    return not person.is_owner, person.peer.kind is not PeerKind.HUMAN, -seen


class PersonParams(Params):
    """A peer or an alias, and how many facts about them to list."""

    id: Name
    limit: int = Field(50, ge=1, le=5000)


@dataclass(frozen=True, slots=True, kw_only=True)
class PersonDetails:
    """The newest facts about a person, and their other names."""

    id: str
    is_owner: bool
    facts: list[Served]
    has_more_facts: bool
    #: Each fact that has ended, with those before and after it, the latest first.
    changes: list[list[Served]]
    #: The ids of the ended facts among those.
    ended: set[int]
    aliases: list[Alias]
    #: The accounts that this peer was made for, which unlinking would not take away.
    own_aliases: set[str]


@operation("browse person")
def person(ctx: RequestContext, params: PersonParams) -> PersonDetails:
    """Show what is known of one person."""
    with ctx.read() as gate:
        peer = gate.people.person(gate.people.require(params.id))
        facts = gate.select(
            Selection(kinds=[Kind.FACT], subject=peer, newest_first=True, limit=params.limit + 1)
        )
        changes: list[list[Served]] = []
        ended: set[int] = set()
        for fact in ended_about(gate, peer, params.limit):
            if fact.id not in ended:
                changes.append(history_of(gate, fact))
                ended.update(each.id for each in changes[-1] if gate.has_ended(each))
        aliases = [alias for alias in gate.people.aliases(of=peer) if alias.alias != peer]
        made_for = {a.alias: own_peer(gate, a.alias, with_imported=False) for a in aliases}
        return PersonDetails(
            changes=changes,
            ended=ended,
            id=peer,
            is_owner=gate.people.same(peer, OWNER),
            facts=facts[: params.limit],
            has_more_facts=len(facts) > params.limit,
            aliases=aliases,
            own_aliases={alias for alias, own in made_for.items() if own == peer},
        )


class MemoryDetailsParams(Params):
    """The ref of any version, whole or short, and the search that led to it."""

    ref: str
    q: str = ""


@dataclass(frozen=True, slots=True, kw_only=True)
class MemoryDetails:
    """What `explain` says of a version, with its evidence and what can be done about it."""

    explanation: Explanation
    valid_from: datetime | None
    valid_until: datetime | None
    #: These four are a fact's, and are left out once it is forgotten.
    applies_to: tuple[str, ...]
    importance: int | None
    pinned: bool
    dismissed: bool
    #: The record's current version, if that is another one.
    newer: Ref | None
    is_erased: bool
    waits_for_review: bool
    session: SessionInfo | None
    evidence: list[Item]
    #: A fact with those before and after it, the latest first, if there are any.
    changes: list[Served]
    #: The ids of the ended facts among those.
    ended: set[int]
    #: The latest of the sessions that were given it.
    last_shown_in: SessionInfo | None
    is_action: bool
    project: str | None
    #: The terms that match the search that led here.
    terms: frozenset[str]


@operation("browse memory")
def memory(ctx: RequestContext, params: MemoryDetailsParams) -> MemoryDetails:
    """Show one version of a memory, whether or not it is still served."""
    explanation = explain(ctx, ref=params.ref)
    with ctx.read() as gate:
        record = gate.locate(explanation.record.ref)
        head = gate.head(record)
        details = record.details if explanation.record.text else NO_DETAILS
        changes = history_of(gate, head) if head and head.kind is Kind.FACT and head.text else []
        shown_in = filter(None, map(gate.people.session, explanation.shown_in))
        return MemoryDetails(
            explanation=explanation,
            valid_from=record.details.valid_from,
            valid_until=record.details.valid_until,
            applies_to=details.applies_to,
            importance=details.importance,
            pinned=details.pinned,
            dismissed=details.dismissed,
            newer=head.ref if head and head.version != record.version else None,
            is_erased=gate.is_erased(record),
            waits_for_review=head == record and record.status in (Status.CANDIDATE, Status.PENDING),
            session=gate.people.session(explanation.session) if explanation.session else None,
            evidence=[present(gate, message) for message in gate.evidence(record)],
            changes=changes if len(changes) > 1 else [],
            ended={each.id for each in changes if gate.has_ended(each)},
            last_shown_in=max(shown_in, key=lambda each: each.updated_at, default=None),
            is_action=record.is_action,
            project=Projects(gate).of(record.session),
            terms=WordMatcher(params.q, IndexReader(gate, NO_FILTERS)).terms,
        )


class RefsParams(Params):
    """The refs of the records that are asked about."""

    refs: list[str]


@operation("browse evidence")
def evidence(ctx: RequestContext, params: RefsParams) -> dict[str, list[Served]]:
    """List, for each ref, the messages that it rests on and that can still be served."""
    with ctx.read() as gate:
        return {ref: gate.evidence(gate.locate(ref)) for ref in params.refs}


@operation("browse owners")
def owners(ctx: RequestContext, params: RefsParams) -> dict[str, Audience]:
    """Say, for each ref, whose the record is: a person's, a group's or everyone's."""
    with ctx.read() as gate:
        # A dry run can name versions that it wrote itself, and that are gone again.
        found = gate.by_versions(Ref(ref).version for ref in params.refs)
        return {record.ref: _owner(gate, record) for record in found}


def _owner(gate: Gate, record: Record) -> Audience:
    """Return whom a record is about, or who said it, or else to whom it was said."""
    speaker = record.author if record.role == "user" else None
    handle = record.subject or speaker or record.audience.handle
    return Audience.person(gate.people.person(handle)) if handle else record.audience


class IdsParams(Params):
    """The ids of things that waited for review."""

    ids: list[Name]


@operation("browse still-waiting")
def still_waiting(ctx: RequestContext, params: IdsParams) -> list[str]:
    """Return those of the ids that can still be approved or rejected."""
    found = []
    with ctx.read() as gate:
        for each in params.ids:
            with suppress(Conflict, NotFound):
                approval.items_by_id(gate, [each])
                found.append(each)
    return found


@operation("browse dismissed-words")
def dismissed_words(ctx: RequestContext, params: RefsParams) -> dict[str, str]:
    """Return, for each ref that is a dismissal, the words that it is about, if they are served."""
    found = {}
    with ctx.read() as gate:
        for ref in params.refs:
            record = gate.locate(ref)
            if record.is_dismissal:
                start, stop = record.details.span or (0, 0)
                messages = (gate.passed(parent) for _, parent in gate.parents(record))
                found[ref] = "".join(each.text[start:stop] for each in messages if each)
    return found


class TimelineFilter(Params):
    """The changeset below which to list, and whether plain turns are listed too."""

    before: RowNumber | None = None
    turns: bool = False


class TimelineParams(TimelineFilter):
    """Which changesets to list, and how many."""

    limit: int = Field(ge=1)


@dataclass(frozen=True, slots=True, kw_only=True)
class ChangeSummary:
    """A changeset, or a whole run such as an import: what it touched, whose, and how much."""

    #: Of a run, its last changeset.
    row: ChangesetRow
    #: How many records it wrote, forgot, erased or removed.
    total: int
    #: The same by kind, unless there are too many to count.
    kinds: Counter[Kind]
    owners: list[Audience]
    is_reversible: bool

    @property
    def name(self) -> str:
        """What `undo` takes to reverse all of it."""
        return self.row.run or str(self.row.id)


@operation("browse timeline")
def timeline(ctx: RequestContext, params: TimelineParams) -> list[ChangeSummary]:
    """List changes, the latest first, and a run as one."""
    with ctx.read() as gate:
        found = stats.changesets_by_run(
            gate, before=params.before, turns=params.turns, limit=params.limit
        )
    return [_summary(ctx, number) for number in found]


def _summary(ctx: RequestContext, number: int) -> ChangeSummary:
    (row,) = history(ctx, before=number + 1, turns=True, limit=1)
    with ctx.read() as gate:
        numbers = [each.id for each in journal.of_run(gate, row.run)] if row.run else [number]
        withdraws = row.action in ("forget", "erase")
        touched = (stats.withdrawn_by if withdraws else stats.written_by)(gate, numbers, _SAMPLED)
        records = list({(r.workspace, r.name): r for r in gate.by_ids(touched.ids)}.values())
        dropped = stats.dropped_by(gate, numbers)
        is_erased = withdraws and all(map(gate.is_erased, records))
        is_whole = len(touched.ids) == touched.total and bool(records)
        return ChangeSummary(
            row=row,
            total=(len(records) if is_whole else touched.total) or dropped or _withdrawn_then(row),
            kinds=Counter(record.kind for record in records if is_whole),
            owners=list(dict.fromkeys(_owner(gate, record) for record in records)),
            is_reversible=not (dropped or is_erased or row.action in _NEVER_UNDONE),
        )


def _withdrawn_then(row: ChangesetRow) -> int:
    """Count what a forgetting took by its own account, for when an erasure has taken it over."""
    notes = (note.partition(" ") for note in row.changes)
    return sum(int(count) for verb, _, count in notes if verb in ("forgot", "erased"))


class NamedChangeParams(Params):
    """A changeset's number, or a run's id."""

    changeset: Name


@operation("browse change")
def change(ctx: RequestContext, params: NamedChangeParams) -> ChangeSummary:
    """Describe one changeset or run."""
    name = params.changeset
    with ctx.read() as gate:
        single = journal.entry(gate, int(name)) if name.isdecimal() and len(name) < 19 else None
        entry = single or next(iter(journal.of_run(gate, name)), None)
    if entry is None:
        raise NotFound("there is no such change")
    return _summary(ctx, entry.id)


@operation("browse latest-change")
def latest_change(ctx: RequestContext, params: Params) -> int | None:
    """Return the number of the caller's latest changeset, if it is among the last few."""
    with ctx.read() as gate:
        entries = journal.before(gate, 1 << 62, _SAMPLED, turns=True)
    return next((entry.id for entry in entries if entry.actor == ctx.actor), None)
