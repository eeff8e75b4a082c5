"""The JSON form in which a store's contents travel: in an export, and between machines.

`encode` makes one JSON object of an entry, `decode` checks one, and `apply` takes it into a
changeset. Entries may arrive in any order, except that a key goes before the events that use
it. Local ids, states and the journal never travel, and neither does forgotten text.
"""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, replace
from datetime import datetime
from functools import cache, lru_cache
from typing import Any

from pydantic import TypeAdapter, ValidationError

from ..model.errors import InvalidInput
from ..model.events import Event
from ..model.people import Alias, Audience, Peer, SessionInfo
from ..model.records import (
    MAX_PARENTS,
    MAX_TEXT_BYTES,
    NO_DETAILS,
    Content,
    Details,
    Parent,
    Record,
    VersionState,
)
from ..model.refs import Ref, check_name
from ..model.time import aware, from_micros, iso, to_micros
from ..text.folding import storable
from . import ledger, rows
from .changeset import Changeset
from .gate import Gate

#: Of exports and PostgreSQL namespaces. It is raised when a reader of the earlier form would
#: misread the new one, or drop part of it. Every earlier form is still read.
FORMAT = 2

Json = dict[str, Any]


@dataclass(frozen=True, slots=True, kw_only=True)
class Version(Content):
    """A record's version, with its place among the others."""

    name: str
    version: str
    written: datetime
    basis: str | None = None  # where it is not the version itself
    parents: tuple[Parent, ...] = ()
    replaces: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Membership:
    """A person's part in a session."""

    session: str
    handle: str
    role: str
    joined_at: datetime
    chat: Audience | None = None  # the group that it opens


@dataclass(frozen=True, slots=True)
class Key:
    """The key with which the fingerprints in a store's events were made."""

    key: str


Entry = Version | Event | Peer | Alias | SessionInfo | Membership | Key

_TYPES: dict[str, type] = {
    "version": Version,
    "event": Event,
    "peer": Peer,
    "alias": Alias,
    "session": SessionInfo,
    "member": Membership,
    "key": Key,
}
_NAMES = {kind: name for name, kind in _TYPES.items()}
_CONTENT = [field.name for field in fields(Content)]
#: These fields identify something. Any other string is free text.
_IDS = frozenset(
    """id name version basis workspace author subject observer role session source handle
    alias peer_id profile_id key old new""".split()
)
#: These hold the same few values in version after version.
_RECURRING = frozenset("workspace kind status author audience role session source".split())


def version_of(gate: Gate, record: Record) -> Version:
    """Return `record` as it is exported. A forgotten one has a fingerprint and no content.

    This is ungated: the caller decides who may have it.
    """
    if record.state is VersionState.FORGOTTEN:
        fingerprint = gate.tombstones.fingerprint(record)
        record = replace(record, text="", details=Details(fingerprint=fingerprint))
    return Version(
        **{name: getattr(record, name) for name in _CONTENT},
        name=record.name,
        version=record.version,
        written=record.written,
        basis=None if record.basis == record.version else record.basis,
        parents=rows.parents(gate._db, record),
        replaces=rows.replaced_by(gate._db, record),
    )


def session_of(gate: Gate, session: SessionInfo) -> SessionInfo:
    """Return `session` as it is exported, without a title that may repeat forgotten words."""
    if session.title or session.metadata_json != "{}":
        forgotten = "SELECT 1 FROM versions WHERE session = ? AND standing = 3"
        if gate._db.execute(forgotten, (session.id,)).fetchone():
            return replace(session, title=None, metadata_json="{}")
    return session


def memberships(
    gate: Gate, *, session: str | None = None, handle: str | None = None
) -> list[Membership]:
    """Return all memberships, or only those of a session or of a handle."""
    given = {k: v for k, v in (("session", session), ("handle", handle)) if v is not None}
    where = " AND ".join(f"{column} = ?" for column in given) or "1"
    found = gate._db.execute(f"SELECT * FROM members WHERE {where}", tuple(given.values()))
    return [
        Membership(id_, member, role, from_micros(at), chat and Audience(chat))
        for id_, member, role, at, chat in found
    ]


def all_versions(gate: Gate) -> Iterator[Record]:
    """Yield every version in the order of writing. The caller decides who may have them."""
    found = gate._db.execute(f"SELECT {rows.COLUMNS} FROM versions ORDER BY id")
    return map(rows.to_record, found)


def workspaces(gate: Gate) -> list[str]:
    """Return the workspaces that hold anything besides messages."""
    found = gate._db.execute("SELECT DISTINCT workspace FROM versions WHERE kind <> 'message'")
    return [workspace for (workspace,) in found]


def keys(gate: Gate) -> list[Key]:
    return [Key(key) for key in gate.tombstones.keys]


