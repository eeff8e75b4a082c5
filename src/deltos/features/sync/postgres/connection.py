"""A connection whose every failure is a plain message, and that cannot hang."""

import os
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg import errors
from psycopg.conninfo import conninfo_to_dict

from ....model.errors import InvalidInput, RemoteFailure
from ....text.quoting import one_line, shorten
from .address import UNREADABLE, Address

Cursor = psycopg.Cursor[tuple[Any, ...]]

CONNECT_SECONDS = 10
#: For one transaction, which moves a few megabytes at most.
ANSWER_SECONDS = 60.0

#: A client that vanishes with a namespace's lock loses it well before the others give up.
_LIMITS = """SELECT set_config('idle_in_transaction_session_timeout', '30s', true),
                    set_config('statement_timeout', '55s', true)"""


class Connection:
    """Use it in a `with` block. It keeps no state on the server, so a pooler may sit between."""

    def __init__(self, address: Address) -> None:
        self.address = address
        self._timed_out = False
        try:
            given = conninfo_to_dict(address.url)
        except (psycopg.Error, UnicodeError):
            raise InvalidInput(UNREADABLE) from None  # libpq's own message quotes the URL
        options: dict[str, Any] = {"application_name": "deltos"}
        if "PGCONNECT_TIMEOUT" not in os.environ:
            options["connect_timeout"] = CONNECT_SECONDS
        options |= {**given, "client_encoding": "UTF8"}
        try:
            self._link = psycopg.connect(prepare_threshold=None, **options)
        except (psycopg.Error, UnicodeError) as error:
            raise self._failure(f"could not be reached: {_cause(error)}") from None
        # Under a stricter default, waiting for the namespace's lock would end in an error.
        self._link.isolation_level = psycopg.IsolationLevel.READ_COMMITTED
        self._link.autocommit = True

    def __enter__(self) -> "Connection":
        return self

    def __exit__(self, *_: object) -> None:
        self._link.close()

    @property
    def encoding(self) -> str | None:
        return self._link.info.parameter_status("server_encoding")

    @contextmanager
    def transaction(self) -> Iterator[Cursor]:
        """Commits unless the block raises."""
        watchdog = threading.Timer(ANSWER_SECONDS, self._hang_up)
        watchdog.daemon = True
        watchdog.start()
        try:
            with self._link.transaction(), self._link.cursor() as cursor:
                cursor.execute(_LIMITS)
                yield cursor
        except psycopg.Error as error:
            raise self._failure(self._explain(error)) from None
        finally:
            watchdog.cancel()

    def _hang_up(self) -> None:
        """libpq has no timeout for a server that is frozen but still connected."""
        self._timed_out = True
        with (
            suppress(OSError, psycopg.Error),
            socket.fromfd(self._link.fileno(), socket.AF_INET, socket.SOCK_STREAM) as twin,
        ):
            twin.shutdown(socket.SHUT_RDWR)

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
        if self._link.closed:
            return f"was lost: {_cause(error)}"
        return f"failed: {_cause(error)}"

    def _failure(self, problem: str) -> RemoteFailure:
        if password := self.address.password:
            problem = problem.replace(f'"{password}"', '"***"')  # where it is the user's name too
        return RemoteFailure(f"PostgreSQL at {self.address.server} {problem}")


def _cause(error: Exception) -> str:
    """The first line alone: the server's details may quote a row."""
    primary = error.diag.message_primary if isinstance(error, psycopg.Error) else None
    line = (primary or str(error)).strip().partition("\n")[0]
    return shorten(one_line(line.rpartition(" failed: ")[2].removeprefix("FATAL:").strip()), 200)
