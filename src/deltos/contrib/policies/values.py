"""What the registry is given: policies, their protocols, and paired runs."""

import json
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

Family = Literal["prompt", "retrieval", "routing", "workflow", "skill"]
Label = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=512)]
Refs = Annotated[tuple[str, ...], Field(max_length=MAX_REFS)]
Milliseconds = Annotated[float, Field(ge=0, le=1e12)]


class Value(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        defer_build=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
    )

    def canonical(self) -> str:
        plain = self.model_dump(mode="json", exclude_none=True)
        return json.dumps(plain, sort_keys=True, separators=(",", ":"), allow_nan=False)

    def digest(self) -> str:
        return sha256(self.canonical().encode()).hexdigest()


class Gates(Value):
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


class Protocol(Gates):
    """How a policy will be judged. It is part of the policy, so it cannot follow the results."""

    judge: Label
    rubric_refs: Refs = ()


class Effects(Value):
    """The records that define a workflow's success."""

    format: Literal["native-workflow-effects-v1"] = "native-workflow-effects-v1"
    rule_ref: str
    oracle_ref: str
    dataset_ref: str

    @property
    def refs(self) -> dict[str, str]:
        return self.model_dump(exclude={"format"})


class Policy(Value):
    name: Label
    family: Family
    #: What the application would do, and what it does now. Deltos interprets neither.
    body: JsonValue
    baseline: JsonValue = None
    protocol: Protocol
    dependencies: Refs = ()
    effects: Effects | None = None

    @model_validator(mode="after")
    def _effects_suit_the_family(self) -> "Policy":
        if (self.family == "workflow") != (self.effects is not None):
            raise ValueError("effects: a workflow needs them, and no other family takes them")
        return self

    @property
    def rests_on(self) -> list[str]:
        effects = self.effects.refs.values() if self.effects else ()
        return list(dict.fromkeys((*self.dependencies, *self.protocol.rubric_refs, *effects)))


class Stages(Value):
    retrieval: Milliseconds
    proposal: Milliseconds
    consume: Milliseconds
    reopen: Milliseconds


class Trial(Value):
    """One side of a run. Its wall time is given whole, or for a workflow by stage."""

    # It is listed as JSON without ever being validated alone, which a deferred model cannot be.
    model_config = ConfigDict(defer_build=False)

    success: StrictBool
    ms: Milliseconds | None = None
    stages: Stages | None = None

    @model_validator(mode="after")
    def _timed_once(self) -> "Trial":
        if (self.ms is None) == (self.stages is None):
            raise ValueError("give either ms or stages")
        return self

    @property
    def total_ms(self) -> float:
        return float(sum(self.stages.model_dump().values())) if self.stages else self.ms or 0.0


class Run(Value):
    """One case under both the baseline and the candidate. Without both, it is unobserved."""

    case: Label
    baseline: Trial | None = None
    candidate: Trial | None = None
    #: The records that the outcome rests on.
    evidence: Refs = ()
    #: Of a workflow: the application's own name for what the run did.
    effect_ref: Label | None = None


V = TypeVar("V", bound=Value)


def checked(kind: type[V], given: object, where: str) -> V:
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
