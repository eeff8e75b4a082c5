"""How fast history comes in and goes out, in how much memory, and what a chat beside it feels.

Each figure is of the whole `deltos` command in a process of its own, without embedding.

    ./dev bench importing [--sizes 100000 1000000]
    ./dev bench importing --beside OTHER_CHECKOUT [--sizes 20000] [--cases CASES...]
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby, product
from operator import itemgetter
from pathlib import Path

from . import synthetic
from .measure import print_table, scratch
from .synthetic import Line

RIVAL_MESSAGES = 5000


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    megabytes: float

    def row(self, label: str, count: int) -> list[object]:
        return [
            label,
            f"{count:,}",
            self.seconds,
            count / self.seconds,
            count / self.cpu_seconds,
            self.megabytes,
        ]


def run(command: list[object], meanwhile: Callable[[], None] = lambda: None) -> Cost:
    start = time.perf_counter()
    with subprocess.Popen([sys.executable, *map(str, command)], stdout=subprocess.DEVNULL) as child:
        while not (ended := os.wait4(child.pid, os.WNOHANG))[0]:
            meanwhile()
            time.sleep(0.02)
        child.returncode = os.waitstatus_to_exitcode(ended[1])
    if child.returncode:
        raise SystemExit(f"{command} failed")
    used = ended[2]
    unit = 1 if sys.platform == "darwin" else 1024
    return Cost(
        time.perf_counter() - start, used.ru_utime + used.ru_stime, used.ru_maxrss * unit / 1e6
    )


def deltos(store: Path, *arguments: object) -> list[object]:
    return ["-m", "deltos", "--db", store, *arguments]


def write_jsonl(path: Path, lines: Iterable[Line]) -> Path:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(line) + "\n" for line in lines)
    return path


def write_chatgpt(path: Path, lines: Iterable[Line]) -> Path:
    def node(line: Line, parent: Line | None) -> dict[str, object]:
        message = {
            "author": {"role": line["role"]},
            "create_time": datetime.fromisoformat(line["at"]).timestamp(),
            "content": {"content_type": "text", "parts": [line["text"]]},
        }
        return {"parent": parent and parent["id"], "message": message}

    with (
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("conversations.json", "w", force_zip64=True) as file,
    ):
        for number, (session, group) in enumerate(groupby(lines, itemgetter("session"))):
            said = list(group)
            mapping = {
                line["id"]: node(line, before)
                for line, before in zip(said, [None, *said], strict=False)
            }
            chat = {"id": session, "current_node": said[-1]["id"], "mapping": mapping}
            file.write(f"{',' if number else '['}{json.dumps(chat)}".encode())
        file.write(b"]")
    return path


#: The rival has no command that reads a file of messages. This is its Honcho import, given them.
RIVAL = """
import json, sys
from hermes_local_memory.honcho_import import apply_honcho_import_plan, plan_honcho_export_import

