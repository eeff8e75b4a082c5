"""Delivering rendered facts, or a fixed notice in their place, with at most one call to a sink.

The last check and the delivery are not atomic. A source can be withdrawn between them.
"""

import contextvars
import json
import os
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import asdict, dataclass, replace
from os import PathLike
from pathlib import Path

from ...interfaces.python import Memory, context_of
from ...model.errors import DeltosError, InvalidInput, Unavailable
from ...model.refs import random_id
from ...model.time import now
from ...store.files import create_private
from .access import AccessCallback, AccessChecker, AccessResult
from .model import (
    Admission,
    AdmissionRequest,
    Decision,
    DeliveryReceipt,
    Envelope,
    Handoff,
    NotRendered,
    Rendered,
    RenderStatus,
    Unrenderable,
    digest,
    invalid,
    parse,
)
from .renderer import LanguageTemplates, compose, count_words, find_language, render

MAX_REPLY_BYTES = 65_536
_LOOPBACK = ("localhost", "127.0.0.1", "::1")

#: Answers `{"status": "received", "body_sha256": …}` with the hash of the body that it holds.
Sink = Callable[[Envelope], object]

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
_BY_ACCESS = {
    "revoked": Decision.WITHDRAWN,
    "denied": Decision.ACCESS_UNAVAILABLE,
    "unavailable": Decision.AUTHORITY_UNAVAILABLE,
    "changed": Decision.AUTHORITY_CHANGED,
}
_MISFITS = (RenderStatus.CONSTRAINT_UNSATISFIED, RenderStatus.SEARCH_LIMIT_REACHED)


class Delivery:
    """Renders and hands on facts whose sources `memory` still serves.

    With `peer`, only sources that this person may see are used. `authority` is asked as well
    as the store, and can only refuse more. A bad request or a failure is an answer, not an
    exception; only a `peer` that the store does not know raises one.
    """

    def __init__(
        self, memory: Memory, *, peer: str | None = None, authority: AccessCallback | None = None
    ) -> None:
        self._access = AccessChecker(context_of(memory), peer, authority)

    def render(self, request: Mapping[str, object]) -> Rendered | NotRendered:
        """Render a request. `body` is the text if `status` is `ok`, and otherwise `None`."""
        return render(request, self._access)

    def admit(
        self,
        request: Mapping[str, object],
        sink: Sink,
        *,
        transform: Transform | None = None,
        timeout: float | None = None,
    ) -> Admission:
        """Give `sink` the rendered facts or a notice, at most once.

        With a `timeout` in seconds, the sink runs on a thread of its own, and is not stopped
        when the time is up.
        """
        return admit(request, self._access, sink, transform, timeout)


@dataclass(frozen=True, slots=True)
class _Outgoing:
    envelope: Envelope
    receipt: DeliveryReceipt


def admit(
    given: object,
    checker: AccessChecker,
    sink: Sink,
    transform: Transform | None = None,
    timeout: float | None = None,
) -> Admission:
    """Deliver the facts or a notice. Access is checked first, and again just before the sink."""
    try:
        request = parse(AdmissionRequest, given)
        language = find_language(request.language)
        access = checker.ask(request.sources(), request.workspace)
        if access.status == "allowed":
            outgoing = _prepare(request, language, access)
            if not _is_unchanged_by(outgoing, transform):
                return _altered()
            access = checker.confirm(access, "before_handoff")
        if access.status != "allowed":
            outgoing = _refusal_notice(request, language, access)
            if not _is_unchanged_by(outgoing, transform):
                return _altered()
    except Unrenderable as refusal:
        return refuse(refusal.result)
    handoff = hand_over(outgoing.envelope, sink, timeout)
    return Admission(outgoing.envelope.decision, outgoing.envelope, outgoing.receipt, handoff)


def refuse(cause: NotRendered) -> Admission:
    """Return the outcome for a request that could not be rendered, so that no sink was called."""
    is_misfit = cause.status in _MISFITS
    decision = Decision.OUTPUT_CONSTRAINT if is_misfit else Decision.INVALID_REQUEST
    return _undelivered(decision, cause.reason, cause.field)


