"""Tracing proposed text to the stored facts that support it, and to any that were withdrawn."""

import heapq
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from ...memory import facts
from ...memory.facts import NewFact
from ...model.people import ASSISTANT, EVERYONE, Audience
from ...model.records import MAX_PARENTS, MIRROR_SOURCE, Draft, Kind, Record, Status
from ...store import ungated
from ...store.changeset import Changeset
from ...store.gate import Gate
from ...text.folding import normalise
from ...text.quoting import quote, shorten
from ...text.terms import terms
from .packets import FactScope, confidence_of
from .patches import Editor, PatchRefused, ProposedFact, ProposedText
from .revisions import CARD_WORDING_SOURCE

_MAX_SOURCES = 8
_LOW_CONFIDENCE = 0.6
#: Punctuation that only shapes a sentence. What makes "C++" or "-5" or "3.5" is kept.
_PUNCTUATION = re.compile(r"""[;!"'’“”()]|[,.:](?!\d)|(?<=[^\W\d])[-–](?=[^\W\d])|\s[-–—]\s""")

#: A fact that is stored already, or one that is yet to be saved.
ResolvedFact = Record | NewFact


def dedup_key(text: str) -> str:
    """Return the form in which two facts or card lines count as duplicates."""
    return " ".join(_PUNCTUATION.sub(" ", normalise(text).removeprefix("preference:")).split())


def term_set(text: str) -> set[str]:
    return set(terms(text[:8000]))


def is_low_trust(fact: Record) -> bool:
    """Say whether a fact has low confidence or is from Honcho, whose conclusions are noisy."""
    return confidence_of(fact) < _LOW_CONFIDENCE or fact.source.startswith("honcho-")


def sources_of(text: str, facts: Sequence[Record], subject_name: str) -> list[Record]:
    """Return the few facts that together hold at least half of the terms of `text`, if any do."""
    wanted = term_set(text) - term_set(subject_name)
    missing, pool = set(wanted), [(term_set(fact.text), fact) for fact in facts]
    chosen: list[Record] = []
    while pool and len(chosen) < _MAX_SOURCES:
        fact_terms, fact = max(pool, key=lambda each: (len(each[0] & missing), -len(each[0])))
        if not fact_terms & missing:
            break
        chosen.append(fact)
        missing -= fact_terms
    return chosen if 2 * len(missing) <= len(wanted) else []


def curated_facts(gate: Gate, scope: FactScope) -> Iterator[Record]:
    """Yield the active facts, except card wordings and entries that the host edits itself."""
    active = scope.facts(gate, Status.ACTIVE)
    return (fact for fact in active if fact.source not in (MIRROR_SOURCE, CARD_WORDING_SOURCE))


def related_facts(gate: Gate, scope: FactScope, new: Sequence[Record], limit: int) -> list[Record]:
    """Return the active facts that each of `new` may repeat or update, then the latest ones."""
    active = [(term_set(fact.text), fact) for fact in curated_facts(gate, scope)]
    chosen: list[Record] = []
    for wanted in (term_set(record.text) for record in new):
        alike = (
            (len(wanted & has) / len(wanted | has), f.id, f) for has, f in active if wanted & has
        )
        chosen += [fact for *_, fact in heapq.nlargest(2, alike)]
    chosen += [fact for _, fact in active[:limit]]
    return list({fact.id: fact for fact in chosen}.values())[:limit]


def withdrawal_reason(
    change: Changeset, text: str, subject: str, said: datetime | None = None
) -> str | None:
    """Say whether these words about `subject` were forgotten, retracted, corrected or ended.

    Return `None` if they were not, or if they were `said` anew since.
    """
    gate, words = change.gate, normalise(text)
    probe = Draft(
        kind=Kind.FACT, text=text, author=subject, subject=subject, audience=EVERYONE, at=change.now
    )
    if any(not said or said <= each.forgotten_at for each in change.tombstones.by_words(probe)):
        return "forgotten"
    for old in ungated.facts_worded_like(gate, text):
        if normalise(old.text) == words and gate.people.same(old.subject, subject):
            latest = gate.head(old)
            if (
                latest
                and (not said or said <= latest.written)
                and (how := _withdrawal(old, latest))
            ):
                return how
            end = latest.details.valid_until if latest and gate.has_ended(latest) else None
            if end and said and said < end:
                return "ended"
    return None


def earlier_extraction_outcome(
    gate: Gate, text: str, subject: str, evidence: Sequence[Record]
) -> str | None:
    """Say how a similar fact from the same messages ended, or return `None` if none did.

    This catches a model that puts a retracted fact in other words.
    """
    name = term_set(gate.people.name(subject))
    wanted = term_set(text) - name
    for old in ungated.children(gate, [message.version for message in evidence]):
        fact_terms = term_set(old.text) - name
        is_alike = 2 * len(wanted & fact_terms) >= max(1, min(len(wanted), len(fact_terms)))
        if old.kind is Kind.FACT and is_alike and (latest := gate.head(old)):
            if how := _withdrawal(old, latest):
                return how
            if latest.status is Status.SUPERSEDED or gate.has_ended(latest):
                return "superseded"
    return None


def _withdrawal(old: Record, latest: Record) -> str | None:
    if latest.status is Status.RETRACTED:
        return "retracted"
    return "corrected" if normalise(latest.text) != normalise(old.text) else None


