"""The examples and tables of docs/http.md and docs/mcp.md."""

import json
import re
import shlex
import shutil
import subprocess
import tomllib
from pathlib import Path

from deltos.interfaces.http.app import SERVED
from deltos.interfaces.http.protocol import DEFAULT_PORT, path_of
from deltos.interfaces.mcp import TOOLS
from tests.support.doors import TOKEN, mcp_command
from tests.support.needs import missing

DOCS = Path(__file__).parents[3] / "docs"
HTTP, MCP = ((DOCS / name).read_text(encoding="utf-8") for name in ("http.md", "mcp.md"))


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page, re.DOTALL)


def test_the_http_examples_run(served, cli, monkeypatch):
    if not shutil.which("curl"):
        missing("install curl")
    monkeypatch.setenv("DELTOS_TOKEN", TOKEN)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    page = HTTP.replace(f":{DEFAULT_PORT}", f":{served.port}")
    (python,), (curl, tokens) = blocks(page, "python"), blocks(page, "sh")
    exec(python, {})
    found = json.loads(subprocess.check_output(curl, shell=True))
    assert found["items"][0]["text"] == "The kiln is fired on Mondays"
    for line in tokens.splitlines():
        assert "shop-app" in cli(*shlex.split(line)[1:]).out


def test_every_route_and_every_tool_parameter_is_listed():
    rows = "".join(line for line in HTTP.splitlines() if line.startswith("|"))
    assert set(re.findall(r"`(/v1/.*?)`", rows)) == set(map(path_of, SERVED))
    listed = re.findall(r"^\| `(memory_\w+)` \|(.*?)\|", MCP, re.MULTILINE)
    assert {name: set(re.findall(r"\w+", parameters)) for name, parameters in listed} == {
        name: set(tool.params.model_fields) for name, tool in TOOLS.items()
    }


def test_the_lines_for_mcp_clients_start_the_server(memory):
    files = [*map(json.loads, blocks(MCP, "json")), *map(tomllib.loads, blocks(MCP, "toml"))]
    entries = [servers["deltos"] for file in files for servers in file.values()]
    commands = {(entry["command"], *entry["args"]) for entry in entries}
    commands |= {tuple(line.partition(" -- ")[2].split()) for line in blocks(MCP, "sh")}
    ((program, *arguments),) = commands
    assert program == "deltos"
    with mcp_command(*arguments) as client:
        assert client.tools().keys() == TOOLS.keys()
