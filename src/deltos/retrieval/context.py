"""The block that a turn is given: what is new to the conversation, within a hard budget."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from ..model.people import OWNER
from ..model.records import MIRROR_SOURCE, Kind, Record
from ..model.results import Block, Item
from ..store.gate import Gate, Selection, Served
from ..store.impressions import Impression
from ..store.index_reader import NO_FILTERS, Filters, IndexEntry, IndexReader
from ..text import block as wording
from ..text.block import TITLE, Heading
from ..text.folding import normalise
from ..text.quoting import shorten
from . import items
from .dense import DenseRetriever
from .items import present
from .prompt import read_prompt
from .ranking import Ranking, rank
from .relevance import relevance, relevant_candidates
from .search import Hit, group_repeats, passage, scored_as, search_status, serve

#: Date, speaker, quotation marks and ref.
_LINE_OVERHEAD = 38
_SHORTEST_PASSAGE, _LONGEST_PASSAGE = 170, 700
#: Passages shrink until this many lines fit. Later lines take what room is left.
_LINES_AIMED_AT = 12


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


_STANDING_FACTS = 8
_MAX_LINES = 20
#: Card, facts and summary leave this share of the budget to history, when there is some.
_HISTORY_SHARE = 0.5
_LONGEST_LINE = 600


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
    block: Block
    #: To be saved with the turn.
    impressions: list[Impression]


def compose(
    gate: Gate, prompt: str, retriever: DenseRetriever, request: ContextRequest
) -> Composed:
    return _Composer(gate, request).compose(prompt, retriever)


class _Composer:
    def __init__(self, gate: Gate, request: ContextRequest) -> None:
        self._gate = gate
        self._request = request
        self._packer = Packer(request.budget)
        self._live = {impression.item for impression in request.shown if impression.live}
        self._given = gate.by_versions(self._live)
        served = [record for record in self._given if gate.refusal(record) is None]
        self._said = {normalise(record.text) for record in served} | set(request.held or ())
        self._items: list[Item] = []
        self._marks: dict[str, bool] = {}  # what was shown, and whether as a notice
        self._placed: set[int] = {record.id for record in served}

    def compose(self, prompt: str, retriever: DenseRetriever) -> Composed:
        s = self._request
        ranking, likelihood = self._search(prompt, retriever) if s.with_history else (None, 0.0)
        relevant = ranking is not None and likelihood >= 0.5
        identity = self._identity()
        self._packer.reserved = len(identity[1]) + len(Heading.IDENTITY) + 2 if identity else 0
        self._add_notices()
        self._add_standing(int(s.budget * _HISTORY_SHARE) if relevant else 0)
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
                Impression(s.session or "", item, newest, live=not noticed, noticed=noticed)
                for item, noticed in self._marks.items()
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
            others = [alias.alias for alias in aliases if alias.alias != peer.id][:8]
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

    def _add_standing(self, leave: int) -> None:
        gate, s = self._gate, self._request
        self._packer.reserved += leave
        if person := OWNER if gate.viewer.is_operator else gate.viewer.person:
            for line in gate.card(person, s.filters.workspace):
                self._add(Heading.CARD, line)
            for fact in self._standing_facts(person):
                self._add(Heading.FACTS, fact)
        if s.session and (summary := gate.latest_summary(s.session)):
            self._add(Heading.SUMMARY, summary, limit=max(_LONGEST_LINE, s.budget // 4))
        self._packer.reserved -= leave

    def _standing_facts(self, person: str) -> list[Served]:
        """The newest distinct facts about the speaker."""
        recent = self._gate.select(
            Selection(
                kinds=[Kind.FACT],
                subject=person,
                workspace=self._request.filters.workspace,
                newest_first=True,
                limit=8 * _STANDING_FACTS,
            )
        )
        by_id = {fact.id: fact for fact in recent if fact.source != MIRROR_SOURCE}
        index = IndexReader(self._gate, Filters(workspace=self._request.filters.workspace))
        entries = reversed(index.fetch(by_id, with_terms=True).values())
        groups = group_repeats(entries, _STANDING_FACTS)
        return [by_id[group.entries[0].id] for group in groups[:_STANDING_FACTS]]

    def _add_history(self, ranking: Ranking) -> None:
        hits = serve(
            self._gate, ranking, list(relevant_candidates(ranking)), _MAX_LINES, self._was_given
        )
        hits = [hit for hit in hits if self._is_new(hit.record)]
        for hit, limit in zip(
            hits, self._packer.allowances([len(h.record.text) for h in hits]), strict=True
        ):
            self._add(Heading.RELEVANT, hit.record, found=(ranking, hit), limit=limit)

    def _was_given(self, repeats: list[IndexEntry]) -> bool:
        """Whether the conversation has this already, and nothing newer has been said of it."""
        given = [entry.at for entry in repeats if entry.id in self._placed]
        return bool(given) and (len(repeats) == 1 or max(given) >= max(e.at for e in repeats))

    def _is_new(self, record: Record) -> bool:
        in_prompt = self._request.held is None and record.source == MIRROR_SOURCE
        return not (
            in_prompt or record.version in self._live or normalise(record.text) in self._said
        )

    def _add(
        self,
        heading: Heading,
        record: Served,
        *,
        found: tuple[Ranking, Hit] | None = None,
        limit: int = _LONGEST_LINE,
    ) -> None:
        if not self._is_new(record):
            return
        text = passage(*found, limit) if found else shorten(record.text, limit)
        item = present(self._gate, record, text)
        if found:
            ranking, hit = found
            item = scored_as(item, ranking, hit, explain=self._request.explain)
        remark = item.correction or (f"said {item.repeats} times" if item.repeats > 2 else "")
        line = wording.line(record.at, self._label(record), text, record.ref.short, remark)
        if self._packer.add(heading, line):
            self._items.append(item)
            self._marks[record.version] = False
            self._said.add(normalise(record.text))
            self._placed.add(record.id)

    def _label(self, record: Record) -> str:
        name = self._gate.people.name
        if record.kind is Kind.MESSAGE:
            return "assistant" if record.role == "assistant" else name(record.author)
        kind = "unconfirmed hypothesis" if record.kind is Kind.HYPOTHESIS else record.kind
        about = f" about {name(record.subject)}" if record.subject else ""
        return (
            f"{kind}{about}" if record.kind is Kind.CARD else f"{kind}{about}, from {record.source}"
        )
