"""The rules: proposed, evaluated as often as needed, admitted, and rolled back for good."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ...model.errors import Conflict, InvalidInput, NotFound, VersionConflict
from ...store.gate import Gate
from ...text.folding import storable
from ...text.quoting import shorten
from ...text.secrets import remove_secrets
from . import assessment as judging
from . import evidence
from .assessment import Assessment, Block
from .book import Book, Link, Move, State, StoredRun, opened
from .values import Effects, Policy, Run, Trial

MAX_LINKED_RUNS = 2048
MAX_POLICY_BYTES = 1 << 18

#: Reopens what a run really did, and answers with what it found: see `_is_verified`.
VerifyEffect = Callable[[Run], object]
#: Is asked about each dependency and each effect, and confirms it with `True`.
Revalidate = Callable[[str], object]

RunStatus = Literal["recorded", "unavailable", "withdrawn", "evidence_withdrawn"]

_ASSESSABLE = ("retrieval", "workflow")
_OPEN = (State.PROPOSED, State.EVALUATED)

log = logging.getLogger("deltos")


@dataclass(frozen=True, slots=True, kw_only=True)
class Inspection:
    id: str
    #: Where someone last moved it, and where it is. They differ after an automatic rollback.
    state: State
    effective_state: State
    #: The `expected_seq` of the next move.
    seq: int
    #: What stands against it now. An evaluated policy with none of these can be admitted.
    blocking: list[Block]
    policy: Policy
    assessment: Assessment | None
    moves: list[Move]


@dataclass(frozen=True, slots=True, kw_only=True)
class RunRow:
    id: int
    case: str
    status: RunStatus
    baseline: Trial | None
    candidate: Trial | None
    evidence: tuple[str, ...]
    effect_ref: str | None


@dataclass(frozen=True, slots=True)
class Registry:
    """Each method is one transaction. An application's callback runs outside it."""

    path: Path
    read: Callable[[], AbstractContextManager[Gate]]

    def propose(self, policy: Policy) -> Inspection:
        """Proposing the same policy again returns it as it stands."""
        _check_storable(policy)
        with self._open(create=True) as (book, gate):
            return _inspect(book, gate, book.add_policy(evidence.pinned_policy(gate, policy)))

    def inspect(self, policy: str) -> Inspection:
        with self._open() as (book, gate):
            return _inspect(book, gate, book.find(policy))

    def policies(self) -> list[Inspection]:
        if not self.path.exists():
            return []
        with self._open() as (book, gate):
            return [_inspect(book, gate, policy_id) for policy_id in book.ids()]

    def record(self, policy: str, runs: Sequence[Run]) -> list[int]:
        """Link all of `runs` to the policy, or none."""
        with self._open() as (book, gate):
            found = _inspect(book, gate, book.find(policy))
            require_assessable(found)
            for run in runs:
                _check_run(found.policy, run)
            return [book.add_run(found.id, evidence.pinned_run(gate, run)) for run in runs]

    def runs(self, policy: str) -> list[RunRow]:
        with self._open() as (book, gate):
            return [_row(gate, stored) for stored in book.runs(book.run_ids(book.find(policy)))]

    def relabel(self, run: int, side: str, success: bool) -> Inspection:
        with self._open() as (book, gate):
            [stored] = book.runs([run])
            if stored.withdrawn or (trial := getattr(stored.run, side)) is None:
                raise Conflict(f"run {run} is withdrawn or has no {side}, so it has no label")
            if trial.success != success:
                book.amend(run, side, success)
            return _inspect(book, gate, stored.policy)

    def withdraw(self, run: int) -> Inspection:
        with self._open() as (book, gate):
            [stored] = book.runs([run])
            if not stored.withdrawn:
                book.amend(run, None, None)
            return _inspect(book, gate, stored.policy)

    def assess(
        self,
        policy: str,
        expected_seq: int,
        runs: Sequence[int] | None = None,
        verify_effect: VerifyEffect | None = None,
    ) -> Inspection:
        """Judge `runs`, by default all of the policy's."""
        with self._open() as (book, gate):
            found = _expecting(_inspect(book, gate, book.find(policy)), expected_seq)
            require_assessable(found)
            chosen = book.runs(book.run_ids(found.id) if runs is None else runs)
        _check_linkable(found.id, chosen)
        verified = _verified(found.policy.effects, chosen, verify_effect)
        with self._open() as (book, gate):
            _expecting(_inspect(book, gate, found.id), expected_seq)
            links, pairs = [], []
            for stored in book.runs(each.id for each in chosen):
                observed = stored.id in verified and _status(gate, stored) == "recorded"
                links.append(Link(stored.id, observed, stored.amendments))
                if observed and stored.run.baseline and stored.run.candidate:
                    pairs.append((stored.run.baseline, stored.run.candidate))
            assessment = judging.assess(
                found.policy.protocol,
                pairs,
                len(links) - len(pairs),
                dependencies_hold=_dependencies_hold(gate, found.policy),
            )
            book.add_assessment(found.id, assessment, links)
            return _inspect(book, gate, found.id)

    def admit(
        self, policy: str, expected_seq: int, revalidate: Revalidate | None = None
    ) -> Inspection:
        """Needs a clean assessment whose evidence is unchanged."""
        with self._open() as (book, gate):
            found = _admissible(_inspect(book, gate, book.find(policy)), expected_seq)
            counted = book.runs(link.run for link in book.assessment(found.id)[1] if link.observed)
        if revalidate:
            effects = (stored.run.effect_ref for stored in counted)
            for ref in filter(None, (*found.policy.rests_on, *effects)):
                if revalidate(ref) is not True:
                    raise Conflict(f"{Block.REVOKED_DEPENDENCY}: revalidate did not confirm {ref}")
        elif found.policy.effects:
            raise InvalidInput("a workflow is admitted from Python, with a `revalidate` callback")
        with self._open() as (book, gate):
            _admissible(_inspect(book, gate, found.id), expected_seq)
            book.add_move(found.id, State.ADMITTED)
            return _inspect(book, gate, found.id)

    def rollback(self, policy: str, expected_seq: int, reason: str | None = None) -> Inspection:
        with self._open() as (book, gate):
            found = _expecting(_inspect(book, gate, book.find(policy)), expected_seq)
            _require_state(found, (State.EVALUATED, State.ADMITTED), "be rolled back")
            reason = reason and shorten(remove_secrets(storable(reason)), 500)
            book.add_move(found.id, State.ROLLBACK, reason)
            return _inspect(book, gate, found.id)

    @contextmanager
    def _open(self, *, create: bool = False) -> Iterator[tuple[Book, Gate]]:
        if not (create or self.path.exists()):
            raise NotFound(f"no policy has been proposed: there is no registry at {self.path}")
        with self.read() as gate, opened(self.path) as book:
            yield book, gate


