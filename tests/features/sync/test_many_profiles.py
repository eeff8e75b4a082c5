"""The audit of `./dev bench profiles`, which must notice each way in which a sync can fail."""

import random
import re
import sqlite3
from contextlib import closing

import pytest

from benchmarks import workloads
from benchmarks.profiles import Profile
from deltos import Memory
from deltos.features.sync import pull, push
from deltos.store import store


def ignoring(*_):
    return False


@pytest.mark.parametrize(
    ("owner", "name", "finding"),
    [
        (None, None, None),
        (pull._RowApplier, "_apply_version", "user0l0c was kept, and is served 0 times"),
        (pull._RowApplier, "_apply_version", "the machines serve different words"),
        (pull._RowApplier, "_apply_withdrawal", "user0l0b was gone, and is served"),
        (push._BatchBuilder, "_redact", "user0l0b is still in PostgreSQL"),
        (store, "scrub", "user0l0a was erased, and is in memory.db"),
        (Profile, "_note_turn", "user0l0c is of another profile"),
    ],
)
def test_the_audit_finds_what_is_broken(tmp_path, database, monkeypatch, owner, name, finding):
    if owner:
        monkeypatch.setattr(owner, name, ignoring)
    profile = Profile("user0", tmp_path, database.url, random.Random(1))
    with Memory.open(profile.home("laptop").store) as memory:
        memory.session("chat").record(*workloads.three_clauses("user0l0"))
        profile._note_turn("user0l0")
        profile.settle()
        profile._forget(memory, "user0l0a", erase=True, by_ref=False)
        profile.settle()
        profile._forget(memory, "user0l0b", erase=False, by_ref=False)
        faults = profile.settle() + profile.audit(set(re.findall(r"\w+", database.dump())))
    assert any(finding in fault for fault in faults) if finding else faults == []


def test_an_index_that_a_rebuild_would_change_is_noticed(memory, home):
    memory.session("chat").record("I am allergic to figs", "Noted.")
    assert workloads.stale_indexes(home.store) == []
    with closing(sqlite3.connect(home.store)) as db, db:
        db.execute("DELETE FROM statements")
    assert workloads.stale_indexes(home.store) != []
