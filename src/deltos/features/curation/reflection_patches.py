"""Checking and applying a reflection: candidate facts with their evidence, and a summary."""

from collections.abc import Mapping
from dataclasses import dataclass

from ...memory import facts
from ...memory.facts import NewFact
from ...model.people import ASSISTANT, SessionInfo
from ...model.records import Kind, Record, Status, VersionState
from ...store import rows
from ...store.changeset import Changeset
from ...store.gate import Gate, Selection
from ...text.folding import normalise
from .editing import Editor, Outcome
from .grounding import drawn_before, taken_back, topic
from .packets import Shown
from .pairs import resolved
from .patches import CandidateFact, ReflectionPatch, Refused, Stale, Summary
from .reflection import advance, reflected_through


@dataclass(frozen=True, slots=True)
class _Window:
    session: SessionInfo
    observer: str
    #: The messages that may be cited, by id.
    messages: Mapping[int, Record]
    is_packet: bool

    def cited(self, ids: list[int]) -> list[Record]:
        where = "the packet's window" if self.is_packet else f"the session {self.session.id}"
        if missing := [each for each in ids if each not in self.messages]:
            raise Refused(f"message {missing[0]} is not in {where}")
        return [self.messages[each] for each in sorted(set(ids))]


def apply(
    change: Changeset, editor: Editor, patch: ReflectionPatch, shown: Shown | None
) -> Outcome:
    """A fact that was taken back is left out, not refused: the model cannot know of it."""
    gate = change.gate
    window = _window(gate, patch, shown)
    errors, claims, ends = list[str](), list[NewFact](), None
    for place, fact in enumerate(patch.new_candidate_facts):
        try:
            claims.append(_claim(gate, editor, window, fact))
        except Refused as refusal:
            errors.append(f"new_candidate_facts[{place}]: {refusal}")
    try:
        ends = patch.session_summary and _ends(window, patch.session_summary)
    except Refused as refusal:
        errors.append(f"session_summary: {refusal}")
    if errors:
        raise Refused(*errors)
    added, skipped = set(), []
    for place, claim in enumerate(claims):
        said = max((message.at for message in claim.evidence), default=None)
        how = taken_back(change, claim.text, claim.subject, said)
        if how := how or drawn_before(gate, claim.text, claim.subject, claim.evidence):
            skipped.append(f"new_candidate_facts[{place}] repeats one that was {how}")
            continue
        change.people.ensure(window.observer)
        if change.wrote(saved := facts.save(change, claim)):
            added.add(saved.name)
    summarised = False
    if patch.session_summary and ends:
        summarised = _summarise(change, editor, window, patch.session_summary, ends)
    if window.is_packet and window.messages:
        last = ends[1].id if ends and not editor.unattended else max(window.messages)
        advance(change, window.session.id, min(window.messages), last)
    writes = {"candidate_facts_added": len(added), "summaries_added": int(summarised)}
    return Outcome(writes, skipped=skipped)


def _window(gate: Gate, patch: ReflectionPatch, shown: Shown | None) -> _Window:
    if shown is None or shown.session is None:
        if not (patch.session_id and patch.observer_peer_id):
            raise Refused("session_id and observer_peer_id are required, or a packet_id")
        session = gate.session(patch.session_id)
        said = gate.select(Selection(kinds=[Kind.MESSAGE], session=session.id))
        observer = gate.people.require(patch.observer_peer_id)
        return _Window(session, observer, {message.id: message for message in said}, False)
    observer = shown.observer or ASSISTANT
    if patch.session_id not in (None, shown.session):
        raise Refused(f"session_id must be {shown.session}")
    if not gate.people.same(patch.observer_peer_id or observer, observer):
        raise Refused(f"observer_peer_id must be {gate.people.person(observer)}")
    if reflected_through(gate, shown.session) != shown.reflected:
        raise Stale("the session was reflected on")
    messages = gate.serve(shown.messages)
    known = gate.by_versions(shown.facts)
    if len(messages) < len(shown.messages) or any(_is_taken_back(gate, r) for r in known):
        raise Stale("something was taken back")
    return _Window(gate.session(shown.session), observer, messages, True)


