"""`deltos serve` at size, with the model: what HTTP adds, many clients, pages and memory.

    ./dev bench serving [--size 100000] [--stores DIR] [--pages]

The history is invented, and its vectors are random. Queries are embedded by the real model.
"""

import argparse
import os
import random
import statistics
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import httpx
import psutil

from deltos import Client, DeltosError, Memory
from deltos.memory import facts
from deltos.model.people import OPERATOR, OWNER
from deltos.model.records import Kind, Status
from deltos.model.settings import DEFAULT_MODEL
from deltos.retrieval import embedding_models
from deltos.runtime import tokens
from deltos.store.changeset import ChangeMeta
from deltos.store.gate import Selection
from deltos.store.store import Store

from . import synthetic
from .measure import print_table, scratch, side_by_side
from .speed import add_random_vectors

CLIENTS = 16
TURNS, PAGE_LOADS = 200, 10
STATEMENTS = (
    "I am allergic to {}.",
    "Never use {} in your replies.",
    "I prefer {}.",
    "My {} appointment is next month.",
)
TOKEN = tokens.generate()


def build(folder: Path, size: int) -> Path:
    """One fact for every 50 messages, and one in five of them waits for review."""
    path = folder / f"serving-{size}" / "memory.db"
    if path.exists():
        return path
    synthetic.fill(path, synthetic.messages(size))
    rng = random.Random(4)
    with closing(Store.open(path)) as store:
        with store.read(OPERATOR) as gate:
            said = gate.scan(Selection(kinds=[Kind.MESSAGE]))
            sources = [message for number, message in enumerate(said) if number % 50 == 0]
        for number, message in enumerate(sources):
            claim = facts.NewFact(
                text=synthetic.sentence(rng, 9),
                subject=OWNER,
                audience=message.audience,
                author="ai",
                status=Status.ACTIVE if number % 5 else Status.CANDIDATE,
                evidence=[message],
            )
            with store.write(ChangeMeta("benchmark", "fact add")) as change:
                facts.save(change, claim)
    add_random_vectors(path)
    add_turns(path)
    return path


def add_turns(path: Path) -> None:
    """Hold conversations that are given blocks, and that state things for a profile."""
    rng, prompts = random.Random(5), synthetic.questions(TURNS)
    with Memory.open(path) as memory:
        for start in range(0, TURNS, 5):
            with memory.session(f"live-{start}", peer="user") as chat:
                told = rng.choice(STATEMENTS).format(synthetic.sentence(rng, 3).lower())
                for prompt in (*prompts[start : start + 4], told):
                    chat.context(prompt)
                    chat.record(prompt, synthetic.sentence(rng, 20))


@contextmanager
def serving(path: Path) -> Iterator[tuple[str, psutil.Process]]:
    command = [sys.executable, "-m", "deltos", "--db", str(path), "serve", "--port", "0"]
    environment = {**os.environ, "DELTOS_TOKEN": TOKEN}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as server:
        try:
            line = next(line for line in server.stdout or () if line.startswith("API"))
            yield line.split()[1].removesuffix("/v1"), psutil.Process(server.pid)
        finally:
            server.terminate()


def cpu_seconds(server: psutil.Process) -> float:
    return sum(server.cpu_times()[:2])


def overhead(
    memory: Memory, client: Client, server: psutil.Process, prompts: Sequence[str]
) -> None:
    in_client = 0.0

    def over_http(prompt: str) -> None:
        nonlocal in_client
        start = time.thread_time()
        client.recall(prompt)
        in_client += time.thread_time() - start

    side_by_side({"library": memory.recall, "HTTP": client.recall}, prompts[:10])
    timed, here, there = prompts[10:], time.process_time(), cpu_seconds(server)
    wall = side_by_side({"library": memory.recall, "HTTP": over_http}, timed)
    # The library has threads of its own, so it is charged with all but the client's time.
    cpu = {
        "library": time.process_time() - here - in_client,
        "HTTP": cpu_seconds(server) - there + in_client,
    }
    rows = {
        "Median, ms": wall,
        "CPU of client and server, mean ms": {k: 1000 * v / len(timed) for k, v in cpu.items()},
    }
    print_table(
        ("Recall", "Library", "HTTP", "Added"),
        [(name, t["library"], t["HTTP"], t["HTTP"] - t["library"]) for name, t in rows.items()],
    )


