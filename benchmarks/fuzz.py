"""Random and repetitive input for each parser that Deltos wrote.

    ./dev bench fuzz [--seconds 10] [--size 200000] [--only PARSER ...]

A parser may refuse with a `DeltosError` and nothing else, and ten times the input may take about
ten times as long. Some must also keep a contract, such as that a splitter's spans cover its text.
Transcripts are the agents' recorded ones, damaged at random. Exits 1 otherwise.
"""

import argparse
import os
import random
import sys
import time
import traceback
from contextlib import suppress
from datetime import date
from functools import partial
from itertools import count, pairwise
from pathlib import Path

from deltos import DeltosError, Memory
from deltos.features.curation import patches
from deltos.features.curation.packets import Review
from deltos.features.importers.peers import IdentityMap
from deltos.features.importers.reading import parse_timestamp
from deltos.hosts.agents import AGENTS, CodingAgent, importing, parsing
from deltos.hosts.hermes.envelopes import clean
from deltos.hosts.hermes.mirror import split_entries
from deltos.model.refs import split_ref
from deltos.retrieval.prompt import read_prompt
from deltos.session.off_record import screen_words
from deltos.text.actions import Action, condense, steps_in
from deltos.text.dates import find_mentions
from deltos.text.decoding import decode_utf8, user_files
from deltos.text.json_reader import JsonReader, as_object
from deltos.text.quoting import quote
from deltos.text.secrets import remove_secrets
from deltos.text.sentences import spans, stated_and_asked, thoughts
from deltos.text.statements import classify, clauses
from deltos.text.terms import terms
from deltos.text.threats import threat

from .fuzz_inputs import (
    ACTION_PIECES,
    CLAUSE_PIECES,
    PIECES,
    Parser,
    Shape,
    Target,
    date_pieces,
    of_pieces,
    of_recording,
)
from .measure import print_table, scratch

_WORST_GROWTH = 30
#: Seconds below which growth is mere noise.
_NEGLIGIBLE = 0.02
#: How many of a parser's repetitive inputs are tried at the largest size.
_SLOWEST = 5


def split_for_forgetting(text: str) -> None:
    for found in (thoughts(text), spans(text)):
        assert "".join(text[start:stop] for start, stop in found) == text, "spans must cover it"
    stated_and_asked(text)


def split_for_statements(text: str) -> None:
    for found in (clauses(text), classify(text)[0]):
        edges = [0, *(edge for each in found for edge in (each.start, each.end)), len(text)]
        assert all(a <= b for a, b in pairwise(edges)), "spans must be in order, and within it"


def read_dates(text: str) -> None:
    for today in (date(2032, 2, 29), date.max if len(text) % 2 else date.min):
        for mention in find_mentions(text, today):
            assert mention.words and mention.period.first <= mention.period.last, mention


def filter_secrets(text: str) -> None:
    filtered = remove_secrets(text)
    assert filtered == text or remove_secrets(filtered) == filtered, "twice must change nothing"


def condense_actions(text: str) -> None:
    done = Action.ran(text, text, 1), Action.ran(text, "", 0), Action.changed(text, "/")
    steps_in(condense(done))


def targets(folder: Path) -> dict[str, Target]:
    def patch(text: str) -> None:
        given = as_object(JsonReader("patch").reply(text), "patch")
        for review in Review:
            with suppress(DeltosError):
                patches.parse_patch(review, given)

    def identity_map(text: str) -> None:
        (folder / "map.json").write_bytes(text.encode(errors="surrogatepass"))
        IdentityMap.load(folder / "map.json").peer_for("honcho:a")

    def moment(text: str) -> None:
        with suppress(ValueError):  # its callers add the file and the line
            parse_timestamp(text)

    def transcript(agent: CodingAgent, text: str) -> None:
        (file := folder / "transcript.jsonl").write_text(text, encoding="utf-8")
        list(importing.read(agent, file).items)

    stores = (folder / f"{number}.db" for number in count())

    def whole_import(agent: CodingAgent, text: str) -> None:
        (file := folder / "transcript.jsonl").write_text(text, encoding="utf-8")
        with Memory.open(next(stores)) as memory:
            memory.run(f"import {agent.name}", path=file, apply=True, no_backup=True)
            assert not memory.verify().problems
            memory.context("What did I run last week?", peer="user")

    general: dict[str, Parser] = {
        "queries": read_prompt,
        "index terms": terms,
        "dates in files": moment,
        "refs": split_ref,
        "§ files": lambda text: split_entries(decode_utf8(text.encode(errors="surrogatepass"))),
        "Markdown files": parsing.markdown_entries,
        "patches": patch,
        "identity maps": identity_map,
        "secret filter": filter_secrets,
        "stored orders": threat,
        "cleaning a turn": lambda text: clean(text, "user", "a"),
        "quoting": quote,
    }
    frames = ("%s", '{"peers":{"a":%s}}', '{"new_facts":[{"content":"%s"}]}')
    return {
        **{name: of_pieces(parse, PIECES, frames) for name, parse in general.items()},
        "clauses to forget": of_pieces(split_for_forgetting, CLAUSE_PIECES),
        "statements": of_pieces(split_for_statements, CLAUSE_PIECES),
        "off the record": of_pieces(screen_words, CLAUSE_PIECES),
        "dates in text": of_pieces(read_dates, date_pieces()),
        "actions": of_pieces(condense_actions, ACTION_PIECES),
        **{
            f"{name} transcripts": of_recording(partial(transcript, agent), agent)
            for name, agent in AGENTS.items()
        },
        **{
            f"{name} imports": of_recording(partial(whole_import, agent), agent, is_timed=False)
            for name, agent in AGENTS.items()
        },
    }


