"""Random lives of a store, through the public API, against a model that is a few sets.

After every step, every version that was ever written is read: a valid one must be served
exactly, and any other must be refused without its text, for the right reason.
"""

import shutil
import tempfile
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import pytest
from hypothesis import HealthCheck, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from deltos import Memory, Ref, errors

SEED = 20261022
STRONG = ("derives", "indexes")
FAMILIES = {
    "a reopened store serves the same",
    "a correction passes through a chain",
    "indexes passes invalidity on",
    "cites survives",
    "two writes from one version",
    "a late write after a withdrawal",
    "a late write after a correction",
    "a restore after a withdrawal",
    "a restore that lacks the current content",
    "workspaces are apart",
}

#: A place among whatever is on offer. The simplest is the oldest, on which most depends.
picks = st.integers(-4, 6)
relations = st.sampled_from([*STRONG, "cites", "navigates"])


@dataclass(frozen=True, eq=False)
class Version:
    ref: Ref
    text: str
    parent: "Version | None" = None
    relation: str | None = None
    corrects: bool = False

    @property
    def record(self):
        return self.ref.workspace, self.ref.record

    @property
    def source(self):
        """The parent that it falls with."""
        return self.parent if self.relation in STRONG else None


@dataclass
class Model:
    written: list[Version] = field(default_factory=list)
    #: A restore takes this back in time.
    stored: set[Version] = field(default_factory=set)
    #: These only grow.
    replaced: set[Version] = field(default_factory=set)
    forgotten: set[tuple[str, str]] = field(default_factory=set)

    def fallen(self):
        """Forgetting takes what derives from it. A current version takes its whole record."""
        records, fallen, size = set(self.forgotten), set(), None
        while size != len(fallen):
            size = len(fallen)
            fallen |= {v for v in self.stored if v.record in records or v.source in fallen}
            records |= {v.record for v in fallen - self.replaced}
        return fallen

    def forget(self, version):
        self.forgotten.add(version.record)
        self.forgotten |= {v.record for v in self.fallen() - self.replaced}

    def refusals(self):
        """For each version, why it must not be served, or `None`."""
        fallen, reasons = self.fallen(), {}
        for version in self.written:
            if version in fallen or version.record in self.forgotten:
                reasons[version] = "source_revoked"
            elif version in self.replaced:
                reasons[version] = "version_not_current"
            elif version not in self.stored:
                reasons[version] = "content_missing" if version.corrects else "unknown_ref"
            else:
                reasons[version] = reasons.get(version.source)
        return reasons

    def among(self, *reasons):
        """The stored versions with one of these refusals."""
        return [
            v for v, reason in self.refusals().items() if reason in reasons and v in self.stored
        ]


def pick(options, place):
    return options[place % len(options)]


def having(*reasons):
    return precondition(lambda self: self.model.among(*reasons))


