"""RushDB's HTTP API, and the records and ids that `rushdb-hermes-memory` keeps in it."""

import hashlib
import json
import ssl
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from functools import cache
from typing import Any, Self

import httpx

from ...hosts.hermes.platforms import LOCAL_PLATFORMS
from ...model.errors import RemoteFailure
from ...model.people import Audience
from ...model.time import iso
from ...store.rushdb_copies import CopyKey
from .remote import EmbeddingService, RushAccount

MAX_TEXT = 6000
MAX_QUERY = 4000
PARTICIPANT = "participantScopeHash"
#: Deltos's one addition to a record: the ref that it stands for.
REF = "deltosRef"

Json = dict[str, Any]

_IN_EVERY_ID = ("schemaVersion", "eventType", "runtime", "agentId", "profileId", "sourceEventId")


class RushLabel(StrEnum):
    """The two kinds of record in RushDB: a turn, and a fact."""

    EPISODE = "EPISODE"
    FACT = "MEMORY_FACT"

    @property
    def id_field(self) -> str:
        return "eventId" if self is RushLabel.EPISODE else "factId"

    @property
    def searched_field(self) -> str:
        return "summary" if self is RushLabel.EPISODE else "text"


_IN_THE_ID = {
    RushLabel.EPISODE: (
        *_IN_EVERY_ID,
        "externalSessionId",
        "turnIndex",
        "userText",
        "assistantText",
    ),
    RushLabel.FACT: (*_IN_EVERY_ID, PARTICIPANT, "subjectKey", "kind", "text"),
}


@dataclass(frozen=True, slots=True)
class RushScope:
    """Whose records these are. Every search and every deletion is confined to one scope."""

    profile: str
    participant: str

    @classmethod
    def of(cls, audience: Audience, platform: str | None, profile: str, salt: str) -> Self:
        """Return an audience's scope. A group has its own, so it never searches private records."""
        where, colon, account = (audience.handle or "").partition(":")
        if audience.startswith("chat:"):
            where, account = "group", audience.removeprefix("chat:")
        elif not colon:
            where, account = platform if platform in LOCAL_PLATFORMS else "cli", "local-profile"
        parts = "\x1f".join(part.strip() for part in (where or "", profile, account))
        return cls(profile, _sha256(f"{salt}\x1e{parts}"))

    @property
    def fields(self) -> Json:
        return {
            "agentId": self.profile,
            "profileId": self.profile,
            "privacyScope": "private",
            PARTICIPANT: self.participant,
            "sandboxEligible": False,
        }


@dataclass(frozen=True, slots=True)
class RushRecord:
    """A record as it is sent to RushDB."""

    label: RushLabel
    data: Json

    @property
    def key(self) -> CopyKey:
        return CopyKey(self.label, self.data[self.label.id_field], self.data[PARTICIPANT])


def truncate(text: str, limit: int = MAX_TEXT) -> str:
    text = text.replace("\x00", "").strip()
    return text if len(text) <= limit else text[:limit] + "…"


def episode_record(
    scope: RushScope, session: str, index: int, said: str, reply: str, at: datetime, *, direct: bool
) -> RushRecord:
    said, reply = truncate(said), truncate(reply)
    data = {
        "eventType": "episode",
        "externalSessionId": session,
        "sourceEventId": "",
        "turnIndex": index,
        "userText": said,
        "assistantText": reply,
        "summary": truncate(f"User: {said}\nAssistant: {reply}"),
        "conversationKind": "direct" if direct else "group",
        "trustClass": "mixed",
        "originClass": "conversation",
        "observedAt": iso(at.replace(microsecond=0)),
        "provenance": "hermes:sync_turn",
    }
    return _record(RushLabel.EPISODE, scope, data)


def fact_record(
    scope: RushScope, session: str, target: str, text: str, at: datetime, *, action: str
) -> RushRecord:
    data = {
        "eventType": "fact",
        "text": truncate(text),
        "kind": target,
        "subjectKey": target,
        "confidence": 1.0,
        "active": True,
        "sourceEventId": session,
        "validFrom": iso(at.replace(microsecond=0)),
        "trustClass": "trusted",
        "provenance": f"hermes:memory_write:{action}",
    }
    return _record(RushLabel.FACT, scope, data)


def _record(label: RushLabel, scope: RushScope, own: Json) -> RushRecord:
    data = {"schemaVersion": 1, "runtime": "hermes", "visibility": "participant"}
    data |= scope.fields | own
    named = {name: data[name] for name in _IN_THE_ID[label]}
    stable = json.dumps(named, ensure_ascii=False, sort_keys=True, separators=(",", ":"))
    return RushRecord(label, data | {label.id_field: _sha256(stable)})


