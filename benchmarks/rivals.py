"""Other ways to search the same messages. Each is given every message as a searchable record."""

import os
import re
import sqlite3
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path

from .synthetic import Line

#: From a question to the ids of the ten best messages.
Search = Callable[[str], list[str]]


def plain_fts5(folder: Path, lines: Iterable[Line]) -> Search:
    """Every word of the question ORed, ordered by rank."""
    path = folder / "fts5.db"
    is_new = not path.exists()
    db = sqlite3.connect(path)
    if is_new:
        db.execute("CREATE VIRTUAL TABLE messages USING fts5 (id UNINDEXED, text)")
        with db:
            db.executemany("INSERT INTO messages VALUES (:id, :text)", lines)

    def search(question: str) -> list[str]:
        words = " OR ".join(f'"{word}"' for word in re.findall(r"\w+", question))
        found = db.execute(
            "SELECT id FROM messages WHERE messages MATCH ? ORDER BY rank LIMIT 10", (words,)
        )
        return [message for (message,) in found]

    return search


def local_memory(folder: Path, lines: Iterable[Line]) -> Search:
    """It searches only facts, so each message is stored as one. Rows go in in bulk, for speed."""
    from hermes_local_memory import LocalMemoryStore

    store = LocalMemoryStore(folder / "local_memory.sqlite")
    store.initialize()
    store.upsert_peer("user", display_name="User", kind="human")
    with store.connect() as db:
        db.executemany(
            """INSERT OR IGNORE INTO facts (id, subject_peer_id, observer_peer_id, content, status)
               VALUES (:id, 'user', 'user', :author || ': ' || :text, 'active')""",
            lines,
        )
    return lambda question: [fact["id"] for fact in store.search(question, limit=10)]


def mnemosyne(folder: Path, lines: Iterable[Line]) -> Search:
    """With the same embedding model as Deltos, and no language model."""
    os.environ |= {
        "HERMES_HOME": str(folder),
        "MNEMOSYNE_LLM_ENABLED": "false",
        "MNEMOSYNE_WM_MAX_ITEMS": "10000000",
    }
    from mnemosyne.core import embeddings
    from mnemosyne.core.memory import Mnemosyne

    embeddings._embedding_model = _same_model()
    memory = Mnemosyne(db_path=folder / "mnemosyne.db")
    ids = {memory.remember(f"{line['author']}: {line['text']}"): line["id"] for line in lines}
    return lambda question: [ids.get(hit["id"], "") for hit in memory.recall(question, top_k=10)]


@cache
def _same_model() -> object:
    from .cases import RememberingEmbedder

    return RememberingEmbedder()


RIVALS: dict[str, Callable[[Path, Iterable[Line]], Search]] = {
    "plain FTS5": plain_fts5,
    "hermes-local-memory": local_memory,
    "mnemosyne-memory": mnemosyne,
}