class Lifecycle(RuleBasedStateMachine):
    def __init__(self, root, seen):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp(dir=root))
        self.path = self.folder / "memory.db"
        self.memory = Memory.open(self.path)
        self.model = Model()
        self.copies = []
        self.seen = seen

    def teardown(self):
        self.memory.close()
        shutil.rmtree(self.folder)

    def write(self, workspace, parent=None, relation=None, replacing=None, name=None):
        number = len(self.model.written)
        text = f"Relevé n°{number} du four, déjà vérifié"
        written = self.memory.put(
            text,
            workspace=workspace,
            name=replacing.ref.record if replacing else name or f"fiche é/{number}",
            expected_version=replacing and replacing.ref.version,
            **({relation: [parent.ref]} if parent else {}),
        )
        version = Version(written.ref, text, parent, relation, corrects=replacing is not None)
        self.model.written.append(version)
        self.model.stored.add(version)
        if replacing:
            self.model.replaced.add(replacing)
        return version

    def refused(self, error, family, workspace, **arguments):
        before = self.memory.history(limit=1)
        with pytest.raises(error):
            self.write(workspace, **arguments)
        assert self.memory.history(limit=1) == before
        self.seen[family] += 1

    @initialize(chain=st.lists(st.sampled_from(STRONG), min_size=1, max_size=3))
    def start(self, chain):
        """The two workspaces have a record of the same name."""
        version = self.write("east", name="twin")
        for relation in chain:
            version = self.write("east", version, relation)
        self.write("east", version, "indexes")
        self.write("east", version, "cites")
        self.write("west", name="twin")
        self.back_up(plain=False)

    @rule(workspace=st.sampled_from(["east", "west"]))
    def create(self, workspace):
        self.write(workspace)

    @having(None)
    @rule(place=picks, relation=relations)
    def derive(self, place, relation):
        parent = pick(self.model.among(None), place)
        self.write(parent.ref.workspace, parent, relation)

    @having(None)
    @rule(place=picks)
    def correct(self, place):
        """Two writers start from one version. The second loses, and a retry changes nothing."""
        old = pick(self.model.among(None), place)
        workspace, name = old.record
        new = self.write(workspace, replacing=old)
        self.refused(
            errors.VersionConflict, "two writes from one version", workspace, replacing=old
        )
        retry = self.memory.put(new.text, workspace=workspace, name=name, expected_version=old.ref)
        assert (retry.ref, retry.idempotent) == (new.ref, True)

    @having(None)
    @rule(place=picks, relation=relations)
    def derive_anew(self, place, relation):
        """A current version, served or not, gets a successor with a parent made for it."""
        heads = set(self.model.among(None, "version_not_current")) - self.model.replaced
        old = pick([version for version in self.model.written if version in heads], place)
        parent = self.write(old.ref.workspace)
        self.write(old.ref.workspace, parent, relation, replacing=old)

    @having(None, "version_not_current")
    @rule(place=picks, erase=st.booleans())
    def forget(self, place, erase):
        version = pick(self.model.among(None, "version_not_current", "source_revoked"), place)
        self.memory.forget(version.ref, erase=erase, apply=True)
        self.model.forget(version)

    @having("source_revoked", "version_not_current")
    @rule(place=picks, relation=st.sampled_from(STRONG))
    def write_late(self, place, relation):
        for reason, error, family in (
            ("source_revoked", errors.SourceRevoked, "a late write after a withdrawal"),
            ("version_not_current", errors.StaleParent, "a late write after a correction"),
        ):
            if stale := self.model.among(reason):
                parent = pick(stale, place)
                self.refused(error, family, parent.ref.workspace, parent=parent, relation=relation)
        for workspace, name in self.model.forgotten:
            self.refused(errors.SourceRevoked, "a forgotten name", workspace, name=name)

    @having(None)
    @rule(place=picks, relation=relations)
    def cross_workspaces(self, place, relation):
        parent = pick(self.model.among(None), place)
        other = "west" if parent.ref.workspace == "east" else "east"
        family = "workspaces are apart"
        self.refused(errors.ScopeMismatch, family, other, parent=parent, relation=relation)
        assert self.memory.read(parent.ref, workspace=other).reason == "unknown_ref"

    @rule()
    def reopen(self):
        self.memory.close()
        self.memory = Memory.open(self.path)
        self.seen["a reopened store serves the same"] += 1

    @rule(plain=st.booleans())
    def back_up(self, plain):
        file = self.folder / f"copy-{len(self.copies)}.db"
        if plain:
            self.memory.close()
            shutil.copy(self.path, file)
            self.memory = Memory.open(self.path)
        else:
            self.memory.backup(file)
            with pytest.raises(errors.Quarantined):
                Memory.open(file)
        self.copies.append((file, plain, frozenset(self.model.stored)))

    @rule(place=picks)
    def restore(self, place):
        """A plain copy is put back by hand, behind the store's back."""
        file, plain, stored = pick(self.copies, place)
        if plain:
            self.memory.close()
            shutil.copy(file, self.path)
            self.memory = Memory.open(self.path)
        else:
            assert self.memory.restore(file, apply=True).freshness_proven
        self.model.stored = set(stored)
        self.seen["a restore after a withdrawal"] += bool(self.model.fallen())
        self.seen["a restore that lacks the current content"] += bool(self.lost())

    def lost(self):
        return [v for v, reason in self.model.refusals().items() if reason == "content_missing"]

    @precondition(lost)
    @rule(place=picks)
    def correct_what_was_lost(self, place):
        """An application that knows the current version can go on from it after a restore."""
        old = pick(self.lost(), place)
        self.write(old.ref.workspace, replacing=old)

    @invariant()
    def every_read_agrees(self):
        refusals = self.model.refusals()
        for version, reason in refusals.items():
            reading = self.memory.read(version.ref)
            assert (reading.reason, reading.text) == (reason, None if reason else version.text)
            self.count_families(version, refusals)
        for workspace in ("east", "west"):
            served = {v.ref for v in self.model.among(None) if v.ref.workspace == workspace}
            found = self.memory.search(
                "four", workspace=workspace, top_k=64, max_context_chars=9999
            )
            assert {item.ref for item in found.items} == served

    def count_families(self, version, refusals):
        self.seen["forbidden reads" if refusals[version] else "valid reads"] += 1
        if version in self.model.replaced or not refusals.get(version.parent):
            return
        through = version.source and version.source.source in self.model.replaced
        self.seen["a correction passes through a chain"] += bool(through)
        self.seen["indexes passes invalidity on"] += version.relation == "indexes"
        self.seen["cites survives"] += version.relation == "cites" and not refusals[version]


def test_no_life_of_a_store_serves_a_forbidden_read_or_refuses_a_valid_one(tmp_path):
    seen = Counter()
    run_state_machine_as_test(
        seed(SEED)(lambda: Lifecycle(tmp_path, seen)),
        settings=settings(
            max_examples=25,
            stateful_step_count=30,
            deadline=None,
            database=None,
            suppress_health_check=list(HealthCheck),
        ),
    )
    assert {family for family in FAMILIES if not seen[family]} == set()
