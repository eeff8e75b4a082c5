"""Planning what goes with the records that someone has asked to have forgotten.

What is sure is taken: the clauses that said the thing, the reply to them, what was derived from
them, the assistant's restatements and the request to forget. What is doubtful is only listed.
"""

import hashlib
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import filterfalse

from ..model.records import CONVERSATIONAL, COPY_SOURCES, Kind, Record, Status, VersionState
from ..retrieval.dense import WORDS_ONLY, DenseRetriever
from ..retrieval.fitted import RARE
from ..retrieval.later_words import CORRECTION, LIKELY_NEWS
from ..retrieval.profile import Gist
from ..retrieval.restating import Sayings, TopicTerms
from ..store import undo, ungated
from ..store.changeset import Changeset
from ..store.gate import Gate
from ..store.index import any_of
from ..store.index_reader import Filters, IndexReader
from ..text.terms import terms
from . import restatements
from .facts import fact_behind
from .mentions import (
    Mention,
    clauses_saying,
    cutting,
    holding,
    is_request,
    originals_of,
    prompt_of,
    replies_to,
    request_in,
)
from .restatements import SAYS_THE_SAME, Subject

ASKED_FOR = "asked for"
_SOURCE = "the words it came from"
_SAME = "says the same"
_REPLY = "the reply to it"
RESTATES = "the assistant restates it"
_REQUEST, _REPLY_TO_REQUEST = "the request to forget it", "the reply to the request"
#: A request may come this many prompts before the turn that carries it out.
_REQUEST_REACH = 4
#: For each unusual word, this many of the latest records that hold it are offered.
_UPDATES_LISTED = 5
FORGOTTEN_WITH_IT = "forgotten with it"
#: An erasure takes what is no longer served if it holds this share of a wording.
_IS_A_COPY = 0.9
_ROUNDS = 3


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
    #: Facts of which only an earlier wording is erased. What they say now goes into a new record.
    carried_over: list[Record] = field(default_factory=list)
    #: Other sessions whose titles say it.
    titled: list[str] = field(default_factory=list)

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
        # What the host has undone leaves no remainder, whichever of its versions is met first.
        is_cut = held.cut and mention.cut and mention.record.state is VersionState.CURRENT
        whole = Mention(mention.record)
        if is_cut and mention.record.status is Status.ACTIVE:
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
        if not erase
        or ((session := people.session(name)) and people.may_go_on(session, change.now))
    ]
    said = restatements.wordings(planned.stated)
    restatements.guard(change, sessions, said, keeps_text=not erase)
    cuts = {m.record.name: m.cut for m, _ in planned.roots.values() if m.cut}
    heads = planned.carried_over
    lines = [line for line in ungated.taken_with(change.gate, heads) if line.kind is Kind.CARD]
    copies = undo.carry_over(change, [*heads, *filter(change.gate.passed, lines)])
    return change.withdraw(
        planned.records,
        erase=erase,
        spared=[*planned.spared, *copies],
        event_id=event_id,
        cuts=cuts,
        sessions=planned.titled,
    )


def plan_restatements(
    change: Changeset, said: Sequence[Mention], retriever: DenseRetriever, *, only_shown: bool
) -> ForgetPlan:
    """Plan for the assistant's restatements of `said` alone, which is being forgotten apart.

    With `only_shown`, a reply of the same audience that was not given the words is left out.
    """
    return _Planner(change, Targets(found=said), retriever).restatements(only_shown=only_shown)


def plan_forgotten_copies(change: Changeset, said: Sequence[Mention]) -> ForgetPlan:
    """Plan for the forgotten records that still hold the words of `said`, which is being erased."""
    return _Planner(change, Targets(found=said), WORDS_ONLY).forgotten_copies()


def plan_sources(
    change: Changeset,
    records: Iterable[Record],
    retriever: DenseRetriever,
    is_taken_anyway: Callable[[Record], bool],
) -> ForgetPlan:
    """Plan for `records`, the clauses that their facts came from and the replies, and no more."""
    targets = Targets(found=list(map(Mention, records)))
    return _Planner(change, targets, retriever).sources(is_taken_anyway)


