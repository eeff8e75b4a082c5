"""Search by meaning with the real model, and each way in which it can be missing."""

import json
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from benchmarks import everyday, synthetic
from deltos.model.settings import DEFAULT_MODEL
from deltos.retrieval import dense as semantic_module
from deltos.retrieval import embedders, embedding_models
from deltos.runtime import engine as engine_module

PARAPHRASE = "Which pet do we have?"


@pytest.fixture
def filled(semantic, home):
    synthetic.fill(home.store, everyday.messages())


@pytest.fixture
def fresh_process(monkeypatch):
    """As if no model had been loaded yet."""
    monkeypatch.setattr(embedding_models, "_slots", {})


def finish_embedding(chat):
    assert chat.provider._running.session.engine.background.wait(engine_module.EMBEDDING, 120)


def test_meaning_finds_what_shares_no_word(filled, memory):
    memory.index()

    found = memory.recall(PARAPHRASE, peer="user")

    assert found.status == "ok" and "cat" in found.items[0].text
    assert memory.run("status")["semantic"] == {"on": True, "model": DEFAULT_MODEL, "backlog": 0}
    memory.run("config", key="semantic", value="off")
    assert memory.recall(PARAPHRASE, peer="user").items == []


def test_meaning_respects_audiences_and_forgetting(filled, memory):
    memory.index()
    memory.run("peer add", id="ada")
    assert memory.recall(PARAPHRASE, peer="ada").items == []

    memory.forget(memory.recall(PARAPHRASE).items[0].ref, apply=True)

    assert not any("cat" in item.text for item in memory.recall(PARAPHRASE).items)


def test_an_english_model_does_not_gate_other_languages(semantic, chats, memory):
    for text in ("Я купил зелёную лодку", "我的自行车停在车库后面"):
        chats.terminal().say(text)
    memory.index()

    assert "лодку" in memory.context("зелёная лодка").text
    assert "车库" in memory.context("自行车在哪里？").text
    assert memory.context("Какая столица Франции?").text == memory.context("").text


def test_a_lagging_index_is_degraded_with_its_backlog(filled, memory):
    found = memory.recall("greenhouse")

    assert found.status == "degraded" and "60 records are not embedded" in found.reason
    assert "greenhouse" in found.items[0].text


def test_a_missing_model_gives_words_at_once_and_status_explains(
    filled, chats, cli, monkeypatch, tmp_path, fresh_process
):
    monkeypatch.setenv("DELTOS_MODELS", str(tmp_path / "empty"))
    monkeypatch.setattr(
        embedding_models, "fetch", lambda _: threading.Event().wait()
    )  # a turn never fetches

    assert "panes" in chats.terminal().say("Does my greenhouse need glass?")
    run = cli("recall", "greenhouse", "--json")

    assert (run.code, json.loads(run.out)["status"]) == (0, "degraded")
    assert "deltos index" in run.out and "deltos index" in cli("status").out


def test_a_turn_does_not_wait_for_the_model_which_is_loaded_once(
    filled, chats, monkeypatch, fresh_process
):
    may_load, loads, real = threading.Event(), [], embedders.LocalEmbedder

    def slowly(name):
        loads.append(name)
        may_load.wait()
        return real(name)

    monkeypatch.setattr(embedders, "LocalEmbedder", slowly)
    opened = [chats.terminal() for _ in range(20)]

    early = opened[0].tool("memory_search", query="greenhouse")
    may_load.set()
    finish_embedding(opened[0])

    assert (early["status"], "loading" in early["reason"], bool(early["results"])) == (
        "degraded",
        True,
        True,
    )
    assert "cat" in opened[1].search(PARAPHRASE)[0]
    assert loads == [DEFAULT_MODEL]


def test_embedding_resumes_after_a_kill(filled, memory, home):
    script = """
import os, sys
from deltos.runtime.engine import Engine
from pathlib import Path
Engine(Path(sys.argv[1])).retriever().work(lambda size: not size or os._exit(9))
"""
    assert subprocess.run([sys.executable, "-c", script, home.store]).returncode == 9

    assert 0 < memory.index().embedded < 60
    assert memory.recall(PARAPHRASE).status == "ok"


def test_a_changed_model_is_never_mixed_with_the_old_one(filled, memory, tmp_path):
    memory.index()
    folder = shutil.copytree(embedding_models.model_folder(DEFAULT_MODEL), tmp_path / "my-model")

    memory.run("config", key="embedding_model", value=str(folder))
    between = memory.recall(PARAPHRASE)

    assert (between.status, between.items) == ("degraded", []) and "changed" in between.reason
    assert memory.index().embedded == 60
    assert "cat" in memory.recall(PARAPHRASE).items[0].text


def test_an_environment_rebuilt_without_the_extra_still_recalls(filled, memory, cli, monkeypatch):
    memory.index()
    monkeypatch.setenv("DELTOS_SEMANTIC", "auto")
    monkeypatch.setattr(semantic_module.importlib.util, "find_spec", lambda name: None)

    found = cli.json("recall", "greenhouse")

    assert found["status"] == "degraded" and found["items"]
    assert "deltos setup" in cli("status").out


@pytest.fixture
def endpoint(semantic):
    model = embedding_models.embedder_for(DEFAULT_MODEL, None, wait=True)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            texts = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["input"]
            server.keys.add(self.headers["Authorization"])
            # An odd number of dimensions, and a constant one that makes everything look alike.
            data = [
                {"index": i, "embedding": [*v.tolist(), 1.5]}
                for i, v in enumerate(model.embed(texts))
            ]
            body = (server.answer or json.dumps({"data": data})).encode()
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.keys, server.answer = set(), None
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize("fault", ["dead", "garbled"])
def test_an_endpoint_can_embed_and_its_failure_only_degrades(
    filled, endpoint, memory, monkeypatch, fault
):
    monkeypatch.setenv("DELTOS_EMBEDDING_KEY", "letmein")
    memory.run("config", key="embedding_model", value="remote-model")
    memory.run("config", key="embedding_url", value=f"http://127.0.0.1:{endpoint.server_port}/v1")
    memory.index()
    assert "cat" in memory.recall(PARAPHRASE).items[0].text
    assert memory.context("Who wrote Don Quixote?").text == memory.context("").text
    assert endpoint.keys == {"Bearer letmein"}

    if fault == "dead":
        endpoint.shutdown()
        endpoint.server_close()
    endpoint.answer = "<html>"
    found = memory.recall("greenhouse")

    assert found.status == "degraded" and "endpoint" in found.reason
    assert "greenhouse" in found.items[0].text
