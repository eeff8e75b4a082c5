"""Finding the parts that a package's modules declare, so that no list has to repeat them."""

import importlib
import pkgutil
from types import ModuleType
from typing import TypeVar

T = TypeVar("T")


def modules_of(package: str) -> list[ModuleType]:
    """The modules directly inside `package`, imported, in the order of their names."""
    found = pkgutil.iter_modules(importlib.import_module(package).__path__)
    return [importlib.import_module(f"{package}.{module.name}") for module in found]


def declared_in(package: str, kind: type[T]) -> list[T]:
    """Every module-level `kind` in those modules, once each."""
    values = (value for module in modules_of(package) for value in vars(module).values())
    return list({id(value): value for value in values if isinstance(value, kind)}.values())
