"""Deciding how one person's facts and card change: by a reviewer's patch, or by fixed rules."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

from ...memory import facts
from ...memory.cards import MAX_CARD_CHARS, MAX_CARD_LINES, check_size
from ...memory.facts import NewFact
from ...model.errors import Forbidden
from ...model.people import ASSISTANT, OWNER, Audience
from ...model.records import MIRROR_SOURCE, Kind, Record, Status
from ...store import curation_state
from ...store.changeset import Changeset
from ...store.gate import ANY_STATUS, Gate
from ...text.quoting import quote, shorten
from ...text.threats import threat
from .grounding import (
    FactResolver,
    ResolvedFact,
    dedup_key,
    is_low_trust,
    term_set,
    withdrawal_reason,
)
from .packets import FactScope, PacketSnapshot, confidence_of
from .patches import (
    CandidatePatch,
    CardPatch,
    ConsolidationPatch,
    Editor,
    MigrationPatch,
    PatchOutcome,
    PatchRefused,
    ProposedFact,
    ProposedText,
    ScopedPatch,
    StalePacket,
    StatusPatch,
    duplicate_positions,
)
from .revisions import DeferralReason, Revision, apply_revision, defer_revision

_NOISE_ALLOWANCE = 3

_MIN_CONFIDENCE = 0.9
_CARD_KINDS = ("identity", "personal", "preference", "relation")


@dataclass(frozen=True, slots=True, kw_only=True)
class PatchActions:
    """What a patch of any of the four kinds asks for."""

    promote: Sequence[str] = ()
    supersede: Sequence[str] = ()
    #: For a superseded fact, the one that replaces it, if the patch says so.
    successors: Mapping[str, str] = field(default_factory=dict)
    retract: Sequence[str] = ()
    only_candidates: bool = False
    new_facts: Sequence[ProposedFact] = ()
    card: Sequence[ProposedText] | None = None
    additions: Sequence[ProposedText] = ()


@dataclass(frozen=True, slots=True)
class RevisionResult:
    """A revision that was applied or deferred, with the counts that its patch reports."""

    revision: Revision
    lines_before: int
    facts_added: int
    deferred_id: str | None


def apply_fact_patch(
    change: Changeset, editor: Editor, patch: ScopedPatch, shown: PacketSnapshot | None
) -> PatchOutcome:
    """Check and apply a consolidation, candidate, card or migration patch."""
    gate = change.gate
    scope, actions = _scope_of(gate, patch, shown), _actions_of(patch)
    done = revise(change, editor, scope, actions, shown)
    made = Revision(scope=scope) if done.deferred_id else done.revision
    writes: dict[str, Any] = {"card_replaced": made.card is not None or bool(made.additions)}
    if isinstance(patch, CardPatch):
        writes |= {"before_count": done.lines_before, "after_count": len(scope.card(gate))}
    else:
        writes |= {
            "facts_promoted": len(made.promote),
            "facts_superseded": len(made.supersede),
            "facts_retracted": len(made.retract),
        }
    if isinstance(patch, ConsolidationPatch):
        writes["facts_added"] = 0 if done.deferred_id else done.facts_added
    texts = [s.content for s in (*actions.new_facts, *(actions.card or ()), *actions.additions)]
    skipped = [f"a line waits for approval: it {why}" for why in map(threat, texts) if why]
    return PatchOutcome(writes, done.deferred_id, skipped)


def revise(
    change: Changeset,
    editor: Editor,
    scope: FactScope,
    actions: PatchActions,
    shown: PacketSnapshot | None = None,
) -> RevisionResult:
    """Make the change, or defer it to the owner. Raise `PatchRefused` with every fault found."""
    gate, errors = change.gate, list[str]()
    lines = scope.card(gate)
    before = [facts.fact_behind(gate, line) for line in lines]
    writes_text = bool(actions.new_facts or actions.additions) or actions.card is not None
    if writes_text:
        _require_own_card(gate, scope)
    offered = _still_as_shown(gate, shown, lines, writes_text) if shown else None
    revision = _status_changes(change, scope, actions, offered, errors)
    revision = replace(revision, successors=actions.successors or _updates(gate, revision))
    leaving = {fact.name for fact in (*revision.supersede, *revision.retract)}
    active = [fact for fact in offered or () if fact.status is Status.ACTIVE]
    if offered is None:
        cited = (*actions.new_facts, *(actions.card or ()), *actions.additions)
        found = (_stored(gate, scope, name) for each in cited for name in each.fact_ids)
        active = [fact for fact in found if fact and fact.status is Status.ACTIVE]
    untrue = {fact.name for fact in revision.retract}
    known = [f for f in (*before, *revision.promote, *active) if f.name not in untrue]
    resolver = FactResolver(change, editor, scope, known, leaving, offered is not None)
    new_facts = _resolved(resolver, actions.new_facts, "new_facts", errors)
    card = _resolved(resolver, actions.card or (), "card_replace", errors)
    additions = _resolved(resolver, actions.additions, "card_additions", errors)
    if errors:
        raise PatchRefused(*errors)
    staying = [fact for fact in before if fact.name not in leaving]
    after = [*(staying if actions.card is None else card), *additions]
    if actions.card is not None or additions:
        check_size(list({dedup_key(each.text): each.text for each in after}.values()))
    reason = _reason_to_wait(editor, revision, len(new_facts), staying, after)
    drafts: dict[str, Record] = {}

    def saved(resolved: Sequence[ResolvedFact]) -> list[Record]:
        return [_save(change, each, drafts if reason else None) for each in resolved]

    added = sum(map(change.wrote, saved(new_facts)))
    card_facts = None if actions.card is None else saved(card)
    revision = replace(revision, card=card_facts, additions=saved(additions))
    revision = replace(revision, drafts=list(drafts.values()))
    acts = revision.promote or revision.supersede or revision.retract or drafts
    if reason and (acts or revision.changes_card(before)):
        return RevisionResult(revision, len(lines), added, defer_revision(change, revision, reason))
    apply_revision(change, revision)
    return RevisionResult(revision, len(lines), added, None)


def _scope_of(gate: Gate, patch: ScopedPatch, shown: PacketSnapshot | None) -> FactScope:
    people = gate.people
    if shown and shown.subject:
        scope = FactScope(shown.subject, shown.observer, Audience(shown.audience or "") or None)
    elif patch.subject_peer_id and patch.observer_peer_id:
        scope = FactScope(
            people.require(patch.subject_peer_id), people.require(patch.observer_peer_id)
        )
    else:
        raise PatchRefused("subject_peer_id and observer_peer_id are required, or a packet_id")
    parts = [patch.candidate_patch, patch.card_patch] if isinstance(patch, MigrationPatch) else []
    for part in (patch, *parts):
        for key, named, meant in (
            ("subject_peer_id", part.subject_peer_id, scope.subject),
            ("observer_peer_id", part.observer_peer_id, scope.observer or ASSISTANT),
        ):
            if named and not people.same(named, meant):
                raise PatchRefused(f"{key} must be {people.person(meant)}")
    return scope


def _actions_of(patch: ScopedPatch) -> PatchActions:
    if isinstance(patch, MigrationPatch):
        # The card patch comes second and is the whole card, so it overrules any additions.
        card = patch.card_patch.card_replace
        return replace(_actions_of(patch.candidate_patch), card=card, additions=())
    if isinstance(patch, CardPatch):
        return PatchActions(card=patch.card_replace)
    assert isinstance(patch, StatusPatch)
    actions = PatchActions(
        promote=patch.promote_fact_ids,
        supersede=patch.supersede_fact_ids,
        retract=patch.retract_fact_ids,
    )
    if isinstance(patch, CandidatePatch):
        return replace(actions, only_candidates=True, additions=patch.card_additions)
    assert isinstance(patch, ConsolidationPatch)
    return replace(actions, new_facts=patch.new_facts, card=patch.card_replace)


def _require_own_card(gate: Gate, scope: FactScope) -> None:
    theirs = any(gate.people.same(scope.subject, who) for who in (gate.viewer.person, ASSISTANT))
    if not (gate.viewer.is_operator or theirs):
        raise Forbidden("you can only write the card and new facts of the person speaking")


def _still_as_shown(
    gate: Gate, shown: PacketSnapshot, lines: Sequence[Record], writes_text: bool
) -> list[Record]:
    """Return the packet's unchanged facts. New text needs all, as it might restate any."""
    if [line.version for line in lines] != list(shown.card):
        raise StalePacket("the card has changed")
    stored = gate.by_versions(shown.facts)
    current = [fact for fact in stored if gate.refusal(fact, ANY_STATUS) is None]
    if writes_text and len(current) < len(shown.facts):
        raise StalePacket("a fact has changed")
    return current


