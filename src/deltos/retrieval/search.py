"""From a ranking to results: duplicates merged, and each one passed through the read gate."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

from ..model.errors import UnknownRef
from ..model.results import Item, Recalled, SearchStatus
from ..store.gate import Gate, Served
from ..store.index_reader import NO_FILTERS, Filters, IndexEntry, IndexReader
from ..text.quoting import shorten
from ..text.sentences import Trait
from ..text.terms import FILLER, terms_of
from . import outdated, work
from .dense import DenseRetriever
from .items import EXCERPT_CHARS, excerpt, present
from .prompt import read_prompt
from .ranking import Ranking, Scored, rank
from .statements import MAX_STATEMENTS, bearing_on

#: This many loosely similar entries are variants of one thing. Fewer may each say something.
_CROWD = 12
_LOOSE = 0.6
_SHORT = 16
_NEGATED, _ASSISTANT = Trait.NEGATED.value, Trait.ASSISTANT.value
_EVENT = Trait.PAST.value | Trait.NAMES.value


@dataclass(slots=True)
class DuplicateGroup:
    """Entries that say the same. The first is the best."""

    entries: list[IndexEntry]
    words: frozenset[str]
    #: Groups that say nearly the same.
    similar: list["DuplicateGroup"] = field(default_factory=list)

    def times_said(self, entry: IndexEntry) -> int:
        """Count how often one entry's own words were said. The assistant's repeats add nothing."""
        if entry.traits & _ASSISTANT:
            return 1
        own = _topic_words(entry)
        return sum(_topic_words(other) == own for other in self.entries)


def _topic_words(entry: IndexEntry) -> frozenset[str]:
    return frozenset(entry.terms.split()[1:]) - _filler()


def group_repeats(entries: Iterable[IndexEntry], enough: int) -> list[DuplicateGroup]:
    """Merge repeats among `entries`, best first, and stop looking beyond `enough` groups."""
    exact: dict[tuple[object, ...], DuplicateGroup] = {}
    leaders: list[DuplicateGroup] = []
    for entry in entries:
        words = _topic_words(entry)
        if not (words or entry.mask):
            continue  # "Noted." says nothing, however good its neighbours are
        words = words or frozenset([entry.terms])
        key = (words, entry.who, entry.traits & _NEGATED)
        if key in exact:
            exact[key].entries.append(entry)
            continue
        group = exact[key] = DuplicateGroup([entry], words)
        sharing = (other for other in leaders if len(words & other.words) >= 2)
        leader = next((other for other in sharing if _loosely_same(group, other)), None)
        if leader:
            leader.similar.append(group)
        elif len(leaders) < enough:
            leaders.append(group)
        else:
            del exact[key]
            break
    for leader in leaders:
        if sum(len(group.entries) for group in (leader, *leader.similar)) >= _CROWD:
            for group in leader.similar:
                leader.entries += group.entries
                group.entries = []
    return [group for group in exact.values() if group.entries]


def newest_first(entries: Sequence[IndexEntry], wanted: int) -> list[int]:
    """An order for `entries` in which, of several values for one thing, the newest leads.

    Short statements by one person that hold every topic word in the mask `wanted` compete.
    Everything else keeps its place.
    """
    rivals: dict[str, list[int]] = {}
    best = max((entry.mask & wanted for entry in entries), key=int.bit_count, default=0)
    for i, entry in enumerate(entries):
        states = not entry.traits & (Trait.ONLY_ASKS.value | Trait.ASSISTANT.value)
        if best and entry.mask & wanted == best and entry.length <= _SHORT and states:
            rivals.setdefault(entry.who, []).append(i)
    order = list(range(len(entries)))
    for places in rivals.values():
        by_age = sorted(places, key=lambda i: (entries[i].at, entries[i].id), reverse=True)
        for place, i in zip(places, by_age, strict=True):
            order[place] = i
    return order


def _loosely_same(group: DuplicateGroup, other: DuplicateGroup) -> bool:
    a, b = group.entries[0], other.entries[0]
    if a.who != b.who or (a.traits ^ b.traits) & _NEGATED or a.mask & ~b.mask:
        return False
    if a.traits & b.traits & _EVENT and not a.traits & _ASSISTANT:
        return False  # Outings with different people are different events.
    small, large = sorted((len(group.words), len(other.words)))
    shared = len(group.words & other.words)
    return shared >= _LOOSE * small and large <= 2.5 * small


@cache
def _filler() -> frozenset[str]:
    return frozenset(term for word in FILLER - {"like", "yes"} for term in terms_of(word))


#: With meaning, everything is a little similar. Below this and without a word, it is no match.
_LEAST_COSINE = 0.15
#: Facts that are found by their cues alone follow this many results.
_CUED_PLACE = 3
#: A listing counts this far past its page, so that its cost does not grow with the store.
_COUNTED_AHEAD = 2000


@dataclass(frozen=True, slots=True)
class Hit:
    """A scored candidate that has passed the gate."""

    scored: Scored
    record: Served
    repeats: int
    #: That of the best among the repeats.
    score: float


def recall(
    gate: Gate,
    text: str,
    retriever: DenseRetriever,
    *,
    limit: int = 10,
    filters: Filters = NO_FILTERS,
    explain: bool = False,
    why_not: str | None = None,
) -> Recalled:
    """The best `limit` matches, with no threshold of relevance."""
    ranking = rank(read_prompt(text), IndexReader(gate, filters), retriever, limit)
    matched = any(
        s.entry.mask or s.is_direct or s.entry.cosine > _LEAST_COSINE for s in ranking.scored
    )
    matched = matched or not ranking.embedding
    hits = serve(gate, ranking, ranking.scored if matched else [], limit)
    found = with_changed_facts(ranking, ranking.scored if matched else [], hits)
    items = [
        to_item(gate, ranking, hit, explain=explain) if hit else present(gate, record)
        for record, hit in found
    ]
    items[_CUED_PLACE:_CUED_PLACE] = _by_cues(gate, ranking, {record.id for record, _ in found})
    del items[limit:]
    reason = retriever.degraded_reason(gate)
    return Recalled(
        status=search_status(items, reason),
        items=items,
        reason=reason,
        why_not=why_not and _why_not(gate, ranking, hits, why_not),
    )


def _by_cues(gate: Gate, ranking: Ranking, found: set[int]) -> list[Item]:
    """Return the facts that apply to the query by their cues, and that history's ranking missed."""
    if not ranking.index.has_cues():
        return []
    matches = bearing_on(ranking.query, ranking.index, ranking.embedding)
    cued = [m.entry.entry for m in matches if m.entry.cues and m.entry.entry not in found]
    served = gate.serve(cued[:MAX_STATEMENTS])
    return [present(gate, served[entry]) for entry in cued if entry in served]


