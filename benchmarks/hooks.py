"""Whole hook processes of a coding agent, beside starting Python with and without pydantic.

    ./dev bench hooks [--messages 100000] [--rounds 15] [--folder DIR]

Each round is one turn in a new conversation, so every prompt is also given the profile. The
processes take turns, and run the command that `deltos connect` writes. With `--folder`, the store
is kept for the next run. The figures are medians, and the memory is the peak of any round.
"""

import argparse
import json
import os
import shlex
import statistics
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

from deltos import Memory
from deltos.runtime import incidents, settings_file

from . import speed, synthetic
from .measure import print_table, scratch

BARE, PYDANTIC = "Starting Python", "Starting Python and importing pydantic"
_TOOL_CALLS = 200
#: A child inherits its parent's peak memory, so a small process starts the one that is measured.
_MEASURE = """
import json, os, subprocess, sys, time
start = time.perf_counter()
child = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL)
_, status, used = os.wait4(child.pid, 0)
size = used.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
print(json.dumps([used.ru_utime + used.ru_stime, time.perf_counter() - start, size / 1e6]))
sys.exit(status != 0)
"""


class Usage(NamedTuple):
    cpu_seconds: float
    wall_seconds: float
    megabytes: float


def measured(command: list[str], event: object = None) -> Usage:
    done = subprocess.run(
        [sys.executable, "-c", _MEASURE, *command],
        input=json.dumps(event),
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    return Usage(*json.loads(done.stdout))


def connected(store: Path, home: Path) -> list[str]:
    """Return the command that Claude Code would run."""
    os.environ["CLAUDE_CONFIG_DIR"] = str(home)
    with Memory.open(store) as memory:
        memory.run("connect", agent="claude-code", apply=True)
    hooks = json.loads((home / "settings.json").read_text())["hooks"]
    return shlex.split(hooks["Stop"][0]["hooks"][0]["command"])


def turn(prompt: str, folder: Path) -> dict[str, dict[str, object]]:
    common = {"session_id": str(uuid4()), "cwd": str(folder)}
    tool = {"tool_name": "Bash", "tool_input": {"command": "make test"}}
    events: dict[str, dict[str, object]] = {
        "Before a prompt": {"hook_event_name": "UserPromptSubmit", "prompt": prompt},
        "After a tool that worked": {"hook_event_name": "PostToolUse", **tool},
        "After a tool that failed": {
            "hook_event_name": "PostToolUseFailure",
            "error": "Exit code 2\nError: E4012 tenant missing",
            **tool,
        },
        "After a turn": {"hook_event_name": "Stop", "last_assistant_message": "It is done now."},
    }
    return {name: common | event for name, event in events.items()}


def text_of_a_long_turn(store: Path, command: list[str], folder: Path) -> int:
    """Return the bytes of text that a turn's tool calls add to the store."""
    prompt, worked, _, stop = turn("Run every job.", folder).values()
    commands = (f"python jobs/nightly_{n}.py --region eu-west-{n}" for n in range(_TOOL_CALLS))
    for event in (prompt, *(worked | {"tool_input": {"command": c}} for c in commands), stop):
        subprocess.run(command, input=json.dumps(event).encode(), capture_output=True, check=True)
    with Memory.open(store) as memory:
        found = memory.recall("nightly jobs region eu-west").items
        whole = [memory.run("read", ref=str(item.ref))["text"] for item in found]
    return max(len(text.encode()) for text in whole if text.startswith("Worked:"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, default=100_000)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--folder", type=Path, help="keep the store here")
    arguments = parser.parse_args()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    runs: dict[str, list[Usage]] = defaultdict(list)
    with scratch() as folder:
        store = speed.build(arguments.folder or folder, arguments.messages)
        command = connected(store, folder / "claude")
        incidents.clear(store)
        for prompt in synthetic.questions(1 + arguments.rounds):
            runs[BARE].append(measured([sys.executable, "-c", "pass"]))
            runs[PYDANTIC].append(
                measured([sys.executable, "-c", "from pydantic import BaseModel"])
            )
            for mode, semantic in (("by words", "off"), ("with the model", "on")):
                settings_file.update(store, {"semantic": semantic})
                for name, event in turn(prompt, folder).items():
                    runs[f"{name}, {mode}"].append(measured(command, event))
        with Memory.open(store) as memory:
            assert (reason := memory.context("What did I say?").reason) is None, reason
        settings_file.update(store, {"semantic": "off"})
        added = text_of_a_long_turn(store, command, folder)
        assert not incidents.recent(store), incidents.recent(store)
    # The first round fills the caches.
    cpu = {name: statistics.median(e.cpu_seconds for e in each[1:]) for name, each in runs.items()}
    print_table(
        ("Process", "CPU ms", "Wall ms", "× Python", "× with pydantic", "Peak MB"),
        (
            (
                *(name, 1000 * cpu[name]),
                1000 * statistics.median(e.wall_seconds for e in each[1:]),
                *(cpu[name] / cpu[BARE], cpu[name] / cpu[PYDANTIC]),
                max(e.megabytes for e in each),
            )
            for name, each in runs.items()
        ),
    )
    print(f"\nA turn with {_TOOL_CALLS} tool calls added {added:,} bytes of text.")


if __name__ == "__main__":
    main()
