"""The assistant's restatements of something that was forgotten on another machine.

What a conversation was shown stays on its machine, so only that machine can trace them.
"""

from ...forgetting.plan import plan
from ...model.events import Event
from ...model.records import Kind, Record
from ...store import rows
from ...store.changeset import Changeset

#: More than this is the forgetting of a whole person or session, which traces no echoes.
_MOST_STATEMENTS = 20


def echoes_of(change: Changeset, event: Event) -> list[Record]:
    """Those that `event` does not name. Ask before applying it, while the words are there."""
    named = {(stone.workspace, stone.name) for stone in event.tombstones}
    heads = [head for name in sorted(named) if (head := rows.head(change.db, *name)) and head.text]
    # A fact's evidence may also say other things, which nobody asked to forget.
    stated = [r for r in heads if r.kind is Kind.FACT] or [r for r in heads if r.role == "user"]
    if not 0 < len(stated) <= _MOST_STATEMENTS:
        return []
    return [
        record
        for record, _ in plan(change, stated, []).roots.values()
        if record.role == "assistant" and (record.workspace, record.name) not in named
    ]
