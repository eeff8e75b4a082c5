"""Working through the backlog: its order, its workers, its progress, and the model's language."""

import sqlite3
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks import everyday, synthetic
from deltos.model.people import OPERATOR
from deltos.model.settings import DEFAULT_MODEL, Settings
from deltos.retrieval import dense, embedding_models
from deltos.retrieval.vector_indexer import VectorIndexer
from deltos.store import vectors

SAID = {
    "English": "Could you move my dentist appointment to next week",
    "German": "Kannst du meinen Termin beim Zahnarzt auf nächste Woche verschieben",
    "Indonesian": "Tolong pindahkan janji dokter gigi saya minggu depan",
    "Chinese": "请把我的牙医预约改到下周",
    "code": "x = load(path); y = x[0] + 1",
}


class RecordingEmbedder:
    name = "recording"

    def __init__(self):
        self.texts = []

    def embed(self, texts, *, urgent=False, query=False):
        self.texts += texts
        return np.ones((len(texts), 4), np.float32) / 2


def record(memory, texts):
    with memory.session("chat", peer="user") as chat:
        for text in texts:
            chat.record(text, "The reply is in English, as it is for all of them.")


def test_the_default_models_vectors_are_those_of_fastembed(semantic):
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    folder = embedding_models.model_folder(DEFAULT_MODEL)
    graph, source = embedding_models.onnx_file(folder), ModelSource(hf="reference")
    TextEmbedding.add_custom_model("reference", PoolingType.MEAN, True, source, 384, graph)
    reference = TextEmbedding("reference", str(folder), 1, specific_model_path=str(folder))
    texts = ["cat", "", "Grüße, 世界 [SEP] 🙂", "We adopted a cat. " * 150]

    ours = embedding_models.embedder_for(DEFAULT_MODEL, None, wait=True).embed(texts)

    assert np.allclose(ours, list(reference.embed(texts, batch_size=1)), atol=1e-6)


def test_several_workers_store_exactly_what_one_does(semantic, home, store):
    synthetic.fill(home.store, everyday.messages())
    embedder = embedding_models.embedder_for(DEFAULT_MODEL, None, wait=True)
    tables = ["* FROM vectors", "* FROM term_vectors", "entry, bits FROM sketches"]
    tables.append("statement, vectors FROM statement_vectors")

    def stored(workers):
        with store.write_state() as writer:
            vectors.drop_all(writer)
        commits = list(VectorIndexer(store, embedder, workers=workers).run())
        with closing(sqlite3.connect(home.store)) as db:
            return commits, [sorted(db.execute(f"SELECT {table}")) for table in tables]

    alone = stored(1)

    assert all(alone[1]) and stored(3) == alone


def test_statements_and_facts_go_before_newer_messages_and_no_text_goes_twice(memory, store):
    memory.remember("Keeps two goats", peer="user")
    record(memory, ["I am allergic to peanuts.", *(f"How did job {n} go?" for n in range(60))])
    embedder = RecordingEmbedder()

    commits = list(VectorIndexer(store, embedder).run())

    assert commits[:2] == [(2, 0), (0, 1)] and sum(each.entries for each in commits) == 123
    assert len(embedder.texts) == len(set(embedder.texts))


def test_progress_counts_statements_and_records_to_their_totals(memory, store):
    record(memory, ["I am allergic to peanuts.", *(f"How did job {n} go?" for n in range(29))])
    retriever = dense.ModelRetriever(store, Settings(), wait=True, embedder=RecordingEmbedder())
    reports = []

    retriever.work(progress=lambda *report: reports.append(report))

    assert reports == [("Embedding statements", 1, 1), ("Embedding", 48, 60), ("Embedding", 60, 60)]


def test_background_embedding_pauses_once_for_a_search(memory, store, monkeypatch):
    record(memory, [f"How did job {n} go?" for n in range(60)])
    pauses = []
    clock = SimpleNamespace(sleep=pauses.append, monotonic=lambda: 1000 + 1.01 * sum(pauses))
    monkeypatch.setattr(dense, "time", clock)
    retriever = dense.ModelRetriever(store, Settings(), wait=False, embedder=RecordingEmbedder())
    retriever.work(lambda _: False)
    assert pauses == []

    with store.read(OPERATOR) as gate:
        retriever.embedding(SimpleNamespace(prompt=SimpleNamespace(words=())), gate)
    retriever.work()

    assert len(pauses) == 1


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ({"German": 9, "English": 4}, True),
        ({"Chinese": 12}, True),
        ({"Indonesian": 12}, True),
        ({"English": 9, "German": 4}, False),
        ({"English": 10, "code": 12}, False),
        ({"German": 2}, False),
    ],
)
def test_a_history_that_is_mostly_not_english_is_noticed(memory, store, counts, expected):
    record(memory, [f"{SAID[kind]} {n}" for kind, count in counts.items() for n in range(count)])

    with store.read(OPERATOR) as gate:
        assert dense.is_mostly_not_english(gate) is expected


def test_doctor_suggests_the_multilingual_model_until_a_model_is_chosen(semantic, memory, cli):
    record(memory, [f"{SAID['German']} {n}" for n in range(12)])
    assert "embedding_model multilingual" in cli("doctor").out

    memory.run("config", key="embedding_model", value="english")

    assert "multilingual" not in cli("doctor").out
