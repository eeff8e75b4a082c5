"""The result of an import. Its keys are those of hermes-local-memory, and a few more."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from .items import ImportCounts, ItemOutcome, SourceCard, SourceFact
from .plan import ImportPlan
from .writer import AppliedImport

PREVIEW_LIMIT = 25

_UPSERTED = ("peers", "aliases", "sessions", "session_peers", "cards")
_ALWAYS = ("peers", "aliases", "sessions", "session_peers", "messages", "cards", "facts")

PreviewRow = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class ImportReport:
    """What one source held, and what the import did with it."""

    mode: str
    source: Mapping[str, Any]
    target: Mapping[str, Any]
    #: What the source holds.
    counts: dict[str, int]
    #: How much of it is new, known already, or forgotten and so left out.
    outcome: dict[str, dict[str, int]]
    #: What else the source holds, by kind.
    left_out: dict[str, int]
    warnings: list[str]
    #: An empty list for a preview.
    writes: dict[str, int] | list[None]
    backup_path: Path | None
    #: What `deltos undo` takes, if anything was changed.
    run: str | None


@dataclass(frozen=True, kw_only=True)
class ImportPreview(ImportReport):
    """The report of a dry run, with the first rows of each kind."""

    preview: dict[str, list[PreviewRow]]
    preview_limit: int = PREVIEW_LIMIT


@dataclass(frozen=True, kw_only=True)
class FullImportPreview(ImportPreview):
    """A preview that also lists every row, as hermes-local-memory's importers do."""

    peers: list[PreviewRow]
    aliases: list[PreviewRow]
    sessions: list[PreviewRow]
    session_peers: list[PreviewRow]
    messages: list[PreviewRow]
    cards: list[PreviewRow]
    facts: list[PreviewRow]


@dataclass(frozen=True, slots=True)
class CombinedReport:
    """The reports of several sources that were imported as one run."""

    mode: str
    home: Path
    sources: list[ImportReport]
    backup_path: Path | None
    run: str | None


def build_report(
    source: Mapping[str, Any],
    counts: ImportCounts,
    store: Path,
    done: AppliedImport,
    *,
    applied: bool,
) -> ImportReport:
    kinds = dict.fromkeys((*_ALWAYS, *(name for name, _ in counts.outcomes)))
    outcome = {
        name: {each.value: counts.outcomes[name, each] for each in ItemOutcome} for name in kinds
    }
    return ImportReport(
        mode="apply" if applied else "dry-run",
        source=source,
        target={"kind": "deltos-sqlite", "db_path": store},
        counts={name: sum(numbers.values()) for name, numbers in outcome.items()},
        outcome=outcome,
        left_out=dict((+counts.left_out).most_common()),
        warnings=_warnings(counts),
        writes=_writes(outcome) if applied else [],
        backup_path=done.backup,
        run=done.run,
    )


def _writes(outcome: dict[str, dict[str, int]]) -> dict[str, int]:
    writes = {}
    for name, numbers in outcome.items():
        if name in _UPSERTED:
            writes[f"{name}_upserted"] = numbers[ItemOutcome.NEW]
        else:
            writes[f"{name}_inserted"] = numbers[ItemOutcome.NEW]
            writes[f"{name}_skipped_existing"] = numbers[ItemOutcome.KNOWN]
            writes[f"{name}_skipped_forgotten"] = numbers[ItemOutcome.FORGOTTEN]
    return writes


def _warnings(counts: ImportCounts) -> list[str]:
    counted: Counter[str] = +counts.warning_counts
    return [*(f"{case}: {count:,}" for case, count in counted.items()), *counts.warnings]


def preview_rows(plan: ImportPlan, limit: int) -> dict[str, list[PreviewRow]]:
    """Return the first `limit` rows of each kind, naming people by their planned peer ids."""
    listers = {
        "peers": _peers,
        "aliases": _aliases,
        "sessions": _sessions,
        "session_peers": _session_peers,
        "messages": _messages,
        "cards": _cards,
        "facts": _facts,
    }
    return {name: list(islice(lister(plan), limit)) for name, lister in listers.items()}


def _peer_id(plan: ImportPlan, handle: str) -> str:
    person = plan.people.get(handle)
    return person.peer or handle if person else handle


def _peers(plan: ImportPlan) -> Iterator[PreviewRow]:
    rows: dict[str, PreviewRow] = {}
    for person in plan.people.values():
        peer = _peer_id(plan, person.handle)
        row = {"id": peer, "display_name": person.name or peer, "kind": person.kind}
        origin = person.metadata.get("honcho_peer_name")
        rows.setdefault(
            peer, row | ({"source_name": origin} if origin else {}) | {"metadata": person.metadata}
        )
    yield from rows.values()
    for handle, account in plan.accounts.items():
        if handle not in plan.people:
            name = account.speaker.name or handle
            yield {"id": handle, "display_name": name, "kind": "human", "metadata": {}}


def _aliases(plan: ImportPlan) -> Iterator[PreviewRow]:
    keys = ("alias", "peer_id", "source", "confidence", "verified")
    for p in plan.people.values():
        if p.peer not in (None, p.handle):
            yield dict(zip(keys, (p.handle, p.peer, p.link_source, 1.0, False), strict=True))
    for link in plan.links.values():
        values = link.alias, _peer_id(plan, link.to), link.source, link.confidence, link.verified
        yield dict(zip(keys, values, strict=True))


def _sessions(plan: ImportPlan) -> Iterator[PreviewRow]:
    for each in plan.conversations():
        origin = each.metadata.get("honcho_session_name")
        yield {
            "id": each.id,
            **({"source_name": origin} if origin else {}),
            "profile_id": each.profile,
            "platform": each.platform,
            "external_id": each.external_id,
            "title": each.title,
            "scope": each.scope,
            "metadata": each.metadata,
        }


def _session_peers(plan: ImportPlan) -> Iterator[PreviewRow]:
    for each in plan.conversations():
        roles = {_peer_id(plan, handle): role for handle, role in each.members.items()}
        for peer, role in roles.items():
            yield {"session_id": each.id, "peer_id": peer, "role": role, "left_at": None}


def _messages(plan: ImportPlan) -> Iterator[PreviewRow]:
    for message in plan.messages():
        yield {
            "session_id": message.session,
            "peer_id": _peer_id(plan, message.author),
            "role": message.role,
            "content": message.text,
            "source_message_id": message.id,
            "created_at": message.at,
            "metadata": message.metadata or {},
        }


def _cards(plan: ImportPlan) -> Iterator[PreviewRow]:
    rows: dict[tuple[str, str], PreviewRow] = {}
    for card in plan.items_of(SourceCard):
        subject, observer = _peer_id(plan, card.subject), _peer_id(plan, card.observer)
        pair = {"subject_peer_id": subject, "observer_peer_id": observer}
        empty = {"scope": "global", "scope_id": "", "items": [], "source": card.source}
        row = rows.setdefault((subject, observer), pair | empty)
        row["items"] = list(dict.fromkeys((*row["items"], *card.lines)))
    yield from rows.values()


def _facts(plan: ImportPlan) -> Iterator[PreviewRow]:
    for fact in plan.items_of(SourceFact):
        yield {
            "id": fact.name,
            "subject_peer_id": _peer_id(plan, fact.subject),
            "observer_peer_id": _peer_id(plan, fact.observer),
            "kind": fact.category,
            "content": fact.text,
            "confidence": fact.confidence,
            "status": fact.status,
            "source": fact.source,
            "evidence_message_ids": [id_ for _, id_ in fact.evidence],
            "metadata": fact.metadata,
        }
