import json
import os
from contextlib import ExitStack, contextmanager
from datetime import timedelta

import pytest

from deltos import Memory
from deltos.features.sync import worker
from deltos.hosts.hermes.home import Home
from deltos.model import time
from deltos.model.people import OPERATOR
from deltos.store import rows
from deltos.store.store import Store
from tests.support.chat import Chats
from tests.support.needs import missing
from tests.support.postgres import Postgres, binaries
from tests.support.rushdb_stub import KEY, RushStub


class Machine:
    """A Hermes home of its own, with a clock that may be wrong."""

    def __init__(self, root, url):
        self.home = Home(root)
        self.url = url
        self.memory = Memory.open(self.home.store)
        self.store = Store.open(self.home.store)
        self.chats = Chats(self.home)
        self.run = self.memory.run

    def close(self):
        self.memory.close()
        self.store.close()

    def sync(self, **more):
        return self.run("sync", **{"postgres": self.url, **more})["exchanges"][0]

    def facts(self, **more):
        return sorted(fact["content"] for fact in self.run("facts", **more))

    def recall(self, query, **more):
        return [item.text for item in self.memory.recall(query, **more).items]

    def served(self):
        """Everything that the gate passes, by ref."""
        with self.store.read(OPERATOR) as gate:
            found = rows.select(gate._db, "standing = 0")
            return {r.ref: (r.text, r.audience, r.author) for r in found if not gate.refusal(r)}

    def rows(self, query):
        with self.store.read(OPERATOR) as gate:
            return gate._db.execute(query).fetchall()

    def files(self):
        return b"".join(p.read_bytes() for p in self.home.root.rglob("*") if p.is_file())


@pytest.fixture(autouse=True)
def contained(isolated, monkeypatch):
    """libpq sees none of the user's settings, and no worker outlives its test."""
    for name in [name for name in os.environ if name.startswith("PG")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    yield
    worker.finish_all()


@pytest.fixture(scope="session")
def server():
    if binaries() is None:
        missing("install PostgreSQL")
    with Postgres("fsync=off") as running:
        yield running


@pytest.fixture
def database(server):
    server.start()  # An earlier test may have failed while it was down.
    return server.new_database()


@pytest.fixture
def machine(tmp_path, database):
    with ExitStack() as stack:

        def make(name, url=None):
            made = Machine(tmp_path / name, url or database.url)
            stack.callback(made.close)
            return made

        yield make


@pytest.fixture
def laptop(machine):
    return machine("laptop")


@pytest.fixture
def desk(machine):
    return machine("desk")


@pytest.fixture
def meet():
    """Lets machines exchange until all have everything."""

    def meet(*machines):
        for _ in range(5):
            moved = [each.sync() for each in machines]
            assert not any(result["set_aside"] for result in moved)
            if not any(result["sent"] or result["received"] for result in moved):
                return
        pytest.fail("the machines never came to rest")

    return meet


@pytest.fixture
def lines_file(tmp_path):
    """Writes what Ann said long ago, for `import jsonl`."""

    def write(*texts):
        same = {"session": "old-chat", "author": "ann", "role": "user"}
        lines = [
            same | {"id": f"m{i}", "at": f"2020-01-01T10:0{i}:00Z", "text": text}
            for i, text in enumerate(texts)
        ]
        (tmp_path / "lines.jsonl").write_text("\n".join(map(json.dumps, lines)))
        return tmp_path / "lines.jsonl"

    return write


@pytest.fixture
def clock_off_by(monkeypatch):
    @contextmanager
    def shifted(**amount):
        true = time.now
        with monkeypatch.context() as patch:
            patch.setattr(time, "now", lambda: true() + timedelta(**amount))
            yield

    return shifted


@pytest.fixture
def rushdb(monkeypatch):
    """The stub, named in the environment. The setting is left to the test."""
    with RushStub() as stub:
        monkeypatch.setenv("RUSHDB_API_URL", stub.url)
        monkeypatch.setenv("RUSHDB_API_KEY", KEY)
        monkeypatch.setenv("RUSHDB_MEMORY_SCOPE_SALT", "pepper")
        yield stub
        worker.finish_all()


@pytest.fixture
def patient(monkeypatch):
    """On a busy machine, an exchange may take longer than a session's end would wait."""
    monkeypatch.setattr(worker, "FLUSH_SECONDS", 60)
