"""The stored vectors, and the queue of entries that have none yet. Vectors are bytes here."""

import math
from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

from ..model.records import Kind
from . import index, meta, rows
from .gate import Gate
from .index import STATEMENTS_PER_ENTRY
from .rows import LIST, as_list
from .state import StateWriter

Column = Literal["passages", "sentences"]


class Unembedded(NamedTuple):
    """An entry that waits for its vectors."""

    entry: int
    text: str
    role: str | None


class EntryVectors(NamedTuple):
    """A signed byte a dimension for each passage and sentence, and a bit a dimension to scan."""

    entry: int
    passages: bytes
    sentences: bytes
    sketches: bytes


def model_name(gate: Gate) -> str | None:
    """Return the name of the embedder that made the stored vectors, if any has run."""
    return meta.get(gate._db, "embedder")


def generation(gate: Gate) -> str | None:
    """Return a token that changes whenever copies of the vectors in memory must be dropped."""
    return meta.get(gate._db, "generation")


def dimensions(gate: Gate) -> int:
    """Return the size of the stored vectors, or 0 if there are none."""
    db = gate._db
    if row := db.execute("SELECT length(vector) FROM term_vectors LIMIT 1").fetchone():
        return int(row[0])
    if not (last_sketch(gate) or statements_after(gate, 0, 1)):
        return 0
    if recorded := meta.get(db, "dimensions"):
        return int(recorded)
    # Release 0.1 did not record it. A row holds one vector for each passage.
    return math.gcd(*(n for (n,) in db.execute("SELECT length(passages) FROM vectors LIMIT 200")))


def record_dimensions(writer: StateWriter, size: int) -> None:
    """Record the size of the vectors that are being saved."""
    meta.put(writer._db, "dimensions", str(size))


def backlog(gate: Gate, limit: int = -1) -> int:
    """Count the entries that wait to be embedded, up to `limit`."""
    query = "SELECT count(*) FROM (SELECT 1 FROM unembedded LIMIT ?)"
    return int(gate._db.execute(query, (limit,)).fetchone()[0])


def queued(gate: Gate, limit: int, among: Iterable[int] | None = None) -> list[Unembedded]:
    """Return the newest entries that wait. Their text is for the embedder, not for a reader."""
    found = gate._db.execute(
        f"""SELECT u.entry, v.text, v.role FROM unembedded u CROSS JOIN versions v ON v.id = u.entry
            {"" if among is None else f"WHERE u.entry IN {LIST}"}
            ORDER BY u.entry DESC LIMIT ?""",
        (limit,) if among is None else (as_list(among), limit),
    )
    return list(map(Unembedded._make, found))


def queued_facts(gate: Gate) -> list[int]:
    """Return the ids of the facts and card lines that wait, the newest first."""
    found = gate._db.execute(
        """SELECT u.entry FROM unembedded u CROSS JOIN entries e ON e.id = u.entry
           WHERE e.kind IN (?, ?) ORDER BY u.entry DESC""",
        (Kind.FACT, Kind.CARD),
    )
    return [entry for (entry,) in found]


