"""Planning what goes when records, a description, turns, a conversation or a person are forgotten.

What is sure is taken: the clauses that said the thing, the reply to them, what was derived from
them, the assistant's restatements and the request to forget. What is doubtful is only listed.
"""

import hashlib
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial

from ..model.errors import InvalidInput, NotFound
from ..model.people import OPERATOR
from ..model.records import CONVERSATIONAL, REMAINDER_SOURCE, Kind, Record, VersionState
from ..retrieval.dense import DenseRetriever
from ..retrieval.profile import Gist
from ..retrieval.restating import Sayings, TopicTerms
from ..store import ungated
from ..store.changeset import Changeset
from ..store.gate import Gate
from ..store.store import Store
from ..text.terms import terms
from . import restatements
from .facts import fact_behind
from .mentions import Mention, clauses_saying, cutting, holding, request_in
from .restatements import SAYS_THE_SAME, Subject

ASKED_FOR = "asked for"
_SOURCE = "the words it came from"
_SAME = "says the same"
_REPLY = "the reply to it"
RESTATES = "the assistant restates it"
_REQUEST, _REPLY_TO_REQUEST = "the request to forget it", "the reply to the request"
#: A request may come this many prompts before the turn that carries it out.
_REQUEST_REACH = 4
_MAX_TURN_MESSAGES, _ROUNDS = 400, 3


@dataclass(slots=True)
class ForgetPlan:
    """What one forgetting takes, and what it leaves."""

    #: What to withdraw, by id, each with the reason. What is derived from them follows by itself.
    roots: dict[int, tuple[Mention, str]] = field(default_factory=dict)
    #: Other facts from the same words. They survive, and cite what is left of those.
    spared: list[Record] = field(default_factory=list)
    #: What may say the same, or is not the viewer's to forget.
    doubtful: list[Mention] = field(default_factory=list)
    #: The records whose words the rest was traced from.
    stated: list[Mention] = field(default_factory=list)
    #: The conversations whose model has had the words.
    sessions: Collection[str] = ()

    @property
    def records(self) -> list[Record]:
        return [mention.record for mention, _ in self.roots.values()]

    @property
    def digest(self) -> str:
        """A value that changes with what is taken, but for the turns that ask and confirm."""
        taken = sorted(
            (mention.record.version, mention.spans)
            for mention, why in self.roots.values()
            if why not in (_REQUEST, _REPLY_TO_REQUEST)
        )
        return hashlib.sha256(repr(taken).encode()).hexdigest()[:12]

    def take(self, mention: Mention, why: str) -> None:
        """Add a record, or more of one that is taken in part."""
        held, reason = self.roots.get(mention.record.id, (mention, why))
        whole = cutting(mention.record, {*held.spans, *mention.spans})
        self.roots[mention.record.id] = whole, reason


@dataclass(frozen=True, slots=True, kw_only=True)
class Targets:
    """What was named, and by which turn."""

    #: Each goes with all that was derived from it.
    named: Sequence[Record] = ()
    #: These were found by their words. Facts from their other words stay.
    found: Sequence[Mention] = ()
    #: The prompt of the turn that asks.
    asking: Sequence[Record] = ()
    erase: bool = False


def plan(change: Changeset, request: Targets, retriever: DenseRetriever) -> ForgetPlan:
    """Work out what goes with the records of a request. This changes nothing."""
    return _Planner(change, request, retriever).plan()


def carry_out(
    change: Changeset, planned: ForgetPlan, *, erase: bool, event_id: str | None = None
) -> list[Record]:
    """Withdraw what a plan takes, and guard the conversations that still have the words."""
    people = change.gate.people
    sessions = [
        name
        for name in planned.sessions
        if not erase or ((session := people.session(name)) and people.is_open(session))
    ]
    said = restatements.wordings(planned.stated)
    restatements.guard(change, sessions, said, keeps_text=not erase)
    cuts = {i: mention.cut for i, (mention, _) in planned.roots.items() if mention.cut}
    return change.withdraw(
        planned.records, erase=erase, spared=planned.spared, event_id=event_id, cuts=cuts
    )


