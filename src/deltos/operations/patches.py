"""Applying patches, and replacing a card from a file."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from ..curation.applying import apply_patch
from ..curation.editing import Editor
from ..curation.packets import Review
from ..curation.pairs import FactScope
from ..curation.patches import PeerPatch, Refused
from ..model.errors import InvalidInput
from ..model.people import ASSISTANT
from ..text.json_reader import JsonReader, as_object
from .authorship import must_wait
from .base import (
    Effect,
    Name,
    Operation,
    Positional,
    Previewed,
    ReadsFiles,
    RequestContext,
    operation,
)
from .input_files import read_text
from .listings import CardRow

MAX_FILE_BYTES = 4 << 20


@dataclass(frozen=True, slots=True)
class Validation:
    valid: bool
    errors: list[str]


@dataclass(frozen=True, slots=True, kw_only=True)
class Patched:
    mode: str
    schema: str | None
    validation: Validation
    #: Counts, once the patch is applied; until then an empty list, as scripts expect.
    writes: dict[str, Any] | list[Any]
    #: The same counts, in a dry run.
    would_write: dict[str, Any] | None
    #: The id under which it waits for the owner.
    held: str | None
    skipped: list[str]
    replayed: bool
    changeset: int | None
    human_prompts: list[dict[str, Any]] | None
    patch: Mapping[str, Any] | None


def editor_for(ctx: RequestContext) -> Editor:
    return Editor(ctx.settings, by_model=ctx.by_model, must_wait=must_wait(ctx))


def patched(
    ctx: RequestContext, review: Review | None, patch: Mapping[str, Any], *, apply: bool
) -> Patched:
    """Apply or preview `patch` for any caller. A refusal is in the result, and is not raised."""
    done = apply_patch(ctx.store, ctx.intent("patch", apply=apply), editor_for(ctx), review, patch)
    prompts = done.patch.human_prompts if isinstance(done.patch, PeerPatch) else []
    is_valid, echoed = not done.errors, {"peer_id", "question", "suggested_aliases"}
    return Patched(
        mode="apply" if apply else "dry-run",
        schema=review and review.schema("patch"),
        validation=Validation(is_valid, done.errors),
        writes=done.outcome.writes or [] if apply else [],
        would_write=done.outcome.writes if is_valid and not apply else None,
        held=done.outcome.held,
        skipped=done.outcome.skipped,
        replayed=done.replayed,
        changeset=done.changeset,
        human_prompts=[prompt.model_dump(include=echoed) for prompt in prompts]
        if prompts or review is Review.PEERS
        else None,
        patch=patch if review is None and is_valid and not ctx.by_model else None,
    )


def _json_in(path: Path) -> object:
    return JsonReader(path).reply(read_text(path, MAX_FILE_BYTES))


class PatchFileParams(ReadsFiles, Previewed):
    file: Annotated[Path, Positional()] = Field(description="The patch as JSON; - is stdin")


def _applier(name: str, review: Review | None, summary: str) -> Operation[PatchFileParams, Patched]:
    def run(ctx: RequestContext, params: PatchFileParams) -> Patched:
        patch = as_object(_json_in(params.file), str(params.file))
        return patched(ctx, review, patch, apply=params.apply)

    run.__doc__ = f"{summary}\n\nIt is one changeset. One fault refuses all of it, and exits 1."
    return operation(name, Effect.WRITES, failed=lambda result: not result.validation.valid)(run)


apply_any = _applier(
    "apply-patch", None, "Apply a consolidation patch, or any that names its packet or its schema."
)
apply_reflection = _applier(
    "apply-reflection-patch", Review.REFLECTION, "Add candidate facts and a session's summary."
)
apply_candidates = _applier(
    "apply-candidate-review-patch", Review.CANDIDATES, "Promote or drop candidate facts."
)
apply_card = _applier("apply-card-review-patch", Review.CARD, "Replace a card after a review.")
apply_peers = _applier(
    "apply-peer-review-patch", Review.PEERS, "Move aliases, merge peers, and ask the owner."
)
apply_migration = _applier(
    "apply-honcho-migration-review-patch",
    Review.MIGRATION,
    "Sort the candidates that came from Honcho, and replace the card.",
)


class ReplaceCard(ReadsFiles):
    peer: Name = Field(description="Whose card")
    observer: Name = Field(ASSISTANT, description="Who observed it")
    from_file: Path = Field(description="A JSON array of lines; - is stdin")


@operation("card replace", Effect.WRITES)
def replace_card(ctx: RequestContext, params: ReplaceCard) -> CardRow:
    """Replace a person's card with the lines in a file."""
    lines = _json_in(params.from_file)
    if not (isinstance(lines, list) and all(isinstance(line, str) for line in lines)):
        raise InvalidInput(f"{params.from_file} must be a JSON array of strings")
    patch = {
        "subject_peer_id": params.peer,
        "observer_peer_id": params.observer,
        "card_replace": list(dict.fromkeys(line for line in lines if line.strip())),
    }
    intent = ctx.intent("card replace")
    if errors := apply_patch(ctx.store, intent, editor_for(ctx), Review.CARD, patch).errors:
        raise Refused(*errors)
    with ctx.read() as gate:
        subject, observer = map(gate.people.person, (params.peer, params.observer))
        return CardRow.of(subject, observer, FactScope(subject, observer).card(gate), gate.now)
