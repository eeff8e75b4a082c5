"""Finding what a request to forget means: the records, the turns, and the clauses of a message."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from ..model.errors import AmbiguousDescription, InvalidInput, NotFound
from ..model.events import Cut, Span
from ..model.records import COPY_SOURCES, REMAINDER_SOURCE, Kind, Record, Status, VersionState
from ..retrieval import search
from ..retrieval.dense import DenseRetriever
from ..retrieval.fitted import RARE
from ..retrieval.profile import Gist
from ..retrieval.restating import Sayings, TopicTerms, forget_terms
from ..store import ungated
from ..store.gate import Gate
from ..store.index import all_of
from ..store.index_reader import Filters, IndexReader, Speakers
from ..text.patterns import lazy_pattern
from ..text.quoting import quote, shorten
from ..text.sentences import is_question, sentences, thoughts
from ..text.terms import terms

#: A description that matches more than this is too loose to act on.
MAX_MATCHES = 200
_OFFERED = 8
_MAX_TURN_MESSAGES = 400
#: People say these of a memory, and the memory itself does not hold them.
_OF_THE_MEMORY = frozenset(terms("old former wrong entire"))
#: From these cosines, a clause is about the thing, and two wordings state the same.
_ABOUT_IT, _THE_SAME = 0.42, 0.62
_LEANS_BACK = lazy_pattern(
    r"\W*(?:(?:and|but|so|now|then|honestly|tbh) )*"
    r"(?:he|she|they|it|its|that|this|which|because|cos|nobody|no one|his|her|their)\b"
    r"|.{0,60}\b(?:tell (?:him|her|them|anyone)|about (?:it|this|that)|with (?:it|him|her))\b",
    re.IGNORECASE,
)
_FORGETFUL = lazy_pattern(r"\b(?:i|we|n't|not|never|always|keep|often|dont)(?: \w+)? forg", re.I)
_REQUEST = lazy_pattern(
    r"\b(?:don'?t|do not|stop) (?:\w+ )?(?:remember|keep|stor|sav)|\b(?:scratch|strike) that\b",
    re.I,
)


@dataclass(frozen=True, slots=True)
class Mention:
    """A record that says something, with the part of it that does if that is not all."""

    record: Record
    cut: Cut | None = None

    @property
    def spans(self) -> Sequence[Span]:
        return self.cut.spans if self.cut else [(0, len(self.record.text))]

    @property
    def text(self) -> str:
        return " ".join(self.record.text[start:stop].strip() for start, stop in self.spans)

    @property
    def remainder(self) -> str:
        return self.cut.remainder(self.record.text) if self.cut else ""


def cutting(record: Record, spans: Iterable[Span]) -> Mention:
    """Return a mention of these spans, or of the whole record if the rest names no topic."""
    cut = Cut.of(spans, record.text)
    is_speech = record.kind is Kind.MESSAGE and not record.is_action
    survives = is_speech and TopicTerms.of(cut.remainder(record.text)).weights
    return Mention(record, cut if cut.spans and survives else None)


def clauses_saying(message: Record, sayings: Sayings, retriever: DenseRetriever) -> Mention:
    """Find the clauses of a person's message that say a thing, and those that go on about it.

    If none can be told from the others, that is the whole message.
    """
    spans = thoughts(message.text)
    parts = [message.text[start:stop] for start, stop in spans]
    if message.kind is not Kind.MESSAGE or len(parts) <= 1:
        return Mention(message)
    held = list(map(sayings.held_by, parts))
    shares = list(map(sayings.share_in, held))
    cosines = retriever.likeness(sayings.texts, parts[:60]) or []
    cosines += [0.0] * (len(parts) - len(cosines))
    if max(shares) == 0 and max(cosines) < _ABOUT_IT:
        return Mention(message)
    taken: list[Span] = []
    for span, part, own, share, cosine in zip(spans, parts, held, shares, cosines, strict=True):
        says_it = (share and share >= 0.6 * max(shares)) or sayings.heaviest_in(own) >= 7
        follows = bool(taken) and taken[-1][1] == span[0]
        goes_on = follows and (_LEANS_BACK.match(part) or len(TopicTerms.of(part).weights) < 2)
        if says_it or goes_on or cosine >= _ABOUT_IT:
            taken.append(span)
    return cutting(message, taken)


def asks_to_forget(text: str) -> bool:
    """Say whether a clause is a request to forget. "I always forget my stamps" is none."""
    asks = not forget_terms().isdisjoint(terms(text[:200])[:4]) or _REQUEST.search(text)
    return bool(asks) and not _FORGETFUL.search(text)


def request_in(message: Record, sayings: Sayings, *, is_current: bool) -> Mention | None:
    """Find the clauses of a message that ask for the sayings to be forgotten, or repeat them.

    In the turn that has them forgotten, any request counts. A clause with a new value does not.
    """
    values = {value for topics in sayings.topics for value in topics.values}
    taken, is_request = [], is_current
    for start, stop in thoughts(message.text):
        part = message.text[start:stop]
        held, topics = sayings.held_by(part), TopicTerms.of(part)
        share, is_bare = sayings.share_in(held), not topics.weights
        if asks_to_forget(part) and (is_current or is_bare or share):
            taken.append((start, stop))
            is_request = True
        elif topics.values - values:
            continue
        elif share >= 0.6 or sayings.heaviest_in(held) >= 7 or (taken and _LEANS_BACK.match(part)):
            taken.append((start, stop))
    is_only_a_yes = is_current and not TopicTerms.of(message.text).weights
    return cutting(message, taken) if (taken and is_request) or is_only_a_yes else None


def holding(gate: Gate, topics: Iterable[str], workspace: str) -> list[Record]:
    """Return the newest searchable records of each voice that hold all of some terms."""
    index, expression = IndexReader(gate, Filters(workspace=workspace)), all_of(topics)
    voices = Speakers if index.spaces else ()
    return gate.by_ids(i for v in voices for i in index.matching(expression, MAX_MATCHES + 1, v))


@dataclass(frozen=True, slots=True, kw_only=True)
class Description:
    """What somebody has asked to have forgotten, in their own words."""

    text: str
    workspace: str
    #: Also look in what is no longer served, as an erasure must.
    in_every_copy: bool = False
    #: Take the matches even if they state different things.
    takes_all: bool = False
    #: The records of the turn that asks. They hold the description, and perhaps a new value.
    asking: Sequence[Record] = ()


def described(gate: Gate, description: Description, retriever: DenseRetriever) -> list[Mention]:
    """Return the viewer's own records that hold every topic word of a description.

    Raises `NotFound` with near matches, or `AmbiguousDescription` with the choices.
    """
    d, name = description, gate.people.name(gate.viewer.person) if gate.viewer.person else ""
    weights = TopicTerms.of(d.text, name).weights
    wanted = TopicTerms({t: w for t, w in weights.items() if t not in _OF_THE_MEMORY} or weights)
    if not wanted.weights:
        raise InvalidInput(
            f"{d.text!r} names no topic; say what to forget, give a ref, or name the last turns"
        )
    records = _matches(gate, d, wanted)
    if len(records) > MAX_MATCHES:
        raise InvalidInput(f"over {MAX_MATCHES} memories match {d.text!r}; be more exact")
    sayings = Sayings([wanted], [d.text], name)
    found = [clauses_saying(record, sayings, retriever) for record in records]
    requests = [each for each in found if is_request(each)]
    told = [each for each in found if each.record.role != "assistant" and each not in requests]
    done = [each for each in found if each.record.is_action]
    told = told or list(_prompts_behind(gate, found, sayings, retriever))
    # What the assistant made of a person's words is traced from those.
    if not (found := told or [each for each in found if each.record.role == "assistant"]):
        raise NotFound(_nothing_matches(gate, d, retriever))
    if not d.takes_all and (stating := [each for each in found if not _only_asks(each.text)]):
        found = stating  # A question that merely holds the words is left to the planner to list.
    groups = [found] if d.takes_all else _by_what_they_state(gate, found, wanted, retriever)
    found += done if told else []
    if len(groups) > 1:
        choices = "".join(_choice(group[0], len(group)) for group in groups[:_OFFERED])
        more = f"\n…and {len(groups) - _OFFERED} more" if len(groups) > _OFFERED else ""
        raise AmbiguousDescription(
            f"{d.text!r} matches {len(groups)} different things, so nothing was forgotten. "
            f"Add the ref of each that is meant, or ask for all:{choices}{more}"
        )
    return found + requests


def _prompts_behind(
    gate: Gate, replies: Sequence[Mention], sayings: Sayings, retriever: DenseRetriever
) -> Iterator[Mention]:
    """Yield the words that some replies answered, where they name the thing in another way."""
    (rarest, *_), answers = sayings.topics[0].rarest, (each.record for each in replies)
    for reply in (each for each in answers if each.role == "assistant" and not each.is_action):
        prompt = prompt_of(gate, reply)
        if prompt and gate.owns(prompt) and gate.passed(prompt):
            held = sayings.held_by(prompt.text)
            if rarest in held or sayings.heaviest_in(held) >= RARE:
                yield clauses_saying(prompt, sayings, retriever)


def is_request(mention: Mention) -> bool:
    """Say whether these are a person's words that ask for something to be forgotten."""
    return mention.record.role != "assistant" and asks_to_forget(mention.text)


