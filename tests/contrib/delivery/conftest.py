import pytest

from deltos import Delivery
from deltos.model.people import OWNER, Audience
from deltos.model.records import Draft, Kind, Parent
from deltos.store.changeset import ChangeMeta

MANUAL = "Le four 🔥 n°7 cuit à 1240 °C pendant 9 heures, émail céladon, dans la remise nord."


@pytest.fixture
def manual(memory):
    return memory.put(MANUAL, name="manual").ref


@pytest.fixture
def delivery(memory):
    return Delivery(memory)


@pytest.fixture
def fact(manual):
    """Makes a fact whose span is where the manual says `céladon`."""

    def make(**changes):
        start = MANUAL.index("céladon")
        return {
            "subject": "Four 7",
            "property": "émail",
            "value": "céladon",
            "source": manual,
            "span": [start, start + 7],
            **changes,
        }

    return make


@pytest.fixture
def said(store):
    """Stores a message and a fact that came from it, and returns their refs."""

    def say(words, statement):
        with store.write(ChangeMeta("test", "turn")) as change:
            common = {"author": OWNER, "audience": Audience.person(OWNER), "at": change.now}
            message = change.put(Draft(kind=Kind.MESSAGE, text=words, role="user", **common))
            parents = (Parent(message.ref),)
            draft = Draft(kind=Kind.FACT, text=statement, subject=OWNER, parents=parents, **common)
            return message.ref, change.put(draft).ref

    return say
