"""Counting words, and the bounded search for forms that meet a word contract."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

from .requests import Contract
from .results import Form, RenderStatus, Unrenderable

_CITATION = re.compile(r"\[([^\[\]]*)\]")

#: The form of each line that is kept, by its place.
Choice = dict[int, Form]


@dataclass(frozen=True, slots=True)
class Line:
    """What the search needs to know of one fact."""

    words: Mapping[Form, int]
    required: bool


def count_words(text: str, labels: Collection[str] = ()) -> int:
    """Whitespace-separated tokens, once the citations of `labels` are taken out."""
    bare = _CITATION.sub(lambda match: " " if match[1] in labels else match[0], text)
    if "[" in bare or "]" in bare:
        problem = "the text has an unknown citation or a broken bracket"
        raise Unrenderable(RenderStatus.CONSTRAINT_UNSATISFIED, problem, "language")
    return len(bare.split())


def choose(lines: Sequence[Line], contract: Contract) -> tuple[Choice, int]:
    """The first candidate that fits, and how many were tried."""
    first: Choice = dict.fromkeys(range(len(lines)), contract.form)
    if contract.allows(_words(lines, first)):
        return first, 1
    if contract.allow_repair:
        for tried, choice in enumerate(_repairs(lines, contract), 2):
            if tried > contract.max_candidates:
                problem = f"none of the first {contract.max_candidates} fits; a later one may"
                raise Unrenderable(
                    RenderStatus.SEARCH_LIMIT_REACHED, problem, "contract.max_candidates"
                )
            if contract.allows(_words(lines, choice)):
                return choice, tried
    outcome = "no repair fits" if contract.allow_repair else "repair is not allowed"
    problem = f"the {contract.form} form has {_words(lines, first)} words, and {outcome}"
    raise Unrenderable(RenderStatus.CONSTRAINT_UNSATISFIED, problem, "contract")


def _repairs(lines: Sequence[Line], contract: Contract) -> Iterator[Choice]:
    """The fewest omissions first, then the fewest changes of form.

    A candidate as long as an earlier one would fail as that did, and is not spent on.
    """
    other: Form = "expanded" if contract.form == "compact" else "compact"
    seen = {sum(line.words[contract.form] for line in lines)}
    for kept in _selections(lines):
        fewest, most = (sum(end(lines[i].words.values()) for i in kept) for end in (min, max))
        if not contract.overlaps(fewest, most):
            continue
        for count in range(len(kept) + 1):
            for changed in combinations(kept, count):
                choice = {i: other if i in changed else contract.form for i in kept}
                if (words := _words(lines, choice)) not in seen:
                    seen.add(words)
                    yield choice


def _selections(lines: Sequence[Line]) -> Iterator[list[int]]:
    """Later facts are left out before earlier ones, and one always stays."""
    optional = [i for i in reversed(range(len(lines))) if not lines[i].required]
    for count in range(min(len(optional), len(lines) - 1) + 1):
        for omitted in combinations(optional, count):
            yield [i for i in range(len(lines)) if i not in omitted]


def _words(lines: Sequence[Line], choice: Choice) -> int:
    return sum(lines[i].words[form] for i, form in choice.items())
