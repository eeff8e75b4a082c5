"""The registry's own SQLite file, and its rows as values."""

import json
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from functools import cache
from pathlib import Path
from sqlite3 import Connection

from pydantic import TypeAdapter

from ...model import time
from ...model.errors import InvalidInput, NewerStore, NotAStore, NotFound, StoreDamaged
from ...store.database import Database, named_failures
from ...store.files import create_private
from .model import Assessment, PairedRun, Policy

SHORT_LENGTH = 12

_APPLICATION_ID = int.from_bytes(b"DltP")
_FORMAT = 1
_SHORTEST_PREFIX = 6

_SCHEMA = """
-- Rows are only ever added. They hold refs, and never the text of a record or a question.

CREATE TABLE policies (
    id       TEXT PRIMARY KEY,  -- the SHA-256 of the document
    document TEXT NOT NULL
);

CREATE TABLE runs (
    id       INTEGER PRIMARY KEY,
    policy   TEXT NOT NULL,
    document TEXT NOT NULL
);
CREATE INDEX runs_by_policy ON runs (policy);

CREATE TABLE amendments (
    id      INTEGER PRIMARY KEY,
    run     INTEGER NOT NULL,
    at      INTEGER NOT NULL,
    side    TEXT,     -- the side that was relabelled; NULL where the run was withdrawn
    success INTEGER
);
CREATE INDEX amendments_by_run ON amendments (run);

CREATE TABLE moves (
    policy     TEXT NOT NULL,
    seq        INTEGER NOT NULL,
    state      TEXT NOT NULL,
    at         INTEGER NOT NULL,
    automatic  INTEGER NOT NULL,
    reason     TEXT,
    assessment TEXT,
    PRIMARY KEY (policy, seq)
) WITHOUT ROWID;

-- The runs that an assessment linked.
CREATE TABLE links (
    policy     TEXT NOT NULL,
    seq        INTEGER NOT NULL,
    run        INTEGER NOT NULL,
    observed   INTEGER NOT NULL,
    amendments INTEGER NOT NULL,  -- how many the run had then
    PRIMARY KEY (policy, seq, run)
) WITHOUT ROWID;
"""


class PolicyState(StrEnum):
    """Where a policy is in its life."""

    PROPOSED = "proposed"
    EVALUATED = "evaluated"
    ADMITTED = "admitted"
    ROLLBACK = "rollback"


@dataclass(frozen=True, slots=True)
class Transition:
    """One change of a policy's state, numbered by `seq`."""

    seq: int
    state: PolicyState
    at: datetime
    automatic: bool
    reason: str | None


@dataclass(frozen=True, slots=True)
class StoredRun:
    """A run with its latest labels."""

    id: int
    policy: str
    run: PairedRun
    withdrawn: bool
    amendments: int


@dataclass(frozen=True, slots=True)
class LinkedRun:
    """A run as an assessment found it: whether it counted, and how often it had been amended."""

    run: int
    observed: bool
    amendments: int


@contextmanager
def open_tables(path: Path) -> Iterator["RegistryTables"]:
    """Open one transaction that holds the write lock. The file is created if need be."""
    with named_failures(path):
        create_private(path)
    with closing(Database(path)) as database:
        try:
            with database.writing() as db:
                _prepare(db, path)
                yield RegistryTables(db)
        except StoreDamaged as error:
            if not isinstance(error.__cause__, sqlite3.DatabaseError):
                raise
            raise StoreDamaged(
                f"{path} is damaged, or is not a policy registry. Put back a copy, or move it away"
            ) from error


def _prepare(db: Connection, path: Path) -> None:
    if not db.execute("SELECT 1 FROM sqlite_master").fetchone():
        statement = ""  # `executescript` would commit, and give up the lock
        for line in _SCHEMA.splitlines(True):
            statement += line
            if sqlite3.complete_statement(statement):
                db.execute(statement)
                statement = ""
        db.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
        db.execute(f"PRAGMA user_version = {_FORMAT}")
    elif db.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
        raise NotAStore(f"{path} is not a policy registry; it was left as it is")
    elif db.execute("PRAGMA user_version").fetchone()[0] > _FORMAT:
        raise NewerStore(f"{path} was written by a newer Deltos; upgrade this one")


