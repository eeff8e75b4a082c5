"""Records as rows of `versions`. These reads are ungated: they are for the store itself."""

import json
import zlib
from collections.abc import Iterable
from dataclasses import fields
from datetime import datetime
from sqlite3 import Connection
from typing import Any

from ..model.people import Audience
from ..model.records import (
    ACTIONS_SUFFIX,
    NO_DETAILS,
    Content,
    Details,
    Kind,
    Parent,
    Record,
    Relation,
    Status,
    VersionState,
)
from ..model.refs import Ref
from ..model.time import from_micros, iso, to_micros
from ..text.folding import normalise

COLUMNS = """id, workspace, name, version, basis, standing, derived, kind, status, author, subject,
    observer, role, audience, session, source, source_id, at, written, details, text"""
STRONG = "('derives', 'indexes')"
#: True of a message that someone said, and false of a record of actions.
SAID = f"name NOT GLOB '*{ACTIONS_SUFFIX}'"
#: A list of any length as one parameter: `WHERE id IN {LIST}`, given `as_list(values)`.
LIST = "(SELECT value FROM json_each(?))"
#: A statement's id is this many times its entry's, plus its place in the entry.
STATEMENTS_PER_ENTRY = 8

_INSERT = f"INSERT INTO versions ({COLUMNS}, likeness) VALUES ({', '.join('?' * 22)})"
_TUPLES = ("aliases", "applies_to", "span")
_MOMENTS = ("valid_from", "valid_until", "observed_at")


def as_list(values: Iterable[str | int]) -> str:
    return json.dumps(list(values))


def select(db: Connection, where: str, *values: object) -> list[Record]:
    rows = db.execute(f"SELECT {COLUMNS} FROM versions WHERE {where}", values)
    return [to_record(row) for row in rows]


def pruned(db: Connection, where: str, *values: object) -> list[Record]:
    """Like `select`, for the versions that were pruned. They have no text."""
    rows = db.execute(f"SELECT {COLUMNS} FROM pruned WHERE {where}", values)
    return [to_record(row) for row in rows]


def first(db: Connection, where: str, *values: object) -> Record | None:
    return next(iter(select(db, f"{where} LIMIT 1", *values)), None)


def by_version(db: Connection, version: str) -> Record | None:
    return first(db, "version = ?", version)


def versions_of(db: Connection, workspace: str, name: str) -> list[Record]:
    return select(db, "workspace = ? AND name = ? ORDER BY id", workspace, name)


def head(db: Connection, workspace: str, name: str) -> Record | None:
    return first(
        db, "workspace = ? AND name = ? AND standing = 0 ORDER BY id DESC", workspace, name
    )


def parents(db: Connection, record: Record) -> tuple[Parent, ...]:
    rows = db.execute("SELECT ref, relation FROM parents WHERE child = ?", (record.id,))
    return tuple(Parent(Ref(ref), Relation(relation)) for ref, relation in rows)


def children(db: Connection, versions: Iterable[str], *, strong: bool = True) -> list[Record]:
    relation = f"AND relation IN {STRONG}" if strong else ""
    return select(
        db,
        f"id IN (SELECT child FROM parents WHERE parent IN {LIST} {relation})",
        as_list(versions),
    )


def replaced_by(db: Connection, record: Record) -> tuple[str, ...]:
    """Return the ids of the versions that `record` replaced."""
    rows = db.execute("SELECT old FROM replacements WHERE new = ?", (record.version,))
    return tuple(old for (old,) in rows)


def newest_id(db: Connection) -> int:
    row = db.execute("SELECT seq FROM sqlite_sequence WHERE name = 'versions'").fetchone()
    return int(row[0]) if row else 0


def text_hash(text: str, session: str | None = None) -> int:
    """Return the checksum of a fact's words, or of a message's words in its session."""
    return zlib.crc32(((session or "") + normalise(text)).encode(errors="replace"))


def likeness(content: Content) -> int | None:
    """Return the checksum under which a fact or a message is filed."""
    if not content.text or content.kind not in (Kind.FACT, Kind.MESSAGE):
        return None
    return text_hash(content.text, content.session if content.kind is Kind.MESSAGE else None)


def insert(db: Connection, record: Record, links: Iterable[Parent]) -> None:
    r = record
    basis = None if r.basis == r.version else r.basis
    db.execute(
        _INSERT,
        (
            *(r.id, r.workspace, r.name, r.version, basis, int(r.state), int(r.derived)),
            *(str(r.kind), str(r.status), r.author, r.subject, r.observer, r.role),
            *(str(r.audience), r.session, r.source, r.source_id),
            *(to_micros(r.at), to_micros(r.written), dump_details(r.details), r.text),
            likeness(r),
        ),
    )
    for link in links:
        db.execute(
            "INSERT OR IGNORE INTO parents VALUES (?, ?, ?, ?)",
            (r.id, link.ref.version, link.relation, link.ref),
        )


def to_record(row: tuple[Any, ...]) -> Record:
    return Record(
        id=row[0],
        workspace=row[1],
        name=row[2],
        version=row[3],
        basis=row[4] or row[3],
        state=VersionState(row[5]),
        derived=bool(row[6]),
        kind=Kind(row[7]),
        status=Status(row[8]),
        author=row[9],
        subject=row[10],
        observer=row[11],
        role=row[12],
        audience=Audience(row[13]),
        session=row[14],
        source=row[15],
        source_id=row[16],
        at=from_micros(row[17]),
        written=from_micros(row[18]),
        details=load_details(row[19]),
        text=row[20],
    )


def dump_details(details: Details) -> str | None:
    """Return as JSON the details that differ from their defaults."""
    if details is NO_DETAILS:
        return None
    given = {
        field.name: value
        for field in fields(details)
        if (value := getattr(details, field.name)) != getattr(NO_DETAILS, field.name)
    }
    return json.dumps(given, default=iso, ensure_ascii=False, sort_keys=True) if given else None


def load_details(text: str | None) -> Details:
    if text is None:
        return NO_DETAILS
    given = json.loads(text)
    given.update({key: datetime.fromisoformat(given[key]) for key in _MOMENTS if key in given})
    given.update({key: tuple(given[key]) for key in _TUPLES if key in given})
    return Details(**given)
