"""What Deltos costs Hermes: loading, storing a turn, and memory. Without the model.

./dev bench turns [--size 100000] [--stores DIR]
"""

import argparse
import json
import os
import random
import shutil
import statistics
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from deltos.hosts.hermes import installation
from deltos.hosts.hermes.home import Home
from deltos.hosts.hermes.provider import DeltosProvider

from . import speed, synthetic
from .measure import print_table, scratch, side_by_side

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


def turn_in(home: Home) -> Callable[[tuple[str, str]], None]:
    provider, history = DeltosProvider(), []
    provider.initialize("benchmark", hermes_home=str(home.root), platform="cli")

    def store_turn(turn: tuple[str, str]) -> None:
        history.extend(
            {"role": role, "content": text}
            for role, text in zip(("user", "assistant"), turn, strict=True)
        )
        provider.sync_turn(*turn, messages=history)

    return store_turn


def inside_hermes(home: Home, turns: int) -> list[float]:
    command = [sys.executable, "-c", _INSIDE_HERMES, json.dumps(synthetic.questions(turns))]
    environment = os.environ | {"HERMES_HOME": str(home.root)}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=100_000)
    parser.add_argument("--stores", type=Path, help="keep the full store here between runs")
    arguments = parser.parse_args()
    os.environ["DELTOS_SEMANTIC"] = "off"
    rng = random.Random(4)
    turns = [(synthetic.sentence(rng, 24), synthetic.sentence(rng, 80)) for _ in range(300)]
    with scratch() as folder:
        homes = {
            "Empty": Home(folder / "empty"),
            f"{arguments.size:,} messages": Home(folder / "full"),
        }
        for home in homes.values():
            installation.copy_plugin(home)
            home.store.parent.mkdir(parents=True)
        shutil.copy(speed.build(arguments.stores or folder, arguments.size), home.store)
        stored = side_by_side({name: turn_in(home) for name, home in homes.items()}, turns)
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