@dataclass(frozen=True, slots=True)
class Listing:
    """A page of the records that pass some filters, the newest first."""

    items: list[Item]
    total: int
    #: Whether counting stopped at `total`, so that there may be more.
    is_capped: bool


def listing(gate: Gate, filters: Filters, offset: int, limit: int) -> Listing:
    """List what passes `filters` without ranking or merging it, and count it."""
    reach = offset + limit + _COUNTED_AHEAD
    entries = IndexReader(gate, filters).newest(reach)
    passed = gate.serve(entry for entry, is_doubtful in entries if is_doubtful)
    ids = [entry for entry, is_doubtful in entries if not is_doubtful or entry in passed]
    served = gate.serve(page := ids[offset : offset + limit])
    items = [present(gate, served[entry]) for entry in page if entry in served]
    items = [
        replace(item, excerpt=shorten(item.text, EXCERPT_CHARS))
        if len(item.text) > EXCERPT_CHARS
        else item
        for item in items
    ]
    return Listing(items, len(ids), len(entries) == reach)


def search_status(items: Sequence[object], degraded_reason: str | None) -> SearchStatus:
    return (
        SearchStatus.DEGRADED
        if degraded_reason
        else SearchStatus.OK
        if items
        else SearchStatus.EMPTY
    )


def serve(
    gate: Gate,
    ranking: Ranking,
    scored: Sequence[Scored],
    limit: int,
    is_stale: Callable[[list[IndexEntry]], bool] | None = None,
) -> list[Hit]:
    """The first `limit` distinct things among `scored`. `is_stale` drops a group of repeats."""
    if any(not each.is_echo for each in scored):
        scored = [each for each in scored if not each.is_echo]
    by_id = {each.entry.id: each for each in scored}
    groups = group_repeats((each.entry for each in scored), 2 * limit + 10)
    if is_stale:
        groups = [group for group in groups if not is_stale(group.entries)]
    hits: list[Hit] = []
    while groups and len(hits) < limit:
        batch, groups = groups[: limit - len(hits)], groups[limit - len(hits) :]
        choices = [_representatives(group.entries) for group in batch]
        served = gate.serve(entry.id for entries in choices for entry in entries)
        for group, entries in zip(batch, choices, strict=True):
            if chosen := next((entry for entry in entries if entry.id in served), None):
                score = by_id[group.entries[0].id].score
                hits.append(
                    Hit(by_id[chosen.id], served[chosen.id], group.times_said(chosen), score)
                )
    topics = ranking.query.topics
    return [hits[i] for i in newest_first([hit.scored.entry for hit in hits], topics)]


