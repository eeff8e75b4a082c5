"""What kind of utterance a text is. Worked out once, when it is indexed."""

import re
from collections.abc import Set
from enum import IntFlag, auto

from .dates import MONTHS, WEEKDAYS
from .stopwords import NEGATIONS, word_set


class Trait(IntFlag):
    ASKS = auto()  # holds a question
    ONLY_ASKS = auto()  # holds nothing else
    FIRST_PERSON = auto()
    TIME = auto()
    NUMBER = auto()
    NEGATED = auto()
    NAMES = auto()  # a proper name or a title in quotation marks
    PAST = auto()
    ASSISTANT = 256  # the index's schema names this value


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
    """The `Trait` bits of `text`, whose folded words are `words`."""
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
