"""Two sinks for the admission boundary: a file, and a URL."""

import json
import os
import time
from dataclasses import asdict
from os import PathLike
from pathlib import Path

from ...model.errors import InvalidInput, Unavailable
from ...store.database import create_private
from .results import Envelope, digest

MAX_REPLY_BYTES = 65_536
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


class FileSink:
    """Appends each envelope to a file as a line of JSON, and answers once that is on disk.

    A new file is readable by its owner only. Forgetting a source does not reach it.
    """

    def __init__(self, path: str | PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        if self.path.is_dir():
            raise InvalidInput(f"{self.path} is a folder; name a file to deliver to")

    def __call__(self, envelope: Envelope) -> dict[str, str]:
        line = _encoded(envelope) + b"\n"
        create_private(self.path)
        with self.path.open("a+b", buffering=0) as file:
            if file.seek(0, os.SEEK_END):
                file.seek(-1, os.SEEK_END)
                if file.read(1) != b"\n":  # an earlier delivery was cut short
                    line = b"\n" + line
            if file.write(line) != len(line):
                raise Unavailable(f"{self.path} took only a part of the line; is its disk full?")
            os.fsync(file.fileno())
        return {"status": "received", "body_sha256": digest(envelope.body)}


class HttpSink:
    """POSTs each envelope as JSON, once, with its id as the `Idempotency-Key`.

    The server answers 2xx with `{"status": "received", "body_sha256": …}`. A redirect is not
    followed. `token` is sent as a bearer token.
    """

    def __init__(self, url: str, *, token: str | None = None, timeout: float = 10.0) -> None:
        import httpx  # slow to import, and the file sink has no use for it

        try:
            self._url = httpx.URL(url)
        except httpx.InvalidURL as error:
            raise InvalidInput(f"the sink's URL cannot be used: {error}") from error
        if self._url.scheme not in ("http", "https") or not self._url.host:
            raise InvalidInput("the sink's URL must start with http:// or https:// and a host")
        if token and not (token.isascii() and token.isprintable() and token == token.strip()):
            raise InvalidInput("the sink's token must be one line of ASCII")
        self._headers = {"Content-Type": "application/json", "Accept-Encoding": "identity"}
        if token:
            self._headers["Authorization"] = f"Bearer {token}"
        self._timeout = timeout
        self._is_local = self._url.host in _LOOPBACK
        # Loading the certificates takes far longer than a delivery, so it is done once.
        self._certificates = httpx.create_ssl_context()

    def __call__(self, envelope: Envelope) -> object:
        import httpx

        try:
            reply = self._post(envelope)
        except httpx.TimeoutException as error:
            raise TimeoutError from error
        except httpx.HTTPError as error:
            raise Unavailable(f"the exchange with {self._url.host} failed: {error}") from error
        try:
            return json.loads(reply)
        except (ValueError, RecursionError):
            return None

    def _post(self, envelope: Envelope) -> bytes:
        import httpx

        deadline = time.monotonic() + self._timeout
        headers = {**self._headers, "Idempotency-Key": envelope.id}
        with (
            httpx.Client(
                verify=self._certificates, timeout=self._timeout, trust_env=not self._is_local
            ) as client,
            client.stream("POST", self._url, content=_encoded(envelope), headers=headers) as answer,
        ):
            if not answer.is_success:
                raise Unavailable(f"{self._url.host} answered HTTP {answer.status_code}")
            reply = b""
            for chunk in answer.iter_bytes():
                reply += chunk
                if len(reply) > MAX_REPLY_BYTES:
                    return b""
                if time.monotonic() > deadline:
                    raise TimeoutError
            return reply


def _encoded(envelope: Envelope) -> bytes:
    return json.dumps(asdict(envelope), ensure_ascii=False).encode()
