"""Learning from many conversations in one model call, and adding cues to facts that have none.

The model proposes. Each fact is checked as a reflection's is and saved as a candidate, and rules
decide in the same changeset whether it is promoted.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ...memory import facts
from ...memory.facts import NewFact
from ...model.errors import InvalidInput
from ...model.people import ASSISTANT, Audience
from ...model.records import Kind, Record, Status
from ...store import curation_state
from ...store.changeset import Changeset
from ...store.gate import Gate, Selection
from ...text.frames import is_in_game, pasted
from ...text.quoting import one_line
from .fact_review import PatchActions, is_promotable, revise
from .grounding import dedup_key, related_facts, term_set
from .language_model import CUES_PROMPT, LEARNING_PROMPT, ChatMessage, packet_prompt
from .packets import (
    FactScope,
    PacketSnapshot,
    Row,
    brief_message,
    canonical_audience,
    json_size,
    rows_within,
)
from .patches import (
    CueAnswer,
    Editor,
    LearnedFact,
    LearningAnswer,
    PatchOutcome,
    PatchRefused,
    ProposedSummary,
    ProposedText,
    StalePacket,
    parse_as,
)
from .reflection import (
    CitableMessages,
    checked_candidate,
    is_taken_back,
    next_messages,
    reason_to_skip,
    save_summary,
)

#: The characters of JSON in one packet: for conversations, and for what is known already.
TALK_CHARS, KNOWN_CHARS = 20_000, 10_000
#: This bounds the answer, which holds a fact and its cues for many a short message.
MAX_MESSAGES = 120
MAX_FACTS_TO_CUE = 30

_REPLY_CHARS = 240
_MAX_KNOWN_FACTS = 120
#: A conversation with fewer messages in the packet is its own summary.
_SUMMARY_FROM = 12
#: How far back to look for the start of a game that is still going on.
_GAME_LOOKBACK = 100


@dataclass(frozen=True, slots=True)
class Excerpt:
    """The consecutive messages of one conversation that a packet holds."""

    session: str
    messages: Sequence[Record]
    #: How far the session had been reflected on.
    reflected: int
    #: The ids of the messages that are part of a game or a role-play.
    in_game: frozenset[int]
    rows: Sequence[Row]

    @property
    def span(self) -> tuple[str, int, int]:
        """The session, with the ids of the first and the last message."""
        return self.session, self.messages[0].id, self.messages[-1].id


def next_excerpts(gate: Gate, starts: Mapping[str, int], max_messages: int) -> list[Excerpt]:
    """Fill a packet from sessions, each read from after a message id, and return it oldest first.

    The first session that has a message decides the audience, and other audiences are left out.
    """
    excerpts: list[Excerpt] = []
    audience, room = None, TALK_CHARS
    for session, after in starts.items():
        said = next_messages(gate, session, after, max_messages + 1)
        theirs = canonical_audience(gate.people, said[0].audience) if said else None
        if theirs is None or audience not in (None, theirs):
            continue
        audience, in_game = theirs, _in_game(gate, session, said)
        rows = [_message_row(gate, message, message.id in in_game) for message in said]
        is_whole = len(said) <= max_messages and json_size(rows) <= room
        # A conversation is only split if it is too long for a packet of its own.
        if excerpts and not is_whole:
            break
        rows = rows_within(rows[:max_messages], room)
        reflected = curation_state.reflected_through(gate, session)
        excerpts.append(Excerpt(session, said[: len(rows)], reflected, in_game, rows))
        room, max_messages = room - json_size(rows) - 60, max_messages - len(rows)
        if not is_whole:
            break
    return sorted(excerpts, key=lambda excerpt: (excerpt.messages[0].at, excerpt.messages[0].id))


def _in_game(gate: Gate, session: str, said: Sequence[Record]) -> frozenset[int]:
    earlier = Selection(
        kinds=[Kind.MESSAGE],
        session=session,
        before_id=said[0].id,
        newest_first=True,
        limit=_GAME_LOOKBACK,
    )
    found, is_playing = set(), False
    for message in (*reversed(gate.select(earlier)), *said):
        if message.role == "user":
            is_playing = is_in_game(message.text, was_in_game=is_playing)
            if is_playing:
                found.add(message.id)
    return frozenset(found)


def _message_row(gate: Gate, message: Record, is_game: bool) -> Row:
    """Return a message as the model sees it. A reply has no id, so it cannot be cited."""
    if message.role != "user":
        return {"by": "assistant", "content": one_line(_both_ends(message.text, _REPLY_CHARS))}
    brief = brief_message(gate, message)
    row = {
        "id": message.id,
        "by": brief["peer_id"],
        "content": _both_ends(message.text, TALK_CHARS - 2000),
        "correction": brief.get("correction"),
        "in_game": is_game,
    }
    return {key: value for key, value in row.items() if value}


def _both_ends(text: str, limit: int) -> str:
    """Cut the middle out of a long text: a request or a question stands first or last."""
    return text if len(text) <= limit else f"{text[: limit // 2]} […] {text[-limit // 2 :]}"


@dataclass(frozen=True, slots=True)
class LearningPacket:
    """Conversations of one audience, with what is known of those who speak in them."""

    audience: Audience
    excerpts: Sequence[Excerpt]
    #: The facts that were shown, by the short ids that the model was given for them.
    known: Mapping[str, Record]
    #: Each speaker's card. One that was too long to be shown is missing, and cannot be rewritten.
    cards: Mapping[str, Sequence[Record]]
    content: Row

    @classmethod
    def of(cls, gate: Gate, excerpts: Sequence[Excerpt]) -> "LearningPacket":
        audience, person = excerpts[0].messages[0].audience, gate.people.person
        said = [m for excerpt in excerpts for m in excerpt.messages if m.role == "user"]
        speakers = dict.fromkeys(person(message.author) for message in said)
        known: dict[str, Record] = {}
        cards, people = {}, []
        for speaker in speakers:
            scope, room = FactScope(speaker, None, audience), KNOWN_CHARS // len(speakers)
            row: Row = {"peer_id": speaker, "name": gate.people.name(speaker)[:100]}
            lines = scope.card(gate)
            if json_size(texts := [line.text for line in lines]) <= room // 2:
                cards[speaker], row["card"] = lines, texts
            own = [message for message in said if person(message.author) == speaker]
            related = related_facts(gate, scope, own, _MAX_KNOWN_FACTS)
            rows = rows_within(
                (
                    {
                        "id": f"f{n}",
                        "content": one_line(fact.text),
                        "said": str(gate.day_of(fact.at)),
                    }
                    for n, fact in enumerate(related, len(known) + 1)
                ),
                room - json_size(row),
            )
            known |= {each["id"]: fact for each, fact in zip(rows, related, strict=False)}
            people.append(row | {"known_facts": rows})
        conversations = [
            {"date": f"{gate.local(excerpt.messages[0].at):%Y-%m-%d %a}", "messages": excerpt.rows}
            | ({"summarise_as": f"c{n}"} if len(excerpt.messages) >= _SUMMARY_FROM else {})
            for n, excerpt in enumerate(excerpts, 1)
        ]
        content = {"people": people, "conversations": conversations}
        return cls(audience, excerpts, known, cards, content)

    def prompt(self) -> list[ChatMessage]:
        return packet_prompt(
            LEARNING_PROMPT, {"schema": "deltos.learning-packet.v1", **self.content}
        )

    def apply(self, change: Changeset, editor: Editor, given: Mapping[str, Any]) -> PatchOutcome:
        """Check and save the model's answer.

        A fact or a card that fails a check is left out, so that it does not cost the rest. Raise
        `PatchRefused` if the answer is malformed or all its facts fail, and `StalePacket` if
        something that the model saw was taken back meanwhile.
        """
        gate, answer = change.gate, parse_as(LearningAnswer, given)
        self._require_unchanged(gate)
        claims, skipped = [], []
        for place, fact in enumerate(answer.facts):
            try:
                claims.append((self._checked(gate, editor, fact), fact))
            except PatchRefused as refusal:
                skipped.append(f"facts[{place}]: {refusal}")
        if skipped and not claims:
            raise PatchRefused(*skipped)
        saved: list[tuple[Record, LearnedFact]] = []
        for claim, fact in claims:
            if how := reason_to_skip(change, claim):
                skipped.append(f"a fact repeats one that was {how}")
            else:
                saved.append((self._save(change, claim), fact))
        learned = self._with_rivals(gate, saved)
        cards_refused = 0
        for person in dict.fromkeys([*learned, *self.cards]):
            scope = FactScope(person, None, self.audience)
            is_card_current = person in self.cards and scope.card(gate) == list(self.cards[person])
            is_held = _promote(change, editor, scope, learned.get(person, []))
            if is_card_current and not is_held and answer.cards.get(person):
                new = [fact for fact, _ in learned.get(person, [])]
                try:
                    self._write_card(change, editor, scope, answer.cards[person], new)
                except InvalidInput:  # Its message may quote a line, so it is not reported.
                    cards_refused += 1
                    skipped.append("a card did not keep to the facts or to its size")
        self._close_conversations(change, editor, answer.summaries)
        return PatchOutcome({"cards_refused": cards_refused}, skipped=skipped)

    def _require_unchanged(self, gate: Gate) -> None:
        for excerpt in self.excerpts:
            if curation_state.reflected_through(gate, excerpt.session) != excerpt.reflected:
                raise StalePacket("a session was reflected on")
        said = [message.id for excerpt in self.excerpts for message in excerpt.messages]
        shown = [*self.known.values(), *(line for card in self.cards.values() for line in card)]
        if len(gate.serve(said)) < len(said) or any(is_taken_back(gate, r) for r in shown):
            raise StalePacket("something was taken back")

    def _checked(self, gate: Gate, editor: Editor, fact: LearnedFact) -> NewFact:
        """Return `fact` as a candidate, or refuse it unless its subject said it in earnest."""
        cited, subject = set(fact.evidence_message_ids), fact.subject_peer_id
        sources = [e for e in self.excerpts if any(m.id in cited for m in e.messages)]
        if not sources:
            raise PatchRefused("evidence_message_ids must name a message of this packet")
        messages = {m.id: m for excerpt in sources for m in excerpt.messages}
        window = CitableMessages(gate.session(sources[-1].session), ASSISTANT, messages, True)
        claim = checked_candidate(gate, editor, window, fact)
        own = [
            message
            for message in claim.evidence
            if message.role == "user" and gate.people.same(message.author, subject)
            if not any(message.id in excerpt.in_game for excerpt in sources)
        ]
        if not own:
            raise PatchRefused("it was said in a game")
        wanted = term_set(fact.content) - term_set(gate.people.name(subject))
        theirs = wanted & set().union(*(term_set(_split_pasted(m.text)[0]) for m in own))
        if not theirs and any(wanted & term_set(_split_pasted(m.text)[1]) for m in own):
            raise PatchRefused("it comes from pasted text")
        # One shared word must not pass off another person's order as the subject's own.
        said = (m for excerpt in self.excerpts for m in excerpt.messages if m.role == "user")
        others = (m for m in said if not gate.people.same(m.author, subject))
        if any(len((wanted - theirs) & term_set(m.text)) > len(theirs) for m in others):
            raise PatchRefused(f"it has more of someone else's words than of {subject}'s")
        return replace(claim, evidence=own)

    def _shown(self, gate: Gate, subject: str, ids: Sequence[str]) -> Iterator[Record]:
        """Yield the subject's facts among `ids` as they are now, if they are still active."""
        for fact in filter(None, map(self.known.get, ids)):
            latest = gate.head(fact)
            if latest and gate.passed(latest) and gate.people.same(fact.subject, subject):
                yield latest

    def _with_rivals(
        self, gate: Gate, saved: Sequence[tuple[Record, LearnedFact]]
    ) -> dict[str, list[tuple[Record, list[Record]]]]:
        """Group saved facts by person, each with the known or new ones that it names as rivals."""
        new = {fact.id: record for record, fact in saved if fact.id}
        learned: dict[str, list[tuple[Record, list[Record]]]] = {}
        for record, fact in saved:
            person = gate.people.person(fact.subject_peer_id)
            rivals = list(self._shown(gate, person, fact.replaces))
            named = filter(None, map(new.get, fact.replaces))
            rivals += [each for each in named if gate.people.same(each.subject, person)]
            learned.setdefault(person, []).append((record, rivals))
        return learned

    def _save(self, change: Changeset, claim: NewFact) -> Record:
        """Save a candidate, unless a known fact differs from it only in punctuation."""
        known = self._shown(change.gate, claim.subject, list(self.known))
        same = next((f for f in known if dedup_key(f.text) == dedup_key(claim.text)), None)
        change.people.ensure(ASSISTANT)
        return same or facts.save(change, claim)

    def _write_card(
        self,
        change: Changeset,
        editor: Editor,
        scope: FactScope,
        lines: Sequence[str],
        learned: Sequence[Record],
    ) -> None:
        """Replace the card, as a card review of the known and the new facts would."""
        gate = change.gate
        about = (f for f in (*self.known.values(), *learned) if scope.contains(gate, f))
        latest = list(filter(None, map(gate.head, about)))
        active = [fact for fact in latest if gate.passed(fact)]
        # The model cannot know which of its facts were held back.
        unusable = {dedup_key(f.text) for f in latest} - {dedup_key(f.text) for f in active}
        wanted = {key: line for line in lines if (key := dedup_key(line)) not in unusable}
        shown = PacketSnapshot(
            facts=list(dict.fromkeys(fact.version for fact in active)),
            card=[line.version for line in scope.card(gate)],
        )
        if wanted:
            card = [ProposedText(content=line, fact_ids=[]) for line in wanted.values()]
            revise(change, editor, scope, PatchActions(card=card), shown)

    def _close_conversations(
        self, change: Changeset, editor: Editor, summaries: Mapping[str, str]
    ) -> None:
        """Save the summaries that were asked for, and record that the messages have been read."""
        for number, excerpt in enumerate(self.excerpts, 1):
            said, text = excerpt.messages, summaries.get(f"c{number}")
            if text and len(said) >= _SUMMARY_FROM:
                session = change.gate.session(excerpt.session)
                window = CitableMessages(session, ASSISTANT, {m.id: m for m in said}, True)
                summary = ProposedSummary(content=text)
                save_summary(change, editor, window, summary, (said[0], said[-1]))
            curation_state.advance_reflection(change, *excerpt.span)


