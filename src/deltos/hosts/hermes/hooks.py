"""Work that is triggered by a conversation: chat commands, maintenance, sync and pruning.

This module is imported with the provider, so each hook imports its machinery only once it knows
that it is wanted. Anything slow belongs on `ctx.engine.background`.
"""

import contextvars
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from ...model.errors import DeltosError, ModelUnavailable
from ...model.people import OPERATOR, OWNER
from ...operations.base import RequestContext
from ...runtime.engine import Engine
from ...session.session import Session
from ...text.quoting import one_line, quote, shorten

Hook = Callable[[RequestContext, Session], None]


@dataclass(frozen=True, slots=True)
class SessionHooks:
    """What one feature does at each point of a conversation. A failure is noted, not raised."""

    name: str
    #: Given Hermes's plugin context, whose abilities differ between versions.
    at_register: Callable[[Any], None] | None = None
    at_start: Hook | None = None
    #: Given what the person typed, on Hermes's own thread, before the model sees it. What it
    #: returns is told to the model ahead of the injected block.
    on_prompt: Callable[[RequestContext, Session, str], str | None] | None = None
    #: Given the prompt, just before it is searched for.
    before_recall: Callable[[RequestContext, Session, str], None] | None = None
    #: Given the prompt of the turn that has just been stored.
    after_turn: Callable[[RequestContext, Session, str], None] | None = None
    #: Not called when Hermes ends a session only to compress it.
    at_end: Hook | None = None


_ID = r"(?:all|(?:plan-|who-)?[0-9a-z]{8})"
#: A command must be the whole message. It has no slash, as Hermes keeps `/approve` for itself.
_COMMAND = re.compile(
    rf"(?P<addressed>(?:memory|deltos)[ ,:]+)?(?P<verb>pending|approve|reject)"
    rf"(?P<ids>(?:[ ,]+{_ID}){{0,50}})[.!?]?"
)
_MAX_LISTED = 10
_FROM_DELTOS = "From Deltos, which has already acted on this message. Tell the owner:"


def _handle_approval_command(ctx: RequestContext, session: Session, typed: str) -> str | None:
    command = _parse_command(typed)
    if command is None:
        return None
    verb, ids = command["verb"], command["ids"].replace(",", " ").split()
    with ctx.read() as gate:
        is_owner = gate.people.same(ctx.viewer.person, OWNER)
        before = _parse_command(session.previous_prompt(gate) or "")
    # A bare "approve all" may be about anything, unless it follows the list.
    is_for_deltos = command["addressed"] or (before and before["verb"] == "pending")
    if not is_owner:
        refusal = "From Deltos: only the owner can see or decide what waits. Nothing was changed."
        return refusal if command["addressed"] else None
    if verb != "pending" and not (is_for_deltos or (ids and "all" not in ids)):
        return None
    try:
        lines = _run_approval_command(replace(ctx, actor="chat", by_model=False), verb, ids)
    except DeltosError as error:
        return (
            f"{_FROM_DELTOS} nothing was changed: {one_line(str(error))}" if is_for_deltos else None
        )
    if not (lines or is_for_deltos):
        return None
    return "\n".join([_FROM_DELTOS, *(lines or ["Nothing that this chat may see is waiting."])])


def _parse_command(typed: str) -> re.Match[str] | None:
    words = " ".join(typed[:1000].lower().replace("`", "").split())
    return _COMMAND.fullmatch(words.strip('"“”'))


def _run_approval_command(ctx: RequestContext, verb: str, ids: list[str]) -> list[str]:
    from ...operations import maintenance

    if verb == "pending" or not ids:
        items = maintenance.pending(ctx, ids=ids, limit=_MAX_LISTED + 1)
        heading = 'These wait. They answer with "memory approve ID" or "memory reject ID", or all.'
    else:
        decided = (maintenance.approve if verb == "approve" else maintenance.reject)(ctx, ids=ids)
        items = decided.items
        heading = f"{len(items)} {decided.decision}; {decided.left} still waiting."
    if ctx.session:  # so that forgetting one of these also takes the reply that repeats it
        ctx.session.saw(item.ref for item in items[:_MAX_LISTED] if item.ref)
    lines = [
        f"- {item.id} ({item.kind}; {item.why}): {quote(shorten(item.text, 200))}"
        for item in items[:_MAX_LISTED]
    ]
    more = ["- and more; `deltos pending` and `deltos history` list them"] * (
        len(items) > len(lines)
    )
    return [heading, *lines, *more] if items else []


APPROVAL = SessionHooks("approval", on_prompt=_handle_approval_command)


JOB = "maintenance"
MAX_CALLS = 6


def _offer_skill(ctx: Any) -> None:
    if hasattr(ctx, "register_skill"):
        from .cron import SKILL

        ctx.register_skill("maintenance", SKILL, "Tidy Deltos memory: people, facts and cards")


def _maintain_if_due(ctx: RequestContext, session: Session, _: str) -> None:
    every = ctx.settings.maintain_every_turns
    if every is None:
        return
    from ...store import curation_state

    with ctx.store.read(OPERATOR) as gate:
        if not curation_state.has_uncounted_prompts(gate, every):
            return
    with ctx.store.write_state() as writer:
        curation_state.reset_prompt_count(writer)
    # A gateway tells its profiles apart by context variables, which a new thread lacks.
    context = contextvars.copy_context()
    ctx.engine.background.start(JOB, lambda: context.run(_maintain, RequestContext(ctx.engine)))


def _maintain(ctx: RequestContext) -> None:
    from ...features.curation.maintenance import MaintenanceMode
    from ...operations.maintenance import run_maintenance
    from .language_model import users_model

    max_calls = min(MAX_CALLS, ctx.settings.maintain_max_calls)
    report = run_maintenance(
        ctx, users_model(), MaintenanceMode.APPLY, max_calls=max_calls, min_messages=2
    )
    ctx.engine.embed_soon()
    if report.failed:
        raise ModelUnavailable("the model did not answer; try `hermes deltos maintain`")


MAINTENANCE = SessionHooks(JOB, at_register=_offer_skill, after_turn=_maintain_if_due)


if TYPE_CHECKING:
    from ...features.sync.worker import SyncWorker


def _sync_postgres(engine: Engine) -> None:
    from ...features.sync.remotes import PostgresRemote

    if remote := PostgresRemote.of(engine):
        remote.sync(engine)


def _sync_worker(ctx: RequestContext) -> "SyncWorker":
    from ...features.sync.worker import worker_for

    return worker_for(ctx.engine, POSTGRES.name, _sync_postgres)


def _nudge(ctx: RequestContext, *_: object) -> None:
    if ctx.settings.postgres_url:
        _sync_worker(ctx).nudge()


def _flush(ctx: RequestContext, session: Session) -> None:
    if ctx.settings.postgres_url:
        _sync_worker(ctx).flush()


POSTGRES = SessionHooks("postgres", at_start=_nudge, after_turn=_nudge, at_end=_flush)


def _prune(ctx: RequestContext, _: Session) -> None:
    if ctx.settings.retention_days is not None:
        from ...operations.forgetting import prune

        operator = RequestContext(ctx.engine, actor="retention")
        ctx.engine.background.start("pruning", lambda: prune(operator, apply=True))


RETENTION = SessionHooks("pruning", at_start=_prune)
