"""Memories with where they came from and why they came up, for the inspector.

That is what is known of a person, what a search found, and what turns were given. As in
`browsing`, only the operator may call these operations, and they are free to change.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from enum import StrEnum, auto
from itertools import islice

from pydantic import Field

from ..model.people import OWNER, SessionInfo
from ..model.records import MIRROR_SOURCE, Kind, Record, Refusal, Sort
from ..model.refs import DEFAULT_WORKSPACE, Ref
from ..model.results import Block, Item
from ..retrieval.items import WordMatcher, correction
from ..retrieval.later_words import LaterWords
from ..retrieval.outdated import is_outdated_statement
from ..retrieval.plans import ahead, planned_days
from ..store import impressions, stats
from ..store.gate import Gate, Selection, Served
from ..store.impressions import GivenLine, Injection
from ..store.index_reader import NO_FILTERS, Filters, IndexReader
from ..store.outdated import ended_about, predecessors
from ..text.block import Heading
from ..text.dates import Period
from ..text.quoting import quote, shorten
from ..text.sentences import sentences
from . import recall
from .base import Name, Params, RequestContext, operation
from .profile import ProfileLine, show_profile

_PASSAGE_CHARS = 320
#: The ranking looks this many messages to either side of a match.
_NEIGHBOURS = 2
_MAX_CHANGED, _MAX_PLANS = 6, 8
#: How many of a person's newest facts are looked through for what has changed.
_FACTS_READ = 30
_LEAST_CONFIDENCE = 0.5
#: A prompt is looked for among the first messages that were stored after its block was made.
_MESSAGES_TRIED = 12
_LAST_ID, _EARLIEST = 1 << 62, datetime.min.replace(tzinfo=UTC)


@dataclass(frozen=True, slots=True, kw_only=True)
class Origin:
    """Who said or saved a memory, when and where."""

    author: str
    at: datetime
    #: The message that it is, or that it rests on.
    message: Ref | None
    session: SessionInfo | None
    project: str | None
    is_from_host_notes: bool


class Ground(StrEnum):
    """The plainest true account of why a memory came up."""

    CARD = auto()
    PINNED = auto()
    PROFILE = auto()
    SUMMARY = auto()
    REPLACEMENT = auto()
    WORDS = auto()
    CUES = auto()
    OVERVIEW = auto()
    DATE = auto()
    NEIGHBOUR = auto()
    OTHER = auto()


_GROUNDS_OF_SECTIONS = {
    Heading.CARD.name: Ground.CARD,
    Heading.PROFILE.name: Ground.PROFILE,
    Heading.SUMMARY.name: Ground.SUMMARY,
    Heading.FACTS.name: Ground.REPLACEMENT,
}


@dataclass(frozen=True, slots=True, kw_only=True)
class SourcedLine:
    """A memory, or a passage of one, with its origin. A forgotten one has no text."""

    ref: Ref
    kind: Kind
    text: str
    origin: Origin
    subject: str | None
    is_action: bool
    is_pinned: bool
    has_ended: bool
    cues: tuple[str, ...]
    #: Why it is no longer served, or what must be said beside it.
    refusal: Refusal | None
    correction: str | None
    #: Why it came up for a prompt, with the words of the prompt that this rests on.
    ground: Ground | None = None
    words: Sequence[str] = ()
    #: What the ranking made of it, where that is known.
    probability: float | None = None
    item: Item | None = None
    #: Of a fact that has changed, what was held before.
    earlier: str | None = None
    #: Of a plan, its days.
    days: Period | None = None


def _sourced(index: IndexReader, record: Record, passage: str | None = None) -> SourcedLine:
    gate = index.gate
    said = record if record.kind is Kind.MESSAGE else next(iter(gate.evidence(record)), None)
    source = said or record
    return SourcedLine(
        ref=record.ref,
        kind=record.kind,
        text=passage or record.text,
        origin=Origin(
            author=gate.people.person(source.author),
            at=source.at,
            message=said.ref if said else None,
            session=gate.people.session(source.session) if source.session else None,
            project=index.projects.of(source.session),
            is_from_host_notes=record.source == MIRROR_SOURCE,
        ),
        subject=record.subject and gate.people.person(record.subject),
        is_action=record.is_action,
        is_pinned=record.details.pinned,
        has_ended=gate.has_ended(record),
        cues=record.details.applies_to,
        refusal=gate.refusal(record, any_time=True),
        correction=correction(gate, record, passage) if record.text else None,
    )


def _explained(
    index: IndexReader, matcher: WordMatcher, record: Record, passage: str, section: str = ""
) -> SourcedLine:
    """Describe a line that came up for a prompt, under the heading with the name `section`."""
    ground, words = _ground(index.gate, matcher, record, section)
    return replace(_sourced(index, record, passage), ground=ground, words=words)


def _ground(
    gate: Gate, matcher: WordMatcher, record: Record, section: str
) -> tuple[Ground, list[str]]:
    if ground := _GROUNDS_OF_SECTIONS.get(section):
        is_pinned = ground is Ground.PROFILE and record.details.pinned
        if ground is Ground.PROFILE and matcher.prompt.overview and not is_pinned:
            return Ground.OVERVIEW, []
        return Ground.PINNED if is_pinned else ground, []
    # A very long text is judged by its best passage, since reading all of it would be slow.
    if words := matcher.words_in(matcher.passage(record.text, 10 * _PASSAGE_CHARS)):
        return Ground.WORDS, words
    if words := matcher.words_in(" ".join(record.details.applies_to)):
        return Ground.CUES, words
    if matcher.prompt.overview:
        return Ground.OVERVIEW, []
    period = matcher.query.period
    if period and period.first <= gate.day_of(record.at) <= period.last:
        return Ground.DATE, []
    for near in gate.serve(stats.neighbours(gate, record.id, _NEIGHBOURS)).values():
        if words := matcher.words_in(matcher.passage(near.text, 10 * _PASSAGE_CHARS)):
            return Ground.NEIGHBOUR, words
    return Ground.OTHER, []


# What is known of a person


class KnownParams(Params):
    """The person, and whether to list also what does not fit on their profile."""

    peer: Name = OWNER
    in_full: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class Known:
    """What each conversation is told of a person, what has changed lately, and what lies ahead."""

    card: list[SourcedLine] = field(default_factory=list)
    profile: list[SourcedLine] = field(default_factory=list)
    rest: list[SourcedLine] = field(default_factory=list)
    lately: list[SourcedLine] = field(default_factory=list)
    plans: list[SourcedLine] = field(default_factory=list)


@operation("browse known")
def known(ctx: RequestContext, params: KnownParams) -> Known:
    """Show what is known of a person, as far as they may see it themselves."""
    peer, retriever = params.peer, ctx.retriever()
    with ctx.read() as gate:
        if gate.people.find(peer) is None:
            return Known()
    profile = show_profile(ctx, peer=peer)
    everything = show_profile(ctx, peer=peer, all=True) if params.in_full else []
    with ctx.as_peer(peer).read() as gate:
        index = IndexReader(gate, NO_FILTERS)

        def sourced(lines: Sequence[ProfileLine]) -> list[SourcedLine]:
            return [_sourced(index, gate.locate(line.ref), line.text) for line in lines]

        # A card's line is changed through the fact that it shows.
        behind = (fact for line in gate.card(peer) for fact in _facts_shown(gate, line))
        card = [_sourced(index, fact) for fact in behind]
        plans = list(islice(_plans(index, peer, LaterWords(index, retriever)), _MAX_PLANS))
        listed = {line.text for line in (*card, *plans)} | {line.text for line in profile}
        listed |= {text.rstrip(".!。") for text in listed}  # A statement ends before its full stop.
        return Known(
            card=card,
            profile=sourced(profile),
            rest=sourced([line for line in everything if line.text not in listed]),
            lately=_lately(index, peer, listed),
            plans=plans,
        )


def _facts_shown(gate: Gate, line: Served) -> list[Record]:
    parents = [gate.head(fact) or fact for _, fact in gate.parents(line) if fact.kind is Kind.FACT]
    return parents or [line]


def _plans(index: IndexReader, person: str, later: LaterWords) -> Iterator[SourcedLine]:
    """Yield a person's plans, the nearest first. A fact stands for the words that it rests on."""
    gate, entries = index.gate, ahead(index, person)
    served = gate.serve(entry.id for entry in entries)
    facts = (record for record in served.values() if record.kind is Kind.FACT)
    restated = {message.id for fact in facts for message in gate.evidence(fact)}
    for record in (served[e.id] for e in entries if e.id in served and e.id not in restated):
        for text in sentences(record.text) if record.kind is Kind.MESSAGE else [record.text]:
            mention = planned_days(gate, record, text)
            if mention is None or mention.period.last < gate.today:
                continue
            if not is_outdated_statement(gate, record, text):
                line = replace(_sourced(index, record, text), days=mention.period)
                if news := next((each for each in later.of(record, text) if each.is_sure), None):
                    said = quote(shorten(news.record.text, 200))
                    line = replace(line, correction=f"said later: {said}")
                yield line
            break


