import os
import socket
import sys
from pathlib import Path

import httpx
import pytest

from deltos.interfaces.http.client import Client
from tests.support.doors import TOKEN, serve_command
from tests.support.needs import need_module


def test_it_serves_loopback_and_logs_no_token(memory):
    memory.remember("The kiln fires on Fridays")
    with serve_command(DELTOS_TOKEN=TOKEN) as (process, printed):
        url = printed["API"].removesuffix("/v1")
        assert url.startswith("http://127.0.0.1:")
        with Client(url, TOKEN) as client:
            assert client.recall("kiln").items[0].text == "The kiln fires on Fridays"
        with httpx.Client(trust_env=False, follow_redirects=True) as browser:
            page = browser.get(printed["Inspector"])
        assert (page.status_code, page.url) == (200, f"{url}/")
        process.terminate()
        assert process.communicate() == ("", "")
        assert TOKEN not in str(printed)


@pytest.mark.skipif(os.name == "nt", reason="file modes and SIGTERM")
def test_a_generated_token_goes_to_a_private_file_when_the_output_is_not_a_terminal(memory):
    memory.run("peer add", id="ines")
    memory.remember("The kiln fires on Fridays")
    with serve_command("--peer", "ines", "--read-only") as (process, printed):
        assert "Inspector" not in printed
        file = Path(printed["Token"].removeprefix("in "))
        assert file.stat().st_mode & 0o077 == 0
        with Client(printed["API"].removesuffix("/v1"), file.read_text()) as client:
            assert client.recall("kiln").status == "empty"
    assert process.returncode == 0
    assert not file.exists()


def test_it_loads_the_model_and_embeds_by_itself(semantic, memory):
    memory.remember("I drive a small red hatchback")
    memory.remember("Lentil soup needs more cumin")
    with (
        serve_command(DELTOS_TOKEN=TOKEN) as (_, printed),
        Client(printed["API"].removesuffix("/v1"), TOKEN) as client,
    ):
        while (found := client.recall("which car?")).status == "degraded":
            assert "loading" in found.reason or "not embedded yet" in found.reason
    assert found.items[0].text == "I drive a small red hatchback"


def test_with_json_it_says_where_it_listens_before_it_answers(memory, cli, monkeypatch):
    need_module("uvicorn", "the 'server' extra")
    monkeypatch.setattr("uvicorn.Server.run", lambda *_: None)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setenv("DELTOS_TOKEN", TOKEN)
    started = cli.json("serve", "--port", 0)
    assert started["inspector"].startswith(f"{started['url']}/signin?code=")
    assert (started["token"], started["token_file"]) == (None, None)


def test_a_port_in_use_is_named(cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        run = cli("serve", "--port", taken.getsockname()[1])
    assert run.code == 1
    assert "already in use; choose another with --port" in run.err


def test_a_token_that_no_header_can_carry_is_refused(cli, monkeypatch):
    monkeypatch.setenv("DELTOS_TOKEN", "żółw")
    assert "DELTOS_TOKEN must be one line of ASCII" in cli("serve", "--port", 0).err


@pytest.mark.parametrize(
    ("command", "module", "extra"), [("serve", "uvicorn", "server"), ("mcp", "mcp", "mcp")]
)
def test_a_missing_extra_names_the_install_command(cli, monkeypatch, command, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    run = cli(command)
    assert run.code == 1
    assert f'pip install ".[{extra}]"' in run.err
