import pytest

from deltos.hosts.hermes import honcho_client
from tests.features.importers.honcho_server import HonchoServer


@pytest.fixture(autouse=True)
def no_honcho_of_the_user(tmp_path, monkeypatch):
    """Hermes also looks for honcho.json under the user's own folder."""
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    monkeypatch.setenv("USERPROFILE", str(tmp_path / "user"))
    for name in ("HONCHO_API_KEY", "HONCHO_BASE_URL"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def honcho():
    with HonchoServer() as server:
        yield server
    assert server.writes == []


@pytest.fixture
def waits(monkeypatch):
    """The pauses between retries, noted and not taken."""
    noted = []
    monkeypatch.setattr(honcho_client, "sleep", noted.append)
    return noted
