"""Splitting a text into sentences and passages, and telling what kind of utterance it is."""

import re
from collections.abc import Set
from enum import IntFlag, auto

from .dates import MONTHS, WEEKDAYS
from .terms import NEGATIONS, word_set

#: About 128 tokens of English, which is what a small embedding model reads well.
PASSAGE_CHARS = 600

_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[。！？])|\n+")
_BOUNDARIES = (
    re.compile(r"\n\s*\n"),
    re.compile(r"[.!?…]\s+|[。！？\n]"),
    re.compile(r"\s+"),
)


def spans(text: str, size: int = PASSAGE_CHARS) -> list[tuple[int, int]]:
    """Cover `text` with spans of at most `size` characters, cut at the best boundary."""
    found = []
    start = 0
    while len(text) - start > size:
        end = _cut(text, start + size // 2, start + size)
        found.append((start, end))
        start = end
    found.append((start, len(text)))
    return found


def passages(text: str, size: int = PASSAGE_CHARS) -> list[str]:
    """Return the text of each span, trimmed. Blank ones are left out."""
    return [piece for start, end in spans(text, size) if (piece := text[start:end].strip())]


def sentences(text: str) -> list[str]:
    return [sentence for piece in _SENTENCE_END.split(text) if (sentence := piece.strip())]


def stated_and_asked(text: str) -> tuple[list[str], list[str]]:
    """Return the sentences of `text` that state something, and those that ask."""
    stated: list[str] = []
    asked: list[str] = []
    for sentence in sentences(text):
        (asked if sentence.endswith(("?", "？")) else stated).append(sentence)
    return stated, asked


def _cut(text: str, earliest: int, latest: int) -> int:
    for boundary in _BOUNDARIES:
        ends = [match.end() for match in boundary.finditer(text, earliest, latest)]
        if ends:
            return ends[-1]
    return latest


class Trait(IntFlag):
    """A flag for what kind of utterance a text is, which the index stores for ranking."""

    ASKS = auto()  # holds a question
    ONLY_ASKS = auto()  # holds nothing else
    FIRST_PERSON = auto()
    TIME = auto()
    NUMBER = auto()
    NEGATED = auto()
    NAMES = auto()  # a proper name or a title in quotation marks
    PAST = auto()
    ASSISTANT = 256  # the index's schema names this value
    IN_GAME = 512  # said during a game or role-play
    ACTIONS = 1 << 20  # lists what the assistant did


TIME_WORDS = (
    (frozenset(MONTHS) - {"may", "mar"})
    | frozenset(WEEKDAYS)
    | word_set("""
    yesterday today tonight tomorrow ago last next recently week weeks weekend month months year
    years since summer winter spring autumn morning
""")
)
NUMBER_WORDS = word_set("""
    two three four five six seven eight nine ten eleven twelve twenty thirty hundred thousand
    twice first second third fourth fifth dozen
""")
_BY_WORDS = (
    (Trait.FIRST_PERSON.value, word_set("i i'm i've i'd i'll my me we we've we're our mine")),
    (Trait.TIME.value, TIME_WORDS),
    (Trait.NUMBER.value, NUMBER_WORDS),
    (Trait.NEGATED.value, NEGATIONS),
    (Trait.PAST.value, word_set("was were had went got did took made bought saw started just")),
)
_BY_PATTERN = (
    (Trait.NUMBER.value, re.compile(r"\d")),
    (Trait.NAMES.value, re.compile(r'[a-z] (?:[A-Z][a-z]|["“]\w)')),
)
_STATEMENT_END = re.compile(r"\w\w[.!]+\s|[。！\n]")
_QUESTION_START = re.compile(
    r"(?:wh(?:at|en|ere|o|ich|y)|how)(?:'s| is| are| was| were| do| does| did) ", re.IGNORECASE
)
_ASKS, _ONLY_ASKS = Trait.ASKS.value, Trait.ONLY_ASKS.value


def traits(text: str, words: Set[str]) -> int:
    """Return the `Trait` bits of `text`, whose folded words are `words`."""
    found = 0
    for bit, marks in _BY_WORDS:
        if not marks.isdisjoint(words):
            found |= bit
    for bit, pattern in _BY_PATTERN:
        if pattern.search(text):
            found |= bit
    opens = _QUESTION_START.match(text)
    if opens or "?" in text or "？" in text:
        found |= _ASKS
        if (opens or text.endswith(("?", "？"))) and not _STATEMENT_END.search(text):
            found |= _ONLY_ASKS
    return found
