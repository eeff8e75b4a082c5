"""Search for applications: whole records, exact conditions, and an account of what was left out."""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from ..model.records import Condition, Kind, Record
from ..model.refs import Ref
from ..model.results import Item, SearchStatus
from ..store.gate import Gate
from ..store.index_reader import Filters, IndexReader
from .dense import DenseRetriever
from .items import present
from .prompt import read_prompt
from .ranking import Ranking, Scored, rank
from .search import search_status

_SEPARATOR = "\n\n"


@dataclass(frozen=True, slots=True, kw_only=True)
class SearchLimits:
    """The scope, conditions and budget of one typed search."""

    workspace: str
    kinds: Collection[Kind]
    conditions: Mapping[str, Condition]
    top_k: int
    max_chars: int
    candidate_limit: int
    with_refs: bool


@dataclass(frozen=True, slots=True)
class Exclusion:
    """A record that matched and was left out, with the reason."""

    ref: Ref
    reason: str


@dataclass(frozen=True, slots=True)
class Coverage:
    """How many candidates were examined, and whether there were more."""

    candidate_limit: int
    candidate_count: int
    candidate_truncated: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class Found:
    """The result of a typed search."""

    status: SearchStatus
    items: list[Item]
    context: str
    exclusions: list[Exclusion]
    coverage: Coverage
    #: Whether every record that matched was either served or listed as excluded.
    complete: bool
    epoch: int
    reason: str | None = None


def search(gate: Gate, query: str, retriever: DenseRetriever, terms: SearchLimits) -> Found:
    """Validity is judged at the gate's time."""
    ranking = rank(
        read_prompt(query),
        IndexReader(gate, Filters(workspace=terms.workspace)),
        retriever,
        terms.candidate_limit,
    )
    matches = _matches(ranking)
    # The kinds asked for come first, so that talk cannot use up the candidates.
    matches.sort(key=lambda each: bool(terms.kinds) and each.entry.kind not in terms.kinds)
    if terms.kinds and ranking.candidate_set.truncated:
        narrow = Filters(workspace=terms.workspace, kinds=terms.kinds)
        ranking = rank(
            ranking.query.prompt, IndexReader(gate, narrow), retriever, terms.candidate_limit
        )
        others = [each for each in matches if each.entry.kind not in terms.kinds]
        matches = _matches(ranking) + others
    truncated = ranking.candidate_set.truncated or len(matches) > terms.candidate_limit
    matches = matches[: terms.candidate_limit]
    records = {record.id: record for record in gate.by_ids(each.entry.id for each in matches)}
    items: list[Item] = []
    parts: list[str] = []
    exclusions = []
    room = terms.max_chars + len(_SEPARATOR)
    for each in matches:
        if (record := records.get(each.entry.id)) is None:
            continue
        reason = _unfit(gate, record, terms)
        if reason is None and len(items) == terms.top_k:
            reason = "top_k"
        if reason is None and (served := gate.passed(record)):
            item = replace(present(gate, served), score=round(each.score, 3))
            part = _render(item, terms.with_refs)
            if len(part) + len(_SEPARATOR) <= room:
                room -= len(part) + len(_SEPARATOR)
                items.append(item)
                parts.append(part)
                continue
        exclusions.append(Exclusion(record.ref, reason or "context_budget"))
    degraded_reason = retriever.degraded_reason(gate)
    return Found(
        status=search_status(items, degraded_reason),
        items=items,
        context=_SEPARATOR.join(parts),
        exclusions=exclusions,
        coverage=Coverage(terms.candidate_limit, len(matches), truncated),
        complete=not truncated,
        epoch=gate.epoch,
        reason=degraded_reason,
    )


def _unfit(gate: Gate, record: Record, terms: SearchLimits) -> str | None:
    if refusal := gate.refusal(record, any_time=True):
        return refusal
    if terms.kinds and record.kind not in terms.kinds:
        return "evidence_kind_filtered"
    if refusal := gate.refusal(record):
        return refusal
    for key, wanted in record.details.preconditions.items():
        given = terms.conditions.get(key)
        if type(given) is not type(wanted) or given != wanted:  # 1 is not True
            return "precondition_unknown_or_false"
    return None


def _render(item: Item, with_ref: bool) -> str:
    text = f"Hypothesis: {item.text}" if item.kind is Kind.HYPOTHESIS else item.text
    if item.correction:
        text += f" ({item.correction})"
    if not with_ref:
        return text
    ref = {"record": item.ref.record, "version": item.ref.version, "workspace": item.ref.workspace}
    return f"{text} (ref: {json.dumps(ref, separators=(',', ':'))})"


def _matches(ranking: Ranking) -> list[Scored]:
    return [s for s in ranking.scored if s.entry.mask or s.is_direct or s.entry.cosine >= 0.3]
