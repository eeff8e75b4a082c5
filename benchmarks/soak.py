"""Many providers in several processes, on one store, for a long time.

    ./dev bench soak [--turns 50000] [--processes 4] [--providers 128]

The store starts as release 0.1 wrote it, so the processes race to migrate and reindex it. Each
turn is recalled for and stored. Providers are dropped without `shutdown` and made anew, as a
gateway does. One more process learns, forgets parts of messages and runs coding agents' hooks.

Exits 1 if a turn is lost, something forgotten is served, any failure is caught, the index is not
what a rebuild makes, or the WAL passes 256 MB.
"""

import argparse
import multiprocessing
import os
import random
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path

import psutil

from deltos import Memory
from deltos.hosts.agents import AGENTS
from deltos.hosts.hermes.home import Home
from deltos.hosts.hermes.provider import DeltosProvider
from deltos.session.turns import replay_spool, spooled_turns
from tests.support.release import Release

from . import synthetic, workloads
from .measure import print_table, resident_megabytes, scratch
from .workloads import Promise, cuts, hooks, learning

_SAMPLES = 5
_TURNS_PER_SESSION = 25
#: The owner does one step of work for so many of the gateways' turns.
_TURNS_PER_STEP = 500
_MAX_WAIT_SECONDS = 60
_HISTORY = 2600
#: Each of the gateways' messages holds this word once.
_MARK = "soaked"

Sample = tuple[float, int, int, float]


def gateway(root: Path, number: int, providers: int, turns: int) -> list[Sample]:
    chats: dict[int, DeltosProvider] = {}
    wal = Path(f"{Home(root).store}-wal")
    largest_wal = 0

    def take_turn(turn: int) -> None:
        nonlocal largest_wal
        rng, (round_, slot) = random.Random(f"{number}-{turn}"), divmod(turn, providers)
        if round_ % _TURNS_PER_SESSION == 0:
            user, provider = f"{number}-{slot}", DeltosProvider()
            provider.initialize(
                f"{user}-{round_}",
                hermes_home=str(root),
                platform="telegram",
                user_id=user,
                chat_type="dm",
            )
            chats[slot] = provider
        prompt = f"{synthetic.sentence(rng, 13)} {_MARK}"
        chats[slot].on_turn_start(round_, prompt)
        chats[slot].prefetch(prompt)
        chats[slot].sync_turn(prompt, f"{synthetic.sentence(rng, 29)} {_MARK}")
        largest_wal = max(largest_wal, wal.stat().st_size)

    samples = []
    for start in range(0, turns, providers):
        with ThreadPoolExecutor(4) as pool:  # new threads each round
            list(pool.map(take_turn, range(start, min(turns, start + providers))))
        if start + providers >= turns * (len(samples) + 1) / _SAMPLES:
            descriptors = psutil.Process().num_fds()
            samples.append(
                (resident_megabytes(), threading.active_count(), descriptors, largest_wal / 1e6)
            )
    return samples


def owner(root: Path, steps: int, turns: int) -> list[Promise]:
    """Spread the owner's own work over the gateways' `turns`, by how many have been stored."""
    home, promises = Home(root), []
    works = [work(home, f"our{work.__name__}") for work in (cuts, learning, hooks)]
    with Memory.open(home.store) as memory:
        for step in range(steps):
            deadline = time.monotonic() + _MAX_WAIT_SECONDS
            while time.monotonic() < deadline and _newest(memory) < 2 * turns * step / steps:
                time.sleep(0.2)
            # So many promises make one cycle of each.
            for work, promised in zip(works, (5, 3, 10), strict=True):
                promises += islice(work, promised)
        workloads.learn(memory)
    return promises


def _newest(memory: Memory) -> int:
    with memory._ctx.read() as gate:
        return gate.newest_id - _HISTORY


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=50_000)
    parser.add_argument("--processes", type=int, default=4)
    parser.add_argument("--providers", type=int, default=128)
    a = parser.parse_args()
    os.environ["DELTOS_SEMANTIC"] = "off"
    each = a.turns // a.processes
    with scratch() as folder:
        home = Home(folder / "home")
        for variable in (agent.folder_variable[0] for agent in AGENTS.values()):
            os.environ[variable] = str(folder / "agents")
        promises = workloads.write_on_the_release(Release(folder), home, "founding", _HISTORY)
        failures, spawning = workloads.log_failures(folder), multiprocessing.get_context("spawn")
        with spawning.Pool(a.processes + 1, workloads.log_failures, [folder]) as pool:
            owners = pool.apply_async(owner, (home.root, a.turns // _TURNS_PER_STEP, a.turns))
            shares = [(home.root, n, a.providers // a.processes, each) for n in range(a.processes)]
            by_process = pool.starmap(gateway, shares)
            promises += owners.get()
        with Memory.open(home.store) as memory:
            spooled = len(spooled_turns(home.store))
            caught = failures.read_text().splitlines()
            # A hook waits only a moment for the lock. It then spools its turn, and says so.
            waits = [each for each in caught if "the hook" in each and "locked" in each]
            caught = [each for each in caught if each not in waits]
            replay_spool(memory._ctx.store, memory._ctx.settings)
            memory._ctx.engine.finish_reindexing()
            faults = [*memory.verify().problems, *(f"caught: {each}" for each in caught)]
            words = workloads.served_words(memory)
        faults += workloads.broken(promises, words, home.root)
        faults += workloads.stale_indexes(home.store)
    print_table(
        (
            "Share of the turns",
            "Largest process, MB",
            "Threads",
            "Descriptors",
            "Largest WAL so far, MB",
        ),
        [
            (f"{(i + 1) / _SAMPLES:.0%}", *map(max, zip(*at_once, strict=True)))
            for i, at_once in enumerate(zip(*by_process, strict=False))
        ],
    )
    if lost := 2 * each * a.processes - words[_MARK]:
        faults.append(f"{lost} messages were lost")
    if max(samples[-1][3] for samples in by_process) > 256:
        faults.append("the WAL passed 256 MB")
    fates = ", ".join(f"{n} {fate}" for fate, n in Counter(p.fate for p in promises).items())
    print(f"\nBeside the turns, these words were checked: {fates}.")
    print(f"Hooks met a locked store {len(waits)} times.")
    print(f"{spooled} turns were still in the spool at the end.")
    print(f"\n{len(faults)} faults", *faults[:20], sep="\n")
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
