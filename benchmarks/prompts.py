"""The off-topic prompts."""

from pathlib import Path


def off_topic_prompts(*, held_out: bool) -> list[str]:
    """Every other prompt is kept from fitting, and only those are used for measuring."""
    lines = Path(__file__).with_name("off_topic.txt").read_text(encoding="utf-8").splitlines()
    return [line for line in lines if line and not line.startswith("#")][held_out::2]
