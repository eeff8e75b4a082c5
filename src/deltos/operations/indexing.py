"""Bringing the derived indexes up to date."""

from dataclasses import dataclass

from pydantic import Field

from ..model.errors import MissingExtra
from ..recall.meaning import models
from ..recall.meaning.semantic import ModelRetriever, backlog
from ..store import index as lexical
from .base import Effect, Params, RequestContext, operation


class IndexParams(Params):
    rebuild: bool = Field(False, description="First make every index anew from the records")


@dataclass(frozen=True, slots=True)
class Indexed:
    #: `None` where search is by words alone.
    model: str | None
    embedded: int
    note: str | None = None


@operation("index", Effect.WRITES)
def index(ctx: RequestContext, params: IndexParams) -> Indexed:
    """Fetch the embedding model if need be, and finish the embeddings that are pending."""
    store, settings = ctx.engine.store(create=True), ctx.settings
    if params.rebuild:
        with store.write(ctx.intent("index")) as change:
            lexical.rebuild(change.db)
    meaning = ctx.engine.meaning()
    if not isinstance(meaning, ModelRetriever):
        if settings.semantic == "off":
            return Indexed(None, 0, "search by meaning is off (the setting `semantic`)")
        missing = MissingExtra("semantic", "Search by meaning")
        if settings.semantic == "on":
            raise missing
        return Indexed(None, 0, f"Words are indexed. {missing}")
    if not settings.embedding_url:
        models.fetch(settings.embedding_model)
    done = 0
    total: int | None = None

    def report(size: int) -> bool:
        nonlocal done, total
        done += size
        if total is None:  # only now, since a change of model queues everything again
            with store.read() as gate:
                total = done + backlog(gate.db)
        ctx.progress("Embedding", done, max(done, total))
        return True

    return Indexed(settings.embedding_model, meaning.work(report))
