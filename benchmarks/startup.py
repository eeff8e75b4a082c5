"""Start-up cost beside another checkout: loading the provider, and whole commands.

    ./dev bench startup OTHER_CHECKOUT [--rounds 15]

Each checkout installs itself into a Hermes home of its own, compiled, and every measurement is a
new process. The two take turns, and the figures are CPU time, so that a busy machine matters
little. Modules are counted from `python -X importtime`, or for the provider from `sys.modules`.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from .measure import print_table, scratch

HERE = Path(__file__).parent.parent

#: Hermes has made these imports before it loads a provider, so they are not counted.
_LOAD_PROVIDER = """
import gc, json, sys, time, openai, run_agent
from plugins.memory import load_memory_provider

gc.collect()
modules, start = len(sys.modules), time.process_time()
provider = load_memory_provider("deltos")
provider.get_tool_schemas()
provider.initialize("timed", platform="cli")
provider.system_prompt_block()
print(json.dumps([1000 * (time.process_time() - start), len(sys.modules) - modules]))
"""


@dataclass(frozen=True)
class Installation:
    """One checkout's code, installed as the plugin of a Hermes home."""

    home: Path
    _modules: dict[tuple[str, ...], int] = field(default_factory=dict)

    def install_from(self, checkout: Path) -> None:
        self._python("-B", "-m", "deltos", "install", "--activate", path=checkout.resolve() / "src")
        self._python("-m", "deltos", "fact", "add", "Keeps bees")

    def load_provider(self) -> tuple[float, int]:
        """Return the milliseconds and modules that Hermes spends on getting the provider ready."""
        printed = self._python("-c", _LOAD_PROVIDER).stdout
        milliseconds, modules = json.loads(printed.splitlines()[-1])
        return milliseconds, modules

    def command(self, *arguments: str) -> tuple[float, int]:
        """Return the milliseconds and modules of a whole process that runs one command."""
        before = _children_cpu_seconds()
        self._python("-m", "deltos", *arguments)
        milliseconds = 1000 * (_children_cpu_seconds() - before)
        if arguments not in self._modules:  # Tracing takes time, so it has a run of its own.
            trace = self._python("-X", "importtime", "-m", "deltos", *arguments).stderr
            self._modules[arguments] = trace.count("import time:") - 1
        return milliseconds, self._modules[arguments]

    def _python(self, *words: str, path: Path | None = None) -> subprocess.CompletedProcess[str]:
        variables = {
            "HERMES_HOME": str(self.home),
            "PYTHONPATH": str(path or self.home / "plugins"),
            "DELTOS_SEMANTIC": "off",
        }
        return subprocess.run(
            [sys.executable, *words],
            env=os.environ | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            check=True,
        )


def _children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


TASKS: dict[str, Callable[[Installation], tuple[float, int]]] = {
    "Load and initialise the provider": Installation.load_provider,
    "`deltos status`": lambda each: each.command("status"),
    "`deltos status --json`": lambda each: each.command("status", "--json"),
    "`deltos recall bees`": lambda each: each.command("recall", "bees"),
    "`deltos --help`": lambda each: each.command("--help"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path, help="a checkout to compare with, such as a release")
    parser.add_argument("--rounds", type=int, default=15)
    arguments = parser.parse_args()
    rows = []
    with scratch() as folder:
        ours, theirs = Installation(folder / "ours"), Installation(folder / "theirs")
        ours.install_from(HERE)
        theirs.install_from(arguments.other)
        for name, task in TASKS.items():
            rounds = [(task(ours), task(theirs)) for _ in range(1 + arguments.rounds)]
            here, other = zip(*rounds[1:], strict=True)  # the first round fills the caches
            ours_ms, theirs_ms = (statistics.median(ms for ms, _ in runs) for runs in (here, other))
            rows.append(
                (name, ours_ms, theirs_ms, f"{ours_ms / theirs_ms:.2f}", here[-1][1], other[-1][1])
            )
    print_table(("Task", "CPU ms", "Other's CPU ms", "Ratio", "Modules", "Other's modules"), rows)


if __name__ == "__main__":
    main()
