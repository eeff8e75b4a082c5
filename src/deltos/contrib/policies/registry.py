"""The life of a policy: proposed, evaluated as often as needed, admitted, rolled back for good."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import Field

from ...model.errors import (
    Conflict,
    InvalidInput,
    NotFound,
    SourceRevoked,
    StaleParent,
    UnknownRef,
    VersionConflict,
)
from ...model.records import Refusal
from ...model.refs import Ref
from ...operations.base import Params, RequestContext
from ...store.gate import Gate
from ...text.folding import storable
from ...text.quoting import shorten
from ...text.secrets import remove_secrets
from .model import Assessment, Blocker, PairedRun, Policy, Trial, WorkflowEffects, assess_pairs
from .storage import LinkedRun, PolicyState, RegistryTables, StoredRun, Transition, open_tables

MAX_LINKED_RUNS = 2048
MAX_POLICY_BYTES = 1 << 18

#: Reopens what a run really did, and answers with what it found: see `_is_verified`.
VerifyEffect = Callable[[PairedRun], object]
#: Is asked about each dependency and each effect, and confirms it with `True`.
Revalidate = Callable[[str], object]

RunStatus = Literal["recorded", "unavailable", "withdrawn", "evidence_withdrawn"]

_ASSESSABLE = ("retrieval", "workflow")
_OPEN = (PolicyState.PROPOSED, PolicyState.EVALUATED)

log = logging.getLogger("deltos")


@dataclass(frozen=True, slots=True, kw_only=True)
class PolicyStatus:
    """A policy as it stands now, with its latest assessment and its history."""

    id: str
    #: Where someone last moved it, and where it is. They differ after an automatic rollback.
    state: PolicyState
    effective_state: PolicyState
    #: The `expected_seq` of the next move.
    seq: int
    #: What stands against it now. An evaluated policy with none of these can be admitted.
    blocking: list[Blocker]
    policy: Policy
    assessment: Assessment | None
    moves: list[Transition]


@dataclass(frozen=True, slots=True, kw_only=True)
class RunRow:
    """A run as it is listed, with its latest labels and whether it can still count."""

    id: int
    case: str
    status: RunStatus
    baseline: Trial | None
    candidate: Trial | None
    evidence: tuple[str, ...]
    effect_ref: str | None


@dataclass(frozen=True, slots=True)
class PolicyRegistry:
    """Applies the rules to a registry file, and checks evidence against the store.

    Each method is one transaction. An application's callback runs outside it.
    """

    path: Path
    read: Callable[[], AbstractContextManager[Gate]]

    def propose(self, policy: Policy) -> PolicyStatus:
        """Register a policy. Proposing the same one again returns it as it stands."""
        _check_storable(policy)
        with self._open(create=True) as (tables, gate):
            return _inspect(tables, gate, tables.add_policy(_pinned_policy(gate, policy)))

    def inspect(self, policy: str) -> PolicyStatus:
        with self._open() as (tables, gate):
            return _inspect(tables, gate, tables.find(policy))

    def policies(self) -> list[PolicyStatus]:
        if not self.path.exists():
            return []
        with self._open() as (tables, gate):
            return [_inspect(tables, gate, policy_id) for policy_id in tables.ids()]

    def record(self, policy: str, runs: Sequence[PairedRun]) -> list[int]:
        """Link all of `runs` to the policy, or none."""
        with self._open() as (tables, gate):
            found = _inspect(tables, gate, tables.find(policy))
            require_assessable(found)
            for run in runs:
                _check_run(found.policy, run)
            return [tables.add_run(found.id, _pinned_run(gate, run)) for run in runs]

    def runs(self, policy: str) -> list[RunRow]:
        with self._open() as (tables, gate):
            return [
                _row(gate, stored) for stored in tables.runs(tables.run_ids(tables.find(policy)))
            ]

    def relabel(self, run: int, side: str, success: bool) -> PolicyStatus:
        with self._open() as (tables, gate):
            [stored] = tables.runs([run])
            if stored.withdrawn or (trial := getattr(stored.run, side)) is None:
                raise Conflict(f"run {run} is withdrawn or has no {side}, so it has no label")
            if trial.success != success:
                tables.amend(run, side, success)
            return _inspect(tables, gate, stored.policy)

    def withdraw(self, run: int) -> PolicyStatus:
        with self._open() as (tables, gate):
            [stored] = tables.runs([run])
            if not stored.withdrawn:
                tables.amend(run, None, None)
            return _inspect(tables, gate, stored.policy)

    def assess(
        self,
        policy: str,
        expected_seq: int,
        runs: Sequence[int] | None = None,
        verify_effect: VerifyEffect | None = None,
    ) -> PolicyStatus:
        """Judge `runs`, by default all of the policy's."""
        with self._open() as (tables, gate):
            found = _expecting(_inspect(tables, gate, tables.find(policy)), expected_seq)
            require_assessable(found)
            chosen = tables.runs(tables.run_ids(found.id) if runs is None else runs)
        _check_linkable(found.id, chosen)
        verified = _verified(found.policy.effects, chosen, verify_effect)
        with self._open() as (tables, gate):
            _expecting(_inspect(tables, gate, found.id), expected_seq)
            links, pairs = [], []
            for stored in tables.runs(each.id for each in chosen):
                observed = stored.id in verified and _status(gate, stored) == "recorded"
                links.append(LinkedRun(stored.id, observed, stored.amendments))
                if observed and stored.run.baseline and stored.run.candidate:
                    pairs.append((stored.run.baseline, stored.run.candidate))
            assessment = assess_pairs(
                found.policy.protocol,
                pairs,
                len(links) - len(pairs),
                dependencies_hold=_dependencies_hold(gate, found.policy),
            )
            tables.add_assessment(found.id, assessment, links)
            return _inspect(tables, gate, found.id)

    def admit(
        self, policy: str, expected_seq: int, revalidate: Revalidate | None = None
    ) -> PolicyStatus:
        """Admit a policy whose assessment is clean, and whose evidence has not changed since."""
        with self._open() as (tables, gate):
            found = _admissible(_inspect(tables, gate, tables.find(policy)), expected_seq)
            counted = tables.runs(
                link.run for link in tables.assessment(found.id)[1] if link.observed
            )
        if revalidate:
            effects = (stored.run.effect_ref for stored in counted)
            for ref in filter(None, (*found.policy.rests_on, *effects)):
                if revalidate(ref) is not True:
                    raise Conflict(
                        f"{Blocker.REVOKED_DEPENDENCY}: revalidate did not confirm {ref}"
                    )
        elif found.policy.effects:
            raise InvalidInput("a workflow is admitted from Python, with a `revalidate` callback")
        with self._open() as (tables, gate):
            _admissible(_inspect(tables, gate, found.id), expected_seq)
            tables.add_transition(found.id, PolicyState.ADMITTED)
            return _inspect(tables, gate, found.id)

    def rollback(self, policy: str, expected_seq: int, reason: str | None = None) -> PolicyStatus:
        with self._open() as (tables, gate):
            found = _expecting(_inspect(tables, gate, tables.find(policy)), expected_seq)
            _require_state(found, (PolicyState.EVALUATED, PolicyState.ADMITTED), "be rolled back")
            reason = reason and shorten(remove_secrets(storable(reason)), 500)
            tables.add_transition(found.id, PolicyState.ROLLBACK, reason)
            return _inspect(tables, gate, found.id)

    @contextmanager
    def _open(self, *, create: bool = False) -> Iterator[tuple[RegistryTables, Gate]]:
        if not (create or self.path.exists()):
            raise NotFound(f"no policy has been proposed: there is no registry at {self.path}")
        with self.read() as gate, open_tables(self.path) as tables:
            yield tables, gate


