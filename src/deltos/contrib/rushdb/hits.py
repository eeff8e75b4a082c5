"""Checking what a search of RushDB answered."""

from dataclasses import dataclass
from datetime import datetime

from ...hosts.hermes.envelopes import clean
from ...model import time
from ...model.errors import InvalidInput
from ...model.refs import Ref, check_name
from .contract import REF, Copy, Json, Label, Scope, bounded


@dataclass(frozen=True, slots=True, kw_only=True)
class Hit:
    copy: Copy
    at: datetime
    #: A fact, or what the person said.
    text: str
    reply: str = ""
    session: str | None = None
    is_about_user: bool = True
    #: Set if a Deltos store put it there.
    ref: Ref | None = None


def read_hit(label: Label, scope: Scope, found: object) -> Hit | None:
    """`None` for a fact that is switched off. Raises `InvalidInput` for a malformed record."""
    if not isinstance(found, dict):
        raise InvalidInput("it is not a JSON object")
    if any(found.get(name) != value for name, value in scope.fields.items()):
        raise InvalidInput("it lies outside the scope that was searched")
    copy = Copy(label, _name(found, label.id_field), scope.participant)
    ref = Ref(_name(found, REF, limit=4096)) if found.get(REF) else None
    if label is Label.EPISODE:
        return Hit(
            copy=copy,
            at=_moment(found, "observedAt"),
            text=_words(found, "userText", "user"),
            reply=_words(found, "assistantText", "assistant"),
            session=_name(found, "externalSessionId"),
            ref=ref,
        )
    if found.get("active") is not True:
        return None
    if not (text := _words(found, "text", "assistant")):
        raise InvalidInput("its text is empty")
    at, about_user = _moment(found, "validFrom"), found.get("kind") != "memory"
    return Hit(copy=copy, at=at, text=text, is_about_user=about_user, ref=ref)


def _string(found: Json, name: str, default: str | None = None) -> str:
    value = found.get(name, default)
    if isinstance(value, int) and not isinstance(value, bool):
        return str(value)  # RushDB is asked to guess types, and may take "42" for a number
    if not isinstance(value, str):
        raise InvalidInput(f"its {name} is missing, or is not text")
    return value


def _name(found: Json, name: str, limit: int = 256) -> str:
    return check_name(_string(found, name), f"its {name}", limit)


def _words(found: Json, name: str, role: str) -> str:
    return clean(bounded(_string(found, name, "" if name == "assistantText" else None)), role)


def _moment(found: Json, name: str) -> datetime:
    try:
        moment = datetime.fromisoformat(_string(found, name))
    except ValueError:
        raise InvalidInput(f"its {name} is not a time") from None
    if not 1900 <= moment.year < 9000:
        raise InvalidInput(f"its {name} is out of range")
    return time.aware(moment)