class _Planner:
    def __init__(self, change: Changeset, request: Targets, retriever: DenseRetriever) -> None:
        self._change, self._gate = change, change.gate
        self._request, self._retriever = request, retriever
        self._plan = ForgetPlan()
        self._named = [fact_behind(change.gate, record) for record in request.named]

    def plan(self) -> ForgetPlan:
        gate, found = self._gate, self._plan
        behind = (
            each if each.record.kind is not Kind.CARD else Mention(fact_behind(gate, each.record))
            for each in self._request.found
        )
        targets = [*map(Mention, self._named), *behind]
        for target in targets:
            gate.require_owner(target.record)
            found.take(target, ASKED_FOR)
        found.stated = [each for target in targets for each in self._wordings_of(target)]
        self._take_sources()
        subject = self._subject(targets)
        self._take_the_same(subject)
        self._take_requests(subject.sayings)
        self._take_replies(subject.sayings)
        self._sort_other_facts(subject.sayings)
        self._take_restatements(subject)
        if self._request.erase:
            self._take_unserved_copies(subject)
        taken = {record.id for record in self._taken()}
        named = (target.record for target in targets)
        prompts = (restatements.prompt_of(gate, r) for r in named if r.role == "assistant")
        doubtful = [
            *(Mention(each) for each in prompts if each and gate.passed(each)),
            *found.doubtful,
        ]
        found.doubtful = list(
            {e.record.id: e for e in doubtful if e.record.id not in taken}.values()
        )
        return found

    def _taken(self) -> list[Record]:
        return self._change.cascade(self._plan.records, self._plan.spared)

    def _wordings_of(self, target: Mention) -> list[Mention]:
        """Return a message's part, or each wording that a fact has had."""
        record = target.record
        if record.kind is Kind.MESSAGE or record.kind not in CONVERSATIONAL:
            return [target] if record.kind is Kind.MESSAGE else []
        versions = ungated.versions_of(self._gate, record.workspace, record.name)
        return [Mention(each) for each in {v.text: v for v in versions}.values()]

    def _take_sources(self) -> None:
        """Take the clauses that each fact came from."""
        gate = self._gate
        facts = [each for each in self._plan.records if each.kind is Kind.FACT]
        for fact in (version for each in facts for version in gate.versions(each)):
            sayings = Sayings.of([fact.text], gate.people.name(fact.subject or fact.author))
            for _, parent in gate.parents(fact):
                if parent.kind is Kind.MESSAGE and gate.owns(parent):
                    source = clauses_saying(parent, sayings, self._retriever)
                    self._plan.take(source, _SOURCE)
                    self._plan.stated.append(source)

    def _subject(self, targets: Sequence[Mention]) -> Subject:
        stated = self._plan.stated
        # The assistant's words stand for the thing only if nobody else's were named.
        self._plan.stated = stated = [e for e in stated if e.record.role != "assistant"] or stated
        first = (stated or targets)[0].record
        person = None if first.role == "assistant" else first.subject or first.author
        texts = (record.text[a:b] for record, (a, b) in restatements.wordings(stated))
        sayings = Sayings.of(texts, self._gate.people.name(person) if person else "")
        return Subject(sayings, person, {each.record.audience for each in stated}, first.workspace)

    def _take_the_same(self, subject: Subject) -> None:
        """Take what the person said again in the same conversations, and list what else says it."""
        gate, sayings = self._gate, subject.sayings
        sessions = {record.session for record in self._plan.records}
        asking = {record.id for record in self._request.asking}
        alike = {
            record.id: record
            for topics in sayings.topics[:8]
            for record in holding(gate, topics.rarest[:2], subject.workspace)
            if record.role != "assistant" and record.id not in asking
        }
        for record in alike.values():
            is_alike = sayings.share_in(sayings.held_by(record.text)) >= SAYS_THE_SAME
            if record.id in self._plan.roots or not is_alike or gate.refusal(record, any_time=True):
                continue
            mention = clauses_saying(record, sayings, self._retriever)
            is_theirs = gate.owns(record) and gate.people.same(record.author, subject.person)
            request = request_in(record, sayings, is_current=False)
            if is_theirs and request:
                self._plan.take(request, _REQUEST)
            elif is_theirs and record.session in sessions and self._says_no_more(mention, sayings):
                self._plan.take(mention, _SAME)
            else:
                self._plan.doubtful.append(mention)

    def _says_no_more(self, mention: Mention, sayings: Sayings) -> bool:
        """Say whether a message's clauses are mostly one of the sayings, about the same people."""
        own, particulars = TopicTerms.of(mention.text), Gist.of(mention.text).particulars
        return mention.record.kind is Kind.MESSAGE and any(
            own.share_in(topics.weights.keys()) >= 0.6 and Gist.of(text).particulars == particulars
            for topics, text in zip(sayings.topics, sayings.texts, strict=True)
        )

    def _take_requests(self, sayings: Sayings) -> None:
        """Take the clauses that ask for this forgetting, in this turn and in the last few."""
        gate = self._gate
        for prompt in self._request.asking:
            for each in ungated.latest_prompts(gate, prompt.session or "", _REQUEST_REACH):
                request = request_in(each, sayings, is_current=each.id == prompt.id)
                if request and gate.owns(each):
                    self._plan.take(request, _REQUEST)

    def _take_replies(self, sayings: Sayings) -> None:
        """Take the direct reply to each message, but for what answers the part that survives."""
        for mention, why in list(self._plan.roots.values()):
            if mention.record.kind is Kind.MESSAGE and mention.record.role != "assistant":
                for reply in _replies_to(self._gate, mention.record):
                    gone = restatements.answering_the_rest(
                        reply.text, sayings, mention.remainder, self._retriever
                    )
                    reason = _REPLY_TO_REQUEST if why == _REQUEST else _REPLY
                    if gone:
                        self._plan.take(cutting(reply, gone), reason)

    def _sort_other_facts(self, sayings: Sayings) -> None:
        """Of the other facts from the messages that go, take those that say the same."""
        gate, named = self._gate, {record.version for record in self._named}
        messages = [record for record in self._plan.records if record.kind is Kind.MESSAGE]
        wanted = [r for r in self._plan.records if r.version in named or r.kind is not Kind.MESSAGE]
        doomed = {record.name for record in self._change.cascade(wanted)}
        described = {each.record.id for each in self._request.found}
        for message in messages:
            is_whole = message.source != REMAINDER_SOURCE  # Facts only cite a remainder.
            children = ungated.children(gate, [message.version], strong=is_whole)
            for child in children:
                fact = ungated.head(gate, child.workspace, child.name)
                if fact is None or fact.kind is not Kind.FACT or fact.name in doomed:
                    continue
                doomed.add(fact.name)
                # The only fact from words that a description found is what was described.
                is_only = message.id in described and len({each.name for each in children}) == 1
                share = sayings.share_in(sayings.held_by(fact.text))
                is_same = share >= SAYS_THE_SAME or (is_only and share > 0)
                if message.version in named or (is_same and self._is_cut_from(fact, message)):
                    self._plan.take(Mention(fact), _SAME)
                else:
                    self._plan.spared.append(fact)

    def _is_cut_from(self, fact: Record, message: Record) -> bool:
        """Say whether a fact rests on the part of a message that goes, more than on the rest."""
        mention, own = self._plan.roots[message.id][0], set(terms(fact.text))
        return len(own.intersection(terms(mention.text))) > len(own & set(terms(mention.remainder)))

    def _take_restatements(self, subject: Subject) -> None:
        """Take the assistant's restatements, and theirs in turn where those were shown."""
        views: dict[str, int] = {}
        for _ in range(_ROUNDS):
            taken = self._taken()
            wider = restatements.in_view(self._gate, taken)
            if wider == views and views:
                break
            views, known = wider, {record.id for record in taken}
            found = restatements.restating(self._gate, subject, views, self._retriever, known)
            for mention in found.sure:
                self._plan.take(mention, RESTATES)
            self._plan.doubtful += found.doubtful
            if not found.sure:
                break
        asking = (record.session for record in self._request.asking)
        self._plan.sessions = {*views, *filter(None, asking)}

    def _take_unserved_copies(self, subject: Subject) -> None:
        """Take what says the same and is no longer served, and all that went with it earlier."""
        gate, sayings = self._gate, subject.sayings
        for record in ungated.unindexed(gate, subject.workspace) if sayings.topics else ():
            is_copy = sayings.share_in(sayings.held_by(record.text)) >= 0.9
            is_dead = record.state is VersionState.FORGOTTEN or record.kind is Kind.MESSAGE
            if is_copy and is_dead and gate.owns(record):
                self._plan.take(Mention(record), _SAME)
        earlier = (gate.tombstones.of(r.workspace, r.name) for r in self._plan.records)
        for record in ungated.withdrawn_by(gate, {each.event for each in earlier if each}):
            self._plan.take(Mention(record), "forgotten with it")


