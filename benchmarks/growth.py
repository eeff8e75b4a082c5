"""Whether a whole turn slows down as one conversation grows old, or as facts pile up.

    ./dev bench growth [--stores DIR]

A turn is Hermes's three calls, by words, in CPU time. Each conversation was compressed after its
last stored turn, and had been shown one line for each of them.
"""

import argparse
import os
import random
import shutil
import statistics
import time
from pathlib import Path

from deltos import Memory
from deltos.hosts.hermes.home import Home
from deltos.hosts.hermes.provider import DeltosProvider
from deltos.model.people import OPERATOR
from deltos.model.records import Kind
from deltos.store import impressions
from deltos.store.gate import Selection
from deltos.store.impressions import Impression
from deltos.store.store import Store

from . import synthetic
from .measure import print_table, scratch

_SESSION, _TURNS_TIMED = "user-0", 60
#: Each pair is a small and a large store, as (turns in the conversation, facts).
_PAIRS = {"Turns": ((2_000, 0), (20_000, 0)), "Facts": ((500, 1_000), (500, 10_000))}


def build(path: Path, turns: int, facts: int) -> None:
    synthetic.fill(path, synthetic.messages(2 * turns, per_session=2 * turns))
    rng = random.Random(5)
    with Memory.open(path) as memory:
        for _ in range(facts):
            memory.remember(synthetic.sentence(rng, 8), peer="user")
    store = Store.open(path)
    with store.read(OPERATOR) as gate:
        said = list(gate.scan(Selection(kinds=[Kind.MESSAGE])))[::2]
    with store.write_state() as writer:
        impressions.save(writer, (Impression(_SESSION, each.version, each.id) for each in said))
        impressions.compact(writer, _SESSION)
    store.close()


def provider_on(kept: Path, folder: Path, turns: int, facts: int) -> DeltosProvider:
    source, home = kept / f"growth-{turns}-{facts}" / "memory.db", Home(folder / f"{turns}-{facts}")
    if not source.exists():
        build(source, turns, facts)
    home.store.parent.mkdir(parents=True)
    shutil.copy(source, home.store)
    provider = DeltosProvider()
    provider.initialize(_SESSION, hermes_home=str(home.root), platform="cli")
    return provider


def milliseconds(providers: list[DeltosProvider]) -> list[float]:
    """Return each provider's median for a turn. They take turns to go first."""
    rng, history, times = random.Random(4), [], [[] for _ in providers]
    for number, prompt in enumerate(synthetic.questions(_TURNS_TIMED), 1):
        reply = synthetic.sentence(rng, 60)
        history += {"role": "user", "content": prompt}, {"role": "assistant", "content": reply}
        for i in sorted(range(len(providers)), reverse=bool(number % 2)):
            start = time.thread_time()
            providers[i].on_turn_start(number, prompt)
            providers[i].prefetch(prompt)
            providers[i].sync_turn(prompt, reply, messages=history)
            times[i].append(1000 * (time.thread_time() - start))
    return [statistics.median(each) for each in times]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stores", type=Path, help="keep the stores here between runs")
    arguments = parser.parse_args()
    os.environ["DELTOS_SEMANTIC"] = "off"
    rows = []
    with scratch() as folder:
        for name, sizes in _PAIRS.items():
            providers = [provider_on(arguments.stores or folder, folder, *size) for size in sizes]
            small, large = milliseconds(providers)
            rows.append((name, small, large, f"{large / small:.2f}"))
    print_table(("Ten times the", "Small, ms", "Large, ms", "Ratio"), rows)


if __name__ == "__main__":
    main()
