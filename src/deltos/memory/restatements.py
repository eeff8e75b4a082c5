"""Recognising forgotten words when the assistant restates them, and keeping them out.

Provenance comes first: a reply can restate only what its model may have had. Wording and meaning
then decide, and what they leave in doubt is listed, not taken.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..model.errors import SourceRevoked
from ..model.events import Cut, Span
from ..model.people import OPERATOR, Audience
from ..model.records import Content, Record
from ..retrieval.dense import WORDS_ONLY, DenseRetriever
from ..retrieval.prompt import read_prompt
from ..retrieval.query import build_query
from ..retrieval.restating import Passage, PassageVerdict, Sayings, TopicTerms, verdicts
from ..store import impressions, ungated
from ..store.gate import Gate
from ..store.impressions import GuardedWords
from ..store.index import any_of
from ..store.index_reader import Filters, IndexReader, Speakers
from ..store.state import StateWriter
from ..text.sentences import paragraphs, thoughts
from .mentions import Mention, cutting, prompt_of

#: Replies are read this many messages on from where the words came into view, in this many
#: conversations. Beyond that, the indexes propose them, by this many terms and by meaning.
_NEXT_MESSAGES, _CONVERSATIONS_READ, _TERMS_LOOKED_UP, _PROPOSED = 40, 20, 8, 120
_MAX_WORDINGS = 40
#: The guard runs while a turn holds the write lock, so it compares few sentences by meaning.
_EMBEDDED_IN_A_TURN = 8
#: A text that holds this share of a wording says the same.
SAYS_THE_SAME = 0.75


@dataclass(frozen=True, slots=True)
class Subject:
    """Something that is being forgotten: its wordings, whom it is about, and who could hear it."""

    sayings: Sayings
    person: str | None
    audiences: Collection[Audience]
    workspace: str


@dataclass(frozen=True, slots=True)
class Restatements:
    """The replies that give something away, and those that may."""

    sure: list[Mention] = field(default_factory=list)
    doubtful: list[Mention] = field(default_factory=list)


def wordings(mentions: Iterable[Mention]) -> list[tuple[Record, Span]]:
    """Split what some records say into single thoughts, each of which could be given away."""
    found = [
        (each.record, (start + a, start + b))
        for each in mentions
        for start, stop in each.spans
        for a, b in thoughts(each.record.text[start:stop][:4000])
    ]
    sizes = [len(TopicTerms.of(record.text[a:b]).weights) for record, (a, b) in found]
    # "Thanks." inside a longer message states nothing that a reply could give away.
    least = min(2, max(sizes, default=0))
    return [each for each, size in zip(found, sizes, strict=True) if size >= least][:_MAX_WORDINGS]


def in_view(gate: Gate, records: Sequence[Record]) -> dict[str, int]:
    """Map each conversation that had any of these records to the id after which it did."""
    starts = [
        (s.session, s.after) for s in impressions.of_items(gate, (r.version for r in records))
    ]
    starts += [(r.session, r.id) for r in records if r.session and r.role]
    starts += [(r.session, r.id) for r in records if r.session and not r.derived]
    return dict(sorted(starts, key=lambda start: -start[1]))


def restating(
    gate: Gate,
    subject: Subject,
    views: Mapping[str, int],
    retriever: DenseRetriever,
    known: Collection[int],
) -> Restatements:
    """Judge the replies, beyond the `known` ones, whose model may have had the words."""
    replies = [
        (reply, closeness)
        for reply, closeness in _proposed(gate, subject, views, retriever)
        if reply.id not in known and (_saw(reply, views) or _is_heard_by(gate, reply, subject))
    ]
    pieces = []
    for reply, closeness in replies:
        prompt = prompt_of(gate, reply)
        is_theirs = not (prompt and subject.person) or gate.people.same(
            prompt.author, subject.person
        )
        asked = prompt.text if prompt and prompt.id not in known else ""
        pieces += [
            (reply, (a, b), Passage(reply.text[a:b], asked, is_theirs, closeness))
            for a, b in paragraphs(reply.text)
        ]
    judged: dict[int, list[tuple[Span, PassageVerdict]]] = {}
    passages = [passage for *_, passage in pieces]
    for (reply, span, _), verdict in zip(
        pieces, verdicts(subject.sayings, passages, retriever), strict=True
    ):
        judged.setdefault(reply.id, []).append((span, verdict))
    found, sayings = Restatements(), subject.sayings
    for reply, _ in replies:
        own = judged.get(reply.id, [])
        mention = cutting(reply, (span for span, verdict in own if verdict.is_possible))
        lines = reply.text.splitlines() if reply.is_action else ()
        is_done = any(says(sayings, line) or sayings.is_named_in(line) for line in lines)
        if is_done or any(e.is_sure if _saw(reply, views) else e.is_plain for _, e in own):
            found.sure.append(mention)
        elif any(each.is_possible if _saw(reply, views) else each.is_sure for _, each in own):
            found.doubtful.append(mention)
    return found


def _saw(reply: Record, views: Mapping[str, int]) -> bool:
    return reply.id > views.get(reply.session or "", reply.id)


def _is_heard_by(gate: Gate, reply: Record, subject: Subject) -> bool:
    """Say whether a reply had the words' own audience, and so may have had them another way."""
    within = gate.people.within
    return any(within(reply.audience, a) and within(a, reply.audience) for a in subject.audiences)


