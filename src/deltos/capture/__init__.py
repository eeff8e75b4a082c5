"""Turning a conversation into records: cleaning, turns, undo, and the built-in memory mirror."""
