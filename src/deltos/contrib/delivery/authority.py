"""May these sources be used now? The read gate decides, and an application may narrow that."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Literal

from pydantic import StrictBool, ValidationError

from ...model.errors import InvalidInput, Unavailable, UnknownRef
from ...model.records import Kind, Refusal
from ...model.refs import DEFAULT_WORKSPACE, Ref, split_ref
from ...retrieval.items import correction
from ...store.gate import Gate
from .requests import Id, Part, invalid
from .results import digest

Phase = Literal["before", "after", "before_handoff"]
Standing = Literal["allowed", "revoked", "denied", "unavailable"]

_MILDEST_FIRST: tuple[Standing, ...] = ("allowed", "revoked", "denied", "unavailable")
_CORRECTED = "a fact that came from it was corrected or retracted"


@dataclass(frozen=True, slots=True)
class Question:
    """All that an application's authority is told. A source that is not served has no hash."""

    phase: Phase
    sources: Mapping[str, str | None]


class Answer(Part):
    status: Standing
    revision: Id
    disclose_withdrawal: StrictBool = False


#: Answers with the fields of `Answer`.
HostAuthority = Callable[[Question], Mapping[str, object]]


@dataclass(frozen=True, slots=True)
class Source:
    ref: Ref
    kind: Kind
    text: str
    sha256: str


@dataclass(frozen=True, slots=True)
class Ruling:
    status: Standing | Literal["changed"]
    revision: str = ""
    #: By the ref as it was asked for.
    sources: Mapping[str, Source] = field(default_factory=dict)
    reason: str = ""
    #: The ref that the store refused.
    culprit: str | None = None
    disclose_withdrawal: bool = True


@dataclass(frozen=True, slots=True)
class Authority:
    read: Callable[[], AbstractContextManager[Gate]]
    host: HostAuthority | None = None

    def ask(self, refs: Mapping[str, str], workspace: str | None) -> Ruling:
        """`refs` are given with the fields that name them."""
        ruling = self._ask_store(refs, workspace)
        if self.host is None or ruling.status == "unavailable":
            return ruling
        return _stricter(ruling, _ask_host(self.host, "before", _hashes(refs, ruling)))

    def confirm(self, earlier: Ruling, phase: Phase) -> Ruling:
        """Ask again about the exact versions that were allowed. The revision must have held."""
        hashes = _hashes(earlier.sources, earlier)
        # The store goes last: the application may take its time, and the store may move on.
        opinion = self.host and _ask_host(self.host, phase, hashes)
        ruling = self._ask_store(dict.fromkeys(hashes, "facts"), None)
        if opinion:
            ruling = _stricter(ruling, opinion)
        if ruling.status == "allowed" and ruling.revision != earlier.revision:
            return Ruling("changed", reason="the authority's revision changed meanwhile; ask again")
        asked = {str(source.ref): ref for ref, source in earlier.sources.items()}
        return replace(ruling, culprit=asked.get(ruling.culprit or ""))

    def _ask_store(self, refs: Mapping[str, str], workspace: str | None) -> Ruling:
        sources: dict[str, Source] = {}
        refusals: dict[str, str] = {}
        try:
            with self.read() as gate:
                revision = str(gate.epoch)
                for ref, where in refs.items():
                    try:
                        found = _look_up(gate, ref, workspace)
                    except InvalidInput as error:
                        raise invalid(where, str(error)) from error
                    if isinstance(found, Source):
                        sources[ref] = found
                    else:
                        refusals[ref] = found
        except Unavailable as error:
            return Ruling("unavailable", reason=str(error))
        for ref, refusal in refusals.items():
            if refusal == Refusal.UNKNOWN_REF:
                problem = "no memory that this viewer may see has this ref"
                return Ruling("denied", revision, sources, problem, ref)
        for ref, refusal in refusals.items():
            return Ruling("revoked", revision, sources, f"it is no longer served: {refusal}", ref)
        return Ruling("allowed", revision, sources)


def _look_up(gate: Gate, ref: str, workspace: str | None) -> Source | str:
    """The source, or why it is not served. A named workspace is insisted on."""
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
    return Source(record.ref, record.kind, record.text, digest(record.text))


def _hashes(refs: Iterable[str], ruling: Ruling) -> dict[str, str | None]:
    found = ((ref, ruling.sources.get(ref)) for ref in refs)
    return dict((source.ref, source.sha256) if source else (ref, None) for ref, source in found)


def _ask_host(host: HostAuthority, phase: Phase, hashes: Mapping[str, str | None]) -> Ruling:
    """Only the kind of a failure is passed on, since its message may name a source."""
    try:
        reply = host(Question(phase, dict(hashes)))
    except Exception as error:  # the application's code
        failure = f"the application's authority raised {type(error).__name__}"
        return Ruling("unavailable", reason=failure)
    try:
        answer = Answer.model_validate(reply)
    except ValidationError:
        problem = "the application's authority must answer {status, revision, disclose_withdrawal}"
        return Ruling("unavailable", reason=problem)
    return Ruling(
        answer.status,
        answer.revision,
        reason=f"the application's authority answered {answer.status}",
        disclose_withdrawal=answer.disclose_withdrawal,
    )


def _stricter(store: Ruling, host: Ruling) -> Ruling:
    return replace(
        max(store, host, key=lambda ruling: _MILDEST_FIRST.index(ruling.status)),
        revision=f"{store.revision}:{host.revision}",
        sources=store.sources,
        disclose_withdrawal=host.disclose_withdrawal,
    )
