"""The records that `rushdb-hermes-memory` writes, and how their ids are made."""

import hashlib
import json
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Any, Self

from ...hosts.hermes.platforms import LOCAL_PLATFORMS
from ...model.people import Audience
from ...model.time import iso

MAX_TEXT = 6000
MAX_QUERY = 4000
PARTICIPANT = "participantScopeHash"
#: Deltos's one addition to a record: the ref that it stands for.
REF = "deltosRef"

Json = dict[str, Any]

_IN_EVERY_ID = ("schemaVersion", "eventType", "runtime", "agentId", "profileId", "sourceEventId")


class Label(StrEnum):
    EPISODE = "EPISODE"
    FACT = "MEMORY_FACT"

    @property
    def id_field(self) -> str:
        return "eventId" if self is Label.EPISODE else "factId"

    @property
    def searched_field(self) -> str:
        return "summary" if self is Label.EPISODE else "text"


_IN_THE_ID = {
    Label.EPISODE: (*_IN_EVERY_ID, "externalSessionId", "turnIndex", "userText", "assistantText"),
    Label.FACT: (*_IN_EVERY_ID, PARTICIPANT, "subjectKey", "kind", "text"),
}


@dataclass(frozen=True, slots=True)
class Scope:
    """Whose records these are. Every search and every deletion is confined to one."""

    profile: str
    participant: str

    @classmethod
    def of(cls, audience: Audience, platform: str | None, profile: str, salt: str) -> Self:
        """A group has a scope of its own, so that nothing private is ever searched from it."""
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
class Copy:
    """What names one record in RushDB."""

    label: Label
    id: str
    participant: str


@dataclass(frozen=True, slots=True)
class Document:
    label: Label
    data: Json

    @property
    def copy(self) -> Copy:
        return Copy(self.label, self.data[self.label.id_field], self.data[PARTICIPANT])


def bounded(text: str, limit: int = MAX_TEXT) -> str:
    text = text.replace("\x00", "").strip()
    return text if len(text) <= limit else text[:limit] + "…"


def episode(
    scope: Scope, session: str, index: int, said: str, reply: str, at: datetime, *, direct: bool
) -> Document:
    said, reply = bounded(said), bounded(reply)
    data = {
        "eventType": "episode",
        "externalSessionId": session,
        "sourceEventId": "",
        "turnIndex": index,
        "userText": said,
        "assistantText": reply,
        "summary": bounded(f"User: {said}\nAssistant: {reply}"),
        "conversationKind": "direct" if direct else "group",
        "trustClass": "mixed",
        "originClass": "conversation",
        "observedAt": iso(at.replace(microsecond=0)),
        "provenance": "hermes:sync_turn",
    }
    return _document(Label.EPISODE, scope, data)


def fact(
    scope: Scope, session: str, target: str, text: str, at: datetime, *, action: str
) -> Document:
    data = {
        "eventType": "fact",
        "text": bounded(text),
        "kind": target,
        "subjectKey": target,
        "confidence": 1.0,
        "active": True,
        "sourceEventId": session,
        "validFrom": iso(at.replace(microsecond=0)),
        "trustClass": "trusted",
        "provenance": f"hermes:memory_write:{action}",
    }
    return _document(Label.FACT, scope, data)


def _document(label: Label, scope: Scope, own: Json) -> Document:
    data = {"schemaVersion": 1, "runtime": "hermes", "visibility": "participant"}
    data |= scope.fields | own
    named = {name: data[name] for name in _IN_THE_ID[label]}
    stable = json.dumps(named, ensure_ascii=False, sort_keys=True, separators=(",", ":"))
    return Document(label, data | {label.id_field: _sha256(stable)})


def _sha256(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()
