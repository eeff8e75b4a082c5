"""Checking and applying the four patches about one person's facts and card."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from ...memory import facts
from ...memory.cards import check_size
from ...model.errors import Forbidden
from ...model.people import ASSISTANT, Audience
from ...model.records import Kind, Record, Status
from ...model.refs import DEFAULT_WORKSPACE
from ...store import rows
from ...store.changeset import Changeset
from ...store.gate import ANY_STATUS, Gate
from ...text.quoting import quote, shorten
from ...text.threats import threat
from . import held
from .editing import Editor, Outcome
from .grounding import gist, is_doubtful, taken_back
from .held import Reason
from .packets import Shown
from .pairs import FactScope
from .patches import (
    ActionsPatch,
    CandidatePatch,
    CardPatch,
    ConsolidationPatch,
    MigrationPatch,
    PairPatch,
    ProposedFact,
    Refused,
    Stale,
    Statement,
    repeats,
)
from .revisions import Revision, carry_out
from .statements import Resolved, Statements

_FEW = 3


@dataclass(frozen=True, slots=True, kw_only=True)
class Wishes:
    """What a patch of any of the four kinds asks for."""

    promote: Sequence[str] = ()
    supersede: Sequence[str] = ()
    retract: Sequence[str] = ()
    only_candidates: bool = False
    new_facts: Sequence[ProposedFact] = ()
    card: Sequence[Statement] | None = None
    additions: Sequence[Statement] = ()


@dataclass(frozen=True, slots=True)
class Revised:
    revision: Revision
    lines_before: int
    facts_added: int
    held: str | None


def apply(change: Changeset, editor: Editor, patch: PairPatch, shown: Shown | None) -> Outcome:
    gate = change.gate
    pair, wishes = _pair(gate, patch, shown), _wishes(patch)
    done = revise(change, editor, pair, wishes, shown)
    made = Revision(pair=pair) if done.held else done.revision
    writes: dict[str, Any] = {"card_replaced": made.card is not None or bool(made.additions)}
    if isinstance(patch, CardPatch):
        writes |= {"before_count": done.lines_before, "after_count": len(pair.card(gate))}
    else:
        writes |= {
            "facts_promoted": len(made.promote),
            "facts_superseded": len(made.supersede),
            "facts_retracted": len(made.retract),
        }
    if isinstance(patch, ConsolidationPatch):
        writes["facts_added"] = 0 if done.held else done.facts_added
    texts = [s.content for s in (*wishes.new_facts, *(wishes.card or ()), *wishes.additions)]
    skipped = [f"a line waits for approval: it {why}" for why in map(threat, texts) if why]
    return Outcome(writes, done.held, skipped)


def revise(
    change: Changeset, editor: Editor, pair: FactScope, wishes: Wishes, shown: Shown | None = None
) -> Revised:
    """Make the change, or hold it for the owner. Raises `Refused` with every fault found."""
    gate, errors = change.gate, list[str]()
    lines = pair.card(gate)
    before = [facts.fact_behind(gate, line) for line in lines]
    writes_text = bool(wishes.new_facts or wishes.additions) or wishes.card is not None
    if writes_text:
        _require_own_card(gate, pair)
    offered = _still_as_shown(gate, shown, lines, writes_text) if shown else None
    revision = _actions(change, pair, wishes, offered, errors)
    leaving = {fact.name for fact in (*revision.supersede, *revision.retract)}
    active = [fact for fact in offered or () if fact.status is Status.ACTIVE]
    if offered is None:
        cited = (*wishes.new_facts, *(wishes.card or ()), *wishes.additions)
        found = (_stored(gate, pair, name) for each in cited for name in each.fact_ids)
        active = [fact for fact in found if fact and fact.status is Status.ACTIVE]
    untrue = {fact.name for fact in revision.retract}
    known = [f for f in (*before, *revision.promote, *active) if f.name not in untrue]
    statements = Statements(change, editor, pair, known, leaving, offered is not None)
    new_facts = _resolved(statements, wishes.new_facts, "new_facts", errors)
    card = _resolved(statements, wishes.card or (), "card_replace", errors)
    additions = _resolved(statements, wishes.additions, "card_additions", errors)
    if errors:
        raise Refused(*errors)
    staying = [fact for fact in before if fact.name not in leaving]
    after = [*(staying if wishes.card is None else card), *additions]
    if wishes.card is not None or additions:
        check_size(list({gist(each.text): each.text for each in after}.values()))
    reason = _reason_to_wait(editor, revision, len(new_facts), staying, after)
    drafts: dict[str, Record] = {}

    def saved(resolved: Sequence[Resolved]) -> list[Record]:
        return [_save(change, each, drafts if reason else None) for each in resolved]

    added = sum(map(change.wrote, saved(new_facts)))
    card_facts = None if wishes.card is None else saved(card)
    revision = replace(revision, card=card_facts, additions=saved(additions))
    revision = replace(revision, drafts=list(drafts.values()))
    acts = revision.promote or revision.supersede or revision.retract or drafts
    if reason and (acts or revision.changes_card(before)):
        return Revised(revision, len(lines), added, held.hold(change, revision, reason))
    carry_out(change, revision)
    return Revised(revision, len(lines), added, None)


def _pair(gate: Gate, patch: PairPatch, shown: Shown | None) -> FactScope:
    people = gate.people
    if shown and shown.subject:
        pair = FactScope(shown.subject, shown.observer, Audience(shown.audience or "") or None)
    elif patch.subject_peer_id and patch.observer_peer_id:
        pair = FactScope(
            people.require(patch.subject_peer_id), people.require(patch.observer_peer_id)
        )
    else:
        raise Refused("subject_peer_id and observer_peer_id are required, or a packet_id")
    parts = [patch.candidate_patch, patch.card_patch] if isinstance(patch, MigrationPatch) else []
    for part in (patch, *parts):
        for key, named, meant in (
            ("subject_peer_id", part.subject_peer_id, pair.subject),
            ("observer_peer_id", part.observer_peer_id, pair.observer or ASSISTANT),
        ):
            if named and not people.same(named, meant):
                raise Refused(f"{key} must be {people.person(meant)}")
    return pair


def _wishes(patch: PairPatch) -> Wishes:
    if isinstance(patch, MigrationPatch):
        # The card patch comes second and is the whole card, so it overrules any additions.
        card = patch.card_patch.card_replace
        return replace(_wishes(patch.candidate_patch), card=card, additions=())
    if isinstance(patch, CardPatch):
        return Wishes(card=patch.card_replace)
    assert isinstance(patch, ActionsPatch)
    wishes = Wishes(
        promote=patch.promote_fact_ids,
        supersede=patch.supersede_fact_ids,
        retract=patch.retract_fact_ids,
    )
    if isinstance(patch, CandidatePatch):
        return replace(wishes, only_candidates=True, additions=patch.card_additions)
    assert isinstance(patch, ConsolidationPatch)
    return replace(wishes, new_facts=patch.new_facts, card=patch.card_replace)


def _require_own_card(gate: Gate, pair: FactScope) -> None:
    theirs = any(gate.people.same(pair.subject, who) for who in (gate.viewer.person, ASSISTANT))
    if not (gate.viewer.is_operator or theirs):
        raise Forbidden("you can only write the card and new facts of the person speaking")


def _still_as_shown(
    gate: Gate, shown: Shown, lines: Sequence[Record], writes_text: bool
) -> list[Record]:
    """The packet's facts that are unchanged. New text might restate any that is not."""
    if [line.version for line in lines] != list(shown.card):
        raise Stale("the card has changed")
    stored = gate.by_versions(shown.facts)
    current = [fact for fact in stored if gate.refusal(fact, ANY_STATUS) is None]
    if writes_text and len(current) < len(shown.facts):
        raise Stale("a fact has changed")
    return current