lines = [json.loads(line) for line in open(sys.argv[1])]
export = {
    "source": {"workspace": "default"},
    "peers": [{"id": name} for name in {line["author"] for line in lines}],
    "sessions": [{"id": name} for name in {line["session"] for line in lines}],
    "messages": [
        {"id": m["id"], "session_id": m["session"], "peer_id": m["author"], "content": m["text"]}
        for m in lines
    ],
}
apply_honcho_import_plan(plan_honcho_export_import(export, target_db=sys.argv[2]))
"""


def chat_beside(folder: Path, source: Path) -> list[object]:
    """Five turns a second through the provider, for as long as the import runs."""
    from deltos import Memory
    from deltos.hosts.hermes.home import Home
    from deltos.hosts.hermes.provider import DeltosProvider

    home, provider, waits = Home(folder / "home"), DeltosProvider(), []
    provider.initialize("live", hermes_home=str(home.root), platform="cli")

    def turn() -> None:
        text, start = f"Turn {len(waits)}", time.perf_counter()
        provider.on_turn_start(len(waits) + 1, text)
        provider.sync_turn(text, "Noted.", session_id="live")
        waits.append(1000 * (time.perf_counter() - start))
        time.sleep(0.18)

    run(deltos(home.store, "import", "jsonl", source, "--apply"), turn)
    provider.shutdown()
    with Memory.open(home.store) as memory:
        stored = len(memory.run("messages", session="live", limit=2 * len(waits) + 1)) // 2
    waits.sort()
    return [len(waits), stored, waits[len(waits) // 2], waits[-1]]


def beside(checkout: Path, size: int, cases: list[Path], rounds: int) -> None:
    """Import each history into a new store, in turns with another checkout, by CPU time."""
    # These load numpy, and on Linux a child's peak memory is at least this process's size.
    from . import indexing
    from .cases import first_messages

    histories = {"Invented": list(synthetic.messages(size))}
    histories |= {path.name: first_messages(path, size) for path in cases}
    rows = []
    with scratch() as folder:
        for name, lines in histories.items():
            source = write_jsonl(folder / "messages.jsonl", lines)
            times: dict[Path, list[float]] = {indexing.HERE: [], checkout: []}
            for _, (each, seconds) in product(range(rounds), times.items()):
                store = Path(tempfile.mkdtemp(dir=folder), "memory.db")
                words = "import", "jsonl", str(source), "--apply"
                seconds.append(indexing.deltos(each, store, *words, semantic="off")[1])
            here, there = map(statistics.median, times.values())
            length = sum(len(line["text"]) for line in lines) // len(lines)
            rows.append((name, f"{len(lines):,}", length, here, there, f"{here / there:.2f}"))
    print_table(("", "Messages", "Mean characters", "CPU seconds", "The other's", "Ratio"), rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--beside", type=Path, help="only compare with this checkout's import")
    parser.add_argument("--cases", type=Path, nargs="+", default=[], help="compare on these too")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    sizes = arguments.sizes
    if arguments.beside:
        beside(arguments.beside, sizes[0], arguments.cases, arguments.rounds)
        return
    os.environ["DELTOS_SEMANTIC"] = "off"
    with scratch() as folder:
        rows = []
        for size in sizes:
            source = write_jsonl(folder / f"{size}.jsonl", synthetic.messages(size))
            cost = run(deltos(folder / f"{size}.db", "import", "jsonl", source, "--apply"))
            rows.append(cost.row("`import jsonl`", size))
        size = sizes[0]
        source, store, export = (
            folder / f"{size}.jsonl",
            folder / f"{size}.db",
            folder / "export.jsonl",
        )
        archive = write_chatgpt(folder / "chatgpt.zip", synthetic.messages(size))
        commands = {
            "`import jsonl`, preview": deltos(folder / "none.db", "import", "jsonl", source),
            "`import jsonl`, again": deltos(store, "import", "jsonl", source, "--apply"),
            "`import chatgpt`, zip": deltos(
                folder / "chatgpt.db", "import", "chatgpt", archive, "--apply"
            ),
            "`export`": deltos(store, "export", export),
            "`import deltos`": deltos(folder / "copy.db", "import", "deltos", export, "--apply"),
        }
        rows += [run(command).row(label, size) for label, command in commands.items()]
        few = write_jsonl(folder / "few.jsonl", synthetic.messages(RIVAL_MESSAGES))
        rival = run(["-c", RIVAL, few, folder / "rival.sqlite"])
        rows.append(rival.row("hermes-local-memory 0.3.1, Honcho import", RIVAL_MESSAGES))
        print_table(("", "Messages", "Seconds", "Per second", "Per CPU second", "Peak MB"), rows)
        print_table(
            ("Turns beside an import", "Stored", "Median ms to store", "Longest ms"),
            [chat_beside(folder, source)],
        )


if __name__ == "__main__":
    main()
