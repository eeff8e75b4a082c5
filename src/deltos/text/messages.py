"""Reducing a chat message of any host to the text that is stored."""

import re
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from .block import without_block
from .folding import storable
from .patterns import lazy_pattern
from .secrets import MASK, remove_secrets, secrets_in

MAX_MESSAGE_CHARS = 100_000
CUT_MARK = " […cut here]"


_HIDDEN_TAG = lazy_pattern(
    r"<\s{0,3}(/?)\s{0,3}(memory-context|think|thinking|reasoning)\s{0,3}>", re.IGNORECASE
)
#: Some messengers escape angle brackets. A tag alone between backticks is only mentioned.
_PRIVATE_TAG = lazy_pattern(
    r"`</?private>`|((?:<|&lt;)\s{0,3}(/?)\s{0,3}private\s{0,3}(?:>|&gt;))", re.IGNORECASE
)
#: What stands where a private span was.
OMISSION = "[…]"
_earlier_wordings: ContextVar[dict[str, str] | None] = ContextVar("wordings", default=None)
#: The secrets of each of the last few texts. Shorter ones would be found everywhere.
_recent_secrets: ContextVar[deque[list[str]] | None] = ContextVar("secrets", default=None)
_TEXTS_REMEMBERED, _SHORTEST_ECHO, _MAX_ECHOES = 4, 4, 20


def text_of(content: object) -> str:
    """Return the text in a message's content, whether that is a string, a list of parts or
    nothing.
    """
    if isinstance(content, str):
        return content
    if isinstance(content, dict):
        return text_of(content.get("text"))
    if isinstance(content, list | tuple):
        return "\n".join(text for part in content if (text := text_of(part)))
    return ""


def clean_message(text: str) -> str:
    """Drop reasoning, recalled context and secrets from `text`, and cut it to the size limit."""
    text = without_block(_without_hidden(storable(text))).strip()
    # Secrets go before the cut, which could otherwise leave half of one unrecognised.
    text = mask_secrets(text[: 2 * MAX_MESSAGE_CHARS])
    return text[:MAX_MESSAGE_CHARS] + CUT_MARK if len(text) > MAX_MESSAGE_CHARS else text


def mask_secrets(text: str) -> str:
    """Remove secrets and keep each `<private>` tag, which after a label would pass for one."""
    pieces: list[str] = []
    start = 0
    for tag in private_tags(text):
        pieces += remove_secrets(text[start : tag.start()]), tag[0]
        start = tag.end()
    masked = "".join([*pieces, remove_secrets(text[start:])])
    if (recent := _recent_secrets.get()) is not None:
        own = secrets_in(text)[:_MAX_ECHOES] if masked != text else []
        for secret in (each for found in recent for each in found if each in masked):
            masked = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", MASK, masked)
        recent.append([each for each in own if len(each) >= _SHORTEST_ECHO and each not in MASK])
    if (wordings := _earlier_wordings.get()) is not None:
        from .release_secrets import masked_by_release

        if (earlier := masked_by_release(text)) != masked:
            wordings.setdefault(masked.strip(), earlier)
    return masked


@contextmanager
def masking_echoes() -> Iterator[None]:
    """Within the block, also mask a secret where one of the next few texts repeats it.

    A reply may quote a password without the label that gave it away in the prompt.
    """
    token = _recent_secrets.set(deque(maxlen=_TEXTS_REMEMBERED))
    try:
        yield
    finally:
        _recent_secrets.reset(token)


@contextmanager
def noting_earlier_wordings(wordings: dict[str, str]) -> Iterator[None]:
    """Map each text that is masked within the block to release 0.1's masking, where that differs.

    A source's reader may mask a text long before anything can ask whether it was forgotten.
    """
    token = _earlier_wordings.set(wordings)
    try:
        yield
    finally:
        _earlier_wordings.reset(token)


def private_tags(text: str) -> list[re.Match[str]]:
    """Return the `<private>` tags of `text`, also those that are only mentioned."""
    return list(_PRIVATE_TAG.finditer(text)) if "<" in text or "&" in text else []


def split_private(text: str) -> tuple[str, list[str]]:
    """Return `text` without its `<private>` spans, and their contents.

    Spans may nest, and one that is not closed runs to the end.
    """
    kept, spans, start, depth = [], [], 0, 0
    for tag in private_tags(text):
        if not tag[1] or (tag[2] and not depth):
            continue
        depth += -1 if tag[2] else 1
        if depth == 0:
            spans.append(text[start : tag.start()])
            start = tag.end()
        elif depth == 1 and not tag[2]:
            kept.append(text[start : tag.start()])
            start = tag.end()
    if not kept:
        return text, []
    spans += [text[start:]] * bool(depth)
    kept.append("" if depth else text[start:])
    has_words = any(char.isalnum() for piece in kept for char in piece)
    return OMISSION.join(kept).strip() if has_words else "", spans


def _without_hidden(text: str) -> str:
    """Drop recalled context and reasoning with their tags. A tag without its partner stays."""
    kept, start = [], 0
    opened: re.Match[str] | None = None
    for tag in _HIDDEN_TAG.finditer(text):
        if not tag[1]:
            opened = opened or tag
        elif opened and opened[2].lower() == tag[2].lower():
            kept.append(text[start : opened.start()])
            start, opened = tag.end(), None
    return "".join([*kept, text[start:]])
