"""The `RUSHDB_` environment variables, which are those of `rushdb-hermes-memory`."""

import os
import re
from dataclasses import dataclass, field
from typing import Self
from urllib.parse import urlsplit

from ...model.errors import BadSettings

PREFIX = "rushdb:"

_DEFAULT_URL = "https://api.rushdb.com/api/v1"
_DEFAULT_EMBEDDING_URL = "https://api.openai.com/v1"
_KEY = re.compile(r"[!-~]+")


@dataclass(frozen=True, slots=True)
class Embedding:
    """An OpenAI-compatible service, for a RushDB that does not embed by itself."""

    url: str
    key: str = field(repr=False)
    model: str
    dimensions: int


@dataclass(frozen=True, slots=True)
class Account:
    url: str
    key: str = field(repr=False)
    salt: str = field(repr=False)
    embedding: Embedding | None = None

    @classmethod
    def from_environment(cls) -> Self:
        if os.environ.get("RUSHDB_ENGINE_URL") and not os.environ.get("RUSHDB_API_URL"):
            raise BadSettings(
                "RUSHDB_ENGINE_URL is set, but Deltos speaks RushDB's HTTP API and not the "
                "engine's protocol; set RUSHDB_API_URL"
            )
        url = _url("RUSHDB_API_URL", _DEFAULT_URL)
        return cls(
            (url if "/api/" in url else url.rstrip("/") + "/api/v1").rstrip("/"),
            _key("RUSHDB_API_KEY"),
            os.environ.get("RUSHDB_MEMORY_SCOPE_SALT", ""),
            _embedding(),
        )

    @property
    def name(self) -> str:
        return PREFIX + self.url


def _embedding() -> Embedding | None:
    key, model, dimensions = (
        os.environ.get(f"RUSHDB_EMBEDDING_{name}", "").strip()
        for name in ("API_KEY", "MODEL", "DIMENSIONS")
    )
    if not (key or model or dimensions):
        return None
    if not (key and model and re.fullmatch(r"[1-9][0-9]{0,5}", dimensions)):
        raise BadSettings(
            "set RUSHDB_EMBEDDING_API_KEY, RUSHDB_EMBEDDING_MODEL and RUSHDB_EMBEDDING_DIMENSIONS "
            "(a number) together, or none of them"
        )
    url = _url("RUSHDB_EMBEDDING_BASE_URL", _DEFAULT_EMBEDDING_URL).rstrip("/")
    return Embedding(url, _key("RUSHDB_EMBEDDING_API_KEY"), model, int(dimensions))


def _key(variable: str) -> str:
    key = os.environ.get(variable, "").strip()
    if not _KEY.fullmatch(key):
        problem = "holds characters that no key has" if key else "is not set"
        raise BadSettings(f"RushDB is turned on, but {variable} {problem}")
    return key


def _url(variable: str, default: str) -> str:
    url = os.environ.get(variable, "").strip() or default
    try:
        parts = urlsplit(url)
        is_sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_sound = False
    if not is_sound or not url.isprintable() or set(url) & set("@?# "):
        raise BadSettings(f"{variable} must be an http or https URL, without a password or a query")
    return url
