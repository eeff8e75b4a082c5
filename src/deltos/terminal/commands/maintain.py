"""`maintain` and `ask`, which use the model that Hermes is set up with."""

from typing import Annotated

from pydantic import Field

from ...curation.asking import Answer
from ...curation.maintenance.marks import Mode
from ...curation.maintenance.report import Report
from ...hermes.language_model import users_model
from ...operations.base import (
    BadParameter,
    Effect,
    Name,
    Params,
    Positional,
    Previewed,
    RequestContext,
    operation,
)
from ...operations.maintaining import answer_question, run_maintenance


class MaintainParams(Previewed):
    report_only: bool = Field(False, description="Change nothing, and report each thing only once")
    max_calls: int | None = Field(
        None, ge=1, le=10_000, description="Most model calls; by default maintain_max_calls"
    )
    min_messages: int = Field(
        20, ge=1, description="New messages from which an ongoing conversation is reflected on"
    )
    report_to: Name | None = Field(
        None, description="Quote only what this chat may know, such as telegram:1001"
    )
    quiet: bool = Field(False, description="Print nothing when there is no news")


@operation("maintain", Effect.WRITES, failed=lambda report: bool(report and report.failed))
def maintain(ctx: RequestContext, params: MaintainParams) -> Report | None:
    """Review people, turn talk into facts, and tidy facts and cards, with your own model.

    It goes on where the last run stopped, and calls no model when nothing is new. Without --apply
    it only says what it would do.
    """
    if params.apply and params.report_only:
        raise BadParameter("report_only", "it cannot go with --apply")
    report = run_maintenance(
        ctx,
        users_model(keys_of=ctx.home),
        Mode.REPORT_ONLY if params.report_only else Mode(params.mode),
        max_calls=params.max_calls,
        min_messages=params.min_messages,
        report_to=params.report_to,
    )
    return report if report.has_news or not params.quiet else None


class AskParams(Params):
    question: Annotated[str, Positional()] = Field(
        pattern=r"\S", max_length=2000, description="The question, in plain words"
    )
    peer: Name | None = Field(None, description="Ask as this person, and see only what they may")
    about: Name | None = Field(None, description="Whom it is about; by default the one who asks")


@operation("ask")
def ask(ctx: RequestContext, params: AskParams) -> Answer:
    """Answer a question about a person from memory, with your own model and cited refs."""
    model = users_model(keys_of=ctx.home)
    return answer_question(ctx, model, params.question, peer=params.peer, about=params.about)
