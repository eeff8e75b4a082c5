"""Honcho's tables, copied into a SQLite file."""

from collections.abc import Iterator
from pathlib import Path

from ...databases import Tables, open_tables
from ...entry import Entry
from ...files import BadSource, existing
from ...items import Item, Remark, Source
from .config import HonchoConfig
from .workspace import Workspace

LABEL = "honcho"

_TABLES = ("peers", "sessions", "session_peers", "messages", "documents")


def read(path: Path, config: HonchoConfig) -> Source:
    path = existing(path)
    about = {"kind": "honcho-sqlite", "db_path": path, "workspace": config.workspace}
    return Source(LABEL, about, _items(path, config), str(path), shares_turns=True)


def _items(path: Path, config: HonchoConfig) -> Iterator[Item]:
    workspace = Workspace(LABEL, config)
    with open_tables(path, "a Honcho export", {}) as tables:
        present = [table for table in _TABLES if "workspace_name" in tables.columns(table)]
        _require_workspace(tables, present, path, config.workspace)
        yield from (Remark(f"source table missing: {t}") for t in _TABLES if t not in present)

        def rows(table: str) -> Iterator[Entry]:
            if table in present:
                yield from tables.rows(table, "workspace_name = ?", config.workspace)

        peers = list(rows("peers"))
        for row in peers:
            workspace.add_peer(row.name("name"), row)
        for row in rows("sessions"):
            workspace.add_session(row.name("name"), row)
        for row in rows("session_peers"):
            workspace.join(row.name("session_name"), row.name("peer_name"))
        for row in rows("messages"):
            yield workspace.message(row, row.name("session_name"), row.name("peer_name"))
        yield from (
            _document(workspace, row) for row in rows("documents") if not row.get("deleted_at")
        )
        for row in peers:
            yield from _cards(workspace, row)
    yield from workspace.people()


def _require_workspace(tables: Tables, present: list[str], path: Path, wanted: str) -> None:
    if not present:
        raise BadSource(path, "this is not a Honcho export: no table has a workspace_name")
    names = {
        str(name)
        for table in present
        for name in tables.values(f"SELECT DISTINCT workspace_name FROM {table}")
    }
    if wanted not in names:
        held = ", ".join(map(repr, sorted(names)[:10])) or "none"
        raise BadSource(path, f"it has no workspace {wanted!r}; pass --workspace. It has: {held}")


def _document(workspace: Workspace, row: Entry) -> Item:
    noted = row.within("metadata")
    return workspace.candidate(
        row,
        f"honcho-doc-{row.name('id')}",
        "honcho-document",
        subject=noted.name("observed", row.text("observed") or "unknown"),
        observer=noted.name("observer", row.text("observer") or "unknown"),
        session=row.text("session_name"),
        category=noted.text("type") or "observation",
    )


def _cards(workspace: Workspace, peer: Entry) -> Iterator[Item]:
    name = peer.name("name")
    for key, lines in peer.mapping("internal_metadata").items():
        if key == "peer_card" and isinstance(lines, list):
            yield workspace.card(name, name, lines, "honcho-peer-card")
        elif key.endswith("_peer_card") and isinstance(lines, list):
            yield workspace.card(
                name, key.removesuffix("_peer_card"), lines, "honcho-observer-card"
            )
