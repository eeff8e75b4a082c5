"""The policy registry. It records and judges; it never changes a setting."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from ..model.errors import InvalidInput
from ..policies.registry import Inspection, Registry, RunRow
from ..policies.values import Policy, Run, checked
from .base import Call, Effect, Params, Positional, ReadsFiles, operation
from .input_files import json_rows, read_json, read_text

RunId = Annotated[int, Field(ge=1, lt=1 << 63)]


def registry_of(call: Call, path: Path | None = None) -> Registry:
    """By default `memory.policies.db`, beside `memory.db`."""
    store = call.engine.path
    return Registry(
        path.expanduser() if path else store.with_name(f"{store.stem}.policies.db"), call.read
    )


class InRegistry(Params):
    registry: Path | None = Field(None, description="Its file; by default one beside the store")


class NamedPolicy(InRegistry):
    policy: Annotated[str, Positional()] = Field(description="A policy's id, or the start of it")


class Moving(NamedPolicy):
    expected_seq: int = Field(description="Its seq, as `policy show` gives it")


@operation("policy list")
def policies(call: Call, params: InRegistry) -> list[Inspection]:
    """List the policies, the newest first."""
    return registry_of(call, params.registry).policies()


@operation("policy show")
def show(call: Call, params: NamedPolicy) -> Inspection:
    """Show a policy as it stands now, its evidence checked against the store."""
    return registry_of(call, params.registry).inspect(params.policy)


@operation("policy runs")
def runs(call: Call, params: NamedPolicy) -> list[RunRow]:
    """List the runs that are linked to a policy."""
    return registry_of(call, params.registry).runs(params.policy)


class Propose(ReadsFiles, InRegistry):
    file: Annotated[Path, Positional()] = Field(description="The policy, as JSON; - for stdin")


@operation("policy propose", Effect.WRITES)
def propose(call: Call, params: Propose) -> Inspection:
    """Register a policy with the protocol that it will be judged by. Neither can change."""
    policy = checked(Policy, read_json(params.file), str(params.file))
    return registry_of(call, params.registry).propose(policy)


class Record(ReadsFiles, NamedPolicy):
    file: Annotated[Path, Positional()] = Field(description="The runs, as JSON Lines or a list")


@dataclass(frozen=True, slots=True)
class Recorded:
    runs: list[int]


@operation("policy record", Effect.WRITES)
def record(call: Call, params: Record) -> Recorded:
    """Link paired runs, which you made, to a policy."""
    rows = json_rows(read_text(params.file), params.file)
    if not rows:
        raise InvalidInput(f"{params.file} holds no runs")
    given = [checked(Run, row, where) for where, row in rows]
    return Recorded(registry_of(call, params.registry).record(params.policy, given))


class Assess(Moving):
    run: list[RunId] = Field([], description="A run to judge; by default all of the policy's")


@operation("policy assess", Effect.WRITES, failed=lambda found: bool(found.blocking))
def assess(call: Call, params: Assess) -> Inspection:
    """Judge a retrieval policy's runs by its protocol."""
    registry = registry_of(call, params.registry)
    return registry.assess(params.policy, params.expected_seq, params.run or None)


@operation("policy admit", Effect.WRITES)
def admit(call: Call, params: Moving) -> Inspection:
    """Record that a policy with a clean, current assessment may be used. Nothing is activated."""
    return registry_of(call, params.registry).admit(params.policy, params.expected_seq)


class Rollback(Moving):
    reason: str | None = Field(None, description="Why, for the record")


@operation("policy rollback", Effect.WRITES)
def rollback(call: Call, params: Rollback) -> Inspection:
    """Record, for good, that a policy is not to be used."""
    registry = registry_of(call, params.registry)
    return registry.rollback(params.policy, params.expected_seq, params.reason)


class NamedRun(InRegistry):
    run: Annotated[RunId, Positional()] = Field(description="A run's number")


class Relabel(NamedRun):
    outcome: Annotated[Literal["success", "failure"], Positional()] = Field(
        description="What it really was"
    )
    side: Literal["candidate", "baseline"] = Field("candidate", description="Whose outcome")


@operation("policy relabel", Effect.WRITES)
def relabel(call: Call, params: Relabel) -> Inspection:
    """Correct a run's outcome. A policy that was admitted on it is rolled back."""
    registry = registry_of(call, params.registry)
    return registry.relabel(params.run, params.side, params.outcome == "success")


@operation("policy withdraw", Effect.WRITES)
def withdraw(call: Call, params: NamedRun) -> Inspection:
    """Withdraw a run as evidence. A policy that was admitted on it is rolled back."""
    return registry_of(call, params.registry).withdraw(params.run)
