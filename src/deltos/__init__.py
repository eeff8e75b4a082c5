"""Deltos: long-term memory for Hermes Agent, in one local SQLite file.

The names in `__all__` are the public API. Everything else is internal.

This directory is also the Hermes plugin: `register` hands a MemoryProvider to
`ctx.register_memory_provider`. Hermes imports it under another name and on every start, so
imports here are relative, and happen only when a name is used.
"""

from importlib import import_module

from .model.release import VERSION

TYPE_CHECKING = False  # A coding agent's hook has no time to import `typing`.
if TYPE_CHECKING:
    from typing import Any

    from .contrib.delivery.admission import Delivery, FileSink, HttpSink
    from .contrib.delivery.feed import Feed
    from .contrib.policies.commands import Registry
    from .interfaces.http.client import Client
    from .interfaces.python import Memory
    from .model import errors
    from .model.errors import DeltosError
    from .model.refs import Ref
    from .model.results import Item

__all__ = [
    "Client",
    "Delivery",
    "DeltosError",
    "Feed",
    "FileSink",
    "HttpSink",
    "Item",
    "Memory",
    "Ref",
    "Registry",
    "errors",
    "register",
]
__version__ = VERSION

_HOMES = {
    "Client": ".interfaces.http.client",
    "Delivery": ".contrib.delivery.admission",
    "Feed": ".contrib.delivery.feed",
    "FileSink": ".contrib.delivery.admission",
    "HttpSink": ".contrib.delivery.admission",
    "Registry": ".contrib.policies.commands",
    "DeltosError": ".model.errors",
    "Item": ".model.results",
    "Memory": ".interfaces.python",
    "Ref": ".model.refs",
}


def __getattr__(name: str) -> "Any":
    if name == "errors":
        return import_module(".model.errors", __name__)
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)


def register(ctx: "Any") -> None:
    """Hermes's entry point. Each call registers a new provider."""
    from .hosts.hermes.provider import register_with

    register_with(ctx)
