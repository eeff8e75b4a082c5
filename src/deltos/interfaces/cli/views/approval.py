"""What waits for the owner, and what was decided."""

from ....features.curation.approval import Waiting
from ....features.curation.questions import Question
from ....operations.maintenance import Decided
from ..output import say, table
from . import COLUMNS, view

COLUMNS[Waiting] = tuple((name, name) for name in ("id", "state", "about", "text", "why"))
COLUMNS[Question] = (("id", "id"), ("asked", "asked_at"), ("question", "question"))


@view.register
def _decided(result: Decided) -> None:
    if result.items:
        rows = ((item.id, item.about, item.text) for item in result.items)
        table(("id", "about", "text"), rows, result.decision.capitalize())
    else:
        say(f"Nothing was {result.decision}.")
    if result.changeset:
        say(f"To take it back: deltos undo {result.changeset} --apply", "dim")
    if result.left:
        say(f"{result.left} more waiting; `all` leaves out questions and candidates.", "dim")
