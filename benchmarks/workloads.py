"""Endless work for the fault benchmarks, and the audit of what that work was promised.

Each record holds a word that no other has. A workload yields a promise about such a word only
after the call that wrote or forgot it has returned.
"""

import io
import json
import logging
import re
import sqlite3
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, redirect_stdout
from itertools import count, cycle
from pathlib import Path
from typing import NamedTuple

from deltos import Memory
from deltos.features.curation.language_model import ChatMessage
from deltos.features.curation.scheduling import MaintenanceMode
from deltos.hosts.agents import AGENTS, CodingAgent, hook
from deltos.hosts.hermes.home import Home
from deltos.hosts.hermes.provider import DeltosProvider
from deltos.operations.maintenance import run_maintenance
from deltos.runtime import incidents
from deltos.store import index
from deltos.store.database import connect
from tests.support.release import Release

from . import synthetic


class Promise(NamedTuple):
    """What has become of a word: "kept", "learned", "corrected", "gone" or "erased"."""

    fate: str
    #: Random ids have no "o" or "u", so a word with one of those is in no file by chance. It must
    #: not begin with a session's id, which is never erased and may be followed by any byte.
    word: str


Work = Callable[[Home, str], Iterator[Promise]]

#: A word that was learned is in its message and in one fact.
_TIMES_SERVED = {"kept": 1, "learned": 2, "corrected": 0, "gone": 0, "erased": 0}
_LEARNABLE = re.compile(r"I restore (\w+) clocks")


def served_words(memory: Memory) -> Counter[str]:
    """Count the words of all the records that the operator is served."""
    with memory._ctx.read() as gate:
        served = gate.serve(range(1, gate.newest_id + 1)).values()
    return Counter(word for record in served for word in re.findall(r"\w+", record.text))


def broken(promises: Iterable[Promise], words: Counter[str], folder: Path) -> list[str]:
    """Describe each promise that the served `words`, or the files in `folder`, do not keep."""
    files = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    faults = []
    for fate, word in promises:
        if words[word] != _TIMES_SERVED[fate]:
            faults.append(f"{word} was {fate}, and is served {words[word]} times")
        if fate == "erased":
            holding = (path for path, data in files.items() if word.encode() in data)
            faults += [f"{word} was erased, and is in {path.name}" for path in holding]
    return faults


def log_failures(folder: Path) -> Path:
    """Have this process add the failures that it catches to a file, and return that.

    The store's own list of incidents would not do, since an erasure removes it.
    """
    incidents.log.addHandler(logging.FileHandler(file := folder / "failures.log"))
    return file


def stale_indexes(store: Path) -> list[str]:
    """Name the index's tables that differ from those which the records would make now."""
    queries = {
        # Positions are left out, since forgetting leaves gaps in them that a rebuild closes.
        "entries": "SELECT id, space, who, first_day, last_day, traits, terms FROM entries",
        **{
            table: f"SELECT * FROM {table}"
            for table in ("vocabulary", "spellings", "statements", "change_hints", "spaces")
        },
    }
    with closing(connect(store)) as db, closing(sqlite3.connect(":memory:")) as copy:
        db.backup(copy)
        index.rebuild(copy, keep_vectors=True)
        return [
            f"the table {table} is not what a rebuild makes"
            for table, query in queries.items()
            if Counter(db.execute(query)) != Counter(copy.execute(query))
        ]


def turns(home: Home, tag: str) -> Iterator[Promise]:
    provider = DeltosProvider()
    provider.initialize(tag, hermes_home=str(home.root), platform="cli")
    for i in count():
        provider.prefetch(f"Where is {tag}n{i}?")
        provider.sync_turn(f"Remember {tag}n{i}x", "Noted.")
        yield Promise("kept", f"{tag}n{i}x")


def three_clauses(stem: str) -> tuple[str, str]:
    """Return a prompt with the words `stem` + a, b and c, and a reply that repeats the first."""
    prompt = f"My bees live at {stem}a. Our van is parked in {stem}b. The choir meets at {stem}c."
    return prompt, f"So your bees live at {stem}a."


def cuts(home: Home, tag: str) -> Iterator[Promise]:
    """Forget a clause of a message, then one of its remainder, then a fact's earlier wording."""
    with Memory.open(home.store) as memory:
        for i in count():
            stem = f"{tag}n{i}"
            memory.session(f"{stem}-chat").record(*three_clauses(stem))
            yield Promise("kept", f"{stem}c")
            for clause, erase in (("a", i % 4 >= 2), ("b", i % 2 == 1)):
                memory.forget(about=stem + clause, erase=erase, apply=True)
                yield Promise("erased" if erase else "gone", stem + clause)
            memory.correct(memory.remember(f"Rows for {stem}d").ref, f"Coaches at {stem}e")
            yield Promise("kept", f"{stem}e")
            memory.forget(about=f"{stem}d", erase=True, apply=True)
            yield Promise("erased", f"{stem}d")


