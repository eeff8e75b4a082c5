"""Maintenance without cron: a short run in the background every N turns. And the skill."""

import contextvars
from typing import Any

from ...model.errors import ModelUnavailable
from ...operations.base import RequestContext
from ..conversation import Conversation
from . import SessionHooks

JOB = "maintenance"
MAX_CALLS = 6


def _offer_skill(ctx: Any) -> None:
    if hasattr(ctx, "register_skill"):
        from ..skills import SKILL

        ctx.register_skill("maintenance", SKILL, "Tidy Deltos memory: people, facts and cards")


def _after_turn(ctx: RequestContext, conversation: Conversation, _: str) -> None:
    every = ctx.settings.maintain_every_turns
    if every is None:
        return
    from ...curation.maintenance import marks

    if marks.turns_have_passed(ctx.store, every):
        # A gateway tells its profiles apart by context variables, which a new thread lacks.
        context = contextvars.copy_context()
        ctx.engine.background.start(JOB, lambda: context.run(_maintain, RequestContext(ctx.engine)))


def _maintain(ctx: RequestContext) -> None:
    from ...curation.maintenance.marks import Mode
    from ...operations.maintaining import run_maintenance
    from ..language_model import users_model

    max_calls = min(MAX_CALLS, ctx.settings.maintain_max_calls)
    report = run_maintenance(ctx, users_model(), Mode.APPLY, max_calls=max_calls, min_messages=2)
    ctx.engine.embed_soon()
    if report.failed:
        raise ModelUnavailable("the model did not answer; try `hermes deltos maintain`")


MAINTENANCE = SessionHooks(JOB, at_register=_offer_skill, after_turn=_after_turn)
