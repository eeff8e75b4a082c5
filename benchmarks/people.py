"""Invented people who mention rules and circumstances in passing, as cases."""

import json
import random
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

from .cases import Case, Question

INVENTED = Path(__file__).with_name("invented")
_START = datetime(2031, 1, 6, 9, tzinfo=UTC)
_TURNS_A_SESSION = 3


def read_people(path: Path) -> Iterator[tuple[Case, list[str]]]:
    """Yield each person's history with their tasks, and the prompts that nothing bears on."""
    for number, line in enumerate(path.read_text(encoding="utf-8").splitlines()):
        person = json.loads(line)
        said = [(f"told-{i}", each["message"]) for i, each in enumerate(person["told"])]
        said += [(f"chatter-{i}", text) for i, text in enumerate(person["chatter"])]
        random.Random(number).shuffle(said)
        messages = []
        for turn, (name, text) in enumerate(said):
            session, place = divmod(turn, _TURNS_A_SESSION)
            at = _START + timedelta(days=2 * session, hours=2 * place)
            common = {"session": f"s{session}", "at": at.isoformat()}
            messages += [
                common | {"id": name, "author": "user", "role": "user", "text": text},
                common
                | {
                    "id": f"{name}-reply",
                    "author": "assistant",
                    "role": "assistant",
                    "text": "Sure.",
                },
            ]
        tasks = [
            Question(each["task"], person["domain"], frozenset([f"told-{i}"]))
            for i, each in enumerate(person["told"])
        ]
        case = Case(f"{path.stem}-{number}", "user", _START + timedelta(days=60), messages, tasks)
        yield case, person["off_topic"]