class InRegistryParams(Params):
    """The parameters of a command that uses a registry file."""

    registry: Path | None = Field(None, description="Its file; by default one beside the store")


def registry_of(ctx: RequestContext, path: Path | None = None) -> PolicyRegistry:
    """Return the registry at `path`, by default `memory.policies.db` beside `memory.db`."""
    store = ctx.engine.path
    return PolicyRegistry(
        path.expanduser() if path else store.with_name(f"{store.stem}.policies.db"), ctx.read
    )


def require_assessable(found: PolicyStatus) -> None:
    """Raise unless the policy's family and state allow an assessment."""
    if found.policy.family not in _ASSESSABLE:
        raise InvalidInput(
            f"a {found.policy.family} policy can be recorded, but only "
            f"{' and '.join(_ASSESSABLE)} policies can be assessed"
        )
    _require_state(found, _OPEN, "be assessed; propose it under another name")


def _inspect(tables: RegistryTables, gate: Gate, policy_id: str) -> PolicyStatus:
    """Return a policy's status, rolling it back if what it was admitted on no longer holds."""
    policy = tables.policy(policy_id)
    assessment, links = tables.assessment(policy_id)
    blocking = list(assessment.blocking) if assessment else [Blocker.NOT_ASSESSED]
    if not _dependencies_hold(gate, policy) and Blocker.REVOKED_DEPENDENCY not in blocking:
        blocking.append(Blocker.REVOKED_DEPENDENCY)
    counted = [link for link in links if link.observed]
    for link, stored in zip(counted, tables.runs(link.run for link in counted), strict=True):
        if stored.amendments != link.amendments or _status(gate, stored) != "recorded":
            blocking.append(Blocker.EVIDENCE_CHANGED)
            break
    if blocking and tables.moves(policy_id)[-1].state is PolicyState.ADMITTED:
        tables.add_transition(policy_id, PolicyState.ROLLBACK, ", ".join(blocking), automatic=True)
    moves = tables.moves(policy_id)
    return PolicyStatus(
        id=policy_id,
        state=next(move.state for move in reversed(moves) if not move.automatic),
        effective_state=moves[-1].state,
        seq=moves[-1].seq,
        blocking=blocking,
        policy=policy,
        assessment=assessment,
        moves=moves,
    )