def encode(entry: Entry) -> Json:
    """Return an entry as a JSON object with a `type`, ISO 8601 times, and no nulls."""
    body: Json = {"type": _NAMES[type(entry)]}
    if isinstance(entry, Event):
        return {**body, **json.loads(entry.to_json()), "at": iso(from_micros(entry.at))}
    for field in fields(entry):
        value = getattr(entry, field.name)
        if isinstance(value, Details):
            value = json.loads(rows.dump_details(value) or "null")
        elif isinstance(value, tuple):
            value = [_link(each) if isinstance(each, Parent) else each for each in value] or None
        if value is not None:
            body[field.name] = iso(value) if isinstance(value, datetime) else value
    return body


def decode(body: object) -> Entry:
    """Parse an entry, ignoring unknown keys. Raises `InvalidInput`, naming the field."""
    name = body.get("type") if isinstance(body, Mapping) else None
    if not (isinstance(body, Mapping) and isinstance(name, str) and name in _TYPES):
        raise InvalidInput(f"an entry is an object whose type is one of {', '.join(_TYPES)}")
    try:
        if name == "event":
            body = {**body, "at": to_micros(_adapter(datetime).validate_python(body.get("at")))}
        elif name == "version" and "details" not in body:
            body = {**body, "details": NO_DETAILS}  # Pydantic would make a deep copy of it.
        entry: Entry = _checked(_adapter(_TYPES[name]).validate_python(body))
    except ValidationError as error:
        first = error.errors()[0]
        field = ".".join(map(str, first["loc"])) or "at"
        raise InvalidInput(f"{field} of this {name}: {first['msg']}") from error
    except OverflowError as error:
        raise InvalidInput(f"a time of this {name} is out of range") from error
    return entry


def apply(change: Changeset, entry: Entry) -> bool:
    """Take `entry` in, and say whether it was news.

    A peer or alias overwrites the one of its name, so the caller settles such conflicts first.
    """
    people, writer = change.gate.people, change.people
    match entry:
        case Version():
            return change.insert_remote(_record(entry), entry.parents, entry.replaces) is not None
        case Event():
            is_new = ledger.stored_event(change._db, entry.id) is None
            change.apply_event(entry)
        case Peer():
            is_new = people.peer_row(entry.id) != entry
            writer.put_peer(entry)
        case Alias():
            is_new = people.alias(entry.alias) != entry
            writer.put_alias(entry)
        case SessionInfo():
            is_new = writer.open_session(entry)
        case Membership(session, handle, role, joined_at, chat):
            is_new = writer.join(session, handle, chat or Audience.person(handle), role, joined_at)
        case Key(key):
            is_new = key not in change.tombstones.keys
            change.tombstones.add_key(key)
    return is_new


def _link(parent: Parent) -> Json:
    return {"ref": parent.ref, "relation": parent.relation}


def _record(version: Version) -> Record:
    return Record(
        **{name: getattr(version, name) for name in _CONTENT},
        id=0,
        name=version.name,
        version=version.version,
        basis=version.basis or version.version,
        written=version.written,
        state=VersionState.CURRENT,
        derived=False,
    )


@cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


@cache
def _field_names(kind: type) -> list[str]:
    return [field.name for field in fields(kind)]


def _checked(value: Any) -> Any:
    """Check the limits that types cannot express, and return `value` with its times in UTC."""
    changed = {}
    for name in _field_names(value.__class__):
        item = getattr(value, name)
        if item is None:
            continue
        if isinstance(item, str):
            (_check_recurring if name in _RECURRING else _check_string)(name, item)
        elif isinstance(item, datetime):
            if not 1900 <= item.year < 9000:
                raise InvalidInput(f"{name} must be between the years 1900 and 8999")
            if item.utcoffset() is None or item.utcoffset():
                changed[name] = aware(item)
        elif isinstance(item, Details) and item is not NO_DETAILS:
            changed[name] = _checked(item)
        elif isinstance(item, tuple) and name != "span":
            _check_each(name, item)
        elif isinstance(item, float) and item - item != 0:
            raise InvalidInput(f"{name} must be a finite number")
    return replace(value, **changed) if changed else value


def _check_each(name: str, items: tuple[Any, ...]) -> None:
    if name == "parents" and len(items) > MAX_PARENTS:
        raise InvalidInput(f"{len(items)} parents were given; the limit is {MAX_PARENTS}")
    for item in items:
        if isinstance(item, str):
            _check_string(name, item)
        elif isinstance(item, tuple):
            _check_each(name, item)
        else:
            _checked(item)


def _check_string(name: str, text: str) -> None:
    if name == "text":
        if len(text.encode(errors="replace")) > MAX_TEXT_BYTES:
            raise InvalidInput(f"the text is longer than {MAX_TEXT_BYTES:,} bytes")
    elif name in _IDS and text:
        check_name(text, name)
    elif name in ("id", "name", "version", "workspace", "alias", "peer_id", "handle", "key"):
        raise InvalidInput(f"{name} cannot be empty")
    elif storable(text) != text:
        raise InvalidInput(f"{name} holds a NUL or half of a surrogate pair")
    elif isinstance(text, Audience):
        Audience.parse(text)
    elif isinstance(text, Ref) and not (text.record and text.version):
        raise InvalidInput(f"{str(text)[:60]!r} is not a whole ref")


_check_recurring = lru_cache(maxsize=256, typed=True)(_check_string)