def _prepare(
    request: AdmissionRequest, language: LanguageTemplates, access: AccessResult
) -> _Outgoing:
    if request.intent != "fact_card":
        return _notice(request, language, Decision.UNSUPPORTED_INTENT)
    if request.dossier.status != "supported":
        return _notice(request, language, _BY_DOSSIER[request.dossier.status])
    reviewed = {access.sources[ref].ref for ref in request.dossier.necessary_source_ids}
    for fact in request.planned:
        if access.sources[fact.source].ref not in reviewed:
            problem = "it is not among dossier.necessary_source_ids"
            raise invalid(request.field(fact, "source"), problem)
    try:
        rendered = compose(request, language, access)
    except Unrenderable as refusal:
        if refusal.result.status not in _BY_RENDERER:
            raise
        return _notice(request, language, _BY_RENDERER[refusal.result.status])
    bare = _outgoing(Decision.ADMITTED, language, rendered.body)
    return _Outgoing(
        replace(bare.envelope, citations=rendered.citations, segments=rendered.segments),
        replace(
            bare.receipt,
            reviewer=request.dossier.reviewer,
            revision=access.revision,
            sources=tuple(sorted(reviewed)),
        ),
    )


def _refusal_notice(
    request: AdmissionRequest, language: LanguageTemplates, access: AccessResult
) -> _Outgoing:
    """Build the notice of a refusal. A withdrawal that must stay secret reads as a denial."""
    is_secret = access.status == "revoked" and not access.disclose_withdrawal
    outgoing = _notice(request, language, _BY_ACCESS["denied" if is_secret else access.status])
    if access.status == "unavailable":  # a fault to repair, which says nothing of any source
        return replace(outgoing, receipt=replace(outgoing.receipt, reason=access.reason))
    return outgoing


def _notice(
    request: AdmissionRequest, language: LanguageTemplates, decision: Decision
) -> _Outgoing:
    body = language.notices[decision]
    if not request.contract.allows(count_words(body)):
        problem = "a notice was due, and does not fit the word limits"
        raise Unrenderable(RenderStatus.CONSTRAINT_UNSATISFIED, problem, "contract")
    return _outgoing(decision, language, body)


def _outgoing(decision: Decision, language: LanguageTemplates, body: str) -> _Outgoing:
    envelope = Envelope(
        id=random_id(24),
        decision=decision,
        language=language.code,
        body=body,
        body_sha256=digest(body),
    )
    receipt = DeliveryReceipt(
        decision=decision, at=now(), envelope_id=envelope.id, body_sha256=envelope.body_sha256
    )
    return _Outgoing(envelope, receipt)


def _is_unchanged_by(outgoing: _Outgoing, transform: Transform | None) -> bool:
    body = outgoing.envelope.body
    try:
        return transform is None or transform(body) == body
    except Exception:  # the application's code, which did not hand the body back either
        return False


def _altered() -> Admission:
    problem = "the transform did not return the body exactly as it was"
    return _undelivered(Decision.CONSUMER_CHANGED, problem)


def _undelivered(decision: Decision, reason: str, field: str | None = None) -> Admission:
    receipt = DeliveryReceipt(decision=decision, at=now(), reason=reason, field=field)
    return Admission(decision, None, receipt, Handoff("not_attempted"))


def hand_over(envelope: Envelope, sink: Sink, timeout: float | None) -> Handoff:
    """Call the sink once. There is no retry: a sink that failed to answer may have acted."""
    try:
        reply = sink(envelope) if timeout is None else _within(timeout, lambda: sink(envelope))
    except TimeoutError:
        return Handoff("unknown", "sink_timeout")
    except Exception as error:  # the application's code
        is_explained = isinstance(error, DeltosError | OSError)
        return Handoff(
            "unknown", "sink_exception", str(error) if is_explained else type(error).__name__
        )
    if not (
        isinstance(reply, Mapping)
        and reply.get("status") == "received"
        and isinstance(received := reply.get("body_sha256"), str)
    ):
        return Handoff("unknown", "sink_ack_invalid")
    if received.lower() != envelope.body_sha256:
        return Handoff("unknown", "sink_hash_mismatch")
    return Handoff("acknowledged")


