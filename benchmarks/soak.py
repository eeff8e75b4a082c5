"""Many providers in several processes, on one store, for a long time.

    ./dev bench soak [--turns 50000] [--processes 4] [--providers 128]

Each turn is recalled for and stored. Providers are dropped without `shutdown` and made anew,
as a gateway does. Exits 1 if a turn is lost, any failure is caught, or the WAL passes 256 MB.
"""

import argparse
import multiprocessing
import os
import random
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from deltos import Memory
from deltos.hosts.hermes.home import Home
from deltos.hosts.hermes.provider import DeltosProvider

from . import synthetic
from .measure import print_table, resident_megabytes, scratch

_SAMPLES = 5
_TURNS_PER_SESSION = 25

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
        prompt = synthetic.sentence(rng, 14)
        chats[slot].on_turn_start(round_, prompt)
        chats[slot].prefetch(prompt)
        chats[slot].sync_turn(prompt, synthetic.sentence(rng, 30))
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=50_000)
    parser.add_argument("--processes", type=int, default=4)
    parser.add_argument("--providers", type=int, default=128)
    a = parser.parse_args()
    os.environ["DELTOS_SEMANTIC"] = "off"
    each = a.turns // a.processes
    with scratch() as root, multiprocessing.get_context("spawn").Pool(a.processes) as pool:
        shares = [(root, number, a.providers // a.processes, each) for number in range(a.processes)]
        by_process = pool.starmap(gateway, shares)
        with Memory.open(Home(root).store) as memory:
            status, problems = memory.run("status"), memory.verify().problems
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
    lost = 2 * each * a.processes - status["counts"]["messages"]
    print(f"\n{lost} messages lost; caught: {status['incidents']}; verify: {problems or 'ok'}")
    overgrown = max(samples[-1][3] for samples in by_process) > 256
    sys.exit(bool(lost or status["incidents"] or problems or overgrown))


if __name__ == "__main__":
    main()
