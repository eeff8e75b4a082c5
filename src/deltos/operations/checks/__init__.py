"""What `status` reports. Each module here declares one or more `Check`s."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ..base import RequestContext


@dataclass(frozen=True, slots=True)
class Concern:
    message: str
    #: The command that mends it.
    fix: str | None = None


@dataclass(frozen=True, slots=True)
class Finding:
    #: Shown under the check's name. No record's text belongs here.
    facts: dict[str, Any] = field(default_factory=dict)
    concerns: list[Concern] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Check:
    name: str
    run: Callable[[RequestContext], Finding]


def check(name: str) -> Callable[[Callable[[RequestContext], Finding]], Check]:
    return lambda run: Check(name, run)
