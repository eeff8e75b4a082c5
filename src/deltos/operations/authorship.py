"""On whose behalf a call writes: its author, its subject, its audience, and whether it waits."""

from ..memory.facts import NewFact
from ..model.errors import UnknownPeer
from ..model.people import ASSISTANT, OWNER, Audience, PeerKind
from ..model.records import Status
from ..store.changeset import Changeset
from ..store.gate import Gate
from .base import RequestContext


def claim_by(
    ctx: RequestContext,
    change: Changeset,
    peer: str | None = None,
    observer: str | None = None,
    audience: str | None = None,
) -> NewFact:
    """A claim without its text: about `peer`, by whoever is calling, with this turn's evidence."""
    evidence = ctx.session.evidence(change) if ctx.session else []
    subject = subject_for(ctx, change.gate, peer)
    observer = change.gate.people.require(observer or ASSISTANT)
    for handle in (subject, observer):
        change.people.ensure(handle)
    return NewFact(
        text="",
        subject=subject,
        audience=audience_for(ctx, change.gate, audience, subject),
        author=author_of(ctx),
        observer=observer,
        status=Status.PENDING if must_wait(ctx) else Status.ACTIVE,
        evidence=evidence,
        session=ctx.session.id if ctx.session else None,
        reviewed=ctx.viewer.is_operator and not ctx.by_model,
        vet=ctx.session.refuse_restatement if ctx.session else None,
    )


def subject_for(ctx: RequestContext, gate: Gate, peer: str | None) -> str:
    """To a viewer, `user` is whoever is speaking, under the handle that they speak from."""
    speaker = ctx.viewer.person
    if peer is None or (speaker and (peer == OWNER or gate.people.same(peer, speaker))):
        return speaker or OWNER
    if ctx.viewer.is_operator or peer == ASSISTANT:
        return gate.people.require(peer)
    known = known_to_viewer(gate, peer)
    if known is None:
        raise UnknownPeer(
            f"{peer!r} has not spoken in a chat that this one can see. Leave `peer` out, and name "
            "them in the text"
        )
    return known


def known_to_viewer(gate: Gate, peer: str) -> str | None:
    """The handle of someone who shares a chat with the viewer, by id, alias or a unique name."""
    handles = gate.people.members_of_chats(gate.audiences or ())
    named = [handle for handle in handles if gate.people.name(handle).casefold() == peer.casefold()]
    by_id = (handle for handle in handles if gate.people.same(handle, peer))
    return next(by_id, named[0] if len(named) == 1 else None)


def audience_for(
    ctx: RequestContext, gate: Gate, named: str | None, subject: str | None = None
) -> Audience:
    """The audience named, else that of the conversation; for the operator, the subject alone."""
    if named:
        audience = Audience.parse(named)
        if audience.handle and ctx.viewer.is_operator:
            gate.people.require(audience.handle)
        return audience
    peer = gate.people.find(subject) if subject else None
    if ctx.viewer.is_operator and subject and peer and peer.kind is PeerKind.HUMAN:
        return Audience.person(subject)
    return ctx.viewer.audience


def author_of(ctx: RequestContext) -> str:
    return ASSISTANT if ctx.by_model else ctx.viewer.person or OWNER


def must_wait(ctx: RequestContext) -> bool:
    """Whether what this caller saves needs the owner's approval."""
    return ctx.by_model and (ctx.settings.write_approval or ctx.engine.host.requires_approval())
