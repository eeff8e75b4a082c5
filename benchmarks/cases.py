"""Case files: conversations with questions whose evidence is known.

One case a line: {"name", "asker", "now", "messages": [lines of `import jsonl`],
"questions": [{"text", "type", "evidence": [message ids]}]}. The file may be xz-compressed.
"""

import hashlib
import json
import lzma
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from pathlib import Path

import numpy as np

from deltos import Memory
from deltos.model.settings import DEFAULT_MODEL
from deltos.retrieval import embedding_models
from deltos.retrieval.dense import ModelRetriever
from deltos.retrieval.embedders import Vectors
from deltos.retrieval.embedding_models import embedder_for
from deltos.runtime import settings_file
from deltos.store.store import Store

CACHE = Path(__file__).parent.parent / ".cache"


@dataclass(frozen=True)
class Question:
    text: str
    type: str
    evidence: frozenset[str]

    def share_in(self, found: Sequence[str | None]) -> float:
        return len(self.evidence.intersection(found)) / len(self.evidence)


@dataclass(frozen=True)
class Case:
    name: str
    asker: str
    now: datetime
    messages: list[dict[str, str]]
    questions: list[Question]


def read_cases(path: Path) -> Iterator[Case]:
    with (lzma.open if path.suffix == ".xz" else open)(path, "rt", encoding="utf-8") as file:
        for raw in map(json.loads, file):
            questions = [
                Question(q["text"], q["type"], frozenset(q["evidence"])) for q in raw["questions"]
            ]
            yield Case(
                raw["name"],
                raw["asker"],
                datetime.fromisoformat(raw["now"]),
                raw["messages"],
                questions,
            )


def merged(name: str, cases: Sequence[Case]) -> Case:
    """Several histories of one asker as one."""
    messages = [
        line | {key: f"{case.name}/{line[key]}" for key in ("id", "session")}
        for case in cases
        for line in case.messages
    ]
    questions = [
        Question(q.text, q.type, frozenset(f"{case.name}/{each}" for each in q.evidence))
        for case in cases
        for q in case.questions
    ]
    return Case(name, cases[0].asker, max(case.now for case in cases), messages, questions)


@contextmanager
def loaded(case: Case, folder: Path, *, semantic: bool) -> Iterator[Memory]:
    """The case in a store of its own under `folder`. One that is there already is used again."""
    path = folder / case.name / "memory.db"
    is_new = not path.exists()
    settings_file.update(path, {"semantic": "on" if semantic else "off"})
    with Memory.open(path) as memory:
        if is_new:
            lines = path.with_name("messages.jsonl")
            lines.write_text("".join(json.dumps(line) + "\n" for line in case.messages))
            memory.run("import jsonl", file=lines, apply=True)
            lines.unlink()
        if semantic:
            embed(path)
        yield memory


def embed(path: Path) -> None:
    """What `deltos index` does, except that each text is embedded only once across runs."""
    store = Store.open(path)
    ModelRetriever(store, settings_file.load(path), wait=True, embedder=_remembering()).work()
    store.close()


class RememberingEmbedder:
    name = DEFAULT_MODEL

    def __init__(self) -> None:
        embedding_models.fetch(self.name)
        CACHE.mkdir(exist_ok=True)
        self._db = sqlite3.connect(CACHE / "vectors.db")
        self._db.execute("CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector BLOB)")
        self._db.execute("PRAGMA synchronous = OFF")

    def embed(self, texts: Sequence[str], *, urgent: bool = False) -> Vectors:
        with self._db:
            return np.array([self._vector(text) for text in texts], np.float32)

    def _vector(self, text: str) -> Vectors:
        key = hashlib.sha256(f"{self.name}\0{text}".encode()).digest()[:16]
        row = self._db.execute("SELECT vector FROM vectors WHERE key = ?", (key,)).fetchone()
        if row is None:
            vector = embedder_for(self.name, None, wait=True).embed([text])[0]
            row = (vector.astype(np.float16).tobytes(),)
            self._db.execute("INSERT INTO vectors VALUES (?, ?)", (key, *row))
        return np.frombuffer(row[0], np.float16).astype(np.float32)


_remembering = cache(RememberingEmbedder)
