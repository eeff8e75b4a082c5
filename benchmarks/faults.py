"""Kill Deltos at random moments, fill its disk, lock its folder and jump its clock.

    ./dev bench faults [--kills 200] [--seed 1]

After each fault: no acknowledged write is lost, nothing forgotten is served, nothing erased is
in a file, and `verify` passes. Exits 1 otherwise. Unix only.
"""

import argparse
import json
import multiprocessing
import os
import random
import resource
import signal
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from datetime import timedelta
from itertools import count
from pathlib import Path

import psutil

from deltos import DeltosError, Memory
from deltos.hosts.hermes.home import Home
from deltos.hosts.hermes.provider import DeltosProvider
from deltos.interfaces import commands
from deltos.model import time as clock
from deltos.session import turns as spool
from deltos.store import migrations

from . import synthetic
from .measure import print_table, scratch

#: What a worker has been promised: ("kept" | "gone" | "erased", a word unique to one record).
Promise = tuple[str, str]
Work = Callable[[Home, str], Iterator[Promise]]

_NOBODY = 65534
_LINES_IMPORTED = 3000


def turns(home: Home, tag: str) -> Iterator[Promise]:
    provider = DeltosProvider()
    provider.initialize(tag, hermes_home=str(home.root), platform="cli")
    for i in count():
        provider.prefetch(f"Where is {tag}n{i}?")
        provider.sync_turn(f"Remember {tag}n{i}x", "Noted.")
        yield "kept", f"{tag}n{i}x"


def imports(home: Home, tag: str) -> Iterator[Promise]:
    """Always the same file, so that `check` can tell whether a line came twice."""
    with Memory.open(home.store) as memory:
        memory.run("import jsonl", file=home.root / "lines.jsonl", apply=True, no_backup=True)
    yield from turns(home, tag)


def patches(home: Home, tag: str) -> Iterator[Promise]:
    with Memory.open(home.store) as memory:
        for i in count():
            facts = [{"content": f"Owns {tag}n{i}{half}"} for half in "ab"]
            patch = {"subject_peer_id": "user", "observer_peer_id": "ai", "new_facts": facts}
            (home.root / "patch.json").write_text(json.dumps(patch))
            assert memory.run("apply-patch", file=home.root / "patch.json", apply=True)["writes"]
            yield "kept", f"{tag}n{i}a"


def erasures(home: Home, tag: str) -> Iterator[Promise]:
    with Memory.open(home.store) as memory:
        for i in count():
            ref = memory.correct(memory.put(f"First {tag}n{i}x").ref, f"Then {tag}n{i}x").ref
            memory.put(f"From {tag}n{i}x", derives=[ref])
            memory.forget(ref, erase=True, apply=True)
            yield "erased", f"{tag}n{i}x"


def restores(home: Home, tag: str) -> Iterator[Promise]:
    backup = home.root.parent / "backup.db"
    with Memory.open(home.store) as memory:
        for i in count():
            ref = memory.put(f"Doomed {tag}n{i}x").ref
            backup.unlink(missing_ok=True)
            memory.backup(backup)
            memory.forget(ref, apply=True)
            yield "gone", f"{tag}n{i}x"
            memory.restore(backup, apply=True)


def migrating(home: Home, tag: str) -> Iterator[Promise]:
    """A pretend next release rewrites every record. `check` then opens the store as it."""
    with Memory.open(home.store) as memory:
        memory.put(f"After {tag}x")
    yield "kept", f"{tag}x"
    yield from turns(home, tag)


def add_migration(folder: Path) -> None:
    folder.mkdir(parents=True)
    (folder / "1.sql").write_text(
        f"CREATE TABLE step_{migrations.FORMAT} AS SELECT id FROM versions;\n"
        "UPDATE versions SET written = written + 1;\n"
    )
    migrations._MIGRATIONS.append(folder)
    migrations.FORMAT += 1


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
                yield "kept", f"{tag}n{i}x"
    except DeltosError:
        return
    raise AssertionError("the fault never struck")


def with_a_jumping_clock(home: Home, tag: str) -> Iterator[Promise]:
    now, rng = clock.now, random.Random(tag)
    clock.now = lambda: now() + timedelta(days=rng.uniform(-4000, 4000))
    workers = [work(home, f"{tag}w{i}") for i, work in enumerate((turns, erasures, patches))]
    for _ in range(10):
        yield from map(next, workers)


