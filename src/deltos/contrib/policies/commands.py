"""The `policy` commands, how their results are printed, and `Registry`, the same for programs.

They record and judge, and never change a setting.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from ...interfaces.cli.output import pairs, say, table
from ...interfaces.python import Memory, StrPath, context_of
from ...model.errors import InvalidInput
from ...operations.base import Effect, Positional, ReadsFiles, RequestContext, operation
from ...operations.files import json_rows, read_json, read_text
from ...text.quoting import shorten
from .comparison import CompareParams, Comparison, run_comparison
from .model import Assessment, Blocker, PairedRun, Policy, Thresholds, Trial, checked
from .registry import InRegistryParams, PolicyStatus, Revalidate, RunRow, VerifyEffect, registry_of
from .storage import SHORT_LENGTH, PolicyState

_LISTED_CASES = 20
_FOUND = {True: "found", False: "missed", None: "unobserved"}

RunId = Annotated[int, Field(ge=1, lt=1 << 63)]


class NamedPolicyParams(InRegistryParams):
    """The parameters of a command about one policy."""

    policy: Annotated[str, Positional()] = Field(description="A policy's id, or the start of it")


class TransitionParams(NamedPolicyParams):
    """The parameters of a command that changes a policy's state."""

    expected_seq: int = Field(description="Its seq, as `policy show` gives it")


@operation("policy list")
def policies(ctx: RequestContext, params: InRegistryParams) -> list[PolicyStatus]:
    """List the policies, the newest first."""
    return registry_of(ctx, params.registry).policies()


@operation("policy show")
def show(ctx: RequestContext, params: NamedPolicyParams) -> PolicyStatus:
    """Show a policy as it stands now, its evidence checked against the store."""
    return registry_of(ctx, params.registry).inspect(params.policy)


@operation("policy runs")
def runs(ctx: RequestContext, params: NamedPolicyParams) -> list[RunRow]:
    """List the runs that are linked to a policy."""
    return registry_of(ctx, params.registry).runs(params.policy)


class ProposeParams(ReadsFiles, InRegistryParams):
    """The parameters of `policy propose`."""

    file: Annotated[Path, Positional()] = Field(description="The policy, as JSON; - for stdin")


@operation("policy propose", Effect.WRITES)
def propose(ctx: RequestContext, params: ProposeParams) -> PolicyStatus:
    """Register a policy with the protocol that it will be judged by. Neither can change."""
    policy = checked(Policy, read_json(params.file), str(params.file))
    return registry_of(ctx, params.registry).propose(policy)


class RecordRunsParams(ReadsFiles, NamedPolicyParams):
    """The parameters of `policy record`."""

    file: Annotated[Path, Positional()] = Field(description="The runs, as JSON Lines or a list")


@dataclass(frozen=True, slots=True)
class RecordedRuns:
    """The numbers that the recorded runs were given."""

    runs: list[int]


@operation("policy record", Effect.WRITES)
def record(ctx: RequestContext, params: RecordRunsParams) -> RecordedRuns:
    """Link paired runs, which you made, to a policy."""
    rows = json_rows(read_text(params.file), params.file)
    if not rows:
        raise InvalidInput(f"{params.file} holds no runs")
    given = [checked(PairedRun, row, where) for where, row in rows]
    return RecordedRuns(registry_of(ctx, params.registry).record(params.policy, given))


class AssessParams(TransitionParams):
    """The parameters of `policy assess`."""

    run: list[RunId] = Field([], description="A run to judge; by default all of the policy's")


@operation("policy assess", Effect.WRITES, failed=lambda found: bool(found.blocking))
def assess(ctx: RequestContext, params: AssessParams) -> PolicyStatus:
    """Judge a retrieval policy's runs by its protocol."""
    registry = registry_of(ctx, params.registry)
    return registry.assess(params.policy, params.expected_seq, params.run or None)


@operation("policy admit", Effect.WRITES)
def admit(ctx: RequestContext, params: TransitionParams) -> PolicyStatus:
    """Record that a policy with a clean, current assessment may be used. Nothing is activated."""
    return registry_of(ctx, params.registry).admit(params.policy, params.expected_seq)


class RollbackParams(TransitionParams):
    """The parameters of `policy rollback`."""

    reason: str | None = Field(None, description="Why, for the record")


@operation("policy rollback", Effect.WRITES)
def rollback(ctx: RequestContext, params: RollbackParams) -> PolicyStatus:
    """Record, for good, that a policy is not to be used."""
    registry = registry_of(ctx, params.registry)
    return registry.rollback(params.policy, params.expected_seq, params.reason)


