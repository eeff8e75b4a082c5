"""Cutting a long text into passages that can be embedded, scored and quoted alone."""

import re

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
    """The text of each span, trimmed. Blank ones are left out."""
    return [piece for start, end in spans(text, size) if (piece := text[start:end].strip())]


def sentences(text: str) -> list[str]:
    return [sentence for piece in _SENTENCE_END.split(text) if (sentence := piece.strip())]


def stated_and_asked(text: str) -> tuple[list[str], list[str]]:
    """The sentences of `text` that state something, and those that ask."""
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
