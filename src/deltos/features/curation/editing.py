"""Who is answering a packet, and what came of it."""

from dataclasses import dataclass, field
from typing import Any

from ...model.people import ASSISTANT, OWNER
from ...model.settings import Settings


@dataclass(frozen=True, slots=True)
class Editor:
    settings: Settings
    by_model: bool = False
    #: Whether all that it saves needs the owner's approval.
    must_wait: bool = False
    #: Nobody is watching: every line needs a source, and a bold change waits.
    unattended: bool = False

    @property
    def author(self) -> str:
        return ASSISTANT if self.by_model else OWNER


@dataclass(frozen=True, slots=True)
class Outcome:
    #: The counts that hermes-local-memory reports.
    writes: dict[str, Any]
    #: The id under which the change waits for the owner, instead of being made.
    held: str | None = None
    #: What was left out or turned into a question, and why.
    skipped: list[str] = field(default_factory=list)
    #: Each link that was made between people, in words.
    links: list[str] = field(default_factory=list)
