import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from deltos import Memory
from deltos.hosts.hermes.home import Home
from deltos.model.errors import ModelUnavailable
from deltos.model.settings import DEFAULT_MODEL
from deltos.retrieval import embedding_models
from deltos.store.store import Store

from .support.chat import Chats
from .support.cli import Cli
from .support.files import isolate
from .support.hermes import RealHermes
from .support.needs import missing, need_hermes, need_module
from .support.release import Release
from .support.scripted_model import ScriptedModel

MODELS = Path(__file__).parent.parent / ".cache" / "models"


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """No test sees the user's own homes, state, settings or zone. Search is by words."""
    isolate(tmp_path, monkeypatch)


@pytest.fixture
def home(tmp_path):
    return Home(tmp_path / "hermes")


@pytest.fixture
def memory(home):
    """The home's store, through the public API."""
    with Memory.open(home.store) as opened:
        yield opened


@pytest.fixture
def store(home):
    opened = Store.open(home.store)
    yield opened
    opened.close()


@pytest.fixture
def cli(capsys):
    """The command line, in this process, on the home's store."""
    return Cli(capsys)


@pytest.fixture
def chats(home):
    """Conversations with the provider, called as Hermes calls it."""
    return Chats(home)


@pytest.fixture
def semantic(monkeypatch):
    """Turns on search by meaning, with the real model."""
    need_module("fastembed", "the 'semantic' extra")
    monkeypatch.setenv("DELTOS_MODELS", str(MODELS))
    monkeypatch.setenv("DELTOS_SEMANTIC", "on")
    try:
        embedding_models.fetch(DEFAULT_MODEL)
    except ModelUnavailable as error:
        missing(str(error))


@pytest.fixture
def model():
    with ScriptedModel() as server:
        yield server


@pytest.fixture
def hermes(home, model, tmp_path):
    """The real `hermes` command, with Deltos installed, talking to the scripted model."""
    need_hermes()
    return RealHermes(home, model, tmp_path)


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    """The code of release 0.1."""
    return Release(tmp_path_factory.mktemp("release"))


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    """The `deltos` command of a built wheel, alone in an environment of its own."""
    uv = shutil.which("uv") or missing("install uv, or run the tests with ./dev test")
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run([uv, "build", "-q", "--wheel", "-o", folder, MODELS.parents[1]], check=True)
    subprocess.run([uv, "venv", "-q", "--python", sys.executable, folder / "env"], check=True)
    subprocess.run(
        [uv, "pip", "install", "-q", "--python", folder / "env", *folder.glob("*.whl")], check=True
    )
    return folder / "env" / ("Scripts" if os.name == "nt" else "bin") / "deltos"
