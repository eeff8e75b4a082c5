"""Syncing through PostgreSQL, which keeps one ordered log for each namespace.

This is the only module that imports psycopg. It holds a connection that cannot hang, the server's
migrations, the log's SQL, and the loop that pulls and pushes.
"""

import os
import secrets
import socket
import threading
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import psycopg
from psycopg import errors
from psycopg.conninfo import conninfo_to_dict

from ...model.errors import InvalidInput, RemoteFailure
from ...store import interchange, sync_state
from ...store.store import Store
from ...store.sync_state import Anchor, DeadLetter, Direction, SyncPosition
from ...text.quoting import one_line, shorten
from .log_rows import PAGE_BYTES, PAGE_ROWS, LogRow, PushBatch, RowKind
from .pull import apply_page
from .push import Outbox
from .remotes import BAD_POSTGRES_URL, Checkpoint, PostgresRemote, Progress, SyncResult, no_progress

Cursor = psycopg.Cursor[tuple[Any, ...]]

CONNECT_SECONDS = 10
#: For one transaction, which moves a few megabytes at most.
ANSWER_SECONDS = 60.0

#: A client that vanishes with a namespace's lock loses it well before the others give up.
_LIMITS = """SELECT set_config('idle_in_transaction_session_timeout', '30s', true),
                    set_config('statement_timeout', '55s', true)"""


def _url_fault(remote: PostgresRemote) -> InvalidInput:
    known = {option.keyword.decode() for option in psycopg.pq.Conninfo.get_defaults()}
    if unknown := [name[:40] for name in remote.parameters if name not in known]:
        return InvalidInput(
            f"PostgreSQL has no connection parameter {unknown[0]!r}; take it out of the URL"
        )
    return InvalidInput(BAD_POSTGRES_URL)


class PostgresConnection:
    """A connection that cannot hang, and whose every failure is a plain `RemoteFailure`.

    Use it in a `with` block. It keeps no state on the server, so a pooler may sit between.
    """

    def __init__(self, remote: PostgresRemote) -> None:
        self.remote = remote
        self._timed_out = False
        try:
            given = conninfo_to_dict(remote.url)
        except (psycopg.Error, UnicodeError):
            raise _url_fault(remote) from None  # libpq's own message quotes the URL
        options: dict[str, Any] = {"application_name": "deltos"}
        if "PGCONNECT_TIMEOUT" not in os.environ:
            options["connect_timeout"] = CONNECT_SECONDS
        options |= {**given, "client_encoding": "UTF8"}
        try:
            self._connection = psycopg.connect(prepare_threshold=None, **options)
        except (psycopg.Error, UnicodeError) as error:
            raise self._failure(f"could not be reached: {_cause(error)}") from None
        # Under a stricter default, waiting for the namespace's lock would end in an error.
        self._connection.isolation_level = psycopg.IsolationLevel.READ_COMMITTED
        self._connection.autocommit = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._connection.close()

    @property
    def encoding(self) -> str | None:
        return self._connection.info.parameter_status("server_encoding")

    @contextmanager
    def transaction(self) -> Iterator[Cursor]:
        """Open a transaction, which commits unless the block raises or the server stalls."""
        watchdog = threading.Timer(ANSWER_SECONDS, self._hang_up)
        watchdog.daemon = True
        watchdog.start()
        try:
            with self._connection.transaction(), self._connection.cursor() as cursor:
                cursor.execute(_LIMITS)
                yield cursor
        except psycopg.Error as error:
            raise self._failure(self._explain(error)) from None
        finally:
            watchdog.cancel()

    def _hang_up(self) -> None:
        """Shut the socket, since libpq has no timeout for a frozen but connected server."""
        self._timed_out = True
        with (
            suppress(OSError, psycopg.Error),
            socket.fromfd(
                self._connection.fileno(), socket.AF_INET, socket.SOCK_STREAM
            ) as duplicate,
        ):
            duplicate.shutdown(socket.SHUT_RDWR)

    def _explain(self, error: psycopg.Error) -> str:
        if self._timed_out:
            return f"did not answer within {ANSWER_SECONDS:.0f} seconds"
        if isinstance(error, errors.ReadOnlySqlTransaction):
            return "is read-only, so local changes wait here"
        if isinstance(error, errors.InsufficientPrivilege):
            return (
                f"refuses this role: {_cause(error)}. The first sync needs CREATE on the "
                "database; every other role needs `GRANT USAGE ON SCHEMA deltos TO ROLE`"
            )
        if isinstance(error, errors.UndefinedTable | errors.UndefinedColumn):
            return f"has a schema `deltos` that is not as Deltos made it: {_cause(error)}"
        if self._connection.closed:
            return f"was lost: {_cause(error)}"
        return f"failed: {_cause(error)}"

    def _failure(self, problem: str) -> RemoteFailure:
        if password := self.remote.password:
            problem = problem.replace(f'"{password}"', '"***"')  # where it is the user's name too
        return RemoteFailure(f"PostgreSQL at {self.remote.server} {problem}")


