"""The admission boundary: a card, a notice or nothing, and at most one call to the sink.

The last check and the delivery are not atomic. A source can be withdrawn between them.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

from ...model import time
from ...model.refs import random_id
from . import language as languages
from .authority import Authority, Ruling
from .handoff import Sink, hand_over
from .language import Language
from .renderer import compose
from .repair import count_words
from .requests import AdmissionRequest, invalid, parse
from .results import (
    Admission,
    Decision,
    Envelope,
    Handoff,
    NotRendered,
    Receipt,
    RenderStatus,
    Unrenderable,
    digest,
)

#: What the consumer does to a body on its way out. It must turn out to change nothing.
Transform = Callable[[str], str]

_BY_DOSSIER = {
    "unknown": Decision.UNKNOWN,
    "conflict": Decision.CONFLICT,
    "not_reviewed": Decision.REVIEW_REQUIRED,
}
_BY_RENDERER = {
    RenderStatus.AMBIGUOUS: Decision.CONFLICT,
    RenderStatus.UNSUPPORTED_SCOPE: Decision.UNSUPPORTED_INTENT,
}
_BY_AUTHORITY = {
    "revoked": Decision.WITHDRAWN,
    "denied": Decision.ACCESS_UNAVAILABLE,
    "unavailable": Decision.AUTHORITY_UNAVAILABLE,
    "changed": Decision.AUTHORITY_CHANGED,
}
_MISFITS = (RenderStatus.CONSTRAINT_UNSATISFIED, RenderStatus.SEARCH_LIMIT_REACHED)


@dataclass(frozen=True, slots=True)
class _Parcel:
    envelope: Envelope
    receipt: Receipt


def admit(
    given: object,
    authority: Authority,
    sink: Sink,
    transform: Transform | None = None,
    timeout: float | None = None,
) -> Admission:
    """The authority is asked before anything is prepared, and again just before the sink."""
    try:
        request = parse(AdmissionRequest, given)
        language = languages.find(request.language)
        ruling = authority.ask(request.sources(), request.workspace)
        if ruling.status == "allowed":
            parcel = _prepare(request, language, ruling)
            if not _survives(parcel, transform):
                return _altered()
            ruling = authority.confirm(ruling, "before_handoff")
        if ruling.status != "allowed":
            parcel = _refusal_notice(request, language, ruling)
            if not _survives(parcel, transform):
                return _altered()
    except Unrenderable as refusal:
        return refuse(refusal.result)
    handoff = hand_over(parcel.envelope, sink, timeout)
    return Admission(parcel.envelope.decision, parcel.envelope, parcel.receipt, handoff)


def refuse(cause: NotRendered) -> Admission:
    is_misfit = cause.status in _MISFITS
    decision = Decision.OUTPUT_CONSTRAINT if is_misfit else Decision.INVALID_REQUEST
    return _undelivered(decision, cause.reason, cause.field)


def _prepare(request: AdmissionRequest, language: Language, ruling: Ruling) -> _Parcel:
    if request.intent != "fact_card":
        return _notice(request, language, Decision.UNSUPPORTED_INTENT)
    if request.dossier.status != "supported":
        return _notice(request, language, _BY_DOSSIER[request.dossier.status])
    reviewed = {ruling.sources[ref].ref for ref in request.dossier.necessary_source_ids}
    for fact in request.planned:
        if ruling.sources[fact.source].ref not in reviewed:
            problem = "it is not among dossier.necessary_source_ids"
            raise invalid(request.field(fact, "source"), problem)
    try:
        card = compose(request, language, ruling)
    except Unrenderable as refusal:
        if refusal.result.status not in _BY_RENDERER:
            raise
        return _notice(request, language, _BY_RENDERER[refusal.result.status])
    bare = _parcel(Decision.ADMITTED, language, card.body)
    return _Parcel(
        replace(bare.envelope, citations=card.citations, segments=card.segments),
        replace(
            bare.receipt,
            reviewer=request.dossier.reviewer,
            revision=ruling.revision,
            sources=tuple(sorted(reviewed)),
        ),
    )


def _refusal_notice(request: AdmissionRequest, language: Language, ruling: Ruling) -> _Parcel:
    """A withdrawal that may not be disclosed looks exactly like a denial."""
    is_secret = ruling.status == "revoked" and not ruling.disclose_withdrawal
    parcel = _notice(request, language, _BY_AUTHORITY["denied" if is_secret else ruling.status])
    if ruling.status == "unavailable":  # a fault to repair, which says nothing of any source
        return replace(parcel, receipt=replace(parcel.receipt, reason=ruling.reason))
    return parcel


def _notice(request: AdmissionRequest, language: Language, decision: Decision) -> _Parcel:
    body = language.notices[decision]
    if not request.contract.allows(count_words(body)):
        problem = "a notice was due, and does not fit the word limits"
        raise Unrenderable(RenderStatus.CONSTRAINT_UNSATISFIED, problem, "contract")
    return _parcel(decision, language, body)


def _parcel(decision: Decision, language: Language, body: str) -> _Parcel:
    envelope = Envelope(
        id=random_id(24),
        decision=decision,
        language=language.code,
        body=body,
        body_sha256=digest(body),
    )
    receipt = Receipt(
        decision=decision, at=time.now(), envelope_id=envelope.id, body_sha256=envelope.body_sha256
    )
    return _Parcel(envelope, receipt)


def _survives(parcel: _Parcel, transform: Transform | None) -> bool:
    body = parcel.envelope.body
    try:
        return transform is None or transform(body) == body
    except Exception:  # the application's code, which did not hand the body back either
        return False


def _altered() -> Admission:
    problem = "the transform did not return the body exactly as it was"
    return _undelivered(Decision.CONSUMER_CHANGED, problem)


def _undelivered(decision: Decision, reason: str, field: str | None = None) -> Admission:
    receipt = Receipt(decision=decision, at=time.now(), reason=reason, field=field)
    return Admission(decision, None, receipt, Handoff("not_attempted"))
