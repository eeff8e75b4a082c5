"""Sharing through PostgreSQL: a new machine, an idle sync, a remote that is down, many at once.

It starts a server of its own on loopback, with PostgreSQL's default durability.
"""

import argparse
import json
import resource
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from deltos import Memory
from deltos.features.sync import worker
from deltos.hosts.hermes.home import Home
from deltos.hosts.hermes.provider import DeltosProvider
from deltos.runtime import settings_file
from tests.support.postgres import Database, Postgres, free_port

from . import synthetic
from .measure import print_table, scratch, side_by_side

STORES = 20
ROUNDS = 10
OTHER_PROFILES = 10_000
#: Reports the peak of the command's own process, which a parent's count would not.
_MEASURED = """
import sys
from deltos.interfaces.cli.main import main
code = main(sys.argv[1:])
print(next(l.split()[1] for l in open("/proc/self/status") if "VmHWM" in l), file=sys.stderr)
sys.exit(code)
"""


def command_line_sync(store: Path, url: str, namespace: str) -> tuple[float, float, float]:
    """Seconds, CPU seconds and peak megabytes of `deltos sync`, from the start of its Python."""
    arguments = ["--db", str(store), "sync", "--postgres", url, "--namespace", namespace, "--json"]
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", _MEASURED, *arguments], capture_output=True, text=True, check=True
    )
    seconds, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    assert not json.loads(done.stdout)["exchanges"][0]["set_aside"]
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return seconds, cpu, int(done.stderr) * 1024 / 1e6


def crowded_database(folder: Path, server: Postgres) -> Database:
    """As an ordinary role sees it, under row security, beside many namespaces of other roles."""
    database = server.new_database()
    command_line_sync(folder / "admin.db", database.url, "admin")
    role, database.url = database.new_role()
    database.execute(f"GRANT USAGE ON SCHEMA deltos TO {role}")
    database.execute(
        "INSERT INTO deltos.namespaces (name) SELECT 'other' || generate_series(1, %s)",
        OTHER_PROFILES,
    )
    database.execute("ANALYZE deltos.namespaces")
    return database


def new_machine(folder: Path, database: Database, sizes: list[int]) -> None:
    table = []
    for size in sizes:
        synthetic.fill(folder / f"old-{size}.db", synthetic.messages(size))
        for step, machine in (("first upload", "old"), ("new machine", "new")):
            store = folder / f"{machine}-{size}.db"
            seconds, cpu, peak = command_line_sync(store, database.url, f"n{size}")
            table.append((step, f"{size:,}", seconds, size / seconds, size / cpu, peak))
        with Memory.open(store) as memory:
            assert memory.run("status")["counts"]["messages"] == size
    print_table(("Step", "Records", "Seconds", "A second", "A CPU second", "Peak MB"), table)
    [(stored,)] = database.execute("SELECT pg_total_relation_size('deltos.log')")
    print(f"\nPostgreSQL holds {stored / sum(sizes):,.0f} bytes a record, indexes included.")


def idle(folder: Path, database: Database, sizes: list[int]) -> None:
    with ExitStack() as stack:
        stores = {n: stack.enter_context(Memory.open(folder / f"new-{n}.db")) for n in sizes}

        def sync(size: int, _: object) -> None:
            stores[size].run("sync", postgres=database.url, namespace=f"n{size}")

        rounds, before = 100, database.server.cpu_seconds()
        medians = side_by_side({f"{n:,}": partial(sync, n) for n in sizes}, range(rounds))
        each = (database.server.cpu_seconds() - before) / (rounds * len(sizes))
    print_table(("Records", "A sync with nothing to do, ms"), medians.items())
    print(f"\nEach costs the server {1000 * each:.1f} ms of CPU, its login included.")


def turns(folder: Path, database: Database) -> None:
    urls = {
        "none": None,
        "down": f"postgresql://admin@127.0.0.1:{free_port()}/nowhere",
        "up": database.url,
    }
    providers = {}
    for name, url in urls.items():
        home = Home(folder / f"turns-{name}")
        settings_file.update(home.store, {"postgres_url": url, "semantic": "off"})
        providers[name] = DeltosProvider()
        providers[name].initialize("session", hermes_home=str(home.root), platform="cli")
    texts = [line["text"] for line in synthetic.messages(4000)]

    def turn(name: str, pair: tuple[str, str]) -> None:
        providers[name].sync_turn(*pair)

    pairs = zip(texts[::2], texts[1::2], strict=True)
    medians = side_by_side({name: partial(turn, name) for name in providers}, pairs)
    worker.finish_all()
    rows = [(name, median, median / medians["none"]) for name, median in medians.items()]
    print_table(("Remote", "`sync_turn`, ms", "Against none"), rows)


def many_at_once(folder: Path, database: Database) -> None:
    def work(number: int, namespace: str) -> None:
        with Memory.open(folder / f"{namespace}-{number}.db") as memory:
            for round_ in range(ROUNDS):
                memory.remember(f"Store {number} counted {round_} crates")
                memory.run("sync", postgres=database.url, namespace=namespace)

    def facts_in(number: int, namespace: str) -> int:
        with Memory.open(folder / f"{namespace}-{number}.db") as memory:
            memory.run("sync", postgres=database.url, namespace=namespace)
            return len(memory.run("facts", limit=10_000))

    table = []
    for layout, names, expected in (
        ("one namespace", ["shared"] * STORES, STORES * ROUNDS),
        ("one each", [f"own{number}" for number in range(STORES)], ROUNDS),
    ):
        start, before = time.perf_counter(), database.server.cpu_seconds()
        with ThreadPoolExecutor(STORES) as pool:
            jobs = [pool.submit(work, number, name) for number, name in enumerate(names)]
        seconds, errors = time.perf_counter() - start, sum(bool(j.exception()) for j in jobs)
        each = 1000 * (database.server.cpu_seconds() - before) / (STORES * ROUNDS)
        complete = sum(facts_in(number, name) == expected for number, name in enumerate(names))
        table.append((layout, STORES * ROUNDS, seconds, each, errors, f"{complete} of {STORES}"))
    headers = ("Syncs", "Seconds", "Server CPU a sync, ms", "Errors", "Stores complete")
    print_table((f"{STORES} stores at once", *headers), table)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=100_000)
    sizes = sorted({1000, parser.parse_args().records})
    with scratch() as folder, Postgres() as server:
        database = crowded_database(folder, server)
        new_machine(folder, database, sizes)
        idle(folder, database, sizes)
        turns(folder, database)
        many_at_once(folder, database)


if __name__ == "__main__":
    main()
