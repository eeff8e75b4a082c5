"""`Registry`: the policy registry, for programs."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Literal

from ...interfaces.python import Memory, StrPath
from . import commands
from .commands import Comparison
from .registry import Inspection, Revalidate, RunRow, VerifyEffect
from .values import Policy, Run, checked


class Registry:
    """Records policies and their evidence in a file of its own, by default beside the store.

    It never activates anything: use a policy while its `effective_state` is `admitted`. A move
    names the `seq` that it expects, and a refused one raises a `DeltosError`.
    """

    def __init__(self, memory: Memory, path: StrPath | None = None) -> None:
        self._ctx = memory._ctx
        self._registry = commands.registry_of(self._ctx, Path(path) if path else None)

    def compare(
        self, questions: StrPath, *, candidate: Mapping[str, object], **more: object
    ) -> Comparison:
        """Run two recall settings on a file of questions: `policy compare`."""
        return commands.compare(
            self._ctx,
            questions=Path(questions),
            candidate=candidate,
            registry=self._registry.path,
            **more,
        )

    def propose(self, policy: Mapping[str, object]) -> Inspection:
        """Proposing the same policy again returns it as it stands."""
        return self._registry.propose(checked(Policy, policy, "policy"))

    def record(self, policy: str, runs: Iterable[Mapping[str, object]]) -> list[int]:
        """Link all of `runs` to the policy, or none. Returns their numbers."""
        given = [checked(Run, run, f"runs.{place}") for place, run in enumerate(runs)]
        return self._registry.record(policy, given)

    def assess(
        self,
        policy: str,
        *,
        expected_seq: int,
        runs: Sequence[int] | None = None,
        verify_effect: VerifyEffect | None = None,
    ) -> Inspection:
        """Judge `runs`, by default all. A workflow's run counts only if its effect is verified."""
        return self._registry.assess(policy, expected_seq, runs, verify_effect)

    def admit(
        self, policy: str, *, expected_seq: int, revalidate: Revalidate | None = None
    ) -> Inspection:
        """The store confirms the evidence. For a workflow, `revalidate` must do so too."""
        return self._registry.admit(policy, expected_seq, revalidate)

    def rollback(self, policy: str, *, expected_seq: int, reason: str | None = None) -> Inspection:
        return self._registry.rollback(policy, expected_seq, reason)

    def relabel(
        self, run: int, *, success: bool, side: Literal["candidate", "baseline"] = "candidate"
    ) -> Inspection:
        outcome = "success" if success else "failure"
        return commands.relabel(
            self._ctx, run=run, outcome=outcome, side=side, registry=self._registry.path
        )

    def withdraw(self, run: int) -> Inspection:
        return commands.withdraw(self._ctx, run=run, registry=self._registry.path)

    def inspect(self, policy: str) -> Inspection:
        """The policy now. If its evidence is gone, this is when it is rolled back."""
        return self._registry.inspect(policy)

    def policies(self) -> list[Inspection]:
        return self._registry.policies()

    def runs(self, policy: str) -> list[RunRow]:
        return self._registry.runs(policy)
