"""Many Hermes profiles of one host, which sync through one PostgreSQL while they forget things.

    ./dev bench profiles [--profiles 100] [--rounds 8] [--seed 1]

One process holds a provider for each profile, as a gateway does, and each syncs in the background
under a role and a namespace of its own. Each profile also has a laptop, which writes and forgets
too, and syncs only now and then. The first profile starts on release 0.1. Its laptop raises the
namespace's format after a quarter of the rounds, and it is itself upgraded after half of them.

In the end a new machine joins each profile. On all three machines, nothing may be lost or doubled,
and nothing forgotten or of another profile may be served. Nothing erased may be in a file, and
nothing forgotten in the server's log. Exits 1 otherwise.
"""

import argparse
import os
import random
import re
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from deltos import Memory
from deltos.features.sync import worker
from deltos.hosts.hermes.home import Home
from deltos.hosts.hermes.provider import DeltosProvider
from deltos.memory.forgetting import ASKED_FOR
from deltos.model.errors import NotFound
from deltos.runtime import settings_file
from tests.support.postgres import Database, Postgres
from tests.support.release import Release

from . import workloads
from .measure import print_table, resident_megabytes, scratch
from .workloads import Promise

_THREADS = 8
#: The share of the rounds in which a laptop is online.
_ONLINE = 0.5
#: An exchange can leave the other machine a follow-up event to fetch, but not for ever.
_MAX_PASSES = 5
#: What is gone may yet be erased, or be forgotten again by a machine that has not heard.
_FORGETTABLE = ("said", "kept", "gone")


@dataclass
class Profile:
    """One profile on the host and on its laptop, with what has become of each of its words."""

    name: str
    folder: Path
    url: str
    rng: random.Random
    #: As in a `Promise`, or "said" for a word that may or may not be served.
    fates: dict[str, str] = field(default_factory=dict)
    tally: Counter[str] = field(default_factory=Counter)
    provider: DeltosProvider | None = None
    #: For the stem of each message's words, the records that were cut or taken for them.
    _taken: dict[str, set[str]] = field(default_factory=dict)

    def home(self, machine: str) -> Home:
        return Home(self.folder / machine / "profiles" / self.name)

    def start(self) -> None:
        home = self.home("host")
        settings_file.update(home.store, {"postgres_url": self.url})
        self.provider = DeltosProvider()
        self.provider.initialize(f"{self.name}-chat", hermes_home=str(home.root), platform="cli")

    def play_on_the_host(self, round_: int) -> None:
        """Take a turn, and write and forget beside the provider, as the `deltos` command would."""
        assert self.provider
        stem = f"{self.name}h{round_}"
        prompt, reply = workloads.three_clauses(stem)
        self.provider.on_turn_start(round_, prompt)
        self.provider.prefetch(prompt)
        self.provider.sync_turn(prompt, reply)
        self._note_turn(stem)
        with Memory.open(self.home("host").store) as memory:
            self._change(memory, stem)

    def play_on_the_laptop(self, round_: int) -> None:
        stem = f"{self.name}l{round_}"
        with Memory.open(self.home("laptop").store) as memory:
            memory.session(f"{stem}-chat").record(*workloads.three_clauses(stem))
            self._note_turn(stem)
            self._change(memory, stem)
            if self.rng.random() < _ONLINE:
                self.sync(memory)

    def play_on_the_release(self, round_: int, release: Release) -> None:
        home = self.home("host")
        for fate, word in workloads.write_on_the_release(release, home, f"{self.name}r{round_}"):
            self.fates[word] = fate
        done = release(home.store, "sync", "--postgres", self.url, "--namespace", self.name)
        is_refused = "upgraded to format 2" in done.stderr
        assert is_refused or not done.returncode, done.stderr
        self.tally["syncs refused to the release" if is_refused else "syncs by the release"] += 1

    def sync(self, memory: Memory) -> int:
        """Sync once, and return how many rows moved."""
        [exchange] = memory.run("sync", postgres=self.url, namespace=self.name)["exchanges"]
        assert not exchange["set_aside"], exchange
        return exchange["sent"] + exchange["received"]

    def _note_turn(self, stem: str) -> None:
        """The first clause is also in the reply, so it is checked only once it is forgotten."""
        self.fates |= {f"{stem}a": "said", f"{stem}b": "kept", f"{stem}c": "kept"}
        self._taken[stem] = set()
        self.tally["turns"] += 1

    def _change(self, memory: Memory, stem: str) -> None:
        """Save a fact, and forget something that either machine wrote, if it is here by now."""
        memory.remember(f"Collects {stem}f")
        self.fates[f"{stem}f"] = "kept"
        self.tally["facts"] += 1
        word = self.rng.choice([word for word, fate in self.fates.items() if fate in _FORGETTABLE])
        with suppress(NotFound):
            self._forget(memory, word, self.rng.random() < 0.4, self.rng.random() < 0.25)

    def _forget(self, memory: Memory, word: str, erase: bool, by_ref: bool) -> None:
        """Forget the clause or fact that holds `word`, or with `by_ref` its whole record."""
        stem, was_served = word[:-1], workloads.served_words(memory)[word]
        preview = memory.forget(about=word, erase=erase)
        named = [item for item in preview.items if item.why == ASKED_FOR]
        if by_ref := by_ref and bool(was_served):
            result = memory.forget(*(item.ref for item in named), erase=erase, apply=True)
        else:
            result = memory.forget(about=word, erase=erase, apply=True)
        self.fates[word] = "erased" if erase else "gone"
        extent = "partial" if not by_ref and any(item.remainder for item in named) else "whole"
        verb = "erasures" if erase else "forgettings"
        self.tally[f"{extent} {verb}" if was_served else "erasures of what was forgotten"] += 1
        if not (was_served and stem in self._taken and word[-1] in "abc"):
            return
        # If two machines cut one record, each remainder holds what the other forgot, and both go.
        records = {item.ref.record for item in result.items if item.why == ASKED_FOR}
        is_contested = not records.isdisjoint(self._taken[stem])
        self._taken[stem] |= records
        self.tally["messages that both machines forgot in"] += is_contested
        served = workloads.served_words(memory)
        for other in (stem + clause for clause in "abc"):
            if self.fates[other] in ("kept", "said") and (by_ref or is_contested):
                self.fates[other] = "gone" if by_ref and not served[other] else "said"

    def settle(self) -> list[str]:
        """Sync both machines until nothing moves, and then a new one."""
        with (
            Memory.open(self.home("host").store) as host,
            Memory.open(self.home("laptop").store) as laptop,
            Memory.open(self.home("new").store) as new,
        ):
            is_quiet = any(not self.sync(host) + self.sync(laptop) for _ in range(_MAX_PASSES))
            self.sync(new)
        return [] if is_quiet else [f"rows still moved after {_MAX_PASSES} exchanges"]

    def audit(self, logged: set[str]) -> list[str]:
        """Describe what is wrong on each machine, and among the words in the server's log."""
        promises = [Promise(fate, word) for word, fate in self.fates.items() if fate != "said"]
        faults, seen = [], []
        for machine in ("host", "laptop", "new"):
            home = self.home(machine)
            with Memory.open(home.store) as memory:
                found = list(memory.verify().problems)
                seen.append(words := workloads.served_words(memory))
            found += workloads.broken(promises, words, home.root)
            strays = (w for w in words if w.startswith("user") and w not in self.fates)
            found += [f"{word} is of another profile" for word in strays]
            faults += [f"on the {machine} machine, {fault}" for fault in found]
        faults += ["the machines serve different words"] * any(each != seen[0] for each in seen)
        forgotten = (word for fate, word in promises if fate in ("gone", "erased"))
        return faults + [f"{word} is still in PostgreSQL" for word in forgotten if word in logged]


