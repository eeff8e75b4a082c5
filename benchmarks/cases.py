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
from itertools import islice
from pathlib import Path

import numpy as np

from deltos import Memory
from deltos.model.settings import DEFAULT_MODEL, MULTILINGUAL_MODEL
from deltos.retrieval import embedding_models
from deltos.retrieval.dense import ModelRetriever
from deltos.retrieval.embedders import Vectors
from deltos.retrieval.embedding_models import embedder_for
from deltos.runtime import settings_file
from deltos.store.store import Store

CACHE = Path(__file__).parent.parent / ".cache"
#: The arguments of `loaded` for each family of fitted weights.
FAMILIES = {
    "lexical": {"semantic": False},
    "semantic": {"semantic": True},
    "multilingual": {"semantic": True, "model": MULTILINGUAL_MODEL},
}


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


def first_messages(cases: Path, count: int) -> list[dict[str, str]]:
    """The messages of a file's first histories, as one."""
    lines = (line for case in read_cases(cases) for line in merged(case.name, [case]).messages)
    return list(islice(lines, count))


def before_last_sessions(case: Case, count: int = 10) -> Case:
    """Keep all but the last sessions of a history. What the user said in those is asked."""
    last = list(dict.fromkeys(line["session"] for line in case.messages))[-count:]
    held_back = [line for line in case.messages if line["session"] in last]
    return Case(
        f"{case.name}-earlier",
        case.asker,
        case.now,
        [line for line in case.messages if line["session"] not in last],
        [Question(m["text"], "ordinary", frozenset()) for m in held_back if m["role"] == "user"],
    )


@contextmanager
def loaded(
    case: Case, folder: Path, *, semantic: bool, model: str = DEFAULT_MODEL
) -> Iterator[Memory]:
    """Open the case in a store of its own under `folder`. One that is there is used again."""
    path = folder / case.name / "memory.db"
    is_new = not path.exists()
    settings_file.update(path, {"semantic": "on" if semantic else "off", "embedding_model": model})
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
    """Do what `deltos index` does, except that each text is embedded only once across runs."""
    store, settings = Store.open(path), settings_file.load(path)
    embedder = _remembering(settings.embedding_model)
    ModelRetriever(store, settings, wait=True, embedder=embedder).work()
    store.close()


class RememberingEmbedder:
    """A local model behind a cache of vectors by model and text, which processes may share."""

    def __init__(self, model: str = DEFAULT_MODEL) -> None:
        embedding_models.fetch(model)
        self.name = embedding_models.embedder_name(model, None)
        self._model = model
        self._query_prefix = embedding_models.read_config(model).query_prefix
        CACHE.mkdir(exist_ok=True)
        self._db = sqlite3.connect(CACHE / "vectors.db", timeout=60)
        self._db.execute("PRAGMA journal_mode = WAL")
        self._db.execute("PRAGMA synchronous = OFF")
        self._db.execute("CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector BLOB)")

    def embed(self, texts: Sequence[str], *, urgent: bool = False, query: bool = False) -> Vectors:
        prefix = self._query_prefix if query else ""
        keys = [hashlib.sha256(f"{self.name}\0{prefix}{t}".encode()).digest()[:16] for t in texts]
        lookup = "SELECT key, vector FROM vectors WHERE key = ?"
        blobs = dict(row for key in keys for row in self._db.execute(lookup, (key,)))
        if new := {key: text for key, text in zip(keys, texts, strict=True) if key not in blobs}:
            model = embedder_for(self._model, None, wait=True)
            vectors = model.embed(list(new.values()), query=query).astype(np.float16)
            rows = [(key, vector.tobytes()) for key, vector in zip(new, vectors, strict=True)]
            with self._db:  # The write lock is taken only now, when the model has run.
                self._db.executemany("INSERT OR IGNORE INTO vectors VALUES (?, ?)", rows)
            blobs.update(rows)
        return np.array([np.frombuffer(blobs[key], np.float16) for key in keys], np.float32)


_remembering = cache(RememberingEmbedder)
