"""The assistant's restatements of something that was forgotten on another machine.

What a conversation was shown stays on its machine, so only that machine can trace them.
"""

from ....memory.forgetting import plan
from ....memory.restatements import subjects
from ....model.events import Event
from ....model.records import Record
from ....store import rows
from ....store.changeset import Changeset


def echoes_of(change: Changeset, event: Event) -> list[Record]:
    """Those that `event` does not name. Ask before applying it, while the words are there."""
    named = {(stone.workspace, stone.name) for stone in event.tombstones}
    heads = [head for name in sorted(named) if (head := rows.head(change.db, *name)) and head.text]
    if not (stated := subjects(heads)):
        return []
    return [
        record
        for record, _ in plan(change, stated, []).roots.values()
        if record.role == "assistant" and (record.workspace, record.name) not in named
    ]
