"""Honcho, over its HTTP API or from a SQLite export of its tables."""
