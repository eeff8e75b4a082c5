"""Drawing candidate facts and a summary from a session's messages: the packet and its patch."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice, takewhile

from ...memory import facts
from ...memory.facts import NewFact
from ...model.people import ASSISTANT, PeerKind, SessionInfo
from ...model.records import Kind, Record, Status, VersionState
from ...store import curation_state
from ...store.changeset import Changeset
from ...store.gate import Gate, Selection, Served
from ...text.folding import normalise
from .grounding import earlier_extraction_outcome, term_set, withdrawal_reason
from .packets import (
    FactScope,
    Packet,
    PacketLayout,
    PacketSnapshot,
    Review,
    Row,
    canonical_audience,
    json_size,
    rows_within,
)
from .patches import (
    CandidateFact,
    Editor,
    PatchOutcome,
    PatchRefused,
    ProposedSummary,
    ReflectionPatch,
    StalePacket,
)

_FACTS_SHOWN = 25
_MAX_MEMBERS = 50
_MAX_MESSAGES = 1000


@dataclass(frozen=True, slots=True)
class _PersonContext:
    card: list[str]
    facts: list[Row]
    versions: list[str]


def next_messages(gate: Gate, session: str, after: int, limit: int) -> list[Served]:
    """Return a session's messages after the id `after`, up to where the audience changes."""
    said = gate.select(
        Selection(kinds=[Kind.MESSAGE], session=session, after_id=after, limit=limit)
    )
    audiences = [canonical_audience(gate.people, message.audience) for message in said]
    return said[: len(list(takewhile(lambda audience: audience == audiences[0], audiences)))]


class ReflectionPacketBuilder:
    """Builds packets on one snapshot. What is known of a person is read once for all of them."""

    def __init__(self, gate: Gate, layout: PacketLayout, observer: str | None = None) -> None:
        self._gate = gate
        self._layout = layout
        self._observer = observer
        self._known: dict[tuple[FactScope, int], _PersonContext] = {}

    def packet(self, session: Row, *, since: int | None = None, max_messages: int = 100) -> Packet:
        """Build a packet of a session's next messages, with their audience's cards and facts.

        `session` is the row that the packet shows, and needs an `id`.
        """
        gate, layout, session_id = self._gate, self._layout, session["id"]
        audience = gate.session(session_id).audience
        reflected = curation_state.reflected_through(gate, session_id)
        since = reflected if since is None else since
        said = next_messages(gate, session_id, since, min(max_messages, _MAX_MESSAGES))
        audience = said[0].audience if said else audience
        participants = _participants(gate, session_id)
        observer = gate.people.person(self._observer or ASSISTANT)
        present = [row["peer_id"] for row in participants]
        present += [gate.people.person(message.author) for message in said]
        subjects = [peer for peer in dict.fromkeys(present) if peer != observer]
        # Cards and facts each get a sixth of the packet at most.
        share = layout.budget // (6 * max(1, len(subjects)))
        known = {s: self._about(FactScope(s, self._observer, audience), share) for s in subjects}
        content: Row = {
            "session": session,
            "observer_peer_id": observer,
            "since_message_id": since,
            "participants": participants,
            "current_cards": {subject: about.card for subject, about in known.items()},
            "existing_facts": {subject: about.facts for subject, about in known.items()},
        }
        rows = (layout.message(gate, message) for message in said)
        messages = rows_within(rows, layout.budget - json_size(content))
        shown = PacketSnapshot(
            observer=self._observer,
            session=session_id,
            messages=[message.id for message in said[: len(messages)]],
            facts=[version for about in known.values() for version in about.versions],
            reflected=reflected,
        )
        return Packet(Review.REFLECTION, content | {"message_window": messages}, shown)

    def _about(self, scope: FactScope, share: int) -> _PersonContext:
        if (scope, share) not in self._known:
            gate = self._gate
            lines = scope.card(gate)
            facts = list(islice(scope.facts(gate, Status.ACTIVE), _FACTS_SHOWN))
            card = [
                row["content"] for row in rows_within(({"content": r.text} for r in lines), share)
            ]
            rows = rows_within((self._layout.fact(gate, fact) for fact in facts), share)
            versions = [record.version for record in (*lines[: len(card)], *facts[: len(rows)])]
            self._known[scope, share] = _PersonContext(card, rows, versions)
        return self._known[scope, share]


