"""Reading a Honcho workspace over HTTP. Only the routes named here are called, and none writes.

Honcho's SDK is of no use for this: its listings create the workspace first.
"""

from collections.abc import Iterator
from time import sleep
from typing import Any
from urllib.parse import quote, urlsplit

import httpx

from ...features.importers.reading import (
    SourceRow,
    parse_json,
)
from ...model.errors import DeltosError, InvalidInput
from ...text.decoding import decode_utf8

MAX_ANSWER_BYTES = 64 << 20
ATTEMPTS = 6

_FIRST_WAIT = 0.5
_MAX_WAIT = 60.0
_RETRYABLE = frozenset({408, 429, 500, 502, 503, 504, 520, 521, 522, 523, 524})


class HonchoFailed(DeltosError):
    """Honcho could not be reached, refused a request, or gave an incomplete answer."""

    code = "honcho_failed"


def public_address(base_url: str) -> str:
    """Return the server's address without its password or query."""
    try:
        parts = urlsplit(base_url.strip())
        is_usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        httpx.URL(base_url.strip())
    except (ValueError, httpx.InvalidURL):
        is_usable = False
    if not is_usable:
        raise InvalidInput("Honcho's address must be a URL, such as http://localhost:8000")
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}"


class HonchoClient:
    """A read-only connection to one workspace, which pages and retries. Close it after use."""

    def __init__(self, base_url: str, workspace: str, key: str | None, page_size: int) -> None:
        self.address = public_address(base_url)
        self._key = (key or "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise InvalidInput("the Honcho key holds a character that no key has; copy it again")
        self._workspace, self._size = workspace, page_size
        self._root = f"{self.address.removesuffix('/v3')}/v3/workspaces/{_segment(workspace)}"
        headers = {"Authorization": f"Bearer {self._key}"} if self._key else {}
        self._http = httpx.Client(headers=headers, timeout=httpx.Timeout(60, connect=10))

    def close(self) -> None:
        self._http.close()

    def peers(self) -> list[SourceRow]:
        return self._all_rows("peers/list")

    def sessions(self) -> list[SourceRow]:
        return self._all_rows("sessions/list")

    def members(self, session: str) -> Iterator[SourceRow]:
        for page in self._pages("GET", f"sessions/{_segment(session)}/peers"):
            yield from page.entries("items")

    def messages(self, session: str) -> Iterator[SourceRow]:
        route, count, total = f"sessions/{_segment(session)}/messages/list", 0, None
        for page in self._pages("POST", route):
            total = _total(page) if total is None else total
            count += len(page.values("items"))
            yield from page.entries("items")
        self._require_all(route, count, total or 0)

    def summaries(self, session: str) -> SourceRow:
        return self._request("GET", f"sessions/{_segment(session)}/summaries")

    def card(self, observer: str, subject: str) -> list[Any]:
        query = {} if subject == observer else {"target": subject}
        return self._request("GET", f"peers/{_segment(observer)}/card", query).values("peer_card")

    def conclusions(self) -> Iterator[SourceRow]:
        """Yield the conclusions oldest first, paging by time and not by page number.

        Honcho sorts them by time alone, and a batch shares one. Rows that tie come in another order
        on each request, so numbered pages repeat some of them and never show others.
        """
        route, seen = "conclusions/list", set[str]()
        page = self._page("POST", route, reverse=True)
        total = _total(page)
        while rows := list(page.entries("items")):
            last, is_final = rows[-1].text("created_at"), len(rows) >= _total(page)
            ties = [] if is_final else self._all_rows(route, {"created_at": last})
            count = len(seen)
            for row in (*rows, *ties):
                if row.name("id") not in seen:
                    seen.add(row.name("id"))
                    yield row
            if is_final or len(seen) == count:
                break
            page = self._page("POST", route, filters={"created_at": {"gt": last}}, reverse=True)
        self._require_all(route, len(seen), total)

    def _all_rows(self, route: str, filters: dict[str, Any] | None = None) -> list[SourceRow]:
        """Fetch every page of a listing, and then any rows that the pages missed."""
        found: dict[str, SourceRow] = {}
        for page in self._pages("POST", route, filters):
            found |= {row.name("id"): row for row in page.entries("items")}
            total = _total(page)
        while len(found) < total:
            others = {**(filters or {}), "NOT": [{"id": {"in": list(found)}}]}
            rows = self._page("POST", route, filters=others).entries("items")
            if not (missed := {r.name("id"): r for r in rows if r.name("id") not in found}):
                break
            found |= missed
        self._require_all(route, len(found), total)
        return list(found.values())

    def _pages(
        self, method: str, route: str, filters: dict[str, Any] | None = None
    ) -> Iterator[SourceRow]:
        """Yield as many pages as the first announces, so that a growing list comes to an end."""
        page = self._page(method, route, 1, filters)
        yield page
        for number in range(2, int(page.number("pages", 1)) + 1):
            if not page.values("items"):
                return
            yield (page := self._page(method, route, number, filters))

    def _page(
        self,
        method: str,
        route: str,
        number: int = 1,
        filters: dict[str, Any] | None = None,
        *,
        reverse: bool = False,
    ) -> SourceRow:
        query = {"page": str(number), "size": str(self._size)} | (
            {"reverse": "true"} if reverse else {}
        )
        page = self._request(method, route, query, {"filters": filters} if filters else {})
        if "items" not in page:
            raise page.error("the answer has no 'items'; is this a Honcho server?")
        return page

    def _require_all(self, route: str, count: int, total: int) -> None:
        if count < total:
            raise self._failure(f"counts {total} rows for {route} but gave {count}; try again")

    def _request(
        self, method: str, route: str, query: dict[str, str] | None = None, body: object = None
    ) -> SourceRow:
        url, body = f"{self._root}/{route}", body if method == "POST" else None
        for attempt in range(1, ATTEMPTS + 1):
            wait = _FIRST_WAIT * 2 ** (attempt - 1)
            try:
                with self._http.stream(method, url, params=query, json=body) as response:
                    text = self._text(response)
            except (httpx.TransportError, httpx.DecodingError) as error:
                trouble = f"could not be reached or hung up ({error or type(error).__name__})"
            else:
                if response.is_success:
                    return SourceRow(parse_json(text, url), url)
                trouble = f"answered {route} with {response.status_code} {response.reason_phrase}"
                if response.status_code not in _RETRYABLE:
                    raise self._failure(f"{trouble}: {self._advice(response, text)}")
                asked = response.headers.get("Retry-After", "")
                wait = float(asked) if asked.isdecimal() else wait
            if attempt < ATTEMPTS:
                sleep(min(wait, _MAX_WAIT))
        raise self._failure(f"{trouble}, {ATTEMPTS} times running")

    def _text(self, response: httpx.Response) -> str:
        data = bytearray()
        for chunk in response.iter_bytes():
            data += chunk
            if len(data) > MAX_ANSWER_BYTES:
                limit = f"{MAX_ANSWER_BYTES >> 20} MiB"
                raise self._failure(f"gave an answer of more than {limit}; lower --page-size")
        return decode_utf8(bytes(data))

    def _advice(self, response: httpx.Response, text: str) -> str:
        if response.status_code in (401, 403):
            if self._key:
                return (
                    f"it refused the key, which must be one for the workspace {self._workspace!r}"
                )
            return "it wants a key; set HONCHO_API_KEY or pass --api-key"
        if response.is_redirect:
            return "it has moved; pass its new address as --base-url"
        if response.status_code == 404:
            return "check --base-url, and that the server speaks version 3 of the API"
        return " ".join(self._redacted(text).split())[:200]

    def _failure(self, what: str) -> HonchoFailed:
        return HonchoFailed(
            f"Honcho at {self.address} {self._redacted(what)}. Nothing was imported"
        )

    def _redacted(self, text: str) -> str:
        return text.replace(self._key, "[key]") if len(self._key) > 3 else text


def _total(page: SourceRow) -> int:
    return int(page.number("total", len(page.values("items"))))


def _segment(name: str) -> str:
    return quote(name, safe="").replace(".", "%2E")
