"""An embedding endpoint's limits, refusals and changes, against a server on this machine."""

from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks import everyday, synthetic
from deltos.model.errors import ModelUnavailable
from deltos.retrieval import embedders, embedding_models
from deltos.runtime.engine import EMBEDDING
from tests.support.embedding import EmbeddingService

SLOW_DOWN = {"error": {"message": "Slow down"}}


@pytest.fixture
def service(monkeypatch, home, memory):
    service = EmbeddingService()
    monkeypatch.setattr(embedding_models, "_slots", {})
    monkeypatch.setenv("DELTOS_SEMANTIC", "on")
    monkeypatch.setenv("DELTOS_EMBEDDING_KEY", "letmein")
    synthetic.fill(home.store, everyday.messages())
    with service.serving() as service.url:
        memory.run("config", key="embedding_model", value="remote")
        memory.run("config", key="embedding_url", value=service.url)
        yield service


@pytest.fixture
def sleeps(monkeypatch):
    """The pauses that the embedder takes, on a clock that only they advance."""
    taken = []
    clock = SimpleNamespace(sleep=taken.append, monotonic=lambda: sum(taken))
    monkeypatch.setattr(embedders, "time", clock)
    return taken


@pytest.mark.parametrize(("limit", "status"), [(10, 400), (32, 413), (1, 422)])
def test_the_batch_limit_is_found_and_kept(service, limit, status):
    service.refuse = lambda texts: len(texts) > limit and (status, {}, {"message": "no"})
    texts = [f"text {n}" for n in range(150)]

    vectors = embedders.EndpointEmbedder(service.url, "remote").embed(texts)

    assert service.embedded == texts and max(map(len, service.requests[-2:])) == limit
    assert sum(len(request) > limit for request in service.requests) <= 6
    assert np.array_equal(vectors > 0, np.array([service.vector(text) for text in texts]) > 0)


def test_a_text_that_is_too_long_is_cut_and_does_not_shrink_the_batches(service):
    service.refuse = lambda texts: max(map(len, texts)) > 200 and (400, {}, {"error": "too long"})
    texts = ["short"] * 5 + ["long " * 120] + ["short"] * 100

    assert len(embedders.EndpointEmbedder(service.url, "remote").embed(texts)) == len(texts)
    assert len(service.requests[-2]) == embedders.MAX_REQUEST_TEXTS


@pytest.mark.parametrize(
    ("header", "seconds"), [("7", 7), (timedelta(seconds=100), 100), ("soon", 1), ("-3", 1)]
)
def test_index_waits_as_long_as_the_endpoint_asks(service, memory, sleeps, header, seconds):
    def refuse(_):
        is_date = isinstance(header, timedelta)
        value = format_datetime(datetime.now(UTC) + header, usegmt=True) if is_date else header
        return len(service.requests) == 3 and (429, {"Retry-After": value}, SLOW_DOWN)

    service.refuse = refuse

    assert memory.index().embedded == 60
    assert sleeps == [pytest.approx(seconds, rel=0.2)]


@pytest.mark.parametrize("headers", [{}, {"Retry-After": 86400}])
def test_index_does_not_wait_for_ever(service, memory, sleeps, headers):
    service.refuse = lambda _: (429, headers, SLOW_DOWN)

    with pytest.raises(ModelUnavailable, match="429: Slow down"):
        memory.index()
    assert sum(sleeps) < 120


def test_a_search_never_waits_for_a_busy_endpoint(service, memory, sleeps):
    memory.index()
    service.refuse = lambda _: (429, {"Retry-After": 5}, SLOW_DOWN)

    found = memory.recall("greenhouse")

    assert (sleeps, found.status) == ([], "degraded") and "Slow down" in found.reason
    assert "greenhouse" in found.items[0].text


@pytest.mark.parametrize(
    ("status", "body", "reason"),
    [
        (404, {"error": {"message": "No model\n'remote'"}}, "404: No model 'remote'"),
        (401, {"error": "The key letmein has expired"}, "401: The key *** has expired"),
        (422, {"detail": [{"msg": "Bad field", "input": "I have a rash"}]}, "422: Bad field"),
        (400, {"message": "Cannot embed: I have a rash"}, "400: Cannot embed: …"),
        (502, None, "502: Bad Gateway"),
    ],
)
def test_the_servers_reason_is_given_without_the_key_or_the_text(service, status, body, reason):
    service.refuse = lambda _: (status, {}, body)

    with pytest.raises(ModelUnavailable) as raised:
        embedders.EndpointEmbedder(service.url, "remote").embed(["I have a rash"])

    assert str(raised.value).endswith(reason)


def test_a_known_family_gets_its_prefixes_at_an_endpoint_too(service, memory):
    memory.run("config", key="embedding_model", value="nomic-embed-text")
    memory.index()
    assert all(text.startswith("search_document: ") for text in service.embedded)

    assert memory.recall("greenhouse").status == "ok"
    assert "search_query: greenhouse" in service.embedded


@pytest.mark.parametrize("remedy", [["index"], ["doctor", "--fix"]])
def test_a_changed_dimension_gives_words_until_the_rebuild(service, memory, cli, remedy):
    memory.index()
    service.dimensions = 200

    between = memory.recall("greenhouse")
    assert between.status == "degraded" and "200 dimensions" in between.reason
    assert "greenhouse" in between.items[0].text
    assert "deltos doctor --fix" in cli("doctor").out

    cli(*remedy)

    assert memory.recall("greenhouse").status == "ok"


def test_a_running_host_rebuilds_by_itself(service, memory, chats):
    memory.index()
    service.dimensions = 48
    chat = chats.terminal()

    assert "panes" in chat.say("Does my greenhouse need glass?")
    assert chat.provider._running.session.engine.background.wait(EMBEDDING, 60)

    assert memory.recall("greenhouse").status == "ok"


def test_a_dimension_that_changes_during_index_is_not_mixed_in(service, memory):
    def change(_):
        service.dimensions = 96 if len(service.requests) < 5 else 200

    service.refuse = change
    memory.index()

    assert len(service.requests) > 5 and memory.recall("greenhouse").status == "ok"


def test_a_dimension_that_keeps_changing_is_an_error_and_not_a_loop(service, memory):
    def change(_):
        service.dimensions += 1

    service.refuse = change

    with pytest.raises(ModelUnavailable, match="keeps changing"):
        memory.index()
