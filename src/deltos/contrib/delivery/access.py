"""Checking that sources may be used now. The store decides, and an application may refuse more."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from pydantic import StrictBool, ValidationError

from ...model.errors import InvalidInput, Unavailable, UnknownRef
from ...model.records import Kind, Refusal
from ...model.refs import DEFAULT_WORKSPACE, Ref, split_ref
from ...operations.base import RequestContext
from ...retrieval.items import correction
from ...store.gate import Gate
from .model import Id, RequestPart, digest, invalid

Phase = Literal["before", "after", "before_handoff"]
AccessStatus = Literal["allowed", "revoked", "denied", "unavailable"]

_MILDEST_FIRST: tuple[AccessStatus, ...] = ("allowed", "revoked", "denied", "unavailable")
_CORRECTED = "a fact that came from it was corrected or retracted"


@dataclass(frozen=True, slots=True)
class AccessQuery:
    """All that an application's callback is told. A source that is not served has no hash."""

    phase: Phase
    sources: Mapping[str, str | None]


class AccessReply(RequestPart):
    """What an application's callback must answer."""

    status: AccessStatus
    revision: Id
    disclose_withdrawal: StrictBool = False


#: Answers with the fields of `AccessReply`.
AccessCallback = Callable[[AccessQuery], Mapping[str, object]]


@dataclass(frozen=True, slots=True)
class ResolvedSource:
    """A source that the store serves, with its text and the hash of that."""

    ref: Ref
    kind: Kind
    text: str
    sha256: str


@dataclass(frozen=True, slots=True)
class AccessResult:
    """Whether a set of sources may be used, and under which revision of the rules."""

    status: AccessStatus | Literal["changed"]
    revision: str = ""
    #: By the ref as it was asked for.
    sources: Mapping[str, ResolvedSource] = field(default_factory=dict)
    reason: str = ""
    #: The ref that the store refused.
    refused_ref: str | None = None
    disclose_withdrawal: bool = True


@dataclass(frozen=True, slots=True)
class AccessChecker:
    """Asks the store about sources, and then the application's callback if there is one."""

    ctx: RequestContext
    #: The person whose view of the store counts, if not the caller's.
    peer: str | None
    callback: AccessCallback | None = None

    def ask(self, refs: Mapping[str, str], workspace: str | None) -> AccessResult:
        """Check the sources of a request. `refs` maps each to the field that names it."""
        result = self._ask_store(refs, workspace)
        if self.callback is None or result.status == "unavailable":
            return result
        return _stricter(result, _ask_callback(self.callback, "before", _hashes(refs, result)))

    def confirm(self, earlier: AccessResult, phase: Phase) -> AccessResult:
        """Check again the exact versions that were allowed, and that the revision has held."""
        hashes = _hashes(earlier.sources, earlier)
        # The store goes last: the application may take its time, and the store may move on.
        reply = self.callback and _ask_callback(self.callback, phase, hashes)
        result = self._ask_store(dict.fromkeys(hashes, "facts"), None)
        if reply:
            result = _stricter(result, reply)
        if result.status == "allowed" and result.revision != earlier.revision:
            return AccessResult(
                "changed", reason="the authority's revision changed meanwhile; ask again"
            )
        asked = {str(source.ref): ref for ref, source in earlier.sources.items()}
        return replace(result, refused_ref=asked.get(result.refused_ref or ""))

    def _ask_store(self, refs: Mapping[str, str], workspace: str | None) -> AccessResult:
        sources: dict[str, ResolvedSource] = {}
        refusals: dict[str, str] = {}
        try:
            with self.ctx.as_peer(self.peer).read() as gate:
                revision = str(gate.epoch)
                for ref, where in refs.items():
                    try:
                        found = _look_up(gate, ref, workspace)
                    except InvalidInput as error:
                        raise invalid(where, str(error)) from error
                    if isinstance(found, ResolvedSource):
                        sources[ref] = found
                    else:
                        refusals[ref] = found
        except Unavailable as error:
            return AccessResult("unavailable", reason=str(error))
        for ref, refusal in refusals.items():
            if refusal == Refusal.UNKNOWN_REF:
                problem = "no memory that this viewer may see has this ref"
                return AccessResult("denied", revision, sources, problem, ref)
        for ref, refusal in refusals.items():
            return AccessResult(
                "revoked", revision, sources, f"it is no longer served: {refusal}", ref
            )
        return AccessResult("allowed", revision, sources)


def _look_up(gate: Gate, ref: str, workspace: str | None) -> ResolvedSource | str:
    """Return the source, or why it is not served. It must be in `workspace`, if one is named."""
    given, name, version = split_ref(ref)
    home = given or workspace or DEFAULT_WORKSPACE
    try:
        record = gate.locate(ref, home)
    except UnknownRef:
        return gate.absence(home, name, version)
    if workspace not in (None, record.workspace):
        return Refusal.UNKNOWN_REF
    if refusal := gate.refusal(record):
        return refusal
    if correction(gate, record):  # served only with its correction, which no template can carry
        return _CORRECTED
    return ResolvedSource(record.ref, record.kind, record.text, digest(record.text))


def _hashes(refs: Iterable[str], result: AccessResult) -> dict[str, str | None]:
    found = ((ref, result.sources.get(ref)) for ref in refs)
    return dict((source.ref, source.sha256) if source else (ref, None) for ref, source in found)


def _ask_callback(
    callback: AccessCallback, phase: Phase, hashes: Mapping[str, str | None]
) -> AccessResult:
    """Ask the application. A failure is named only by type, as its text may name a source."""
    try:
        reply = callback(AccessQuery(phase, dict(hashes)))
    except Exception as error:  # the application's code
        failure = f"the application's authority raised {type(error).__name__}"
        return AccessResult("unavailable", reason=failure)
    try:
        answer = AccessReply.model_validate(reply)
    except ValidationError:
        problem = "the application's authority must answer {status, revision, disclose_withdrawal}"
        return AccessResult("unavailable", reason=problem)
    return AccessResult(
        answer.status,
        answer.revision,
        reason=f"the application's authority answered {answer.status}",
        disclose_withdrawal=answer.disclose_withdrawal,
    )


def _stricter(store: AccessResult, callback: AccessResult) -> AccessResult:
    return replace(
        max(store, callback, key=lambda result: _MILDEST_FIRST.index(result.status)),
        revision=f"{store.revision}:{callback.revision}",
        sources=store.sources,
        disclose_withdrawal=callback.disclose_withdrawal,
    )
