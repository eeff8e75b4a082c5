"""What an import answers with. The keys are those of hermes-local-memory, and a few more."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .listing import Row
from .running import Done
from .tally import Fate, Tally

PREVIEW_LIMIT = 25

_UPSERTED = ("peers", "aliases", "sessions", "session_peers", "cards")
_ALWAYS = ("peers", "aliases", "sessions", "session_peers", "messages", "cards", "facts")


@dataclass(frozen=True, kw_only=True)
class Report:
    mode: str
    source: Mapping[str, Any]
    target: Mapping[str, Any]
    #: What the source holds.
    counts: dict[str, int]
    #: How much of it is new, known already, or forgotten and so left out.
    outcome: dict[str, dict[str, int]]
    warnings: list[str]
    #: An empty list for a preview.
    writes: dict[str, int] | list[None]
    backup_path: Path | None
    #: What `deltos undo` takes, if anything was changed.
    run: str | None


@dataclass(frozen=True, kw_only=True)
class Preview(Report):
    preview: dict[str, list[Row]]
    preview_limit: int = PREVIEW_LIMIT


@dataclass(frozen=True, kw_only=True)
class FullPreview(Preview):
    peers: list[Row]
    aliases: list[Row]
    sessions: list[Row]
    session_peers: list[Row]
    messages: list[Row]
    cards: list[Row]
    facts: list[Row]


@dataclass(frozen=True, slots=True)
class Reports:
    """Several sources, imported as one run."""

    mode: str
    home: Path
    sources: list[Report]
    backup_path: Path | None
    run: str | None


def report(
    source: Mapping[str, Any], tally: Tally, store: Path, done: Done, *, applied: bool
) -> Report:
    things = dict.fromkeys((*_ALWAYS, *(name for name, _ in tally.fates)))
    outcome = {name: {fate.value: tally.fates[name, fate] for fate in Fate} for name in things}
    return Report(
        mode="apply" if applied else "dry-run",
        source=source,
        target={"kind": "deltos-sqlite", "db_path": store},
        counts={name: sum(fates.values()) for name, fates in outcome.items()},
        outcome=outcome,
        warnings=_worded(tally),
        writes=_writes(outcome) if applied else [],
        backup_path=done.backup,
        run=done.run,
    )


def _writes(outcome: dict[str, dict[str, int]]) -> dict[str, int]:
    writes = {}
    for name, fates in outcome.items():
        if name in _UPSERTED:
            writes[f"{name}_upserted"] = fates[Fate.NEW]
        else:
            writes[f"{name}_inserted"] = fates[Fate.NEW]
            writes[f"{name}_skipped_existing"] = fates[Fate.KNOWN]
            writes[f"{name}_skipped_forgotten"] = fates[Fate.FORGOTTEN]
    return writes


def _worded(tally: Tally) -> list[str]:
    counted: Counter[str] = +tally.cases
    return [*(f"{case}: {count:,}" for case, count in counted.items()), *tally.remarks]