class NamedRunParams(InRegistryParams):
    """The parameters of a command about one run."""

    run: Annotated[RunId, Positional()] = Field(description="A run's number")


class RelabelParams(NamedRunParams):
    """The parameters of `policy relabel`."""

    outcome: Annotated[Literal["success", "failure"], Positional()] = Field(
        description="What it really was"
    )
    side: Literal["candidate", "baseline"] = Field("candidate", description="Whose outcome")


@operation("policy relabel", Effect.WRITES)
def relabel(ctx: RequestContext, params: RelabelParams) -> PolicyStatus:
    """Correct a run's outcome. A policy that was admitted on it is rolled back."""
    registry = registry_of(ctx, params.registry)
    return registry.relabel(params.run, params.side, params.outcome == "success")


@operation("policy withdraw", Effect.WRITES)
def withdraw(ctx: RequestContext, params: NamedRunParams) -> PolicyStatus:
    """Withdraw a run as evidence. A policy that was admitted on it is rolled back."""
    return registry_of(ctx, params.registry).withdraw(params.run)


@operation("policy compare", Effect.WRITES, failed=lambda comparison: not comparison.passed)
def compare(ctx: RequestContext, params: CompareParams) -> Comparison:
    """Run two recall settings on your questions, and say whether the candidate passes the gates.

    The paired runs are recorded in the policy registry. No setting is changed.
    """
    return run_comparison(ctx, params)


class Registry:
    """Records policies and their evidence in a file of its own, by default beside the store.

    It never activates anything: use a policy while its `effective_state` is `admitted`. A move
    names the `seq` that it expects, and a refused one raises a `DeltosError`.
    """

    def __init__(self, memory: Memory, path: StrPath | None = None) -> None:
        self._ctx = context_of(memory)
        self._registry = registry_of(self._ctx, Path(path) if path else None)

    def compare(
        self, questions: StrPath, *, candidate: Mapping[str, object], **more: object
    ) -> Comparison:
        """Run two recall settings on a file of questions: `policy compare`."""
        return compare(
            self._ctx,
            questions=Path(questions),
            candidate=candidate,
            registry=self._registry.path,
            **more,
        )

    def propose(self, policy: Mapping[str, object]) -> PolicyStatus:
        """Register a policy. Proposing the same one again returns it as it stands."""
        return self._registry.propose(checked(Policy, policy, "policy"))

    def record(self, policy: str, runs: Iterable[Mapping[str, object]]) -> list[int]:
        """Link all of `runs` to the policy, or none. Returns their numbers."""
        given = [checked(PairedRun, run, f"runs.{place}") for place, run in enumerate(runs)]
        return self._registry.record(policy, given)

    def assess(
        self,
        policy: str,
        *,
        expected_seq: int,
        runs: Sequence[int] | None = None,
        verify_effect: VerifyEffect | None = None,
    ) -> PolicyStatus:
        """Judge `runs`, by default all. A workflow's run counts only if its effect is verified."""
        return self._registry.assess(policy, expected_seq, runs, verify_effect)

    def admit(
        self, policy: str, *, expected_seq: int, revalidate: Revalidate | None = None
    ) -> PolicyStatus:
        """Admit a policy whose evidence the store confirms, and for a workflow `revalidate` too."""
        return self._registry.admit(policy, expected_seq, revalidate)

    def rollback(
        self, policy: str, *, expected_seq: int, reason: str | None = None
    ) -> PolicyStatus:
        """Record, for good, that a policy is not to be used."""
        return self._registry.rollback(policy, expected_seq, reason)

    def relabel(
        self, run: int, *, success: bool, side: Literal["candidate", "baseline"] = "candidate"
    ) -> PolicyStatus:
        """Correct a run's outcome. A policy that was admitted on it is rolled back."""
        outcome = "success" if success else "failure"
        return relabel(self._ctx, run=run, outcome=outcome, side=side, registry=self._registry.path)

    def withdraw(self, run: int) -> PolicyStatus:
        """Withdraw a run as evidence. A policy that was admitted on it is rolled back."""
        return withdraw(self._ctx, run=run, registry=self._registry.path)

    def inspect(self, policy: str) -> PolicyStatus:
        """Return a policy as it stands now, rolling it back first if its evidence is gone."""
        return self._registry.inspect(policy)

    def policies(self) -> list[PolicyStatus]:
        """List the policies, the newest first."""
        return self._registry.policies()

    def runs(self, policy: str) -> list[RunRow]:
        """List the runs that are linked to a policy."""
        return self._registry.runs(policy)


