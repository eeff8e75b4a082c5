"""`deltos serve` at size, with the model: what HTTP adds, many clients, pages and memory.

    ./dev bench serving [--size 100000] [--stores DIR]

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
    return path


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
    while client.recall(prompts[0]).status == "degraded":  # the model is loading
        time.sleep(0.2)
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
        "Overview": "/",
        "Overview, by month": "/?by=month",
        "Search": "/search?q={}",
        "Latest memories": "/search",
        "What Hermes is told": "/prompt?q={}",
        "People": "/people",
        "A person": "/person?id=user",
        "Conversations": "/conversations",
        "A conversation": f"/conversation?id={message.session}&at={message.ref.version}",
        "A memory": f"/memories/{fact.rpartition('@')[2]}",
        "Review": "/review",
        "Timeline": "/timeline",
    }
    requests = {name: ("GET", path, None) for name, path in shown.items()}
    requests["Preview of a forgetting"] = ("POST", "/do/forget", {"what": fact})
    rows = []
    headers = {"authorization": f"Bearer {TOKEN}"}
    with httpx.Client(base_url=url, headers=headers, timeout=60, trust_env=False) as http:
        for name, (method, path, form) in requests.items():
            times, cpu = [], cpu_seconds(server)
            for prompt in prompts[:20]:
                response = http.request(method, path.format(prompt), data=form).raise_for_status()
                times.append(1000 * response.elapsed.total_seconds())
            cpu = 1000 * (cpu_seconds(server) - cpu) / len(times)
            rows.append((name, statistics.median(times), max(times), cpu))
    print_table(("Page", "Median, ms", "Slowest of 20, ms", "Server CPU, mean ms"), rows)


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
    arguments = parser.parse_args()
    embedding_models.fetch(DEFAULT_MODEL)
    prompts = synthetic.questions(310)
    with scratch() as temporary:
        path = build(arguments.stores or temporary, arguments.size)
        with Memory.open(path) as memory, serving(path) as (url, server):
            with Client(url, TOKEN) as client:
                overhead(memory, client, server, prompts)
            pages(url, server, memory, prompts)
            crowd(url, prompts)
            print_table(("Server's peak memory, MB",), [(peak_megabytes(server),)])


if __name__ == "__main__":
    main()