def require_assessable(found: Inspection) -> None:
    if found.policy.family not in _ASSESSABLE:
        raise InvalidInput(
            f"a {found.policy.family} policy can be recorded, but only "
            f"{' and '.join(_ASSESSABLE)} policies can be assessed"
        )
    _require_state(found, _OPEN, "be assessed; propose it under another name")


def _inspect(book: Book, gate: Gate, policy_id: str) -> Inspection:
    """Rolls an admitted policy back if what it was admitted on no longer holds."""
    policy = book.policy(policy_id)
    assessment, links = book.assessment(policy_id)
    blocking = list(assessment.blocking) if assessment else [Block.NOT_ASSESSED]
    if not _dependencies_hold(gate, policy) and Block.REVOKED_DEPENDENCY not in blocking:
        blocking.append(Block.REVOKED_DEPENDENCY)
    counted = [link for link in links if link.observed]
    for link, stored in zip(counted, book.runs(link.run for link in counted), strict=True):
        if stored.amendments != link.amendments or _status(gate, stored) != "recorded":
            blocking.append(Block.EVIDENCE_CHANGED)
            break
    if blocking and book.moves(policy_id)[-1].state is State.ADMITTED:
        book.add_move(policy_id, State.ROLLBACK, ", ".join(blocking), automatic=True)
    moves = book.moves(policy_id)
    return Inspection(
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
    return all(evidence.stands(gate, ref) for ref in policy.rests_on)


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
    if not all(evidence.stands(gate, ref) for ref in stored.run.evidence):
        return "evidence_withdrawn"
    return "recorded" if stored.run.baseline and stored.run.candidate else "unavailable"


def _expecting(found: Inspection, expected_seq: int) -> Inspection:
    if found.seq != expected_seq:
        raise VersionConflict(
            f"the policy is at seq {found.seq} ({found.effective_state}), not {expected_seq}"
        )
    return found


def _require_state(found: Inspection, states: Sequence[State], move: str) -> None:
    if found.effective_state not in states:
        raise Conflict(f"a policy in the state {found.effective_state} cannot {move}")


def _admissible(found: Inspection, expected_seq: int) -> Inspection:
    _require_state(_expecting(found, expected_seq), (State.EVALUATED,), "be admitted")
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


def _check_run(policy: Policy, run: Run) -> None:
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
    effects: Effects | None, runs: Sequence[StoredRun], verify: VerifyEffect | None
) -> set[int]:
    """The runs that may count. What a workflow's run says of itself is not enough."""
    if effects is None:
        return {stored.id for stored in runs}
    if verify is None:
        raise InvalidInput("a workflow is assessed from Python, with a `verify_effect` callback")
    return {each.id for each in runs if not each.withdrawn and _is_verified(effects, each, verify)}


def _is_verified(effects: Effects, stored: StoredRun, verify: VerifyEffect) -> bool:
    expected = {"status": "verified", "effect_ref": stored.run.effect_ref, **effects.refs}
    try:
        return stored.run.effect_ref is not None and verify(stored.run) == expected
    except Exception:  # the application's code: an effect that cannot be reopened is unobserved
        log.warning("verify_effect failed on run %d", stored.id, exc_info=True)
        return False
