"""A person's card: a few ordered lines, each of which shows one fact."""

from collections.abc import Sequence
from dataclasses import replace

from ..model.errors import InvalidInput
from ..model.records import Details, Draft, Kind, Parent, Record, Status, VersionState
from ..store.changeset import Changeset
from ..store.gate import Served
from ..text.folding import normalise
from . import facts
from .facts import NewFact

MAX_CARD_LINES = 40
MAX_CARD_CHARS = 4000


def in_order(lines: Sequence[Record]) -> list[Record]:
    return sorted(lines, key=lambda line: (line.details.position or 0, line.id))


def distinct(lines: Sequence[Record]) -> list[Record]:
    """Return the lines without repeats.

    A line that was written in two chats is two records, each for its own audience.
    """
    first: dict[str, Record] = {}
    for line in lines:
        first.setdefault(normalise(line.text), line)
    return list(first.values())


def check_size(lines: Sequence[str]) -> None:
    size = sum(map(len, lines))
    if len(lines) > MAX_CARD_LINES or size > MAX_CARD_CHARS:
        raise InvalidInput(
            f"a card may have {MAX_CARD_LINES} lines and {MAX_CARD_CHARS:,} characters, and this "
            f"has {len(lines)} and {size:,}. Keep the rest as facts"
        )


def set_card(
    change: Changeset, lines: Sequence[str], template: NewFact, *, only_observer: bool = False
) -> list[Served]:
    """Make `lines` the card of `template.subject`, as far as the viewer owns it.

    A line that matches no fact becomes one, modelled on `template`. A line that leaves the
    card leaves its fact active. The caller applies `check_size` where a limit is due.
    """
    gate = change.gate
    observer = template.observer if only_observer else None
    before = gate.card(template.subject, template.workspace, observer)
    wanted = {normalise(text): text for text in lines if text.strip()}
    positions = {key: position for position, key in enumerate(wanted)}
    for line in filter(gate.owns, before):
        if (position := positions.get(normalise(line.text))) is None:
            change.revise(line, status=Status.SUPERSEDED)
        else:
            change.revise(line, details=replace(line.details, position=position))
    old = {normalise(line.text) for line in before}
    for key, text in wanted.items():
        if key not in old:
            _add_line(change, replace(template, text=text), positions[key])
    return gate.card(template.subject, template.workspace, observer)


def _add_line(change: Changeset, claim: NewFact, position: int) -> None:
    gate = change.gate
    fact = facts.identical(gate, claim.text, claim.subject, None, claim.workspace, [Status.ACTIVE])
    fact = fact or facts.save(change, claim)
    waiting = (
        child.kind is Kind.CARD
        and child.state is VersionState.CURRENT
        and child.status is Status.ACTIVE
        for child in gate.children(fact)
    )
    if fact.status is not Status.ACTIVE and any(waiting):
        return  # Its line is there already, and shows once the fact is approved.
    draft = Draft(
        kind=Kind.CARD,
        text=fact.text,
        author=claim.author,
        audience=fact.audience,
        at=fact.at,
        workspace=fact.workspace,
        subject=fact.subject,
        observer=claim.observer,
        source=claim.source,
        details=Details(position=position),
        parents=(Parent(fact.ref),),
    )
    change.put(draft, shared=True)
