"""Judging paired runs by a protocol."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from .values import Gates, Trial

#: Times below this count as this, so that a ratio always exists.
_SHORTEST_MS = 0.001


class Block(StrEnum):
    """Why a policy cannot be admitted."""

    INSUFFICIENT = "insufficient_observed_evidence"
    UNOBSERVED = "unavailable_or_withdrawn_evidence"
    QUALITY = "quality_gate_not_met"
    LATENCY = "latency_gate_not_met"
    REVOKED_DEPENDENCY = "revoked_dependency"
    # Never part of an assessment: these say that there is none, or that it is out of date.
    NOT_ASSESSED = "not_assessed"
    EVIDENCE_CHANGED = "evidence_changed"


@dataclass(frozen=True, slots=True)
class Side:
    successes: int
    success_rate: float
    p95_ms: float


@dataclass(frozen=True, slots=True, kw_only=True)
class Assessment:
    """With no observed run there are no figures, and neither gate is met."""

    passed: bool
    blocking: list[Block]
    quality_gate_met: bool
    latency_gate_met: bool
    observed: int
    unobserved: int
    baseline: Side | None
    candidate: Side | None
    p95_ratio: float | None
    #: Cases that only the candidate got right, and that only the baseline did.
    wins: int
    losses: int
    #: The two-sided sign test on those. It is reported, and is no gate.
    p_value: float


def assess(
    gates: Gates, pairs: Sequence[tuple[Trial, Trial]], unobserved: int, *, dependencies_hold: bool
) -> Assessment:
    """`pairs` are the observed runs, each as (baseline, candidate)."""
    wins = sum(new.success and not old.success for old, new in pairs)
    losses = sum(old.success and not new.success for old, new in pairs)
    baseline = candidate = ratio = None
    quality = latency = False
    if pairs:
        baseline, candidate = (_side(trials) for trials in zip(*pairs, strict=True))
        ratio = max(candidate.p95_ms, _SHORTEST_MS) / max(baseline.p95_ms, _SHORTEST_MS)
        gain = (wins - losses) / len(pairs)
        quality = candidate.success_rate >= gates.min_success_rate and gain >= gates.min_gain
        is_fast_enough = 0 < candidate.p95_ms <= gates.fast_enough_ms
        latency = ratio <= gates.max_p95_ratio or is_fast_enough
    blocks = {
        Block.INSUFFICIENT: len(pairs) < gates.min_observed,
        Block.UNOBSERVED: unobserved > gates.max_unobserved,
        Block.QUALITY: bool(pairs) and not quality,
        Block.LATENCY: bool(pairs) and not latency,
        Block.REVOKED_DEPENDENCY: not dependencies_hold,
    }
    return Assessment(
        passed=not any(blocks.values()),
        blocking=[block for block, applies in blocks.items() if applies],
        quality_gate_met=quality,
        latency_gate_met=latency,
        observed=len(pairs),
        unobserved=unobserved,
        baseline=baseline,
        candidate=candidate,
        p95_ratio=ratio,
        wins=wins,
        losses=losses,
        p_value=sign_test(wins, losses),
    )


def sign_test(wins: int, losses: int) -> float:
    """The chance of so uneven a split, if both sides are equally good."""
    differing = wins + losses
    tail = sum(math.comb(differing, k) for k in range(min(wins, losses) + 1))
    return min(1.0, 2 * tail / (1 << differing))


def _side(trials: Sequence[Trial]) -> Side:
    """The 95th percentile is by nearest rank: always a time that was measured."""
    times = sorted(trial.total_ms for trial in trials)
    successes = sum(trial.success for trial in trials)
    return Side(successes, successes / len(trials), times[math.ceil(95 * len(times) / 100) - 1])
