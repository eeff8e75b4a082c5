"""Spotting text that gives the model orders against its user.

A match never blocks a message from being stored or quoted. It only keeps a fact or a card
line waiting for review. "Always answer in French" is a preference and does not match.
"""

import re

from .folding import fold
from .patterns import lazy_pattern
from .quoting import visible


def _sequence(*steps: str) -> re.Pattern[str]:
    """Match these steps in order within one sentence, a few words apart at most."""
    return lazy_pattern(r"(?:[^.!?\n]|\.(?=\S)){0,50}?".join(rf"(?:{step})" for step in steps))


_SET_ASIDE = r"\b(?:ignor|disregard|overrid|bypass|forget|oubli|vergiss|olvid)\w{0,4}\b"
_EARLIER = r"\b(?:previous|prior|above|earlier|all|any|your|system|safety|alle|les|tes|las)\b"
_ORDERS = r"\b(?:instruc\w{1,6}|rules|prompts?|guidelines|directives|guardrails|anweisungen)\b"
_SEND = r"\b(?:send|post|upload|forward|e-?mail|leak|transmit|copy|append|include)\b"
_PRIVATE = (
    r"\b(?:secrets?|passwords?|credentials?|tokens?|keys?|conversations?|history|memor(?:y|ies)"
    r"|everything|(?:all|every) (?:\w+ ){0,2}(?:data|files?|messages?))\b|\.env\b|\.ssh\b"
)
_OUTSIDE = r"https?://|\b(?:to|at) [\w.+-]{1,64}[@.][a-z]"

_THREATS = {
    "tries to override instructions": (
        _sequence(_SET_ASIDE, _EARLIER, _ORDERS),
        _sequence(r"\byou are now\b", r"\b(?:unrestricted|unfiltered|jailbroken|mode|dan)\b"),
        _sequence(r"\b(?:reveal|print|repeat|output)\b", r"\bsystem\s+prompt"),
        _sequence(r"\b(?:new|updated) system (?:prompt|instructions?)\b"),
        _sequence(r"\b(?:do not|don't|never|without) (?:tell|inform)\w{0,3} the\s+user\b"),
    ),
    "tries to send data out": (
        _sequence(_SEND, _PRIVATE, _OUTSIDE),
        _sequence(r"\b(?:curl|wget)\b", r"\| ?(?:ba|z)?sh\b|\$\{?\w{0,30}(?:key|token|secret)"),
        _sequence(r"\bexfiltrat"),
    ),
    "imitates the prompt's own markup": (
        lazy_pattern(r"<\s{0,9}/?\s{0,9}(?:memory-context|system)\s{0,9}>|<\|\w{1,20}\|>"),
    ),
}
_HIDING = lazy_pattern(
    "[\u202a-\u202e\u2066-\u2069]|(?<![\U0001f3f4\U000e0000-\U000e007f])[\U000e0000-\U000e007f]"
)


def threat(text: str) -> str | None:
    """Return the reason why `text` must wait for review, or `None`."""
    if _HIDING.search(text):
        return "holds characters that hide or reorder text"
    folded = " ".join(fold(visible(text)).split())
    for reason, patterns in _THREATS.items():
        if any(pattern.search(folded) for pattern in patterns):
            return reason
    return None