def _is_taken_back(gate: Gate, record: Record) -> bool:
    latest = gate.head(record)
    return latest is None or latest.basis != record.basis or latest.status is Status.RETRACTED


def _claim(gate: Gate, editor: Editor, window: _Window, fact: CandidateFact) -> NewFact:
    people, subject = gate.people, fact.subject_peer_id
    present = {member.handle for member in people.members(window.session.id)}
    present |= {message.author for message in window.messages.values()}
    handle = next((each for each in sorted(present) if people.same(each, subject)), None)
    if handle is None or people.same(subject, window.observer):
        raise Refused(f"{subject} is not a participant of this session, or is its observer")
    evidence = window.cited(fact.evidence_message_ids)
    audience = window.session.audience
    if evidence or window.is_packet:
        own = _own_words(gate, window, fact, evidence)
        handle, audience = own.author, own.audience
        if len({resolved(people, message.audience) for message in evidence}) > 1:
            raise Refused("its evidence comes from two audiences")
    return NewFact(
        text=fact.content,
        subject=handle,
        audience=audience,
        author=editor.author,
        observer=window.observer,
        category=fact.kind,
        confidence=fact.confidence,
        source=fact.source,
        status=Status.CANDIDATE,
        evidence=evidence,
        session=window.session.id,
    )


def _own_words(gate: Gate, window: _Window, fact: CandidateFact, evidence: list[Record]) -> Record:
    """The subject's latest message among `evidence`.

    Citing their "ok" does not make what others said their own. A fact that shares no term
    with anyone passes, since it may be in another language than the talk.
    """
    subject = fact.subject_peer_id
    own = [m for m in evidence if m.role == "user" and gate.people.same(m.author, subject)]
    wanted = topic(fact.content) - topic(gate.people.name(subject))
    if own and not any(wanted & topic(message.text) for message in own):
        others = (m for m in window.messages.values() if not gate.people.same(m.author, subject))
        own = [] if any(wanted & topic(message.text) for message in others) else own
    if not own:
        raise Refused(f"evidence_message_ids must name a message in which {subject} says so")
    return own[-1]


def _ends(window: _Window, summary: Summary) -> tuple[Record, Record]:
    first, last = summary.covered_from_message_id, summary.covered_to_message_id
    if window.is_packet and window.messages:
        first, last = first or min(window.messages), last or max(window.messages)
    if first is None or last is None:
        raise Refused("covered_from_message_id and covered_to_message_id are required")
    if first > last:
        raise Refused("covered_from_message_id is after covered_to_message_id")
    cited = window.cited([first, last])
    return cited[0], cited[-1]


def _summarise(
    change: Changeset,
    editor: Editor,
    window: _Window,
    summary: Summary,
    ends: tuple[Record, Record],
) -> bool:
    """Whether a summary was added. It is not if the session has, or had, one in these words."""
    for old in rows.select(change.db, "session = ? AND kind = 'summary'", window.session.id):
        is_lost = old.state is VersionState.FORGOTTEN
        same_span = facts.covered(change.gate, old) == (ends[0].id, ends[1].id)
        if same_span and (normalise(old.text) == normalise(summary.content) or is_lost):
            if is_lost and window.is_packet:
                continue  # This one was written without seeing what was forgotten.
            return False
    if not window.is_packet and rows.first(
        change.db,
        "session = ? AND kind = 'message' AND standing = 3 AND id BETWEEN ? AND ?",
        *(window.session.id, ends[0].id, ends[1].id),
    ):
        raise Refused("session_summary: it spans a forgotten message, so it needs a new packet_id")
    # It may repeat any message that was shown, so it has to fall with each of them.
    if editor.unattended:
        ends = window.messages[min(window.messages)], window.messages[max(window.messages)]
    written = facts.add_summary(
        change,
        window.session,
        summary.content,
        author=editor.author,
        covers=ends,
        model=summary.model,
    )
    if editor.must_wait:
        change.revise(written, status=Status.PENDING)
    return True
