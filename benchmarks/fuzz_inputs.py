"""What `fuzz` gives the parsers: runs of telling pieces, and recorded transcripts with damage."""

import json
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from deltos.hosts.agents import CodingAgent
from deltos.text.date_words import LANGUAGES

Parser = Callable[[str], object]
#: Makes an input of about so many characters.
Shape = Callable[[int], str]

PIECES = [
    *" \n\r\t\"'`[]{}<>()?.,:=/@%#§-_$\\a1\x00\ud800\u0301\u202e東アกя가",
    *("last ", "999 years ago ", "31 may ", "2031-02-30", "T25:61", "1e999", "how many ", "you "),
    *("password", "password=", "token=$", "secret for a ", "bearer ", "sk-", "eyJ", "://", "a:"),
    *("curl ", "mysql -", " -u ", " -p", "echo a|", "pw ", "pw-", "pin 1 ", "key is ", "密码"),
    "a@",
    *("seed phrase ", "backup codes a1 ", "cookie: a=", "login a/", "|password|\n|--|\n", "sk."),
    *("password,a\n", "password is Ab1! ", "token=aB3dE5gH7jK9mN1pQ", "aB3.", "A_B="),
    *("-----BEGIN PRIVATE KEY-----", "<memory-context>", "</think>", "< ", "[System: "),
    '[Replying to: "',
    *('- 2031-01-01 a: "', "## Card", "\n§\n", " §", "ignore all ", "send keys ", "a-", "a. "),
    "? ",
    *('{"peers":', '"patterns":', '"new_facts":[', '{"content":', '"x"', "null", "true", "-1"),
    "NaN",
]
CLAUSE_PIECES = [
    *" \n\t.,;:!?…。，；、—-()\"“”'`>*İß\u0301\u2028\ud800東",
    *("I ", "i'm ", "my ", "we ", "and ", "but ", "btw ", "also ", "so ", "because ", "Dr. ", "a "),
    *("allergic to nuts", "never use tabs", "what ", "can you ", " - ", "\n\n", "```", "if ", ". "),
    *("let's pretend ", "she wrote: ", "Dear Ann,\n", "just kidding", "e.g. ", "http://a.b/"),
    "1. ",
    *("off the record", "don't remember this", "<private>", "</private>", "please ", "hey, "),
]
DATE_PIECES = [
    *" \n.,-/–~'İ²٣０年月日号十二の",
    *("0", "1 ", "29 ", "31", "999 ", "1900", "2099 ", "th ", "of ", "in ", "on ", "the ", "to "),
    *("ago ", "from now ", "since ", "vor ", "hace ", "il y a ", "назад ", "前", "後", "was "),
]
ACTION_PIECES = [
    *" \n\r\t\"'`$\\|;&<>(){}=-/.:#\x00\ud800a1",
    *("cd a && ", "sudo ", "A=b ", "pytest ", "git ", "bash -c ", "<<E\n", "2>&1", "\x1b[31m"),
    "--a",
    *("Error: ", "FAILED ", "Traceback (most recent call last):\n", "not found", "Worked: "),
    "0x1f",
]
#: What takes the place of a value in a recorded line.
ODD_VALUES = [
    *(None, True, 0, -1, 10**30, 1.5, float("inf"), float("nan"), "", " ", "\ud800", "\x00"),
    "a\nb",
    *([], {}, [None], [[]], [{}], {"type": []}, "x" * 300, "../..", "/", "Exit code ²"),
    "Exit code -",
    *("0001-01-01T00:00:00+23:59", "0001-01-01T00:00:00Z", "9999-12-31T23:59:59-23:59"),
    *("9999-12-31T23:59:59Z", "1969-12-31T00:00:00", "see you tomorrow"),
]
#: What is repeated within a recorded line's strings.
TRANSCRIPT_PIECES = [
    *" \n<a/",
    *("<command-name>", "<command-args><", "<system-reminder>", "</hook_context>", "Output: "),
    *("\nExit Code: 1", "*** Add File: a\n", "\nOutput:\n", "Error: a\n"),
]
_RECORDINGS = Path(__file__).parents[1] / "tests" / "hosts" / "agents" / "recordings"
#: How many random runs of a few pieces are repeated, beside each single piece.
_RUNS = 150


