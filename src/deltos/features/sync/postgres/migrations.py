"""The `deltos` schema on the server. A migration is a numbered file, and never changes."""

from pathlib import Path

from ....model.errors import RemoteFailure
from .connection import Connection, Cursor

_SCRIPTS = sorted((Path(__file__).parent / "schema").glob("[0-9]*.sql"))
VERSION = len(_SCRIPTS)

_LOCK = int.from_bytes(b"DLTS")


def prepare(connection: Connection) -> None:
    """Create the schema or bring it up to date, in one transaction."""
    server = connection.address.server
    if connection.encoding not in ("UTF8", "SQL_ASCII"):
        raise RemoteFailure(
            f"the database {server} is encoded in {connection.encoding}, which cannot hold "
            "every language. Use one that was created with ENCODING 'UTF8'"
        )
    with connection.transaction() as cursor:
        if _version(cursor, server) == VERSION:
            return
        cursor.execute("SELECT pg_advisory_xact_lock(%s)", (_LOCK,))
        found = _version(cursor, server)
        if not found:
            # IF NOT EXISTS would still ask for the right to create a schema.
            if not cursor.execute("SELECT FROM pg_namespace WHERE nspname = 'deltos'").rowcount:
                cursor.execute("CREATE SCHEMA deltos")
            cursor.execute("CREATE TABLE deltos.migrations (version integer PRIMARY KEY)")
        for number, script in enumerate(_SCRIPTS[found:], found + 1):
            cursor.execute(script.read_bytes())
            cursor.execute("INSERT INTO deltos.migrations VALUES (%s)", (number,))


def _version(cursor: Cursor, server: str) -> int:
    listed = "SELECT FROM pg_tables WHERE schemaname = 'deltos' AND tablename = 'migrations'"
    if not cursor.execute(listed).rowcount:
        return 0
    [(found,)] = cursor.execute("SELECT coalesce(max(version), 0) FROM deltos.migrations")
    if found > VERSION:
        raise RemoteFailure(
            f"the schema in {server} has version {found}, from a newer Deltos; this one knows "
            f"up to {VERSION}. Upgrade Deltos on this machine"
        )
    return int(found)
