"""Finding or making the fact behind each card line and each new fact of a patch."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from ...memory import facts
from ...memory.facts import NewFact
from ...model.people import ASSISTANT, Audience
from ...model.records import MAX_PARENTS, Kind, Record, Status
from ...store.changeset import Changeset
from ...text.folding import normalise
from ...text.quoting import quote, shorten
from .editing import Editor
from .grounding import sources_of, taken_back, topic
from .pairs import FactScope
from .patches import ProposedFact, Refused, Statement
from .revisions import WORDING

#: A fact that is stored already, or one that is yet to be saved.
Resolved = Record | NewFact


@dataclass(frozen=True, slots=True)
class Statements:
    """A new wording is derived from the facts that it restates, so that it falls with them."""

    change: Changeset
    editor: Editor
    pair: FactScope
    #: The facts that were shown and are true after the patch, with those that it supersedes.
    known: Sequence[Record]
    #: The names of the facts that the patch supersedes or retracts.
    leaving: Collection[str]
    #: Without a packet there is no telling what a line restates, unless it says so.
    infers_sources: bool

    def resolve(self, statement: Statement) -> list[Resolved]:
        """One fact, or the statement's sources where no one fact could stand for them all."""
        text, pair, people = statement.content, self.pair, self.change.gate.people
        if existing := self._existing(text):
            return [existing]
        if how := taken_back(self.change, text, pair.subject):
            raise Refused(f"{_shown(text)} was {how}; leave it out, or save it anew as a fact")
        sources = self._sources(statement)
        is_name = normalise(text) == normalise(f"Name: {people.name(pair.subject)}")
        is_grounded = any(topic(text) & topic(fact.text) for fact in sources)
        if self.editor.unattended and not (is_grounded or is_name):
            raise Refused(f"{_shown(text)} rests on no fact in the packet; keep to their words")
        if self.editor.unattended and len({(f.subject, f.audience) for f in sources}) > 1:
            # Said under two aliases. A blend could not be parted if one of them is moved back.
            return [fact for fact in sources if fact.name not in self.leaving]
        new = statement if isinstance(statement, ProposedFact) else None
        said = self._said(new.evidence_message_ids) if new else []
        source = new.source if new else WORDING if sources else "card"
        handle = sources[0].subject if sources and self.editor.unattended else None
        return [
            NewFact(
                text=text,
                subject=handle or pair.subject,
                audience=self._audience(text, [*sources, *said]),
                author=self.editor.author,
                observer=pair.observer or ASSISTANT,
                category=new.kind if new else "note",
                confidence=new.confidence if new else 1.0,
                status=Status(new.status) if new else Status.ACTIVE,
                source=source,
                evidence=self._parents([*sources, *said]),
            )
        ]

    def _existing(self, text: str) -> Record | None:
        gate, pair, words = self.change.gate, self.pair, normalise(text)
        found = [fact for fact in self.known if normalise(fact.text) == words]
        stored = facts.identical(gate, text, pair.subject, pair.audience, statuses=[Status.ACTIVE])
        if stored and pair.holds(gate, stored):
            found.append(stored)
        return min(found, key=lambda fact: fact.name in self.leaving, default=None)

    def _sources(self, statement: Statement) -> list[Record]:
        by_name = {fact.name: fact for fact in self.known}
        if missing := [name for name in statement.fact_ids if name not in by_name]:
            raise Refused(f"{_shown(statement.content)} cites {missing[0]}, which it may not use")
        if statement.fact_ids or not self.infers_sources:
            return [by_name[name] for name in dict.fromkeys(statement.fact_ids)]
        name = self.change.gate.people.name(self.pair.subject)
        return sources_of(statement.content, self.known, name)

    def _said(self, ids: Sequence[int]) -> list[Record]:
        """A model was shown no messages here, so it can only pass on a fact's own evidence."""
        gate, subject = self.change.gate, self.pair.subject
        usable = gate.serve(ids)
        if ids and self.editor.by_model:
            usable = {m.id: m for fact in self.known for m in gate.evidence(fact)}
        said: list[Record] = [usable[each] for each in ids if each in usable]
        if len(said) < len(ids) or any(record.kind is not Kind.MESSAGE for record in said):
            raise Refused("evidence_message_ids names a message that it may not use")
        if said and not any(gate.people.same(message.author, subject) for message in said):
            raise Refused(f"evidence_message_ids must name a message in which {subject} says so")
        return said

    def _parents(self, sources: Sequence[Record]) -> list[Record]:
        """A source that will not last is replaced by what it rests on."""
        gate = self.change.gate
        found: dict[str, Record] = {}
        for fact in sources:
            level = [fact]
            if fact.source == WORDING or fact.name in self.leaving:
                heads = (gate.head(parent) for _, parent in gate.parents(fact))
                level = [head for head in heads if head and gate.refusal(head) is None]
            for record in level:
                is_leaving = record.kind is Kind.FACT and record.name in self.leaving
                found |= {r.name: r for r in (gate.evidence(record) if is_leaving else [record])}
        return list(found.values())[:MAX_PARENTS]

    def _audience(self, text: str, sources: Sequence[Record]) -> Audience:
        gate = self.change.gate
        home, theirs = self.pair.home(gate), [fact.audience for fact in sources]
        for audience in [*theirs, home] if self.editor.unattended else [home, *theirs]:
            if all(gate.people.within(audience, other) for other in theirs):
                return audience
        raise Refused(f"{_shown(text)} joins facts that no one audience may know")


def _shown(text: str) -> str:
    return quote(shorten(text, 80))