def _replies_to(gate: Gate, prompt: Record) -> Iterator[Record]:
    """Yield what the assistant wrote between a message and the next one from a person."""
    origin = prompt
    while origin.source == REMAINDER_SOURCE and (links := gate.links(origin)):
        origin = ungated.by_version(gate, links[0].ref.version) or prompt
        if origin is prompt:
            return
    reply = ungated.adjacent_message(gate, origin, later=True) if origin.session else None
    while reply and reply.role == "assistant" and reply.source != REMAINDER_SOURCE:
        rest = ungated.children(gate, [reply.version], strong=False)
        survivors = [each for each in rest if each.source == REMAINDER_SOURCE]
        yield from (e for e in (reply, *survivors) if e.state is not VersionState.FORGOTTEN)
        reply = ungated.adjacent_message(gate, reply, later=True)


def last_turns(gate: Gate, session: str, count: int, asking: Sequence[Record]) -> list[Record]:
    """Return the messages of a session's last `count` turns before the one that is `asking`."""
    skipped = {record.id for record in asking}
    prompts = ungated.latest_prompts(gate, session, count + _REQUEST_REACH)
    prompts = [each for each in prompts if each.id not in skipped]
    nothing = Sayings([])
    while asking and prompts and (asked := request_in(prompts[0], nothing, is_current=False)):
        if asked.cut:
            break
        skipped.add(prompts.pop(0).id)  # "Forget that" was said, and is now being confirmed.
    if not prompts:
        raise NotFound("this conversation has no stored turn to forget")
    return _messages_from(gate, prompts[:count][-1], below=min(skipped, default=None))


