"""The `policy` commands. They record and judge, and never change a setting."""

import statistics
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from hashlib import sha256
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from ...model.errors import DeltosError, InvalidInput, Unavailable
from ...model.results import Block, Recalled, SearchStatus
from ...operations import recall, storage
from ...operations.base import (
    Effect,
    InWorkspace,
    Name,
    Params,
    Positional,
    ReadsFiles,
    RequestContext,
    operation,
    parse,
)
from ...operations.input_files import json_rows, read_json, read_text
from ...store.gate import Gate
from .arms import Arm, engine_for
from .questions import Question, questions_of, table_rows
from .registry import Inspection, Registry, RunRow, require_assessable
from .values import Gates, Policy, Protocol, Run, Trial, checked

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


Chosen = dict[str, bool | int | str]
_KEYS = "semantic, embedding_model, embedding_url, limit or budget"


class _ComparisonInputs(ReadsFiles, InRegistryParams, InWorkspace):
    questions: Annotated[Path, Positional()] = Field(
        description="JSON Lines or CSV: `question`, and `expect` (words), `ref` or `source_id`"
    )
    candidate: Chosen = Field(description=f"What to change in the baseline: {_KEYS}")
    baseline: Chosen = Field({}, description="What to beat; by default the present settings")
    peer: Name | None = Field(None, description="Ask as this person, where a question names none")
    name: Name | None = Field(None, description="A name for the policy")
    repeats: int = Field(3, ge=1, le=25, description="A question's time is the median of this many")


class CompareParams(Gates, _ComparisonInputs):
    pass


@dataclass(frozen=True, slots=True, kw_only=True)
class Case:
    """`None` is unobserved."""

    run: int
    question: str
    baseline: bool | None
    candidate: bool | None
    note: str | None


@dataclass(frozen=True, slots=True)
class Comparison:
    passed: bool
    policy: Inspection
    cases: list[Case]


@dataclass(slots=True)
class _Attempts:
    """What one side made of one question."""

    times: list[float] = field(default_factory=list)
    answers: list[str | None] = field(default_factory=list)
    degraded_reason: str | None = None

    @property
    def trial(self) -> Trial | None:
        if self.degraded_reason:
            return None
        return Trial(success=all(self.answers), ms=round(statistics.median(self.times), 3))


@operation("policy compare", Effect.WRITES, failed=lambda comparison: not comparison.passed)
def compare(ctx: RequestContext, params: CompareParams) -> Comparison:
    """Run two recall settings on your questions, and say whether the candidate passes the gates.

    The paired runs are recorded in the policy registry. No setting is changed.
    """
    arms = _arms(ctx, params)
    with ctx.read() as gate:
        questions = [_prepared(gate, ctx, params, *each) for each in _read(params.questions)]
    registry = registry_of(ctx, params.registry)
    with ExitStack() as stack:
        engines = [stack.enter_context(engine_for(ctx.engine, arm)) for arm in arms]
        sides = [(replace(ctx, engine=e), arm) for e, arm in zip(engines, arms, strict=True)]
        for side, arm in sides:
            if side.engine.path != ctx.engine.path:
                storage.index(side)
            # The first search loads the model and fills the caches.
            if (first := _ask(side, arm, questions[0], params)).status is SearchStatus.UNAVAILABLE:
                raise Unavailable(first.reason)
        policy = registry.propose(_policy(params, arms, questions))
        require_assessable(policy)
        tried = []
        for number, question in enumerate(questions):
            tried.append(_try(sides, question, params, number))
            ctx.progress("Comparing", number + 1, len(questions))
    runs = registry.record(policy.id, [_run(q, *t) for q, t in zip(questions, tried, strict=True)])
    policy = registry.assess(policy.id, policy.seq, runs)
    rows = {row.id: row for row in registry.runs(policy.id)}
    cases = []
    for run, question, (old, new) in zip(runs, questions, tried, strict=True):
        lost = rows[run].status == "evidence_withdrawn"
        note = (
            "its answer is no longer served" if lost else old.degraded_reason or new.degraded_reason
        )
        cases.append(
            Case(
                run=run,
                question=question.question,
                baseline=None if note else all(old.answers),
                candidate=None if note else all(new.answers),
                note=note,
            )
        )
    return Comparison(not policy.blocking, policy, cases)