def _status_changes(
    change: Changeset,
    scope: FactScope,
    actions: PatchActions,
    offered: Sequence[Record] | None,
    errors: list[str],
) -> Revision:
    gate = change.gate
    names = [*actions.promote, *actions.supersede, *actions.retract]
    errors += [f"fact {names[place]} is named twice" for place in duplicate_positions(names)]
    by_name = {fact.name: fact for fact in offered or ()}

    def checked(wanted: Sequence[str], status: Status) -> list[Record]:
        found = []
        for name in wanted:
            fact = _stored(gate, scope, name) if offered is None else by_name.get(name)
            if fact is None or not scope.contains(gate, fact):
                missing = (
                    "this pair has none" if offered is None else "not in the packet, or changed"
                )
                errors.append(f"unknown fact id: {name} ({missing})")
            elif fault := _objection(change, fact, status, actions.only_candidates):
                errors.append(f"fact {name} {fault}")
            elif fact.status is not status:
                found.append(fact)
        return found

    return Revision(
        scope=scope,
        promote=checked(actions.promote, Status.ACTIVE),
        supersede=checked(actions.supersede, Status.SUPERSEDED),
        retract=checked(actions.retract, Status.RETRACTED),
    )


def _stored(gate: Gate, scope: FactScope, name: str) -> Record | None:
    fact = gate.current(name)
    is_known = fact and fact.kind is Kind.FACT and gate.text_for_history(fact)
    return fact if fact and is_known and scope.contains(gate, fact) else None


