"""Who a request comes from: a bearer token, or a browser that has signed in."""

import hmac
import secrets
import time
from dataclasses import replace
from pathlib import Path

from ...runtime import tokens
from ...runtime.tokens import Grant

LINK_SECONDS = 3600
_MAX_BROWSERS = 64


class Keyring:
    """The server's own token, those that were issued for the store, and the browsers' cookies.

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
        """A cookie, if `code` is the link's and is still good."""
        good = _same(code, self.link_code) and time.time() < self._link_ends
        return self.sign_in(self._token) if good else None

    def sign_in(self, token: str) -> str | None:
        """A cookie, if `token` is the operator's. The inspector shows everything."""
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
