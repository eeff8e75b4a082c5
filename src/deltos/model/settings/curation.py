"""Settings for maintenance."""

from .core import Section


class CurationSettings(Section):
    pass
