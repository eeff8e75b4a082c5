"""Turns that wait on disk, because the store was locked or could not be opened."""

from functools import cache
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from ..model.settings import Settings
from ..store.changeset import ChangeMeta
from ..store.files import write_atomically
from ..store.scrub import side_file
from ..store.store import Store
from .turns import Turn, store_turn


def spool_turn(store: Path, turn: Turn) -> Path:
    path = side_file(store, "spool") / f"{turn.at:%Y%m%dT%H%M%S%f}-{turn.name}.json"
    write_atomically(path, _codec().dump_json(turn).decode())
    return path


def spooled_turns(store: Path) -> list[Path]:
    folder = side_file(store, "spool")
    return sorted(folder.glob("*.json")) if folder.exists() else []


def replay_spool(store: Store, settings: Settings) -> None:
    """Store the waiting turns in order. Another process may be doing the same, harmlessly."""
    for path in spooled_turns(store.path):
        try:
            turn = _codec().validate_json(path.read_bytes())
        except FileNotFoundError:
            continue
        except ValidationError:
            path.replace(path.with_suffix(".unreadable"))
            continue
        with store.write(ChangeMeta("capture", "turn")) as change:
            store_turn(change, turn, settings)
        path.unlink(missing_ok=True)


@cache
def _codec() -> TypeAdapter[Turn]:
    return TypeAdapter(Turn)
