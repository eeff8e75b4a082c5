"""Turning a plan into changesets. Each step only adds, and does nothing the second time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Protocol

from ...memory import cards, facts
from ...memory.restatements import says
from ...model.people import ASSISTANT, OPERATOR, OWNER, Audience, PeerKind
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
from ...model.settings import Settings
from ...retrieval.restating import Sayings
from ...runtime.engine import Engine
from ...session.turns import store_actions
from ...store import ungated
from ...store.backup import back_up_automatically, dry_run
from ...store.changeset import ChangeMeta, Changeset
from ...text.folding import normalise
from ...text.sentences import thoughts
from .dedup import MessageMatcher, outcome_by_name, outcome_of_fact
from .items import (
    ItemOutcome,
    ProgressCallback,
    SourceActions,
    SourceCard,
    SourceFact,
    SourceMessage,
    SourceSession,
    SourceSummary,
)
from .peers import PeerImporter
from .plan import UNTRACEABLE_SUMMARIES, ImportPlan

Step = Callable[[Changeset], object]


class PlanWriter:
    """The steps that apply one plan, each of which writes one item unless the store has it."""

    def __init__(self, plan: ImportPlan, settings: Settings) -> None:
        self.counts = plan.counts
        self._plan = plan
        self._source = plan.source.label
        self._saves_actions = settings.save_actions
        self._peers = PeerImporter(settings, self.counts)
        self._audiences: dict[str, Audience] = {}
        #: One object for each audience, however many sessions have it.
        self._shared: dict[Audience, Audience] = {}
        self._messages = MessageMatcher(plan)
        #: For each session with words off the record: its guard, and the words not yet given to it.
        self._withheld = plan.withheld

    def __len__(self) -> int:
        plan = self._plan
        stored = map(
            plan.count,
            (SourceSession, SourceMessage, SourceFact, SourceCard, SourceSummary, SourceActions),
        )
        return len(plan.people) + len(plan.accounts) + len(plan.links) + sum(stored)

    def __iter__(self) -> Iterator[Step]:
        return (partial(self._run, step) for step in self._steps())

    def _run(self, step: Step, change: Changeset) -> None:
        change.tombstones.earlier_wordings = self._plan.earlier_wordings
        step(change)

    def _steps(self) -> Iterator[Step]:
        """Yield the steps, messages first so that an empty store numbers them as the source did."""
        plan, peers = self._plan, self._peers
        yield from (partial(peers.person, person=each) for each in plan.people.values())
        yield from (partial(peers.link, link=each) for each in plan.links.values())
        yield from (partial(peers.account, account=each) for each in plan.accounts.values())
        yield from (partial(self._conversation, each) for each in plan.conversations())
        yield from (partial(self._message, each) for each in plan.messages())
        yield from (partial(self._actions, each) for each in plan.items_of(SourceActions))
        for retracted in (False, True):  # A retraction would keep out the same words after it.
            group = (
                f for f in plan.items_of(SourceFact) if (f.status is Status.RETRACTED) == retracted
            )
            yield from (partial(self._fact, each) for each in group)
        yield from (partial(self._card, each) for each in plan.items_of(SourceCard))
        yield from (partial(self._summary, each) for each in plan.items_of(SourceSummary))

    def _conversation(self, given: SourceSession, change: Changeset) -> None:
        audience = self._peers.conversation(change, given)
        self._audiences[given.id] = self._shared.setdefault(audience, audience)
        self._messages.add_session(change, given.id)

    def _message(self, message: SourceMessage, change: Changeset) -> None:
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
        outcome = self._messages.outcome(change, draft, (message.session, message.id))
        if outcome is ItemOutcome.FORGOTTEN:
            change.keep_remainder(draft)
        if outcome is ItemOutcome.NEW and self._repeats_withheld(draft):
            self.counts.leave_out("replies that repeat what is off the record")
            return
        if outcome is ItemOutcome.NEW:
            change.put(draft, is_masked=message.is_masked)
        elif outcome is ItemOutcome.FORGOTTEN:
            change.keep_remainder(draft)
        self.counts.add("messages", outcome)

    def _actions(self, actions: SourceActions, change: Changeset) -> None:
        """Add a turn's actions to its prompt, also to one that was captured without them."""
        prompt = self._messages.stored(change, (actions.session, actions.prompt))
        # A command may repeat what was forgotten, and an erasure leaves no words to compare.
        if actions.session in self._messages.forgotten:
            self.counts.leave_out("actions in conversations of which something was forgotten")
        elif prompt and self._saves_actions:
            store_actions(change, prompt, actions.text, prompt.at, self._source)

    def _repeats_withheld(self, reply: Draft) -> bool:
        said = self._withheld.get(reply.session or "", ()) if reply.role != "user" else ()
        texts = [text[a:b] for at, text in said if at <= reply.at for a, b in thoughts(text)]
        return bool(texts) and says(Sayings.of(texts[-40:]), reply.text)

    def _fact(self, fact: SourceFact, change: Changeset) -> None:
        audience = fact.audience or _audience_for(change, fact.subject, fact.observer)
        said_to = self._audiences.get(fact.session or "")
        if said_to and not change.gate.people.within(audience, said_to):
            audience = said_to
        draft = _draft_of(fact, audience)
        outcome = outcome_of_fact(change, draft, interchangeable=fact.interchangeable)
        if outcome is ItemOutcome.NEW and any(
            id_ in self._messages.forgotten.get(session, ()) for session, id_ in fact.evidence
        ):
            outcome = ItemOutcome.FORGOTTEN
        if outcome is ItemOutcome.NEW:
            found = (self._messages.stored(change, origin) for origin in fact.evidence)
            self._put(
                change, _with_evidence(change, draft, list(filter(None, found))[:MAX_PARENTS])
            )
        self.counts.add("facts", outcome)

    def _card(self, card: SourceCard, change: Changeset) -> None:
        """Append the lines that the card has never had."""
        earlier = ungated.all_card_lines(change.gate, card.subject)
        seen = {normalise(line.text) for line in earlier}
        position = max((line.details.position or 0 for line in earlier), default=-1) + 1
        added = 0
        for text in card.lines:
            if normalise(text) not in seen and (fact := self._fact_for(change, card, text)):
                seen.add(normalise(text))
                change.put(_line_for(fact, card, position + added))
                added += 1
        self.counts.add(
            "cards",
            ItemOutcome.NEW if added else ItemOutcome.KNOWN,
            *map(change.gate.people.person, (card.subject, card.observer)),
        )
        if added and len(card.lines) > cards.MAX_CARD_LINES:
            self.counts.count_warning(
                f"cards with more than {cards.MAX_CARD_LINES} lines, kept whole"
            )

    def _fact_for(self, change: Changeset, card: SourceCard, text: str) -> Record | None:
        """Return the fact that a line shows, made if need be, or `None` if it was taken back."""
        gate, usable = change.gate, (Status.ACTIVE, Status.PENDING)
        audience = card.audience or _audience_for(change, card.subject, card.observer)
        if fact := facts.identical(gate, text, card.subject, audience, statuses=usable):
            return fact
        if facts.identical(gate, text, card.subject, None, statuses=[Status.RETRACTED]):
            self.counts.leave_out("card lines whose facts are retracted")
            return None
        digest = change.tombstones.digest(card.subject, normalise(text))
        draft = _draft_of(
            SourceFact(
                name=f"fact_{digest[:20]}",
                text=text,
                subject=card.subject,
                observer=card.observer,
                at=card.at,
                source=card.source,
            ),
            audience,
        )
        return (
            self._put(change, draft) if outcome_of_fact(change, draft) is ItemOutcome.NEW else None
        )

    def _summary(self, summary: SourceSummary, change: Changeset) -> None:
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
        outcome = outcome_by_name(change, draft)
        if outcome is ItemOutcome.NEW and any(
            not ends or ends[0].at <= at <= ends[1].at
            for at in self._messages.forgotten.get(summary.session, {}).values()
        ):
            outcome = ItemOutcome.FORGOTTEN
        if outcome is ItemOutcome.NEW and summary.session in self._messages.split_sessions:
            self.counts.leave_out(UNTRACEABLE_SUMMARIES)
            return
        if outcome is ItemOutcome.NEW:
            self._put(change, draft)
        self.counts.add("summaries", outcome)

    def _put(self, change: Changeset, draft: Draft) -> Record:
        status = facts.screened(draft.text, draft.status)
        if status is not draft.status:
            self.counts.count_warning(
                "facts or summaries that read like instructions, held for `deltos pending`"
            )
        for handle in (draft.author, draft.subject or draft.author):
            change.people.ensure(handle)
        # An undone import leaves an empty version behind where something was derived from it.
        placeholder = ungated.head(change.gate, draft.workspace, draft.name or "")
        expected = placeholder.version if placeholder else None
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