def _lately(index: IndexReader, person: str, listed: Collection[str]) -> list[SourcedLine]:
    """Return the latest facts that changed or ended, and new ones that are not `listed` yet."""
    gate = index.gate
    newest = Selection(kinds=[Kind.FACT], subject=person, newest_first=True, limit=_FACTS_READ)
    found: list[tuple[datetime, Record, str, str | None]] = []
    covered: set[int] = set()
    for fact in gate.select(newest):
        versions, ended = gate.versions(fact), predecessors(gate, fact)
        covered.update(each.id for each in (*ended, *gate.evidence(fact)))
        replaced = [each for each in versions if each.text and each.text != fact.text]
        before = max((*ended, *replaced), key=lambda each: each.id, default=None)
        if before or fact.text not in listed:
            worded = min(each.written for each in versions if each.text == fact.text)
            when, earlier = (worded, before.text) if before else (fact.at, None)
            found.append((when, fact, fact.text, earlier))
    for fact in ended_about(gate, person, _MAX_CHANGED):
        if fact.id not in covered:
            found.append((fact.written, fact, fact.text, None))
    statements = index.newest_statements(
        gate.people.handles(person), _FACTS_READ, _LEAST_CONFIDENCE
    )
    said = gate.serve(each.entry for each in statements if each.entry not in covered)
    for each in statements:
        message = said.get(each.entry)
        if message and message.kind is Kind.MESSAGE and each.sort is not Sort.PLAN:
            text = message.text[each.start : each.stop]
            is_listed = any(text in line for line in listed)
            if not (is_listed or is_outdated_statement(gate, message, text)):
                found.append((message.at, message, text, None))
    found.sort(key=lambda each: each[0], reverse=True)
    return [
        replace(_sourced(index, record, text), earlier=earlier)
        for _, record, text, earlier in found[:_MAX_CHANGED]
    ]


