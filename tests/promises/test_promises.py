"""Programs written against a release keep working, and what it stored opens whole."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from deltos import Memory
from deltos.store.migrations import FORMAT
from tests.promises import sample, surface

HERE = Path(__file__).parent
RECORD = "run `python -m tests.promises.record`"

every_format = pytest.mark.parametrize(
    "released", [HERE / f"format-{n}" for n in range(1, FORMAT + 1)], ids=lambda path: path.name
)


def test_the_surface_is_as_recorded():
    recorded, current = surface.recorded(), surface.current()
    assert list(surface.breaks(recorded, current)) == []
    assert current == recorded, f"the surface has grown; if that is meant, {RECORD}"


def test_what_counts_as_a_break():
    old = {"a takes": {"x", "y"}, "a needs": {"x"}, "b": set()}
    assert not list(surface.breaks(old, old | {"a takes": {"x", "y", "z"}, "a needs": set()}))
    assert list(surface.breaks(old, {"a takes": {"x"}, "a needs": {"x", "z"}})) == [
        "a takes lost y",
        "a needs z now",
        "b is gone",
    ]


def within(now, then):
    """`now`, without the keys that have been added since `then`."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {key: within(value, then[key]) for key, value in now.items() if key in then}
    if isinstance(now, list) and isinstance(then, list):
        return [*map(within, now, then), *now[len(then) :]]
    return now


def assert_whole(memory, released):
    then = json.loads((released / "contents.json").read_text("utf-8"))
    assert within(sample.contents(memory), then) == then
    assert memory.run("verify")["ok"]
    for word in (sample.FORGOTTEN, sample.ERASED):
        assert memory.recall(word).items == []


def schema(path):
    with closing(sqlite3.connect(path)) as db:
        return set(db.execute("SELECT name, sql FROM sqlite_master"))


@every_format
def test_a_released_store_opens_whole_and_takes_new_turns(released, home, chats, tmp_path):
    shutil.copytree(released, home.store.parent)
    with Memory.open(home.store) as memory, Memory.open(tmp_path / "new.db"):
        assert_whole(memory, released)
    assert schema(home.store) == schema(tmp_path / "new.db"), "a released migration has changed"

    chats.direct("1001", session="today").say("My helmet is yellow")
    later = chats.direct("1001", session="tomorrow")
    assert "bakery" in later.say("Where do I lock my bicycle?")
    assert "yellow" in chats.direct("1001").say("What colour is my helmet?")


@every_format
def test_a_released_export_imports_whole(released, memory):
    memory.run("import deltos", file=released / "export.jsonl", apply=True)
    assert_whole(memory, released)
