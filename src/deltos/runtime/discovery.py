"""Finding the parts that a package's modules declare, so that no list has to repeat them."""

import importlib
import importlib.util
import pkgutil
import re
from pathlib import Path
from types import ModuleType
from typing import TypeVar

T = TypeVar("T")


def modules_of(package: str, holding: str | None = None) -> list[ModuleType]:
    """The modules directly inside `package`, imported, in the order of their names.

    With the pattern `holding`, a module whose source lacks it is left alone.
    """
    found = pkgutil.iter_modules(importlib.import_module(package).__path__)
    names = [f"{package}.{module.name}" for module in found]
    return [importlib.import_module(n) for n in names if not holding or _may_hold(n, holding)]


def declared_in(package: str, kind: type[T], holding: str | None = None) -> list[T]:
    """Every module-level `kind` in those modules, once each."""
    values = (value for module in modules_of(package, holding) for value in vars(module).values())
    return list({id(value): value for value in values if isinstance(value, kind)}.values())


def _may_hold(module: str, pattern: str) -> bool:
    spec = importlib.util.find_spec(module)
    if not (spec and spec.origin and spec.origin.endswith(".py")):
        return True
    return bool(re.search(pattern, Path(spec.origin).read_text(encoding="utf-8")))
