"""Reflection packets beside hermes-local-memory, and the injected block after many runs."""

import argparse
import json
import os
import random
import sqlite3
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path

from hermes_local_memory import LocalMemoryStore
from hermes_local_memory.reflection import build_reflection_maintenance_plan

from deltos import Memory
from deltos.features.curation.language_model import ChatMessage
from deltos.features.curation.scheduling import MaintenanceMode
from deltos.operations.base import RequestContext
from deltos.operations.maintenance import run_maintenance
from deltos.operations.review import reflection_packets
from deltos.runtime.engine import Engine

from . import synthetic
from .measure import print_table, scratch

PAGE = ["reflection-maintenance", "--observer", "clerk", "--json"]
#: Runs a command from a small process, since a child's peak memory starts at its parent's.
METER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
megabytes = used.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
print(time.perf_counter() - start, used.ru_utime + used.ru_stime, megabytes)
"""


def fill_rival(path: Path, messages: int, facts: int) -> None:
    store, rng = LocalMemoryStore(path), random.Random(3)
    store.initialize()
    for peer, kind, alias in (("ines", "human", "user"), ("clerk", "ai", "ai")):
        store.upsert_peer(peer, display_name=peer.title(), kind=kind)
        store.set_alias(alias, peer_id=peer, verified=True)
    lines = list(synthetic.messages(messages, person="ines"))
    with closing(sqlite3.connect(path)) as db, db:
        for session in dict.fromkeys(line["session"] for line in lines):
            db.execute("INSERT INTO sessions (id, profile_id) VALUES (?, 'default')", (session,))
            db.executemany(
                "INSERT INTO session_peers (session_id, peer_id, role) VALUES (?, ?, ?)",
                [(session, "ines", "participant"), (session, "clerk", "assistant")],
            )
        db.executemany(
            """INSERT INTO messages (session_id, peer_id, role, content, created_at)
               VALUES (:session, iif(:role = 'user', 'ines', 'clerk'), :role, :text,
                       datetime(:at))""",
            lines,
        )
        db.executemany(
            """INSERT INTO facts (id, subject_peer_id, observer_peer_id, content, status,
                                  evidence_json)
               VALUES (?, 'ines', 'clerk', ?, 'active', ?)""",
            [
                (f"fact_{n}", synthetic.sentence(rng, 9), f"[{rng.randrange(1, messages, 2)}]")
                for n in range(facts)
            ],
        )


def as_command(module: str, path: Path) -> list[float]:
    """Wall seconds, CPU seconds and peak megabytes of a whole process."""
    command = [sys.executable, "-m", module, "--db", str(path), *PAGE]
    printed = subprocess.check_output([sys.executable, "-c", METER, *command], text=True)
    return [float(figure) for figure in printed.split()]


def compare(theirs: Path, ours: Path, repeats: int) -> None:
    engine = Engine(ours)

    def every_page() -> None:
        page = reflection_packets(RequestContext(engine), observer="clerk")
        while page["next_cursor"]:
            page = reflection_packets(
                RequestContext(engine), observer="clerk", cursor=page["next_cursor"]
            )

    calls = {
        "hermes-local-memory, its one answer": lambda: build_reflection_maintenance_plan(
            LocalMemoryStore(theirs), observer_peer_id="clerk"
        ),
        "Deltos, a page of 10": lambda: reflection_packets(
            RequestContext(engine), observer="clerk"
        ),
        "Deltos, every page": every_page,
    }
    commands = {
        "hermes-local-memory, whole command": ("hermes_local_memory.cli", theirs),
        "Deltos, whole command, a page of 10": ("deltos", ours),
    }
    figures: dict[str, list[list[float]]] = {name: [] for name in (*commands, *calls)}
    for _ in range(repeats):
        for name, command in commands.items():
            figures[name].append(as_command(*command))
        for name, call in calls.items():
            wall, cpu = time.perf_counter(), time.process_time()
            call()
            figures[name].append([time.perf_counter() - wall, time.process_time() - cpu])
    engine.close()
    print_table(
        ("Reflection packets", "wall s", "CPU s", "peak MB"),
        (
            [name, *map(statistics.median, zip(*runs, strict=True)), ""][:4]
            for name, runs in figures.items()
        ),
    )


def greedy(messages: Sequence[ChatMessage]) -> str:
    """A stand-in for the worst model: it keeps all that it can, and fills the card."""
    packet = json.loads(messages[1]["content"])
    if talks := packet.get("conversations"):
        facts = (
            {"subject_peer_id": "ines", "content": m["content"], "evidence_message_ids": [m["id"]]}
            | {"kind": "preference", "applies_to": m["content"].split()[:12]}
            for talk in talks
            for m in talk["messages"]
            if "id" in m
        )
        summaries = {
            talk["summarise_as"]: " ".join(m["content"] for m in talk["messages"])[:3000]
            for talk in talks
            if "summarise_as" in talk
        }
        return json.dumps({"facts": list(islice(facts, 10)), "summaries": summaries})
    if uncued := packet.get("facts"):
        cued = [{"id": fact["id"], "applies_to": fact["content"].split()} for fact in uncued]
        return json.dumps({"facts": cued})
    if packet["candidate_facts"]:
        return json.dumps({"promote_fact_ids": [f["id"] for f in packet["candidate_facts"]]})
    kept = packet["current_card"][3:] + [fact["content"] for fact in packet["active_facts"]]
    card = list(dict.fromkeys(kept))[:40]
    while sum(map(len, card)) > 4000:
        card.pop()
    return json.dumps({"card_replace": card})


def keep_maintaining(path: Path, runs: int) -> None:
    rows, calls, cpu = [], 0, 0.0
    with closing(Engine(path)) as engine, Memory.open(path) as memory:
        budget = engine.settings.context_budget
        for run in range(1, runs + 1):
            start = time.process_time()
            report = run_maintenance(RequestContext(engine), greedy, MaintenanceMode.APPLY)
            calls, cpu = calls + report.model_calls, cpu + time.process_time() - start
            assert not report.skipped, report.skipped
            block = max(len(memory.context(q, peer="ines").text) for q in synthetic.questions(10))
            assert block <= budget
            if run in (1, runs // 2, runs):
                facts = len(memory.run("facts", limit=100_000))
                card = sum(map(len, memory.run("card show")["card"]))
                rows.append((run, calls, 1000 * cpu / calls, facts, card, block, budget))
    headers = ("Runs", "calls", "CPU ms a call", "active facts", "card", "largest block", "budget")
    print_table(headers, rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, default=50_000)
    parser.add_argument("--facts", type=int, default=5000)
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    os.environ["DELTOS_SEMANTIC"] = "off"
    with scratch() as folder:
        # Both programs start from compiled modules, as they do once installed.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ["PYTHONPYCACHEPREFIX"] = str(folder / "compiled")
        theirs, ours = folder / "local_memory.sqlite", folder / "memory.db"
        fill_rival(theirs, options.messages, options.facts)
        importing = ["--db", str(ours), "import", "local-memory", str(theirs), "--apply"]
        subprocess.run(
            [sys.executable, "-m", "deltos", *importing], check=True, capture_output=True
        )
        compare(theirs, ours, options.repeats)
        keep_maintaining(ours, options.runs)


if __name__ == "__main__":
    main()
