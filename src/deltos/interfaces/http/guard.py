"""What every request passes first and every response passes last."""

from collections.abc import Callable, Collection
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import urlsplit

from fastapi import Request, Response
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ...model.errors import DeltosError, Forbidden
from ...runtime import incidents

_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    # Under `no-referrer`, a browser would send our own forms with the Origin `null`.
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "x-frame-options": "DENY",
    # What is forgotten must not live on in a browser's cache.
    "cache-control": "no-store",
}


class Internal(DeltosError):
    code = "internal"


class Guard:
    """Keeps other sites out, and turns every failure into a response made by `refuse`."""

    def __init__(
        self,
        app: ASGIApp,
        *,
        store: Path,
        names: Collection[str],
        refuse: Callable[[Request, DeltosError], Response],
    ) -> None:
        self._app = app
        self._store = store
        self._names = {"localhost", *(name.lower() for name in names)}
        self._refuse = refuse

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        request = Request(scope)
        try:
            self._check_host(request)
            _check_origin(request)
            await self._app(scope, receive, send_with_headers)
            return
        except DeltosError as error:
            response = self._refuse(request, error)
        except Exception as error:  # the host boundary; its message might quote a memory
            incidents.record(self._store, "a request", error)
            response = self._refuse(request, Internal(incidents.describe(error)))
        await response(scope, receive, send_with_headers)

    def _check_host(self, request: Request) -> None:
        """Another site can point a name of its own at this machine, but not borrow an address."""
        try:
            name = urlsplit(f"//{request.headers.get('host', '')}").hostname or ""
            if name not in self._names:
                ip_address(name)
        except ValueError:
            raise Forbidden(
                "this server does not answer to that Host; start it with --allow-host NAME"
            ) from None


def _check_origin(request: Request) -> None:
    origin, host = request.headers.get("origin"), request.headers["host"]
    if origin not in (None, f"http://{host}", f"https://{host}"):
        raise Forbidden("requests from other sites are refused (the Origin is not this server)")
