"""Settings for maintenance."""

from pydantic import Field

from .core import Section


class CurationSettings(Section):
    maintain_max_calls: int = Field(
        40, ge=1, le=10_000, description="Most model calls in one run of `maintain`"
    )
    maintain_max_changes: int = Field(
        25, ge=1, description="A plan that promotes or drops more facts than this waits for you"
    )
    maintain_every_turns: int | None = Field(
        None,
        ge=1,
        le=100_000,
        description="Also run a short maintenance in the background every N turns",
    )