def _updates(gate: Gate, revision: Revision) -> dict[str, str]:
    """Pair each superseded active fact with the newer promoted one that is most like it.

    A fact that the newer one only repeats or extends is a duplicate, and has not ended.
    """
    framing = term_set(f"user {gate.people.name(revision.scope.subject)}")
    found = {}
    for old in (fact for fact in revision.supersede if fact.status is Status.ACTIVE):
        held = term_set(old.text) - framing
        newer = (new for new in revision.promote if new.at >= old.at)
        shared = {new.name: len(held & term_set(new.text)) for new in newer}
        if 0 < max(shared.values(), default=0) < len(held):
            found[old.name] = max(shared, key=shared.__getitem__)
    return found


def _objection(
    change: Changeset, fact: Record, status: Status, only_candidates: bool
) -> str | None:
    """Return why `fact` may not be given `status`, or `None` if it may."""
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
        if how := withdrawal_reason(change, fact.text, fact.subject or fact.author, fact.at):
            return f"repeats one that was {how}"
    return None


def _resolved(
    resolver: FactResolver, given: Sequence[ProposedText], key: str, errors: list[str]
) -> list[ResolvedFact]:
    for place in duplicate_positions([dedup_key(each.content) for each in given]):
        errors.append(f"{key} repeats {quote(shorten(given[place].content, 80))}")
    found: list[ResolvedFact] = []
    for each in given:
        try:
            resolved = resolver.resolve(each)
        except PatchRefused as refusal:
            errors += [f"{key}: {error}" for error in refusal.errors]
            continue
        if any(isinstance(r, Record) and r.name in resolver.leaving for r in resolved):
            errors.append(f"{key}: {quote(shorten(each.content, 80))} is dropped by this patch")
        found += resolved
    return found


def _save(change: Changeset, resolved: ResolvedFact, drafts: dict[str, Record] | None) -> Record:
    """Save a fact if it is new. With `drafts`, save it as pending and add it to them."""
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
    after: Sequence[ResolvedFact],
) -> DeferralReason | None:
    """Return why the revision needs the owner's approval, or `None` if it does not."""
    if editor.must_wait:
        return DeferralReason.APPROVAL
    if not editor.unattended:
        return None
    dropped = [f for f in (*revision.supersede, *revision.retract) if f.status is Status.ACTIVE]
    if len(revision.promote) + new_facts + len(dropped) > editor.settings.maintain_max_changes:
        return DeferralReason.LARGE
    low_trust = list(filter(is_low_trust, revision.promote))
    if (
        len(low_trust) > _NOISE_ALLOWANCE
        or len(dropped) > len(revision.promote) + new_facts + _NOISE_ALLOWANCE
    ):
        return DeferralReason.NOISY
    lost = {dedup_key(fact.text) for fact in before} - {dedup_key(each.text) for each in after}
    is_heavy = 2 * len(lost) > len(before) and (len(lost) > 1 or not after)
    return DeferralReason.REWRITE if is_heavy else None


@dataclass(frozen=True, slots=True)
class ConsolidationResult:
    """The revision that the rules arrived at, and the card and counts from before it."""

    revision: Revision
    card: list[str]
    active: int
    candidates: int
    deferred_id: str | None