def span_of(gate: Gate, first: Record, last: Record) -> list[Record]:
    """Return the messages of one conversation from `first` to `last`, given in either order."""
    if not (first.kind is last.kind is Kind.MESSAGE and first.session == last.session):
        raise InvalidInput("a span begins and ends with messages of one conversation")
    first, last = sorted((first, last), key=lambda record: record.id)
    return _messages_from(gate, first, below=last.id + 1)


def _messages_from(gate: Gate, first: Record, below: int | None) -> list[Record]:
    """Return the viewer's own prompts from `first` on. The replies to them follow by the plan."""
    found = ungated.messages_after(gate, first.session or "", first.id - 1, _MAX_TURN_MESSAGES + 1)
    found = [each for each in found if below is None or each.id < below]
    if len(found) > _MAX_TURN_MESSAGES:
        raise InvalidInput(
            f"that is over {_MAX_TURN_MESSAGES} messages; forget it in parts, or the whole session"
        )
    own = [each for each in found if gate.owns(each) and each.source != REMAINDER_SOURCE]
    prompts = [each for each in own if each.role != "assistant" or each.id == first.id]
    if not prompts:
        raise NotFound("none of those turns is yours")
    return prompts


def of_person(store: Store, person: str, workspace: str | None) -> Iterator[list[Record]]:
    """Yield pages of what a person said, what is about them, and all of their direct chats."""
    with store.read(OPERATOR) as gate:
        handles = gate.people.handles(gate.people.require(person))
    return _pages(store, partial(ungated.page_of_person, handles=handles, workspace=workspace))


def of_session(store: Store, session: str) -> Iterator[list[Record]]:
    with store.read(OPERATOR) as gate:
        gate.session(session)
    return _pages(store, partial(ungated.page_of_session, session=session))


def of_kinds(store: Store, kinds: Collection[Kind], workspace: str) -> Iterator[list[Record]]:
    return _pages(store, partial(ungated.page_of_kinds, kinds=kinds, workspace=workspace))


def older_than(store: Store, cutoff: datetime) -> Iterator[list[Record]]:
    """Yield pages of the messages said before `cutoff`, except in pinned or open sessions."""
    with store.read(OPERATOR) as gate:
        old = gate.people.unpinned_sessions(cutoff)
        closed = [session.id for session in old if not gate.people.is_open(session)]
    for session in closed:
        yield from _pages(store, partial(ungated.page_said_before, session=session, cutoff=cutoff))


def _pages(store: Store, page_below: Callable[[Gate, int], list[Record]]) -> Iterator[list[Record]]:
    """Read each page in a transaction of its own, so that the caller can write in between."""
    below = 1 << 62
    while True:
        with store.read(OPERATOR) as gate:
            page = page_below(gate, below)
        if not page:
            return
        yield page
        below = page[-1].id
