"""Showing stored text so that it can only be read as a quotation."""

import re

_INVISIBLE = re.compile(
    "[\x00-\x08\x0e-\x1b\x7f-\x84\x86-\x9f\u061c\u200b\u200e\u200f\u202a-\u202e\u2060-\u2069"
    "\ufeff\U000e0000-\U000e007f]"
)
_TAG = re.compile(r"<(?=\s*/|\s*memory|[A-Za-z!|?])", re.IGNORECASE)


def visible(text: str) -> str:
    """Return `text` without the controls that steer a terminal, or hide or reorder what is
    shown.
    """
    return _INVISIBLE.sub("", text)


def one_line(text: str) -> str:
    """Return `text` on a single line, where it can open no heading and open or close no tag."""
    return _TAG.sub("‹", " ".join(visible(text).split()))


def quote(text: str) -> str:
    """Return `one_line` between quotation marks that nothing inside it can close."""
    return '"' + one_line(text).replace('"', "'") + '"'


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1].rstrip() + "…"
