"""Reducing a chat message of any host to the text that is stored."""

import re

from .block import without_block
from .folding import storable
from .secrets import remove_secrets

MAX_MESSAGE_CHARS = 100_000
CUT_MARK = " […cut here]"


_HIDDEN_TAG = re.compile(
    r"<\s{0,3}(/?)\s{0,3}(memory-context|think|thinking|reasoning)\s{0,3}>", re.IGNORECASE
)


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
    text = remove_secrets(text[: 2 * MAX_MESSAGE_CHARS])
    return text[:MAX_MESSAGE_CHARS] + CUT_MARK if len(text) > MAX_MESSAGE_CHARS else text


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
