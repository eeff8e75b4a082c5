"""The name under which the shims that release 0.1 installed load the provider."""

from ..hosts.hermes.provider import DeltosProvider, register_with

__all__ = ["DeltosProvider", "register_with"]