class RegistryTables:
    """Reads and appends rows within one transaction. The rules are in `PolicyRegistry`."""

    def __init__(self, db: Connection) -> None:
        self._db = db

    def ids(self) -> list[str]:
        """Return the ids of all policies, the newest first."""
        return [
            found for (found,) in self._db.execute("SELECT id FROM policies ORDER BY rowid DESC")
        ]

    def find(self, start: str) -> str:
        """Return the id of the one policy whose id begins with `start`."""
        is_hex = len(start) >= _SHORTEST_PREFIX and not start.strip("0123456789abcdef")
        matching = "SELECT id FROM policies WHERE id >= ?1 AND id < ?1 || '~' LIMIT 2"
        found = self._db.execute(matching, (start,)).fetchall() if is_hex else []
        if not found:
            raise NotFound(f"no policy has the id {start!r}; `deltos policy list` lists them")
        if len(found) > 1:
            raise InvalidInput(f"more than one policy starts with {start!r}; give more of the id")
        return str(found[0][0])

    def add_policy(self, policy: Policy) -> str:
        row = policy.digest(), policy.canonical()
        if self._db.execute("INSERT OR IGNORE INTO policies VALUES (?, ?)", row).rowcount:
            self.add_transition(row[0], PolicyState.PROPOSED)
        return row[0]

    def policy(self, policy_id: str) -> Policy:
        row = self._db.execute("SELECT document FROM policies WHERE id = ?", (policy_id,))
        policy = Policy.model_validate_json(row.fetchone()[0])
        if policy.digest() != policy_id:
            raise StoreDamaged(f"the policy {policy_id[:SHORT_LENGTH]} was altered in the registry")
        return policy

    def moves(self, policy_id: str) -> list[Transition]:
        found = self._db.execute(
            "SELECT seq, state, at, automatic, reason FROM moves WHERE policy = ? ORDER BY seq",
            (policy_id,),
        )
        return [
            Transition(seq, PolicyState(state), time.from_micros(at), bool(automatic), reason)
            for seq, state, at, automatic, reason in found
        ]

    def add_transition(
        self,
        policy_id: str,
        state: PolicyState,
        reason: str | None = None,
        *,
        automatic: bool = False,
    ) -> int:
        seq = len(self.moves(policy_id)) + 1
        self._db.execute(
            "INSERT INTO moves VALUES (?, ?, ?, ?, ?, ?, NULL)",
            (policy_id, seq, state.value, time.to_micros(time.now()), automatic, reason),
        )
        return seq

    def add_assessment(
        self, policy_id: str, assessment: Assessment, links: Iterable[LinkedRun]
    ) -> None:
        seq = self.add_transition(policy_id, PolicyState.EVALUATED)
        self._db.execute(
            "UPDATE moves SET assessment = ? WHERE policy = ? AND seq = ?",
            (_assessments().dump_json(assessment).decode(), policy_id, seq),
        )
        self._db.executemany(
            "INSERT INTO links VALUES (?, ?, ?, ?, ?)",
            [(policy_id, seq, link.run, link.observed, link.amendments) for link in links],
        )

    def assessment(self, policy_id: str) -> tuple[Assessment | None, list[LinkedRun]]:
        """Return a policy's latest assessment, if it has one, and the runs that it linked."""
        row = self._db.execute(
            """SELECT seq, assessment FROM moves WHERE policy = ? AND assessment IS NOT NULL
               ORDER BY seq DESC""",
            (policy_id,),
        ).fetchone()
        if row is None:
            return None, []
        links = self._db.execute(
            "SELECT run, observed, amendments FROM links WHERE policy = ? AND seq = ?",
            (policy_id, row[0]),
        )
        return _assessments().validate_json(row[1]), [LinkedRun(r, bool(o), n) for r, o, n in links]

    def add_run(self, policy_id: str, run: PairedRun) -> int:
        row = policy_id, run.canonical()
        return self._db.execute("INSERT INTO runs VALUES (NULL, ?, ?)", row).lastrowid or 0

    def run_ids(self, policy_id: str) -> list[int]:
        found = self._db.execute("SELECT id FROM runs WHERE policy = ? ORDER BY id", (policy_id,))
        return [run_id for (run_id,) in found]

    def runs(self, run_ids: Iterable[int]) -> list[StoredRun]:
        wanted = list(run_ids)
        query = "SELECT * FROM runs WHERE id IN (SELECT value FROM json_each(?))"
        found = self._db.execute(query, (json.dumps(wanted),))
        by_id = {row[0]: self._amended(*row) for row in found.fetchall()}
        for run_id in wanted:
            if run_id not in by_id:
                raise NotFound(f"there is no run {run_id}; `deltos policy runs POLICY` lists them")
        return [by_id[run_id] for run_id in wanted]

    def amend(self, run_id: int, side: str | None, success: bool | None) -> None:
        """Relabel one side of a run, or withdraw the run if `side` is `None`."""
        self._db.execute(
            "INSERT INTO amendments VALUES (NULL, ?, ?, ?, ?)",
            (run_id, time.to_micros(time.now()), side, success),
        )

    def _amended(self, run_id: int, policy_id: str, document: str) -> StoredRun:
        run = PairedRun.model_validate_json(document)
        amendments = self._db.execute(
            "SELECT side, success FROM amendments WHERE run = ? ORDER BY id", (run_id,)
        ).fetchall()
        for side, success in amendments:
            if side:
                trial = getattr(run, side).model_copy(update={"success": bool(success)})
                run = run.model_copy(update={side: trial})
        withdrawn = any(side is None for side, _ in amendments)
        return StoredRun(run_id, policy_id, run, withdrawn, len(amendments))


@cache
def _assessments() -> TypeAdapter[Assessment]:
    return TypeAdapter(Assessment)
