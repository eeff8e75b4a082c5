"""The adapter for Hermes Agent: the provider, its tools, and installing it."""