def _arms(ctx: RequestContext, params: CompareParams) -> list[Arm]:
    """With a budget, both sides are what a turn would be given. Otherwise they are searches."""
    given = []
    for side in ("baseline", "candidate"):
        chosen: Mapping[str, object] = getattr(params, side)
        if unknown := sorted(chosen.keys() - Arm.model_fields.keys()):
            raise InvalidInput(f"{side}: {unknown[0]!r} cannot be compared; use {_KEYS}")
        given.append(checked(Arm, chosen, side))
    by_budget = any(arm.budget for arm in given)
    if by_budget and any(arm.limit for arm in given):
        raise InvalidInput("`limit` is a search's and `budget` is a turn's; compare one of them")
    old = given[0].over(Arm())
    baseline, candidate = (
        arm.resolved(ctx.settings, by_budget=by_budget) for arm in (old, given[1].over(old))
    )
    if baseline == candidate:
        raise InvalidInput(f"the candidate is the same as the baseline: {baseline.canonical()}")
    return [baseline, candidate]


def _read(path: Path) -> list[tuple[str, Question]]:
    text = read_text(path)
    is_json = text.lstrip()[:1] in "{["
    rows = json_rows(text, path) if is_json else table_rows(text, str(path))
    return list(questions_of(rows, str(path)).items())


def _prepared(
    gate: Gate, ctx: RequestContext, params: CompareParams, where: str, question: Question
) -> Question:
    """With its ref whole and its peer known, so that nothing fails half-way."""
    peer = question.peer or params.peer
    try:
        parse(recall.RecallParams, {"query": question.question, "peer": peer, "now": question.now})
        ref = question.ref and gate.locate(question.ref, ctx.workspace(params.workspace)).ref
        return question.model_copy(update={"ref": ref, "peer": peer and gate.people.require(peer)})
    except DeltosError as error:
        raise InvalidInput(f"{where}: {error}") from error


def _policy(params: CompareParams, arms: Sequence[Arm], questions: Sequence[Question]) -> Policy:
    """The questions are part of the protocol: other questions make another policy."""
    asked = sha256("".join(sorted(question.digest() for question in questions)).encode())
    old, new = (arm.model_dump(exclude_none=True) for arm in arms)
    difference = " ".join(f"{key}={value}" for key, value in new.items() if old.get(key) != value)
    where = f" in {params.workspace}" if params.workspace else ""
    return Policy(
        name=params.name or difference[:200],
        family="retrieval",
        body=new,
        baseline=old,
        protocol=Protocol(
            judge=f"policy compare on questions {asked.hexdigest()[:16]}{where[:200]}",
            **params.model_dump(include=set(Gates.model_fields)),
        ),
    )


def _try(
    sides: Sequence[tuple[RequestContext, Arm]],
    question: Question,
    params: CompareParams,
    number: int,
) -> tuple[_Attempts, _Attempts]:
    """The sides take turns at going first, since the second finds the file's pages warm."""
    attempts = _Attempts(), _Attempts()
    for repeat in range(params.repeats):
        for i in (1, 0) if (number + repeat) % 2 else (0, 1):
            start = time.perf_counter()
            found = _ask(*sides[i], question, params)
            attempts[i].times.append(1000 * (time.perf_counter() - start))
            shown = found.text if isinstance(found, Block) else None
            answer = question.answer_among(found.items, shown)
            attempts[i].answers.append(answer.ref if answer else None)
            if found.status in (SearchStatus.DEGRADED, SearchStatus.UNAVAILABLE):
                attempts[i].degraded_reason = found.reason or found.status
    return attempts


def _ask(
    side: RequestContext, arm: Arm, question: Question, params: CompareParams
) -> Recalled | Block:
    asked = {
        "query": question.question,
        "peer": question.peer,
        "now": question.now,
        "workspace": params.workspace,
    }
    if arm.budget:
        return recall.context(side, budget=arm.budget, **asked)
    return recall.recall(side, limit=arm.limit, **asked)


def _run(question: Question, baseline: _Attempts, candidate: _Attempts) -> Run:
    refs = filter(None, (question.ref, *baseline.answers, *candidate.answers))
    return Run(
        case=question.case,
        baseline=baseline.trial,
        candidate=candidate.trial,
        evidence=tuple(dict.fromkeys(refs)),
    )
