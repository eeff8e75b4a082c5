"""Turning a plan into changes. Each step is additive, and does nothing the second time."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from ...memory import cards, facts
from ...model.people import ASSISTANT, OWNER, Audience, PeerKind
from ...model.records import (
    MAX_PARENTS,
    NO_DETAILS,
    Details,
    Draft,
    Kind,
    Parent,
    Record,
    Relation,
    Status,
)
from ...model.refs import DEFAULT_WORKSPACE
from ...model.settings import Settings
from ...store import rows
from ...store.changeset import Changeset
from ...text.folding import normalise
from .introductions import Introductions
from .items import Card, Conversation, Fact, Message, Summary
from .plan import UNTRACEABLE, Plan
from .recognition import Messages, fate_by_name, fate_of_fact
from .tally import Fate

Step = Callable[[Changeset], object]


class Writer:
    def __init__(self, plan: Plan, settings: Settings) -> None:
        self.tally = plan.tally
        self._plan = plan
        self._source = plan.source.label
        self._introductions = Introductions(settings, self.tally)
        self._audiences: dict[str, Audience] = {}
        #: One object for each audience, however many sessions have it.
        self._shared: dict[Audience, Audience] = {}
        self._messages = Messages(plan)

    def __len__(self) -> int:
        plan = self._plan
        stored = map(plan.count, (Conversation, Message, Fact, Card, Summary))
        return len(plan.people) + len(plan.accounts) + len(plan.links) + sum(stored)

    def __iter__(self) -> Iterator[Step]:
        """Messages are the first records, so an empty store numbers them as the source does."""
        plan, introduce = self._plan, self._introductions
        yield from (partial(introduce.person, person=each) for each in plan.people.values())
        yield from (partial(introduce.link, link=each) for each in plan.links.values())
        yield from (partial(introduce.account, account=each) for each in plan.accounts.values())
        yield from (partial(self._conversation, each) for each in plan.conversations())
        yield from (partial(self._message, each) for each in plan.messages())
        for retracted in (False, True):  # A retraction would keep out the same words after it.
            group = (f for f in plan.knowledge(Fact) if (f.status is Status.RETRACTED) == retracted)
            yield from (partial(self._fact, each) for each in group)
        yield from (partial(self._card, each) for each in plan.knowledge(Card))
        yield from (partial(self._summary, each) for each in plan.knowledge(Summary))

    def _conversation(self, given: Conversation, change: Changeset) -> None:
        audience = self._introductions.conversation(change, given)
        self._audiences[given.id] = self._shared.setdefault(audience, audience)
        self._messages.expect(change, given.id)

    def _message(self, message: Message, change: Changeset) -> None:
        draft = Draft(
            kind=Kind.MESSAGE,
            text=message.text,
            author=message.author,
            role=message.role,
            audience=self._audiences[message.session],
            at=message.at,
            session=message.session,
            source=self._source,
            source_id=message.id,
            details=Details(metadata=message.metadata) if message.metadata else NO_DETAILS,
        )
        fate = self._messages.fate(change, draft, (message.session, message.id))
        if fate is Fate.NEW:
            change.put(draft)
        self.tally.add("messages", fate)

    def _fact(self, fact: Fact, change: Changeset) -> None:
        audience = fact.audience or _audience_for(change, fact.subject, fact.observer)
        said_to = self._audiences.get(fact.session or "")
        if said_to and not change.gate.people.within(audience, said_to):
            audience = said_to
        draft = _draft_of(fact, audience)
        fate = fate_of_fact(change, draft, interchangeable=fact.interchangeable)
        if fate is Fate.NEW and any(
            id_ in self._messages.forgotten.get(session, ()) for session, id_ in fact.evidence
        ):
            fate = Fate.FORGOTTEN
        if fate is Fate.NEW:
            found = (self._messages.stored(change, origin) for origin in fact.evidence)
            self._put(change, _resting_on(change, draft, list(filter(None, found))[:MAX_PARENTS]))
        self.tally.add("facts", fate)

    def _card(self, card: Card, change: Changeset) -> None:
        """New lines go after those that are there. A line that was ever there is not new."""
        about = rows.as_list(change.gate.people.handles(card.subject))
        where = f"subject IN {rows.LIST} AND kind = 'card' AND +workspace = ? AND text <> ''"
        earlier = rows.select(change.db, where, about, DEFAULT_WORKSPACE)
        seen = {normalise(line.text) for line in earlier}
        position = max((line.details.position or 0 for line in earlier), default=-1) + 1
        added = 0
        for text in card.lines:
            if normalise(text) not in seen and (fact := self._fact_for(change, card, text)):
                seen.add(normalise(text))
                change.put(_line_for(fact, card, position + added))
                added += 1
        self.tally.add(
            "cards",
            Fate.NEW if added else Fate.KNOWN,
            *map(change.gate.people.person, (card.subject, card.observer)),
        )
        if added and len(card.lines) > cards.MAX_CARD_LINES:
            self.tally.case(f"cards with more than {cards.MAX_CARD_LINES} lines, kept whole")

    def _fact_for(self, change: Changeset, card: Card, text: str) -> Record | None:
        """The fact that a line shows, made if need be; or none, if that was taken back."""
        gate, usable = change.gate, (Status.ACTIVE, Status.PENDING)
        audience = card.audience or _audience_for(change, card.subject, card.observer)
        if fact := facts.identical(gate, text, card.subject, audience, statuses=usable):
            return fact
        if facts.identical(gate, text, card.subject, None, statuses=[Status.RETRACTED]):
            self.tally.case("card lines left out, because their facts are retracted")
            return None
        digest = change.tombstones.digest(card.subject, normalise(text))
        draft = _draft_of(
            Fact(
                name=f"fact_{digest[:20]}",
                text=text,
                subject=card.subject,
                observer=card.observer,
                at=card.at,
                source=card.source,
            ),
            audience,
        )
        return self._put(change, draft) if fate_of_fact(change, draft) is Fate.NEW else None

    def _summary(self, summary: Summary, change: Changeset) -> None:
        found = (self._messages.stored(change, (summary.session, i)) for i in summary.covers or ())
        ends = list(filter(None, found))
        ends = ends if len(ends) == 2 else []
        draft = Draft(
            kind=Kind.SUMMARY,
            name=summary.name,
            text=summary.text,
            author=ASSISTANT,
            audience=self._audiences[summary.session],
            at=ends[-1].at if ends else summary.at,
            session=summary.session,
            source=summary.source,
            source_id=summary.name,
            details=Details(metadata={"model": summary.model} if summary.model else {}),
            parents=tuple({Parent(end.ref, Relation.NAVIGATES) for end in ends}),
        )
        fate = fate_by_name(change, draft)
        if fate is Fate.NEW and any(
            not ends or ends[0].at <= at <= ends[1].at
            for at in self._messages.forgotten.get(summary.session, {}).values()
        ):
            fate = Fate.FORGOTTEN
        if fate is Fate.NEW and summary.session in self._messages.scattered:
            self.tally.case(UNTRACEABLE)
            return
        if fate is Fate.NEW:
            self._put(change, draft)
        self.tally.add("summaries", fate)

    def _put(self, change: Changeset, draft: Draft) -> Record:
        status = facts.screened(draft.text, draft.status)
        if status is not draft.status:
            self.tally.case(
                "facts or summaries that read like instructions, held for `deltos pending`"
            )
        for handle in (draft.author, draft.subject or draft.author):
            change.people.ensure(handle)
        # An undone import leaves an empty version behind where something was derived from it.
        husk = rows.head(change.db, draft.workspace, draft.name or "")
        expected = husk.version if husk else None
        if status is Status.RETRACTED and draft.parents:
            # Only as a change does a retraction accompany the words that the fact came from.
            believed = change.put(replace(draft, status=Status.ACTIVE), expected=expected)
            return change.revise(believed, status=status)
        return change.put(replace(draft, status=status), expected=expected)


def _audience_for(change: Changeset, subject: str, observer: str) -> Audience:
    for handle in (subject, observer):
        peer = change.gate.people.find(handle)
        if peer and peer.kind is PeerKind.HUMAN:
            return Audience.person(handle)
    return Audience.person(OWNER)


def _draft_of(fact: Fact, audience: Audience) -> Draft:
    return Draft(
        kind=Kind.FACT,
        name=fact.name,
        text=fact.text,
        author=fact.observer,
        subject=fact.subject,
        observer=fact.observer,
        audience=audience,
        at=fact.at,
        status=fact.status,
        session=fact.session,
        source=fact.source,
        source_id=fact.name,
        details=Details(
            category=fact.category,
            confidence=fact.confidence,
            metadata=fact.metadata,
        ),
    )


def _line_for(fact: Record, card: Card, position: int) -> Draft:
    return Draft(
        kind=Kind.CARD,
        text=fact.text,
        author=card.observer,
        subject=card.subject,
        observer=card.observer,
        audience=fact.audience,
        at=fact.at,
        source=card.source,
        details=Details(position=position),
        parents=(Parent(fact.ref),),
    )


def _resting_on(change: Changeset, draft: Draft, evidence: list[Record]) -> Draft:
    """What Carol said about Alice in private stays with Carol."""
    within = change.gate.people.within
    audience = draft.audience
    if evidence and not any(within(audience, message.audience) for message in evidence):
        audience = evidence[0].audience
    parents = {
        Parent(m.ref, Relation.DERIVES if within(audience, m.audience) else Relation.CITES): None
        for m in evidence
    }
    return replace(draft, audience=audience, parents=tuple(parents))
