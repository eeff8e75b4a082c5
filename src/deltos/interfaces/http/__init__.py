"""The HTTP API, its client and the inspector. Only the client works without the `server` extra."""