def with_changed_facts(
    ranking: Ranking, scored: Sequence[Scored], hits: Sequence[Hit]
) -> list[tuple[Served, Hit | None]]:
    """Add the past or present facts that `outdated.arrange` calls for. These have no hit."""
    by_id = {hit.record.id: hit for hit in hits}
    candidates, results = [each.entry for each in scored], [hit.record for hit in hits]
    arranged = outdated.arrange(ranking.query, ranking.index, candidates, results)
    return [(record, by_id.get(record.id)) for record in arranged]


def to_item(gate: Gate, ranking: Ranking, hit: Hit, *, explain: bool) -> Item:
    item = scored_as(present(gate, hit.record), ranking, hit, explain=explain)
    is_long = len(item.text) > EXCERPT_CHARS
    return replace(item, excerpt=passage(ranking, hit, EXCERPT_CHARS)) if is_long else item


def scored_as(item: Item, ranking: Ranking, hit: Hit, *, explain: bool) -> Item:
    why = ranking.why(hit.scored) if explain else None
    return replace(item, repeats=hit.repeats, score=round(hit.score, 3), why=why)


def passage(ranking: Ranking, hit: Hit, limit: int) -> str:
    text = hit.record.text
    if hit.record.is_action:
        return work.steps_for(text, ranking.query.prompt.whole, limit)
    hint = (
        ranking.embedding.best_offset(hit.record.id, text)
        if ranking.embedding and len(text) > limit
        else None
    )
    return excerpt(text, ranking.query, limit, hint)


def _representatives(entries: list[IndexEntry]) -> list[IndexEntry]:
    """Who should speak for a group of repeats: a stated fact, else the newest good match."""
    mask = entries[0].mask
    return sorted(
        entries, key=lambda e: (e.mask == mask, e.kind == "fact", e.at, e.id), reverse=True
    )[:3]


def _why_not(gate: Gate, ranking: Ranking, hits: list[Hit], ref: str) -> str:
    try:
        record = gate.locate(ref, ranking.index.filters.workspace)
    except UnknownRef:
        return "no memory that this viewer may see has that ref"
    if refusal := gate.refusal(record):
        return f"the read gate refuses it: {refusal}"
    if any(hit.record.id == record.id for hit in hits):
        return "it is among the results"
    for place, scored in enumerate(ranking.scored, 1):
        if scored.entry.id == record.id:
            if scored.is_echo:
                return "it only repeats the question"
            if hits and scored.score >= min(hit.score for hit in hits):
                return "it repeats a result, and was merged with that"
            parts = ", ".join(f"{name} {part:+}" for name, part in ranking.why(scored).items())
            return f"it came in place {place}, with a score of {scored.score:.2f} ({parts})"
    return "it was no candidate: a filter excludes it, or it shares too little with the query"
