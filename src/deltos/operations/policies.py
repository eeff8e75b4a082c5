"""The policy registry. It records and judges; it never changes a setting."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from ..model.errors import InvalidInput
from ..policies.registry import Inspection, Registry, RunRow
from ..policies.values import Policy, Run, checked
from .base import Effect, Params, Positional, ReadsFiles, RequestContext, operation
from .input_files import json_rows, read_json, read_text

RunId = Annotated[int, Field(ge=1, lt=1 << 63)]


def registry_of(ctx: RequestContext, path: Path | None = None) -> Registry:
    """By default `memory.policies.db`, beside `memory.db`."""
    store = ctx.engine.path
    return Registry(
        path.expanduser() if path else store.with_name(f"{store.stem}.policies.db"), ctx.read
    )


class InRegistryParams(Params):
    registry: Path | None = Field(None, description="Its file; by default one beside the store")


class NamedPolicyParams(InRegistryParams):
    policy: Annotated[str, Positional()] = Field(description="A policy's id, or the start of it")


class TransitionParams(NamedPolicyParams):
    expected_seq: int = Field(description="Its seq, as `policy show` gives it")


@operation("policy list")
def policies(ctx: RequestContext, params: InRegistryParams) -> list[Inspection]:
    """List the policies, the newest first."""
    return registry_of(ctx, params.registry).policies()


@operation("policy show")
def show(ctx: RequestContext, params: NamedPolicyParams) -> Inspection:
    """Show a policy as it stands now, its evidence checked against the store."""
    return registry_of(ctx, params.registry).inspect(params.policy)


@operation("policy runs")
def runs(ctx: RequestContext, params: NamedPolicyParams) -> list[RunRow]:
    """List the runs that are linked to a policy."""
    return registry_of(ctx, params.registry).runs(params.policy)


class ProposeParams(ReadsFiles, InRegistryParams):
    file: Annotated[Path, Positional()] = Field(description="The policy, as JSON; - for stdin")


@operation("policy propose", Effect.WRITES)
def propose(ctx: RequestContext, params: ProposeParams) -> Inspection:
    """Register a policy with the protocol that it will be judged by. Neither can change."""
    policy = checked(Policy, read_json(params.file), str(params.file))
    return registry_of(ctx, params.registry).propose(policy)


class RecordRunsParams(ReadsFiles, NamedPolicyParams):
    file: Annotated[Path, Positional()] = Field(description="The runs, as JSON Lines or a list")


@dataclass(frozen=True, slots=True)
class Recorded:
    runs: list[int]


@operation("policy record", Effect.WRITES)
def record(ctx: RequestContext, params: RecordRunsParams) -> Recorded:
    """Link paired runs, which you made, to a policy."""
    rows = json_rows(read_text(params.file), params.file)
    if not rows:
        raise InvalidInput(f"{params.file} holds no runs")
    given = [checked(Run, row, where) for where, row in rows]
    return Recorded(registry_of(ctx, params.registry).record(params.policy, given))


class AssessParams(TransitionParams):
    run: list[RunId] = Field([], description="A run to judge; by default all of the policy's")


@operation("policy assess", Effect.WRITES, failed=lambda found: bool(found.blocking))
def assess(ctx: RequestContext, params: AssessParams) -> Inspection:
    """Judge a retrieval policy's runs by its protocol."""
    registry = registry_of(ctx, params.registry)
    return registry.assess(params.policy, params.expected_seq, params.run or None)


@operation("policy admit", Effect.WRITES)
def admit(ctx: RequestContext, params: TransitionParams) -> Inspection:
    """Record that a policy with a clean, current assessment may be used. Nothing is activated."""
    return registry_of(ctx, params.registry).admit(params.policy, params.expected_seq)


class RollbackParams(TransitionParams):
    reason: str | None = Field(None, description="Why, for the record")


@operation("policy rollback", Effect.WRITES)
def rollback(ctx: RequestContext, params: RollbackParams) -> Inspection:
    """Record, for good, that a policy is not to be used."""
    registry = registry_of(ctx, params.registry)
    return registry.rollback(params.policy, params.expected_seq, params.reason)


class NamedRunParams(InRegistryParams):
    run: Annotated[RunId, Positional()] = Field(description="A run's number")


class RelabelParams(NamedRunParams):
    outcome: Annotated[Literal["success", "failure"], Positional()] = Field(
        description="What it really was"
    )
    side: Literal["candidate", "baseline"] = Field("candidate", description="Whose outcome")


@operation("policy relabel", Effect.WRITES)
def relabel(ctx: RequestContext, params: RelabelParams) -> Inspection:
    """Correct a run's outcome. A policy that was admitted on it is rolled back."""
    registry = registry_of(ctx, params.registry)
    return registry.relabel(params.run, params.side, params.outcome == "success")


@operation("policy withdraw", Effect.WRITES)
def withdraw(ctx: RequestContext, params: NamedRunParams) -> Inspection:
    """Withdraw a run as evidence. A policy that was admitted on it is rolled back."""
    return registry_of(ctx, params.registry).withdraw(params.run)
