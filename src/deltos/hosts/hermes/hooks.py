"""Work that a conversation triggers: chat commands, learning, maintenance, sync and pruning.

This module is imported with the provider, so each hook imports its machinery only once it knows
that it is wanted. Anything slow belongs on `ctx.engine.background`.
"""

import contextvars
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...model.errors import ModelUnavailable
from ...model.people import OPERATOR
from ...model.time import from_micros
from ...operations.base import RequestContext
from ...runtime.engine import Engine
from ...session.session import Session
from ...store.gate import Gate
from . import chat_commands

Hook = Callable[[RequestContext, Session], None]


@dataclass(frozen=True, slots=True)
class SessionHooks:
    """What one feature does at each point of a conversation. A failure is noted, not raised."""

    name: str
    #: Given Hermes's plugin context, whose abilities differ between versions.
    at_register: Callable[[Any], None] | None = None
    at_start: Hook | None = None
    #: Given what the person typed, on Hermes's own thread, before the model sees it. That may
    #: be off the record. What it returns is told to the model ahead of the injected block.
    on_prompt: Callable[[RequestContext, Session, str], str | None] | None = None
    #: Given the prompt, just before it is searched for.
    before_recall: Callable[[RequestContext, Session, str], None] | None = None
    #: Given the prompt of the turn that has just been stored.
    after_turn: Callable[[RequestContext, Session, str], None] | None = None
    #: Not called when Hermes ends a session only to compress it.
    at_end: Hook | None = None


COMMANDS = SessionHooks("commands", on_prompt=chat_commands.on_message)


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
    from ...features.curation.scheduling import MaintenanceMode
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
    from ...features.curation.scheduling import MaintenanceMode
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
