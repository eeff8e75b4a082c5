"""The block that a turn is given: what is new to the conversation, within a hard budget."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, islice

from ..model.people import ASSISTANT
from ..model.records import MIRROR_SOURCE, Kind, Record
from ..model.results import Block, Item
from ..store.gate import Gate, Served
from ..store.impressions import Impression
from ..store.index_reader import NO_FILTERS, Filters, IndexEntry, IndexReader
from ..text import block as wording
from ..text.block import TITLE, Heading
from ..text.folding import normalise
from ..text.frames import pasted
from ..text.quoting import quote, shorten
from ..text.sentences import Trait
from . import items
from .dense import DenseRetriever
from .items import present
from .later_words import LaterWords
from .outdated import is_outdated_statement
from .plans import date_remark
from .profile import (
    DERIVED_CHARS,
    DistinctLines,
    Gist,
    Quotation,
    in_its_sentence,
    is_own,
    portrait,
    profile,
    speaker_of,
)
from .prompt import Overview, read_prompt
from .ranking import Ranking, rank
from .relevance import relevance, relevance_needed, relevant_candidates
from .search import Hit, passage, scored_as, search_status, serve, with_changed_facts
from .statements import MAX_STATEMENTS, Match, bearing_on

#: Date, speaker, quotation marks and ref.
_LINE_OVERHEAD, _LEAST_OVERHEAD = 38, 30
_SHORTEST_PASSAGE, _LONGEST_PASSAGE = 120, 700
#: Passages shrink until this many lines fit. Later lines take what room is left.
_LINES_AIMED_AT = 16


class Packer:
    """A block under construction. `text()` is never longer than the budget."""

    def __init__(self, budget: int) -> None:
        self.lines: dict[Heading, list[str]] = {}
        #: Room that is being kept for lines yet to come.
        self.reserved = 0
        self._room = budget - len(TITLE)

    def add(self, heading: Heading, line: str) -> bool:
        """Add `line` whole, or not at all."""
        cost = len(line) + 1 + (0 if heading in self.lines else len(heading) + 1)
        if cost > self._room - self.reserved:
            return False
        self._room -= cost
        self.lines.setdefault(heading, []).append(line)
        return True

    def allowances(self, lengths: Sequence[int]) -> list[int]:
        """How many characters of each text to quote, given the best first. The best get more."""
        room = self._room - self.reserved
        limits: list[int] = []
        for size in range(_LONGEST_PASSAGE, _SHORTEST_PASSAGE - 1, -10):
            limits = [
                min(_LONGEST_PASSAGE, size * (3 if i < 3 else 2) // 2) for i in range(len(lengths))
            ]
            quoted = list(map(min, lengths, limits))[:_LINES_AIMED_AT]
            if sum(quoted) + _LINE_OVERHEAD * len(quoted) <= room:
                break
        return [min(limit, max(40, room - 3 * _LINE_OVERHEAD)) for limit in limits]

    def text(self) -> str:
        sections = [[heading, *self.lines[heading]] for heading in Heading if heading in self.lines]
        return (
            "\n".join([TITLE, *(line for section in sections for line in section)])
            if sections
            else ""
        )


_MAX_LINES = 20
#: Card, facts and summary leave this share of the budget to history, when there is some.
_HISTORY_SHARE = 0.5
_LONGEST_LINE = 600
_LONGEST_DERIVED_LINE = 240
#: Past its first characters, a profile takes only lines with this much importance a character.
_FREELY_SPENT, _LEAST_WORTH = 330, 0.0056
#: Its last characters go only to lines of this importance: constraints and rules.
_COSTLY, _KEPT_FOR_THE_COSTLY = 0.46, 130
#: Past this many characters, a task is given no further statement.
_TASK_CHARS = 520
#: History brings a task's lines up to this many, and is quoted briefly.
_TASK_LINES, _TASK_PASSAGE = 3, 220
#: Later words are looked for behind this many lines of history.
_LINES_FOLLOWED = 3
_STANDS_OUT = 0.6


@dataclass(frozen=True, slots=True, kw_only=True)
class ContextRequest:
    """Where the conversation stands. The defaults are a first turn."""

    budget: int
    session: str | None = None
    shown: Sequence[Impression] = ()
    previous_prompt: str | None = None
    filters: Filters = NO_FILTERS
    with_history: bool = True
    #: Normalised texts that the host's prompt holds already. `None` is every mirrored entry.
    held: Collection[str] | None = None
    explain: bool = False


@dataclass(frozen=True, slots=True)
class Composed:
    """A block, with the impressions that record what it shows."""

    block: Block
    #: To be saved with the turn.
    impressions: list[Impression]


def compose(
    gate: Gate, prompt: str, retriever: DenseRetriever, request: ContextRequest
) -> Composed:
    return _Composer(gate, retriever, request).compose(prompt)


def profile_lines(
    index: IndexReader, person: str, card: Sequence[str], later: LaterWords
) -> list[Quotation]:
    """Return what follows a person's card: what is pinned, and what fits in `DERIVED_CHARS`.

    The choice ignores what a conversation was given before, so a later turn adds only changes.
    """
    gate, room = index.gate, DERIVED_CHARS - len(Heading.PROFILE) - 1
    kept: list[Quotation] = []

    def size(line: Quotation) -> int:
        written = _line(gate, line.record, _shown_of(line), wording.EARLIER * line.is_outdated)
        return 0 if line.is_pinned else len(written) + 1

    for line in profile(index, person, card):
        if not line.is_pinned and len(_shown_of(line)) + _LEAST_OVERHEAD > room:
            continue
        cost = size(line)
        is_worth_it = line.entry.importance >= _LEAST_WORTH * cost
        is_worth_it &= line.entry.importance >= _COSTLY or room - cost >= _KEPT_FOR_THE_COSTLY
        if cost <= room and (is_worth_it or DERIVED_CHARS - room + cost <= _FREELY_SPENT):
            if is_outdated_statement(index.gate, line.record, line.text):
                continue
            both = [e for e in _after_later_word(later, line) if is_own(gate, e.record, person)]
            if not both or both[-1].record is not line.record:
                continue
            both = [each for each in both if each is both[-1] or not _is_among(each, kept)]
            cost = sum(map(size, both))
            if cost <= room and not _is_among(line, kept):
                kept += both
                room -= cost
    return kept


def _answers(ranking: Ranking, matches: list[Match], *, with_history: bool) -> set[int]:
    """Return the ids of the records that the model is likeliest to act on."""
    # Advice draws on several tastes alike, so only one that stands out is its answer.
    least = _STANDS_OUT if ranking.query.prompt.wants_advice else 0.0
    found = {match.entry.entry for match in matches[:1] if match.probability >= least}
    if with_history and not ranking.query.prompt.wants_advice:
        found.update(each.entry.id for each in islice(relevant_candidates(ranking), 1))
    return found


def _after_later_word(
    later: LaterWords, line: Quotation, *, is_answer: bool = False
) -> list[Quotation]:
    """Return a line, preceded by what its author said later about the same thing."""
    found = later.of(line.record, line.text, line.entry.id, is_answer=is_answer)
    lines = [_whole(each.record, line) for each in found]
    is_outdated = any(each.is_sure for each in found)
    if found and (again := later.of(lines[0].record, lines[0].text)) and again[0].is_sure:
        lines[:1] = _whole(again[0].record, line), replace(lines[0], is_outdated=True)
    return [*lines, replace(line, is_outdated=is_outdated)]


def _whole(message: Served, earlier: Quotation) -> Quotation:
    """Quote a later word from its start. It takes over the sort of the line that it follows."""
    stop = min(len(message.text), _LONGEST_LINE)
    return Quotation(replace(earlier.entry, id=0, entry=message.id, start=0, stop=stop), message)


def _says_more(message: str, quoted: str) -> bool:
    """Say whether a message has topic words outside the part that is quoted."""
    return not Gist.of(message[:2000]).topics <= Gist.of(quoted).topics


def _is_among(line: Quotation, lines: Sequence[Quotation]) -> bool:
    return any(each.record.id == line.record.id and line.text in each.text for each in lines)


class _Composer:
    def __init__(self, gate: Gate, retriever: DenseRetriever, request: ContextRequest) -> None:
        self._gate = gate
        self._retriever = retriever
        self._index = IndexReader(gate, request.filters)
        self._later = LaterWords(self._index, retriever)
        self._request = request
        self._packer = Packer(request.budget)
        self._live = {impression.item for impression in request.shown if impression.live}
        served = [record for record in gate.by_versions(self._live) if gate.refusal(record) is None]
        self._said = {normalise(record.text) for record in served} | set(request.held or ())
        self._items: list[Item] = []
        self._marks: dict[str, bool] = {}  # what was shown, and whether as a notice
        #: Messages of which only a clause was shown. The rest of them may still be given.
        self._in_part: set[str] = set()
        self._placed: set[int] = {record.id for record in served}

    def compose(self, prompt: str) -> Composed:
        s, retriever = self._request, self._retriever
        ranking, likelihood = self._search(prompt, retriever) if s.with_history else (None, 0.0)
        relevant = ranking is not None and likelihood >= relevance_needed(ranking.query)
        identity = self._identity()
        self._packer.reserved = len(identity[1]) + len(Heading.IDENTITY) + 2 if identity else 0
        self._add_notices()
        wants_portrait = bool(ranking and ranking.query.prompt.overview is Overview.THE_SPEAKER)
        leave = int(s.budget * _HISTORY_SHARE) if relevant and not wants_portrait else 0
        self._add_standing(None if wants_portrait else ranking, leave, in_full=wants_portrait)
        if ranking and relevant:
            self._add_history(ranking)
        self._packer.reserved = 0
        if identity and self._packer.lines and self._packer.add(Heading.IDENTITY, identity[1]):
            self._marks[identity[0]] = False
        reason = retriever.degraded_reason(self._gate)
        block = Block(
            status=search_status(self._items, reason),
            items=self._items,
            text=self._packer.text(),
            reason=reason,
            relevance=round(likelihood, 3) if s.explain else None,
        )
        newest = self._gate.newest_id
        return Composed(
            block,
            [
                Impression(s.session or "", item, newest, live=live, noticed=noticed)
                for item, noticed in self._marks.items()
                for live in [not noticed and item not in self._in_part]
            ],
        )

    def _search(self, text: str, retriever: DenseRetriever) -> tuple[Ranking, float]:
        s = self._request
        prompt = read_prompt(text)
        if s.previous_prompt and prompt.is_follow_up:
            prompt = read_prompt(f"{read_prompt(s.previous_prompt).text} {text}")
        ranking = rank(prompt, self._gate, s.filters, retriever, _MAX_LINES)
        return ranking, relevance(ranking)

    def _identity(self) -> tuple[str, str] | None:
        """Its mark and its line. A group is not told a person's other accounts."""
        viewer, people = self._gate.viewer, self._gate.people
        if viewer.person is None or (peer := people.find(viewer.person)) is None:
            return None
        detail = "in a group chat"
        if viewer.chat is None:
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

    def _add_standing(self, ranking: Ranking | None, leave: int, *, in_full: bool) -> None:
        """Add the card, the profile, what bears on the task and the summary, and `leave` room."""
        gate, s = self._gate, self._request
        person = speaker_of(gate)
        card = gate.card(person, s.filters.workspace) if person else []
        known = [line.text for line in card]
        lines: list[Quotation] = []
        if person and in_full:
            lines = self._with_later_words(portrait(self._index, person, known))
        elif person:
            lines = profile_lines(self._index, person, known, self._later)
        if ranking:  # Only now, since a profile must not depend on the prompt.
            self._later.consider(ranking.candidate_set.seen.keys())
        matches: list[Match] = []
        # History alone answers a question about somebody by name, or one that asks for a list.
        if ranking and not (leave and (ranking.query.names_someone or ranking.scored[0].is_direct)):
            matches = bearing_on(ranking.query, ranking.index, ranking.embedding)
        for_task = self._distinct(matches, [*known, *(line.text for line in lines)])
        answers = _answers(ranking, matches, with_history=leave > 0) if ranking else set()
        self._packer.reserved += leave
        # A long card must not crowd out what the task needs.
        needed = min(s.budget // 4, sum(len(e.text) + _LINE_OVERHEAD + 20 for e, _ in for_task))
        self._packer.reserved += needed
        for record in card:
            self._add(Heading.CARD, record)
        for line in lines:
            is_answer = line.record.id in answers and not line.is_outdated
            for each in (
                _after_later_word(self._later, line, is_answer=True) if is_answer else [line]
            ):
                if person and is_own(gate, each.record, person):
                    self._quote(Heading.PROFILE, each)
        self._packer.reserved -= needed
        for line, match in for_task:
            for each in _after_later_word(self._later, line, is_answer=line.record.id in answers):
                honoured = person and is_own(gate, each.record, person)
                self._quote(Heading.FOR_THE_TASK if honoured else Heading.RELEVANT, each, match)
        if s.session and (summary := gate.latest_summary(s.session)):
            self._add(Heading.SUMMARY, summary, limit=max(_LONGEST_LINE, s.budget // 4))
        self._packer.reserved -= leave

    def _with_later_words(self, lines: list[Quotation]) -> list[Quotation]:
        return [each for line in lines for each in _after_later_word(self._later, line)]

    def _distinct(self, matches: list[Match], known: list[str]) -> list[tuple[Quotation, Match]]:
        """Serve the best few of the statements that match, except rewordings of `known` texts."""
        served = self._gate.serve(match.entry.entry for match in matches)
        distinct = DistinctLines(known if matches else ())
        for match in matches:
            if record := served.get(match.entry.entry):
                distinct.add(Quotation(match.entry, record))
        by_id = {match.entry.id: match for match in matches}
        chosen = [(line, by_id[line.entry.id]) for line in distinct.lines]
        used = accumulate((len(line.text) + _LINE_OVERHEAD for line, _ in chosen), initial=0)
        return [
            each
            for each, size in zip(chosen[:MAX_STATEMENTS], used, strict=False)
            if size < _TASK_CHARS
        ]

    def _quote(self, heading: Heading, line: Quotation, match: Match | None = None) -> None:
        """Add a statement, unless the conversation has it. Only a task's line gets its context."""
        record, key = line.record, f"{line.record.version} {line.entry.start}"
        if key in self._live or normalise(line.text) in self._said or not self._is_new(record):
            return
        text = _shown_of(in_its_sentence(line) if match else line)
        item = present(self._gate, record, text)
        if item.correction and is_outdated_statement(self._gate, record, line.text):
            return
        if match:
            why = match.why if self._request.explain else None
            item = replace(item, score=round(match.probability, 3), why=why)
        remark = item.correction or wording.EARLIER * line.is_outdated
        if self._packer.add(heading, _line(self._gate, record, text, remark)):
            self._items.append(item)
            self._said.add(normalise(line.text))
            self._marks[record.version] = False
            if record.kind is Kind.MESSAGE and _says_more(record.text, text):
                self._marks[key] = False
                self._in_part.add(record.version)
            else:
                self._said.add(normalise(record.text))
                self._placed.add(record.id)

    def _add_history(self, ranking: Ranking) -> None:
        relevant = list(relevant_candidates(ranking))
        hits = serve(self._gate, ranking, relevant, _MAX_LINES, self._was_given)
        found = [e for e in with_changed_facts(ranking, relevant, hits) if self._is_new(e[0])]
        if ranking.query.is_task or ranking.query.prompt.overview is Overview.THE_SPEAKER:
            found = [each for each in found if each[0].version not in self._in_part]
        limits = self._packer.allowances([len(record.text) for record, _ in found])
        if ranking.query.is_task:
            found = found[
                : max(0, _TASK_LINES - len(self._packer.lines.get(Heading.FOR_THE_TASK, ())))
            ]
            limits = [min(limit, _TASK_PASSAGE) for limit in limits]
        is_about_now = not (ranking.query.period or ranking.query.prompt.overview)
        hits_by_id = {record.id: hit for record, hit in found}
        for place, ((record, hit), limit) in enumerate(zip(found, limits, strict=False)):
            follow = place < _LINES_FOLLOWED and is_about_now and self._is_new(record)
            text = record.text[:_LONGEST_LINE]
            later = (
                self._later.of(
                    record, text, is_answer=place == 0 and not ranking.query.names_someone
                )
                if follow
                else []
            )
            for each in later:
                own = hits_by_id.get(each.record.id)
                self._add(
                    Heading.RELEVANT,
                    each.record,
                    found=(ranking, own) if own else None,
                    limit=limit,
                )
            is_outdated = any(each.is_sure for each in later)
            where = (ranking, hit) if hit else None
            self._add(Heading.RELEVANT, record, found=where, limit=limit, is_outdated=is_outdated)

    def _was_given(self, repeats: list[IndexEntry]) -> bool:
        """Whether the conversation has this already, and nothing newer has been said of it."""
        given = [entry.at for entry in repeats if entry.id in self._placed]
        return bool(given) and (len(repeats) == 1 or max(given) >= max(e.at for e in repeats))

    def _is_new(self, record: Record) -> bool:
        in_prompt = self._request.held is None and record.source == MIRROR_SOURCE
        # What was true once may be true again, and then both periods are worth a line.
        is_said = normalise(record.text) in self._said and not self._gate.has_ended(record)
        return not (in_prompt or is_said or record.version in self._live)

    def _add(
        self,
        heading: Heading,
        record: Served,
        *,
        found: tuple[Ranking, Hit] | None = None,
        limit: int = _LONGEST_LINE,
        is_outdated: bool = False,
    ) -> None:
        if not self._is_new(record):
            return
        text = passage(*found, limit) if found else shorten(record.text, limit)
        item = present(self._gate, record, text)
        if found:
            ranking, hit = found
            item = scored_as(item, ranking, hit, explain=self._request.explain)
        count = f"said {item.repeats} times" if item.repeats > 2 else ""
        remarks = [item.correction or (wording.EARLIER if is_outdated else count)]
        remarks.append(_frame(found[1], text) if found else "")
        if self._packer.add(
            heading, _line(self._gate, record, text, "; ".join(filter(None, remarks)))
        ):
            self._in_part.discard(record.version)
            self._items.append(item)
            self._marks[record.version] = False
            self._said.add(normalise(record.text))
            self._placed.add(record.id)


def _line(gate: Gate, record: Served, text: str, remark: str = "") -> str:
    remark = "; ".join(filter(None, (remark, date_remark(gate, record, text))))
    return wording.line(gate.local(record.at), _label(gate, record), text, record.ref.short, remark)


def _label(gate: Gate, record: Record) -> str:
    """Say who said it, and of whom if that is somebody else."""
    people = gate.people
    if record.kind is Kind.MESSAGE:
        return "assistant" if record.role == "assistant" else people.name(record.author)
    kind = "unconfirmed hypothesis" if record.kind is Kind.HYPOTHESIS else record.kind
    about = f" about {people.name(record.subject)}" if record.subject else ""
    if record.kind is Kind.CARD:
        return f"{kind}{about}"
    said = gate.evidence(record) if record.derived else []
    speaker = next((m.author for m in said if m.role != "assistant"), record.author)
    if people.same(speaker, record.subject):
        return f"{kind} from {people.name(speaker)}"
    is_assistant = people.same(speaker, ASSISTANT)
    return f"{kind}{about}, from {'the assistant' if is_assistant else people.name(speaker)}"


def _shown_of(line: Quotation) -> str:
    return shorten(line.text, _LONGEST_LINE if line.is_pinned else _LONGEST_DERIVED_LINE)


def _frame(hit: Hit, quoted: str) -> str:
    """Say why a passage may not be its author's own word, if the passage does not show that."""
    if hit.scored.entry.traits & Trait.IN_GAME:
        return "said in a game or role-play"
    text = hit.record.text
    if hit.record.role == "assistant" or quoted == text or not (span := pasted(text)):
        return ""
    own = (text[: span[0]] or text[span[1] :]).strip()
    if own and own in quoted:
        return ""
    return "from a pasted text" + (f", sent with {quote(shorten(own, 120))}" if own else "")
