"""The two things that need a language model. A host that has one passes it in."""

from ..curation import asking
from ..curation.asking import Answer
from ..curation.dialogue import Model, ModelExchange
from ..curation.editing import Editor
from ..curation.maintenance.marks import Mode
from ..curation.maintenance.report import Report, report
from ..curation.maintenance.run import Run
from ..knowledge.cards import card_of
from ..model.errors import Unavailable
from ..model.people import EVERYONE, OPERATOR, OWNER, Audience, Viewer
from ..model.results import Item
from ..recall.items import present
from ..runtime.hermes_config import wants_write_approval
from ..store.gate import Gate
from .base import RequestContext
from .recalling import is_unavailable, recall

_RECALLED = 15


def run_maintenance(
    ctx: RequestContext,
    model: Model,
    mode: Mode,
    *,
    max_calls: int | None = None,
    min_messages: int = 20,
    report_to: str | None = None,
) -> Report:
    """Run as the operator. `report_to` is the chat whose view the report is limited to."""
    settings = ctx.settings
    must_wait = settings.write_approval or wants_write_approval(ctx.home)
    dialogue = ModelExchange(model, max_calls or settings.maintain_max_calls)
    log = Run(
        ctx.store,
        Editor(settings, by_model=True, must_wait=must_wait, unattended=True),
        dialogue,
        mode,
        min_messages=min_messages,
        progress=lambda calls: ctx.progress("Model calls", calls, dialogue.max_calls),
    ).go()
    with ctx.store.read() as gate:
        return report(log, gate.seen_by(_reader(gate, report_to)), gate)


def answer_question(
    ctx: RequestContext, model: Model, question: str, *, peer: str | None, about: str | None
) -> Answer:
    """With `about` alone the operator asks, and all that is known of that person is searched."""
    asker = ctx.as_peer(peer or (None if about else OWNER))
    with asker.read() as gate:
        subject = gate.people.require(about or peer or OWNER)
        card = [present(gate, line) for line in card_of(gate, subject)]
        named = f"{gate.people.person(subject)} ({gate.people.name(subject)})"
        today = f"{gate.now:%Y-%m-%d}"

    def search(query: str) -> list[Item]:
        only = about if asker.viewer.is_operator else None
        found = recall(asker, query=query, about=only, limit=_RECALLED)
        if is_unavailable(found):
            raise Unavailable(found.reason)
        return found.items

    return asking.ask(model, question, about=named, today=today, card=card, recall=search)


def _reader(gate: Gate, destination: str | None) -> Viewer:
    """Any destination that is not known as one chat sees only what everyone may."""
    if destination is None:
        return OPERATOR
    if destination == "local":
        return Viewer(OWNER)
    platform, _, rest = destination.partition(":")
    if not rest or "," in destination:
        return Viewer(chat=EVERYONE)
    chat = rest if platform == "matrix" else rest.partition(":")[0]  # without the thread
    direct = "platform = ? AND external_id = ? AND scope = 'private' LIMIT 1"
    for session in gate.people.sessions(direct, platform, chat):
        if session.audience.handle:
            return Viewer(session.audience.handle)
    return Viewer(chat=Audience.chat(f"{platform}:{chat}"))
