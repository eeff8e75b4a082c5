"""The rows of the shared log, and how the store's entries are packed into them.

Text has a column of its own, so that it can be redacted when it is forgotten.
"""

import hashlib
import json
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

from ...model.errors import InvalidInput
from ...model.events import Event
from ...model.people import Alias, Peer, SessionInfo
from ...model.refs import Ref, check_name
from ...store import interchange
from ...store.interchange import Entry, Key, Membership, Version

#: One transaction moves this many rows, and stops at the row that passes this size.
PAGE_ROWS = 2000
PAGE_BYTES = 4 << 20
ANY_CLOCK = (1 << 63) - 1
#: The body of a row that says that an alias, a peer or a pin is no more.
ABSENT = "null"

_TEXT_FIELDS = {
    Version: ("text", "details"),
    SessionInfo: ("title", "metadata_json"),
    Peer: ("display_name", "metadata_json"),
}
#: Release 0.1 would drop the details that it does not know, in a sync that is under way when its
#: namespace is upgraded. It cannot read content under this key, so it sets the row aside, and the
#: row is fetched again once that store has been migrated.
_FORMAT_2_CONTENT = "format2"
_FORMAT_1_DETAILS = frozenset(
    """category confidence valid_from valid_until observed_at aliases preconditions position
    searchable fingerprint metadata""".split()
)
_to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


class RowKind(StrEnum):
    """What a row of the log describes."""

    VERSION = "version"
    EVENT = "event"
    KEY = "key"
    SESSION = "session"
    MEMBER = "member"
    PEER = "peer"
    ALIAS = "alias"
    PIN = "pin"
    DROP = "drop"


class LogRow(NamedTuple):
    """One change in the log. Its first four fields are its id, so sending it twice adds it once."""

    kind: str
    key: str
    #: Tells apart the values of one key, or the incarnations of something that was made again.
    clock: int
    digest: str
    body: str
    content: str | None = None
    #: Given by the server.
    seq: int = 0
    batch: int = 0

    @property
    def label(self) -> str:
        return f"{self.kind[:20]} {self.key[:80]}"


class Redaction(NamedTuple):
    """A request to remove the text of one key's rows from the log, up to this clock."""

    kind: str
    key: str
    clock: int = ANY_CLOCK


@dataclass(slots=True)
class PushBatch:
    """The rows and redactions that one transaction sends."""

    #: The first changeset that it draws on, and the last that it completes.
    first: int
    through: int
    rows: list[LogRow] = field(default_factory=list)
    redactions: set[Redaction] = field(default_factory=set)
    withdraws: bool = False
    size: int = 0

    def add(self, row: LogRow) -> None:
        self.rows.append(row)
        self.size += len(row.body) + len(row.content or "")

    @property
    def is_full(self) -> bool:
        return max(len(self.rows), len(self.redactions)) >= PAGE_ROWS or self.size >= PAGE_BYTES


@dataclass(frozen=True, slots=True)
class Drop:
    """A version whose import was undone."""

    ref: Ref


#: What a row says. A pin is `True`, and whatever is no more is `None`.
RowValue = Entry | Drop | bool | None


def digest(text: str) -> str:
    return hashlib.blake2b(text.encode(errors="replace"), digest_size=12).hexdigest()


def body_of(value: Peer | Alias | bool | None) -> str:
    """Return the body of the row for a peer, alias or pin, which is `ABSENT` for `None`."""
    return _to_json(interchange.encode(value) if isinstance(value, Peer | Alias) else value)


def pack(entry: Entry, clock: int = 0) -> LogRow:
    """Turn an entry into a row, with its text in `content` and the rest in `body`."""
    body = interchange.encode(entry)
    words = {name: body.pop(name) for name in _TEXT_FIELDS.get(type(entry), ()) if name in body}
    if not _FORMAT_1_DETAILS.issuperset(words.get("details", ())):
        words = {_FORMAT_2_CONTENT: words}
    content = _to_json(words) if words else None
    # A session gains a title, and a membership a chat, without becoming another.
    variant = content if isinstance(entry, SessionInfo) else body.get("chat")
    kind, key = _identity(entry)
    return LogRow(
        kind.value, key, clock, digest(variant) if variant else "", _to_json(body), content
    )


def pack_drop(ref: Ref, incarnation: int) -> LogRow:
    return LogRow(RowKind.DROP.value, ref.version, incarnation, "", _to_json(ref))


def unpack(row: LogRow) -> RowValue:
    """Return what a row says. Raises `InvalidInput` if Deltos cannot have written it."""
    check_name(row.key, "its key", limit=2048)
    if not 0 <= row.clock < 1 << 62:
        raise InvalidInput("its clock is out of range")
    if row.body == ABSENT and row.kind in (RowKind.PEER, RowKind.ALIAS, RowKind.PIN):
        return None
    body = _parsed(row.body)
    if row.kind == RowKind.PIN and body is True:
        return True
    if row.kind == RowKind.DROP and isinstance(body, str) and Ref(body).version == row.key:
        return Drop(Ref(check_name(body, "its ref", limit=4096)))
    words = {"text": "", "display_name": row.key} if row.content is None else _parsed(row.content)
    if isinstance(words, dict):
        words = words.get(_FORMAT_2_CONTENT, words)
    if not (isinstance(body, dict) and isinstance(words, dict)):
        raise InvalidInput("its body or its content is not a JSON object")
    entry = interchange.decode(words | body)
    if _identity(entry) != (row.kind, row.key):
        raise InvalidInput("its body does not match its kind and key")
    return entry


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        raise InvalidInput("it is not JSON") from None


def _identity(entry: Entry) -> tuple[RowKind, str]:
    match entry:
        case Version():
            return RowKind.VERSION, entry.version
        case Event():
            return RowKind.EVENT, entry.id
        case Key():
            return RowKind.KEY, digest(entry.key)
        case SessionInfo():
            return RowKind.SESSION, entry.id
        case Membership():
            return RowKind.MEMBER, f"{entry.session} {entry.handle}"
        case Peer():
            return RowKind.PEER, entry.id
        case Alias():
            return RowKind.ALIAS, entry.alias
