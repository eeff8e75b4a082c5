"""Views of what is remembered."""

from ....model.results import Block, Item, Recalled, SearchStatus
from ....operations.facts import Card
from ....operations.listings import AliasRow, CardRow, FactRow, MessageRow, PeerRow, SessionRow
from ....operations.records import Reading
from ....retrieval.typed_search import Found
from ..output import note, pairs, say, table
from . import COLUMNS, view

COLUMNS[PeerRow] = (
    ("Id", "id"),
    ("Name", "display_name"),
    ("Kind", "kind"),
    ("Since", "created_at"),
)
COLUMNS[AliasRow] = (
    ("Alias", "alias"),
    ("Peer", "peer_id"),
    ("Source", "source"),
    ("Verified", "verified"),
)
COLUMNS[SessionRow] = (
    *(("Id", "id"), ("Platform", "platform"), ("Audience", "audience")),
    *(("Last active", "updated_at"), ("Pinned", "pinned"), ("Title", "title")),
)
COLUMNS[MessageRow] = (
    *(("Id", "id"), ("Ref", "ref"), ("When", "created_at"), ("Who", "peer_id")),
    *(("Text", "content"), ("Since then", "correction")),
)
COLUMNS[FactRow] = (
    *(("Ref", "ref"), ("About", "subject_peer_id"), ("Fact", "content"), ("Status", "status")),
    *(("Source", "source"), ("Changed", "updated_at")),
)
COLUMNS[CardRow] = (("Peer", "subject_peer_id"), ("Card", "items"), ("Changed", "updated_at"))


@view.register
def _fact(fact: FactRow) -> None:
    pairs(
        [
            *(("ref", fact.ref.short), ("fact", fact.content), ("about", fact.subject_peer_id)),
            *(("audience", fact.audience), ("status", fact.status)),
        ]
    )


@view.register
def _card(card: Card) -> None:
    say(f"The card of {card.peer}", "bold")
    for ref, line in zip(card.refs, card.card, strict=True):
        say(f"[{ref.short}] {line}")
    for change in ("removed", "pending"):
        for line in (card.diff or {}).get(change, ()):
            say(f"{change}: {line}", "dim")


@view.register
def _recalled(found: Recalled) -> None:
    if found.items:
        rows = [(i.ref.short, i.at.date(), i.author, i.kind, _described(i)) for i in found.items]
        table(("Ref", "When", "Who", "Kind", "Text"), rows)
    elif found.status is not SearchStatus.UNAVAILABLE:
        say("Nothing matched.")
    if found.why_not:
        say(f"\nThe ref you asked about: {found.why_not}")
    _remark(found.status, found.reason)


@view.register
def _block(block: Block) -> None:
    if block.text:
        say(block.text)
    elif block.status is not SearchStatus.UNAVAILABLE:
        note("Nothing would be injected.")
    if block.relevance is not None:
        say(f"\nRelevance of history: {block.relevance:.2f} (it is injected from 0.50)")
        for item in block.items:
            say(f"[{item.ref.short}] {_why(item) or 'given once in each conversation'}", "dim")
    _remark(block.status, block.reason)


@view.register
def _found(found: Found) -> None:
    if found.status is not SearchStatus.UNAVAILABLE:
        say(found.context or "Nothing matched.")
    if found.exclusions:
        table(("Ref", "Reason"), [(e.ref.short, e.reason) for e in found.exclusions], "\nLeft out")
    if found.coverage.candidate_truncated:
        note(f"Only the best {found.coverage.candidate_count} matches were considered.")
    _remark(found.status, found.reason)


@view.register
def _reading(reading: Reading) -> None:
    if reading.text is None:
        note(f"{reading.ref} is not served: {reading.reason}")
        return
    say(reading.text)
    if remark := "This is a hypothesis." if reading.kind == "hypothesis" else reading.correction:
        note(remark)


def _described(item: Item) -> str:
    remarks = [
        item.correction,
        f"said {item.repeats} times" if item.repeats > 1 else None,
        _why(item),
    ]
    return "\n".join(
        [" ".join((item.excerpt or item.text).split()), *(f"({r})" for r in remarks if r)]
    )


def _why(item: Item) -> str | None:
    parts = ", ".join(f"{name} {part:+}" for name, part in list((item.why or {}).items())[:8])
    return f"score {item.score}: {parts}" if parts else None


def _remark(status: SearchStatus, reason: str | None) -> None:
    if reason:
        note(f"{status.capitalize()}: {reason}")
