import pytest

from deltos import Registry


@pytest.fixture
def registry(memory):
    return Registry(memory)
