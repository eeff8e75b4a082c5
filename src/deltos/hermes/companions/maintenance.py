"""Maintenance without cron: a short run in the background every N turns. And the skill."""

import contextvars
from typing import Any

from ...model.errors import ModelUnavailable
from ...operations.base import Call
from ..conversation import Conversation
from . import Companion

JOB = "maintenance"
MOST_CALLS = 6


def _offer_skill(ctx: Any) -> None:
    if hasattr(ctx, "register_skill"):
        from ..skills import SKILL

        ctx.register_skill("maintenance", SKILL, "Tidy Deltos memory: people, facts and cards")


def _after_turn(call: Call, conversation: Conversation, _: str) -> None:
    every = call.settings.maintain_every_turns
    if every is None:
        return
    from ...curation.maintenance import marks

    if marks.turns_have_passed(call.store, every):
        # A gateway tells its profiles apart by context variables, which a new thread lacks.
        context = contextvars.copy_context()
        call.engine.background.start(JOB, lambda: context.run(_maintain, Call(call.engine)))


def _maintain(call: Call) -> None:
    from ...curation.maintenance.marks import Mode
    from ...operations.maintaining import run_maintenance
    from ..language_model import users_model

    most_calls = min(MOST_CALLS, call.settings.maintain_max_calls)
    report = run_maintenance(call, users_model(), Mode.APPLY, max_calls=most_calls, min_messages=2)
    call.engine.embed_soon()
    if report.failed:
        raise ModelUnavailable("the model did not answer; try `hermes deltos maintain`")


MAINTENANCE = Companion(JOB, at_register=_offer_skill, after_turn=_after_turn)
