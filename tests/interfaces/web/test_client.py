import socket
import subprocess
import sys
from datetime import UTC, datetime

import pytest

from deltos import Client, errors
from tests.support.doors import TOKEN


@pytest.fixture
def client(served):
    with Client(served.url, TOKEN) as opened:
        yield opened


def test_results_equal_those_of_the_library(client, memory):
    ref = client.remember("The kiln fires on Fridays").ref
    client.put("Kiln manual", aliases=["manual"], preconditions={"lit": True}, derives=[ref])
    now = datetime(2090, 1, 1, tzinfo=UTC)
    assert client.recall("kiln", now=now) == memory.recall("kiln", now=now)
    assert client.context("kiln") == memory.context("kiln")
    found = client.search("kiln", conditions={"lit": True}, kinds=["document"])
    assert found == memory.search("kiln", conditions={"lit": True}, kinds=["document"])
    assert found.context == "Kiln manual"
    assert client.read(ref.short) == memory.read(ref)
    assert client.validate([ref, "nothing"]) == memory.validate([ref, "nothing"])
    assert client.explain(ref) == memory.explain(ref)
    assert client.run("facts") == memory.run("facts")
    assert client.status()["counts"]["facts"] == 1


def test_it_writes_and_takes_back(client, memory):
    old = client.remember("The kiln fires on Fridays").ref
    new = client.correct(old, "The kiln fires on Mondays").ref
    assert memory.read(new).text == "The kiln fires on Mondays"
    assert client.retract(new).status == "retracted"
    learned = client.learn("Dry the pots first", trace="Fired wet pots", feedback="They cracked")
    assert client.forget(learned.trace).mode == "dry-run"
    assert memory.read(learned.lesson).allowed
    client.forget(learned.trace, apply=True)
    assert not memory.read(learned.lesson).allowed


def test_it_lists_and_undoes_changes(client, memory):
    ref = client.remember("The kiln fires on Fridays").ref
    assert client.history() == memory.history()
    client.undo(client.history()[0].id, apply=True)
    assert not memory.read(ref).allowed


def test_it_raises_the_error_that_the_server_raised(client, served):
    client.put("One", name="note")
    with pytest.raises(errors.VersionConflict):
        client.put("Two", name="note")
    with pytest.raises(errors.UnknownPeer, match="nobody"):
        client.recall("kiln", peer="nobody")
    with pytest.raises(errors.InvalidInput, match="limit"):
        client.recall("kiln", limit=0)
    with Client(served.url, "wrong") as stranger, pytest.raises(errors.Forbidden, match="token"):
        stranger.status()
    with pytest.raises(errors.InvalidInput, match="http://"):
        Client("localhost:8737", TOKEN)


@pytest.mark.parametrize("ending", ["/", "/v1", "/v1/"])
def test_it_takes_the_address_as_serve_prints_it(served, ending):
    with Client(served.url + ending, TOKEN) as client:
        assert client.recall("kiln").status == "empty"


def test_a_server_that_is_not_there_is_unavailable():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unheard.getsockname()[1]}"
        with Client(url, TOKEN) as client, pytest.raises(errors.Unavailable, match="no answer"):
            client.recall("kiln")


def test_it_needs_no_extra():
    script = (
        "import sys, deltos.interfaces.http.client;"
        "print(sys.modules.keys() & {'fastapi', 'starlette', 'uvicorn', 'jinja2'})"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
