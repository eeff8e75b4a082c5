"""The name under which release 0.1's cron scripts and launchers load the command line."""

from ..interfaces.cli.main import main

__all__ = ["main"]
