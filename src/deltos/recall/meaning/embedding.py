"""Working off the queue of entries that have no vectors yet, the newest first."""

from sqlite3 import Connection

import numpy as np

from ...store import index, meta
from ...store.rows import LIST, as_list
from ...store.store import Store
from ...text.passages import PASSAGE_CHARS, passages, stated_and_asked
from ...text.terms import terms, terms_of, words
from .embedders import Embedder
from .vectors import quantize, sketch

#: A longer text is found by its words to the end, and by meaning this far.
MAX_PASSAGES = 64
_MAX_SENTENCES = 8
_MAX_WORDS = 2000
_BATCH = 48


def embed_batch(store: Store, embedder: Embedder) -> int:
    """Embed and commit one batch, and return its size. No lock is held while the model runs."""
    _claim(store, embedder.name)
    with store.read() as gate:
        generation = meta.get(gate.db, "generation")
        queued = gate.db.execute(
            """SELECT u.entry, v.text, v.role
               FROM unembedded u CROSS JOIN versions v ON v.id = u.entry
               ORDER BY u.entry DESC LIMIT ?""",
            (_BATCH,),
        ).fetchall()
        new_words = _new_words(gate.db, [text for _, text, _ in queued])
    if not queued:
        return 0
    pieces = [each for _, text, role in queued for each in _pieces(text, role)]
    texts = [piece for each in pieces for piece in each] + list(new_words.values())
    vectors = np.concatenate([embedder.embed(texts[i : i + 64]) for i in range(0, len(texts), 64)])
    *by_piece, by_word = np.split(vectors, np.cumsum([len(each) for each in pieces]))
    with store.database.writing() as db:
        if (meta.get(db, "generation"), meta.get(db, "embedder")) != (generation, embedder.name):
            return len(queued)  # The index was replaced meanwhile. The next batch sees it.
        for (entry, *_), own, single in zip(queued, by_piece[::2], by_piece[1::2], strict=True):
            # What was forgotten, or embedded by another process, has left the queue.
            if db.execute("DELETE FROM unembedded WHERE entry = ?", (entry,)).rowcount:
                db.execute(
                    "INSERT OR REPLACE INTO vectors VALUES (?, ?, ?)",
                    (entry, quantize(own).tobytes(), quantize(single).tobytes()),
                )
                db.execute(
                    """INSERT OR REPLACE INTO sketches (entry, space, bits)
                       SELECT id, space, ? FROM entries WHERE id = ?""",
                    (sketch(own).tobytes(), entry),
                )
        db.executemany(
            "INSERT OR IGNORE INTO term_vectors SELECT term, ? FROM vocabulary WHERE term = ?",
            zip(map(bytes, quantize(by_word).view(np.uint8)), new_words, strict=True),
        )
    return len(queued)


def _pieces(text: str, role: str | None) -> tuple[list[str], list[str]]:
    """Its passages, and its statements: people mention in passing what matters most later."""
    whole = passages(text)[:MAX_PASSAGES] or [text]
    if role == "assistant":
        return whole, []
    stated = stated_and_asked(text[: 4 * PASSAGE_CHARS])[0]
    telling = [each for each in stated if each != text and len(set(terms(each))) > 1]
    return whole, [each[:PASSAGE_CHARS] for each in telling[:_MAX_SENTENCES]]


def _claim(store: Store, name: str) -> None:
    """Make the store's vectors those of this model, dropping any other's."""
    with store.read() as gate:
        if meta.get(gate.db, "embedder") == name:
            return
    with store.database.writing() as db:
        if (previous := meta.get(db, "embedder")) != name:
            if previous is not None:
                index.drop_vectors(db)
            meta.put(db, "embedder", name)


def _new_words(db: Connection, texts: list[str]) -> dict[str, str]:
    """Terms without a vector, each with a word that it stands for: stems embed badly."""
    found: dict[str, str] = {}
    for text in texts:
        for word in words(text)[:_MAX_WORDS]:
            for part in word.removesuffix("'s").split("-"):
                if part.isalpha() and len(part) > 2 and len(keys := terms_of(part)) == 1:
                    found.setdefault(keys[0], part)
    for (term,) in db.execute(
        f"SELECT term FROM term_vectors WHERE term IN {LIST}", (as_list(found),)
    ):
        del found[term]
    return found