def _split_pasted(text: str) -> tuple[str, str]:
    """Return what a person wrote in a message, and what they pasted into it."""
    start, stop = pasted(text) or (0, 0)
    return f"{text[:start]} {text[stop:]}", text[start:stop]


def _promote(
    change: Changeset,
    editor: Editor,
    scope: FactScope,
    learned: Sequence[tuple[Record, Sequence[Record]]],
) -> bool:
    """Promote the sure candidates, each in place of the facts beside it. Say whether that waits."""
    actions = PatchActions()
    for fact, replaced in learned:
        is_new = fact.status is Status.CANDIDATE and is_promotable(change, fact)
        if not (scope.contains(change.gate, fact) and (is_new or fact.status is Status.ACTIVE)):
            continue
        if is_new and any(old.at > fact.at for old in replaced):
            # A backlog is read from the latest conversation back, so this is the outdated one.
            actions = _replace_fact(actions, fact, max(replaced, key=lambda old: old.at))
            continue
        if is_new:
            actions = replace(actions, promote=[*actions.promote, fact.name])
        for old in replaced:
            if old.name != fact.name:
                actions = _replace_fact(actions, old, fact)
    dropped = dict.fromkeys(actions.supersede)
    promote = [name for name in dict.fromkeys(actions.promote) if name not in dropped]
    actions = replace(actions, promote=promote, supersede=list(dropped))
    return revise(change, editor, scope, actions).deferred_id is not None