def _only_asks(text: str) -> bool:
    return all(map(is_question, sentences(text)))


def _matches(gate: Gate, d: Description, wanted: TopicTerms) -> list[Record]:
    indexed = holding(gate, wanted.weights, d.workspace)
    if d.in_every_copy:
        others = ungated.unindexed(gate, d.workspace)
    else:
        indexed = [each for each in indexed if gate.refusal(each, any_time=True) is None]
        others = ungated.inactive_facts(gate, d.workspace)
    others = [each for each in others if wanted.weights.keys() <= set(terms(each.text))]
    asking = {each.id for each in d.asking}
    asking.update(each.id for each in ungated.children(gate, (e.version for e in d.asking)))
    return [each for each in (*indexed, *others) if gate.owns(each) and each.id not in asking]


def _by_what_they_state(
    gate: Gate, found: list[Mention], wanted: TopicTerms, retriever: DenseRetriever
) -> list[list[Mention]]:
    """Group the mentions that state one thing. Questions and forgotten ones state nothing."""
    stating = [
        each
        for each in found
        if each.record.state is not VersionState.FORGOTTEN and not _only_asks(each.text)
    ]
    groups: list[list[Mention]] = []
    for each in sorted(stating, key=lambda each: each.record.kind is not Kind.FACT):
        linked = {each.record.name, *(link.ref.record for link in gate.links(each.record))}
        for group in groups[:_OFFERED]:
            refs = (link.ref for other in group for link in gate.links(other.record))
            theirs = {*(other.record.name for other in group), *(ref.record for ref in refs)}
            if linked & theirs or _state_the_same(gate, group[0], each, wanted, retriever):
                group.append(each)
                break
        else:
            groups.append([each])
    return groups