def seconds(parse: Parser, text: str) -> float:
    start = time.process_time()
    with suppress(DeltosError):
        parse(text)
    return time.process_time() - start


def failure(error: Exception, given: str) -> tuple[str, str]:
    """Return where an error was raised, and a description of it with its input."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    place = f"{type(error).__name__} in {Path(frame.filename).name}, line {frame.lineno}"
    return place, f"{place}: {str(error)[:100]!a}, on {given[:200]}"


def crashes(target: Target, duration: float, rng: random.Random) -> tuple[int, list[str]]:
    """Try random inputs for so much CPU time. Return their number, and one for each failure."""
    tried, found, end = 0, dict[str, str](), time.process_time() + duration
    while time.process_time() < end:
        text = target.sample(rng)
        tried += 1
        try:
            seconds(target.parse, text)
        except Exception as error:
            found.setdefault(*failure(error, ascii(text)))
    return tried, list(found.values())


def growth(target: Target, largest: int, rng: random.Random) -> tuple[float, list[str]]:
    """Return the seconds of the slowest input of the largest size, and what grew too fast.

    Sizes rise tenfold, so a quadratic case is met while it is small. The largest size is for the
    shapes that were slowest at the one before.
    """

    def best_of(times: int, shape: Shape, size: int) -> float:
        # Each input differs, since the secret filter remembers the last few.
        return min(seconds(target.parse, shape(size + 50 * i)) for i in range(times))

    def grown(name: str, shape: Shape, size: int) -> float:
        taken = best_of(1, shape, size)
        if taken > _NEGLIGIBLE:
            before = best_of(1, shape, size // 10)
            if taken > _WORST_GROWTH * before:
                taken = min(taken, best_of(2, shape, size))
            if taken > _WORST_GROWTH * before:
                found[name] = f"{before:.4f} s, then {taken:.2f} s at {size:,}, for {name}"
        return taken

    found, timed = dict[str, str](), []
    for name, shape in target.shapes(rng):
        try:
            timed.append((grown(name, shape, largest // 10), name, shape))
        except Exception as error:
            found.setdefault(*failure(error, name))
    timed.sort(key=lambda each: -each[0])
    slowest = [(name, shape) for _, name, shape in timed if name not in found][:_SLOWEST]
    return max((grown(*each, largest) for each in slowest), default=0.0), list(found.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=10, help="of random input for each parser")
    parser.add_argument("--size", type=int, default=200_000, help="the longest input's characters")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--only", nargs="+", default=[""], help="the parsers with these in a name")
    arguments = parser.parse_args()
    os.environ["DELTOS_SEMANTIC"] = "off"
    rows, faults = [], []
    with scratch() as folder, user_files(None):  # as within a command, which collects warnings
        for name, target in targets(folder).items():
            if any(wanted in name for wanted in arguments.only):
                seed = f"{arguments.seed} {name}"
                tried, crashed = crashes(target, arguments.seconds, random.Random(seed))
                slowest, slow = growth(target, arguments.size, random.Random(seed))
                print(name, *crashed, *slow, sep="\n  ", file=sys.stderr)
                rows.append((name, tried, slowest or ""))
                faults += [f"{name}: {fault}" for fault in (*crashed, *slow)]
    rows.append(("All", sum(row[1] for row in rows), ""))
    print_table(("Parser", "Random inputs", "Slowest long input, s"), rows)
    print(f"\n{len(faults)} faults", *faults, sep="\n")
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
