"""Kill Deltos at random moments, fill its disk, lock its folder and jump its clock.

    ./dev bench faults [--kills 216] [--seed 1] [--only WORK ...]

Half the kills come after a random amount of CPU time. The others come just after a file was
flushed, renamed or removed, since a write that spans several files is most exposed there.

After each fault: no acknowledged write is lost or doubled, nothing forgotten is served, nothing
erased is in a file, and `verify` passes. Exits 1 otherwise. Unix only.
"""

import argparse
import json
import multiprocessing
import os
import random
import re
import resource
import shutil
import signal
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from datetime import timedelta
from itertools import count
from pathlib import Path

import psutil

from deltos import DeltosError, Memory
from deltos.hosts.agents import AGENTS
from deltos.hosts.hermes.home import Home
from deltos.interfaces import commands
from deltos.model import time as clock
from deltos.model.errors import NotFound
from deltos.session import turns as spool
from deltos.store import index, meta, migrations
from deltos.store.database import connect
from tests.support.release import Release

from . import synthetic, workloads
from .measure import print_table, scratch
from .workloads import Promise, Work, cuts, hooks, learning, turns

_NOBODY = 65534
_LINES_IMPORTED = 3000
#: The first is indexed anew within the migration, and the second in the background afterwards.
_HISTORIES = (300, 2600)
#: One migration's kills come within these shares of its span, since its transaction is short.
_MIGRATION_SHARES = (0.1, 0.4, 1)
_KILLS_PER_STORE = 16


def imports(home: Home, tag: str) -> Iterator[Promise]:
    """Always the same file, so that `check` can tell whether a line came twice."""
    with Memory.open(home.store) as memory:
        memory.run("import jsonl", file=home.root / "lines.jsonl", apply=True, no_backup=True)
    yield from turns(home, tag)


def patches(home: Home, tag: str) -> Iterator[Promise]:
    with Memory.open(home.store) as memory:
        for i in count():
            facts = [{"content": f"Owns patch{tag}n{i}{half}"} for half in "ab"]
            patch = {"subject_peer_id": "user", "observer_peer_id": "ai", "new_facts": facts}
            (home.root / "patch.json").write_text(json.dumps(patch))
            assert memory.run("apply-patch", file=home.root / "patch.json", apply=True)["writes"]
            yield Promise("kept", f"patch{tag}n{i}a")


def erasures(home: Home, tag: str) -> Iterator[Promise]:
    with Memory.open(home.store) as memory:
        for i in count():
            ref = memory.correct(memory.put(f"First {tag}n{i}x").ref, f"Then {tag}n{i}x").ref
            memory.put(f"From {tag}n{i}x", derives=[ref])
            memory.forget(ref, erase=True, apply=True)
            yield Promise("erased", f"{tag}n{i}x")


def restores(home: Home, tag: str) -> Iterator[Promise]:
    backup = home.root.parent / "backup.db"
    with Memory.open(home.store) as memory:
        for i in count():
            ref = memory.put(f"Doomed {tag}n{i}x").ref
            backup.unlink(missing_ok=True)
            memory.backup(backup)
            memory.forget(ref, apply=True)
            yield Promise("gone", f"{tag}n{i}x")
            memory.restore(backup, apply=True)


def migrating(home: Home, tag: str) -> Iterator[Promise]:
    """Open the release's store, then talk and cut its old messages while they are reindexed."""
    rng, talk = random.Random(tag), turns(home, tag)
    with Memory.open(home.store) as memory:
        newest = memory.run("status")["counts"]["messages"]
        while True:
            yield next(talk)
            word = f"old{rng.randrange(0, newest, 20)}a"
            with suppress(NotFound):  # It was cut before.
                memory.forget(about=word, apply=True)
                yield Promise("gone", word)
            time.sleep(0.02)


def on_a_full_disk(home: Home, tag: str) -> Iterator[Promise]:
    """No file may grow past a size that the WAL soon reaches."""
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))
    yield from until_refused(home, tag)


def in_a_read_only_folder(home: Home, tag: str) -> Iterator[Promise]:
    for path in (home.store, home.store.parent):
        path.chmod(0o500)
    if os.geteuid() == 0:
        os.setuid(_NOBODY)
    yield from until_refused(home, tag)


def until_refused(home: Home, tag: str) -> Iterator[Promise]:
    try:
        with Memory.open(home.store) as memory:
            for i in range(1000):
                memory.put(f"Squeezed {tag}n{i}x")
                yield Promise("kept", f"{tag}n{i}x")
    except DeltosError:
        return
    raise AssertionError("the fault never struck")