def fact_scopes(gate: Gate, *, by_observer: bool) -> list[FactScope]:
    """Return each scope in which the viewer sees a card, or an active or candidate fact."""
    person = gate.people.person
    found = {
        (person(subject), person(observer or ASSISTANT) if by_observer else "")
        for subject, observer, _ in curation_state.fact_groups(gate)
    }
    return [FactScope(subject, observer or None) for subject, observer in sorted(found)]


def consolidate_by_rule(
    change: Changeset, editor: Editor, scope: FactScope, *, promote: bool, limit: int
) -> ConsolidationResult:
    """Drop repeated candidates, promote confident ones and start a card, without a model.

    Only the latest `limit` active and candidate facts are read. The card keeps to its size.
    """
    gate = change.gate
    lines = scope.card(gate)
    active = list(islice(scope.facts(gate, Status.ACTIVE), limit))
    candidates = list(islice(scope.facts(gate, Status.CANDIDATE), limit))
    known: dict[str, list[Audience]] = defaultdict(list)
    for record in (*lines, *active):
        known[dedup_key(record.text)].append(record.audience)
    promoted, repeated = [], []
    for fact in filter(gate.owns, candidates):
        # A private fact is no reason to drop the same words from a wider audience.
        if any(gate.people.within(fact.audience, wide) for wide in known[dedup_key(fact.text)]):
            repeated.append(fact)
        elif promote and is_promotable(change, fact):
            promoted.append(fact)
            known[dedup_key(fact.text)].append(fact.audience)
    wanted, drafts = list(promoted), []
    if active and not lines:
        name = _name_fact(change, editor, scope)
        drafts = [fact for fact in name if fact.status is not Status.ACTIVE]
        wanted += name + [
            fact
            for fact in filter(gate.owns, active)
            if is_confident(fact) and fact.details.category in _CARD_KINDS
            if fact.source != MIRROR_SOURCE
        ]
    revision = Revision(
        scope=scope,
        promote=promoted,
        supersede=repeated,
        drafts=drafts,
        additions=_card_additions(lines, wanted),
    )
    deferred_id = None
    if editor.must_wait and (promoted or revision.additions):
        deferred_id = defer_revision(change, revision, DeferralReason.APPROVAL)
    else:
        apply_revision(change, revision)
    card = [line.text for line in lines]
    return ConsolidationResult(revision, card, len(active), len(candidates), deferred_id)


def is_confident(fact: Record) -> bool:
    is_rated_high = not fact.details.unrated and confidence_of(fact) >= _MIN_CONFIDENCE
    return is_rated_high and not is_low_trust(fact)


def is_promotable(change: Changeset, fact: Record) -> bool:
    """Say whether the rules promote a candidate: it is sure, harmless and was never withdrawn."""
    subject = fact.subject or fact.author
    return is_confident(fact) and not (
        threat(fact.text) or withdrawal_reason(change, fact.text, subject, fact.at)
    )


def _name_fact(change: Changeset, editor: Editor, scope: FactScope) -> list[Record]:
    """Save the fact that opens a new card, if the person has a name and it is the viewer's card."""
    gate, viewer = change.gate, change.gate.viewer
    name = gate.people.name(scope.subject)
    text = f"Name: {name}"
    is_theirs = viewer.is_operator or gate.people.same(viewer.person, scope.subject)
    if not is_theirs or name.lower() == OWNER or threat(text):
        return []
    if withdrawal_reason(change, text, scope.subject):
        return []
    claim = NewFact(
        text=text,
        subject=(viewer.person or scope.subject),
        audience=scope.default_audience(gate),
        author=editor.author,
        observer=scope.observer or ASSISTANT,
        category="identity",
        source="card",
        status=Status.PENDING if editor.must_wait else Status.ACTIVE,
    )
    return [facts.save(change, claim)]


def _card_additions(lines: list[Record], wanted: list[Record]) -> list[Record]:
    taken = {dedup_key(line.text): line for line in lines}
    room = MAX_CARD_CHARS - sum(len(line.text) for line in lines)
    additions: list[Record] = []
    for fact in wanted:
        has_room = len(lines) + len(additions) < MAX_CARD_LINES and len(fact.text) <= room
        if has_room and dedup_key(fact.text) not in taken:
            taken[dedup_key(fact.text)] = fact
            room -= len(fact.text)
            additions.append(fact)
    return additions