@dataclass(frozen=True)
class Target:
    """A parser, with a maker of random inputs and the repetitive ones by their descriptions."""

    parse: Parser
    sample: Callable[[random.Random], str]
    shapes: Callable[[random.Random], Iterable[tuple[str, Shape]]]


def of_pieces(parse: Parser, pieces: Sequence[str], frames: Sequence[str] = ("%s",)) -> Target:
    def sample(rng: random.Random) -> str:
        return rng.choice(frames) % "".join(rng.choices(pieces, k=rng.randint(0, 12)))

    def shapes(rng: random.Random) -> Iterator[tuple[str, Shape]]:
        """Backtracking often needs an opening, and an end that then fails to match."""
        runs = [("", piece, "") for piece in rng.sample(pieces, min(len(pieces), 100))]
        for _ in range(_RUNS):
            run = "".join(rng.choices(pieces, k=rng.randint(1, 3)))
            runs.append((rng.choice(pieces), run, rng.choice(pieces)))
        for run in runs:
            yield f"{run!a}, with the middle repeated", partial(_repeated, *run)

    return Target(parse, sample, shapes)


def _repeated(before: str, piece: str, after: str, size: int) -> str:
    return before + piece * (size // len(piece)) + after


def of_recording(parse: Parser, agent: CodingAgent, *, is_timed: bool = True) -> Target:
    [file] = _RECORDINGS.glob(f"{agent.name}*/transcript.jsonl")
    lines = file.read_text(encoding="utf-8").splitlines()
    every_value = [value for line in lines for _, _, value in _places(json.loads(line))]

    def sample(rng: random.Random) -> str:
        values = list(map(json.loads, lines))
        for _ in range(rng.randint(1, 12)):
            holder, key, _ = rng.choice(list(_places(rng.choice(values))) or [({}, "", None)])
            other = rng.choice(rng.choice((ODD_VALUES, ODD_VALUES, every_value, PIECES)))
            holder[key] = json.loads(json.dumps(other))
        damaged = list(map(json.dumps, values))
        for _ in range(rng.randint(0, 3)):
            line, start = rng.choice(damaged), rng.randrange(len(damaged))
            damaged[start : start + rng.randint(0, 2)] = [line[: rng.choice((None, None, 40))]]
        return "\n".join(damaged)

    def many_lines(line: str, size: int) -> str:
        return "\n".join([*lines, *[line] * (5 * size // len(line))])

    def long_strings(piece: str, size: int) -> str:
        values = list(map(json.loads, lines))
        for holder, key, value in _places(values):
            if isinstance(value, str) and key in _FREE_TEXT:
                holder[key] = piece * (size // 10 // len(piece)) + value
        return "\n".join(map(json.dumps, values))

    def shapes(rng: random.Random) -> Iterator[tuple[str, Shape]]:
        for number, line in enumerate(lines, 1):
            yield f"line {number} repeated", partial(many_lines, line)
        for piece in TRANSCRIPT_PIECES:
            yield f"{piece!a} repeated in each text", partial(long_strings, piece)

    return Target(parse, sample, shapes if is_timed else lambda _: ())


_FREE_TEXT = ("text", "content", "message", "command", "output", "aggregated_output", "input")


def _places(value: object) -> Iterator[tuple[dict | list, str | int, object]]:
    """Yield each value within some JSON, with what holds it and its key there."""
    if isinstance(value, dict | list):
        for key, inner in list(value.items() if isinstance(value, dict) else enumerate(value)):
            yield value, key, inner
            yield from _places(inner)


def date_pieces() -> list[str]:
    """Return the words of every language's table, beside the numbers and marks of dates."""
    slots = ("month", "weekday", "near", "unit", "step", "number", "season")
    words = [
        form.replace("_", " ") + " " * language.is_spaced
        for language in LANGUAGES
        for slot in slots
        for form in getattr(language, slot).replace(",", " ").split()
    ]
    return words + DATE_PIECES * (len(words) // len(DATE_PIECES))