def _replace_fact(actions: PatchActions, old: Record, new: Record) -> PatchActions:
    """Add to `actions` that `old` gives way to `new`."""
    successors = {**actions.successors, old.name: new.name}
    return replace(actions, supersede=[*actions.supersede, old.name], successors=successors)


@dataclass(frozen=True, slots=True)
class CuePacket:
    """Facts about one person, of one audience, that do not say which requests they bear on."""

    #: By the short ids that the model was given for them.
    uncued: Mapping[str, Record]
    rows: Sequence[Row]

    @classmethod
    def of(cls, gate: Gate, uncued: Sequence[Record]) -> "CuePacket":
        rows = rows_within(
            (_cue_row(gate, f"f{n}", fact) for n, fact in enumerate(uncued, 1)), TALK_CHARS
        )
        return cls({row["id"]: fact for row, fact in zip(rows, uncued, strict=False)}, rows)

    def prompt(self) -> list[ChatMessage]:
        return packet_prompt(CUES_PROMPT, {"schema": "deltos.cues-packet.v1", "facts": self.rows})

    def apply(self, change: Changeset, editor: Editor, given: Mapping[str, Any]) -> PatchOutcome:
        """Add the cues, and any importance that is missing, to the facts that are unchanged."""
        for entry in parse_as(CueAnswer, given).facts:
            shown = self.uncued.get(entry.id)
            fact = shown and change.gate.head(shown)
            if not (shown and fact and fact.basis == shown.basis and change.gate.passed(fact)):
                continue
            if entry.applies_to and not fact.details.applies_to:
                importance = fact.details.importance or entry.importance
                details = replace(fact.details, applies_to=entry.applies_to, importance=importance)
                change.revise(fact, details=details)
        return PatchOutcome({})


def _cue_row(gate: Gate, short_id: str, fact: Record) -> Row:
    """Return a fact with the words that it came from, which show the person's language."""
    row = {"id": short_id, "content": one_line(fact.text)}
    for message in gate.evidence(fact):
        if message.role == "user" and gate.people.within(fact.audience, message.audience):
            return row | {"said": one_line(_both_ends(message.text, _REPLY_CHARS))}
    return row
