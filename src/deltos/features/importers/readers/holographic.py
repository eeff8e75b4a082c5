"""The store of Hermes's Holographic provider. It knows no users, so all of it is the owner's."""

from collections.abc import Iterator
from pathlib import Path

from ....model.people import OWNER, Audience
from ....model.records import Status
from ..databases import open_tables
from ..files import existing
from ..items import Fact, Item, Person, Source

LABEL = "holographic"

#: Below this the provider does not serve a fact, unless it was set up otherwise.
_LEAST_TRUST = 0.3


def read(path: Path) -> Source:
    path = existing(path)
    return Source(LABEL, {"kind": LABEL, "db_path": path}, _items(path), str(path))


def _items(path: Path) -> Iterator[Item]:
    needed = {"facts": "fact_id content trust_score created_at"}
    with open_tables(path, "a Holographic store", needed) as tables:
        yield Person(OWNER)
        for row in tables.rows("facts"):
            at, trust = row.moment("created_at"), row.number("trust_score", 0.5)
            category = row.text("category") or "general"
            tags = [tag.strip() for tag in row.text("tags").split(",") if tag.strip()]
            yield Fact(
                # With its time, so that the stores of two profiles do not share names.
                name=f"holographic-{at:%Y%m%d%H%M%S}-{row.name('fact_id')}",
                text=row.text("content"),
                subject=OWNER,
                audience=Audience.person(OWNER),
                at=at,
                source=LABEL,
                status=Status.ACTIVE if trust >= _LEAST_TRUST else Status.CANDIDATE,
                category={"user_pref": "preference", "general": "note"}.get(category, category),
                confidence=trust,
                interchangeable=True,
                metadata={"tags": tags} if tags else {},
            )