def _cause(error: Exception) -> str:
    """Return only an error's first line, since the server's details may quote a row."""
    primary = error.diag.message_primary if isinstance(error, psycopg.Error) else None
    line = (primary or str(error)).strip().partition("\n")[0]
    return shorten(one_line(line.rpartition(" failed: ")[2].removeprefix("FATAL:").strip()), 200)


#: A migration is a numbered file, and never changes.
_SCRIPTS = sorted((Path(__file__).parent / "postgres_schema").glob("[0-9]*.sql"))
#: Raised only by a script that earlier releases cannot work with, in any namespace.
SCHEMA_VERSION = 1

_MIGRATION_LOCK = int.from_bytes(b"DLTS")


def _migrate(connection: PostgresConnection) -> None:
    """Create the schema or bring it up to date, in one transaction."""
    server = connection.remote.server
    if connection.encoding not in ("UTF8", "SQL_ASCII"):
        raise RemoteFailure(
            f"the database {server} is encoded in {connection.encoding}, which cannot hold "
            "every language. Use one that was created with ENCODING 'UTF8'"
        )
    with connection.transaction() as cursor:
        if _scripts_applied(cursor, server) >= len(_SCRIPTS):
            return
        cursor.execute("SELECT pg_advisory_xact_lock(%s)", (_MIGRATION_LOCK,))
        applied = _scripts_applied(cursor, server)
        if not applied:
            # IF NOT EXISTS would still ask for the right to create a schema.
            if not cursor.execute("SELECT FROM pg_namespace WHERE nspname = 'deltos'").rowcount:
                cursor.execute("CREATE SCHEMA deltos")
            cursor.execute("CREATE TABLE deltos.migrations (version integer PRIMARY KEY)")
            cursor.execute("INSERT INTO deltos.migrations VALUES (%s)", (SCHEMA_VERSION,))
        for number, script in enumerate(_SCRIPTS[applied:], applied + 1):
            try:
                cursor.execute(script.read_bytes())
            except errors.InsufficientPrivilege:
                if not applied:
                    raise
                raise RemoteFailure(
                    f"the schema in {server} needs an upgrade that only the role that created it "
                    "can make. Sync any namespace once as that role, with this version of Deltos; "
                    "until then, local changes wait here"
                ) from None
            if number > 1:
                cursor.execute("INSERT INTO deltos.revisions VALUES (%s)", (number,))


def _scripts_applied(cursor: Cursor, server: str) -> int:
    """Count the scripts that the schema has had. Raises if this release cannot work with it."""
    listed = cursor.execute("SELECT tablename::text FROM pg_tables WHERE schemaname = 'deltos'")
    tables = {name for (name,) in listed}
    if "migrations" not in tables:
        return 0
    [(found,)] = cursor.execute("SELECT coalesce(max(version), 0) FROM deltos.migrations")
    if found > SCHEMA_VERSION:
        raise RemoteFailure(
            f"the schema in {server} has version {found}, from a newer Deltos; this one knows "
            f"up to {SCHEMA_VERSION}. Upgrade Deltos on this machine"
        )
    if "revisions" in tables:
        [(found,)] = cursor.execute("SELECT max(script) FROM deltos.revisions")
    return int(found)


_COLUMNS = "kind, key, clock, digest, body, content, seq, batch"
#: What the server says of one row, rather than of the connection or of itself.
_ROW_ERRORS = (
    errors.DataError,
    errors.IntegrityError,
    errors.ProgramLimitExceeded,
    errors.RaiseException,
    UnicodeError,
)


class LogRewound(Exception):
    """The log lacks a row that it once had: the server was restored, or the namespace removed."""


class UnseenWithdrawal(Exception):
    """The log holds a withdrawal that the sender has not seen, and that may cover its rows."""


@dataclass(slots=True)
class AppendResult:
    """What the server added of one batch, and the rows that it refused."""

    #: The log's last number before the batch, and the last row that the batch added.
    before: int
    last: Anchor | None = None
    added: int = 0
    refused: list[tuple[LogRow, str]] = field(default_factory=list)


