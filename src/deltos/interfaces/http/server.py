"""What a running server holds: its tokens, its threads and its socket."""

import asyncio
import errno
import hmac
import os
import secrets
import socket
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from ipaddress import ip_address
from pathlib import Path
from typing import TypeVar

import uvicorn
from fastapi import FastAPI, Request, Response
from starlette.requests import ClientDisconnect

from ...model.errors import InvalidInput, Unavailable
from ...operations.base import RequestContext
from ...runtime import tokens
from ...runtime.engine import Engine
from ...runtime.tokens import Grant
from .protocol import Malformed, Overloaded, RequestLimits, TooLarge, TooSlow, Unauthorized

T = TypeVar("T")
Endpoint = Callable[[Request], Awaitable[Response]]

LINK_SECONDS = 3600
_MAX_BROWSERS = 64
#: Requests that may be running or waiting at once. Reads and writes are counted apart.
MAX_AT_ONCE = 64
#: Each thread holds a connection and its page cache, and Python gains little from more.
_READERS = 2
_BODY_SECONDS = 20


class Authenticator:
    """Resolves the server's own token, issued tokens and browsers' cookies to grants.

    Neither the sign-in link nor a cookie holds a token, and both end with the server.
    """

    def __init__(self, store: Path, token: str, grant: Grant) -> None:
        self._store = store.resolve()
        self._token = token
        self._grant = grant
        self._browsers: dict[str, str] = {}  # cookie → the token that it stands for
        self._link_ends = time.time() + LINK_SECONDS
        self.link_code = secrets.token_urlsafe(24)

    def for_token(self, token: str) -> Grant | None:
        if _same(token, self._token):
            return self._grant
        grant = tokens.look_up(self._store, token)
        return replace(grant, read_only=True) if grant and self._grant.read_only else grant

    def for_cookie(self, cookie: str) -> Grant | None:
        token = self._browsers.get(cookie)
        return self.for_token(token) if token else None

    def follow_link(self, code: str) -> str | None:
        """Return a new cookie, if `code` is the sign-in link's. The link works only once."""
        if not (_same(code, self.link_code) and time.time() < self._link_ends):
            return None
        self._link_ends = 0
        return self.sign_in(self._token)

    def sign_in(self, token: str) -> str | None:
        """Return a new cookie for the operator's token only: the inspector shows everything."""
        grant = self.for_token(token)
        if not (grant and grant.is_unlimited):
            return None
        if len(self._browsers) >= _MAX_BROWSERS:
            self.sign_out(next(iter(self._browsers)))
        cookie = secrets.token_urlsafe(32)
        self._browsers[cookie] = token
        return cookie

    def sign_out(self, cookie: str) -> None:
        self._browsers.pop(cookie, None)


def _same(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), secret.encode())


class WorkerPool:
    """Threads with a bounded queue. Use it from the event loop only."""

    def __init__(self, name: str, threads: int) -> None:
        self._pool = ThreadPoolExecutor(threads, thread_name_prefix=f"deltos-{name}")
        self._taken = 0

    @contextmanager
    def slot(self) -> Iterator[None]:
        if self._taken >= MAX_AT_ONCE:
            raise Overloaded(f"{MAX_AT_ONCE} requests are waiting already; try again in a second")
        self._taken += 1
        try:
            yield
        finally:
            self._taken -= 1

    async def run(self, work: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._pool, work)

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)


class Site:
    """What the routes share while a server runs: its store, tokens, limits and threads."""

    def __init__(self, engine: Engine, token: str, grant: Grant, limits: RequestLimits) -> None:
        self.engine = engine
        self.auth = Authenticator(engine.path, token, grant)
        self.limits = limits
        self.read_only = grant.read_only
        self.has_inspector = grant.is_unlimited
        self.readers = WorkerPool("read", _READERS)
        # SQLite takes one writer at a time. One that waits for the lock must not hold up reads.
        self.writer = WorkerPool("write", 1)

    def bearer(self, request: Request) -> Grant:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            raise Unauthorized("send the header `Authorization: Bearer TOKEN`")
        grant = self.auth.for_token(token.strip())
        if grant is None:
            raise Unauthorized("that token is unknown, or was revoked")
        return grant

    def context_for(self, request: Request) -> RequestContext:
        grant = self.bearer(request)
        return RequestContext(self.engine, grant.viewer, actor="http", read_only=grant.read_only)

    def close(self) -> None:
        self.readers.close()
        self.writer.close()


async def read_body(request: Request, max_bytes: int) -> bytes:
    """Read the request's body, of which no more than `max_bytes` bytes are ever held."""
    too_large = TooLarge(f"the body is larger than this server's limit of {max_bytes:,} bytes")
    declared = request.headers.get("content-length", "")
    if declared.isdecimal() and int(declared) > max_bytes:
        raise too_large
    if request.headers.get("content-encoding", "identity") != "identity":
        raise Malformed("send the body uncompressed, without Content-Encoding")
    body = bytearray()
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > max_bytes:
                    raise too_large
    except TimeoutError:
        raise TooSlow(f"the body did not arrive within {_BODY_SECONDS} seconds") from None
    except ClientDisconnect:
        raise Malformed("the connection ended in the middle of the body") from None
    return bytes(body)


def listen(host: str, port: int) -> socket.socket:
    """Open a socket. Connections are accepted at once, and answered when a server runs."""
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address, family=family, backlog=512)
    except (socket.gaierror, UnicodeError):
        raise InvalidInput(f"--host: {host!r} is not an address of this machine") from None
    except OSError as error:
        advice = "; choose another with --port" if error.errno == errno.EADDRINUSE else ""
        cause = os.strerror(error.errno or 0).lower()
        raise Unavailable(f"cannot listen on {host}, port {port}: {cause}{advice}") from None
    # Else each answer's body waits 40 ms for its headers to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def is_local(listener: socket.socket) -> bool:
    return ip_address(listener.getsockname()[0]).is_loopback


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    address = ip_address(host)
    if address.is_unspecified:
        return f"http://localhost:{port}"
    return f"http://[{host}]:{port}" if address.version == 6 else f"http://{host}:{port}"


def server_for(app: FastAPI) -> uvicorn.Server:
    """Make a server without an access log, which would hold searches and the sign-in link."""
    return uvicorn.Server(
        uvicorn.Config(
            app,
            access_log=False,
            log_config=None,
            server_header=False,
            lifespan="off",
            ws="none",
            timeout_keep_alive=30,
            timeout_graceful_shutdown=5,
        )
    )
