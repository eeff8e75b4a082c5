"""One running server: its store, its keys, its limits and its threads."""

import asyncio
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from fastapi import Request
from starlette.requests import ClientDisconnect

from ...operations.base import RequestContext
from ...runtime.engine import Engine
from ...runtime.tokens import Grant
from .ceilings import Ceilings
from .keyring import Keyring
from .protocol import Malformed, Overloaded, TooLarge, TooSlow, Unauthorized

T = TypeVar("T")

#: Requests that may be running or waiting at once. Reads and writes are counted apart.
MAX_AT_ONCE = 64
#: Each thread holds a connection and its page cache, and Python gains little from more.
_READERS = 2
_BODY_SECONDS = 20


class Lane:
    """Threads with a bounded queue. Use it from the event loop only."""

    def __init__(self, name: str, threads: int) -> None:
        self._pool = ThreadPoolExecutor(threads, thread_name_prefix=f"deltos-{name}")
        self._taken = 0

    @contextmanager
    def place(self) -> Iterator[None]:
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
    def __init__(self, engine: Engine, token: str, grant: Grant, ceilings: Ceilings) -> None:
        self.engine = engine
        self.keyring = Keyring(engine.path, token, grant)
        self.ceilings = ceilings
        self.read_only = grant.read_only
        self.has_inspector = grant.is_unlimited
        self.reading = Lane("read", _READERS)
        # SQLite takes one writer at a time. One that waits for the lock must not hold up reads.
        self.writing = Lane("write", 1)

    def bearer(self, request: Request) -> Grant:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            raise Unauthorized("send the header `Authorization: Bearer TOKEN`")
        grant = self.keyring.for_token(token.strip())
        if grant is None:
            raise Unauthorized("that token is unknown, or was revoked")
        return grant

    def context_for(self, request: Request) -> RequestContext:
        grant = self.bearer(request)
        return RequestContext(self.engine, grant.viewer, actor="http", read_only=grant.read_only)

    def close(self) -> None:
        self.reading.close()
        self.writing.close()


async def body_of(request: Request, most: int) -> bytes:
    """The body, of which no more than `most` bytes are ever held."""
    too_large = TooLarge(f"the body is larger than this server's limit of {most:,} bytes")
    declared = request.headers.get("content-length", "")
    if declared.isdecimal() and int(declared) > most:
        raise too_large
    if request.headers.get("content-encoding", "identity") != "identity":
        raise Malformed("send the body uncompressed, without Content-Encoding")
    body = bytearray()
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > most:
                    raise too_large
    except TimeoutError:
        raise TooSlow(f"the body did not arrive within {_BODY_SECONDS} seconds") from None
    except ClientDisconnect:
        raise Malformed("the connection ended in the middle of the body") from None
    return bytes(body)
