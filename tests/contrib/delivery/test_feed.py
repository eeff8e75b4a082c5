import json
import random
import sqlite3
from contextlib import closing, suppress
from dataclasses import replace

import pytest

from deltos import DeltosError, Feed, Memory, errors
from deltos.model.people import OPERATOR
from deltos.model.records import Parent
from deltos.store.changeset import ChangeMeta


class Mirror:
    """The simplest outside index."""

    def __init__(self, memory, limit=500, **where):
        self.feed = Feed(memory, **where)
        self.limit = limit
        self.texts = {}
        self.cursor = None
        self.resets = 0

    def apply(self, page):
        if getattr(page, "reset", False):
            self.texts.clear()
            self.resets += 1
        for removal in page.removals:
            self.texts.pop(removal.ref, None)
        self.texts.update((upsert.ref, upsert.text) for upsert in page.upserts)

    def step(self):
        page = next(self.feed.pages(self.cursor, limit=self.limit))
        assert len(page.upserts) + len(page.removals) <= self.limit
        self.apply(page)
        self.cursor = page.cursor
        return page

    def catch_up(self):
        while self.step().more:
            pass
        return sorted(self.texts.values())


def test_it_lists_what_is_served_and_then_only_what_changes(memory):
    memory.put("kept")
    memory.forget(memory.put("gone").ref, apply=True)
    memory.put("elsewhere", workspace="other")
    memory.learn("lesson", trace="a trace", feedback="some feedback")
    mirror = Mirror(memory)
    assert mirror.catch_up() == ["kept", "lesson"]

    new = memory.put("new").ref
    assert [upsert.ref for upsert in mirror.step().upserts] == [new]
    idle = mirror.step()
    assert (idle.upserts, idle.removals, idle.more, mirror.resets) == ([], [], False, 1)
    assert Mirror(memory, workspace="other").catch_up() == ["elsewhere"]


def test_derived_records_fall_with_a_correction_and_return_with_its_undo(memory):
    source = memory.put("source").ref
    child = memory.put("child", derives=[source]).ref
    memory.put("grandchild", indexes=[child])
    memory.put("citing", cites=[source])
    mirror = Mirror(memory, limit=1)
    before = mirror.catch_up()

    corrected = memory.correct(source, "corrected")
    assert mirror.catch_up() == ["citing", "corrected"]
    memory.undo(corrected.changeset, apply=True)
    assert mirror.catch_up() == before


def test_an_old_cursor_does_not_bring_forgotten_text_back(memory):
    mirror = Mirror(memory)
    mirror.catch_up()
    secret = memory.put("the locker is 62").ref
    memory.forget(secret, apply=True)
    page = mirror.step()
    assert page.upserts == []
    assert [(r.ref, r.reason) for r in page.removals] == [(secret, "source_revoked")]


def test_what_is_removed_without_being_forgotten_goes_too(memory):
    memory.put("child", derives=[memory.put("source").ref])
    mirror = Mirror(memory)
    assert len(mirror.catch_up()) == 2
    memory.run("reset", target="records", apply=True)
    assert mirror.catch_up() == []


def test_a_child_that_arrived_before_its_parent_follows_when_that_does(memory, store):
    memory.put("model", name="model")
    with store.read(OPERATOR) as gate:
        model = gate.locate("model")
    parent, child = (
        replace(model, name=n, text=n, version=n * 4, basis=n * 4) for n in ("up", "dn")
    )
    mirror = Mirror(memory)
    mirror.catch_up()
    with store.write(ChangeMeta("test", "sync")) as change:
        change.insert_remote(child, [Parent(parent.ref)])
    assert mirror.catch_up() == ["model"]
    with store.write(ChangeMeta("test", "sync")) as change:
        change.insert_remote(parent)
    assert mirror.catch_up() == ["dn", "model", "up"]


def test_a_restore_resets_the_index(memory, tmp_path):
    memory.put("old")
    memory.backup(tmp_path / "backup.db")
    memory.put("lost")
    mirror = Mirror(memory)
    mirror.catch_up()
    memory.restore(tmp_path / "backup.db", apply=True)
    memory.put("written under the same number")
    assert mirror.catch_up() == ["old", "written under the same number"]
    assert mirror.resets == 2


def test_so_does_an_older_copy_of_the_file_put_back(tmp_path):
    path = tmp_path / "memory.db"
    with Memory.open(path) as memory:
        memory.put("old")
        with closing(sqlite3.connect(path)) as db, closing(sqlite3.connect(tmp_path / "c")) as copy:
            db.backup(copy)
        memory.put("lost")
        mirror = Mirror(memory)
        mirror.catch_up()
        memory.close()
        (tmp_path / "c").replace(path)
        memory.put("new")
        assert mirror.catch_up() == ["new", "old"]