class _Planner:
    """Builds one plan. Each `_take` step adds to what the steps before it have taken."""

    def __init__(self, change: Changeset, request: Targets, retriever: DenseRetriever) -> None:
        self._change, self._gate = change, change.gate
        self._request, self._retriever = request, retriever
        self._plan = ForgetPlan()
        named = request.named
        if request.erase:  # The gate gives a forgotten record without its words.
            named = [ungated.by_id(change.gate, record.id) or record for record in named]
            gone = [record for record in named if record.state is VersionState.FORGOTTEN]
            named += filter(change.gate.owns, _readmitted_copies(change.gate, gone))
        self._named = [fact_behind(change.gate, record) for record in named]

    def plan(self) -> ForgetPlan:
        gate, found = self._gate, self._plan
        described = list(map(self._behind, self._request.found))
        # An earlier request goes too, but its wording does not say what is meant.
        told = list(filterfalse(is_request, described)) or described
        targets = [*map(Mention, self._named), *told]
        for target in (*targets, *(each for each in described if each not in told)):
            gate.require_owner(target.record)
            found.take(target, ASKED_FOR if target in targets else _REQUEST)
        self._note_outdated(targets)
        found.stated = [each for target in targets for each in self._wordings_of(target)]
        self._take_sources()
        subject = self._subject(targets)
        self._take_the_same(subject)
        self._list_updates(subject)
        self._take_requests(subject.sayings)
        self._take_replies(subject.sayings)
        self._sort_other_facts(subject.sayings)
        self._take_restatements(subject)
        if self._request.erase:
            self._take_unserved_copies(subject)
        taken = {record.id for record in self._taken()}
        named = (target.record for target in targets)
        prompts = (prompt_of(gate, r) for r in named if r.role == "assistant")
        doubtful = [
            *(Mention(each) for each in prompts if each and gate.passed(each)),
            *found.doubtful,
        ]
        found.doubtful = list(
            {e.record.id: e for e in doubtful if e.record.id not in taken}.values()
        )
        return found

    def restatements(self, *, only_shown: bool) -> ForgetPlan:
        found, said = self._plan, self._request.found
        for each in said:
            found.take(each, ASKED_FOR)
        found.stated = [each for target in said for each in self._wordings_of(target)]
        subject = self._subject(said)
        self._take_restatements(replace(subject, audiences=()) if only_shown else subject)
        found.roots = {i: root for i, root in found.roots.items() if root[1] == RESTATES}
        return found

    def forgotten_copies(self) -> ForgetPlan:
        found, said = self._plan, self._request.found
        found.stated = [each for target in said for each in self._wordings_of(target)]
        subject = self._subject(said)
        gone = [
            record
            for record in ungated.unindexed(self._gate, subject.workspace)
            if record.state is VersionState.FORGOTTEN
            and self._holds(record.text, subject.sayings)
            and self._concerns(record, subject)
        ]
        for record in still_forgotten(self._gate, gone):
            if ungated.head(self._gate, record.workspace, record.name) is None:
                found.take(Mention(record), _SAME)
        return found

    def sources(self, is_taken_anyway: Callable[[Record], bool]) -> ForgetPlan:
        found = self._plan
        for each in self._request.found:
            found.take(each, ASKED_FOR)
        self._take_sources(is_taken_anyway)
        sayings = Sayings.of(e.text for e in found.stated)
        self._take_replies(sayings, is_taken_anyway)
        return found

    def _behind(self, mention: Mention) -> Mention:
        """Turn a card line into the version of the fact that it shows or showed."""
        if mention.record.kind is not Kind.CARD:
            return mention
        links = self._gate.links(mention.record)
        shown = (ungated.by_version(self._gate, link.ref.version) for link in links)
        return Mention(next(filter(None, shown), mention.record))

    def _note_outdated(self, targets: Sequence[Mention]) -> None:
        """Keep what a corrected fact says now, if only what it used to say was described."""
        meant = {(target.record.name, target.record.text) for target in targets}
        named = {record.name for record in self._named}
        for record in (each.record for each in targets if each.record.name not in named):
            head = ungated.head(self._gate, record.workspace, record.name)
            if head and head.kind is Kind.FACT and (head.name, head.text) not in meant:
                self._carry_over(head)

    def _carry_over(self, head: Record) -> None:
        if head not in self._plan.carried_over:
            self._plan.carried_over.append(head)

    def _versions(self, fact: Record) -> list[Record]:
        """Return a fact's versions, but for those with words that are carried over."""
        kept = {head.text for head in self._plan.carried_over if head.name == fact.name}
        versions = ungated.versions_of(self._gate, fact.workspace, fact.name)
        return [each for each in versions if each.text not in kept and self._gate.sees(each)]

    def _taken(self) -> list[Record]:
        return self._change.cascade(self._plan.records, self._plan.spared)

    def _wordings_of(self, target: Mention) -> list[Mention]:
        """Return a message's part, or each wording that a fact has had."""
        record = target.record
        if record.kind is Kind.MESSAGE or record.kind not in CONVERSATIONAL:
            return [target] if record.kind is Kind.MESSAGE else []
        return [Mention(each) for each in {v.text: v for v in self._versions(record)}.values()]

    def _take_sources(self, skip: Callable[[Record], bool] = lambda _: False) -> None:
        """Take the clauses that each fact came from."""
        gate = self._gate
        facts = [each for each in self._plan.records if each.kind is Kind.FACT]
        for fact in (version for each in facts for version in self._versions(each)):
            sayings = Sayings.of([fact.text], gate.people.name(fact.subject or fact.author))
            for _, parent in gate.parents(fact):
                if parent.kind is Kind.MESSAGE and gate.owns(parent) and not skip(parent):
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

    def _list_updates(self, subject: Subject) -> None:
        """List what else the person said that names the same unusual thing, or corrects it."""
        gate, sayings = self._gate, subject.sayings
        index = IndexReader(gate, Filters(workspace=subject.workspace))
        unusual = [t for e in sayings.topics[:4] for t in e.rarest[:2] if e.weights[t] >= RARE]
        ids = [i for term in unusual for i in index.matching(any_of([term]), _UPDATES_LISTED)]
        for mention in self._plan.stated[:4]:
            remark = index.next_remark(mention.record.id, *CORRECTION)
            ids += [remark.id] if remark and remark.chance >= LIKELY_NEWS else []
        asking = {record.id for record in self._request.asking}
        for record in gate.serve(set(ids) - asking).values():
            about = record.subject or record.author
            if record.role != "assistant" and gate.people.same(about, subject.person):
                self._plan.doubtful.append(clauses_saying(record, sayings, self._retriever))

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

    def _take_replies(
        self, sayings: Sayings, skip: Callable[[Record], bool] = lambda _: False
    ) -> None:
        """Take the direct reply to each message, but for what answers the part that survives."""
        for mention, why in list(self._plan.roots.values()):
            record = mention.record
            # The reply to a message that is forgotten already was cut at the time.
            is_prompt = record.kind is Kind.MESSAGE and record.role != "assistant"
            if is_prompt and record.state is not VersionState.FORGOTTEN:
                for reply in filterfalse(skip, replies_to(self._gate, record)):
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
            is_original = message.source not in COPY_SOURCES  # Facts may only cite a copy.
            below = ungated.children(gate, [message.version], strong=is_original)
            children = [each for each in below if each.kind is Kind.FACT]
            for child in children:
                fact = ungated.head(gate, child.workspace, child.name)
                if fact is None or fact.name in doomed:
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
        gate, found, sayings = self._gate, self._plan, subject.sayings
        names = {record.name for record in found.records}
        words = {(record.kind, record.text) for record in found.records if record.text}
        unindexed = ungated.unindexed(gate, subject.workspace)
        for record in (*unindexed, *(each.record for each in found.doubtful)):
            is_copy = (record.kind, record.text) in words or self._holds(record.text, sayings)
            if not is_copy or record.name in names or gate.passed(record):
                continue
            if not (gate.owns(record) and self._concerns(record, subject)):
                continue
            head = ungated.head(gate, record.workspace, record.name)
            if head and head.kind is Kind.FACT and not self._holds(head.text, sayings):
                self._carry_over(head)
            elif head and gate.passed(head):
                continue
            found.take(clauses_saying(record, sayings, self._retriever), _SAME)
        self._take_earlier_withdrawals()
        found.titled = [
            session.id
            for session in gate.sessions()
            if self._holds(session.title or "", sayings)
            and any(gate.people.within(each, session.audience) for each in subject.audiences)
        ]

    def _take_earlier_withdrawals(self) -> None:
        """Take what was forgotten with the records, and the messages that they were made of."""
        gate, records = self._gate, self._plan.records
        for original in (each for record in records for each in originals_of(gate, record)):
            self._plan.take(Mention(original), FORGOTTEN_WITH_IT)
        earlier = (gate.tombstones.of(record.workspace, record.name) for record in records)
        others = ungated.withdrawn_by(gate, {each.event for each in earlier if each})
        for record in still_forgotten(gate, others):
            self._plan.take(Mention(record), FORGOTTEN_WITH_IT)

    @staticmethod
    def _holds(text: str, sayings: Sayings) -> bool:
        return bool(sayings.topics) and sayings.share_in(sayings.held_by(text)) >= _IS_A_COPY

    def _concerns(self, record: Record, subject: Subject) -> bool:
        """Say whether a record is about the subject's person, or is a reply to their audience."""
        people = self._gate.people
        if record.role != "assistant" and subject.person:
            return people.same(record.subject or record.author, subject.person)
        return any(people.within(each, record.audience) for each in subject.audiences)


def still_forgotten(gate: Gate, records: Sequence[Record]) -> list[Record]:
    """Leave out the forgotten records that an undo has brought back.

    Their copies are judged as they are served now. Erasing an original would take its copy along.
    """
    copies = _readmitted_copies(gate, records)
    back = {(copy.kind, copy.at) for copy in copies if copy.state is not VersionState.FORGOTTEN}
    names = {record.name for record in records if (record.kind, record.at) in back}
    return [record for record in records if record.name not in names]


def _readmitted_copies(gate: Gate, records: Sequence[Record]) -> list[Record]:
    """Return the copies that undos have made of forgotten records, and the copies of those."""
    found, versions = [], {record.version for record in records}
    contents = {(record.kind, record.at, record.text) for record in records}
    for workspace in {record.workspace for record in records}:
        for copy in ungated.readmitted(gate, workspace):
            original = next(originals_of(gate, copy), copy)
            if original.version in versions or (copy.kind, copy.at, copy.text) in contents:
                found.append(copy)
                versions.add(copy.version)
    return found