# What a search finds


class FindParams(Params):
    """A query with its filters. Without a query, all but messages and card lines are listed."""

    q: str = ""
    peer: Name | None = None
    kind: Kind | None = None
    workspace: Name = DEFAULT_WORKSPACE
    limit: int = Field(20, ge=1, le=200)
    scores: bool = False


@dataclass(frozen=True, slots=True)
class Explained:
    """The lines that came up for a prompt, and the terms in them that count as a match."""

    lines: list[SourcedLine]
    terms: frozenset[str] = frozenset()
    #: Why the search did not run in full, if it did not.
    note: str | None = None


@operation("browse find")
def find(ctx: RequestContext, params: FindParams) -> Explained:
    """Search and say why each result matches, or list the newest memories."""
    p, kinds = params, [params.kind] if params.kind else []
    if not p.q.strip():
        listed = kinds or set(Kind) - {Kind.MESSAGE, Kind.CARD}
        with ctx.as_peer(p.peer).read() as gate:
            index = IndexReader(gate, Filters(workspace=p.workspace))
            newest = gate.scan(Selection(kinds=listed, workspace=p.workspace, newest_first=True))
            memories = islice((record for record in newest if not record.is_dismissal), p.limit)
            return Explained([_sourced(index, record) for record in memories])
    scope = p.model_dump(include={"peer", "workspace", "limit"})
    found = recall.recall(ctx, query=p.q, kind=kinds, explain=p.scores, **scope)
    recall.require_search_ran(ctx, found)
    with ctx.as_peer(p.peer).read() as gate:
        explained = _of_items(gate, p.q, p.workspace, [(item, "") for item in found.items])
    return replace(explained, note=found.reason)


def _of_items(
    gate: Gate, prompt: str, workspace: str, items: Sequence[tuple[Item, str]]
) -> Explained:
    """Explain items, each of which comes with the name of its heading if it has one."""
    index = IndexReader(gate, Filters(workspace=workspace))
    matcher = WordMatcher(prompt, index)
    records = {each.ref: each for each in gate.by_versions(item.ref.version for item, _ in items)}
    lines = [
        replace(_explained(index, matcher, record, item.excerpt or item.text, section), item=item)
        for item, section in items
        if (record := records.get(item.ref)) and record.text
    ]
    return Explained(lines, matcher.terms)


# What a turn is given


class TrialParams(Params):
    """A first message, with who says it and in which chat."""

    q: str = ""
    peer: Name = OWNER
    chat: Name | None = None
    scores: bool = False


@operation("browse trial")
def trial(ctx: RequestContext, params: TrialParams) -> tuple[Block, Explained]:
    """Return the block that a first message would be given, and the reason for each line."""
    p = params
    block = recall.context(ctx, query=p.q, peer=p.peer, chat=p.chat, explain=p.scores)
    recall.require_search_ran(ctx, block)
    with ctx.read() as gate:
        return block, _of_items(gate, p.q, DEFAULT_WORKSPACE, list(_with_sections(block)))


