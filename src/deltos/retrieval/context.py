"""The block that a turn is given: the lines that earn their place and are new to it."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate

from ..model.records import Kind, Record, Sort
from ..model.results import Block, Item
from ..store.gate import Gate, Served
from ..store.impressions import GivenLine, Impression, Injection
from ..store.index_reader import NO_FILTERS, Filters, IndexEntry, IndexReader, ViewCache
from ..text import block as wording
from ..text.block import Heading
from ..text.folding import normalise
from ..text.quoting import shorten
from . import items, work
from .dense import DenseRetriever
from .items import present
from .later_words import LaterWords
from .lines import LINE_OVERHEAD, LONGEST_LINE, Packer, frame_remark, line_of
from .outdated import is_outdated_statement
from .profile import (
    DistinctLines,
    Gist,
    Quotation,
    after_later_word,
    cached_profile,
    in_its_sentence,
    is_in_host_notes,
    is_own,
    portrait,
    speaker_of,
)
from .prompt import Overview, Prompt, read_prompt
from .ranking import Ranking, rank
from .relevance import Judgement, judge
from .search import Hit, passage, scored_as, search_status, serve, with_changed_facts
from .statements import MAX_STATEMENTS, Match, bearing_on

_MAX_LINES = 16
#: Card, facts and summary leave this share of the budget to history, when there is some.
_HISTORY_SHARE = 0.5
#: Past this many characters, a task is given no further statement.
_TASK_CHARS = 520
#: A task gets up to this many lines of history, briefly quoted.
_TASK_LINES, _TASK_PASSAGE = 3, 220
#: Later words are looked for behind this many lines of history.
_LINES_FOLLOWED = 3
_ADVICE_RELIANCE = 0.4
#: From this cosine, a hit that shares no word with the prompt may still be about it.
_RELATED = 0.15


@dataclass(frozen=True, slots=True, kw_only=True)
class ContextRequest:
    """Where the conversation stands. The defaults are a first turn."""

    budget: int
    session: str | None = None
    shown: Sequence[Impression] = ()
    previous_prompt: str | None = None
    filters: Filters = NO_FILTERS
    with_history: bool = True
    #: The conversation has used its allowance, so only questions about the past are answered.
    is_allowance_spent: bool = False
    #: Normalised texts that the host's prompt holds already. `None` is every mirrored entry.
    held: Collection[str] | None = None
    explain: bool = False
    cache: ViewCache = field(default_factory=ViewCache)


@dataclass(frozen=True, slots=True)
class Composed:
    """A block, with the notes of what it shows, which are to be saved with the turn."""

    block: Block
    impressions: list[Impression]
    injection: Injection


def compose(
    gate: Gate, prompt: str, retriever: DenseRetriever, request: ContextRequest
) -> Composed:
    return _Composer(gate, retriever, request).compose(prompt)


class _Composer:
    def __init__(self, gate: Gate, retriever: DenseRetriever, request: ContextRequest) -> None:
        self._gate = gate
        self._retriever = retriever
        self._index = IndexReader(gate, request.filters)
        self._later = LaterWords(self._index, retriever, request.cache)
        self._request = request
        self._packer = Packer(request.budget)
        self._live = {impression.item for impression in request.shown if impression.live}
        served = [record for record in gate.by_versions(self._live) if gate.refusal(record) is None]
        self._said = {normalise(record.text) for record in served} | set(request.held or ())
        self._items: list[Item] = []
        self._given: list[GivenLine] = []
        self._marks: dict[str, bool] = {}  # what was shown, and whether as a notice
        #: Messages of which only a clause was shown. The rest of them may still be given.
        self._in_part: set[str] = set()
        self._placed: set[int] = {record.id for record in served}

    def compose(self, prompt: str) -> Composed:
        s, ranking = self._request, self._search(prompt)
        judgement = judge(ranking) if ranking else Judgement(0.0, [])
        identity = self._identity()
        self._packer.reserved = len(identity[1]) + len(Heading.IDENTITY) + 2 if identity else 0
        self._add_notices()
        wants_portrait = bool(ranking and ranking.query.prompt.overview is Overview.THE_SPEAKER)
        leave = int(s.budget * _HISTORY_SHARE) if judgement.lines and not wants_portrait else 0
        self._packer.reserved += leave
        self._add_standing(None if wants_portrait else ranking, judgement, in_full=wants_portrait)
        self._packer.reserved -= leave
        if ranking and judgement.lines:
            self._add_history(ranking, judgement)
        self._packer.reserved = 0
        if identity and self._packer.lines and self._packer.add(Heading.IDENTITY, identity[1]):
            self._marks[identity[0]] = False
        return self._finished(judgement.likelihood)

    def _finished(self, likelihood: float) -> Composed:
        gate, s = self._gate, self._request
        reason = self._retriever.degraded_reason(gate)
        block = Block(
            status=search_status(self._items, reason),
            items=self._items,
            text=self._packer.text(),
            reason=reason,
            relevance=round(likelihood, 3) if s.explain else None,
        )
        session, newest = s.session or "", gate.newest_id
        impressions = [
            Impression(session, item, newest, not noticed and item not in self._in_part, noticed)
            for item, noticed in self._marks.items()
        ]
        for_prompt = self._packer.size(Heading.FOR_THE_TASK, Heading.RELEVANT)
        injection = Injection(session, newest, gate.now, len(block.text), for_prompt, self._given)
        return Composed(block, impressions, injection)

    def _search(self, text: str) -> Ranking | None:
        """Rank what may bear on the prompt, unless this turn is to get none of it."""
        s, prompt = self._request, self._prompt(text)
        if not (s.with_history and text) or prompt.is_small_talk:
            return None
        if s.is_allowance_spent and not (prompt.asks or prompt.about_the_past or prompt.overview):
            return None
        ranking = rank(prompt, self._index, self._retriever, _MAX_LINES)
        query = ranking.query
        is_question = query.looks_back or (query.prompt.is_foreign and not query.is_task)
        return ranking if is_question or not s.is_allowance_spent else None

    def _prompt(self, text: str) -> Prompt:
        prompt, previous = read_prompt(text), self._request.previous_prompt
        if previous and prompt.is_follow_up:
            return read_prompt(f"{read_prompt(previous).text} {text}")
        return prompt

    def _identity(self) -> tuple[str, str] | None:
        """Its mark and its line. A group is not told a person's other accounts."""
        viewer, people = self._gate.viewer, self._gate.people
        if viewer.person is None or (peer := people.find(viewer.person)) is None:
            return None
        detail = "in a group chat"
        if viewer.work_only:
            detail = f"peer {peer.id}"
        elif viewer.chat is None:
            aliases = sorted(people.aliases(of=peer.id), key=lambda alias: not alias.verified)
            # An account's own peer goes along with it, and would only repeat its name.
            others = [
                each.alias
                for each in aliases
                if each.alias != peer.id and not (each.went_with and people.peer_row(each.alias))
            ][:8]
            detail = f"peer {peer.id}" + (f", also {', '.join(others)}" if others else "")
        line = wording.identity(peer.display_name, detail)
        mark = "identity " + hashlib.sha256(line.encode()).hexdigest()[:12]
        fits = len(line) < self._request.budget // 4
        return (mark, line) if fits and mark not in self._live else None

    def _add_notices(self) -> None:
        for notice in items.notices_due(self._gate, self._request.shown):
            if self._packer.add(Heading.NOTICES, wording.notice(notice.ref.short, notice.what)):
                self._marks[notice.ref.version] = True
                if notice.replacement:
                    self._add(Heading.FACTS, notice.replacement)

    def _add_standing(self, ranking: Ranking | None, history: Judgement, *, in_full: bool) -> None:
        """Add the card, the profile, the statements that bear on the prompt, and the summary."""
        gate, s, later = self._gate, self._request, self._later
        person = speaker_of(gate)
        card = gate.card(person, s.filters.workspace) if person else []
        known = [line.text for line in card]
        lines: list[Quotation] = []
        if person and in_full:
            whole = portrait(self._index, person, known)
            lines = [each for line in whole for each in after_later_word(later, line)]
            lines = [line for line in lines if is_own(gate, line.record, person)]
        elif person:
            lines = cached_profile(self._index, person, known, later, s.cache)
        matches, reliance = self._statements(ranking, history) if ranking else ([], {})
        for_task = self._distinct(matches, [*known, *(line.text for line in lines)])
        # A long card must not crowd out what the task needs.
        needed = min(s.budget // 4, sum(len(e.text) + LINE_OVERHEAD + 20 for e, _ in for_task))
        self._packer.reserved += needed
        for record in card:
            self._add(Heading.CARD, record)
        for line in lines:
            chance = 0.0 if line.is_outdated else reliance.get(line.record.id, 0.0)
            for each in after_later_word(later, line, chance) if chance else [line]:
                if each.record is line.record or (person and is_own(gate, each.record, person)):
                    self._quote(Heading.PROFILE, each)
        self._packer.reserved -= needed
        for line, match in for_task:
            for each in after_later_word(later, line, reliance.get(line.record.id, 0.0)):
                honoured = person and is_own(gate, each.record, person)
                self._quote(Heading.FOR_THE_TASK if honoured else Heading.RELEVANT, each, match)
        if s.session and (summary := gate.latest_summary(s.session)):
            self._add(Heading.SUMMARY, summary, limit=max(LONGEST_LINE, s.budget // 4))

    def _statements(
        self, ranking: Ranking, history: Judgement
    ) -> tuple[list[Match], dict[int, float]]:
        """Return the statements for a prompt, and how likely the model is to act on each record."""
        query, index = ranking.query, self._index
        topics, found = query.topics, (each.entry for each in ranking.scored)
        self._later.consider([e.id for e in found if e.mask & topics or e.cosine > _RELATED])
        # History alone answers a question about the past, except for facts that only cues find.
        is_named = query.names_someone or any(each.is_direct for each in ranking.scored[:1])
        is_answered = history.lines and (is_named or (query.looks_back and not index.has_cues()))
        matches = [] if is_answered else bearing_on(query, index, ranking.embedding)
        reliance = {match.entry.entry: match.probability for match in matches[:2][::-1]}
        for best in ranking.scored[:1]:
            reliance[best.entry.id] = max(history.likelihood, reliance.get(best.entry.id, 0.0))
        # Advice draws on several tastes alike, so none of them decides much.
        share = _ADVICE_RELIANCE if query.prompt.wants_advice else 1.0
        return matches, {record: share * chance for record, chance in reliance.items()}

    def _distinct(self, matches: list[Match], known: list[str]) -> list[tuple[Quotation, Match]]:
        """Serve the best few of the statements that match, except rewordings of `known` texts."""
        if self._request.filters.here or self._request.filters.project:
            usable = work.without_foreign_rules(self._index, [match.entry for match in matches])
            matches = [match for match in matches if match.entry in usable]
        served = self._gate.serve(match.entry.entry for match in matches)
        distinct = DistinctLines(known if matches else ())
        for match in matches:
            if record := served.get(match.entry.entry):
                distinct.add(Quotation(match.entry, record))
        by_id = {match.entry.id: match for match in matches}
        chosen = [(line, by_id[line.entry.id]) for line in distinct.lines]
        used = accumulate((len(line.text) + LINE_OVERHEAD for line, _ in chosen), initial=0)
        return [
            each
            for each, size in zip(chosen[:MAX_STATEMENTS], used, strict=False)
            if size < _TASK_CHARS
        ]

    def _add_history(self, ranking: Ranking, judgement: Judgement) -> None:
        query, likely = ranking.query, [scored for scored, _ in judgement.lines]
        chances = {scored.entry.id: chance for scored, chance in judgement.lines}
        hits = serve(self._gate, ranking, likely, _MAX_LINES, self._was_given)
        found = [e for e in with_changed_facts(ranking, likely, hits) if self._is_new(e[0])]
        if query.is_task or query.prompt.overview is Overview.THE_SPEAKER:
            found = [each for each in found if each[0].version not in self._in_part]
        limits = self._packer.allowances([len(record.text) for record, _ in found])
        if query.is_task:
            limits = [min(limit, _TASK_PASSAGE) for limit in limits[:_TASK_LINES]]
        followed = 0 if query.period or query.prompt.overview else _LINES_FOLLOWED
        where = {record.id: (ranking, hit) for record, hit in found if hit}
        for place, ((record, _), limit) in enumerate(zip(found, limits, strict=False)):
            later, chance = [], chances.get(record.id)
            if place < followed and self._is_new(record):
                reliance = judgement.likelihood * (place == 0 and not query.names_someone)
                later = self._later.of(record, record.text[:LONGEST_LINE], reliance=reliance)
            for each in later:
                self._add(Heading.RELEVANT, each.record, where.get(each.record.id), limit, chance)
            is_outdated = any(each.is_sure for each in later)
            self._add(Heading.RELEVANT, record, where.get(record.id), limit, chance, is_outdated)

    def _was_given(self, repeats: list[IndexEntry]) -> bool:
        """Whether the conversation has this already, and nothing newer has been said of it."""
        given = [entry.at for entry in repeats if entry.id in self._placed]
        return bool(given) and (len(repeats) == 1 or max(given) >= max(e.at for e in repeats))

    def _is_new(self, record: Record) -> bool:
        in_prompt = self._request.held is None and is_in_host_notes(self._index, record)
        # What was true once may be true again, and then both periods are worth a line.
        is_said = normalise(record.text) in self._said and not self._gate.has_ended(record)
        return not (in_prompt or is_said or record.version in self._live)

    def _quote(self, heading: Heading, line: Quotation, match: Match | None = None) -> None:
        """Add a statement, unless the conversation has it. Only a task's line gets its context."""
        record, key = line.record, f"{line.record.version} {line.entry.start}"
        if key in self._live or normalise(line.text) in self._said or not self._is_new(record):
            return
        item = present(self._gate, record, (in_its_sentence(line) if match else line).shown)
        if item.correction and is_outdated_statement(self._gate, record, line.text):
            return
        if match:
            why = match.why if self._request.explain else None
            item = replace(item, score=round(match.probability, 3), why=why)
        remark = item.correction or wording.EARLIER * line.is_outdated
        is_part = record.kind is Kind.MESSAGE and _says_more(record.text, item.text)
        # A plan may be for one project or for the person's life, so it is given and marked.
        is_marked = line.entry.sort is Sort.PLAN and heading is not Heading.RELEVANT
        remarks = [remark, work.other_project(self._index, record) * is_marked]
        if self._place(heading, record, item, remarks, item.score, is_part=is_part):
            self._said.add(normalise(line.text))
            if is_part:
                self._marks[key] = False

    def _add(
        self,
        heading: Heading,
        record: Served,
        found: tuple[Ranking, Hit] | None = None,
        limit: int = LONGEST_LINE,
        chance: float | None = None,
        is_outdated: bool = False,
    ) -> None:
        """Add a record, or the passage of it that a search `found`, unless it was given."""
        if not self._is_new(record):
            return
        text = passage(*found, limit) if found else shorten(record.text, limit)
        item, frame = present(self._gate, record, text), ""
        if found:
            item = scored_as(item, *found, explain=self._request.explain)
            frame = frame_remark(record, found[1].scored.entry.traits, text)
        count = f"said {item.repeats} times" if item.repeats > 2 else ""
        remark = item.correction or (wording.EARLIER if is_outdated else count)
        self._place(heading, record, item, [remark, frame], chance)

    def _place(
        self,
        heading: Heading,
        record: Served,
        item: Item,
        remarks: list[str],
        chance: float | None,
        *,
        is_part: bool = False,
    ) -> bool:
        """Write a line and note it as given, if it fits."""
        if heading not in (Heading.CARD, Heading.PROFILE, Heading.FOR_THE_TASK):
            remarks = [*remarks, work.project_remark(self._index, record, item.text)]
        if not self._packer.add(heading, line_of(self._gate, record, item.text, *remarks)):
            return False
        self._items.append(item)
        self._given.append(GivenLine(record.version, heading.name, chance and round(chance, 2)))
        self._marks[record.version] = False
        if is_part:
            self._in_part.add(record.version)
        else:
            self._in_part.discard(record.version)
            self._said.add(normalise(record.text))
            self._placed.add(record.id)
        return True


def _says_more(message: str, quoted: str) -> bool:
    """Say whether a message has topic words outside the part that is quoted."""
    return message != quoted and not Gist.of(message[:2000]).topics <= Gist.of(quoted).topics
