"""Adapters between a host's conversations and files, and the session."""

TYPE_CHECKING = False  # A coding agent's hook loads this, and has no time for these imports.
if TYPE_CHECKING:
    from pathlib import Path

    from ..runtime.host import Host


def host_of(store: "Path") -> "Host":
    """Return the host that a store belongs to, judging by its path alone."""
    from .hermes.home import HermesHost, Home, ShellAwareHost

    home = Home.around(store.expanduser().absolute())
    return HermesHost(home) if home else ShellAwareHost()
