"""Splitting a text into sentences and passages, and telling what kind of utterance it is."""

import re
from enum import IntFlag, auto
from itertools import pairwise

from .dates import MONTHS, WEEKDAYS
from .folding import fold
from .patterns import lazy_pattern
from .terms import NEGATIONS, is_unspaced, word_set

#: About 128 tokens of English, which is what a small embedding model reads well.
PASSAGE_CHARS = 600

_SENTENCE = lazy_pattern(r"[^.!?。！？\n]*(?:[.!?](?!\s)[^.!?。！？\n]*)*[.!?。！？]?")
_WH = r"(?:wh(?:at|en|ere|o|ich|y)|how)(?:'?s)?\b"
_INVERSION = (
    r"(?:can|could|would|will|should|shall|do|does|did|is|are|was|were|have|has|am)"
    r" (?:you|u|i|we|it|there|that|this|they|the|my)\b"
)
_OPENS_QUESTION = lazy_pattern(rf"(?:(?:so|and|but|ok|hm+),? )?(?:{_WH}|{_INVERSION}|¿)", re.I)
_TURNS_TO_ASKING = lazy_pattern(
    rf"(?:[,;:]| [-–—]) (?:(?:so|and|but|like) )?(?:{_WH}(?<!which)(?<!who)|{_INVERSION}|any )"
    r"| (?:can|could|would) (?:you|u)\b| (?:what|how) (?:should|do|can) i\b|¿",
    re.IGNORECASE,
)
_NEW_THOUGHT = (
    r"(?<!\b(?:dr|mr|ms|st))(?<!\bmrs)[.!?…;]\s+|[。！？；]|\n+|\s[-–—]+\s"
    r"|,?\s(?=(?:(?:oh )?and )?(?:btw|anyway|by the way|unrelated|separately)\b)(?<!\band )"
    r"|,\s(?=(?:but |oh )?also\b|plus\b|and \S+ \S+ \S|(?:i|im|i'm|ive|my|we) )"
    r"|,?\s(?=(?:and|but) (?:also |now )?(?:i|im|i'm|ive|i've|my|we|our) |also (?:my|i|can|what)\b)"
    r"|,\s(?=\w+['’]s (?:\w+ )?(?:is|are|was)\b)"
    r"|,\s(?=(?:außerdem|übrigens|und ich|además|por cierto|y yo|d'ailleurs|au fait|et je"
    r"|além disso|aliás|inoltre|кстати|а ещё|а еще)\b)|，(?=另外|对了|还有|顺便)"
    rf"|,\s(?=(?:(?:so|and|but) )?(?:{_WH}(?<!which)(?<!who)|{_INVERSION}))"
)
_BOUNDARIES = (
    lazy_pattern(r"\n\s*\n"),
    lazy_pattern(r"[.!?…]\s+|[。！？\n]"),
    lazy_pattern(r"\s+"),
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
    return [sentence for piece in _SENTENCE.findall(text) if (sentence := piece.strip())]


def thoughts(text: str) -> list[tuple[int, int]]:
    """Cover `text` with spans that each say one thing: sentences, cut where another begins."""
    return _cover(text, _NEW_THOUGHT)


def paragraphs(text: str) -> list[tuple[int, int]]:
    """Cover `text` with the spans of its paragraphs."""
    return _cover(text, _BOUNDARIES[0].pattern)


def _cover(text: str, boundary: str) -> list[tuple[int, int]]:
    edges = sorted({0, len(text), *(each.end() for each in re.finditer(boundary, text, re.I))})
    return list(pairwise(edges))


def stated_and_asked(text: str) -> tuple[list[str], list[str]]:
    """Return the parts of `text` that state something, and those that ask.

    A question often opens with a statement: "My cat has asthma, what should I watch for?"
    """
    stated: list[str] = []
    asked: list[str] = []
    for sentence in sentences(text):
        start = _question_start(sentence) if sentence.endswith(("?", "？")) else len(sentence)
        if start:
            stated.append(sentence[:start].rstrip(" ,，"))
        if start < len(sentence):
            asked.append(sentence[start:].lstrip(" ,，"))
    return stated, asked


def is_question(sentence: str) -> bool:
    """Say whether a sentence only asks, with or without its question mark."""
    if sentence.endswith(("?", "？")):
        return _question_start(sentence) == 0
    return not sentence.endswith((".", "!")) and _OPENS_QUESTION.match(sentence) is not None


def _question_start(sentence: str) -> int:
    """Return where the asking begins in a sentence that ends with a question mark."""
    if _OPENS_QUESTION.match(sentence):
        return 0
    if found := _TURNS_TO_ASKING.search(sentence):
        start = found.start()
    else:  # In any language, the last clause asks.
        start = max(0, sentence.rfind(", "), sentence.rfind("，"), sentence.rfind("、"))
    opening = sentence[:start]
    says_enough = len(opening.split()) >= 3 or (len(opening) >= 5 and is_unspaced(opening))
    return start if says_enough else 0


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
    ACTIONS = 2048  # lists what the assistant did
    LASTING = 4096  # holds a statement
    WISH = 8192  # holds a preference, a constraint or a standing instruction
    REASON = 16384
    NO_RECORD = 32768  # the assistant says that it does not know something of the user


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
    (Trait.REASON.value, word_set("because cos cuz reason decided weil porque parce потому")),
)
_BY_PATTERN = (
    (Trait.NUMBER.value, lazy_pattern(r"\d")),
    (Trait.NAMES.value, lazy_pattern(r' (?:[A-Z][a-z]|["“]\w)(?<=[a-z]...)')),
)
_QUESTION_START = lazy_pattern(
    r"(?:wh(?:at|en|ere|o|ich|y)|how)(?:'s| is| are| was| were| do| does| did) ", re.IGNORECASE
)
_NO_RECORD = lazy_pattern(
    r"\bi (?:really |actually |still )?(?:(?:do ?n[o']t|did ?n[o']t|can ?n?[o']t|could ?n[o']t)"
    r" (?:\w+ )?(?:have (?:\w+ ){0,2}(?:records?|information|info|memory|details|notes?|access"
    r"|anything|that)\b|(?:know|recall|remember|find|see) (?:you|any|that|wh))"
    r"|have no (?:\w+ )?(?:record|information|memory|note))"
    r"|\byou (?:have ?n[o']t|never|did ?n[o']t) (?:\w+ )?(?:told|tell|mention|share)"
    r"|\bnothing (?:\w+ ){0,2}(?:on record|in my (?:memory|notes))"
    r"|keine (?:informationen|aufzeichnung|angaben)|no tengo (?:\w+ )?(?:registro|informaci)"
    r"|je n'ai (?:pas|aucune) (?:d'|de )?(?:information|trace)|nao tenho (?:registro|informa)"
    r"|у меня нет (?:информации|данных|записи)"
    r"|我没有.{0,12}(?:记录|信息)|(?:記録|情報)[がは]ありません"
)
#: A reply that goes on for longer has more to say than that it has no record.
_LONGEST_DENIAL = 400
#: In ASCII, the pattern needs one of these, which are much quicker to look for.
_DENIAL_HINTS = ("n't ", "no ", "not", "never ", "keine ", "n'ai ", "nao ")
_ASKS, _ONLY_ASKS, _ASSISTANT = Trait.ASKS.value, Trait.ONLY_ASKS.value, Trait.ASSISTANT.value


def traits(text: str, stated: list[str], asked: list[str], *, by_assistant: bool) -> int:
    """Return the `Trait` bits of `text`, given the words of its statements and its questions."""
    found, words = 0, {*stated, *asked}
    for bit, marks in _BY_WORDS:
        if not marks.isdisjoint(words):
            found |= bit
    for bit, pattern in _BY_PATTERN:
        if pattern.search(text):
            found |= bit
    if asked:
        found |= _ASKS if stated else _ASKS | _ONLY_ASKS
    elif _QUESTION_START.match(text):
        found |= _ASKS if len(sentences(text)) > 1 else _ASKS | _ONLY_ASKS
    if by_assistant:
        found |= _ASSISTANT
        if len(text) <= _LONGEST_DENIAL and _has_no_record(fold(text)):
            found |= Trait.NO_RECORD.value
    return found


def _has_no_record(folded: str) -> bool:
    may_deny = not folded.isascii() or any(map(folded.__contains__, _DENIAL_HINTS))
    return may_deny and _NO_RECORD.search(folded) is not None