@pytest.mark.parametrize("seed", range(6))
def test_a_lagging_crashing_reader_ends_up_with_exactly_what_is_served(memory, seed):
    rng = random.Random(seed)
    refs, changesets, cursors = [memory.put("first").ref], [], [None]
    mirror = Mirror(memory, limit=rng.choice([1, 3]))

    def revised(result):
        refs.append(result.ref)
        changesets.append(result.changeset)

    moves = [
        lambda n, ref: refs.append(memory.put(f"new {n}").ref),
        lambda n, ref: refs.append(memory.put(f"derived {n}", derives=[ref]).ref),
        lambda n, ref: refs.append(memory.put(f"deep {n}", derives=[refs[-1]], cites=[ref]).ref),
        lambda n, ref: revised(memory.correct(ref.record, f"corrected {n}")),
        lambda n, ref: revised(memory.retract(ref)),
        lambda n, ref: memory.run("share", ref=ref.record, audience="everyone"),
        lambda n, ref: memory.forget(ref, apply=True),
        lambda n, ref: changesets and memory.undo(changesets.pop(), apply=True),
        lambda n, ref: cursors.append(mirror.step().cursor),
        lambda n, ref: (
            mirror.apply(next(mirror.feed.pages(mirror.cursor, limit=2))) if mirror.cursor else None
        ),
    ]
    for n in range(120):
        with suppress(DeltosError):
            rng.choices(moves, [3, 4, 3, 2, 1, 1, 1, 2, 6, 1])[0](n, rng.choice(refs))
        if n % 30 == 29:
            mirror.catch_up()
            readings = [memory.read(name) for name in {ref.record for ref in refs}]
            assert mirror.texts == {r.ref: r.text for r in readings if r.allowed}
            mirror.cursor = rng.choice(cursors)


def test_serve_keeps_the_order_and_drops_what_may_not_be_shown(memory):
    memory.run("peer add", id="visitor")
    first, second, stale = (memory.put(text, audience="everyone").ref for text in "abc")
    private = memory.put("d").ref
    expired = memory.put("e", audience="everyone", valid_until="2020-01-01T00:00:00Z").ref
    elsewhere = memory.put("f", audience="everyone", workspace="other").ref
    memory.correct(stale, "C")
    hits = [second, stale, private, expired, elsewhere, "nonsense", stale.record, first, second]

    feed = Feed(memory)
    assert [item.text for item in feed.serve(hits, peer="visitor")] == ["b", "a"]
    assert [item.text for item in feed.serve(hits)] == ["b", "d", "a"]


def test_a_served_message_carries_its_correction(memory, said):
    message, fact = said("My standup is at 9", "Standup is at 9")
    memory.correct(fact, "Standup is at 10")
    [item] = Feed(memory).serve([message])
    assert "Standup is at 10" in item.correction


def test_reconcile_finds_what_is_stale_and_what_is_missing(memory):
    kept, forgotten, old = (memory.put(text).ref for text in ("kept", "forgotten", "old"))
    future = memory.put("not yet", valid_from="2999-01-01T00:00:00Z").ref
    memory.forget(forgotten, apply=True)
    new, newer = memory.correct(old, "new").ref, memory.put("newer").ref

    repair = Feed(memory).reconcile([kept, forgotten, old, future, "junk"], limit=1)
    assert {r.ref: r.reason for r in repair.removals} == {
        forgotten: "source_revoked",
        old: "version_not_current",
        "junk": "unknown_ref",
    }
    assert ([upsert.ref for upsert in repair.upserts], repair.more) == ([new], True)
    clean = Feed(memory).reconcile([kept, future, new, newer])
    assert (clean.upserts, clean.removals, clean.more) == ([], [], False)


@pytest.mark.parametrize("cursor", ["17", "!!!", "é", "W10", "e30", "MTI"])
def test_a_made_up_cursor_is_refused(memory, cursor):
    with pytest.raises(errors.InvalidInput, match="no cursor"):
        next(Feed(memory).pages(cursor))


def test_a_cursor_belongs_to_one_workspace(memory):
    cursor = next(Feed(memory, workspace="a").pages()).cursor
    with pytest.raises(errors.InvalidInput, match="workspace 'a'"):
        next(Feed(memory).pages(cursor))


def test_the_commands(cli, memory, tmp_path):
    ref = memory.put("the kiln").ref
    page = cli.json("changes")
    assert (page["reset"], page["upserts"][0]["ref"]) == (True, ref)
    held = tmp_path / "held"
    held.write_bytes(f"\ufeff{ref} \r\n\r\n".encode())
    assert "agrees" in cli("reconcile", held).out

    memory.forget(ref, apply=True)
    assert "source_revoked" in cli("changes", "--cursor", page["cursor"]).out
    held.write_text(json.dumps([ref]))
    assert cli.json("reconcile", held)["removals"] == [{"ref": ref, "reason": "source_revoked"}]
    held.write_text(f"{ref}\n{ref.short}\n")
    assert "line 2: expected a whole ref" in cli("reconcile", held).err
