"""Local models: using each as its files say, fetching and repairing it, and choosing one."""

from functools import partial

import pytest

from deltos.model.errors import ModelUnavailable
from deltos.model.settings import MULTILINGUAL_MODEL
from deltos.retrieval import embedding_models
from deltos.retrieval.embedders import LocalEmbedder
from tests.support.embedding import Hub, tiny_model, tokens_in

PROMPTS = {"prompts": {"query": "ask ", "document": "keep "}}
NAME = "someone/tiny"


def write(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return str(folder)


@pytest.fixture
def hub(monkeypatch, memory):
    """A hub with the tiny model, which the store is set to use."""
    import huggingface_hub

    hub = Hub(tiny_model(config_sentence_transformers=PROMPTS))
    monkeypatch.setattr(embedding_models, "_slots", {})
    monkeypatch.setenv("DELTOS_SEMANTIC", "on")
    memory.run("config", key="embedding_model", value=NAME)
    memory.remember("Has a cat", peer="user")
    with hub.serving() as url:
        download = partial(huggingface_hub.hf_hub_download, endpoint=url)
        monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
        yield hub


@pytest.mark.parametrize(
    ("pooling", "tokens"),
    [
        ({}, {"cat", "dog", "fish"}),
        ({"pooling_mode_mean_tokens": False, "pooling_mode_cls_token": True}, {"cat"}),
        ({"pooling_mode_lasttoken": True}, {"fish"}),
        ({"pooling_mode": "lasttoken"}, {"fish"}),
    ],
)
def test_a_model_is_pooled_as_its_files_say(tmp_path, pooling, tokens):
    model = LocalEmbedder(write(tmp_path, tiny_model(**{"1_Pooling__config": pooling})))

    assert tokens_in(model.embed(["cat dog fish"])[0]) == tokens


@pytest.mark.parametrize(
    ("configs", "asked", "stored"),
    [
        ({"config_sentence_transformers": PROMPTS}, {"ask"}, {"keep"}),
        ({"config_sentence_transformers": {"prompts": {"query": "ask "}}}, {"ask"}, set()),
        ({"config": {"_name_or_path": "intfloat/e5-small-v2"}}, {"query", ":"}, {"passage", ":"}),
        ({"config_sentence_transformers": {"prompts": None}}, set(), set()),
    ],
)
def test_queries_and_passages_get_the_models_own_prefixes(tmp_path, configs, asked, stored):
    model = LocalEmbedder(write(tmp_path, tiny_model(**configs)))

    assert tokens_in(model.embed(["cat"], query=True)[0]) == {"cat", *asked}
    assert tokens_in(model.embed(["cat"])[0]) == {"cat", *stored}


@pytest.mark.parametrize(
    "configs",
    [
        {"sentence_bert_config": {"max_seq_length": 2}},
        {"tokenizer_config": {"model_max_length": 512, "max_length": 2}},
        {"config": {"max_position_embeddings": 2}},
    ],
)
def test_a_text_is_cut_at_the_models_limit(tmp_path, configs):
    model = LocalEmbedder(write(tmp_path, tiny_model(**configs)))

    assert tokens_in(model.embed(["cat dog fish"])[0]) == {"cat", "dog"}


@pytest.mark.parametrize(
    ("file", "data", "complaint"),
    [
        ("onnx/model.onnx_data", None, "lacks onnx/model.onnx_data"),
        ("tokenizer.json", None, "lacks tokenizer.json"),
        ("onnx/model.onnx", b"", "cannot be loaded"),
        ("config.json", b"{", "config.json cannot be read"),
        ("1_Pooling/config.json", b'{"pooling_mode": "weightedmean"}', "weightedmean pooling"),
    ],
)
def test_a_faulty_folder_is_explained(tmp_path, file, data, complaint):
    files = {k: v for k, v in (tiny_model() | {file: data}).items() if v is not None}

    with pytest.raises(ModelUnavailable, match=complaint):
        embedding_models.prepare(write(tmp_path, files))


def test_index_fetches_a_model_whole_and_only_once(hub, memory):
    assert memory.index().embedded == 1
    hub.paths.clear()

    assert memory.index().embedded == 0
    assert (hub.paths, memory.recall("cat").status) == ([], "ok")


@pytest.mark.parametrize("file", ["onnx/model.onnx_data", "config_sentence_transformers.json"])
def test_an_interrupted_fetch_is_not_used_and_is_resumed(hub, memory, cli, file):
    hub.broken = {file}
    with pytest.raises(ModelUnavailable, match="cannot be fetched"):
        memory.index()
    assert "has not been fetched" in cli("status").out

    hub.broken = set()

    assert memory.index().embedded == 1


def test_a_damaged_download_is_replaced(hub, memory, cli):
    embedding_models.fetch(NAME)
    (embedding_models.model_folder(NAME) / "onnx/model.onnx_data").write_bytes(b"cut short")
    assert "cannot be loaded" in " ".join(cli("doctor").out.split())

    assert memory.index().embedded == 1


def test_vectors_made_before_the_prefixes_were_fetched_are_made_again(hub, memory):
    write(embedding_models.model_folder(NAME), tiny_model())
    hub.broken = {"config_sentence_transformers.json"}
    assert memory.index().embedded == 1

    hub.broken = set()

    assert memory.index().embedded == 1
    assert memory.recall("cat").status == "ok"


def test_the_multilingual_model_has_a_short_name(hub, memory):
    memory.run("config", key="embedding_model", value="multilingual")

    assert memory.index().embedded == 1
    assert all(path.startswith(f"/{MULTILINGUAL_MODEL}/") for path in hub.paths)
    assert "deltos index" not in str(memory.run("status")["concerns"])