def _participants(gate: Gate, session: str) -> list[Row]:
    found: dict[str, Row] = {}
    for member in gate.people.members(session)[:_MAX_MEMBERS]:
        peer = gate.people.find(member.handle)
        found[gate.people.person(member.handle)] = {
            "session_id": session,
            "peer_id": gate.people.person(member.handle),
            "role": member.role,
            "display_name": gate.people.name(member.handle)[:100],
            "kind": peer.kind if peer else PeerKind.HUMAN,
        }
    return sorted(found.values(), key=lambda row: (row["role"], row["display_name"].casefold()))


@dataclass(frozen=True, slots=True)
class CitableMessages:
    """The messages that a patch may cite as evidence, and the session that they are from."""

    session: SessionInfo
    observer: str
    #: The messages that may be cited, by id.
    messages: Mapping[int, Record]
    is_packet: bool

    def cited(self, ids: list[int]) -> list[Record]:
        where = "the packet's window" if self.is_packet else f"the session {self.session.id}"
        if missing := [each for each in ids if each not in self.messages]:
            raise PatchRefused(f"message {missing[0]} is not in {where}")
        return [self.messages[each] for each in sorted(set(ids))]


def apply_reflection_patch(
    change: Changeset, editor: Editor, patch: ReflectionPatch, shown: PacketSnapshot | None
) -> PatchOutcome:
    """Check and save a reflection's candidate facts and summary.

    A fact that was withdrawn before is left out, not refused: the model cannot know of it.
    """
    gate = change.gate
    window = _window(gate, patch, shown)
    errors, claims, ends = list[str](), list[NewFact](), None
    for place, fact in enumerate(patch.new_candidate_facts):
        try:
            claims.append(checked_candidate(gate, editor, window, fact))
        except PatchRefused as refusal:
            errors.append(f"new_candidate_facts[{place}]: {refusal}")
    try:
        ends = patch.session_summary and _summary_span(window, patch.session_summary)
    except PatchRefused as refusal:
        errors.append(f"session_summary: {refusal}")
    if errors:
        raise PatchRefused(*errors)
    added, skipped = set(), []
    for place, claim in enumerate(claims):
        if how := reason_to_skip(change, claim):
            skipped.append(f"new_candidate_facts[{place}] repeats one that was {how}")
            continue
        change.people.ensure(window.observer)
        if change.wrote(saved := facts.save(change, claim)):
            added.add(saved.name)
    summarised = False
    if patch.session_summary and ends:
        summarised = save_summary(change, editor, window, patch.session_summary, ends)
    if window.is_packet and window.messages:
        last = ends[1].id if ends and not editor.unattended else max(window.messages)
        curation_state.advance_reflection(change, window.session.id, min(window.messages), last)
    writes = {"candidate_facts_added": len(added), "summaries_added": int(summarised)}
    return PatchOutcome(writes, skipped=skipped)


def _window(gate: Gate, patch: ReflectionPatch, shown: PacketSnapshot | None) -> CitableMessages:
    if shown is None or shown.session is None:
        if not (patch.session_id and patch.observer_peer_id):
            raise PatchRefused("session_id and observer_peer_id are required, or a packet_id")
        session = gate.session(patch.session_id)
        said = gate.select(Selection(kinds=[Kind.MESSAGE], session=session.id))
        observer = gate.people.require(patch.observer_peer_id)
        return CitableMessages(session, observer, {message.id: message for message in said}, False)
    observer = shown.observer or ASSISTANT
    if patch.session_id not in (None, shown.session):
        raise PatchRefused(f"session_id must be {shown.session}")
    if not gate.people.same(patch.observer_peer_id or observer, observer):
        raise PatchRefused(f"observer_peer_id must be {gate.people.person(observer)}")
    if curation_state.reflected_through(gate, shown.session) != shown.reflected:
        raise StalePacket("the session was reflected on")
    messages = gate.serve(shown.messages)
    known = gate.by_versions(shown.facts)
    if len(messages) < len(shown.messages) or any(is_taken_back(gate, r) for r in known):
        raise StalePacket("something was taken back")
    return CitableMessages(gate.session(shown.session), observer, messages, True)


