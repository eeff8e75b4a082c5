"""PostgreSQL as the meeting point: one ordered log for each namespace."""