def _actions(
    change: Changeset,
    pair: FactScope,
    wishes: Wishes,
    offered: Sequence[Record] | None,
    errors: list[str],
) -> Revision:
    gate = change.gate
    names = [*wishes.promote, *wishes.supersede, *wishes.retract]
    errors += [f"fact {names[place]} is named twice" for place in repeats(names)]
    by_name = {fact.name: fact for fact in offered or ()}

    def checked(wanted: Sequence[str], status: Status) -> list[Record]:
        found = []
        for name in wanted:
            fact = _stored(gate, pair, name) if offered is None else by_name.get(name)
            if fact is None or not pair.holds(gate, fact):
                missing = (
                    "this pair has none" if offered is None else "not in the packet, or changed"
                )
                errors.append(f"unknown fact id: {name} ({missing})")
            elif fault := _fault(change, fact, status, wishes.only_candidates):
                errors.append(f"fact {name} {fault}")
            elif fact.status is not status:
                found.append(fact)
        return found

    return Revision(
        pair=pair,
        promote=checked(wishes.promote, Status.ACTIVE),
        supersede=checked(wishes.supersede, Status.SUPERSEDED),
        retract=checked(wishes.retract, Status.RETRACTED),
    )


def _stored(gate: Gate, pair: FactScope, name: str) -> Record | None:
    fact = rows.head(gate.db, DEFAULT_WORKSPACE, name)
    is_known = fact and fact.kind is Kind.FACT and gate.text_for_history(fact)
    return fact if fact and is_known and pair.holds(gate, fact) else None