def _within(seconds: float, call: Callable[[], object]) -> object:
    """Wait `seconds` for `call`. It cannot be stopped, so it runs on a daemon thread."""
    outcome: Future[object] = Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except Exception as error:
            outcome.set_exception(error)

    context = contextvars.copy_context()
    threading.Thread(target=context.run, args=(run,), name="deltos-sink", daemon=True).start()
    return outcome.result(seconds)


class FileSink:
    """Appends each envelope to a file as a line of JSON, and answers once that is on disk.

    A new file is readable by its owner only. Forgetting a source does not reach it.
    """

    def __init__(self, path: str | PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        if self.path.is_dir():
            raise InvalidInput(f"{self.path} is a folder; name a file to deliver to")

    def __call__(self, envelope: Envelope) -> dict[str, str]:
        line = _encoded(envelope) + b"\n"
        create_private(self.path)
        with self.path.open("a+b", buffering=0) as file:
            if file.seek(0, os.SEEK_END):
                file.seek(-1, os.SEEK_END)
                if file.read(1) != b"\n":  # an earlier delivery was cut short
                    line = b"\n" + line
            if file.write(line) != len(line):
                raise Unavailable(f"{self.path} took only a part of the line; is its disk full?")
            os.fsync(file.fileno())
        return {"status": "received", "body_sha256": digest(envelope.body)}


class HttpSink:
    """POSTs each envelope as JSON, once, with its id as the `Idempotency-Key`.

    The server answers 2xx with `{"status": "received", "body_sha256": …}`. A redirect is not
    followed. `token` is sent as a bearer token.
    """

    def __init__(self, url: str, *, token: str | None = None, timeout: float = 10.0) -> None:
        import httpx  # slow to import, and the file sink has no use for it

        try:
            self._url = httpx.URL(url)
        except httpx.InvalidURL as error:
            raise InvalidInput(f"the sink's URL cannot be used: {error}") from error
        if self._url.scheme not in ("http", "https") or not self._url.host:
            raise InvalidInput("the sink's URL must start with http:// or https:// and a host")
        if token and not (token.isascii() and token.isprintable() and token == token.strip()):
            raise InvalidInput("the sink's token must be one line of ASCII")
        self._headers = {"Content-Type": "application/json", "Accept-Encoding": "identity"}
        if token:
            self._headers["Authorization"] = f"Bearer {token}"
        self._timeout = timeout
        self._is_local = self._url.host in _LOOPBACK
        # Loading the certificates takes far longer than a delivery, so it is done once.
        self._certificates = httpx.create_ssl_context()

    def __call__(self, envelope: Envelope) -> object:
        import httpx

        try:
            reply = self._post(envelope)
        except httpx.TimeoutException as error:
            raise TimeoutError from error
        except httpx.HTTPError as error:
            raise Unavailable(f"the exchange with {self._url.host} failed: {error}") from error
        try:
            return json.loads(reply)
        except (ValueError, RecursionError):
            return None

    def _post(self, envelope: Envelope) -> bytes:
        import httpx

        deadline = time.monotonic() + self._timeout
        headers = {**self._headers, "Idempotency-Key": envelope.id}
        with (
            httpx.Client(
                verify=self._certificates, timeout=self._timeout, trust_env=not self._is_local
            ) as client,
            client.stream("POST", self._url, content=_encoded(envelope), headers=headers) as answer,
        ):
            if not answer.is_success:
                raise Unavailable(f"{self._url.host} answered HTTP {answer.status_code}")
            reply = b""
            for chunk in answer.iter_bytes():
                reply += chunk
                if len(reply) > MAX_REPLY_BYTES:
                    return b""
                if time.monotonic() > deadline:
                    raise TimeoutError
            return reply


def _encoded(envelope: Envelope) -> bytes:
    return json.dumps(asdict(envelope), ensure_ascii=False).encode()