def sample_of_prompts(gate: Gate, count: int, chars: int) -> list[str]:
    """Return the starts of about `count` of people's messages, from all over the history.

    Their text is for choosing a model, not for a reader.
    """
    query = """SELECT e.id, substr(v.text, 1, ?) FROM entries e CROSS JOIN versions v ON v.id = e.id
               WHERE e.id >= ? AND v.role = 'user' ORDER BY e.id LIMIT 1"""
    found: list[str] = []
    last, newest = -1, gate.newest_id
    for start in range(0, newest + 1, max(1, newest // count)):
        if start > last:
            if (row := gate._db.execute(query, (chars, start)).fetchone()) is None:
                break
            last = row[0]
            found.append(row[1])
    return found


def last_sketch(gate: Gate) -> int:
    """Return the id of the newest row of sketches, or 0 if nothing is embedded."""
    return int(gate._db.execute("SELECT coalesce(max(id), 0) FROM sketches").fetchone()[0])


def sketches_after(gate: Gate, last: int, limit: int) -> list[tuple[int, int, int, bytes]]:
    """Return the id, entry, space and bits of the rows of sketches that follow `last`."""
    query = "SELECT id, entry, space, bits FROM sketches WHERE id > ? ORDER BY id LIMIT ?"
    return gate._db.execute(query, (last, limit)).fetchall()


def of_entries(gate: Gate, column: Column, ids: Iterable[int]) -> list[tuple[int, bytes]]:
    """Return the id and one column of vectors for those entries that have any."""
    query = f"SELECT entry, {column} FROM vectors WHERE entry IN {LIST} AND length({column})"
    return gate._db.execute(query, (as_list(ids),)).fetchall()


def of_terms(gate: Gate, terms: Iterable[str]) -> dict[str, bytes]:
    """Return the vectors of those terms that have one."""
    query = f"SELECT term, vector FROM term_vectors WHERE term IN {LIST}"
    return dict(gate._db.execute(query, (as_list(terms),)))


def use_model(writer: StateWriter, name: str) -> None:
    """Make `name` the store's embedder. Another model's vectors are dropped and queued again."""
    if (previous := model_name(writer.gate)) != name:
        if previous is not None:
            index.drop_vectors(writer._db)
        meta.put(writer._db, "embedder", name)


def drop_all(writer: StateWriter) -> None:
    """Drop every vector, and queue all entries for embedding again."""
    index.drop_vectors(writer._db)


def save(writer: StateWriter, entries: Iterable[EntryVectors], terms: Mapping[str, bytes]) -> None:
    """Store vectors, except for what was forgotten or embedded elsewhere in the meantime."""
    db = writer._db
    for entry, passages, sentences, sketches in entries:
        if db.execute("DELETE FROM unembedded WHERE entry = ?", (entry,)).rowcount:
            db.execute(
                "INSERT OR REPLACE INTO vectors VALUES (?, ?, ?)", (entry, passages, sentences)
            )
            db.execute(
                """INSERT OR REPLACE INTO sketches (entry, space, bits)
                   SELECT id, space, ? FROM entries WHERE id = ?""",
                (sketches, entry),
            )
    db.executemany(
        "INSERT OR IGNORE INTO term_vectors SELECT term, ?2 FROM vocabulary WHERE term = ?1",
        terms.items(),
    )


class UnembeddedStatement(NamedTuple):
    """A statement that waits for its vectors."""

    statement: int
    text: str
    cues: tuple[str, ...]


def statement_backlog(gate: Gate) -> int:
    """Count the statements and facts that wait for their vectors."""
    return int(gate._db.execute("SELECT count(*) FROM statements WHERE NOT embedded").fetchone()[0])


def queued_statements(gate: Gate, limit: int) -> list[UnembeddedStatement]:
    """Return the newest statements and facts that wait, with their cues."""
    found = gate._db.execute(
        f"""SELECT s.id, substr(v.text, s.start + 1, s.stop - s.start), v.details
            FROM statements s CROSS JOIN versions v ON v.id = s.id / {STATEMENTS_PER_ENTRY}
            WHERE NOT s.embedded ORDER BY s.id DESC LIMIT ?""",
        (limit,),
    )
    return [
        UnembeddedStatement(statement, text, rows.load_details(details).applies_to)
        for statement, text, details in found
    ]


def save_statements(writer: StateWriter, vectors: Mapping[int, bytes]) -> None:
    """Store the vectors of those statements that still wait for them."""
    db = writer._db
    for statement, blob in vectors.items():
        done = "UPDATE statements SET embedded = 1 WHERE id = ? AND NOT embedded"
        if db.execute(done, (statement,)).rowcount:
            db.execute(
                """INSERT OR REPLACE INTO statement_vectors (statement, space, vectors)
                   SELECT ?, space, ? FROM entries WHERE id = ?""",
                (statement, blob, statement // STATEMENTS_PER_ENTRY),
            )


def statements_after(gate: Gate, last: int, limit: int) -> list[tuple[int, int, int, bytes]]:
    """Return the id, statement, space and vectors of the rows that follow `last`."""
    query = "SELECT * FROM statement_vectors WHERE id > ? ORDER BY id LIMIT ?"
    return gate._db.execute(query, (last, limit)).fetchall()


def of_statements(gate: Gate, ids: Iterable[int]) -> list[tuple[int, bytes]]:
    """Return the id and the vectors of those statements that are embedded."""
    query = f"SELECT statement, vectors FROM statement_vectors WHERE statement IN {LIST}"
    return gate._db.execute(query, (as_list(ids),)).fetchall()