def _with_sections(block: Block) -> Iterator[tuple[Item, str]]:
    """Yield a block's items in the order of its lines, each with the name of its heading."""
    unused, section = list(block.items), ""
    for line in block.text.split("\n"):
        if line.startswith("## "):
            section = Heading(line).name
        # One message can give several lines, each with an item of its own.
        elif cited := [item for item in unused if line.endswith(f"[{item.ref.short}]")]:
            item = next((each for each in cited if quote(each.text) in line), cited[0])
            unused.remove(item)
            yield item, section


class TurnsFilter(Params):
    """Which real turns to list, and from where on."""

    session: Name | None = None
    #: The id of a message. Only its turn and earlier ones are listed.
    upto: int = Field(_LAST_ID, ge=0, le=_LAST_ID)
    #: Also list the turns that were given nothing.
    every: bool = False
    skip: int = Field(0, ge=0, le=_LAST_ID)
    scores: bool = False


class TurnsParams(TurnsFilter):
    """Which real turns to list, and how many."""

    limit: int = Field(ge=1)


@dataclass(frozen=True, slots=True, kw_only=True)
class GivenTurn:
    """What one real turn was given, as those memories stand today."""

    injection: Injection
    session: SessionInfo | None
    #: Missing if it was off the record, or has been forgotten.
    prompt: Served | None
    given: Explained


@operation("browse turns")
def turns(ctx: RequestContext, params: TurnsParams) -> list[GivenTurn]:
    """List what this machine's latest turns were given, the newest first."""
    p = params
    with ctx.read() as gate:
        index = IndexReader(gate, NO_FILTERS)
        wanted = (
            turn
            for turn in turns_of(impressions.injections(gate, -1, p.session))
            if turn.injection.after < p.upto and (p.every or turn.injection.characters)
        )
        return [_given_turn(index, each) for each in islice(wanted, p.skip, p.skip + p.limit)]


@dataclass(slots=True)
class TurnBounds:
    """An injection, with what the turns before and after it say about where its prompt is."""

    injection: Injection
    #: The newest id in the store when the conversation's next turn began.
    until: int = _LAST_ID
    #: When the conversation's previous turn was given its block.
    since: datetime = _EARLIEST

    def prompt(self, gate: Gate) -> Served | None:
        """Return the message that was given the block, and never that of another turn."""
        given = self.injection
        said = Selection(kinds=[Kind.MESSAGE], session=given.session, after_id=given.after)
        prompts = [m for m in islice(gate.scan(said), _MESSAGES_TRIED) if m.role == "user"]
        # A host may store a turn after the next one began, so its time says more than its id.
        if begun := [each for each in prompts if self.since < each.at < given.at]:
            return begun[-1]
        return next((m for m in prompts if m.id <= self.until and m.at >= given.at), None)


def turns_of(newest_first: Sequence[Injection]) -> list[TurnBounds]:
    """Return the bounds of each injection's turn, in the same order."""
    found = [TurnBounds(each) for each in newest_first]
    following: dict[str, TurnBounds] = {}
    for turn in found:
        if later := following.get(turn.injection.session):
            turn.until, later.since = later.injection.after, turn.injection.at
        following[turn.injection.session] = turn
    return found


def _given_turn(index: IndexReader, turn: TurnBounds) -> GivenTurn:
    gate, injection = index.gate, turn.injection
    prompt = turn.prompt(gate)
    matcher = WordMatcher(prompt.text if prompt else "", index)
    records = {r.version: r for r in gate.by_versions(each.version for each in injection.lines)}
    lines, seen = [], Counter[tuple[str, str]]()
    for given in injection.lines:
        if record := records.get(given.version):
            passage = _passage_given(index, matcher, record, given, seen[given[:2]])
            line = _explained(index, matcher, record, passage, given.section)
            if prompt is None and line.ground is Ground.OTHER:  # What it matched is not known.
                line = replace(line, ground=None)
            lines.append(replace(line, probability=given.probability))
            seen[given[:2]] += 1
    return GivenTurn(
        injection=injection,
        session=gate.people.session(injection.session),
        prompt=prompt,
        given=Explained(lines, matcher.terms),
    )


def _passage_given(
    index: IndexReader, matcher: WordMatcher, record: Record, given: GivenLine, repeat: int
) -> str:
    """Return the likeliest passage for a line, since a turn notes only which record it quoted.

    `repeat` counts the earlier lines from the same record under the same heading.
    """
    if record.kind is Kind.MESSAGE and given.section == Heading.PROFILE.name:
        statements = sorted(index.statements_in(record.id), key=lambda each: -each.importance)
        if statement := next(iter(statements[repeat:]), None):
            return record.text[statement.start : statement.stop]
    return matcher.passage(record.text, _PASSAGE_CHARS)


@operation("browse cost")
def cost(ctx: RequestContext, params: Params) -> impressions.Cost:
    """Add up what memory has added to the prompts of this machine's latest turns."""
    with ctx.read() as gate:
        return impressions.cost(gate)
