"""What Deltos costs Hermes: loading, storing a turn, and memory. Without the model.

./dev bench turns [--size 100000] [--stores DIR]
./dev bench turns --beside OTHER_CHECKOUT [--cases CASES]
"""

import argparse
import importlib.util
import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from itertools import islice, pairwise
from pathlib import Path

from deltos.hosts.hermes import installation
from deltos.hosts.hermes.home import Home
from deltos.hosts.hermes.provider import DeltosProvider

from . import speed, synthetic
from .cases import first_messages
from .measure import print_table, scratch

#: Run in a new process, after the imports that Hermes has made before it loads a provider.
_INSIDE_HERMES = """
import gc, json, sys, time, psutil, openai, run_agent
from plugins.memory import load_memory_provider

gc.collect()  # or a collection that Hermes's imports made due would fall into the time
before, start = psutil.Process().memory_info().rss, time.perf_counter()
provider = load_memory_provider("deltos")
provider.get_tool_schemas()
provider.initialize("timed", platform="cli")
provider.system_prompt_block()
milliseconds = 1000 * (time.perf_counter() - start)
for number, prompt in enumerate(json.loads(sys.argv[1])):
    provider.on_turn_start(number, prompt)
    provider.prefetch(prompt)
    provider.sync_turn(prompt, "Noted.")
print(json.dumps([milliseconds, (psutil.Process().memory_info().rss - before) / 1e6]))
"""


def provider_of(checkout: Path) -> type[DeltosProvider]:
    """Load another checkout's provider into this process under another name, as Hermes would."""
    package = checkout.resolve() / "src" / "deltos"
    spec = importlib.util.spec_from_file_location("other_deltos", package / "__init__.py")
    if not (package.is_dir() and spec and spec.loader):
        raise SystemExit(f"{checkout} is not a checkout of Deltos")
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return importlib.import_module("other_deltos.hermes.provider").DeltosProvider


def timed_turns(
    providers: Mapping[str, tuple[type[DeltosProvider], Home]], turns: Sequence[tuple[str, str]]
) -> dict[str, float]:
    """Return the median CPU milliseconds of `sync_turn`. The providers take turns to go first."""
    running = {name: kind() for name, (kind, _) in providers.items()}
    for name, (_, home) in providers.items():
        running[name].initialize("benchmark", hermes_home=str(home.root), platform="cli")
    history: list[dict[str, str]] = []
    times: dict[str, list[float]] = {name: [] for name in running}
    for number, (prompt, reply) in enumerate(turns, 1):
        history += {"role": "user", "content": prompt}, {"role": "assistant", "content": reply}
        for name in sorted(running, reverse=bool(number % 2)):
            running[name].on_turn_start(number, prompt)
            start = time.thread_time()
            running[name].sync_turn(prompt, reply, messages=history)
            times[name].append(1000 * (time.thread_time() - start))
    return {name: statistics.median(each) for name, each in times.items()}


def inside_hermes(home: Home, turns: int) -> list[float]:
    command = [sys.executable, "-c", _INSIDE_HERMES, json.dumps(synthetic.questions(turns))]
    environment = os.environ | {"HERMES_HOME": str(home.root)}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def beside(checkout: Path, turns: list[tuple[str, str]]) -> None:
    """Time `sync_turn` in turns with another checkout's, each starting from an empty store."""
    with scratch() as folder:
        rivals = {
            "here": (DeltosProvider, Home(folder / "here")),
            "there": (provider_of(checkout), Home(folder / "there")),
        }
        here, there = timed_turns(rivals, turns).values()
    print_table(
        ("sync_turn, ms", "The other's, ms", "Ratio"), [(here, there, f"{here / there:.2f}")]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=100_000)
    parser.add_argument("--stores", type=Path, help="keep the full store here between runs")
    parser.add_argument("--beside", type=Path, help="only compare sync_turn with this checkout's")
    parser.add_argument("--cases", type=Path, help="take the turns from this case file")
    arguments = parser.parse_args()
    os.environ["DELTOS_SEMANTIC"] = "off"
    rng = random.Random(4)
    turns = [(synthetic.sentence(rng, 24), synthetic.sentence(rng, 80)) for _ in range(300)]
    if arguments.cases:
        said = first_messages(arguments.cases, 3 * len(turns))
        exchanges = (
            (a, b) for a, b in pairwise(said) if (a["role"], b["role"]) == ("user", "assistant")
        )
        turns = [(prompt["text"], reply["text"]) for prompt, reply in islice(exchanges, len(turns))]
    if arguments.beside:
        beside(arguments.beside, turns)
        return
    with scratch() as folder:
        homes = {
            "Empty": Home(folder / "empty"),
            f"{arguments.size:,} messages": Home(folder / "full"),
        }
        for home in homes.values():
            installation.copy_plugin(home)
            home.store.parent.mkdir(parents=True)
        shutil.copy(speed.build(arguments.stores or folder, arguments.size), home.store)
        stored = timed_turns({name: (DeltosProvider, at) for name, at in homes.items()}, turns)
        rows = []
        for name, home in homes.items():
            _, megabytes = inside_hermes(home, 100)
            loading = statistics.median(inside_hermes(home, 0)[0] for _ in range(5))
            rows.append((name, stored[name], loading, megabytes))
    print_table(
        ("Store", "sync_turn, ms", "Load and initialise, ms", "Added after 100 turns, MB"), rows
    )


if __name__ == "__main__":
    main()