def _fault(change: Changeset, fact: Record, status: Status, only_candidates: bool) -> str | None:
    if not change.gate.owns(fact):
        return "belongs to someone else"
    if only_candidates and fact.status is not Status.CANDIDATE:
        return f"is {fact.status}, not a candidate"
    if fact.status is Status.PENDING:
        return "waits for the owner, who can approve or reject it"
    if fact.status is Status.RETRACTED and status is not Status.RETRACTED:
        return "was retracted; only `deltos undo` brings it back"
    if status is Status.ACTIVE and fact.status is not Status.ACTIVE:
        if why := threat(fact.text):
            return f"{why}, so only the owner can approve it"
        if how := taken_back(change, fact.text, fact.subject or fact.author, fact.at):
            return f"repeats one that was {how}"
    return None


def _resolved(
    statements: Statements, given: Sequence[Statement], key: str, errors: list[str]
) -> list[Resolved]:
    for place in repeats([gist(each.content) for each in given]):
        errors.append(f"{key} repeats {quote(shorten(given[place].content, 80))}")
    found: list[Resolved] = []
    for each in given:
        try:
            resolved = statements.resolve(each)
        except Refused as refusal:
            errors += [f"{key}: {error}" for error in refusal.errors]
            continue
        if any(isinstance(r, Record) and r.name in statements.leaving for r in resolved):
            errors.append(f"{key}: {quote(shorten(each.content, 80))} is dropped by this patch")
        found += resolved
    return found


def _save(change: Changeset, resolved: Resolved, drafts: dict[str, Record] | None) -> Record:
    """With `drafts`, a new fact waits with the revision, and is noted there."""
    if isinstance(resolved, Record):
        return resolved
    for handle in (resolved.subject, resolved.observer or ASSISTANT):
        change.people.ensure(handle)
    waiting = facts.identical(
        change.gate, resolved.text, resolved.subject, resolved.audience, statuses=[Status.PENDING]
    )
    if drafts is None or resolved.status is not Status.ACTIVE:
        return waiting or facts.save(change, resolved)
    fact = waiting or facts.save(change, replace(resolved, status=Status.PENDING))
    if fact.status is not Status.ACTIVE and not threat(fact.text):
        drafts[fact.name] = fact
    return fact


def _reason_to_wait(
    editor: Editor,
    revision: Revision,
    new_facts: int,
    before: Sequence[Record],
    after: Sequence[Resolved],
) -> Reason | None:
    if editor.must_wait:
        return Reason.APPROVAL
    if not editor.unattended:
        return None
    dropped = [f for f in (*revision.supersede, *revision.retract) if f.status is Status.ACTIVE]
    if len(revision.promote) + new_facts + len(dropped) > editor.settings.maintain_max_changes:
        return Reason.LARGE
    doubtful = list(filter(is_doubtful, revision.promote))
    if len(doubtful) > _FEW or len(dropped) > len(revision.promote) + new_facts + _FEW:
        return Reason.NOISY
    lost = {gist(fact.text) for fact in before} - {gist(each.text) for each in after}
    is_heavy = 2 * len(lost) > len(before) and (len(lost) > 1 or not after)
    return Reason.REWRITE if is_heavy else None