def with_a_jumping_clock(home: Home, tag: str) -> Iterator[Promise]:
    now, rng = clock.now, random.Random(tag)
    clock.now = lambda: now() + timedelta(days=rng.uniform(-4000, 4000))
    workers = [work(home, f"{tag}w{i}") for i, work in enumerate((turns, erasures, patches))]
    for _ in range(10):
        yield from map(next, workers)


@dataclass(frozen=True)
class Kill:
    """When a worker dies: after this much CPU time, or sooner at this operation on a file."""

    seconds: float
    at_file_operation: int | None


#: For each work, the CPU seconds and the operations on files within which it is killed.
SPANS: dict[Work, tuple[float, int]] = {
    turns: (0.15, 4),
    imports: (1.0, 4),
    patches: (0.15, 4),
    erasures: (0.4, 16),
    restores: (0.6, 24),
    cuts: (0.6, 24),
    hooks: (0.6, 40),
    learning: (0.4, 4),
    migrating: (0.7, 6),
}


def die_at_file_operation(number: int) -> None:
    """Make this process kill itself as soon as it has flushed, renamed or removed enough files."""
    done = count(1)

    def fatal(operation: Callable[..., None]) -> Callable[..., None]:
        def call(*arguments: object, **options: object) -> None:
            operation(*arguments, **options)
            if next(done) == number:
                os.kill(os.getpid(), signal.SIGKILL)

        return call

    os.fsync, os.replace, os.unlink = map(fatal, (os.fsync, os.replace, os.unlink))


def run(work: Work, home: Home, tag: str, kill: Kill | None) -> list[Promise]:
    """Promises reach the parent through a pipe, each only after its call has returned."""
    reading, writing = os.pipe()

    def worker() -> None:
        if work is hooks:
            workloads.log_failures(home.root.parent)
        if kill and kill.at_file_operation:
            die_at_file_operation(kill.at_file_operation)
        for promise in work(home, tag):
            os.write(writing, f"{' '.join(promise)}\n".encode())

    process = multiprocessing.get_context("fork").Process(target=worker)
    process.start()
    os.close(writing)
    if kill:
        watched = psutil.Process(process.pid)
        while process.is_alive() and sum(watched.cpu_times()[:2]) < kill.seconds:
            time.sleep(0.002)  # by its own CPU time, so that a busy machine changes nothing
        time.sleep(kill.seconds % 0.01)
        process.kill()
    with os.fdopen(reading) as pipe:
        promises = [Promise(*line.split()) for line in pipe]
    process.join()
    assert process.exitcode == (-signal.SIGKILL if kill else 0), work.__name__
    home.store.parent.chmod(0o700)
    home.store.chmod(0o600)
    return promises


def check(home: Home, promises: list[Promise], work: Work) -> list[str]:
    """Go on as the user would after the fault, and describe all that is wrong then."""
    if work is hooks and len(promises) % 2:  # Otherwise the next prompt finds the turn open.
        for agent in AGENTS.values():
            workloads.send(home, agent, "reply")
    with Memory.open(home.store) as memory:
        if spool.spooled_turns(home.store):
            memory.run("doctor", fix=True)
        if work is learning:
            workloads.learn(memory)
        verdict = memory.verify()
        words = workloads.served_words(memory)
    # The tool calls of a turn that is still open are stored when it ends.
    waiting = "".join(path.read_text() for path in home.root.rglob("*.calls"))
    words.update(word for word in set(re.findall(r"\w+", waiting)) if not words[word])
    faults, failures = [*verdict.problems, *verdict.warnings], home.root.parent / "failures.log"
    if work is hooks and failures.exists():  # A hook exits 0 whatever happens.
        faults += [f"caught: {each}" for each in failures.read_text().splitlines()]
    faults += [f"imported twice: {w}" for w, n in words.items() if w.startswith("line") and n > 1]
    halves = {word[:-1] for word in words if word.startswith("patch")}
    faults += [f"half a patch: {w}" for w in halves if words[w + "a"] != words[w + "b"]]
    return faults + workloads.broken(promises, words, home.root)


