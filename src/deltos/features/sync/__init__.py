"""Sharing a store: with other machines through PostgreSQL, and with RushDB."""
