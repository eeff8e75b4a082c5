"""A vector index of your own, in LanceDB, that never serves a withdrawn hit.

    pip install lancedb fastembed
    python examples/lancedb_index.py MEMORY.DB FOLDER "Where is the spare key?" [--peer PEER]

The table holds refs and vectors, and no text. LanceDB proposes; Deltos decides and supplies
the text. So the answer is right even while the index is behind.
"""

import argparse
from collections.abc import Callable, Iterable, Sequence
from datetime import timedelta
from pathlib import Path

import lancedb
import pyarrow as pa

from deltos import Feed, Item, Memory

Embed = Callable[[list[str]], Iterable[Sequence[float]]]


class LanceIndex:
    """For one writer at a time."""

    def __init__(self, memory: Memory, folder: Path, embed: Embed, dimensions: int) -> None:
        self._feed = Feed(memory)
        self._embed = embed
        self._cursor = folder / "cursor"
        database = lancedb.connect(folder)
        schema = pa.schema([("ref", pa.string()), ("vector", pa.list_(pa.float32(), dimensions))])
        self._table = database.create_table("memories", schema=schema, exist_ok=True)

    def catch_up(self) -> None:
        """The cursor is saved last. After a crash the page is applied again, to no harm."""
        cursor = self._cursor.read_text() if self._cursor.exists() else None
        for page in self._feed.pages(cursor):
            if page.reset:
                self._table.delete("true")
            self._apply(page)
            draft = self._cursor.with_suffix(".new")
            draft.write_text(page.cursor)
            draft.replace(self._cursor)

    def search(self, query: str, *, peer: str | None = None, limit: int = 5) -> list[Item]:
        """Refused hits leave gaps, so it asks for more until it has enough, or has seen all."""
        [vector] = self._embed([query])
        wanted = 2 * limit
        while True:
            nearest = self._table.search(vector).distance_type("cosine").limit(wanted)
            hits = [row["ref"] for row in nearest.select(["ref", "_distance"]).to_list()]
            served = self._feed.serve(hits, peer=peer)
            if len(served) >= limit or len(hits) < wanted:
                return served[:limit]
            wanted *= 4

    def repair(self) -> None:
        """For an index that may have lost or kept rows by itself."""
        while True:
            difference = self._feed.reconcile(self.refs())
            self._apply(difference)
            if not difference.more:
                return

    def purge(self) -> None:
        """LanceDB keeps deleted rows in older versions. After an erasure, drop those too.

        No other process may be using the table.
        """
        rows = self._table.to_arrow()
        self._table.add(rows, mode="overwrite")
        self._table.optimize(cleanup_older_than=timedelta(0))

    def refs(self) -> list[str]:
        return self._table.search().select(["ref"]).limit(None).to_arrow()["ref"].to_pylist()

    def _apply(self, changes) -> None:
        if changes.removals:
            # A record's name is the user's text, and may hold a quote.
            quoted = ("'" + removal.ref.replace("'", "''") + "'" for removal in changes.removals)
            self._table.delete(f"ref IN ({', '.join(quoted)})")
        if changes.upserts:
            vectors = self._embed([upsert.text for upsert in changes.upserts])
            rows = [
                {"ref": upsert.ref, "vector": vector}
                for upsert, vector in zip(changes.upserts, vectors, strict=True)
            ]
            merge = self._table.merge_insert("ref")
            merge.when_matched_update_all().when_not_matched_insert_all().execute(rows)


def main(argv: Sequence[str] | None = None) -> None:
    from fastembed import TextEmbedding

    parser = argparse.ArgumentParser(description="Search a Deltos store through LanceDB.")
    parser.add_argument("store", type=Path)
    parser.add_argument("folder", type=Path, help="where the LanceDB table is kept")
    parser.add_argument("query")
    parser.add_argument("--peer", help="see only what this person may")
    parser.add_argument("--model-folder", help="all-MiniLM-L6-v2 as model.onnx; else it is fetched")
    given = parser.parse_args(argv)
    if not given.store.is_file():
        parser.error(f"there is no store at {given.store}")
    model = TextEmbedding(
        "sentence-transformers/all-MiniLM-L6-v2", specific_model_path=given.model_folder
    )
    with Memory.open(given.store) as memory:
        index = LanceIndex(memory, given.folder, model.embed, dimensions=384)
        index.catch_up()
        for item in index.search(given.query, peer=given.peer):
            print(item.ref.short, item.text, f"({item.correction})" if item.correction else "")


if __name__ == "__main__":
    main()
