"""Reading and writing cards."""

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Annotated

from pydantic import Field

from ..knowledge.cards import card_of, check_size, distinct, set_card
from ..model.errors import Forbidden, InvalidInput
from ..model.people import ASSISTANT
from ..model.records import Kind, Record, Status
from ..model.refs import Ref
from ..store.gate import Selection
from ..text.folding import normalise
from ..text.secrets import remove_secrets
from .authorship import claim_by, subject_for
from .base import Effect, InWorkspace, Name, Positional, RequestContext, operation
from .listings import CardRow


class CardsParams(InWorkspace):
    peer: Name | None = Field(None, description="Only this person's card")
    observer: Name | None = Field(None, description="Only lines that this peer observed")
    limit: int = Field(100, ge=1, le=100_000, description="How many at most")


@operation("cards", for_viewers=True)
def cards(ctx: RequestContext, params: CardsParams) -> list[CardRow]:
    """List cards, the latest change first."""
    with ctx.read() as gate:
        for peer in (params.peer, params.observer):
            if peer and ctx.viewer.is_operator:
                gate.people.require(peer)
        selection = Selection(
            kinds=[Kind.CARD],
            subject=params.peer,
            observer=params.observer,
            workspace=ctx.workspace(params.workspace),
            newest_first=True,
        )
        by_pair: dict[tuple[str, str], list[Record]] = defaultdict(list)
        for line in gate.scan(selection):
            pair = line.subject or line.author, line.observer or ASSISTANT
            by_pair[gate.people.person(pair[0]), gate.people.person(pair[1])].append(line)
        return [CardRow.of(*pair, lines, gate.now) for pair, lines in by_pair.items()][
            : params.limit
        ]


class CardParams(InWorkspace):
    peer: Name | None = Field(None, description="Whose card; by default the person speaking")


@dataclass(frozen=True, slots=True)
class Card:
    peer: str
    card: list[str]
    refs: list[Ref]
    #: After a write: the lines `before` and `after`, and those `added`, `removed` or `pending`.
    diff: dict[str, list[str]] | None = None


@operation("card show", for_viewers=True)
def show_card(ctx: RequestContext, params: CardParams) -> Card:
    """Show one person's card."""
    with ctx.read() as gate:
        subject = subject_for(ctx, gate, params.peer)
        lines = distinct(card_of(gate, subject, ctx.workspace(params.workspace)))
        return Card(
            gate.people.person(subject), [line.text for line in lines], [line.ref for line in lines]
        )


class SetCardParams(CardParams):
    card: Annotated[list[str], Positional()] = Field(
        [], description="The whole card, a fact a line"
    )
    allow_empty: bool = Field(False, description="Let an empty list clear the card")


@operation("card set", Effect.WRITES, for_viewers=True)
def write_card(ctx: RequestContext, params: SetCardParams) -> Card:
    """Replace a person's card. A line that matches no fact becomes one."""
    wanted = [line.strip() for line in params.card if line.strip()]
    if not (wanted or params.allow_empty):
        raise InvalidInput("that would empty the card; say allow_empty to do so")
    check_size(wanted)
    workspace = ctx.workspace(params.workspace)
    with ctx.write("card set") as change:
        template = claim_by(ctx, change, params.peer)
        people, viewer = change.gate.people, ctx.viewer
        theirs = people.same(template.subject, viewer.person) or people.same(
            template.subject, ASSISTANT
        )
        if not (viewer.is_operator or theirs):
            raise Forbidden("you can only write the card of the person speaking")
        # A card is a digest of many turns, so this turn's message is no evidence for it.
        template = replace(template, evidence=(), source="card", workspace=workspace)
        before = [line.text for line in distinct(card_of(change.gate, template.subject, workspace))]
        if template.status is Status.PENDING:  # nothing leaves the card unapproved either
            wanted = before + wanted
        lines = distinct(set_card(change, wanted, template))
        after = [line.text for line in lines]
        shown = {normalise(line) for line in after}
        diff = {
            "before": before,
            "after": after,
            "added": [line for line in after if line not in before],
            "removed": [line for line in before if line not in after],
        }
        if pending := [line for line in wanted if normalise(remove_secrets(line)) not in shown]:
            diff["pending"] = pending
        return Card(people.person(template.subject), after, [line.ref for line in lines], diff)
