"""The HTTP server and the MCP server, started as tests need them."""

import json
import os
import subprocess
import sys
import threading
from contextlib import ExitStack, closing, contextmanager

import httpx
import pytest

from deltos.hosts import host_of
from deltos.interfaces.http import protocol
from deltos.runtime.engine import Engine
from deltos.runtime.tokens import Grant

from .needs import need_module

TOKEN = "an-invented-token-for-the-tests-0001"
DELTOS = [sys.executable, "-m", "deltos"]


class Served:
    """The real application on uvicorn, on a loopback port, in a thread of this process."""

    def __init__(self, store, *, names=(), limits=protocol.FULL, **confinement):
        need_module("fastapi", "the 'server' extra")
        from deltos.interfaces.http.app import create_app
        from deltos.interfaces.http.server import Site, listen, server_for, url_of

        self._stack = stack = ExitStack()
        engine = stack.enter_context(closing(Engine(store, host_of(store), resident=True)))
        grant = Grant(name="server", **confinement)
        self.site = stack.enter_context(closing(Site(engine, TOKEN, grant, limits)))
        listener = stack.enter_context(listen("127.0.0.1", 0))
        self.port = listener.getsockname()[1]
        self.url = url_of(listener)
        self.link = f"{self.url}/signin?code={self.site.auth.link_code}"
        server = server_for(create_app(self.site, names))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        stack.callback(thread.join)
        stack.callback(setattr, server, "should_exit", True)
        self.http = self.client(TOKEN)

    def client(self, token=None):
        headers = {"authorization": f"Bearer {token}"} if token else {}
        # Plain HTTP needs no certificates, and loading them takes longer than most tests.
        client = httpx.Client(base_url=self.url, headers=headers, trust_env=False, verify=False)
        return self._stack.enter_context(client)

    def close(self):
        self._stack.close()


@contextmanager
def serve_command(*arguments, **environment):
    """`deltos serve` as a process. Yields it, and the lines that it printed by their first word."""
    need_module("fastapi", "the 'server' extra")
    with subprocess.Popen(
        [*DELTOS, "serve", "--port", "0", *arguments],
        env={**os.environ, **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            printed = {}
            while "Token" not in printed:
                line = process.stdout.readline()
                assert line, process.stderr.read()
                name, _, value = line.partition(" ")
                printed[name] = value.strip()
            yield process, printed
        finally:
            process.terminate()


class Mcp:
    """The official client, driven without `await`. Results are in their wire form."""

    def __init__(self, portal, session):
        self._portal, self._session = portal, session
        self.hello = self._wire(session.initialize)

    def tools(self):
        return {tool["name"]: tool for tool in self._wire(self._session.list_tools)["tools"]}

    def raw(self, tool, /, **arguments):
        return self._wire(self._session.call_tool, tool, arguments)

    def __call__(self, tool, /, **arguments):
        result = self.raw(tool, **arguments)
        assert not result["isError"], result
        assert json.loads(result["content"][0]["text"]) == result["structuredContent"]
        return result["structuredContent"]

    def error(self, tool, /, **arguments):
        result = self.raw(tool, **arguments)
        assert result["isError"], result
        return result["structuredContent"]["error"]

    def protocol_error(self, tool, /, **arguments):
        with pytest.raises(Exception, check=lambda error: hasattr(error, "error")) as caught:
            self.raw(tool, **arguments)
        return caught.value.error

    def _wire(self, method, *arguments):
        return self._portal.call(method, *arguments).model_dump(by_alias=True, mode="json")


@contextmanager
def mcp_command(*arguments):
    """A client of `deltos ARGUMENTS`, as a process on the home's store."""
    need_module("mcp", "the 'mcp' extra")
    from anyio.from_thread import start_blocking_portal
    from mcp import ClientSession, StdioServerParameters
    from mcp.client.stdio import stdio_client

    launch = StdioServerParameters(
        command=DELTOS[0], args=[*DELTOS[1:], *arguments], env=dict(os.environ)
    )
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(stdio_client(launch, sys.__stderr__)) as streams,
        portal.wrap_async_context_manager(ClientSession(*streams)) as session,
    ):
        yield Mcp(portal, session)


def press(within, name):
    """Press the first button of this name, in a browser's page or in a part of one."""
    within.get_by_role("button", name=name, exact=True).first.click()
