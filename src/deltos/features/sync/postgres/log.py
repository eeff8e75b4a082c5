"""One namespace's log on the server: read it from a number on, or add to its end."""

import secrets
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from psycopg import errors

from ....model.errors import RemoteFailure
from ..bookmarks import Anchor, Marks
from . import migrations
from .connection import Connection, Cursor
from .rows import PAGE_BYTES, PAGE_ROWS, Parcel, Row, RowKind

_COLUMNS = "kind, key, clock, digest, body, content, seq, batch"
#: What the server says of one row, rather than of the connection or of itself.
_ABOUT_A_ROW = (
    errors.DataError,
    errors.IntegrityError,
    errors.ProgramLimitExceeded,
    errors.RaiseException,
    UnicodeError,
)


class LogRewound(Exception):
    """The log lacks a row that it once had: the server was restored, or the namespace removed."""


class Behind(Exception):
    """The log holds a withdrawal that the sender has not seen, and that may cover its rows."""


@dataclass(slots=True)
class Receipt:
    #: The log's last number before the parcel, and the last row that the parcel added.
    before: int
    last: Anchor | None = None
    added: int = 0
    refused: list[tuple[Row, str]] = field(default_factory=list)


class Log:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        migrations.prepare(connection)
        self._id = self._claim(connection.address.namespace)

    def read(self, marks: Marks) -> list[Row]:
        """The next rows after those received, up to a page's count and size."""
        with self._connection.transaction() as cursor:
            self._require(cursor, marks.anchor)
            cursor.execute(
                f"""SELECT {_COLUMNS}
                    FROM (SELECT *, sum(octet_length(body) + coalesce(octet_length(content), 0))
                                    OVER (ORDER BY seq ROWS BETWEEN UNBOUNDED PRECEDING
                                                                AND 1 PRECEDING) AS earlier
                          FROM (SELECT * FROM deltos.log WHERE namespace = %s AND seq > %s
                                ORDER BY seq LIMIT %s) AS page) AS sized
                    WHERE coalesce(earlier, 0) < %s
                    ORDER BY seq""",
                (self._id, marks.received, PAGE_ROWS, PAGE_BYTES),
            )
            return [Row(*row) for row in cursor.fetchall()]

    def versions(self, ids: Collection[str]) -> list[Row]:
        with self._connection.transaction() as cursor:
            cursor.execute(
                f"""SELECT {_COLUMNS} FROM deltos.log
                    WHERE namespace = %s AND key = ANY(%s) AND kind = %s ORDER BY seq""",
                (self._id, list(ids), RowKind.VERSION.value),
            )
            return [Row(*row) for row in cursor.fetchall()]

    def append(self, parcel: Parcel, marks: Marks) -> Receipt:
        """Add the rows that are not there yet, and blank what the parcel names, all or nothing."""
        with self._connection.transaction() as cursor:
            locked = cursor.execute(
                "SELECT withdrawn FROM deltos.namespaces WHERE id = %s FOR NO KEY UPDATE",
                (self._id,),
            ).fetchone()
            if locked is None:
                raise RemoteFailure("the namespace was removed during the sync; sync again")
            self._require(cursor, marks.anchor)
            [(head,)] = cursor.execute(
                "SELECT coalesce(max(seq), 0) FROM deltos.log WHERE namespace = %s", (self._id,)
            )
            if min(locked[0], head) > marks.received:
                raise Behind
            receipt = Receipt(head)
            if parcel.rows:
                self._insert_or_refuse(cursor, parcel.rows, receipt)
            if parcel.blanks:
                cursor.execute(
                    """UPDATE deltos.log l SET content = NULL
                       FROM unnest(%s::text[], %s::text[], %s::bigint[]) AS b (kind, key, clock)
                       WHERE l.namespace = %s AND l.key = b.key AND l.kind = b.kind
                         AND l.clock <= b.clock AND l.content IS NOT NULL""",
                    (*_by_column(parcel.blanks), self._id),
                )
            if receipt.last and parcel.withdraws:
                cursor.execute(
                    "UPDATE deltos.namespaces SET withdrawn = %s WHERE id = %s",
                    (receipt.last.seq, self._id),
                )
        return receipt

    def _insert_or_refuse(self, cursor: Cursor, rows: Sequence[Row], receipt: Receipt) -> None:
        """Halve what the server refuses until the rows at fault stand alone."""
        try:
            with cursor.connection.transaction():
                self._insert(cursor, rows, receipt)
        except _ABOUT_A_ROW as error:
            if len(rows) == 1:  # The server's own message might quote the row.
                receipt.refused.append((rows[0], f"PostgreSQL refuses it: {type(error).__name__}"))
                return
            self._insert_or_refuse(cursor, rows[: len(rows) // 2], receipt)
            self._insert_or_refuse(cursor, rows[len(rows) // 2 :], receipt)

    def _insert(self, cursor: Cursor, rows: Sequence[Row], receipt: Receipt) -> None:
        head, batch = receipt.last.seq if receipt.last else receipt.before, secrets.randbits(63)
        [(added, last)] = cursor.execute(
            """WITH added AS (
                   INSERT INTO deltos.log
                   SELECT %s, %s + place, %s, kind, key, clock, digest, body, content
                   FROM unnest(%b::text[], %b::text[], %b::bigint[],
                               %b::text[], %b::text[], %b::text[])
                        WITH ORDINALITY AS new (kind, key, clock, digest, body, content, place)
                   ON CONFLICT (namespace, key, kind, clock, digest) DO NOTHING
                   RETURNING seq)
               SELECT count(*), max(seq) FROM added""",
            (self._id, head, batch, *_by_column(rows)[:6]),
        )
        if added:
            receipt.last = Anchor(last, batch)
            receipt.added += added

    def _require(self, cursor: Cursor, anchor: Anchor) -> None:
        present = "SELECT FROM deltos.log WHERE namespace = %s AND seq = %s AND batch = %s"
        if anchor.seq and not cursor.execute(present, (self._id, *anchor)).rowcount:
            raise LogRewound

    def _claim(self, namespace: str) -> int:
        """The namespace's number. A new one belongs to the role that first names it."""
        find = "SELECT id FROM deltos.namespaces WHERE name = %s AND pg_has_role(owner, 'MEMBER')"
        claim = "INSERT INTO deltos.namespaces (name) VALUES (%s) ON CONFLICT DO NOTHING"
        with self._connection.transaction() as cursor:
            found = cursor.execute(find, (namespace,)).fetchone()
            if found is None:
                cursor.execute(claim, (namespace,))
                found = cursor.execute(find, (namespace,)).fetchone()
        if found is None:
            raise RemoteFailure(
                f"the namespace {namespace!r} belongs to another database role. Connect as that "
                "role, or choose another with --namespace or the setting postgres_namespace"
            )
        return int(found[0])


def _by_column(rows: Collection[Sequence[Any]]) -> list[list[Any]]:
    return [list(column) for column in zip(*rows, strict=True)]
