"""Policies, their protocols and paired runs, and the assessment of runs by a protocol."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from hashlib import sha256
from typing import Annotated, Literal, TypeVar

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    JsonValue,
    StrictBool,
    StringConstraints,
    ValidationError,
    model_validator,
)

from ...model.errors import InvalidInput

MAX_REFS = 64
#: Times below this count as this, so that a ratio always exists.
_SHORTEST_MS = 0.001

Family = Literal["prompt", "retrieval", "routing", "workflow", "skill"]
Label = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=512)]
Refs = Annotated[tuple[str, ...], Field(max_length=MAX_REFS)]
Milliseconds = Annotated[float, Field(ge=0, le=1e12)]


class RegistryValue(BaseModel):
    """A frozen value that is stored as canonical JSON, and named by the hash of that."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        defer_build=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
    )

    def canonical(self) -> str:
        """Return the value as JSON with sorted keys, and without what is `None`."""
        plain = self.model_dump(mode="json", exclude_none=True)
        return json.dumps(plain, sort_keys=True, separators=(",", ":"), allow_nan=False)

    def digest(self) -> str:
        return sha256(self.canonical().encode()).hexdigest()


class Thresholds(RegistryValue):
    """The evidence, quality and speed that a candidate needs in order to pass."""

    min_observed: int = Field(10, ge=1, description="The fewest cases that must be observed")
    min_success_rate: float = Field(
        0.5, ge=0, le=1, description="The share of them that the candidate must get right"
    )
    min_gain: float = Field(
        0.0, ge=-1, le=1, description="By how much that share must exceed the baseline's"
    )
    max_unobserved: int = Field(0, ge=0, description="The most cases that may go unobserved")
    max_p95_ratio: float = Field(
        2.0, gt=0, description="The candidate's 95th-percentile time over the baseline's, at most"
    )
    fast_enough_ms: float = Field(
        0.0, ge=0, description="A 95th-percentile time up to this passes, whatever the ratio"
    )


class EvaluationProtocol(Thresholds):
    """How a policy will be judged. It is part of the policy, so it cannot follow the results."""

    judge: Label
    rubric_refs: Refs = ()


class WorkflowEffects(RegistryValue):
    """The records that define a workflow's success."""

    format: Literal["native-workflow-effects-v1"] = "native-workflow-effects-v1"
    rule_ref: str
    oracle_ref: str
    dataset_ref: str

    @property
    def refs(self) -> dict[str, str]:
        return self.model_dump(exclude={"format"})


class Policy(RegistryValue):
    """A way of working that an application proposes, with the protocol that will judge it."""

    name: Label
    family: Family
    #: What the application would do, and what it does now. Deltos interprets neither.
    body: JsonValue
    baseline: JsonValue = None
    protocol: EvaluationProtocol
    dependencies: Refs = ()
    effects: WorkflowEffects | None = None

    @model_validator(mode="after")
    def _effects_suit_the_family(self) -> "Policy":
        if (self.family == "workflow") != (self.effects is not None):
            raise ValueError("effects: a workflow needs them, and no other family takes them")
        return self

    @property
    def rests_on(self) -> list[str]:
        """The refs of all records that the policy depends on."""
        effects = self.effects.refs.values() if self.effects else ()
        return list(dict.fromkeys((*self.dependencies, *self.protocol.rubric_refs, *effects)))


class StageTimes(RegistryValue):
    """The wall time of each stage of a workflow's run, in milliseconds."""

    retrieval: Milliseconds
    proposal: Milliseconds
    consume: Milliseconds
    reopen: Milliseconds


class Trial(RegistryValue):
    """One side of a run. Its wall time is given whole, or for a workflow by stage."""

    # It is listed as JSON without ever being validated alone, which a deferred model cannot be.
    model_config = ConfigDict(defer_build=False)

    success: StrictBool
    ms: Milliseconds | None = None
    stages: StageTimes | None = None

    @model_validator(mode="after")
    def _timed_once(self) -> "Trial":
        if (self.ms is None) == (self.stages is None):
            raise ValueError("give either ms or stages")
        return self

    @property
    def total_ms(self) -> float:
        return float(sum(self.stages.model_dump().values())) if self.stages else self.ms or 0.0