def _state_the_same(
    gate: Gate, one: Mention, other: Mention, wanted: TopicTerms, retriever: DenseRetriever
) -> bool:
    whom = [each.record.subject or each.record.author for each in (one, other)]
    a, b = (TopicTerms.of(each.text, gate.people.name(whom[0])) for each in (one, other))
    if (
        not gate.people.same(*whom)
        or Gist.of(one.text).particulars != Gist.of(other.text).particulars
    ):
        return False
    if not (a.values <= b.values or b.values <= a.values):
        return False
    ours, theirs = (each.weights.keys() - wanted.weights.keys() for each in (a, b))
    if 2 * len(ours & theirs) >= min(len(ours), len(theirs)):
        return True
    return max(retriever.likeness([one.text], [other.text]) or [0.0]) >= _THE_SAME


def _nothing_matches(gate: Gate, d: Description, retriever: DenseRetriever) -> str:
    filters, asking = Filters(workspace=d.workspace), {each.version for each in d.asking}
    items = search.recall(gate, d.text, retriever, limit=_OFFERED, filters=filters).items
    near = [
        Mention(record)
        for item in items
        for record in gate.by_versions({item.ref.version} - asking)
        if gate.owns(record) and record.role != "assistant"
    ]
    message = f"nothing of yours matches {d.text!r}, so nothing was forgotten"
    if not near:
        return f"{message}; search for it, and give its ref"
    return f"{message}. If one of these is meant, give its ref:" + "".join(map(_choice, near[:5]))