class PostgresLog:
    """One namespace's log on the server.

    Opening it migrates the schema, claims the name, and raises the namespace to this release's
    format, after which earlier releases can no longer sync it.
    """

    def __init__(self, connection: PostgresConnection) -> None:
        self._connection = connection
        _migrate(connection)
        self._id = self._claim(connection.remote.namespace)

    def read(self, position: SyncPosition) -> list[LogRow]:
        """Return the next rows after those received, up to a page's count and size."""
        with self._connection.transaction() as cursor:
            self._require_anchor(cursor, position.anchor)
            cursor.execute(
                f"""SELECT {_COLUMNS}
                    FROM (SELECT *, sum(octet_length(body) + coalesce(octet_length(content), 0))
                                    OVER (ORDER BY seq ROWS BETWEEN UNBOUNDED PRECEDING
                                                                AND 1 PRECEDING) AS earlier
                          FROM (SELECT * FROM deltos.log WHERE namespace = %s AND seq > %s
                                ORDER BY seq LIMIT %s) AS page) AS sized
                    WHERE coalesce(earlier, 0) < %s
                    ORDER BY seq""",
                (self._id, position.received, PAGE_ROWS, PAGE_BYTES),
            )
            page = [LogRow(*row) for row in cursor.fetchall()]
            # Asked last, so that an upgrade is seen whenever a row that followed it was.
            query = "SELECT format FROM deltos.namespaces WHERE id = %s"
            if page and (found := cursor.execute(query, (self._id,)).fetchone()):
                _require_known_format(found[0])
            return page

    def versions(self, ids: Collection[str]) -> list[LogRow]:
        """Return the rows of these versions, wherever they are in the log."""
        with self._connection.transaction() as cursor:
            cursor.execute(
                f"""SELECT {_COLUMNS} FROM deltos.log
                    WHERE namespace = %s AND key = ANY(%s) AND kind = %s ORDER BY seq""",
                (self._id, list(ids), RowKind.VERSION.value),
            )
            return [LogRow(*row) for row in cursor.fetchall()]

    def append(self, batch: PushBatch, position: SyncPosition) -> AppendResult:
        """Add the rows that are not there yet and apply the redactions, all or nothing."""
        with self._connection.transaction() as cursor:
            locked = cursor.execute(
                "SELECT withdrawn FROM deltos.namespaces WHERE id = %s FOR NO KEY UPDATE",
                (self._id,),
            ).fetchone()
            if locked is None:
                raise RemoteFailure("the namespace was removed during the sync; sync again")
            self._require_anchor(cursor, position.anchor)
            [(head,)] = cursor.execute(
                "SELECT coalesce(max(seq), 0) FROM deltos.log WHERE namespace = %s", (self._id,)
            )
            if min(locked[0], head) > position.received:
                raise UnseenWithdrawal
            result = AppendResult(head)
            if batch.rows:
                self._insert_or_refuse(cursor, batch.rows, result)
            if batch.redactions:
                cursor.execute(
                    """UPDATE deltos.log l SET content = NULL
                       FROM unnest(%s::text[], %s::text[], %s::bigint[]) AS b (kind, key, clock)
                       WHERE l.namespace = %s AND l.key = b.key AND l.kind = b.kind
                         AND l.clock <= b.clock AND l.content IS NOT NULL""",
                    (*_by_column(batch.redactions), self._id),
                )
            if result.last and batch.withdraws:
                cursor.execute(
                    "UPDATE deltos.namespaces SET withdrawn = %s WHERE id = %s",
                    (result.last.seq, self._id),
                )
        return result

    def _insert_or_refuse(
        self, cursor: Cursor, rows: Sequence[LogRow], result: AppendResult
    ) -> None:
        """Halve what the server refuses until the rows at fault stand alone."""
        try:
            with cursor.connection.transaction():
                self._insert(cursor, rows, result)
        except _ROW_ERRORS as error:
            if len(rows) == 1:  # The server's own message might quote the row.
                result.refused.append((rows[0], f"PostgreSQL refuses it: {type(error).__name__}"))
                return
            self._insert_or_refuse(cursor, rows[: len(rows) // 2], result)
            self._insert_or_refuse(cursor, rows[len(rows) // 2 :], result)

    def _insert(self, cursor: Cursor, rows: Sequence[LogRow], result: AppendResult) -> None:
        head, nonce = result.last.seq if result.last else result.before, secrets.randbits(63)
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
            (self._id, head, nonce, *_by_column(rows)[:6]),
        )
        if added:
            result.last = Anchor(last, nonce)
            result.added += added

    def _require_anchor(self, cursor: Cursor, anchor: Anchor) -> None:
        present = "SELECT FROM deltos.log WHERE namespace = %s AND seq = %s AND batch = %s"
        if anchor.seq and not cursor.execute(present, (self._id, *anchor)).rowcount:
            raise LogRewound

    def _claim(self, namespace: str) -> int:
        """Return the namespace's number. A new one belongs to the role that first names it."""
        find = """SELECT id, format FROM deltos.namespaces
                  WHERE name = %s AND pg_has_role(coalesce(owner, upgraded_owner), 'MEMBER')"""
        claim = """INSERT INTO deltos.namespaces (name, format) VALUES (%s, %s)
                   ON CONFLICT DO NOTHING"""
        upgrade = "UPDATE deltos.namespaces SET format = %s WHERE id = %s"
        with self._connection.transaction() as cursor:
            found = cursor.execute(find, (namespace,)).fetchone()
            if found is None:
                cursor.execute(claim, (namespace, interchange.FORMAT))
                found = cursor.execute(find, (namespace,)).fetchone()
            elif found[1] < interchange.FORMAT:
                cursor.execute(upgrade, (interchange.FORMAT, found[0]))
        if found is None:
            raise RemoteFailure(
                f"the namespace {namespace!r} belongs to another database role. Connect as that "
                "role, or choose another with --namespace or the setting postgres_namespace"
            )
        _require_known_format(found[1])
        return int(found[0])


def _require_known_format(found: int) -> None:
    if found > interchange.FORMAT:
        raise RemoteFailure(
            f"this namespace was upgraded to format {found} by a newer Deltos. Upgrade Deltos on "
            "this machine. Until then its changes wait here, and it does not hear what is "
            "forgotten elsewhere"
        )


def _by_column(rows: Collection[Sequence[Any]]) -> list[list[Any]]:
    return [list(column) for column in zip(*rows, strict=True)]


def sync(
    store: Store, remote: PostgresRemote, *, retry: bool = False, progress: Progress = no_progress
) -> SyncResult:
    """Pull all that is new in the log, then push all that is new in the store."""
    checkpoint = Checkpoint(store, remote.name)
    with checkpoint.recording_outcome(), PostgresConnection(remote) as connection:
        log = PostgresLog(connection)
        if retry:
            checkpoint.requeue_dead_letters()
        return _SyncRun(checkpoint, log, progress).run()


def check_reachable(remote: PostgresRemote) -> None:
    """Raise whatever would keep a sync from starting."""
    with PostgresConnection(remote) as connection:
        PostgresLog(connection)


class _SyncRun:
    """One sync, which alternates pulling and pushing until neither side has anything new."""

    def __init__(self, checkpoint: Checkpoint, log: PostgresLog, progress: Progress) -> None:
        self._checkpoint = checkpoint
        self._log = log
        self._progress = progress
        self._outbox = Outbox(checkpoint)
        self._sent = self._received = 0

    def run(self) -> SyncResult:
        refilled = False
        while True:
            try:
                self._pull()
                if self._push():
                    break
            except UnseenWithdrawal:
                continue
            except LogRewound:
                self._checkpoint.reset()
                self._outbox.rewind()
                refilled = True
        return SyncResult(
            remote=self._checkpoint.remote,
            sent=self._sent,
            received=self._received,
            set_aside=self._checkpoint.dead_letters(),
            refilled=refilled,
        )

    def _pull(self) -> None:
        while page := self._log.read(self._checkpoint.position()):
            self._received += apply_page(self._checkpoint, page, self._log.versions)
            self._progress("Receiving", self._received, None)

    def _push(self) -> bool:
        """Push every batch. Return `False` if the log has rows that must still be pulled."""
        caught_up = True
        # The position is read first: a batch must reflect every withdrawal that it covers.
        while batch := self._outbox.next_batch(position := self._checkpoint.position()):
            caught_up &= self._push_batch(batch, position)
            self._outbox.acknowledge()
            self._progress("Sending", self._sent, None)
        return caught_up

    def _push_batch(self, batch: PushBatch, position: SyncPosition) -> bool:
        checkpoint = self._checkpoint
        if not (batch.rows or batch.redactions):
            with checkpoint.store.write_state() as writer:
                checkpoint.advance(writer, sent=batch.through)
            return True
        result = self._log.append(batch, position)
        self._sent += result.added
        # Its own rows need no reading back, except that a withdrawal's place must be learnt.
        caught_up = result.before == position.received and not batch.withdraws
        received = result.last.seq if result.last and caught_up else 0
        with checkpoint.store.write_state() as writer:
            for row, reason in result.refused:
                letter = DeadLetter(Direction.OUT, row.label, reason)
                sync_state.add_dead_letter(writer, checkpoint.remote, letter, batch.first)
            checkpoint.advance(writer, sent=batch.through, received=received, anchor=result.last)
        return caught_up