@dataclass(frozen=True, slots=True)
class FactResolver:
    """Finds or drafts the fact behind each card line and each new fact of a patch.

    A new wording is derived from the facts that it restates, so that it is withdrawn with them.
    """

    change: Changeset
    editor: Editor
    scope: FactScope
    #: The facts that were shown and are true after the patch, with those that it supersedes.
    known: Sequence[Record]
    #: The names of the facts that the patch supersedes or retracts.
    leaving: Collection[str]
    #: Without a packet there is no telling what a line restates, unless it says so.
    infers_sources: bool

    def resolve(self, proposed: ProposedText) -> list[ResolvedFact]:
        """Return the fact for `proposed`, or its sources where no one fact can stand for them."""
        text, scope, people = proposed.content, self.scope, self.change.gate.people
        if existing := self._existing(text):
            return [existing]
        if how := withdrawal_reason(self.change, text, scope.subject):
            raise PatchRefused(
                f"{_quoted(text)} was {how}; leave it out, or save it anew as a fact"
            )
        sources = self._sources(proposed)
        is_name = normalise(text) == normalise(f"Name: {people.name(scope.subject)}")
        is_grounded = any(term_set(text) & term_set(fact.text) for fact in sources)
        if self.editor.unattended and not (is_grounded or is_name):
            raise PatchRefused(
                f"{_quoted(text)} rests on no fact in the packet; keep to their words"
            )
        if self.editor.unattended and len({(f.subject, f.audience) for f in sources}) > 1:
            # Said under two aliases. A blend could not be parted if one of them is moved back.
            return [fact for fact in sources if fact.name not in self.leaving]
        new = proposed if isinstance(proposed, ProposedFact) else None
        said = self._evidence(new.evidence_message_ids) if new else []
        source = new.source if new else CARD_WORDING_SOURCE if sources else "card"
        handle = sources[0].subject if sources and self.editor.unattended else None
        return [
            NewFact(
                text=text,
                subject=handle or scope.subject,
                audience=self._audience(text, [*sources, *said]),
                author=self.editor.author,
                observer=scope.observer or ASSISTANT,
                category=new.kind if new else "note",
                confidence=new.confidence if new else 1.0,
                status=Status(new.status) if new else Status.ACTIVE,
                source=source,
                evidence=self._parents([*sources, *said]),
            )
        ]

    def _existing(self, text: str) -> Record | None:
        gate, scope, words = self.change.gate, self.scope, normalise(text)
        found = [fact for fact in self.known if normalise(fact.text) == words]
        stored = facts.identical(
            gate, text, scope.subject, scope.audience, statuses=[Status.ACTIVE]
        )
        if stored and scope.contains(gate, stored):
            found.append(stored)
        return min(found, key=lambda fact: fact.name in self.leaving, default=None)

    def _sources(self, proposed: ProposedText) -> list[Record]:
        by_name = {fact.name: fact for fact in self.known}
        if missing := [name for name in proposed.fact_ids if name not in by_name]:
            raise PatchRefused(
                f"{_quoted(proposed.content)} cites {missing[0]}, which it may not use"
            )
        if proposed.fact_ids or not self.infers_sources:
            return [by_name[name] for name in dict.fromkeys(proposed.fact_ids)]
        name = self.change.gate.people.name(self.scope.subject)
        return sources_of(proposed.content, self.known, name)

    def _evidence(self, ids: Sequence[int]) -> list[Record]:
        """Return the cited messages. A model was shown none, so may only cite facts' evidence."""
        gate, subject = self.change.gate, self.scope.subject
        usable = gate.serve(ids)
        if ids and self.editor.by_model:
            usable = {m.id: m for fact in self.known for m in gate.evidence(fact)}
        said: list[Record] = [usable[each] for each in ids if each in usable]
        if len(said) < len(ids) or any(record.kind is not Kind.MESSAGE for record in said):
            raise PatchRefused("evidence_message_ids names a message that it may not use")
        if said and not any(gate.people.same(message.author, subject) for message in said):
            raise PatchRefused(
                f"evidence_message_ids must name a message in which {subject} says so"
            )
        return said

    def _parents(self, sources: Sequence[Record]) -> list[Record]:
        """Return the parents of a new fact, replacing each short-lived source by its own."""
        gate = self.change.gate
        found: dict[str, Record] = {}
        for fact in sources:
            level = [fact]
            if fact.source == CARD_WORDING_SOURCE or fact.name in self.leaving:
                heads = (gate.head(parent) for _, parent in gate.parents(fact))
                level = [head for head in heads if head and gate.refusal(head) is None]
            for record in level:
                is_leaving = record.kind is Kind.FACT and record.name in self.leaving
                found |= {r.name: r for r in (gate.evidence(record) if is_leaving else [record])}
        return list(found.values())[:MAX_PARENTS]

    def _audience(self, text: str, sources: Sequence[Record]) -> Audience:
        gate = self.change.gate
        default_audience, theirs = (
            self.scope.default_audience(gate),
            [fact.audience for fact in sources],
        )
        for audience in (
            [*theirs, default_audience] if self.editor.unattended else [default_audience, *theirs]
        ):
            if all(gate.people.within(audience, other) for other in theirs):
                return audience
        raise PatchRefused(f"{_quoted(text)} joins facts that no one audience may know")


def _quoted(text: str) -> str:
    return quote(shorten(text, 80))
