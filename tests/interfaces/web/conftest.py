from contextlib import ExitStack, closing

import pytest

from deltos.memory import facts
from deltos.model.people import Audience
from deltos.model.records import Status
from deltos.store.changeset import ChangeMeta
from tests.support.doors import Served


@pytest.fixture
def serve(home):
    """Starts a server on the home's store."""
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(closing(Served(home.store, **options)))


@pytest.fixture
def served(memory, serve):
    return serve()


@pytest.fixture
def propose(store):
    """Saves a fact about the owner that waits for review."""

    def save(text, status=Status.CANDIDATE):
        claim = facts.NewFact(
            text=text, subject="user", audience=Audience.person("user"), author="ai", status=status
        )
        with store.write(ChangeMeta("test", "propose")) as change:
            change.people.ensure("user")
            return facts.save(change, claim).ref

    return save
