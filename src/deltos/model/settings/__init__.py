"""The settings in config.json. Each area declares its own; the file is one flat object."""

from .core import CoreSettings
from .curation import CurationSettings
from .sync import SyncSettings


class Settings(SyncSettings, CurationSettings, CoreSettings):
    """Every setting, with its default."""
