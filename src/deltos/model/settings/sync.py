"""Settings for sharing between machines."""

import re

from pydantic import Field

from .core import Section

_BEFORE_HOST = re.compile(r"^([^:]*://[^:]*:).*@", re.DOTALL)
_AS_PARAMETER = re.compile(r"(password\s*=).*", re.DOTALL | re.IGNORECASE)


class SyncSettings(Section):
    # Checked where it is used: a wrong URL must not take local memory down with it.
    postgres_url: str | None = Field(
        None, repr=False, description="Share this memory through the PostgreSQL at this URL"
    )
    postgres_namespace: str | None = Field(
        None, description="Its name in that database; by default the Hermes profile's name"
    )
    sync_interval: int = Field(
        60, ge=1, le=86_400, description="Seconds between exchanges while nothing is said"
    )
    rushdb: bool = Field(
        False, description="Copy turns and facts to the RushDB at RUSHDB_API_URL, and recall there"
    )


def without_password(url: str) -> str:
    """`url` as it may be shown, even if it is malformed. In doubt, too much is hidden."""
    if "://" not in url:
        return "***"
    return _AS_PARAMETER.sub(r"\1***", _BEFORE_HOST.sub(r"\1***@", url))
