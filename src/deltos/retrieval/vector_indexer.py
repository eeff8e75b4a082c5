"""Making the vectors of the entries and statements that wait for them, and storing them."""

from itertools import chain

import numpy as np

from ..model.people import OPERATOR
from ..store import vectors as stored_vectors
from ..store.gate import Gate
from ..store.store import Store
from ..store.vectors import EntryVectors
from ..text.sentences import PASSAGE_CHARS, passages, stated_and_asked
from ..text.terms import terms, terms_of, words
from .embedders import Embedder
from .vectors import quantize, sketch

#: A longer text is found by its words to the end, and by meaning this far.
MAX_PASSAGES = 64
_MAX_SENTENCES = 8
_MAX_WORDS = 2000
_BATCH = 48


def embed_statements(store: Store, embedder: Embedder) -> int:
    """Embed and commit one batch of statements and facts, and return its size."""
    _claim(store, embedder.name)
    with store.read(OPERATOR) as gate:
        generation = stored_vectors.generation(gate)
        queued = stored_vectors.queued_statements(gate, _BATCH)
    if not queued:
        return 0
    texts = [[each.text[:PASSAGE_CHARS], *filter(None, [", ".join(each.cues)])] for each in queued]
    vectors = quantize(embedder.embed(list(chain.from_iterable(texts))))
    by_statement = np.split(vectors, np.cumsum(list(map(len, texts))))
    blobs = {each.statement: own.tobytes() for each, own in zip(queued, by_statement, strict=False)}
    with store.write_state() as writer:
        if _is_unchanged(writer.gate, generation, embedder):
            stored_vectors.save_statements(writer, blobs)
    return len(queued)


def _is_unchanged(gate: Gate, generation: str | None, embedder: Embedder) -> bool:
    """Say whether the index is still the one that was read. If not, all is queued anew."""
    is_same_model = stored_vectors.model_name(gate) == embedder.name
    return is_same_model and stored_vectors.generation(gate) == generation


def embed_batch(store: Store, embedder: Embedder) -> int:
    """Embed and commit one batch, and return its size. No lock is held while the model runs."""
    _claim(store, embedder.name)
    with store.read(OPERATOR) as gate:
        generation = stored_vectors.generation(gate)
        queued = stored_vectors.queued(gate, _BATCH)
        new_words = _new_words(gate, [each.text for each in queued])
    if not queued:
        return 0
    pieces = [each for _, text, role in queued for each in _pieces(text, role)]
    texts = [piece for each in pieces for piece in each] + list(new_words.values())
    vectors = np.concatenate([embedder.embed(texts[i : i + 64]) for i in range(0, len(texts), 64)])
    *by_piece, by_word = np.split(vectors, np.cumsum([len(each) for each in pieces]))
    entries = [
        EntryVectors(
            entry, quantize(own).tobytes(), quantize(single).tobytes(), sketch(own).tobytes()
        )
        for (entry, *_), own, single in zip(queued, by_piece[::2], by_piece[1::2], strict=True)
    ]
    of_words = dict(zip(new_words, map(bytes, quantize(by_word).view(np.uint8)), strict=True))
    with store.write_state() as writer:
        if _is_unchanged(writer.gate, generation, embedder):
            stored_vectors.save(writer, entries, of_words)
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
    with store.read(OPERATOR) as gate:
        if stored_vectors.model_name(gate) == name:
            return
    with store.write_state() as writer:
        stored_vectors.use_model(writer, name)


def _new_words(gate: Gate, texts: list[str]) -> dict[str, str]:
    """Terms without a vector, each with a word that it stands for: stems embed badly."""
    found: dict[str, str] = {}
    for text in texts:
        for word in words(text)[:_MAX_WORDS]:
            for part in word.removesuffix("'s").split("-"):
                if part.isalpha() and len(part) > 2 and len(keys := terms_of(part)) == 1:
                    found.setdefault(keys[0], part)
    for term in stored_vectors.of_terms(gate, found):
        del found[term]
    return found