def _dependencies_hold(gate: Gate, policy: Policy) -> bool:
    return all(_is_served(gate, ref) for ref in policy.rests_on)


def _row(gate: Gate, stored: StoredRun) -> RunRow:
    run = stored.run
    return RunRow(
        id=stored.id,
        case=run.case,
        status=_status(gate, stored),
        baseline=run.baseline,
        candidate=run.candidate,
        evidence=run.evidence,
        effect_ref=run.effect_ref,
    )


def _status(gate: Gate, stored: StoredRun) -> RunStatus:
    if stored.withdrawn:
        return "withdrawn"
    if not all(_is_served(gate, ref) for ref in stored.run.evidence):
        return "evidence_withdrawn"
    return "recorded" if stored.run.baseline and stored.run.candidate else "unavailable"


def _expecting(found: PolicyStatus, expected_seq: int) -> PolicyStatus:
    if found.seq != expected_seq:
        raise VersionConflict(
            f"the policy is at seq {found.seq} ({found.effective_state}), not {expected_seq}"
        )
    return found


def _require_state(found: PolicyStatus, states: Sequence[PolicyState], move: str) -> None:
    if found.effective_state not in states:
        raise Conflict(f"a policy in the state {found.effective_state} cannot {move}")


def _admissible(found: PolicyStatus, expected_seq: int) -> PolicyStatus:
    _require_state(_expecting(found, expected_seq), (PolicyState.EVALUATED,), "be admitted")
    if found.blocking:
        raise Conflict(f"the policy cannot be admitted: {', '.join(found.blocking)}")
    return found


def _check_storable(policy: Policy) -> None:
    try:
        document = policy.canonical()
    except ValueError as error:
        raise InvalidInput(f"the policy cannot be written as JSON: {error}") from error
    if len(document) > MAX_POLICY_BYTES:
        raise InvalidInput(f"a policy has at most {MAX_POLICY_BYTES:,} bytes of JSON")
    if remove_secrets(document) != document:
        raise InvalidInput("the policy seems to hold a secret, and is kept for ever; take it out")


