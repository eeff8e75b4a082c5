"""Every operation, by name. Importing this imports them all, so a turn never does."""

from functools import cache
from typing import Any

from ..model.errors import InvalidInput
from ..runtime.discovery import declared_in
from .base import Operation


@cache
def operations() -> dict[str, Operation[Any, Any]]:
    assert __package__
    return {each.name: each for each in declared_in(__package__, Operation)}


def find(name: str) -> Operation[Any, Any]:
    if name not in operations():
        raise InvalidInput(f"there is no operation {name!r}; `deltos --help` lists them")
    return operations()[name]
