"""Importing a part of Deltos that a static table names, when it is first needed."""

from importlib import import_module
from typing import Any

#: Hermes imports the package under another name.
_PACKAGE = __name__.rsplit(".", 2)[0]


def load(target: str) -> Any:
    """Return what `module:attribute` names, or the module alone, relative to this package."""
    module, _, attribute = target.partition(":")
    loaded = import_module(f"{_PACKAGE}.{module}")
    return getattr(loaded, attribute) if attribute else loaded