def _draft_of(fact: SourceFact, audience: Audience) -> Draft:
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
            valid_until=fact.valid_until,
            metadata=fact.metadata,
        ),
    )


def _line_for(fact: Record, card: SourceCard, position: int) -> Draft:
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


def _with_evidence(change: Changeset, draft: Draft, evidence: list[Record]) -> Draft:
    """Link a fact to its evidence, narrowing its audience if it is wider than all of theirs.

    What Carol said about Alice in private stays with Carol.
    """
    within = change.gate.people.within
    audience = draft.audience
    if evidence and not any(within(audience, message.audience) for message in evidence):
        audience = evidence[0].audience
    parents = {
        Parent(m.ref, Relation.DERIVES if within(audience, m.audience) else Relation.CITES): None
        for m in evidence
    }
    return replace(draft, audience=audience, parents=tuple(parents))


class StepSequence(Protocol):
    """The steps of one source's import, which can be counted before they run."""

    def __len__(self) -> int: ...
    def __iter__(self) -> Iterator[Step]: ...


@dataclass(frozen=True, slots=True)
class AppliedImport:
    """What an import leaves for taking it back. A dry run leaves nothing."""

    #: What `deltos undo` takes, if anything was changed.
    run: str | None = None
    backup: Path | None = None


def run_steps(
    engine: Engine,
    meta: ChangeMeta,
    work: Sequence[StepSequence],
    *,
    backup: bool,
    progress: ProgressCallback,
) -> AppliedImport:
    """Apply the steps as one run, after a backup if asked. A dry run works on a copy."""
    steps = _with_progress(work, "Rehearsing" if meta.dry_run else "Importing", progress)
    if meta.dry_run:
        existing = engine.store() if engine.path.exists() else None
        dry_run(existing, engine.path, meta, steps)
        return AppliedImport()
    store = engine.store(create=True)
    with store.read(OPERATOR) as gate:
        is_empty = gate.newest_id == 0
    backup_path = back_up_automatically(store, "before-import") if backup and not is_empty else None
    run = store.write_each(meta, steps, lambda change, step: step(change))
    with store.read(OPERATOR) as gate:
        changed = ungated.has_changesets(gate, run)
    return AppliedImport(run if changed else None, backup_path)


def _with_progress(
    work: Sequence[StepSequence], task: str, progress: ProgressCallback
) -> Iterator[Step]:
    total = sum(map(len, work))
    for done, step in enumerate(chain.from_iterable(work)):
        if done % 500 == 0:
            progress(task, done, total)
        yield step
    yield Changeset.unlist_forgotten
