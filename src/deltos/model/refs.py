"""Refs, and the ids that they are made of."""

import hashlib
import re
import secrets
import time
from typing import Self
from urllib.parse import unquote

from .errors import InvalidInput

DEFAULT_WORKSPACE = "default"
SHORT_LENGTH = 8
MAX_NAME_BYTES = 512

_RESERVED = re.compile(r"[%/@ ]")
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f\ud800-\udfff]")
_ALPHABET = b"0123456789abcdefghjkmnpqrstvwxyz" * 8


class TypedText(str):
    """A string with methods of its own. Pydantic and JSON treat it as the string that it is."""

    __slots__ = ()

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: object) -> object:
        from pydantic_core import core_schema

        return core_schema.no_info_after_validator_function(cls, core_schema.str_schema())


class Ref(TypedText):
    """One version of one record, written `workspace/record@version`."""

    __slots__ = ()

    @classmethod
    def of(cls, workspace: str, record: str, version: str) -> Self:
        return cls(f"{_escape(workspace)}/{_escape(record)}@{version}")

    @property
    def workspace(self) -> str:
        return unquote(self.partition("/")[0])

    @property
    def record(self) -> str:
        return unquote(self.partition("/")[2].rpartition("@")[0])

    @property
    def version(self) -> str:
        return self.rpartition("@")[2]

    @property
    def short(self) -> str:
        """The start of the version id, which is accepted wherever a ref is."""
        return self.version[:SHORT_LENGTH]


def split_ref(text: str) -> tuple[str | None, str, str | None]:
    """Return the workspace, name and version in `text`, of which only the name is required."""
    check_name(text, "a ref", limit=8 * MAX_NAME_BYTES)
    body, at, version = text.strip().partition("@")
    workspace, slash, name = body.partition("/")
    if not slash:
        return None, unquote(body), version if at else None
    return unquote(workspace), unquote(name), version if at else None


def check_name(name: str, what: str, limit: int = MAX_NAME_BYTES) -> str:
    """Return `name` if it can identify something, else say why it cannot."""
    if not name.strip():
        raise InvalidInput(f"{what} cannot be empty")
    if _UNPRINTABLE.search(name):
        raise InvalidInput(f"{what} cannot hold control characters: {name[:60]!r}")
    if len(name) * 4 > limit and len(name.encode()) > limit:
        raise InvalidInput(f"{what} is longer than {limit} bytes: {name[:40]!r}…")
    return name


def random_id(length: int = 16) -> str:
    """Return a random id, five bits a character, without letters that are easily misread."""
    return secrets.token_bytes(length).translate(_ALPHABET).decode()


def derived_id(seed: str) -> str:
    """Return an id that looks like a random one, and that every machine gets from this seed."""
    return hashlib.blake2b(seed.encode(), digest_size=16).digest().translate(_ALPHABET).decode()


def record_id(kind: str) -> str:
    """Return a new record id. It starts with the time, so that its index grows at one end."""
    return f"{kind}_{time.time_ns() // 1_000_000_000:08x}{random_id(12)}"


def _escape(part: str) -> str:
    return _RESERVED.sub(lambda match: f"%{ord(match[0]):02X}", part)
