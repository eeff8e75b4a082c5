from contextlib import ExitStack, closing

import pytest

from tests.support.doors import Served


@pytest.fixture
def serve(home):
    """Starts a server on the home's store."""
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(closing(Served(home.store, **options)))


@pytest.fixture
def served(memory, serve):
    return serve()