def _check_run(policy: Policy, run: PairedRun) -> None:
    trials = [trial for trial in (run.baseline, run.candidate) if trial]
    if policy.effects and len(trials) == 2 and not run.effect_ref:
        raise InvalidInput(f"case {run.case!r}: effect_ref: a workflow's run needs one")
    if policy.effects and not all(trial.stages for trial in trials):
        raise InvalidInput(f"case {run.case!r}: stages: a workflow's run is timed by stage")


def _check_linkable(policy_id: str, runs: Sequence[StoredRun]) -> None:
    if len(runs) > MAX_LINKED_RUNS:
        raise InvalidInput(f"an assessment links at most {MAX_LINKED_RUNS:,} runs; choose some")
    seen: dict[tuple[str, str], int] = {}
    for stored in runs:
        if stored.policy != policy_id:
            raise InvalidInput(f"run {stored.id} belongs to another policy")
        for what, name in (("case", stored.run.case), ("effect", stored.run.effect_ref)):
            if name and (what, name) in seen:
                raise InvalidInput(
                    f"runs {seen[what, name]} and {stored.id} are of the same {what}, {name!r}; "
                    "name the runs to assess"
                )
            if name:
                seen[what, name] = stored.id


def _verified(
    effects: WorkflowEffects | None, runs: Sequence[StoredRun], verify: VerifyEffect | None
) -> set[int]:
    """Return the ids of the runs that may count. A workflow's must pass `verify`."""
    if effects is None:
        return {stored.id for stored in runs}
    if verify is None:
        raise InvalidInput("a workflow is assessed from Python, with a `verify_effect` callback")
    return {each.id for each in runs if not each.withdrawn and _is_verified(effects, each, verify)}


def _is_verified(effects: WorkflowEffects, stored: StoredRun, verify: VerifyEffect) -> bool:
    expected = {"status": "verified", "effect_ref": stored.run.effect_ref, **effects.refs}
    try:
        return stored.run.effect_ref is not None and verify(stored.run) == expected
    except Exception:  # the application's code: an effect that cannot be reopened is unobserved
        log.warning("verify_effect failed on run %d", stored.id, exc_info=True)
        return False


def _is_served(gate: Gate, ref: str) -> bool:
    """Say whether the content of `ref` is still served. Sharing or promoting changes nothing."""
    try:
        record = gate.locate(ref)
    except UnknownRef:
        return False
    head = gate.head(record)
    return bool(head and head.basis == record.basis and not gate.refusal(head, any_time=True))


def _pinned_policy(gate: Gate, policy: Policy) -> Policy:
    """Return `policy` with whole refs, or raise if one of them is no longer served."""

    def pin(ref: str, field: str) -> Ref:
        whole = _whole_ref(gate, ref, field)
        if not _is_served(gate, whole):
            refusal = gate.refusal(gate.locate(whole), any_time=True)
            error = SourceRevoked if refusal is Refusal.SOURCE_REVOKED else StaleParent
            raise error(f"{field}: {whole} is no longer served ({refusal})")
        return whole

    rubric = tuple(pin(ref, "protocol.rubric_refs") for ref in policy.protocol.rubric_refs)
    effects = policy.effects and policy.effects.model_copy(
        update={name: pin(ref, f"effects.{name}") for name, ref in policy.effects.refs.items()}
    )
    return policy.model_copy(
        update={
            "dependencies": tuple(pin(ref, "dependencies") for ref in policy.dependencies),
            "protocol": policy.protocol.model_copy(update={"rubric_refs": rubric}),
            "effects": effects,
        }
    )


def _pinned_run(gate: Gate, run: PairedRun) -> PairedRun:
    """Return `run` with whole refs. One that is no longer served leaves the run unobserved."""
    field = f"case {run.case!r}: evidence"
    return run.model_copy(
        update={"evidence": tuple(_whole_ref(gate, r, field) for r in run.evidence)}
    )


def _whole_ref(gate: Gate, ref: str, field: str) -> Ref:
    try:
        return gate.locate(ref).ref
    except (UnknownRef, InvalidInput) as error:
        raise type(error)(f"{field}: {error}") from error
