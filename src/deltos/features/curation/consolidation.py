"""Consolidation without a model: drop repeated candidates, promote sure ones, start a card."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import islice

from ...memory import facts
from ...memory.cards import MAX_CARD_CHARS, MAX_CARD_LINES
from ...memory.facts import NewFact
from ...model.people import ASSISTANT, OWNER, Audience
from ...model.records import MIRROR_SOURCE, Record, Status
from ...model.refs import DEFAULT_WORKSPACE
from ...store.changeset import Changeset
from ...store.gate import Gate
from ...store.rows import LIST, as_list
from ...text.threats import threat
from . import held
from .editing import Editor
from .grounding import gist, is_doubtful, taken_back
from .packets import confidence_of
from .pairs import FactScope
from .revisions import Revision, carry_out

_SURE = 0.9
_CARD_KINDS = ("identity", "personal", "preference", "relation")


@dataclass(frozen=True, slots=True)
class Consolidated:
    revision: Revision
    card: list[str]
    active: int
    candidates: int
    held: str | None


def pairs(gate: Gate, *, by_observer: bool) -> list[FactScope]:
    """Each that has a card, or an active or candidate fact, which the viewer sees."""
    person = gate.people.person
    found = {
        (person(subject), person(observer or ASSISTANT) if by_observer else "")
        for subject, observer, _ in standing_groups(gate)
    }
    return [FactScope(subject, observer or None) for subject, observer in sorted(found)]


def standing_groups(gate: Gate) -> list[tuple[str, str | None, Audience]]:
    """Every subject, observer and audience that a fact or card line in use has."""
    seen = "" if gate.audiences is None else f"AND audience IN {LIST}"
    found = gate.db.execute(
        f"""SELECT DISTINCT subject, observer, audience FROM versions
            WHERE kind <> 'message' AND kind IN ('fact', 'card') AND standing = 0
              AND status IN ('active', 'candidate') AND +subject IS NOT NULL AND +workspace = ?
              {seen}""",
        [DEFAULT_WORKSPACE, *([] if gate.audiences is None else [as_list(gate.audiences)])],
    )
    return [(subject, observer, Audience(audience)) for subject, observer, audience in found]


def consolidate(
    change: Changeset, editor: Editor, pair: FactScope, *, promote: bool, limit: int
) -> Consolidated:
    """Look at the latest `limit` active and candidate facts. The card never outgrows its size."""
    gate = change.gate
    lines = pair.card(gate)
    active = list(islice(pair.facts(gate, Status.ACTIVE), limit))
    candidates = list(islice(pair.facts(gate, Status.CANDIDATE), limit))
    known: dict[str, list[Audience]] = defaultdict(list)
    for record in (*lines, *active):
        known[gist(record.text)].append(record.audience)
    promoted, repeated = [], []
    for fact in filter(gate.owns, candidates):
        # A private fact is no reason to drop the same words from a wider audience.
        if any(gate.people.within(fact.audience, wide) for wide in known[gist(fact.text)]):
            repeated.append(fact)
        elif promote and _is_sure(fact) and _may_stand(change, fact):
            promoted.append(fact)
            known[gist(fact.text)].append(fact.audience)
    wanted, drafts = list(promoted), []
    if active and not lines:
        name = _name_fact(change, editor, pair)
        drafts = [fact for fact in name if fact.status is not Status.ACTIVE]
        wanted += name + [
            fact
            for fact in filter(gate.owns, active)
            if _is_sure(fact) and fact.details.category in _CARD_KINDS
            if fact.source != MIRROR_SOURCE
        ]
    revision = Revision(
        pair=pair,
        promote=promoted,
        supersede=repeated,
        drafts=drafts,
        additions=_fitting(lines, wanted),
    )
    held_id = None
    if editor.must_wait and (promoted or revision.additions):
        held_id = held.hold(change, revision, held.Reason.APPROVAL)
    else:
        carry_out(change, revision)
    card = [line.text for line in lines]
    return Consolidated(revision, card, len(active), len(candidates), held_id)


def _is_sure(fact: Record) -> bool:
    return confidence_of(fact) >= _SURE and not is_doubtful(fact)


def _may_stand(change: Changeset, fact: Record) -> bool:
    subject = fact.subject or fact.author
    return not (threat(fact.text) or taken_back(change, fact.text, subject, fact.at))


def _name_fact(change: Changeset, editor: Editor, pair: FactScope) -> list[Record]:
    """The line that opens a new card, if the person has a name and the card is the viewer's."""
    gate, viewer = change.gate, change.gate.viewer
    name = gate.people.name(pair.subject)
    text = f"Name: {name}"
    is_theirs = viewer.is_operator or gate.people.same(viewer.person, pair.subject)
    if not is_theirs or name.lower() == OWNER or threat(text):
        return []
    if taken_back(change, text, pair.subject):
        return []
    claim = NewFact(
        text=text,
        subject=(viewer.person or pair.subject),
        audience=pair.home(gate),
        author=editor.author,
        observer=pair.observer or ASSISTANT,
        category="identity",
        source="card",
        status=Status.PENDING if editor.must_wait else Status.ACTIVE,
    )
    return [facts.save(change, claim)]


def _fitting(lines: list[Record], wanted: list[Record]) -> list[Record]:
    taken = {gist(line.text): line for line in lines}
    room = MAX_CARD_CHARS - sum(len(line.text) for line in lines)
    additions: list[Record] = []
    for fact in wanted:
        has_room = len(lines) + len(additions) < MAX_CARD_LINES and len(fact.text) <= room
        if has_room and gist(fact.text) not in taken:
            taken[gist(fact.text)] = fact
            room -= len(fact.text)
            additions.append(fact)
    return additions