def run(work: Work, home: Home, tag: str, kill_after: float | None) -> list[Promise]:
    """Promises reach the parent through a pipe, each only after its call has returned."""
    reading, writing = os.pipe()

    def worker() -> None:
        for promise in work(home, tag):
            os.write(writing, f"{' '.join(promise)}\n".encode())

    process = multiprocessing.get_context("fork").Process(target=worker)
    process.start()
    os.close(writing)
    if kill_after is not None:
        watched = psutil.Process(process.pid)
        while process.is_alive() and sum(watched.cpu_times()[:2]) < kill_after:
            time.sleep(0.002)  # by its own CPU time, so that a busy machine changes nothing
        time.sleep(kill_after % 0.01)
        process.kill()
    with os.fdopen(reading) as pipe:
        promises = [(line.split()[0], line.split()[1]) for line in pipe]
    process.join()
    assert process.exitcode == (0 if kill_after is None else -signal.SIGKILL), work.__name__
    home.store.parent.chmod(0o700)
    home.store.chmod(0o600)
    return promises


def check(home: Home, promises: list[Promise]) -> list[str]:
    with Memory.open(home.store) as memory:
        if spool.spooled_turns(home.store):
            memory.run("doctor", fix=True)
        verdict = memory.verify()
        with memory._ctx.read() as gate:
            served = [r.text for r in gate.serve(range(1, 100_000)).values()]
    words = Counter(word for text in served for word in text.split())
    files = {path: path.read_bytes() for path in home.root.rglob("*") if path.is_file()}
    faults = [*verdict.problems, *verdict.warnings]
    faults += [
        f"imported twice: {word}" for word, n in words.items() if word.startswith("line") and n > 1
    ]
    faults += [
        f"half a patch: {text}"
        for text in served
        if text.startswith("Owns ") and words[text[5:-1] + "a"] != words[text[5:-1] + "b"]
    ]
    for promise, word in promises:
        if words[word] != (promise == "kept"):
            faults.append(f"{word} was {promise}, and is served {words[word]} times")
        if promise == "erased":
            holding = (path for path, data in files.items() if word.encode() in data)
            faults += [f"{word} was erased, and is in {path.name}" for path in holding]
    return faults


def prepared(folder: Path) -> Home:
    home = Home(folder / "home")
    synthetic.fill(home.store, synthetic.messages(300))
    lines = synthetic.messages(_LINES_IMPORTED, person="ada")
    numbered = (line | {"text": f"line{line['id']} {line['text']}"} for line in lines)
    (home.root / "lines.jsonl").write_text("".join(json.dumps(line) + "\n" for line in numbered))
    return home


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    os.environ["DELTOS_SEMANTIC"] = "off"
    commands.operations()  # imported once, so that each worker starts at its work
    rng = random.Random(arguments.seed)
    #: Each with the seconds of CPU time within which it is killed.
    killed = {
        turns: 0.15,
        imports: 1.0,
        patches: 0.15,
        erasures: 0.4,
        migrating: 0.04,
        restores: 0.6,
    }
    plan: list[tuple[Work, float | None]] = []
    while len(plan) < arguments.kills:
        plan += [
            (work, rng.uniform(0, span))
            for work, span in rng.sample(list(killed.items()), len(killed))
        ]
    plan[arguments.kills :] = [
        (w, None) for w in (on_a_full_disk, in_a_read_only_folder, with_a_jumping_clock)
    ]
    rounds, checked, faults = Counter[str](), Counter[str](), []
    with scratch() as folder:
        folder.chmod(0o755)
        for number, (work, kill_after) in enumerate(plan):
            if number % 12 == 0:  # a new store now and then, so that imports have work to do
                home, promises = prepared(folder / str(number)), []
            if work is migrating:
                add_migration(folder / "migrations" / str(number))
            # Random ids have no "o" or "u", so none can hold one of these words by chance.
            promises += (new := run(work, home, f"round{number}", kill_after))
            rounds[work.__name__] += 1
            checked[work.__name__] += len(new)
            faults += [
                f"round {number}, {work.__name__}: {fault}" for fault in check(home, promises)
            ]
    rows = [(name.replace("_", " "), rounds[name], checked[name]) for name in rounds]
    print_table(("Fault during", "Rounds", "Acknowledged and checked"), rows)
    print(f"\n{len(faults)} faults", *faults[:20], sep="\n")
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