def _sha256(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()


WRITE_SECONDS = 15.0
MAX_HITS = 8

_MAX_ANSWER = 4 << 20
_SIMILARITY = "cosine"


class RecordRejected(RemoteFailure):
    """The server will not take this one record, however often it is offered."""


class RetryableError(RemoteFailure):
    """The server failed on this record, which may be the fault of either."""


class _Missing(RemoteFailure):
    """The server lacks the route, or the index or property that a request names."""


class RushClient:
    """A connection to RushDB, for use in a `with` block.

    No error message repeats an answer, which might quote a conversation.
    """

    def __init__(self, account: RushAccount, seconds: float = WRITE_SECONDS) -> None:
        self._account = account
        self._seconds = seconds
        #: The labels whose index has been seen to.
        self._indexed: set[RushLabel] = set()
        self._http = httpx.Client(timeout=seconds, verify=_certificates())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._http.close()

    def upsert(self, record: RushRecord) -> None:
        label, embedding = record.label, self._account.embedding
        # An episode's id leaves out who spoke, so by itself it could merge two people's turns.
        keys = [label.id_field, PARTICIPANT] if label is RushLabel.EPISODE else [label.id_field]
        options = {"returnResult": True, "suggestTypes": True, "mergeStrategy": "append"}
        body: Json = {"label": label, "data": record.data, "options": options | {"mergeBy": keys}}
        if embedding:
            if label not in self._indexed and not self._ensure_index(label):
                # An index needs a record with its property, and a vector needs an index.
                self._call("POST", "/records", body)
                self._ensure_index(label)
            vector = self._embed(embedding, record.data[label.searched_field])
            body["vectors"] = [
                {
                    "propertyName": label.searched_field,
                    "vector": vector,
                    "similarityFunction": _SIMILARITY,
                }
            ]
        self._call("POST", "/records", body)
        if label not in self._indexed:
            with suppress(RemoteFailure):  # The copy is made. A search reports what is wrong.
                self._ensure_index(label)
        self._indexed.add(label)

    def delete(self, key: CopyKey) -> None:
        where = {RushLabel(key.label).id_field: key.id, PARTICIPANT: key.participant}
        self._call("POST", "/records/delete", {"labels": [key.label], "where": where})

    def query(self, prompt: str) -> Json:
        """Turn a prompt into the query that `search` takes, embedding it if need be."""
        if embedding := self._account.embedding:
            # Without these, the server looks for an index that it embeds for itself.
            index = {"sourceType": "external", "similarityFunction": _SIMILARITY}
            return {"queryVector": self._embed(embedding, prompt)} | index
        return {"query": truncate(prompt, MAX_QUERY)}

    def search(self, scope: RushScope, label: RushLabel, query: Json) -> list[object]:
        """Return the hits as they came, unchecked."""
        where = scope.fields | ({"active": True} if label is RushLabel.FACT else {})
        body: Json = {"labels": [label], "propertyName": label.searched_field, "where": where}
        body |= {"limit": MAX_HITS} | query
        try:
            answer = self._call("POST", "/ai/search", body)
        except _Missing:
            if not self._ensure_index(label):
                return []
            answer = self._call("POST", "/ai/search", body)
        return self._listing(answer)[:MAX_HITS]

    def _ensure_index(self, label: RushLabel) -> bool:
        """Create the index that a search needs. Return false if there is nothing to index yet."""
        wanted: Json = {
            "label": label,
            "propertyName": label.searched_field,
            "sourceType": "managed",
            "similarityFunction": _SIMILARITY,
        }
        if embedding := self._account.embedding:
            wanted |= {"sourceType": "external", "dimensions": embedding.dimensions}
        try:
            if not self._has_index(wanted):
                try:
                    self._call("POST", "/ai/indexes", wanted)
                except _Missing:
                    return False
                except RecordRejected:
                    if not self._has_index(wanted):  # Another client may just have made it.
                        raise
        except (RecordRejected, RetryableError) as error:  # no fault of the record that is waiting
            advice = (
                "" if embedding else "; if it cannot embed, set the RUSHDB_EMBEDDING_ variables"
            )
            raise RemoteFailure(f"{error}, for its embedding indexes{advice}") from None
        self._indexed.add(label)
        return True

    def _has_index(self, wanted: Json) -> bool:
        return any(
            isinstance(index, dict) and all(str(index.get(k)) == str(v) for k, v in wanted.items())
            for index in self._listing(self._call("GET", "/ai/indexes"))
        )

    def _embed(self, embedding: EmbeddingService, text: str) -> list[float]:
        who = f"the embedding service at {embedding.url}"
        body = {"model": embedding.model, "dimensions": embedding.dimensions}
        try:
            answer = self._request(
                *(who, "POST", f"{embedding.url}/embeddings", embedding.key),
                body | {"input": [truncate(text, MAX_QUERY)]},
            )
            vector = [float(number) for number in answer["data"][0]["embedding"]]
        except RecordRejected as error:  # as likely the model's name as this text
            raise RetryableError(str(error)) from None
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

    def _call(self, method: str, path: str, body: Json | None = None) -> Json:
        account = self._account
        who = f"RushDB at {account.url}"
        answer = self._request(who, method, account.url + path, account.key, body)
        if answer.get("success") is False:
            raise RetryableError(f"{who} answered that it had failed")
        return answer

    def _request(self, who: str, method: str, url: str, key: str, body: Json | None) -> Json:
        deadline, received = time.monotonic() + self._seconds, bytearray()
        headers = {"Authorization": f"Bearer {key}"}
        try:
            with self._http.stream(method, url, json=body, headers=headers) as response:
                _require_success(who, response.status_code)
                for chunk in response.iter_bytes():
                    received += chunk
                    if len(received) > _MAX_ANSWER:
                        raise RemoteFailure(f"{who} answered with over {_MAX_ANSWER:,} bytes")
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
        raise RecordRejected(f"{who} refuses it (HTTP {status})")
    if status == 500:
        raise RetryableError(f"{who} failed (HTTP 500)")
    if status >= 300:
        advice = "; check the URL" if status < 400 or status in (404, 405) else ""
        failure = _Missing if status == 404 else RemoteFailure
        raise failure(f"{who} answered HTTP {status}{advice}")


@cache
def _certificates() -> ssl.SSLContext:
    """Load the certificates once, since that takes a good part of a recall's budget."""
    return httpx.create_ssl_context()
