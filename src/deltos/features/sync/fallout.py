"""What an event has touched in this store."""

from ...model.events import Event
from ...model.records import Record
from ...store import rows
from ...store.cascade import Cascade
from ...store.gate import Gate


def of_event(gate: Gate, event: Event) -> list[Record]:
    """Every version of the records that it names or buried, and all derived from them. Ungated."""
    withdrawn = gate.db.execute(
        "SELECT workspace, name FROM tombstones WHERE event = ?", (event.id,)
    )
    names = {(each.workspace, each.name) for each in event.tombstones} | set(withdrawn)
    names |= {(each.workspace, each.name) for each in event.replacements}
    roots = [version for name in names for version in rows.versions_of(gate.db, *name)]
    return Cascade(gate.db, gate.people).taken_with(roots)
