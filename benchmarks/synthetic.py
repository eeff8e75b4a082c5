"""Invented talk of any size, with the word frequencies of a natural language."""

import random
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import accumulate, product
from pathlib import Path

from deltos.model.people import Audience, PeerKind, SessionInfo
from deltos.model.records import Draft, Kind
from deltos.store.changeset import ChangeMeta, Changeset
from deltos.store.store import Store

Line = dict[str, str]  # as `deltos import jsonl` reads it

START = datetime(2024, 1, 1, tzinfo=UTC)
_FUNCTION_WORDS = """the i to and a of it you that in my is for was with have so on but we this
    be at about what they do are just been had from how when there all""".split()
_VOCABULARY = 60_000


@cache
def _words() -> tuple[list[str], list[float]]:
    """Zipf's law: function words first, then made-up ones."""
    syllables = [a + b for a in "bdfgklmnprstvz" for b in "aiou"]
    invented = ["".join(parts) + "n" for parts in product(syllables, repeat=3)]
    words = _FUNCTION_WORDS + random.Random(1).sample(invented, _VOCABULARY)
    return words, list(accumulate(1 / (rank + 3) for rank in range(len(words))))


def sentence(rng: random.Random, length: int) -> str:
    words, weights = _words()
    return " ".join(rng.choices(words, cum_weights=weights, k=length)).capitalize()


def messages(count: int, *, per_session: int = 100, person: str = "user") -> Iterator[Line]:
    """Turns of about 150 characters between `person` and an assistant, a minute apart."""
    rng = random.Random(person)
    for i in range(count):
        yield {
            "id": f"m{i}",
            "session": f"{person}-{i // per_session}",
            "author": "ai" if i % 2 else person,
            "role": "assistant" if i % 2 else "user",
            "at": (START + timedelta(minutes=i)).isoformat(),
            "text": f"{sentence(rng, rng.randint(6, 18))}. {sentence(rng, rng.randint(6, 18))}.",
        }


def questions(count: int) -> list[str]:
    rng = random.Random(2)
    return [f"What did I {sentence(rng, rng.randint(5, 9)).lower()}?" for _ in range(count)]


def fill(path: Path, lines: Iterable[Line], person: str = "user") -> None:
    """Store `lines` as the direct chats of `person`, through the write path."""
    audience = Audience.person(person)
    opened: set[str] = set()

    def add(change: Changeset, line: Line) -> None:
        at, session = datetime.fromisoformat(line["at"]), line["session"]
        if session not in opened:
            opened.add(session)
            change.people.ensure(person)
            change.people.ensure("ai", kind=PeerKind.AI)
            change.people.open_session(
                SessionInfo(id=session, audience=audience, created_at=at, updated_at=at)
            )
            change.people.join(session, person, audience)
        change.put(
            Draft(
                kind=Kind.MESSAGE,
                text=line["text"],
                author=line["author"],
                role=line["role"],
                audience=audience,
                at=at,
                session=session,
                source="benchmark",
                source_id=line["id"],
            )
        )

    store = Store.open(path)
    store.write_each(ChangeMeta("benchmark", "import"), lines, add)
    store.close()
