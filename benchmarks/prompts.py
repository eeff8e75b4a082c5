"""The off-topic prompts, and typos in others."""

import re
from pathlib import Path
from random import Random

from deltos.text.terms import ENGLISH, FILLER


def off_topic_prompts(*, held_out: bool) -> list[str]:
    """Every other prompt is kept from fitting, and only those are used for measuring."""
    lines = Path(__file__).with_name("off_topic.txt").read_text(encoding="utf-8").splitlines()
    return [line for line in lines if line and not line.startswith("#")][held_out::2]


def with_typo(text: str, rng: Random) -> str:
    """Drop, double, replace or swap a letter of one topic word. The first letter stays."""
    topics = [
        found
        for found in re.finditer(r"\b[a-z]{5,}\b", text)
        if found[0] not in ENGLISH and found[0] not in FILLER
    ]
    if not topics:
        return text
    found = rng.choice(topics)
    i = rng.randrange(found.start() + 1, found.end() - 1)
    a, b = text[i : i + 2]
    other = rng.choice([letter for letter in "abcdefghijklmnopqrstuvwxyz" if letter != a])
    return text[:i] + rng.choice([b, a + a + b, other + b, b + a]) + text[i + 2 :]
