"""RushDB's HTTP API: upsert, delete and search."""

import json
import ssl
import time
from functools import cache
from typing import Any, Self

import httpx

from ...model.errors import RemoteFailure
from .account import Account, Embedding
from .contract import MAX_QUERY, PARTICIPANT, Copy, Document, Json, Label, Scope, bounded

WRITE_SECONDS = 15.0
HITS = 8

_LONGEST_ANSWER = 4 << 20
_SIMILARITY = "cosine"


class Refused(RemoteFailure):
    """The server will not take this one record, however often it is offered."""


class Stumbled(RemoteFailure):
    """The server failed on this record, which may be the fault of either."""


class Client:
    """Use it in a `with` block. No message repeats an answer, which might quote a conversation."""

    def __init__(self, account: Account, seconds: float = WRITE_SECONDS) -> None:
        self._account = account
        self._seconds = seconds
        self._has_indexes = False
        self._http = httpx.Client(timeout=seconds, verify=_certificates())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._http.close()

    def upsert(self, document: Document) -> None:
        label, embedding = document.label, self._account.embedding
        # An episode's id leaves out who spoke, so by itself it could merge two people's turns.
        keys = [label.id_field, PARTICIPANT] if label is Label.EPISODE else [label.id_field]
        options = {"returnResult": True, "suggestTypes": True, "mergeStrategy": "append"}
        body: Json = {"label": label, "data": document.data, "options": options | {"mergeBy": keys}}
        if embedding:
            self._ensure_indexes(embedding)
            vector = self._embed(embedding, document.data[label.searched_field])
            body["vectors"] = [
                {
                    "propertyName": label.searched_field,
                    "vector": vector,
                    "similarityFunction": _SIMILARITY,
                }
            ]
        self._ctx("POST", "/records", body)

    def delete(self, copy: Copy) -> None:
        where = {copy.label.id_field: copy.id, PARTICIPANT: copy.participant}
        self._ctx("POST", "/records/delete", {"labels": [copy.label], "where": where})

    def question(self, prompt: str) -> Json:
        """`prompt` as `search` takes it."""
        if embedding := self._account.embedding:
            return {"queryVector": self._embed(embedding, prompt)}
        return {"query": bounded(prompt, MAX_QUERY)}

    def search(self, scope: Scope, label: Label, question: Json) -> list[object]:
        """The hits as they came, unchecked."""
        where = scope.fields | ({"active": True} if label is Label.FACT else {})
        body = {"labels": [label], "propertyName": label.searched_field, "where": where}
        return self._listing(self._ctx("POST", "/ai/search", body | {"limit": HITS} | question))[
            :HITS
        ]

    def _ensure_indexes(self, embedding: Embedding) -> None:
        if self._has_indexes:
            return
        try:
            present = {
                (index.get("label"), index.get("propertyName"))
                for index in self._listing(self._ctx("GET", "/ai/indexes"))
                if isinstance(index, dict) and index.get("sourceType") == "external"
                if str(index.get("dimensions")) == str(embedding.dimensions)
            }
            for label in Label:
                if (label, label.searched_field) not in present:
                    index = {"label": label, "propertyName": label.searched_field, "external": True}
                    shape = {"dimensions": embedding.dimensions, "similarityFunction": _SIMILARITY}
                    self._ctx("POST", "/ai/indexes", index | shape)
        except (Refused, Stumbled) as error:  # no fault of the record that is waiting
            raise RemoteFailure(f"{error}, for its embedding indexes") from None
        self._has_indexes = True

    def _embed(self, embedding: Embedding, text: str) -> list[float]:
        who = f"the embedding service at {embedding.url}"
        body = {"model": embedding.model, "dimensions": embedding.dimensions}
        try:
            answer = self._request(
                *(who, "POST", f"{embedding.url}/embeddings", embedding.key),
                body | {"input": [bounded(text, MAX_QUERY)]},
            )
            vector = [float(number) for number in answer["data"][0]["embedding"]]
        except Refused as error:  # as likely the model's name as this text
            raise Stumbled(str(error)) from None
        except (LookupError, TypeError, ValueError):
            vector = []
        if len(vector) != embedding.dimensions:
            raise RemoteFailure(f"{who} did not answer with {embedding.dimensions} numbers")
        return vector

    def _listing(self, answer: Json) -> list[object]:
        found = answer.get("data") or []
        if not isinstance(found, list):
            raise RemoteFailure(f"RushDB at {self._account.url} did not answer with a list")
        return found

    def _ctx(self, method: str, path: str, body: Json | None = None) -> Json:
        account = self._account
        who = f"RushDB at {account.url}"
        answer = self._request(who, method, account.url + path, account.key, body)
        if answer.get("success") is False:
            raise Stumbled(f"{who} answered that it had failed")
        return answer

    def _request(self, who: str, method: str, url: str, key: str, body: Json | None) -> Json:
        deadline, received = time.monotonic() + self._seconds, bytearray()
        headers = {"Authorization": f"Bearer {key}"}
        try:
            with self._http.stream(method, url, json=body, headers=headers) as response:
                _require_success(who, response.status_code)
                for chunk in response.iter_bytes():
                    received += chunk
                    if len(received) > _LONGEST_ANSWER:
                        raise RemoteFailure(f"{who} answered with over {_LONGEST_ANSWER:,} bytes")
                    if time.monotonic() > deadline:
                        raise httpx.ReadTimeout("it trickles")
        except httpx.TimeoutException:
            raise RemoteFailure(f"{who} did not answer within {self._seconds:g} seconds") from None
        except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
            raise RemoteFailure(f"{who} could not be reached: {error}") from None
        try:
            answer: Any = json.loads(received or b"{}")
        except (ValueError, RecursionError):
            answer = None
        if not isinstance(answer, dict):
            raise RemoteFailure(f"{who} did not answer with a JSON object; check the URL")
        return answer


def _require_success(who: str, status: int) -> None:
    if status in (401, 403):
        raise RemoteFailure(f"{who} refuses the key, or lets it only read (HTTP {status})")
    if status in (400, 409, 413, 422):
        raise Refused(f"{who} refuses it (HTTP {status})")
    if status == 500:
        raise Stumbled(f"{who} failed (HTTP 500)")
    if status >= 300:
        advice = "; check the URL" if status < 400 or status in (404, 405) else ""
        raise RemoteFailure(f"{who} answered HTTP {status}{advice}")


@cache
def _certificates() -> ssl.SSLContext:
    """Loading them takes a good part of a recall's budget, so it is done once."""
    return httpx.create_ssl_context()