def _proposed(
    gate: Gate, subject: Subject, views: Mapping[str, int], retriever: DenseRetriever
) -> list[tuple[Record, float]]:
    """Return a bounded number of replies that are worth judging, each with its closeness."""
    everything = gate.seen_by(OPERATOR)
    index, sayings = IndexReader(everything, Filters(workspace=subject.workspace)), subject.sayings
    if not (index.spaces and sayings.topics):
        return []
    latest = sorted(views.items(), key=lambda view: -view[1])
    read = dict(latest[:_CONVERSATIONS_READ] + latest[-1:])
    found = {
        message.id: message
        for session, after in read.items()
        for message in ungated.messages_after(gate, session, after, _NEXT_MESSAGES)
    }
    weights = TopicTerms({t: w for each in sayings.topics for t, w in each.weights.items()})
    ids = [
        entry
        for term in weights.rarest[:_TERMS_LOOKED_UP]
        for entry in index.matching(any_of([term]), _PROPOSED // 3, Speakers.ASSISTANT)
    ]
    for each in sayings.topics[:_TERMS_LOOKED_UP]:
        both = " AND ".join(any_of([term]) for term in each.rarest[:2])
        ids += index.matching(both, 4 * _PROPOSED, Speakers.ASSISTANT)
    query = build_query(read_prompt(" ".join(sayings.texts[:3])), index)
    embedding = retriever.embedding(query, everything)
    ids += embedding.nearest(index, _PROPOSED // 2) if embedding else []
    found |= {record.id: record for record in everything.by_ids(set(ids) - found.keys())}
    replies = [record for record in found.values() if record.role == "assistant" and record.text]
    cosines = embedding.cosines([reply.id for reply in replies]) if embedding else {}
    return [(reply, cosines.get(reply.id, 0.3)) for reply in replies]


def answering_the_rest(
    reply: str, sayings: Sayings, rest: str, retriever: DenseRetriever
) -> list[Span]:
    """Return the spans of a direct reply that go. They are all but what plainly answers `rest`."""
    spans = paragraphs(reply) if "\n\n" in reply.strip() else thoughts(reply)
    other = Sayings.of([rest])
    if not (other.topics and sayings.topics):
        return [(0, len(reply))]
    parts = [reply[start:stop] for start, stop in spans]
    ours = retriever.likeness(sayings.texts, parts) or [0.0] * len(parts)
    theirs = retriever.likeness([rest], parts) or [0.0] * len(parts)
    asked = other.held_by(rest)
    gone = []
    for span, part, own, others in zip(spans, parts, ours, theirs, strict=True):
        held = sayings.held_by(part) - sayings.held_by(rest)
        answers = not asked.isdisjoint(TopicTerms.of(part).weights) or others >= own + 0.15
        if not answers or sayings.heaviest_in(held) >= 5.5 or own > max(0.3, others):
            gone.append(span)
    return gone


# The guard


def guard(
    writer: StateWriter,
    sessions: Iterable[str],
    said: Sequence[tuple[Content, Span]],
    *,
    keeps_text: bool,
) -> None:
    """Keep conversations from storing these words again. Unless `keeps_text`, only hashes stay."""
    gate, words = writer.gate, []
    for content, (start, stop) in said:
        person = content.subject or content.author
        topics = TopicTerms.of(content.text[start:stop], gate.people.name(person))
        hashes = {_hashed(gate, term): weight for term, weight in topics.weights.items()}
        version = content.version if keeps_text and isinstance(content, Record) else None
        words += [GuardedWords(person, hashes, version, start, stop)] if hashes else []
    impressions.guard(writer, sessions, words)


def guard_withheld(writer: StateWriter, message: Content) -> None:
    """Treat a message that was off the record, and so never stored, like an erased one."""
    spans = thoughts(message.text)[:_MAX_WORDINGS]
    guard(writer, [message.session or ""], [(message, span) for span in spans], keeps_text=False)


class Exchange(NamedTuple):
    """Where a new reply was given, to whom, and to what."""

    session: str
    speaker: str
    prompt: str
    #: The turn had something forgotten, and `prompt` is what else it said.
    has_forgotten: bool = False


def storable(gate: Gate, exchange: Exchange, reply: str, retriever: DenseRetriever) -> str:
    """Return a new reply without the passages that give away what its session must not store."""
    spans, gone = paragraphs(reply), set[Span]()
    for person, sayings in _guarded(gate, exchange.session, exchange.prompt):
        if exchange.has_forgotten:
            gone.update(answering_the_rest(reply, sayings, exchange.prompt, retriever))
        else:  # Its model surely had the words, and after an erase there is no meaning to go by.
            gone.update(
                (a, b) for a, b in spans if sayings.is_echoed_in(reply[a:b], exchange.prompt)
            )
        is_theirs = person is None or gate.people.same(exchange.speaker, person)
        passages = [Passage(reply[a:b], exchange.prompt, is_theirs) for a, b in spans]
        judged = verdicts(sayings, passages, retriever, _EMBEDDED_IN_A_TURN)
        if not exchange.has_forgotten and any(each.is_sure for each in judged):
            gone.update(span for span, each in zip(spans, judged, strict=True) if each.is_possible)
    return Cut.of(gone, reply).remainder(reply) if gone else reply


def says(sayings: Sayings, text: str, prompt: str = "") -> bool:
    """Say by words alone whether `text` states one of the sayings, or surely gives it away."""
    is_same = sayings.share_in(sayings.held_by(text)) >= SAYS_THE_SAME
    return is_same or verdicts(sayings, [Passage(text, prompt)], WORDS_ONLY)[0].is_sure


def repeats(gate: Gate, session: str, text: str, prompt: str = "") -> bool:
    """Say whether `text` says what a session must not store, and nobody has said anew."""
    return any(says(sayings, text, prompt) for _, sayings in _guarded(gate, session, prompt))


def storable_actions(gate: Gate, exchange: Exchange, actions: str) -> str:
    """Return a turn's actions without those that name what its session must not store."""
    guarded = [sayings for _, sayings in _guarded(gate, exchange.session, exchange.prompt)]
    return "\n".join(
        line
        for line in actions.splitlines()
        if not any(says(each, line) or each.is_named_in(line) for each in guarded)
    )


def check_fact(gate: Gate, fact: Content, *, session: str, prompt: str) -> None:
    """Raise if a new fact restates something forgotten.

    The very words of a forgotten fact are refused in any conversation.
    """
    is_withdrawn = bool(gate.tombstones.by_words(fact))
    if is_withdrawn:
        own = Sayings.of([fact.text], gate.people.name(fact.subject or fact.author))
        is_withdrawn = bool(list(_not_said_anew(gate, session, prompt, own)))
    if is_withdrawn or repeats(gate, session, fact.text, prompt):
        raise SourceRevoked(
            "this says something that was forgotten on request; leave that out. If the "
            "person has just said it again, save it in their own words"
        )


def _guarded(gate: Gate, session: str, prompt: str) -> Iterator[tuple[str | None, Sayings]]:
    """Yield what a session is guarded against, for each person whom that is about."""
    by_person: dict[str | None, list[GuardedWords]] = {}
    for each in impressions.guarded_words(gate, session, 2 * _MAX_WORDINGS):
        by_person.setdefault(each.subject, []).append(each)
    for person, found in by_person.items():
        name, topics = (
            gate.people.name(person) if person else "",
            [TopicTerms(e.terms) for e in found],
        )
        every = Sayings(topics, (), name, lambda term: _hashed(gate, term))
        if kept := list(_not_said_anew(gate, session, prompt, every)):
            places = [found[i] for i in kept]
            records = [(ungated.by_version(gate, e.version or ""), e) for e in places]
            texts = [
                record.text[e.start : e.stop] for record, e in records if record and record.text
            ]
            yield person, Sayings([topics[i] for i in kept], texts, name, every.key)


def _not_said_anew(gate: Gate, session: str, prompt: str, sayings: Sayings) -> Iterator[int]:
    """Yield the places of the wordings that none of a session's latest prompts has said again."""
    earlier = (message.text for message in ungated.latest_prompts(gate, session, 30))
    said = [sayings.held_by(text[:2000]) for text in (prompt, *earlier)]
    for place, topics in enumerate(sayings.topics):
        if all(topics.share_in(held) < SAYS_THE_SAME for held in said):
            yield place


def _hashed(gate: Gate, term: str) -> str:
    return gate.tombstones.digest("term", term)[:16]
