"""The records that policies and runs rest on. The store's read gate has the only word on them."""

from ...model.errors import InvalidInput, SourceRevoked, StaleParent, UnknownRef
from ...model.records import Refusal
from ...model.refs import Ref
from ...store.gate import Gate
from .values import Policy, Run


def stands(gate: Gate, ref: str) -> bool:
    """Whether the content of `ref` is still served. Sharing or promoting it changes nothing."""
    try:
        record = gate.locate(ref)
    except UnknownRef:
        return False
    head = gate.head(record)
    return bool(head and head.basis == record.basis and not gate.refusal(head, any_time=True))


def pinned_policy(gate: Gate, policy: Policy) -> Policy:
    """`policy` with whole refs, all of which stand."""

    def pin(ref: str, field: str) -> Ref:
        whole = exact(gate, ref, field)
        if not stands(gate, whole):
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


def pinned_run(gate: Gate, run: Run) -> Run:
    """`run` with whole refs. One that no longer stands leaves the run unobserved."""
    field = f"case {run.case!r}: evidence"
    return run.model_copy(update={"evidence": tuple(exact(gate, r, field) for r in run.evidence)})


def exact(gate: Gate, ref: str, field: str) -> Ref:
    try:
        return gate.locate(ref).ref
    except (UnknownRef, InvalidInput) as error:
        raise type(error)(f"{field}: {error}") from error
