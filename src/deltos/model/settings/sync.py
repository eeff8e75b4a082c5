"""Settings for sharing between machines."""

from .core import Section


class SyncSettings(Section):
    pass