class PairedRun(RegistryValue):
    """One case under both the baseline and the candidate. Without both, it is unobserved."""

    case: Label
    baseline: Trial | None = None
    candidate: Trial | None = None
    #: The records that the outcome rests on.
    evidence: Refs = ()
    #: Of a workflow: the application's own name for what the run did.
    effect_ref: Label | None = None


V = TypeVar("V", bound=RegistryValue)


def checked(kind: type[V], given: object, where: str) -> V:
    """Validate `given` as a `kind`, or raise `InvalidInput` that names `where` and the field."""
    try:
        return kind.model_validate(given)
    except ValidationError as error:
        first = error.errors()[0]
        problem = first["msg"].removeprefix("Value error, ")
        if first["type"] == "extra_forbidden":
            problem = "there is no such field"
        elif first["type"] == "model_type":
            problem = "it must be an object"
        field = ".".join(map(str, first["loc"]))
        raise InvalidInput(": ".join(filter(None, (where, field, problem)))) from error


class Blocker(StrEnum):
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
class SideSummary:
    """How the baseline, or the candidate, did over the observed runs."""

    successes: int
    success_rate: float
    p95_ms: float


@dataclass(frozen=True, slots=True, kw_only=True)
class Assessment:
    """The verdict on a set of runs. With none observed it has no figures, and does not pass."""

    passed: bool
    blocking: list[Blocker]
    quality_gate_met: bool
    latency_gate_met: bool
    observed: int
    unobserved: int
    baseline: SideSummary | None
    candidate: SideSummary | None
    p95_ratio: float | None
    #: Cases that only the candidate got right, and that only the baseline did.
    wins: int
    losses: int
    #: The two-sided sign test on those. It is reported, and decides nothing.
    p_value: float


def assess_pairs(
    thresholds: Thresholds,
    pairs: Sequence[tuple[Trial, Trial]],
    unobserved: int,
    *,
    dependencies_hold: bool,
) -> Assessment:
    """Judge the observed runs, each given as (baseline, candidate), by the thresholds."""
    wins = sum(new.success and not old.success for old, new in pairs)
    losses = sum(old.success and not new.success for old, new in pairs)
    baseline = candidate = ratio = None
    quality = latency = False
    if pairs:
        baseline, candidate = (_side(trials) for trials in zip(*pairs, strict=True))
        ratio = max(candidate.p95_ms, _SHORTEST_MS) / max(baseline.p95_ms, _SHORTEST_MS)
        gain = (wins - losses) / len(pairs)
        quality = (
            candidate.success_rate >= thresholds.min_success_rate and gain >= thresholds.min_gain
        )
        is_fast_enough = 0 < candidate.p95_ms <= thresholds.fast_enough_ms
        latency = ratio <= thresholds.max_p95_ratio or is_fast_enough
    blocks = {
        Blocker.INSUFFICIENT: len(pairs) < thresholds.min_observed,
        Blocker.UNOBSERVED: unobserved > thresholds.max_unobserved,
        Blocker.QUALITY: bool(pairs) and not quality,
        Blocker.LATENCY: bool(pairs) and not latency,
        Blocker.REVOKED_DEPENDENCY: not dependencies_hold,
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
    """Return the chance of so uneven a split, if both sides are equally good."""
    differing = wins + losses
    tail = sum(math.comb(differing, k) for k in range(min(wins, losses) + 1))
    return min(1.0, 2 * tail / (1 << differing))


def _side(trials: Sequence[Trial]) -> SideSummary:
    """Summarise one side. The 95th percentile is by nearest rank: a time that was measured."""
    times = sorted(trial.total_ms for trial in trials)
    successes = sum(trial.success for trial in trials)
    return SideSummary(
        successes, successes / len(trials), times[math.ceil(95 * len(times) / 100) - 1]
    )