def crowd(url: str, prompts: Sequence[str]) -> None:
    """Each client asks without pause. One request in ten is a write."""

    def ask(number: int) -> Counter[str]:
        outcomes = Counter[str]()
        with Client(url, TOKEN) as client:
            for turn, prompt in enumerate(prompts[number::4][:50]):
                try:
                    if turn % 10 == number % 10:
                        client.put(prompt, workspace="crowd")
                    else:
                        client.recall(prompt)
                    outcomes["answered"] += 1
                except DeltosError as error:
                    outcomes[error.code] += 1
        return outcomes

    start = time.perf_counter()
    with ThreadPoolExecutor(CLIENTS) as pool:
        outcomes = sum(pool.map(ask, range(CLIENTS)), Counter[str]())
    rate = outcomes.total() / (time.perf_counter() - start)
    errors = {code: count for code, count in outcomes.items() if code != "answered"}
    print_table(
        ("Clients", "Requests", "Errors", "A second"),
        [(CLIENTS, outcomes.total(), errors or 0, rate)],
    )


def pages(url: str, server: psutil.Process, memory: Memory, prompts: Sequence[str]) -> None:
    fact = memory.run("facts", limit=1)[0]["ref"]
    message = memory.recall(prompts[0], kind=["message"]).items[0]
    shown = {
        "About you": "/",
        "Search": "/search?q={}",
        "Latest memories": "/search",
        "What would Hermes be told?": "/prompt?q={}",
        "Told to Hermes": "/turns",
        "People": "/people",
        "A person": "/person?id=user",
        "Conversations": "/conversations",
        "One person's, by year": "/conversations?by=year&peer=user",
        "Those of one year": "/conversations?by=month&first=2024-01-01&last=2024-12-31",
        "A conversation": f"/conversation?id={message.session}&at={message.ref.version}",
        "A memory": f"/memories/{fact.rpartition('@')[2]}",
        "Review": "/review",
        "Timeline": "/timeline",
        "Timeline, with turns": "/timeline?turns=1",
    }
    requests = {name: ("GET", path, None) for name, path in shown.items()}
    for name, target in {
        "a fact": {"what": fact},
        "the last turn": {"session": message.session, "last": "1"},
        "a conversation": {"session": message.session},
    }.items():
        requests[f"Preview of forgetting {name}"] = ("POST", "/do/forget", target)
    rows = []
    headers = {"authorization": f"Bearer {TOKEN}"}
    with httpx.Client(base_url=url, headers=headers, timeout=60, trust_env=False) as http:
        for name, (method, path, form) in requests.items():
            times, cpu = [], []
            for prompt in prompts[:PAGE_LOADS]:
                start, before = time.perf_counter(), cpu_seconds(server)
                sent = http.request(method, path.format(prompt), data=form, follow_redirects=True)
                sent.raise_for_status()
                times.append(1000 * (time.perf_counter() - start))
                cpu.append(1000 * (cpu_seconds(server) - before))
            rows.append(
                (name, statistics.median(times), max(times), statistics.mean(cpu), max(cpu))
            )
    print_table(("Page, ms", "Median", "Slowest", "Server CPU, mean", "Server CPU, most"), rows)


def peak_megabytes(server: psutil.Process) -> float:
    """Only Linux keeps the peak. Elsewhere it is the size at the end."""
    status = Path(f"/proc/{server.pid}/status")
    if not status.exists():
        return server.memory_info().rss / 1e6
    return int(status.read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=100_000, help="how many messages")
    parser.add_argument("--stores", type=Path, help="keep the store here between runs")
    parser.add_argument("--pages", action="store_true", help="time only the inspector's pages")
    arguments = parser.parse_args()
    embedding_models.fetch(DEFAULT_MODEL)
    prompts = synthetic.questions(310)
    with scratch() as temporary:
        path = build(arguments.stores or temporary, arguments.size)
        with Memory.open(path) as memory, serving(path) as (url, server):
            with Client(url, TOKEN) as client:
                while client.recall(prompts[0]).status == "degraded":  # the model is loading
                    time.sleep(0.2)
                pages(url, server, memory, prompts)
                if arguments.pages:
                    return
                overhead(memory, client, server, prompts)
            crowd(url, prompts)
            print_table(("Server's peak memory, MB",), [(peak_megabytes(server),)])


if __name__ == "__main__":
    main()