@dataclass
class Campaign:
    """Rounds of a fault and a check, with their tally."""

    rng: random.Random
    rounds: Counter[str] = field(default_factory=Counter)
    checked: Counter[str] = field(default_factory=Counter)
    #: How far the migration had come at each kill.
    stages: Counter[str] = field(default_factory=Counter)
    faults: list[str] = field(default_factory=list)

    def strike(self, work: Work, home: Home, promises: list[Promise], scale: float = 1) -> None:
        """Run `work` until its fault, add its promises, and check them with the earlier ones."""
        number, kill = self.rounds.total(), None
        if work in SPANS:
            seconds, operations = SPANS[work]
            kill = Kill(self.rng.uniform(0, scale * seconds), None)
            if self.rng.random() < 0.5:
                kill = Kill(
                    scale * seconds * self.rng.uniform(0.5, 1), self.rng.randint(1, operations)
                )
        promises += (new := run(work, home, f"round{number}", kill))
        self.rounds[work.__name__] += 1
        self.checked[work.__name__] += len(new)
        if work is migrating:
            self.stages[stage := stage_of_migration(home.store)] += 1
            if stage == _UNMIGRATED and self.rng.random() < 0.5:
                return  # A check would migrate it, and the next kill is to meet what this left.
        self.note(work, check(home, promises, work))

    def note(self, work: Work, faults: list[str]) -> None:
        place = f"round {self.rounds.total() - 1}, {work.__name__}"
        self.faults += [f"{place}: {fault}" for fault in faults]

    def mixed(self, folder: Path, plan: list[Work]) -> None:
        """Take a new store now and then, so that imports have work to do."""
        for start in range(0, len(plan), _KILLS_PER_STORE):
            home, promises = prepared(folder / str(self.rounds.total())), list[Promise]()
            for work in plan[start : start + _KILLS_PER_STORE]:
                self.strike(work, home, promises)

    def migrations(self, folder: Path, kills: int) -> None:
        """Start again and again from the files that the release wrote, at the same paths."""
        (folder / "release").mkdir()
        release = Release(folder / "release")
        for history, scale in zip(_HISTORIES, (0.7, 1), strict=True):
            live, saved = folder / f"old-{history}", folder / f"saved-{history}"
            home = Home(live / "home")
            os.environ["XDG_STATE_HOME"] = str(live / "state")
            released = workloads.write_on_the_release(release, home, "founding", history)
            live.rename(saved)
            for _ in range(0, kills // len(_HISTORIES), len(_MIGRATION_SHARES)):
                shutil.copytree(saved, live)
                promises = list(released)
                for share in _MIGRATION_SHARES:
                    self.strike(migrating, home, promises, share * scale)
                with Memory.open(home.store) as memory:
                    memory._ctx.engine.finish_reindexing()
                self.note(migrating, check(home, promises, migrating))
                self.note(migrating, workloads.stale_indexes(home.store))
                shutil.rmtree(live)


_UNMIGRATED = "before its commit"


def stage_of_migration(store: Path) -> str:
    with closing(connect(store, "mode=ro")) as db:
        if migrations.format_of(db, store) < migrations.FORMAT:
            return _UNMIGRATED
        return "while reindexing" if meta.get(db, index._STALE) else "afterwards"


def prepared(folder: Path) -> Home:
    home = Home(folder / "home")
    synthetic.fill(home.store, synthetic.messages(300))
    lines = synthetic.messages(_LINES_IMPORTED, person="ada")
    numbered = (line | {"text": f"line{line['id']} {line['text']}"} for line in lines)
    (home.root / "lines.jsonl").write_text("".join(json.dumps(line) + "\n" for line in numbered))
    return home


def main() -> None:
    named = {work.__name__: work for work in SPANS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=216)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--only", nargs="+", choices=named, help="kill during these alone")
    arguments = parser.parse_args()
    os.environ["DELTOS_SEMANTIC"] = "off"
    commands.operations()  # imported once, so that each worker starts at its work
    campaign = Campaign(random.Random(arguments.seed))
    chosen = [named[name] for name in arguments.only or named]
    each = arguments.kills // len(chosen)
    plan = [work for work in chosen if work not in (learning, migrating)] * each
    campaign.rng.shuffle(plan)
    if not arguments.only:
        plan += on_a_full_disk, in_a_read_only_folder, with_a_jumping_clock
    with scratch() as folder:
        folder.chmod(0o755)
        for variable in (agent.folder_variable[0] for agent in AGENTS.values()):
            os.environ[variable] = str(folder / "agents")
        campaign.mixed(folder, plan)
        # Apart from the others, whose imports would leave it thousands of messages to read first.
        campaign.mixed(folder, [learning] * each * (learning in chosen))
        if migrating in chosen:
            campaign.migrations(folder, each)
    rows = [(n.replace("_", " "), campaign.rounds[n], campaign.checked[n]) for n in campaign.rounds]
    print_table(("Fault during", "Rounds", "Acknowledged and checked"), sorted(rows))
    if campaign.stages:
        print_table(("The migration was killed", "Rounds"), campaign.stages.items())
    print(f"\n{len(campaign.faults)} faults", *campaign.faults[:20], sep="\n")
    sys.exit(bool(campaign.faults))


if __name__ == "__main__":
    main()