def reason_to_skip(change: Changeset, claim: NewFact) -> str | None:
    """Say how the same fact was withdrawn before, or return `None` if it may be saved."""
    said = max((message.at for message in claim.evidence), default=None)
    how = withdrawal_reason(change, claim.text, claim.subject, said)
    return how or earlier_extraction_outcome(change.gate, claim.text, claim.subject, claim.evidence)


def is_taken_back(gate: Gate, record: Record) -> bool:
    """Say whether a record was corrected, retracted or forgotten since this version."""
    latest = gate.head(record)
    return latest is None or latest.basis != record.basis or latest.status is Status.RETRACTED


def checked_candidate(
    gate: Gate, editor: Editor, window: CitableMessages, fact: CandidateFact
) -> NewFact:
    """Return `fact` ready to be saved, or raise `PatchRefused` unless its subject said it."""
    people, subject = gate.people, fact.subject_peer_id
    present = {member.handle for member in people.members(window.session.id)}
    present |= {message.author for message in window.messages.values()}
    handle = next((each for each in sorted(present) if people.same(each, subject)), None)
    if handle is None or people.same(subject, window.observer):
        raise PatchRefused(f"{subject} is not a participant of this session, or is its observer")
    evidence = window.cited(fact.evidence_message_ids)
    audience = window.session.audience
    if evidence or window.is_packet:
        own = _subjects_message(gate, window, fact, evidence)
        handle, audience = own.author, own.audience
        if len({canonical_audience(people, message.audience) for message in evidence}) > 1:
            raise PatchRefused("its evidence comes from two audiences")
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
        applies_to=fact.applies_to,
        importance=fact.importance,
    )


def _subjects_message(
    gate: Gate, window: CitableMessages, fact: CandidateFact, evidence: list[Record]
) -> Record:
    """Return the subject's latest message among `evidence`, or refuse the fact.

    Citing their "ok" does not make what others said their own. A fact that shares no term
    with anyone passes, since it may be in another language than the conversation.
    """
    subject = fact.subject_peer_id
    own = [m for m in evidence if m.role == "user" and gate.people.same(m.author, subject)]
    wanted = term_set(fact.content) - term_set(gate.people.name(subject))
    if own and not any(wanted & term_set(message.text) for message in own):
        others = (m for m in window.messages.values() if not gate.people.same(m.author, subject))
        own = [] if any(wanted & term_set(message.text) for message in others) else own
    if not own:
        raise PatchRefused(f"evidence_message_ids must name a message in which {subject} says so")
    return own[-1]


def _summary_span(window: CitableMessages, summary: ProposedSummary) -> tuple[Record, Record]:
    first, last = summary.covered_from_message_id, summary.covered_to_message_id
    if window.is_packet and window.messages:
        first, last = first or min(window.messages), last or max(window.messages)
    if first is None or last is None:
        raise PatchRefused("covered_from_message_id and covered_to_message_id are required")
    if first > last:
        raise PatchRefused("covered_from_message_id is after covered_to_message_id")
    cited = window.cited([first, last])
    return cited[0], cited[-1]


def save_summary(
    change: Changeset,
    editor: Editor,
    window: CitableMessages,
    summary: ProposedSummary,
    ends: tuple[Record, Record],
) -> bool:
    """Add the summary unless the session has, or had, the same one. Say whether it was added."""
    for old in curation_state.summary_versions(change, window.session.id):
        is_lost = old.state is VersionState.FORGOTTEN
        same_span = facts.covered(change.gate, old) == (ends[0].id, ends[1].id)
        if same_span and (normalise(old.text) == normalise(summary.content) or is_lost):
            if is_lost and window.is_packet:
                continue  # This one was written without seeing what was forgotten.
            return False
    if not window.is_packet and curation_state.spans_forgotten_message(
        change.gate, window.session.id, ends[0].id, ends[1].id
    ):
        raise PatchRefused(
            "session_summary: it spans a forgotten message, so it needs a new packet_id"
        )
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
