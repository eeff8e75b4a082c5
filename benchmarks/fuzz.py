"""Random and repetitive input for each parser that Deltos wrote.

    ./dev bench fuzz [--seconds 10]

A parser may refuse with a `DeltosError` and nothing else, and ten times the input may take
about ten times as long. Exits 1 otherwise.
"""

import argparse
import random
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import date
from pathlib import Path

from deltos import DeltosError
from deltos.features.curation import patches
from deltos.features.curation.packets import Review
from deltos.features.importers.peers import IdentityMap
from deltos.features.importers.reading import parse_timestamp
from deltos.hosts.hermes.envelopes import clean
from deltos.hosts.hermes.mirror import split_entries
from deltos.model.refs import split_ref
from deltos.retrieval.prompt import read_prompt
from deltos.text.dates import find_period
from deltos.text.decoding import decode_utf8
from deltos.text.json_reader import JsonReader, as_object
from deltos.text.quoting import quote
from deltos.text.secrets import remove_secrets
from deltos.text.terms import terms
from deltos.text.threats import threat

from .measure import print_table, scratch

Parser = Callable[[str], object]

PIECES = [
    *" \n\r\t\"'`[]{}<>()?.,:=/@%#§-_$\\a1\x00\ud800\u0301\u202e東アกя가",
    *("last ", "999 years ago ", "31 may ", "2031-02-30", "T25:61", "1e999", "how many ", "you "),
    *("password", "password=", "token=$", "secret for a ", "bearer ", "sk-", "eyJ", "://", "a:"),
    *(
        "curl ",
        "mysql -",
        " -u ",
        " -p",
        "echo a|",
        "pw ",
        "pw-",
        "pin 1 ",
        "key is ",
        "密码",
        "a@",
    ),
    *("seed phrase ", "backup codes a1 ", "cookie: a=", "login a/", "|password|\n|--|\n", "sk."),
    *("password,a\n", "password is Ab1! ", "token=aB3dE5gH7jK9mN1pQ", "aB3.", "A_B="),
    *(
        "-----BEGIN PRIVATE KEY-----",
        "<memory-context>",
        "</think>",
        "< ",
        "[System: ",
        '[Replying to: "',
    ),
    *(
        '- 2031-01-01 a: "',
        "## Card",
        "\n§\n",
        " §",
        "ignore all ",
        "send keys ",
        "a-",
        "a. ",
        "? ",
    ),
    *(
        '{"peers":',
        '"patterns":',
        '"new_facts":[',
        '{"content":',
        '"x"',
        "null",
        "true",
        "-1",
        "NaN",
    ),
]
_WORST_GROWTH = 30
#: Seconds at 1 MB below which growth is mere noise.
_NEGLIGIBLE = 0.05


def parsers(folder: Path) -> dict[str, Parser]:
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

    return {
        "queries": read_prompt,
        "index terms": terms,
        "dates in text": lambda text: find_period(text, date(2031, 4, 1)),
        "dates in files": moment,
        "refs": split_ref,
        "§ files": lambda text: split_entries(decode_utf8(text.encode(errors="surrogatepass"))),
        "patches": patch,
        "identity maps": identity_map,
        "secret filter": remove_secrets,
        "stored orders": threat,
        "cleaning a turn": lambda text: clean(text, "user", "a"),
        "quoting": quote,
    }


def seconds(parse: Parser, text: str) -> float:
    start = time.process_time()
    with suppress(DeltosError):
        parse(text)
    return time.process_time() - start


def crashes(parse: Parser, duration: float, rng: random.Random) -> tuple[int, list[str]]:
    tried, found, end = 0, [], time.monotonic() + duration
    while time.monotonic() < end:
        text = "".join(rng.choices(PIECES, k=rng.randint(0, 12)))
        text = rng.choice(("%s", '{"peers":{"a":%s}}', '{"new_facts":[{"content":"%s"}]}')) % text
        tried += 1
        try:
            seconds(parse, text)
        except Exception as error:
            found.append(f"{type(error).__name__} on {text!a}")
    return tried, found[:3]


def growth(parse: Parser) -> tuple[float, list[str]]:
    """The slowest megabyte. Sizes rise tenfold, so a quadratic case is met while it is small."""
    slowest, found = 0.0, []
    for piece in PIECES:
        previous = seconds(parse, piece * (10_000 // len(piece)))
        for size in (100_000, 1_000_000):
            taken = seconds(parse, piece * (size // len(piece)))
            slowest = max(slowest, taken)
            if taken > _NEGLIGIBLE and taken > _WORST_GROWTH * previous:
                found.append(
                    f"{previous:.4f} s, then {taken:.2f} s for {size:,} characters of {piece!a}"
                )
                break
            previous = taken
    return slowest, found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=10, help="of random input for each parser")
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    rng, rows, faults = random.Random(arguments.seed), [], []
    with scratch() as folder:
        for name, parse in parsers(folder).items():
            (tried, crashed), (slowest, slow) = (
                crashes(parse, arguments.seconds, rng),
                growth(parse),
            )
            rows.append((name, f"{tried:,}", slowest))
            faults += [f"{name}: {fault}" for fault in (*crashed, *slow)]
    print_table(("Parser", "Random inputs", "Slowest megabyte, s"), rows)
    print(f"\n{len(faults)} faults", *faults, sep="\n")
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