def _choice(mention: Mention, count: int = 1) -> str:
    record, alike = mention.record, f" and {count - 1} like it" if count > 1 else ""
    return f"\n- [{record.ref.short}] {record.kind}: {quote(shorten(mention.text, 160))}{alike}"


# Places in a conversation


def originals_of(gate: Gate, message: Record) -> Iterator[Record]:
    """Yield the message that a remainder or a re-admitted copy was made of, then that one's."""
    while message.source in COPY_SOURCES and message.kind is Kind.MESSAGE and not message.is_action:
        originals = (ungated.by_version(gate, link.ref.version) for link in gate.links(message))
        if (original := next(filter(None, originals), None)) is None:
            return
        yield (message := original)


def _as_first_written(gate: Gate, message: Record) -> Record:
    """Return the version whose id gives a message's place in its conversation."""
    *_, origin = message, *originals_of(gate, message)
    return ungated.as_first_written(gate, origin)


def prompt_of(gate: Gate, reply: Record) -> Record | None:
    """Return the person's message that comes just before a reply, if there is one."""
    before = ungated.adjacent_message(gate, reply, later=False)
    return before if before and before.role != "assistant" else None


def _copies_of(gate: Gate, message: Record) -> list[Record]:
    """Return the remainders and re-admitted copies that were made of a message."""
    children = ungated.children(gate, [message.version], strong=False)
    return [e for e in children if e.source in COPY_SOURCES and e.kind is Kind.MESSAGE]


def replies_to(gate: Gate, prompt: Record) -> Iterator[Record]:
    """Yield what is left of what the assistant wrote between a message and a person's next."""
    first = _as_first_written(gate, prompt)
    if first.source == REMAINDER_SOURCE:  # Its place in the conversation is not known here.
        return
    pending = ungated.answers_to(gate, first)
    while pending:
        reply = pending.pop(0)
        pending += _copies_of(gate, reply)
        if reply.state is not VersionState.FORGOTTEN:
            yield reply


def last_turns(gate: Gate, session: str, count: int, asking: Sequence[Record]) -> list[Record]:
    """Return the viewer's prompts among a session's last `count` turns before the `asking` one."""
    skipped = {record.id for record in asking}
    turns: dict[int, list[Record]] = {}
    for each in ungated.latest_prompts(gate, session, _MAX_TURN_MESSAGES):
        if each.id not in skipped and each.text and each.status is Status.ACTIVE:
            turns.setdefault(_as_first_written(gate, each).id, []).append(each)
    latest = [turns[place] for place in sorted(turns, reverse=True)]
    while asking and latest and (asked := request_in(latest[0][0], Sayings([]), is_current=False)):
        if asked.cut:
            break
        del latest[0]  # "Forget that" was said, and is now being confirmed.
    if not latest:
        raise NotFound("this conversation has no stored turn to forget")
    return _own(gate, (each for turn in reversed(latest[:count]) for each in turn))


def span_of(gate: Gate, first: Record, last: Record) -> list[Record]:
    """Return the viewer's prompts in a span of one conversation, whose ends come in either order.

    A reply that begins the span is among them. The other replies follow by the plan.
    """
    if not (first.kind is last.kind is Kind.MESSAGE and first.session == last.session):
        raise InvalidInput("a span begins and ends with messages of one conversation")
    start, stop = sorted(_as_first_written(gate, each).id for each in (first, last))
    found = ungated.messages_in_span(gate, first.session or "", start, stop, _MAX_TURN_MESSAGES + 1)
    if len(found) > _MAX_TURN_MESSAGES:
        raise InvalidInput(
            f"that is over {_MAX_TURN_MESSAGES} messages; forget it in parts, or the whole session"
        )
    pending = [
        each
        for each in found
        if each.id == start or (each.role != "assistant" and each.source not in COPY_SOURCES)
    ]
    for message in pending:  # What is left of a message may have been written after the span.
        pending += _copies_of(gate, message)
    return _own(gate, (each for each in pending if each.state is VersionState.CURRENT))


def _own(gate: Gate, messages: Iterable[Record]) -> list[Record]:
    if not (own := list(filter(gate.owns, messages))):
        raise NotFound("none of those turns is yours")
    return own