def learning(home: Home, tag: str) -> Iterator[Promise]:
    """A message is promised as learned once it is stored, since any later run owes it a fact."""
    with Memory.open(home.store) as memory:
        for i in count():
            for session in range(3):
                word = f"{tag}n{i}s{session}x"
                memory.session(f"{tag}-{session}").record(f"I restore {word} clocks", "Noted.")
                yield Promise("learned", word)
            learn(memory)


def learn(memory: Memory) -> None:
    """Learn from all that waits, with a stand-in for the model that makes one fact a message."""

    def model(messages: Sequence[ChatMessage]) -> str:
        talks = json.loads(messages[-1]["content"]).get("conversations", [])
        facts = [
            {
                "subject_peer_id": said["by"],
                "content": f"Restores {found[1]} clocks",
                "evidence_message_ids": [said["id"]],
                "applies_to": ["gift"],
            }
            for talk in talks
            for said in talk["messages"]
            if (found := _LEARNABLE.match(said["content"]))
        ]
        return json.dumps({"facts": facts})

    run_maintenance(
        memory._ctx,
        model,
        MaintenanceMode.APPLY,
        max_calls=1000,
        min_messages=1,
        only_learning=True,
    )


def hooks(home: Home, tag: str) -> Iterator[Promise]:
    """Each agent has one conversation, so its next hook meets what a killed one left behind."""

    def run_a_command(agent: CodingAgent, word: str) -> None:
        send(
            home, agent, "tool", tool_name=agent.shell_tool, tool_input={"command": f"make {word}"}
        )

    for i, erasing in enumerate(cycle(AGENTS.values())):
        for agent in AGENTS.values():
            stem = f"{tag}n{i}{agent.name[:2]}"
            send(home, agent, "prompt", prompt=f"Deploy {stem}a")
            yield Promise("kept", f"{stem}a")
            run_a_command(agent, f"{stem}b")
            yield Promise("kept", f"{stem}b")
            send(home, agent, "reply", **{agent.reply_field: f"It runs as {stem}c."})
            yield Promise("kept", f"{stem}c")
        send(home, erasing, "prompt", prompt=f"Unlock {tag}n{i}x")
        run_a_command(erasing, f"{tag}n{i}x")
        with Memory.open(home.store) as memory:  # while the turn is still open
            memory.forget(about=f"{tag}n{i}x", erase=True, apply=True)
        yield Promise("erased", f"{tag}n{i}x")


def send(home: Home, agent: CodingAgent, meaning: str, **fields: object) -> None:
    """Run `deltos hook` on one event in this process, so that no time goes on starting Python."""
    name = next(name for name, means in agent.events.items() if means == meaning)
    event = {"hook_event_name": name, "session_id": agent.name, "cwd": str(home.root), **fields}
    stdin, sys.stdin = sys.stdin, io.TextIOWrapper(io.BytesIO(json.dumps(event).encode()))
    try:
        with redirect_stdout(io.StringIO()):
            hook.main(["--db", str(home.store), "hook", agent.name])
    finally:
        sys.stdin = stdin


_ON_THE_RELEASE = """
import sys
from pathlib import Path
from deltos import Memory
from deltos.hermes.provider import DeltosProvider

root, store, tag, history = sys.argv[1:]
provider = DeltosProvider()
provider.initialize(f"{tag}-chat", hermes_home=root, platform="cli")
provider.sync_turn(f"Remember {tag}t", "Noted.", session_id=f"{tag}-chat")
provider.shutdown()
with Memory.open(store) as memory:
    if history:
        memory.run("import jsonl", file=Path(history), apply=True, no_backup=True)
    memory.correct(memory.remember(f"Rows for {tag}d").ref, f"Coaches at {tag}e")
    memory.forget(memory.remember(f"Collects {tag}f").ref, apply=True)
    memory.forget(memory.remember(f"Smuggles {tag}g").ref, erase=True, apply=True)
"""


def write_on_the_release(release: Release, home: Home, tag: str, history: int = 0) -> list[Promise]:
    """Have release 0.1 store a turn, a correction, a forgetting, an erasure and a history.

    Message N of the history has the `three_clauses` of the stem `oldN`, if N divides by 20.
    """
    lines = list(synthetic.messages(history))
    for number in range(0, history, 20):
        lines[number]["text"] = three_clauses(f"old{number}")[0]
    file = home.root.with_name("history.jsonl")
    home.root.mkdir(parents=True, exist_ok=True)
    file.write_text("".join(json.dumps(line) + "\n" for line in lines))
    release.script(_ON_THE_RELEASE, home.root, home.store, tag, file if history else "")
    fates = {"t": "kept", "d": "corrected", "e": "kept", "f": "gone", "g": "erased"}
    return [
        *(Promise(fate, tag + letter) for letter, fate in fates.items()),
        *(Promise("kept", f"old{number}c") for number in range(0, history, 20)),
    ]
