"""Work that a conversation triggers: chat commands, learning, maintenance, sync and pruning.

This module is imported with the provider, so each hook imports its machinery only once it knows
that it is wanted. Anything slow belongs on `ctx.engine.background`.
"""

import contextvars
import re
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...model.errors import DeltosError, ModelUnavailable
from ...model.people import OPERATOR, OWNER
from ...model.time import from_micros
from ...operations.base import RequestContext
from ...runtime.engine import Engine
from ...session.session import Session
from ...store.gate import Gate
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
_NO_ANSWER = "the model did not answer; try `hermes deltos maintain`"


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
        ctx, users_model(auxiliary=True), MaintenanceMode.APPLY, max_calls=max_calls, min_messages=2
    )
    ctx.engine.embed_soon()
    if report.failed:
        raise ModelUnavailable(_NO_ANSWER)


MAINTENANCE = SessionHooks(JOB, at_register=_offer_skill, after_turn=_maintain_if_due)


LEARNING_JOB = "learning"
_MAX_LEARNING_CALLS = 3
#: The new prompts that are worth a call in the middle of a conversation, and at a break in it.
_PROMPTS_WHILE_TALKING, _PROMPTS_AT_A_BREAK = 20, 3
#: Fewer are learned from only when the model was last called this long ago.
_RARELY = timedelta(hours=6)
#: A run that failed, was cut off or left work is taken up again after this long.
_RETRY = timedelta(minutes=10)
#: The silence after a turn that counts as a break.
QUIET_SECONDS = 600.0
#: A process that is alive this long after a conversation's end is not about to exit.
AFTER_END_SECONDS = 10.0
_EXIT_WAIT_SECONDS = 15.0

#: Each engine's pending wait for a break. A timer lives only until it fires or is cancelled.
_timers: weakref.WeakValueDictionary[Path, threading.Timer] = weakref.WeakValueDictionary()


def _offer_auxiliary_task(ctx: Any) -> None:
    """Put Deltos in Hermes's picker of auxiliary models. The config block works without it."""
    if hasattr(ctx, "register_auxiliary_task"):
        from .language_model import AUXILIARY_TASK

        ctx.register_auxiliary_task(
            AUXILIARY_TASK, display_name="Deltos", description="Learning facts from conversations"
        )


def _is_learning_due(gate: Gate, *, at_a_break: bool) -> bool:
    from ...store import curation_state

    state = curation_state.learning_state(gate)
    wanted = _PROMPTS_WHILE_TALKING
    if at_a_break:
        is_unfinished = state.done_through < state.begun_through
        if is_unfinished and gate.now - from_micros(state.begun_at) >= _RETRY:
            return True
        wanted = 1 if gate.now - from_micros(state.called_at) >= _RARELY else _PROMPTS_AT_A_BREAK
    return curation_state.has_prompts_after(gate, state.begun_through, wanted)


def _learn_if_due(engine: Engine, *, at_a_break: bool) -> None:
    from ...store import curation_state

    ctx = RequestContext(engine)
    with ctx.read() as gate:
        if not (ctx.settings.learning and _is_learning_due(gate, at_a_break=at_a_break)):
            return
    from ...features.curation.maintenance import MaintenanceMode
    from ...operations.maintenance import run_maintenance
    from .language_model import users_model

    with ctx.store.write_state() as writer:
        through = curation_state.begin_learning(writer)
    report = run_maintenance(
        ctx,
        users_model(auxiliary=True),
        MaintenanceMode.APPLY,
        max_calls=min(_MAX_LEARNING_CALLS, ctx.settings.maintain_max_calls),
        min_messages=1,
        only_learning=True,
    )
    engine.embed_soon()
    if report.failed:
        raise ModelUnavailable(_NO_ANSWER)
    if not report.stopped:
        with ctx.store.write_state() as writer:
            curation_state.finish_learning(writer, through)


def _learning_starter(engine: Engine, *, at_a_break: bool) -> Callable[[], None]:
    """Return a function that starts learning, from any thread, under the caller's profile."""
    context = contextvars.copy_context()
    job = partial(context.run, _learn_if_due, engine, at_a_break=at_a_break)
    return partial(engine.background.start, LEARNING_JOB, job)


def _learn_after(engine: Engine, seconds: float) -> None:
    """Count it as a break if `seconds` pass without another call of this."""
    if earlier := _timers.get(engine.path):
        earlier.cancel()
    timer = threading.Timer(seconds, _learning_starter(engine, at_a_break=True))
    timer.name, timer.daemon = "deltos-learning-timer", True
    _timers[engine.path] = timer
    timer.start()


def _learn_at_start(ctx: RequestContext, _: Session) -> None:
    if ctx.settings.learning:
        _learning_starter(ctx.engine, at_a_break=True)()


def _learn_after_turn(ctx: RequestContext, *_: object) -> None:
    if ctx.settings.learning:
        _learning_starter(ctx.engine, at_a_break=False)()
        _learn_after(ctx.engine, QUIET_SECONDS)


def _learn_at_end(ctx: RequestContext, session: Session) -> None:
    """Start no call that an exit would cut off, and give one that is under way time to end."""
    if ctx.settings.learning:
        if session.conversation.platform == "cli":
            ctx.engine.background.wait(LEARNING_JOB, _EXIT_WAIT_SECONDS)
        _learn_after(ctx.engine, AFTER_END_SECONDS)


LEARNING = SessionHooks(
    LEARNING_JOB,
    at_register=_offer_auxiliary_task,
    at_start=_learn_at_start,
    after_turn=_learn_after_turn,
    at_end=_learn_at_end,
)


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
