"""The named values that a store keeps about itself."""

from sqlite3 import Connection


def get(db: Connection, key: str) -> str | None:
    row = db.execute("SELECT value FROM meta WHERE key = ?", (key,)).fetchone()
    return row[0] if row else None


def require(db: Connection, key: str) -> str:
    """Return a value that every store has from its creation."""
    return str(db.execute("SELECT value FROM meta WHERE key = ?", (key,)).fetchone()[0])


def put(db: Connection, key: str, value: str | None) -> None:
    """Set a value, or remove it with `None`."""
    if value is None:
        db.execute("DELETE FROM meta WHERE key = ?", (key,))
    else:
        db.execute("INSERT OR REPLACE INTO meta VALUES (?, ?)", (key, value))