def show_policy(found: PolicyStatus) -> None:
    policy = found.policy
    pairs(
        [
            ("policy", f"{found.id[:SHORT_LENGTH]}  {policy.name} ({policy.family})"),
            ("state", f"{_state(found)}, seq {found.seq}"),
            ("candidate", _brief(policy.body)),
            ("baseline", _brief(policy.baseline)),
            ("rests on", policy.rests_on),
            ("blocking", ", ".join(found.blocking)),
        ]
    )
    if found.assessment:
        say()
        _assessment(found.assessment, policy.protocol)
    if found.effective_state is PolicyState.EVALUATED and not found.blocking and not policy.effects:
        command = f"deltos policy admit {found.id[:SHORT_LENGTH]} --expected-seq {found.seq}"
        say(f"\nTo record that it may be used: {command}")
    if found.effective_state is PolicyState.ADMITTED:
        say("\nAdmission activates nothing: putting the policy to use is up to you.")


def show_comparison(result: Comparison) -> None:
    if result.passed:
        say("The candidate passes.\n", "bold green")
    else:
        say("The candidate does not pass.\n", "bold yellow")
    show_policy(result.policy)
    notable = [case for case in result.cases if not (case.baseline and case.candidate)]
    notable.sort(key=lambda case: case.baseline == case.candidate)
    if notable:
        table(
            ("Run", "Question", "Baseline", "Candidate", "Note"),
            (
                (c.run, shorten(c.question, 80), _FOUND[c.baseline], _FOUND[c.candidate], c.note)
                for c in notable[:_LISTED_CASES]
            ),
            "\nQuestions that were not found by both",
        )
    if len(notable) > _LISTED_CASES:
        say(f"and {len(notable) - _LISTED_CASES} more; --json lists them all", "dim")


def show_recorded(result: RecordedRuns) -> None:
    say(f"Recorded as runs {result.runs[0]} to {result.runs[-1]}.")


def _assessment(a: Assessment, thresholds: Thresholds) -> None:
    is_enough = {Blocker.INSUFFICIENT, Blocker.UNOBSERVED}.isdisjoint(a.blocking)
    rows = [
        (
            "evidence",
            is_enough,
            f"{a.observed} observed, {a.unobserved} unobserved",
            f"at least {thresholds.min_observed} observed, at most {thresholds.max_unobserved} not",
        )
    ]
    if a.baseline and a.candidate:
        or_fast = f", or {thresholds.fast_enough_ms:g} ms" if thresholds.fast_enough_ms else ""
        rows += [
            (
                "quality",
                a.quality_gate_met,
                f"{a.candidate.success_rate:.0%} against {a.baseline.success_rate:.0%}: "
                f"{a.wins} won, {a.losses} lost, p = {a.p_value:.2g}",
                f"at least {thresholds.min_success_rate:.0%}, "
                f"and a gain of {thresholds.min_gain:.0%}",
            ),
            (
                "latency",
                a.latency_gate_met,
                f"p95 {a.candidate.p95_ms:,.1f} ms against {a.baseline.p95_ms:,.1f} ms: "
                f"{a.p95_ratio:.2f} times",
                f"at most {thresholds.max_p95_ratio:g} times{or_fast}",
            ),
        ]
    table(("Gate", "Met", "Measured", "Needed"), rows)


def show_policies(rows: list[PolicyStatus]) -> None:
    table(
        ("Policy", "Name", "Family", "State", "Seq", "Blocking"),
        (
            (f.id[:SHORT_LENGTH], f.policy.name, f.policy.family, _state(f), f.seq, f.blocking)
            for f in rows
        ),
    )


def show_runs(rows: list[RunRow]) -> None:
    table(
        ("Run", "Case", "Status", "Baseline", "Candidate"),
        ((r.id, r.case, r.status, _trial(r.baseline), _trial(r.candidate)) for r in rows),
    )


def _trial(trial: Trial | None) -> str | None:
    if trial is None:
        return None
    return f"{'success' if trial.success else 'failure'}, {trial.total_ms:,.1f} ms"


def _state(found: PolicyStatus) -> str:
    automatic = " (automatic)" if found.effective_state is not found.state else ""
    return f"{found.effective_state}{automatic}"


def _brief(value: object) -> str | None:
    return None if value is None else shorten(json.dumps(value, ensure_ascii=False), 400)