def profiles_of(folder: Path, database: Database, count: int, seed: int) -> list[Profile]:
    """Give each profile a role, once an administrator's first sync has made the schema."""
    with Memory.open(folder / "admin.db") as memory:
        memory.run("sync", postgres=database.url, namespace="admin")
    profiles = []
    for number in range(count):
        role, url = database.new_role()
        database.execute(f"GRANT USAGE ON SCHEMA deltos TO {role}")
        profiles.append(Profile(f"user{number}", folder, url, random.Random(f"{seed}-{number}")))
    return profiles


def play(profiles: list[Profile], rounds: int, release: Release) -> None:
    def one_round(profile: Profile, round_: int) -> None:
        is_old = profile is profiles[0]
        if is_old and round_ < rounds // 2:
            profile.play_on_the_release(round_, release)
        else:
            if profile.provider is None:
                profile.start()
            profile.play_on_the_host(round_)
        if is_old and round_ == rounds // 4:
            with Memory.open(profile.home("laptop").store) as memory:
                profile.sync(memory)
        if not is_old or round_ >= rounds // 4:
            profile.play_on_the_laptop(round_)

    with ThreadPoolExecutor(_THREADS) as pool:
        for round_ in range(rounds):
            list(pool.map(one_round, profiles, [round_] * len(profiles)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--profiles", type=int, default=100)
    parser.add_argument("--rounds", type=int, default=8)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    os.environ["DELTOS_SEMANTIC"] = "off"
    with scratch() as folder, Postgres() as server:
        database, failures = server.new_database(), workloads.log_failures(folder)
        (folder / "release").mkdir()
        profiles = profiles_of(folder, database, arguments.profiles, arguments.seed)
        play(profiles, arguments.rounds, Release(folder / "release"))
        process = psutil.Process()
        load = resident_megabytes(), process.num_threads(), process.num_fds()
        worker.finish_all()
        faults = [f"{each.name}: {fault}" for each in profiles for fault in each.settle()]
        logged = set(re.findall(r"\w+", database.dump()))
        faults += [f"{each.name}: {fault}" for each in profiles for fault in each.audit(logged)]
        faults += [f"caught: {each}" for each in failures.read_text().splitlines()]
        time.sleep(1)  # The server counts a connection once it has ended.
        [(rows, logins)] = database.execute(
            """SELECT (SELECT count(*) FROM deltos.log), sessions FROM pg_stat_database
               WHERE datname = current_database()"""
        )
        server_seconds = server.cpu_seconds()
    tally = sum((each.tally for each in profiles), Counter())
    fates = Counter(fate for each in profiles for fate in each.fates.values())
    print_table(("Done", "Times"), sorted(tally.items()))
    print_table(("Words checked as", "Count"), [(f, fates[f]) for f in ("kept", "gone", "erased")])
    print("\nThe host's process held {:.0f} MB, {} threads and {} descriptors.".format(*load))
    print(f"The server took {logins:,} logins and {rows:,} rows in {server_seconds:.0f} s of CPU.")
    print(f"\n{len(faults)} faults", *faults[:20], sep="\n")
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
