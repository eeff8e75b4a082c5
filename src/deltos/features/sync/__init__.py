"""Syncing a store with other machines through PostgreSQL, and with optional remotes."""
